//! Finds the objects that have an owner's marks and that its inventory lacks.
//!
//! They come from a restore, from a lost inventory, or from an earlier owner of the same name.
//! Marks alone authorise nothing, so such an object enters the inventory as one that only a person
//! can have deleted.

use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

use futures::future::join_all;
use tandem_manifest::{ObjectId, Owner, marks::ENGINE_LABEL};
use tandem_prune::Node;
use tokio::time::Instant;
use tracing::warn;

use super::Applier;
use crate::{Error, Kind, Tracked, cluster::stored::StoredKind, watch::ObservedState};

/// When a search that could not read every kind is repeated.
const SEARCH_RETRY: Duration = Duration::from_secs(300);

/// The watches follow only the kinds that are declared or in the inventory. If that may be lost or
/// old, all kinds are searched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Search {
    Needless,
    /// The inventory was empty. It was lost if a watched object has the owner's marks already.
    IfMarksAreSeen,
    Due(Instant),
}

impl Applier {
    /// Makes the next [`Applier::find_strays`] search all kinds.
    pub fn search_again_for_strays(&self) {
        *self.search.lock() = Search::Due(Instant::now());
    }

    /// Adds the strays to the inventory, other than those that `is_wanted`. A search of all kinds
    /// covers `namespaces`, where the empty string stands for all. Between searches, it makes no
    /// request unless there are strays.
    pub async fn find_strays<'a>(
        &self,
        namespaces: impl FnOnce() -> BTreeSet<&'a str>,
        is_wanted: impl Fn(&ObjectId) -> bool,
    ) {
        let mut marked = mem::take(&mut *self.signal.newly_marked.lock());
        marked.retain(|id| {
            let is_marked = || match self.observed(id) {
                ObservedState::Present(seen) => {
                    seen.owner.as_ref() == Some(self.owner()) && !seen.terminating
                }
                ObservedState::Unknown(_) => self.informer(id).is_ok(),
                ObservedState::Absent => false,
            };
            self.inventory.with(id, |tracked| tracked.is_none()) && is_marked()
        });
        let is_search_due = match *self.search.lock() {
            Search::Needless => false,
            Search::IfMarksAreSeen => !marked.is_empty(),
            Search::Due(time) => time <= Instant::now(),
        };
        let mut found = Vec::new();
        if is_search_due {
            found = Box::pin(self.search_all_kinds(namespaces())).await;
        } else if *self.search.lock() == Search::IfMarksAreSeen {
            *self.search.lock() = Search::Needless;
        }
        if let Search::Due(time) = *self.search.lock() {
            self.signal.raise_by(time);
        }
        // The watch may be behind a deletion or a release.
        let mut unsettled = BTreeSet::new();
        for id in marked {
            let read = if is_wanted(&id) {
                None
            } else {
                Box::pin(self.read_marked(&id)).await.ok()
            };
            match read {
                Some(node) => found.extend(node),
                None => drop(unsettled.insert(id)),
            }
        }
        self.signal.newly_marked.lock().extend(unsettled);
        for node in found
            .into_iter()
            .filter(|node| node.marks.as_ref() == Some(self.owner()) && !node.is_terminating)
        {
            if !is_wanted(&node.id) && self.tracked(&node.id).is_none() {
                self.inventory.put(Tracked::stray(node));
                self.signal.raise([]);
            }
        }
    }

    async fn read_marked(&self, id: &ObjectId) -> Result<Option<Node>, Error> {
        let kind = self
            .cluster
            .kind(&self.informer(id)?.api_version, &id.kind)
            .await?;
        Ok(self.read(&kind, id).await?.as_ref().map(Node::of))
    }

    /// An account cannot have applied a kind that it may not list.
    async fn search_all_kinds(&self, namespaces: BTreeSet<&str>) -> Vec<Node> {
        let mut listings = Vec::new();
        let mut errors = Vec::new();
        let stored = self
            .cluster
            .stored_kinds()
            .await
            .map_err(|error| errors.push(error))
            .unwrap_or_default();
        errors.extend(stored.check_complete(|_| true).err());
        for StoredKind { kind, .. } in stored.kinds {
            if kind.namespaced {
                listings.extend(namespaces.iter().map(|name| (kind.clone(), *name)));
            } else {
                listings.push((kind, ""));
            }
        }
        let lists: Vec<_> = listings
            .into_iter()
            .map(|(kind, namespace)| self.list_marked(kind, namespace))
            .collect();
        let mut found = Vec::new();
        for listed in join_all(lists).await {
            match listed {
                Ok(nodes) => found.extend(nodes),
                Err(error) if matches!(error.status(), Some(403 | 404)) => {}
                Err(error) => errors.push(error),
            }
        }
        *self.search.lock() = match errors.first() {
            None => Search::Needless,
            Some(error) => {
                warn!(owner = %self.owner(), %error, "cannot search every kind for objects that the inventory has lost");
                Search::Due(Instant::now() + SEARCH_RETRY)
            }
        };
        found
    }

    async fn list_marked(&self, kind: Arc<Kind>, namespace: &str) -> Result<Vec<Node>, Error> {
        let selector = format!("{ENGINE_LABEL}={}", self.owner().engine().label());
        let mut nodes = Vec::new();
        let keep = |object| {
            nodes.extend(
                (Owner::of(&object).as_ref() == Some(self.owner())).then(|| Node::of(&object)),
            )
        };
        self.cluster
            .list_metadata(&kind, namespace, &[("labelSelector", &selector)], keep)
            .await?;
        Ok(nodes)
    }
}

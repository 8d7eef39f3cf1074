//! Finds untracked objects: those that have an owner's ownership markers and that its inventory
//! lacks.
//!
//! They come from a restore, from a lost inventory, or from an earlier owner of the same name.
//! Markers alone authorise nothing, so such an object enters the inventory as one that only a
//! person can have deleted.

use std::{collections::BTreeSet, mem, sync::Arc, time::Duration};

use futures::future::join_all;
use tandem_manifest::{ObjectId, Owner, ownership::ENGINE_LABEL};
use tandem_prune::Node;
use tokio::time::Instant;
use tracing::warn;

use super::Applier;
use crate::{
    Error, InventoryEntry, Kind,
    cluster::stored::{StoredKind, StoredKinds},
    watch::ObservedState,
};

/// When a search that could not read every kind is repeated.
const SEARCH_RETRY: Duration = Duration::from_secs(300);

/// The watches cover only the kinds that are declared or in the inventory. If that may be lost or
/// old, all kinds are searched.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum UntrackedSearch {
    NotNeeded,
    /// The inventory was empty. It was lost if a watched object has the owner's ownership markers
    /// already.
    IfMarkersAreFound,
    Due(Instant),
}

impl Applier {
    /// Makes the next [`Applier::record_untracked`] search all kinds.
    pub fn schedule_untracked_search(&self) {
        *self.untracked_search.lock() = UntrackedSearch::Due(Instant::now());
    }

    /// Adds the untracked objects to the inventory, other than those that `is_wanted`. A search of
    /// all kinds covers `namespaces`, where the empty string stands for all. Between searches, it
    /// makes no request unless there are untracked objects.
    pub async fn record_untracked<'a>(
        &self,
        namespaces: impl FnOnce() -> BTreeSet<&'a str>,
        is_wanted: impl Fn(&ObjectId) -> bool,
    ) {
        let marked = self.take_newly_marked();
        let mut found = Vec::new();
        if self.begin_search(&marked) {
            found = Box::pin(self.search_all_kinds(namespaces())).await;
        }
        if let UntrackedSearch::Due(time) = *self.untracked_search.lock() {
            self.queue.wake_by(time);
        }
        // The watch may be behind a deletion or a release, so each object is read.
        let mut undecided = BTreeSet::new();
        for id in marked {
            if !is_wanted(&id)
                && let Ok(node) = Box::pin(self.read_marked(&id)).await
            {
                found.extend(node);
            } else {
                undecided.insert(id);
            }
        }
        self.queue.newly_marked.lock().extend(undecided);
        for node in found {
            let is_own = node.marked_owner.as_ref() == Some(self.owner()) && !node.is_terminating;
            if is_own && !is_wanted(&node.id) && !self.inventory.contains(&node.id) {
                self.inventory.put(InventoryEntry::untracked(node));
                self.queue.wake([]);
            }
        }
    }

    /// Takes the objects that have appeared with this owner's ownership markers, and returns those
    /// that the inventory lacks.
    fn take_newly_marked(&self) -> BTreeSet<ObjectId> {
        let may_be_marked = |id: &ObjectId| match self.observed(id) {
            ObservedState::Present(summary) => {
                summary.owner.as_ref() == Some(self.owner()) && !summary.terminating
            }
            ObservedState::Unknown(_) => self.informer(id).is_ok(),
            ObservedState::Absent => false,
        };
        let mut marked = mem::take(&mut *self.queue.newly_marked.lock());
        marked.retain(|id| !self.inventory.contains(id) && may_be_marked(id));
        marked
    }

    /// Returns whether all kinds are to be searched now. With nothing `marked`, it concludes that
    /// an empty inventory was not lost.
    fn begin_search(&self, marked: &BTreeSet<ObjectId>) -> bool {
        let mut untracked_search = self.untracked_search.lock();
        match *untracked_search {
            UntrackedSearch::NotNeeded => false,
            UntrackedSearch::IfMarkersAreFound if marked.is_empty() => {
                *untracked_search = UntrackedSearch::NotNeeded;
                false
            }
            UntrackedSearch::IfMarkersAreFound => true,
            UntrackedSearch::Due(time) => time <= Instant::now(),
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
        let stored = match self.cluster.stored_kinds().await {
            Ok(stored) => stored,
            Err(error) => {
                errors.push(error);
                StoredKinds::default()
            }
        };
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
        *self.untracked_search.lock() = match errors.first() {
            None => UntrackedSearch::NotNeeded,
            Some(error) => {
                warn!(
                    owner = %self.owner(),
                    %error,
                    "cannot search every kind for objects that the inventory has lost"
                );
                UntrackedSearch::Due(Instant::now() + SEARCH_RETRY)
            }
        };
        found
    }

    async fn list_marked(&self, kind: Arc<Kind>, namespace: &str) -> Result<Vec<Node>, Error> {
        let selector = format!("{ENGINE_LABEL}={}", self.owner().engine().label());
        let mut nodes = Vec::new();
        let keep = |object| {
            if Owner::of(&object).as_ref() == Some(self.owner()) {
                nodes.push(Node::of(&object));
            }
        };
        self.cluster
            .list_metadata(&kind, namespace, &[("labelSelector", &selector)], keep)
            .await?;
        Ok(nodes)
    }
}

//! The ownership index: what each Application declares, so that an object that a commit moves
//! between two of them is handed over rather than deleted and created again.
//!
//! Two Applications on one cluster are *neighbours* if they have the same project or the same
//! destination namespace. Only a neighbour can delay a deletion.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tandem_manifest::{ObjectId, Owner};
use tenant_model::{application::spec::Revisions, repo_url::RepoUrl};
use tenant_state::{desired::Desired, scope::AppScope};
use tokio::sync::Notify;

/// How long a deletion waits for neighbours to read the same commit.
pub const HANDOVER_TIMEOUT: Duration = Duration::from_secs(15);

/// What an Application tells the others.
#[derive(Clone, Default)]
pub struct AppDeclaration {
    /// Its cluster.
    pub server: String,
    /// Its destination namespace.
    pub namespace: String,
    /// Its project.
    pub project: String,
    /// Its sources' repositories.
    pub repositories: Vec<String>,
    /// When the last finished read of its sources began.
    pub last_read_began: Option<Instant>,
    /// What its sources declare, if they could be read and its project permits all of it.
    pub desired: Option<Arc<Desired>>,
    /// What they last declared, even if they are broken now.
    pub last_good: Option<Arc<Desired>>,
    /// It is at another revision on purpose, and may need objects that its sources no longer
    /// declare.
    pub is_pinned: bool,
    /// It is being deleted or can do nothing, and so takes nothing over.
    pub is_inactive: bool,
    /// The Applications that own objects which it declares. It is woken when their declarations
    /// change.
    pub conflicting_owners: Vec<Owner>,
}

impl AppDeclaration {
    /// That of an Application that has yet to read its sources.
    pub fn unread(scope: &AppScope) -> Self {
        let sources = scope.settings.spec.from.list().iter();
        let urls = sources.filter_map(|source| source.get("repoURL")?.as_str());
        Self {
            server: scope.server.clone(),
            namespace: scope.namespace().into(),
            project: scope.project.name().into(),
            repositories: urls.filter_map(repository).collect(),
            ..Self::default()
        }
    }

    /// That of an Application that can do nothing: it takes nothing over, and is not worth waiting
    /// for.
    pub fn inactive() -> Self {
        Self {
            is_inactive: true,
            ..Self::default()
        }
    }

    fn is_active_neighbour_of(&self, other: &Self) -> bool {
        !self.is_inactive
            && self.server == other.server
            && (self.project == other.project || self.namespace == other.namespace)
    }

    fn shares_a_repository(&self, other: &Self) -> bool {
        let mut own = self.repositories.iter();
        own.any(|repository| other.repositories.contains(repository))
    }

    /// Whether the same objects could be taken over under both.
    fn gives_up_the_same(&self, other: &Self) -> bool {
        self.desired.as_ref().map(Arc::as_ptr) == other.desired.as_ref().map(Arc::as_ptr)
            && self.is_pinned == other.is_pinned
    }

    /// The objects that it keeps `other` from pruning. If its sync is refused or its sources are
    /// broken, it must be a neighbour and share a repository, so that no unrelated Application can
    /// keep an object from being pruned.
    fn desired_against(&self, other: &Self) -> Option<&Arc<Desired>> {
        if self.server != other.server {
            None
        } else if self.desired.is_some() {
            self.desired.as_ref()
        } else if self.is_active_neighbour_of(other) && self.shares_a_repository(other) {
            self.last_good.as_ref()
        } else {
            None
        }
    }
}

/// One spelling for each Git repository, chart repository and registry.
fn repository(url: &str) -> Option<String> {
    tandem_source::git::normalize(url)
        .or_else(|| Some(RepoUrl::of_charts(url).ok()?.normalised().into()))
}

#[derive(Default)]
pub struct OwnershipIndex(Mutex<HashMap<Owner, Entry>>);

struct Entry {
    declaration: AppDeclaration,
    wake: Arc<Notify>,
    is_catch_up_requested: bool,
}

impl OwnershipIndex {
    /// Replaces an Application's declaration. `wake` wakes its worker.
    pub fn set(&self, owner: &Owner, wake: &Arc<Notify>, declaration: AppDeclaration) {
        let mut entries = self.0.lock();
        let old = entries.get(owner);
        if old.is_none_or(|old| !old.declaration.gives_up_the_same(&declaration)) {
            wake_conflicting(&entries, owner);
        }
        let entry = Entry {
            declaration,
            wake: wake.clone(),
            is_catch_up_requested: old.is_some_and(|old| old.is_catch_up_requested),
        };
        entries.insert(owner.clone(), entry);
    }

    /// Removes an Application's declaration.
    pub fn remove(&self, owner: &Owner) {
        let mut entries = self.0.lock();
        if entries.remove(owner).is_some() {
            wake_conflicting(&entries, owner);
        }
    }

    /// Whether an Application is known to have stopped declaring an object.
    pub fn has_dropped(&self, owner: &Owner, id: &ObjectId) -> bool {
        let entries = self.0.lock();
        let Some(Entry { declaration, .. }) = entries.get(owner) else {
            return false;
        };
        let desired = declaration.desired.as_ref();
        !declaration.is_pinned && desired.is_some_and(|desired| !desired.declaration.declares(id))
    }

    /// The objects for which `is_of_interest` is true and that other Applications on the same
    /// cluster declare, each with the first of those by name.
    pub fn declared_by_others(
        &self,
        owner: &Owner,
        is_of_interest: &dyn Fn(&ObjectId) -> bool,
    ) -> BTreeMap<ObjectId, Owner> {
        let mut declared = BTreeMap::new();
        for (other, desired) in self.desired_by_others(owner) {
            for item in desired.declaration.with_excluded() {
                let id = &item.target.id;
                if is_of_interest(id) {
                    declared.entry(id.clone()).or_insert_with(|| other.clone());
                }
            }
        }
        declared
    }

    fn desired_by_others(&self, owner: &Owner) -> BTreeMap<Owner, Arc<Desired>> {
        let entries = self.0.lock();
        let mut others = BTreeMap::new();
        let Some(own) = entries.get(owner) else {
            return others;
        };
        for (other, entry) in entries.iter() {
            if other != owner
                && let Some(desired) = entry.declaration.desired_against(&own.declaration)
            {
                others.insert(other.clone(), desired.clone());
            }
        }
        others
    }

    /// Has the neighbours that are behind `owner` read their sources: those that share a repository
    /// and have read it neither `since` nor at the revisions `at`. Returns one of them, or one that
    /// has read nothing yet, since either may be about to declare objects of `owner`'s.
    pub fn request_catch_up(
        &self,
        owner: &Owner,
        since: Instant,
        at: Option<&Revisions>,
    ) -> Option<Owner> {
        let mut entries = self.0.lock();
        let own = entries.get(owner)?.declaration.clone();
        let mut awaited = None;
        for (other, entry) in entries.iter_mut() {
            let theirs = &entry.declaration;
            if other == owner || !theirs.is_active_neighbour_of(&own) {
                continue;
            }
            let their_revisions = theirs.desired.as_ref().map(|desired| &desired.at);
            let is_behind = theirs.last_read_began.is_some_and(|read| read < since)
                && theirs.shares_a_repository(&own)
                && (at.is_none() || their_revisions != at);
            if is_behind {
                entry.is_catch_up_requested = true;
                entry.wake.notify_one();
            }
            if is_behind || theirs.last_read_began.is_none() {
                awaited = awaited.max(Some(other));
            }
        }
        awaited.cloned()
    }

    /// Returns whether [`OwnershipIndex::request_catch_up`] has chosen this Application since the
    /// last call.
    pub fn take_catch_up_request(&self, owner: &Owner) -> bool {
        match self.0.lock().get_mut(owner) {
            Some(entry) => mem::take(&mut entry.is_catch_up_requested),
            None => false,
        }
    }
}

/// Wakes the Applications that declare objects of `owner`'s.
fn wake_conflicting(entries: &HashMap<Owner, Entry>, owner: &Owner) {
    for entry in entries.values() {
        if entry.declaration.conflicting_owners.contains(owner) {
            entry.wake.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_sort_of_repository_has_one_spelling() {
        for [a, b] in [
            ["https://example.com/shop.git", "https://Example.com/shop/"],
            ["example.com/charts", "oci://example.com/charts"],
        ] {
            assert!(
                repository(a).is_some() && repository(a) == repository(b),
                "{a}"
            );
        }
    }
}

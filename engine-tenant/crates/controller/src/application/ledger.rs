//! What each Application declares, so that an object that a commit moves between two of them is
//! handed over rather than deleted and created again.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use parking_lot::Mutex;
use tandem_manifest::{ObjectId, Owner};
use tenant_model::{application::spec::Revisions, repo_url::RepoUrl};
use tenant_state::{desired::Desired, scope::Scope};
use tokio::sync::Notify;

/// What an Application tells the others.
#[derive(Clone, Default)]
pub struct Notice {
    /// Its cluster.
    pub server: String,
    /// Its destination namespace.
    pub namespace: String,
    /// Its project.
    pub project: String,
    /// Its sources' repositories.
    pub repos: Vec<String>,
    /// When the last finished reading of its sources began.
    pub read_at: Option<Instant>,
    /// What its sources declare, if they could be read and its project permits all of it.
    pub desired: Option<Arc<Desired>>,
    /// What they last declared, even if they are broken now.
    pub last_good: Option<Arc<Desired>>,
    /// It is at another revision on purpose, and may need objects that its sources no longer
    /// declare.
    pub pinned: bool,
    /// It is being deleted or can do nothing, and so takes nothing over.
    pub leaving: bool,
    /// The Applications that own objects which it declares. It is woken when their declarations
    /// change.
    pub rivals: Vec<Owner>,
}

impl Notice {
    /// The notice of an Application that has yet to read its sources.
    pub fn of(scope: &Scope) -> Self {
        let repos = scope
            .settings
            .spec
            .from
            .list()
            .iter()
            .filter_map(|source| source.get("repoURL")?.as_str());
        Self {
            server: scope.server.clone(),
            namespace: scope.namespace().into(),
            project: scope.project.name().into(),
            repos: repos.filter_map(repository).collect(),
            ..Self::default()
        }
    }

    /// The notice of an Application that can do nothing: it takes nothing over, and is not worth
    /// waiting for.
    pub fn of_idle() -> Self {
        Self {
            leaving: true,
            ..Self::default()
        }
    }

    fn is_near(&self, other: &Self) -> bool {
        self.project == other.project || self.namespace == other.namespace
    }

    fn shares_a_repository(&self, other: &Self) -> bool {
        self.repos.iter().any(|repo| other.repos.contains(repo))
    }
}

/// One spelling for each Git repository, chart repository and registry.
fn repository(url: &str) -> Option<String> {
    tandem_source::git::normalize(url)
        .or_else(|| Some(RepoUrl::of_charts(url).ok()?.normal().into()))
}

#[derive(Default)]
pub struct Ledger(Mutex<HashMap<Owner, Entry>>);

struct Entry {
    notice: Notice,
    wake: Arc<Notify>,
    catch_up: bool,
}

impl Ledger {
    /// Replaces an Application's notice.
    pub fn post(&self, owner: &Owner, wake: &Arc<Notify>, notice: Notice) {
        let mut entries = self.0.lock();
        let gist = |notice: &Notice| (notice.desired.as_ref().map(Arc::as_ptr), notice.pinned);
        if entries
            .get(owner)
            .is_none_or(|entry| gist(&entry.notice) != gist(&notice))
        {
            wake_rivals(&entries, owner);
        }
        let catch_up = entries.get(owner).is_some_and(|entry| entry.catch_up);
        entries.insert(
            owner.clone(),
            Entry {
                notice,
                wake: wake.clone(),
                catch_up,
            },
        );
    }

    /// Removes an Application's notice.
    pub fn withdraw(&self, owner: &Owner) {
        let mut entries = self.0.lock();
        if entries.remove(owner).is_some() {
            wake_rivals(&entries, owner);
        }
    }

    /// Whether another Application has asked this one to read its sources, since this was last
    /// called.
    pub fn take_catch_up(&self, owner: &Owner) -> bool {
        self.0
            .lock()
            .get_mut(owner)
            .is_some_and(|entry| std::mem::take(&mut entry.catch_up))
    }

    /// Whether an Application is known to have stopped declaring an object.
    pub fn has_dropped(&self, owner: &Owner, id: &ObjectId) -> bool {
        let entries = self.0.lock();
        let settled = entries
            .get(owner)
            .map(|entry| &entry.notice)
            .filter(|notice| !notice.pinned);
        settled
            .and_then(|notice| notice.desired.as_ref())
            .is_some_and(|desired| !desired.declaration.declares(id))
    }

    /// The objects for which `concerns` is true and that other Applications on the same cluster
    /// declare. One whose sync is refused or whose sources are broken counts only if it is a
    /// neighbour and shares a repository, so that no stranger can keep an object from being pruned.
    pub fn declared_by_others(
        &self,
        owner: &Owner,
        concerns: &dyn Fn(&ObjectId) -> bool,
    ) -> BTreeMap<ObjectId, Owner> {
        let mut declarations = Vec::new();
        {
            let entries = self.0.lock();
            let Some(Entry { notice: own, .. }) = entries.get(owner) else {
                return BTreeMap::new();
            };
            for (other, Entry { notice, .. }) in entries.iter().filter(|(other, _)| *other != owner)
            {
                let is_neighbour =
                    || !notice.leaving && notice.is_near(own) && notice.shares_a_repository(own);
                let desired = notice
                    .desired
                    .as_ref()
                    .or_else(|| notice.last_good.as_ref().filter(|_| is_neighbour()));
                declarations.extend(
                    desired
                        .filter(|_| notice.server == own.server)
                        .map(|it| (other.clone(), it.clone())),
                );
            }
        }
        declarations.sort_by(|(a, _), (b, _)| b.cmp(a));
        let mut declared = BTreeMap::new();
        for (other, desired) in declarations {
            let ids = desired
                .declaration
                .with_excluded()
                .map(|item| &item.target.id)
                .filter(|id| concerns(id));
            declared.extend(ids.map(|id| (id.clone(), other.clone())));
        }
        declared
    }

    /// Gives a neighbour that may be about to declare objects of `owner`'s: one that is new, or
    /// that shares a repository and has read it neither `since` nor at the revisions `at`. Asks the
    /// latter sort to read it.
    pub fn laggard(&self, owner: &Owner, since: Instant, at: Option<&Revisions>) -> Option<Owner> {
        let mut entries = self.0.lock();
        let own = entries.get(owner)?.notice.clone();
        let mut found = None;
        for (
            other,
            Entry {
                notice,
                wake,
                catch_up,
            },
        ) in entries.iter_mut().filter(|(other, _)| *other != owner)
        {
            if notice.leaving || notice.server != own.server || !notice.is_near(&own) {
                continue;
            }
            let is_behind = notice.read_at.is_some_and(|read| read < since)
                && notice.shares_a_repository(&own)
                && notice
                    .desired
                    .as_ref()
                    .is_none_or(|theirs| Some(&theirs.at) != at);
            if is_behind {
                *catch_up = true;
                wake.notify_one();
            }
            if is_behind || notice.read_at.is_none() {
                found = found.max(Some(other.clone()));
            }
        }
        found
    }
}

fn wake_rivals(entries: &HashMap<Owner, Entry>, owner: &Owner) {
    entries
        .values()
        .filter(|entry| entry.notice.rivals.contains(owner))
        .for_each(|entry| entry.wake.notify_one());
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

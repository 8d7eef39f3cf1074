//! Lets each RootSync's worker see the others, so that two never fight over an object, and an
//! object can move between them without being deleted.
//!
//! A RepoSync sees only those of its own namespace. What a RootSync with `roleRefs` declares counts
//! for no other, or it could keep the platform from deleting any object by naming it.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tandem_manifest::{ObjectId, Owner};
use tandem_sync::Applier;

use super::{applier, identity::Identity, worker::Worker};
use crate::{desired::Desired, rootsync::Config};

/// Every RootSync that exists, by name, with its worker once that has read its inventory.
#[derive(Clone, Default)]
pub struct WorkerRegistry(Arc<Mutex<HashMap<String, Weak<Worker>>>>);

impl WorkerRegistry {
    /// Records which RootSyncs exist.
    pub fn set_names<'a>(&self, names: impl Iterator<Item = &'a str>) {
        let mut workers = self.0.lock();
        let mut removed = mem::take(&mut *workers);
        for name in names {
            workers.insert(name.into(), removed.remove(name).unwrap_or_default());
        }
        if !removed.is_empty() {
            // One may be waiting for a RootSync that no longer exists.
            for worker in workers.values().filter_map(Weak::upgrade) {
                worker.requeue();
            }
        }
    }

    pub fn register(&self, worker: &Arc<Worker>) {
        self.0
            .lock()
            .insert(worker.name().into(), Arc::downgrade(worker));
    }

    /// Requeues each RootSync but `caller`.
    pub fn requeue_others(&self, caller: &str) {
        for (_, worker) in self.others(caller) {
            if let Some(worker) = worker {
                worker.requeue();
            }
        }
    }

    /// Returns whether an object may be taken over from another RootSync: if that no longer exists,
    /// no longer tracks the object, or has `roleRefs`.
    ///
    /// Requeues that RootSync, which may be keeping the object only until another declares it.
    pub fn request_takeover(&self, from: &Owner, id: &ObjectId) -> bool {
        let Some(worker) = self.0.lock().get(from.name()).cloned() else {
            return true;
        };
        let Some(worker) = worker.upgrade() else {
            return false;
        };
        worker.requeue();
        worker.identity == Identity::RoleRefs || worker.applier.inventory_entry(id).is_none()
    }

    /// Whether a RootSync other than `caller` declares the object.
    pub fn is_declared_by_other(&self, caller: &str, id: &ObjectId) -> bool {
        self.other_declarer(caller, id).is_some()
    }

    /// A RootSync other than `caller` that declares the object.
    pub fn other_declarer(&self, caller: &str, id: &ObjectId) -> Option<Owner> {
        self.desired_by_others(caller)
            .iter()
            .find(|(_, desired)| desired.find(id).is_some())
            .map(|(name, _)| Owner::of_sync(name))
    }

    /// What each other RootSync declares, by its name, if it has read its repository.
    pub fn desired_by_others(&self, caller: &str) -> Vec<(String, Arc<Desired>)> {
        self.others(caller)
            .into_iter()
            .filter_map(|(name, worker)| {
                let worker = worker.filter(|worker| worker.identity != Identity::RoleRefs)?;
                Some((name, worker.desired()?))
            })
            .collect()
    }

    /// Whether a RootSync of this name has a worker.
    pub fn has_worker(&self, name: &str) -> bool {
        let worker = self.0.lock().get(name).cloned();
        worker.is_some_and(|worker| worker.strong_count() > 0)
    }

    /// The name and spec of each other worker in the caller's namespace that cannot take objects
    /// over now, because it has read no commit or has `roleRefs`. It leaves out those being
    /// deleted.
    pub fn unable_to_take_over(&self, caller: &Worker) -> Vec<(String, Config)> {
        let mut found = Vec::new();
        for (name, worker) in self.others(caller.name()) {
            if let Some(worker) = worker
                && worker.namespace() == caller.namespace()
                && (worker.desired().is_none() || worker.identity == Identity::RoleRefs)
                && !worker.settings().is_deleting()
            {
                found.push((name, worker.settings().config.clone()));
            }
        }
        found
    }

    /// The prune candidates that are in the inventory of a RootSync that has yet to read its
    /// repository, each with that RootSync's name. Reads the inventory of each that has no worker,
    /// as during a start or a `bootstrap`.
    pub async fn tracked_by_starting(
        &self,
        caller: &Worker,
        candidates: &[ObjectId],
    ) -> BTreeMap<ObjectId, String> {
        let mut found = BTreeMap::new();
        if candidates.is_empty() {
            return found;
        }
        for (name, worker) in self.others(caller.name()) {
            let mut add_tracked = |applier: &Applier| {
                for id in candidates {
                    if applier.inventory_entry(id).is_some() {
                        found.insert(id.clone(), name.clone());
                    }
                }
            };
            match worker {
                Some(worker) if worker.desired().is_some() || worker.settings().is_deleting() => {}
                Some(worker) if worker.identity == Identity::RoleRefs => {}
                Some(worker) => add_tracked(&worker.applier),
                None => {
                    let cluster = &caller.controller.cluster;
                    let namespace = &caller.controller.options.namespace;
                    // An inventory that cannot be read delays nothing. Data is held in any case.
                    if let Ok(applier) = applier::open_read_only(cluster, namespace, &name).await {
                        add_tracked(&applier);
                    }
                }
            }
        }
        found
    }

    fn others(&self, caller: &str) -> Vec<(String, Option<Arc<Worker>>)> {
        let workers = self.0.lock();
        workers
            .iter()
            .filter(|(name, _)| *name != caller && namespace_of(name) == namespace_of(caller))
            .map(|(name, worker)| (name.clone(), worker.upgrade()))
            .collect()
    }
}

/// The namespace in a RepoSync's `namespace/name`.
fn namespace_of(sync: &str) -> Option<&str> {
    Some(sync.split_once('/')?.0)
}

//! What RootSyncs know of each other, so that two never fight over an object and one can hand it to
//! another.

use std::{
    collections::{BTreeMap, HashMap},
    mem,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use tandem_manifest::{ObjectId, Owner};
use tandem_sync::Applier;

use super::{read_only_applier, worker::Session};
use crate::desired::Desired;

/// Every RootSync that exists, with its session once that has its inventory.
#[derive(Clone, Default)]
pub struct Peers(Arc<Mutex<HashMap<String, Weak<Session>>>>);

impl Peers {
    pub fn set_names<'a>(&self, names: impl Iterator<Item = &'a str>) {
        let mut peers = self.0.lock();
        let staying = names
            .map(|name| (name.into(), peers.remove(name).unwrap_or_default()))
            .collect();
        if !mem::replace(&mut *peers, staying).is_empty() {
            // One may be waiting for a RootSync that is now gone.
            peers
                .values()
                .filter_map(Weak::upgrade)
                .for_each(|peer| peer.wake.notify_one());
        }
    }

    pub fn join(&self, session: &Arc<Session>) {
        self.0
            .lock()
            .insert(session.name().into(), Arc::downgrade(session));
    }

    /// Asks each RootSync but `asking` for another pass.
    pub fn wake_others(&self, asking: &str) {
        self.others(asking)
            .into_iter()
            .filter_map(|(_, peer)| peer)
            .for_each(|peer| peer.wake.notify_one());
    }

    /// Root takes from any Application, and from a RootSync that is gone or has let go. A RootSync
    /// that keeps the object is woken, in case it only keeps it for want of a successor.
    pub fn may_take(&self, from: &Owner, id: &ObjectId) -> bool {
        let Owner::Root(name) = from else { return true };
        let Some(peer) = self.0.lock().get(name).cloned() else {
            return true;
        };
        peer.upgrade().is_some_and(|peer| {
            peer.wake.notify_one();
            peer.applier.tracked(id).is_none()
        })
    }

    /// Whether a RootSync other than `asking` declares the object.
    pub fn is_wanted(&self, asking: &str, id: &ObjectId) -> bool {
        self.declarations(asking)
            .iter()
            .any(|(_, desired)| desired.find(id).is_some())
    }

    /// What each other RootSync declares, by its name, if it has read its repository.
    pub fn declarations(&self, asking: &str) -> Vec<(String, Arc<Desired>)> {
        self.others(asking)
            .into_iter()
            .filter_map(|(name, peer)| Some((name, peer?.desired()?)))
            .collect()
    }

    /// Those of `surplus` that another RootSync wanted when it last read its repository, and has
    /// yet to read it again. Reads the inventory of each that has no session, as during a start or
    /// a `bootstrap`.
    pub async fn awaited(
        &self,
        asking: &Session,
        surplus: &[ObjectId],
    ) -> BTreeMap<ObjectId, String> {
        let mut awaited = BTreeMap::new();
        for (name, peer) in self
            .others(asking.name())
            .into_iter()
            .filter(|_| !surplus.is_empty())
        {
            let mut add = |applier: &Applier| {
                awaited.extend(
                    surplus
                        .iter()
                        .filter(|id| applier.tracked(id).is_some())
                        .map(|id| (id.clone(), name.clone())),
                );
            };
            match peer {
                Some(peer) if peer.desired().is_some() || peer.settings().farewell.is_some() => {}
                Some(peer) => add(&peer.applier),
                // One whose inventory cannot be read holds nothing up. Data is held in any case.
                None => {
                    read_only_applier(&asking.controller.cluster, &asking.footing.namespace, &name)
                        .await
                        .iter()
                        .for_each(add)
                }
            }
        }
        awaited
    }

    fn others(&self, asking: &str) -> Vec<(String, Option<Arc<Session>>)> {
        let peers = self.0.lock();
        peers
            .iter()
            .filter(|(name, _)| *name != asking)
            .map(|(name, peer)| (name.clone(), peer.upgrade()))
            .collect()
    }
}

//! Deleting an object that is no longer desired, or letting go of it.

use serde_json::{Map, Value, json};
use tandem_manifest::{Object, ObjectId, Owner, marks::ENGINE_LABEL};

use super::{Estate, apply::ATTEMPTS};
use crate::{Error, Kind, Patch, Propagation, Tracked, Write, watch::Sight};

/// What an engine wants done with a live object that is its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Disposal {
    /// Delete it.
    Delete(Propagation),
    /// Take the marks off and leave it.
    Release,
    /// Do nothing for now.
    Keep,
}

/// What became of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pruned {
    /// It was deleted just now, and has left the inventory.
    Deleted,
    /// Its finalizers are running. It stays in the inventory; call again after [`Estate::changes`] names it.
    Deleting,
    /// It was gone already, or is not this owner's any more. It has left the inventory.
    Forgotten,
    /// It has lost its marks and left the inventory.
    Released,
    /// It stays, in the inventory too.
    Kept,
}

impl Estate {
    /// Disposes of an object as `decide` says, given the live one. `decide` is asked only if the inventory has that very
    /// object and its marks name this owner. A kind that the server does not serve fails with [`Error::UnknownKind`].
    pub async fn prune(&self, id: &ObjectId, decide: impl Fn(&Object) -> Disposal) -> Result<Pruned, Error> {
        let _turn = self.turns.take(id).await;
        let Some(tracked) = self.tracked(id) else { return Ok(Pruned::Forgotten) };
        if tracked.deleting && matches!(self.sight(id), Sight::Present(seen) if seen.terminating) {
            return Ok(Pruned::Deleting);
        }
        let kind = self.cluster.kind_in_any_version(&tracked.api_version, &id.kind).await?;
        let mut attempt = 0;
        let pruned = loop {
            attempt += 1;
            match self.prune_once(&kind, &tracked, &decide).await {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => {}
                // No object can have such a name, so an intent is all that there is.
                Err(Error::BadName(_)) => break Pruned::Forgotten,
                other => break other?,
            }
        };
        match pruned {
            Pruned::Deleted | Pruned::Forgotten | Pruned::Released => self.inventory.forget(id),
            Pruned::Deleting => self.inventory.update(id, |tracked| tracked.deleting = true),
            Pruned::Kept => {}
        }
        Ok(pruned)
    }

    async fn prune_once(
        &self,
        kind: &Kind,
        tracked: &Tracked,
        decide: impl Fn(&Object) -> Disposal,
    ) -> Result<Pruned, Error> {
        let is_ours = |live: &Object| {
            tracked.uid.as_ref().is_none_or(|uid| uid == live.uid()) && Owner::of(live).as_ref() == Some(self.owner())
        };
        let Some(live) = self.read(kind, &tracked.id).await?.filter(is_ours) else { return Ok(Pruned::Forgotten) };
        match decide(&live) {
            Disposal::Keep => Ok(Pruned::Kept),
            Disposal::Release => self.unmark(kind, &live).await.map(|()| Pruned::Released),
            Disposal::Delete(_) if live.is_terminating() => Ok(Pruned::Deleting),
            Disposal::Delete(how) => Ok(match self.send_delete(kind, &live, how).await? {
                Some(terminating) => {
                    self.learn(&terminating);
                    Pruned::Deleting
                }
                None => {
                    self.feed(&tracked.id).iter().for_each(|feed| feed.learn_gone(&tracked.id, live.uid()));
                    Pruned::Deleted
                }
            }),
        }
    }

    /// Unless the server refuses, the object is no longer repaired: without an answer, it may be gone all the same.
    async fn send_delete(&self, kind: &Kind, live: &Object, how: Propagation) -> Result<Option<Object>, Error> {
        self.inventory.set_may_be_deleted(&live.id(), true);
        let answer = self.cluster.delete(kind, live, how).await;
        if matches!(answer, Err(Error::Refused { status: 400..500, .. })) {
            self.inventory.set_may_be_deleted(&live.id(), false);
        }
        answer
    }

    async fn unmark(&self, kind: &Kind, live: &Object) -> Result<(), Error> {
        let engine = self.owner().engine();
        let annotations: Map<_, _> = engine.annotations().iter().map(|&key| (key.into(), Value::Null)).collect();
        let patch = json!({"metadata": {
            "resourceVersion": live.resource_version(),
            "labels": {ENGINE_LABEL: null},
            "annotations": annotations,
        }});
        let write = Write::by(engine.field_manager());
        self.cluster.patch(kind, live.namespace(), live.name(), Patch::Merge(&patch), write).await.map(drop)
    }
}

//! Deleting an object that is no longer desired, or releasing it.

use serde_json::{Map, Value, json};
use tandem_manifest::{
    ObjectId, Owner,
    ownership::{ENGINE_LABEL, Engine},
};
use tandem_prune::{Node, Permit};

use super::{Applier, apply::ATTEMPTS};
use crate::{Error, Patch, Propagation, Write, prune};

/// What happened to an object that was to be deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pruned {
    /// It no longer exists, and has left the inventory.
    Deleted,
    /// Its finalizers are running. It stays in the inventory; plan its deletion again after
    /// [`Applier::changes`] names it.
    Deleting,
    /// It is no longer as the planner saw it, and its deletion has to be planned again.
    Changed,
}

impl Applier {
    /// Deletes one of the inventory's objects.
    pub async fn prune(&self, permit: &Permit, propagation: Propagation) -> Result<Pruned, Error> {
        let id = &permit.object().id;
        let _guard = self.locks.lock(id).await;
        let mut permit = permit.clone();
        let mut attempt = 0;
        let pruned = loop {
            attempt += 1;
            match self.send_delete(&permit, propagation).await {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => {}
                other => break other?,
            }
            let Some(entry) = self.inventory_entry(id) else {
                break Pruned::Changed;
            };
            let Some(now) = self.read_node(&entry).await? else {
                break Pruned::Deleted;
            };
            match permit.renewed(now) {
                Some(renewed) => permit = renewed,
                None => break Pruned::Changed,
            }
        };
        match pruned {
            Pruned::Deleted => self.inventory.forget(id),
            Pruned::Deleting => self.inventory.update(id, |entry| entry.deleting = true),
            Pruned::Changed => self.invalidate_prune_cache(),
        }
        Ok(pruned)
    }

    /// Unless the server refuses, the object is no longer repaired: without a response, it may have
    /// been deleted all the same.
    async fn send_delete(
        &self,
        permit: &Permit,
        propagation: Propagation,
    ) -> Result<Pruned, Error> {
        let Node {
            id,
            uid,
            is_terminating,
            ..
        } = permit.object();
        if *is_terminating {
            return Ok(Pruned::Deleting);
        }
        self.inventory.set_may_be_deleted(id, true);
        let response = prune::delete(&self.cluster, permit, propagation).await;
        match response {
            Err(Error::Refused {
                status: 400..500, ..
            }) => self.inventory.set_may_be_deleted(id, false),
            Err(_) => self.invalidate_prune_cache(),
            Ok(_) => {}
        }
        Ok(match response? {
            Some(terminating) => {
                self.record_response(&terminating);
                Pruned::Deleting
            }
            None => {
                self.record_deletion(id, uid);
                Pruned::Deleted
            }
        })
    }

    /// Removes this owner's ownership markers from an object, and drops it from the inventory.
    /// Returns whether it had them.
    pub async fn release(&self, id: &ObjectId) -> Result<bool, Error> {
        let _guard = self.locks.lock(id).await;
        let Some(entry) = self.inventory_entry(id) else {
            return Ok(false);
        };
        let mut attempt = 0;
        let was_marked = loop {
            attempt += 1;
            let live = self
                .read_node(&entry)
                .await?
                .filter(|live| live.marked_owner.as_ref() == Some(self.owner()));
            let Some(live) = live else { break false };
            match self.remove_markers(&live).await {
                Err(error) if error.is_conflict() && attempt < ATTEMPTS => {}
                Err(error) => return Err(error),
                Ok(()) => break true,
            }
        };
        self.inventory.forget(id);
        Ok(was_marked)
    }

    async fn remove_markers(&self, live: &Node) -> Result<(), Error> {
        let engine = self.owner().engine();
        // Those that Config Sync wrote for a RepoSync would still name it as the owner.
        let inherited = match self.owner() {
            Owner::Repo(_) => Engine::Root.annotations(),
            Owner::Root(_) | Owner::App(_) => &[],
        };
        let annotations: Map<_, _> = engine
            .annotations()
            .iter()
            .chain(inherited)
            .map(|&key| (key.into(), Value::Null))
            .collect();
        let patch = json!({"metadata": {
            "resourceVersion": live.version,
            "labels": {ENGINE_LABEL: null},
            "annotations": annotations,
        }});
        let kind = self.cluster.kind(&live.api_version, &live.id.kind).await?;
        let write = Write::by(engine.field_manager());
        let id = &live.id;
        self.cluster
            .patch(&kind, &id.namespace, &id.name, Patch::Merge(&patch), write)
            .await?;
        Ok(())
    }
}

//! Data that has outlived its Application or its StatefulSet. Each object has a record until it is
//! adopted or gone.
//!
//! A record is a ConfigMap in the engine's namespace. It holds no manifest, and allows no
//! Application to delete anything.

mod find;
mod record;

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use tandem_manifest::ObjectId;
use tandem_sync::{
    Applier, Cluster, Error, InventoryEntry, PruneState,
    watch::{Reflector, WatchQuery},
};

pub use self::{
    find::{claims_of_stateful_sets, data_of},
    record::{AppOrigin, RetainedRecord},
};

/// The records, kept current by a watch. Clones share it.
#[derive(Clone)]
pub struct Retained {
    /// By their ConfigMaps' names.
    records: Arc<Mutex<BTreeMap<String, Arc<RetainedRecord>>>>,
    reflector: Reflector,
}

impl Retained {
    /// Starts watching the engine's namespace.
    pub fn start(hub: &Cluster, namespace: &str) -> Self {
        let records = Arc::new(Mutex::new(BTreeMap::new()));
        let query = WatchQuery::new("v1", "ConfigMap", namespace).labelled(record::LABEL);
        let shared = records.clone();
        let reflector = Reflector::start(hub, query, move |before, after| {
            let mut records = shared.lock();
            if let Some(old) = before {
                records.remove(old.name());
            }
            if let Some(new) = after
                && let Some(record) = RetainedRecord::read(new)
            {
                records.insert(record.name(), Arc::new(record));
            }
        });
        Self { records, reflector }
    }

    /// Waits until the records have been read, or that has failed.
    pub async fn ready(&self) {
        self.reflector.ready().await.ok();
    }

    /// All records, by their ConfigMaps' names.
    pub fn all(&self) -> BTreeMap<String, Arc<RetainedRecord>> {
        self.records.lock().clone()
    }

    /// Waits for a change that this handle has not yet waited for.
    pub async fn changed(&mut self) {
        self.reflector.changed().await;
    }

    /// Whether an object has a record.
    pub fn has_record(&self, server: &str, id: &ObjectId) -> bool {
        self.records.lock().contains_key(&record::name(server, id))
    }

    /// Deletes the records of what an Application on `server` has adopted.
    pub async fn drop_adopted(
        &self,
        hub: &Cluster,
        namespace: &str,
        server: &str,
        applier: &Applier,
    ) -> Result<(), Error> {
        let is_managed = |entry: InventoryEntry| {
            entry.was_applied() && !entry.deleting && entry.prune_state == PruneState::default()
        };
        let is_adopted = |record: &&Arc<RetainedRecord>| {
            record.origin.server == server
                && applier
                    .inventory_entry(record.made_by.as_ref().unwrap_or(&record.id))
                    .is_some_and(is_managed)
        };
        let adopted: Vec<_> = self
            .records
            .lock()
            .values()
            .filter(is_adopted)
            .cloned()
            .collect();
        for record in adopted {
            record.delete(hub, namespace).await?;
        }
        Ok(())
    }
}

//! Watches the Secrets and ConfigMaps that a source names.

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::{Object, Problem};
use tandem_sync::watch::Reflector;
use tokio::sync::Notify;

use crate::{controller::worker::Worker, rootsync::Reference};

/// A watch on each of a source's references.
#[derive(Default)]
pub struct ReferenceWatches {
    watches: BTreeMap<Reference, Reflector>,
    changed: Arc<Notify>,
}

impl ReferenceWatches {
    /// Watches these objects and no others, and returns those that exist.
    pub async fn read(
        &mut self,
        worker: &Worker,
        references: Vec<Reference>,
    ) -> Result<Vec<Object>, Problem> {
        self.watches
            .retain(|watched, _| references.contains(watched));
        for reference in references {
            let watch = self
                .watches
                .entry(reference)
                .or_insert_with_key(|reference| {
                    worker.watch_reference(reference, self.changed.clone())
                });
            watch.ready().await.map_err(|error| error.problem())?;
        }
        let objects = self.watches.values().flat_map(Reflector::all);
        Ok(objects.map(Arc::unwrap_or_clone).collect())
    }

    /// Waits until one of the objects changes.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }
}

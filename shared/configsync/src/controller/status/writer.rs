//! The status writer: the one task that writes a RootSync's status to the API server.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tandem_manifest::{ObjectId, redact::known};
use tandem_sync::{Cluster, Kind, Patch, Write, backoff};
use tokio::{sync::watch, time::sleep};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, warn};

use crate::rootsync::{self, RootSync, Status};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// Hands statuses to the writer without waiting for it. The writer stops with the last clone.
#[derive(Clone)]
pub struct StatusPublisher {
    statuses: watch::Sender<Status>,
    _writer: Arc<AbortOnDropHandle<()>>,
}

impl StatusPublisher {
    /// Starts from the status that the RootSync has.
    pub fn start(cluster: &Cluster, sync: &RootSync) -> Self {
        let (statuses, receiver) = watch::channel(sync.status.clone());
        let kind = sync.settings.kind();
        let manager = sync.settings.owner.engine().field_manager();
        let writing = write(cluster.clone(), kind, sync.id.clone(), manager, receiver);
        let writer = tokio::spawn(writing.in_current_span());
        Self {
            statuses,
            _writer: Arc::new(AbortOnDropHandle::new(writer)),
        }
    }

    /// The status that was last published.
    pub fn current(&self) -> Status {
        self.statuses.borrow().clone()
    }

    /// Reads part of the status that was last published, without copying the rest.
    pub fn read<T>(&self, read: impl FnOnce(&Status) -> T) -> T {
        read(&self.statuses.borrow())
    }

    /// Has a status written if it differs from the last one, and returns it with its times.
    pub fn publish(&self, mut status: Status) -> Status {
        self.statuses.send_if_modified(|last| {
            status.stamp(last, rootsync::now());
            if *last == status {
                return false;
            }
            last.clone_from(&status);
            true
        });
        status
    }

    /// Has the last status written again.
    pub fn rewrite(&self) {
        self.statuses.send_modify(|_| {});
    }
}

/// Writes each published status, or only the latest if the API server is slow.
async fn write(
    cluster: Cluster,
    kind: Kind,
    id: ObjectId,
    manager: &str,
    mut statuses: watch::Receiver<Status>,
) {
    let write = Write {
        subresource: "status",
        ..Write::by(manager)
    };
    let mut failures = 0;
    while failures > 0 || statuses.changed().await.is_ok() {
        let mut status = json!(*statuses.borrow_and_update());
        known::for_viewers().status(&mut status);
        let patch = json!([{"op": "add", "path": "/status", "value": status}]);
        let written = cluster
            .patch(&kind, &id.namespace, &id.name, Patch::Json(&patch), write)
            .await;
        match written {
            Err(error) if !error.is_not_found() => {
                if failures == 0 {
                    warn!(%error, "cannot write the status");
                }
                sleep(backoff(failures, FIRST_RETRY, LONGEST_RETRY)).await;
                failures += 1;
            }
            _ => failures = 0,
        }
    }
}

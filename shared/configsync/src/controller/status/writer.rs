//! The status writer: the one task that writes a RootSync's status to the API server.

use std::{sync::Arc, time::Duration};

use serde_json::json;
use tandem_manifest::{ObjectId, redact::known};
use tandem_sync::{Cluster, Error, Kind, Patch, Write, backoff};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, warn};

use crate::rootsync::{self, ReleaseStatus, RootSync, Status};

const STORE_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// Hands statuses to the writer without waiting for it. The writer stops with the last clone.
#[derive(Clone)]
pub struct StatusPublisher {
    statuses: watch::Sender<Status>,
    /// The releases in the status that was last written.
    stored: watch::Receiver<Vec<ReleaseStatus>>,
    _writer: Arc<AbortOnDropHandle<()>>,
}

impl StatusPublisher {
    /// Starts from the status that the RootSync has.
    pub fn start(cluster: &Cluster, sync: &RootSync) -> Self {
        let (statuses, receiver) = watch::channel(sync.status.clone());
        let (written, stored) = watch::channel(sync.status.releases.clone());
        let kind = sync.settings.kind();
        let manager = sync.settings.owner.engine().field_manager();
        let writing = write(
            cluster.clone(),
            kind,
            sync.id.clone(),
            manager,
            receiver,
            written,
        );
        let writer = tokio::spawn(writing.in_current_span());
        Self {
            statuses,
            stored,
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

    /// The releases that were last published.
    pub fn releases(&self) -> Vec<ReleaseStatus> {
        self.read(|status| status.releases.clone())
    }

    /// Publishes the releases, and waits until the API server has them.
    pub async fn store_releases(&self, releases: Vec<ReleaseStatus>) -> Result<(), Error> {
        self.statuses.send_if_modified(|status| {
            let has_changed = status.releases != releases;
            status.releases.clone_from(&releases);
            has_changed
        });
        let mut stored = self.stored.clone();
        match timeout(STORE_TIMEOUT, stored.wait_for(|stored| *stored == releases)).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(Error::Unreachable(
                "the status, which records the charts' hooks, cannot be written".into(),
            )),
        }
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
    stored: watch::Sender<Vec<ReleaseStatus>>,
) {
    let write = Write {
        subresource: "status",
        ..Write::by(manager)
    };
    let mut failures = 0;
    while failures > 0 || statuses.changed().await.is_ok() {
        let latest = statuses.borrow_and_update().clone();
        let mut status = json!(latest);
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
            _ => {
                failures = 0;
                stored.send_replace(latest.releases);
            }
        }
    }
}

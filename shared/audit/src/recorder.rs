//! Queues each resource's entries, and stores them in the background. Entries that arrive during a
//! write share the next one, and a resource whose history cannot be written delays no other.

use std::{
    collections::{BTreeMap, HashMap},
    convert::Infallible,
    mem,
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use tandem_manifest::ObjectId;
use tandem_service::events::Events;
use tandem_sync::{Cluster, backoff};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tracing::{error, warn};

use crate::{
    attribution::Requester,
    delivery,
    entry::Entry,
    record::Resource,
    sink::Sink,
    storage::{self, LABEL},
    writer::Writer,
};

/// How many of one resource's entries may wait for a write, beside those that are being written.
const QUEUE_LENGTH: usize = 5000;
/// After drift has been stored, more of it gathers for this long.
const DRIFT_INTERVAL: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(30);
/// After this many failures in a row, neither the log nor a controller waits for the history.
const FAILURES_TO_WAIT_FOR: u32 = 3;
/// How long a controller waits for its records to be stored.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);
/// How long a process that is stopping does.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(5);

/// An engine's audit trail. Clones share everything.
#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

struct Shared {
    writer: Writer,
    /// A resource is here exactly while a task is storing its entries.
    queues: Mutex<HashMap<ObjectId, Queue>>,
}

struct Queue {
    entries: Vec<Entry>,
    progress: watch::Sender<Progress>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Progress {
    /// Something waits that is to be stored at once.
    Storing,
    /// Nothing waits, or only drift.
    Gathering,
    /// The history cannot be written at present.
    Failing,
}

impl Recorder {
    /// Keeps the histories in `namespace`. It writes nothing until something is reported.
    pub fn start(
        cluster: &Cluster,
        namespace: &str,
        engine: &'static str,
        cluster_name: Option<String>,
        events: Events,
    ) -> Self {
        let writer = Writer {
            // What was done must be recorded even if the Lease has been lost since. Each write is
            // conditional, so any number of replicas may write one history.
            cluster: cluster.fenced(|| true),
            namespace: namespace.into(),
            engine,
            cluster_name,
            events,
            sink: Sink::watch(cluster, namespace),
            metrics: Default::default(),
            username: Default::default(),
            created: Default::default(),
        };
        Self(Arc::new(Shared {
            writer,
            queues: Mutex::default(),
        }))
    }

    /// Adds the metrics `audit_*`.
    pub fn register(&self, registry: &mut Registry) {
        self.0.writer.metrics.register(registry);
    }

    /// Posts the stored records to the sink, until dropped. Only the leader should call it.
    pub async fn deliver(&self) -> Infallible {
        delivery::run(&self.0.writer).await
    }

    /// The engine as a requester: for a caller of its API, or else for itself.
    pub async fn requester(&self, api_user: Option<&str>) -> Result<Requester, tandem_sync::Error> {
        let username = self.0.writer.username().await?;
        Ok(Requester::engine(username.clone(), api_user))
    }

    /// The stored value of each topic of [`Trail::observe`](crate::Trail::observe), for the
    /// resources of one kind.
    pub async fn topics(
        &self,
        kind: &str,
    ) -> Result<Vec<(Resource, BTreeMap<String, String>)>, tandem_sync::Error> {
        let Writer {
            cluster, namespace, ..
        } = &self.0.writer;
        let selector = format!("{LABEL},{}={kind}", storage::KIND_LABEL);
        let mut found = Vec::new();
        storage::for_each(cluster, namespace, &selector, |_, history| {
            found.extend(history.map(|history| (history.state.resource, history.state.topics)));
        })
        .await?;
        Ok(found)
    }

    /// Stores what waits, for a process that is about to end. It gives up after a few seconds.
    pub async fn flush(&self) {
        let queues = Vec::from_iter(self.0.queues.lock().values().map(|queue| {
            queue.progress.send_replace(Progress::Storing);
            queue.progress.subscribe()
        }));
        // The channel closes when its queue is empty.
        let ends = queues
            .into_iter()
            .map(|mut progress| async move { while progress.changed().await.is_ok() {} });
        if timeout(SHUTDOWN_TIMEOUT, join_all(ends)).await.is_err() {
            error!("stopping before every audit record has been stored in the history");
        }
    }

    /// Logs an entry at once, which no other process can have reported.
    pub(crate) fn log(&self, entry: &mut Entry) {
        self.0.writer.log_if_new(entry);
    }

    pub(crate) fn submit(&self, mut entry: Entry) {
        let resource = entry.resource.id();
        let mut queues = self.0.queues.lock();
        let queue = queues.entry(resource.clone()).or_insert_with(|| {
            tokio::spawn(self.0.clone().drain(resource.clone()));
            Queue {
                entries: Vec::new(),
                progress: watch::Sender::new(Progress::Gathering),
            }
        });
        // Drift leaves half of the room to what people do.
        let room = if entry.is_drift() {
            QUEUE_LENGTH / 2
        } else {
            QUEUE_LENGTH
        };
        let progress = *queue.progress.borrow();
        if progress == Progress::Failing || queue.entries.len() >= room {
            self.log(&mut entry);
        }
        if queue.entries.len() >= room {
            self.0.writer.metrics.lost_records.inc();
            error!(%resource, "an audit record is only in the log: too many wait to be stored");
            return;
        }
        if progress == Progress::Gathering && !entry.is_drift() {
            queue.progress.send_replace(Progress::Storing);
        }
        queue.entries.push(entry);
    }

    /// See [`Trail::stored`](crate::Trail::stored).
    pub(crate) async fn stored(&self, resource: &ObjectId) {
        let Some(mut progress) = self.0.progress(resource) else {
            return;
        };
        let stored = progress.wait_for(|progress| *progress != Progress::Storing);
        timeout(STORE_TIMEOUT, stored).await.ok();
    }
}

impl Shared {
    fn progress(&self, resource: &ObjectId) -> Option<watch::Receiver<Progress>> {
        Some(self.queues.lock().get(resource)?.progress.subscribe())
    }

    async fn drain(self: Arc<Self>, resource: ObjectId) {
        while let Some(mut entries) = self.take(&resource) {
            self.store(&resource, &mut entries).await;
            let mut progress = self.finish(&resource);
            if entries.iter().any(Entry::is_drift)
                && let Some(progress) = &mut progress
            {
                let urgent = progress.wait_for(|progress| *progress == Progress::Storing);
                timeout(DRIFT_INTERVAL, urgent).await.ok();
            }
        }
    }

    /// Removes the queue if it is empty.
    fn take(&self, resource: &ObjectId) -> Option<Vec<Entry>> {
        let mut queues = self.queues.lock();
        let entries = mem::take(&mut queues.get_mut(resource)?.entries);
        if entries.is_empty() {
            queues.remove(resource);
            return None;
        }
        Some(entries)
    }

    /// Tells those who wait that a write has succeeded.
    fn finish(&self, resource: &ObjectId) -> Option<watch::Receiver<Progress>> {
        let queues = self.queues.lock();
        let queue = queues.get(resource)?;
        let progress = if queue.entries.iter().all(Entry::is_drift) {
            Progress::Gathering
        } else {
            Progress::Storing
        };
        queue.progress.send_replace(progress);
        Some(queue.progress.subscribe())
    }

    /// Retries until it has succeeded.
    async fn store(&self, resource: &ObjectId, entries: &mut [Entry]) {
        let name = storage::name(resource);
        let mut failures = 0;
        while let Err(error) = self.writer.store(&name, entries).await {
            if error.is_conflict() {
                sleep(backoff(0, FIRST_RETRY, LONGEST_RETRY)).await;
                continue;
            }
            self.writer.metrics.history_failures.inc();
            failures += 1;
            if failures == FAILURES_TO_WAIT_FOR {
                warn!(%resource, %error, "cannot store audit records; will try again");
                self.stop_waiting(resource, entries);
            }
            sleep(backoff(failures - 1, FIRST_RETRY, LONGEST_RETRY)).await;
        }
    }

    /// Logs all that waits, and lets the controller go on.
    fn stop_waiting(&self, resource: &ObjectId, entries: &mut [Entry]) {
        let mut queues = self.queues.lock();
        let Some(queue) = queues.get_mut(resource) else {
            return;
        };
        for entry in entries.iter_mut().chain(&mut queue.entries) {
            self.writer.log_if_new(entry);
        }
        queue.progress.send_replace(Progress::Failing);
    }
}

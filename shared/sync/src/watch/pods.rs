//! The failing Pods of one namespace, as one account sees them. Pods lack the engine's label, so no
//! informer shows them.
//!
//! Appliers that have an unhealthy workload there share the watch, and it ends with the last of
//! them.

use std::{
    collections::HashMap,
    mem,
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tandem_manifest::{Object, ObjectId};
use tokio::{
    sync::{Notify, watch},
    time::sleep,
};
use tokio_util::task::AbortOnDropHandle;

use super::{ChangeQueue, WatchEvent, WatchQuery, follow, pod_failure::PodFailure};
use crate::Cluster;

/// How long to wait before trying again with an account that may not read Pods.
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(3600);

pub(crate) struct PodWatch {
    state: Mutex<State>,
    /// Whether the first list has succeeded or failed.
    first_list_ended: watch::Sender<bool>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct State {
    /// By the Pod's name.
    failures: HashMap<String, PodFailure>,
    /// Those of the list that is being read.
    listed: HashMap<String, PodFailure>,
    /// By workload.
    listeners: HashMap<ObjectId, Weak<ChangeQueue>>,
}

impl PodWatch {
    pub(super) fn start(cluster: &Cluster, namespace: &str) -> Arc<Self> {
        let pods = Arc::new(Self {
            state: Mutex::default(),
            first_list_ended: watch::Sender::new(false),
            task: OnceLock::new(),
        });
        let query = WatchQuery {
            fields: "status.phase!=Succeeded".into(),
            ..WatchQuery::new("v1", "Pod", namespace)
        };
        let work = run(Arc::downgrade(&pods), cluster.clone(), query);
        pods.task
            .get_or_init(|| AbortOnDropHandle::new(tokio::spawn(work)));
        pods
    }

    /// Wakes `queue` when the failures of these workloads change. They replace the workloads of its
    /// last call.
    pub(crate) fn listen(&self, workloads: Vec<ObjectId>, queue: &Arc<ChangeQueue>) {
        let queue = Arc::downgrade(queue);
        let listeners = &mut self.state.lock().listeners;
        listeners.retain(|_, other| other.strong_count() > 0 && !other.ptr_eq(&queue));
        listeners.extend(
            workloads
                .into_iter()
                .map(|workload| (workload, queue.clone())),
        );
    }

    /// Waits for the first list to succeed or fail.
    pub(crate) async fn wait_for_first_list(&self) {
        self.first_list_ended
            .subscribe()
            .wait_for(|has_ended| *has_ended)
            .await
            .ok();
    }

    /// Why the newest of a workload's failing Pods fails.
    pub(crate) fn failure(&self, workload: &ObjectId, uid: &str) -> Option<String> {
        let state = self.state.lock();
        let belongs_to_workload = |failure: &&PodFailure| {
            failure.workload == *workload
                && failure
                    .workload_uid
                    .as_ref()
                    .is_none_or(|owner| owner == uid)
        };
        let newest = state
            .failures
            .values()
            .filter(belongs_to_workload)
            .max_by_key(|failure| (&failure.created, &failure.message));
        newest.map(|failure| failure.message.clone())
    }

    fn handle(&self, event: WatchEvent) {
        let mut state = self.state.lock();
        match event {
            WatchEvent::Listing => state.listed.clear(),
            WatchEvent::Listed(pod) => {
                if let Some(failure) = state.failure_of(&pod) {
                    state.listed.insert(pod.name().to_owned(), failure);
                }
            }
            WatchEvent::Changed(pod) => {
                let failure = state.failure_of(&pod);
                state.set(pod.name(), failure);
            }
            WatchEvent::Deleted(pod) => state.set(pod.name(), None),
            WatchEvent::Ready(_) => {
                let listed = mem::take(&mut state.listed);
                state.replace(listed);
                self.first_list_ended.send_replace(true);
            }
            WatchEvent::Failed(_) => {
                state.replace(HashMap::new());
                self.first_list_ended.send_replace(true);
            }
        }
    }
}

impl State {
    /// The scheduler's message counts nodes, whose number keeps changing, so the first message is
    /// kept.
    fn failure_of(&self, pod: &Object) -> Option<PodFailure> {
        let new = PodFailure::of(pod)?;
        let old = self
            .failures
            .get(pod.name())
            .filter(|old| old.reason == "Unschedulable" && new.reason == old.reason);
        Some(old.cloned().unwrap_or(new))
    }

    fn set(&mut self, pod: &str, new: Option<PodFailure>) {
        let old = self.failures.remove(pod);
        if old != new {
            for failure in old.iter().chain(&new) {
                self.notify(&failure.workload);
            }
        }
        if let Some(failure) = new {
            self.failures.insert(pod.to_owned(), failure);
        }
    }

    fn replace(&mut self, new: HashMap<String, PodFailure>) {
        let old = mem::replace(&mut self.failures, new);
        if old != self.failures {
            for failure in old.values().chain(self.failures.values()) {
                self.notify(&failure.workload);
            }
        }
    }

    fn notify(&self, workload: &ObjectId) {
        if let Some(queue) = self.listeners.get(workload).and_then(Weak::upgrade) {
            queue.wake([workload.clone()]);
        }
    }
}

async fn run(pods: Weak<PodWatch>, cluster: Cluster, query: WatchQuery) {
    let forbidden = Notify::new();
    let report = |event| {
        if matches!(&event, WatchEvent::Failed(error) if error.status() == Some(403)) {
            forbidden.notify_one();
        }
        if let Some(pods) = pods.upgrade() {
            pods.handle(event);
        }
    };
    loop {
        tokio::select! {
            _ = follow(&cluster, &query, &report) => {}
            () = forbidden.notified() => {}
        }
        sleep(FORBIDDEN_PAUSE).await;
    }
}

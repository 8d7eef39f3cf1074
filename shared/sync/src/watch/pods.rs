//! The failing Pods of one namespace, as one account sees them. Pods lack the engine's label, so no
//! feed shows them.
//!
//! Estates that have an unhealthy workload there share the watch, and it ends with the last of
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

use super::{Event, Query, Signal, follow, pod_failure::PodFailure};
use crate::Cluster;

/// How long an account that may not read Pods is left alone.
const FORBIDDEN_PAUSE: Duration = Duration::from_secs(3600);

pub(crate) struct PodWatch {
    state: Mutex<State>,
    /// Whether the first list has succeeded or failed.
    settled: watch::Sender<bool>,
    task: OnceLock<AbortOnDropHandle<()>>,
}

#[derive(Default)]
struct State {
    /// By the Pod's name.
    failures: HashMap<String, PodFailure>,
    /// Those of the list that is being read.
    listed: HashMap<String, PodFailure>,
    /// By workload.
    listeners: HashMap<ObjectId, Weak<Signal>>,
}

impl PodWatch {
    pub(super) fn start(cluster: &Cluster, namespace: &str) -> Arc<Self> {
        let pods = Arc::new(Self {
            state: Mutex::default(),
            settled: watch::Sender::new(false),
            task: OnceLock::new(),
        });
        let query = Query {
            fields: "status.phase!=Succeeded".into(),
            ..Query::new("v1", "Pod", namespace)
        };
        let work = run(Arc::downgrade(&pods), cluster.clone(), query);
        pods.task
            .get_or_init(|| AbortOnDropHandle::new(tokio::spawn(work)));
        pods
    }

    /// Has `signal` raised when the failures of these workloads change, in place of those that it
    /// named before.
    pub(crate) fn listen(&self, workloads: Vec<ObjectId>, signal: &Arc<Signal>) {
        let signal = Arc::downgrade(signal);
        let listeners = &mut self.state.lock().listeners;
        listeners.retain(|_, other| other.strong_count() > 0 && !other.ptr_eq(&signal));
        listeners.extend(
            workloads
                .into_iter()
                .map(|workload| (workload, signal.clone())),
        );
    }

    /// Waits for the first list to succeed or fail.
    pub(crate) async fn settled(&self) {
        self.settled
            .subscribe()
            .wait_for(|settled| *settled)
            .await
            .ok();
    }

    /// Why the newest of a workload's failing Pods fails.
    pub(crate) fn failure(&self, workload: &ObjectId, uid: &str) -> Option<String> {
        let state = self.state.lock();
        let is_its = |failure: &&PodFailure| {
            failure.workload == *workload
                && failure
                    .workload_uid
                    .as_ref()
                    .is_none_or(|owner| owner == uid)
        };
        let newest = state
            .failures
            .values()
            .filter(is_its)
            .max_by_key(|failure| (&failure.created, &failure.message));
        newest.map(|failure| failure.message.clone())
    }

    fn take_in(&self, event: Event) {
        let mut state = self.state.lock();
        match event {
            Event::Listing => state.listed.clear(),
            Event::Listed(pod) => {
                let failure = state.failure_of(&pod);
                state
                    .listed
                    .extend(failure.map(|failure| (pod.name().to_owned(), failure)));
            }
            Event::Changed(pod) => {
                let failure = state.failure_of(&pod);
                state.set(pod.name(), failure);
            }
            Event::Gone(pod) => state.set(pod.name(), None),
            Event::Ready(_) => {
                let listed = mem::take(&mut state.listed);
                state.replace(listed);
                self.settled.send_replace(true);
            }
            Event::Failed(_) => {
                state.replace(HashMap::new());
                self.settled.send_replace(true);
            }
        }
    }
}

impl State {
    /// The scheduler's message counts nodes, which come and go, so the first one stands.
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
            old.iter()
                .chain(&new)
                .for_each(|failure| self.tell(&failure.workload));
        }
        self.failures
            .extend(new.map(|failure| (pod.to_owned(), failure)));
    }

    fn replace(&mut self, new: HashMap<String, PodFailure>) {
        let old = mem::replace(&mut self.failures, new);
        if old != self.failures {
            old.values()
                .chain(self.failures.values())
                .for_each(|failure| self.tell(&failure.workload));
        }
    }

    fn tell(&self, workload: &ObjectId) {
        if let Some(signal) = self.listeners.get(workload).and_then(Weak::upgrade) {
            signal.raise([workload.clone()]);
        }
    }
}

async fn run(pods: Weak<PodWatch>, cluster: Cluster, query: Query) {
    let forbidden = Notify::new();
    let report = |event| {
        if matches!(&event, Event::Failed(error) if error.status() == Some(403)) {
            forbidden.notify_one();
        }
        if let Some(pods) = pods.upgrade() {
            pods.take_in(event);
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

//! An object's health as its owner reports it. To the rule for its kind it adds what the object
//! alone does not show: the result of one that has expired, the wait for a first status, and why a
//! workload's Pods fail.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use jiff::Timestamp;
use tandem_manifest::{Object, ObjectId, kinds};
use tokio::time::{Instant, timeout};

use super::{Applier, watches::FIRST_LIST_TIMEOUT};
use crate::{
    Kind,
    completion::RunState,
    health::{Health, Status},
    watch::{ObjectSummary, ObservedState, PodWatch, is_workload},
};

/// A workload's Pods are watched once it has been unhealthy for this long, so a quick rollout costs
/// no request.
const PODS_WATCHED_AFTER: Duration = Duration::from_secs(5);
/// The watch outlasts the need by this long, since a crashing container can be ready for a moment.
const PODS_WATCHED_BEYOND: Duration = Duration::from_secs(30);

/// The watches on the Pods of an applier's unhealthy workloads.
#[derive(Default)]
pub(super) struct PodWatches {
    /// When each unhealthy workload's Pods are to be watched. `None` before the first call.
    due: Option<HashMap<ObjectId, Instant>>,
    /// By namespace.
    open: HashMap<String, OpenWatch>,
}

struct OpenWatch {
    pods: Arc<PodWatch>,
    /// When it is closed. `None` while a workload needs it.
    ends: Option<Instant>,
}

impl Applier {
    /// An object's health. It is `None` if no rule covers it, and Missing if it does not exist and
    /// has left no result. [`Applier::changes`] returns when the result changes, except at the end
    /// of the wait for a first status: see [`Applier::wake_at_status_timeout`].
    pub fn health(&self, id: &ObjectId) -> Option<Health> {
        match (self.observed(id), self.current_run(id)) {
            (ObservedState::Unknown(error), _) => Some(Status::Unknown.because(error.to_string())),
            (ObservedState::Absent, Some(RunState::Ended(result))) => Some(result),
            (ObservedState::Absent, Some(RunState::Started)) => {
                Some(Status::Progressing.because("Finding out how it ended"))
            }
            (ObservedState::Absent, _) => Some(Status::Missing.into()),
            (
                ObservedState::Present(ObjectSummary {
                    run: Some(RunState::Ended(result)),
                    ..
                }),
                _,
            ) => Some(result),
            (ObservedState::Present(summary), _) => self.health_of_summary(id, summary),
        }
    }

    /// The same for an object that has just been read.
    pub fn health_of(&self, kind: &Kind, live: &Object) -> Option<Health> {
        self.health_of_summary(&live.id(), self.live.summarise(kind, live))
    }

    /// Has [`Applier::changes`] return when the wait for an object's first status ends, if it is in
    /// one. No event reports that, so whoever shows or waits for [`Applier::health`] calls this
    /// first.
    pub fn wake_at_status_timeout(&self, id: &ObjectId) {
        // Only a custom resource is waited for, and this saves the others a lookup.
        if !kinds::is_built_in_group(&id.group)
            && let ObservedState::Present(summary) = self.observed(id)
        {
            self.wake_after_status_wait(&summary);
        }
    }

    /// The same for [`Applier::health_of`].
    pub fn wake_at_status_timeout_of(&self, kind: &Kind, live: &Object) {
        self.wake_after_status_wait(&self.live.summarise(kind, live));
    }

    fn wake_after_status_wait(&self, summary: &ObjectSummary) {
        if let Some(left) = status_wait_left(summary) {
            self.queue.wake_by(Instant::now() + left);
        }
    }

    fn health_of_summary(&self, id: &ObjectId, summary: ObjectSummary) -> Option<Health> {
        let Some(health) = summary.health else {
            status_wait_left(&summary)?;
            return Some(
                Status::Progressing.because("Waiting for its controller to report a status"),
            );
        };
        if !summary.may_have_failing_pods {
            return Some(health);
        }
        let pods = self
            .pods
            .lock()
            .open
            .get(&id.namespace)
            .map(|watch| watch.pods.clone());
        Some(match pods.and_then(|pods| pods.failure(id, &summary.uid)) {
            Some(failure) if health.status == Status::Degraded && !health.message.is_empty() => {
                health.status.because(format!(
                    "{}. {failure}",
                    health.message.trim_end_matches('.')
                ))
            }
            Some(failure) => health.status.because(failure),
            None => health,
        })
    }

    /// Opens and closes the watches on Pods, as the workloads' health calls for.
    pub(super) async fn watch_pods(&self) {
        let mut unhealthy = self.inventory.ids(|entry| is_workload(&entry.id));
        unhealthy.retain(|id| match self.observed(id) {
            ObservedState::Present(summary) => summary.may_have_failing_pods,
            ObservedState::Absent | ObservedState::Unknown(_) => false,
        });
        let awaited = self.update_pod_watches(unhealthy);
        if !awaited.is_empty() {
            timeout(
                FIRST_LIST_TIMEOUT,
                join_all(awaited.iter().map(|pods| pods.wait_for_first_list())),
            )
            .await
            .ok();
        }
    }

    /// Returns the watches to wait for: those of a new applier, so that a restart does not take
    /// their reasons out of the status.
    fn update_pod_watches(&self, unhealthy: Vec<ObjectId>) -> Vec<Arc<PodWatch>> {
        let now = Instant::now();
        let PodWatches { due, open } = &mut *self.pods.lock();
        let before = due.take();
        let due = due.insert(HashMap::new());
        let mut wanted = BTreeMap::<String, Vec<ObjectId>>::new();
        for id in unhealthy {
            // What is unhealthy at the start has been so for a time that is not known.
            let time = match &before {
                None => now,
                Some(before) => before.get(&id).copied().unwrap_or(now + PODS_WATCHED_AFTER),
            };
            due.insert(id.clone(), time);
            if time <= now || open.contains_key(&id.namespace) {
                wanted.entry(id.namespace.clone()).or_default().push(id);
            } else {
                self.queue.wake_by(time);
            }
        }
        open.retain(|namespace, watch| {
            if wanted.contains_key(namespace) {
                watch.ends = None;
                return true;
            }
            let ends = *watch.ends.get_or_insert(now + PODS_WATCHED_BEYOND);
            if ends > now {
                self.queue.wake_by(ends);
            }
            ends > now
        });
        for (namespace, workloads) in wanted {
            let watch = open
                .entry(namespace)
                .or_insert_with_key(|namespace| OpenWatch {
                    pods: self.live.pods(&self.cluster, namespace),
                    ends: None,
                });
            watch.pods.listen(workloads, &self.queue);
        }
        if before.is_some() {
            Vec::new()
        } else {
            open.values().map(|watch| watch.pods.clone()).collect()
        }
    }
}

/// For how much longer an object's first status is waited for, if it is.
fn status_wait_left(summary: &ObjectSummary) -> Option<Duration> {
    Duration::try_from(summary.status_due?.duration_since(Timestamp::now())).ok()
}

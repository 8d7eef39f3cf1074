//! An object's health as its owner reports it. To the rule for its kind it adds what the object
//! alone does not tell: the result of one that has expired, the wait for a first status, and why a
//! workload's Pods fail.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use jiff::Timestamp;
use tandem_manifest::{Object, ObjectId};
use tokio::time::{Instant, timeout};

use super::{Applier, FIRST_LIST};
use crate::{
    Kind,
    completion::Run,
    health::{Health, Status},
    watch::{ObjectSummary, ObservedState, PodWatch, is_workload},
};

/// A workload's Pods are watched once it has been unhealthy for this long, so a quick rollout costs
/// no request.
const PODS_WATCHED_AFTER: Duration = Duration::from_secs(5);
/// The watch outlasts the need by this long, since a crashing container can be ready for a moment.
const PODS_WATCHED_BEYOND: Duration = Duration::from_secs(30);

/// The watches on the Pods of an estate's unhealthy workloads.
#[derive(Default)]
pub(super) struct PodWatches {
    /// When each unhealthy workload's Pods are to be watched. `None` before the first call.
    due: Option<HashMap<ObjectId, Instant>>,
    /// By namespace, each with the time at which it ends if it is no longer needed.
    open: HashMap<String, (Arc<PodWatch>, Option<Instant>)>,
}

impl Applier {
    /// An object's health. It is `None` if no rule judges it, and Missing if it does not exist and
    /// has left no result. [`Applier::changes`] ends when the answer changes, even if only time has
    /// passed.
    pub fn health(&self, id: &ObjectId) -> Option<Health> {
        match (self.observed(id), self.run(id)) {
            (ObservedState::Unknown(error), _) => Some(Status::Unknown.because(error.to_string())),
            (ObservedState::Absent, Some(Run::Ended(result))) => Some(result),
            (ObservedState::Absent, Some(Run::Started)) => {
                Some(Status::Progressing.because("Finding out how it ended"))
            }
            (ObservedState::Absent, _) => Some(Status::Missing.into()),
            (
                ObservedState::Present(ObjectSummary {
                    run: Some(Run::Ended(result)),
                    ..
                }),
                _,
            ) => Some(result),
            (ObservedState::Present(seen), _) => self.health_of_seen(id, seen),
        }
    }

    /// The same for an object that has just been read.
    pub fn health_of(&self, kind: &Kind, live: &Object) -> Option<Health> {
        self.health_of_seen(&live.id(), self.live.summarise(kind, live))
    }

    fn health_of_seen(&self, id: &ObjectId, seen: ObjectSummary) -> Option<Health> {
        let Some(health) = seen.health else {
            let left =
                Duration::try_from(seen.status_due?.duration_since(Timestamp::now())).ok()?;
            self.signal.raise_by(Instant::now() + left);
            return Some(
                Status::Progressing.because("Waiting for its controller to report a status"),
            );
        };
        if !seen.may_have_failing_pods {
            return Some(health);
        }
        let pods = self
            .pods
            .lock()
            .open
            .get(&id.namespace)
            .map(|(pods, _)| pods.clone());
        Some(match pods.and_then(|pods| pods.failure(id, &seen.uid)) {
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
        let mut unhealthy = self
            .inventory
            .select(|tracked| is_workload(&tracked.id).then(|| tracked.id.clone()));
        unhealthy.retain(|id| matches!(self.observed(id), ObservedState::Present(seen) if seen.may_have_failing_pods));
        let awaited = self.update_pod_watches(unhealthy);
        if !awaited.is_empty() {
            timeout(
                FIRST_LIST,
                join_all(awaited.iter().map(|pods| pods.settled())),
            )
            .await
            .ok();
        }
    }

    /// Gives the watches to wait for: those of a new estate, so that a restart does not take their
    /// reasons out of the status.
    fn update_pod_watches(&self, unhealthy: Vec<ObjectId>) -> Vec<Arc<PodWatch>> {
        let now = Instant::now();
        let PodWatches { due, open } = &mut *self.pods.lock();
        let before = due.take();
        let due = due.insert(HashMap::new());
        let mut wanted = BTreeMap::<String, Vec<ObjectId>>::new();
        for id in unhealthy {
            // What is unhealthy at the start has been so for a time that is not known.
            let time = before.as_ref().map_or(now, |before| {
                *before.get(&id).unwrap_or(&(now + PODS_WATCHED_AFTER))
            });
            due.insert(id.clone(), time);
            if time <= now || open.contains_key(&id.namespace) {
                wanted.entry(id.namespace.clone()).or_default().push(id);
            } else {
                self.signal.raise_by(time);
            }
        }
        open.retain(|namespace, (_, end)| {
            if wanted.contains_key(namespace) {
                *end = None;
                return true;
            }
            let end = *end.get_or_insert(now + PODS_WATCHED_BEYOND);
            if end > now {
                self.signal.raise_by(end);
            }
            end > now
        });
        for (namespace, workloads) in wanted {
            let start = |namespace: &String| (self.live.pods(&self.cluster, namespace), None);
            open.entry(namespace)
                .or_insert_with_key(start)
                .0
                .listen(workloads, &self.signal);
        }
        if before.is_some() {
            Vec::new()
        } else {
            open.values().map(|(pods, _)| pods.clone()).collect()
        }
    }
}

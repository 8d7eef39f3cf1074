//! What every part of a reconcile is given: the Application as it was read, and the status,
//! conditions, finalizers and requeue that the reconcile is building.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::Owner;
use tandem_service::events::{self, Event};
use tenant_model::application::{
    AppKey, Application, finalizers,
    status::{self, OperationState, Status},
};
use tokio::sync::Notify;
use tracing::warn;

use super::{
    shared::Shared,
    status::{Conditions, OperationField},
};
use crate::metrics::AppMetrics;

const FAILURE_DELAY: Duration = Duration::from_secs(5);

/// What stays the same for as long as a worker runs.
pub struct WorkerContext {
    pub shared: Arc<Shared>,
    pub key: AppKey,
    pub owner: Owner,
    /// Makes the worker reconcile again.
    pub wake: Arc<Notify>,
    pub metrics: AppMetrics,
}

impl WorkerContext {
    pub fn new(shared: Arc<Shared>, key: AppKey, wake: Arc<Notify>) -> Self {
        Self {
            owner: key.owner(&shared.namespace),
            metrics: shared.metrics.of(&key),
            shared,
            key,
            wake,
        }
    }
}

/// One reconcile in progress. Nothing in it is stored before the reconcile has finished.
pub struct Reconcile<'a> {
    pub worker: &'a WorkerContext,
    pub app: &'a Application,
    pub status: &'a mut Status,
    pub operation_field: &'a mut OperationField,
    /// They replace the status's conditions at the end.
    pub conditions: Conditions,
    pub metadata: MetadataUpdate,
    pub requeue: Requeue,
}

/// What is to be stored in the Application's metadata.
pub struct MetadataUpdate {
    /// The finalizers that it is to have.
    pub finalizers: Vec<String>,
    /// The approval's annotation has been acted on, and is to be removed.
    pub removes_approval: bool,
    /// The refresh annotation has been answered, and is to be removed.
    pub removes_refresh: bool,
}

impl Reconcile<'_> {
    /// Whether a sync is in progress.
    pub fn is_syncing(&self) -> bool {
        is_syncing(self.status)
    }

    /// Whether the Application still has a finalizer that this engine removes.
    pub fn has_own_finalizer(&self) -> bool {
        let mut names = self.metadata.finalizers.iter();
        names.any(|name| finalizers::is_ours(name))
    }

    /// Logs a warning, and publishes it as an Event on the Application.
    pub fn warn(&self, reason: &str, message: &str) {
        warn!(app = %self.worker.key, "{message}");
        let event = Event::warning(events::reference(self.app), reason, message);
        self.worker.shared.events.publish(event);
    }

    /// Puts the conditions in the status, and returns what is left to do.
    pub fn finish(self) -> (MetadataUpdate, Requeue) {
        self.conditions.write_to(self.status, status::now());
        (self.metadata, self.requeue)
    }
}

/// Whether a status shows a sync in progress.
pub fn is_syncing(status: &Status) -> bool {
    status.operation_state.as_ref().is_some_and(is_running)
}

/// Whether an operation has yet to end.
pub fn is_running(state: &OperationState) -> bool {
    !state.phase.has_ended()
}

/// Collects the times at which the parts of a reconcile need the next one. The earliest counts.
#[derive(Default)]
pub struct Requeue {
    deadline: Option<Instant>,
    is_immediate: bool,
}

/// What a worker does after a reconcile.
#[derive(Debug, PartialEq, Eq)]
pub enum Next {
    /// It reconciles again at once, regardless of its rate limit.
    Reconcile,
    /// It sleeps until something changes.
    Sleep { at_most_until: Option<Instant> },
}

impl Requeue {
    /// For work that only waits for the status to be stored.
    pub fn immediately(&mut self) {
        self.is_immediate = true;
    }

    pub fn at(&mut self, time: Instant) {
        self.deadline = Some(self.deadline.map_or(time, |earlier| earlier.min(time)));
    }

    pub fn after(&mut self, delay: Duration) {
        if let Some(time) = Instant::now().checked_add(delay) {
            self.at(time);
        }
    }

    pub fn at_timestamp(&mut self, time: Timestamp) {
        let delay = time.duration_since(Timestamp::now());
        self.after(Duration::try_from(delay).unwrap_or_default());
    }

    /// For a failure whose end no watch will report.
    pub fn after_failure(&mut self) {
        self.after(FAILURE_DELAY);
    }

    /// What follows once the status has been stored.
    pub fn next(self) -> Next {
        if self.is_immediate {
            Next::Reconcile
        } else {
            self.next_after_failed_write()
        }
    }

    /// What follows if the status could not be stored, so that nothing can go on at once.
    pub fn next_after_failed_write(self) -> Next {
        Next::Sleep {
            at_most_until: self.deadline,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_earliest_requeue_counts_and_an_immediate_one_needs_the_status_stored() {
        let soon = Instant::now() + Duration::from_secs(1);
        let requeue = || {
            let mut requeue = Requeue::default();
            requeue.after_failure();
            requeue.at(soon);
            requeue.at_timestamp(Timestamp::MAX);
            requeue.immediately();
            requeue
        };
        let sleep = |at_most_until| Next::Sleep { at_most_until };
        assert_eq!(requeue().next(), Next::Reconcile);
        assert_eq!(requeue().next_after_failed_write(), sleep(Some(soon)));
        assert_eq!(Requeue::default().next(), sleep(None));
    }
}

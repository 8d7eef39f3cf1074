//! What an Application's sources declare: at their latest revisions, and at the revisions of the
//! running operation.

mod loader;
pub mod polls;

use std::{mem, sync::Arc, time::Instant};

use tenant_model::application::{
    spec::{Revisions, Sources},
    status::{Status, SyncGoal},
};
use tenant_state::{desired::Desired, scope::AppScope};

pub use self::loader::{LoadResult, Loader};
use super::reconcile::{Reconcile, Requeue, WorkerContext};

pub struct Loaders {
    /// Follows the spec's sources.
    latest: Loader,
    operation: OperationSources,
    /// The goal of the last operation before the worker started.
    goal_at_start: Option<SyncGoal>,
}

/// How far an operation has got with its sources.
enum OperationSources {
    /// No operation has chosen its revisions. It may take the latest ones as they are known.
    Unpinned,
    /// It may choose them once a read of the latest ones that began `since` has ended.
    AwaitingRead { since: Instant },
    /// It has chosen them, and this reads them whatever Git does meanwhile.
    Pinned(Box<Loader>),
}

impl Loaders {
    /// The first read accepts a fetch made since `cutoff`.
    pub fn new(worker: &WorkerContext, status: &Status, cutoff: Instant) -> Self {
        let last_operation = status.operation_state.as_ref();
        Self {
            latest: Loader::new(worker, cutoff),
            operation: OperationSources::Unpinned,
            goal_at_start: last_operation.and_then(|state| state.goal.clone()),
        }
    }

    pub fn latest(&self) -> &Loader {
        &self.latest
    }

    pub fn latest_mut(&mut self) -> &mut Loader {
        &mut self.latest
    }

    /// Takes in a finished read of the spec's sources, and starts the next if one is due.
    pub fn poll_latest(&mut self, scope: &AppScope, requeue: &mut Requeue) {
        self.latest
            .poll(scope, &scope.settings.spec.from, &[], requeue);
    }

    /// What the sources were last known to call for, perhaps before a restart.
    pub fn last_known_goal(&self) -> Option<&SyncGoal> {
        match self.latest.last_good() {
            Some(desired) => Some(&desired.goal),
            None => self.goal_at_start.as_ref(),
        }
    }

    /// The operation's loader, once it has chosen its revisions.
    pub fn pinned(&self) -> Option<&Loader> {
        match &self.operation {
            OperationSources::Pinned(loader) => Some(loader),
            OperationSources::Unpinned | OperationSources::AwaitingRead { .. } => None,
        }
    }

    /// What the operation syncs, if that has been read.
    pub fn pinned_manifests(&self) -> Option<&Arc<Desired>> {
        self.pinned()?.current()
    }

    /// Whether the read that [`Loaders::unpin_and_fetch`] has requested has yet to end.
    pub fn is_awaiting_read(&self) -> bool {
        match self.operation {
            OperationSources::AwaitingRead { since } => !self.latest.has_read_since(since),
            OperationSources::Unpinned | OperationSources::Pinned(_) => false,
        }
    }

    /// Forgets the operation's revisions.
    pub fn unpin(&mut self) {
        self.operation = OperationSources::Unpinned;
    }

    /// Forgets the operation's revisions, and fetches anew before it may choose them again.
    pub fn unpin_and_fetch(&mut self) {
        let now = Instant::now();
        self.latest.request_since(now);
        self.latest.reread_generated_values();
        self.operation = OperationSources::AwaitingRead { since: now };
    }

    /// Forgets the revisions of an operation that has ended.
    pub fn unpin_after_sync(&mut self) {
        if let OperationSources::Pinned(loader) =
            mem::replace(&mut self.operation, OperationSources::Unpinned)
            && let Some(synced) = loader.last_good()
        {
            self.latest.record_sync(synced);
        }
    }

    /// Pins the operation to manifests that have been read already.
    pub fn pin_to(&mut self, worker: &WorkerContext, desired: &Arc<Desired>) {
        let loader = Loader::with_result(worker, desired);
        self.operation = OperationSources::Pinned(Box::new(loader));
    }

    /// Reads `from` at the revisions `at` for the operation, and returns the result once there is
    /// one.
    pub fn poll_pinned(
        &mut self,
        reconcile: &mut Reconcile,
        scope: &AppScope,
        from: &Sources,
        at: &Revisions,
    ) -> Option<LoadResult> {
        let mut loader = match mem::replace(&mut self.operation, OperationSources::Unpinned) {
            OperationSources::Pinned(loader) => loader,
            OperationSources::Unpinned | OperationSources::AwaitingRead { .. } => {
                Box::new(Loader::new(reconcile.worker, Instant::now()))
            }
        };
        loader.poll(scope, from, at.list(), &mut reconcile.requeue);
        let result = loader.result().cloned();
        self.operation = OperationSources::Pinned(loader);
        result
    }
}

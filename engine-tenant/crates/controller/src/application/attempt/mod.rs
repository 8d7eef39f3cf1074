//! One attempt at a sync or at an Application's deletion. A call does what can be done now and says
//! what it waits for; all that a later call needs is in the operation's state, so another process
//! can make it.
//!
//! [`sync`] and [`finalize`] make the list of steps, a sync after its [`checks`]. This module goes
//! through the list, with [`apply`], [`hooks`] and [`delete`] for the steps themselves.

mod apply;
mod checks;
mod delete;
mod finalize;
mod hooks;
mod sync;
mod unfinished;

use std::{fmt::Display, time::Duration};

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{ObjectId, Problem, code};
use tenant_model::{
    application::status::{
        Cause, Failure, HeldDeletions, OperationState, Phase, Position, SyncStage, TaskOutcome,
        TaskResult, WaitStep, shorten, summarise,
    },
    rules::{
        admit::DeclaredObject,
        options::SyncOptions,
        order::{Step, Steps},
        progress::after,
    },
};
use tenant_state::scope::AppScope;

pub use self::finalize::permissions_deadline;
use self::unfinished::Unfinished;
use super::{
    destination::Destination,
    prune::{Approval, Candidates, Pruning},
    reconcile::Requeue,
    shared::Shared,
    status::version_of,
};

/// How often a write that lacks a permission, a Namespace or a server is tried again.
const BLOCKED_RETRY: Duration = Duration::from_secs(2);
/// A person who requested a sync would rather hear of a missing permission than wait for it.
const MANUAL_BLOCKED_TIMEOUT: Duration = Duration::from_secs(10);

/// How far an attempt has got after a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// Its steps are done.
    Done,
    /// Store its state, and call again.
    Yield,
    /// Call again when something changes, and at this time.
    WaitUntil(Timestamp),
}

impl Progress {
    /// Arranges the next call.
    pub fn requeue(self, requeue: &mut Requeue) {
        match self {
            Self::WaitUntil(time) => requeue.at_timestamp(time),
            Self::Yield | Self::Done => requeue.immediately(),
        }
    }
}

/// The arguments and results of one call.
pub struct Attempt<'a> {
    pub shared: &'a Shared,
    pub destination: &'a Destination,
    pub scope: &'a AppScope,
    pub state: &'a mut OperationState,
    /// What the steps' numbers refer to.
    pub declared: &'a [DeclaredObject],
    /// The options in force for the operation.
    pub options: SyncOptions,
    /// The step of this attempt that the stored status shows.
    pub stored_step: Option<Position>,
    /// What people have approved.
    pub approval: Approval<'a>,
    /// Why the operation is to end at the next safe moment.
    pub stop: Option<Failure>,
    pub now: Timestamp,
    /// The call updates it to the deletions that wait for approval.
    pub held_deletions: Option<HeldDeletions>,
    /// The call sets it to what blocks the operation, if something does.
    pub blockers: Vec<Problem>,
}

impl<'a> Attempt<'a> {
    /// Waits for the sources, under a deadline of its own unless the current step has one.
    pub fn wait_for_sources(&mut self) -> Result<Progress, Failure> {
        if let Some(wait) = &self.state.wait
            && wait.step != WaitStep::Sources
            && wait.deadline.0 > self.now
        {
            return Ok(Progress::WaitUntil(wait.deadline.0));
        }
        let what = "the sources to be fetched and rendered".into();
        self.wait_or_fail(WaitStep::Sources, Unfinished::Waiting(what))
    }

    fn is_dry_run(&self) -> bool {
        self.state.operation.sync.dry_run
    }

    fn is_automated(&self) -> bool {
        self.state.operation.initiated_by.automated
    }

    fn wait_timeout(&self) -> Duration {
        let own = self.scope.settings.wait_timeout;
        own.unwrap_or(self.shared.wait_timeout)
    }

    /// This operation's question to the deletion planner.
    fn pruning<'c>(&self, candidates: Candidates<'c>) -> Pruning<'c>
    where
        'a: 'c,
    {
        Pruning {
            destination: self.destination,
            scope: self.scope,
            candidates,
            options: self.options,
            approval: self.approval,
        }
    }

    /// Goes through the steps that are not done yet. Those that delete are about some of
    /// `candidates`.
    async fn run_steps(
        &mut self,
        steps: &Steps,
        candidates: Candidates<'_>,
    ) -> Result<Progress, Failure> {
        let first = Position::start_of(SyncStage::PreSync);
        let reached = self.state.step.unwrap_or(first);
        for (position, step) in steps.range(reached..) {
            let has_begun = self.state.step == Some(*position);
            if !has_begun && let Some(stop) = self.stop.take() {
                return Err(stop);
            }
            self.state.step = Some(*position);
            let result = match step {
                Step::Apply { items, wait } => self.apply(*position, items, *wait).await,
                Step::Settle(items) => self.wait_for_health(self.declared_at(items)),
                Step::Delete { ids, wait } => Box::pin(self.delete(candidates, ids, *wait)).await,
            };
            if let Err(unfinished) = result {
                return self.wait_or_fail(WaitStep::At(*position), unfinished);
            }
        }
        Ok(Progress::Done)
    }

    fn declared_at(&self, indexes: &[usize]) -> Vec<&'a DeclaredObject> {
        indexes.iter().map(|index| &self.declared[*index]).collect()
    }

    /// Fails if the operation is to stop.
    fn check_stop(&mut self) -> Result<(), Unfinished> {
        match self.stop.take() {
            Some(stop) => Err(Unfinished::Failed(stop)),
            None => Ok(()),
        }
    }

    /// Turns an unfinished step into a wait with a deadline, or into the attempt's failure.
    fn wait_or_fail(&mut self, step: WaitStep, why: Unfinished) -> Result<Progress, Failure> {
        let timeout = self.wait_timeout();
        let deadline = match (why, self.stop.take()) {
            (Unfinished::Failed(failure), _) => return Err(failure),
            (Unfinished::HookRunning(what), _) | (Unfinished::Waiting(what), None) => {
                self.state.wait_for(step, &what, timeout, self.now)?
            }
            (_, Some(stop)) => return Err(stop),
            (Unfinished::Delayed(until), None) => until,
            (Unfinished::Yield, None) => {
                self.state.message = "applying".into();
                return Ok(Progress::Yield);
            }
            (Unfinished::Blocked(problems), None) => self.wait_while_blocked(step, problems)?,
        };
        Ok(Progress::WaitUntil(deadline))
    }

    /// Returns when to try again.
    fn wait_while_blocked(
        &mut self,
        step: WaitStep,
        problems: Vec<Problem>,
    ) -> Result<Timestamp, Failure> {
        // Past the checks, a kind is unknown only if its object is marked to wait for it.
        let awaits_kinds = self.state.step.is_some()
            && problems
                .iter()
                .all(|problem| problem.code == code::UNKNOWN_KIND);
        let waits_long = self.is_automated() || self.options.create_namespace || awaits_kinds;
        let timeout = if waits_long && !self.is_dry_run() {
            self.wait_timeout()
        } else {
            self.wait_timeout().min(MANUAL_BLOCKED_TIMEOUT)
        };
        let what = fix_for(summarise(&problems));
        self.blockers = problems;
        let step = WaitStep::Blocked(Box::new(step));
        match self.state.wait_for(step, &what, timeout, self.now) {
            Ok(deadline) => Ok(deadline.min(after(self.now, BLOCKED_RETRY))),
            Err(timed_out) => Err(Failure {
                cause: Cause::Unavailable,
                ..timed_out
            }),
        }
    }

    /// Records what became of an object in the current step.
    fn record(
        &mut self,
        id: &ObjectId,
        api_version: &str,
        outcome: TaskOutcome,
        message: impl Into<String>,
    ) {
        let stage = self.state.step.map_or(SyncStage::Sync, |step| step.stage);
        self.state.record(TaskResult {
            id: id.clone(),
            version: version_of(api_version).into(),
            status: Some(outcome),
            message: shorten(message.into()),
            hook_type: None,
            hook_phase: if outcome == TaskOutcome::SyncFailed {
                Phase::Failed
            } else {
                Phase::Succeeded
            },
            sync_phase: stage.into(),
        });
    }
}

/// Completes "waiting for", for a problem that someone must fix.
pub fn fix_for(problem: impl Display) -> String {
    format!("this to be fixed: {problem}")
}

/// Waits for all of `things`, if there are any. It names the first and counts the rest.
fn wait_for_all(things: &[String]) -> Result<(), Unfinished> {
    match things {
        [] => Ok(()),
        [only] => Err(Unfinished::Waiting(only.clone())),
        [first, rest @ ..] => Err(Unfinished::Waiting(format!(
            "{first} and {} more",
            rest.len()
        ))),
    }
}

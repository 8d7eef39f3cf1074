//! How an operation's state changes: it starts, waits, fails, retries and ends.

use std::time::Duration;

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Time, jiff::Timestamp};
use tandem_manifest::{ObjectId, Problem, code};

use super::retry;
use crate::application::{
    operation::Operation,
    status::{
        Cause, Explanation, Failure, OperationState, Phase, Position, SyncResult, SyncStage,
        TaskResult, Wait, WaitStep,
    },
};

/// How many results of ordinary objects a state keeps. Hooks' results are all kept, as they prevent
/// a second run.
pub const MAX_RESULTS: usize = 500;

/// A time plus a wait.
pub fn after(time: Timestamp, wait: Duration) -> Timestamp {
    time.checked_add(wait).unwrap_or(Timestamp::MAX)
}

impl Failure {
    /// A failure that names its problems.
    pub fn new(cause: Cause, problems: &[Problem]) -> Self {
        Self::explained(cause, Explanation::of(problems))
    }

    /// A failure with any explanation.
    pub fn explained(cause: Cause, explanation: Explanation) -> Self {
        Self {
            cause,
            message: explanation.message,
            details: explanation.details,
        }
    }

    /// Its message and details.
    pub fn explanation(&self) -> Explanation {
        Explanation {
            message: self.message.clone(),
            details: self.details.clone(),
        }
    }
}

impl OperationState {
    /// An operation that has done nothing yet.
    pub fn start(operation: Operation, id: String, now: Timestamp) -> Self {
        Self {
            operation,
            phase: Phase::Running,
            message: "reading the sources".into(),
            started_at: Time(now),
            finished_at: None,
            retry_count: None,
            sync_result: SyncResult::default(),
            id,
            goal: None,
            step: None,
            retry_at: None,
            wait: None,
            failure: None,
            failed_manifests: None,
            hold: None,
        }
    }

    /// Identifies the current attempt. A hook carries it, and so is recognised after a restart.
    pub fn attempt(&self) -> String {
        format!("{}-{}", self.id, self.retry_count.unwrap_or(0))
    }

    /// Records that `step` waits for `what`, and returns the deadline, or the failure once that has
    /// passed.
    pub fn wait_for(
        &mut self,
        step: WaitStep,
        what: &str,
        limit: Duration,
        now: Timestamp,
    ) -> Result<Timestamp, Failure> {
        let latest = after(now, limit);
        let deadline = match &self.wait {
            Some(wait) if wait.step == step => wait.deadline.0.min(latest),
            _ => latest,
        };
        if now >= deadline {
            let message = format!("gave up after {}s of waiting for {what}", limit.as_secs());
            return Err(Failure::new(
                Cause::Rejected,
                &[Problem::new(code::WAIT_TIMED_OUT, message)],
            ));
        }
        self.wait = Some(Wait {
            step,
            deadline: Time(deadline),
        });
        self.message = format!("waiting until {deadline} for {what}");
        Ok(deadline)
    }

    /// The result for an object that is not a hook.
    pub fn result(&self, id: &ObjectId) -> Option<&TaskResult> {
        self.sync_result
            .resources
            .iter()
            .find(|result| result.id == *id && result.hook_type.is_none())
    }

    /// Records a task's result, replacing any earlier one.
    pub fn record(&mut self, result: TaskResult) {
        let results = &mut self.sync_result.resources;
        let limit = if result.hook_phase == Phase::Failed {
            2 * MAX_RESULTS
        } else {
            MAX_RESULTS
        };
        match results
            .iter()
            .position(|known| known.id == result.id && known.hook_type == result.hook_type)
        {
            Some(index) => results[index] = result,
            None if result.hook_type.is_some() || results.len() < limit => results.push(result),
            None => {}
        }
    }

    /// Ends the attempt's work. What is left is its SyncFail hooks, if they are due, and cleanup.
    pub fn fail(&mut self, failure: Failure) {
        let was_stopped = matches!(failure.cause, Cause::Terminated | Cause::Overtaken);
        let hooks_are_due = self.failure.is_none()
            && self.step.is_some()
            && !was_stopped
            && failure.cause != Cause::Refused;
        let next_stage = if hooks_are_due {
            SyncStage::SyncFail
        } else {
            SyncStage::Cleanup
        };
        self.step = Some(Position::start_of(next_stage));
        self.wait = None;
        self.retry_at = None;
        self.failure = match self.failure.take() {
            None => Some(failure),
            Some(first) => {
                let cause = if was_stopped {
                    failure.cause
                } else {
                    first.cause
                };
                let both = first
                    .explanation()
                    .followed_by("; then ", failure.explanation());
                Some(Failure::explained(cause, both))
            }
        };
    }

    /// Ends an attempt after its cleanup: with success, with a time for the next attempt, or with
    /// failure.
    pub fn conclude(&mut self, now: Timestamp) {
        self.step = None;
        self.wait = None;
        for result in &mut self.sync_result.resources {
            if !result.hook_phase.has_ended() {
                result.hook_phase = Phase::Failed;
            }
        }
        let Some(failure) = &self.failure else {
            self.phase = Phase::Succeeded;
            self.message = if self.operation.sync.dry_run {
                "successfully synced (dry run)".into()
            } else {
                "successfully synced (all tasks run)".into()
            };
            self.finished_at = Some(Time(now));
            return;
        };
        let next = self.retry_count.unwrap_or(0).saturating_add(1);
        let is_retryable = matches!(failure.cause, Cause::Unavailable | Cause::Rejected);
        if is_retryable && let Some(delay) = self.retry_delay(next) {
            let at = after(now, delay);
            self.retry_count = Some(next);
            self.retry_at = Some(Time(at));
            self.message = format!("{}. Retrying attempt #{next} at {at}.", failure.message);
            return;
        }
        let has_no_revision = self.sync_result.at.list().is_empty();
        if has_no_revision && (is_retryable || failure.cause == Cause::Permanent) {
            self.phase = Phase::Error;
            self.message = failure.message.clone();
        } else {
            self.phase = Phase::Failed;
            self.message = self.explain_final(failure).message;
        }
        self.finished_at = Some(Time(now));
    }

    /// The backoff before retry number `count`, if the operation allows that retry.
    fn retry_delay(&self, count: u32) -> Option<Duration> {
        let policy = self.operation.retry.as_ref()?;
        if !retry::allows(policy, count) {
            return None;
        }
        retry::delay(policy, count).ok()
    }

    /// Why the operation has failed, with how often it was retried if it has ended in that way.
    pub fn explain_failure(&self) -> Option<Explanation> {
        let failure = self.failure.as_ref()?;
        Some(if self.phase == Phase::Failed {
            self.explain_final(failure)
        } else {
            failure.explanation()
        })
    }

    fn explain_final(&self, failure: &Failure) -> Explanation {
        match self.retry_count {
            None | Some(0) => failure.explanation(),
            Some(retries) => failure
                .explanation()
                .followed_by(" ", format!("(retried {retries} times)").into()),
        }
    }

    /// Starts the next attempt.
    pub fn retry(&mut self) {
        self.retry_at = None;
        self.failure = None;
        self.failed_manifests = None;
        self.sync_result.resources.clear();
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    fn started(operation: Value) -> OperationState {
        let mut state = OperationState::start(
            serde_json::from_value(operation).unwrap(),
            "a".into(),
            at(0),
        );
        state.sync_result.at.revision = Some("abc".into());
        state.step = Some(Position::at(SyncStage::Sync, 0));
        state
    }

    fn failure(cause: Cause) -> Failure {
        Failure::explained(cause, "no".to_owned().into())
    }

    #[test]
    fn five_retries_wait_as_long_as_the_backoff_says_and_then_the_sync_fails() {
        let mut state = started(json!({
            "retry": {
                "limit": 5,
                "backoff": {"duration": "10s", "factor": 2, "maxDuration": "3m"},
            },
        }));
        let mut waits = Vec::new();
        while !state.phase.has_ended() {
            state.retry();
            state.fail(failure(Cause::Rejected));
            state.conclude(at(0));
            waits.extend(state.retry_at.as_ref().map(|time| time.0.as_second()));
        }
        assert_eq!(waits, [20, 40, 80, 160, 180]);
        assert_eq!(
            (state.phase, state.message.as_str()),
            (Phase::Failed, "no (retried 5 times)")
        );
    }

    #[test]
    fn the_cause_decides_on_failure_hooks_and_retries() {
        for (cause, stage, retried) in [
            (Cause::Unavailable, SyncStage::SyncFail, true),
            (Cause::Rejected, SyncStage::SyncFail, true),
            (Cause::Permanent, SyncStage::SyncFail, false),
            (Cause::Refused, SyncStage::Cleanup, false),
            (Cause::Terminated, SyncStage::Cleanup, false),
            (Cause::Overtaken, SyncStage::Cleanup, false),
        ] {
            let mut state = started(json!({"retry": {"limit": -1}}));
            state.fail(failure(cause));
            assert_eq!(state.step.unwrap().stage, stage, "{cause:?}");
            state.conclude(at(0));
            assert_eq!(state.phase == Phase::Running, retried, "{cause:?}");
        }
    }

    #[test]
    fn a_deadline_belongs_to_its_step() {
        let mut state = started(json!({}));
        let limit = Duration::from_secs(60);
        assert_eq!(
            state.wait_for(WaitStep::Sources, "a Job", limit, at(0)),
            Ok(at(60))
        );
        assert_eq!(
            state.wait_for(WaitStep::Sources, "a Pod", limit, at(59)),
            Ok(at(60))
        );
        assert_eq!(
            state.wait_for(WaitStep::Checks, "a Job", limit, at(60)),
            Ok(at(120))
        );
        assert!(
            state
                .wait_for(WaitStep::Checks, "a Job", limit, at(120))
                .unwrap_err()
                .message
                .contains("waiting for a Job")
        );
    }
}

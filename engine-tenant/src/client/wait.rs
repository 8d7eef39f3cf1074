//! Waits for an Application, with a line of progress for each change. It polls, so a restart of
//! the engine or a switch to another replica does not end the wait.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use axum::http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use tandem_service::cli::{Outcome, Output};
use tandem_sync::health::Status as Health;
use tenant_model::application::{
    Application, REFRESH,
    status::{ConditionKind, Phase, SyncStatus},
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    args::Names,
    rows::rows,
    show::{self, Detail},
    transport::{ApiError, Client, Path},
};

/// How long a wait that has begun tolerates an engine or a cluster that does not respond.
const MAX_OUTAGE: Duration = Duration::from_secs(60);

/// How long to wait, and how to show the end.
#[derive(clap::Args)]
pub struct WaitFlags {
    /// Give up after this long, such as 300 or 5m, and exit with 1 [default: never]
    #[arg(long, value_name = "DURATION", value_parser = tandem_service::time::duration)]
    timeout: Option<Duration>,
    /// How to show the application at the end.
    #[command(flatten)]
    pub output: Output,
}

/// `app wait`. With no flag it waits for `--sync`, `--health` and `--operation`.
#[derive(clap::Args)]
pub struct Wait {
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    state: State,
    /// Until it is deleted
    #[arg(long, conflicts_with_all = ["sync", "health", "operation", "suspended", "degraded"])]
    delete: bool,
    #[command(flatten)]
    wait_flags: WaitFlags,
}

/// A state to wait for. If several health statuses are named, any one of them will do.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::Args)]
pub struct State {
    /// Until it is Synced
    #[arg(long)]
    sync: bool,
    /// Until it is Healthy
    #[arg(long)]
    health: bool,
    /// Until it is Suspended
    #[arg(long)]
    suspended: bool,
    /// Until it is Degraded
    #[arg(long)]
    degraded: bool,
    /// Until no operation is running
    #[arg(long)]
    operation: bool,
}

/// What ends a wait.
pub enum Goal {
    /// The Application is in this state.
    State(State),
    /// The operation that the user `by` has requested has ended. `after` is the id of the operation
    /// before it.
    OperationEnd { after: String, by: String },
    /// The Application does not exist.
    Deleted,
}

/// What one version of an Application means for a wait.
enum Check {
    Pending,
    Reached,
    Failed(Failure),
}

/// Why a wait has ended without its goal.
#[derive(Debug, thiserror::Error)]
enum Failure {
    #[error("the operation was withdrawn before it started")]
    Withdrawn,
    #[error("another operation has taken this one's place; see `app history`")]
    Replaced,
    #[error("{0}")]
    OperationFailed(String),
    #[error("it has become Degraded: {0}")]
    Degraded(String),
    #[error("{0}")]
    Invalid(String),
    #[error("timed out after {} s; the engine carries on", .0.as_secs())]
    TimedOut(Duration),
}

impl Goal {
    /// The end of the operation that has just been written to an Application.
    pub fn end_of(app: &Application) -> Self {
        Self::OperationEnd {
            after: app.overview().operation.id.clone().unwrap_or_default(),
            by: app.operation_requester().into(),
        }
    }

    /// `was_degraded` is the health at the previous poll. Only a change to Degraded fails a wait,
    /// so that one can wait for a fix.
    fn check(&self, app: &Application, was_degraded: bool) -> Check {
        match self {
            Self::Deleted => Check::Pending,
            Self::State(wanted) => wanted.check(app, was_degraded),
            Self::OperationEnd { after, by } => check_operation(app, after, by),
        }
    }
}

fn check_operation(app: &Application, after: &str, by: &str) -> Check {
    let latest = app.status().operation_state.as_ref();
    let Some(state) = latest.filter(|state| state.id != after) else {
        if app.has_operation() {
            return Check::Pending;
        }
        return Check::Failed(Failure::Withdrawn);
    };
    if state.operation.initiated_by.username != by {
        // An automated sync that began at the same moment is stopped in favour of the request.
        if app.operation_requester() == by {
            return Check::Pending;
        }
        return Check::Failed(Failure::Replaced);
    }
    if state.phase == Phase::Succeeded {
        Check::Reached
    } else if state.phase.has_ended() {
        Check::Failed(Failure::OperationFailed(state.message.clone()))
    } else {
        Check::Pending
    }
}

impl State {
    fn accepts_health(self, health: Health) -> bool {
        if !self.health && !self.suspended && !self.degraded {
            return true;
        }
        match health {
            Health::Healthy => self.health,
            Health::Suspended => self.suspended,
            Health::Degraded => self.degraded,
            _ => false,
        }
    }

    fn check(self, app: &Application, was_degraded: bool) -> Check {
        let status = app.status();
        let latest = status.operation_state.as_ref();
        let is_busy = app.has_operation() || latest.is_some_and(|state| !state.phase.has_ended());
        if app.annotation(REFRESH).is_some() || (self.operation && is_busy) {
            return Check::Pending;
        }
        let health = status
            .health
            .as_ref()
            .map_or(Health::Unknown, |health| health.status);
        let has_health = self.accepts_health(health);
        let has_sync_status = !self.sync || status.sync.status == SyncStatus::Synced;
        if has_health && has_sync_status {
            return Check::Reached;
        }
        if !has_health && health == Health::Degraded && !was_degraded {
            let message = status.health.as_ref().map_or("", |health| &health.message);
            return Check::Failed(Failure::Degraded(message.into()));
        }
        let mut conditions = status.conditions.iter();
        match conditions.find(|condition| condition.kind == ConditionKind::InvalidSpecError) {
            Some(condition) => Check::Failed(Failure::Invalid(condition.message.clone())),
            None => Check::Pending,
        }
    }
}

/// Prints what has changed since the previous poll.
#[derive(Default)]
struct Progress {
    /// The state that was last printed for each subject.
    printed: HashMap<String, String>,
}

impl Progress {
    fn show(&mut self, app: &Application, goal: &Goal) {
        let status = app.status();
        let mut state = status
            .deletion_state
            .as_ref()
            .or(status.operation_state.as_ref());
        // The operation before the requested one is not progress.
        if let Goal::OperationEnd { after, .. } = goal {
            state = state.filter(|state| state.id != *after);
        }
        for row in rows(status, state) {
            let subject = match row.wave {
                Some(wave) => format!("{} (wave {wave})", row.id),
                None => row.id.to_string(),
            };
            self.line(
                subject,
                [row.sync, row.health, row.hook, row.message].join(" "),
            );
        }
        if let Some(state) = state {
            self.line(
                format!("Operation on {}", app.name()),
                format!("{} {}", state.phase, state.message),
            );
        }
    }

    fn line(&mut self, subject: String, state: String) {
        let state = state.split_whitespace().collect::<Vec<_>>().join(" ");
        if self.printed.get(&subject) == Some(&state) {
            return;
        }
        let time = Timestamp::now().strftime("%H:%M:%SZ");
        show::note(format_args!("{time}  {subject}: {state}"));
        self.printed.insert(subject, state);
    }
}

impl WaitFlags {
    /// Waits for a goal, and then shows the Application. A wait that fails is
    /// [`Outcome::Findings`].
    pub async fn wait(&self, client: &Client, path: &Path, goal: &Goal) -> Result<Outcome> {
        let limit = match self.timeout {
            Some(limit) if !limit.is_zero() => limit,
            _ => Duration::MAX,
        };
        let mut last = None;
        let failure = match timeout(limit, poll(client, path, goal, &mut last)).await {
            Ok(polled) => polled?,
            Err(_) => Some(Failure::TimedOut(limit)),
        };
        if let Some(app) = &last {
            show::app(app, Detail::WithOperation, self.output)?;
        }
        let Some(failure) = failure else {
            return Ok(Outcome::Success);
        };
        show::note(format_args!("failed: {failure}"));
        Ok(Outcome::Findings)
    }
}

/// Polls until the goal is reached, or returns why it will not be. `last` has the latest version of
/// the Application, even if the future is dropped.
async fn poll(
    client: &Client,
    path: &Path,
    goal: &Goal,
    last: &mut Option<Application>,
) -> Result<Option<Failure>> {
    let start = Instant::now();
    let mut last_response = Instant::now();
    let mut progress = Progress::default();
    loop {
        match client.get::<Application>(path).await {
            Ok(app) => {
                progress.show(&app, goal);
                let previous = last.as_ref().unwrap_or(&app);
                let was_degraded = previous.overview().health == Some(Health::Degraded);
                let check = goal.check(&app, was_degraded);
                *last = Some(app);
                last_response = Instant::now();
                match check {
                    Check::Pending => {}
                    Check::Reached => return Ok(None),
                    Check::Failed(failure) => return Ok(Some(failure)),
                }
            }
            Err(error) => {
                let status = error.downcast_ref::<ApiError>().map(|error| error.status);
                if status == Some(StatusCode::NOT_FOUND) && matches!(goal, Goal::Deleted) {
                    *last = None;
                    return Ok(None);
                }
                let is_transient = status.is_none_or(|status| status.is_server_error());
                let has_begun = last.is_some();
                if !is_transient || !has_begun || last_response.elapsed() >= MAX_OUTAGE {
                    return Err(error);
                }
                progress.line("Trying again".into(), error.to_string());
            }
        }
        let delay =
            (start.elapsed() / 10).clamp(Duration::from_millis(150), Duration::from_secs(1));
        sleep(delay).await;
    }
}

impl Wait {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let goal = if self.delete {
            Goal::Deleted
        } else if self.state == State::default() {
            Goal::State(State {
                sync: true,
                health: true,
                operation: true,
                ..State::default()
            })
        } else {
            Goal::State(self.state)
        };
        for path in self.names.paths(client).await? {
            let outcome = self.wait_flags.wait(client, &path, &goal).await?;
            if outcome != Outcome::Success {
                return Ok(outcome);
            }
        }
        Ok(Outcome::Success)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tandem_manifest::Object;

    use super::*;

    /// Whether the goal is reached; `None` while the wait continues.
    fn check(goal: &Goal, app: Value, was_degraded: bool) -> Option<bool> {
        match goal.check(&Application::new(Object(app)), was_degraded) {
            Check::Pending => None,
            Check::Reached => Some(true),
            Check::Failed(_) => Some(false),
        }
    }

    #[test]
    fn only_the_requested_operation_ends_a_sync() {
        let goal = Goal::OperationEnd {
            after: "old".into(),
            by: "ada".into(),
        };
        for (is_requested, id, by, phase, expected) in [
            (true, "old", "ada", "Succeeded", None),
            (false, "old", "ada", "Succeeded", Some(false)),
            (true, "new", "ada", "Running", None),
            (false, "new", "ada", "Succeeded", Some(true)),
            (false, "new", "ada", "Failed", Some(false)),
            (true, "new", "", "Terminating", None),
            (false, "new", "", "Succeeded", Some(false)),
        ] {
            let operation = |by| json!({"initiatedBy": {"username": by}});
            let state = json!({
                "id": id,
                "phase": phase,
                "operation": operation(by),
                "startedAt": "2026-01-02T03:04:05Z",
            });
            let app = json!({
                "operation": is_requested.then(|| operation("ada")),
                "status": {"operationState": state},
            });
            assert_eq!(
                check(&goal, app, false),
                expected,
                "{is_requested} {id} {by} {phase}"
            );
        }
    }

    #[test]
    fn a_wait_for_health_fails_when_it_worsens_and_not_while_a_fix_is_awaited() {
        let goal = Goal::State(State {
            health: true,
            ..State::default()
        });
        let app = |health| json!({"status": {"health": {"status": health}}});
        assert_eq!(check(&goal, app("Healthy"), false), Some(true));
        assert_eq!(check(&goal, app("Progressing"), false), None);
        assert_eq!(check(&goal, app("Degraded"), false), Some(false));
        assert_eq!(check(&goal, app("Degraded"), true), None);
    }
}

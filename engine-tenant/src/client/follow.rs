//! Waiting for an Application, with a line of progress for each change. It polls, so a restart of
//! the engine or a switch to another replica does not end the wait.

use std::{collections::HashMap, time::Duration};

use anyhow::Result;
use axum::http::StatusCode;
use k8s_openapi::jiff::Timestamp;
use tandem_manifest::printable;
use tandem_service::cli::{self, Outcome, Output};
use tandem_sync::health::Status as Health;
use tenant_model::application::{
    Application, REFRESH,
    status::{ConditionKind, Phase, SyncStatus},
};
use tokio::time::{Instant, sleep, timeout};

use super::{
    app::Names,
    show,
    transport::{Client, Path, Refusal},
};

/// How long a wait that has begun outlasts an engine or a cluster that does not answer.
const OUTAGE: Duration = Duration::from_secs(60);

/// How long to wait, and how to show the end.
#[derive(clap::Args)]
pub struct Patience {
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
    patience: Patience,
}

/// A state to wait for. Of the three sorts of health, any one that is named will do.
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
    /// The operation after the one with this id has ended, which this user asked for.
    End { after: String, by: String },
    /// The Application does not exist.
    Gone,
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
        Self::End {
            after: app.overview().operation.id.clone().unwrap_or_default(),
            by: app.operation_requester().into(),
        }
    }

    /// `None` while it is worth waiting; then success, or the reason for failure.
    fn judge(&self, app: &Application, was_degraded: bool) -> Option<Result<(), Failure>> {
        let status = app.status();
        let is_asked = app.has_operation();
        let state = status.operation_state.as_ref();
        let is_busy = is_asked || state.is_some_and(|state| !state.phase.has_ended());
        let wanted = match self {
            Self::Gone => return None,
            Self::State(wanted) => wanted,
            Self::End { after, by } => {
                return match state.filter(|state| state.id != *after) {
                    None if is_asked => None,
                    None => Some(Err(Failure::Withdrawn)),
                    Some(state) if state.operation.initiated_by.username != *by => {
                        // An automated sync that began at the same moment gives way to the request.
                        let is_waiting = app.operation_requester() == by;
                        if is_waiting {
                            None
                        } else {
                            Some(Err(Failure::Replaced))
                        }
                    }
                    Some(state) if state.phase == Phase::Succeeded => Some(Ok(())),
                    Some(state) => state
                        .phase
                        .has_ended()
                        .then(|| Err(Failure::OperationFailed(state.message.clone()))),
                };
            }
        };
        let health = status
            .health
            .as_ref()
            .map_or(Health::Unknown, |health| health.status);
        let sorts = [
            (wanted.health, Health::Healthy),
            (wanted.suspended, Health::Suspended),
            (wanted.degraded, Health::Degraded),
        ];
        let has_health = sorts.iter().all(|(is_on, _)| !is_on) || sorts.contains(&(true, health));
        let is_synced = !wanted.sync || status.sync.status == SyncStatus::Synced;
        let invalid = status
            .conditions
            .iter()
            .find(|condition| condition.kind == ConditionKind::InvalidSpecError);
        if app.annotation(REFRESH).is_some() || (wanted.operation && is_busy) {
            None
        } else if has_health && is_synced {
            Some(Ok(()))
        } else if !has_health && health == Health::Degraded && !was_degraded {
            let message = status.health.as_ref().map_or("", |health| &health.message);
            Some(Err(Failure::Degraded(message.into())))
        } else {
            invalid.map(|condition| Err(Failure::Invalid(condition.message.clone())))
        }
    }
}

/// Prints what has changed since the last look.
#[derive(Default)]
struct Progress(HashMap<String, String>);

impl Progress {
    fn show(&mut self, app: &Application, goal: &Goal) {
        let status = app.status();
        let state = status
            .deletion_state
            .as_ref()
            .or(status.operation_state.as_ref());
        let state =
            state.filter(|state| !matches!(goal, Goal::End { after, .. } if *after == state.id));
        for row in show::rows(status, state) {
            let wave = row
                .wave
                .map(|wave| format!(" (wave {wave})"))
                .unwrap_or_default();
            self.line(
                format!("{}{wave}", row.id),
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
        if self.0.insert(subject.clone(), state.clone()).as_ref() != Some(&state) {
            cli::print_note(printable(&format!(
                "{}  {subject}: {state}",
                Timestamp::now().strftime("%H:%M:%SZ")
            )));
        }
    }
}

impl Patience {
    /// Waits for a goal, and then shows the Application. Gives whether the wait has failed.
    pub async fn follow(&self, client: &Client, path: &Path, goal: &Goal) -> Result<bool> {
        let mut last = None;
        let limit = self
            .timeout
            .filter(|limit| !limit.is_zero())
            .unwrap_or(Duration::MAX);
        let verdict = match timeout(limit, poll(client, path, goal, &mut last)).await {
            Ok(verdict) => verdict?,
            Err(_) => Err(Failure::TimedOut(limit)),
        };
        if let Some(app) = &last {
            show::app(app, true, self.output)?;
        }
        Ok(verdict
            .inspect_err(|reason| {
                cli::print_note(format_args!("failed: {}", printable(&reason.to_string())))
            })
            .is_err())
    }
}

async fn poll(
    client: &Client,
    path: &Path,
    goal: &Goal,
    last: &mut Option<Application>,
) -> Result<Result<(), Failure>> {
    let start = Instant::now();
    let mut answered = Instant::now();
    let mut progress = Progress::default();
    loop {
        match client.get::<Application>(path).await {
            Ok(app) => {
                progress.show(&app, goal);
                let was_degraded =
                    last.as_ref().unwrap_or(&app).overview().health == Some(Health::Degraded);
                let verdict = goal.judge(&app, was_degraded);
                (*last, answered) = (Some(app), Instant::now());
                if let Some(verdict) = verdict {
                    return Ok(verdict);
                }
            }
            Err(error) => match error
                .downcast_ref::<Refusal>()
                .map(|refusal| refusal.status)
            {
                Some(StatusCode::NOT_FOUND) if matches!(goal, Goal::Gone) => {
                    *last = None;
                    return Ok(Ok(()));
                }
                status
                    if status.is_none_or(|it| it.is_server_error())
                        && last.is_some()
                        && answered.elapsed() < OUTAGE =>
                {
                    progress.line("Trying again".into(), error.to_string());
                }
                _ => return Err(error),
            },
        }
        sleep((start.elapsed() / 10).clamp(Duration::from_millis(150), Duration::from_secs(1)))
            .await;
    }
}

impl Wait {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let goal = match self.state {
            _ if self.delete => Goal::Gone,
            none if none == State::default() => Goal::State(State {
                sync: true,
                health: true,
                operation: true,
                ..none
            }),
            state => Goal::State(state),
        };
        for app in self.names.paths(client).await? {
            if self.patience.follow(client, &app, &goal).await? {
                return Ok(Outcome::Findings);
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

    fn judge(goal: &Goal, app: Value, was_degraded: bool) -> Option<bool> {
        goal.judge(&Application::new(Object(app)), was_degraded)
            .map(|verdict| verdict.is_ok())
    }

    #[test]
    fn only_the_operation_that_was_asked_for_ends_a_sync() {
        let goal = Goal::End {
            after: "old".into(),
            by: "ada".into(),
        };
        for (is_asked, id, by, phase, expected) in [
            (true, "old", "ada", "Succeeded", None),
            (false, "old", "ada", "Succeeded", Some(false)),
            (true, "new", "ada", "Running", None),
            (false, "new", "ada", "Succeeded", Some(true)),
            (false, "new", "ada", "Failed", Some(false)),
            (true, "new", "", "Terminating", None),
            (false, "new", "", "Succeeded", Some(false)),
        ] {
            let operation = |by| json!({"initiatedBy": {"username": by}});
            let state = json!({"id": id, "phase": phase, "operation": operation(by), "startedAt": "2026-01-02T03:04:05Z"});
            let app = json!({"operation": is_asked.then(|| operation("ada")), "status": {"operationState": state}});
            assert_eq!(
                judge(&goal, app, false),
                expected,
                "{is_asked} {id} {by} {phase}"
            );
        }
    }

    #[test]
    fn a_wait_for_health_fails_when_it_worsens_and_not_while_a_fix_is_awaited() {
        let goal = Goal::State(State {
            health: true,
            ..State::default()
        });
        let app = |it| json!({"status": {"health": {"status": it}}});
        assert_eq!(judge(&goal, app("Healthy"), false), Some(true));
        assert_eq!(judge(&goal, app("Progressing"), false), None);
        assert_eq!(judge(&goal, app("Degraded"), false), Some(false));
        assert_eq!(judge(&goal, app("Degraded"), true), None);
    }
}

//! From what a pass found to a RootSync's status, and the task that writes it.

use std::time::Duration;

use serde_json::json;
use tandem_manifest::{Code, ObjectId, Problem, code, marks::Engine, redact::known};
use tandem_sync::{Cluster, Patch, Write, backoff};
use tokio::{sync::watch, time::sleep};
use tracing::warn;

use super::{
    ENGINE,
    source::{Fault, Fetched},
    sync::retries::Outstanding,
    worker::Settings,
};
use crate::rootsync::{
    self, Condition, GitStatus, HeldDeletions, Notes, Stage, Status, conditions::*,
};

/// All that a status is made from.
pub struct Facts<'a> {
    pub settings: &'a Settings,
    pub fetched: &'a Fetched,
    /// `None` if no good commit has been read since the engine started.
    pub progress: Option<Progress<'a>>,
    /// `None` while a pass is applying.
    pub outstanding: Option<Outstanding>,
    pub objects: usize,
    pub drifted: Notes,
    pub fights: Notes,
    /// What is odd about manifests that were applied all the same.
    pub warnings: Notes,
}

/// The last good commit.
pub struct Progress<'a> {
    pub commit: &'a str,
    pub place: &'a GitStatus,
    pub unhealthy: Vec<(ObjectId, String)>,
}

/// Whether a fault can end without any event that would start a pass.
pub fn is_setback(code: Code) -> bool {
    [
        code::UNREACHABLE,
        code::UNKNOWN_KIND,
        code::INVENTORY,
        code::FORBIDDEN,
        code::REJECTED,
    ]
    .contains(&code)
}

impl Facts<'_> {
    pub fn status(mut self, before: &Status) -> Status {
        let Fetched {
            answers,
            place,
            commit,
            kustomized,
            outcome,
        } = self.fetched;
        let (source, rendering): (&[Problem], &[Problem]) = match outcome {
            Ok(_) => (&[], &[]),
            Err(Fault::Spec(problems) | Fault::Source(problems)) => (problems, &[]),
            Err(Fault::Rendering(problems)) => (&[], problems),
        };
        let mut status = Status {
            observed_generation: answers.0,
            reconciler: ENGINE.into(),
            source: Stage::new(commit, place, source),
            objects: self.objects,
            ..before.clone()
        };
        if !commit.is_empty() {
            let message = match (kustomized, rendering) {
                (false, _) => "Rendering skipped",
                (true, []) => "Rendering succeeded",
                (true, _) => "Rendering failed",
            };
            status.rendering = Stage {
                message: message.into(),
                ..Stage::new(commit, place, rendering)
            };
        }
        let is_applying = self.outstanding.is_none();
        if self
            .outstanding
            .as_ref()
            .is_some_and(|outstanding| !outstanding.awaits_repair)
        {
            status.last_handled_request.clone_from(&answers.1);
        }
        let Outstanding {
            problems,
            waiting,
            terminating,
            retained,
            held,
            ..
        } = self.outstanding.take().unwrap_or_default();
        let knows_health = self.progress.is_some();
        if let Some(Progress {
            commit,
            place,
            unhealthy,
        }) = self.progress.take()
        {
            if !is_applying && problems.is_empty() && waiting.is_empty() {
                status.last_synced_commit = commit.into();
            }
            status.sync = Stage::new(commit, place, &problems);
            status.waiting = waiting.into_iter().collect();
            status.terminating = terminating.into_iter().collect();
            status.unhealthy = unhealthy.into_iter().collect();
            status.retained = retained.into_iter().collect();
            status.held_deletions = held.map(|request| HeldDeletions::new(commit, request));
        }
        status.conditions = self.conditions(&status, is_applying, knows_health);
        (status.drifted, status.fights) = (self.drifted, self.fights);
        status
    }

    fn conditions(&self, status: &Status, is_applying: bool, knows_health: bool) -> Vec<Condition> {
        let first_error = status
            .errors()
            .next()
            .map(|error| error.error_message.as_str());
        let stage = match &self.fetched.outcome {
            Err(Fault::Spec(_)) => "Validation",
            Err(Fault::Source(_)) => "Source",
            Err(Fault::Rendering(_)) => "Rendering",
            Ok(_) => "Sync",
        };
        let is_syncing = first_error.is_none() && (is_applying || !status.waiting.is_empty());
        let progress = match (is_syncing, first_error) {
            (true, _) => "Syncing",
            (false, None) => "Sync Completed",
            (false, Some(_)) => "Sync Failed",
        };
        let healthy = match summary(&status.unhealthy) {
            _ if !knows_health => Condition {
                status: "Unknown".into(),
                ..Condition::new(HEALTHY, false, "NoCommit", "")
            },
            Some(summary) => Condition::new(HEALTHY, false, "Unhealthy", summary),
            None => Condition::new(HEALTHY, true, "Healthy", ""),
        };
        let always = [
            Condition::new(RECONCILING, false, "Running", ""),
            Condition {
                commit: status.source.commit.clone(),
                ..Condition::new(SYNCING, is_syncing, stage, progress)
            },
            Condition::new(
                STALLED,
                first_error.is_some(),
                stage,
                first_error.unwrap_or_default(),
            ),
            healthy,
        ];
        let Settings { requests, spec, .. } = self.settings;
        let pause = requests.pause_left().and(requests.paused_until);
        let held = status.held_deletions.as_ref().map(|deletions| {
            format!(
                "{} object(s) would be deleted; to go ahead, run: {}",
                deletions.held.total,
                deletions.command()
            )
        });
        let ignored = (!spec.ignored.is_empty())
            .then(|| format!("{} has no effect in Tandem", spec.ignored.join(", ")));
        let occasional = [
            (
                PAUSED,
                "Requested",
                pause.map(|until| format!("nothing is applied or repaired until {until}")),
            ),
            (DELETIONS_HELD, "AwaitingApproval", held),
            (DRIFTED, "NotReverted", summary(&self.drifted)),
            (FIGHTING, "AnotherWriter", summary(&self.fights)),
            (FIELDS_IGNORED, "NoEffect", ignored),
            (MANIFEST_WARNING, "RepeatedKey", summary(&self.warnings)),
        ];
        let occasional = occasional
            .into_iter()
            .filter_map(|(kind, why, text)| Some(Condition::new(kind, true, why, text?)));
        always.into_iter().chain(occasional).collect()
    }
}

fn summary(notes: &Notes) -> Option<String> {
    let first = notes.objects.first()?;
    let more = if notes.total > 1 {
        format!(" (and {} more)", notes.total - 1)
    } else {
        String::new()
    };
    Some(format!("{}: {}{more}", first.id, first.message))
}

/// The status of a RootSync that can do nothing at all.
pub fn halted(before: &Status, generation: i64, problem: &Problem) -> Status {
    let place = before.sync.git_status.clone().unwrap_or_default();
    Status {
        observed_generation: generation,
        sync: Stage::new(&before.sync.commit, &place, std::slice::from_ref(problem)),
        conditions: vec![Condition::new(
            STALLED,
            true,
            "Inventory",
            problem.to_string(),
        )],
        ..before.clone()
    }
}

/// Hands a status to the writer if it differs from the last one, and gives it back with its times.
pub fn publish(channel: &watch::Sender<Status>, mut status: Status) -> Status {
    channel.send_if_modified(|last| {
        status.stamp(last, rootsync::now());
        *last != status && {
            last.clone_from(&status);
            true
        }
    });
    status
}

/// Writes each published status, or only the latest if the API server is slow.
pub async fn write(cluster: Cluster, id: ObjectId, mut statuses: watch::Receiver<Status>) {
    let kind = rootsync::kind();
    let write = Write {
        subresource: "status",
        ..Write::by(Engine::Root.field_manager())
    };
    let mut failures = 0;
    while failures > 0 || statuses.changed().await.is_ok() {
        let mut status = json!(*statuses.borrow_and_update());
        known::for_viewers().status(&mut status);
        let patch = json!([{"op": "add", "path": "/status", "value": status}]);
        match cluster
            .patch(&kind, &id.namespace, &id.name, Patch::Json(&patch), write)
            .await
        {
            Err(error) if !error.is_not_found() => {
                if failures == 0 {
                    warn!(%error, "cannot write the status");
                }
                sleep(backoff(
                    failures,
                    Duration::from_millis(250),
                    Duration::from_secs(10),
                ))
                .await;
                failures += 1;
            }
            _ => failures = 0,
        }
    }
}

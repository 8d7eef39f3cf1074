//! Builds a RootSync's status from what a reconcile found. Only [`writer`] does I/O.

mod writer;

use tandem_manifest::{ObjectId, Problem};

pub use self::writer::StatusPublisher;
use super::{
    ENGINE,
    source::{Failure, Fetched, Format},
    sync::Outcome,
};
use crate::rootsync::{
    Condition, HeldDeletions, Location, Notes, Settings, Stage, Status, conditions::*,
};

/// All that a status is built from.
pub struct StatusInput<'a> {
    pub settings: &'a Settings,
    pub fetched: &'a Fetched,
    /// `None` if no good commit has been read since the engine started.
    pub last_good: Option<LastGoodCommit<'a>>,
    pub phase: Phase,
    /// How many objects the inventory has.
    pub objects: usize,
    pub drifted: Notes,
    pub fights: Notes,
    /// Warnings about manifests that were applied all the same.
    pub warnings: Notes,
}

/// The commit that is being applied, which may be older than the one fetched.
pub struct LastGoodCommit<'a> {
    pub commit: &'a str,
    pub location: &'a Location,
    pub unhealthy: Vec<(ObjectId, String)>,
}

/// How far the reconcile is.
pub enum Phase {
    /// A long one is about to apply.
    Applying,
    Finished(Outcome),
}

impl StatusInput<'_> {
    pub fn build(&self, before: &Status) -> Status {
        let mut status = Status {
            observed_generation: self.fetched.trigger.generation,
            reconciler: self.settings.repo_sync_account().unwrap_or(ENGINE.into()),
            source: source_stage(self.fetched),
            objects: self.objects,
            drifted: self.drifted.clone(),
            fights: self.fights.clone(),
            ..before.clone()
        };
        if !self.fetched.commit.is_empty() {
            status.rendering = rendering_stage(self.fetched);
        }
        if let Phase::Finished(outcome) = &self.phase
            && !outcome.awaits_repair
        {
            status.last_handled_request = self.fetched.trigger.sync_request.clone();
        }
        if let Some(last_good) = &self.last_good {
            self.add_progress(&mut status, last_good);
        }
        status.conditions = self.permanent_conditions(&status);
        status
            .conditions
            .extend(self.occasional_conditions(&status));
        status
    }

    fn add_progress(&self, status: &mut Status, last_good: &LastGoodCommit) {
        let commit = last_good.commit;
        let outcome = match &self.phase {
            Phase::Applying => &Outcome::default(),
            Phase::Finished(outcome) => {
                if outcome.problems.is_empty() && outcome.waiting.is_empty() {
                    status.last_synced_commit = commit.into();
                }
                outcome
            }
        };
        status.sync = Stage::new(commit, last_good.location, &outcome.problems);
        status.waiting = outcome.waiting.iter().cloned().collect();
        status.terminating = outcome.terminating.iter().cloned().collect();
        status.unhealthy = last_good.unhealthy.iter().cloned().collect();
        status.retained = outcome.retained.iter().cloned().collect();
        status.held_deletions = outcome
            .held
            .as_ref()
            .map(|request| HeldDeletions::new(commit, request));
    }

    /// The conditions that are always listed, whether true or not.
    fn permanent_conditions(&self, status: &Status) -> Vec<Condition> {
        let first_error = status
            .errors()
            .next()
            .map(|error| error.error_message.as_str());
        let stage = match &self.fetched.declared {
            Err(Failure::Spec(_)) => "Validation",
            Err(Failure::Source(_)) => "Source",
            Err(Failure::Rendering(_)) => "Rendering",
            Ok(_) => "Sync",
        };
        let has_work_left = matches!(self.phase, Phase::Applying) || !status.waiting.is_empty();
        let mut syncing = if first_error.is_some() {
            Condition::new(SYNCING, false, stage, "Sync Failed")
        } else if has_work_left {
            let reason = match &self.phase {
                Phase::Finished(outcome) if outcome.waits_for_rootsyncs => WAITING_FOR_ROOTSYNCS,
                _ => stage,
            };
            Condition::new(SYNCING, true, reason, "Syncing")
        } else {
            Condition::new(SYNCING, false, stage, "Sync Completed")
        };
        syncing.commit = status.source.commit.clone();
        let stalled = match first_error {
            Some(message) => Condition::new(STALLED, true, stage, message),
            None => Condition::new(STALLED, false, stage, ""),
        };
        let healthy = if self.last_good.is_none() {
            Condition {
                status: "Unknown".into(),
                ..Condition::new(HEALTHY, false, "NoCommit", "")
            }
        } else if let Some(summary) = summary(&status.unhealthy) {
            Condition::new(HEALTHY, false, "Unhealthy", summary)
        } else {
            Condition::new(HEALTHY, true, "Healthy", "")
        };
        let reconciling = Condition::new(RECONCILING, false, "Running", "");
        vec![reconciling, syncing, stalled, healthy]
    }

    /// The conditions that are listed only while they are true.
    fn occasional_conditions(&self, status: &Status) -> Vec<Condition> {
        let Settings {
            requests, config, ..
        } = self.settings;
        let mut conditions = Vec::new();
        let mut add = |r#type, reason, message: String| {
            conditions.push(Condition::new(r#type, true, reason, message));
        };
        if requests.is_paused()
            && let Some(until) = requests.paused_until
        {
            add(
                PAUSED,
                "Requested",
                format!("nothing is applied or repaired until {until}"),
            );
        }
        if let Some(deletions) = &status.held_deletions {
            let message = format!(
                "{} object(s) would be deleted; to go ahead, run: {}",
                deletions.held.total,
                self.settings.approval_command(deletions)
            );
            add(DELETIONS_HELD, "AwaitingApproval", message);
        }
        if let Some(message) = summary(&self.drifted) {
            add(DRIFTED, "NotReverted", message);
        }
        if let Some(message) = summary(&self.fights) {
            add(FIGHTING, "AnotherWriter", message);
        }
        if !config.ignored.is_empty() {
            let message = format!("{} has no effect in Tandem", config.ignored.join(", "));
            add(FIELDS_IGNORED, "NoEffect", message);
        }
        if let Some(message) = summary(&self.warnings) {
            add(MANIFEST_WARNING, "RepeatedKey", message);
        }
        conditions
    }
}

fn source_stage(fetched: &Fetched) -> Stage {
    let problems: &[Problem] = match &fetched.declared {
        Err(Failure::Spec(problems) | Failure::Source(problems)) => problems,
        Ok(_) | Err(Failure::Rendering(_)) => &[],
    };
    Stage::new(&fetched.commit, &fetched.location, problems)
}

fn rendering_stage(fetched: &Fetched) -> Stage {
    let problems: &[Problem] = match &fetched.declared {
        Err(Failure::Rendering(problems)) => problems,
        Ok(_) | Err(Failure::Spec(_) | Failure::Source(_)) => &[],
    };
    let message = match fetched.format {
        Format::Plain => "Rendering skipped",
        Format::Rendered if problems.is_empty() => "Rendering succeeded",
        Format::Rendered => "Rendering failed",
    };
    Stage {
        message: message.into(),
        ..Stage::new(&fetched.commit, &fetched.location, problems)
    }
}

/// The first note, and how many more there are.
fn summary(notes: &Notes) -> Option<String> {
    let first = notes.objects.first()?;
    let mut summary = format!("{}: {}", first.id, first.message);
    if notes.total > 1 {
        summary += &format!(" (and {} more)", notes.total - 1);
    }
    Some(summary)
}

/// The status of a RootSync whose inventory cannot be read, so that it can do nothing at all.
pub fn without_inventory(before: &Status, generation: i64, problem: &Problem) -> Status {
    let location = before.sync.location.clone();
    Status {
        observed_generation: generation,
        sync: Stage::new(
            &before.sync.commit,
            &location,
            std::slice::from_ref(problem),
        ),
        conditions: vec![Condition::new(
            STALLED,
            true,
            "Inventory",
            problem.to_string(),
        )],
        ..before.clone()
    }
}

/// The status of a RootSync that is being deleted.
pub fn finalizing(before: &Status, outcome: Outcome) -> Status {
    let message = match outcome.problems.first() {
        Some(problem) => problem.to_string(),
        None => "releasing or deleting the managed objects".into(),
    };
    Status {
        conditions: vec![Condition::new(
            FINALIZING,
            true,
            "ResourcesDeleting",
            message,
        )],
        waiting: outcome.waiting.into_iter().collect(),
        terminating: outcome.terminating.into_iter().collect(),
        ..before.clone()
    }
}

//! What operations and comparisons add to the history, and which revisions run.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::application::status::{
    Cause, Deployed, Failure, HistoryEntry, IncompleteSync, OperationState, Phase, Status,
    SyncStatus, shorten,
};

const DEFAULT_LIMIT: u32 = 10;
const MAX_LIMIT: u32 = 100;
const INCOMPLETE_LIMIT: usize = 10;

/// One row of an Application's history.
#[derive(Clone, Copy, Debug)]
pub enum TimelineEntry<'a> {
    /// A sync that succeeded.
    Deployment(&'a HistoryEntry),
    /// One that did not.
    Incomplete(&'a IncompleteSync),
}

/// Drops all but the last `limit` entries.
fn keep_newest<T>(entries: &mut Vec<T>, limit: usize) {
    entries.drain(..entries.len().saturating_sub(limit));
}

impl Status {
    /// Records the revisions that an operation has applied so far.
    pub fn record_progress(&mut self, state: &OperationState) {
        let request = &state.operation.sync;
        let result = &state.sync_result;
        let is_complete = state.phase == Phase::Succeeded && !request.is_partial();
        let is_new = self.running().is_none_or(|running| running.at != result.at);
        if !request.dry_run && (is_complete || (state.has_applied() && is_new)) {
            self.deployed = Some(Deployed {
                at: result.at.clone(),
                commits: result.commits.clone(),
                partial: !is_complete,
            });
        }
    }

    /// Records what the comparison in `sync` proves, while no operation runs. `is_applied` tells
    /// whether every object has been applied as it is declared there.
    pub fn record_comparison(&mut self, is_applied: bool) {
        if is_applied && self.hold.as_ref().is_some_and(|hold| hold.superseded) {
            self.hold = None;
        }
        let was_begun = self
            .deployed
            .as_ref()
            .is_some_and(|deployed| deployed.at == self.sync.at);
        if self.hold.is_none()
            && (self.sync.status == SyncStatus::Synced || (was_begun && is_applied))
        {
            self.deployed = Some(Deployed {
                at: self.sync.at.clone(),
                commits: self.sync.commits.clone(),
                partial: false,
            });
        }
    }

    /// Adds an operation that has ended, if it was a full sync, and drops the oldest entries beyond
    /// `limit`.
    pub fn record_sync(&mut self, state: &OperationState, limit: Option<u32>) {
        let operation = &state.operation;
        let result = &state.sync_result;
        let Some(finished_at) = state.finished_at.clone() else {
            return;
        };
        if operation.sync.dry_run || operation.sync.is_partial() || result.at.list().is_empty() {
            return;
        }
        match &state.failure {
            None => self.add_deployment(state, finished_at),
            Some(failure) if failure.cause == Cause::Terminated || !result.resources.is_empty() => {
                self.add_incomplete_sync(state, failure, finished_at);
            }
            Some(_) => {}
        }
        let limit = limit.unwrap_or(DEFAULT_LIMIT).min(MAX_LIMIT) as usize;
        keep_newest(&mut self.history, limit);
        if state.failure.is_none() {
            // Drop the incomplete syncs that led up to an entry that is no longer in the history.
            match self.history.first() {
                Some(oldest) => {
                    let previous_id = oldest.id.checked_sub(1);
                    self.incomplete_syncs
                        .retain(|sync| sync.after >= previous_id);
                }
                None => self.incomplete_syncs.clear(),
            }
        }
        keep_newest(&mut self.incomplete_syncs, INCOMPLETE_LIMIT);
    }

    fn add_deployment(&mut self, state: &OperationState, finished_at: Time) {
        let result = &state.sync_result;
        self.history.push(HistoryEntry {
            id: self.last_history_id().map_or(0, |id| id.saturating_add(1)),
            from: result.from.clone(),
            at: result.at.clone(),
            commits: result.commits.clone(),
            deploy_started_at: Some(state.started_at.clone()),
            deployed_at: finished_at,
            initiated_by: state.operation.initiated_by.clone(),
            rollback: state.operation.is_rollback(),
        });
    }

    fn add_incomplete_sync(
        &mut self,
        state: &OperationState,
        failure: &Failure,
        finished_at: Time,
    ) {
        let entry = IncompleteSync {
            after: self.last_history_id(),
            at: state.sync_result.at.clone(),
            commits: state.sync_result.commits.clone(),
            finished_at,
            initiated_by: state.operation.initiated_by.clone(),
            rollback: state.operation.is_rollback(),
            goal: state.attempted_goal().cloned(),
            failure: Failure::explained(failure.cause, shorten(failure.message.clone()).into()),
        };
        // Automated sync retries some failures indefinitely, so a repeat replaces the last entry.
        self.incomplete_syncs.pop_if(|last| {
            last.after == entry.after
                && last.at == entry.at
                && last.initiated_by == entry.initiated_by
                && last.outcome() == entry.outcome()
        });
        self.incomplete_syncs.push(entry);
    }

    fn last_history_id(&self) -> Option<u64> {
        self.history.last().map(|last| last.id)
    }

    /// The revisions that run. A status that another program wrote has only its history to tell.
    pub fn running(&self) -> Option<Deployed> {
        if let Some(deployed) = &self.deployed {
            return Some(deployed.clone());
        }
        let last = self.history.last()?;
        Some(Deployed {
            at: last.at.clone(),
            commits: last.commits.clone(),
            partial: false,
        })
    }

    /// The digest of the settings that the last sync ran under. A dry run does not count.
    pub fn synced_settings(&self) -> Option<&String> {
        let last = self.operation_state.as_ref()?;
        if last.operation.sync.dry_run {
            return self.settings_before_dry_run.as_ref();
        }
        last.goal.as_ref().map(|goal| &goal.settings)
    }

    /// The latest full sync, if it did not succeed.
    pub fn incomplete_sync(&self) -> Option<&IncompleteSync> {
        self.incomplete_syncs
            .last()
            .filter(|sync| sync.after == self.last_history_id())
    }

    /// The entries that a rollback can return to, newest first: all but the latest, and that too
    /// once something has followed it.
    pub fn rollback_targets(&self) -> impl Iterator<Item = &HistoryEntry> {
        let is_followed = self.incomplete_sync().is_some()
            || self
                .deployed
                .as_ref()
                .is_some_and(|deployed| deployed.partial);
        let skipped = if is_followed { 0 } else { 1 };
        self.history.iter().rev().skip(skipped)
    }

    /// Every sync that is recorded, oldest first.
    pub fn timeline(&self) -> Vec<TimelineEntry<'_>> {
        let deployments = self.history.iter().map(TimelineEntry::Deployment);
        let mut entries: Vec<_> = deployments
            .chain(self.incomplete_syncs.iter().map(TimelineEntry::Incomplete))
            .collect();
        // The sort is stable, so each deployment stays before the syncs that came after it.
        entries.sort_by_key(|entry| match entry {
            TimelineEntry::Deployment(deployment) => Some(deployment.id),
            TimelineEntry::Incomplete(sync) => sync.after,
        });
        entries
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::jiff::Timestamp;
    use serde_json::{Value, json};

    use super::*;

    /// Runs a sync of `revision` that applies one object, and ends for `cause` if there is one.
    fn sync(status: &mut Status, revision: &str, request: Value, cause: Option<Cause>) {
        let operation = serde_json::from_value(json!({"sync": request})).unwrap();
        let mut state = OperationState::start(operation, "a".into(), Timestamp::UNIX_EPOCH);
        let task = json!({
            "kind": "A",
            "name": "a",
            "status": "Synced",
            "hookPhase": "Succeeded",
            "syncPhase": "Sync",
        });
        state.sync_result =
            serde_json::from_value(json!({"revision": revision, "resources": [task]})).unwrap();
        state.failure = cause.map(|cause| Failure {
            cause,
            details: Vec::new(),
            message: "no".into(),
        });
        state.conclude(Timestamp::UNIX_EPOCH);
        status.record_progress(&state);
        status.record_sync(&state, Some(2));
    }

    fn timeline(status: &Status) -> String {
        let row = |entry| match entry {
            TimelineEntry::Deployment(sync) => format!(
                "{}:{}{}",
                sync.id,
                sync.at.list()[0],
                if sync.rollback { " back" } else { "" }
            ),
            TimelineEntry::Incomplete(sync) => format!("{} {}", sync.at.list()[0], sync.outcome()),
        };
        status
            .timeline()
            .into_iter()
            .map(row)
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn running(status: &Status) -> String {
        let running = status.running().unwrap();
        format!(
            "{}{}",
            running.at.list()[0],
            if running.partial { " in part" } else { "" }
        )
    }

    #[test]
    fn each_sync_updates_the_history_the_running_revision_and_the_rollback_target() {
        let whole = json!({});
        let mut status = Status::default();
        let partial = json!({"resources": [{"kind": "A", "name": "a"}]});
        let rollback = json!({"revision": "a", "syncStrategy": {"apply": {}}});
        for (revision, request, cause, rows, runs, target) in [
            ("a", &whole, None, "0:a", "a", None),
            ("b", &json!({"dryRun": true}), None, "0:a", "a", None),
            ("a", &partial, None, "0:a", "a", None),
            ("b", &partial, None, "0:a", "b in part", Some(0)),
            (
                "b",
                &whole,
                Some(Cause::Rejected),
                "0:a, b Failed",
                "b in part",
                Some(0),
            ),
            (
                "b",
                &whole,
                Some(Cause::Unavailable),
                "0:a, b Failed",
                "b in part",
                Some(0),
            ),
            (
                "b",
                &whole,
                Some(Cause::Terminated),
                "0:a, b Failed, b Stopped",
                "b in part",
                Some(0),
            ),
            (
                "a",
                &rollback,
                None,
                "0:a, b Failed, b Stopped, 1:a back",
                "a",
                Some(0),
            ),
            (
                "c",
                &whole,
                None,
                "b Failed, b Stopped, 1:a back, 2:c",
                "c",
                Some(1),
            ),
            ("d", &whole, None, "2:c, 3:d", "d", Some(2)),
        ] {
            sync(&mut status, revision, request.clone(), cause);
            let first_target = status.rollback_targets().next().map(|entry| entry.id);
            assert_eq!(
                (&*timeline(&status), &*running(&status), first_target),
                (rows, runs, target)
            );
        }
    }

    #[test]
    fn a_comparison_tells_what_runs_only_if_the_cluster_has_that_revision() {
        for (compared, verdict, is_applied, is_held, expected) in [
            ("c", SyncStatus::Synced, true, false, "c"),
            ("c", SyncStatus::Synced, true, true, "b in part"),
            ("c", SyncStatus::OutOfSync, true, false, "b in part"),
            ("b", SyncStatus::OutOfSync, true, false, "b"),
            ("b", SyncStatus::OutOfSync, false, false, "b in part"),
        ] {
            let mut status = Status::default();
            sync(&mut status, "b", json!({}), Some(Cause::Terminated));
            status.sync.at.revision = Some(compared.into());
            status.sync.status = verdict;
            status.hold = is_held.then(Default::default);
            status.record_comparison(is_applied);
            assert_eq!(running(&status), expected, "{compared} {verdict:?}");
        }
    }
}

//! Whether an automated sync starts.

use tandem_manifest::{Problem, code};

use super::{admit::Declaration, settings::AppSettings};
use crate::application::{
    spec::Automated,
    status::{Cause, Phase, RenderedCount, Status, SyncGoal, SyncedHooks},
};

/// What a comparison found.
#[derive(Clone, Copy, Debug, Default)]
pub struct ComparisonFindings {
    /// A declared object has not been applied as it is now declared.
    pub unapplied: bool,
    /// The hooks are not those that last ran.
    pub new_hooks: bool,
    /// An object was changed or deleted in the cluster.
    pub drifted: bool,
    /// How many objects a sync would prune, if it prunes.
    pub prunable: usize,
    /// The result of [`must_keep_everything`].
    pub must_keep: bool,
    /// A rule or another owner forbids the sync.
    pub refused: bool,
    /// What was unavailable to the last sync may be available now.
    pub recovered: bool,
}

/// What automated sync does next.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Nothing.
    Idle,
    /// Sync everything.
    Sync,
    /// Apply what differs, with no hooks and no history, and then prune: this commit has been
    /// synced already, perhaps by Argo CD.
    Reapply,
    /// There is work, and a rollback holds it back, as this message says.
    RolledBack(String),
    /// There is work, and it waits for a sync window.
    WindowClosed(Problem),
    /// There is work, and only a person may do it.
    Blocked(Problem),
}

/// Decides for an Application with no operation running. `window` is why its project's windows are
/// closed, if they are.
pub fn decide(
    policy: Automated,
    goal: &SyncGoal,
    found: ComparisonFindings,
    status: &Status,
    window: Option<&Problem>,
) -> Decision {
    let (attempted_goal, failure) = last_attempt(status);
    let wanted = if attempted_goal == Some(goal) {
        decide_for_attempted_goal(policy, found, failure)
    } else {
        decide_for_new_goal(policy, goal, found, failure, status)
    };
    if wanted == Decision::Idle {
        return wanted;
    }
    if let Some(hold) = &status.hold
        && hold.blocks()
    {
        let done = hold.describe();
        return Decision::RolledBack(format!(
            "{done}; automated sync resumes when its manifests change, or after a sync"
        ));
    }
    if would_prune(policy, found) && found.must_keep {
        return Decision::Blocked(would_empty(found.prunable));
    }
    match window {
        Some(closed) => Decision::WindowClosed(closed.clone()),
        None => wanted,
    }
}

/// The work to do if the last sync, which ended with `failure`, did not try to reach `goal`.
fn decide_for_new_goal(
    policy: Automated,
    goal: &SyncGoal,
    found: ComparisonFindings,
    failure: Option<Cause>,
    status: &Status,
) -> Decision {
    let last_goal = status
        .operation_state
        .as_ref()
        .and_then(|last| last.goal.as_ref());
    // The new commit may fix only a hook, which no comparison shows.
    if failure.is_some() && last_goal.is_some_and(|last_goal| last_goal != goal) {
        return Decision::Sync;
    }
    if failure.is_none() && found.unapplied && !found.refused && was_synced_by_argo_cd(status) {
        return Decision::Reapply;
    }
    let has_changes =
        found.unapplied || found.new_hooks || would_prune(policy, found) || found.refused;
    let has_drift_at_new_revision =
        found.drifted && !policy.self_heal && !is_revision_deployed(status);
    if has_changes || has_drift_at_new_revision {
        Decision::Sync
    } else {
        Decision::Idle
    }
}

/// The work to do if the last sync, which ended with `failure`, already tried to reach the goal.
fn decide_for_attempted_goal(
    policy: Automated,
    found: ComparisonFindings,
    failure: Option<Cause>,
) -> Decision {
    let needs_reapply = would_prune(policy, found) || (found.unapplied && policy.self_heal);
    match failure {
        Some(Cause::Refused) if !found.refused => Decision::Sync,
        Some(Cause::Unavailable) if found.recovered => Decision::Sync,
        Some(Cause::Overtaken) => Decision::Sync,
        None if needs_reapply && !found.refused => Decision::Reapply,
        _ => Decision::Idle,
    }
}

fn would_prune(policy: Automated, found: ComparisonFindings) -> bool {
    policy.prune && found.prunable > 0
}

/// Whether the `declared` hooks have yet to run. With no record of any, that is true only for an
/// Application that has never synced and has nothing else: any other gets its first sync from its
/// objects, or has had it.
pub fn has_new_hooks(declared: &SyncedHooks, declaration: &Declaration, status: &Status) -> bool {
    match &status.synced_hooks {
        Some(synced) => declared.differ_from(synced),
        None => {
            declared.digest.is_some()
                && status.history.is_empty()
                && declaration.resources().next().is_none()
        }
    }
}

/// Whether automated sync prunes nothing, because that would empty the Application without the
/// `allowEmpty` opt-in.
pub fn must_keep_everything(settings: &AppSettings, declaration: &Declaration) -> bool {
    let automated = settings.spec.sync_policy.automated;
    let allows_empty = automated.is_some_and(|automated| automated.allow_empty);
    declaration.resources().next().is_none() && !allows_empty
}

/// The refusal to prune all of an Application's `count` objects automatically.
pub fn would_empty(count: usize) -> Problem {
    let message = format!(
        "the sources declare nothing, so auto-sync would wipe out all {count} resources; if that \
         is meant, set spec.syncPolicy.automated.allowEmpty or sync by hand with prune"
    );
    Problem::new(code::WOULD_EMPTY_APPLICATION, message)
}

impl RenderedCount {
    /// The record once `goal` has declared this many `objects`.
    pub fn after(before: Option<&Self>, goal: &SyncGoal, objects: usize) -> Self {
        let most = match before {
            Some(before) if before.goal == *goal => before.objects.max(objects),
            _ => objects,
        };
        Self {
            goal: goal.clone(),
            objects: most,
        }
    }

    /// Why automated sync prunes nothing, if `goal` now declares fewer objects than it did before.
    pub fn shortfall(&self, goal: &SyncGoal, objects: usize) -> Option<String> {
        if self.goal != *goal || objects >= self.objects {
            return None;
        }
        Some(format!(
            "the same revisions and settings yield fewer objects than before ({objects}, down \
             from {}); if that is meant, sync by hand with prune",
            self.objects
        ))
    }
}

/// The goal that the last sync tried, and why it failed. A dry run replaces that sync in the
/// status, and must not restart what a person has stopped.
fn last_attempt(status: &Status) -> (Option<&SyncGoal>, Option<Cause>) {
    match (&status.operation_state, status.incomplete_sync()) {
        (Some(last), Some(incomplete)) if last.operation.sync.dry_run => {
            (incomplete.goal.as_ref(), Some(incomplete.failure.cause))
        }
        (Some(last), _) => (
            last.attempted_goal(),
            last.failure.as_ref().map(|failure| failure.cause),
        ),
        (None, _) => (None, None),
    }
}

/// Whether the last operation was Argo CD's, which records no goal, and deployed what the sources
/// still specify.
fn was_synced_by_argo_cd(status: &Status) -> bool {
    let (Some(operation), Some(entry)) = (&status.operation_state, status.history.last()) else {
        return false;
    };
    operation.goal.is_none()
        && operation.phase == Phase::Succeeded
        && entry.from == status.sync.compared_to.from
        && is_revision_deployed(status)
}

/// Whether the last successful sync was of the compared revisions.
fn is_revision_deployed(status: &Status) -> bool {
    status
        .history
        .last()
        .is_some_and(|last| last.at == status.sync.at)
}

#[cfg(test)]
mod tests;

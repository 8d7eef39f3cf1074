//! Starts the syncs that `spec.syncPolicy.automated` calls for.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use tenant_model::{
    application::{
        operation::{Initiator, Operation, SyncRequest},
        spec::Automated,
        status::{ConditionKind, Status, SyncGoal, SyncedHooks, Topic},
    },
    rules::{
        automation::{self, ComparisonFindings, Decision},
        progress::after,
        retry,
    },
};
use tenant_state::scope::AppScope;

use super::start_own;
use crate::application::{
    comparison::Comparison, destination::Destination, reconcile::Reconcile, sources::Loaders,
    status::OperationField,
};

/// The least time between two automated syncs of one commit.
const FIRST_REPEAT_DELAY: Duration = Duration::from_secs(3);
/// That time doubles up to this while each leaves the same work to do.
const LONGEST_REPEAT_DELAY: Duration = Duration::from_secs(180);

/// What automated sync remembers between reconciles.
#[derive(Default)]
pub struct AutomatedSync {
    /// How many automated syncs in a row have followed one of the same commit that left work to do.
    repeats: u32,
}

impl AutomatedSync {
    /// Starts an automated sync if one is due, or adds a condition that says why it waits.
    pub fn start_if_due(
        &mut self,
        reconcile: &mut Reconcile,
        loaders: &mut Loaders,
        destination: &Destination,
        scope: &AppScope,
        comparison: &Comparison,
    ) {
        let Some(policy) = scope.settings.automated() else {
            return;
        };
        if *reconcile.operation_field != OperationField::Clear {
            return;
        }
        let goal = &comparison.desired.goal;
        let findings = record_findings(reconcile, destination, scope, comparison, policy);
        let name = &reconcile.worker.key.name;
        let gate =
            scope
                .project
                .check_sync_windows(name, scope.destination(), false, Timestamp::now());
        let decision = automation::decide(
            policy,
            goal,
            findings,
            reconcile.status,
            gate.closed.as_ref(),
        );
        let conditions = &mut reconcile.conditions;
        let resources = match decision {
            Decision::Sync => Vec::new(),
            Decision::Reapply => comparison.pending(destination),
            Decision::Idle => {
                self.repeats = 0;
                return;
            }
            Decision::RolledBack(why) => {
                conditions.add_with_topic(ConditionKind::SyncHeldWarning, Topic::Hold, why);
                return;
            }
            Decision::WindowClosed(problem) => {
                conditions.add_problems(ConditionKind::SyncHeldWarning, &[problem]);
                return;
            }
            Decision::Blocked(problem) => {
                conditions.add_problems(ConditionKind::SyncError, &[problem]);
                return;
            }
        };
        match last_sync_ended(reconcile.status, goal) {
            None => self.repeats = 0,
            Some(ended) => {
                let due = after(ended, self.repeat_delay());
                if due > Timestamp::now() {
                    reconcile.requeue.at_timestamp(due);
                    return;
                }
                self.repeats = self.repeats.saturating_add(1);
            }
        }
        let request = SyncRequest {
            at: comparison.desired.at.clone(),
            prune: policy.prune,
            resources,
            ..SyncRequest::default()
        };
        start_own(reconcile, loaders, automated_operation(request, scope));
    }

    fn repeat_delay(&self) -> Duration {
        FIRST_REPEAT_DELAY
            .saturating_mul(1 << self.repeats.min(8))
            .min(LONGEST_REPEAT_DELAY)
    }
}

/// Collects what [`automation::decide`] needs. Hooks that call for no sync are recorded as synced,
/// and a refusal to prune gets a condition.
fn record_findings(
    reconcile: &mut Reconcile,
    destination: &Destination,
    scope: &AppScope,
    comparison: &Comparison,
    policy: Automated,
) -> ComparisonFindings {
    let desired = &comparison.desired;
    let settings = &scope.settings;
    let status = &mut *reconcile.status;
    let mut findings = comparison.findings(destination, settings);

    let hooks = SyncedHooks::of(&desired.goal, &desired.declaration);
    findings.new_hooks = automation::has_new_hooks(&hooks, &desired.declaration, status);
    if !findings.new_hooks {
        status.synced_hooks = Some(hooks);
    }

    let namespace_metadata = &settings.spec.sync_policy.managed_namespace_metadata;
    let labels_namespace = settings.options.create_namespace && namespace_metadata.is_some();
    if labels_namespace && status.synced_settings() != Some(&desired.goal.settings) {
        findings.unapplied = true;
    }

    if policy.prune
        && findings.prunable > 0
        && let Some(why) = desired.shortfall(status)
    {
        let message = format!("automated sync does not prune: {why}");
        reconcile
            .conditions
            .add(ConditionKind::SyncHeldWarning, message);
        findings.prunable = 0;
    }
    findings
}

/// When the last operation ended, if it had this goal.
fn last_sync_ended(status: &Status, goal: &SyncGoal) -> Option<Timestamp> {
    let last = status.operation_state.as_ref()?;
    if last.goal.as_ref() != Some(goal) {
        return None;
    }
    Some(last.finished_at.as_ref()?.0)
}

fn automated_operation(sync: SyncRequest, scope: &AppScope) -> Operation {
    let configured_retry = scope.settings.spec.sync_policy.retry.clone();
    Operation {
        sync,
        initiated_by: Initiator {
            automated: true,
            ..Initiator::default()
        },
        retry: Some(configured_retry.unwrap_or_else(retry::automated_default)),
        info: Vec::new(),
    }
}

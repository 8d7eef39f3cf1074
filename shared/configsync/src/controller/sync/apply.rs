//! The half of a reconcile that applies: tier by tier, all of a tier at once, and nothing before
//! its prerequisites.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tandem_manifest::ObjectId;
use tandem_sync::{Error, Need, Target, health::Status};
use tracing::warn;

use super::{CONCURRENCY, Reconcile, retries::Operation};
use crate::{
    controller::drift,
    desired::{directives::RECREATE, order::Tier},
};

/// What to do about one step of the plan.
enum Decision {
    Skip,
    /// The text completes "it waits for".
    Wait(String),
    /// The live object cannot be read.
    Unreadable(Error),
    UnknownKind(Error),
    /// Apply it, unless an earlier failure's backoff is still running.
    Apply,
}

impl Reconcile<'_> {
    /// `steps` are in the order of their tiers.
    pub(super) async fn apply(&mut self, steps: &[(Arc<Target>, Need)]) {
        for tier in steps.chunk_by(|(a, _), (b, _)| Tier::of(&a.id) == Tier::of(&b.id)) {
            let due = self.select_due(tier);
            self.apply_all(due).await;
        }
    }

    /// Returns the objects to apply now, and reports why each of the others is not.
    fn select_due(&mut self, tier: &[(Arc<Target>, Need)]) -> Vec<Arc<Target>> {
        let mut due = Vec::new();
        for (target, need) in tier {
            match self.decide(target, need) {
                Decision::Skip => {}
                Decision::Wait(reason) => self.report_waiting(&target.id, &reason),
                Decision::Unreadable(error) => self.outcome.problems.push(target.problem(&error)),
                Decision::UnknownKind(error) => self.report_apply_error(target, &error),
                Decision::Apply => {
                    let operation = Operation::Apply(target.clone());
                    match self.retries.carry_over_backoff(&target.id, &operation) {
                        Some(error) if self.still_applies(&target.id, &error) => {
                            self.report_apply_error(target, &error);
                        }
                        _ => due.push(target.clone()),
                    }
                }
            }
        }
        due
    }

    async fn apply_all(&mut self, targets: Vec<Arc<Target>>) {
        let worker = self.worker;
        let commit = self.commit;
        let apply =
            |target: Arc<Target>| async move { (worker.apply(&target, commit).await, target) };
        let mut results = stream::iter(targets)
            .map(apply)
            .buffer_unordered(CONCURRENCY);
        while let Some((result, target)) = results.next().await {
            match result {
                Ok(applied) => {
                    self.outcome.made_progress = true;
                    worker.reporter.changed(&target.id, applied.action.as_str());
                }
                Err(error) => {
                    let operation = Operation::Apply(target.clone());
                    let failures = self.retries.record_failure(&target.id, operation, &error);
                    if failures == 1 {
                        warn!(object = %target.id, %error, "cannot apply");
                    }
                    self.report_apply_error(&target, &error);
                }
            }
        }
    }

    fn decide(&self, target: &Target, need: &Need) -> Decision {
        let id = &target.id;
        if drift::is_left_to_repair(self.worker, id, need) {
            return Decision::Skip;
        }
        let prerequisites = match need {
            Need::Nothing => return Decision::Skip,
            Need::Wait => {
                let reason = "its own deletion to finish, so that it can be created again";
                return Decision::Wait(reason.into());
            }
            Need::Unknown(error) => return Decision::Unreadable(error.clone()),
            // The namespace's old policies are still in force, and a member who has left must not
            // keep access because a new policy is rejected.
            Need::Update if id.kind == "RoleBinding" && id.name.starts_with("tandem:") => {
                Vec::new()
            }
            Need::Update | Need::Compare => self.desired.prerequisites(id),
            Need::Create => [&self.desired.prerequisites(id), self.desired.backends(id)].concat(),
        };
        if let Some(reason) = prerequisites
            .iter()
            .find_map(|needed| self.why_not_ready(needed))
        {
            return Decision::Wait(reason);
        }
        if self.desired.has_unknown_kind(id) {
            return Decision::UnknownKind(self.discovery_error(target));
        }
        Decision::Apply
    }

    /// Whether an earlier error would happen again. A Job that refused a change while it ran is
    /// replaced once it has ended.
    fn still_applies(&self, id: &ObjectId, error: &Error) -> bool {
        !(error.is_immutable() && self.worker.applier.has_ended(id))
    }

    fn discovery_error(&self, target: &Target) -> Error {
        match self.discovery_errors.get(&target.id.group_kind()) {
            Some(error) => error.clone(),
            None => Error::UnknownKind {
                api_version: target.api_version.clone(),
                kind: target.id.kind.clone(),
            },
        }
    }

    /// Whether this version of an object has been applied, even if it has drifted since.
    pub(super) fn is_applied(&self, target: &Target) -> bool {
        !matches!(
            self.worker.applier.need(target),
            Need::Create | Need::Update
        )
    }

    /// What is still awaited of a prerequisite. A Namespace or CRD that exists will do even if its
    /// update has failed.
    pub(super) fn why_not_ready(&self, id: &ObjectId) -> Option<String> {
        let applier = &self.worker.applier;
        let is_applied = Tier::of(id) == Tier::Foundation
            || self
                .desired
                .find(id)
                .is_some_and(|target| self.is_applied(target));
        let health = applier.health(id);
        let is_missing = health
            .as_ref()
            .is_some_and(|health| health.status == Status::Missing);
        if !is_applied || is_missing {
            return Some(format!("{id} to be applied"));
        }
        let health = health.filter(|health| health.status != Status::Healthy)?;
        Some(format!(
            "{id}, which is {}: {}",
            health.status, health.message
        ))
    }

    fn report_apply_error(&mut self, target: &Arc<Target>, error: &Error) {
        let mut problem = target.problem(error);
        if error.is_immutable() {
            self.worker.drift.add_replacement(target);
        }
        if let Error::Immutable { .. } = error {
            problem.message += &format!("; {}", self.remedy_for_immutable(target));
        }
        self.outcome.problems.push(problem);
    }

    fn remedy_for_immutable(&self, target: &Target) -> String {
        if self.worker.applier.is_running(&target.id) {
            format!(
                "it is replaced when it has ended, or at once if you annotate it {RECREATE}: \
                 enabled"
            )
        } else if self.worker.protected.includes(&target.id, Some(target)) {
            "the engine needs this object, so add one with a new name instead".into()
        } else {
            format!("to have it recreated, annotate it {RECREATE}: enabled")
        }
    }
}

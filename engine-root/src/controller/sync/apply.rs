//! The half of a pass that applies: tier by tier, all of a tier at once, and nothing before its
//! prerequisites.

use std::sync::Arc;

use futures::{StreamExt, stream};
use tandem_manifest::{ObjectId, Problem};
use tandem_sync::{Error, Need, Target, health::Status};
use tracing::warn;

use super::{CONCURRENCY, Pass};
use crate::controller::drift;
use crate::desired::{directives::RECREATE, order::Tier};

impl Pass<'_> {
    /// `steps` are in the order of their tiers.
    pub(super) async fn apply(&mut self, steps: &[(Arc<Target>, Need)]) {
        let session = self.session;
        let commit = self.commit;
        for tier in steps.chunk_by(|(a, _), (b, _)| Tier::of(&a.id) == Tier::of(&b.id)) {
            let due: Vec<_> = tier
                .iter()
                .filter(|(target, need)| self.is_due(target, need))
                .map(|it| it.0.clone())
                .collect();
            let apply =
                |target: Arc<Target>| async move { (session.apply(&target, commit).await, target) };
            let mut results = stream::iter(due).map(apply).buffer_unordered(CONCURRENCY);
            while let Some((result, target)) = results.next().await {
                match result {
                    Ok(applied) => {
                        self.outstanding.made_progress = true;
                        session
                            .reporter
                            .changed(&target.id, applied.action.as_str());
                    }
                    Err(error) => {
                        if self.memory.fail(&target.id, Some(&target), &error) == 1 {
                            warn!(object = %target.id, %error, "cannot apply");
                        }
                        self.report(&target, &error);
                    }
                }
            }
        }
    }

    /// Whether to apply the object now. If not, and it is not left to drift repair, notes why.
    fn is_due(&mut self, target: &Arc<Target>, need: &Need) -> bool {
        let id = &target.id;
        let reason = match need {
            Need::Nothing => return false,
            _ if drift::is_left_to_repair(self.session, id, need) => return false,
            Need::Wait => {
                Some("its own deletion to finish, so that it can be created again".into())
            }
            Need::Unknown(error) => {
                self.outstanding.problems.push(target.problem(error));
                return false;
            }
            // The old fence still stands, and a member who has left must not stay because a new one
            // is rejected.
            Need::Update if id.kind == "RoleBinding" && id.name.starts_with("tandem:") => None,
            Need::Create | Need::Update | Need::Look => {
                let backends = if *need == Need::Create {
                    self.desired.backends(id)
                } else {
                    &[]
                };
                self.desired
                    .prerequisites(id)
                    .iter()
                    .chain(backends)
                    .find_map(|needed| self.unready(needed))
            }
        };
        if let Some(reason) = reason {
            self.wait(id, &reason);
            return false;
        }
        let unsettled = self
            .desired
            .unsettled
            .contains(&id.group_kind())
            .then(|| self.why_unsettled(target));
        // A Job that refused a change while it ran is replaced once it has ended.
        let stands = |error: &Error| !error.is_immutable() || !self.session.applier.has_ended(id);
        let error = unsettled.or_else(|| self.memory.resting(id, Some(target)).filter(stands));
        error.inspect(|error| self.report(target, error)).is_none()
    }

    fn why_unsettled(&self, target: &Target) -> Error {
        let unknown = || Error::UnknownKind {
            api_version: target.api_version.clone(),
            kind: target.id.kind.clone(),
        };
        self.undiscovered
            .get(&target.id.group_kind())
            .cloned()
            .unwrap_or_else(unknown)
    }

    /// What is still awaited of a prerequisite. A Namespace or CRD that exists will do even if its
    /// update has failed.
    fn unready(&self, id: &ObjectId) -> Option<String> {
        let applier = &self.session.applier;
        let is_applied = Tier::of(id) == Tier::Foundation
            || self
                .desired
                .find(id)
                .is_some_and(|target| !matches!(applier.need(target), Need::Create | Need::Update));
        let health = applier.health(id);
        if !is_applied
            || health
                .as_ref()
                .is_some_and(|health| health.status == Status::Missing)
        {
            return Some(format!("{id} to be applied"));
        }
        let health = health.filter(|health| health.status != Status::Healthy)?;
        Some(format!(
            "{id}, which is {}: {}",
            health.status, health.message
        ))
    }

    fn report(&mut self, target: &Arc<Target>, error: &Error) {
        let mut problem: Problem = target.problem(error);
        if error.is_immutable() {
            self.session.drift.offer_successor(target);
        }
        if let Error::Immutable { .. } = error {
            problem.message += &if self.session.applier.is_running(&target.id) {
                format!(
                    "; it is replaced when it has ended, or at once if you annotate it \
                     {RECREATE}: enabled"
                )
            } else if self.session.footing.includes(&target.id, Some(target)) {
                "; the engine needs this object, so add one with a new name instead".to_owned()
            } else {
                format!("; to have it recreated, annotate it {RECREATE}: enabled")
            };
        }
        self.outstanding.problems.push(problem);
    }
}

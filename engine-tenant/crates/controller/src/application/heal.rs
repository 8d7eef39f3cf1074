//! Self-heal: puts objects back to what was last applied. It needs no source and no operation, so
//! it goes on while a sync runs, a commit is broken or a rollback holds.
//!
//! [`tandem_sync::repair`] decides when each object is due. What is left here is the tenant
//! engine's policy: repairs run within a reconcile, so that they count towards the project's limit
//! and meet its current rules, and an object whose name root has claimed is not created again.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use tandem_manifest::{ObjectId, Problem, code};
use tandem_sync::{
    Error, Target,
    applier::{self, Recreate},
    drift::Drift,
    repair::{Candidate, Outcome, Remediator, Report, RetryPolicy},
    watch::ObservedState,
};
use tenant_model::rules::{
    admit,
    directives::{Directives, is_hook},
    settings::manner,
};
use tenant_state::{BATCH, scope::Scope};
use tokio::time::Instant;

use super::site::Site;

const RETRY: RetryPolicy = RetryPolicy {
    delay: |_| Duration::from_secs(5),
    reported_after: 1,
};

/// What self-heal remembers between looks.
pub struct Healer(Remediator);

impl Default for Healer {
    fn default() -> Self {
        Self(Remediator::new(RETRY))
    }
}

impl Healer {
    /// Repairs the objects that `wanted` chooses, and tells what it undid.
    pub async fn heal(
        &mut self,
        site: &Site,
        scope: &Scope,
        wanted: impl Fn(&ObjectId) -> bool,
    ) -> Vec<(Arc<Target>, Drift)> {
        let applier = &site.applier;
        let mut changed = Vec::new();
        for id in applier.select(|entry| (!is_hook(entry)).then(|| entry.id.clone())) {
            if let Candidate::Changed(target) = Candidate::of(applier, &id)
                && wanted(&id)
                && admit::target(&target, scope.bounds()).is_ok()
            {
                changed.push(target);
            }
        }
        self.0.replace_queue(changed);
        self.0.remove_ended_fights();
        let mut undone = Vec::new();
        for batch in self.0.take_due(usize::MAX).chunks(BATCH) {
            let repairs = batch
                .iter()
                .map(|target| Box::pin(repair(site, scope, target)));
            for (target, outcome) in batch.iter().zip(join_all(repairs).await) {
                if let Report::Reverted(drift, _) = self.0.finish(target, outcome) {
                    undone.push((target.clone(), drift));
                }
            }
        }
        undone
    }

    /// When a postponed repair is due, or a fight ends.
    pub fn next_look(&self) -> Option<std::time::Instant> {
        self.0.next_change().map(Instant::into_std)
    }

    /// The repairs that failed.
    pub fn failures(&self) -> Vec<Problem> {
        let failures = self.0.failures();
        failures
            .map(|(target, error)| target.problem(error))
            .collect()
    }

    /// The objects that someone keeps changing.
    pub fn fights(&self) -> Vec<Problem> {
        let fights = self.0.fights();
        fights
            .map(|(target, drift)| fight_problem(target, drift))
            .collect()
    }
}

fn fight_problem(target: &Target, drift: &Drift) -> Problem {
    let message = format!(
        "self-heal keeps undoing this: {drift}; stop that writer, or name it under \
         managedFieldsManagers or its fields under jsonPointers in spec.ignoreDifferences"
    );
    target.locate(Problem::new(code::FIGHT, message))
}

async fn is_claimed_by_root(site: &Site, target: &Target) -> Result<bool, Error> {
    let id = &target.id;
    let kind = site
        .applier
        .cluster()
        .kind(&target.api_version, &id.kind)
        .await?;
    let claims = site.read_claims([id.namespace.as_str()].into()).await?;
    Ok(admit::unclaimed(id, &kind, &claims).is_err())
}

async fn repair(site: &Site, scope: &Scope, target: &Target) -> Outcome {
    let applier = &site.applier;
    let id = &target.id;
    if applier.observed(id) == ObservedState::Absent {
        match is_claimed_by_root(site, target).await {
            Ok(false) => {}
            Ok(true) => {
                applier.forget(id);
                return Outcome::NoDrift;
            }
            Err(error) => return Outcome::Failed(error),
        }
    }
    let options = |target: &Target| {
        let options =
            Directives::of(target, scope.settings.options).map(|directives| directives.options);
        let manner = manner(target, options.unwrap_or_default(), &Arc::default());
        let recreate = if manner.recreate == Recreate::Always {
            Recreate::IfImmutable
        } else {
            manner.recreate
        };
        applier::ApplyOptions { recreate, ..manner }
    };
    Outcome::of_repair(applier.repair(id, options).await)
}

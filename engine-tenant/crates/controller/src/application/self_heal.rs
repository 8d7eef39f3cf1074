//! Self-heal: puts objects back to what was last applied. It needs no source and no operation, so
//! it goes on while a sync runs, a commit is broken or a rollback holds.
//!
//! [`tandem_sync::repair`] decides when each object is due. What is left here is the tenant
//! engine's policy: repairs run within a reconcile, so that they count towards the project's limit
//! and meet its current rules, and an object whose name root has claimed is not created again.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use tandem_audit::{NewRecord, Resource, Trail};
use tandem_manifest::{ObjectId, Problem, code};
use tandem_service::events::{self, Event};
use tandem_sync::{
    Error, Target,
    applier::{ApplyOptions, Recreate},
    drift::Drift,
    repair::{
        Candidate, FIRST_COMMIT_TIMEOUT, Outcome, Remediator, Report, RetryPolicy,
        may_be_half_synced,
    },
    watch::ObservedState,
};
use tenant_model::{
    application::status::{ConditionKind, Status},
    rules::{
        admit,
        directives::{Directives, is_hook},
        settings,
    },
};
use tenant_state::{BATCH, desired::Desired, scope::AppScope};
use tracing::info;

use super::{
    destination::Destination,
    reconcile::Reconcile,
    sources::Loader,
    status::{self, Conditions},
};

const RETRY: RetryPolicy = RetryPolicy {
    delay: |_| Duration::from_secs(5),
    reported_after: 1,
};
/// How long a repair is put off while the first sync may still change its object.
const POSTPONEMENT: Duration = Duration::from_secs(1);

/// What self-heal remembers between reconciles.
pub struct SelfHeal {
    remediator: Remediator,
    startup: Startup,
}

/// See [`may_be_half_synced`].
enum Startup {
    /// The worker has yet to read the sources, or to finish an operation.
    InProgress {
        since: Instant,
    },
    Done,
}

/// Which repairs wait for the worker's startup.
enum Postponed<'a> {
    None,
    All,
    /// Those of objects that differ from these manifests of the latest commit.
    UnlessEqualTo(HashMap<&'a ObjectId, &'a Target>),
}

impl Postponed<'_> {
    fn includes(&self, applied: &Target) -> bool {
        match self {
            Self::None => false,
            Self::All => true,
            Self::UnlessEqualTo(latest) => {
                may_be_half_synced(applied, latest.get(&applied.id).copied())
            }
        }
    }
}

impl SelfHeal {
    pub fn new() -> Self {
        Self {
            remediator: Remediator::new(RETRY),
            startup: Startup::InProgress {
                since: Instant::now(),
            },
        }
    }

    /// Call it once the sources have been read and no operation is left to finish.
    pub fn end_startup(&mut self) {
        self.startup = Startup::Done;
    }

    /// Repairs the objects that are due. Returns whether self-heal is in force.
    pub async fn run(
        &mut self,
        reconcile: &mut Reconcile<'_>,
        latest: &Loader,
        destination: &Destination,
        scope: &AppScope,
    ) -> bool {
        let name = &reconcile.worker.key.name;
        let gate =
            scope
                .project
                .check_sync_windows(name, scope.destination(), false, Timestamp::now());
        if let Some(edge) = gate.next_change {
            reconcile.requeue.at_timestamp(edge);
        }
        let policy = scope.settings.automated();
        let is_enabled = policy.is_some_and(|policy| policy.self_heal);
        if !is_enabled || gate.closed.is_some() || reconcile.app.is_terminating() {
            return false;
        }
        let has_postponed = self.queue_changed(reconcile.status, latest, destination, scope);
        self.remediator.remove_ended_fights();
        for (target, drift) in self.repair_due(destination, scope).await {
            announce_repair(reconcile, &target, &drift);
        }
        if let Some(deadline) = self.next_deadline() {
            reconcile.requeue.at(deadline);
        }
        if has_postponed {
            reconcile.requeue.after(POSTPONEMENT);
        }
        true
    }

    /// Queues the objects that have changed and may be repaired. Returns whether any must wait for
    /// the worker's startup.
    fn queue_changed(
        &mut self,
        status: &Status,
        latest: &Loader,
        destination: &Destination,
        scope: &AppScope,
    ) -> bool {
        let declared = match status.hold {
            None => latest.last_good().map(Arc::as_ref),
            Some(_) => None,
        };
        // What was removed from Git and not pruned is no longer enforced.
        let is_enforced = |id: &ObjectId| match declared {
            Some(desired) => desired.declaration.declares(id),
            None => status.hold.is_some() || !status::requires_pruning(status, id),
        };
        let postponed = self.postponed(latest, declared);
        let mut has_postponed = false;
        let mut changed = Vec::new();
        for id in destination.inventory_ids(|entry| !is_hook(entry)) {
            let Candidate::Changed(target) = Candidate::of(&destination.applier, &id) else {
                continue;
            };
            if !is_enforced(&id) {
                continue;
            }
            if postponed.includes(&target) {
                has_postponed = true;
            } else if admit::target(&target, scope.admission()).is_ok() {
                changed.push(target);
            }
        }
        self.remediator.replace_queue(changed);
        has_postponed
    }

    fn postponed<'a>(&self, latest: &Loader, declared: Option<&'a Desired>) -> Postponed<'a> {
        let Startup::InProgress { since } = self.startup else {
            return Postponed::None;
        };
        let expects_result = since.elapsed() < FIRST_COMMIT_TIMEOUT || latest.has_finished_read();
        if latest.result().is_none() && expects_result {
            return Postponed::All;
        }
        let Some(declared) = declared else {
            return Postponed::None;
        };
        let targets = declared.declaration.resources().map(|item| &*item.target);
        Postponed::UnlessEqualTo(targets.map(|target| (&target.id, target)).collect())
    }

    /// Returns what was undone.
    async fn repair_due(
        &mut self,
        destination: &Destination,
        scope: &AppScope,
    ) -> Vec<(Arc<Target>, Drift)> {
        let mut reverted = Vec::new();
        for batch in self.remediator.take_due(usize::MAX).chunks(BATCH) {
            let repairs = batch
                .iter()
                .map(|target| Box::pin(repair(destination, scope, target)));
            for (target, outcome) in batch.iter().zip(join_all(repairs).await) {
                if let Report::Reverted(drift, _) = self.remediator.finish(target, outcome) {
                    reverted.push((target.clone(), drift));
                }
            }
        }
        reverted
    }

    /// When a delayed repair is due, or a fight ends.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.remediator.next_change().map(Into::into)
    }

    /// Adds the repairs that have failed, and the objects that someone keeps changing.
    pub fn report(&self, conditions: &mut Conditions) {
        let failures = self.remediator.failures();
        let failures: Vec<_> = failures
            .map(|(target, error)| target.problem(error))
            .collect();
        conditions.add_problems(ConditionKind::SyncError, &failures);
        let fights = self.remediator.fights();
        let fights: Vec<_> = fights
            .map(|(target, drift)| fight_problem(target, drift))
            .collect();
        conditions.add_problems(ConditionKind::FightWarning, &fights);
    }
}

fn announce_repair(reconcile: &Reconcile, target: &Target, drift: &Drift) {
    let worker = reconcile.worker;
    info!(app = %worker.key, object = %target.id, %drift, "reverted drift");
    let message = format!("{}: {drift}", target.id);
    let event = Event::warning(events::reference(reconcile.app), "DriftReverted", message)
        .related(events::reference(&target.object()));
    worker.shared.events.publish(event);
    worker.metrics.count_repair();
    let resource = Resource::of(reconcile.app, reconcile.app.project());
    Trail::new(&worker.shared.audit, resource).record(NewRecord::drift_reverted(&target.id, drift));
}

fn fight_problem(target: &Target, drift: &Drift) -> Problem {
    let message = format!(
        "self-heal keeps undoing this: {drift}; stop that writer, or name it under \
         managedFieldsManagers or its fields under jsonPointers in spec.ignoreDifferences"
    );
    target.locate(Problem::new(code::FIGHT, message))
}

async fn is_claimed_by_root(destination: &Destination, target: &Target) -> Result<bool, Error> {
    let id = &target.id;
    let kind = destination
        .applier
        .cluster()
        .kind(&target.api_version, &id.kind)
        .await?;
    let claims = destination
        .read_claims([id.namespace.as_str()].into())
        .await?;
    Ok(admit::unclaimed(id, &kind, &claims).is_err())
}

async fn repair(destination: &Destination, scope: &AppScope, target: &Target) -> Outcome {
    let applier = &destination.applier;
    let id = &target.id;
    if applier.observed(id) == ObservedState::Absent {
        match is_claimed_by_root(destination, target).await {
            Ok(false) => {}
            Ok(true) => {
                applier.forget(id);
                return Outcome::NoDrift;
            }
            Err(error) => return Outcome::Failed(error),
        }
    }
    let options = |target: &Target| repair_options(target, scope);
    Outcome::of_repair(applier.repair(id, options).await)
}

/// A sync's options, except that a repair recreates an object only if it must.
fn repair_options(target: &Target, scope: &AppScope) -> ApplyOptions {
    let directives = Directives::of(target, scope.settings.options);
    let sync_options = directives.map(|directives| directives.options);
    let mut options =
        settings::apply_options(target, sync_options.unwrap_or_default(), &Arc::default());
    if options.recreate == Recreate::Always {
        options.recreate = Recreate::IfImmutable;
    }
    options
}

//! The steps of one reconcile, in order: read the sources, repair drift, compare, start and advance
//! a sync, and report.
//!
//! The [`Reconciler`] owns what these steps remember from one reconcile to the next, and lends each
//! step the parts that it needs.

use std::{future::pending, slice, sync::Arc, time::Instant};

use futures::{FutureExt, future::join};
use tandem_manifest::{Owner, Problem, code};
use tandem_sync::applier::HookRelease;
use tenant_model::{
    application::{
        APPROVED, Application,
        status::{ConditionKind, RenderedCount, Status},
    },
    cluster::Error::{NotRegistered, Unavailable},
    rules::admit,
};
use tenant_state::{
    scope::{AppScope, Error},
    undeclared,
};
use tokio::time::timeout_at;
use tokio_util::sync::CancellationToken;
use tracing::warn;

use super::{
    comparison::Comparison,
    destination::Destination,
    finalize, hook_cleanup,
    limiter::LimiterGuard,
    operation::{self, AutomatedSync, RollbackTracker, Runner},
    orphans::OrphanCheck,
    prune::Approval,
    reconcile::{Reconcile, WorkerContext},
    self_heal::SelfHeal,
    sources::{Loader, Loaders},
    status,
};
use crate::ownership::AppDeclaration;

/// What has caused a reconcile.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trigger {
    /// The controller has requested a poll.
    Poll,
    /// Anything else.
    Change,
}

pub struct Reconciler {
    loaders: Loaders,
    /// `None` until the Application has been admitted and its inventory has been read.
    destination: Option<Arc<Destination>>,
    self_heal: SelfHeal,
    automated_sync: AutomatedSync,
    rollback: RollbackTracker,
    orphans: OrphanCheck,
    /// The other owners of objects that this Application declares.
    conflicting_owners: Vec<Owner>,
}

impl Reconciler {
    /// Its first read of the sources accepts a fetch made since `cutoff`.
    pub fn new(worker: &WorkerContext, status: &Status, cutoff: Instant) -> Self {
        Self {
            loaders: Loaders::new(worker, status, cutoff),
            destination: None,
            self_heal: SelfHeal::new(),
            automated_sync: AutomatedSync::default(),
            rollback: RollbackTracker::default(),
            orphans: OrphanCheck::default(),
            conflicting_owners: Vec::new(),
        }
    }

    /// The loader that follows the spec's sources.
    pub fn latest(&self) -> &Loader {
        self.loaders.latest()
    }

    pub fn latest_mut(&mut self) -> &mut Loader {
        self.loaders.latest_mut()
    }

    /// Reads the sources again, from a fetch made since `cutoff`, and what no watch keeps current.
    pub fn refresh(&mut self, cutoff: Instant) {
        self.latest_mut().request_since(cutoff);
        if let Some(destination) = &self.destination {
            destination.mark_cache_stale();
        }
    }

    /// Also renders again, and searches for untracked objects.
    pub fn hard_refresh(&mut self, cutoff: Instant) {
        self.refresh(cutoff);
        self.latest_mut().bypass_render_cache();
        if let Some(destination) = &self.destination {
            destination.applier.schedule_untracked_search();
        }
    }

    /// Waits for a change to the Application's objects, or to those that may be orphans. Safe to
    /// cancel.
    pub async fn objects_changed(&mut self) {
        let managed = async {
            match &self.destination {
                Some(destination) => destination.applier.changes().await,
                None => pending().await,
            }
        };
        tokio::select! {
            _ = managed => {}
            () = self.orphans.changed() => {}
        }
    }

    /// For an Application that is gone. Its objects keep their ownership markers, and its inventory
    /// is left to [`crate::retained`].
    pub async fn close(&self, worker: &WorkerContext) {
        worker.shared.ownership.remove(&worker.owner);
        if let Some(destination) = &self.destination {
            hook_cleanup::between_operations(destination, HookRelease::All).await;
        }
    }

    /// Reconciles once. Returns whether the Application is in a state to read its sources.
    pub async fn run(&mut self, reconcile: &mut Reconcile<'_>, trigger: Trigger) -> bool {
        operation::take_request(reconcile, &mut self.loaders, self.destination.as_deref());
        let scope = Box::pin(look_up_scope(reconcile)).await;
        match &scope {
            Ok(scope) => self.run_admitted(reconcile, scope, trigger).await,
            Err(Error::Invalid(problems)) => {
                Box::pin(self.suspend(reconcile, problems)).await;
                finalize::while_invalid(reconcile, self.destination.as_deref());
            }
            Err(Error::Cluster(NotRegistered(problem))) => {
                Box::pin(self.suspend(reconcile, slice::from_ref(problem))).await;
                finalize::without_cluster(reconcile);
            }
            Err(Error::Cluster(Unavailable(problem))) => {
                if self.latest().last_read_began().is_none() {
                    declare(reconcile.worker, AppDeclaration::inactive());
                }
                self.report_unavailable(reconcile, problem);
            }
        }
        scope.is_ok()
    }

    fn runner(&mut self) -> Runner<'_> {
        Runner::new(&mut self.loaders, &mut self.rollback)
    }

    /// An Application that is invalid or not permitted writes nothing, repairs nothing and deletes
    /// nothing.
    async fn suspend(&mut self, reconcile: &mut Reconcile<'_>, problems: &[Problem]) {
        declare(reconcile.worker, AppDeclaration::inactive());
        let conditions = &mut reconcile.conditions;
        conditions.add_problems(ConditionKind::InvalidSpecError, problems);
        status::set_unknown(reconcile.status);
        let destination = self.destination.clone();
        self.runner()
            .refuse(reconcile, destination.as_deref(), problems)
            .await;
        self.orphans.stop();
    }

    /// An Application whose cluster or inventory is out of reach for now keeps everything as it is.
    fn report_unavailable(&mut self, reconcile: &mut Reconcile, problem: &Problem) {
        let conditions = &mut reconcile.conditions;
        conditions.add_problems(ConditionKind::ComparisonError, slice::from_ref(problem));
        status::set_unknown(reconcile.status);
        reconcile.requeue.after_failure();
        self.runner().wait_for_cluster(reconcile, problem);
    }

    async fn run_admitted(
        &mut self,
        reconcile: &mut Reconcile<'_>,
        scope: &AppScope,
        trigger: Trigger,
    ) {
        self.loaders.poll_latest(scope, &mut reconcile.requeue);
        self.rollback.update_status(reconcile.status, &self.loaders);
        self.update_ownership_index(reconcile, scope);
        let Some(destination) = self.open_destination(reconcile, scope).await else {
            return;
        };
        destination.clear_cache_if_stale();
        // An unreachable cluster makes this wait, and must not cost the others a permit.
        let running = self.loaders.pinned_manifests();
        destination
            .watch(scope, reconcile.status, self.latest().last_good(), running)
            .await;
        let _permit = self.wait_for_limiter(reconcile, &destination, scope).await;
        // Boxed, so that the workers that wait for a permit do not hold the memory for it.
        Box::pin(self.run_within_limit(reconcile, &destination, scope, trigger)).await;
    }

    /// The destination for the Application's current cluster and account.
    async fn open_destination(
        &mut self,
        reconcile: &mut Reconcile<'_>,
        scope: &AppScope,
    ) -> Option<Arc<Destination>> {
        let worker = reconcile.worker;
        // Objects on a cluster that the Application has left stay there, and that inventory is left
        // to `crate::retained`.
        if let Some(old) = self.destination.take_if(|open| !open.is_for(scope))
            && old.origin.server == scope.server
            && let Err(error) = old.applier.save().await
        {
            warn!(app = %worker.key, %error, "cannot close the inventory");
        }
        if self.destination.is_none() {
            match Destination::open(worker, reconcile.app, scope).await {
                Ok(destination) => self.destination = Some(Arc::new(destination)),
                Err(error) => self.report_unavailable(reconcile, &error.problem()),
            }
        }
        self.destination.clone()
    }

    /// Goes on repairing meanwhile, because the queue is long while many Applications sync.
    async fn wait_for_limiter(
        &mut self,
        reconcile: &mut Reconcile<'_>,
        destination: &Destination,
        scope: &AppScope,
    ) -> LimiterGuard {
        let shared = &reconcile.worker.shared;
        let project = scope.project.name();
        let waiting = CancellationToken::new();
        // It moves up in the queue during a repair too, so that one that hangs holds up nobody
        // behind it.
        let permit = shared
            .reconcile_limiter
            .acquire(project, &scope.server)
            .inspect(|_| waiting.cancel());
        let repairs = async {
            loop {
                let acquire = shared.repair_limiter.acquire(project, &scope.server);
                let Some(repair_permit) = waiting.run_until_cancelled(acquire).await else {
                    break;
                };
                if is_scope_current(reconcile, scope) {
                    let latest = self.loaders.latest();
                    Box::pin(self.self_heal.run(reconcile, latest, destination, scope)).await;
                }
                drop(repair_permit);
                let deadline = self.self_heal.next_deadline();
                let deadline = deadline.unwrap_or_else(|| Instant::now() + shared.poll);
                let change = timeout_at(deadline.into(), destination.applier.changes());
                waiting.run_until_cancelled(change).await;
            }
        };
        let (permit, ()) = join(permit, repairs).await;
        permit
    }

    async fn run_within_limit(
        &mut self,
        reconcile: &mut Reconcile<'_>,
        destination: &Destination,
        scope: &AppScope,
        trigger: Trigger,
    ) {
        if !reconcile.is_syncing() && reconcile.status.deletion_state.is_none() {
            hook_cleanup::between_operations(destination, HookRelease::Terminating).await;
        }
        if reconcile.app.is_terminating() {
            self.runner().advance(reconcile, destination, scope).await;
            if finalize::is_due(reconcile) {
                finalize::advance(reconcile, &mut self.loaders, destination, scope).await;
            }
        } else {
            reconcile.status.deletion_state = None;
            self.converge(reconcile, destination, scope, trigger).await;
        }
        save_inventory(reconcile, destination).await;
        self.update_ownership_index(reconcile, scope);
    }

    async fn converge(
        &mut self,
        reconcile: &mut Reconcile<'_>,
        destination: &Destination,
        scope: &AppScope,
        trigger: Trigger,
    ) {
        let latest = self.loaders.latest();
        let is_healing = self
            .self_heal
            .run(reconcile, latest, destination, scope)
            .await;
        if is_healing {
            self.self_heal.report(&mut reconcile.conditions);
        }
        let mut comparison =
            compare_and_record(reconcile, latest, destination, scope, trigger).await;
        if let Some(comparison) = &comparison
            && !reconcile.is_syncing()
        {
            let loaders = &mut self.loaders;
            operation::store_held_deletions(reconcile, destination, comparison);
            operation::start_approved_prune(reconcile, loaders, comparison);
            self.automated_sync
                .start_if_due(reconcile, loaders, destination, scope, comparison);
        }
        if reconcile.is_syncing() {
            self.runner().advance(reconcile, destination, scope).await;
            comparison = compare_and_record(
                reconcile,
                self.latest(),
                destination,
                scope,
                Trigger::Change,
            )
            .await;
        }
        if self.latest().result().is_some() && !reconcile.is_syncing() {
            self.self_heal.end_startup();
        }
        if let Some(comparison) = &comparison {
            let conflicts = comparison.conflicting_owners();
            self.conflicting_owners = conflicts.map(|(_, owner)| owner.clone()).collect();
            if comparison.refusals.is_empty() {
                finalize::update_hook_finalizers(reconcile, &comparison.desired.declaration);
            }
        }
        let latest = self.loaders.latest();
        status::report(reconcile, latest, destination, scope, comparison.as_ref());
        self.orphans.report(reconcile, latest, scope).await;
        delete_records_of_adopted_data(reconcile, destination, scope).await;
    }

    /// Tells the other Applications what this one declares.
    fn update_ownership_index(&self, reconcile: &Reconcile, scope: &AppScope) {
        let is_terminating = reconcile.app.is_terminating();
        let latest = if is_terminating {
            None
        } else {
            self.latest().current()
        };
        let admitted = latest.filter(|desired| {
            admit::objects(&desired.declaration, scope.admission(), &Default::default()).is_empty()
        });
        let syncs_another_revision = match (self.loaders.pinned_manifests(), latest) {
            (Some(running), Some(latest)) => running.at != latest.at,
            _ => false,
        };
        let declaration = AppDeclaration {
            last_read_began: self.latest().last_read_began(),
            desired: admitted.cloned(),
            last_good: self.latest().last_good().cloned(),
            is_pinned: reconcile.status.hold.is_some() || syncs_another_revision,
            is_inactive: is_terminating,
            conflicting_owners: self.conflicting_owners.clone(),
            ..AppDeclaration::unread(scope)
        };
        declare(reconcile.worker, declaration);
    }
}

fn declare(worker: &WorkerContext, declaration: AppDeclaration) {
    let ownership = &worker.shared.ownership;
    ownership.set(&worker.owner, &worker.wake, declaration);
}

/// A refusal that is new, or that would fail a sync, must not come from an outdated project.
async fn look_up_scope(reconcile: &Reconcile<'_>) -> Result<AppScope, Error> {
    let shared = &reconcile.worker.shared;
    let app = reconcile.app;
    let look_up = || AppScope::of(app, &shared.store, &shared.clusters, &shared.namespace);
    let scope = look_up();
    let mut conditions = reconcile.status.conditions.iter();
    let is_reported = conditions.any(|condition| condition.kind == ConditionKind::InvalidSpecError);
    let needs_current_project = matches!(scope, Err(Error::Invalid(_)))
        && (!is_reported || reconcile.is_syncing())
        && !app.project().is_empty();
    if !needs_current_project {
        return scope;
    }
    shared.store.wait_for_project(app.project()).await;
    look_up()
}

/// Whether the Application and its project are as they were when the reconcile began.
fn is_scope_current(reconcile: &Reconcile, scope: &AppScope) -> bool {
    let store = &reconcile.worker.shared.store;
    let is_same =
        |app: Arc<Application>| app.raw_spec() == reconcile.app.raw_spec() && !app.is_terminating();
    store
        .application(&reconcile.worker.key)
        .is_some_and(is_same)
        && store
            .project(scope.project.name())
            .is_ok_and(|project| Arc::ptr_eq(&project, &scope.project))
}

/// Compares the latest manifests with the live objects, if the sources could be read.
async fn compare_and_record(
    reconcile: &mut Reconcile<'_>,
    latest: &Loader,
    destination: &Destination,
    scope: &AppScope,
    trigger: Trigger,
) -> Option<Comparison> {
    let desired = latest.current()?;
    reconcile.status.rendered = Some(RenderedCount::after(
        reconcile.status.rendered.as_ref(),
        &desired.goal,
        desired.declaration.object_count(),
    ));
    destination
        .record_untracked(scope, &desired.declaration, reconcile.status)
        .await;
    // An operation may be at another revision, and then its deletions are the ones that count.
    let mut approval = Approval::default();
    if !reconcile.is_syncing() {
        undeclared::record_removals(&destination.applier, desired);
        if reconcile.status.hold.is_none() {
            approval.id = reconcile.app.annotation(APPROVED).unwrap_or_default();
        }
    }
    let comparison = Comparison::run(destination, scope, desired, approval).await;
    let mut refusals = comparison.refusals.iter();
    let has_conflicts =
        refusals.any(|refusal| [code::ROOT_CLAIM, code::OTHER_OWNER].contains(&refusal.code));
    if trigger != Trigger::Poll || !has_conflicts {
        return Some(comparison);
    }
    // No watch shows when root gives a name up.
    destination.forget_conflicts();
    destination.refresh_claims(scope, desired).await.ok();
    Some(Comparison::run(destination, scope, desired, approval).await)
}

async fn save_inventory(reconcile: &mut Reconcile<'_>, destination: &Destination) {
    if let Err(error) = destination.applier.save().await {
        let conditions = &mut reconcile.conditions;
        conditions.add_problems(ConditionKind::SyncError, &[error.problem()]);
        reconcile.requeue.after_failure();
    }
    if let Some(warning) = destination.applier.take_inventory_warning() {
        reconcile.warn("InventoryRewritten", warning);
    }
}

async fn delete_records_of_adopted_data(
    reconcile: &mut Reconcile<'_>,
    destination: &Destination,
    scope: &AppScope,
) {
    let shared = &reconcile.worker.shared;
    let result = shared
        .retained
        .drop_adopted(
            &shared.hub,
            &shared.namespace,
            &scope.server,
            &destination.applier,
        )
        .await;
    if let Err(error) = result {
        warn!(
            app = %reconcile.worker.key,
            %error,
            "cannot delete the record of an object that is no longer retained"
        );
        reconcile.requeue.after_failure();
    }
}

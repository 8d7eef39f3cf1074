//! One look at an Application: repair, compare, decide, act and report.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures::{FutureExt, future::join};
use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{ObjectId, Problem, code};
use tandem_service::events::{self, Event};
use tandem_sync::repair::{FIRST_COMMIT_TIMEOUT, may_be_half_synced};
use tenant_model::{
    application::{
        APPROVED, Application, finalizers,
        status::{
            self, Cause, ConditionKind, Explanation, Failure, Phase, Rendered, Topic, WaitStep,
        },
    },
    cluster::Error::{NotRegistered, Unavailable},
    rules::{admit, settings::Settings},
};
use tenant_state::{
    desired::Desired,
    scope::{Error, Scope},
    undeclared,
};
use tokio::time::timeout_at;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use super::{
    deletion, hooks, ledger::Notice, limiter::Permit, prune::Approval, report, site::Site,
    survey::Survey, worker::Worker,
};

const ORPHANS_NAMED: usize = 10;

impl Worker {
    /// Brings the status in memory up to date. Gives the project's name, and whether the sources
    /// are being read.
    pub async fn look(&mut self) -> (String, bool) {
        self.take_request();
        let scope = Box::pin(self.scope()).await;
        match &scope {
            Ok(scope) => self.work(scope).await,
            Err(Error::Invalid(problems)) => Box::pin(self.stand_still(problems, false)).await,
            Err(Error::Cluster(NotRegistered(problem))) => {
                Box::pin(self.stand_still(std::slice::from_ref(problem), true)).await
            }
            Err(Error::Cluster(Unavailable(problem))) => {
                if self.latest.read_at().is_none() {
                    self.post_idle();
                }
                self.stall(problem);
            }
        }
        std::mem::take(&mut self.notes).publish(&mut self.status, status::now());
        (self.app.project().into(), scope.is_ok())
    }

    /// A refusal that is new, or that would fail a sync, must not come from an outdated project.
    async fn scope(&self) -> Result<Scope, Error> {
        let shared = &self.shared;
        let look_up = || {
            Scope::of(
                &self.app,
                &shared.store,
                &shared.clusters,
                &shared.namespace,
            )
        };
        let scope = look_up();
        let project = self.app.project();
        let is_reported = self
            .status
            .conditions
            .iter()
            .any(|it| it.kind == ConditionKind::InvalidSpecError);
        if !matches!(scope, Err(Error::Invalid(_)))
            || (is_reported && !self.is_running())
            || project.is_empty()
        {
            return scope;
        }
        shared.store.catch_up(project).await;
        look_up()
    }

    /// An Application that is invalid or not permitted writes nothing, repairs nothing and deletes
    /// nothing.
    async fn stand_still(&mut self, problems: &[Problem], has_no_cluster: bool) {
        self.post_idle();
        self.notes.add(ConditionKind::InvalidSpecError, problems);
        report::blind(&mut self.status, status::now());
        let site = self.site.clone();
        self.refuse(site.as_deref(), problems).await;
        self.census = None;
        if !self.app.is_terminating()
            || self.is_running()
            || !self.finalizers.iter().any(|it| finalizers::is_ours(it))
        {
            return;
        }
        let never_synced = self.status.history.is_empty() && self.status.resources.is_empty();
        let is_empty = site.as_ref().map_or(never_synced, |site| {
            site.applier.select(|_| Some(())).is_empty()
        });
        if is_empty || has_no_cluster {
            return self.let_go(None).await;
        }
        if let (Ok(settings), Ok(_)) = (
            Settings::of(&self.app),
            self.shared.store.project(self.app.project()),
        ) {
            let deadline =
                deletion::rights_deadline(&self.app, &settings, self.shared.wait_timeout);
            if deadline <= Timestamp::now() {
                self.warn_of_objects_left("its project no longer permits it");
                return self.let_go(None).await;
            }
            self.look_at_time(deadline);
        }
        let message = "its objects cannot be deleted until the spec is valid and permitted; to leave them, \
         remove the finalizers";
        self.notes
            .say(ConditionKind::DeletionError, message.to_owned());
    }

    /// An Application whose cluster or inventory is out of reach for now keeps everything as it is.
    fn stall(&mut self, problem: &Problem) {
        self.notes.add(
            ConditionKind::ComparisonError,
            std::slice::from_ref(problem),
        );
        report::blind(&mut self.status, status::now());
        self.look_soon();
        let what = format!("this to be mended: {problem}");
        let limit = self.shared.wait_timeout;
        let Some(state) = self
            .status
            .operation_state
            .as_mut()
            .filter(|state| !state.phase.has_ended())
        else {
            return;
        };
        if state.phase == Phase::Running {
            let Err(failure) = state.wait_for(WaitStep::Cluster, &what, limit, status::now())
            else {
                return;
            };
            state.fail(Failure {
                cause: Cause::Unavailable,
                ..failure
            });
        }
        state.conclude(status::now());
        let mut state = state.clone();
        self.record_operation(&mut state);
        self.status.operation_state = Some(state);
    }

    async fn work(&mut self, scope: &Scope) {
        let due = self.latest.follow(scope, &scope.settings.spec.from, &[]);
        self.look_at(due);
        let hold = self.status.hold.take();
        self.status.hold = self.review_hold(hold);
        if self.status.hold.is_none() && !self.is_running() {
            self.held_back = None;
        }
        self.post(scope);
        let Some(site) = self.open(scope).await else {
            return;
        };
        if std::mem::take(&mut self.look_again) {
            site.look_again();
        }
        // An unreachable cluster makes this wait, and must not cost the others a turn.
        let running = self
            .pinned
            .as_ref()
            .and_then(|pinned| pinned.current())
            .cloned();
        self.follow_objects(&site, scope, running.as_ref()).await;
        let _turn = self.wait_for_a_turn(&site, scope).await;
        // Boxed, so that the workers who wait for a turn do not hold the room for it.
        Box::pin(self.act(&site, scope)).await;
    }

    /// Goes on repairing meanwhile, because the queue is long while many Applications sync.
    async fn wait_for_a_turn(&mut self, site: &Site, scope: &Scope) -> Permit {
        let shared = self.shared.clone();
        let lane = scope.project.name();
        let waiting = CancellationToken::new();
        // It moves up in the queue during a repair too, so that one that hangs holds up nobody
        // behind it.
        let turn = shared
            .reconciles
            .acquire(lane, &scope.server)
            .inspect(|_| waiting.cancel());
        let repairs = async {
            while let Some(early) = waiting
                .run_until_cancelled(shared.repairs.acquire(lane, &scope.server))
                .await
            {
                if self.is_still(scope) {
                    Box::pin(self.heal(site, scope)).await;
                }
                drop(early);
                let due = self
                    .healer
                    .next_look()
                    .unwrap_or_else(|| Instant::now() + shared.poll);
                waiting
                    .run_until_cancelled(timeout_at(due.into(), site.applier.changes()))
                    .await;
            }
        };
        join(turn, repairs).await.0
    }

    /// Whether the Application and its project are as they were when the look began.
    fn is_still(&self, scope: &Scope) -> bool {
        let store = &self.shared.store;
        let is_same =
            |app: Arc<Application>| app.raw_spec() == self.app.raw_spec() && !app.is_terminating();
        store.application(&self.key).is_some_and(is_same)
            && store
                .project(scope.project.name())
                .is_ok_and(|project| Arc::ptr_eq(&project, &scope.project))
    }

    async fn act(&mut self, site: &Site, scope: &Scope) {
        if !self.is_running() && self.status.deletion_state.is_none() {
            hooks::sweep(site, false).await;
        }
        if self.app.is_terminating() {
            self.drive(site, scope).await;
            if !self.is_running()
                && self
                    .finalizers
                    .iter()
                    .any(|finalizer| finalizers::is_ours(finalizer))
            {
                self.delete(site, scope).await;
            }
        } else {
            self.status.deletion_state = None;
            self.converge(site, scope).await;
        }
        if let Err(error) = site.applier.save().await {
            self.notes.add(ConditionKind::SyncError, &[error.problem()]);
            self.look_soon();
        }
        if let Some(warning) = site.applier.take_inventory_warning() {
            warn!(app = %self.key, "{warning}");
            self.shared.events.publish(Event::warning(
                events::reference(&self.app),
                "InventoryRewritten",
                warning,
            ));
        }
        self.post(scope);
    }

    async fn converge(&mut self, site: &Site, scope: &Scope) {
        if self.heal(site, scope).await {
            self.notes
                .add(ConditionKind::SyncError, &self.healer.failures());
            self.notes
                .add(ConditionKind::FightWarning, &self.healer.fights());
        }
        let mut survey = self.survey(site, scope).await;
        if let Some(survey) = survey.as_ref().filter(|_| !self.is_running()) {
            self.hold_deletions(site, survey);
            self.prune_approved(survey);
            self.automate(site, scope, survey);
        }
        if self.is_running() {
            self.drive(site, scope).await;
            survey = self.survey(site, scope).await;
        }
        if self.latest.outcome().is_some() && !self.is_running() {
            self.catching_up = None;
        }
        self.report(site, scope, survey.as_ref());
        self.warn_of_orphans(scope).await;
        let shared = &self.shared;
        if let Err(error) = shared
            .retained
            .drop_adopted(&shared.hub, &shared.namespace, &scope.server, &site.applier)
            .await
        {
            warn!(app = %self.key, %error, "cannot delete the record of an object that is no longer retained");
            self.look_soon();
        }
    }

    /// The site for the Application's present cluster and account.
    async fn open(&mut self, scope: &Scope) -> Option<Arc<Site>> {
        let is_outdated = |site: &mut Arc<Site>| {
            site.origin != scope.origin() || site.applier.cluster().key() != scope.cluster.key()
        };
        // Objects on a cluster that the Application has left stay there, and that inventory is left
        // to the sweep.
        if let Some(old) = self
            .site
            .take_if(is_outdated)
            .filter(|old| old.origin.server == scope.server)
        {
            old.applier.save().await.unwrap_or_else(
                |error| warn!(app = %self.key, %error, "cannot close the inventory"),
            );
        }
        if self.site.is_none() {
            match Site::open(&self.shared, &self.app, &self.owner, scope).await {
                Ok(site) => self.site = Some(Arc::new(site)),
                Err(error) => self.stall(&error.problem()),
            }
        }
        self.site.clone()
    }

    /// Watches the latest objects, and those of an operation that is `running`.
    pub async fn follow_objects(&self, site: &Site, scope: &Scope, running: Option<&Arc<Desired>>) {
        let latest = self.latest.last_good();
        let resources = latest
            .into_iter()
            .flat_map(|latest| latest.declaration.resources());
        let wanted: Vec<_> = running
            .into_iter()
            .flat_map(|running| &running.declaration.items)
            .chain(resources)
            .collect();
        let enforced = running.or(latest.filter(|_| self.status.hold.is_none()));
        site.follow(scope, &wanted, enforced.map(Arc::as_ref)).await;
    }

    fn post(&self, scope: &Scope) {
        let running = self.pinned.as_ref().and_then(|pinned| pinned.current());
        let latest = self.latest.current().filter(|_| !self.app.is_terminating());
        let is_admitted = |desired: &&Arc<Desired>| {
            admit::objects(&desired.declaration, scope.bounds(), &Default::default()).is_empty()
        };
        let notice = Notice {
            read_at: self.latest.read_at(),
            desired: latest.filter(is_admitted).cloned(),
            last_good: self.latest.last_good().cloned(),
            pinned: self.status.hold.is_some()
                || running
                    .zip(latest)
                    .is_some_and(|(running, latest)| running.at != latest.at),
            leaving: self.app.is_terminating(),
            rivals: self.rivals.clone(),
            ..Notice::of(scope)
        };
        self.shared.ledger.post(&self.owner, &self.wake, notice);
    }

    fn post_idle(&self) {
        self.shared
            .ledger
            .post(&self.owner, &self.wake, Notice::of_idle());
    }

    /// Repairs drift, and tells whether self-heal is in force.
    async fn heal(&mut self, site: &Site, scope: &Scope) -> bool {
        let gate = scope
            .project
            .gate(&self.key.name, scope.place(), false, Timestamp::now());
        gate.next_edge
            .into_iter()
            .for_each(|edge| self.look_at_time(edge));
        let is_asked_for = scope
            .settings
            .automated()
            .is_some_and(|policy| policy.self_heal);
        if !is_asked_for || gate.closed.is_some() || self.app.is_terminating() {
            return false;
        }
        // What was removed from Git and not pruned is no longer enforced.
        let declared = self
            .latest
            .last_good()
            .filter(|_| self.status.hold.is_none())
            .cloned();
        let status = &self.status;
        let wanted = |id: &ObjectId| match &declared {
            Some(desired) => desired.declaration.declares(id),
            None => status.hold.is_some() || !report::is_surplus(status, id),
        };
        // An engine that died during a sync has left changes that the inventory lacks, and a repair
        // would undo them.
        let is_awaited =
            |since: Instant| since.elapsed() < FIRST_COMMIT_TIMEOUT || self.latest.has_news();
        let is_unread = self.latest.outcome().is_none() && self.catching_up.is_some_and(is_awaited);
        let latest = declared.as_ref().filter(|_| self.catching_up.is_some());
        let latest: Option<HashMap<_, _>> = latest.map(|it| {
            it.declaration
                .resources()
                .map(|item| (&item.target.id, &*item.target))
                .collect()
        });
        let postponed = AtomicBool::new(false);
        let is_due = |id: &ObjectId| {
            let has_changed = latest
                .as_ref()
                .zip(site.applier.enforced(id))
                .is_some_and(|(new, old)| may_be_half_synced(&old, new.get(id).copied()));
            postponed.fetch_or(is_unread || has_changed, Ordering::Relaxed);
            !is_unread && !has_changed
        };
        for (target, drift) in self
            .healer
            .heal(site, scope, |id| wanted(id) && is_due(id))
            .await
        {
            info!(app = %self.key, object = %target.id, %drift, "reverted drift");
            let event = Event::warning(
                events::reference(&self.app),
                "DriftReverted",
                format!("{}: {drift}", target.id),
            );
            self.shared
                .events
                .publish(event.related(events::reference(&target.object())));
            self.metrics.repaired();
        }
        self.look_at(self.healer.next_look());
        self.look_at(
            postponed
                .into_inner()
                .then(|| Instant::now() + Duration::from_secs(1)),
        );
        true
    }

    async fn survey(&mut self, site: &Site, scope: &Scope) -> Option<Survey> {
        let desired = self.latest.current()?.clone();
        let objects = desired.declaration.yielded();
        self.status.rendered = Some(Rendered::after(
            self.status.rendered.as_ref(),
            &desired.goal,
            objects,
        ));
        site.find_untracked(scope, &desired.declaration, &self.status)
            .await;
        // An operation may be at another revision, and then its deletions are the ones that count.
        let app = self.app.clone();
        let mut approval = Approval::default();
        if !self.is_running() {
            undeclared::record_removals(&site.applier, &desired);
            approval.id = app
                .annotation(APPROVED)
                .filter(|_| self.status.hold.is_none())
                .unwrap_or_default();
        }
        let survey = Survey::take(site, scope, &desired, approval).await;
        // No watch tells when root gives a name up.
        if !std::mem::take(&mut self.polled)
            || survey.refusals.iter().all(|refusal| {
                refusal.code != code::ROOT_CLAIM && refusal.code != code::OTHER_OWNER
            })
        {
            return Some(survey);
        }
        site.look_again_at_conflicts();
        site.refresh_claims(scope, &desired).await.ok();
        Some(Survey::take(site, scope, &desired, approval).await)
    }

    fn report(&mut self, site: &Site, scope: &Scope, survey: Option<&Survey>) {
        let spec = &scope.settings.spec;
        let now = status::now();
        match (survey, self.latest.outcome()) {
            (Some(survey), _) => {
                report::compared(
                    &mut self.status,
                    site,
                    spec,
                    scope.settings.options,
                    survey,
                    now,
                );
                let unknowns = survey.unknowns();
                let declaration = &survey.desired.declaration;
                self.notes.add(ConditionKind::ComparisonError, &unknowns);
                for (kind, problems) in [
                    (ConditionKind::SyncError, &survey.refusals),
                    (ConditionKind::SharedResourceWarning, &survey.conflicts()),
                ] {
                    if !problems.is_empty() {
                        self.notes.say(kind, survey.explain(problems));
                    }
                }
                self.notes
                    .add(ConditionKind::RepeatedResourceWarning, &declaration.repeats);
                self.notes.add(
                    ConditionKind::ExcludedResourceWarning,
                    &declaration.exclusion_warnings(),
                );
                self.rivals = survey.rivals().map(|(_, owner)| owner.clone()).collect();
                if survey.refusals.is_empty() {
                    deletion::hold_for_hooks(&mut self.finalizers, declaration);
                }
                if !self.is_running() {
                    let was_held = self.status.hold.is_some();
                    self.status
                        .note_comparison(!survey.findings(site, &scope.settings).unapplied);
                    // What Git no longer declares may be in use by the revision that was rolled
                    // back to.
                    self.status.held_deletions = survey
                        .prune_candidates
                        .request
                        .clone()
                        .filter(|_| !was_held)
                        .map(Into::into);
                    if was_held && self.status.hold.is_none() {
                        self.wake.notify_one();
                    }
                }
                if !unknowns.is_empty() {
                    self.look_soon();
                }
            }
            (None, Some(Err(problems))) => {
                self.notes.add(ConditionKind::ComparisonError, problems);
                report::uncompared(&mut self.status, site, spec, now);
                self.status.held_deletions = None;
            }
            // The first reading is under way, and until it ends the last comparison stands.
            (None, _) => self.notes.carry_over(&self.status, |condition| {
                condition.kind != ConditionKind::InvalidSpecError
            }),
        }
        self.report_failure(scope);
        self.warn_of_held_deletions(scope);
        self.notes.add_remarks(site);
        let settings = [
            scope.project.notices(),
            self.shared.delivery.notifications.faults(&self.app),
        ]
        .concat();
        self.notes.add(ConditionKind::SettingWarning, &settings);
    }

    /// An Application that nobody prunes has its held deletions in the status, and needs no
    /// warning.
    fn warn_of_held_deletions(&mut self, scope: &Scope) {
        let prunes = scope
            .settings
            .spec
            .sync_policy
            .automated
            .is_some_and(|policy| policy.prune)
            || self
                .status
                .operation_state
                .as_ref()
                .is_some_and(|state| state.operation.sync.prune);
        if let Some(held) = self.status.held_deletions.as_ref().filter(|_| prunes) {
            let message = format!(
                "waiting for {}",
                held.summary(&self.key.short(&self.shared.namespace))
            );
            self.notes.say(ConditionKind::SyncHeldWarning, message);
        }
    }

    /// A sync that has failed gets a condition. It lasts through retries and later syncs until one
    /// ends in another way, or, where no sync follows by itself, until the manifests or settings
    /// change.
    fn report_failure(&mut self, scope: &Scope) {
        let Some(state) = &mut self.status.operation_state else {
            return;
        };
        let worst = if state.operation.initiated_by.automated {
            Cause::Refused
        } else {
            Cause::Permanent
        };
        if state.failure.is_some() && scope.settings.automated().is_none() {
            let Some((latest, goal)) = self.latest.last_good().zip(state.goal.as_ref()) else {
                return;
            };
            let manifests = || latest.declaration.public_digest(|_| true);
            if *goal == latest.goal {
                state.failed_manifests.get_or_insert_with(manifests);
            } else if goal.settings != latest.goal.settings
                || state.failed_manifests != Some(manifests())
            {
                return;
            }
        }
        match state.failure.as_ref().zip(state.explain_failure()) {
            Some((failure, why)) if failure.cause <= worst && state.goal.is_some() => {
                let revisions = state.sync_result.at.list().join(", ");
                let opening = Explanation::from(format!("Failed sync attempt to {revisions}"));
                self.notes.say_about(
                    ConditionKind::SyncError,
                    Topic::FailedSync,
                    opening.followed_by(": ", why),
                );
            }
            Some((failure, _)) if failure.cause != Cause::Overtaken => {}
            None if state.phase.has_ended() => {}
            _ => self.notes.carry_over(&self.status, |condition| {
                condition.about == Some(Topic::FailedSync)
            }),
        }
    }

    async fn warn_of_orphans(&mut self, scope: &Scope) {
        if !scope.project.warns_of_orphans() || scope.namespace().is_empty() {
            return self.census = None;
        }
        let census = self.shared.censuses.of(&scope.cluster, scope.namespace());
        let changes = census.changes();
        let objects = census.objects();
        self.census = Some((census, changes));
        let Some(objects) = objects else {
            return self.notes.carry_over(&self.status, |condition| {
                condition.kind == ConditionKind::OrphanedResourceWarning
            });
        };
        let mut orphans = Vec::new();
        for (id, owner) in objects
            .into_iter()
            .filter(|(id, _)| !scope.project.exempts_orphan(id))
        {
            let is_declared = self
                .latest
                .last_good()
                .is_some_and(|latest| latest.declaration.declares(&id));
            let is_managed = match &owner {
                Some(owner) => !self.shared.is_gone(owner).await,
                None => false,
            };
            orphans.extend((!is_declared && !is_managed).then(|| id.to_string()));
        }
        if !orphans.is_empty() {
            let count = orphans.len();
            let named = orphans[..orphans.len().min(ORPHANS_NAMED)].join(", ");
            let more = if count > ORPHANS_NAMED {
                " and more"
            } else {
                ""
            };
            let message = format!("Application has {count} orphaned resources: {named}{more}");
            self.notes
                .say(ConditionKind::OrphanedResourceWarning, message);
        }
    }
}

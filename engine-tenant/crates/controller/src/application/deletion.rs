//! Deleting an Application: its PreDelete hooks, its objects if a finalizer asks for that, and its
//! PostDelete hooks.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{Object, ObjectId, ownership::CASCADE};
use tandem_prune::{Reason, Verdict};
use tandem_service::events::{self, Event};
use tandem_sync::{
    Error,
    applier::{PruneCandidate, PrunePurpose},
};
use tenant_model::{
    application::{
        AppKey, Application,
        finalizers::{HOOKS, is_ours},
        operation::Operation,
        overview::OperationKind,
        spec::Retry,
        status::{
            self, Cause, ConditionKind, Failure, OperationState, Phase, Position, Stage, SyncPhase,
            WaitStep,
        },
    },
    applicationset::{self, ApplicationSet},
    metadata::Metadata,
    rules::{
        self,
        admit::{self, Declaration},
        directives::Role,
        options::{Cascade, Options},
        order,
        progress::after,
        rename,
        settings::Settings,
    },
};
use tenant_state::{desired::Desired, retained, retained::Record, scope::Scope};
use tracing::warn;

use super::{
    attempt::HANDOVER,
    loader::Loader,
    operation::{approval, new_id},
    prune::Candidates,
    run::{Flow, Halt, Run},
    site::Site,
    worker::Worker,
};

/// How often a deletion that waits for a rename looks at the other Applications and sets.
const RENAME_PAUSE: Duration = Duration::from_secs(2);
const RIGHTS_WAIT: Duration = Duration::from_secs(30);

/// When a deletion stops waiting for rights that have been taken away, and leaves those objects.
/// The commit that removes an Application often removes its namespace from the project, or its
/// account's binding, for good.
pub fn rights_deadline(app: &Object, settings: &Settings, wait_timeout: Duration) -> Timestamp {
    let start = app.deleted_at().unwrap_or_default();
    after(
        start,
        settings
            .wait_timeout
            .unwrap_or(wait_timeout)
            .min(RIGHTS_WAIT),
    )
}

fn has_hook(declaration: &Declaration, phase: SyncPhase) -> bool {
    declaration.items.iter().any(
        |item| matches!(&item.directives.role, Role::Hook(phases, _) if phases.contains(&phase)),
    )
}

/// Keeps a finalizer for each sort of deletion hook that is declared, and for no other.
pub fn hold_for_hooks(finalizers: &mut Vec<String>, declaration: &Declaration) {
    for (phase, name) in HOOKS {
        if !has_hook(declaration, phase) {
            finalizers.retain(|finalizer| !finalizer.starts_with(name));
        } else if !finalizers.iter().any(|finalizer| finalizer == name) {
            finalizers.push(name.into());
        }
    }
}

impl Worker {
    /// Carries the deletion as far as it goes now. It retries each failure; removing a finalizer by
    /// hand skips its part.
    pub async fn delete(&mut self, site: &Site, scope: &Scope) {
        let start = || {
            let operation = Operation {
                retry: Some(Retry {
                    limit: -1,
                    ..Retry::default()
                }),
                ..Operation::default()
            };
            OperationState::start(operation, new_id(), status::now())
        };
        Box::pin(site.find_untracked(scope, &Declaration::default(), &self.status)).await;
        let kept = self
            .status
            .deletion_state
            .take()
            .filter(|state| !matches!(state.phase, Phase::Failed | Phase::Error));
        let mut state = kept.unwrap_or_else(start);
        while !state.phase.has_ended() {
            let flow = if state.step.is_some_and(|step| step.stage == Stage::Cleanup) {
                Ok(self
                    .end_attempt(
                        Some((site, Some(scope))),
                        &mut state,
                        OperationKind::Deletion,
                    )
                    .await)
            } else {
                Box::pin(self.dismantle(site, scope, &mut state)).await
            };
            match flow {
                Ok(Flow::Done) => state.step = Some(Position::start_of(Stage::Cleanup)),
                Ok(flow) => {
                    self.follow_flow(flow);
                    break;
                }
                Err(failure) => {
                    state.fail(Failure {
                        cause: Cause::Rejected,
                        ..failure
                    });
                    state.step = Some(Position::start_of(Stage::Cleanup));
                }
            }
        }
        if let Some(failure) = &state.failure {
            self.notes
                .say(ConditionKind::DeletionError, failure.explanation());
        }
        if state.phase == Phase::Succeeded {
            state.message = "deleted".into();
            self.let_go(Some(site)).await;
        }
        self.status.deletion_state = Some(state);
    }

    /// Lets the Application go. With a `site`, it first records the data that is left and deletes
    /// the inventory. Without, the sweep does that afterwards.
    pub async fn let_go(&mut self, site: Option<&Site>) {
        if let Some(site) = site
            && let Err(error) = Box::pin(self.close_inventory(site)).await
        {
            self.look_soon();
            return self
                .notes
                .add(ConditionKind::DeletionError, &[error.problem()]);
        }
        self.finalizers.retain(|finalizer| !is_ours(finalizer));
    }

    /// The Application is about to go, and its conditions with it.
    pub fn warn_of_objects_left(&self, cause: &str) {
        let message = format!(
            "it leaves objects behind, since {cause}; `app retained` lists the data among them"
        );
        warn!(app = %self.key, "{message}");
        self.shared.events.publish(Event::warning(
            events::reference(&self.app),
            "ObjectsLeft",
            message,
        ));
    }

    async fn close_inventory(&self, site: &Site) -> Result<(), Error> {
        let mut records = retained::data_of(&site.applier, true, &self.key, &site.origin).await;
        records.extend(
            retained::claims_of_stateful_sets(&site.applier, &self.key, &site.origin).await?,
        );
        Record::store(&records, &self.shared.hub, &self.shared.namespace).await?;
        site.applier.discard().await
    }

    async fn dismantle(
        &mut self,
        site: &Site,
        scope: &Scope,
        state: &mut OperationState,
    ) -> Result<Flow, Failure> {
        let holds = |name: &str| self.finalizers.iter().any(|finalizer| finalizer == name);
        let phases: Vec<_> = HOOKS
            .iter()
            .filter(|(_, name)| holds(name))
            .map(|(phase, _)| *phase)
            .collect();
        let cascade = self
            .finalizers
            .iter()
            .find_map(|finalizer| finalizer.strip_prefix(CASCADE))
            .map(|way| match way {
                "/background" => Cascade::Background,
                _ => Cascade::Foreground,
            });
        if let Some(at) = state.retry_at.clone() {
            let is_new = self
                .latest
                .current()
                .is_some_and(|latest| state.goal.as_ref().is_some_and(|goal| *goal != latest.goal));
            if Timestamp::now() < at.0 && !is_new {
                return Ok(Flow::Until(at.0));
            }
            let mut done = std::mem::take(&mut state.sync_result.resources);
            done.retain(|result| {
                result.hook_type.is_some() && result.hook_phase == Phase::Succeeded
            });
            state.retry();
            state.sync_result.resources = done;
            site.look_again();
        }
        state.goal = self.latest.current().map(|latest| latest.goal.clone());
        let desired = if phases.is_empty() {
            None
        } else {
            self.hook_source(scope)?
        };
        let mut declaration = Declaration::default();
        if let Some(desired) = &desired {
            let is_due = |role: &Role| matches!(role, Role::Hook(own, _) if own.iter().any(|phase| phases.contains(phase)));
            declaration.items = desired
                .declaration
                .items
                .iter()
                .filter(|item| is_due(&item.directives.role))
                .cloned()
                .collect();
            declaration.forgeries = desired.declaration.forgeries.clone();
            state.sync_result.at = desired.at.clone();
            site.refresh_claims(scope, desired)
                .await
                .map_err(|error| Failure::new(Cause::Unavailable, &[error.problem()]))?;
            self.follow_objects(site, scope, Some(desired)).await;
        }
        let refusals = admit::objects(&declaration, scope.bounds(), &site.claims());
        if !refusals.is_empty() {
            return Err(Failure::new(Cause::Refused, &refusals));
        }
        let mut blocked = Vec::new();
        let mut held = None;
        let mut forbidden = Vec::new();
        let mut run = Run {
            shared: &self.shared,
            site,
            scope,
            declared: &declaration.items,
            options: Options {
                cascade: cascade.unwrap_or_default(),
                ..scope.settings.options
            },
            stored: self.stored_step(state, OperationKind::Deletion),
            approval: approval(&self.app, self.app.deleted_at()),
            held: &mut held,
            stop: None,
            blocked: &mut blocked,
            now: status::now(),
            state,
        };
        let flow = match desired {
            None if !phases.is_empty() => run.await_sources(),
            _ => {
                run.dismantle(&phases, cascade.map(|_| &*self.app), &mut forbidden)
                    .await
            }
        };
        self.notes.add(ConditionKind::DeletionError, &blocked);
        self.status.held_deletions = held;
        if let (Ok(Flow::Done), Some(id)) = (&flow, forbidden.first()) {
            self.warn_of_objects_left(&format!("its deploy account may not read {id}"));
        }
        flow
    }

    /// The sources of the deletion hooks: the present ones, or else those last synced, since the
    /// commit that deletes an Application often deletes its folder too.
    fn hook_source(&mut self, scope: &Scope) -> Result<Option<Arc<Desired>>, Failure> {
        let mut outcome = self.latest.outcome().cloned();
        let last = self.status.history.last().cloned();
        if let (Some(Err(_)), Some(last)) = (&outcome, last) {
            let pinned = self.pinned.get_or_insert_with(|| {
                Box::new(Loader::new(
                    &self.shared,
                    &self.owner,
                    &self.wake,
                    Instant::now(),
                ))
            });
            let due = pinned.follow(scope, &last.from, last.at.list());
            outcome = pinned.outcome().cloned();
            self.look_at(due);
        }
        outcome
            .transpose()
            .map_err(|problems| Failure::new(Cause::Rejected, &problems))
    }
}

impl Run<'_> {
    /// `cascade` is the Application if its objects are to go. `forbidden` gets those that stay for
    /// lack of rights.
    async fn dismantle(
        &mut self,
        phases: &[SyncPhase],
        cascade: Option<&Application>,
        forbidden: &mut Vec<ObjectId>,
    ) -> Result<Flow, Failure> {
        let results = self.state.sync_result.resources.iter();
        let mut spared: Vec<_> = results
            .filter(|it| it.hook_type.is_some())
            .map(|it| it.id.clone())
            .collect();
        // It may be one of its own objects.
        spared.extend(cascade.map(|app| app.id()));
        let deadline =
            cascade.map(|app| rights_deadline(app, &self.scope.settings, self.shared.wait_timeout));
        if deadline.is_some_and(|deadline| deadline <= self.now) {
            let judgement = self
                .pruning(Candidates::AllBut(&spared))
                .judge(PrunePurpose::Report)
                .await;
            let is_forbidden = |it: &PruneCandidate| {
                it.error
                    .as_ref()
                    .is_some_and(|error| error.status() == Some(403))
            };
            forbidden.extend(
                judgement
                    .candidates
                    .into_iter()
                    .filter(is_forbidden)
                    .map(|it| it.entry.id),
            );
            spared.extend(forbidden.iter().cloned());
        }
        let candidates = Candidates::AllBut(&spared);
        let mut removals = Vec::new();
        if let Some(app) = cascade {
            let judgement = self.pruning(candidates).judge(PrunePurpose::Report).await;
            *self.held = judgement.request.clone().map(Into::into);
            let is_permitted =
                |it: &&PruneCandidate| self.scope.bounds().permits(&it.entry.id).is_ok();
            let permitted = judgement.candidates.iter().filter(is_permitted);
            let unread: Vec<_> = permitted
                .filter_map(|it| Some(it.error.as_ref()?.problem().on(it.entry.id.clone())))
                .collect();
            if !unread.is_empty() {
                return self.halt(WaitStep::Checks, Halt::Blocked(unread));
            }
            removals.extend(
                judgement
                    .candidates
                    .iter()
                    .filter_map(|candidate| rules::prune::removal(candidate, self.options)),
            );
            if let Some(pause) = self.before_deleting(None, &removals, &judgement) {
                return self.pause(pause);
            }
            if self.state.step.is_none() {
                match Box::pin(self.rename_wait(app, &judgement.candidates)).await {
                    Ok(None) => {}
                    Ok(Some(wait)) => return self.wait_for_rename(wait),
                    Err(error) => {
                        return self.halt(WaitStep::Checks, Halt::Blocked(vec![error.problem()]));
                    }
                }
            }
        }
        let mut steps = order::deletion(self.declared, &removals);
        steps.retain(|position, _| {
            position.stage == Stage::Delete || phases.contains(&position.stage.into())
        });
        self.advance(&steps, candidates).await
    }

    /// The wait that an Application with data or children has yet to sit out.
    async fn rename_wait(
        &self,
        app: &Application,
        candidates: &[PruneCandidate],
    ) -> Result<Option<rename::Wait>, Error> {
        let shared = self.shared;
        let site = self.site;
        let claims =
            retained::claims_of_stateful_sets(&site.applier, &AppKey::of(app), &site.origin)
                .await?;
        let is_worth_a_wait = |it: &PruneCandidate| match &it.verdict {
            Verdict::Delete(_) => it.entry.id.is_application_or_set(),
            Verdict::Retain(Reason::DeclaredBy(_)) => false,
            Verdict::Retain(Reason::Data(_)) => true,
            _ => it.entry.id.is_volume() || it.entry.id.is_namespace(),
        };
        if claims.is_empty() && !candidates.iter().any(is_worth_a_wait) {
            return Ok(None);
        }
        let sets = match shared
            .hub
            .list(&applicationset::kind(), app.namespace(), "")
            .await
        {
            // The engine may serve a namespace's Applications with no right to its sets, and then
            // runs none there.
            Err(error) if matches!(error.status(), Some(403 | 404)) => Vec::new(),
            listed => listed?.into_iter().map(ApplicationSet::new).collect(),
        };
        let long = self
            .scope
            .settings
            .wait_timeout
            .unwrap_or(shared.wait_timeout);
        let is_over = |wait: &rename::Wait| {
            self.state
                .wait
                .as_ref()
                .is_some_and(|last| last.step == wait.step && last.deadline.0 <= self.now)
        };
        Ok(
            rename::wait(app, &shared.store.applications(), &sets, HANDOVER, long)
                .filter(|wait| !is_over(wait)),
        )
    }

    fn wait_for_rename(&mut self, wait: rename::Wait) -> Result<Flow, Failure> {
        let deadline = self
            .state
            .wait_for(wait.step, &wait.what, wait.limit, self.now)
            .unwrap_or(self.now);
        Ok(Flow::Until(deadline.min(after(self.now, RENAME_PAUSE))))
    }
}

//! The life of a sync operation: who starts it, what it syncs, what stops it, and what it leaves in
//! the status.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tandem_manifest::{Object, Problem};
use tenant_model::{
    application::{
        APPROVED, Application, DELETION_APPROVED,
        operation::{Initiator, Operation, SyncRequest},
        overview::OperationKind,
        spec::Revisions,
        status::{
            self, Cause, ConditionKind, Failure, Goal, Hold, OperationState, Phase, Position,
            Stage, SyncedHooks, Topic, WaitStep,
        },
    },
    rules::{
        admit,
        automation::{self, Decision},
        progress::after,
        retry,
    },
};
use tenant_state::{desired::Desired, scope::Scope};

use super::{
    attempt::HANDOVER,
    hooks,
    loader::Loader,
    prune::Approval,
    run::{Flow, Halt, Run},
    scribe::Field,
    site::Site,
    survey::Survey,
    worker::Worker,
};

/// The least time between two automated syncs of one commit.
const AGAIN_PAUSE: Duration = Duration::from_secs(3);
/// That time doubles up to this while each leaves the same work to do.
const LONGEST_AGAIN_PAUSE: Duration = Duration::from_secs(180);
/// How long the end of an operation waits for its hooks to be released. Later looks release what is
/// left.
const TIDY_LIMIT: Duration = Duration::from_secs(20);

fn stopped(cause: Cause, why: &str) -> Failure {
    Failure::explained(cause, why.to_owned().into())
}

impl Worker {
    /// Starts the operation that the Application asks for, or tells the running one that it is no
    /// longer asked for.
    pub fn take_request(&mut self) {
        let asked = self.app.raw_operation().clone();
        if let Some(state) = self
            .status
            .operation_state
            .as_mut()
            .filter(|state| !state.phase.has_ended())
        {
            let is_terminating = self.app.overview().operation.asks_to_terminate(state);
            let failure = match &self.field {
                _ if is_terminating || self.app.is_terminating() => {
                    stopped(Cause::Terminated, "Operation terminated")
                }
                Field::Stored(value) | Field::Unstored(value) if *value == asked => return,
                Field::Unstored(_) if asked.is_null() => return,
                _ if asked.is_null() => stopped(
                    Cause::Terminated,
                    "Operation terminated, as its request was removed",
                ),
                _ => stopped(Cause::Overtaken, "overtaken by a newer operation"),
            };
            if state
                .failure
                .as_ref()
                .is_none_or(|first| first.cause < Cause::Terminated)
            {
                state.phase = Phase::Terminating;
                state.fail(failure);
            }
        } else if self.field == Field::Clear
            && !self.app.is_terminating()
            && let Some(read) = self.app.operation()
        {
            let read = read.cloned().map_err(<[Problem]>::to_vec);
            let state = self.begin(read.clone().unwrap_or_default(), Field::Stored(asked));
            if let Err(problems) = read {
                state.fail(Failure::new(Cause::Permanent, &problems));
            }
            // Whoever asks for a sync means the commit that they have just pushed.
            self.refresh_sources();
        }
    }

    fn begin(&mut self, operation: Operation, field: Field) -> &mut OperationState {
        (self.field, self.pinned) = (field, None);
        self.status.settings_before_dry_run = self
            .status
            .synced_settings()
            .filter(|_| operation.sync.dry_run)
            .cloned();
        self.status.operation_state.insert(OperationState::start(
            operation,
            new_id(),
            status::now(),
        ))
    }

    fn refresh_sources(&mut self) {
        let now = Instant::now();
        self.latest.ask(Some(now));
        self.latest.reread_generated();
        self.fresh_since = Some(now);
        self.look_again = true;
    }

    /// Stores the holds, unless a neighbour may be about to declare some of the objects.
    pub fn hold_deletions(&mut self, site: &Site, survey: &Survey) {
        let desired = &survey.desired;
        let ledger = &self.shared.ledger;
        if survey.prune_candidates.request.is_none() || self.status.hold.is_some() {
            return;
        }
        if desired.resolved_at.elapsed() < HANDOVER
            && ledger
                .laggard(&self.owner, desired.resolved_at, Some(&desired.at))
                .is_some()
        {
            return self.look_at(Some(Instant::now() + Duration::from_secs(1)));
        }
        site.applier.record_holds(&survey.prune_candidates);
    }

    /// Answers an approval with a sync that prunes just what it covers, so that it needs no
    /// automated sync.
    pub fn prune_approved(&mut self, survey: &Survey) {
        if self.app.annotation(APPROVED).is_none()
            || self.field != Field::Clear
            || !survey.prune_candidates.is_complete()
        {
            return;
        }
        self.is_approval_spent = true;
        let resources = survey.approved();
        if !resources.is_empty() && self.status.hold.is_none() {
            let operation = Operation {
                sync: SyncRequest {
                    prune: true,
                    resources,
                    ..SyncRequest::default()
                },
                initiated_by: Initiator {
                    username: "confirm-deletion".into(),
                    automated: false,
                },
                ..Operation::default()
            };
            self.begin(operation.clone(), Field::Unstored(json!(operation)));
            self.fresh_since = None;
        }
    }

    /// Starts an automated sync if one is due, or says why it waits.
    pub fn automate(&mut self, site: &Site, scope: &Scope, survey: &Survey) {
        let goal = &survey.desired.goal;
        let options = scope.settings.options;
        let Some(policy) = scope
            .settings
            .automated()
            .filter(|_| self.field == Field::Clear)
        else {
            return;
        };
        let mut findings = survey.findings(site, &scope.settings);
        let hooks = SyncedHooks::of(goal, &survey.desired.declaration);
        findings.new_hooks =
            automation::has_new_hooks(&hooks, &survey.desired.declaration, &self.status);
        if !findings.new_hooks {
            self.status.synced_hooks = Some(hooks);
        }
        let last = self.status.operation_state.as_ref();
        let labels_namespace = options.create_namespace
            && scope
                .settings
                .spec
                .sync_policy
                .managed_namespace_metadata
                .is_some();
        findings.unapplied |=
            labels_namespace && self.status.synced_settings() != Some(&goal.settings);
        if let Some(why) = survey
            .desired
            .shortfall(&self.status)
            .filter(|_| policy.prune && findings.prunable > 0)
        {
            self.notes.say(
                ConditionKind::SyncHeldWarning,
                format!("automated sync does not prune: {why}"),
            );
            findings.prunable = 0;
        }
        let gate = scope
            .project
            .gate(&self.key.name, scope.place(), false, Timestamp::now());
        let resources =
            match automation::decide(policy, goal, findings, &self.status, gate.closed.as_ref()) {
                Decision::Rest => return self.repeats = 0,
                Decision::RolledBack(why) => {
                    self.notes
                        .say_about(ConditionKind::SyncHeldWarning, Topic::Hold, why);
                    return;
                }
                Decision::WindowClosed(problem) => {
                    self.notes.add(ConditionKind::SyncHeldWarning, &[problem]);
                    return;
                }
                Decision::Blocked(problem) => {
                    return self.notes.add(ConditionKind::SyncError, &[problem]);
                }
                Decision::Sync => Vec::new(),
                Decision::Reapply => survey.pending(site),
            };
        let ended = last
            .filter(|last| last.goal.as_ref() == Some(goal))
            .and_then(|last| last.finished_at.as_ref());
        let pause = AGAIN_PAUSE
            .saturating_mul(1 << self.repeats.min(8))
            .min(LONGEST_AGAIN_PAUSE);
        if let Some(due) = ended
            .map(|ended| after(ended.0, pause))
            .filter(|due| *due > Timestamp::now())
        {
            return self.look_at_time(due);
        }
        self.repeats = if ended.is_some() {
            self.repeats.saturating_add(1)
        } else {
            0
        };
        let operation = Operation {
            sync: SyncRequest {
                at: survey.desired.at.clone(),
                prune: policy.prune,
                resources,
                ..SyncRequest::default()
            },
            initiated_by: Initiator {
                automated: true,
                ..Initiator::default()
            },
            retry: Some(
                scope
                    .settings
                    .spec
                    .sync_policy
                    .retry
                    .clone()
                    .unwrap_or_else(retry::automated_default),
            ),
            info: Vec::new(),
        };
        self.begin(operation.clone(), Field::Unstored(json!(operation)));
        self.fresh_since = None;
    }

    /// Carries the running operation as far as it goes now.
    pub async fn drive(&mut self, site: &Site, scope: &Scope) {
        let Some(mut state) = self
            .status
            .operation_state
            .take_if(|state| !state.phase.has_ended())
        else {
            return;
        };
        let flow = loop {
            if state.step.is_some_and(|step| step.stage == Stage::Cleanup) {
                break self
                    .end_attempt(Some((site, Some(scope))), &mut state, OperationKind::Sync)
                    .await;
            }
            match Box::pin(self.attempt(site, scope, &mut state)).await {
                Ok(Flow::Done) => state.step = Some(Position::start_of(Stage::Cleanup)),
                Ok(flow) => break flow,
                Err(failure) => state.fail(failure),
            }
        };
        self.follow_flow(flow);
        self.record_operation(&mut state);
        if state.phase.has_ended() {
            let request = &state.operation.sync;
            if state.phase == Phase::Succeeded
                && request.runs_hooks()
                && !request.dry_run
                && let Some(synced) = self.pinned.as_ref().and_then(|pinned| pinned.current())
            {
                let goal = state.goal.as_ref().unwrap_or(&synced.goal);
                self.status.synced_hooks = Some(SyncedHooks::of(goal, &synced.declaration));
            }
            if let Some(synced) = self
                .pinned
                .take()
                .as_ref()
                .and_then(|pinned| pinned.last_good())
            {
                self.latest.note_sync(synced);
            }
            let is_by_hand =
                !state.operation.initiated_by.automated && state.phase == Phase::Succeeded;
            if is_by_hand && request.prune && !request.dry_run && !request.is_partial() {
                // A person has accepted what is declared now.
                self.status.rendered = None;
            }
            if state.failure.is_some() {
                site.look_again();
            }
        }
        self.status.operation_state = Some(state);
    }

    /// Notes in the status what an operation has deployed, and how it has ended if it has.
    pub fn record_operation(&mut self, state: &mut OperationState) {
        self.status.note_progress(state);
        if state.phase.has_ended() {
            let limit = self
                .app
                .spec()
                .ok()
                .and_then(|spec| spec.revision_history_limit);
            self.status.remember(state, limit);
            self.settle_hold(state);
        }
    }

    /// Ends the running operation of an Application that may do nothing.
    pub async fn refuse(&mut self, site: Option<&Site>, problems: &[Problem]) {
        let Some(mut state) = self
            .status
            .operation_state
            .take_if(|state| !state.phase.has_ended())
        else {
            return;
        };
        if state.step.is_none_or(|step| step.stage != Stage::Cleanup) {
            state.fail(Failure::new(Cause::Refused, problems));
            state.operation.retry = None;
        }
        let flow = self
            .end_attempt(
                site.map(|site| (site, None)),
                &mut state,
                OperationKind::Sync,
            )
            .await;
        self.follow_flow(flow);
        self.record_operation(&mut state);
        self.status.operation_state = Some(state);
    }

    /// Tidies the attempt's hooks and concludes it. `kind` tells where the status keeps `state`.
    pub async fn end_attempt(
        &self,
        site: Option<(&Site, Option<&Scope>)>,
        state: &mut OperationState,
        kind: OperationKind,
    ) -> Flow {
        let has_hooks = !state.operation.sync.dry_run
            && state
                .sync_result
                .resources
                .iter()
                .any(|it| it.hook_type.is_some());
        if let Some((site, scope)) = site.filter(|_| has_hooks) {
            // Once a hook is gone, only the stored result keeps a restart from running it again.
            if self.stored_step(state, kind) != state.step {
                return Flow::Again;
            }
            if let Err(problem) = hooks::tidy(site, scope, state).await
                && state
                    .wait_for(
                        WaitStep::HookCleanup,
                        &format!("this to be mended: {problem}"),
                        TIDY_LIMIT,
                        status::now(),
                    )
                    .is_ok()
            {
                return Flow::Until(after(Timestamp::now(), AGAIN_PAUSE));
            }
        }
        state.conclude(status::now());
        state
            .retry_at
            .as_ref()
            .map_or(Flow::Again, |at| Flow::Until(at.0))
    }

    /// The step of `state`'s attempt that the stored status shows.
    pub fn stored_step(&self, state: &OperationState, kind: OperationKind) -> Option<Position> {
        self.app.overview().state(kind).step_of(state)
    }

    async fn attempt(
        &mut self,
        site: &Site,
        scope: &Scope,
        state: &mut OperationState,
    ) -> Result<Flow, Failure> {
        let options = scope
            .settings
            .options_for(&state.operation)
            .map_err(|problem| Failure::new(Cause::Permanent, &[problem]))?;
        let has_spec_changed = match &state.goal {
            Some(goal) => goal.settings != scope.settings.digest.to_string(),
            None => state.operation.was_shown_another_spec(&self.app),
        };
        if has_spec_changed {
            return Err(stopped(
                Cause::Overtaken,
                "overtaken by a change to the Application's spec",
            ));
        }
        state.hold = self.review_hold(state.hold.take());
        let overtaker = self.overtaker(scope, state);
        if let Some(at) = state.retry_at.clone() {
            if overtaker.is_some() || Timestamp::now() < at.0 {
                return overtaker.map_or(Ok(Flow::Until(at.0)), Err);
            }
            self.start_retry(site, state);
        }
        let desired = self.subject(scope, state)?;
        let request = &state.operation.sync;
        let manual = !state.operation.initiated_by.automated;
        let gate = (!request.dry_run).then(|| {
            scope
                .project
                .gate(&self.key.name, scope.place(), manual, Timestamp::now())
        });
        let (closed, may_continue) =
            gate.map_or((None, true), |gate| (gate.closed, gate.may_continue));
        let shut = closed
            .clone()
            .filter(|_| !may_continue)
            .map(|closed| Failure::new(Cause::Refused, &[closed]));
        if let Some(desired) = &desired {
            self.follow_objects(site, scope, Some(desired)).await;
        }
        let mut blocked = Vec::new();
        let mut held = self.status.held_deletions.take();
        let mut run = Run {
            shared: &self.shared,
            site,
            scope,
            declared: desired
                .as_ref()
                .map_or(&[], |desired| &desired.declaration.items),
            options,
            stored: self.stored_step(state, OperationKind::Sync),
            approval: approval(&self.app, Some(state.started_at.0)),
            held: &mut held,
            stop: overtaker.or(shut),
            blocked: &mut blocked,
            now: status::now(),
            state,
        };
        let flow = match &desired {
            Some(desired) => {
                run.sync(
                    desired,
                    closed,
                    desired.shortfall(&self.status).filter(|_| !manual),
                )
                .await
            }
            None => run.await_sources(),
        };
        self.notes.add(ConditionKind::SyncError, &blocked);
        self.status.held_deletions = held;
        flow
    }

    fn start_retry(&mut self, site: &Site, state: &mut OperationState) {
        state.retry();
        site.look_again();
        let operation = &state.operation;
        let follows_sources =
            operation.initiated_by.automated || operation.sync.at.list().is_empty();
        if follows_sources && operation.retry.as_ref().is_some_and(|retry| retry.refresh)
            || state.goal.is_none()
        {
            (state.sync_result.at, state.goal) = (Revisions::default(), None);
            self.refresh_sources();
        }
        if state.goal.is_none()
            || self
                .pinned
                .as_ref()
                .is_some_and(|pinned| pinned.current().is_none())
        {
            self.pinned = None;
        }
    }

    /// A newer commit takes the place of a sync, unless it changes nothing or would itself be
    /// refused. For a rollback, what counts is a change to the manifests that it returns from.
    fn overtaker(&self, scope: &Scope, state: &OperationState) -> Option<Failure> {
        let is_held = state.hold.as_ref().is_some_and(Hold::blocks);
        let latest = self
            .latest
            .current()
            .filter(|_| scope.settings.automated().is_some() && !is_held)?;
        let running = self.pinned.as_ref()?.outcome()?;
        let is_newer = state.goal.as_ref().is_some_and(|goal| *goal != latest.goal)
            && !running
                .as_ref()
                .is_ok_and(|running| running.is_same_as(latest))
            && admit::objects(&latest.declaration, scope.bounds(), &Default::default()).is_empty();
        is_newer.then(|| {
            stopped(
                Cause::Overtaken,
                &format!("overtaken by revision {}", latest.at.list().join(", ")),
            )
        })
    }

    /// What the operation syncs, once that has been read. Its sources and revisions are fixed at
    /// the first answer.
    fn subject(
        &mut self,
        scope: &Scope,
        state: &mut OperationState,
    ) -> Result<Option<Arc<Desired>>, Failure> {
        let unreadable = |problems: &Vec<Problem>| Failure::new(Cause::Rejected, problems);
        if state.goal.is_none()
            && self
                .fresh_since
                .is_some_and(|since| !self.latest.has_read_since(since))
        {
            return Ok(None);
        }
        let Some(latest) = self
            .latest
            .outcome()
            .cloned()
            .or_else(|| self.pinned.as_ref().map(|_| Err(Vec::new())))
        else {
            return Ok(None);
        };
        if state.goal.is_none() {
            let request = &state.operation.sync;
            let result = &mut state.sync_result;
            let follows = state.retry_count.is_some()
                && state.operation.initiated_by.automated
                && state
                    .operation
                    .retry
                    .as_ref()
                    .is_some_and(|retry| retry.refresh);
            result.from = if request.from.list().is_empty() {
                scope.settings.spec.from.clone()
            } else {
                request.from.clone()
            };
            result.at = if follows {
                Revisions::default()
            } else {
                request.at.clone()
            };
            if result.at.list().is_empty() && result.from == scope.settings.spec.from {
                result.at = latest.as_ref().map_err(unreadable)?.at.clone();
            }
            let sources = self
                .latest
                .last_good()
                .map(|good| &good.goal)
                .or(self.last_goal.as_ref())
                .map(|goal| goal.sources.clone());
            state.goal = Some(Goal {
                sources: sources.unwrap_or_default(),
                settings: scope.settings.digest.to_string(),
            });
            state.hold = self.hold_for(state);
        }
        let result = &mut state.sync_result;
        let is_it = |desired: &&Arc<Desired>| {
            desired.from == result.from && desired.at.list() == result.at.list()
        };
        let pinned = self.pinned.get_or_insert_with(|| {
            let mut loader = Loader::new(&self.shared, &self.owner, &self.wake, Instant::now());
            latest
                .as_ref()
                .ok()
                .filter(is_it)
                .into_iter()
                .for_each(|desired| loader.seed(desired));
            Box::new(loader)
        });
        let due = pinned.follow(scope, &result.from, result.at.list());
        let outcome = pinned.outcome().cloned();
        self.look_at(due);
        let Some(desired) = outcome
            .transpose()
            .map_err(|problems| unreadable(&problems))?
        else {
            return Ok(None);
        };
        result.commits.clone_from(&desired.commits);
        if state.operation.is_of_what_was_shown() {
            // Git may have moved since, and this is no attempt at the newer commit.
            state.goal = Some(desired.goal.clone());
        }
        // A branch or tag that the request named must not move under the operation.
        if desired.at != result.at {
            result.at = desired.at.clone();
            let mut loader = Loader::new(&self.shared, &self.owner, &self.wake, Instant::now());
            loader.seed(&desired);
            self.pinned = Some(Box::new(loader));
        }
        Ok(Some(desired))
    }
}

impl Run<'_> {
    /// Waits for the sources, under a deadline of its own that leaves the present step's alone.
    pub fn await_sources(&mut self) -> Result<Flow, Failure> {
        let Some(wait) = self
            .state
            .wait
            .as_ref()
            .filter(|wait| wait.step != WaitStep::Sources && wait.deadline.0 > self.now)
        else {
            return self.halt(
                WaitStep::Sources,
                Halt::Waiting("the sources to be fetched and rendered".into()),
            );
        };
        Ok(Flow::Until(wait.deadline.0))
    }
}

/// What people have approved. Argo CD's annotation counts if its time is `since` or later.
pub fn approval(app: &Object, since: Option<Timestamp>) -> Approval<'_> {
    let confirmed_at = app
        .annotation(DELETION_APPROVED)
        .and_then(|time| time.parse::<Timestamp>().ok());
    Approval {
        id: app.annotation(APPROVED).unwrap_or_default(),
        is_confirmed: since.is_some() && confirmed_at >= since,
    }
}

/// A name for an operation that no other of the same Application has.
pub fn new_id() -> String {
    format!("{:x}", Timestamp::now().as_microsecond())
}

/// What the `operation` field is to an operation that was running when the engine started.
pub fn resumed_field(app: &Application, state: &OperationState) -> Field {
    match app.operation() {
        Some(Ok(operation)) if *operation == state.operation => {
            Field::Stored(app.raw_operation().clone())
        }
        _ => Field::Stored(json!(state.operation)),
    }
}

//! Carries an operation's steps out. A call does what can be done now and says what it waits for;
//! all that a later call needs is in the operation's state, so another process can make it.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::future::join_all;
use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{ObjectId, Owner, Problem, code};
use tandem_prune::{Node, Verdict};
use tandem_sync::{
    Error, InventoryEntry, Need, Propagation, Target,
    applier::{PruneCandidate, PrunePurpose, Pruned},
    health::Status as Health,
    watch::ObservedState,
};
use tenant_model::{
    application::status::{
        Cause, Explanation, Failure, HeldDeletions, OperationState, Outcome, Phase, Position,
        Stage, TaskResult, WaitStep, shorten, summarise,
    },
    rules::{
        self,
        admit::{self, Declared},
        directives::Directives,
        options::{Cascade, Options},
        order::{self, Step, Steps},
        plan::{Action, DRY_RUN_NOTE},
        progress::after,
        settings::manner,
    },
};
use tenant_state::{BATCH, namespace, scope::Scope};

use super::{
    Shared,
    prune::{Approval, Candidates, Pruning},
    site::Site,
};

/// After this many writes, repairs, requests and the status get their turn.
const SLICE: usize = 256;
/// How often a write that lacks a right, a Namespace or a server is tried again.
const BLOCKED_PAUSE: Duration = Duration::from_secs(2);
/// A person who asked for a sync would rather hear of a missing right than wait for it.
const BLOCKED_BY_HAND: Duration = Duration::from_secs(10);
/// How long a new webhook waits for the workloads of its wave.
const BACKEND_START: Duration = Duration::from_secs(30);

/// Where an operation stands after a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// Its steps are done.
    Done,
    /// Store its state, and call again.
    Again,
    /// Call again when something changes, and at this time.
    Until(Timestamp),
}

/// Why a step is not done.
pub enum Halt {
    /// Store the state, and call again.
    Again,
    /// A watch will tell when this is there.
    Waiting(String),
    /// The same until this time, when the step goes on without it. The state has the wait already.
    Lingering(Timestamp),
    /// A watch will tell of a hook that is at work and that it would be unsafe to interrupt.
    Working(String),
    /// These problems may go away unaided, and no watch will tell.
    Blocked(Vec<Problem>),
    /// The attempt has failed.
    Failed(Failure),
}

impl Halt {
    /// What some failed requests mean for the attempt.
    pub fn of(errors: Vec<(Error, Problem)>) -> Result<(), Self> {
        let Some(worst) = errors.iter().map(|(error, _)| cause(error)).max() else {
            return Ok(());
        };
        if errors.iter().all(|(error, _)| *error == Error::Terminating) {
            let id = errors[0]
                .1
                .object
                .as_ref()
                .map(ToString::to_string)
                .unwrap_or_default();
            return Err(Self::Waiting(format!("the old {id} to be gone")));
        }
        let mut owners = HashMap::new();
        let mut problems = Vec::new();
        for (error, problem) in errors {
            if let (Error::Owned(owner), Some(id)) = (error, problem.object.as_deref()) {
                owners.insert(id.clone(), owner);
            }
            problems.push(problem);
        }
        if worst == Cause::Unavailable {
            return Err(Self::Blocked(problems));
        }
        let explanation = Explanation::with_owners(&problems, |id| owners.get(id).cloned());
        Err(Self::Failed(Failure::explained(worst, explanation)))
    }

    /// The same for one request about one object.
    pub fn at(id: &ObjectId, error: Error) -> Self {
        let problem = error.problem().on(id.clone());
        Self::of(vec![(error, problem)])
            .err()
            .unwrap_or(Self::Again)
    }
}

impl From<namespace::Error> for Halt {
    fn from(error: namespace::Error) -> Self {
        match error {
            namespace::Error::Refused(problem, owner) => {
                let explanation = Explanation::with_owners(&[problem], |_| owner.clone());
                Self::Failed(Failure::explained(Cause::Refused, explanation))
            }
            namespace::Error::Unavailable(problem) => Self::Blocked(vec![problem]),
            namespace::Error::Request(id, error) => Self::at(&id, error),
        }
    }
}

fn cause(error: &Error) -> Cause {
    match error {
        Error::Owned(_) => Cause::Refused,
        Error::Immutable { .. } | Error::NotRecreated { .. } | Error::BadName(_) => {
            Cause::Permanent
        }
        Error::Refused {
            status: 403,
            message,
        } if is_rbac_denial(message) => Cause::Unavailable,
        Error::Refused {
            status: 400 | 403 | 405 | 413 | 422,
            ..
        } => Cause::Rejected,
        Error::Refused {
            status: 500,
            message,
        } if is_type_mismatch(message) => Cause::Rejected,
        _ => Cause::Unavailable,
    }
}

/// Whether the API server's message with a 403 is RBAC's. Quotas and admission policies answer 403
/// too, and waiting does not move those.
fn is_rbac_denial(message: &str) -> bool {
    message.contains("is forbidden: User \"")
}

/// Whether the API server's message with a 500 is about a value of the wrong type, which it reports
/// as its own fault.
fn is_type_mismatch(message: &str) -> bool {
    message.contains("typed patch object")
}

/// One call's view of an operation.
pub struct Run<'a> {
    pub shared: &'a Shared,
    pub site: &'a Site,
    pub scope: &'a Scope,
    pub state: &'a mut OperationState,
    /// What the steps' numbers refer to.
    pub declared: &'a [Declared],
    /// The options in force for the operation.
    pub options: Options,
    /// The step of this attempt that the stored status shows.
    pub stored: Option<Position>,
    /// What people have approved.
    pub approval: Approval<'a>,
    /// Set to the deletions that wait for approval.
    pub held: &'a mut Option<HeldDeletions>,
    /// Why the operation is to end at the next safe moment.
    pub stop: Option<Failure>,
    /// Set to what blocks the operation, if something does.
    pub blocked: &'a mut Vec<Problem>,
    pub now: Timestamp,
}

impl<'a> Run<'a> {
    /// This operation's question to the deletion planner.
    pub fn pruning<'c>(&self, candidates: Candidates<'c>) -> Pruning<'c>
    where
        'a: 'c,
    {
        Pruning {
            site: self.site,
            scope: self.scope,
            candidates,
            options: self.options,
            approval: self.approval,
        }
    }

    /// Goes through the steps that are not done yet. Those that delete are about some of
    /// `candidates`.
    pub async fn advance(
        &mut self,
        steps: &Steps,
        candidates: Candidates<'_>,
    ) -> Result<Flow, Failure> {
        let reached = self
            .state
            .step
            .unwrap_or(Position::start_of(Stage::PreSync));
        for (position, step) in steps.range(reached..) {
            let has_begun = self.state.step == Some(*position);
            if let Some(stop) = self.stop.take_if(|_| !has_begun) {
                return Err(stop);
            }
            self.state.step = Some(*position);
            let done = match step {
                Step::Apply { items, wait } => self.apply(*position, items, *wait).await,
                Step::Settle(items) => self.settle(items),
                Step::Delete { ids, wait } => Box::pin(self.delete(candidates, ids, *wait)).await,
            };
            if let Err(halt) = done {
                return self.halt(WaitStep::At(*position), halt);
            }
        }
        Ok(Flow::Done)
    }

    /// Turns a halt of `step` into a wait with a deadline, or into the attempt's
    /// failure.
    pub fn halt(&mut self, step: WaitStep, halt: Halt) -> Result<Flow, Failure> {
        let limit = self
            .scope
            .settings
            .wait_timeout
            .unwrap_or(self.shared.wait_timeout);
        let deadline = match (halt, self.stop.take()) {
            (Halt::Failed(failure), _) => return Err(failure),
            (Halt::Working(what), _) | (Halt::Waiting(what), None) => {
                self.state.wait_for(step, &what, limit, self.now)?
            }
            (_, Some(stop)) => return Err(stop),
            (Halt::Lingering(until), None) => until,
            (Halt::Again, None) => {
                self.state.message = "applying".into();
                return Ok(Flow::Again);
            }
            (Halt::Blocked(problems), None) => {
                // Past the checks, a kind is unknown only if its object asked to wait for it.
                let awaits_kinds = self.state.step.is_some()
                    && problems.iter().all(|it| it.code == code::UNKNOWN_KIND);
                let is_patient = self.state.operation.initiated_by.automated
                    || self.options.create_namespace
                    || awaits_kinds;
                let limit = if is_patient && !self.state.operation.sync.dry_run {
                    limit
                } else {
                    limit.min(BLOCKED_BY_HAND)
                };
                let what = format!("this to be mended: {}", summarise(&problems));
                *self.blocked = problems;
                let deadline =
                    self.state
                        .wait_for(WaitStep::Blocked(Box::new(step)), &what, limit, self.now);
                deadline
                    .map_err(|failure| Failure {
                        cause: Cause::Unavailable,
                        ..failure
                    })?
                    .min(after(self.now, BLOCKED_PAUSE))
            }
        };
        Ok(Flow::Until(deadline))
    }

    /// Notes what became of an object in the present step.
    pub fn record(
        &mut self,
        id: &ObjectId,
        api_version: &str,
        outcome: Outcome,
        phase: Phase,
        message: impl Into<String>,
    ) {
        let stage = self.state.step.map_or(Stage::Sync, |step| step.stage);
        self.state.record(TaskResult {
            id: id.clone(),
            version: api_version.rsplit('/').next().unwrap_or_default().into(),
            status: Some(outcome),
            message: shorten(message.into()),
            hook_type: None,
            hook_phase: phase,
            sync_phase: stage.into(),
        });
    }

    /// How an object is written in this operation.
    pub fn manner(&self, target: &Target) -> tandem_sync::applier::ApplyOptions {
        let options = Directives::of(target, self.options)
            .map_or(self.options, |directives| directives.options);
        manner(
            target,
            options,
            &self.state.sync_result.at.list().join(",").into(),
        )
    }

    async fn apply(&mut self, position: Position, items: &[usize], wait: bool) -> Result<(), Halt> {
        let declared = self.declared;
        // Another object of the wave may be what brings an unknown kind, so the others go ahead.
        let (items, unknown): (Vec<_>, Vec<_>) = items
            .iter()
            .map(|index| &declared[*index])
            .partition(|item| item.kind.is_ok());
        let dry_run = self.state.operation.sync.dry_run;
        // A restart must find the attempt that a hook's marks name.
        if !dry_run && self.stored != Some(position) && items.iter().any(|item| item.is_hook()) {
            return Err(Halt::Again);
        }
        if !dry_run && self.stop.is_none() {
            let targets = items
                .iter()
                .filter(|item| !item.is_hook())
                .map(|item| &item.target);
            let intended = self.site.applier.intend(targets.collect::<Vec<_>>()).await;
            intended.map_err(|error| Halt::Blocked(vec![error.problem()]))?;
        }
        let mut budget = SLICE;
        let mut halts = Vec::new();
        let ranks: Vec<_> = items
            .chunk_by(|a, b| order::rank(&a.target.id) == order::rank(&b.target.id))
            .collect();
        for rank in ranks {
            self.await_backends(rank, &items)?;
            let targets = rank
                .iter()
                .filter(|item| !item.is_hook())
                .map(|item| &item.target);
            self.write(targets.collect(), &mut budget).await?;
            for hook in rank.iter().filter(|item| item.is_hook()) {
                halts.extend(Box::pin(self.hook(position.stage, hook)).await?);
            }
        }
        // A hook that has failed does not cut short one that still runs.
        let urgency = |halt: &Halt| {
            (
                !matches!(halt, Halt::Working(_)),
                matches!(halt, Halt::Failed(_)),
            )
        };
        if let Some(halt) = halts.into_iter().min_by_key(urgency) {
            return Err(halt);
        }
        self.await_kinds(&unknown)?;
        if wait { self.healthy(items) } else { Ok(()) }
    }

    /// A dry run brings no kind, so it passes these objects over.
    fn await_kinds(&mut self, unknown: &[&Declared]) -> Result<(), Halt> {
        let mut errors = Vec::new();
        for Declared { target, kind, .. } in unknown {
            match kind {
                Err(Error::UnknownKind { .. }) if self.state.operation.sync.dry_run => {
                    let message =
                        format!("not checked, as the cluster lacks its kind{DRY_RUN_NOTE}");
                    self.record(
                        &target.id,
                        &target.api_version,
                        Outcome::Synced,
                        Phase::Succeeded,
                        message,
                    );
                }
                Err(error) => errors.push((error.clone(), target.problem(error))),
                Ok(_) => {}
            }
        }
        Halt::of(errors)
    }

    /// A new webhook could refuse the Pods that are to serve it, so its wave's workloads get a
    /// start. Some are not ready before their webhook exists, so that start is short.
    fn await_backends(&mut self, rank: &[&Declared], wave: &[&Declared]) -> Result<(), Halt> {
        let is_new = |item: &&Declared| {
            order::is_webhook(&item.target.id)
                && self.site.applier.observed(&item.target.id) == ObservedState::Absent
                && self.state.result(&item.target.id).is_none()
        };
        let Some(webhook) = rank.iter().copied().find(is_new) else {
            return Ok(());
        };
        let backends = wave
            .iter()
            .copied()
            .filter(|item| item.target.id.group == "apps")
            .collect();
        let Err(Halt::Waiting(what)) = self.healthy(backends) else {
            return Ok(());
        };
        let step = WaitStep::backends_of(&webhook.target.id);
        let wait = self.state.wait_for(
            step,
            &format!("{what}, before {}", webhook.target.id),
            BACKEND_START,
            self.now,
        );
        wait.map_or(Ok(()), |until| Err(Halt::Lingering(until)))
    }

    async fn write(&mut self, targets: Vec<&Arc<Target>>, budget: &mut usize) -> Result<(), Halt> {
        let applier = &self.site.applier;
        let dry_run = self.state.operation.sync.dry_run;
        let (unchanged, due): (Vec<_>, Vec<_>) = targets
            .into_iter()
            .partition(|target| applier.need(target) == Need::Nothing);
        // A dry run's results have room for what would change.
        for target in unchanged.into_iter().filter(|_| !dry_run) {
            if self
                .state
                .result(&target.id)
                .is_none_or(|result| result.hook_phase != Phase::Succeeded)
            {
                self.record(
                    &target.id,
                    &target.api_version,
                    Outcome::Synced,
                    Phase::Succeeded,
                    "unchanged",
                );
            }
        }
        let mut errors = Vec::new();
        let mut running = Vec::new();
        for batch in due.chunks(BATCH) {
            if let Some(stop) = self.stop.take() {
                return Err(Halt::Failed(stop));
            }
            if *budget == 0 {
                return Halt::of(errors).and(Err(Halt::Again));
            }
            let writes: Vec<_> = batch
                .iter()
                .map(|target| Box::pin(write(self.site, target, self.manner(target), dry_run)))
                .collect();
            for (target, result) in batch.iter().zip(join_all(writes).await) {
                match result {
                    Ok(action) => {
                        self.record(&target.id, &target.api_version, Outcome::Synced, Phase::Succeeded, action)
                    }
                    Err(Error::NoNamespace(name))
                        if dry_run && self.state.result(&ObjectId::of_namespace(&name)).is_some() =>
                    {
                        let result = Action::Create.dry_run_result();
                        let message = format!("{result}; not checked, as its namespace does not exist yet");
                        self.record(&target.id, &target.api_version, Outcome::Synced, Phase::Succeeded, message);
                    }
                    Err(Error::Immutable { .. }) if !dry_run && applier.is_running(&target.id) => running.push(format!(
                        "the end of {}, which is then replaced (with the sync option Force=true, \
                         at once)",
                        target.id
                    )),
                    Err(error) => {
                        self.record(
                            &target.id,
                            &target.api_version,
                            Outcome::SyncFailed,
                            Phase::Failed,
                            error.to_string(),
                        );
                        errors.push((error.clone(), refusal(target, &error)));
                    }
                }
            }
            // A dry run leaves no trace, so it could not carry on where it stopped.
            *budget = budget.saturating_sub(if dry_run { 0 } else { batch.len() });
        }
        Halt::of(errors)?;
        first_of(running).map_or(Ok(()), |what| Err(Halt::Waiting(what)))
    }

    fn settle(&self, items: &[usize]) -> Result<(), Halt> {
        self.healthy(items.iter().map(|index| &self.declared[*index]).collect())
    }

    fn healthy(&self, items: Vec<&Declared>) -> Result<(), Halt> {
        let mut awaited = Vec::new();
        let mut degraded = Vec::new();
        let counts = |item: &&Declared| {
            !item.is_hook() && !item.directives.ignore_health && !self.state.operation.sync.dry_run
        };
        for Declared { target, .. } in items.into_iter().filter(counts) {
            let health = self
                .site
                .applier
                .health(&target.id)
                .unwrap_or(Health::Healthy.into());
            match (health.status, shorten(health.message)) {
                (Health::Healthy, _) => {}
                (Health::Degraded, why) => degraded.push(target.locate(Problem::new(
                    code::WAVE_DEGRADED,
                    format!("it is Degraded: {why}"),
                ))),
                (status, why) if why.is_empty() => {
                    awaited.push(format!("healthy state of {} ({status})", target.id))
                }
                (status, why) => {
                    awaited.push(format!("healthy state of {} ({status}: {why})", target.id))
                }
            }
        }
        if !degraded.is_empty() {
            return Err(Halt::Failed(Failure::new(Cause::Rejected, &degraded)));
        }
        first_of(awaited).map_or(Ok(()), |what| Err(Halt::Waiting(what)))
    }

    /// Notes why a candidate is not deleted.
    pub fn record_skipped(&mut self, candidate: &PruneCandidate, why: &str) {
        let message = if self.state.operation.sync.dry_run {
            let is_held = self.state.operation.sync.prune
                && Action::of_verdict(&candidate.verdict) == Action::Hold;
            format!(
                "{}: {why}",
                if is_held { Action::Hold } else { Action::Keep }.dry_run_result()
            )
        } else {
            // Argo CD's words, which people search for.
            format!(
                "ignored ({})",
                if rules::prune::is_kept_by_option(&candidate.verdict) {
                    "no prune"
                } else {
                    why
                }
            )
        };
        let id = &candidate.entry.id;
        let api_version = &candidate.entry.api_version;
        self.record(
            id,
            api_version,
            Outcome::PruneSkipped,
            Phase::Succeeded,
            message,
        );
    }

    /// The planner is asked again, since much may have happened after the steps were made.
    async fn delete(
        &mut self,
        candidates: Candidates<'_>,
        ids: &[ObjectId],
        wait: bool,
    ) -> Result<(), Halt> {
        let applier = &self.site.applier;
        let options = self.options;
        let dry_run = self.state.operation.sync.dry_run;
        let judgement = self.pruning(candidates).judge(PrunePurpose::Delete).await;
        let mut permitted = Vec::new();
        let mut errors = Vec::new();
        let ids: HashSet<_> = ids.iter().collect();
        for candidate in judgement
            .candidates
            .iter()
            .filter(|candidate| ids.contains(&candidate.entry.id))
        {
            let InventoryEntry {
                id, api_version, ..
            } = &candidate.entry;
            match (&candidate.verdict, &candidate.error) {
                (_, Some(error)) => errors.push((error.clone(), error.problem().on(id.clone()))),
                (Verdict::Delete(_), _) if dry_run => {
                    self.record(
                        id,
                        api_version,
                        Outcome::Pruned,
                        Phase::Succeeded,
                        Action::Prune.dry_run_result(),
                    );
                }
                (Verdict::Delete(permit), _) => {
                    let cascade = rules::prune::directives(candidate, options).options.cascade;
                    permitted.push((
                        &candidate.entry,
                        permit,
                        propagation(cascade, permit.object()),
                    ));
                }
                (Verdict::Retain(why) | Verdict::Wait(why) | Verdict::NeedsApproval(why), _) => {
                    self.record_skipped(candidate, &why.to_string());
                }
            }
        }
        let doomed: Vec<_> = permitted
            .iter()
            .map(|(_, permit, _)| permit.object())
            .collect();
        if let Err(error) = Box::pin(self.site.record_claims_of(&doomed)).await {
            return Halt::of(vec![(error.clone(), error.problem())]);
        }
        let mut going = Vec::new();
        let mut has_changed = false;
        for batch in permitted.chunks(BATCH) {
            let results = join_all(
                batch
                    .iter()
                    .map(|(_, permit, how)| Box::pin(applier.prune(permit, *how))),
            )
            .await;
            for (
                (
                    InventoryEntry {
                        id, api_version, ..
                    },
                    ..,
                ),
                result,
            ) in batch.iter().zip(results)
            {
                match result {
                    Ok(Pruned::Changed) => has_changed = true,
                    Ok(pruned) => {
                        self.record(id, api_version, Outcome::Pruned, Phase::Succeeded, "pruned");
                        going.extend(
                            (wait && pruned == Pruned::Deleting)
                                .then(|| format!("deletion of {id}")),
                        );
                    }
                    Err(error) => {
                        self.record(
                            id,
                            api_version,
                            Outcome::SyncFailed,
                            Phase::Failed,
                            error.to_string(),
                        );
                        errors.push((error.clone(), error.problem().on(id.clone())));
                    }
                }
            }
        }
        Halt::of(errors)?;
        if has_changed {
            return Err(Halt::Again);
        }
        first_of(going).map_or(Ok(()), |what| Err(Halt::Waiting(what)))
    }
}

async fn write(
    site: &Site,
    target: &Arc<Target>,
    manner: tandem_sync::applier::ApplyOptions,
    dry_run: bool,
) -> Result<String, Error> {
    if dry_run {
        let action = Action::of_preview(&site.applier.preview(target, &manner).await?);
        // A preview of a new object is its manifest, which the server has yet to check.
        if action == Action::Create {
            site.applier.validate(target, &manner).await?;
        }
        return Ok(action.dry_run_result());
    }
    site.applier
        .apply(target, &manner)
        .await
        .map(|applied| applied.action.as_str().into())
}

/// A failed write, with the remedy that an Application has for it.
pub fn refusal(target: &Target, error: &Error) -> Problem {
    let mut problem = match error {
        Error::Owned(root @ Owner::Root(_)) => admit::root_owned(root),
        _ => error.problem(),
    };
    if matches!(error, Error::Immutable { .. }) {
        problem.message += "; to delete and recreate it, give it the sync option Force=true";
    }
    target.locate(problem)
}

fn propagation(cascade: Cascade, live: &Node) -> Propagation {
    match cascade {
        Cascade::Foreground if tenant_model::applicationset::winds_itself_up(live) => {
            Propagation::Background
        }
        Cascade::Foreground => Propagation::Foreground,
        Cascade::Background => Propagation::Background,
        Cascade::Orphan => Propagation::Orphan,
    }
}

/// Names the first of several things and counts the rest.
pub fn first_of(things: Vec<String>) -> Option<String> {
    let first = things.first()?;
    Some(if things.len() == 1 {
        first.clone()
    } else {
        format!("{first} and {} more", things.len() - 1)
    })
}

//! Brings the cluster to the last good commit, in passes. A pass never waits: it does what can be
//! done now, says what is outstanding, and runs again when something changes or a retry is due.

mod apply;
mod prune;
pub mod retries;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use futures::future::join_all;
use serde_json::json;
use tandem_manifest::{GroupKind, ObjectId, Problem, kinds::Scope, marks::Engine};
use tandem_prune::Verdict;
use tandem_sync::{
    Cluster, Error, Need, Patch, Target, Write,
    applier::{Judgement, Purpose},
    backoff, health,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use self::retries::{Memory, Outstanding};
use super::{
    drift, finalize,
    source::{Fault, Fetched},
    status::{self, Facts, Progress},
    worker::{Session, Settings},
};
use crate::{
    controller::deletion, desired::Declared, desired::Desired, rootsync, rootsync::GitStatus,
    rootsync::Status,
};

/// Writes in flight for one RootSync. It leaves half of the client's limit to drift repair.
pub const CONCURRENCY: usize = 32;
/// A rollout sends a burst of events, which one pass can answer.
const BURST: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// One pass's surroundings. Its halves are in `apply` and `prune`.
pub struct Pass<'a> {
    pub session: &'a Session,
    pub settings: &'a Settings,
    pub desired: &'a Desired,
    pub commit: &'a Arc<str>,
    /// Why each unsettled kind is unknown.
    pub undiscovered: &'a BTreeMap<GroupKind, Error>,
    pub memory: &'a mut Memory,
    pub outstanding: Outstanding,
}

impl Pass<'_> {
    pub fn wait(&mut self, id: &ObjectId, reason: &str) {
        self.outstanding.wait(
            self.memory,
            self.settings.spec.reconcile_timeout,
            id,
            reason,
        );
    }

    async fn withdraw_spent_approval(&mut self, judgement: &Judgement) {
        let approval = &self.settings.requests.approved;
        let is_spent = !approval.is_empty() && judgement.is_complete();
        if is_spent && let Err(error) = withdraw_approval(self.session, approval).await {
            self.outstanding.problems.push(error.problem());
        }
    }
}

/// The last good commit.
struct Goal {
    commit: Arc<str>,
    place: GitStatus,
    declared: Arc<Declared>,
    desired: Arc<Desired>,
    undiscovered: BTreeMap<GroupKind, Error>,
}

struct Syncer {
    session: Arc<Session>,
    status: watch::Sender<Status>,
    goal: Option<Goal>,
    memory: Memory,
    /// Passes in a row that met a fault which no event will announce the end of.
    setbacks: u32,
    /// The last `engine-root sync` that has set off a search for strays.
    searched_for: String,
}

pub async fn run(
    session: Arc<Session>,
    mut commits: watch::Receiver<Option<Fetched>>,
    status: watch::Sender<Status>,
) {
    let mut changes = session.settings.clone();
    let searched_for = status.borrow().last_handled_request.clone();
    let mut syncer = Syncer {
        session: session.clone(),
        status,
        goal: None,
        memory: Memory::default(),
        setbacks: 0,
        searched_for,
    };
    loop {
        let settings = changes.borrow_and_update().clone();
        let fetched = commits.borrow_and_update().clone();
        let next = syncer.pass(&settings, fetched).await;
        tokio::select! {
            Ok(()) = commits.changed() => {}
            Ok(()) = changes.changed() => {}
            () = session.wake.notified() => sleep(BURST).await,
            () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => {}
        }
    }
}

/// The scopes of the kinds that the cluster has, and why each of the others is unknown.
pub async fn discover(
    cluster: &Cluster,
    declared: &Declared,
) -> (BTreeMap<GroupKind, Scope>, BTreeMap<GroupKind, Error>) {
    let ask = |(kind, version): (GroupKind, &str)| {
        let version = version.to_owned();
        async move {
            (
                cluster.kind_in_any_version(&version, &kind.kind).await,
                kind,
            )
        }
    };
    let asks: Vec<_> = declared.foreign_kinds().into_iter().map(ask).collect();
    let mut scopes = BTreeMap::new();
    let mut errors = BTreeMap::new();
    for (result, kind) in join_all(asks).await {
        match result {
            Ok(found) => drop(scopes.insert(
                kind,
                Scope {
                    plural: found.plural.clone(),
                    namespaced: found.namespaced,
                },
            )),
            Err(error) => drop(errors.insert(kind, error)),
        }
    }
    (scopes, errors)
}

impl Syncer {
    /// Gives the time of the next pass, if one is due without any event.
    async fn pass(&mut self, settings: &Settings, mut fetched: Option<Fetched>) -> Option<Instant> {
        let session = self.session.clone();
        if let Some(fetched) = &mut fetched {
            if fetched.answers.1 != self.status.borrow().last_handled_request {
                self.memory.forget_failures();
                session.applier.look_again_at_candidates();
            }
            if fetched.answers.1 != self.searched_for {
                self.searched_for.clone_from(&fetched.answers.1);
                session.applier.search_again_for_strays();
            }
            if let Err(problems) = self.aim(fetched).await {
                fetched.outcome = Err(Fault::Source(problems));
            }
        }
        self.memory.begin_pass();
        let mut setback =
            !settings.has_finalizer && finalize::set_finalizer(&session, true).await.is_err();
        let pause = settings.requests.pause_left();
        let mut outstanding = self.work(settings, fetched.as_ref(), pause.is_some()).await;
        session.drift.reexamine();
        if let Err(error) = session.applier.save().await {
            outstanding.problems.push(error.problem());
        }
        if let Some(warning) = session.applier.take_inventory_warning() {
            session.reporter.inventory_rewritten(warning);
            // A restore has put the stored status back too.
            self.status.send_modify(|_| {});
        }
        outstanding.problems.extend(session.drift.failures());
        outstanding.problems.sort();
        outstanding.problems.dedup();
        let again_now = outstanding.made_progress;
        if fetched.is_some() && !again_now {
            session.drift.note_caught_up();
        }
        setback |= outstanding
            .problems
            .iter()
            .any(|problem| status::is_setback(problem.code));
        // A pass that changed something is followed at once by one that sees the outcome, and that
        // one reports.
        let stall_due = match (&fetched, again_now) {
            (Some(fetched), false) => self.report(settings, fetched, Some(outstanding)),
            _ => None,
        };
        self.setbacks = if setback { self.setbacks + 1 } else { 0 };
        let retry = setback.then(|| backoff(self.setbacks, FIRST_RETRY, LONGEST_RETRY));
        let after = [again_now.then_some(Duration::ZERO), pause, retry]
            .into_iter()
            .flatten();
        after
            .map(|wait| Instant::now() + wait)
            .chain(self.memory.next_pass())
            .chain(stall_due)
            .min()
    }

    /// Makes a sound commit the goal, and looks again for the kinds that the goal still lacks.
    async fn aim(&mut self, fetched: &Fetched) -> Result<(), Vec<Problem>> {
        let is_goal = |declared: &Arc<Declared>| {
            self.goal
                .as_ref()
                .is_some_and(|goal| Arc::ptr_eq(&goal.declared, declared))
        };
        let new = fetched
            .outcome
            .as_ref()
            .ok()
            .filter(|declared| !is_goal(declared));
        let (commit, place, declared) = match (new, &self.goal) {
            (Some(declared), _) => (&fetched.commit, &fetched.place, declared),
            (None, Some(goal)) if !goal.undiscovered.is_empty() => {
                (&goal.commit, &goal.place, &goal.declared)
            }
            (None, _) => return Ok(()),
        };
        let (scopes, undiscovered) = discover(&self.session.controller.cluster, declared).await;
        let desired = Arc::new(declared.settle(&scopes)?);
        if self
            .session
            .desired
            .lock()
            .replace(desired.clone())
            .is_none()
        {
            self.session
                .controller
                .peers
                .wake_others(self.session.name());
        }
        self.goal = Some(Goal {
            commit: commit.clone(),
            place: place.clone(),
            declared: declared.clone(),
            desired,
            undiscovered,
        });
        Ok(())
    }

    async fn work(
        &mut self,
        settings: &Settings,
        fetched: Option<&Fetched>,
        paused: bool,
    ) -> Outstanding {
        let session = &*self.session;
        let applier = &self.session.applier;
        let targets = self
            .goal
            .as_ref()
            .map(|goal| goal.desired.targets.as_slice())
            .unwrap_or_default();
        let applied = if self.goal.is_none() {
            applier.select(|tracked| tracked.target.clone())
        } else {
            Vec::new()
        };
        applier.tolerate(settings.spec.tolerance(targets.iter().chain(&applied)));
        applier.watch(targets).await;
        let Some(goal) = &self.goal else {
            session
                .drift
                .examine(applied.iter().map(|target| target.id.clone()));
            return Outstanding::default();
        };
        let is_wanted = |id: &ObjectId| {
            goal.desired.find(id).is_some()
                || session.controller.peers.is_wanted(session.name(), id)
        };
        applier.find_strays(|| [""].into(), is_wanted).await;
        let plan = applier.plan(targets);
        applier.note_removals(&plan.surplus, || {
            targets
                .iter()
                .filter(|target| applier.holds(&target.id))
                .count()
        });
        session.drift.examine(
            plan.steps
                .iter()
                .map(|(target, _)| &target.id)
                .filter(|id| applier.holds(id))
                .cloned(),
        );
        let surplus: Vec<_> = plan
            .surplus
            .iter()
            .map(|tracked| tracked.id.clone())
            .collect();
        session.drift.keep_successors(&goal.desired);

        let is_pending = |need: &Need| matches!(need, Need::Create | Need::Update);
        let is_new = self.status.borrow().sync.commit != *goal.commit;
        if let Some(fetched) =
            fetched.filter(|_| is_new && !paused && plan.steps.len() > CONCURRENCY)
        {
            self.report(settings, fetched, None);
        }
        let desired = &*goal.desired;
        let commit = &goal.commit;
        let undiscovered = &goal.undiscovered;
        let awaits_repair = plan.steps.iter().any(|(target, need)| {
            drift::is_left_to_repair(session, &target.id, need)
                && !session.drift.reports(&target.id)
        });
        let memory = &mut self.memory;
        let outstanding = Outstanding {
            awaits_repair,
            ..Outstanding::default()
        };
        let mut pass = Pass {
            session,
            settings,
            desired,
            commit,
            undiscovered,
            memory,
            outstanding,
        };
        if paused {
            let judgement = pass.judge(plan.surplus, Purpose::Report).await;
            pass.withdraw_spent_approval(&judgement).await;
            let pending = plan
                .steps
                .iter()
                .filter(|(_, need)| is_pending(need))
                .map(|(target, _)| &target.id);
            let going = judgement.candidates.iter().filter(|it| match &it.verdict {
                Verdict::Delete(_) => !it.tracked.deleting,
                Verdict::Retain(why) => deletion::releases(why),
                Verdict::Wait(_) | Verdict::NeedsApproval(_) => false,
            });
            let ids = pending.chain(going.map(|it| &it.tracked.id));
            pass.outstanding
                .waiting
                .extend(ids.map(|id| (id.clone(), "waits for the pause to end".into())));
            session.drift.examine(surplus.into_iter());
            return pass.outstanding;
        }
        let is_settled =
            |target: &&Arc<Target>| !desired.unsettled.contains(&target.id.group_kind());
        let new = plan
            .steps
            .iter()
            .filter(|(_, need)| *need == Need::Create)
            .map(|(target, _)| target);
        let intended = applier
            .intend(new.filter(is_settled).collect::<Vec<_>>())
            .await;
        if intended.is_ok() {
            pass.apply(&plan.steps).await;
        }
        let judgement = pass.judge(plan.surplus, Purpose::Delete).await;
        pass.withdraw_spent_approval(&judgement).await;
        match intended {
            Ok(()) => pass.prune(judgement).await,
            Err(error) => pass.outstanding.problems.push(error.problem()),
        }
        // Only now, so that nothing is repaired just to be deleted.
        session.drift.examine(surplus.into_iter());
        pass.outstanding
    }

    /// Publishes the status. `outstanding` is `None` at the start of a long pass. Gives the time at
    /// which a stall is to be announced.
    fn report(
        &self,
        settings: &Settings,
        fetched: &Fetched,
        outstanding: Option<Outstanding>,
    ) -> Option<Instant> {
        let session = &self.session;
        let progress = self.goal.as_ref().map(|goal| Progress {
            commit: &goal.commit,
            place: &goal.place,
            unhealthy: unhealthy(session, &goal.desired),
        });
        let facts = Facts {
            settings,
            fetched,
            progress,
            outstanding,
            objects: session
                .applier
                .select(|tracked| tracked.was_applied().then_some(()))
                .len(),
            drifted: session.drift.drifted(&session.applier),
            warnings: session
                .applier
                .select(|it| Some((it.id.clone(), it.remarks.warning()?)))
                .into_iter()
                .collect(),
            fights: session.drift.fights(),
        };
        let before = self.status.borrow().clone();
        let after = status::publish(&self.status, facts.status(&before));
        session.reporter.status_changed(&before, &after)
    }
}

fn unhealthy(session: &Session, desired: &Desired) -> Vec<(ObjectId, String)> {
    let judge = |target: &Arc<Target>| {
        let health = session
            .applier
            .health(&target.id)
            .filter(|health| health.status != health::Status::Healthy)?;
        let separator = if health.message.is_empty() { "" } else { ": " };
        Some((
            target.id.clone(),
            format!("{}{separator}{}", health.status, health.message),
        ))
    };
    desired.targets.iter().filter_map(judge).collect()
}

/// An approval that stayed would cover the same objects if they left Git again. What it grants is
/// stored first.
async fn withdraw_approval(session: &Session, approval: &str) -> Result<(), Error> {
    session.applier.save().await?;
    let path = format!(
        "/metadata/annotations/{}",
        rootsync::APPROVED.replace('/', "~1")
    );
    let patch =
        json!([{"op": "test", "path": path, "value": approval}, {"op": "remove", "path": path}]);
    let cluster = &session.controller.cluster;
    let namespace = &session.footing.namespace;
    let write = Write::by(Engine::Root.field_manager());
    match cluster
        .patch(
            &rootsync::kind(),
            namespace,
            session.name(),
            Patch::Json(&patch),
            write,
        )
        .await
    {
        // The test failed: it has been withdrawn or replaced already.
        Err(error) if error.status() == Some(422) => Ok(()),
        other => other.map(drop),
    }
}

//! The sync task: brings the cluster to the last good commit.
//!
//! A reconcile never waits. It does what can be done now, reports what is left, and runs again
//! when something changes or a retry is due. So a new commit can always overtake a stuck one.

mod apply;
mod goal;
mod prune;
mod reconcile;
mod releases;
mod retries;

use std::{sync::Arc, time::Duration};

use tandem_manifest::{ObjectId, Problem, code};
use tandem_sync::{Target, backoff, health};
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until},
};

use self::goal::Goal;
pub use self::{
    goal::discover,
    reconcile::{Outcome, Reconcile},
    releases::DeleteHooks,
    retries::Retries,
};
use super::{
    finalize,
    source::{Failure, Fetched},
    status::{LastGoodCommit, Phase, StatusInput, StatusPublisher},
    worker::Worker,
};
use crate::{
    desired::Desired,
    rootsync::{self, Settings},
};

/// Writes in flight for one RootSync. It leaves half of the client's limit to drift repair.
const CONCURRENCY: usize = 32;
/// A rollout sends a burst of events, which one reconcile can handle.
const DEBOUNCE: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// Reconciles on each new commit, change of settings, requeue and deadline.
pub async fn run(
    worker: Arc<Worker>,
    mut commits: watch::Receiver<Option<Fetched>>,
    status: StatusPublisher,
) {
    let mut settings_changes = worker.watch_settings();
    let mut syncer = Syncer {
        worker: worker.clone(),
        last_searched_request: status.read(|status| status.last_handled_request.clone()),
        status,
        goal: None,
        retries: Retries::default(),
        failures: 0,
    };
    loop {
        let settings = settings_changes.borrow_and_update().clone();
        let fetched = commits.borrow_and_update().clone();
        let deadline = syncer.reconcile(&settings, fetched).await;
        tokio::select! {
            Ok(()) = commits.changed() => {}
            Ok(()) = settings_changes.changed() => {}
            () = worker.requeued() => sleep(DEBOUNCE).await,
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
        }
    }
}

/// What lasts from one reconcile to the next.
struct Syncer {
    worker: Arc<Worker>,
    status: StatusPublisher,
    goal: Option<Goal>,
    retries: Retries,
    /// How many reconciles in a row have met an error that [`needs_timed_retry`].
    failures: u32,
    /// The last `engine-root sync` that has started a search for untracked objects.
    last_searched_request: String,
}

impl Syncer {
    /// Returns the time of the next reconcile, if one is due without any event.
    async fn reconcile(
        &mut self,
        settings: &Settings,
        mut fetched: Option<Fetched>,
    ) -> Option<Instant> {
        let worker = self.worker.clone();
        if let Some(fetched) = &mut fetched {
            self.handle_sync_request(&fetched.trigger.sync_request);
            if let Err(problems) = self.update_goal(fetched).await {
                fetched.declared = Err(Failure::Source(problems));
            }
        }
        self.retries.begin_reconcile();
        let lacks_finalizer =
            !settings.has_finalizer && finalize::add_finalizer(&worker).await.is_err();
        let pause_left = settings.requests.pause_left();
        let mode = if pause_left.is_some() {
            Mode::Paused
        } else {
            Mode::Active
        };
        let mut outcome = self.converge(settings, fetched.as_ref(), mode).await;
        worker.drift.recheck_not_reverted();
        self.save_inventory(&mut outcome).await;
        outcome.problems.extend(worker.drift.failures());
        outcome.problems.extend(worker.binding_problems());
        outcome.problems.sort();
        outcome.problems.dedup();
        let has_failed = lacks_finalizer || outcome.problems.iter().any(needs_timed_retry);

        let mut deadlines = Vec::new();
        if outcome.made_progress {
            // The next reconcile sees the result of these writes, and that one reports.
            deadlines.push(Instant::now());
        } else if let Some(fetched) = &fetched {
            worker.drift.mark_first_sync_done();
            deadlines.extend(self.publish_status(settings, fetched, Phase::Finished(outcome)));
        }
        if has_failed {
            self.failures += 1;
            deadlines.push(Instant::now() + backoff(self.failures, FIRST_RETRY, LONGEST_RETRY));
        } else {
            self.failures = 0;
        }
        if let Some(pause_left) = pause_left {
            deadlines.push(Instant::now() + pause_left);
        }
        deadlines.extend(self.retries.next_deadline());
        deadlines.into_iter().min()
    }

    /// `engine-root sync` retries everything at once, and searches for untracked objects again.
    fn handle_sync_request(&mut self, request: &str) {
        let is_handled = self
            .status
            .read(|status| status.last_handled_request == request);
        if !is_handled {
            self.retries.forget_failures();
            self.worker.applier.invalidate_prune_cache();
        }
        if request != self.last_searched_request {
            self.last_searched_request = request.into();
            self.worker.applier.schedule_untracked_search();
        }
    }

    /// Makes a new valid commit the goal, or repeats discovery for a goal that has unknown kinds.
    async fn update_goal(&mut self, fetched: &Fetched) -> Result<(), Vec<Problem>> {
        let is_goal = |declared| {
            self.goal
                .as_ref()
                .is_some_and(|goal| Arc::ptr_eq(&goal.declared, declared))
        };
        let worker = &self.worker;
        let goal = match (&fetched.declared, &self.goal) {
            (Ok(declared), _) if !is_goal(declared) => {
                Goal::resolve(worker, &fetched.commit, &fetched.location, declared).await?
            }
            (_, Some(goal)) if !goal.discovery_errors.is_empty() => {
                Goal::resolve(worker, &goal.commit, &goal.location, &goal.declared).await?
            }
            _ => return Ok(()),
        };
        self.worker.set_desired(goal.desired.clone());
        self.goal = Some(goal);
        Ok(())
    }

    /// Plans, applies and prunes.
    async fn converge(
        &mut self,
        settings: &Settings,
        fetched: Option<&Fetched>,
        mode: Mode,
    ) -> Outcome {
        let worker = &*self.worker;
        let Some(goal) = &self.goal else {
            enforce_inventory(worker, settings).await;
            return Outcome::default();
        };
        let plan = reconcile::plan(worker, settings, &goal.desired).await;
        let candidates = plan
            .prune_candidates
            .iter()
            .map(|tracked| tracked.id.clone())
            .collect();

        let is_new_commit = self
            .status
            .read(|status| status.sync.commit != *goal.commit);
        let takes_long = mode == Mode::Active && plan.steps.len() > CONCURRENCY;
        if is_new_commit
            && takes_long
            && let Some(fetched) = fetched
        {
            self.publish_status(settings, fetched, Phase::Applying);
        }
        let reconcile = Reconcile {
            worker,
            settings,
            status: &self.status,
            desired: &goal.desired,
            commit: &goal.commit,
            discovery_errors: &goal.discovery_errors,
            retries: &mut self.retries,
            outcome: Outcome {
                awaits_repair: reconcile::awaits_repair(worker, &plan),
                ..Outcome::default()
            },
        };
        let outcome = match mode {
            Mode::Active => reconcile.execute(plan).await,
            Mode::Paused => reconcile.report_pending(plan).await,
        };
        // Only now, so that nothing is repaired just to be deleted.
        worker.drift.request_checks(candidates);
        outcome
    }

    async fn save_inventory(&self, outcome: &mut Outcome) {
        let applier = &self.worker.applier;
        if let Err(error) = applier.save().await {
            outcome.problems.push(error.problem());
        }
        if let Some(warning) = applier.take_inventory_warning() {
            self.worker.reporter.inventory_rewritten(warning);
            // A restore has replaced the stored status too.
            self.status.rewrite();
        }
    }

    /// Returns the time at which a stall is to be announced.
    fn publish_status(
        &self,
        settings: &Settings,
        fetched: &Fetched,
        phase: Phase,
    ) -> Option<Instant> {
        let worker = &self.worker;
        let applier = &worker.applier;
        let last_good = self.goal.as_ref().map(|goal| LastGoodCommit {
            commit: &goal.commit,
            location: &goal.location,
            unhealthy: unhealthy(worker, &goal.desired),
        });
        let applied = applier.select(|tracked| tracked.was_applied().then_some(()));
        let warnings =
            applier.select(|tracked| Some((tracked.id.clone(), tracked.field_report.warning()?)));
        let input = StatusInput {
            settings,
            fetched,
            last_good,
            phase,
            objects: applied.len(),
            drifted: worker.drift.drifted(applier),
            fights: worker.drift.fights(),
            warnings: warnings.into_iter().collect(),
        };
        let before = self.status.current();
        let after = self.status.publish(input.build(&before));
        worker.reporter.status_changed(&before, &after)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Active,
    /// Nothing is applied or pruned, and what would be is reported.
    Paused,
}

/// Until a good commit has been read, drift is repaired from the manifests in the inventory.
async fn enforce_inventory(worker: &Worker, settings: &Settings) {
    let applied: Vec<Arc<Target>> = worker.applier.select(|tracked| tracked.target.clone());
    worker
        .applier
        .tolerate(settings.config.drift.tolerance(&applied));
    worker.applier.watch(&[]).await;
    worker
        .drift
        .request_checks(applied.iter().map(|target| target.id.clone()).collect());
}

/// Whether a problem can end without any event that would start a reconcile.
fn needs_timed_retry(problem: &Problem) -> bool {
    [
        code::UNREACHABLE,
        code::UNKNOWN_KIND,
        code::INVENTORY,
        code::FORBIDDEN,
        code::REJECTED,
    ]
    .contains(&problem.code)
}

/// This RootSync, and those that declare it directly or through others. Their health includes this
/// one's, so counting it would keep both unhealthy forever.
fn self_and_ancestors(worker: &Worker) -> Vec<ObjectId> {
    let id = |name: &str| ObjectId::new(rootsync::GROUP, rootsync::KIND, worker.namespace(), name);
    let mut others = worker.controller.workers.desired_by_others(worker.name());
    let mut found = vec![id(worker.name())];
    while let Some(index) = others
        .iter()
        .position(|(_, desired)| found.iter().any(|id| desired.find(id).is_some()))
    {
        found.push(id(&others.swap_remove(index).0));
    }
    found
}

fn unhealthy(worker: &Worker, desired: &Desired) -> Vec<(ObjectId, String)> {
    let applier = &worker.applier;
    let not_counted = self_and_ancestors(worker);
    let mut unhealthy = Vec::new();
    for target in &desired.targets {
        if let Some(health) = applier.health(&target.id)
            && health.status != health::Status::Healthy
            && !not_counted.contains(&target.id)
        {
            let separator = if health.message.is_empty() { "" } else { ": " };
            let message = format!("{}{separator}{}", health.status, health.message);
            unhealthy.push((target.id.clone(), message));
        }
    }
    unhealthy
}

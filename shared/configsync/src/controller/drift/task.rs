//! Checks each object that may have drifted when it is due, and reports the results.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tandem_manifest::ObjectId;
use tandem_sync::{
    Target,
    repair::{self, Candidate, FIRST_COMMIT_TIMEOUT, FightState, Outcome, Report},
};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::{check::check, state::fight_advice};
use crate::controller::worker::Worker;

const CONCURRENCY: usize = 16;
/// How long a check is put off while the first sync may still change its object.
const POSTPONEMENT: Duration = Duration::from_millis(200);

pub async fn run(worker: Arc<Worker>) {
    let worker = &*worker;
    let started_at = Instant::now();
    let mut checks = FuturesUnordered::new();
    loop {
        let due = worker
            .drift
            .remediator()
            .take_due(CONCURRENCY - checks.len());
        for target in due {
            if may_be_half_synced(worker, &target.id, started_at) {
                worker.drift.remediator().postpone(target, POSTPONEMENT);
            } else {
                checks.push(async move { (check(worker, &target.id).await, target) });
            }
        }
        let deadline = next_deadline(worker, checks.len());
        tokio::select! {
            changed = worker.applier.changes() => {
                for id in changed {
                    enqueue(worker, &id);
                }
                worker.requeue();
            }
            requested = worker.drift.next_requests() => {
                for id in requested {
                    enqueue(worker, &id);
                }
            }
            Some((outcome, target)) = checks.next() => finish(worker, &target, outcome),
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                if worker.drift.remediator().remove_ended_fights() {
                    worker.requeue();
                }
            }
        }
    }
}

/// Queues an object if its live state differs from the one last found in sync.
fn enqueue(worker: &Worker, id: &ObjectId) {
    match Candidate::of(&worker.applier, id) {
        Candidate::Changed(target) => worker.drift.remediator().enqueue(target),
        Candidate::Unknown => {}
        Candidate::Settled => {
            if worker.drift.remediator().clear(id) {
                worker.requeue();
            }
        }
    }
}

fn may_be_half_synced(worker: &Worker, id: &ObjectId, started_at: Instant) -> bool {
    if worker.drift.is_first_sync_done() {
        return false;
    }
    let Some(desired) = worker.desired() else {
        return started_at.elapsed() < FIRST_COMMIT_TIMEOUT;
    };
    match worker.applier.enforced(id) {
        Some(applied) => repair::may_be_half_synced(&applied, desired.find(id).map(Arc::as_ref)),
        None => true,
    }
}

/// When the next check can start, or the next fight ends.
fn next_deadline(worker: &Worker, checks_in_flight: usize) -> Option<Instant> {
    let remediator = worker.drift.remediator();
    let fight_end = remediator.next_fight_end();
    if checks_in_flight >= CONCURRENCY {
        return fight_end;
    }
    remediator.next_due().into_iter().chain(fight_end).min()
}

/// Records the result of a check, and requeues the sync task if the status is to show it.
fn finish(worker: &Worker, target: &Arc<Target>, outcome: Outcome) {
    let id = &target.id;
    let reporter = &worker.reporter;
    let report = worker.drift.remediator().finish(target, outcome);
    match report {
        Report::Nothing => return,
        Report::NoDrift => {}
        Report::NotReverted(drift) => reporter.drift_not_reverted(id, &drift),
        Report::Reverted(drift, fight) => {
            reporter.drift_reverted(id, &drift, fight != FightState::None);
            if fight == FightState::Began {
                reporter.fight(id, &fight_advice(id, &drift));
            }
        }
        Report::KeepsFailing(error) => warn!(object = %id, %error, "cannot revert a change"),
    }
    worker.requeue();
}

//! Queues the objects that may have drifted, and decides when each is checked: at once, with
//! backoff after a failure, and at a limited rate during a fight with another writer.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use serde_json::json;
use tandem_manifest::{ObjectId, code};
use tandem_sync::{
    Error, Need, backoff,
    drift::{Drift, Fights},
};
use tokio::time::{Instant, sleep_until};
use tracing::warn;

use super::{
    check::{Checked, check},
    state::{FAILURES_REPORTED, Fight},
};
use crate::controller::worker::Worker;

const CONCURRENCY: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// How long a check is put off while the first sync may still change its object.
const POSTPONEMENT: Duration = Duration::from_millis(200);
/// How long a new worker waits for its first commit before it repairs from the inventory alone.
const FIRST_COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

pub async fn run(worker: Arc<Worker>) {
    let worker = &*worker;
    let mut remediator = Remediator {
        worker,
        queue: BTreeMap::new(),
        in_flight: HashSet::new(),
        fights: Fights::default(),
        started_at: Instant::now(),
    };
    let mut checks = FuturesUnordered::new();
    loop {
        for id in remediator.take_due() {
            checks.push(async move { (check(worker, &id).await, id) });
        }
        let deadline = remediator.next_deadline();
        tokio::select! {
            changed = worker.applier.changes() => {
                for id in changed {
                    remediator.enqueue(id);
                }
                worker.requeue();
            }
            requested = worker.drift.next_requests() => {
                for id in requested {
                    remediator.enqueue(id);
                }
            }
            Some((result, id)) = checks.next() => remediator.finish(id, result),
            () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                if worker.drift.remove_ended_fights(Instant::now()) {
                    worker.requeue();
                }
            }
        }
    }
}

struct Remediator<'a> {
    worker: &'a Worker,
    /// Each object to check, with the earliest time for that.
    queue: BTreeMap<ObjectId, Instant>,
    /// The objects that are being checked. One object never has two checks at once.
    in_flight: HashSet<ObjectId>,
    fights: Fights,
    started_at: Instant,
}

impl Remediator<'_> {
    /// Queues an object if its live state differs from the one last found in sync.
    fn enqueue(&mut self, id: ObjectId) {
        let applier = &self.worker.applier;
        match applier.enforced(&id).map(|target| applier.need(&target)) {
            Some(Need::Compare) => {
                let due = self.fights.next_repair(&id).unwrap_or_else(Instant::now);
                self.queue.entry(id).or_insert(due);
            }
            Some(Need::Unknown(_)) => {}
            _ => self.clear(&id),
        }
    }

    fn clear(&self, id: &ObjectId) {
        if self.worker.drift.clear(id) {
            self.worker.requeue();
        }
    }

    /// Takes the objects to check now off the queue.
    fn take_due(&mut self) -> Vec<ObjectId> {
        let now = Instant::now();
        let free_slots = CONCURRENCY - self.in_flight.len();
        let due: Vec<_> = self
            .queue
            .extract_if(.., |id, due| *due <= now && !self.in_flight.contains(id))
            .take(free_slots)
            .collect();
        let mut taken = Vec::new();
        for (id, _) in due {
            if self.may_be_half_synced(&id) {
                self.queue.insert(id, now + POSTPONEMENT);
            } else {
                self.in_flight.insert(id.clone());
                taken.push(id);
            }
        }
        taken
    }

    /// An engine that died during a sync has left changes that the inventory lacks, and a repair
    /// would undo them.
    fn may_be_half_synced(&self, id: &ObjectId) -> bool {
        if self.worker.drift.is_first_sync_done() {
            return false;
        }
        let Some(desired) = self.worker.desired() else {
            return self.started_at.elapsed() < FIRST_COMMIT_TIMEOUT;
        };
        match (desired.find(id), self.worker.applier.enforced(id)) {
            (Some(new), Some(old)) => !new.is_same_as(&old),
            _ => true,
        }
    }

    /// When the next check can start, or the next fight ends.
    fn next_deadline(&self) -> Option<Instant> {
        let fight_end = self.worker.drift.next_fight_end();
        if self.in_flight.len() >= CONCURRENCY {
            return fight_end;
        }
        let waiting = self
            .queue
            .iter()
            .filter(|(id, _)| !self.in_flight.contains(id));
        waiting.map(|(_, due)| *due).chain(fight_end).min()
    }

    /// Records the result of a check, and requeues the sync task to report it.
    fn finish(&mut self, id: ObjectId, result: Result<Checked, Error>) {
        self.in_flight.remove(&id);
        let worker = self.worker;
        match result {
            // The sync task reports these two errors, and the watch tells when they are over.
            Ok(Checked::InSync) | Err(Error::Terminating | Error::Owned(_)) => {
                self.clear(&id);
                worker.requeue();
            }
            Ok(Checked::NotReverted(drift)) => {
                if worker.drift.record_not_reverted(&id, &drift) {
                    worker.reporter.drift_not_reverted(&id, &drift);
                    worker.requeue();
                }
            }
            Ok(Checked::Reverted(drift)) => {
                self.clear(&id);
                self.count_repair(&id, &drift);
                worker.requeue();
            }
            Err(error) => self.retry_later(id, &error),
        }
    }

    /// Reports a repair. If repairs have become a fight, reports that and slows them down.
    fn count_repair(&mut self, id: &ObjectId, drift: &Drift) {
        let is_fight = self.fights.record_repair(id, Instant::now());
        self.worker.reporter.drift_reverted(id, drift, is_fight);
        let (Some(ends), Some(next_repair)) = (self.fights.ends(id), self.fights.next_repair(id))
        else {
            return;
        };
        if let Some(due) = self.queue.get_mut(id) {
            *due = next_repair;
        }
        let advice = fight_advice(id, drift);
        let fight = Fight {
            advice: advice.clone(),
            ends,
        };
        if self.worker.drift.record_fight(id, fight) {
            self.worker.reporter.fight(id, &advice);
        }
    }

    fn retry_later(&mut self, id: ObjectId, error: &Error) {
        let mut problem = error.problem().on(id.clone());
        problem.message = format!("cannot revert a change: {}", problem.message);
        let failures = self.worker.drift.record_failure(&id, problem);
        if failures == FAILURES_REPORTED {
            warn!(object = %id, %error, "cannot revert a change");
            self.worker.requeue();
        }
        let delay = backoff(failures - 1, FIRST_RETRY, LONGEST_RETRY);
        self.queue.insert(id, Instant::now() + delay);
    }
}

/// Names the other writer, and the tolerance that would end the fight.
fn fight_advice(id: &ObjectId, drift: &Drift) -> String {
    if drift.deleted {
        return format!(
            "it keeps being deleted; stop whatever deletes it, or remove it from Git [{}]",
            code::FIGHT
        );
    }
    let mut rule = json!({"kind": id.kind, "name": id.name, "paths": drift.fields});
    if !id.namespace.is_empty() {
        rule["namespace"] = id.namespace.as_str().into();
    }
    format!(
        "{drift}, again and again; to allow that, add to spec.drift.tolerate: {rule} [{}]",
        code::FIGHT
    )
}

//! Queues the objects that may have drifted, and decides when each is checked: at once, with
//! backoff after a failure, and at a limited rate during a fight with another writer. It does no
//! I/O.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use tandem_manifest::ObjectId;
use tokio::time::Instant;

use super::{Outcome, fight::RecentRepairs};
use crate::{Error, Target, drift::Drift};

/// What happens after a check has failed.
#[derive(Clone, Copy)]
pub struct RetryPolicy {
    /// The wait before the next check, given how many had failed in a row before this one.
    pub delay: fn(u32) -> Duration,
    /// After how many failures in a row they are reported.
    pub reported_after: u32,
}

/// What an engine should report about a finished check.
#[derive(Debug, PartialEq, Eq)]
pub enum Report {
    /// The object has no drift.
    NoDrift,
    /// This drift was undone.
    Reverted(Drift, FightState),
    /// This drift was left in place, and differs from what the last check found.
    NotReverted(Drift),
    /// The failures have just reached [`RetryPolicy::reported_after`].
    KeepsFailing(Error),
    /// Nothing is new.
    Nothing,
}

/// Whether another writer keeps undoing an object's repairs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FightState {
    /// Not so far.
    None,
    /// This repair has shown that one does.
    Began,
    /// That was known already.
    Continues,
}

/// The drift checks of one owner's objects.
pub struct Remediator {
    retry: RetryPolicy,
    queue: BTreeMap<ObjectId, Queued>,
    /// The objects that are being checked. One object never has two checks at once.
    in_flight: HashSet<ObjectId>,
    recent_repairs: RecentRepairs,
    fights: BTreeMap<ObjectId, Fight>,
    failures: BTreeMap<ObjectId, Failure>,
    not_reverted: BTreeMap<ObjectId, Drift>,
}

struct Queued {
    target: Arc<Target>,
    due: Instant,
}

struct Fight {
    target: Arc<Target>,
    /// What the last repair undid.
    drift: Drift,
    ends: Instant,
}

struct Failure {
    target: Arc<Target>,
    error: Error,
    /// How many checks in a row have failed.
    count: u32,
}

impl Remediator {
    /// A remediator with an empty queue.
    pub fn new(retry: RetryPolicy) -> Self {
        Self {
            retry,
            queue: BTreeMap::new(),
            in_flight: HashSet::new(),
            recent_repairs: RecentRepairs::default(),
            fights: BTreeMap::new(),
            failures: BTreeMap::new(),
            not_reverted: BTreeMap::new(),
        }
    }

    /// Queues an object for a check. One that is queued already keeps its time.
    pub fn enqueue(&mut self, target: Arc<Target>) {
        let due = match self.queue.get(&target.id) {
            Some(queued) => queued.due,
            None => self
                .recent_repairs
                .next_repair(&target.id)
                .unwrap_or_else(Instant::now),
        };
        self.enqueue_at(target, due);
    }

    fn enqueue_at(&mut self, target: Arc<Target>, due: Instant) {
        self.queue.insert(target.id.clone(), Queued { target, due });
    }

    /// Makes these the only queued objects, and forgets the failures of all others.
    pub fn replace_queue(&mut self, targets: Vec<Arc<Target>>) {
        let ids: HashSet<_> = targets.iter().map(|target| &target.id).collect();
        self.queue.retain(|id, _| ids.contains(id));
        self.failures.retain(|id, _| ids.contains(id));
        for target in targets {
            self.enqueue(target);
        }
    }

    /// Forgets an object's failures and the drift that was left in place. Returns whether it had
    /// any.
    pub fn clear(&mut self, id: &ObjectId) -> bool {
        let had_drift = self.not_reverted.remove(id).is_some();
        let had_failures = self.failures.remove(id).is_some();
        had_drift || had_failures
    }

    /// Takes up to `limit` objects that are due off the queue. Each must be given back to
    /// [`Remediator::finish`] or [`Remediator::postpone`].
    pub fn take_due(&mut self, limit: usize) -> Vec<Arc<Target>> {
        let now = Instant::now();
        let due: Vec<_> = self
            .queue
            .extract_if(.., |id, queued| {
                queued.due <= now && !self.in_flight.contains(id)
            })
            .take(limit)
            .map(|(_, queued)| queued.target)
            .collect();
        self.in_flight
            .extend(due.iter().map(|target| target.id.clone()));
        due
    }

    /// Puts an object that was not checked back in the queue.
    pub fn postpone(&mut self, target: Arc<Target>, delay: Duration) {
        self.in_flight.remove(&target.id);
        self.enqueue_at(target, Instant::now() + delay);
    }

    /// Records the result of a check, and queues a retry if it has failed.
    pub fn finish(&mut self, target: &Arc<Target>, outcome: Outcome) -> Report {
        let id = &target.id;
        self.in_flight.remove(id);
        match outcome {
            Outcome::NoDrift => {
                self.clear(id);
                Report::NoDrift
            }
            Outcome::Reverted(drift) => {
                self.clear(id);
                let fight = self.record_repair(target, &drift);
                Report::Reverted(drift, fight)
            }
            Outcome::NotReverted(drift) => {
                let previous = self.not_reverted.insert(id.clone(), drift.clone());
                if previous.as_ref() == Some(&drift) {
                    Report::Nothing
                } else {
                    Report::NotReverted(drift)
                }
            }
            Outcome::Failed(error) => self.record_failure(target, error),
        }
    }

    fn record_repair(&mut self, target: &Arc<Target>, drift: &Drift) -> FightState {
        let id = &target.id;
        let repairs = &mut self.recent_repairs;
        repairs.record_repair(id, Instant::now());
        let (Some(ends), Some(next_repair)) = (repairs.ends(id), repairs.next_repair(id)) else {
            return FightState::None;
        };
        // It may have been queued again while it was being repaired.
        if let Some(queued) = self.queue.get_mut(id) {
            queued.due = next_repair;
        }
        let fight = Fight {
            target: target.clone(),
            drift: drift.clone(),
            ends,
        };
        match self.fights.insert(id.clone(), fight) {
            None => FightState::Began,
            Some(_) => FightState::Continues,
        }
    }

    fn record_failure(&mut self, target: &Arc<Target>, error: Error) -> Report {
        let earlier = self.failures.get(&target.id).map_or(0, |last| last.count);
        let count = earlier.saturating_add(1);
        let failure = Failure {
            target: target.clone(),
            error: error.clone(),
            count,
        };
        self.failures.insert(target.id.clone(), failure);
        self.enqueue_at(target.clone(), Instant::now() + (self.retry.delay)(earlier));
        if count == self.retry.reported_after {
            Report::KeepsFailing(error)
        } else {
            Report::Nothing
        }
    }

    /// Forgets the fights whose other writer has stopped. Returns whether there were any.
    pub fn remove_ended_fights(&mut self) -> bool {
        let now = Instant::now();
        let before = self.fights.len();
        self.fights.retain(|_, fight| fight.ends > now);
        self.fights.len() < before
    }

    /// When the next check can start. It may be in the past.
    pub fn next_due(&self) -> Option<Instant> {
        self.queue
            .iter()
            .filter(|(id, _)| !self.in_flight.contains(id))
            .map(|(_, queued)| queued.due)
            .min()
    }

    /// When to call [`Remediator::remove_ended_fights`]. It may be in the past.
    pub fn next_fight_end(&self) -> Option<Instant> {
        self.fights.values().map(|fight| fight.ends).min()
    }

    /// The next time in the future at which a check falls due, or a fight's pause or the fight
    /// itself ends. It is for a caller that does not always check what is due.
    pub fn next_change(&self) -> Option<Instant> {
        let mut times: Vec<_> = self.queue.values().map(|queued| queued.due).collect();
        for (id, fight) in &self.fights {
            times.push(fight.ends);
            times.extend(self.recent_repairs.next_repair(id));
        }
        let now = Instant::now();
        times.into_iter().filter(|time| *time > now).min()
    }

    /// The objects that another writer keeps changing, each with what its last repair undid.
    pub fn fights(&self) -> impl Iterator<Item = (&Target, &Drift)> {
        self.fights
            .values()
            .map(|fight| (&*fight.target, &fight.drift))
    }

    /// The objects whose checks keep failing, each with its last error.
    pub fn failures(&self) -> impl Iterator<Item = (&Target, &Error)> {
        self.failures
            .values()
            .filter(|failure| self.keeps_failing(failure))
            .map(|failure| (&*failure.target, &failure.error))
    }

    /// The drift that checks have left in place.
    pub fn not_reverted(&self) -> &BTreeMap<ObjectId, Drift> {
        &self.not_reverted
    }

    /// Whether an object is among the fights, the failures or the drift that was left in place.
    pub fn is_reported(&self, id: &ObjectId) -> bool {
        let failure = self.failures.get(id);
        failure.is_some_and(|failure| self.keeps_failing(failure))
            || self.not_reverted.contains_key(id)
            || self.fights.contains_key(id)
    }

    fn keeps_failing(&self, failure: &Failure) -> bool {
        failure.count >= self.retry.reported_after
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tandem_manifest::{Object, Origin};
    use tokio::time::{advance, sleep_until};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);
    const RETRY: RetryPolicy = RetryPolicy {
        delay: |earlier| (earlier + 1) * SECOND,
        reported_after: 2,
    };

    fn target(name: &str) -> Arc<Target> {
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}});
        Arc::new(Target::of_marked(&Object(object), Origin::default()))
    }

    fn error() -> Error {
        Error::Unreachable("down".into())
    }

    /// Queues the object, waits until it is due, and finishes its check.
    async fn check(remediator: &mut Remediator, target: &Arc<Target>, outcome: Outcome) -> Report {
        remediator.enqueue(target.clone());
        sleep_until(remediator.next_due().unwrap()).await;
        assert_eq!(remediator.take_due(usize::MAX).len(), 1);
        remediator.finish(target, outcome)
    }

    #[tokio::test(start_paused = true)]
    async fn an_object_has_one_check_at_a_time_and_a_change_meanwhile_gets_another() {
        let mut remediator = Remediator::new(RETRY);
        for name in ["a", "b", "c"] {
            remediator.enqueue(target(name));
        }
        assert_eq!(remediator.take_due(2).len(), 2);
        assert_eq!(remediator.take_due(2).len(), 1);

        remediator.enqueue(target("a"));
        assert!(remediator.take_due(2).is_empty());
        assert_eq!(remediator.next_due(), None);
        remediator.finish(&target("a"), Outcome::NoDrift);
        assert_eq!(remediator.take_due(2).len(), 1);

        remediator.postpone(target("a"), SECOND);
        assert!(remediator.take_due(2).is_empty());
        advance(SECOND).await;
        assert_eq!(remediator.take_due(2).len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn failures_back_off_and_are_reported_once_until_a_check_succeeds() {
        let start = Instant::now();
        let mut remediator = Remediator::new(RETRY);
        let a = target("a");
        for (at_second, expected, listed) in [
            (0, Report::Nothing, 0),
            (1, Report::KeepsFailing(error()), 1),
            (3, Report::Nothing, 1),
        ] {
            let report = check(&mut remediator, &a, Outcome::Failed(error())).await;
            assert_eq!(report, expected);
            assert_eq!(start.elapsed(), at_second * SECOND);
            assert_eq!(remediator.failures().count(), listed);
        }
        check(&mut remediator, &a, Outcome::NoDrift).await;
        assert!(!remediator.is_reported(&a.id));
        assert_eq!(remediator.next_due(), None);
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_queue_keeps_the_backoff_of_its_objects_and_forgets_the_others() {
        let mut remediator = Remediator::new(RetryPolicy {
            reported_after: 1,
            ..RETRY
        });
        remediator.replace_queue(vec![target("a"), target("b")]);
        for target in remediator.take_due(usize::MAX) {
            remediator.finish(&target, Outcome::Failed(error()));
        }
        remediator.replace_queue(vec![target("a")]);
        assert!(remediator.take_due(usize::MAX).is_empty());
        assert_eq!(remediator.failures().count(), 1);
        assert_eq!(remediator.next_change(), Some(Instant::now() + SECOND));
        advance(SECOND).await;
        assert_eq!(remediator.next_change(), None);
        assert_eq!(remediator.take_due(usize::MAX).len(), 1);
    }

    #[tokio::test(start_paused = true)]
    async fn a_fight_is_announced_once_slows_repairs_and_ends_when_the_writer_stops() {
        let start = Instant::now();
        let mut remediator = Remediator::new(RETRY);
        let a = target("a");
        let mut states = vec![FightState::None; 4];
        states.extend([
            FightState::Began,
            FightState::Continues,
            FightState::Continues,
        ]);
        for state in states {
            let report = check(&mut remediator, &a, Outcome::Reverted(Drift::deletion())).await;
            assert_eq!(report, Report::Reverted(Drift::deletion(), state));
        }
        assert_eq!(start.elapsed(), Duration::from_millis(250 + 500));
        assert_eq!(remediator.next_change(), Some(Instant::now() + SECOND));
        assert!(!remediator.remove_ended_fights());
        assert_eq!(remediator.fights().count(), 1);

        sleep_until(remediator.next_fight_end().unwrap()).await;
        assert!(remediator.remove_ended_fights());
        assert!(!remediator.is_reported(&a.id));
    }

    #[tokio::test(start_paused = true)]
    async fn drift_that_is_left_in_place_is_reported_when_it_is_new() {
        let mut remediator = Remediator::new(RETRY);
        let a = target("a");
        for (drift, expected) in [
            (Drift::default(), Report::NotReverted(Drift::default())),
            (Drift::default(), Report::Nothing),
            (Drift::deletion(), Report::NotReverted(Drift::deletion())),
        ] {
            let report = check(&mut remediator, &a, Outcome::NotReverted(drift)).await;
            assert_eq!(report, expected);
        }
        assert!(remediator.clear(&a.id));
        assert!(remediator.not_reverted().is_empty());
    }
}

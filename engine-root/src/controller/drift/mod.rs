//! Puts changed objects back to what was last applied, or only reports them. It runs beside the
//! sync and needs no Git.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    mem,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use serde_json::json;
use tandem_manifest::{ObjectId, Problem, code};
use tandem_sync::{
    Applier, Error, Need, Target,
    applier::Verdict,
    backoff,
    drift::{Drift, Fights},
    watch::ObservedState,
};
use tokio::{
    sync::Notify,
    time::{Instant, sleep_until},
};
use tracing::warn;

use super::worker::{Session, options};
use crate::{
    desired::Desired,
    rootsync::{DriftMode, Notes},
};

const CONCURRENCY: usize = 16;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
/// A repair often fails once or twice while its namespace is being put back, which is no news.
const FAILURES_REPORTED: u32 = 4;
/// How long a new session waits to hear from Git before it enforces the inventory alone.
const FIRST_READING: Duration = Duration::from_secs(10);

/// What the drift task and the sync task tell each other.
#[derive(Default)]
pub struct Board {
    state: Mutex<State>,
    asked: Notify,
}

#[derive(Default)]
struct State {
    /// Whether the sync task has made a pass since it first heard from Git.
    caught_up: bool,
    suspects: BTreeSet<ObjectId>,
    /// New versions that cannot be applied over the live object, and take its place if someone
    /// deletes it.
    successors: HashMap<ObjectId, Arc<Target>>,
    /// Drift that is left in place.
    drifted: BTreeMap<ObjectId, Drift>,
    /// Each with the time at which it ends.
    fights: BTreeMap<ObjectId, (String, Instant)>,
    failures: BTreeMap<ObjectId, (u32, Problem)>,
}

impl Board {
    /// Has objects looked at that may have changed with no event, or under other rules.
    pub fn examine(&self, ids: impl Iterator<Item = ObjectId>) {
        let ids: Vec<_> = ids.collect();
        self.state.lock().suspects.extend(ids);
        self.asked.notify_one();
    }

    /// Has the drift that was left in place looked at again, since the reason to leave it may have
    /// passed.
    pub fn reexamine(&self) {
        let drifted: Vec<_> = self.state.lock().drifted.keys().cloned().collect();
        self.examine(drifted.into_iter());
    }

    /// Whether the status tells of this object's drift.
    pub fn reports(&self, id: &ObjectId) -> bool {
        let state = self.state.lock();
        let keeps_failing = state
            .failures
            .get(id)
            .is_some_and(|(count, _)| *count >= FAILURES_REPORTED);
        keeps_failing || state.drifted.contains_key(id) || state.fights.contains_key(id)
    }

    pub fn note_caught_up(&self) {
        self.state.lock().caught_up = true;
    }

    pub fn offer_successor(&self, target: &Arc<Target>) {
        self.state
            .lock()
            .successors
            .insert(target.id.clone(), target.clone());
    }

    pub fn keep_successors(&self, desired: &Desired) {
        self.state
            .lock()
            .successors
            .retain(|id, old| desired.find(id).is_some_and(|new| new.is_same_as(old)));
    }

    /// The drift that is left in place for now, and the drift that is never reverted.
    pub fn drifted(&self, applier: &Applier) -> Notes {
        let lasting =
            applier.select(|tracked| Some((tracked.id.clone(), tracked.remarks.lasting_drift()?)));
        let mut drifted = BTreeMap::from_iter(lasting);
        drifted.extend(self.state.lock().drifted.clone());
        drifted
            .into_iter()
            .map(|(id, drift)| (id, drift.to_string()))
            .collect()
    }

    pub fn fights(&self) -> Notes {
        self.state
            .lock()
            .fights
            .iter()
            .map(|(id, (message, _))| (id.clone(), message.clone()))
            .collect()
    }

    pub fn failures(&self) -> Vec<Problem> {
        let state = self.state.lock();
        state
            .failures
            .values()
            .filter(|(count, _)| *count >= FAILURES_REPORTED)
            .map(|(_, it)| it.clone())
            .collect()
    }
}

/// Whether this step of a plan is the drift task's work rather than the sync's.
pub fn is_left_to_repair(session: &Session, id: &ObjectId, need: &Need) -> bool {
    *need == Need::Look && session.applier.enforced(id).is_some()
}

enum Finding {
    InSync,
    Reverted(Drift),
    Left(Drift),
}

struct Guard<'a> {
    session: &'a Session,
    /// Each suspect, with the time from which it may be looked at.
    queue: BTreeMap<ObjectId, Instant>,
    in_hand: HashSet<ObjectId>,
    fights: Fights,
    began: Instant,
}

pub async fn run(session: Arc<Session>) {
    let mut guard = Guard {
        session: &session,
        queue: BTreeMap::new(),
        in_hand: HashSet::new(),
        fights: Fights::default(),
        began: Instant::now(),
    };
    let mut looks = FuturesUnordered::new();
    loop {
        looks.extend(guard.take_due().into_iter().map(|id| look(&session, id)));
        let next = guard.next_time();
        tokio::select! {
            changed = session.applier.changes() => {
                changed.into_iter().for_each(|id| guard.suspect(id));
                session.wake.notify_one();
            }
            () = session.drift.asked.notified() => {
                let suspects = mem::take(&mut session.drift.state.lock().suspects);
                suspects.into_iter().for_each(|id| guard.suspect(id));
            }
            Some((id, finding)) = looks.next() => guard.conclude(id, finding),
            () = sleep_until(next.unwrap_or_else(Instant::now)), if next.is_some() => guard.end_fights(),
        }
    }
}

async fn look(session: &Session, id: ObjectId) -> (ObjectId, Result<Finding, Error>) {
    let settings = session.settings();
    let remarks_before = session.applier.remarks(&id);
    let finding = if settings.spec.drift_mode == DriftMode::Report
        || settings.requests.pause_left().is_some()
    {
        let verdict = session
            .applier
            .inspect(&id, |target| {
                options(&session.footing, target, Arc::default())
            })
            .await;
        verdict.map(|verdict| match verdict {
            Verdict::InSync => Finding::InSync,
            Verdict::Missing => Finding::Left(Drift {
                deleted: true,
                ..Drift::default()
            }),
            Verdict::Differs(drift) => Finding::Left(drift),
        })
    } else {
        let successor = session.drift.state.lock().successors.get(&id).cloned();
        let applied =
            match successor.filter(|_| session.applier.observed(&id) == ObservedState::Absent) {
                Some(successor) => session.apply(&successor, &Arc::default()).await,
                None => session.repair(&id).await,
            };
        applied.map(|applied| applied.drift.map_or(Finding::InSync, Finding::Reverted))
    };
    let remarks = session.applier.remarks(&id);
    if let Some(drift) = remarks.lasting_drift()
        && remarks_before.lasting_drift().as_ref() != Some(&drift)
    {
        session.reporter.drift_left(&id, &drift);
    }
    // The sync task stores and reports them.
    if remarks != remarks_before {
        session.wake.notify_one();
    }
    (id, finding)
}

impl Guard<'_> {
    fn suspect(&mut self, id: ObjectId) {
        let applier = &self.session.applier;
        match applier.enforced(&id).map(|target| applier.need(&target)) {
            Some(Need::Look) => {
                let due = self.fights.next_repair(&id).unwrap_or_else(Instant::now);
                self.queue.entry(id).or_insert(due);
            }
            Some(Need::Unknown(_)) => {}
            _ => self.clear(&id),
        }
    }

    fn clear(&self, id: &ObjectId) {
        let mut state = self.session.drift.state.lock();
        if state.drifted.remove(id).is_some() | state.failures.remove(id).is_some() {
            self.session.wake.notify_one();
        }
    }

    fn take_due(&mut self) -> Vec<ObjectId> {
        let now = Instant::now();
        let room = CONCURRENCY - self.in_hand.len();
        let due = self
            .queue
            .extract_if(.., |id, due| *due <= now && !self.in_hand.contains(id));
        let due: Vec<_> = due.take(room).map(|(id, _)| id).collect();
        let (early, due): (Vec<_>, Vec<_>) =
            due.into_iter().partition(|id| self.may_be_half_synced(id));
        self.queue
            .extend(early.into_iter().map(|id| (id, now + FIRST_RETRY * 2)));
        self.in_hand.extend(due.iter().cloned());
        due
    }

    /// An engine that died during a sync has left changes that the inventory lacks, and a repair
    /// would undo them.
    fn may_be_half_synced(&self, id: &ObjectId) -> bool {
        if self.session.drift.state.lock().caught_up {
            return false;
        }
        let Some(desired) = self.session.desired() else {
            return self.began.elapsed() < FIRST_READING;
        };
        desired
            .find(id)
            .zip(self.session.applier.enforced(id))
            .is_none_or(|(new, old)| !new.is_same_as(&old))
    }

    fn next_time(&self) -> Option<Instant> {
        let has_room = self.in_hand.len() < CONCURRENCY;
        let queued = self
            .queue
            .iter()
            .take_while(|_| has_room)
            .filter(|(id, _)| !self.in_hand.contains(id));
        let state = self.session.drift.state.lock();
        queued
            .map(|(_, due)| *due)
            .chain(state.fights.values().map(|(_, ends)| *ends))
            .min()
    }

    fn end_fights(&self) {
        let now = Instant::now();
        if self
            .session
            .drift
            .state
            .lock()
            .fights
            .extract_if(.., |_, (_, ends)| *ends <= now)
            .count()
            > 0
        {
            self.session.wake.notify_one();
        }
    }

    fn conclude(&mut self, id: ObjectId, finding: Result<Finding, Error>) {
        self.in_hand.remove(&id);
        let session = self.session;
        match finding {
            // The sync task reports these two, and the watch tells when they are over.
            Ok(Finding::InSync) | Err(Error::Terminating | Error::Owned(_)) => self.clear(&id),
            Ok(Finding::Left(drift)) => {
                let old = session
                    .drift
                    .state
                    .lock()
                    .drifted
                    .insert(id.clone(), drift.clone());
                if old.as_ref() == Some(&drift) {
                    return;
                }
                session.reporter.drift_left(&id, &drift);
            }
            Ok(Finding::Reverted(drift)) => {
                self.clear(&id);
                self.count_round(&id, &drift);
            }
            Err(error) => return self.retry(id, &error),
        }
        session.wake.notify_one();
    }

    fn count_round(&mut self, id: &ObjectId, drift: &Drift) {
        let is_fight = self.fights.count(id, Instant::now());
        self.session.reporter.drift_reverted(id, drift, is_fight);
        if let (Some(ends), Some(next)) = (self.fights.ends(id), self.fights.next_repair(id)) {
            self.queue.entry(id.clone()).and_modify(|due| *due = next);
            let message = advice(id, drift);
            let old = self
                .session
                .drift
                .state
                .lock()
                .fights
                .insert(id.clone(), (message.clone(), ends));
            if old.is_none() {
                self.session.reporter.fight(id, &message);
            }
        }
    }

    fn retry(&mut self, id: ObjectId, error: &Error) {
        let mut problem = error.problem().on(id.clone());
        problem.message = format!("cannot revert a change: {}", problem.message);
        let mut state = self.session.drift.state.lock();
        let count = state.failures.get(&id).map_or(0, |(count, _)| *count);
        if count + 1 == FAILURES_REPORTED {
            warn!(object = %id, %error, "cannot revert a change");
            self.session.wake.notify_one();
        }
        state
            .failures
            .insert(id.clone(), (count.saturating_add(1), problem));
        self.queue.insert(
            id,
            Instant::now() + backoff(count, FIRST_RETRY, LONGEST_RETRY),
        );
    }
}

/// Names the other writer and the line that would end the fight.
fn advice(id: &ObjectId, drift: &Drift) -> String {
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

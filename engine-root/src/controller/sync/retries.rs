//! What one pass leaves for the next: what has failed, and since when an object has been waiting.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use tandem_manifest::{ObjectId, Problem, code};
use tandem_prune::Request;
use tandem_sync::{Error, Target, backoff};
use tokio::time::Instant;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// An invalid object can become valid with no commit, when a CRD or an admission policy changes.
const LONGEST_RETRY_IF_INVALID: Duration = Duration::from_secs(300);

struct Failure {
    /// What was being applied; `None` for a deletion.
    target: Option<Arc<Target>>,
    error: Error,
    count: u32,
    /// `None` if trying again is pointless.
    retry: Option<Instant>,
}

/// Whatever a pass does not mention again is forgotten.
#[derive(Default)]
pub struct Memory {
    failures: HashMap<ObjectId, Failure>,
    waits: HashMap<ObjectId, Instant>,
    earlier_failures: HashMap<ObjectId, Failure>,
    earlier_waits: HashMap<ObjectId, Instant>,
    /// The deadlines that this pass has met and that are yet to come.
    deadlines: Vec<Instant>,
}

impl Memory {
    pub fn begin_pass(&mut self) {
        self.earlier_failures = mem::take(&mut self.failures);
        self.earlier_waits = mem::take(&mut self.waits);
        self.deadlines.clear();
    }

    pub fn forget_failures(&mut self) {
        self.failures.clear();
    }

    /// The last error, if it is too early to try the same thing again.
    pub fn resting(&mut self, id: &ObjectId, target: Option<&Arc<Target>>) -> Option<Error> {
        let failure = self.earlier_failures.remove(id)?;
        match (&failure.target, target) {
            (Some(old), Some(new)) if old.is_same_as(new) => {}
            (None, None) => {}
            _ => return None,
        }
        let error = failure
            .retry
            .is_none_or(|retry| retry > Instant::now())
            .then(|| failure.error.clone());
        let failures = if error.is_some() {
            &mut self.failures
        } else {
            &mut self.earlier_failures
        };
        failures.insert(id.clone(), failure);
        error
    }

    /// Gives the number of failures in a row.
    pub fn fail(&mut self, id: &ObjectId, target: Option<&Arc<Target>>, error: &Error) -> u32 {
        let count = self
            .earlier_failures
            .get(id)
            .map_or(0, |failure| failure.count);
        let longest = if error.is_transient() {
            LONGEST_RETRY
        } else {
            LONGEST_RETRY_IF_INVALID
        };
        let is_hopeless = matches!(error, Error::Immutable { .. } | Error::BadName(_));
        let retry = (!is_hopeless).then(|| Instant::now() + backoff(count, FIRST_RETRY, longest));
        let count = count.saturating_add(1);
        self.failures.insert(
            id.clone(),
            Failure {
                target: target.cloned(),
                error: error.clone(),
                count,
                retry,
            },
        );
        count
    }

    /// Notes that an object waits, and tells whether it has done so for longer than `patience`.
    pub fn is_overdue(&mut self, id: &ObjectId, patience: Duration) -> bool {
        let since = self
            .earlier_waits
            .get(id)
            .copied()
            .unwrap_or_else(Instant::now);
        let deadline = *self.waits.entry(id.clone()).or_insert(since) + patience;
        let is_overdue = deadline <= Instant::now();
        self.deadlines.extend((!is_overdue).then_some(deadline));
        is_overdue
    }

    /// When another pass is due, if nothing else happens.
    pub fn next_pass(&self) -> Option<Instant> {
        self.failures
            .values()
            .filter_map(|failure| failure.retry)
            .chain(self.deadlines.iter().copied())
            .min()
    }
}

/// What a pass could not finish.
#[derive(Default)]
pub struct Outstanding {
    pub problems: Vec<Problem>,
    pub waiting: Vec<(ObjectId, String)>,
    pub terminating: Vec<(ObjectId, String)>,
    /// What has left Git, and stays managed because an Application uses it.
    pub retained: Vec<(ObjectId, String)>,
    pub held: Option<Request>,
    /// Whether it changed anything, so that what waits may now go ahead.
    pub made_progress: bool,
    /// Whether an object has changed, and the drift task has yet to repair or report it.
    pub awaits_repair: bool,
}

impl Outstanding {
    /// `reason` completes "it waits for".
    pub fn wait(&mut self, memory: &mut Memory, patience: Duration, id: &ObjectId, reason: &str) {
        if memory.is_overdue(id, patience) {
            let message = format!("it has waited over {} s for {reason}", patience.as_secs());
            self.problems
                .push(Problem::new(code::WAITED_TOO_LONG, message).on(id.clone()));
        }
        self.waiting
            .push((id.clone(), format!("waits for {reason}")));
    }
}

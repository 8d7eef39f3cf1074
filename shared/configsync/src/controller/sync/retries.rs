//! What one reconcile leaves for the next about single objects: the backoff of each that has
//! failed, and since when each has been waiting.

use std::{collections::HashMap, mem, sync::Arc, time::Duration};

use tandem_manifest::ObjectId;
use tandem_sync::{Error, Target, backoff};
use tokio::time::Instant;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);
/// An invalid object can become valid with no commit, when a CRD or an admission policy changes.
const LONGEST_RETRY_IF_INVALID: Duration = Duration::from_secs(300);

/// A failure or a wait is forgotten unless each reconcile records it again or carries it over.
#[derive(Default)]
pub struct Retries {
    previous: Records,
    current: Records,
    /// When each of the current waits will time out.
    timeouts: Vec<Instant>,
}

/// What one reconcile recorded.
#[derive(Default)]
struct Records {
    failures: HashMap<ObjectId, Failure>,
    waiting_since: HashMap<ObjectId, Instant>,
}

struct Failure {
    operation: Operation,
    error: Error,
    /// How many attempts in a row have failed.
    count: u32,
    /// `None` if the same operation can never succeed.
    retry_at: Option<Instant>,
}

/// What was attempted on an object. A backoff applies only to the same operation.
pub enum Operation {
    Apply(Arc<Target>),
    /// Pruning or releasing.
    Remove,
}

impl Operation {
    fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Apply(one), Self::Apply(other)) => one.is_same_as(other),
            (Self::Remove, Self::Remove) => true,
            _ => false,
        }
    }
}

/// How long an object has been waiting.
#[derive(PartialEq)]
pub enum Wait {
    InTime,
    TimedOut,
}

impl Retries {
    pub fn begin_reconcile(&mut self) {
        self.previous = mem::take(&mut self.current);
        self.timeouts.clear();
    }

    /// Ends every backoff. Call it between two reconciles.
    pub fn forget_failures(&mut self) {
        self.current.failures.clear();
    }

    /// If it is too early to retry the operation, carries its failure over to this reconcile and
    /// returns the error. Call it once, before each attempt.
    pub fn carry_over_backoff(&mut self, id: &ObjectId, operation: &Operation) -> Option<Error> {
        let failure = self.previous.failures.remove(id)?;
        if !failure.operation.is_same_as(operation) {
            return None;
        }
        if failure
            .retry_at
            .is_some_and(|retry_at| retry_at <= Instant::now())
        {
            // Kept so that another failure adds to the count.
            self.previous.failures.insert(id.clone(), failure);
            return None;
        }
        let error = failure.error.clone();
        self.current.failures.insert(id.clone(), failure);
        Some(error)
    }

    /// Returns how many attempts in a row have now failed.
    pub fn record_failure(&mut self, id: &ObjectId, operation: Operation, error: &Error) -> u32 {
        let earlier = self
            .previous
            .failures
            .get(id)
            .map_or(0, |failure| failure.count);
        let longest = if error.is_transient() {
            LONGEST_RETRY
        } else {
            LONGEST_RETRY_IF_INVALID
        };
        let retry_at = match error {
            Error::Immutable { .. } | Error::BadName(_) => None,
            _ => Some(Instant::now() + backoff(earlier, FIRST_RETRY, longest)),
        };
        let count = earlier.saturating_add(1);
        let failure = Failure {
            operation,
            error: error.clone(),
            count,
            retry_at,
        };
        self.current.failures.insert(id.clone(), failure);
        count
    }

    /// Records that an object waits, or still does.
    pub fn record_wait(&mut self, id: &ObjectId, timeout: Duration) -> Wait {
        let since = self
            .previous
            .waiting_since
            .get(id)
            .copied()
            .unwrap_or_else(Instant::now);
        let since = *self
            .current
            .waiting_since
            .entry(id.clone())
            .or_insert(since);
        let deadline = since + timeout;
        if deadline <= Instant::now() {
            return Wait::TimedOut;
        }
        self.timeouts.push(deadline);
        Wait::InTime
    }

    /// When the next backoff ends or the next wait times out.
    pub fn next_deadline(&self) -> Option<Instant> {
        let retries = self
            .current
            .failures
            .values()
            .filter_map(|failure| failure.retry_at);
        retries.chain(self.timeouts.iter().copied()).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_lasts_only_while_each_reconcile_carries_it_over() {
        let id = ObjectId::of_namespace("shop");
        let error = Error::BadName("a/b".into());
        let mut retries = Retries::default();
        assert_eq!(retries.record_failure(&id, Operation::Remove, &error), 1);
        for _ in 0..2 {
            retries.begin_reconcile();
            assert_eq!(
                retries.carry_over_backoff(&id, &Operation::Remove),
                Some(error.clone())
            );
        }
        retries.begin_reconcile();
        retries.begin_reconcile();
        assert_eq!(retries.carry_over_backoff(&id, &Operation::Remove), None);
    }
}

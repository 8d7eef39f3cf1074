//! When to poll a source, such as a Git repository, and how recent a fetch the poll needs.
//!
//! A [`PollTimer`] serves one reader of a source. It merges refresh requests, keeps the time of the
//! next poll, and backs off after failures. [`PollSlots`] spreads the polls of many readers over a
//! period. The periods, what counts as a failure and what requests a refresh are each engine's
//! policy.
//!
//! Readers share Git mirrors, so a poll need not fetch. Each poll has a *cutoff*: a fetch that
//! anyone has made since then will do.

use std::{
    future::pending,
    hash::{BuildHasher, Hash, RandomState},
    time::{Duration, Instant},
};

use tokio::time::{Interval, MissedTickBehavior, interval_at, sleep_until};

use crate::backoff;

/// How many slots a period has.
pub const SLOTS: u32 = 16;

/// The present time on tokio's clock, which tests can pause.
fn now() -> Instant {
    tokio::time::Instant::now().into_std()
}

/// How recent a fetch a scheduled poll needs.
#[derive(Clone, Copy, Debug)]
pub enum Freshness {
    /// One that would have done for the last poll.
    Unchanged,
    /// One that is at most this old when the poll begins.
    MaxAge(Duration),
}

impl Freshness {
    /// A fetch that is made after the poll begins.
    pub const NEW: Self = Self::MaxAge(Duration::ZERO);
}

/// The timing of one reader's polls.
#[derive(Debug)]
pub struct PollTimer {
    /// That of the last poll. It never moves back.
    cutoff: Instant,
    /// The cutoff of a poll that has been requested and has not begun.
    requested: Option<Instant>,
    scheduled: Option<Scheduled>,
    /// How many polls in a row have failed.
    failures: u32,
}

#[derive(Clone, Copy, Debug)]
struct Scheduled {
    at: Instant,
    freshness: Freshness,
}

impl PollTimer {
    /// A timer with no poll due, for which a fetch since `cutoff` will do.
    pub fn new(cutoff: Instant) -> Self {
        Self {
            cutoff,
            requested: None,
            scheduled: None,
            failures: 0,
        }
    }

    /// The cutoff of the last poll.
    pub fn cutoff(&self) -> Instant {
        self.cutoff
    }

    /// Requests a poll that needs no newer fetch than the last one did.
    pub fn request(&mut self) {
        self.request_since(self.cutoff);
    }

    /// Requests a poll from a fetch made since `cutoff`. One poll answers all requests before it.
    pub fn request_since(&mut self, cutoff: Instant) {
        let strictest = self.requested.unwrap_or(self.cutoff).max(cutoff);
        self.requested = Some(strictest);
    }

    /// Schedules the next poll after `delay`, in place of any that was scheduled.
    pub fn schedule_in(&mut self, delay: Duration, freshness: Freshness) {
        let at = now() + delay;
        self.scheduled = Some(Scheduled { at, freshness });
    }

    /// Schedules a new fetch for when the last poll's cutoff is `period` old.
    pub fn schedule_after_cutoff(&mut self, period: Duration) {
        self.scheduled = Some(Scheduled {
            at: self.cutoff + period,
            freshness: Freshness::NEW,
        });
    }

    /// When the next poll is scheduled, if it is.
    pub fn scheduled_at(&self) -> Option<Instant> {
        self.scheduled.map(|scheduled| scheduled.at)
    }

    /// Waits for the time of the scheduled poll, or forever if there is none.
    pub async fn wait_for_schedule(&self) {
        match self.scheduled_at() {
            Some(time) => sleep_until(time.into()).await,
            None => pending().await,
        }
    }

    /// Begins a poll if one is requested or its scheduled time has come, and returns its cutoff.
    /// The caller schedules the next one when it knows the result.
    pub fn begin_if_due(&mut self) -> Option<Instant> {
        let now = now();
        if let Some(due) = self.scheduled.take_if(|scheduled| scheduled.at <= now) {
            let cutoff = match due.freshness {
                Freshness::Unchanged => None,
                Freshness::MaxAge(age) => now.checked_sub(age),
            };
            self.request_since(cutoff.unwrap_or(self.cutoff));
        }
        self.cutoff = self.requested.take()?;
        self.scheduled = None;
        Some(self.cutoff)
    }

    /// Begins a poll that needs a new fetch, whether or not one is due.
    pub fn begin_now(&mut self) {
        self.request_since(now());
        self.begin_if_due();
    }

    /// Counts a failure towards [`PollTimer::retry_delay`].
    pub fn record_failure(&mut self) {
        self.failures = self.failures.saturating_add(1);
    }

    /// Makes the next failure the first, as after a success.
    pub fn reset_backoff(&mut self) {
        self.failures = 0;
    }

    /// How long to wait after the last failure: `first`, doubled for each earlier failure in a row
    /// up to `longest`, with [jitter](backoff()).
    pub fn retry_delay(&self, first: Duration, longest: Duration) -> Duration {
        backoff(self.failures.saturating_sub(1), first, longest)
    }
}

/// Gives each source a random slot in a period, so that all readers of one source share a fetch,
/// and sources are not all fetched at once.
pub struct PollSlots {
    ticks: Interval,
    current: u64,
    hasher: RandomState,
}

impl PollSlots {
    /// The first slot begins one slot's length from now.
    pub fn new(period: Duration) -> Self {
        let length = (period / SLOTS).max(Duration::from_millis(1));
        let mut ticks = interval_at((now() + length).into(), length);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        Self {
            ticks,
            current: 0,
            hasher: RandomState::new(),
        }
    }

    /// Waits for the next slot. Safe to cancel.
    pub async fn tick(&mut self) {
        self.ticks.tick().await;
        self.current = (self.current + 1) % u64::from(SLOTS);
    }

    /// Whether the current slot is that of `source`.
    pub fn is_due(&self, source: impl Hash) -> bool {
        self.hasher.hash_one(source) % u64::from(SLOTS) == self.current
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{advance, timeout};

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn one_poll_answers_all_requests_and_its_cutoff_never_moves_back() {
        let start = now();
        let mut timer = PollTimer::new(start);
        assert_eq!(timer.begin_if_due(), None);

        timer.request_since(start + 2 * SECOND);
        timer.request_since(start + SECOND);
        timer.request();
        assert_eq!(timer.begin_if_due(), Some(start + 2 * SECOND));
        assert_eq!(timer.begin_if_due(), None);

        timer.request_since(start);
        assert_eq!(timer.begin_if_due(), Some(start + 2 * SECOND));
    }

    #[tokio::test(start_paused = true)]
    async fn a_scheduled_poll_begins_at_its_time_with_the_freshness_that_it_needs() {
        for (freshness, cutoff_seconds) in [
            (Freshness::Unchanged, 0),
            (Freshness::MaxAge(3 * SECOND), 7),
            (Freshness::NEW, 10),
        ] {
            let start = now();
            let mut timer = PollTimer::new(start);
            timer.schedule_in(10 * SECOND, freshness);
            advance(9 * SECOND).await;
            assert_eq!(timer.begin_if_due(), None);
            timer.wait_for_schedule().await;
            assert_eq!(now(), start + 10 * SECOND);
            assert_eq!(timer.begin_if_due(), Some(start + cutoff_seconds * SECOND));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_requested_poll_takes_the_place_of_the_scheduled_one() {
        let mut timer = PollTimer::new(now());
        timer.schedule_in(10 * SECOND, Freshness::NEW);
        timer.request();
        assert!(timer.begin_if_due().is_some());
        assert!(
            timeout(60 * SECOND, timer.wait_for_schedule())
                .await
                .is_err()
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_refresh_starts_the_period_again() {
        let start = now();
        let mut timer = PollTimer::new(start);
        advance(4 * SECOND).await;
        timer.schedule_after_cutoff(10 * SECOND);
        assert_eq!(timer.scheduled_at(), Some(start + 10 * SECOND));
        timer.begin_now();
        timer.schedule_after_cutoff(10 * SECOND);
        assert_eq!(timer.scheduled_at(), Some(start + 14 * SECOND));
    }

    #[test]
    fn the_retry_delay_doubles_with_each_failure_until_it_is_reset() {
        let mut timer = PollTimer::new(now());
        let fail_and_expect = |timer: &mut PollTimer, seconds: u32| {
            timer.record_failure();
            let delay = timer.retry_delay(SECOND, 5 * SECOND);
            let longest = seconds * SECOND;
            assert!((longest * 3 / 4..=longest).contains(&delay), "{delay:?}");
        };
        for seconds in [1, 2, 4, 5, 5] {
            fail_and_expect(&mut timer, seconds);
        }
        timer.reset_backoff();
        fail_and_expect(&mut timer, 1);
    }

    #[tokio::test(start_paused = true)]
    async fn each_source_is_due_once_in_a_period_and_not_all_at_once() {
        let start = now();
        let period = 160 * SECOND;
        let mut slots = PollSlots::new(period);
        let mut polls = [0; 200];
        for _ in 0..SLOTS {
            slots.tick().await;
            let due: Vec<_> = (0..polls.len())
                .filter(|source| slots.is_due(source))
                .collect();
            assert!(due.len() < polls.len() / 2);
            for source in due {
                polls[source] += 1;
            }
        }
        assert_eq!(polls, [1; 200]);
        assert_eq!(now(), start + period);
    }
}

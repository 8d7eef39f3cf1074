//! Reads an Application's sources in the background, so that a slow repository holds up neither
//! repairs nor requests.
//!
//! The timing is [`tandem_sync::poll`]'s, with this policy: the controller requests the periodic
//! polls, so that Applications share fetches; every failure is retried, because a read also depends
//! on the destination cluster; and a result with an unknown kind is read again soon.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tandem_manifest::{Digest, Owner, Problem};
use tandem_sync::poll::{Freshness, PollTimer};
use tenant_model::{application::spec::Sources, project::Project};
use tenant_state::{
    desired,
    desired::{Desired, Order},
    scope::Scope,
};
use tokio::sync::{Notify, oneshot};
use tokio_util::task::AbortOnDropHandle;

use super::Shared;

const FIRST_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How often a kind that the cluster lacks is looked for.
const KIND_PAUSE: Duration = Duration::from_secs(3);

/// What the sources declare, or why that is not known.
pub type Loaded = Result<Arc<Desired>, Vec<Problem>>;

pub struct Loader {
    shared: Arc<Shared>,
    owner: Owner,
    wake: Arc<Notify>,
    subject: Option<Subject>,
    /// The answer for the present subject.
    outcome: Option<Loaded>,
    good: Option<Arc<Desired>>,
    timer: PollTimer,
    uncached: bool,
    /// The next reading finds out again which generated values exist.
    rereads_generated: bool,
    reading: Option<Reading>,
    read_at: Option<Instant>,
}

struct Subject {
    sources: Digest,
    settings: (Digest, (usize, usize)),
    project: Arc<Project>,
}

struct Reading {
    began: Instant,
    answer: oneshot::Receiver<Loaded>,
    _task: AbortOnDropHandle<()>,
}

impl Loader {
    /// Its first reading accepts a fetch made `since`.
    pub fn new(shared: &Arc<Shared>, owner: &Owner, wake: &Arc<Notify>, since: Instant) -> Self {
        Self {
            shared: shared.clone(),
            owner: owner.clone(),
            wake: wake.clone(),
            subject: None,
            outcome: None,
            good: None,
            timer: PollTimer::new(since),
            uncached: false,
            rereads_generated: false,
            reading: None,
            read_at: None,
        }
    }

    /// Starts from a result that is known to fit what the next [`Loader::follow`] names.
    pub fn seed(&mut self, desired: &Arc<Desired>) {
        (self.outcome, self.good) = (Some(Ok(desired.clone())), Some(desired.clone()));
    }

    /// Asks for another reading, from a fetch made `since`, or else from the last one.
    pub fn ask(&mut self, since: Option<Instant>) {
        match since {
            Some(cutoff) => self.timer.request_since(cutoff),
            None => self.timer.request(),
        }
    }

    /// Makes the next reading render even if the revisions are the same.
    pub fn render_afresh(&mut self) {
        self.uncached = true;
    }

    /// Makes the next reading find out again which generated values exist. Someone may have
    /// restored a Secret since the last one, which a sync must not overwrite.
    pub fn reread_generated(&mut self) {
        self.rereads_generated = true;
    }

    /// Notes that a sync of `synced` has ended. If that is another result, its generated values are
    /// now the live ones, so this one's may not be applied.
    pub fn note_sync(&mut self, synced: &Arc<Desired>) {
        let Some(good) = self.good.as_ref().filter(|good| !Arc::ptr_eq(good, synced)) else {
            return;
        };
        if good.has_generated_values() || synced.has_generated_values() {
            self.start_over(None);
            self.wake.notify_one();
        }
    }

    /// Takes in a finished reading and starts the next, if one is due. Gives the time at which to
    /// call again.
    pub fn follow(&mut self, scope: &Scope, from: &Sources, pins: &[String]) -> Option<Instant> {
        let sources = Digest::of(&(from, pins));
        let settings = (scope.settings.digest, scope.cluster.key());
        match self.subject.replace(Subject {
            sources,
            settings,
            project: scope.project.clone(),
        }) {
            Some(old) if old.sources != sources => self.start_over(Some(Instant::now())),
            Some(old) if old.settings != settings || !Arc::ptr_eq(&old.project, &scope.project) => {
                self.start_over(None)
            }
            None if self.outcome.is_none() => self.ask(None),
            _ => {}
        }
        self.collect();
        if self.reading.is_some() {
            return None;
        }
        if let Some(cutoff) = self.timer.begin_if_due() {
            self.begin(scope, from, pins, cutoff);
            return None;
        }
        if self.timer.scheduled_at().is_none() {
            self.schedule_retry();
        }
        self.timer.scheduled_at()
    }

    fn schedule_retry(&mut self) {
        match &self.outcome {
            Some(Err(_)) => {
                let delay = self.timer.retry_delay(FIRST_PAUSE, LONGEST_PAUSE);
                self.timer
                    .schedule_in(delay, Freshness::MaxAge(FIRST_PAUSE / 2));
            }
            Some(Ok(desired)) if !desired.is_complete() => {
                self.timer.schedule_in(KIND_PAUSE, Freshness::Unchanged);
            }
            _ => {}
        }
    }

    fn start_over(&mut self, since: Option<Instant>) {
        self.outcome = None;
        self.reading = None;
        self.timer.reset_backoff();
        self.ask(since);
    }

    fn collect(&mut self) {
        let Some(reading) = &mut self.reading else {
            return;
        };
        let loaded = match reading.answer.try_recv() {
            Ok(loaded) => loaded,
            Err(oneshot::error::TryRecvError::Empty) => return,
            Err(oneshot::error::TryRecvError::Closed) => return self.reading = None,
        };
        self.read_at = Some(reading.began);
        match &loaded {
            Ok(desired) => {
                self.timer.reset_backoff();
                self.good = Some(desired.clone());
            }
            Err(_) => self.timer.record_failure(),
        }
        (self.outcome, self.reading) = (Some(loaded), None);
    }

    fn begin(&mut self, scope: &Scope, from: &Sources, pins: &[String], since: Instant) {
        let uncached = std::mem::take(&mut self.uncached);
        let rereads = std::mem::take(&mut self.rereads_generated);
        let is_outdated =
            |desired: &Desired| uncached || (rereads && desired.has_generated_values());
        let previous = self
            .current()
            .filter(|desired| !is_outdated(desired))
            .cloned();
        let owner = self.owner.clone();
        let scope = scope.clone();
        let from = from.clone();
        let pins = pins.to_vec();
        let order = Order {
            owner,
            scope,
            from,
            pins,
            since,
            previous,
            uncached,
        };
        let last_good = self.good.clone();
        let shared = self.shared.clone();
        let wake = self.wake.clone();
        let (send, answer) = oneshot::channel();
        let task = tokio::spawn(async move {
            send.send(
                desired::load_after(
                    &shared.delivery.reader,
                    &shared.capabilities,
                    order,
                    last_good,
                )
                .await,
            )
            .ok();
            wake.notify_one();
        });
        self.reading = Some(Reading {
            began: Instant::now(),
            answer,
            _task: AbortOnDropHandle::new(task),
        });
    }

    /// Whether a reading has ended that the next [`Loader::follow`] will take in.
    pub fn has_news(&self) -> bool {
        self.reading
            .as_ref()
            .is_some_and(|reading| !reading.answer.is_empty())
    }

    /// The latest answer, unless the sources or settings have changed since.
    pub fn outcome(&self) -> Option<&Loaded> {
        self.outcome.as_ref()
    }

    /// The latest answer, if it was good.
    pub fn current(&self) -> Option<&Arc<Desired>> {
        self.outcome.as_ref()?.as_ref().ok()
    }

    /// The last good answer, whatever it was an answer to.
    pub fn last_good(&self) -> Option<&Arc<Desired>> {
        self.good.as_ref()
    }

    /// When the last finished reading began.
    pub fn read_at(&self) -> Option<Instant> {
        self.read_at
    }

    /// Whether a reading that began at `time` or later has ended.
    pub fn has_read_since(&self, time: Instant) -> bool {
        self.outcome.is_some() && self.read_at >= Some(time)
    }
}

//! Reads an Application's sources in the background, so that a slow repository holds up neither
//! repairs nor requests.
//!
//! The timing is [`tandem_sync::poll`]'s, with this policy: the controller requests the periodic
//! polls, so that Applications share fetches; every failure is retried, because a read also depends
//! on the destination cluster; and a result with an unknown kind is read again soon.

use std::{
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use tandem_manifest::{Digest, Owner, Problem};
use tandem_sync::poll::{Freshness, PollTimer};
use tenant_model::{application::spec::Sources, project::Project};
use tenant_state::{
    desired::{self, Desired, LoadRequest},
    scope::AppScope,
};
use tokio::sync::{
    Notify,
    oneshot::{self, error::TryRecvError},
};
use tokio_util::task::AbortOnDropHandle;

use crate::application::{
    reconcile::{Requeue, WorkerContext},
    shared::Shared,
};

const FIRST_RETRY: Duration = Duration::from_secs(3);
const LONGEST_RETRY: Duration = Duration::from_secs(60);
/// A retry can share another Application's fetch, but not the one that has just failed.
const RETRY_FRESHNESS: Freshness = Freshness::MaxAge(Duration::from_millis(1500));
/// How often a kind that the cluster lacks is looked for.
const UNKNOWN_KIND_RETRY: Duration = Duration::from_secs(3);

/// What the sources declare, or why that is not known.
pub type LoadResult = Result<Arc<Desired>, Vec<Problem>>;

pub struct Loader {
    shared: Arc<Shared>,
    owner: Owner,
    wake: Arc<Notify>,
    timer: PollTimer,
    /// Those of the last call to [`Loader::poll`].
    inputs: Option<Inputs>,
    /// The result for `inputs`.
    result: Option<LoadResult>,
    last_good: Option<Arc<Desired>>,
    /// What the next read may take from earlier ones.
    reuse: Reuse,
    in_progress: Option<Read>,
    last_read_began: Option<Instant>,
}

/// What a result depends on, besides the contents of Git and of the cluster.
struct Inputs {
    sources: Digest,
    settings: Digest,
    cluster: (usize, usize),
    project: Arc<Project>,
}

/// In order of strictness.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Reuse {
    /// The last result, if the revisions are the same.
    Anything,
    /// The same, unless it has generated values.
    AnythingButGeneratedValues,
    /// Not even a cached render.
    Nothing,
}

struct Read {
    began: Instant,
    result: oneshot::Receiver<LoadResult>,
    _task: AbortOnDropHandle<()>,
}

impl Inputs {
    fn has_same_settings(&self, other: &Self) -> bool {
        self.settings == other.settings
            && self.cluster == other.cluster
            && Arc::ptr_eq(&self.project, &other.project)
    }
}

impl Loader {
    /// Its first read accepts a fetch made since `cutoff`.
    pub fn new(worker: &WorkerContext, cutoff: Instant) -> Self {
        Self {
            shared: worker.shared.clone(),
            owner: worker.owner.clone(),
            wake: worker.wake.clone(),
            timer: PollTimer::new(cutoff),
            inputs: None,
            result: None,
            last_good: None,
            reuse: Reuse::Anything,
            in_progress: None,
            last_read_began: None,
        }
    }

    /// Starts from a result that is known to fit what the first [`Loader::poll`] names.
    pub fn with_result(worker: &WorkerContext, desired: &Arc<Desired>) -> Self {
        Self {
            result: Some(Ok(desired.clone())),
            last_good: Some(desired.clone()),
            ..Self::new(worker, Instant::now())
        }
    }

    /// Requests another read, which needs no newer fetch than the last.
    pub fn request(&mut self) {
        self.timer.request();
    }

    /// Requests another read, from a fetch made since `cutoff`.
    pub fn request_since(&mut self, cutoff: Instant) {
        self.timer.request_since(cutoff);
    }

    /// Makes the next read render even if the revisions are the same.
    pub fn bypass_render_cache(&mut self) {
        self.reuse = Reuse::Nothing;
    }

    /// Makes the next read find out again which generated values exist. Someone may have restored a
    /// Secret since the last one, which a sync must not overwrite.
    pub fn reread_generated_values(&mut self) {
        self.reuse = self.reuse.max(Reuse::AnythingButGeneratedValues);
    }

    /// Records that a sync of `synced` has ended. If that is another result, its generated values
    /// are now the live ones, so this one's may not be applied.
    pub fn record_sync(&mut self, synced: &Arc<Desired>) {
        if let Some(own) = &self.last_good
            && !Arc::ptr_eq(own, synced)
            && (own.has_generated_values() || synced.has_generated_values())
        {
            self.start_over();
            self.wake.notify_one();
        }
    }

    /// Takes in a finished read, and starts the next if one is due. `pins` are revisions in place
    /// of the sources' own, or none. The worker is woken when a read ends.
    pub fn poll(
        &mut self,
        scope: &AppScope,
        from: &Sources,
        pins: &[String],
        requeue: &mut Requeue,
    ) {
        self.set_inputs(Inputs {
            sources: Digest::of(&(from, pins)),
            settings: scope.settings.digest,
            cluster: scope.cluster.key(),
            project: scope.project.clone(),
        });
        self.take_finished_read();
        if self.in_progress.is_some() {
            return;
        }
        if let Some(cutoff) = self.timer.begin_if_due() {
            self.begin_read(scope, from, pins, cutoff);
            return;
        }
        if self.timer.scheduled_at().is_none() {
            self.schedule_retry();
        }
        if let Some(time) = self.timer.scheduled_at() {
            requeue.at(time);
        }
    }

    fn set_inputs(&mut self, inputs: Inputs) {
        match &self.inputs {
            Some(old) if old.sources != inputs.sources => {
                self.start_over();
                self.request_since(Instant::now());
            }
            Some(old) if !old.has_same_settings(&inputs) => self.start_over(),
            None if self.result.is_none() => self.request(),
            _ => {}
        }
        self.inputs = Some(inputs);
    }

    fn start_over(&mut self) {
        self.result = None;
        self.in_progress = None;
        self.timer.reset_backoff();
        self.request();
    }

    fn schedule_retry(&mut self) {
        match &self.result {
            Some(Err(_)) => {
                let delay = self.timer.retry_delay(FIRST_RETRY, LONGEST_RETRY);
                self.timer.schedule_in(delay, RETRY_FRESHNESS);
            }
            Some(Ok(desired)) if !desired.is_complete() => {
                self.timer
                    .schedule_in(UNKNOWN_KIND_RETRY, Freshness::Unchanged);
            }
            _ => {}
        }
    }

    fn take_finished_read(&mut self) {
        let Some(read) = &mut self.in_progress else {
            return;
        };
        match read.result.try_recv() {
            Err(TryRecvError::Empty) => return,
            Err(TryRecvError::Closed) => {}
            Ok(result) => {
                self.last_read_began = Some(read.began);
                match &result {
                    Ok(desired) => {
                        self.timer.reset_backoff();
                        self.last_good = Some(desired.clone());
                    }
                    Err(_) => self.timer.record_failure(),
                }
                self.result = Some(result);
            }
        }
        self.in_progress = None;
    }

    fn begin_read(&mut self, scope: &AppScope, from: &Sources, pins: &[String], cutoff: Instant) {
        let reuse = mem::replace(&mut self.reuse, Reuse::Anything);
        let previous = self.current().filter(|desired| match reuse {
            Reuse::Anything => true,
            Reuse::AnythingButGeneratedValues => !desired.has_generated_values(),
            Reuse::Nothing => false,
        });
        let order = LoadRequest {
            owner: self.owner.clone(),
            scope: scope.clone(),
            from: from.clone(),
            pins: pins.to_vec(),
            since: cutoff,
            previous: previous.cloned(),
            uncached: reuse == Reuse::Nothing,
        };
        let last_good = self.last_good.clone();
        let shared = self.shared.clone();
        let wake = self.wake.clone();
        let (sender, receiver) = oneshot::channel();
        let task = tokio::spawn(async move {
            let reader = &shared.integrations.reader;
            let result = desired::load_after(reader, &shared.capabilities, order, last_good).await;
            sender.send(result).ok();
            wake.notify_one();
        });
        self.in_progress = Some(Read {
            began: Instant::now(),
            result: receiver,
            _task: AbortOnDropHandle::new(task),
        });
    }

    /// Whether a read has ended that the next [`Loader::poll`] will take in.
    pub fn has_finished_read(&self) -> bool {
        let read = self.in_progress.as_ref();
        read.is_some_and(|read| !read.result.is_empty())
    }

    /// The latest result, unless the sources or settings have changed since.
    pub fn result(&self) -> Option<&LoadResult> {
        self.result.as_ref()
    }

    /// The latest result, if it was good.
    pub fn current(&self) -> Option<&Arc<Desired>> {
        self.result.as_ref()?.as_ref().ok()
    }

    /// The last good result, whichever sources and settings it was for.
    pub fn last_good(&self) -> Option<&Arc<Desired>> {
        self.last_good.as_ref()
    }

    /// When the last finished read began.
    pub fn last_read_began(&self) -> Option<Instant> {
        self.last_read_began
    }

    /// Whether a read that began at `time` or later has ended.
    pub fn has_read_since(&self, time: Instant) -> bool {
        self.result.is_some() && self.last_read_began >= Some(time)
    }
}

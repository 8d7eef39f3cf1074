//! The source task: polls the repository, chart or image, and hands each new commit's objects to
//! the sync task. A chart's version and an image's digest count as commits.
//!
//! [`run`] polls, [`fetch`] gets a commit, and [`reader`] turns it into objects. The timing is
//! [`tandem_sync::poll`]'s, with root's policy: each RootSync has a period of its own, every poll
//! fetches, and only a transient failure is retried sooner.

mod confinement;
mod fetch;
pub mod generated;
mod reader;
pub mod remotes;
mod render;
mod watches;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tandem_manifest::{Problem, code};
use tandem_source::git;
use tandem_sync::poll::{Freshness, PollTimer};
use tokio::sync::watch;
use tracing::{info, warn};

pub use self::{
    confinement::Confinement,
    fetch::{Fetcher, Revision, fetch_commit},
    render::Source,
};
use self::{reader::Reader, watches::ReferenceWatches};
use super::worker::Worker;
use crate::{
    desired::Declared,
    rootsync::{
        Location, Settings, SourceSpec, SourceUpstream, Stage, git::DEFAULT_PERIOD,
        helm::ChartOptions,
    },
};

const FIRST_RETRY: Duration = Duration::from_secs(1);
/// A chart's period is an hour by default, which is too long to wait after a failure.
const LONGEST_RETRY: Duration = Duration::from_secs(60);

/// What a poll found.
#[derive(Clone)]
pub(super) struct Fetched {
    pub trigger: Trigger,
    /// What was polled.
    pub location: Location,
    /// Empty if none could be fetched.
    pub commit: Arc<str>,
    pub format: Format,
    pub declared: Result<Arc<Declared>, Failure>,
}

/// The parts of a RootSync whose change starts a poll at once.
#[derive(Clone, PartialEq)]
pub(super) struct Trigger {
    pub generation: i64,
    /// The value that the last `engine-root sync` wrote.
    pub sync_request: String,
}

/// How a source's manifests are read.
#[derive(Clone, Copy)]
pub(super) enum Format {
    Plain,
    /// By Kustomize or Helm.
    Rendered,
}

/// The stage at which a poll failed, and why.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Failure {
    Spec(Vec<Problem>),
    Source(Vec<Problem>),
    Rendering(Vec<Problem>),
}

impl Trigger {
    fn of(settings: &Settings) -> Self {
        Self {
            generation: settings.generation,
            sync_request: settings.requests.sync.clone(),
        }
    }
}

impl Failure {
    /// A failure to fetch.
    fn of(problem: Problem) -> Self {
        if problem.code == code::INVALID_ROOTSYNC {
            Self::Spec(vec![problem])
        } else {
            Self::Source(vec![problem])
        }
    }

    fn problems(&self) -> &[Problem] {
        match self {
            Self::Spec(problems) | Self::Source(problems) | Self::Rendering(problems) => problems,
        }
    }

    fn is_transient(&self) -> bool {
        let is_transient =
            |problem: &Problem| git::is_transient(problem) || problem.code == code::DOWNLOAD_FAILED;
        self.problems().iter().any(is_transient)
    }
}

impl Fetched {
    fn is_same_as(&self, other: &Self) -> bool {
        self.trigger == other.trigger
            && self.location == other.location
            && self.commit == other.commit
            && self.declared.as_ref().map(Arc::as_ptr) == other.declared.as_ref().map(Arc::as_ptr)
    }

    /// Whether reading the same commit again would give the same result.
    fn is_repeatable(&self) -> bool {
        match &self.declared {
            Ok(_) => true,
            Err(Failure::Rendering(_)) => false,
            Err(failure) => !failure.is_transient(),
        }
    }

    fn log(&self) {
        match &self.declared {
            Ok(_) => info!(commit = %self.commit, "read a commit"),
            Err(failure) => {
                let problem = failure.problems().first().map(ToString::to_string);
                warn!(commit = %self.commit, problem, "cannot read the source");
            }
        }
    }
}

/// Polls at each period, and at once when the spec, one of its references or the sync request
/// changes. Sends only results that differ from the last.
pub(super) async fn run(worker: Arc<Worker>, commits: watch::Sender<Option<Fetched>>) {
    let mut settings_changes = worker.watch_settings();
    let mut poller = Poller::new(worker);
    let mut timer = PollTimer::new(Instant::now());
    loop {
        let settings = settings_changes.borrow_and_update().clone();
        let fetched = poller.poll(&settings).await;
        let longest_retry = poller.period.min(LONGEST_RETRY);
        let delay = match &fetched.declared {
            Err(failure) if failure.is_transient() => {
                timer.record_failure();
                timer.retry_delay(FIRST_RETRY, longest_retry)
            }
            Err(_) => {
                timer.reset_backoff();
                longest_retry
            }
            Ok(_) => {
                timer.reset_backoff();
                poller.period
            }
        };
        timer.schedule_in(delay, Freshness::NEW);
        let is_new = commits
            .borrow()
            .as_ref()
            .is_none_or(|last| !last.is_same_as(&fetched));
        if is_new {
            fetched.log();
            commits.send_replace(Some(fetched));
        }
        let trigger = Trigger::of(&settings);
        let triggered = async {
            settings_changes
                .wait_for(|now| Trigger::of(now) != trigger)
                .await
                .is_ok()
        };
        tokio::select! {
            () = timer.wait_for_schedule() => {}
            () = poller.references.changed() => {}
            true = triggered => {}
        }
    }
}

/// Reads the commit that was `synced`, or the newest if the spec has named another source since.
pub(super) async fn read_synced(
    worker: Arc<Worker>,
    synced: &Stage,
) -> Result<Arc<Declared>, Vec<Problem>> {
    let mut settings = Settings::clone(&worker.settings());
    if let Ok(source) = &mut settings.config.source
        && source.location() == synced.location
        && !synced.commit.is_empty()
    {
        source.pin(&synced.commit);
    }
    let fetched = Poller::new(worker).poll(&settings).await;
    fetched
        .declared
        .map_err(|failure| failure.problems().to_vec())
}

struct Poller {
    worker: Arc<Worker>,
    references: ReferenceWatches,
    reader: Reader,
    /// The repository that was last fetched, with its credentials.
    remote: Option<git::Remote>,
    /// From the last valid spec.
    period: Duration,
    /// The last commit that was read, unless reading it again might give another result.
    cached: Option<(Fetched, Option<ChartOptions>)>,
}

impl Poller {
    fn new(worker: Arc<Worker>) -> Self {
        Self {
            reader: Reader::new(worker.clone()),
            worker,
            references: ReferenceWatches::default(),
            remote: None,
            period: DEFAULT_PERIOD,
            cached: None,
        }
    }

    async fn poll(&mut self, settings: &Settings) -> Fetched {
        let trigger = Trigger::of(settings);
        let source = settings.config.source.as_ref();
        let location = source.map(SourceSpec::location).unwrap_or_default();
        let failed = |failure| Fetched {
            trigger: trigger.clone(),
            location: location.clone(),
            commit: Arc::default(),
            format: Format::Plain,
            declared: Err(failure),
        };
        let revision = match self.fetch(settings).await {
            Ok(revision) => revision,
            Err(failure) => return failed(failure),
        };
        let commit = revision.commit.clone();
        let options = revision.chart_options().cloned();
        if let Some((cached, cached_options)) = &self.cached
            && cached.commit == commit
            && cached.location == location
            && *cached_options == options
        {
            // A requested sync retries a failure, and finds out again which generated values exist.
            let needs_no_new_read = cached.declared.is_ok() && !self.reader.has_generated_values();
            if cached.trigger == trigger || needs_no_new_read {
                return Fetched {
                    trigger,
                    ..cached.clone()
                };
            }
        }
        let source = match self.fetcher(settings).open(revision).await {
            Ok(source) => source,
            Err(problem) => return failed(Failure::of(problem)),
        };
        let (format, declared) = self.reader.read(source).await;
        let fetched = Fetched {
            trigger,
            location,
            commit,
            format,
            declared,
        };
        self.cached = fetched.is_repeatable().then(|| (fetched.clone(), options));
        fetched
    }

    async fn fetch(&mut self, settings: &Settings) -> Result<Revision, Failure> {
        let spec = match &settings.config.source {
            Ok(spec) => spec,
            Err(problems) => return Err(Failure::Spec(problems.clone())),
        };
        let referenced = self.references.read(&self.worker, spec.references()).await;
        let mut upstream = spec
            .upstream(&referenced.map_err(Failure::of)?)
            .map_err(Failure::of)?;
        Confinement::of(settings)
            .restrict(spec, &mut upstream)
            .map_err(Failure::of)?;
        if let Some(auth) = &self.worker.controller.options.auth
            && let SourceUpstream::Git(git, _) = &mut upstream
        {
            git.remote.auth = auth.clone();
        }
        // Otherwise each edit of a Secret would leave a mirror on the disk for an hour.
        if let SourceUpstream::Git(git, _) = &upstream
            && let Some(old) = self.remote.replace(git.remote.clone())
            && old != git.remote
        {
            self.worker.controller.mirrors.discard(&old);
        }
        self.period = upstream.period();
        self.fetcher(settings)
            .revision(upstream)
            .await
            .map_err(Failure::of)
    }

    fn fetcher<'a>(&'a self, settings: &'a Settings) -> Fetcher<'a> {
        let controller = &self.worker.controller;
        Fetcher {
            mirrors: &controller.mirrors,
            renderer: &controller.renderer,
            sync: self.worker.name(),
            confinement: Confinement::of(settings),
        }
    }
}

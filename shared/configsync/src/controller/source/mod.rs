//! The source task: polls the repository, and hands each new commit's objects to the sync task.
//!
//! [`run`] polls, [`fetch`] gets a commit, and [`reader`] turns it into objects. The timing is
//! [`tandem_sync::poll`]'s, with root's policy: each RootSync has a period of its own, every poll
//! fetches, and only a transient failure is retried sooner.

mod fetch;
pub mod generated;
mod reader;
pub mod remotes;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use tandem_manifest::{Problem, code};
use tandem_source::git::{self, Remote, Snapshot};
use tandem_sync::poll::{Freshness, PollTimer};
use tokio::sync::watch;
use tracing::{info, warn};

pub use self::fetch::fetch_commit;
use self::{fetch::SecretWatches, reader::Reader};
use super::worker::Worker;
use crate::{
    desired::Declared,
    rootsync::{
        GitStatus, Settings,
        git::{DEFAULT_PERIOD, GitSpec},
    },
};

const FIRST_RETRY: Duration = Duration::from_secs(1);

/// What a poll found.
#[derive(Clone)]
pub(super) struct Fetched {
    pub trigger: Trigger,
    /// The repository, revision and folder that were polled.
    pub location: GitStatus,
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

/// How a folder's manifests are read.
#[derive(Clone, Copy)]
pub(super) enum Format {
    Plain,
    Kustomize,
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
    fn problems(&self) -> &[Problem] {
        match self {
            Self::Spec(problems) | Self::Source(problems) | Self::Rendering(problems) => problems,
        }
    }

    fn is_transient(&self) -> bool {
        self.problems().iter().any(git::is_transient)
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
                warn!(commit = %self.commit, problem, "cannot read the repository");
            }
        }
    }
}

/// Polls at each period, and at once when the spec, one of its Secrets or the sync request
/// changes. Sends only results that differ from the last.
pub(super) async fn run(worker: Arc<Worker>, commits: watch::Sender<Option<Fetched>>) {
    let mut settings_changes = worker.watch_settings();
    let mut poller = Poller {
        reader: Reader::new(worker.clone()),
        worker,
        secrets: SecretWatches::default(),
        period: DEFAULT_PERIOD,
        cached: None,
    };
    let mut timer = PollTimer::new(Instant::now());
    loop {
        let settings = settings_changes.borrow_and_update().clone();
        let fetched = poller.poll(&settings).await;
        let delay = if fetched.declared.as_ref().is_err_and(Failure::is_transient) {
            timer.record_failure();
            timer.retry_delay(FIRST_RETRY, poller.period)
        } else {
            timer.reset_backoff();
            poller.period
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
            () = poller.secrets.changed() => {}
            true = triggered => {}
        }
    }
}

struct Poller {
    worker: Arc<Worker>,
    secrets: SecretWatches,
    reader: Reader,
    /// From the last valid spec.
    period: Duration,
    /// The last commit that was read, unless reading it again might give another result.
    cached: Option<Fetched>,
}

impl Poller {
    async fn poll(&mut self, settings: &Settings) -> Fetched {
        let trigger = Trigger::of(settings);
        let location = settings
            .config
            .git
            .as_ref()
            .map(location)
            .unwrap_or_default();
        let (remote, snapshot) = match self.fetch(settings).await {
            Ok(found) => found,
            Err(failure) => {
                return Fetched {
                    trigger,
                    location,
                    commit: Arc::default(),
                    format: Format::Plain,
                    declared: Err(failure),
                };
            }
        };
        let commit: Arc<str> = snapshot.commit().id.as_str().into();
        if let Some(cached) = &self.cached
            && cached.commit == commit
            && cached.location == location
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
        let (format, declared) = self.reader.read(remote, snapshot, &location.dir).await;
        let fetched = Fetched {
            trigger,
            location,
            commit,
            format,
            declared,
        };
        self.cached = fetched.is_repeatable().then(|| fetched.clone());
        fetched
    }

    async fn fetch(&mut self, settings: &Settings) -> Result<(Remote, Snapshot), Failure> {
        let failure = |problem: Problem| {
            if problem.code == code::INVALID_ROOTSYNC {
                Failure::Spec(vec![problem])
            } else {
                Failure::Source(vec![problem])
            }
        };
        let spec = match &settings.config.git {
            Ok(spec) => spec,
            Err(problems) => return Err(Failure::Spec(problems.clone())),
        };
        let controller = &self.worker.controller;
        let secrets = self
            .secrets
            .read(&self.worker, spec)
            .await
            .map_err(failure)?;
        let mut upstream = spec.upstream(&secrets).map_err(failure)?;
        super::inputs::confine_upstream(settings, &mut upstream, &spec.proxy).map_err(failure)?;
        if let Some(auth) = &controller.options.auth {
            upstream.remote.auth = auth.clone();
        }
        self.period = upstream.period;
        let snapshot = fetch_commit(&controller.mirrors, &upstream)
            .await
            .map_err(failure)?;
        Ok((upstream.remote, snapshot))
    }
}

fn location(spec: &GitSpec) -> GitStatus {
    let revision = if spec.revision.is_empty() {
        "HEAD"
    } else {
        &spec.revision
    };
    GitStatus {
        repo: git::redact(&spec.repo),
        revision: revision.into(),
        branch: spec.branch.clone(),
        dir: spec.dir.clone(),
    }
}

//! One task for each Application. It sleeps until something changes, takes one look, and never
//! waits inside a look for anything but the API server.
//!
//! The status in memory is the true one. The stored status is read once, at the start, and what it
//! says then passes the same admission as any request; a later edit by someone else is overwritten,
//! unless it asks to terminate.

use std::{
    future::pending,
    mem,
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use tandem_manifest::{Object, Owner};
use tenant_model::{
    application::{
        AppKey, Application, REFRESH,
        spec::Revisions,
        status::{Goal, Status},
    },
    metadata::Metadata,
};
use tenant_state::desired::Desired;
use tokio::{sync::Notify, time::sleep_until};
use tracing::warn;

use super::{
    Shared,
    heal::Healer,
    hooks,
    loader::Loader,
    operation::resumed_field,
    orphans::{Census, Changes},
    report::Notes,
    run::Flow,
    scribe::Field,
    site::Site,
};
use crate::metrics::AppMetrics;

/// In the long run an Application gets one look in this time, however often its objects change.
const PACE: Duration = Duration::from_millis(500);
/// It may be this far ahead of its pace. A new commit starts the count again.
const BURST: Duration = Duration::from_secs(15);
const FAILURE_PAUSE: Duration = Duration::from_secs(5);

/// How the controller reaches a worker.
#[derive(Clone, Default)]
pub struct Mailbox {
    /// Asks for a look.
    pub wake: Arc<Notify>,
    /// Set to ask for a look at the sources too, with a fetch made since this time.
    pub poll: Arc<Mutex<Option<Instant>>>,
}

impl Mailbox {
    /// Asks for a look, and with `poll` for one at the sources too.
    pub fn post(&self, poll: Option<Instant>) {
        let mut asked = self.poll.lock();
        *asked = poll.max(*asked);
        self.wake.notify_one();
    }
}

pub struct Worker {
    pub shared: Arc<Shared>,
    pub key: AppKey,
    pub owner: Owner,
    pub wake: Arc<Notify>,
    pub metrics: AppMetrics,
    /// The Application as last read or written.
    pub app: Arc<Application>,
    pub status: Status,
    pub field: Field,
    /// The finalizers that the Application is to have.
    pub finalizers: Vec<String>,
    pub notes: Notes,
    /// Follows the spec's sources.
    pub latest: Loader,
    /// Follows the running operation's.
    pub pinned: Option<Box<Loader>>,
    /// The running operation wants sources that were read since this time.
    pub fresh_since: Option<Instant>,
    /// The manifests that a rollback holds back.
    pub held_back: Option<Arc<Desired>>,
    /// What the sources called for before the engine started.
    pub last_goal: Option<Goal>,
    /// How many automated syncs in a row have followed one of the same commit that left work to do.
    pub repeats: u32,
    /// Whether to forget what no watch keeps current.
    pub look_again: bool,
    /// Whether this look follows a poll.
    pub polled: bool,
    pub site: Option<Arc<Site>>,
    pub healer: Healer,
    /// When the worker started, until it has read the sources and has no operation left to finish.
    pub catching_up: Option<Instant>,
    pub census: Option<(Arc<Census>, Changes)>,
    /// Whether the next write of the status is to remove the approval's annotation.
    pub is_approval_spent: bool,
    /// The Applications that own objects which this one declares.
    pub rivals: Vec<Owner>,
    /// When the refresh in progress began, and the annotation's value that asked for it.
    refreshing: Option<(Instant, String)>,
    next_look: Option<Instant>,
    hurry: bool,
    /// The resource version that the watch last showed.
    last_seen: u64,
}

/// Looks after an Application until it is gone or falls to another replica. Sources that were
/// fetched `since` are new enough to begin with.
pub async fn run(shared: Arc<Shared>, app: Arc<Application>, mailbox: Mailbox, since: Instant) {
    let mut worker = Worker::new(shared, app, mailbox.wake, since);
    let mut paced = Instant::now();
    while worker.observe() {
        if worker
            .shared
            .hand
            .as_ref()
            .is_some_and(|hand| !hand.keeps(&worker.key, &worker.app))
        {
            // A deletion takes it out of the hand too, and may have come since `observe`.
            if worker.observe() {
                return;
            }
            break;
        }
        worker.take_mail(mailbox.poll.lock().take());
        let before = worker.revisions();
        Box::pin(worker.step()).await;
        if worker.revisions() != before {
            paced = Instant::now();
        }
        if mem::take(&mut worker.hurry) {
            tokio::task::yield_now().await;
            continue;
        }
        worker.rest().await;
        paced = paced.max(Instant::now()) + PACE;
        sleep_until(paced.checked_sub(BURST).unwrap_or_else(Instant::now).into()).await;
    }
    Box::pin(worker.leave()).await;
}

impl Worker {
    fn new(shared: Arc<Shared>, app: Arc<Application>, wake: Arc<Notify>, since: Instant) -> Self {
        let key = AppKey::of(&app);
        let status = app.to_status();
        let owner = key.owner(&shared.namespace);
        let running = status
            .operation_state
            .as_ref()
            .filter(|state| !state.phase.has_ended());
        Self {
            field: running.map_or(Field::Clear, |state| resumed_field(&app, state)),
            last_goal: status
                .operation_state
                .as_ref()
                .and_then(|state| state.goal.clone()),
            latest: Loader::new(&shared, &owner, &wake, since),
            metrics: shared.metrics.of(&key),
            status: Status {
                controller_namespace: shared.namespace.clone(),
                replica: shared.hand.as_ref().map(|hand| hand.term_id.clone()),
                ..status
            },
            finalizers: Vec::new(),
            notes: Notes::default(),
            pinned: None,
            fresh_since: None,
            held_back: None,
            repeats: 0,
            look_again: false,
            polled: false,
            site: None,
            healer: Healer::default(),
            catching_up: Some(Instant::now()),
            census: None,
            rivals: Vec::new(),
            refreshing: None,
            next_look: None,
            hurry: false,
            last_seen: 0,
            is_approval_spent: false,
            shared,
            key,
            owner,
            wake,
            app,
        }
    }

    /// Takes the Application from the watch, unless the worker's own last write is newer. False
    /// once it is gone.
    fn observe(&mut self) -> bool {
        let version = |app: &Object| app.resource_version().parse::<u64>().unwrap_or(0);
        let Some(seen) = self
            .shared
            .store
            .application(&self.key)
            .filter(|seen| seen.uid() == self.app.uid())
        else {
            return false;
        };
        // A server that was restored from a backup counts from lower down.
        let has_gone_back = version(&seen) < mem::replace(&mut self.last_seen, version(&seen));
        if has_gone_back || version(&seen) >= version(&self.app) {
            self.app = seen;
        }
        self.finalizers = self.app.finalizers();
        true
    }

    fn revisions(&self) -> Option<Revisions> {
        self.latest.last_good().map(|desired| desired.at.clone())
    }

    fn take_mail(&mut self, poll: Option<Instant>) {
        self.polled = poll.is_some();
        if self.polled || self.shared.ledger.take_catch_up(&self.owner) {
            self.latest.ask(poll);
        }
        let is_new = |kind: &&str| {
            self.refreshing
                .as_ref()
                .is_none_or(|(_, known)| known != kind)
        };
        if let Some(kind) = self.app.annotation(REFRESH).filter(is_new) {
            let now = Instant::now();
            self.latest.ask(Some(self.shared.pushes.since(kind, now)));
            if kind == "hard" {
                self.latest.render_afresh();
                self.site
                    .iter()
                    .for_each(|site| site.applier.schedule_untracked_search());
            }
            (self.refreshing, self.look_again) = (Some((now, kind.into())), true);
        }
    }

    async fn step(&mut self) {
        let began = Instant::now();
        self.next_look = None;
        let (project, could_read) = self.look().await;
        let refreshed = self
            .refreshing
            .as_ref()
            .is_some_and(|(since, _)| !could_read || self.latest.has_read_since(*since));
        match self.write(refreshed).await {
            Ok(()) if refreshed => {
                // A push during a hard refresh leaves the annotation as it is, but has marked the
                // mirror as stale.
                self.latest.ask(None);
                (self.refreshing, self.hurry) = (None, true);
            }
            Ok(()) => {}
            Err(error) => self.recover(&error).await,
        }
        self.metrics.show(&project, &self.status);
        self.shared
            .metrics
            .looks
            .observe(began.elapsed().as_secs_f64());
    }

    async fn recover(&mut self, error: &tandem_sync::Error) {
        self.hurry = false;
        let kind = tenant_model::schema::application_kind();
        if error.is_conflict()
            && let Ok(Some(app)) = self
                .shared
                .hub
                .get(&kind, &self.key.namespace, &self.key.name)
                .await
            && app.uid() == self.app.uid()
        {
            self.app = Arc::new(Application::new(app));
            return self.wake.notify_one();
        }
        if !error.is_not_found() {
            warn!(app = %self.key, %error, "cannot write the status");
        }
        self.look_soon();
    }

    /// Sleeps until there is a reason for another look.
    async fn rest(&mut self) {
        let site = &self.site;
        let census = &mut self.census;
        let due = self.next_look;
        tokio::select! {
            () = self.wake.notified() => {}
            () = async { match site { Some(site) => drop(site.applier.changes().await), None => pending().await } } => {}
            () = async { match census { Some((_, changes)) => drop(changes.changed().await), None => pending().await } } => {}
            () = async { match due { Some(due) => sleep_until(due.into()).await, None => pending().await } } => {}
        }
    }

    /// The Application is gone. Its objects stay and keep their marks, and its inventory is left to
    /// the sweep.
    async fn leave(self) {
        self.shared.ledger.withdraw(&self.owner);
        if let Some(site) = &self.site {
            hooks::sweep(site, true).await;
        }
    }

    /// Whether a sync is in progress.
    pub fn is_running(&self) -> bool {
        self.status
            .operation_state
            .as_ref()
            .is_some_and(|state| !state.phase.has_ended())
    }

    /// Has the next look come no later than `due`.
    pub fn look_at(&mut self, due: Option<Instant>) {
        self.next_look = self.next_look.into_iter().chain(due).min();
    }

    /// The same by the calendar.
    pub fn look_at_time(&mut self, time: Timestamp) {
        let wait = Duration::try_from(time.duration_since(Timestamp::now())).unwrap_or_default();
        self.look_at(Instant::now().checked_add(wait));
    }

    /// Tries again after a failure that no watch will report the end of.
    pub fn look_soon(&mut self) {
        self.look_at(Some(Instant::now() + FAILURE_PAUSE));
    }

    /// Arranges the look that an operation asks for.
    pub fn follow_flow(&mut self, flow: Flow) {
        match flow {
            Flow::Until(time) => self.look_at_time(time),
            Flow::Again | Flow::Done => self.hurry = true,
        }
    }
}

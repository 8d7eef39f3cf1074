//! One task for each Application. It decides when to reconcile, and stores each result.
//!
//! ```text
//!            ┌── a sync can go on at once ──┐
//!            ▼                              │
//! start ─▶ reconcile ─▶ write the status ───┴─▶ sleep until a change, a poll or a deadline
//!            ▲                                    │
//!            └──────────── rate limit ────────────┘
//! ```
//!
//! It exits before a reconcile if the Application is gone or is another replica's. Within a
//! reconcile it never waits for anything but the API server.

use std::{
    future::pending,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tenant_model::application::{AppKey, Application, REFRESH, spec::Revisions};
use tokio::{sync::Notify, task::yield_now, time::sleep_until};
use tracing::warn;

use super::{
    reconcile::{Next, Requeue, WorkerContext},
    reconciler::{Reconciler, Trigger},
    shared::Shared,
    status::StatusWriter,
};

/// In the long run an Application is reconciled once in this time, however often its objects
/// change.
const RATE_LIMIT_INTERVAL: Duration = Duration::from_millis(500);
/// It may be this far ahead of that rate. A new commit starts the count again.
const RATE_LIMIT_BURST: Duration = Duration::from_secs(15);

/// How the controller reaches a worker.
#[derive(Clone, Default)]
pub struct Mailbox {
    wake: Arc<Notify>,
    /// The cutoff of a requested poll.
    poll: Arc<Mutex<Option<Instant>>>,
}

impl Mailbox {
    /// Requests a reconcile.
    pub fn wake(&self) {
        self.wake.notify_one();
    }

    /// Requests a reconcile that polls the sources, from a fetch made since `cutoff`.
    pub fn request_poll(&self, cutoff: Instant) {
        let mut requested = self.poll.lock();
        *requested = Some(cutoff).max(*requested);
        self.wake();
    }

    fn take_poll(&self) -> Option<Instant> {
        self.poll.lock().take()
    }
}

/// Reconciles an Application whenever it is this replica's, until it is gone. Sources that were
/// fetched since `cutoff` are new enough to begin with.
pub async fn run(shared: Arc<Shared>, app: Arc<Application>, mailbox: Mailbox, cutoff: Instant) {
    let Some(assignment) = &shared.assignment else {
        Worker::new(shared, app, mailbox, cutoff).run().await;
        return;
    };
    let key = AppKey::of(&app);
    // This version would otherwise stay in memory for as long as the task.
    drop(app);
    while let Some(acquired) = assignment.acquire(&shared, &key, &mailbox.wake).await {
        let app = Arc::new(acquired.app);
        let cutoff = cutoff.max(acquired.assigned_at);
        Worker::new(shared.clone(), app, mailbox.clone(), cutoff)
            .run()
            .await;
    }
}

struct Worker {
    context: WorkerContext,
    mailbox: Mailbox,
    writer: StatusWriter,
    reconciler: Reconciler,
    refresh: Refresh,
}

/// The state of the refresh annotation.
enum Refresh {
    Idle,
    /// The annotation is removed once a read of the sources that began `since` has ended.
    InProgress {
        since: Instant,
        annotation: String,
    },
}

/// Why a worker stops.
enum Exit {
    Deleted,
    /// Another replica is to reconcile the Application.
    Reassigned,
}

impl Worker {
    fn new(shared: Arc<Shared>, app: Arc<Application>, mailbox: Mailbox, cutoff: Instant) -> Self {
        let context = WorkerContext::new(shared, AppKey::of(&app), mailbox.wake.clone());
        let writer = StatusWriter::new(&context, app);
        Self {
            reconciler: Reconciler::new(&context, writer.status(), cutoff),
            refresh: Refresh::Idle,
            context,
            mailbox,
            writer,
        }
    }

    async fn run(&mut self) {
        let mut rate_limit = RateLimit::new();
        let exit = loop {
            if let Err(exit) = self.update_application() {
                break exit;
            }
            let trigger = self.take_requests();
            let before = self.revisions();
            let next = Box::pin(self.reconcile(trigger)).await;
            if self.revisions() != before {
                rate_limit = RateLimit::new();
            }
            match next {
                Next::Reconcile => yield_now().await,
                Next::Sleep { at_most_until } => {
                    self.sleep(at_most_until).await;
                    rate_limit.wait().await;
                }
            }
        };
        match exit {
            Exit::Deleted => {
                self.writer.close();
                Box::pin(self.reconciler.close(&self.context)).await;
            }
            Exit::Reassigned => {}
        }
    }

    /// Takes the Application's latest version from the watch.
    fn update_application(&mut self) -> Result<(), Exit> {
        if !self.writer.update_from_watch(&self.context) {
            return Err(Exit::Deleted);
        }
        let assignment = self.context.shared.assignment.as_ref();
        if assignment.is_none_or(|own| own.includes(&self.context.key, self.writer.app())) {
            return Ok(());
        }
        // A deletion takes it out of the assignment too, and may have come just now.
        if self.writer.update_from_watch(&self.context) {
            Err(Exit::Reassigned)
        } else {
            Err(Exit::Deleted)
        }
    }

    fn revisions(&self) -> Option<Revisions> {
        let desired = self.reconciler.latest().last_good()?;
        Some(desired.at.clone())
    }

    /// Passes on the requests to read the sources: the controller's, another Application's and the
    /// refresh annotation.
    fn take_requests(&mut self) -> Trigger {
        let ownership = &self.context.shared.ownership;
        let trigger = if let Some(cutoff) = self.mailbox.take_poll() {
            self.reconciler.latest_mut().request_since(cutoff);
            Trigger::Poll
        } else {
            if ownership.take_catch_up_request(&self.context.owner) {
                self.reconciler.latest_mut().request();
            }
            Trigger::Change
        };
        self.begin_refresh_if_requested();
        trigger
    }

    fn begin_refresh_if_requested(&mut self) {
        let Some(requested) = self.writer.app().annotation(REFRESH) else {
            return;
        };
        if let Refresh::InProgress { annotation, .. } = &self.refresh
            && annotation == requested
        {
            return;
        }
        let now = Instant::now();
        let cutoff = self.context.shared.pushes.record(requested, now);
        if requested == "hard" {
            self.reconciler.hard_refresh(cutoff);
        } else {
            self.reconciler.refresh(cutoff);
        }
        self.refresh = Refresh::InProgress {
            since: now,
            annotation: requested.into(),
        };
    }

    async fn reconcile(&mut self, trigger: Trigger) -> Next {
        let began = Instant::now();
        let project = self.writer.app().project().to_owned();
        let mut reconcile = self.writer.begin_reconcile(&self.context);
        let can_read_sources = self.reconciler.run(&mut reconcile, trigger).await;
        let (mut metadata, mut requeue) = reconcile.finish();
        metadata.removes_refresh = match self.refresh {
            Refresh::Idle => false,
            Refresh::InProgress { since, .. } => {
                !can_read_sources || self.reconciler.latest().has_read_since(since)
            }
        };
        let next = match self.writer.write(&self.context, &metadata).await {
            Ok(()) => {
                if metadata.removes_refresh {
                    self.end_refresh(&mut requeue);
                }
                requeue.next()
            }
            Err(error) => {
                self.recover_from_failed_write(&error, &mut requeue).await;
                requeue.next_after_failed_write()
            }
        };
        self.context.metrics.show(&project, self.writer.status());
        let durations = &self.context.shared.metrics.reconcile_seconds;
        durations.observe(began.elapsed().as_secs_f64());
        next
    }

    fn end_refresh(&mut self, requeue: &mut Requeue) {
        // A push during a hard refresh leaves the annotation as it is, but has marked the mirror as
        // stale.
        self.reconciler.latest_mut().request();
        self.refresh = Refresh::Idle;
        requeue.immediately();
    }

    async fn recover_from_failed_write(
        &mut self,
        error: &tandem_sync::Error,
        requeue: &mut Requeue,
    ) {
        if error.is_conflict() && self.writer.update_from_server(&self.context).await {
            self.mailbox.wake();
            return;
        }
        if !error.is_not_found() {
            warn!(app = %self.context.key, %error, "cannot write the status");
        }
        requeue.after_failure();
    }

    /// Waits for a reason to reconcile again.
    async fn sleep(&mut self, deadline: Option<Instant>) {
        let deadline = async {
            match deadline {
                Some(time) => sleep_until(time.into()).await,
                None => pending().await,
            }
        };
        tokio::select! {
            () = self.mailbox.wake.notified() => {}
            () = self.reconciler.objects_changed() => {}
            () = deadline => {}
        }
    }
}

/// See [`RATE_LIMIT_INTERVAL`] and [`RATE_LIMIT_BURST`].
struct RateLimit {
    /// When the next reconcile could start if no burst were allowed.
    next_at_steady_rate: tokio::time::Instant,
}

impl RateLimit {
    fn new() -> Self {
        Self {
            next_at_steady_rate: tokio::time::Instant::now(),
        }
    }

    /// Counts a reconcile, and waits until it may start.
    async fn wait(&mut self) {
        let now = tokio::time::Instant::now();
        self.next_at_steady_rate = self.next_at_steady_rate.max(now) + RATE_LIMIT_INTERVAL;
        let allowed = self.next_at_steady_rate.checked_sub(RATE_LIMIT_BURST);
        sleep_until(allowed.unwrap_or(now)).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_of_reconciles_is_not_delayed_and_later_ones_are_spaced() {
        let start = tokio::time::Instant::now();
        let mut limit = RateLimit::new();
        for _ in 0..30 {
            limit.wait().await;
        }
        assert_eq!(start.elapsed(), Duration::ZERO);
        for _ in 0..4 {
            limit.wait().await;
        }
        assert_eq!(start.elapsed(), 4 * RATE_LIMIT_INTERVAL);
    }
}

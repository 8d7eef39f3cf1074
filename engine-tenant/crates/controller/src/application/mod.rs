//! The Application controller: one worker for each Application, woken by watches, polls and
//! deadlines.
//!
//! A [`worker`] decides when to reconcile, and its [`reconciler`] takes one reconcile through these
//! modules:
//!
//! ```text
//! Git ─▶ sources ──────────────────┐
//!                                  ├─▶ comparison ─▶ operation ─▶ attempt ─▶ status
//! watches, inventory ─▶ destination┘
//!                           └─▶ self_heal
//! ```
//!
//! [`sources`], [`destination`] and [`comparison`] change no object. For an Application that is
//! being deleted, [`finalize`] takes the place of the comparison and the operation.

mod attempt;
mod audit;
mod comparison;
mod destination;
mod finalize;
mod hook_cleanup;
mod limiter;
mod operation;
mod orphans;
mod prune;
mod reconcile;
mod reconciler;
mod self_heal;
mod shared;
mod sources;
mod status;
mod worker;

use std::{
    convert::Infallible,
    future::pending,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use tandem_service::{
    election::ShardLease,
    supervisor::{Restart, Supervisor},
};
use tandem_sync::poll::PollSlots;
use tenant_model::application::{AppKey, Application};
use tenant_state::store::Change;
use tokio::{sync::mpsc, time::sleep};
use tracing::warn;

use self::{shared::Shared, sources::polls, worker::Mailbox};
use crate::{context::Context, integrations::ChangedSetting, sharding};

const STORE_RETRY: Duration = Duration::from_secs(2);
const RESTART: Restart = Restart::Always {
    delay_after_panic: Duration::from_secs(20),
};

/// Runs until dropped, which stops every worker. With a shard lease, it works only on the
/// Applications that are assigned to that.
pub async fn run(context: Context, lease: Option<ShardLease>) -> Infallible {
    let mut integrations = context.integrations.clone();
    let mut clusters = context.clusters.subscribe();
    let store = context.store.clone();
    let started = Instant::now();
    let mut changes = store.subscribe();
    while let Err(error) = store.ready().await {
        warn!(
            %error,
            "cannot read Applications and AppProjects; install the CRDs and grant the engine its \
             Role"
        );
        sleep(STORE_RETRY).await;
    }
    tokio::join!(
        integrations.ready(),
        context.clusters.ready(),
        context.retained.ready()
    );
    let mut slots = PollSlots::new(context.poll);
    let shared = Arc::new(Shared::new(context, lease.as_ref()));
    let (reassigned_sender, mut reassigned) = mpsc::unbounded_channel();
    let mut assigner = pin!(async {
        let Some((assignment, lease)) = shared.assignment.as_ref().zip(lease) else {
            return pending().await;
        };
        sharding::assign(
            &shared,
            &shared.ownership,
            assignment,
            lease,
            reassigned_sender,
        )
        .await
    });
    // The first assignment needs no waiting. Before it, a worker would give its Application up.
    assigner.as_mut().now_or_never();
    let mut workers = Workers {
        shared: shared.clone(),
        supervisor: Supervisor::new(RESTART),
    };
    for app in store.applications() {
        workers.wake_or_start(AppKey::of(&app), started);
    }
    loop {
        tokio::select! {
            Some(change) = changes.recv() => match change {
                Change::Application(key) => workers.wake_or_start(key, Instant::now()),
                Change::Project(name) => workers.wake(Mailbox::wake, |app| app.project() == name),
            },
            never = &mut assigner => match never {},
            Some(key) = reassigned.recv() => workers.wake_or_start(key, Instant::now()),
            key = workers.supervisor.next_exit() => workers.wake_or_start(key, Instant::now()),
            () = slots.tick() => if !store.configuration().is_polling_off {
                workers.wake(poll_now(), |app| polls::is_due(&slots, app));
            },
            Ok(()) = clusters.changed() => workers.wake_all(Mailbox::wake),
            changed = integrations.changed() => match changed {
                ChangedSetting::Repositories => workers.wake_all(poll_now()),
                ChangedSetting::Checks => shared.informers.reassess(),
                ChangedSetting::Notifications => workers.wake_all(Mailbox::wake),
            },
        }
    }
}

/// Requests polls that all have the same cutoff, so that one fetch serves them.
fn poll_now() -> impl Fn(&Mailbox) {
    let cutoff = Instant::now();
    move |mailbox| mailbox.request_poll(cutoff)
}

struct Workers {
    shared: Arc<Shared>,
    supervisor: Supervisor<AppKey, Mailbox>,
}

impl Workers {
    /// Wakes an Application's worker, or starts one that accepts sources fetched since `cutoff`.
    fn wake_or_start(&mut self, key: AppKey, cutoff: Instant) {
        if let Some(mailbox) = self.supervisor.mailbox(&key) {
            mailbox.wake();
        } else if let Some(app) = self.shared.store.application(&key) {
            let mailbox = Mailbox::default();
            let work = worker::run(self.shared.clone(), app, mailbox.clone(), cutoff);
            self.supervisor.start(key, mailbox, work);
        }
    }

    fn wake(&self, send: impl Fn(&Mailbox), is_chosen: impl Fn(&Application) -> bool) {
        for app in self.shared.store.applications() {
            if is_chosen(&app)
                && let Some(mailbox) = self.supervisor.mailbox(&AppKey::of(&app))
            {
                send(mailbox);
            }
        }
    }

    fn wake_all(&self, send: impl Fn(&Mailbox)) {
        for (_, mailbox) in self.supervisor.mailboxes() {
            send(mailbox);
        }
    }
}

//! The Application controller: one worker for each Application, woken by watches, polls and
//! deadlines.
//!
//! ```text
//! scope ─▶ loader ─▶ desired ─┐
//!                             ├─▶ survey ─▶ operation ─▶ attempt ─▶ run, hooks
//! watches, inventory ─▶ site ─┘      └─▶ report ─▶ scribe
//! ```
//!
//! [`scope`], [`desired`], [`site`] and [`survey`] change no object, and serve whoever wants to
//! compare one Application.

mod deletion;
mod prune;
mod site;
mod survey;

mod attempt;
mod heal;
mod hold;
mod hooks;
mod ledger;
mod limiter;
mod loader;
mod look;
mod operation;
mod orphans;
mod polls;
mod report;
mod run;
mod scribe;
mod sharing;
mod worker;

use std::{
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use tandem_manifest::{Owner, ownership::Engine};
use tandem_service::{
    election::ShardLease,
    supervisor::{Restart, Supervisor},
};
use tandem_sync::{
    poll::PollSlots,
    watch::{Assess, SharedInformers},
};
use tenant_model::application::{AppKey, Application};
use tenant_state::{capabilities::Capabilities, store::Change};
use tokio::{sync::mpsc, time::sleep};
use tracing::warn;

use self::{
    ledger::Ledger, limiter::Limiter, orphans::Censuses, polls::Pushes, sharing::Hand,
    worker::Mailbox,
};
use crate::{context::Context, delivery::Changed};

const PAUSE: Duration = Duration::from_secs(2);
const RESTART: Restart = Restart::Always {
    delay_after_panic: Duration::from_secs(20),
};

/// What the workers of one term share.
struct Shared {
    context: Context,
    live: SharedInformers,
    ledger: Ledger,
    reconciles: Limiter,
    /// For the repairs of Applications that are waiting for a permit of `reconciles`.
    repairs: Limiter,
    pushes: Pushes,
    censuses: Censuses,
    capabilities: Capabilities,
    /// Set if replicas share the Applications.
    hand: Option<Hand>,
}

impl std::ops::Deref for Shared {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl Shared {
    /// Starts nothing.
    pub fn new(context: Context, seat: Option<&ShardLease>) -> Arc<Self> {
        let checks = context.delivery.checks.clone();
        let assess: Assess = Arc::new(move |object| checks.get().assess(object));
        Arc::new(Self {
            live: SharedInformers::new(Engine::Tenant, assess),
            ledger: Ledger::default(),
            reconciles: Limiter::default(),
            repairs: Limiter::default(),
            pushes: Pushes::default(),
            censuses: Censuses::default(),
            capabilities: Capabilities::default(),
            hand: seat.map(Hand::new),
            context,
        })
    }

    /// Whether an owner is an Application that is known not to exist.
    async fn is_gone(&self, owner: &Owner) -> bool {
        let Some(key) = AppKey::of_owner(owner, &self.namespace) else {
            return false;
        };
        self.store.is_current(&key.namespace).await == Some(Ok(()))
            && self.store.application(&key).is_none()
    }
}

/// Runs until dropped, which stops every worker. With a seat, it works on its share of the
/// Applications only.
pub async fn run(context: Context, seat: Option<ShardLease>) -> Infallible {
    let mut delivery = context.delivery.clone();
    let mut clusters = context.clusters.subscribe();
    let store = context.store.clone();
    let started = Instant::now();
    let mut changes = store.subscribe();
    while let Err(error) = store.ready().await {
        warn!(%error, "cannot read Applications and AppProjects; install the CRDs and grant the engine its Role");
        sleep(PAUSE).await;
    }
    tokio::join!(
        delivery.ready(),
        context.clusters.ready(),
        context.retained.ready()
    );
    let mut slots = PollSlots::new(context.poll);
    let shared = Shared::new(context, seat.as_ref());
    let (wake, mut dealt) = mpsc::unbounded_channel();
    let mut dealer = std::pin::pin!(async {
        match shared.hand.as_ref().zip(seat) {
            Some((hand, seat)) => sharing::deal(&shared, hand, seat, wake).await,
            None => std::future::pending().await,
        }
    });
    // The first deal needs no waiting. Before it, a worker would give its Application up.
    dealer.as_mut().now_or_never();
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
                Change::Project(name) => workers.wake(None, |app| app.project() == name),
            },
            never = &mut dealer => match never {},
            Some(key) = dealt.recv() => workers.wake_or_start(key, Instant::now()),
            key = workers.supervisor.next_exit() => workers.wake_or_start(key, Instant::now()),
            () = slots.tick() => if !store.configuration().is_polling_off {
                workers.wake(Some(Instant::now()), |app| polls::is_due(&slots, app));
            },
            Ok(()) = clusters.changed() => workers.wake_all(None),
            changed = delivery.changed() => match changed {
                Changed::Repositories => workers.wake_all(Some(Instant::now())),
                Changed::Checks => shared.live.reassess(),
                Changed::Notifications => workers.wake_all(None),
            },
        }
    }
}

struct Workers {
    shared: Arc<Shared>,
    supervisor: Supervisor<AppKey, Mailbox>,
}

impl Workers {
    /// Wakes an Application's worker, or starts one that accepts sources fetched since `cutoff`.
    fn wake_or_start(&mut self, key: AppKey, cutoff: Instant) {
        if let Some(mailbox) = self.supervisor.mailbox(&key) {
            mailbox.post(None);
        } else if let Some(app) = self.shared.store.application(&key) {
            let mailbox = Mailbox::default();
            let work = sharing::attend(self.shared.clone(), app, mailbox.clone(), cutoff);
            self.supervisor.start(key, mailbox, work);
        }
    }

    fn wake(&self, poll: Option<Instant>, is_chosen: impl Fn(&Application) -> bool) {
        for app in self.shared.store.applications() {
            if is_chosen(&app)
                && let Some(mailbox) = self.supervisor.mailbox(&AppKey::of(&app))
            {
                mailbox.post(poll);
            }
        }
    }

    fn wake_all(&self, poll: Option<Instant>) {
        for (_, mailbox) in self.supervisor.mailboxes() {
            mailbox.post(poll);
        }
    }
}

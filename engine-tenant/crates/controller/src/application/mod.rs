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
mod loader;
mod look;
mod operation;
mod orphans;
mod polls;
mod report;
mod run;
mod scribe;
mod sharing;
mod turns;
mod worker;

use std::{
    collections::HashMap,
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use tandem_manifest::{Owner, ownership::Engine};
use tandem_service::election::ShardLease;
use tandem_sync::watch::{Assess, SharedInformers};
use tenant_model::application::{AppKey, Application};
use tenant_state::{capabilities::Capabilities, store::Change};
use tokio::{sync::mpsc, task::JoinSet, time::sleep};
use tracing::{error, warn};

use self::{
    ledger::Ledger,
    orphans::Censuses,
    polls::{Pushes, Schedule},
    sharing::Hand,
    turns::Turns,
    worker::Mailbox,
};
use crate::{context::Context, delivery::Changed};

const PAUSE: Duration = Duration::from_secs(2);

/// What the workers of one term share.
struct Shared {
    context: Context,
    live: SharedInformers,
    ledger: Ledger,
    turns: Turns,
    /// For the repairs of Applications that are waiting for one of `turns`.
    repair_turns: Turns,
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
            turns: Turns::default(),
            repair_turns: Turns::default(),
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
    let mut schedule = Schedule::new(context.poll);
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
    let mut crew = Crew {
        shared: shared.clone(),
        mailboxes: HashMap::new(),
        tasks: JoinSet::new(),
    };
    store
        .applications()
        .iter()
        .for_each(|app| crew.attend(AppKey::of(app), started));
    loop {
        tokio::select! {
            Some(change) = changes.recv() => match change {
                Change::Application(key) => crew.attend(key, Instant::now()),
                Change::Project(name) => crew.wake(None, |app| app.project() == name),
            },
            never = &mut dealer => match never {},
            Some(key) = dealt.recv() => crew.attend(key, Instant::now()),
            Some(Ok(key)) = crew.tasks.join_next() => {
                crew.mailboxes.remove(&key);
                crew.attend(key, Instant::now());
            }
            () = schedule.tick() => if !store.configuration().is_polling_off {
                crew.wake(Some(Instant::now()), |app| schedule.is_due(app));
            },
            Ok(()) = clusters.changed() => crew.wake_all(None),
            changed = delivery.changed() => match changed {
                Changed::Repositories => crew.wake_all(Some(Instant::now())),
                Changed::Checks => crew.shared.live.reassess(),
                Changed::Notifications => crew.wake_all(None),
            },
        }
    }
}

struct Crew {
    shared: Arc<Shared>,
    mailboxes: HashMap<AppKey, Mailbox>,
    tasks: JoinSet<AppKey>,
}

impl Crew {
    /// Wakes an Application's worker, or starts one.
    fn attend(&mut self, key: AppKey, since: Instant) {
        if let Some(mailbox) = self.mailboxes.get(&key) {
            return mailbox.wake.notify_one();
        }
        let Some(app) = self.shared.store.application(&key) else {
            return;
        };
        let mailbox = self.mailboxes.entry(key.clone()).or_default().clone();
        let work = std::panic::AssertUnwindSafe(Box::pin(sharing::attend(
            self.shared.clone(),
            app,
            mailbox,
            since,
        )));
        self.tasks.spawn(async move {
            if work.catch_unwind().await.is_err() {
                error!(app = %key, "the worker has crashed, and starts again");
                sleep(PAUSE * 10).await;
            }
            key
        });
    }

    fn wake(&self, poll: Option<Instant>, chosen: impl Fn(&Application) -> bool) {
        let apps = self
            .shared
            .store
            .applications()
            .into_iter()
            .filter(|app| chosen(app));
        apps.filter_map(|app| self.mailboxes.get(&AppKey::of(&app)))
            .for_each(|mailbox| mailbox.post(poll));
    }

    fn wake_all(&self, poll: Option<Instant>) {
        self.mailboxes
            .values()
            .for_each(|mailbox| mailbox.post(poll));
    }
}

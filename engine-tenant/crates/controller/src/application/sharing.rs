//! Replicas that share the Applications among themselves.
//!
//! Each replica works out alone which Applications [fall to it](super::circles), and replicas may
//! disagree for a moment. What keeps an Application to one writer is `status.replica`, which names
//! a tenure and is only written conditionally. A replica puts its own there if the field is empty
//! or names a tenure that has ended, and empties it only after its worker has stopped.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::json;
use tandem_manifest::{Object, ownership::Engine};
use tandem_service::election::{Membership, ShardLease};
use tandem_sync::{Error, Patch, Write, backoff};
use tenant_model::{
    application::{AppKey, Application, spec::Destination},
    cluster,
    schema::application_kind,
};
use tenant_state::{clusters::Clusters, scope::Scope, store::Change};
use tokio::{sync::mpsc, time::sleep};
use tracing::{info, warn};

use super::{Shared, ledger::Notice, worker, worker::Mailbox};
use crate::sharding::{affinity, affinity::Ties};

/// Lets a burst of new Applications be dealt together.
const BURST: Duration = Duration::from_millis(50);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);

/// One replica's share, for one tenure.
pub struct Hand {
    /// What it writes in `status.replica`.
    pub term_id: String,
    /// The Applications that fall to it, and since when.
    dealt: Mutex<HashMap<AppKey, Instant>>,
    /// The tenures that have ended and that Applications still name.
    ended: Mutex<HashSet<String>>,
}

impl Hand {
    /// A hand with nothing in it yet.
    pub fn new(seat: &ShardLease) -> Self {
        Self {
            term_id: seat.term_id.clone(),
            dealt: Mutex::default(),
            ended: Mutex::default(),
        }
    }

    /// Whether an Application's worker may go on. One whose status was wiped does, and restores it.
    pub fn keeps(&self, key: &AppKey, app: &Application) -> bool {
        self.dealt.lock().contains_key(key) && ["", &self.term_id].contains(&holder(app))
    }

    /// The Application, if it now names this replica and falls to it.
    async fn settle(
        &self,
        shared: &Shared,
        key: &AppKey,
        seen: &Application,
    ) -> Result<Option<(Application, Instant)>, Error> {
        let dealt = self.dealt.lock().get(key).copied();
        let term_id = holder(seen);
        if term_id != self.term_id {
            let is_free = term_id.is_empty() || self.ended.lock().contains(term_id);
            let Some(since) = dealt.filter(|_| is_free) else {
                return Ok(None);
            };
            return Ok(Some((
                mark(shared, seen, Some(&self.term_id)).await?,
                since,
            )));
        }
        // The watch may not show yet that this replica has let go of it.
        let app = shared
            .hub
            .get(&application_kind(), &key.namespace, &key.name)
            .await?;
        let app = app.map(without_managed_fields);
        let Some(app) = app.filter(|app| app.uid() == seen.uid() && holder(app) == self.term_id)
        else {
            return Ok(None);
        };
        if dealt.is_none() {
            mark(shared, &app, None).await?;
            info!(app = %key, "left to another replica");
        }
        Ok(dealt.map(|since| (app, since)))
    }
}

/// The tenure of the replica that reconciles an Application, or nothing.
fn holder(app: &Application) -> &str {
    &app.overview().replica
}

async fn mark(
    shared: &Shared,
    app: &Application,
    term_id: Option<&str>,
) -> Result<Application, Error> {
    let patch = json!({"metadata": {"resourceVersion": app.resource_version()}, "status": {"replica": term_id}});
    let write = Write::by(Engine::Tenant.field_manager());
    shared
        .hub
        .patch(
            &application_kind(),
            app.namespace(),
            app.name(),
            Patch::Merge(&patch),
            write,
        )
        .await
        .map(without_managed_fields)
}

fn without_managed_fields(mut app: Object) -> Application {
    app.metadata_mut().remove("managedFields");
    Application::new(app)
}

/// Looks after an Application whenever it is this replica's to look after, until it is gone.
pub async fn attend(shared: Arc<Shared>, app: Arc<Application>, mailbox: Mailbox, since: Instant) {
    let Some(hand) = &shared.hand else {
        return worker::run(shared, app, mailbox, since).await;
    };
    let key = AppKey::of(&app);
    let mut failures = 0;
    drop(app);
    while let Some(seen) = shared.store.application(&key) {
        match hand.settle(&shared, &key, &seen).await {
            Ok(Some((app, dealt))) => {
                drop(seen);
                Box::pin(worker::run(
                    shared.clone(),
                    Arc::new(app),
                    mailbox.clone(),
                    since.max(dealt),
                ))
                .await;
                failures = 0;
            }
            Ok(None) => mailbox.wake.notified().await,
            Err(error) => {
                if !error.is_conflict() && !error.is_not_found() {
                    warn!(app = %key, %error, "cannot take or leave the Application");
                }
                sleep(backoff(failures, FIRST_PAUSE, LONGEST_PAUSE)).await;
                failures += 1;
            }
        }
    }
}

/// Keeps the hand current, and sends `wake` the Applications that this concerns.
pub async fn deal(
    shared: &Shared,
    hand: &Hand,
    mut seat: ShardLease,
    wake: mpsc::UnboundedSender<AppKey>,
) -> Infallible {
    let mut changes = shared.store.subscribe();
    let mut clusters = shared.clusters.subscribe();
    let (ties, seats, strangers, leaving) = Default::default();
    let mut dealer = Dealer {
        shared,
        hand,
        wake,
        ties,
        seats,
        strangers,
        leaving,
    };
    let everything = || {
        shared
            .store
            .applications()
            .iter()
            .map(|app| AppKey::of(app))
            .collect()
    };
    let mut keys: HashSet<AppKey> = everything();
    loop {
        let membership = seat.membership.borrow().clone();
        dealer.update(keys.drain(), &membership);
        tokio::select! {
            Ok(()) = seat.membership.changed() => dealer.review(&seat.membership.borrow()),
            Ok(()) = clusters.changed() => keys = everything(),
            Some(first) = changes.recv() => {
                sleep(BURST).await;
                for change in [first].into_iter().chain(std::iter::from_fn(|| changes.try_recv().ok())) {
                    if let Change::Application(key) = change {
                        keys.insert(key);
                    }
                }
            }
        }
    }
}

struct Dealer<'a> {
    shared: &'a Shared,
    hand: &'a Hand,
    wake: mpsc::UnboundedSender<AppKey>,
    ties: HashMap<AppKey, Ties>,
    seats: Vec<u32>,
    /// The other tenures that Applications name, and when each was first seen there.
    strangers: HashMap<String, tokio::time::Instant>,
    /// Applications that no longer fall to this replica, and whose notices are still in the ledger.
    leaving: HashSet<AppKey>,
}

impl Dealer<'_> {
    /// Deals again if these Applications' ties or the seats have changed.
    fn update(&mut self, keys: impl Iterator<Item = AppKey>, membership: &Membership) {
        let seats: Vec<_> = membership.shards.keys().copied().collect();
        let mut changed = std::mem::replace(&mut self.seats, seats) != self.seats;
        for key in keys {
            changed |= self.tie(key);
        }
        let own = membership
            .shards
            .iter()
            .find(|(_, term_id)| **term_id == self.hand.term_id);
        let Some((own, _)) = own.filter(|_| changed) else {
            return;
        };
        let before = self.hand.dealt.lock().clone();
        let now = Instant::now();
        let share = affinity::share(&self.ties, &self.seats, *own).into_iter();
        let after: HashMap<_, _> = share
            .map(|key| (key.clone(), before.get(key).copied().unwrap_or(now)))
            .collect();
        let gained: Vec<_> = after
            .keys()
            .filter(|key| !before.contains_key(key))
            .cloned()
            .collect();
        let lost: Vec<_> = before
            .into_keys()
            .filter(|key| !after.contains_key(key))
            .collect();
        gained.iter().for_each(|key| self.expect(key));
        self.leaving.extend(lost.iter().cloned());
        self.leaving.retain(|key| !after.contains_key(key));
        *self.hand.dealt.lock() = after;
        gained
            .into_iter()
            .chain(lost)
            .for_each(|key| drop(self.wake.send(key)));
    }

    /// Reads an Application's ties, and tells whether they have changed.
    fn tie(&mut self, key: AppKey) -> bool {
        let Some(app) = self.shared.store.application(&key) else {
            return self.ties.remove(&key).is_some();
        };
        self.notice(&app);
        let registered = self.shared.clusters.list();
        if registered.is_err() && self.ties.contains_key(&key) {
            return false;
        }
        let cluster = app.spec().ok().zip(registered.ok());
        let cluster = cluster
            .and_then(|(spec, list)| cluster::find(&list, &spec.destination, &spec.project).ok());
        let server = cluster.map_or_else(
            || last_server(&app, &self.shared.clusters),
            |cluster| cluster.server.clone(),
        );
        let ties = Ties::of(&app, &server);
        self.ties.insert(key, ties.clone()) != Some(ties)
    }

    fn notice(&mut self, app: &Application) {
        if !["", &self.hand.term_id].contains(&holder(app)) {
            self.strangers
                .entry(holder(app).into())
                .or_insert_with(tokio::time::Instant::now);
        }
    }

    /// Has an Application's neighbours wait for it before they prune, although its worker has yet
    /// to start.
    fn expect(&self, key: &AppKey) {
        let shared = self.shared;
        let Some(app) = shared.store.application(key) else {
            return;
        };
        let scope = Scope::of(&app, &shared.store, &shared.clusters, &shared.namespace);
        let notice = scope.map_or_else(|_| Notice::of_idle(), |scope| Notice::of(&scope));
        shared
            .ledger
            .post(&key.owner(&shared.namespace), &Arc::default(), notice);
    }

    /// Finds the tenures that have ended, and forgets the Applications that have left.
    fn review(&mut self, membership: &Membership) {
        let apps = self.shared.store.applications();
        let named: HashSet<_> = apps.iter().map(|app| holder(app)).collect();
        self.strangers
            .retain(|term_id, _| named.contains(term_id.as_str()));
        apps.iter().for_each(|app| self.notice(app));
        let is_seated = |term_id: &String| {
            membership
                .shards
                .values()
                .any(|holding_shard| holding_shard == term_id)
        };
        let ended = self
            .strangers
            .iter()
            .filter(|(term_id, seen)| **seen < membership.as_of && !is_seated(term_id));
        let ended: HashSet<_> = ended.map(|(term_id, _)| term_id.clone()).collect();
        let known = std::mem::replace(&mut *self.hand.ended.lock(), ended.clone());
        let freed = apps
            .iter()
            .filter(|app| ended.contains(holder(app)) && !known.contains(holder(app)));
        freed.for_each(|app| drop(self.wake.send(AppKey::of(app))));
        // A worker that is finishing its last look must still see its neighbours.
        let is_held = |key| {
            self.shared
                .store
                .application(key)
                .is_some_and(|app| holder(&app) == self.hand.term_id)
        };
        if !self.leaving.iter().any(is_held) {
            self.leaving.drain().for_each(|key| {
                self.shared
                    .ledger
                    .withdraw(&key.owner(&self.shared.namespace))
            });
        }
    }
}

/// The cluster of an Application whose spec may be invalid, or nothing. The fault may be in the
/// destination, so the last one that was compared comes first.
fn last_server(app: &Application, clusters: &Clusters) -> String {
    let registered = clusters.list().unwrap_or_default();
    let server_of = |destination: &Destination| match destination.server.as_str() {
        "" => registered
            .iter()
            .find(|cluster| cluster.name == destination.name)
            .map(|cluster| cluster.server.clone()),
        server => Some(server.trim_end_matches('/').to_owned()),
    };
    server_of(&app.overview().compared_destination)
        .or_else(|| server_of(&app.outline().destination))
        .unwrap_or_default()
}

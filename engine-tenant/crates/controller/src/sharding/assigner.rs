//! Keeps a replica's assignment current, as Applications, clusters and replicas come and go.

use std::{
    collections::{HashMap, HashSet},
    convert::Infallible,
    sync::Arc,
    time::{Duration, Instant},
};

use tandem_service::election::{Membership, ShardLease};
use tenant_model::{
    application::{AppKey, Application, spec::Destination},
    cluster,
};
use tenant_state::{clusters::Clusters, scope::AppScope, store::Change};
use tokio::{sync::mpsc, time::sleep};

use super::{
    affinity::{self, Affinity},
    assignment::{Assignment, holder},
};
use crate::{
    context::Context,
    ownership::{AppDeclaration, OwnershipIndex},
};

/// Lets a burst of new Applications be assigned together.
const DEBOUNCE: Duration = Duration::from_millis(50);

/// Runs until dropped. It sends to `reassigned` each Application that this replica has gained or
/// lost, or that another has stopped holding. The first assignment is made on the first poll.
pub async fn assign(
    context: &Context,
    ownership: &OwnershipIndex,
    assignment: &Assignment,
    mut lease: ShardLease,
    reassigned: mpsc::UnboundedSender<AppKey>,
) -> Infallible {
    let mut changes = context.store.subscribe();
    let mut clusters = context.clusters.subscribe();
    let mut assigner = Assigner {
        context,
        ownership,
        assignment,
        reassigned,
        affinities: HashMap::new(),
        shards: Vec::new(),
        other_terms: HashMap::new(),
        lost: HashSet::new(),
    };
    let all_keys = || {
        let apps = context.store.applications();
        apps.iter().map(|app| AppKey::of(app)).collect()
    };
    let mut changed: HashSet<AppKey> = all_keys();
    loop {
        let membership = lease.membership.borrow().clone();
        assigner.update(changed.drain(), &membership);
        tokio::select! {
            Ok(()) = lease.membership.changed() => {
                assigner.release_ended_terms(&lease.membership.borrow());
                assigner.forget_lost();
            }
            Ok(()) = clusters.changed() => changed = all_keys(),
            Some(first) = changes.recv() => {
                sleep(DEBOUNCE).await;
                let mut next = Some(first);
                while let Some(change) = next {
                    if let Change::Application(key) = change {
                        changed.insert(key);
                    }
                    next = changes.try_recv().ok();
                }
            }
        }
    }
}

struct Assigner<'a> {
    context: &'a Context,
    ownership: &'a OwnershipIndex,
    assignment: &'a Assignment,
    reassigned: mpsc::UnboundedSender<AppKey>,
    affinities: HashMap<AppKey, Affinity>,
    /// The shards whose leases are held.
    shards: Vec<u32>,
    /// The other terms that Applications name, and when each was first seen there.
    other_terms: HashMap<String, tokio::time::Instant>,
    /// Applications that are no longer assigned to this replica, and are still in its ownership
    /// index.
    lost: HashSet<AppKey>,
}

impl Assigner<'_> {
    /// Assigns again if the shards, or the affinities of these Applications, have changed.
    fn update(&mut self, keys: impl Iterator<Item = AppKey>, membership: &Membership) {
        let shards: Vec<_> = membership.shards.keys().copied().collect();
        let mut has_changed = shards != self.shards;
        self.shards = shards;
        for key in keys {
            has_changed |= self.update_affinity(key);
        }
        let mut holders = membership.shards.iter();
        let own = holders.find(|(_, term_id)| *term_id == self.assignment.term_id());
        if has_changed && let Some((own_shard, _)) = own {
            self.reassign(*own_shard);
        }
    }

    fn reassign(&mut self, own_shard: u32) {
        let before = self.assignment.assigned();
        let now = Instant::now();
        let mut after = HashMap::new();
        let mut gained = Vec::new();
        for key in affinity::assigned_to(own_shard, &self.shards, &self.affinities) {
            after.insert(key.clone(), before.get(key).copied().unwrap_or(now));
            if !before.contains_key(key) {
                self.declare_unread(key);
                gained.push(key.clone());
            }
        }
        let lost: Vec<_> = before
            .into_keys()
            .filter(|key| !after.contains_key(key))
            .collect();
        self.lost.extend(lost.iter().cloned());
        self.lost.retain(|key| !after.contains_key(key));
        self.assignment.set_assigned(after);
        for key in gained.into_iter().chain(lost) {
            self.reassigned.send(key).ok();
        }
    }

    /// Returns whether it has changed.
    fn update_affinity(&mut self, key: AppKey) -> bool {
        let Some(app) = self.context.store.application(&key) else {
            return self.affinities.remove(&key).is_some();
        };
        self.record_holder(&app);
        let registered = self.context.clusters.list();
        if registered.is_err() && self.affinities.contains_key(&key) {
            return false;
        }
        let server = if let (Ok(spec), Ok(registered)) = (app.spec(), &registered)
            && let Ok(cluster) = cluster::find(registered, &spec.destination, &spec.project)
        {
            cluster.server.clone()
        } else {
            last_server(&app, &self.context.clusters)
        };
        let affinity = Affinity::of(&app, &server);
        let previous = self.affinities.insert(key, affinity.clone());
        previous != Some(affinity)
    }

    fn record_holder(&mut self, app: &Application) {
        if self.assignment.is_held_by_other(app) {
            self.other_terms
                .entry(holder(app).into())
                .or_insert_with(tokio::time::Instant::now);
        }
    }

    /// Has an Application's neighbours wait for it before they prune, although its worker has yet
    /// to start.
    fn declare_unread(&self, key: &AppKey) {
        let Context {
            store,
            clusters,
            namespace,
            ..
        } = self.context;
        let Some(app) = store.application(key) else {
            return;
        };
        let declaration = match AppScope::of(&app, store, clusters, namespace) {
            Ok(scope) => AppDeclaration::unread(&scope),
            Err(_) => AppDeclaration::inactive(),
        };
        self.ownership
            .set(&key.owner(namespace), &Arc::default(), declaration);
    }

    /// Frees the Applications whose holders have lost their shard leases.
    fn release_ended_terms(&mut self, membership: &Membership) {
        let apps = self.context.store.applications();
        let named: HashSet<_> = apps.iter().map(|app| holder(app)).collect();
        self.other_terms
            .retain(|term_id, _| named.contains(term_id.as_str()));
        for app in &apps {
            self.record_holder(app);
        }
        let mut ended = HashSet::new();
        for (term_id, first_seen) in &self.other_terms {
            let holds_a_lease = membership.shards.values().any(|held_by| held_by == term_id);
            if *first_seen < membership.as_of && !holds_a_lease {
                ended.insert(term_id.clone());
            }
        }
        let known = self.assignment.replace_ended_terms(ended.clone());
        for app in &apps {
            if ended.contains(holder(app)) && !known.contains(holder(app)) {
                self.reassigned.send(AppKey::of(app)).ok();
            }
        }
    }

    /// Takes the lost Applications out of the ownership index once all have been released. A worker
    /// that is finishing its last reconcile must still see its neighbours.
    fn forget_lost(&mut self) {
        let is_still_held = |key: &AppKey| {
            let app = self.context.store.application(key);
            app.is_some_and(|app| holder(&app) == self.assignment.term_id())
        };
        if self.lost.iter().any(is_still_held) {
            return;
        }
        for key in self.lost.drain() {
            self.ownership.remove(&key.owner(&self.context.namespace));
        }
    }
}

/// The cluster of an Application whose spec may be invalid, or empty. The fault may be in the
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

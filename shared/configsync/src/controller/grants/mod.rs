//! The RBAC objects that the root engine writes for other owners: the bindings of a RootSync's
//! [`role_refs`], and what the tenant engine needs to serve a [`reposync`].
//!
//! They follow from live resources and not from Git, so they are in no inventory. A label finds
//! them, and an annotation names the owner that each is for. [`Grants`] keeps them as they are
//! wanted, each owner's apart from the others'.

mod objects;
pub mod reposync;
pub mod role_refs;
mod write;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tandem_manifest::{Object, Owner, Problem};
use tandem_sync::{
    Cluster, backoff,
    watch::{Reflector, WatchQuery},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};
use tracing::warn;

use self::write::Changes;

/// Annotation: the RootSync or RepoSync that an object was written for.
const GRANTED_FOR: &str = "tandem.gitops/granted-for";
/// Also the pause after a success, in which the watches catch up.
const FIRST_RETRY: Duration = Duration::from_millis(200);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// What is wanted for one owner.
#[derive(PartialEq)]
pub enum Wanted {
    Exactly(Vec<Object>),
    /// Nothing is written or deleted.
    AsItIs,
}

/// What has become of one owner's [`Wanted`].
#[derive(Clone, PartialEq)]
pub struct State {
    pub wanted: Arc<Wanted>,
    /// Whether a ServiceAccount is among the owner's objects.
    pub has_account: bool,
    /// Why objects could not be written.
    pub missing: Vec<Problem>,
    /// Why objects that are no longer wanted could not be deleted.
    pub surplus: Vec<Problem>,
}

pub type States = BTreeMap<Owner, State>;

/// One set of granted objects.
pub struct Grants {
    /// The key of the label, whose value is the root engine's namespace.
    label: &'static str,
    namespace: String,
    /// `None` until it is known, so that nothing is deleted before.
    wanted: watch::Sender<Option<BTreeMap<Owner, Arc<Wanted>>>>,
    states: watch::Sender<States>,
}

/// The last attempt to make an owner's changes.
struct Attempt {
    failures: u32,
    /// `None` while it runs.
    next: Option<Instant>,
}

impl Grants {
    pub fn new(label: &'static str, engine_namespace: &str) -> Self {
        Self {
            label,
            namespace: engine_namespace.into(),
            wanted: watch::Sender::new(None),
            states: watch::Sender::default(),
        }
    }

    /// Forgets what was known in an earlier term as leader.
    pub fn reset(&self) {
        self.wanted.send_replace(None);
        self.states.send_replace(States::new());
    }

    /// Sets what is wanted from now on. The objects of any other owner are deleted.
    pub fn want(&self, wanted: impl IntoIterator<Item = (Owner, Wanted)>) {
        let wanted = wanted.into_iter().map(|(owner, it)| (owner, Arc::new(it)));
        let wanted = Some(wanted.collect());
        if *self.wanted.borrow() != wanted {
            self.wanted.send_replace(wanted);
        }
    }

    pub fn states(&self) -> watch::Receiver<States> {
        self.states.subscribe()
    }

    /// Runs until it is dropped. `queries` cover every kind and namespace that is written.
    pub async fn run(&self, cluster: &Cluster, queries: Vec<WatchQuery>) -> Infallible {
        let selector = format!("{}={}", self.label, self.namespace);
        let start =
            |query: WatchQuery| Reflector::start(cluster, query.labelled(&selector), |_, _| {});
        let mut watches: Vec<_> = queries.into_iter().map(start).collect();
        let mut wanted_changes = self.wanted.subscribe();
        let mut attempts = BTreeMap::<Owner, Attempt>::new();
        let mut running = FuturesUnordered::new();
        loop {
            let all_wanted = wanted_changes.borrow_and_update().clone();
            let mut deadline = None;
            if let Some(all_wanted) = all_wanted
                && let Some(mut live) = by_owner(&watches).await
            {
                let owners: BTreeSet<_> = all_wanted.keys().chain(live.keys()).cloned().collect();
                attempts.retain(|owner, attempt| attempt.next.is_none() || owners.contains(owner));
                self.forget_states_but(&owners);
                for owner in owners {
                    let live = live.remove(&owner).unwrap_or_default();
                    let nothing = || Arc::new(Wanted::Exactly(Vec::new()));
                    let mut state = State {
                        wanted: all_wanted.get(&owner).cloned().unwrap_or_else(nothing),
                        has_account: live.iter().any(|it| it.kind() == "ServiceAccount"),
                        missing: Vec::new(),
                        surplus: Vec::new(),
                    };
                    let changes = Changes::between(&live, &state.wanted);
                    let attempt = attempts.entry(owner.clone()).or_insert(Attempt {
                        failures: 0,
                        next: Some(Instant::now()),
                    });
                    match attempt.next {
                        None => {}
                        Some(_) if changes.is_empty() => self.set_state(owner, state),
                        Some(next) if next > Instant::now() => {
                            deadline = deadline.into_iter().chain([next]).min();
                        }
                        Some(_) => {
                            attempt.next = None;
                            let label = (self.label, self.namespace.as_str());
                            running.push(async move {
                                state.surplus = changes.delete(cluster).await;
                                state.missing = changes.write(cluster, label, &owner).await;
                                (owner, state)
                            });
                        }
                    }
                }
            }
            let mut changed: FuturesUnordered<_> =
                watches.iter_mut().map(Reflector::changed).collect();
            tokio::select! {
                _ = wanted_changes.changed() => {}
                _ = changed.next() => {}
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {}
                Some((owner, state)) = running.next() => {
                    if let Some(attempt) = attempts.get_mut(&owner) {
                        attempt.finish(&owner, &state);
                    }
                    self.set_state(owner, state);
                }
            }
        }
    }

    fn set_state(&self, owner: Owner, state: State) {
        self.states.send_if_modified(|states| {
            states.insert(owner, state.clone()).as_ref() != Some(&state)
        });
    }

    fn forget_states_but(&self, owners: &BTreeSet<Owner>) {
        self.states.send_if_modified(|states| {
            states.retain(|owner, _| owners.contains(owner));
            false
        });
    }
}

impl Attempt {
    fn finish(&mut self, owner: &Owner, state: &State) {
        match state.surplus.iter().chain(&state.missing).next() {
            Some(problem) => {
                if self.failures == 0 {
                    warn!(%owner, %problem, "cannot change its permissions");
                }
                self.failures = self.failures.saturating_add(1);
            }
            None => self.failures = 0,
        }
        self.next = Some(Instant::now() + backoff(self.failures, FIRST_RETRY, LONGEST_RETRY));
    }
}

/// The live objects by the owner that they are for. `None` unless every watch is up to date.
async fn by_owner(watches: &[Reflector]) -> Option<BTreeMap<Owner, Vec<Arc<Object>>>> {
    let mut by_owner = BTreeMap::<_, Vec<_>>::new();
    for watch in watches {
        watch.ready().await.ok()?;
        for object in watch.all() {
            if let Some(Ok(owner)) = object.annotation(GRANTED_FOR).map(str::parse) {
                by_owner.entry(owner).or_default().push(object);
            }
        }
    }
    Some(by_owner)
}

//! One owner's objects in one cluster: a RootSync's or an Application's.
//!
//! An engine calls [`Applier::watch`] and [`Applier::plan`], then [`Applier::apply`],
//! [`Applier::judge`] and [`Applier::prune`] in the order that its policy demands, then
//! [`Applier::save`]. These hold whatever it does:
//!
//! - An object is in the stored inventory before it is created.
//! - Every write is conditional on the state that was checked, so another owner's object is never
//!   overwritten.
//! - Nothing is deleted without the deletion planner's permit.
//! - Calls for one object take turns, so drift repair can run beside a sync.

mod apply;
mod autoscalers;
mod compare;
mod health;
mod job;
mod judge;
mod prune;
mod recreate;
mod runs;
mod strays;
mod turns;
mod write;

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

pub use apply::{Action, Applied, Options, Recreate};
pub use compare::{Preview, Verdict};
use futures::future::join_all;
pub use judge::{Judged, Judgement, Purpose};
use parking_lot::{Mutex, RwLock};
pub use prune::Pruned;
use tandem_manifest::{GroupKind, Object, ObjectId, Owner};
use tokio::time::{Instant, timeout};

use self::{
    autoscalers::Autoscalers, compare::Remembered, health::PodWatches, strays::Search, turns::Turns,
};
pub use crate::inventory::Ownership;
use crate::{
    Cluster, Error, Kind, Need, Plan, Target, Tracked, completion,
    drift::{Remarks, Tolerance},
    inventory::{Home, Inventory},
    plan,
    watch::{Informer, Live, ObservedState, Signal},
};

/// A kind whose list takes longer than this is unknown for now, and delays the others no further.
const FIRST_LIST: Duration = Duration::from_secs(10);

/// Decides whether an object whose marks name another owner may be taken from it. It must not
/// block.
pub type Takes = Arc<dyn Fn(&Owner, &ObjectId) -> bool + Send + Sync>;

/// A kind, and the namespace in which it is watched.
type InformerKey = (GroupKind, String);

/// What an estate is made from.
pub struct Setup {
    /// The RootSync or Application.
    pub owner: Owner,
    /// Where the objects are, as the account that reads and writes them.
    pub cluster: Cluster,
    /// A lasting name for that cluster, such as its URL. An owner has a separate inventory for
    /// each.
    pub destination: String,
    /// Where the inventory is, as the engine's own account.
    pub home: Cluster,
    /// The engine's namespace.
    pub namespace: String,
    /// The engine's watches.
    pub live: Live,
    /// An Application never takes root's objects, whatever this says.
    pub takes: Takes,
    /// `None` for a command that looks and never saves.
    pub ownership: Option<Ownership>,
}

/// See the module's description. At most one may be in use for an owner and destination.
pub struct Applier {
    cluster: Cluster,
    live: Live,
    takes: Takes,
    inventory: Inventory,
    tolerance: RwLock<Arc<Tolerance>>,
    autoscalers: Autoscalers,
    informers: Mutex<HashMap<InformerKey, Result<Arc<Informer>, Error>>>,
    signal: Arc<Signal>,
    turns: Turns,
    verdicts: Mutex<HashMap<ObjectId, Remembered>>,
    noting_runs: Mutex<()>,
    pods: Mutex<PodWatches>,
    candidates: Mutex<judge::Memory>,
    search: Mutex<Search>,
    was_inventory_changed: AtomicBool,
}

impl Drop for Applier {
    fn drop(&mut self) {
        if let Some(ownership) = &self.inventory.home().ownership {
            ownership.index.stop_listening(self.owner(), &self.signal);
        }
    }
}

impl Applier {
    /// Loads the inventory. Nothing is watched yet.
    pub async fn open(setup: Setup) -> Result<Self, Error> {
        let Setup {
            owner,
            cluster,
            destination,
            home,
            namespace,
            live,
            takes,
            ownership,
        } = setup;
        let inventory = Inventory::load(Home {
            cluster: home,
            namespace,
            owner,
            destination,
            ownership,
        })
        .await?;
        let signal = Arc::default();
        let mut search = Search::Needless;
        if let Some(ownership) = &inventory.home().ownership {
            ownership.index.listen(inventory.owner(), &signal);
            if inventory.select(|_| Some(())).is_empty() {
                search = if ownership.has_applied {
                    Search::Due(Instant::now())
                } else {
                    Search::IfMarksAreSeen
                };
            }
        }
        Ok(Self {
            cluster,
            live,
            takes,
            inventory,
            tolerance: RwLock::default(),
            autoscalers: Autoscalers::default(),
            informers: Mutex::default(),
            signal,
            turns: Turns::default(),
            verdicts: Mutex::default(),
            noting_runs: Mutex::default(),
            pods: Mutex::default(),
            candidates: Mutex::default(),
            search: search.into(),
            was_inventory_changed: AtomicBool::default(),
        })
    }

    /// The RootSync or Application.
    pub fn owner(&self) -> &Owner {
        self.inventory.owner()
    }

    /// Where the objects are.
    pub fn cluster(&self) -> &Cluster {
        &self.cluster
    }

    /// Sets what others may change, from now on.
    pub fn tolerate(&self, tolerance: Tolerance) {
        *self.tolerance.write() = Arc::new(tolerance);
    }

    /// Follows exactly the kinds of `targets` and of the inventory, and waits for their first
    /// lists. It makes no request while those stay the same. A kind that cannot be followed is
    /// [`ObservedState::Unknown`].
    ///
    /// It also finds out what [`Applier::health`] needs, so it is to be called again after each of
    /// [`Applier::changes`].
    pub async fn watch(&self, targets: &[Arc<Target>]) {
        let mut wanted = HashMap::new();
        let mut last = None;
        let mut want = |id: &ObjectId, api_version: &str| {
            if last
                .as_ref()
                .is_none_or(|last| !self.share_a_feed(last, id))
            {
                wanted
                    .entry(self.informer_key(id))
                    .or_insert_with(|| (id.clone(), api_version.to_owned()));
                last = Some(id.clone());
            }
        };
        targets
            .iter()
            .for_each(|target| want(&target.id, &target.api_version));
        self.inventory.select(|tracked| {
            want(&tracked.id, &tracked.api_version);
            None::<()>
        });
        let open = wanted.into_iter().map(async |(key, (id, api_version))| {
            let open = async {
                let kind = self
                    .cluster
                    .kind_in_any_version(&api_version, &id.kind)
                    .await?;
                let informer = self.live.informer(&self.cluster, &kind, &id);
                informer.listen(self.owner(), &self.signal);
                Ok(informer)
            };
            let slow = |_| Err(Error::Unreachable(format!("no answer about {api_version}")));
            let informer: Result<Arc<Informer>, Error> =
                timeout(FIRST_LIST, open).await.unwrap_or_else(slow);
            if let Ok(informer) = &informer {
                timeout(FIRST_LIST, informer.settled()).await.ok();
            }
            (key, informer)
        });
        let informers = join_all(open).await.into_iter().collect();
        *self.informers.lock() = informers;
        self.find_missed_results().await;
        self.watch_pods().await;
    }

    /// Waits until watched objects change in a way that matters, and names them. It names none when
    /// a whole kind has become known or unknown, or only time has passed. For one caller at a time;
    /// dropping the future loses nothing.
    pub async fn changes(&self) -> BTreeSet<ObjectId> {
        self.signal.wait().await
    }

    /// What the watches say about an object.
    pub fn observed(&self, id: &ObjectId) -> ObservedState {
        observed_in(&self.informer(id), id)
    }

    /// What one object needs. Makes no request.
    pub fn need(&self, target: &Target) -> Need {
        self.need_at(target, self.observed(&target.id))
    }

    fn need_at(&self, target: &Target, observed: ObservedState) -> Need {
        if completion::may_expire(&target.id) {
            self.note_run(&target.id);
        }
        let rules = self.rules_digest(&target.id);
        self.inventory.with(&target.id, |tracked| {
            plan::need(self.owner(), target, rules, tracked, observed)
        })
    }

    /// What all of them need. Makes no request.
    pub fn plan(&self, targets: &[Arc<Target>]) -> Plan {
        // All that concerns one object is done at one time, because with many the time goes into
        // fetching from memory.
        let mut steps = Vec::new();
        let mut desired = HashSet::with_capacity(targets.len());
        for run in targets.chunk_by(|a, b| self.share_a_feed(&a.id, &b.id)) {
            let informer = self.informer(&run[0].id);
            for target in run {
                self.inventory.desire(target);
                desired.insert(&target.id);
                match self.need_at(target, observed_in(&informer, &target.id)) {
                    Need::Nothing => {}
                    need => steps.push((target.clone(), need)),
                }
            }
        }
        self.verdicts.lock().retain(|id, _| desired.contains(id));
        self.autoscalers
            .retain(|id| desired.contains(id) || self.holds(id));
        Plan {
            steps,
            surplus: self
                .inventory
                .select(|tracked| (!desired.contains(&tracked.id)).then(|| tracked.clone())),
        }
    }

    /// One entry of the inventory.
    pub fn tracked(&self, id: &ObjectId) -> Option<Tracked> {
        self.inventory.with(id, |tracked| tracked.cloned())
    }

    /// What there was to tell about an object when it was last found in sync.
    pub fn remarks(&self, id: &ObjectId) -> Remarks {
        self.inventory.with(id, |tracked| {
            tracked
                .map(|tracked| tracked.remarks.clone())
                .unwrap_or_default()
        })
    }

    /// What `pick` makes of each entry of the inventory, by identity. It must not call the estate.
    pub fn select<T>(&self, pick: impl FnMut(&Tracked) -> Option<T>) -> Vec<T> {
        self.inventory.select(pick)
    }

    /// Whether this owner has applied the object and not let go of it.
    pub fn holds(&self, id: &ObjectId) -> bool {
        self.inventory
            .with(id, |tracked| tracked.is_some_and(Tracked::was_applied))
    }

    /// Records in one go the objects that are about to be created, which [`Applier::apply`] would
    /// do one by one.
    pub async fn intend<'a>(
        &self,
        targets: impl IntoIterator<Item = &'a Arc<Target>>,
    ) -> Result<(), Error> {
        for target in targets {
            if self.inventory.with(&target.id, |tracked| tracked.is_none()) {
                self.inventory.intend(target);
            }
        }
        self.save().await
    }

    /// Stores the inventory's changes, if it has any, and puts it right if someone else has changed
    /// it.
    pub async fn save(&self) -> Result<(), Error> {
        self.note_runs();
        if Box::pin(self.inventory.take_in_foreign_changes()).await? {
            self.was_inventory_changed.store(true, Ordering::Relaxed);
            self.look_again_at_candidates();
            self.signal.raise([]);
        }
        self.inventory.save().await
    }

    /// What to tell people if [`Applier::save`] has had to put the inventory right since the last
    /// call.
    pub fn take_inventory_warning(&self) -> Option<&'static str> {
        let message =
            "the stored inventory was deleted, or replaced as by a restore; it is written again";
        self.was_inventory_changed
            .swap(false, Ordering::Relaxed)
            .then_some(message)
    }

    /// Drops an object from the inventory and leaves the live one as it is, marks included.
    pub fn forget(&self, id: &ObjectId) {
        self.inventory.forget(id);
        self.signal.newly_marked.lock().insert(id.clone());
    }

    /// Deletes the inventory and leaves the live objects as they are.
    pub async fn discard(&self) -> Result<(), Error> {
        self.inventory.discard().await
    }

    fn informer_key(&self, id: &ObjectId) -> InformerKey {
        (id.group_kind(), self.live.scope(id).into())
    }

    fn share_a_feed(&self, a: &ObjectId, b: &ObjectId) -> bool {
        a.kind_key() == b.kind_key() && self.live.scope(a) == self.live.scope(b)
    }

    fn informer(&self, id: &ObjectId) -> Result<Arc<Informer>, Error> {
        let informer = self.informers.lock().get(&self.informer_key(id)).cloned();
        informer.unwrap_or_else(|| {
            Err(Error::Unreachable(format!(
                "{} is not watched yet",
                id.group_kind()
            )))
        })
    }

    /// Reads an object afresh.
    async fn read(&self, kind: &Kind, id: &ObjectId) -> Result<Option<Object>, Error> {
        let before = self.observed(id);
        let live = self.cluster.get(kind, &id.namespace, &id.name).await?;
        match (&live, before) {
            (Some(live), _) => self.learn(live),
            (None, ObservedState::Present(seen)) => self
                .informer(id)
                .iter()
                .for_each(|informer| informer.learn_gone(id, &seen.uid)),
            (None, _) => {}
        }
        Ok(live)
    }

    /// The live object, from the watch if it has just changed.
    async fn latest(&self, kind: &Kind, id: &ObjectId) -> Result<Option<Object>, Error> {
        match self.take_watched(kind, id) {
            Some(live) => Ok(Some(live)),
            None => self.read(kind, id).await,
        }
    }

    /// The watch's copy of an object that has just changed. It is handed out once.
    fn take_watched(&self, kind: &Kind, id: &ObjectId) -> Option<Object> {
        self.informer(id)
            .ok()
            .filter(|informer| informer.api_version == kind.api_version)?
            .take_unexamined(id)
    }

    fn learn(&self, object: &Object) {
        self.note_start(object);
        if let Some(informer) = self
            .informer(&object.id())
            .ok()
            .filter(|informer| informer.api_version == object.api_version())
        {
            informer.learn(object);
        }
    }

    /// Fails if the live object is another owner's to keep, and then lets go of it.
    fn check_owner(&self, live: &Object) -> Result<(), Error> {
        let id = live.id();
        let Some(other) = Owner::of(live).filter(|other| other != self.owner()) else {
            return Ok(());
        };
        let outranks = matches!((&other, self.owner()), (Owner::Root(_), Owner::App(_)));
        if !outranks && (self.takes)(&other, &id) {
            return Ok(());
        }
        if self.holds(&id) {
            self.inventory.update(&id, |tracked| {
                (tracked.uid, tracked.verified) = (None, None)
            });
        }
        Err(Error::Owned(other))
    }
}

fn observed_in(informer: &Result<Arc<Informer>, Error>, id: &ObjectId) -> ObservedState {
    informer.as_ref().map_or_else(
        |error| ObservedState::Unknown(error.clone()),
        |informer| informer.observed(id),
    )
}

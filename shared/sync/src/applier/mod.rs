//! Manages one owner's objects in one cluster: a RootSync's or an Application's. An [`Applier`] has
//! the owner's inventory, watches and writes.
//!
//! An engine calls [`Applier::watch`] and [`Applier::plan`], then [`Applier::apply`],
//! [`Applier::plan_prune`] and [`Applier::prune`] in the order that its policy demands, then
//! [`Applier::save`]. Whatever the order, these are guaranteed:
//!
//! - An object is in the stored inventory before it is created.
//! - Every write is conditional on the state that was checked, so another owner's object is never
//!   overwritten.
//! - Nothing is deleted without the deletion planner's permit.
//! - Calls for one object run one at a time, so drift repair can run beside a sync.

mod apply;
mod autoscalers;
mod compare;
mod health;
mod hooks;
mod keyed_lock;
mod object_sync;
mod prune;
mod prune_plan;
mod recreate;
mod runs;
mod untracked;
mod watches;
mod write;

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

pub use apply::{Action, Applied, ApplyOptions, Recreate};
pub use compare::{Comparison, Preview};
pub use hooks::{HookRelease, HookRoom, HookStartError};
use parking_lot::{Mutex, RwLock};
pub use prune::Pruned;
pub use prune_plan::{PruneCandidate, PrunePlan, PrunePurpose};
use tandem_manifest::{Object, ObjectId, Owner};
use tokio::time::Instant;

use self::{
    autoscalers::Autoscalers,
    compare::CachedDifference,
    health::PodWatches,
    keyed_lock::KeyedLock,
    untracked::UntrackedSearch,
    watches::{InformerKey, observed_in},
};
pub use crate::inventory::InventoryOwner;
use crate::{
    Cluster, Error, InventoryEntry, Need, Plan, Target,
    drift::{FieldReport, Tolerance},
    inventory::{Inventory, Storage},
    plan,
    watch::{ChangeQueue, Informer, ObservedState, SharedInformers},
};

/// Decides whether an object whose ownership markers name another owner may be taken from it. It
/// must not block.
pub type MayAdopt = Arc<dyn Fn(&Owner, &ObjectId) -> bool + Send + Sync>;

/// What an applier is made from.
pub struct ApplierConfig {
    /// The RootSync or Application.
    pub owner: Owner,
    /// Where the objects are, as the account that reads and writes them.
    pub cluster: Cluster,
    /// A stable name for that cluster, such as its URL. An owner has a separate inventory for each.
    pub destination: String,
    /// Where the inventory is, as the engine's own account.
    pub inventory_cluster: Cluster,
    /// The engine's namespace.
    pub namespace: String,
    /// The engine's watches.
    pub informers: SharedInformers,
    /// An Application never takes root's objects, whatever this says.
    pub may_adopt: MayAdopt,
    /// `None` for a command that only reads, and never saves.
    pub ownership: Option<InventoryOwner>,
}

/// See the module's description. At most one may be in use for an owner and destination.
pub struct Applier {
    cluster: Cluster,
    live: SharedInformers,
    may_adopt: MayAdopt,
    inventory: Inventory,
    tolerance: RwLock<Arc<Tolerance>>,
    autoscalers: Autoscalers,
    informers: Mutex<HashMap<InformerKey, Result<Arc<Informer>, Error>>>,
    queue: Arc<ChangeQueue>,
    locks: KeyedLock,
    /// The last difference that a comparison found for each object.
    differences: Mutex<HashMap<ObjectId, CachedDifference>>,
    /// Held while a run's state is copied from the watch to the inventory, or read from both.
    run_lock: Mutex<()>,
    pods: Mutex<PodWatches>,
    prune_cache: Mutex<prune_plan::PruneCache>,
    untracked_search: Mutex<UntrackedSearch>,
    was_inventory_changed: AtomicBool,
}

impl Drop for Applier {
    fn drop(&mut self) {
        if let Some(ownership) = &self.inventory.storage().ownership {
            ownership.index.stop_listening(self.owner(), &self.queue);
        }
    }
}

impl Applier {
    /// Loads the inventory. Nothing is watched yet.
    pub async fn open(setup: ApplierConfig) -> Result<Self, Error> {
        let ApplierConfig {
            owner,
            cluster,
            destination,
            inventory_cluster: home,
            namespace,
            informers: live,
            may_adopt: takes,
            ownership,
        } = setup;
        let inventory = Inventory::load(Storage {
            cluster: home,
            namespace,
            owner,
            destination,
            ownership,
        })
        .await?;
        let queue = Arc::default();
        let mut untracked_search = UntrackedSearch::NotNeeded;
        if let Some(ownership) = &inventory.storage().ownership {
            ownership.index.listen(inventory.owner(), &queue);
            if inventory.is_empty() && ownership.has_applied {
                untracked_search = UntrackedSearch::Due(Instant::now());
            } else if inventory.is_empty() {
                untracked_search = UntrackedSearch::IfMarkersAreFound;
            }
        }
        Ok(Self {
            cluster,
            live,
            may_adopt: takes,
            inventory,
            tolerance: RwLock::default(),
            autoscalers: Autoscalers::default(),
            informers: Mutex::default(),
            queue,
            locks: KeyedLock::default(),
            differences: Mutex::default(),
            run_lock: Mutex::default(),
            pods: Mutex::default(),
            prune_cache: Mutex::default(),
            untracked_search: untracked_search.into(),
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

    /// What one object needs. Makes no request.
    pub fn need(&self, target: &Target) -> Need {
        self.need_at(target, self.observed(&target.id))
    }

    fn need_at(&self, target: &Target, observed: ObservedState) -> Need {
        let rules = self.rules_digest(&target.id);
        self.with_current_entry(&target.id, |entry| {
            plan::need(self.owner(), target, rules, entry, observed)
        })
    }

    /// Records that exactly these objects are desired, and returns what they need. Makes no
    /// request.
    pub fn plan(&self, targets: &[Arc<Target>]) -> Plan {
        // All that concerns one object is done at one time, because with many most of the time is
        // spent on cache misses.
        let mut steps = Vec::new();
        let mut desired = HashSet::with_capacity(targets.len());
        for chunk in targets.chunk_by(|a, b| self.share_an_informer(&a.id, &b.id)) {
            let informer = self.informer(&chunk[0].id);
            for target in chunk {
                self.inventory.desire(target);
                self.record_run(&target.id);
                desired.insert(&target.id);
                match self.need_at(target, observed_in(&informer, &target.id)) {
                    Need::Nothing => {}
                    need => steps.push((target.clone(), need)),
                }
            }
        }
        self.differences.lock().retain(|id, _| desired.contains(id));
        self.autoscalers
            .retain(|id| desired.contains(id) || self.manages(id));
        let prune_candidates = self.inventory.select(|entry| {
            if desired.contains(&entry.id) {
                None
            } else {
                Some(entry.clone())
            }
        });
        Plan {
            steps,
            prune_candidates,
        }
    }

    /// One entry of the inventory.
    pub fn inventory_entry(&self, id: &ObjectId) -> Option<InventoryEntry> {
        self.inventory.with(id, |entry| entry.cloned())
    }

    /// What there was to report about an object's fields when it was last found in sync.
    pub fn field_report(&self, id: &ObjectId) -> FieldReport {
        self.inventory.with(id, |entry| {
            entry
                .map(|entry| entry.field_report.clone())
                .unwrap_or_default()
        })
    }

    /// What `pick` makes of each entry of the inventory, by identity. It must not call the applier.
    pub fn select<T>(&self, pick: impl FnMut(&InventoryEntry) -> Option<T>) -> Vec<T> {
        self.inventory.select(pick)
    }

    /// Whether this owner has applied the object and still manages it.
    pub fn manages(&self, id: &ObjectId) -> bool {
        self.inventory
            .with(id, |entry| entry.is_some_and(InventoryEntry::was_applied))
    }

    /// Records in one write the objects that are about to be created, which [`Applier::apply`]
    /// would do one by one.
    pub async fn intend<'a>(
        &self,
        targets: impl IntoIterator<Item = &'a Arc<Target>>,
    ) -> Result<(), Error> {
        for target in targets {
            if !self.inventory.contains(&target.id) {
                self.inventory.intend(target);
            }
        }
        self.save().await
    }

    /// Stores the inventory's changes, if it has any, and repairs it if someone else has changed
    /// it.
    pub async fn save(&self) -> Result<(), Error> {
        self.record_runs();
        if Box::pin(self.inventory.merge_foreign_changes()).await? {
            self.was_inventory_changed.store(true, Ordering::Relaxed);
            self.invalidate_prune_cache();
            self.queue.wake([]);
        }
        self.inventory.save().await
    }

    /// The warning to show if [`Applier::save`] has had to repair the inventory since the last
    /// call.
    pub fn take_inventory_warning(&self) -> Option<&'static str> {
        if !self.was_inventory_changed.swap(false, Ordering::Relaxed) {
            return None;
        }
        Some("the stored inventory was deleted, or replaced as by a restore; it is written again")
    }

    /// Drops an object from the inventory and leaves the live one as it is, with its ownership
    /// markers.
    pub fn forget(&self, id: &ObjectId) {
        self.inventory.forget(id);
        self.queue.newly_marked.lock().insert(id.clone());
    }

    /// Deletes the inventory and leaves the live objects as they are.
    pub async fn discard(&self) -> Result<(), Error> {
        self.inventory.discard().await
    }

    /// Fails if the live object is another owner's to keep. This owner then stops managing it.
    fn refuse_if_other_owner(&self, live: &Object) -> Result<(), Error> {
        let id = live.id();
        let Some(other) = Owner::of(live).filter(|other| other != self.owner()) else {
            return Ok(());
        };
        let outranks = matches!(
            (&other, self.owner()),
            (Owner::Root(_), Owner::App(_) | Owner::Repo(_))
        );
        if !outranks && (self.may_adopt)(&other, &id) {
            return Ok(());
        }
        if self.manages(&id) {
            self.inventory.update(&id, |entry| {
                entry.uid = None;
                entry.verified = None;
            });
        }
        Err(Error::Owned(other))
    }
}

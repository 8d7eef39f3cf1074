//! An Application's objects in its destination cluster: their applier, root's claims beside them,
//! and the objects that other Applications have given up to this one.

mod compare;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::json;
use tandem_manifest::{
    ObjectId, Owner,
    claims::{self, Claims},
};
use tandem_sync::{
    Applier, Error, InventoryEntry, Kind, Need, Target,
    applier::{ApplierConfig, InventoryOwner},
};
use tenant_model::{
    application::{
        Application,
        status::{ResourceStatus, Status, SyncGoal, SyncStatus},
    },
    configuration::Exclusions,
    metadata::Metadata,
};
use tenant_state::{desired::Desired, retained::AppOrigin, scope::AppScope};

use self::compare::Cache;
pub use self::compare::SyncState;
use super::{reconcile::WorkerContext, shared::Shared};

pub struct Destination {
    pub applier: Applier,
    /// The project and destination that it was opened for.
    pub origin: AppOrigin,
    pub shared: Arc<Shared>,
    /// The objects that the applier may adopt, each with the Application that has given it up.
    adoptable: Arc<Mutex<HashMap<ObjectId, Owner>>>,
    cache: Mutex<Cache>,
    claims: Mutex<ReadClaims>,
    /// As they were at the last [`Destination::watch`].
    exclusions: Mutex<Arc<Exclusions>>,
}

#[derive(Default)]
struct ReadClaims {
    claims: Arc<Claims>,
    /// The goal whose namespaces they were read from.
    goal: Option<SyncGoal>,
}

/// Whether an object may be taken from another owner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Takeover {
    Allowed,
    Refused,
}

impl Destination {
    /// Loads the inventory.
    pub async fn open(
        worker: &WorkerContext,
        app: &Application,
        scope: &AppScope,
    ) -> Result<Self, Error> {
        let shared = &worker.shared;
        let origin = scope.origin();
        // Argo CD's operations have no goal, and it keeps no inventory.
        let has_applied = app.overview().has_history && app.overview().operation.has_goal;
        let ownership = InventoryOwner {
            index: shared.inventories.clone(),
            uid: app.uid().into(),
            created_at: app
                .created_at()
                .map(|time| time.to_string())
                .unwrap_or_default(),
            has_applied,
            note: json!(origin).to_string(),
        };
        let adoptable = Arc::new(Mutex::new(HashMap::new()));
        let offered = adoptable.clone();
        let applier = Applier::open(ApplierConfig {
            owner: worker.owner.clone(),
            cluster: scope.cluster.clone(),
            destination: scope.server.clone(),
            inventory_cluster: shared.hub.clone(),
            namespace: shared.namespace.clone(),
            informers: shared.informers.clone(),
            may_adopt: Arc::new(move |other, id| offered.lock().get(id) == Some(other)),
            ownership: Some(ownership),
        })
        .await?;
        // An older inventory has been put back while the engine was down.
        let is_untracked = |resource: &ResourceStatus| {
            resource.status == SyncStatus::Synced && applier.inventory_entry(&resource.id).is_none()
        };
        if has_applied && app.to_status().resources.iter().any(is_untracked) {
            applier.schedule_untracked_search();
        }
        Ok(Self {
            applier,
            origin,
            shared: shared.clone(),
            adoptable,
            cache: Mutex::new(Cache::new()),
            claims: Mutex::default(),
            exclusions: Mutex::default(),
        })
    }

    /// Whether it was opened for this project, destination and account.
    pub fn is_for(&self, scope: &AppScope) -> bool {
        self.origin == scope.origin() && self.applier.cluster().key() == scope.cluster.key()
    }

    /// Watches the kinds of the inventory, of the `latest` objects and of a `running` operation's
    /// objects and hooks, as far as the project permits them. Sets what others may change.
    pub async fn watch(
        &self,
        scope: &AppScope,
        status: &Status,
        latest: Option<&Arc<Desired>>,
        running: Option<&Arc<Desired>>,
    ) {
        *self.exclusions.lock() = scope.project.configuration().exclusions.clone();
        let mut wanted = Vec::new();
        if let Some(running) = running {
            wanted.extend(&running.declaration.items);
        }
        if let Some(latest) = latest {
            wanted.extend(latest.declaration.resources());
        }
        let targets: Vec<_> = wanted
            .into_iter()
            .filter(|item| item.kind.is_ok() && scope.admission().permits(&item.target.id).is_ok())
            .map(|item| item.target.clone())
            .collect();
        self.applier.watch(&targets).await;

        let applied = self.applier.select(|entry| entry.target.clone());
        let kinds = targets.iter().chain(&applied);
        let kinds = kinds.map(|target| target.id.kind_key());
        // The manifests that are in force show which workloads have autoscalers.
        let in_force = match (running, latest) {
            (Some(running), _) => &running.targets(),
            (None, Some(latest)) if status.hold.is_none() => &latest.targets(),
            (None, _) => &applied,
        };
        self.applier
            .tolerate(scope.settings.tolerance(kinds, in_force));
    }

    /// The inventory's objects for which `is_wanted` is true.
    pub fn inventory_ids(&self, is_wanted: impl Fn(&InventoryEntry) -> bool) -> Vec<ObjectId> {
        self.applier
            .select(|entry| is_wanted(entry).then(|| entry.id.clone()))
    }

    /// Whether an object is of a kind that the configuration excludes.
    pub fn excludes(&self, id: &ObjectId) -> bool {
        let exclusions = self.exclusions.lock();
        exclusions.permit(&self.origin.server, id).is_err()
    }

    /// Whether a declared object has yet to be applied as it is declared, as opposed to having
    /// drifted since.
    pub fn is_unapplied(&self, target: &Target) -> bool {
        matches!(self.applier.need(target), Need::Create | Need::Update)
    }

    /// Root's claims, as last read.
    pub fn claims(&self) -> Arc<Claims> {
        self.claims.lock().claims.clone()
    }

    /// Whether the claims were last read for `desired`.
    pub fn has_claims_for(&self, desired: &Desired) -> bool {
        self.claims.lock().goal.as_ref() == Some(&desired.goal)
    }

    /// Reads root's claims in some namespaces. An account that may not read Roles sees none, and
    /// leaves that check to the guard.
    pub async fn read_claims(&self, namespaces: BTreeSet<&str>) -> Result<Arc<Claims>, Error> {
        let kind = Kind::namespaced("rbac.authorization.k8s.io/v1", "Role", "roles");
        let cluster = self.applier.cluster();
        let mut roles = Vec::new();
        for namespace in namespaces {
            if namespace.is_empty() {
                continue;
            }
            match cluster.list(&kind, namespace, claims::SELECTOR).await {
                Err(error) if error.status() == Some(403) => {}
                listed => roles.extend(listed?),
            }
        }
        Ok(Arc::new(Claims::read(&roles)))
    }

    /// Reads and keeps the claims that concern `desired`.
    pub async fn refresh_claims(&self, scope: &AppScope, desired: &Desired) -> Result<(), Error> {
        let ids = desired.declaration.items.iter().map(|item| &item.target.id);
        let permitted = ids.filter(|id| scope.admission().permits(id).is_ok());
        let namespaces = permitted.map(|id| id.namespace.as_str()).collect();
        let claims = self.read_claims(namespaces).await?;
        *self.claims.lock() = ReadClaims {
            claims,
            goal: Some(desired.goal.clone()),
        };
        Ok(())
    }

    /// Decides whether the applier may adopt an object of `other`'s, and tells it. The first owner
    /// keeps an object for as long as it exists and declares it.
    pub async fn request_takeover(&self, other: &Owner, id: &ObjectId) -> Takeover {
        if self.shared.ownership.has_dropped(other, id) || self.shared.is_gone(other).await {
            self.adoptable.lock().insert(id.clone(), other.clone());
            Takeover::Allowed
        } else {
            self.adoptable.lock().remove(id);
            Takeover::Refused
        }
    }
}

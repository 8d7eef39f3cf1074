//! An Application's objects in its cluster, and how they stand to what is declared.
//!
//! What no watch shows, such as a missing object or a foreign owner, costs a request to find out.
//! Those answers are kept until the object or its manifest changes, so an Application at rest is
//! silent even when it is out of sync.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use futures::future::join_all;
use parking_lot::Mutex;
use serde_json::json;
use tandem_manifest::{
    ObjectId, Owner,
    claims::{self, Claims},
};
use tandem_sync::{
    Applier, Error, Kind, Need, Target,
    applier::{ApplierConfig, Comparison, InventoryOwner},
    watch::ObservedState,
};
use tenant_model::{
    application::{
        Application,
        status::{Goal, ResourceStatus, SyncStatus},
    },
    configuration::Exclusions,
    metadata::Metadata,
    rules::{
        admit::{self, Declared},
        settings::manner,
    },
};
use tenant_state::{BATCH, desired::Desired, retained::Origin, scope::Scope};

use super::Shared;

/// How a declared object stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Found {
    /// It equals its manifest.
    InSync,
    /// It does not exist.
    Missing,
    /// It exists and differs.
    Differs,
    /// It is another owner's to keep.
    Owned(Owner),
    /// It cannot be read.
    Unknown(Error),
    /// The project does not permit it, so it was not looked at.
    Forbidden,
}

/// An answer, with the manifest and the sight that it holds for.
type Finding = (Arc<Target>, ObservedState, Found);

pub struct Site {
    pub applier: Applier,
    /// The project and destination that it was opened for.
    pub origin: Origin,
    pub(super) shared: Arc<Shared>,
    /// Objects that their Application has given up.
    abandoned: Arc<Mutex<HashMap<ObjectId, Owner>>>,
    findings: Mutex<HashMap<ObjectId, Finding>>,
    /// When findings were last forgotten. What a neighbour found out before then does not do
    /// either.
    forgot: Mutex<Instant>,
    /// With the goal that they were read for.
    claims: Mutex<(Option<Goal>, Arc<Claims>)>,
    /// As they were when the objects were last followed.
    exclusions: Mutex<Arc<Exclusions>>,
}

impl Site {
    /// Loads the inventory.
    pub async fn open(
        shared: &Arc<Shared>,
        app: &Application,
        owner: &Owner,
        scope: &Scope,
    ) -> Result<Self, Error> {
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
        let abandoned = Arc::new(Mutex::new(HashMap::new()));
        let offered = abandoned.clone();
        let applier = Applier::open(ApplierConfig {
            owner: owner.clone(),
            cluster: scope.cluster.clone(),
            destination: scope.server.clone(),
            inventory_cluster: shared.hub.clone(),
            namespace: shared.namespace.clone(),
            informers: shared.live.clone(),
            may_adopt: Arc::new(move |other, id| offered.lock().get(id) == Some(other)),
            ownership: Some(ownership),
        });
        let applier = applier.await?;
        // An older inventory has been put back while the engine was down.
        let is_missing = |it: &ResourceStatus| {
            it.status == SyncStatus::Synced && applier.inventory_entry(&it.id).is_none()
        };
        if has_applied && app.to_status().resources.iter().any(is_missing) {
            applier.schedule_untracked_search();
        }
        Ok(Self {
            applier,
            origin,
            shared: shared.clone(),
            abandoned,
            findings: Mutex::default(),
            forgot: Instant::now().into(),
            claims: Mutex::default(),
            exclusions: Mutex::default(),
        })
    }

    /// Watches the inventory's kinds and the permitted ones of `wanted`. `enforced` tells which
    /// workloads have autoscalers; without it, the inventory does.
    pub async fn follow(&self, scope: &Scope, wanted: &[&Declared], enforced: Option<&Desired>) {
        *self.exclusions.lock() = scope.project.configuration().exclusions.clone();
        let permitted = |item: &&&Declared| {
            item.kind.is_ok() && scope.bounds().permits(&item.target.id).is_ok()
        };
        let targets: Vec<_> = wanted
            .iter()
            .filter(permitted)
            .map(|item| item.target.clone())
            .collect();
        self.applier.watch(&targets).await;
        let applied = self.applier.select(|tracked| tracked.target.clone());
        let kinds = targets
            .iter()
            .chain(&applied)
            .map(|target| target.id.kind_key());
        let declared = enforced.map(Desired::targets);
        self.applier.tolerate(
            scope
                .settings
                .tolerance(kinds, declared.as_ref().unwrap_or(&applied)),
        );
    }

    /// Whether an object is of a kind that the configuration excludes.
    pub fn excludes(&self, id: &ObjectId) -> bool {
        self.exclusions
            .lock()
            .permit(&self.origin.server, id)
            .is_err()
    }

    /// Forgets what no watch keeps current.
    pub fn look_again(&self) {
        *self.forgot.lock() = Instant::now();
        self.findings.lock().clear();
        self.applier.invalidate_prune_cache();
    }

    /// Forgets which objects were other owners'.
    pub fn look_again_at_conflicts(&self) {
        self.findings
            .lock()
            .retain(|_, (_, _, found)| !matches!(found, Found::Owned(_)));
    }

    /// Root's claims, as last read.
    pub fn claims(&self) -> Arc<Claims> {
        self.claims.lock().1.clone()
    }

    /// Whether the claims were last read for `desired`.
    pub fn has_claims_for(&self, desired: &Desired) -> bool {
        self.claims.lock().0.as_ref() == Some(&desired.goal)
    }

    /// Reads root's claims beside some objects. An account that may not read Roles sees none, and
    /// leaves that check to the guard.
    pub async fn read_claims(&self, namespaces: BTreeSet<&str>) -> Result<Arc<Claims>, Error> {
        let kind = Kind::namespaced("rbac.authorization.k8s.io/v1", "Role", "roles");
        let mut roles = Vec::new();
        for namespace in namespaces
            .into_iter()
            .filter(|namespace| !namespace.is_empty())
        {
            match self
                .applier
                .cluster()
                .list(&kind, namespace, claims::SELECTOR)
                .await
            {
                Err(error) if error.status() == Some(403) => {}
                listed => roles.extend(listed?),
            }
        }
        Ok(Arc::new(Claims::read(&roles)))
    }

    /// Reads and keeps the claims that bear on `desired`.
    pub async fn refresh_claims(&self, scope: &Scope, desired: &Desired) -> Result<(), Error> {
        let ids = desired.declaration.items.iter().map(|item| &item.target.id);
        let permitted = ids.filter(|id| scope.bounds().permits(id).is_ok());
        let claims = self
            .read_claims(permitted.map(|id| id.namespace.as_str()).collect())
            .await?;
        *self.claims.lock() = (Some(desired.goal.clone()), claims);
        Ok(())
    }

    /// How each of `desired`'s resources stands, in their order. Changes no object.
    pub async fn compare(&self, scope: &Scope, desired: &Desired) -> Vec<Found> {
        self.applier.plan(&desired.targets());
        self.findings
            .lock()
            .retain(|id, _| desired.declaration.declares(id));
        let (items, revision): (Vec<_>, _) = (
            desired.declaration.resources().collect(),
            desired.at.list().join(",").into(),
        );
        let mut found = Vec::with_capacity(items.len());
        let since = desired.resolved_at.max(*self.forgot.lock());
        for batch in items.chunks(BATCH) {
            found.extend(
                join_all(
                    batch
                        .iter()
                        .map(|item| self.find(scope, item, &revision, since)),
                )
                .await,
            );
        }
        found
    }

    async fn find(
        &self,
        scope: &Scope,
        item: &Declared,
        revision: &Arc<str>,
        since: Instant,
    ) -> Found {
        let target = &item.target;
        let id = &item.target.id;
        if admit::target(target, scope.bounds()).is_err() {
            return Found::Forbidden;
        }
        let need = self.applier.need(target);
        let observed = self.applier.observed(id);
        let owner = match (&item.kind, &observed) {
            (Err(error), _) | (_, ObservedState::Unknown(error)) => {
                return Found::Unknown(error.clone());
            }
            (_, ObservedState::Present(seen)) => seen.owner.as_ref(),
            (_, ObservedState::Absent) => None,
        };
        match owner {
            _ if need == Need::Nothing => return Found::InSync,
            Some(other @ Owner::App(_)) if other != self.applier.owner() => {
                return self.contest(other, id).await;
            }
            // The apply that follows finds out more cheaply than a dry run before it.
            Some(Owner::App(_)) if need == Need::Update && scope.settings.automated().is_some() => {
                return Found::Differs;
            }
            _ => drop(self.abandoned.lock().remove(id)),
        }
        let known = self.findings.lock().get(id).cloned();
        if let Some((_, _, found)) =
            known.filter(|(then, seen, _)| then.is_same_as(target) && *seen == observed)
        {
            return found;
        }
        let found = match Box::pin(self.applier.compare(
            target,
            &manner(target, item.directives.options, revision),
            since,
        ))
        .await
        {
            Ok(Comparison::InSync) => return Found::InSync,
            Ok(Comparison::Differs(_)) if owner == Some(self.applier.owner()) => {
                return Found::Differs;
            }
            Ok(Comparison::Differs(_)) => Found::Differs,
            Ok(Comparison::Missing) => Found::Missing,
            Err(Error::Owned(other)) => Found::Owned(other),
            Err(error) => return Found::Unknown(error),
        };
        self.findings
            .lock()
            .insert(id.clone(), (target.clone(), observed, found.clone()));
        found
    }

    /// The first owner keeps an object for as long as it exists and declares it.
    pub async fn contest(&self, other: &Owner, id: &ObjectId) -> Found {
        if self.shared.ledger.has_dropped(other, id) || self.shared.is_gone(other).await {
            self.abandoned.lock().insert(id.clone(), other.clone());
            return Found::Differs;
        }
        self.abandoned.lock().remove(id);
        Found::Owned(other.clone())
    }

    /// Whether a declared object has yet to be applied as it is declared, as opposed to having
    /// drifted since.
    pub fn is_unapplied(&self, target: &Target) -> bool {
        matches!(self.applier.need(target), Need::Create | Need::Update)
    }
}

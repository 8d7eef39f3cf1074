//! What the tasks of one RootSync share.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use parking_lot::Mutex;
use serde_json::json;
use tandem_manifest::{GroupKind, Object, ObjectId, Problem, kinds::Scope};
use tandem_sync::{
    Applier, Error, Patch, Target, Write,
    applier::Applied,
    watch::{Reflector, WatchQuery},
};
use tokio::sync::{Notify, watch};
use tracing::info;

use super::{
    Controller, applier, claims::WatchedClaims, deletion::ProtectedObjects, drift::DriftState,
    identity::Identity, reporter::Reporter,
};
use crate::{
    desired::{Declared, Desired},
    rootsync::{Reference, RootSync, Settings, role_refs::Permissions},
};

/// What the tasks of one RootSync share.
pub struct Worker {
    pub controller: Arc<Controller>,
    pub applier: Applier,
    pub protected: ProtectedObjects,
    pub reporter: Reporter,
    pub drift: DriftState,
    pub identity: Identity,
    /// Root's claims in a RepoSync's namespace.
    claims: Option<WatchedClaims>,
    settings: watch::Receiver<Arc<Settings>>,
    requeued: Notify,
    /// The last good commit's objects, once one has been read.
    desired: Mutex<Option<Arc<Desired>>>,
}

impl Worker {
    pub fn new(
        controller: &Arc<Controller>,
        sync: &RootSync,
        identity: &Identity,
        applier: Applier,
        settings: watch::Receiver<Arc<Settings>>,
    ) -> Self {
        let name = sync.settings.owner.name();
        let namespace = &sync.id.namespace;
        let is_repo_sync = matches!(identity, Identity::RepoSync(_));
        Self {
            applier,
            protected: ProtectedObjects {
                namespace: namespace.clone(),
                sync: name.into(),
            },
            reporter: Reporter::new(controller, name, settings.clone()),
            drift: DriftState::default(),
            identity: identity.clone(),
            claims: is_repo_sync.then(|| WatchedClaims::start(&controller.cluster, namespace)),
            settings,
            requeued: Notify::new(),
            desired: Mutex::default(),
            controller: controller.clone(),
        }
    }

    /// The RootSync's name, or the RepoSync's `namespace/name`.
    pub fn name(&self) -> &str {
        &self.protected.sync
    }

    /// The resource's `metadata.name`.
    pub fn resource_name(&self) -> &str {
        let repo_sync = self.applier.owner().as_repo_sync();
        repo_sync.map_or(self.name(), |(_, name)| name)
    }

    /// The resource's namespace. A RootSync's is the engine's.
    pub fn namespace(&self) -> &str {
        &self.protected.namespace
    }

    /// The name that cluster selectors match.
    pub fn cluster_name(&self) -> Option<&str> {
        match &self.identity {
            Identity::RepoSync(grant) => grant.cluster_name.as_deref(),
            _ => self.controller.options.cluster_name.as_deref(),
        }
    }

    /// Watches a Secret or ConfigMap that the spec names, in the resource's own namespace.
    ///
    /// A RepoSync reads it as its account. A RootSync reads it as the engine even with `roleRefs`:
    /// whoever writes its spec could as well remove those, and its repository can write neither a
    /// RootSync nor anything in that namespace.
    pub fn watch_reference(&self, reference: &Reference, changed: Arc<Notify>) -> Reflector {
        let query = WatchQuery::new("v1", reference.kind, self.namespace()).named(&reference.name);
        match self.identity {
            Identity::RepoSync(_) => {
                Reflector::start_untrusted(self.applier.cluster(), query, move |_, _| {
                    changed.notify_one()
                })
            }
            Identity::ClusterAdmin | Identity::RoleRefs => {
                Reflector::start(&self.controller.cluster, query, move |_, _| {
                    changed.notify_one()
                })
            }
        }
    }

    /// Resolves a commit's objects under the rules for this worker's identity.
    pub fn resolve(
        &self,
        declared: &Declared,
        scopes: &BTreeMap<GroupKind, Scope>,
    ) -> Result<Desired, Vec<Problem>> {
        match self.identity {
            Identity::RoleRefs => declared.resolve_confined(scopes, self.namespace()),
            Identity::ClusterAdmin | Identity::RepoSync(_) => declared.resolve(scopes),
        }
    }

    /// The namespaces in which its untracked objects can be. The empty string stands for all.
    pub fn namespaces<'a>(&'a self, settings: &'a Settings) -> BTreeSet<&'a str> {
        match (&self.identity, &settings.permissions) {
            (Identity::RepoSync(_), _) => [self.namespace()].into(),
            (_, Permissions::Roles(roles)) => roles
                .iter()
                .map(|role| role.namespace.as_deref().unwrap_or_default())
                .collect(),
            _ => [""].into(),
        }
    }

    /// Why some of its `roleRefs` are not bound.
    pub fn binding_problems(&self) -> Vec<Problem> {
        let states = self.controller.role_bindings.states();
        match states.borrow().get(self.applier.owner()) {
            Some(state) if self.identity == Identity::RoleRefs => state.missing.clone(),
            _ => Vec::new(),
        }
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.settings.borrow().clone()
    }

    pub fn watch_settings(&self) -> watch::Receiver<Arc<Settings>> {
        self.settings.clone()
    }

    /// The last good commit's objects, once one has been read.
    pub fn desired(&self) -> Option<Arc<Desired>> {
        self.desired.lock().clone()
    }

    pub fn set_desired(&self, desired: Arc<Desired>) {
        let previous = self.desired.lock().replace(desired);
        if previous.is_none() {
            // Their pruning may have waited to learn what this RootSync declares.
            self.controller.workers.requeue_others(self.name());
        }
    }

    /// A RootSync that is being deleted declares nothing.
    pub fn take_desired(&self) -> Option<Arc<Desired>> {
        self.desired.lock().take()
    }

    /// Makes the sync task reconcile again.
    pub fn requeue(&self) {
        self.requeued.notify_one();
    }

    /// Waits for [`Worker::requeue`].
    pub async fn requeued(&self) {
        self.requeued.notified().await;
    }

    /// Patches the RootSync itself.
    pub async fn patch_rootsync(&self, patch: Patch<'_>) -> Result<(), Error> {
        let cluster = &self.controller.cluster;
        let write = self.write();
        cluster
            .patch(
                &self.settings().kind(),
                self.namespace(),
                self.resource_name(),
                patch,
                write,
            )
            .await?;
        Ok(())
    }

    fn write(&self) -> Write<'static> {
        Write::by(self.applier.owner().engine().field_manager())
    }

    /// Fails if this worker is not the platform's, and the platform has reserved the object's name.
    async fn check_unclaimed(&self, target: &Target) -> Result<(), Error> {
        let id = &target.id;
        if let Some(claims) = &self.claims {
            let cluster = self.applier.cluster();
            let kind = cluster.kind(&target.api_version, &id.kind).await?;
            claims.check(id, &kind.plural).await?;
        }
        if self.identity == Identity::RoleRefs
            && let Some(other) = self.controller.workers.other_declarer(self.name(), id)
        {
            return Err(Error::Owned(other));
        }
        Ok(())
    }

    /// Applies an object from the commit `revision`.
    pub async fn apply(&self, target: &Arc<Target>, revision: &Arc<str>) -> Result<Applied, Error> {
        self.check_unclaimed(target).await?;
        let options = applier::options(&self.protected, target, revision.clone());
        let result = self.applier.apply(target, &options).await;
        if let Err(Error::NoNamespace(name)) = &result
            && self.create_implicit_namespace(name).await
        {
            return self.applier.apply(target, &options).await;
        }
        result
    }

    /// Reverts an object to what was last applied.
    pub async fn repair(&self, id: &ObjectId) -> Result<Applied, Error> {
        if let Some(target) = self.applier.enforced(id) {
            self.check_unclaimed(&target).await?;
        }
        let options = |target: &Target| applier::options(&self.protected, target, Arc::default());
        let result = self.applier.repair(id, options).await;
        if let Err(Error::NoNamespace(name)) = &result
            && self.create_implicit_namespace(name).await
        {
            return self.applier.repair(id, options).await;
        }
        result
    }

    /// Creates a missing namespace if nobody declares it, and returns whether it now exists. It is
    /// not managed, so it is never deleted.
    async fn create_implicit_namespace(&self, name: &str) -> bool {
        let id = ObjectId::of_namespace(name);
        if self.is_declared_anywhere(&id) || !self.settings().config.implicit_namespaces {
            return false;
        }
        let cluster = self.applier.cluster();
        let Ok(kind) = cluster.kind("v1", "Namespace").await else {
            return false;
        };
        let namespace =
            Object(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}));
        let write = self.write();
        match cluster.create(&kind, &namespace, write).await {
            Ok(_) => {
                info!(namespace = name, "created an implicit namespace");
                true
            }
            Err(error) => error.is_conflict(),
        }
    }

    /// Whether the inventory has the object, or any RootSync declares it.
    fn is_declared_anywhere(&self, id: &ObjectId) -> bool {
        let declares =
            |desired: Arc<Desired>| desired.find(id).is_some() || desired.unmanaged.contains(id);
        self.applier.inventory_entry(id).is_some()
            || self.desired().is_some_and(declares)
            || self
                .controller
                .workers
                .is_declared_by_other(self.name(), id)
    }
}

//! What the root engine tells the deletion planner about its objects. The controller and `diff`
//! both use it.

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::{Object, ObjectId, Owner, claims};
use tandem_prune::{Batch, Entry, Node, Policy, Reason, Role};
use tandem_sync::{Target, completion::runs_to_completion, drift, prune};

use super::ENGINE;
use crate::{
    desired::{Desired, directives, order},
    rootsync,
};

pub(super) const RBAC: &str = "rbac.authorization.k8s.io";
/// The RoleBinding that grants nothing, and makes the guard apply to a namespace's Pods.
const CONFINEMENT: &str = "tandem:tenant-confined";
const SYSTEM_NAMESPACES: [&str; 5] = [
    "default",
    "kube-system",
    "kube-public",
    "kube-node-lease",
    "gatekeeper-system",
];

/// The objects that the engine or Kubernetes needs in order to work. They are never pruned or
/// recreated.
#[derive(Clone, Debug)]
pub struct ProtectedObjects {
    /// The RootSync's namespace, which is the engine's, or the RepoSync's.
    pub namespace: String,
    /// The RootSync's name, or the RepoSync's `namespace/name`.
    pub sync: String,
}

impl ProtectedObjects {
    /// `target` is the object as it was last applied, or is about to be.
    pub fn includes(&self, id: &ObjectId, target: Option<&Target>) -> bool {
        if !self.is_root_sync() {
            return false;
        }
        let is_own = |name: &str| id.namespace == self.namespace && id.name == name;
        match id.kind_key() {
            ("", "Namespace") => {
                id.name == self.namespace || SYSTEM_NAMESPACES.contains(&&*id.name)
            }
            ("", "ServiceAccount") => is_own(ENGINE),
            (rootsync::GROUP, rootsync::KIND) => is_own(&self.sync),
            (RBAC, "ClusterRoleBinding") => match target {
                Some(binding) => self.binds_engine(&binding.object()),
                None => id.name.ends_with(ENGINE),
            },
            _ => id.is_crd() && id.name == "rootsyncs.configsync.gke.io",
        }
    }

    fn is_root_sync(&self) -> bool {
        matches!(Owner::of_sync(&self.sync), Owner::Root(_))
    }

    fn binds_engine(&self, binding: &Object) -> bool {
        binding
            .list("/subjects")
            .iter()
            .any(|subject| subject["name"] == ENGINE && subject["namespace"] == *self.namespace)
    }

    fn engine_deployment(&self) -> ObjectId {
        ObjectId::new("apps", "Deployment", &self.namespace, ENGINE)
    }
}

/// One RootSync's deletion rules at one commit.
pub struct Rules<'a> {
    /// The objects that are never deleted.
    pub protected: &'a ProtectedObjects,
    /// `None` if the RootSync is being deleted.
    pub desired: Option<&'a Desired>,
    /// What the other RootSyncs declare, by their names.
    pub others: Vec<(String, Arc<Desired>)>,
    /// The objects in the inventory of a RootSync that has yet to read its repository, each with
    /// that RootSync's name.
    pub tracked_by_starting: BTreeMap<ObjectId, String>,
}

impl<'a> Rules<'a> {
    /// The rules of a RootSync that knows of no other.
    pub fn alone(protected: &'a ProtectedObjects, desired: &'a Desired) -> Self {
        Self {
            protected,
            desired: Some(desired),
            others: Vec::new(),
            tracked_by_starting: BTreeMap::new(),
        }
    }

    fn reason_to_wait(&self, id: &ObjectId) -> Option<String> {
        if let Some(other) = self.tracked_by_starting.get(id) {
            let other = Owner::of_sync(other);
            return Some(format!(
                "{other} may want it, and has yet to read its repository"
            ));
        }
        if may_be_declared_under_unknown_kind(id, self.desired?) {
            return Some("it may be a declared object whose kind the cluster lacks".into());
        }
        None
    }

    fn reason_to_keep(
        &self,
        id: &ObjectId,
        manifest: Option<&Target>,
        live: Option<&Node>,
    ) -> Option<&'static str> {
        if self
            .desired
            .is_some_and(|desired| desired.unmanaged.contains(id))
        {
            Some("it is declared as not managed")
        } else if self.protected.includes(id, manifest) {
            Some("the root engine or Kubernetes needs it")
        } else if directives::detaches(|key| manifest?.directive(key))
            || directives::detaches(|key| live?.annotation(key))
        {
            Some("it is annotated to be detached")
        } else {
            None
        }
    }
}

impl prune::EngineRules for Rules<'_> {
    fn policy(&self) -> Policy {
        match self.desired {
            Some(desired) => Policy::Prune(Batch::RootSync(desired.targets.len())),
            None => Policy::OwnerDeleted,
        }
    }

    /// Only a reviewed manifest can allow a deletion, but anyone can protect a live object.
    fn describe(&self, entry: &mut Entry, manifest: Option<&Target>, live: Option<&Node>) {
        let id = &entry.id;
        let is_owner_deleted = self.desired.is_none();
        entry.wait = self.reason_to_wait(id);
        entry.keep = self.reason_to_keep(id, manifest, live).map(Into::into);
        entry.allows_deletion = manifest.is_some_and(directives::allows_deletion);
        if *id == self.protected.engine_deployment() && self.protected.is_root_sync() {
            if is_owner_deleted {
                entry.keep = Some(
                    "it runs the root engine, which has to finish the RootSync's deletion".into(),
                );
            } else if !entry.allows_deletion {
                entry.confirm =
                    Some("it runs the root engine, and no commit could bring it back".into());
            }
        }
        entry.depends_on = dependencies(manifest);
        entry.role = if id.group == RBAC && !is_claim(manifest) && id.name != CONFINEMENT {
            Role::Grant
        } else if drift::is_policy(id) {
            Role::Limit
        } else {
            Role::Other
        };
        // Claims that outlived their RootSync would lock tenants out of names that nobody owns.
        if is_owner_deleted && is_claim(manifest) {
            entry.allows_deletion = true;
            entry.is_untracked = false;
        }
    }

    fn declared(&self, concerns: &dyn Fn(&ObjectId) -> bool) -> BTreeMap<ObjectId, Owner> {
        let mut declared = BTreeMap::new();
        let mut add = |id: &ObjectId, sync: &str| {
            if concerns(id) {
                declared.insert(id.clone(), Owner::of_sync(sync));
            }
        };
        for (sync, desired) in &self.others {
            for target in &desired.targets {
                add(&target.id, sync);
            }
            // A workload may need an install hook, which its next owner will not run again.
            let hooks = desired.releases.iter().flat_map(|release| &release.hooks);
            for hook in hooks.filter(|hook| !runs_to_completion(&hook.target.id)) {
                add(&hook.target.id, sync);
            }
        }
        if let Some(desired) = self.desired {
            let managed = desired.targets.iter().map(|target| &target.id);
            for id in managed.chain(&desired.unmanaged) {
                add(id, &self.protected.sync);
            }
        }
        declared
    }
}

/// A typo in a kind or group must not read as a deletion.
fn may_be_declared_under_unknown_kind(id: &ObjectId, desired: &Desired) -> bool {
    if desired.unknown_kinds.is_empty() {
        return false;
    }

    let has_same_name = |other: &ObjectId| {
        other.name == id.name && (other.namespace == id.namespace || other.namespace.is_empty())
    };
    desired.has_unknown_kind(id)
        || desired
            .targets
            .iter()
            .any(|target| has_same_name(&target.id) && desired.has_unknown_kind(&target.id))
}

/// Whether an object that is retained for this reason is released: it loses its ownership labels
/// and annotations, and is no longer managed. One that an Application or a RepoSync uses stays
/// managed, so that it can be pruned once that has been deleted.
pub fn releases(reason: &Reason) -> bool {
    !matches!(
        reason,
        Reason::NotOurs
            | Reason::DeclaredBy(_)
            | Reason::InUseBy(_, Owner::App(_) | Owner::Repo(_))
    )
}

/// What an object depended on when it was last applied.
pub fn dependencies(manifest: Option<&Target>) -> Vec<ObjectId> {
    manifest
        .and_then(|target| order::dependencies(target).ok())
        .unwrap_or_default()
}

/// Whether it is one of the Roles or RoleBindings that publish claims.
pub fn is_claim(manifest: Option<&Target>) -> bool {
    manifest.is_some_and(|target| target.id.group == RBAC && claims::holds_claims(&target.object()))
}

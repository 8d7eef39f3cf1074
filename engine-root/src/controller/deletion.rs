//! What the root engine tells the deletion planner about its objects. The controller and `diff`
//! both use it.

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::{ObjectId, Owner, claims};
use tandem_prune::{Batch, Entry, Node, Policy, Reason, Role};
use tandem_sync::{Target, drift, prune};

use crate::{
    controller::ENGINE,
    desired::{Desired, directives, order},
};

/// The RoleBinding that grants nothing, and keeps a namespace's Pods under the guard.
const CONFINEMENT: &str = "tandem:tenant-confined";
const SYSTEM_NAMESPACES: [&str; 5] = [
    "default",
    "kube-system",
    "kube-public",
    "kube-node-lease",
    "gatekeeper-system",
];

/// What the engine needs in order to go on working. It is never pruned or recreated.
#[derive(Clone, Debug)]
pub struct Footing {
    /// The engine's namespace.
    pub namespace: String,
    /// The RootSync's name.
    pub sync: String,
}

impl Footing {
    /// `target` is the object as it was last applied, or is about to be.
    pub fn includes(&self, id: &ObjectId, target: Option<&Target>) -> bool {
        let is_own = |name: &str| id.namespace == self.namespace && id.name == name;
        match id.kind_key() {
            ("", "Namespace") => {
                id.name == self.namespace || SYSTEM_NAMESPACES.contains(&&*id.name)
            }
            ("", "ServiceAccount") => is_own(ENGINE),
            ("configsync.gke.io", "RootSync") => is_own(&self.sync),
            ("rbac.authorization.k8s.io", "ClusterRoleBinding") => match target.map(Target::object)
            {
                Some(binding) => binding
                    .list("/subjects")
                    .iter()
                    .any(|it| it["name"] == ENGINE && it["namespace"] == *self.namespace),
                None => id.name.ends_with(ENGINE),
            },
            _ => id.is_crd() && id.name == "rootsyncs.configsync.gke.io",
        }
    }
}

/// One RootSync's rules at one commit.
pub struct Rules<'a> {
    pub footing: &'a Footing,
    /// `None` if the RootSync is being deleted.
    pub desired: Option<&'a Desired>,
    /// What the other RootSyncs declare, by their names.
    pub others: Vec<(String, Arc<Desired>)>,
    /// The objects that another RootSync wanted when it last read its repository, and has yet to
    /// read it again.
    pub awaited: BTreeMap<ObjectId, String>,
}

impl<'a> Rules<'a> {
    /// The rules of a RootSync that knows of no other.
    pub fn alone(footing: &'a Footing, desired: &'a Desired) -> Self {
        Self {
            footing,
            desired: Some(desired),
            others: Vec::new(),
            awaited: BTreeMap::new(),
        }
    }

    fn reason_to_wait(&self, id: &ObjectId) -> Option<String> {
        if let Some(other) = self.awaited.get(id) {
            return Some(format!(
                "RootSync {other} may want it, and has yet to read its repository"
            ));
        }
        let desired = self
            .desired
            .filter(|desired| !desired.unsettled.is_empty())?;
        // A typo in a kind or group must not read as a deletion.
        let may_be_it = |other: &ObjectId| {
            let is_namesake = other.name == id.name
                && (other.namespace == id.namespace || other.namespace.is_empty());
            is_namesake && desired.unsettled.contains(&other.group_kind())
        };
        let is_unsettled = desired.unsettled.contains(&id.group_kind())
            || desired.targets.iter().any(|it| may_be_it(&it.id));
        is_unsettled.then(|| "it may be a declared object whose kind the cluster lacks".into())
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
        } else if self.footing.includes(id, manifest) {
            Some("the root engine or Kubernetes needs it")
        } else if directives::detaches(|key| manifest?.directive(key))
            || directives::detaches(|key| live?.annotation(key))
        {
            Some("it asks to be detached")
        } else {
            None
        }
    }
}

impl prune::Rules for Rules<'_> {
    fn policy(&self) -> Policy {
        self.desired.map_or(Policy::OwnerDeleted, |desired| {
            Policy::Prune(Batch::RootSync(desired.targets.len()))
        })
    }

    /// Only a reviewed manifest can allow a deletion, but anyone can protect a live object.
    fn describe(&self, entry: &mut Entry, manifest: Option<&Target>, live: Option<&Node>) {
        let id = &entry.id;
        entry.wait = self.reason_to_wait(id);
        entry.keep = self.reason_to_keep(id, manifest, live).map(Into::into);
        entry.is_allowed = manifest.is_some_and(directives::allows_deletion);
        if *id == ObjectId::new("apps", "Deployment", &self.footing.namespace, ENGINE) {
            if self.desired.is_none() {
                entry.keep = Some(
                    "it runs the root engine, which has to finish the RootSync's deletion".into(),
                );
            } else if !entry.is_allowed {
                entry.confirm =
                    Some("it runs the root engine, and no commit could bring it back".into());
            }
        }
        entry.depends_on = dependencies(manifest);
        entry.role = match id.group.as_str() {
            "rbac.authorization.k8s.io" if !is_claim(manifest) && id.name != CONFINEMENT => {
                Role::Grant
            }
            _ if drift::is_policy(id) => Role::Limit,
            _ => Role::Other,
        };
        // Claims that outlived their RootSync would lock tenants out of names that nobody owns.
        if self.desired.is_none() && is_claim(manifest) {
            (entry.is_allowed, entry.is_stray) = (true, false);
        }
    }

    fn declared(&self, concerns: &dyn Fn(&ObjectId) -> bool) -> BTreeMap<ObjectId, Owner> {
        let mut declared = BTreeMap::new();
        let others = self.others.iter().map(|(name, desired)| (name, &**desired));
        for (name, desired) in others.chain(self.desired.map(|own| (&self.footing.sync, own))) {
            let unmanaged = desired
                .unmanaged
                .iter()
                .filter(|_| *name == self.footing.sync);
            let ids = desired
                .targets
                .iter()
                .map(|target| &target.id)
                .chain(unmanaged)
                .filter(|id| concerns(id));
            declared.extend(ids.map(|id| (id.clone(), Owner::Root(name.clone()))));
        }
        declared
    }
}

/// Whether an object that is retained for this reason loses its marks, and is no longer managed.
/// One that an Application uses is asked about again once that has gone.
pub fn releases(reason: &Reason) -> bool {
    !matches!(
        reason,
        Reason::NotOurs | Reason::DeclaredBy(_) | Reason::InUseBy(_, Owner::App(_))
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
    manifest.is_some_and(|it| {
        it.id.group == "rbac.authorization.k8s.io" && claims::holds_claims(&it.object())
    })
}

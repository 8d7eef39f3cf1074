//! `vet`'s checks of the RootSyncs and RepoSyncs that sync with less than `cluster-admin`.
//! Everything here is pure.

use std::collections::BTreeMap;

use tandem_configsync::rootsync::{
    reposync,
    role_refs::{RoleKind, RoleRef},
};
use tandem_manifest::{
    GroupKind, Manifest, Object, ObjectId, Problem, code,
    kinds::{self, Scope},
};
use tandem_review::rbac;

/// The roles and bindings that a cluster gets.
pub struct Rbac<'a>(BTreeMap<ObjectId, &'a Object>);

impl<'a> Rbac<'a> {
    pub fn of(manifests: &[&'a Manifest]) -> Self {
        let objects = manifests.iter().map(|manifest| &manifest.object);
        let objects = objects.filter(|object| object.group() == rbac::GROUP);
        Self(objects.map(|object| (object.id(), object)).collect())
    }

    /// An error if a RootSync's `roleRefs` do not let it write an object, whose namespace is final.
    /// `defined` are the kinds of the known CRDs.
    pub fn check_role_refs(
        &self,
        role_refs: &[RoleRef],
        object: &Object,
        defined: &BTreeMap<GroupKind, Scope>,
    ) -> Option<Problem> {
        let known = kinds::known(object.group(), object.kind());
        let scope = known.or_else(|| defined.get(&object.id().group_kind()).cloned())?;
        let mut roles = Vec::new();
        for role_ref in role_refs {
            let applies_in = role_ref.namespace.as_deref();
            if applies_in.is_some_and(|namespace| namespace != object.namespace()) {
                continue;
            }
            let namespace = match role_ref.kind {
                RoleKind::Role => object.namespace(),
                RoleKind::ClusterRole => "",
            };
            let id = ObjectId::new(
                rbac::GROUP,
                role_ref.kind.as_str(),
                namespace,
                &role_ref.name,
            );
            // A role that is defined elsewhere, or is aggregated, may allow anything.
            roles.push(
                *self
                    .0
                    .get(&id)
                    .filter(|role| role.0["aggregationRule"].is_null())?,
            );
        }
        let refusal = rbac::refusal(&roles, object, &scope.plural, |id| self.0.get(id).copied())?;
        let message = format!(
            "its RootSync may not {refusal}, so the API server will refuse it; add a role that \
             allows that to spec.override.roleRefs"
        );
        Some(Problem::new(code::NOT_GRANTED, message))
    }

    /// A warning for a RepoSync whose account, in `engine_namespace`, has no role in its namespace.
    pub fn check_reposync(&self, sync: &Object, engine_namespace: &str) -> Option<Problem> {
        if !reposync::is_reposync(sync) {
            return None;
        }
        let account = reposync::account(sync.namespace(), sync.name());
        let is_bound = self.0.values().any(|binding| {
            ["", sync.namespace()].contains(&binding.namespace())
                && rbac::binds_account(binding, engine_namespace, &account)
        });
        let message = format!(
            "no RoleBinding gives its ServiceAccount {engine_namespace}/{account} a role, so it \
             can sync nothing; declare one in its namespace"
        );
        (!is_bound).then(|| Problem::new(code::NOT_GRANTED, message))
    }
}

//! The account and the bindings of a RootSync that has `roleRefs`.
//!
//! Impersonation needs no ServiceAccount object. It is there to record that the RootSync is
//! confined, for an engine that starts while the spec is invalid.

use tandem_sync::watch::WatchQuery;

use super::{
    Wanted,
    objects::{RBAC_V1, binding, object, service_account},
};
use crate::rootsync::role_refs::{Permissions, account};

/// Label: the root engine that wrote the object for a RootSync, by its namespace.
pub const LABEL: &str = "tandem.gitops/rootsync-grant";

pub fn queries(engine_namespace: &str) -> Vec<WatchQuery> {
    vec![
        WatchQuery::new("v1", "ServiceAccount", engine_namespace),
        WatchQuery::new(RBAC_V1, "RoleBinding", ""),
        WatchQuery::new(RBAC_V1, "ClusterRoleBinding", ""),
    ]
}

/// What the RootSync `sync` needs.
pub fn wanted(engine_namespace: &str, sync: &str, permissions: &Permissions) -> Wanted {
    let roles = match permissions {
        Permissions::ClusterAdmin => return Wanted::Exactly(Vec::new()),
        Permissions::BoundRoles | Permissions::Unchanged => return Wanted::AsItIs,
        Permissions::Roles(roles) => roles,
    };
    let account = account(sync);
    let subject = service_account(engine_namespace, &account);
    let mut objects = vec![object("v1", "ServiceAccount", engine_namespace, &account)];
    for role in roles {
        let kind = role.kind.as_str().to_lowercase();
        objects.push(binding(
            role.namespace.as_deref().unwrap_or_default(),
            &format!("tandem:rootsync:{sync}:{kind}:{}", role.name),
            (role.kind, &role.name),
            &subject,
        ));
    }
    Wanted::Exactly(objects)
}

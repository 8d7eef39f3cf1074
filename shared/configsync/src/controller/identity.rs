//! Whose permissions a worker has, and all that follows from that.

use std::sync::Arc;

use tandem_manifest::{Owner, Problem};
use tandem_sync::Cluster;

use super::{
    Controller,
    grants::{self, reposync::Grant},
};
use crate::rootsync::role_refs::{self, Permissions};

/// The account as which a worker reads and writes its objects.
#[derive(Clone, PartialEq)]
pub enum Identity {
    /// The root engine's own.
    ClusterAdmin,
    /// The one that a RootSync's `roleRefs` are bound to.
    RoleRefs,
    RepoSync(Arc<Grant>),
}

impl Identity {
    /// A RootSync's identity, once no binding is left that gives it more than `permissions`.
    /// `report` is told why that is taking time.
    pub async fn of_root_sync(
        controller: &Controller,
        owner: &Owner,
        permissions: &Permissions,
        report: impl Fn(&Problem),
    ) -> Self {
        if *permissions == Permissions::ClusterAdmin {
            return Self::ClusterAdmin;
        }
        let namespace = &controller.options.namespace;
        let wanted = grants::role_refs::wanted(namespace, owner.name(), permissions);
        let mut states = controller.role_bindings.states();
        loop {
            let state = states.borrow_and_update().get(owner).cloned();
            if let Some(state) = state.filter(|state| *state.wanted == wanted) {
                match state.surplus.first() {
                    Some(problem) => report(problem),
                    None if *permissions == Permissions::Unchanged && !state.has_account => {
                        return Self::ClusterAdmin;
                    }
                    None => return Self::RoleRefs,
                }
            }
            states.changed().await.ok();
        }
    }

    /// Whether a worker that got this identity for `old` may keep it under `new`.
    pub fn suits(&self, old: &Permissions, new: &Permissions) -> bool {
        match new {
            Permissions::Unchanged => true,
            Permissions::BoundRoles => *self != Self::ClusterAdmin,
            Permissions::ClusterAdmin => *self == Self::ClusterAdmin,
            Permissions::Roles(_) => old == new,
        }
    }

    /// The controller's cluster, as this account.
    pub fn cluster(&self, controller: &Controller, owner: &Owner) -> Cluster {
        let own = &controller.cluster;
        match self {
            Self::ClusterAdmin => own.clone(),
            Self::RoleRefs => {
                let account = role_refs::account(owner.name());
                own.as_account(&controller.options.namespace, &account)
            }
            Self::RepoSync(grant) => own.as_account(&grant.account_namespace, &grant.account()),
        }
    }
}

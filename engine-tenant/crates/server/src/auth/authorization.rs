//! Decides what a [`Caller`] may do, from the platform's policy and the roles of one project.

use std::sync::Arc;

use tenant_model::{
    application::Application,
    appproject::AppProject,
    rbac::{self, AccessDecision, MatchMode, Permission, RbacAction, RbacPolicy, Subject},
};

use super::{Authorizer, Caller};

/// The policy of an AppProject's roles, with the inputs that it was parsed from.
pub(super) struct CachedPolicy {
    project: Arc<AppProject>,
    mode: MatchMode,
    policy: Arc<RbacPolicy>,
}

impl Authorizer {
    /// Whether a caller has a permission on something that belongs to `project`. The roles of other
    /// projects are ignored.
    pub fn allows(&self, caller: &Caller, project: &str, permission: Permission) -> bool {
        self.decide(caller, project, permission) == AccessDecision::Allowed
    }

    /// Whether a caller may delete one object of an Application. `permission` has the action
    /// [`RbacAction::DeleteObject`].
    pub fn allows_deleting_object(
        &self,
        caller: &Caller,
        project: &str,
        permission: Permission,
    ) -> bool {
        let delete_application = Permission {
            action: RbacAction::Delete,
            ..permission
        };
        let may_delete_application = self.allows(caller, project, delete_application);
        let inheritance = self.restrictions().inheritance;
        let object_verdict = self.decide(caller, project, permission);
        inheritance.allows(object_verdict, may_delete_application)
    }

    fn decide(&self, caller: &Caller, project: &str, permission: Permission) -> AccessDecision {
        let platform = self.platform.get();
        let project_policy = self.project_policy(project, platform.match_mode());
        rbac::decide(
            &[&platform, &project_policy],
            &caller.subjects(),
            caller.default_role(&platform),
            permission,
        )
    }

    /// The names of the roles that a caller has, platform-wide and in `project`.
    pub fn roles(&self, caller: &Caller, project: &str) -> Vec<String> {
        let platform = self.platform.get();
        let subjects = caller.subjects();
        let project_policy = self.project_policy(project, platform.match_mode());
        let held = rbac::with_roles(
            &[&platform, &project_policy],
            subjects.iter().chain(caller.default_role(&platform)),
        );
        held.into_iter()
            .filter_map(|subject| match subject {
                Subject::Role(name) => Some(name.clone()),
                _ => None,
            })
            .collect()
    }

    /// The project of this name, if its roles grant anything. One that is being deleted keeps its
    /// roles only until its last Application is gone.
    pub(super) fn granting_project(&self, name: &str) -> Option<Arc<AppProject>> {
        let project = self.store.app_project(name)?;
        if project.is_terminating() && !self.has_applications(name) {
            return None;
        }
        Some(project)
    }

    /// Whether an Application names this project from a namespace that the project permits.
    fn has_applications(&self, project_name: &str) -> bool {
        let project = self.store.project(project_name);
        let is_permitted = |app: &Application| {
            app.namespace() == self.namespace
                || project
                    .as_ref()
                    .is_ok_and(|project| project.permits_app_namespace(app.namespace()).is_ok())
        };
        self.store
            .applications()
            .iter()
            .any(|app| app.project() == project_name && is_permitted(app))
    }

    /// The policy of a project's roles. It is parsed again only when its inputs have changed.
    fn project_policy(&self, name: &str, mode: MatchMode) -> Arc<RbacPolicy> {
        let project = self.granting_project(name);
        let mut cache = self.project_policies.lock();
        let Some(project) = project else {
            cache.remove(name);
            return Arc::default();
        };
        if let Some(cached) = cache.get(name)
            && Arc::ptr_eq(&cached.project, &project)
            && cached.mode == mode
        {
            return cached.policy.clone();
        }
        let (policy, _problems) = RbacPolicy::of_project(&project, mode);
        let policy = Arc::new(policy);
        let cached = CachedPolicy {
            project,
            mode,
            policy: policy.clone(),
        };
        cache.insert(name.into(), cached);
        policy
    }
}

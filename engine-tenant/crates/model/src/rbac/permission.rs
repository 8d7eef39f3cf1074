//! What a caller wants to do, and how policy lines spell it.

use std::fmt;

use tandem_manifest::ObjectId;

/// What someone wants to do.
#[derive(Clone, Copy, Debug)]
pub struct Permission<'a> {
    /// The type of resource.
    pub resource: RbacResource,
    /// The action.
    pub action: RbacAction<'a>,
    /// The resource's name, such as `bookstore/api`.
    pub object: &'a str,
}

/// The resources that the API checks permissions on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RbacResource {
    /// Applications, and their objects.
    Applications,
    /// ApplicationSets.
    ApplicationSets,
    /// The logs of an Application's Pods.
    Logs,
    /// AppProjects, and their roles' tokens.
    Projects,
    /// Repositories' credentials.
    Repositories,
}

/// The actions that the API checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RbacAction<'a> {
    /// See it.
    Get,
    /// Create it.
    Create,
    /// Change it.
    Update,
    /// Delete it.
    Delete,
    /// Sync an Application, or stop its sync.
    Sync,
    /// Roll an Application back, where the configuration does not count that as a sync.
    Rollback,
    /// Sync another revision or with looser options than the spec has.
    Override,
    /// Delete one object of an Application.
    DeleteObject(&'a ObjectId),
    /// Run the action of this name on an Argo Rollout.
    OnRollout(&'a str),
}

impl fmt::Display for RbacResource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Applications => "applications",
            Self::ApplicationSets => "applicationsets",
            Self::Logs => "logs",
            Self::Projects => "projects",
            Self::Repositories => "repositories",
        })
    }
}

impl fmt::Display for RbacAction<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Get => f.write_str("get"),
            Self::Create => f.write_str("create"),
            Self::Update => f.write_str("update"),
            Self::Delete => f.write_str("delete"),
            Self::Sync => f.write_str("sync"),
            Self::Rollback => f.write_str("rollback"),
            Self::Override => f.write_str("override"),
            Self::DeleteObject(id) => {
                write!(
                    f,
                    "delete/{}/{}/{}/{}",
                    id.group, id.kind, id.namespace, id.name
                )
            }
            Self::OnRollout(name) => write!(f, "action/argoproj.io/Rollout/{name}"),
        }
    }
}

//! Ownership markers: the labels and annotations that name an object's owner.
//!
//! They are the same as Config Sync's and Argo CD's, so each engine also respects objects that
//! those tools own. A marker only counts if it names the object that carries it, because Kubernetes
//! copies annotations from a Deployment to its ReplicaSets.

use std::{fmt, str::FromStr};

use crate::{Object, ObjectId};

/// Label on everything that an engine manages, with the value `root` or `tenant`. Watches filter by
/// it.
pub const ENGINE_LABEL: &str = "tandem.gitops/engine";
/// Annotation: `enabled` on a root-owned object.
pub const MANAGED: &str = "configmanagement.gke.io/managed";
/// Annotation: the root-owned object's own identity.
pub const RESOURCE_ID: &str = "configsync.gke.io/resource-id";
/// Annotation: the RootSync that owns the object.
pub const MANAGER: &str = "configsync.gke.io/manager";
/// Annotation: the Application or RepoSync that owns the object, and the object's own identity.
pub const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
/// Finalizer: the Application's objects are deleted with it.
pub const CASCADE: &str = "resources-finalizer.argocd.argoproj.io";

/// The RootSync whose name Config Sync leaves out of the manager annotation.
const DEFAULT_SYNC: &str = "root-sync";
/// The same for a RepoSync.
const DEFAULT_REPO_SYNC: &str = "repo-sync";
/// Comes before a RepoSync's name in [`TRACKING_ID`]. No Application's name has a slash.
const REPO_SYNC_PREFIX: &str = "RepoSync/";

/// One of the two engines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Engine {
    /// `engine-root`.
    Root,
    /// `engine-tenant`.
    Tenant,
}

impl Engine {
    /// The value of [`ENGINE_LABEL`].
    pub fn label(self) -> &'static str {
        match self {
            Self::Root => "root",
            Self::Tenant => "tenant",
        }
    }

    /// The field manager that the engine writes under.
    pub fn field_manager(self) -> &'static str {
        match self {
            Self::Root => "tandem-root",
            Self::Tenant => "tandem-tenant",
        }
    }

    /// The annotations that [`Owner::set_ownership_markers`] writes.
    pub fn annotations(self) -> &'static [&'static str] {
        match self {
            Self::Root => &[MANAGED, RESOURCE_ID, MANAGER],
            Self::Tenant => &[TRACKING_ID],
        }
    }
}

/// Who manages an object.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Owner {
    /// A RootSync, by name.
    Root(String),
    /// An Application: its name, or `<namespace>_<name>` outside the tenant engine's namespace.
    App(String),
    /// A RepoSync, as `<namespace>/<name>`. It has an Application's ownership markers, since Config
    /// Sync's would make its objects root-owned.
    Repo(String),
}

impl Owner {
    /// The RootSync `name`, or the RepoSync `namespace/name`. It is the inverse of [`Owner::name`].
    pub fn of_sync(name: &str) -> Self {
        if name.contains('/') {
            Self::Repo(name.into())
        } else {
            Self::Root(name.into())
        }
    }

    /// A RepoSync.
    pub fn repo_sync(namespace: &str, name: &str) -> Self {
        Self::Repo(format!("{namespace}/{name}"))
    }

    /// The namespace and name, if this is a RepoSync.
    pub fn as_repo_sync(&self) -> Option<(&str, &str)> {
        match self {
            Self::Repo(name) => name.split_once('/'),
            Self::Root(_) | Self::App(_) => None,
        }
    }

    /// The owner that an object's ownership markers name. Root's take precedence over the tenant
    /// engine's, and those over the ones that Config Sync wrote for a RepoSync.
    pub fn of(object: &Object) -> Option<Self> {
        let id = object.id();
        match Self::of_config_sync_markers(object, &id) {
            root @ Some(Self::Root(_)) => root,
            repo => Self::of_tracking_id(object, &id).or(repo),
        }
    }

    fn of_config_sync_markers(object: &Object, id: &ObjectId) -> Option<Self> {
        if object.annotation(MANAGED) != Some("enabled")
            || object.annotation(RESOURCE_ID) != Some(&resource_id(id))
        {
            return None;
        }
        let manager = object.annotation(MANAGER).unwrap_or(":root");
        Some(match manager.split_once('_') {
            None if manager == ":root" => Self::Root(DEFAULT_SYNC.into()),
            Some((":root", name)) => Self::Root(name.into()),
            _ if id.namespace.is_empty() => Self::Root(manager.into()),
            None if manager == id.namespace => Self::repo_sync(manager, DEFAULT_REPO_SYNC),
            Some((namespace, name)) if namespace == id.namespace => {
                Self::repo_sync(namespace, name)
            }
            _ => Self::Root(manager.into()),
        })
    }

    fn of_tracking_id(object: &Object, id: &ObjectId) -> Option<Self> {
        let (app, rest) = object.annotation(TRACKING_ID)?.split_once(':')?;
        let (kind, rest) = rest.split_once(':')?;
        let (namespace, name) = rest.split_once('/')?;
        let names_this_object = kind.split_once('/') == Some(id.kind_key())
            && name == id.name
            && (id.namespace.is_empty() || namespace == id.namespace);
        if !names_this_object {
            return None;
        }
        Some(match app.strip_prefix(REPO_SYNC_PREFIX) {
            Some(name) => Self::repo_sync(&id.namespace, name),
            None => Self::App(app.into()),
        })
    }

    /// The engine that runs this owner.
    pub fn engine(&self) -> Engine {
        match self {
            Self::Root(_) => Engine::Root,
            Self::App(_) | Self::Repo(_) => Engine::Tenant,
        }
    }

    /// The RootSync's or Application's name, or the RepoSync's `namespace/name`.
    pub fn name(&self) -> &str {
        match self {
            Self::Root(name) | Self::App(name) | Self::Repo(name) => name,
        }
    }

    /// Sets this owner's ownership markers on an object. As in Argo CD, a cluster-scoped object's
    /// tracking annotation contains the Application's destination namespace, given as
    /// `default_namespace`.
    pub fn set_ownership_markers(&self, object: &mut Object, default_namespace: &str) {
        let id = object.id();
        object.set_label(ENGINE_LABEL, self.engine().label());
        match self {
            Self::Root(name) => {
                let manager = if name == DEFAULT_SYNC {
                    ":root".into()
                } else {
                    format!(":root_{name}")
                };
                object.set_annotation(MANAGED, "enabled");
                object.set_annotation(RESOURCE_ID, &resource_id(&id));
                object.set_annotation(MANAGER, &manager);
            }
            Self::App(name) | Self::Repo(name) => {
                let name = match self.as_repo_sync() {
                    Some((_, name)) => format!("{REPO_SYNC_PREFIX}{name}"),
                    None => name.clone(),
                };
                let namespace = if id.namespace.is_empty() {
                    default_namespace
                } else {
                    &id.namespace
                };
                object.set_annotation(
                    TRACKING_ID,
                    &format!("{name}:{}/{}:{namespace}/{}", id.group, id.kind, id.name),
                );
            }
        }
    }
}

impl fmt::Display for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root(name) => write!(f, "RootSync {name}"),
            Self::App(name) => write!(f, "Application {name}"),
            Self::Repo(name) => write!(f, "RepoSync {name}"),
        }
    }
}

/// Reads what [`fmt::Display`] writes.
impl FromStr for Owner {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        match text.split_once(' ') {
            Some(("RootSync", name)) => Ok(Self::Root(name.into())),
            Some(("Application", name)) => Ok(Self::App(name.into())),
            Some(("RepoSync", name)) => Ok(Self::Repo(name.into())),
            _ => Err(()),
        }
    }
}

/// The value of [`RESOURCE_ID`]: `group_kind_[namespace_]name`, with the kind in lower case.
pub fn resource_id(id: &ObjectId) -> String {
    let kind = id.kind.to_lowercase();
    match id.namespace.as_str() {
        "" => format!("{}_{kind}_{}", id.group, id.name),
        namespace => format!("{}_{kind}_{namespace}_{}", id.group, id.name),
    }
}

/// The key of the first root ownership marker on a manifest, whichever owner it names. A tenant's
/// manifest must have none.
pub fn root_marker(object: &Object) -> Option<&'static str> {
    for key in Engine::Root.annotations() {
        if object.annotation(key).is_some() {
            return Some(key);
        }
    }
    if object.label(ENGINE_LABEL) == Some(Engine::Root.label()) {
        return Some(ENGINE_LABEL);
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn object(api_version: &str, kind: &str, namespace: &str, name: &str) -> Object {
        let metadata = json!({"namespace": namespace, "name": name});
        Object(json!({"apiVersion": api_version, "kind": kind, "metadata": metadata}))
    }

    #[test]
    fn markers_have_the_upstream_format() {
        let mut quota = object("v1", "ResourceQuota", "shop", "quota");
        Owner::Root("platform".into()).set_ownership_markers(&mut quota, "default");
        assert_eq!(
            quota.annotation(RESOURCE_ID),
            Some("_resourcequota_shop_quota")
        );
        assert_eq!(quota.annotation(MANAGER), Some(":root_platform"));
        let mut role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "a:b");
        Owner::App("web".into()).set_ownership_markers(&mut role, "shop");
        assert_eq!(
            role.annotation(TRACKING_ID),
            Some("web:rbac.authorization.k8s.io/ClusterRole:shop/a:b")
        );
        assert_eq!(Owner::of(&role), Some(Owner::App("web".into())));
    }

    #[test]
    fn markers_count_only_on_the_object_that_they_name() {
        for owner in [
            Owner::Root("root-sync".into()),
            Owner::Root("platform".into()),
            Owner::App("web".into()),
            Owner::repo_sync("shop", "web"),
        ] {
            let mut deployment = object("apps/v1", "Deployment", "shop", "web");
            owner.set_ownership_markers(&mut deployment, "shop");
            assert_eq!(Owner::of(&deployment), Some(owner));
            for (kind, namespace, name) in [
                ("ReplicaSet", "shop", "web"),
                ("Deployment", "other", "web"),
                ("Deployment", "shop", "copy"),
            ] {
                let mut copy = object("apps/v1", kind, namespace, name);
                copy.0["metadata"]["annotations"] = deployment.0["metadata"]["annotations"].clone();
                assert_eq!(Owner::of(&copy), None);
            }
        }
    }

    #[test]
    fn config_syncs_markers_name_a_reposync_only_in_its_own_namespace() {
        for (manager, expected) in [
            ("shop", "RepoSync shop/repo-sync"),
            ("shop_web", "RepoSync shop/web"),
            ("bank_web", "RootSync bank_web"),
        ] {
            let mut service = object("v1", "Service", "shop", "web");
            Owner::Root("platform".into()).set_ownership_markers(&mut service, "shop");
            service.set_annotation(MANAGER, manager);
            assert_eq!(Owner::of(&service), expected.parse().ok());
        }
    }

    #[test]
    fn root_takes_precedence_over_an_application() {
        let mut service = object("v1", "Service", "shop", "web");
        Owner::App("web".into()).set_ownership_markers(&mut service, "shop");
        assert_eq!(root_marker(&service), None);
        Owner::Root("platform".into()).set_ownership_markers(&mut service, "default");
        assert_eq!(Owner::of(&service), Some(Owner::Root("platform".into())));
        assert_eq!(root_marker(&service), Some(MANAGED));
    }
}

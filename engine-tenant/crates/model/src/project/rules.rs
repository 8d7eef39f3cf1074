//! What a project allows. A refusal opens with Argo CD's words, which people search for, then gives
//! the remedy.

use tandem_manifest::{ObjectId, Problem, code};

use super::{
    Project,
    spec::{Destination, KindPattern},
};
use crate::{application::Application, metadata::Metadata, repo_url::RepoUrl};

/// A destination: a namespace on a cluster. Set both the cluster's URL and its name, because a
/// project may use either.
#[derive(Clone, Copy, Debug)]
pub struct DestinationRef<'a> {
    /// The cluster's URL.
    pub server: &'a str,
    /// The cluster's name, such as `in-cluster`.
    pub cluster: &'a str,
    /// The namespace; empty if an Application names none.
    pub namespace: &'a str,
}

/// A project's two lists of kinds for one scope.
struct KindLists<'a> {
    /// How the names of both fields start.
    prefix: &'static str,
    /// `None` allows every kind.
    whitelist: Option<&'a [KindPattern]>,
    blacklist: &'a [KindPattern],
}

impl Project {
    /// Whether the project's Applications may read a repository.
    pub fn permits_repo(&self, url: &RepoUrl) -> Result<(), Problem> {
        let normalised = url.normalised();
        let patterns = || self.spec.source_repos.iter().map(|pattern| &pattern.0);
        let remedy = if let Some(negation) = patterns().find(|pattern| pattern.vetoes(normalised)) {
            format!("its spec.sourceRepos entry '{negation}' refuses it")
        } else if url.is_local() {
            if normalised.starts_with('/') && patterns().any(|pattern| pattern.names(normalised)) {
                return Ok(());
            }
            "a path on the engine's disk must be absolute, and named in spec.sourceRepos with no \
             wildcard"
                .into()
        } else if patterns().any(|pattern| pattern.admits(normalised)) {
            return Ok(());
        } else {
            "ask the platform team to add it to spec.sourceRepos".into()
        };
        let message = format!(
            "application repo {url} is not permitted in project '{}': {remedy}",
            self.name
        );
        Err(Problem::new(code::REPO_NOT_PERMITTED, message))
    }

    /// Whether the project's Applications may write to a destination.
    pub fn permits_destination(&self, destination: DestinationRef) -> Result<(), Problem> {
        let entries = &self.spec.destinations;
        let allowing: Vec<_> = entries
            .iter()
            .filter(|entry| entry.admits(destination))
            .collect();
        let remedy = if let Some(index) = entries.iter().position(|entry| entry.vetoes(destination))
        {
            format!("the negation in its spec.destinations[{index}] refuses them")
        } else if allowing.is_empty() {
            "choose another, or ask the platform team to add them to spec.destinations".into()
        } else if destination.namespace == self.engine_namespace
            && !allowing
                .iter()
                .any(|entry| entry.namespace.names(destination.namespace))
        {
            // Whoever writes there can rewrite projects and read every tenant's credentials.
            "this is the engine's own namespace, which spec.destinations must name with no \
             wildcard"
                .into()
        } else {
            return Ok(());
        };
        let message = format!(
            "application destination server '{}' and namespace '{}' do not match any of the \
             allowed destinations in project '{}': {remedy}",
            destination.server, destination.namespace, self.name
        );
        Err(Problem::new(code::DESTINATION_NOT_PERMITTED, message))
    }

    /// Whether an Application that deploys to `destination` may manage an object: its kind, and its
    /// own namespace. The object's scope must already be resolved, so that `id.namespace` is empty
    /// exactly if the kind is cluster-scoped.
    pub fn permits_object(
        &self,
        destination: DestinationRef,
        id: &ObjectId,
    ) -> Result<(), Problem> {
        self.permits_kind(id)?;
        let namespace = if !id.namespace.is_empty() {
            &id.namespace
        } else if id.is_namespace() {
            // A Namespace's labels control its pods, and deleting it deletes them. So it counts as
            // a write to that namespace, unless the whitelist selects Namespaces by name.
            let whitelist = &self.spec.cluster_resource_whitelist;
            let is_whitelisted_by_name = whitelist
                .iter()
                .any(|entry| !entry.name.is_empty() && entry.matches(id));
            if is_whitelisted_by_name && id.name != self.engine_namespace {
                return Ok(());
            }
            &id.name
        } else {
            return Ok(());
        };
        self.permits_destination(DestinationRef {
            namespace,
            ..destination
        })
        .map_err(|problem| problem.on(id.clone()))
    }

    fn permits_kind(&self, id: &ObjectId) -> Result<(), Problem> {
        let cluster_scoped = KindLists {
            prefix: "clusterResource",
            whitelist: Some(&self.spec.cluster_resource_whitelist),
            blacklist: &self.spec.cluster_resource_blacklist,
        };
        let namespaced = KindLists {
            prefix: "namespaceResource",
            whitelist: self.spec.namespace_resource_whitelist.as_deref(),
            blacklist: &self.spec.namespace_resource_blacklist,
        };
        let (own_scope, other_scope) = if id.namespace.is_empty() {
            (cluster_scoped, namespaced)
        } else {
            (namespaced, cluster_scoped)
        };
        let matches = |entry: &KindPattern| entry.matches(id);
        let matches_literally =
            |entry: &KindPattern| entry.matches(id) && entry.kind.names(&id.kind);
        let remedy = if own_scope.blacklist.iter().any(matches) {
            format!("its spec.{}Blacklist refuses it", own_scope.prefix)
        } else if other_scope.blacklist.iter().any(matches_literally) {
            // Whoever lists a kind by name means to block it, even if they mistake its scope.
            format!("its spec.{}Blacklist refuses it", other_scope.prefix)
        } else if let Some(whitelist) = own_scope.whitelist
            && !whitelist.iter().any(matches)
        {
            format!("it is not in spec.{}Whitelist", own_scope.prefix)
        } else {
            return Ok(());
        };
        let message = format!(
            "resource {}:{} is not permitted in project {}: {remedy}; remove the object, or ask \
         the platform team for it",
            id.group, id.kind, self.name
        );
        Err(Problem::new(code::KIND_NOT_PERMITTED, message).on(id.clone()))
    }

    /// Whether the project may use only the clusters whose Secrets name it.
    pub fn requires_scoped_clusters(&self) -> bool {
        self.spec.permit_only_project_scoped_clusters
    }

    /// Whether some entry of `destinations` allows a cluster, and none denies it with a negation.
    pub fn permits_cluster(&self, server: &str, cluster: &str) -> bool {
        let destination = DestinationRef {
            server,
            cluster,
            namespace: "",
        };
        let entries = &self.spec.destinations;
        entries
            .iter()
            .any(|entry| entry.admits_cluster(destination))
            && !entries
                .iter()
                .any(|entry| entry.name.vetoes(cluster) || entry.server.vetoes(server))
    }

    /// Whether an Application that is stored in `namespace` may use this project.
    pub fn permits_app_namespace(&self, namespace: &str) -> Result<(), Problem> {
        if namespace == self.engine_namespace {
            return Ok(());
        }
        if self
            .spec
            .source_namespaces
            .iter()
            .any(|pattern| pattern.0.matches(namespace))
        {
            return self.configuration.permits_app_namespace(namespace);
        }
        let message = format!(
            "an application in namespace '{namespace}' is not permitted to use project '{}': ask \
             the platform team to add the namespace to spec.sourceNamespaces",
            self.name
        );
        Err(Problem::new(code::APP_NAMESPACE_NOT_PERMITTED, message))
    }

    /// Whether an Application, which may not be stored yet, may be in this project. A project that
    /// is being deleted accepts only the Applications that it had before.
    pub fn permits_joining(&self, app: &Application) -> Result<(), Problem> {
        let Some(deleted_at) = self.deleted_at else {
            return Ok(());
        };
        let existed_before = app
            .created_at()
            .is_some_and(|created_at| created_at < deleted_at);
        let last_project = &app.overview().compared_project;
        let has_moved = !last_project.is_empty() && *last_project != self.name;
        if existed_before && !has_moved {
            return Ok(());
        }
        let message = format!(
            "project '{}' is being deleted, and admits no new Application; use another",
            self.name
        );
        Err(Problem::new(code::PROJECT_DELETED, message))
    }

    /// The namespace and name of the ServiceAccount to impersonate. `None` only if the project
    /// names no account at all.
    pub fn service_account(
        &self,
        destination: DestinationRef,
    ) -> Result<Option<(String, String)>, Problem> {
        let entries = &self.spec.destination_service_accounts;
        if entries.is_empty() {
            self.configuration.permits_own_account(&self.name)?;
            return Ok(None);
        }
        let entry = entries.iter().find(|entry| {
            entry.server.matches(destination.server)
                && entry.namespace.matches(destination.namespace)
        });
        let remedy = match entry {
            None => "ask the platform team to add one to spec.destinationServiceAccounts",
            Some(entry) => {
                let account = &entry.default_service_account;
                let (namespace, name) = account
                    .split_once(':')
                    .unwrap_or((destination.namespace, account));
                if !namespace.is_empty() {
                    return Ok(Some((namespace.into(), name.into())));
                }
                "its account has no namespace, so the Application needs a destination namespace"
            }
        };
        let message = format!(
            "no matching service account found for destination server {} and namespace '{}' in \
             project '{}': {remedy}",
            destination.server, destination.namespace, self.name
        );
        Err(Problem::new(code::NO_DESTINATION_ACCOUNT, message))
    }

    /// Whether an unmanaged, namespaced object is left out of the orphaned resources warning.
    pub fn exempts_orphan(&self, id: &ObjectId) -> bool {
        let made_by_kubernetes = id.group.is_empty()
            && matches!(
                (&*id.kind, &*id.namespace, &*id.name),
                ("ServiceAccount", _, "default")
                    | ("ConfigMap", _, "kube-root-ca.crt")
                    | ("Service" | "Endpoints", "default", "kubernetes")
            );
        let mut ignored = self
            .spec
            .orphaned_resources
            .iter()
            .flat_map(|orphans| &orphans.ignore);
        made_by_kubernetes
            || self.permits_kind(id).is_err()
            || ignored.any(|entry| entry.matches(id))
    }
}

impl Destination {
    fn admits_cluster(&self, destination: DestinationRef) -> bool {
        (!destination.server.is_empty() && self.server.admits(destination.server))
            || (!destination.cluster.is_empty() && self.name.admits(destination.cluster))
    }

    fn admits(&self, destination: DestinationRef) -> bool {
        self.admits_cluster(destination) && self.namespace.admits(destination.namespace)
    }

    fn vetoes(&self, destination: DestinationRef) -> bool {
        self.name.vetoes(destination.cluster)
            || (self.server.vetoes(destination.server)
                && self.namespace.admits(destination.namespace))
            || (self.namespace.vetoes(destination.namespace) && self.admits_cluster(destination))
    }
}

impl KindPattern {
    fn matches(&self, id: &ObjectId) -> bool {
        self.group.matches(&id.group)
            && (self.kind.is_empty() || self.kind.matches(&id.kind))
            && (self.name.is_empty() || self.name.matches(&id.name))
    }
}

//! What a project allows. A refusal opens with Argo CD's words, which people search for, then gives
//! the remedy.

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{ObjectId, Problem, code};

use super::{
    Project,
    spec::{Destination, KindPattern},
};
use crate::{application::Application, metadata::Metadata, repo_url::RepoUrl};

/// A namespace on a cluster. Give both of the cluster's names, as a project may use either.
#[derive(Clone, Copy, Debug)]
pub struct Place<'a> {
    /// The cluster's URL.
    pub server: &'a str,
    /// The cluster's name, such as `in-cluster`.
    pub cluster: &'a str,
    /// The namespace; empty if an Application names none.
    pub namespace: &'a str,
}

impl Project {
    /// Whether the project's Applications may read a repository.
    pub fn permits_repo(&self, url: &RepoUrl) -> Result<(), Problem> {
        let patterns = || self.spec.source_repos.iter().map(|pattern| &pattern.0);
        let remedy = if let Some(veto) = patterns().find(|pattern| pattern.vetoes(url.normal())) {
            format!("its spec.sourceRepos entry '{veto}' refuses it")
        } else if url.is_local() {
            if url.normal().starts_with('/')
                && patterns().any(|pattern| pattern.names(url.normal()))
            {
                return Ok(());
            }
            "a path on the engine's disk must be absolute, and named in spec.sourceRepos with no \
             wildcard"
                .into()
        } else if patterns().any(|pattern| pattern.admits(url.normal())) {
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

    /// Whether the project's Applications may write to a place.
    pub fn permits_destination(&self, place: Place) -> Result<(), Problem> {
        let entries = &self.spec.destinations;
        let mut admitting = entries
            .iter()
            .filter(|entry| entry.admits(place))
            .peekable();
        let remedy = if let Some(index) = entries.iter().position(|entry| entry.vetoes(place)) {
            format!("the negation in its spec.destinations[{index}] refuses them")
        } else if admitting.peek().is_none() {
            "choose another, or ask the platform team to add them to spec.destinations".into()
        } else if place.namespace == self.engine_namespace
            && !admitting.any(|e| e.namespace.names(place.namespace))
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
            place.server, place.namespace, self.name
        );
        Err(Problem::new(code::DESTINATION_NOT_PERMITTED, message))
    }

    /// Whether an Application bound for `destination` may manage an object: its kind, and its own
    /// namespace. The scope must be settled, so that `id.namespace` is empty exactly if the kind is
    /// cluster-scoped.
    pub fn permits_object(&self, destination: Place, id: &ObjectId) -> Result<(), Problem> {
        self.permits_kind(id)?;
        // A Namespace's labels govern its pods, and deleting it deletes them. So it counts as a
        // write to that namespace, unless the whitelist picks Namespaces by name.
        let picked = |entry: &KindPattern| !entry.name.is_empty() && entry.matches(id);
        let namespace = match id.namespace.as_str() {
            "" if !id.is_namespace() => return Ok(()),
            "" if id.name != self.engine_namespace
                && self.spec.cluster_resource_whitelist.iter().any(picked) =>
            {
                return Ok(());
            }
            "" => &id.name,
            namespace => namespace,
        };
        self.permits_destination(Place {
            namespace,
            ..destination
        })
        .map_err(|problem| problem.on(id.clone()))
    }

    fn permits_kind(&self, id: &ObjectId) -> Result<(), Problem> {
        let spec = &self.spec;
        let cluster = ("clusterResource", &spec.cluster_resource_blacklist);
        let namespaced = ("namespaceResource", &spec.namespace_resource_blacklist);
        let (own, other, whitelist) = match id.namespace.as_str() {
            "" => (cluster, namespaced, Some(&spec.cluster_resource_whitelist)),
            _ => (
                namespaced,
                cluster,
                spec.namespace_resource_whitelist.as_ref(),
            ),
        };
        let remedy = if own.1.iter().any(|entry| entry.matches(id)) {
            format!("its spec.{}Blacklist refuses it", own.0)
        } else if other
            .1
            .iter()
            .any(|entry| entry.matches(id) && entry.kind.names(&id.kind))
        {
            // Whoever lists a kind by name means to block it, even if they mistake its scope.
            format!("its spec.{}Blacklist refuses it", other.0)
        } else if whitelist.is_some_and(|entries| !entries.iter().any(|entry| entry.matches(id))) {
            format!("it is not in spec.{}Whitelist", own.0)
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
    pub fn keeps_to_own_clusters(&self) -> bool {
        self.spec.permit_only_project_scoped_clusters
    }

    /// Whether some entry of `destinations` admits a cluster, and none refuses it outright.
    pub fn reaches_cluster(&self, server: &str, cluster: &str) -> bool {
        let place = Place {
            server,
            cluster,
            namespace: "",
        };
        let entries = &self.spec.destinations;
        entries.iter().any(|entry| entry.admits_cluster(place))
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

    /// Whether an Application, which may not be stored yet, was in the project before its deletion,
    /// if that has begun.
    pub fn permits_joining(&self, app: &Application) -> Result<(), Problem> {
        let created_at = app.created_at().unwrap_or(Timestamp::MAX);
        let has_moved = !["", &self.name].contains(&app.overview().compared_project.as_str());
        if self
            .deleted_at
            .is_none_or(|deleted_at| created_at < deleted_at && !has_moved)
        {
            return Ok(());
        }
        let message = format!(
            "project '{}' is being deleted, and admits no new Application; use another",
            self.name
        );
        Err(Problem::new(code::PROJECT_DELETED, message))
    }

    /// The namespace and name of the ServiceAccount to act as. `None` only if the project names no
    /// account at all.
    pub fn service_account(&self, place: Place) -> Result<Option<(String, String)>, Problem> {
        let entries = &self.spec.destination_service_accounts;
        if entries.is_empty() {
            return self
                .configuration
                .permits_own_account(&self.name)
                .map(|()| None);
        }
        let entry = entries
            .iter()
            .find(|e| e.server.matches(place.server) && e.namespace.matches(place.namespace));
        let remedy = match entry.map(|entry| &entry.default_service_account) {
            None => "ask the platform team to add one to spec.destinationServiceAccounts",
            Some(account) => match account
                .split_once(':')
                .unwrap_or((place.namespace, account))
            {
                ("", _) => {
                    "its account has no namespace, so the Application needs a destination \
                     namespace"
                }
                (namespace, name) => return Ok(Some((namespace.into(), name.into()))),
            },
        };
        let message = format!(
            "no matching service account found for destination server {} and namespace '{}' in \
             project '{}': {remedy}",
            place.server, place.namespace, self.name
        );
        Err(Problem::new(code::NO_DESTINATION_ACCOUNT, message))
    }

    /// Whether an unmanaged, namespaced object goes unreported.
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
    fn admits_cluster(&self, place: Place) -> bool {
        (!place.server.is_empty() && self.server.admits(place.server))
            || (!place.cluster.is_empty() && self.name.admits(place.cluster))
    }

    fn admits(&self, place: Place) -> bool {
        self.admits_cluster(place) && self.namespace.admits(place.namespace)
    }

    fn vetoes(&self, place: Place) -> bool {
        self.name.vetoes(place.cluster)
            || (self.server.vetoes(place.server) && self.namespace.admits(place.namespace))
            || (self.namespace.vetoes(place.namespace) && self.admits_cluster(place))
    }
}

impl KindPattern {
    fn matches(&self, id: &ObjectId) -> bool {
        self.group.matches(&id.group)
            && (self.kind.is_empty() || self.kind.matches(&id.kind))
            && (self.name.is_empty() || self.name.matches(&id.name))
    }
}

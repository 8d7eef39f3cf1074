//! Cluster Secrets: parsing them, finding the cluster that a destination names, and which projects
//! may use it.

pub mod access;

#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use tandem_manifest::{Code, Object, ObjectId, Owner, Problem, code};

use crate::{
    application::{
        SKIP_RECONCILE,
        spec::{Destination, LOCAL_SERVER},
    },
    cluster::access::{ClusterAccess, Method},
    configuration::skips_reconcile,
    entries::trim,
    metadata::Metadata,
    project::Project,
};

/// Selects cluster Secrets.
pub const SELECTOR: &str = "argocd.argoproj.io/secret-type=cluster";
const LOCAL_NAME: &str = "in-cluster";
/// `kubectl apply` copies a whole Secret, credentials included, into this annotation; kapp into the
/// other.
const DATA_COPY_ANNOTATIONS: [&str; 2] = [
    "kubectl.kubernetes.io/last-applied-configuration",
    "kapp.k14s.io/original",
];
/// The keys of a cluster Secret that are read.
const KEYS: [&str; 6] = [
    "name",
    "server",
    "config",
    "project",
    "namespaces",
    "clusterResources",
];
/// Label: has Argo CD label the Secret with the cluster's version.
const AUTO_LABEL: &str = "argocd.argoproj.io/auto-label-cluster-info";

/// Why a destination cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The Secrets are known, and none registers it.
    NotRegistered(Problem),
    /// It may exist: its Secret is unread, invalid or pauses it, or its credentials are not
    /// available yet.
    Unavailable(Problem),
}

/// One cluster. It has no `Debug`, so that its credentials cannot be logged.
#[derive(Clone, PartialEq, Eq)]
pub struct Registration {
    /// The Secret's name; empty for the engine's own cluster when no Secret describes it.
    pub secret: String,
    /// The name that destinations may use.
    pub name: String,
    /// The address that destinations may use; empty if the Secret lacks one.
    pub server: String,
    /// The only project that may use it, or empty.
    pub project: String,
    /// The Secret's labels.
    pub labels: BTreeMap<String, String>,
    /// The Secret's annotations, without any that copy its data.
    pub annotations: BTreeMap<String, String>,
    /// The only namespaces that may be used, or empty.
    pub namespaces: Vec<String>,
    cluster_resources: bool,
    /// Warnings about settings in the Secret that have no effect.
    pub warnings: Vec<String>,
    /// `None` for the engine's own cluster.
    pub access: Result<Option<ClusterAccess>, Problem>,
}

/// The clusters of these Secrets and the engine's own, by name. A malformed Secret still produces
/// an entry, so that its cluster is never mistaken for one that was removed.
pub fn registered<'a>(secrets: impl IntoIterator<Item = &'a Object>) -> Vec<Arc<Registration>> {
    let mut list: Vec<_> = secrets.into_iter().map(Registration::read).collect();
    if !list.iter().any(|cluster| cluster.server == LOCAL_SERVER) {
        let secret =
            serde_json::json!({"stringData": {"name": LOCAL_NAME, "server": LOCAL_SERVER}});
        list.push(Registration::read(&Object(secret)));
    }
    list.sort_by(|a, b| (&a.name, &a.secret).cmp(&(&b.name, &b.secret)));
    list.into_iter().map(Arc::new).collect()
}

/// The cluster that a destination names for `project`. The project's own Secret takes precedence
/// over a shared one.
pub fn find(
    list: &[Arc<Registration>],
    destination: &Destination,
    project: &str,
) -> Result<Arc<Registration>, Error> {
    let server = destination.server.trim_end_matches('/');
    let by_name = server.is_empty();
    let wanted = if by_name { &destination.name } else { server };
    let mut matching = Vec::new();
    for cluster in list {
        let value = if by_name {
            &cluster.name
        } else {
            &cluster.server
        };
        if value == wanted {
            matching.push(cluster);
        }
    }
    // The project's own Secrets sort first, then shared ones, then those of other projects.
    let rank = |cluster: &Registration| (cluster.project != project, !cluster.project.is_empty());
    matching.sort_by_key(|cluster| rank(cluster));
    if let [first, second, ..] = matching[..]
        && rank(first) == rank(second)
    {
        let cause = format!(
            "the Secret {} registers {wanted} too; remove one of them",
            second.secret
        );
        return Err(Error::Unavailable(
            first.problem(code::INVALID_CLUSTER, &cause),
        ));
    }
    if let Some(&first) = matching.first() {
        return Ok(first.clone());
    }
    // A Secret whose address cannot be read may be the one that is meant.
    let mut without_address = list.iter().filter(|cluster| cluster.server.is_empty());
    if !by_name && let Some(problem) = without_address.find_map(|cluster| cluster.fault()) {
        return Err(Error::Unavailable(problem.clone()));
    }
    let message =
        format!("cluster {wanted:?} not found; see `engine-tenant cluster list`, or register it");
    Err(Error::NotRegistered(Problem::new(
        code::UNKNOWN_DESTINATION,
        message,
    )))
}

impl Registration {
    /// Parses a cluster Secret. What is wrong with it becomes its [fault](Self::fault).
    pub fn read(secret: &Object) -> Self {
        let text = |key| secret_value(secret, key);

        let mut server = text("server").trim_end_matches('/').to_owned();
        if !is_address(&server) {
            server.clear();
        }
        let name = match text("name") {
            name if !name.is_empty() => name,
            _ if !server.is_empty() => server.clone(),
            _ => secret.name().into(),
        };
        let mut cluster = Self {
            secret: secret.name().into(),
            name,
            server,
            project: text("project"),
            labels: secret.labels(),
            annotations: secret
                .annotations()
                .filter(|(key, _)| !DATA_COPY_ANNOTATIONS.contains(key))
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect(),
            namespaces: text("namespaces")
                .split(',')
                .map(str::trim)
                .filter(|namespace| !namespace.is_empty())
                .map(Into::into)
                .collect(),
            cluster_resources: text("clusterResources") == "true",
            warnings: ignored_settings(secret),
            access: Ok(None),
        };
        cluster.access = match ClusterAccess::read(&text("config")) {
            Ok(access) => cluster.check_access(access, secret),
            Err(error) => Err(cluster.problem(code::INVALID_CLUSTER, &error.to_string())),
        };
        cluster
    }

    /// The credentials that the engine may use for this cluster; none for its own.
    fn check_access(
        &mut self,
        access: ClusterAccess,
        secret: &Object,
    ) -> Result<Option<ClusterAccess>, Problem> {
        if self.server.is_empty() {
            let cause = "`server` must be an address such as https://10.0.0.1:6443, with no user \
                         or password";
            return Err(self.problem(code::INVALID_CLUSTER, cause));
        }
        if self.server == LOCAL_SERVER {
            // `argocd cluster add --in-cluster` stores a cluster admin's token, with which tenants
            // would bypass the guard.
            if access.method() != Method::None {
                let warning =
                    "its credentials are not used: the engine has its own account in its cluster";
                self.warnings.push(warning.into());
            }
            return Ok(None);
        }
        if access.runs_program() && matches!(Owner::of(secret), Some(Owner::App(_))) {
            let cause = "an Application delivers it, and only the platform may name a program \
                         for the engine to run; move the Secret to the platform repository";
            return Err(self.problem(code::INVALID_CLUSTER, cause));
        }
        Ok(Some(access))
    }

    /// What is wrong with the Secret.
    pub fn fault(&self) -> Option<&Problem> {
        self.access.as_ref().err()
    }

    /// Why the cluster is paused, if its Secret has the `skip-reconcile` annotation.
    pub fn pause_reason(&self) -> Option<Problem> {
        let annotation = self.annotations.get(SKIP_RECONCILE);
        if !skips_reconcile(annotation.map(String::as_str)) {
            return None;
        }
        let cause = format!(
            "it has the annotation {SKIP_RECONCILE}, so nothing there is synced or deleted until \
             the annotation is removed"
        );
        Some(self.problem(code::CLUSTER_NOT_PERMITTED, &cause))
    }

    /// A problem that names this cluster and its Secret.
    pub fn problem(&self, code: Code, cause: &str) -> Problem {
        let secret = if self.secret.is_empty() {
            String::new()
        } else {
            format!(" (Secret {})", self.secret)
        };
        Problem::new(code, format!("cluster {}{secret}: {cause}", self.name))
    }

    /// Whether a project may use the cluster at all. The project's own `destinations` apply as
    /// well.
    pub fn permits(&self, project: &Project) -> Result<(), Problem> {
        let name = project.name();
        let is_shared = self.project.is_empty();
        if self.project == name || (is_shared && !project.requires_scoped_clusters()) {
            return Ok(());
        }
        let cause = if is_shared {
            format!("it is shared, and project '{name}' sets permitOnlyProjectScopedClusters")
        } else {
            format!("it is kept for another project than '{name}'")
        };
        let cause = format!("{cause}; choose another, or ask the platform team");
        Err(self.problem(code::CLUSTER_NOT_PERMITTED, &cause))
    }

    /// Whether both the Secret and the project's destinations let the project use it. One whose
    /// address cannot be read may be the project's, and must not look like one that was removed.
    pub fn is_usable_by(&self, project: &Project) -> bool {
        self.permits(project).is_ok()
            && (self.server.is_empty() || project.permits_cluster(&self.server, &self.name))
    }

    /// Whether the Secret's `namespaces` and `clusterResources` allow an object, whose scope must
    /// already be resolved.
    pub fn permits_object(&self, id: &ObjectId) -> Result<(), Problem> {
        if self.namespaces.is_empty() || self.namespaces.contains(&id.namespace) {
            return Ok(());
        }
        let is_cluster_scoped = id.namespace.is_empty();
        if is_cluster_scoped && self.cluster_resources {
            return Ok(());
        }
        let cause = if is_cluster_scoped {
            "its Secret lists `namespaces` and does not set `clusterResources`".into()
        } else {
            format!("its Secret's `namespaces` leave out {}", id.namespace)
        };
        let cause = format!("{cause}; ask the platform team");
        Err(self
            .problem(code::CLUSTER_NOT_PERMITTED, &cause)
            .on(id.clone()))
    }
}

/// One value of a Secret, from `stringData` or else from `data`. It is empty if it is absent or
/// malformed.
fn secret_value(secret: &Object, key: &str) -> String {
    if let Some(text) = secret.0["stringData"][key].as_str() {
        return trim(text);
    }
    let encoded = secret.0["data"][key].as_str().unwrap_or_default();
    let bytes = BASE64_STANDARD.decode(encoded).unwrap_or_default();
    trim(&String::from_utf8_lossy(&bytes))
}

/// A warning for each key or label of a cluster Secret that Tandem ignores.
fn ignored_settings(secret: &Object) -> Vec<String> {
    let mut warnings = Vec::new();
    for field in ["data", "stringData"] {
        for (key, _) in secret.0[field].as_object().into_iter().flatten() {
            if !KEYS.contains(&key.as_str()) {
                warnings.push(format!("the key {key} is not read"));
            }
        }
    }
    if secret.label(AUTO_LABEL).is_some() {
        warnings.push(format!("the label {AUTO_LABEL} is not read"));
    }
    warnings
}

fn is_address(server: &str) -> bool {
    let is_web = server.starts_with("https://") || server.starts_with("http://");
    is_web
        && !server.contains('@')
        && server
            .parse::<http::Uri>()
            .is_ok_and(|uri| uri.host().is_some())
}

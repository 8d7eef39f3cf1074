//! What a cluster Secret says, and who may use its cluster.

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
    cluster::access::{Access, Method},
    configuration::skips_reconcile,
    metadata::Metadata,
    project::Project,
};

/// Selects cluster Secrets.
pub const SELECTOR: &str = "argocd.argoproj.io/secret-type=cluster";
const LOCAL_NAME: &str = "in-cluster";
/// `kubectl apply` copies a whole Secret, credentials included, into this annotation; kapp into the
/// other.
const COPIES: [&str; 2] = [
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
    /// It may well exist: its Secret is unread, invalid or pauses it, or its credentials are not at
    /// hand.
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
    /// What the Secret says to no effect.
    pub notices: Vec<String>,
    /// `None` for the engine's own cluster.
    pub access: Result<Option<Access>, Problem>,
}

/// The clusters of these Secrets and the engine's own, by name. A malformed Secret still gives an
/// entry, so that it is never taken for a cluster that has gone.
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

/// The one cluster that a destination means to `project`, whose own Secret outranks a shared one.
pub fn find(
    list: &[Arc<Registration>],
    destination: &Destination,
    project: &str,
) -> Result<Arc<Registration>, Error> {
    let (wanted, by_name) = match destination.server.trim_end_matches('/') {
        "" => (destination.name.as_str(), true),
        server => (server, false),
    };
    let rank = |cluster: &Registration| (cluster.project != project, !cluster.project.is_empty());
    let mut found: Vec<_> = list
        .iter()
        .filter(|c| wanted == if by_name { &c.name } else { &c.server })
        .collect();
    found.sort_by_key(|cluster| rank(cluster));
    match found[..] {
        [first, second, ..] if rank(first) == rank(second) => {
            let cause = format!(
                "the Secret {} registers {wanted} too; remove one of them",
                second.secret
            );
            Err(Error::Unavailable(
                first.blame(code::INVALID_CLUSTER, &cause),
            ))
        }
        [first, ..] => Ok(first.clone()),
        [] => Err(
            match list
                .iter()
                .filter(|cluster| cluster.server.is_empty())
                .find_map(|cluster| cluster.fault())
            {
                // The Secret whose address cannot be read may be the one that is meant.
                Some(problem) if !by_name => Error::Unavailable(problem.clone()),
                _ => {
                    let message = format!(
                        "cluster {wanted:?} not found; see `engine-tenant cluster list`, or \
                         register it"
                    );
                    Error::NotRegistered(Problem::new(code::UNKNOWN_DESTINATION, message))
                }
            },
        ),
    }
}

impl Registration {
    /// Parses a cluster Secret. What is wrong with it becomes its [fault](Self::fault).
    pub fn read(secret: &Object) -> Self {
        let text = |key: &str| {
            let stored = || BASE64_STANDARD.decode(secret.0["data"][key].as_str()?).ok();
            let bytes = secret.0["stringData"][key]
                .as_str()
                .map(|text| text.as_bytes().to_vec())
                .or_else(stored);
            String::from_utf8_lossy(&bytes.unwrap_or_default())
                .trim_start_matches('\u{feff}')
                .trim()
                .to_owned()
        };

        let server = Some(text("server").trim_end_matches('/').to_owned())
            .filter(|server| is_address(server));
        let name = Some(text("name"))
            .filter(|name| !name.is_empty())
            .or(server.clone());
        let mut cluster = Self {
            secret: secret.name().into(),
            name: name.unwrap_or(secret.name().into()),
            server: server.unwrap_or_default(),
            project: text("project"),
            labels: secret.labels(),
            annotations: secret
                .annotations()
                .filter(|(key, _)| !COPIES.contains(key))
                .map(|(key, value)| (key.to_owned(), value.to_owned()))
                .collect(),
            namespaces: text("namespaces")
                .split(',')
                .map(str::trim)
                .filter(|n| !n.is_empty())
                .map(Into::into)
                .collect(),
            cluster_resources: text("clusterResources") == "true",
            notices: unread_parts(secret),
            access: Ok(None),
        };
        cluster.access = match Access::read(&text("config")) {
            Ok(access) => cluster.admit_access(access, secret),
            Err(error) => Err(cluster.blame(code::INVALID_CLUSTER, &error.to_string())),
        };
        cluster
    }

    /// The credentials that the engine may use for this cluster; none for its own.
    fn admit_access(&mut self, access: Access, secret: &Object) -> Result<Option<Access>, Problem> {
        if self.server.is_empty() {
            let cause = "`server` must be an address such as https://10.0.0.1:6443, with no user \
                     or password";
            return Err(self.blame(code::INVALID_CLUSTER, cause));
        }
        if self.server == LOCAL_SERVER {
            // `argocd cluster add --in-cluster` stores a cluster admin's token, with which tenants
            // would pass the guard.
            if access.method() != Method::None {
                let notice =
                    "its credentials are not used: the engine has its own account in its cluster";
                self.notices.push(notice.into());
            }
            return Ok(None);
        }
        if access.runs_program() && matches!(Owner::of(secret), Some(Owner::App(_))) {
            let cause = "an Application delivers it, and only the platform may name a program for \
                     the engine to run; move the Secret to the platform repository";
            return Err(self.blame(code::INVALID_CLUSTER, cause));
        }
        Ok(Some(access))
    }

    /// What is wrong with the Secret.
    pub fn fault(&self) -> Option<&Problem> {
        self.access.as_ref().err()
    }

    /// Why nothing may be done on the cluster for now, if the Secret says so.
    pub fn pause(&self) -> Option<Problem> {
        let cause = format!(
            "it has the annotation {SKIP_RECONCILE}, so nothing there is synced or deleted until \
             that goes"
        );
        let is_paused = skips_reconcile(self.annotations.get(SKIP_RECONCILE).map(String::as_str));
        is_paused.then(|| self.blame(code::CLUSTER_NOT_PERMITTED, &cause))
    }

    /// A problem that names this cluster and its Secret.
    pub fn blame(&self, code: Code, cause: &str) -> Problem {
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
        let cause = match self.project.as_str() {
            owner if owner == project.name() => return Ok(()),
            "" if !project.keeps_to_own_clusters() => return Ok(()),
            "" => format!(
                "it is shared, and project '{}' sets permitOnlyProjectScopedClusters",
                project.name()
            ),
            _ => format!("it is kept for another project than '{}'", project.name()),
        };
        Err(self.blame(
            code::CLUSTER_NOT_PERMITTED,
            &format!("{cause}; choose another, or ask the platform team"),
        ))
    }

    /// Whether both the Secret and the project's destinations let the project use it. One whose
    /// address cannot be read may be the project's, and must not look like one that has gone.
    pub fn is_open_to(&self, project: &Project) -> bool {
        self.permits(project).is_ok()
            && (self.server.is_empty() || project.reaches_cluster(&self.server, &self.name))
    }

    /// Whether the Secret's `namespaces` and `clusterResources` allow an object, whose scope must
    /// be settled.
    pub fn permits_object(&self, id: &ObjectId) -> Result<(), Problem> {
        let cause = match id.namespace.as_str() {
            _ if self.namespaces.is_empty() || self.namespaces.contains(&id.namespace) => {
                return Ok(());
            }
            "" if self.cluster_resources => return Ok(()),
            "" => "its Secret lists `namespaces` and does not set `clusterResources`".into(),
            namespace => format!("its Secret's `namespaces` leave out {namespace}"),
        };
        Err(self
            .blame(
                code::CLUSTER_NOT_PERMITTED,
                &format!("{cause}; ask the platform team"),
            )
            .on(id.clone()))
    }
}

fn unread_parts(secret: &Object) -> Vec<String> {
    let keys = |field: &str| {
        secret.0[field]
            .as_object()
            .into_iter()
            .flat_map(|fields| fields.keys())
    };
    let unread = keys("data")
        .chain(keys("stringData"))
        .filter(|key| !KEYS.contains(&key.as_str()));
    let label = secret
        .label(AUTO_LABEL)
        .map(|_| format!("the label {AUTO_LABEL} is not read"));
    unread
        .map(|key| format!("the key {key} is not read"))
        .chain(label)
        .collect()
}

fn is_address(server: &str) -> bool {
    let is_web = server.starts_with("https://") || server.starts_with("http://");
    is_web
        && !server.contains('@')
        && server
            .parse::<http::Uri>()
            .is_ok_and(|uri| uri.host().is_some())
}

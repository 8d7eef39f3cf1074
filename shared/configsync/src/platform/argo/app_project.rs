//! An AppProject: what its Applications may deploy, from where, and to where.

use serde_json::Value;
use tandem_manifest::{GroupKind, Object};

use super::{GROUP, items, text};

/// The default is a project that does not exist, and so has no entry in any list.
#[derive(Default)]
pub struct AppProject<'a> {
    /// The project's name.
    pub name: &'a str,
    /// The namespace that the project is in.
    pub namespace: &'a str,
    /// Patterns. An entry that is not a string is `None`.
    pub source_repos: Vec<Option<&'a str>>,
    /// Patterns. An entry that is not a string is `None`.
    pub source_namespaces: Vec<Option<&'a str>>,
    /// Where it may deploy.
    pub destinations: Vec<Destination<'a>>,
    /// The ServiceAccounts that the tenant engine impersonates, as namespace and name.
    pub service_accounts: Vec<(&'a str, &'a str)>,
    /// Its roles.
    pub roles: Vec<ProjectRole<'a>>,
    /// Whether only the project's own clusters are permitted.
    pub permits_only_own_clusters: bool,
    spec: Option<&'a Value>,
}

/// Each field is a pattern.
pub struct Destination<'a> {
    /// A pattern for the cluster's URL.
    pub server: Option<&'a str>,
    /// A pattern for the cluster's name.
    pub name: Option<&'a str>,
    /// A pattern for the namespace.
    pub namespace: Option<&'a str>,
}

/// An entry of `spec.roles`. Its values are as written, for comparing two revisions.
pub struct ProjectRole<'a> {
    /// The role's name.
    pub name: &'a Value,
    /// The groups that have it.
    pub groups: &'a [Value],
    /// What it allows.
    pub policies: &'a [Value],
}

/// The lists in a project's `spec` that allow or forbid something.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProjectList {
    /// `sourceRepos`.
    SourceRepos,
    /// `sourceNamespaces`.
    SourceNamespaces,
    /// `destinations`.
    Destinations,
    /// `destinationServiceAccounts`.
    DestinationServiceAccounts,
    /// `clusterResourceWhitelist`.
    ClusterResourceWhitelist,
    /// `clusterResourceBlacklist`.
    ClusterResourceBlacklist,
    /// `namespaceResourceWhitelist`.
    NamespaceResourceWhitelist,
    /// `namespaceResourceBlacklist`.
    NamespaceResourceBlacklist,
    /// `signatureKeys`.
    SignatureKeys,
    /// `syncWindows`.
    SyncWindows,
}

impl ProjectList {
    /// Its key in `spec`.
    pub fn key(self) -> &'static str {
        match self {
            Self::SourceRepos => "sourceRepos",
            Self::SourceNamespaces => "sourceNamespaces",
            Self::Destinations => "destinations",
            Self::DestinationServiceAccounts => "destinationServiceAccounts",
            Self::ClusterResourceWhitelist => "clusterResourceWhitelist",
            Self::ClusterResourceBlacklist => "clusterResourceBlacklist",
            Self::NamespaceResourceWhitelist => "namespaceResourceWhitelist",
            Self::NamespaceResourceBlacklist => "namespaceResourceBlacklist",
            Self::SignatureKeys => "signatureKeys",
            Self::SyncWindows => "syncWindows",
        }
    }
}

impl<'a> AppProject<'a> {
    /// `None` for any other kind.
    pub fn of(object: &'a Object) -> Option<Self> {
        if object.group() != GROUP || object.kind() != "AppProject" {
            return None;
        }
        let spec = &object.0["spec"];
        let list = |list: ProjectList| items(&spec[list.key()]).iter();
        Some(Self {
            name: object.name(),
            namespace: object.namespace(),
            source_repos: list(ProjectList::SourceRepos).map(Value::as_str).collect(),
            source_namespaces: list(ProjectList::SourceNamespaces)
                .map(Value::as_str)
                .collect(),
            destinations: list(ProjectList::Destinations)
                .map(Destination::read)
                .collect(),
            service_accounts: list(ProjectList::DestinationServiceAccounts)
                .filter_map(service_account)
                .collect(),
            roles: items(&spec["roles"])
                .iter()
                .map(ProjectRole::read)
                .collect(),
            permits_only_own_clusters: spec["permitOnlyProjectScopedClusters"] == true,
            spec: Some(spec),
        })
    }

    /// The namespace patterns of its destinations.
    pub fn destination_namespaces(&self) -> impl Iterator<Item = &'a str> {
        self.destinations
            .iter()
            .filter_map(|destination| destination.namespace)
    }

    /// The patterns in one of the four lists of kinds.
    pub fn kinds(&self, list: ProjectList) -> Vec<GroupKind> {
        let entries = self.entries(list).unwrap_or_default().iter();
        entries
            .map(|entry| GroupKind::new(text(&entry["group"]), text(&entry["kind"])))
            .collect()
    }

    /// A list's entries as written, for comparing two revisions. `None` if the list is absent,
    /// which does not always mean the same as empty.
    pub fn entries(&self, list: ProjectList) -> Option<&'a [Value]> {
        self.spec?[list.key()].as_array().map(Vec::as_slice)
    }
}

impl<'a> Destination<'a> {
    fn read(entry: &'a Value) -> Self {
        Self {
            server: entry["server"].as_str(),
            name: entry["name"].as_str(),
            namespace: entry["namespace"].as_str(),
        }
    }
}

impl<'a> ProjectRole<'a> {
    fn read(entry: &'a Value) -> Self {
        Self {
            name: &entry["name"],
            groups: items(&entry["groups"]),
            policies: items(&entry["policies"]),
        }
    }
}

/// An account is `NAMESPACE:NAME`, or a name in the destination's namespace.
fn service_account(entry: &Value) -> Option<(&str, &str)> {
    let account = entry["defaultServiceAccount"].as_str()?;
    match account.split_once(':') {
        Some(qualified) => Some(qualified),
        None => Some((entry["namespace"].as_str()?, account)),
    }
}

//! An AppProject's `spec`, field for field as in Argo CD.

use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, de::Error};

use crate::pattern::{BadPattern, Glob, GlobOrRegex, Negatable, RepoPattern};

/// What a group of Applications may read, where and what they may write, and when.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ProjectSpec {
    /// Free text.
    pub description: String,
    /// Patterns for the repositories that Applications may read. Empty allows none.
    pub source_repos: Vec<RepoPattern>,
    /// The clusters and namespaces that Applications may write to. Empty allows none.
    pub destinations: Vec<Destination>,
    /// The cluster-scoped kinds that are allowed. Absent or empty allows none.
    pub cluster_resource_whitelist: Vec<KindPattern>,
    /// Cluster-scoped kinds that are refused. A kind that is named without a wildcard is refused
    /// whatever its scope.
    pub cluster_resource_blacklist: Vec<KindPattern>,
    /// The namespaced kinds that are allowed. Absent allows all; empty allows none.
    pub namespace_resource_whitelist: Option<Vec<KindPattern>>,
    /// Namespaced kinds that are refused. A kind that is named without a wildcard is refused
    /// whatever its scope.
    pub namespace_resource_blacklist: Vec<KindPattern>,
    /// Namespaces, besides the engine's own, whose Applications may use this project.
    pub source_namespaces: Vec<GlobOrRegex>,
    /// The ServiceAccount to impersonate in each destination. The first matching entry is used.
    pub destination_service_accounts: Vec<DestinationAccount>,
    /// When Applications may sync.
    pub sync_windows: Vec<SyncWindow>,
    /// If any, each commit must be signed with one of these keys.
    pub signature_keys: Vec<SignatureKey>,
    /// Reports objects in a destination namespace that no Application manages.
    pub orphaned_resources: Option<Orphans>,
    /// RBAC roles for the API, the CLI and the console.
    pub roles: Vec<Role>,
    /// Allow only the clusters whose Secrets name this project.
    pub permit_only_project_scoped_clusters: bool,
}

/// A cluster, by server or name, and a namespace. Each is a glob that `!` negates.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Destination {
    /// The cluster's URL.
    #[serde(deserialize_with = "address")]
    pub server: Negatable,
    /// The cluster's name.
    pub name: Negatable,
    /// The namespace.
    pub namespace: Negatable,
}

/// Globs for a kind, and optionally for its objects' names.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct KindPattern {
    /// The API group; empty for the core group.
    pub group: Glob,
    /// The kind.
    pub kind: Glob,
    /// The object's name; empty for any.
    pub name: Glob,
}

/// The ServiceAccount to impersonate in the matching destinations.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct DestinationAccount {
    /// A glob for the cluster's URL.
    #[serde(deserialize_with = "address")]
    pub server: Glob,
    /// A glob for the Application's destination namespace.
    pub namespace: Glob,
    /// `namespace:name`, or a name in the destination namespace.
    pub default_service_account: String,
}

/// A recurring time in which syncs are allowed or denied.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct SyncWindow {
    /// `allow` or `deny`.
    pub kind: String,
    /// When the window opens, as five cron fields.
    pub schedule: String,
    /// How long it stays open, such as `1h30m`.
    pub duration: String,
    /// The schedule's time zone, such as `Europe/Rome`. UTC if absent.
    pub time_zone: String,
    /// Globs for the names of the Applications that it applies to.
    pub applications: Vec<Glob>,
    /// Globs for the destination namespaces that it applies to.
    pub namespaces: Vec<Glob>,
    /// Globs for the URLs or names of the clusters that it applies to.
    #[serde(deserialize_with = "addresses")]
    pub clusters: Vec<Glob>,
    /// Whether an Application must match every list that is given, rather than one.
    pub and_operator: bool,
    /// Whether a manual sync is allowed while this window blocks syncs.
    pub manual_sync: bool,
    /// Whether a sync that has started may finish.
    pub sync_overrun: bool,
    /// Free text.
    pub description: String,
}

/// A key in `argocd-gpg-keys-cm`.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SignatureKey {
    /// The key's ID or fingerprint, in hexadecimal.
    #[serde(rename = "keyID")]
    pub key_id: String,
}

/// How unmanaged objects are reported. They are never deleted.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Orphans {
    /// Whether they give the Application a warning.
    pub warn: bool,
    /// Objects that are not reported. An empty kind matches any.
    pub ignore: Vec<KindPattern>,
}

/// A set of permissions on the project's Applications.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Role {
    /// The role's name.
    pub name: String,
    /// Free text.
    pub description: String,
    /// Lines of the form `p, proj:<project>:<role>, <resource>, <action>, <project>/<glob>,
    /// allow|deny`.
    pub policies: Vec<String>,
    /// The groups that have the role.
    pub groups: Vec<String>,
    /// Argo CD's record of the role's tokens. Those tokens are not accepted.
    pub jwt_tokens: Vec<Token>,
}

/// The record of one token.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Token {
    /// Its ID.
    pub id: String,
    /// When it was issued, in seconds since 1970.
    pub iat: i64,
    /// When it expires, in seconds since 1970; never if absent.
    pub exp: Option<i64>,
}

/// A cluster's address is compared without a final slash, so a pattern that kept one would refuse
/// nothing.
fn trimmed<T: TryFrom<String, Error = BadPattern>, E: Error>(pattern: String) -> Result<T, E> {
    pattern
        .trim_end_matches('/')
        .to_owned()
        .try_into()
        .map_err(E::custom)
}

fn address<'de, D: Deserializer<'de>, T: TryFrom<String, Error = BadPattern>>(
    from: D,
) -> Result<T, D::Error> {
    trimmed(String::deserialize(from)?)
}

fn addresses<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<Glob>, D::Error> {
    Vec::deserialize(from)?.into_iter().map(trimmed).collect()
}

//! The RepoSync resource: a RootSync's fields, less those that would reach beyond one namespace.

mod repos;
#[cfg(test)]
mod tests;

use std::time::Duration;

use serde_json::{Value, json};
use tandem_manifest::{Object, Problem, code};
use tandem_service::{schema, time::duration};
use tandem_sync::Kind;

pub use self::repos::AllowedRepos;
use super::{API_VERSION, Config, GROUP, NAMESPACE, spec::Spec};

/// The kind's name.
pub const KIND: &str = "RepoSync";
/// The name of its CustomResourceDefinition.
pub const CRD: &str = "reposyncs.configsync.gke.io";
/// How the name of every RepoSync's account begins.
pub const ACCOUNT_PREFIX: &str = "ns-reconciler-";
/// The RepoSync whose name Config Sync leaves out of its account's.
const DEFAULT_NAME: &str = "repo-sync";
const MAX_ACCOUNT_LENGTH: usize = 253;
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);
/// The fields of `spec` that describe a source.
const SOURCES: [&str; 3] = ["git", "oci", "helm"];
/// The values of `auth` that use no credential of the engine's own.
const OWN_CREDENTIALS: [&str; 3] = ["none", "token", "ssh"];
const SOURCE_REPOS: &str = "sourceRepos";
/// The fields that only a RootSync has, as JSON pointers into `spec`, each with its remedy.
const ROOT_ONLY: [(&str, &str); 5] = [
    (
        "/override/roleRefs",
        "bind roles to the RepoSync's account with a RoleBinding",
    ),
    ("/override/namespaceStrategy", "remove it"),
    ("/helm/namespace", "remove it"),
    ("/helm/deployNamespace", "remove it"),
    ("/notify", "use the RepoSync's Events or metrics"),
];

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error("a RepoSync may not be in {NAMESPACE}; use a RootSync, or another namespace")]
    RootNamespace,
    #[error("the name is too long to be part of a ServiceAccount's; shorten it")]
    LongName,
    #[error("spec{} is only for a RootSync; {remedy}", pointer.replace('/', "."))]
    RootOnly {
        pointer: &'static str,
        remedy: &'static str,
    },
    #[error(
        "spec.{section}.auth is {auth}, but a RepoSync may use only its own credentials; use none, \
         or a Secret in its namespace"
    )]
    Auth { section: &'static str, auth: String },
    #[error("spec.{0}.period is under 1s; poll less often")]
    Period(&'static str),
    #[error("spec.git.repo is a path on the engine's disk; use an https:// or ssh:// address")]
    LocalRepo,
    #[error(
        "spec.sourceRepos must list https://, ssh:// or oci:// addresses, with no wildcard; an \
         address also allows all that is under it"
    )]
    SourceRepos,
}

/// Whether an object is a RepoSync, of any version.
pub fn is_reposync(object: &Object) -> bool {
    object.group() == GROUP && object.kind() == KIND
}

/// The kind, for API requests.
pub fn kind() -> Kind {
    Kind::namespaced(API_VERSION, KIND, "reposyncs")
}

/// The ServiceAccount that a RepoSync acts as, in the root engine's namespace. The name is Config
/// Sync's, and is ambiguous: `shop/web` and `shop-web-3/repo-sync` get the same one.
pub fn account(namespace: &str, name: &str) -> String {
    if name == DEFAULT_NAME {
        format!("{ACCOUNT_PREFIX}{namespace}")
    } else {
        format!("{ACCOUNT_PREFIX}{namespace}-{name}-{}", name.len())
    }
}

/// The definition that the tenant engine needs.
pub fn crd() -> Object {
    let mut spec = schema::of::<Spec>();
    for (pointer, _) in ROOT_ONLY {
        remove(&mut spec, &pointer.replace('/', "/properties/"));
    }
    for section in SOURCES {
        let fields = &mut spec["properties"][section]["properties"];
        let kinds = if section == "git" {
            "none, token or ssh"
        } else {
            "none or token"
        };
        fields["auth"]["description"] = format!("How to log in: {kinds}.").into();
        remove(fields, "/gcpServiceAccountEmail");
        remove(fields, "/sendGoogleTokenToAnyHost");
    }
    spec["properties"][SOURCE_REPOS] = json!({
        "type": "array",
        "items": {"type": "string"},
        "description": "The other addresses from which submodules, remote bases and charts may be \
                        fetched. Each also allows all that is under it.",
    });
    super::crd(KIND, spec)
}

/// A RepoSync's `spec` as the engine acts on it. It needs no cluster, and reports all that is wrong
/// in the same way as [`Config::of`] does for a RootSync.
pub fn config(sync: &Object) -> Config {
    let mut refusals = refusals(sync);
    let mut common = sync.clone();
    let spec = &mut common.0["spec"];
    remove(spec, &format!("/{SOURCE_REPOS}"));
    for (pointer, remedy) in ROOT_ONLY {
        if !remove(spec, pointer).is_null() {
            refusals.push(Refusal::RootOnly { pointer, remedy });
        }
    }
    let mut config = Config::of(&common);
    config.implicit_namespaces = false;
    if !refusals.is_empty() {
        let mut problems = config.source.err().unwrap_or_default();
        for refusal in refusals {
            problems.push(Problem::new(code::INVALID_REPOSYNC, refusal.to_string()));
        }
        config.source = Err(problems);
    }
    config
}

fn refusals(sync: &Object) -> Vec<Refusal> {
    let mut refusals = Vec::new();
    if sync.namespace() == NAMESPACE {
        refusals.push(Refusal::RootNamespace);
    }
    if account(sync.namespace(), sync.name()).len() > MAX_ACCOUNT_LENGTH {
        refusals.push(Refusal::LongName);
    }
    for section in SOURCES {
        let auth = sync.text(&format!("/spec/{section}/auth"));
        if !auth.is_empty() && !OWN_CREDENTIALS.contains(&auth) {
            let auth = auth.into();
            refusals.push(Refusal::Auth { section, auth });
        }
        // Zero means the default.
        let period = duration(sync.text(&format!("/spec/{section}/period")));
        if period.is_ok_and(|period| !period.is_zero() && period < SHORTEST_PERIOD) {
            refusals.push(Refusal::Period(section));
        }
    }
    if repos::is_local(sync.text("/spec/git/repo")) {
        refusals.push(Refusal::LocalRepo);
    }
    let are_valid = match &sync.0["spec"][SOURCE_REPOS] {
        Value::Null => true,
        Value::Array(entries) => entries
            .iter()
            .all(|entry| entry.as_str().is_some_and(repos::is_valid_entry)),
        _ => false,
    };
    if !are_valid {
        refusals.push(Refusal::SourceRepos);
    }
    refusals
}

/// Returns the field's value, which is null if it was absent.
fn remove(value: &mut Value, pointer: &str) -> Value {
    let (parent, field) = pointer.rsplit_once('/').unwrap_or_default();
    value
        .pointer_mut(parent)
        .and_then(Value::as_object_mut)
        .and_then(|fields| fields.remove(field))
        .unwrap_or_default()
}

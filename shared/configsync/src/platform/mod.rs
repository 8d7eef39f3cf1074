//! What a platform repository means beyond its plain objects. Everything here is pure.
//!
//! ```text
//! manifests ─▶ local-config ─▶ cluster selectors ─▶ Tenants ─▶ namespace selectors ─▶ claims
//! ```
//!
//! Selectors come on both sides of Tenants so that a Tenant can be for some clusters only, and so
//! that a NamespaceSelector sees the Namespaces that Tenants yield.

pub mod argo;
mod claims;
mod clusters;
pub mod hierarchy;
mod namespaces;
mod selector;
mod tenant;

use std::collections::BTreeSet;

pub use claims::{CLAIM, Claimable, TenantNamespaces, claims};
pub use clusters::cluster_names;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tandem_manifest::{Manifest, Object, Problem, code};
pub use tenant::{DEFAULT_POLICIES, ROLE_PREFIX, TENANT_LABEL, tenant_schema};

/// Annotation: the object is input to a tool, and not for the cluster, unless the value is `false`.
pub const LOCAL_CONFIG: &str = "config.kubernetes.io/local-config";

/// What a repository's manifests expand to on one cluster.
#[derive(Debug)]
pub struct Expansion {
    /// The objects to apply.
    pub manifests: Vec<Manifest>,
    /// The namespaces that are declared for other clusters only. Their contents are not in
    /// `manifests`, and the caller drops those that it did not pass to [`expand`].
    pub deselected: BTreeSet<String>,
    /// Where root's objects need [`claims`].
    pub tenant_namespaces: TenantNamespaces,
    /// For each Tenant on this cluster, why a RootSync with `roleRefs` may not declare it.
    pub tenant_refusals: Vec<Problem>,
}

/// Whether [`expand`] needs to see an object, as input or as context. Any other would be returned
/// unchanged, unless its namespace is deselected, so the caller need not pass it.
pub fn needs_expansion(object: &Object) -> bool {
    object.annotation(LOCAL_CONFIG).is_some()
        || hierarchy::is_marker(object)
        || selector::is_selector(object)
        || clusters::needs_expansion(object)
        || tenant::needs_expansion(object)
        || namespaces::needs_expansion(object)
        || claims::gives_tenants_access(object)
}

/// Whether an object is input to a tool, and not for the cluster.
pub fn is_local_config(object: &Object) -> bool {
    object
        .annotation(LOCAL_CONFIG)
        .is_some_and(|value| value != "false")
}

/// Expands a repository's manifests for one cluster, or returns all that is wrong with them.
pub fn expand(
    mut manifests: Vec<Manifest>,
    cluster_name: Option<&str>,
) -> Result<Expansion, Vec<Problem>> {
    hierarchy::refuse(&manifests).map_err(|problem| vec![problem])?;
    manifests.retain(|manifest| !is_local_config(&manifest.object));
    let mut problems = Vec::new();
    let (manifests, deselected) = clusters::select(manifests, cluster_name, &mut problems);
    let tenant_refusals = manifests.iter().filter_map(refuse_tenant).collect();
    let manifests = tenant::expand(manifests, &mut problems);
    let manifests = namespaces::copy_to_selected(manifests, &mut problems);
    problems.sort();
    problems.dedup();
    if !problems.is_empty() {
        return Err(problems);
    }
    let objects = manifests.iter().map(|manifest| &manifest.object);
    let tenant_namespaces = TenantNamespaces::of(objects);
    Ok(Expansion {
        manifests,
        deselected,
        tenant_namespaces,
        tenant_refusals,
    })
}

/// The same for a RepoSync, which has cluster selectors but no Tenants, namespace selectors or
/// claims.
pub fn expand_in_namespace(
    mut manifests: Vec<Manifest>,
    cluster_name: Option<&str>,
) -> Result<Expansion, Vec<Problem>> {
    manifests.retain(|manifest| !is_local_config(&manifest.object));
    let mut problems = Vec::new();
    let (manifests, deselected) = clusters::select(manifests, cluster_name, &mut problems);
    for manifest in &manifests {
        problems.extend(refuse_tenant(manifest));
        let object = &manifest.object;
        if selector::is_selector(object) || object.annotation(namespaces::BY_LABELS).is_some() {
            let message =
                "a RepoSync manages only its own namespace; remove the namespace selector";
            problems.push(Problem::new(code::OUTSIDE_CONFINEMENT, message).in_manifest(manifest));
        }
    }
    problems.sort();
    problems.dedup();
    if !problems.is_empty() {
        return Err(problems);
    }
    Ok(Expansion {
        manifests,
        deselected,
        tenant_namespaces: TenantNamespaces::default(),
        tenant_refusals: Vec::new(),
    })
}

/// A Tenant's isolation needs claims, which only the root engine's own account can publish.
fn refuse_tenant(manifest: &Manifest) -> Option<Problem> {
    let message = "only a RootSync without roleRefs may declare a Tenant; move it there";
    tenant::is_tenant(&manifest.object)
        .then(|| Problem::new(code::OUTSIDE_CONFINEMENT, message).in_manifest(manifest))
}

/// Why a manifest does not fit its type. The message names the field.
type ParseError = serde_path_to_error::Error<serde_json::Error>;

fn parse<T: DeserializeOwned>(manifest: &Manifest) -> Result<T, ParseError> {
    serde_path_to_error::deserialize::<&Value, T>(&manifest.object.0)
}

#[cfg(test)]
mod fixture;

#[cfg(test)]
mod tests {
    use super::fixture::{expanded, names};

    #[test]
    fn local_config_is_skipped_unless_it_says_false() {
        let config_map = |name: &str, value: &str| {
            format!(
                "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, \
                 annotations: {{config.kubernetes.io/local-config: '{value}'}}}}}}\n"
            )
        };
        let text = config_map("a", "true") + &config_map("b", "false") + &config_map("c", "yes");
        assert_eq!(names(&expanded(&text, None), "ConfigMap"), ["b"]);
    }
}

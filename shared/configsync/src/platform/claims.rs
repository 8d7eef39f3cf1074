//! Decides which of root's objects get claims: those in a namespace that a tenant can reach.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tandem_manifest::{
    Manifest, Object, ObjectId, Origin,
    claims::{Claim, publish},
};

use super::{argo::AppProject, tenant::ROLE_PREFIX};
use crate::rootsync::reposync;

/// Annotation: with the value `enabled`, the object's namespace counts as one that a tenant can
/// reach. A RootSync sees only its own repository, so one that adds objects to another's tenants
/// has no other way to know.
pub const CLAIM: &str = "tandem.gitops/claim";

/// One of root's objects.
pub struct Claimable<'a> {
    /// It has a namespace if and only if its kind is namespaced.
    pub id: &'a ObjectId,
    /// Its kind's plural name.
    pub plural: &'a str,
    /// Where the object is declared.
    pub origin: &'a Origin,
}

/// The objects that publish one RootSync's claims. A claim's origin is that of the first object in
/// its namespace.
pub fn claims<'a>(
    sync: &str,
    tenant_namespaces: &TenantNamespaces,
    declared: impl IntoIterator<Item = Claimable<'a>>,
) -> Vec<Manifest> {
    let mut origins = BTreeMap::new();
    let mut claims = Vec::new();
    for Claimable { id, plural, origin } in declared {
        if tenant_namespaces.contains(&id.namespace) {
            origins.entry(id.namespace.as_str()).or_insert(origin);
            claims.push(Claim::new(&id.namespace, &id.group, plural, &id.name));
        }
    }
    let with_origin = |object: Object| Manifest {
        origin: origins[object.namespace()].clone(),
        object,
    };
    publish(sync, claims).into_iter().map(with_origin).collect()
}

/// Whether an object shows that a tenant can reach its namespace.
pub fn gives_tenants_access(object: &Object) -> bool {
    let is_reposync_account = |subject: &Value| {
        let name = subject["name"].as_str().unwrap_or_default();
        subject["kind"] == "ServiceAccount" && name.starts_with(reposync::ACCOUNT_PREFIX)
    };
    let binds_tenants = object.kind() == "RoleBinding"
        && (object.text("/roleRef/name").starts_with(ROLE_PREFIX)
            || object.list("/subjects").iter().any(is_reposync_account));
    AppProject::of(object).is_some()
        || reposync::is_reposync(object)
        || binds_tenants
        || object.annotation(CLAIM) == Some("enabled")
}

/// The namespaces that tenants can reach. It errs on the side of more: a needless claim harms
/// nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TenantNamespaces {
    names: BTreeSet<String>,
    prefixes: BTreeSet<String>,
}

impl TenantNamespaces {
    /// Those that the projects and the tenants' RoleBindings among `objects` give access to.
    pub fn of<'a>(objects: impl Iterator<Item = &'a Object>) -> Self {
        let mut namespaces = Self::default();
        for object in objects.filter(|object| gives_tenants_access(object)) {
            match object.namespace() {
                "" => namespaces.add("default"),
                namespace => namespaces.add(namespace),
            }
            if let Some(project) = AppProject::of(object) {
                let sources = project.source_namespaces.iter().copied().flatten();
                for pattern in project.destination_namespaces().chain(sources) {
                    namespaces.add(pattern);
                }
            }
        }
        namespaces
    }

    /// A glob counts as all that starts with its literal beginning; a negation or a regular
    /// expression has none.
    fn add(&mut self, pattern: &str) {
        match pattern.split_once(['*', '?', '[', '{', '!', '/', '\\']) {
            Some((prefix, _)) => self.prefixes.insert(prefix.into()),
            None => self.names.insert(pattern.into()),
        };
    }

    /// Whether a tenant can reach the namespace.
    pub fn contains(&self, namespace: &str) -> bool {
        !namespace.is_empty()
            && (self.names.contains(namespace)
                || self
                    .prefixes
                    .iter()
                    .any(|prefix| namespace.starts_with(prefix)))
    }
}

#[cfg(test)]
mod tests {
    use tandem_manifest::claims::Claims;

    use super::{
        super::fixture::{expansion, names, tenant},
        *,
    };

    fn published(text: &str) -> Vec<Manifest> {
        let config_maps = ["shop-a", "shop-b", "tools", "argocd"].map(|namespace| {
            format!(
                "---\n{{apiVersion: v1, kind: ConfigMap, metadata: {{name: ca, namespace: \
             {namespace}}}}}\n"
            )
        });
        let expansion = expansion(&format!("{text}\n{}", config_maps.concat()), None).unwrap();
        let ids: Vec<_> = expansion
            .manifests
            .iter()
            .map(|manifest| manifest.object.id())
            .collect();
        let plurals: Vec<_> = ids.iter().map(|id| id.kind.to_lowercase() + "s").collect();
        let declared = (0..ids.len()).map(|index| Claimable {
            id: &ids[index],
            plural: &plurals[index],
            origin: &expansion.manifests[index].origin,
        });
        claims("platform", &expansion.tenant_namespaces, declared)
    }

    #[test]
    fn a_tenant_brings_claims_to_its_namespaces_and_the_tenant_engines() {
        let published = published(&tenant("shop", "namespaces: [shop-a], quota: {pods: 1}"));
        assert_eq!(
            names(&published, "Role"),
            [
                "argocd/tandem:claims:platform:0",
                "shop-a/tandem:claims:platform:0"
            ]
        );
        let claims = Claims::read(published.iter().map(|manifest| &manifest.object));
        assert!(claims.owner("shop-a", "", "configmaps", "ca").is_some());
        assert!(
            claims
                .owner("shop-a", "", "resourcequotas", "tenant")
                .is_some()
        );
        assert!(
            claims
                .owner("argocd", "argoproj.io", "appprojects", "shop")
                .is_some()
        );
    }

    #[test]
    fn hand_written_projects_bindings_and_annotations_bring_claims_too() {
        let project = |pattern: &str| {
            format!(
                "apiVersion: argoproj.io/v1alpha1\nkind: AppProject\n\
                 metadata: {{name: p, namespace: argocd}}\n\
                 spec: {{destinations: [{{namespace: '{pattern}'}}]}}"
            )
        };
        let binding = "apiVersion: rbac.authorization.k8s.io/v1\nkind: RoleBinding\n\
                       metadata: {name: b, namespace: tools}\n\
                       roleRef: {name: 'tandem:tenant-edit'}";
        let annotated = "apiVersion: v1\nkind: Secret\n\
                         metadata: {name: s, namespace: shop-b, \
                         annotations: {tandem.gitops/claim: enabled}}";
        for (text, expected) in [
            ("", ""),
            (&project("shop-a"), "argocd shop-a"),
            (&project("shop-*"), "argocd shop-a shop-b"),
            (&project("!tools"), "argocd shop-a shop-b tools"),
            (binding, "tools"),
            (annotated, "shop-b"),
            (
                "{apiVersion: configsync.gke.io/v1beta1, kind: RepoSync, \
                 metadata: {name: r, namespace: shop-a}}",
                "shop-a",
            ),
        ] {
            let namespaces = names(&published(text), "Role")
                .join(" ")
                .replace("/tandem:claims:platform:0", "");
            assert_eq!(namespaces, expected, "{text}");
        }
    }
}

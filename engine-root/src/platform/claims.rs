//! Decides which of root's objects get claims: those in a namespace that a tenant can reach.

use std::collections::{BTreeMap, BTreeSet};

use tandem_manifest::{
    Manifest, Object, ObjectId, Origin,
    claims::{Claim, publish},
};

use super::tenant::ROLE_PREFIX;

/// Annotation: with the value `enabled`, the object's namespace counts as one that a tenant can
/// reach. A RootSync sees only its own repository, so one that adds objects to another's tenants
/// has no other way to know.
const CLAIM: &str = "tandem.gitops/claim";

/// The objects that publish one RootSync's claims. Each identity comes with its kind's plural name,
/// and has a namespace if and only if its kind is namespaced. A claim's origin is that of the first
/// object in its namespace.
pub fn claims<'a>(
    sync: &str,
    reach: &Reach,
    declared: impl IntoIterator<Item = (&'a ObjectId, &'a str, &'a Origin)>,
) -> Vec<Manifest> {
    let mut origins = BTreeMap::new();
    let mut claims = Vec::new();
    for (id, resource, origin) in declared
        .into_iter()
        .filter(|(id, ..)| reach.covers(&id.namespace))
    {
        origins.entry(id.namespace.as_str()).or_insert(origin);
        claims.push(Claim::new(&id.namespace, &id.group, resource, &id.name));
    }
    let with_origin = |object: Object| Manifest {
        origin: origins[object.namespace()].clone(),
        object,
    };
    publish(sync, claims).into_iter().map(with_origin).collect()
}

/// Whether an object shows that a tenant can reach its namespace.
pub fn widens_reach(object: &Object) -> bool {
    let binds_tenants =
        object.kind() == "RoleBinding" && object.text("/roleRef/name").starts_with(ROLE_PREFIX);
    is_project(object) || binds_tenants || object.annotation(CLAIM) == Some("enabled")
}

fn is_project(object: &Object) -> bool {
    (object.group(), object.kind()) == ("argoproj.io", "AppProject")
}

/// The namespaces that tenants can reach. It errs on the side of more: a needless claim harms
/// nobody.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reach {
    names: BTreeSet<String>,
    prefixes: BTreeSet<String>,
}

impl Reach {
    /// Where the projects and tenants' bindings among `objects` lead.
    pub fn of<'a>(objects: impl Iterator<Item = &'a Object>) -> Self {
        let mut reach = Self::default();
        for object in objects.filter(|object| widens_reach(object)) {
            reach.add(if object.namespace().is_empty() {
                "default"
            } else {
                object.namespace()
            });
            if is_project(object) {
                let destinations = object
                    .list("/spec/destinations")
                    .iter()
                    .map(|entry| &entry["namespace"]);
                let patterns = destinations.chain(object.list("/spec/sourceNamespaces"));
                patterns
                    .filter_map(|pattern| pattern.as_str())
                    .for_each(|pattern| reach.add(pattern));
            }
        }
        reach
    }

    /// A glob stands for all that starts with its literal beginning; a negation or a regular
    /// expression has none.
    fn add(&mut self, pattern: &str) {
        match pattern.split_once(['*', '?', '[', '{', '!', '/', '\\']) {
            Some((prefix, _)) => self.prefixes.insert(prefix.into()),
            None => self.names.insert(pattern.into()),
        };
    }

    pub fn covers(&self, namespace: &str) -> bool {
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
        let describe = |it: &Manifest| {
            (
                it.object.id(),
                it.object.kind().to_lowercase() + "s",
                it.origin.clone(),
            )
        };
        let declared: Vec<_> = expansion.manifests.iter().map(describe).collect();
        claims(
            "platform",
            &expansion.reach,
            declared
                .iter()
                .map(|(id, plural, origin)| (id, plural.as_str(), origin)),
        )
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
                "apiVersion: argoproj.io/v1alpha1\nkind: AppProject\nmetadata: {{name: p, namespace: argocd}}\n\
                 spec: {{destinations: [{{namespace: '{pattern}'}}]}}"
            )
        };
        let binding = "apiVersion: rbac.authorization.k8s.io/v1\nkind: RoleBinding\n\
                       metadata: {name: b, namespace: tools}\nroleRef: {name: 'tandem:tenant-edit'}";
        let annotated = "apiVersion: v1\nkind: Secret\n\
                         metadata: {name: s, namespace: shop-b, annotations: {tandem.gitops/claim: enabled}}";
        for (text, expected) in [
            ("", ""),
            (&project("shop-a"), "argocd shop-a"),
            (&project("shop-*"), "argocd shop-a shop-b"),
            (&project("!tools"), "argocd shop-a shop-b tools"),
            (binding, "tools"),
            (annotated, "shop-b"),
        ] {
            let namespaces = names(&published(text), "Role")
                .join(" ")
                .replace("/tandem:claims:platform:0", "");
            assert_eq!(namespaces, expected, "{text}");
        }
    }
}

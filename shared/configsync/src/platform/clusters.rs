//! Keeps the objects that are meant for this cluster, so that one repository can serve many.

use std::collections::BTreeSet;

use tandem_manifest::{Manifest, Object, Problem, code};

use super::{
    selector::{Selectors, is_hydrated},
    tenant,
};

/// Annotation: a comma-separated list of the clusters that get the object.
const BY_NAME: &str = "configsync.gke.io/cluster-name-selector";
/// Annotation: the ClusterSelector that picks the clusters that get the object.
const BY_LABELS: &str = "configmanagement.gke.io/cluster-selector";

/// Whether an object describes a cluster, or is for some clusters only.
pub fn needs_expansion(object: &Object) -> bool {
    is_cluster(object)
        || object.annotation(BY_NAME).is_some()
        || object.annotation(BY_LABELS).is_some()
}

/// The clusters that a repository tells apart. `None` means any other cluster, and is left out if
/// the repository declares its Clusters.
pub fn cluster_names(manifests: &[Manifest]) -> Vec<Option<String>> {
    let normalize = |name: &str| name.trim().to_ascii_lowercase();
    let mut names = BTreeSet::new();
    let mut declares_clusters = false;
    for Manifest { object, .. } in manifests {
        if is_cluster(object) {
            declares_clusters = true;
            names.insert(normalize(object.name()));
        }
        if let Some(list) = object.annotation(BY_NAME) {
            names.extend(list.split(',').map(normalize));
        }
    }
    names.remove("");
    let mut clusters: Vec<_> = names.into_iter().map(Some).collect();
    if !declares_clusters {
        clusters.push(None);
    }
    clusters
}

/// Whether an object describes a cluster.
pub fn is_cluster(object: &Object) -> bool {
    (object.group(), object.kind()) == ("clusterregistry.k8s.io", "Cluster")
}

/// Drops Clusters, ClusterSelectors, objects for other clusters, and the contents of other
/// clusters' Namespaces, whose names it returns too.
pub fn select(
    mut manifests: Vec<Manifest>,
    name: Option<&str>,
    problems: &mut Vec<Problem>,
) -> (Vec<Manifest>, BTreeSet<String>) {
    let cluster = take_cluster(&mut manifests, name, problems);
    let selectors = Selectors::take("ClusterSelector", &mut manifests, problems);
    let mut selected = Vec::new();
    let mut others = Vec::new();
    for manifest in manifests {
        let object = &manifest.object;
        let is_selected = match (object.annotation(BY_NAME), object.annotation(BY_LABELS)) {
            (None, None) => true,
            (Some(list), None) => name.is_some_and(|name| is_listed(list, name)),
            (None, Some(_)) if selectors.is_empty() && is_hydrated(object) => true,
            (None, Some(selector)) => selectors
                .resolve(selector, &manifest, problems)
                .is_some_and(|selector| selector.matches(cluster.as_ref())),
            (Some(_), Some(_)) => {
                let message = format!("it has both {BY_NAME} and {BY_LABELS}; keep one");
                problems
                    .push(Problem::new(code::UNUSABLE_SELECTOR, message).in_manifest(&manifest));
                false
            }
        };
        if is_selected {
            selected.push(manifest);
        } else {
            others.push(manifest);
        }
    }
    // A Namespace may be declared once for each group of clusters.
    let absent = &declared_namespaces(&others) - &declared_namespaces(&selected);
    selected.retain(|manifest| !absent.contains(manifest.object.namespace()));
    (selected, absent)
}

fn is_listed(list: &str, name: &str) -> bool {
    !name.is_empty()
        && list
            .split(',')
            .any(|entry| entry.trim().eq_ignore_ascii_case(name))
}

/// Moves every Cluster out of `manifests`, and returns the one that describes this cluster.
fn take_cluster(
    manifests: &mut Vec<Manifest>,
    name: Option<&str>,
    problems: &mut Vec<Problem>,
) -> Option<Object> {
    let mut seen = BTreeSet::new();
    let mut this = None;
    for cluster in manifests.extract_if(.., |manifest| is_cluster(&manifest.object)) {
        if !seen.insert(cluster.object.name().to_ascii_lowercase()) {
            let message = "another Cluster has this name; rename or remove one";
            problems.push(Problem::new(code::INVALID_SELECTOR, message).in_manifest(&cluster));
        }
        if name.is_some_and(|name| name.eq_ignore_ascii_case(cluster.object.name())) {
            this = Some(cluster.object);
        }
    }
    this
}

fn declared_namespaces(manifests: &[Manifest]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for Manifest { object, .. } in manifests {
        if object.id().is_namespace() {
            names.insert(object.name().to_owned());
        } else if tenant::is_tenant(object) {
            names.extend(tenant::listed_namespaces(object).map(str::to_owned));
        }
    }
    names.remove("");
    names
}

#[cfg(test)]
mod tests {
    use super::{
        super::fixture::{expanded, names, refusal},
        *,
    };

    fn object(kind: &str, metadata: &str, annotations: &str) -> String {
        format!(
            "---\n{{apiVersion: v1, kind: {kind}, metadata: {{{metadata}, annotations: \
             {{{annotations}}}}}}}\n"
        )
    }

    #[test]
    fn a_list_of_names_ignores_case_and_spaces_and_never_matches_an_unnamed_cluster() {
        let text = object("ConfigMap", "name: a", &format!("{BY_NAME}: 'east, West,'"));
        for (cluster, kept) in [
            (Some("west"), 1),
            (Some("east"), 1),
            (Some("eas"), 0),
            (Some(""), 0),
            (None, 0),
        ] {
            assert_eq!(expanded(&text, cluster).len(), kept, "{cluster:?}");
        }
    }

    #[test]
    fn a_cluster_selector_matches_the_labels_of_the_declared_cluster_and_neither_is_applied() {
        let text = object("ConfigMap", "name: a", &format!("{BY_LABELS}: prod"))
            + "---
apiVersion: clusterregistry.k8s.io/v1alpha1
kind: Cluster
metadata: {name: east, labels: {env: prod}}
---
apiVersion: clusterregistry.k8s.io/v1alpha1
kind: Cluster
metadata: {name: lab, labels: {env: dev}}
---
apiVersion: configmanagement.gke.io/v1
kind: ClusterSelector
metadata: {name: prod}
spec: {selector: {matchLabels: {env: prod}}}
";
        for (cluster, kept) in [
            (Some("east"), 1),
            (Some("lab"), 0),
            (Some("new"), 0),
            (None, 0),
        ] {
            assert_eq!(expanded(&text, cluster).len(), kept, "{cluster:?}");
        }
    }

    #[test]
    fn another_clusters_namespace_or_tenant_takes_its_contents_with_it() {
        let only = |cluster: &str| format!("{BY_NAME}: {cluster}");
        let text = object("Namespace", "name: shop", &only("east"))
            + &object("Namespace", "name: shop", &only("west"))
            + &object("ConfigMap", "name: a, namespace: shop", "")
            + &object("ConfigMap", "name: b, namespace: team", "")
            + &format!(
                "---\napiVersion: tandem.gitops/v1alpha1\nkind: Tenant\n\
                 metadata: {{name: team, annotations: {{{}}}}}\nspec: {{namespaces: [team]}}\n",
                only("east")
            );
        assert_eq!(
            names(&expanded(&text, Some("east")), "ConfigMap"),
            ["shop/a", "team/b"]
        );
        assert_eq!(
            names(&expanded(&text, Some("west")), "ConfigMap"),
            ["shop/a"]
        );
        assert_eq!(expanded(&text, Some("lab")), []);
    }

    #[test]
    fn what_nomos_hydrate_selected_is_kept_unless_the_repository_has_selectors() {
        let annotations = format!("{BY_LABELS}: prod, configmanagement.gke.io/source-path: a.yaml");
        let hydrated = object("ConfigMap", "name: a", &annotations);
        assert_eq!(expanded(&hydrated, None).len(), 1);
        let selector = "---
apiVersion: configmanagement.gke.io/v1
kind: ClusterSelector
metadata: {name: prod}
spec: {selector: {matchLabels: {env: prod}}}
";
        assert_eq!(expanded(&(hydrated + selector), None), []);
    }

    #[test]
    fn a_misspelt_selector_is_an_error_and_never_a_deletion() {
        let problem = refusal(&object(
            "ConfigMap",
            "name: a",
            &format!("{BY_LABELS}: prdo"),
        ));
        assert!(
            problem
                .message
                .contains("no ClusterSelector is named \"prdo\""),
            "{problem}"
        );
        let problem = refusal(&object(
            "ConfigMap",
            "name: a",
            &format!("{BY_LABELS}: a, {BY_NAME}: b"),
        ));
        assert!(problem.message.contains("keep one"), "{problem}");
    }
}

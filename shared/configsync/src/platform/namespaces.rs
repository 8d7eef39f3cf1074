//! Copies an object into each declared Namespace that its NamespaceSelector matches.

use tandem_manifest::{Manifest, Object, Problem, code};

use super::selector::{Selectors, is_hydrated};

/// Annotation: the NamespaceSelector that picks the Namespaces that get a copy of the object.
pub const BY_LABELS: &str = "configmanagement.gke.io/namespace-selector";
/// The label that the API server gives each Namespace, with its name.
pub const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// Whether an object can be selected, or names a selector.
pub fn needs_expansion(object: &Object) -> bool {
    (object.group(), object.kind()) == ("", "Namespace") || object.annotation(BY_LABELS).is_some()
}

/// Drops NamespaceSelectors, and replaces each object that names one with its copies.
pub fn copy_to_selected(
    mut manifests: Vec<Manifest>,
    problems: &mut Vec<Problem>,
) -> Vec<Manifest> {
    let selectors = Selectors::take("NamespaceSelector", &mut manifests, problems);
    let objects = manifests.iter().map(|manifest| &manifest.object);
    let namespaces: Vec<Object> = objects
        .filter(|object| object.id().is_namespace())
        .map(as_stored)
        .collect();
    let mut expanded = Vec::with_capacity(manifests.len());
    for manifest in manifests {
        let Some(name) = manifest.object.annotation(BY_LABELS) else {
            expanded.push(manifest);
            continue;
        };
        let has_namespace = !manifest.object.namespace().is_empty();
        if has_namespace && is_hydrated(&manifest.object) {
            expanded.push(manifest);
        } else if has_namespace || manifest.object.id().is_namespace() {
            let message = format!(
                "{BY_LABELS} is for namespaced objects without metadata.namespace; remove one"
            );
            problems.push(Problem::new(code::UNUSABLE_SELECTOR, message).in_manifest(&manifest));
        } else if let Some(selector) = selectors.resolve(name, &manifest, problems) {
            for namespace in &namespaces {
                if selector.matches(Some(namespace)) {
                    let mut copy = manifest.clone();
                    copy.object.set_namespace(namespace.name());
                    expanded.push(copy);
                }
            }
        }
    }
    expanded
}

/// Adds the label that the API server adds, which is the usual way to select a Namespace by name.
fn as_stored(namespace: &Object) -> Object {
    let mut stored = namespace.clone();
    stored.set_label(NAME_LABEL, namespace.name());
    stored
}

#[cfg(test)]
mod tests {
    use super::{
        super::fixture::{expanded, names, refusal, tenant},
        *,
    };

    fn repository(expression: &str, metadata: &str) -> String {
        tenant("team", "namespaces: [team-a, team-b]")
            + &format!(
                "---
{{apiVersion: v1, kind: Namespace, metadata: {{name: tools}}}}
---
apiVersion: configmanagement.gke.io/v1
kind: NamespaceSelector
metadata: {{name: some}}
spec: {{selector: {{matchExpressions: [{{{expression}}}]}}}}
---
{{apiVersion: v1, kind: ConfigMap, metadata: {{{metadata}, annotations: {{{BY_LABELS}: some}}}}}}
"
            )
    }

    #[test]
    fn an_object_is_copied_into_each_matching_namespace_tenants_included() {
        for (expression, copies) in [
            (
                "key: tandem.gitops/tenant, operator: Exists",
                vec!["team-a/ca", "team-b/ca"],
            ),
            (
                "key: kubernetes.io/metadata.name, operator: In, values: [tools]",
                vec!["tools/ca"],
            ),
            ("key: absent, operator: Exists", vec![]),
        ] {
            let manifests = expanded(&repository(expression, "name: ca"), None);
            assert_eq!(names(&manifests, "ConfigMap"), copies);
            assert!(names(&manifests, "NamespaceSelector").is_empty());
        }
    }

    #[test]
    fn a_copy_that_nomos_hydrate_made_stays_in_its_namespace() {
        let text = format!(
            "{{apiVersion: v1, kind: ConfigMap, metadata: {{name: ca, namespace: tools, \
             annotations: {{{BY_LABELS}: some, configmanagement.gke.io/source-path: ca.yaml}}}}}}"
        );
        assert_eq!(names(&expanded(&text, None), "ConfigMap"), ["tools/ca"]);
    }

    #[test]
    fn an_object_cannot_have_both_a_namespace_and_a_selector() {
        let problem = refusal(&repository(
            "key: a, operator: Exists",
            "name: ca, namespace: tools",
        ));
        assert_eq!(problem.code, code::UNUSABLE_SELECTOR);
    }
}

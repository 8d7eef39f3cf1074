use tandem_manifest::{Origin, read};

use super::*;
use crate::platform::{
    expand,
    fixture::{names, refusal},
};

const REPO: &str = "system: Repo repo";

/// One object for each line `FOLDER: KIND NAME[; MORE METADATA[; MORE FIELDS]]`.
fn manifests(lines: &str) -> Vec<Manifest> {
    let mut manifests = Vec::new();
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let line = line
            .replace("$NS", "configmanagement.gke.io/namespace-selector")
            .replace("$ONLY", "configsync.gke.io/cluster-name-selector");
        let (folder, rest) = line.split_once(": ").unwrap();
        let mut parts = rest.split(';');
        let (kind, name) = parts.next().unwrap().split_once(' ').unwrap();
        let metadata = parts.next().unwrap_or_default();
        let fields = parts.next().unwrap_or_default();
        let version = match kind {
            "Namespace" | "ConfigMap" | "PersistentVolume" => "v1",
            _ => "configmanagement.gke.io/v1",
        };
        let text = format!(
            "{{apiVersion: {version}, kind: {kind}, metadata: {{name: {name}, {metadata}}}, \
             {fields}}}"
        );
        let file = format!("top/{folder}/{name}.yaml");
        manifests.extend(read::file(&file, text.as_bytes()).unwrap());
    }
    manifests
}

fn convert(lines: &str) -> Result<Vec<Manifest>, Vec<Problem>> {
    let hierarchy = Hierarchy::new("top", manifests(lines))?;
    let conversion = hierarchy.convert();
    let mut converted = conversion.manifests;
    converted.extend(conversion.selectors.into_iter().map(|object| Manifest {
        object,
        origin: Origin::new("added.yaml", 1),
    }));
    hierarchy.check_same_objects(&converted)?;
    Ok(converted)
}

fn config_maps(converted: &[Manifest], cluster: Option<&str>) -> String {
    let mut names = names(
        &expand(converted.to_vec(), cluster).unwrap().manifests,
        "ConfigMap",
    );
    names.sort();
    names.join(" ")
}

#[test]
fn a_hierarchy_is_refused_with_how_to_convert_it() {
    let problem =
        refusal("{apiVersion: configmanagement.gke.io/v1, kind: Repo, metadata: {name: repo}}");
    assert_eq!(problem.code, code::HIERARCHY_FORMAT);
    assert!(problem.message.contains("engine-root convert"), "{problem}");
}

#[test]
fn an_object_reaches_the_selected_namespaces_below_its_folder_and_no_later_one() {
    let mut converted = convert(&format!(
        "{REPO}
        namespaces: ConfigMap all
        namespaces: NamespaceSelector namespaces-eng;; spec: {{selector: {{matchLabels: {{env: prod}}}}}}
        namespaces: NamespaceSelector rest;; spec: {{selector: {{matchExpressions: [{{key: env, operator: DoesNotExist}}]}}}}
        namespaces: ConfigMap rest; annotations: {{$NS: rest}}
        namespaces/eng: ConfigMap eng
        namespaces/eng: ConfigMap prod; annotations: {{$NS: namespaces-eng}}
        namespaces/eng/a: Namespace a; labels: {{env: prod}}
        namespaces/eng/a: ConfigMap own
        namespaces/eng/a: ConfigMap never; namespace: a, annotations: {{$NS: rest}}
        namespaces/eng/b: Namespace b
        namespaces/engine/c: Namespace c; labels: {{env: prod}}
        namespaces/empty: ConfigMap tool; annotations: {{config.kubernetes.io/local-config: 'true'}}"
    ))
    .unwrap();
    converted.extend(manifests("later: Namespace argocd"));
    assert_eq!(
        config_maps(&converted, None),
        "a/all a/eng a/own a/prod b/all b/eng b/rest c/all"
    );
}

#[test]
fn each_cluster_inherits_from_the_folder_that_declares_its_namespace() {
    let converted = convert(&format!(
        "{REPO}
        namespaces/east: ConfigMap east
        namespaces/east/shop: Namespace shop; annotations: {{$ONLY: east}}
        namespaces/east/tools: Namespace tools
        namespaces/east/lab: Namespace lab; annotations: {{$ONLY: west}}
        namespaces/east/lab: ConfigMap own
        namespaces/west/shop: Namespace shop; annotations: {{$ONLY: west}}"
    ))
    .unwrap();
    for (cluster, expected) in [
        (Some("east"), "shop/east tools/east"),
        (Some("west"), "lab/east lab/own tools/east"),
        (None, "tools/east"),
    ] {
        assert_eq!(config_maps(&converted, cluster), expected, "{cluster:?}");
    }
}

#[test]
fn what_has_no_one_meaning_is_refused_with_its_cause() {
    for (lines, cause) in [
        ("system: ConfigMap x", "only a Repo"),
        ("cluster: Repo x", "belongs in system/"),
        ("cluster: ConfigMap x", "belongs in namespaces/"),
        ("clusterregistry: PersistentVolume x", "only Clusters"),
        ("namespaces/a: PersistentVolume x", "belongs in cluster/"),
        ("namespaces/b: Namespace x", "of its own name"),
        ("namespaces/a/b: ConfigMap x", "may have no subfolder"),
        ("namespaces/a: ConfigMap x; namespace: b", "metadata.namespace"),
        ("namespaces: ConfigMap x; namespace: a", "metadata.namespace"),
        ("namespaces/b: ConfigMap x", "no Namespace is declared"),
        ("namespaces: ConfigMap x; annotations: {$NS: s}", "no NamespaceSelector is named"),
        ("namespaces: ConfigMap x\nnamespaces/a: ConfigMap x", "also declared at"),
        (
            "namespaces: NamespaceSelector s;; spec: {mode: dynamic, selector: {matchLabels: {a: b}}}",
            "spec.mode: dynamic",
        ),
        (
            "system: HierarchyConfig c;; spec: {resources: [{kinds: [ConfigMap], hierarchyMode: none}]}
             namespaces: ConfigMap x",
            "forbids inheriting",
        ),
        (
            "system: HierarchyConfig c;; spec: {resources: [{hierarchyMode: other}]}",
            "spec.resources[0].hierarchyMode",
        ),
        // In a hierarchy, a selector does not see the label that the API server adds.
        (
            "namespaces: NamespaceSelector s;; spec: {selector: {matchLabels: {kubernetes.io/metadata.name: a}}}
             namespaces: ConfigMap x; annotations: {$NS: s}",
            "would differ after the conversion",
        ),
    ] {
        let problems = convert(&format!("{REPO}\nnamespaces/a: Namespace a\n{lines}")).unwrap_err();
        assert!(
            problems.len() == 1 && problems[0].message.contains(cause),
            "{lines}: {problems:#?}"
        );
    }
    let problems = convert("namespaces/a: Namespace a").unwrap_err();
    assert!(problems[0].message.contains("not a hierarchy"));
}

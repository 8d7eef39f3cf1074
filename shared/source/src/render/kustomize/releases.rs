//! Finds which objects in Kustomize's output belong to one release of a chart that has hooks.
//!
//! Kustomize tells which kustomization's `helmCharts` made an object. Within one kustomization,
//! only the charts' own labels tell the releases apart.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value, json};
use tandem_manifest::{Manifest, Object, yaml};

/// Annotation: the release that an object or a hook belongs to. Only in a release does
/// `helm.sh/hook` make a RootSync's object a hook.
pub const RELEASE: &str = "tandem.gitops/release";
const HOOK: &str = "helm.sh/hook";
const ORIGIN: &str = "config.kubernetes.io/origin";
const ORIGIN_OPTION: &str = "originAnnotations";

/// Has a kustomization annotate its output with where it came from. Returns whether it did not
/// already.
pub(super) fn request_origins(kustomization: &mut Map<String, Value>) -> bool {
    let options = kustomization.entry("buildMetadata").or_insert(Value::Null);
    if options.is_null() {
        *options = json!([]);
    }
    match options.as_array_mut() {
        Some(options) if !options.contains(&ORIGIN_OPTION.into()) => {
            options.push(ORIGIN_OPTION.into());
            true
        }
        _ => false,
    }
}

/// Sets [`RELEASE`] on the objects of the charts that have hooks.
pub(in crate::render) fn mark(manifests: &mut [Manifest]) {
    let mut by_kustomization = BTreeMap::<String, Vec<&mut Object>>::new();
    for Manifest { object, .. } in manifests {
        if let Some(file) = kustomization_of_chart(object) {
            by_kustomization.entry(file).or_default().push(object);
        }
    }
    let mut files_by_name = BTreeMap::<String, BTreeSet<String>>::new();
    let mut members = Vec::new();
    for (file, objects) in by_kustomization {
        for (name, object) in releases_of(&file, objects) {
            let files = files_by_name.entry(name.clone()).or_default();
            files.insert(file.clone());
            members.push((name, file.clone(), object));
        }
    }
    for (name, file, object) in members {
        if files_by_name[&name].len() > 1 {
            object.set_annotation(RELEASE, &format!("{name} in {file}"));
        } else {
            object.set_annotation(RELEASE, &name);
        }
    }
}

/// Removes the annotations that [`request_origins`] has caused.
pub(in crate::render) fn remove_origins(manifests: &mut [Manifest]) {
    for Manifest { object, .. } in manifests {
        let metadata = object.metadata_mut();
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.remove(ORIGIN);
            if annotations.is_empty() {
                metadata.remove("annotations");
            }
        }
    }
}

fn kustomization_of_chart(object: &Object) -> Option<String> {
    let origin = Object(yaml::parse(ORIGIN, object.annotation(ORIGIN)?.as_bytes()).ok()?);
    let is_chart = origin.text("/configuredBy/kind") == "HelmChartInflationGenerator";
    is_chart.then(|| origin.text("/configuredIn").to_owned())
}

/// The release that a chart's own labels name.
pub fn release_label(object: &Object) -> Option<String> {
    let label = object.label("app.kubernetes.io/instance");
    label.or_else(|| object.label("release")).map(String::from)
}

/// One kustomization's objects that are in a release, each with its name. Unless the labels say
/// which of several releases each hook is for, all count as one.
fn releases_of<'a>(file: &str, objects: Vec<&'a mut Object>) -> Vec<(String, &'a mut Object)> {
    let hooks = objects
        .iter()
        .filter(|object| object.annotation(HOOK).is_some());
    let labels_of_hooks: BTreeSet<_> = hooks.map(|hook| release_label(hook)).collect();
    if labels_of_hooks.is_empty() {
        return Vec::new();
    }
    let labels: BTreeSet<_> = objects
        .iter()
        .filter_map(|object| release_label(object))
        .collect();
    let mut members = Vec::new();
    for object in objects {
        let name = if labels.len() == 1 {
            labels.first().cloned()
        } else if labels_of_hooks.contains(&None) {
            Some(file.to_owned())
        } else {
            release_label(object).filter(|name| labels_of_hooks.contains(&Some(name.clone())))
        };
        if let Some(name) = name {
            members.push((name, object));
        }
    }
    members
}

#[cfg(test)]
mod tests {
    use tandem_manifest::Origin;

    use super::*;

    /// Each word is `hook`, `hook2`, `object` or `file`, and then perhaps `=` and its label.
    fn releases(objects: &str) -> Vec<String> {
        let manifest = |word: &str| {
            let mut object = Object(json!({}));
            let origin = if word.starts_with("file") {
                "path: a.yaml"
            } else if word.starts_with("hook2") {
                "{configuredIn: 2.yaml, configuredBy: {kind: HelmChartInflationGenerator}}"
            } else {
                "{configuredIn: k.yaml, configuredBy: {kind: HelmChartInflationGenerator}}"
            };
            object.set_annotation(ORIGIN, origin);
            if word.starts_with("hook") {
                object.set_annotation(HOOK, "pre-install");
            }
            if let Some((_, label)) = word.split_once('=') {
                object.set_label("release", label);
            }
            let origin = Origin::default();
            Manifest { object, origin }
        };
        let mut manifests: Vec<_> = objects.split(' ').map(manifest).collect();
        mark(&mut manifests);
        let release =
            |manifest: &Manifest| manifest.object.annotation(RELEASE).unwrap_or("-").into();
        manifests.iter().map(release).collect()
    }

    #[test]
    fn a_release_is_a_chart_with_hooks_or_else_all_charts_of_its_kustomization() {
        for (objects, expected) in [
            ("object=a file=a", "- -"),
            ("hook object=a object file=a", "a a a -"),
            ("hook=a hook2=a", "a in k.yaml a in 2.yaml"),
            ("hook object file", "k.yaml k.yaml -"),
            ("hook=a hook=b object=a object=c object", "a b a - -"),
            ("hook=a hook object=b", "k.yaml k.yaml k.yaml"),
        ] {
            assert_eq!(releases(objects).join(" "), expected, "{objects}");
        }
    }
}

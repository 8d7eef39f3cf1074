//! The files from which a kustomization is built.

use std::sync::Arc;

use serde_json::Value;
use tandem_manifest::yaml::Document;

pub const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const PATCHES: [&str; 2] = ["patches", "patchesStrategicMerge"];
const LISTS: [&str; 5] = [
    "patches",
    "patchesStrategicMerge",
    "components",
    "resources",
    "bases",
];

/// The kustomization in `folder`, then the files that it lists, those that override first. Empty
/// if there is none.
pub fn files(folder: &str, parse: &mut dyn FnMut(&str) -> Arc<[Document]>) -> Vec<String> {
    let mut found = Vec::new();
    gather(folder, parse, &mut found);
    found
}

/// The patches among [`files`], in the same order.
pub fn patches(folder: &str, parse: &mut dyn FnMut(&str) -> Arc<[Document]>) -> Vec<String> {
    let mut found = Vec::new();
    for file in files(folder, parse) {
        let (folder, name) = file.rsplit_once('/').unwrap_or(("", &file));
        if NAMES.contains(&name)
            && let Some(kustomization) = parse(&file).first()
        {
            found.extend(listed_paths(&kustomization.value, folder, &PATCHES));
        }
    }
    found
}

/// Adds the files to `found`, and returns whether `folder` holds a kustomization.
fn gather(
    folder: &str,
    parse: &mut dyn FnMut(&str) -> Arc<[Document]>,
    found: &mut Vec<String>,
) -> bool {
    for path in NAMES.iter().filter_map(|name| join(folder, name)) {
        let documents = parse(&path);
        let Some(kustomization) = documents.first() else {
            continue;
        };
        if !found.contains(&path) {
            found.push(path);
            for path in listed_paths(&kustomization.value, folder, &LISTS) {
                let is_kustomization = gather(&path, parse, found);
                if !is_kustomization {
                    found.push(path);
                }
            }
        }
        return true;
    }
    false
}

fn listed_paths(kustomization: &Value, folder: &str, lists: &[&str]) -> Vec<String> {
    lists
        .iter()
        .filter_map(|list| kustomization[list].as_array())
        .flatten()
        .filter_map(|entry| entry.as_str().or(entry["path"].as_str()))
        .filter_map(|path| join(folder, path))
        .collect()
}

/// `None` if the path leaves the repository.
pub fn join(folder: &str, path: &str) -> Option<String> {
    let mut steps = Vec::new();
    for step in folder.split('/').chain(path.split('/')) {
        match step {
            "" | "." => {}
            ".." => {
                steps.pop()?;
            }
            step => steps.push(step),
        }
    }
    Some(steps.join("/"))
}

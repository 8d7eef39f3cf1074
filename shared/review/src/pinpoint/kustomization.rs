//! The files from which a kustomization is built.

use std::sync::Arc;

use serde_json::Value;
use tandem_manifest::yaml::Document;

pub const NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];
const LISTS: [&str; 5] = [
    "patches",
    "patchesStrategicMerge",
    "components",
    "resources",
    "bases",
];

/// The kustomization in `folder`, then the files that it draws on, those that override first. Empty
/// if there is none.
pub fn files(folder: &str, parse: &mut dyn FnMut(&str) -> Arc<[Document]>) -> Vec<String> {
    let mut found = Vec::new();
    gather(folder, parse, &mut found);
    found
}

/// Tells whether `folder` holds a kustomization.
fn gather(
    folder: &str,
    parse: &mut dyn FnMut(&str) -> Arc<[Document]>,
    found: &mut Vec<String>,
) -> bool {
    let mut paths = NAMES.iter().filter_map(|name| join(folder, name));
    let Some((documents, path)) =
        paths.find_map(|path| Some((Some(parse(&path)).filter(|it| !it.is_empty())?, path)))
    else {
        return false;
    };
    if !found.contains(&path) {
        found.push(path);
        let entries = LISTS
            .iter()
            .filter_map(|list| documents[0].value[list].as_array())
            .flatten();
        let named = entries
            .filter_map(|entry| entry.as_str().or(entry.get("path").and_then(Value::as_str)));
        for path in named.filter_map(|path| join(folder, path)) {
            if !gather(&path, parse, found) {
                found.push(path);
            }
        }
    }
    true
}

/// `None` if the path leaves the repository.
pub fn join(folder: &str, path: &str) -> Option<String> {
    let mut steps = Vec::new();
    for step in folder.split('/').chain(path.split('/')) {
        match step {
            "" | "." => {}
            ".." => drop(steps.pop()?),
            step => steps.push(step),
        }
    }
    Some(steps.join("/"))
}

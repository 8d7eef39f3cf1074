//! Manifests that are beside a kustomization, and that it does not list.

use std::{collections::BTreeSet, sync::Arc};

use serde_json::Value;
use tandem_manifest::{Object, Origin, Problem, code, yaml};
use tandem_source::{Entry, EntryKind, Tree, render::Paths};

use crate::{
    is_waived,
    pinpoint::kustomization::{NAMES, join},
};

const EXTENSIONS: [&str; 3] = [".yaml", ".yml", ".json"];
const LOCAL_CONFIG: &str = "config.kubernetes.io/local-config";
/// The fields whose files configure plugins, and may name more files.
const PLUGINS: [&str; 3] = ["generators", "transformers", "validators"];

/// A warning for each file of manifests that the kustomization in `folder` leaves out, and for each
/// kustomization below it that it leaves out. `synced` are the folders that something else reads.
/// This call blocks.
pub fn unlisted(tree: Arc<dyn Tree>, folder: &str, synced: &[String]) -> Vec<Problem> {
    let files = Files {
        paths: Paths::new(tree.clone()),
        tree,
    };
    let mut used = Used::default();
    files.follow(folder, &mut used);
    used.paths.extend(synced.iter().cloned());

    let mut problems = Vec::new();
    for built in &used.kustomizations {
        let is_base = !is_within(built, folder);
        let mut found = Vec::new();
        files.find_unlisted(built, &used, &mut found);
        if is_base && !found.is_empty() {
            // A base may hold files and overlays for other clusters.
            let mut used_anywhere = Used::default();
            files.follow_all("", &mut used_anywhere);
            found.retain(|(path, _)| !used_anywhere.paths.contains(path));
        }
        problems.extend(found.into_iter().map(|(_, problem)| problem));
    }
    problems
}

fn is_within(path: &str, folder: &str) -> bool {
    let rest = path.strip_prefix(folder);
    folder.is_empty() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// What some kustomizations name.
#[derive(Default)]
struct Used {
    /// Files and folders.
    paths: BTreeSet<String>,
    /// The folders of the kustomizations themselves.
    kustomizations: BTreeSet<String>,
}

struct Files {
    tree: Arc<dyn Tree>,
    /// Limits how much is listed.
    paths: Arc<Paths>,
}

impl Files {
    /// The entries that are not hidden, each with its path.
    fn entries(&self, folder: &str) -> Vec<(String, Entry)> {
        let entries = self.paths.entries(folder).unwrap_or_default();
        entries
            .iter()
            .filter(|entry| !entry.name.starts_with('.'))
            .filter_map(|entry| Some((join(folder, &entry.name)?, entry.clone())))
            .collect()
    }

    fn documents(&self, path: &str) -> Vec<yaml::Document> {
        let bytes = self.tree.read(path).unwrap_or_default();
        yaml::documents(path, &bytes).unwrap_or_default()
    }

    /// The path and content of a folder's kustomization.
    fn kustomization(&self, folder: &str) -> Option<(String, Value)> {
        NAMES.iter().find_map(|name| {
            let path = join(folder, name)?;
            let content = self.paths.document("", &path).ok()??;
            Some((path, content))
        })
    }

    /// Adds what the kustomization in `folder` names, if there is one. Any of its texts may be a
    /// path, so that no field is missed.
    fn follow(&self, folder: &str, used: &mut Used) {
        let Some((_, kustomization)) = self.kustomization(folder) else {
            return;
        };
        if !used.kustomizations.insert(folder.into()) {
            return;
        }
        used.paths.insert(folder.into());
        let mut named = paths_in(&kustomization, folder);
        for field in PLUGINS {
            for plugin in paths_in(&kustomization[field], folder) {
                for document in self.documents(&plugin) {
                    named.extend(paths_in(&document.value, folder));
                }
            }
        }
        for field in ["resources", "bases", "components"]
            .into_iter()
            .chain(PLUGINS)
        {
            for path in paths_in(&kustomization[field], folder) {
                self.follow(&self.link_target(&path).unwrap_or(path), used);
            }
        }
        for path in named {
            used.paths.extend(self.link_target(&path));
            // A text such as a namespace's name may happen to be a folder's too.
            if EXTENSIONS.iter().any(|end| path.ends_with(end)) {
                used.paths.insert(path);
            }
        }
    }

    fn link_target(&self, path: &str) -> Option<String> {
        let parent = path.rsplit_once('/').map_or("", |(parent, _)| parent);
        let entries = self.paths.entries(parent).ok()?;
        let name = path.rsplit('/').next()?;
        let index = entries.binary_search_by(|entry| entry.name.as_str().cmp(name));
        if entries[index.ok()?].kind != EntryKind::Link {
            return None;
        }
        join(parent, str::from_utf8(&self.tree.read(path).ok()?).ok()?)
    }

    /// Follows every kustomization in and below a folder.
    fn follow_all(&self, folder: &str, used: &mut Used) {
        self.follow(folder, used);
        for (path, entry) in self.entries(folder) {
            if entry.kind == EntryKind::Folder {
                self.follow_all(&path, used);
            }
        }
    }

    /// Adds each unused path in and below a folder, as far as the next kustomization or chart.
    fn find_unlisted(&self, folder: &str, used: &Used, found: &mut Vec<(String, Problem)>) {
        for (path, entry) in self.entries(folder) {
            if used.paths.contains(&path) {
                continue;
            }
            let problem = match entry.kind {
                EntryKind::File => self.unlisted_file(&path),
                EntryKind::Folder => match self.kustomization(&path) {
                    Some((file, content)) => unlisted_kustomization(file, content),
                    None if self.tree.read(&format!("{path}/Chart.yaml")).is_ok() => None,
                    None => {
                        self.find_unlisted(&path, used, found);
                        None
                    }
                },
                EntryKind::Link => None,
            };
            found.extend(problem.map(|problem| (path, problem)));
        }
    }

    fn unlisted_file(&self, path: &str) -> Option<Problem> {
        if !EXTENSIONS.iter().any(|end| path.ends_with(end)) {
            return None;
        }
        self.documents(path).into_iter().find_map(|document| {
            let object = Object(document.value);
            let is_manifest = !object.api_version().is_empty()
                && object.group() != "kustomize.config.k8s.io"
                && !object.kind().is_empty()
                && (!object.name().is_empty() || !object.list("/items").is_empty());
            let message = "no kustomization lists this file, so its objects are not synced; add \
                           it to resources, or delete it";
            let problem = Problem::new(code::UNLISTED_FILE, message)
                .at(Origin::new(path, document.lines.line()));
            (is_manifest && is_wanted(&problem, &object)).then_some(problem)
        })
    }
}

fn unlisted_kustomization(file: String, content: Value) -> Option<Problem> {
    let message = "no kustomization lists this folder, so its objects are not synced; add it to \
                   resources, or delete it";
    let problem = Problem::new(code::UNLISTED_FILE, message).at(Origin::new(file, 1));
    is_wanted(&problem, &Object(content)).then_some(problem)
}

fn is_wanted(problem: &Problem, object: &Object) -> bool {
    object
        .annotation(LOCAL_CONFIG)
        .is_none_or(|it| it == "false")
        && !is_waived(problem, object)
}

/// Each text in a value, read as a path from `folder`. A generator writes `key=path`.
fn paths_in(value: &Value, folder: &str) -> Vec<String> {
    let in_each = |value| paths_in(value, folder);
    match value {
        Value::String(text) => {
            let keyed = text.split_once('=').map(|(_, path)| path);
            let written = [text.as_str()].into_iter().chain(keyed);
            written.filter_map(|path| join(folder, path)).collect()
        }
        Value::Array(items) => items.iter().flat_map(in_each).collect(),
        Value::Object(fields) => fields.values().flat_map(in_each).collect(),
        _ => Vec::new(),
    }
}

//! The `git` generator: an element for each matching folder, or for each map in the matching files.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tandem_manifest::Problem;
use tandem_source::{EntryKind, render::Paths};

use super::{
    bad_element,
    elements::{Element, Elements, Run},
    glob::Glob,
};
use crate::{
    generator::{Git, PathPattern},
    template::{can_flatten, flatten, normalize},
};

impl Run<'_> {
    pub fn git(&mut self, git: &Git) -> Elements {
        let paths = Paths::new(
            self.inputs
                .tree(&git.repo_url, &git.revision)
                .map_err(text)?,
        );
        let mut elements = Vec::new();
        for folder in self.matching(&git.directories, Glob::for_folders, |glob| {
            folders(&paths, glob)
        })? {
            let mut parameters = json!({});
            self.locate(&mut parameters, &git.path_param_prefix, &folder, None);
            self.add(&mut elements, format!("folder {folder}"), parameters)?;
        }
        let read = if self.has_new_globbing {
            Glob::for_files_with_new_globbing
        } else {
            Glob::for_files
        };
        for file in self.matching(&git.files, read, |glob| files(&paths, glob))? {
            match paths.document("", &file) {
                Ok(Some(content)) => self.file(&mut elements, git, &file, content)?,
                Ok(None) => self.bad.push(bad_element(
                    &format!("file {file}"),
                    "it is a link to no file; mend it",
                )),
                Err(problem) => self.bad.push(bad_element(&format!("file {file}"), problem)),
            }
            self.renderer.has_room()?;
        }
        Ok(elements)
    }

    /// What some pattern includes and none excludes.
    fn matching(
        &self,
        patterns: &[PathPattern],
        read: fn(&str) -> Result<Glob, String>,
        find: impl Fn(&Glob) -> Found,
    ) -> Result<BTreeSet<String>, String> {
        let mut included = BTreeSet::new();
        let mut excluded = BTreeSet::new();
        for PathPattern { path, exclude } in patterns {
            let glob = read(path).map_err(|fault| format!("the path {path:?} {fault}"))?;
            if *exclude {
                &mut excluded
            } else {
                &mut included
            }
            .extend(find(&glob)?);
            self.renderer.has_room()?;
        }
        Ok(&included - &excluded)
    }

    fn file(
        &mut self,
        elements: &mut Vec<Element>,
        git: &Git,
        file: &str,
        content: Value,
    ) -> Result<(), String> {
        let (folder, name) = file.rsplit_once('/').unwrap_or((".", file));
        let items = match content {
            Value::Array(items) => items
                .into_iter()
                .zip(0..)
                .map(|(item, n)| (format!("file {file}[{n}]"), item))
                .collect(),
            Value::Null => vec![(format!("file {file}"), json!({}))],
            one => vec![(format!("file {file}"), one)],
        };
        for (source, mut parameters) in items {
            self.locate(&mut parameters, &git.path_param_prefix, folder, Some(name));
            self.add(elements, source, parameters)?;
        }
        Ok(())
    }

    /// Sets the `path` parameters, in place of any that a file has given itself.
    fn locate(&self, parameters: &mut Value, prefix: &str, folder: &str, file: Option<&str>) {
        let Value::Object(parameters) = parameters else {
            return;
        };
        let base = folder.rsplit('/').next().unwrap_or(folder);
        let mut names = vec![
            ("basename", base.into()),
            ("basenameNormalized", normalize(base)),
        ];
        names.extend(file.into_iter().flat_map(|file| {
            [
                ("filename", file.into()),
                ("filenameNormalized", normalize(file)),
            ]
        }));
        if self.renderer.is_flat() {
            let path = if prefix.is_empty() {
                "path".into()
            } else {
                format!("{prefix}.path")
            };
            // Flattened first, so that no nested key of the file lands on one of these. Too large a
            // map is refused later.
            if can_flatten(parameters) {
                *parameters = flatten(parameters)
                    .into_iter()
                    .map(|(key, text)| (key, text.into()))
                    .collect();
            }
            parameters.retain(|key, _| !key.starts_with(&format!("{path}[")));
            parameters.extend(
                names
                    .into_iter()
                    .map(|(key, name)| (format!("{path}.{key}"), name.into())),
            );
            parameters.extend(
                folder
                    .split('/')
                    .zip(0..)
                    .map(|(part, n)| (format!("{path}[{n}]"), part.into())),
            );
            parameters.insert(path, folder.into());
        } else {
            let mut path = Value::from_iter(names);
            (path["path"], path["segments"]) = (folder.into(), folder.split('/').collect());
            match prefix {
                "" => parameters.insert("path".into(), path),
                prefix => parameters.insert(prefix.into(), json!({"path": path})),
            };
        }
    }
}

type Found = Result<Vec<String>, String>;

fn text(problem: Problem) -> String {
    problem.to_string()
}

fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() {
        name.into()
    } else {
        format!("{folder}/{name}")
    }
}

/// Hidden folders never match.
fn folders(paths: &Paths, glob: &Glob) -> Found {
    let mut found = Vec::new();
    let mut waiting = vec![String::new()];
    while let Some(folder) = waiting.pop() {
        let entries = paths.entries(&folder).map_err(text)?;
        for entry in entries
            .iter()
            .filter(|entry| entry.kind == EntryKind::Folder && !entry.name.starts_with('.'))
        {
            let path = join(&folder, &entry.name);
            if glob.matches(&path) {
                found.push(path.clone());
            }
            if glob.reaches_into(&path) {
                waiting.push(path);
            }
        }
    }
    Ok(found)
}

fn files(paths: &Paths, glob: &Glob) -> Found {
    let mut found = Vec::new();
    let mut waiting = vec![String::new()];
    while let Some(folder) = waiting.pop() {
        for entry in paths.entries(&folder).map_err(text)?.iter() {
            let path = join(&folder, &entry.name);
            if entry.kind != EntryKind::Folder {
                found.extend(glob.matches(&path).then_some(path));
            } else if entry.name != ".git" && glob.reaches_into(&path) {
                waiting.push(path);
            }
        }
    }
    Ok(found)
}

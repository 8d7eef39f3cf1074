//! The `git` generator: an element for each matching folder, or for each map in the matching files.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tandem_manifest::Problem;
use tandem_source::{EntryKind, render::Paths};

use super::{
    elements::{Element, Elements, GeneratorRun},
    error::{Error, invalid_element},
    glob::{self, Glob},
};
use crate::{
    generator::{Git, PathPattern},
    template::{Parameters, can_flatten, flat_parameters, normalize},
};

/// The folder or file that an element comes from.
struct Location<'a> {
    folder: &'a str,
    file_name: Option<&'a str>,
}

impl GeneratorRun<'_> {
    pub fn git(&mut self, git: &Git) -> Elements {
        let tree = self
            .inputs
            .tree(&git.repo_url, &git.revision)
            .map_err(Error::Input)?;
        let paths = Paths::new(tree);
        let mut elements = Vec::new();
        for folder in self.matching(&paths, &git.directories, Glob::for_folders, find_folders)? {
            let location = Location {
                folder: &folder,
                file_name: None,
            };
            let parameters = self.with_path_parameters(json!({}), git, &location);
            self.add(&mut elements, format!("folder {folder}"), parameters)?;
        }
        let parse = if self.has_new_globbing {
            Glob::for_files_with_new_globbing
        } else {
            Glob::for_files
        };
        for file in self.matching(&paths, &git.files, parse, find_files)? {
            let source = format!("file {file}");
            match paths.document("", &file) {
                Ok(Some(content)) => self.add_file(&mut elements, git, &file, content)?,
                Ok(None) => {
                    let cause = "it is a link to no file; fix it";
                    self.problems.push(invalid_element(&source, cause));
                }
                Err(problem) => self.problems.push(invalid_element(&source, problem)),
            }
            self.renderer.check_set_limits()?;
        }
        Ok(elements)
    }

    /// The paths that some pattern includes and none excludes.
    fn matching(
        &self,
        paths: &Paths,
        patterns: &[PathPattern],
        parse: fn(&str) -> Result<Glob, glob::Error>,
        find: fn(&Paths, &Glob) -> Result<Vec<String>, Problem>,
    ) -> Result<BTreeSet<String>, Error> {
        let mut included = BTreeSet::new();
        let mut excluded = BTreeSet::new();
        for PathPattern { path, exclude } in patterns {
            let glob = parse(path).map_err(|cause| Error::Pattern {
                path: path.clone(),
                cause,
            })?;
            let found = find(paths, &glob).map_err(Error::Input)?;
            if *exclude {
                excluded.extend(found);
            } else {
                included.extend(found);
            }
            self.renderer.check_set_limits()?;
        }
        Ok(&included - &excluded)
    }

    /// Adds an element for the file, or one for each item if it holds a list.
    fn add_file(
        &mut self,
        elements: &mut Vec<Element>,
        git: &Git,
        file: &str,
        content: Value,
    ) -> Result<(), Error> {
        let (folder, name) = file.rsplit_once('/').unwrap_or((".", file));
        let location = Location {
            folder,
            file_name: Some(name),
        };
        let items = match content {
            Value::Array(items) => items
                .into_iter()
                .enumerate()
                .map(|(index, item)| (format!("file {file}[{index}]"), item))
                .collect(),
            Value::Null => vec![(format!("file {file}"), json!({}))],
            single => vec![(format!("file {file}"), single)],
        };
        for (source, item) in items {
            let parameters = self.with_path_parameters(item, git, &location);
            self.add(elements, source, parameters)?;
        }
        Ok(())
    }

    /// Sets the `path` parameters, in place of any that a file has given itself.
    fn with_path_parameters(&self, mut item: Value, git: &Git, location: &Location) -> Value {
        if let Value::Object(parameters) = &mut item {
            if self.renderer.is_flat() {
                location.set_flat(parameters, &git.path_param_prefix);
            } else {
                location.set_nested(parameters, &git.path_param_prefix);
            }
        }
        item
    }
}

impl Location<'_> {
    /// The parameters below `path` that both template styles have.
    fn names(&self) -> Vec<(&'static str, String)> {
        let base = self.folder.rsplit('/').next().unwrap_or(self.folder);
        let mut names = vec![
            ("basename", base.into()),
            ("basenameNormalized", normalize(base)),
        ];
        if let Some(file_name) = self.file_name {
            names.push(("filename", file_name.into()));
            names.push(("filenameNormalized", normalize(file_name)));
        }
        names
    }

    fn set_flat(&self, parameters: &mut Parameters, prefix: &str) {
        let path = match prefix {
            "" => "path".into(),
            prefix => format!("{prefix}.path"),
        };
        // Flattened first, so that no nested key of the file replaces one of these. Too large a map
        // is refused later.
        if can_flatten(parameters) {
            *parameters = flat_parameters(parameters);
        }
        parameters.retain(|key, _| !key.starts_with(&format!("{path}[")));
        for (key, name) in self.names() {
            parameters.insert(format!("{path}.{key}"), name.into());
        }
        for (index, segment) in self.folder.split('/').enumerate() {
            parameters.insert(format!("{path}[{index}]"), segment.into());
        }
        parameters.insert(path, self.folder.into());
    }

    fn set_nested(&self, parameters: &mut Parameters, prefix: &str) {
        let mut path = Value::from_iter(self.names());
        path["path"] = self.folder.into();
        path["segments"] = self.folder.split('/').collect();
        if prefix.is_empty() {
            parameters.insert("path".into(), path);
        } else {
            parameters.insert(prefix.into(), json!({"path": path}));
        }
    }
}

fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() {
        name.into()
    } else {
        format!("{folder}/{name}")
    }
}

/// Hidden folders never match.
fn find_folders(paths: &Paths, glob: &Glob) -> Result<Vec<String>, Problem> {
    let mut found = Vec::new();
    let mut pending = vec![String::new()];
    while let Some(folder) = pending.pop() {
        for entry in paths.entries(&folder)?.iter() {
            if entry.kind != EntryKind::Folder || entry.name.starts_with('.') {
                continue;
            }
            let path = join(&folder, &entry.name);
            if glob.matches(&path) {
                found.push(path.clone());
            }
            if glob.may_match_inside(&path) {
                pending.push(path);
            }
        }
    }
    Ok(found)
}

fn find_files(paths: &Paths, glob: &Glob) -> Result<Vec<String>, Problem> {
    let mut found = Vec::new();
    let mut pending = vec![String::new()];
    while let Some(folder) = pending.pop() {
        for entry in paths.entries(&folder)?.iter() {
            let path = join(&folder, &entry.name);
            if entry.kind == EntryKind::Folder {
                if entry.name != ".git" && glob.may_match_inside(&path) {
                    pending.push(path);
                }
            } else if glob.matches(&path) {
                found.push(path);
            }
        }
    }
    Ok(found)
}

//! Value files, inline values and parameters, as flags in Argo CD's order of precedence.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde_json::Value;
use tandem_manifest::{Problem, code, yaml};

use super::matching;
use crate::{
    Tree,
    render::{
        HelmOptions,
        gather::{Gatherer, Mount, is_url},
        invalid_option,
        paths::{Paths, ResolvedPath, clean, dangling, file_name, join, origin, parent},
        source::{MAX_LISTED, Source, too_many_listed},
    },
};

pub(super) struct Values<'a> {
    pub gatherer: &'a mut Gatherer,
    pub source: &'a Source,
    pub refs: &'a BTreeMap<String, Arc<dyn Tree>>,
    pub options: &'a HelmOptions,
}

/// A value file that an entry of `valueFiles` resolved to.
struct ValueFile {
    /// Its path in the run's workspace.
    at: String,
    /// Whether the entry names it, rather than finds it with a glob.
    is_named: bool,
}

impl Values<'_> {
    pub fn flags(mut self) -> Result<Vec<String>, Problem> {
        let options = self.options;
        // Helm reads the flag as a line of CSV.
        let quoted = |file: String| format!("--values=\"{}\"", file.replace('"', "\"\""));
        let mut flags: Vec<_> = self.value_files()?.into_iter().map(quoted).collect();
        let inline = options
            .values_object
            .clone()
            .map(|values| yaml::to_string(&Value::Object(values)));
        let inline = inline.unwrap_or_else(|| options.values.clone());
        if !inline.is_empty() {
            self.gatherer
                .files
                .put("inline-values".into(), inline.into_bytes())?;
            flags.push(quoted("inline-values".into()));
        }
        for parameter in &options.parameters {
            let flag = if parameter.force_string {
                "set-string"
            } else {
                "set"
            };
            let value = escaped(&self.source.variables.expand(&parameter.value));
            flags.push(format!(
                "--{flag}={}={value}",
                checked_name(&parameter.name)?
            ));
        }
        for (index, parameter) in options.file_parameters.iter().enumerate() {
            let at = format!("file-parameter-{index}");
            if let Some(url) = self.url(&parameter.path) {
                self.download(&at, &url)?;
            } else {
                let (mount, path) = self.locate(&parameter.path)?;
                let file = mount
                    .paths
                    .file("", &path)?
                    .ok_or_else(|| missing(&path, "fix helm.fileParameters"))?;
                self.gatherer.files.copy(at.clone(), &mount.paths, file)?;
            }
            flags.push(format!(
                "--set-file={}={at}",
                checked_name(&parameter.name)?
            ));
        }
        Ok(flags)
    }

    /// Each value file's path in the run's workspace, lowest precedence first. A file is used once:
    /// where it is first named, or else where a glob first matches it.
    fn value_files(&mut self) -> Result<Vec<String>, Problem> {
        let mut found = Vec::new();
        let mut urls = BTreeSet::new();
        for (index, written) in self.options.value_files.iter().enumerate() {
            match self.url(written) {
                None => found.extend(self.committed(written)?),
                Some(url) if urls.contains(&url) => {}
                Some(url) => {
                    let at = format!("remote-values-{index}");
                    self.download(&at, &url)?;
                    urls.insert(url);
                    found.push(ValueFile { at, is_named: true });
                }
            }
            if found.len() > MAX_LISTED {
                return Err(too_many_listed());
            }
        }
        let named: BTreeSet<_> = found
            .iter()
            .filter(|file| file.is_named)
            .map(|file| &file.at)
            .collect();
        let mut seen = BTreeSet::new();
        let mut files = Vec::new();
        for file in &found {
            let is_named_elsewhere = !file.is_named && named.contains(&file.at);
            if !is_named_elsewhere && seen.insert(&file.at) {
                files.push(file.at.clone());
            }
        }
        Ok(files)
    }

    /// Adds the files that a path or a glob matches.
    fn committed(&mut self, written: &str) -> Result<Vec<ValueFile>, Problem> {
        let (mount, wanted) = self.locate(written)?;
        let is_named = !wanted.contains(['*', '?', '[']);
        let mut found = Vec::new();
        let paths = if is_named {
            vec![wanted.clone()]
        } else {
            matching::files(&mount.paths, &wanted)?
        };
        for path in paths {
            let file = match mount.paths.file("", &path)? {
                Some(file) => file,
                None if is_named => continue,
                None => return Err(dangling(&path)),
            };
            // Naming a link is the same as naming its target, but a link that a glob matches counts
            // as a separate file.
            let at = if is_named && is_link(&mount.paths, &path, &file)? {
                mount.run_path(&file.path)
            } else {
                mount.run_path(&path)
            };
            self.gatherer.files.copy(at.clone(), &mount.paths, file)?;
            found.push(ValueFile { at, is_named });
        }
        if found.is_empty() && !self.options.ignore_missing_value_files {
            return Err(missing(
                &wanted,
                "fix helm.valueFiles, or set helm.ignoreMissingValueFiles",
            ));
        }
        Ok(found)
    }

    /// The entry with its variables expanded, if that is a URL.
    fn url(&self, written: &str) -> Option<String> {
        Some(self.source.variables.expand(written)).filter(|expanded| is_url(expanded))
    }

    fn download(&mut self, at: &str, url: &str) -> Result<(), Problem> {
        self.gatherer.caller.remotes.allow_value_file(url)?;
        let bytes = self.gatherer.file(url)?;
        self.gatherer.files.put(at.into(), bytes)
    }

    /// The tree that a file is in, and its path from the root of that tree.
    fn locate(&self, written: &str) -> Result<(Mount, String), Problem> {
        let expand = |path| self.source.variables.expand(path);
        if written.contains("://") {
            return Err(invalid_option(
                "a remote value file needs https:// or http://; Helm plugins are not supported",
            ));
        }
        let reference = written
            .strip_prefix('$')
            .and_then(|rest| rest.split_once('/'));
        let Some((name, path)) = reference.filter(|(name, _)| !name.contains("ARGOCD_APP_")) else {
            let path = expand(written);
            let from = if path.starts_with('/') {
                ""
            } else {
                &self.source.folder
            };
            return Ok((self.source.mount.clone(), clean(from, &path)?));
        };
        // Argo CD would read an unknown name as an empty variable, and so take the file from the
        // wrong repository.
        let unknown =
            || invalid_option(format!("no Git source of the Application has ref: {name}"));
        let tree = self.refs.get(name).ok_or_else(unknown)?;
        // Each commit is mounted once in the run, so that a file is the same file whichever source
        // names it.
        let mount = if Arc::ptr_eq(tree, &self.source.mount.paths.tree) {
            self.source.mount.clone()
        } else {
            let index = self
                .refs
                .values()
                .take_while(|other| !Arc::ptr_eq(other, tree))
                .count();
            Mount {
                paths: Paths::new(tree.clone()),
                at: format!("ref-{index}"),
            }
        };
        Ok((mount, clean("", &expand(path))?))
    }
}

/// Whether the last part of `path`, which leads to `file`, is a symbolic link.
fn is_link(paths: &Paths, path: &str, file: &ResolvedPath) -> Result<bool, Problem> {
    Ok(join(&paths.require(parent(path))?.path, file_name(path)) != file.path)
}

/// A parameter's name. With a bare `=` or `,` it would set further values, or name a file for Helm
/// to read.
fn checked_name(name: &str) -> Result<&str, Problem> {
    let mut characters = name.chars();
    while let Some(character) = characters.next() {
        if matches!(character, '=' | ',') || (character == '\\' && characters.next().is_none()) {
            return Err(invalid_option(
                "a Helm parameter's name holds = or , or ends with \\; put a \\ before it",
            ));
        }
    }
    Ok(name)
}

/// Keeps a comma from starting another value, unless the value is a list in braces.
fn escaped(value: &str) -> String {
    if value.starts_with('{') && value.ends_with('}') {
        return value.into();
    }
    value.replace("\\,", ",").replace(',', "\\,")
}

fn missing(path: &str, remedy: &str) -> Problem {
    Problem::new(
        code::PATH_NOT_FOUND,
        format!("the value file does not exist; {remedy}"),
    )
    .at(origin(path))
}

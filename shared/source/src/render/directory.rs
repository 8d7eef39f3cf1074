//! Folders of plain YAML and JSON, under the root engine's rules or an Application's.

use std::sync::Arc;

use regex::Regex;
use tandem_manifest::{
    Manifest, Problem, code,
    read::{self, MAX_PROBLEMS, Reader},
    yaml,
};

use super::{
    DirectoryOptions, glob, invalid_option,
    paths::{Paths, ResolvedPath, below, dangling, file_name, join, origin},
};
use crate::{EntryKind, Tree};

/// The names that Kustomize looks for.
pub(super) const KUSTOMIZATIONS: [&str; 3] =
    ["kustomization.yaml", "kustomization.yml", "Kustomization"];
pub(super) const CHART: &str = "Chart.yaml";
const SKIP_MARKER: &str = "+argocd:skip-file-rendering";
/// The names that Config Sync skips. It reads every other name that starts with a dot.
const SKIPPED_BY_ROOT: [&str; 4] = [".git", ".github", ".gitlab", ".gitlab-ci.yml"];

/// What the root engine finds at its path.
#[derive(Debug)]
pub enum Layout {
    /// A kustomization, which only [`Renderer::root`](super::Renderer::root) can render.
    Kustomize,
    /// Plain files.
    Plain(Listing),
}

/// The plain files of a source. The list is only complete if it has no problems.
#[derive(Debug, Default)]
pub struct Listing {
    /// The files to read, in a fixed order.
    pub files: Vec<SourceFile>,
    /// Problems found while listing, to be reported together with the files' own problems.
    pub problems: Vec<Problem>,
}

/// One file of manifests.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceFile {
    /// The path from the root of the tree.
    pub path: String,
    /// An identifier that changes whenever the content does. Only an immutable tree has one.
    pub version: Option<String>,
    /// Where a symbolic link leads.
    target: Option<String>,
    /// Whether root reads it only if it has objects; see [`is_tool_settings`].
    is_hidden: bool,
}

impl SourceFile {
    /// The file's objects, under the root engine's rules. This call blocks.
    pub fn read(&self, tree: &dyn Tree) -> Result<Vec<Manifest>, Vec<Problem>> {
        let bytes = self.bytes(tree).map_err(|problem| vec![problem])?;
        if self.is_skipped(&bytes) {
            return Ok(Vec::new());
        }
        read::file(&self.path, &bytes)
    }

    fn is_skipped(&self, bytes: &[u8]) -> bool {
        self.is_hidden && is_tool_settings(&self.path, bytes)
    }

    /// The file's content, or that of the file that it links to. This call blocks.
    pub fn bytes(&self, tree: &dyn Tree) -> Result<Vec<u8>, Problem> {
        tree.read(self.target.as_ref().unwrap_or(&self.path))
    }
}

/// Finds the root engine's files in a folder, or the one file that `path` names, and reads none of
/// them. This call blocks.
pub fn root_layout(tree: Arc<dyn Tree>, path: &str) -> Result<Layout, Problem> {
    let paths = Paths::new(tree);
    let top = paths.require(path)?;
    if !top.is_folder {
        let file = SourceFile {
            path: top.path.clone(),
            version: top.version.clone(),
            target: None,
            is_hidden: false,
        };
        return Ok(Layout::Plain(Listing {
            files: vec![file],
            problems: Vec::new(),
        }));
    }
    if kustomization(&paths, &top.path)?.is_some() {
        return Ok(Layout::Kustomize);
    }
    let mut listing = Listing::default();
    list(
        &paths,
        &top.path,
        &Rules::Root { top: &top.path },
        &mut listing,
    )?;
    Ok(Layout::Plain(listing))
}

/// Whether the root engine would read or refuse a file, given its path from the synced folder.
pub fn root_reads(path: &str, content: impl FnOnce() -> Option<Vec<u8>>) -> bool {
    if path.split('/').any(|name| SKIPPED_BY_ROOT.contains(&name)) {
        return false;
    }
    if is_tool_file(file_name(path)) {
        return true;
    }
    has_manifest_extension(path)
        && !(is_hidden(path) && content().is_some_and(|bytes| is_tool_settings(path, &bytes)))
}

fn is_hidden(path: &str) -> bool {
    path.split('/').any(|name| name.starts_with('.'))
}

/// Whether nothing in a file looks like an object. Editors and linters keep such files under hidden
/// names, such as `.schemas/` and `.pre-commit-config.yaml`.
fn is_tool_settings(path: &str, bytes: &[u8]) -> bool {
    match may_hold_objects(path, bytes) {
        Ok(false) => true,
        Ok(true) => {
            let mut reader = Reader::new(read::Options {
                skip_unrelated: true,
                ..read::Options::default()
            });
            reader.add(path, bytes);
            reader.finish().is_ok_and(|manifests| manifests.is_empty())
        }
        Err(_) => false,
    }
}

/// Whether a file of this name makes its folder a chart or a kustomization.
fn is_tool_file(name: &str) -> bool {
    name == CHART || KUSTOMIZATIONS.contains(&name)
}

/// The name of a folder's kustomization, and the file that it resolves to.
pub(super) fn kustomization(
    paths: &Paths,
    folder: &str,
) -> Result<Option<(&'static str, ResolvedPath)>, Problem> {
    let mut found = Vec::new();
    for name in KUSTOMIZATIONS {
        if let Some(file) = paths.file(folder, name)? {
            found.push((name, file));
        }
    }
    match found.len() {
        0 | 1 => Ok(found.pop()),
        _ => Err(
            invalid_option("the folder holds several kustomization files; keep one")
                .at(origin(folder)),
        ),
    }
}

impl Listing {
    /// Every file's objects under the root engine's rules, or all problems. This call blocks.
    pub fn read(self, tree: &dyn Tree) -> Result<Vec<Manifest>, Vec<Problem>> {
        self.read_with(tree, read::Options::default(), |_, _| Ok(true))
    }

    fn read_with(
        self,
        tree: &dyn Tree,
        options: read::Options,
        wanted: impl Fn(&str, &[u8]) -> Result<bool, Problem>,
    ) -> Result<Vec<Manifest>, Vec<Problem>> {
        let mut reader = Reader::new(options);
        for problem in self.problems {
            reader.report(problem);
        }
        let mut total = 0;
        for file in self.files {
            let bytes = file.bytes(tree);
            total += bytes.as_ref().map_or(0, Vec::len);
            if total > options.max_bytes {
                let message = format!(
                    "the source's files hold over {} MiB; split it",
                    options.max_bytes >> 20
                );
                reader.report(Problem::new(code::TOO_LARGE, message).at(origin(&file.path)));
            }
            if reader.is_full() || total > options.max_bytes {
                break;
            }
            match bytes {
                Ok(bytes) if file.is_skipped(&bytes) => {}
                Ok(bytes) => match wanted(&file.path, &bytes) {
                    Ok(true) => reader.add(&file.path, &bytes),
                    Ok(false) => {}
                    Err(problem) => reader.report(problem),
                },
                Err(problem) => reader.report(problem),
            }
        }
        reader.finish()
    }
}

/// An Application's plain files.
pub(super) fn application(
    paths: &Paths,
    top: &str,
    options: &DirectoryOptions,
) -> Result<Vec<Manifest>, Vec<Problem>> {
    let mut listing = Listing::default();
    let listed = Filter::new(top, options)
        .and_then(|filter| list(paths, top, &Rules::App(&filter), &mut listing));
    listed.map_err(|problem| vec![problem])?;
    listing.read_with(&*paths.tree, read::Options::APPLICATION, |path, bytes| {
        if !has_app_extension(path) && !may_hold_objects(path, bytes)? {
            return Ok(false);
        }
        let text = yaml::decode(path, bytes)?;
        match file_name(path) {
            _ if text.contains(SKIP_MARKER) => Ok(false),
            name if name.ends_with(".jsonnet") => Err(jsonnet().at(origin(path))),
            name if KUSTOMIZATIONS.contains(&name) && text.contains("kustomize.config.k8s.io/") => {
                Err(nested_source(path))
            }
            _ => Ok(true),
        }
    })
}

/// Without the extension filter, prose and images are read too, and they are not YAML. Two of an
/// object's three keys are enough, so that a typo in the third is reported.
fn may_hold_objects(path: &str, bytes: &[u8]) -> Result<bool, Problem> {
    let text = yaml::decode(path, bytes).unwrap_or_else(|_| String::from_utf8_lossy(bytes));
    read::reject_git_artifacts(path, &text)?;
    let has_key = |key: &&str| {
        text.match_indices(key).any(|(at, _)| {
            text[at + key.len()..]
                .trim_start_matches(['"', '\'', ' '])
                .starts_with(':')
        })
    };
    let keys = ["apiVersion", "kind", "metadata"];
    Ok(keys.into_iter().filter(has_key).count() >= 2)
}

enum Rules<'a> {
    Root { top: &'a str },
    App(&'a Filter<'a>),
}

struct Filter<'a> {
    top: &'a str,
    recurse: bool,
    any_extension: bool,
    include: Option<Regex>,
    exclude: Option<Regex>,
}

impl<'a> Filter<'a> {
    fn new(top: &'a str, options: &DirectoryOptions) -> Result<Self, Problem> {
        if !options.jsonnet.is_empty() {
            return Err(jsonnet());
        }
        let glob = |field: &str, pattern: &str| match glob::path(pattern) {
            Ok(_) if pattern.is_empty() => Ok(None),
            Ok(glob) => Ok(Some(glob)),
            Err(error) => Err(invalid_option(format!(
                "directory.{field} is not a valid glob: {error}"
            ))),
        };
        Ok(Self {
            top,
            recurse: options.recurse,
            any_extension: options.disable_extension_filter,
            include: glob("include", &options.include)?,
            exclude: glob("exclude", &options.exclude)?,
        })
    }
}

impl Rules<'_> {
    /// Config Sync and Argo CD read hidden paths, so skipping them would leave objects behind when
    /// a repository migrates.
    fn visits(&self, name: &str, kind: EntryKind) -> bool {
        match self {
            Self::Root { .. } => !SKIPPED_BY_ROOT.contains(&name),
            Self::App(filter) => {
                !name.starts_with(".argocd-source") && (filter.recurse || kind != EntryKind::Folder)
            }
        }
    }

    fn is_hidden(&self, path: &str) -> bool {
        matches!(self, Self::Root { top } if is_hidden(below(top, path)))
    }

    fn reads(&self, path: &str) -> bool {
        match self {
            Self::Root { .. } => has_manifest_extension(path),
            Self::App(Filter {
                top,
                any_extension,
                include,
                exclude,
                ..
            }) => {
                let matches = |glob: &Regex| glob.is_match(below(top, path));
                (*any_extension || has_app_extension(path))
                    && include.as_ref().is_none_or(matches)
                    && !exclude.as_ref().is_some_and(matches)
            }
        }
    }
}

fn has_manifest_extension(path: &str) -> bool {
    [".yaml", ".yml", ".json"]
        .iter()
        .any(|extension| path.ends_with(extension))
}

fn has_app_extension(path: &str) -> bool {
    has_manifest_extension(path) || path.ends_with(".jsonnet")
}

/// As in Config Sync and Argo CD, a link to a folder is not followed: its objects would be declared
/// twice.
fn list(paths: &Paths, folder: &str, rules: &Rules, listing: &mut Listing) -> Result<(), Problem> {
    let entries = paths.entries(folder)?;
    let tool_file = entries.iter().find(|entry| is_tool_file(&entry.name));
    if let (Rules::Root { .. }, Some(entry)) = (rules, tool_file) {
        listing
            .problems
            .push(nested_source(&join(folder, &entry.name)));
        return Ok(());
    }
    for entry in entries
        .iter()
        .filter(|entry| rules.visits(&entry.name, entry.kind))
    {
        if listing.problems.len() >= MAX_PROBLEMS {
            break;
        }
        let path = join(folder, &entry.name);
        match entry.kind {
            EntryKind::Folder => list(paths, &path, rules, listing)?,
            EntryKind::File if rules.reads(&path) => {
                listing.files.push(SourceFile {
                    is_hidden: rules.is_hidden(&path),
                    path,
                    version: entry.version.clone(),
                    target: None,
                });
            }
            EntryKind::Link if rules.reads(&path) => match paths.find(folder, &entry.name) {
                Err(problem) => listing.problems.push(problem),
                Ok(None) => listing.problems.push(dangling(&path)),
                Ok(Some(target)) if !target.is_folder => {
                    listing.files.push(SourceFile {
                        is_hidden: rules.is_hidden(&path),
                        path,
                        version: target.version,
                        target: Some(target.path),
                    });
                }
                Ok(Some(_)) => {}
            },
            EntryKind::File | EntryKind::Link => {}
        }
    }
    Ok(())
}

fn nested_source(path: &str) -> Problem {
    let message = match file_name(path) {
        CHART => {
            "a Helm chart is among plain manifests; deploy it with an Application, or list it in \
             a kustomization"
        }
        _ => {
            "a kustomization is among plain manifests; sync its folder, or list it in a \
             kustomization at the top"
        }
    };
    Problem::new(code::NESTED_SOURCE, message).at(origin(path))
}

fn jsonnet() -> Problem {
    Problem::new(
        code::UNSUPPORTED_SOURCE,
        "Jsonnet is not supported; commit its output, and exclude its files",
    )
}

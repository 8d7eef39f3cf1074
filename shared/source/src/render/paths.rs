//! Resolves users' paths and symbolic links inside a tree. Nothing that this module returns lies
//! outside it.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;
use tandem_manifest::{Origin, Problem, code, read::reject_git_artifacts, yaml};

use super::MAX_INPUT_BYTES;
use crate::{Entry, EntryKind, Tree};

/// The maximum number of entries that one render may list. Git can refer to the same folder many
/// times, so a small commit may contain more paths than fit in memory.
pub const MAX_ENTRIES: usize = 200_000;
const MAX_PATH_BYTES: usize = 1024;
const MAX_LINKS: usize = 40;
const OUTSIDE_REPOSITORY: &str = "the path leads out of the repository";

/// A file or folder, with every link in its path resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ResolvedPath {
    pub path: String,
    pub is_folder: bool,
    pub version: Option<String>,
}

impl ResolvedPath {
    fn folder(path: &str) -> Self {
        Self {
            path: path.into(),
            is_folder: true,
            version: None,
        }
    }
}

/// One render's view of a tree. It lists each folder once.
pub struct Paths {
    pub(super) tree: Arc<dyn Tree>,
    listed: Mutex<Listed>,
}

#[derive(Default)]
struct Listed {
    folders: HashMap<String, Arc<[Entry]>>,
    entries: usize,
    read_bytes: usize,
}

impl Paths {
    /// Creates a view with nothing listed yet.
    pub fn new(tree: Arc<dyn Tree>) -> Arc<Self> {
        Arc::new(Self {
            tree,
            listed: Mutex::default(),
        })
    }

    /// The entries of a folder that is known to exist.
    pub fn entries(&self, folder: &str) -> Result<Arc<[Entry]>, Problem> {
        let mut listed = self.listed.lock();
        if let Some(entries) = listed.folders.get(folder) {
            return Ok(entries.clone());
        }
        let mut entries = self.tree.entries(folder)?.ok_or_else(|| missing(folder))?;
        listed.entries += entries.len();
        if listed.entries > MAX_ENTRIES || folder.len() > MAX_PATH_BYTES {
            let message = format!(
                "the source has over {MAX_ENTRIES} files, or a path of over {MAX_PATH_BYTES} bytes"
            );
            return Err(Problem::new(code::TOO_LARGE, message));
        }
        // Git's own commands never write such a name, but a commit can be made by other means.
        if entries
            .iter()
            .any(|entry| matches!(&*entry.name, "" | "." | "..") || entry.name.contains('/'))
        {
            return Err(escapes(folder, "the folder holds a name that is a path"));
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(listed
            .folders
            .entry(folder.into())
            .or_insert(entries.into())
            .clone())
    }

    /// Reads a link, or a file that configures the render. Git stores identical files once, so
    /// their total size is limited too.
    pub(super) fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        if self.listed.lock().read_bytes > MAX_INPUT_BYTES {
            let message = format!(
                "the source's links and settings hold over {} MiB",
                MAX_INPUT_BYTES >> 20
            );
            return Err(Problem::new(code::TOO_LARGE, message));
        }
        let bytes = self.tree.read(path)?;
        self.listed.lock().read_bytes += bytes.len();
        Ok(bytes)
    }

    /// Resolves `path` relative to the folder `from`. Returns `None` if nothing is there.
    pub(super) fn find(&self, from: &str, path: &str) -> Result<Option<ResolvedPath>, Problem> {
        let requested = join(from, path);
        let mut resolved = ResolvedPath::folder(from);
        let mut rest: Vec<String> = path.rsplit('/').map(String::from).collect();
        let mut links = 0;
        while let Some(part) = rest.pop() {
            match &*part {
                "" | "." => continue,
                _ if !resolved.is_folder => return Ok(None),
                ".." if resolved.path.is_empty() => {
                    return Err(escapes(&requested, OUTSIDE_REPOSITORY));
                }
                ".." => {
                    resolved = ResolvedPath::folder(parent(&resolved.path));
                    continue;
                }
                _ => {}
            }
            let entries = self.entries(&resolved.path)?;
            let Ok(index) = entries.binary_search_by(|entry| entry.name.cmp(&part)) else {
                return Ok(None);
            };
            let entry = &entries[index];
            let path = join(&resolved.path, &part);
            if entry.kind != EntryKind::Link {
                resolved = ResolvedPath {
                    path,
                    is_folder: entry.kind == EntryKind::Folder,
                    version: entry.version.clone(),
                };
                continue;
            }
            let target = String::from_utf8_lossy(&self.read(&path)?).into_owned();
            links += 1;
            if target.starts_with('/') {
                return Err(escapes(
                    &path,
                    "the symbolic link leads out of the repository",
                ));
            }
            if links > MAX_LINKS || target.len() > MAX_PATH_BYTES {
                return Err(escapes(
                    &path,
                    "symbolic links form a loop, or too long a path",
                ));
            }
            rest.extend(target.rsplit('/').map(String::from));
        }
        Ok(Some(resolved))
    }

    /// Resolves `path` from the root of the tree. It must exist.
    pub(super) fn require(&self, path: &str) -> Result<ResolvedPath, Problem> {
        self.find("", path)?.ok_or_else(|| missing(path))
    }

    /// The file at `path` from the folder `from`, if there is one.
    pub(super) fn file(&self, from: &str, path: &str) -> Result<Option<ResolvedPath>, Problem> {
        Ok(self
            .find(from, path)?
            .filter(|resolved| !resolved.is_folder))
    }

    /// The one YAML document in the file at `path` from the folder `from`, if there is such a file.
    pub fn document(&self, from: &str, path: &str) -> Result<Option<Value>, Problem> {
        let Some(ResolvedPath { path, .. }) = self.file(from, path)? else {
            return Ok(None);
        };
        let bytes = self.read(&path)?;
        reject_git_artifacts(&path, &yaml::decode(&path, &bytes)?)?;
        yaml::parse(&path, &bytes).map(Some)
    }
}

/// `path`, relative to the folder `from`, as a path from the root with no `.` or `..`. It follows
/// no link.
pub(super) fn clean(from: &str, path: &str) -> Result<String, Problem> {
    let mut parts = Vec::new();
    for part in from.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." if parts.is_empty() => return Err(escapes(&join(from, path), OUTSIDE_REPOSITORY)),
            ".." => {
                parts.pop();
            }
            name => parts.push(name),
        }
    }
    Ok(parts.join("/"))
}

pub(super) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() {
        name.into()
    } else {
        format!("{folder}/{name}")
    }
}

pub(super) fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

pub(super) fn file_name(path: &str) -> &str {
    path.rsplit_once('/').map_or(path, |(_, name)| name)
}

/// The part of `path` below `folder`, which holds it.
pub(super) fn below<'a>(folder: &str, path: &'a str) -> &'a str {
    path[folder.len()..].trim_start_matches('/')
}

/// A path as a problem's location.
pub(super) fn origin(path: &str) -> Origin {
    Origin::new(if path.is_empty() { "." } else { path }, 0)
}

/// Sets a problem's location to `path`, unless it already has one.
pub(super) fn with_default_origin(problem: Problem, path: &str) -> Problem {
    if problem.origin.is_some() {
        problem
    } else {
        problem.at(origin(path))
    }
}

pub(super) fn missing(path: &str) -> Problem {
    Problem::new(
        code::PATH_NOT_FOUND,
        "the path does not exist at this revision; check its spelling",
    )
    .at(origin(path))
}

pub(super) fn dangling(path: &str) -> Problem {
    Problem::new(
        code::PATH_NOT_FOUND,
        "the symbolic link's target does not exist; fix or remove it",
    )
    .at(origin(path))
}

fn escapes(path: &str, cause: &str) -> Problem {
    Problem::new(
        code::PATH_ESCAPES,
        format!("{cause}; commit the files themselves"),
    )
    .at(origin(path))
}

//! A snapshot's files, read from the object store.

use std::{
    collections::{BTreeMap, HashMap},
    path::Path,
    sync::Arc,
};

use git2::{ObjectType, Oid, Repository};
use parking_lot::Mutex;
use tandem_manifest::{Digest, Problem, code};

use super::{Remote, Snapshot, normalize, store::Store};
use crate::{Entry, EntryKind, Tree, tree::check_size};

const LINK_MODE: i32 = 0o120_000;
/// Enough for every folder on the way to a file, for several readers.
const MAX_CACHED_FOLDERS: usize = 256;

pub(super) struct Objects {
    repository: Mutex<Repository>,
    /// libgit2 caches no large tree, and would parse a flat folder again for each file in it.
    folders: Mutex<HashMap<Oid, Arc<Folder>>>,
    root: Oid,
    /// A digest of the repository's URL, which is part of every version. A server can name an
    /// object that it does not have, and that must not give access to what was cached from another
    /// repository.
    scope: String,
    store: Arc<Store>,
}

type Folder = BTreeMap<String, Node>;

#[derive(Clone, Copy)]
enum Node {
    Folder(Oid),
    File(Oid),
    Link(Oid),
    Submodule(Oid),
}

impl Objects {
    pub fn new(remote: &Remote, store: Arc<Store>, repository: Repository, root: Oid) -> Self {
        let scope = Digest::of(&normalize(&remote.url)).to_string();
        Self {
            repository: Mutex::new(repository),
            folders: Mutex::default(),
            root,
            scope,
            store,
        }
    }
}

impl Snapshot {
    /// The commit that the tree names at `path`, if a submodule is there.
    pub(super) fn submodule_commit(&self, path: &str) -> Option<Oid> {
        match self.locate(path).ok()?? {
            (Node::Submodule(id), end) if end == path.len() => Some(id),
            _ => None,
        }
    }

    /// Follows `path` to its end or to the first submodule. Also returns how many bytes of `path`
    /// that consumed.
    fn locate(&self, path: &str) -> Result<Option<(Node, usize)>, Problem> {
        let mut node = Node::Folder(self.source.objects.root);
        let mut end = 0;
        for name in path.split_terminator('/') {
            let found = match node {
                Node::Folder(id) => self.folder(id, &path[..end])?.get(name).copied(),
                Node::Submodule(_) => break,
                Node::File(_) | Node::Link(_) => None,
            };
            let Some(found) = found else { return Ok(None) };
            node = found;
            if end > 0 {
                end += "/".len();
            }
            end += name.len();
        }
        Ok(Some((node, end)))
    }

    /// The submodule at the first `end` bytes of `path`, and the rest of the path.
    fn enter<'a>(&self, path: &'a str, end: usize) -> Result<(&Self, &'a str), Problem> {
        let (path, rest) = path.split_at(end);
        match self.submodules.get(path) {
            Some(Ok(snapshot)) => Ok((snapshot, rest.trim_start_matches('/'))),
            Some(Err(cause)) => Err(Problem::new(
                code::SUBMODULE_UNAVAILABLE,
                format!("submodule {path}: {}", cause.message),
            )),
            None => Err(Problem::new(
                code::SUBMODULE_UNAVAILABLE,
                format!(
                    "submodule {path} was not fetched; check .gitmodules, or commit its files in \
                     its place"
                ),
            )),
        }
    }

    fn folder(&self, id: Oid, path: &str) -> Result<Arc<Folder>, Problem> {
        let objects = &self.source.objects;
        if let Some(folder) = objects.folders.lock().get(&id) {
            return Ok(folder.clone());
        }
        let repository = objects.repository.lock();
        let mut folder = Folder::new();
        for entry in &repository
            .find_tree(id)
            .map_err(|error| self.mark_damaged(&error))?
        {
            let name = String::from_utf8_lossy(entry.name_bytes()).into_owned();
            let node = match entry.kind() {
                Some(ObjectType::Tree) => Node::Folder(entry.id()),
                Some(ObjectType::Commit) => Node::Submodule(entry.id()),
                _ if entry.filemode() == LINK_MODE => Node::Link(entry.id()),
                _ => Node::File(entry.id()),
            };
            // Git never writes such a tree, but a server can, and renderers copy trees to disk.
            if name.contains('/')
                || ["", ".", ".."].contains(&name.as_str())
                || folder.contains_key(&name)
            {
                let why = format!(
                    "the folder /{path} holds {name:?}, a name that is forbidden or repeated; \
                     rename it"
                );
                return Err(self.source.remote.problem(code::BAD_TREE, why));
            }
            folder.insert(name, node);
        }
        let mut folders = objects.folders.lock();
        if folders.len() >= MAX_CACHED_FOLDERS {
            folders.clear();
        }
        Ok(folders.entry(id).or_insert(Arc::new(folder)).clone())
    }

    fn version_of(&self, node: Node, path: &str) -> Option<String> {
        let own = |id: Oid| format!("{}-{id}", self.source.objects.scope);
        let of_submodule = |submodule: &Result<Self, Problem>| submodule.as_ref().ok()?.version("");
        match node {
            Node::File(id) | Node::Link(id) => Some(own(id)),
            Node::Submodule(_) => of_submodule(self.submodules.get(path)?),
            // The same folder has different content for a caller who was denied one of its
            // submodules.
            Node::Folder(id) => {
                let inside = self
                    .submodules
                    .iter()
                    .filter(|(inner, _)| Path::new(inner).starts_with(path));
                let inside: Vec<_> = inside
                    .map(|(_, submodule)| of_submodule(submodule))
                    .collect();
                Some(if inside.is_empty() {
                    own(id)
                } else {
                    format!("{}-{}", own(id), Digest::of(&inside))
                })
            }
        }
    }

    /// Marks the store as damaged, and returns the problem to report.
    fn mark_damaged(&self, error: &git2::Error) -> Problem {
        let error = self.source.objects.store.mark_damaged(error.message());
        self.source.remote.problem(error.code, error)
    }
}

impl Tree for Snapshot {
    fn entries(&self, folder: &str) -> Result<Option<Vec<Entry>>, Problem> {
        let id = match self.locate(folder)? {
            Some((Node::Folder(id), _)) => id,
            Some((Node::Submodule(_), end)) => {
                return self
                    .enter(folder, end)
                    .and_then(|(submodule, rest)| submodule.entries(rest));
            }
            _ => return Ok(None),
        };
        let entry = |(name, &node): (&String, &Node)| {
            let kind = match node {
                Node::Folder(_) | Node::Submodule(_) => EntryKind::Folder,
                Node::File(_) => EntryKind::File,
                Node::Link(_) => EntryKind::Link,
            };
            let version = self.version_of(node, format!("{folder}/{name}").trim_start_matches('/'));
            Entry {
                name: name.clone(),
                kind,
                version,
            }
        };
        Ok(Some(self.folder(id, folder)?.iter().map(entry).collect()))
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        match self.locate(path)? {
            Some((Node::Submodule(_), end)) => self
                .enter(path, end)
                .and_then(|(submodule, rest)| submodule.read(rest)),
            Some((Node::File(id) | Node::Link(id), _)) => {
                let repository = self.source.objects.repository.lock();
                let header = repository.odb().and_then(|objects| objects.read_header(id));
                let (size, _) = header.map_err(|error| self.mark_damaged(&error))?;
                check_size(path, size as u64)?;
                repository
                    .find_blob(id)
                    .map(|blob| blob.content().to_vec())
                    .map_err(|error| self.mark_damaged(&error))
            }
            _ => {
                let why = format!(
                    "commit {} has no file {path}; correct the path",
                    self.commit().id
                );
                Err(self.source.remote.problem(code::BAD_TREE, why))
            }
        }
    }

    fn version(&self, path: &str) -> Option<String> {
        match self.locate(path).ok()?? {
            (Node::Submodule(_), end) => self
                .enter(path, end)
                .ok()
                .and_then(|(submodule, rest)| submodule.version(rest)),
            (node, _) => self.version_of(node, path),
        }
    }
}

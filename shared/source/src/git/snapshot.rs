//! One commit of one repository.

use std::{collections::BTreeMap, fmt, path::Path, sync::Arc};

use git2::{ErrorCode, Repository};
use tandem_manifest::{Problem, code, truncate};

use super::{
    Remote, Revision, Signers,
    error::{FetchError, no_commit},
    files::Objects,
    refs::{Refs, Resolved},
    signers::Signed,
    store::Store,
};

/// A commit, and the name by which it was found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Commit {
    /// The full id.
    pub id: String,
    /// The full name of the ref that the revision resolved to, unless it was a commit ID.
    pub reference: Option<String>,
    /// The author's name, truncated if it is long.
    pub author: String,
    /// The first paragraph of the message as one line, truncated if it is long.
    pub subject: String,
}

impl Commit {
    fn of(commit: &git2::Commit<'_>, reference: Option<String>) -> Self {
        const MAX_BYTES: usize = 160;
        let text = |bytes: &[u8]| truncate(String::from_utf8_lossy(bytes).into_owned(), MAX_BYTES);
        let author = text(commit.author().name_bytes());
        let subject = text(commit.summary_bytes().unwrap_or_default());
        Self {
            id: commit.id().to_string(),
            reference,
            author,
            subject,
        }
    }
}

/// An immutable view of one commit. It stays readable whatever happens to its branch, and is cheap
/// to clone.
#[derive(Clone)]
pub struct Snapshot {
    pub(super) source: Arc<Source>,
    /// By path: each submodule that was tried, or why it is not there.
    pub(super) submodules: Arc<BTreeMap<String, Result<Snapshot, Problem>>>,
}

pub(super) struct Source {
    pub remote: Remote,
    pub objects: Objects,
    commit: Commit,
    signed: Vec<Signed>,
}

impl Snapshot {
    /// Reads a revision of the checkout that contains `path`, in any notation that `git rev-parse`
    /// accepts. Also returns `path` relative to the root of the checkout. This call blocks.
    pub fn of_checkout(path: &Path, revision: &str) -> Result<(Self, String), Problem> {
        let remote = Remote {
            allow_local: true,
            ..Remote::new(path.display().to_string())
        };
        let not_a_checkout = |cause: &str| {
            remote.problem(
                code::BAD_REPOSITORY_URL,
                format!("{cause}; give a path inside a Git checkout"),
            )
        };
        let path = path
            .canonicalize()
            .map_err(|error| not_a_checkout(&error.to_string()))?;
        let folder = if path.is_dir() {
            &path
        } else {
            path.parent().unwrap_or(&path)
        };
        let repository =
            Repository::discover(folder).map_err(|error| not_a_checkout(error.message()))?;
        let top = repository
            .workdir()
            .unwrap_or(repository.path())
            .canonicalize();
        let top = top.map_err(|error| not_a_checkout(&error.to_string()))?;
        let inner = path
            .strip_prefix(&top)
            .map_err(|error| not_a_checkout(&error.to_string()))?;
        if let Err(error) = local_refs(&repository).resolve(&revision.into())
            && error.code == code::AMBIGUOUS_REVISION
        {
            return Err(remote.problem(error.code, error));
        }
        let (object, reference) = repository.revparse_ext(revision).map_err(|_| {
            remote.problem(
                code::REVISION_NOT_FOUND,
                format!("it has no revision {revision}; fetch it, or name another"),
            )
        })?;
        let name =
            reference.map(|reference| String::from_utf8_lossy(reference.name_bytes()).into_owned());
        let store = Arc::new(Store::borrow(repository.path()));
        let snapshot = Self::open(&remote, &store, &object.id().to_string(), name)
            .and_then(|found| found.ok_or_else(|| no_commit(revision)))
            .map_err(|error| remote.problem(error.code, error))?;
        Ok((snapshot, inner.to_string_lossy().into_owned()))
    }

    /// Reads a revision of the repository at `path` as if it had been fetched.
    pub(super) fn of_local(
        remote: &Remote,
        path: &Path,
        revision: &Revision,
    ) -> Result<Self, FetchError> {
        let store = Arc::new(Store::borrow(path));
        let repository = store.open().map_err(|error| {
            FetchError::new(
                code::REPOSITORY_DENIED,
                format!(
                    "{}; give the top folder of a Git repository",
                    error.message()
                ),
            )
        })?;
        let found = match local_refs(&repository).resolve(revision)? {
            Resolved::Ref { name, target } => {
                Self::open(remote, &store, &target.to_string(), Some(name))
            }
            Resolved::Commit(id) => Self::open(remote, &store, &id, None),
        };
        found?.ok_or_else(|| no_commit(&revision.name))
    }

    /// Opens the commit or annotated tag whose id starts with `id`, if the store has it.
    pub(super) fn open(
        remote: &Remote,
        store: &Arc<Store>,
        id: &str,
        reference: Option<String>,
    ) -> Result<Option<Self>, FetchError> {
        let mark_damaged = |error: git2::Error| store.mark_damaged(error.message());
        let repository = store.open().map_err(mark_damaged)?;
        let (tree, commit, signed) = {
            let object = match repository.find_object_by_prefix(id, None) {
                Err(error) if error.code() == ErrorCode::NotFound => return Ok(None),
                Err(error) if error.code() == ErrorCode::Ambiguous => {
                    return Err(FetchError::new(
                        code::AMBIGUOUS_REVISION,
                        format!("several ids start with {id}; write all of it"),
                    ));
                }
                found => found.map_err(mark_damaged)?,
            };
            let commit = object
                .peel_to_commit()
                .map_err(|error| match error.code() {
                    ErrorCode::Peel | ErrorCode::InvalidSpec => {
                        no_commit(reference.as_deref().unwrap_or(id))
                    }
                    _ => mark_damaged(error),
                })?;
            let signed = Signed::find(&repository, &object, commit.id(), reference.as_deref());
            (
                commit.tree().map_err(mark_damaged)?.id(),
                Commit::of(&commit, reference),
                signed,
            )
        };
        let objects = Objects::new(remote, store.clone(), repository, tree);
        let source = Arc::new(Source {
            remote: remote.clone(),
            objects,
            commit,
            signed,
        });
        Ok(Some(Self {
            source,
            submodules: Arc::default(),
        }))
    }

    /// The commit.
    pub fn commit(&self) -> &Commit {
        &self.source.commit
    }

    /// Checks that one of `signers` signed the commit, or the annotated tag that named it, and
    /// returns that key's fingerprint. The commit pins the content of its submodules, so their
    /// commits need no signature.
    pub fn verify(&self, signers: &Signers) -> Result<String, Problem> {
        signers.verify(&self.source.signed).map_err(|cause| {
            let why = format!(
                "commit {} {cause}; push a commit that an allowed key has signed",
                self.commit().id
            );
            self.source.remote.problem(code::UNSIGNED_COMMIT, why)
        })
    }
}

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Snapshot")
            .field(&self.source.remote)
            .field(self.commit())
            .finish()
    }
}

fn local_refs(repository: &Repository) -> Refs {
    let name = |reference: &git2::Reference<'_>| {
        String::from_utf8_lossy(reference.name_bytes()).into_owned()
    };
    let head = repository.head().ok();
    let mut refs = Refs {
        head: head.as_ref().map(name),
        targets: BTreeMap::new(),
    };
    let all = repository
        .references()
        .into_iter()
        .flatten()
        .flatten()
        .chain(head);
    refs.targets
        .extend(all.filter_map(|reference| Some((name(&reference), reference.target()?))));
    refs
}

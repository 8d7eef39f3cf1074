//! The files that rendering reads: a commit's, or a folder's.

use tandem_manifest::{Origin, Problem, code, yaml::MAX_FILE_BYTES};

/// A read-only tree of files. Calls may block.
///
/// A path is relative to the root of the tree, has `/` between its parts, and contains no `.`, `..`
/// or symbolic link: the caller resolves those. The root is the empty path.
pub trait Tree: Send + Sync {
    /// A folder's entries, sorted by name, or `None` if the path is not a folder. A folder that
    /// cannot be read, such as a submodule that was not fetched, is an error and never empty.
    fn entries(&self, folder: &str) -> Result<Option<Vec<Entry>>, Problem>;

    /// A file's content, or a symbolic link's target. A file that is too large is rejected before
    /// it is loaded.
    fn read(&self, path: &str) -> Result<Vec<u8>, Problem>;

    /// An identifier that changes whenever anything at or below `path` does. Only an immutable tree
    /// has one.
    fn version(&self, path: &str) -> Option<String>;
}

/// One name in a folder.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// The name, without its folder.
    pub name: String,
    /// Whether it is a file, a folder or a link.
    pub kind: EntryKind,
    /// What [`Tree::version`] would return, which saves a lookup for each file.
    pub version: Option<String>,
}

/// What an [`Entry`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// A regular file.
    File,
    /// A folder or a submodule.
    Folder,
    /// A symbolic link.
    Link,
}

/// Rejects a file that is too large for [`Tree::read`].
pub(crate) fn check_size(path: &str, bytes: u64) -> Result<(), Problem> {
    if bytes <= MAX_FILE_BYTES as u64 {
        return Ok(());
    }
    let message = format!(
        "the file is larger than {} MiB; split it",
        MAX_FILE_BYTES >> 20
    );
    Err(Problem::new(code::TOO_LARGE, message).at(Origin::new(path, 0)))
}

/// Runs blocking work, such as a tree's calls, off the async runtime's threads.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work)
        .await
        .map_err(tokio::task::JoinError::try_into_panic)
    {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task too.
        Err(Err(_)) => std::future::pending().await,
    }
}

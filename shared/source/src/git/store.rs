//! A bare repository on disk that only ever grows.
//!
//! Nothing is repaired or garbage-collected in place. A store that is damaged or has grown large is
//! replaced with an empty one, and its folder is deleted when its last snapshot is dropped.

use std::{
    fs::{self, File},
    io::{BufReader, Seek},
    path::{Path, PathBuf},
    sync::{
        Once,
        atomic::{AtomicBool, Ordering},
    },
};

use git2::{Repository, RepositoryInitOptions, RepositoryOpenFlags};
use tandem_manifest::code;
use tempfile::TempDir;

use super::{
    error::{FetchError, mirror_failed, too_large},
    protocol,
};

const PREFIX: &str = "mirror-v1-";
const MAX_OBJECT_BYTES: usize = 128 << 20;
const MAX_OBJECTS: usize = 5_000_000;

pub(super) struct Store {
    path: PathBuf,
    /// The folder and the lock that shows other processes that it is in use; `None` for a
    /// repository of the user's.
    owned: Option<(TempDir, File)>,
    damaged: AtomicBool,
}

impl Store {
    /// Creates an empty store that only this user can read.
    pub fn create(parent: &Path) -> Result<Self, FetchError> {
        fs::create_dir_all(parent)
            .map_err(|error| mirror_failed(format!("{}: {error}", parent.display())))?;
        // Prevents `sweep` from deleting the new folder before it is locked.
        let creating = File::open(parent).map_err(mirror_failed)?;
        creating.lock_shared().map_err(mirror_failed)?;
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(private)
            .tempdir_in(parent);
        let folder = folder.map_err(mirror_failed)?;
        let lock = File::open(folder.path()).map_err(mirror_failed)?;
        lock.lock().map_err(mirror_failed)?;
        let mut options = RepositoryInitOptions::new();
        options.bare(true).external_template(false);
        Repository::init_opts(folder.path(), &options)
            .map_err(|error| mirror_failed(error.message()))?;
        Ok(Self {
            path: folder.path().into(),
            owned: Some((folder, lock)),
            damaged: AtomicBool::new(false),
        })
    }

    /// A repository of the user's, which is read where it is and never written.
    pub fn borrow(path: &Path) -> Self {
        Self {
            path: path.into(),
            owned: None,
            damaged: AtomicBool::new(false),
        }
    }

    /// Removes the stores that a killed process left behind.
    pub fn sweep(parent: &Path) {
        let (Ok(folder), Ok(entries)) = (File::open(parent), fs::read_dir(parent)) else {
            return;
        };
        if folder.try_lock().is_err() {
            return;
        }
        for entry in entries
            .flatten()
            .filter(|entry| entry.file_name().to_string_lossy().starts_with(PREFIX))
        {
            if File::open(entry.path()).is_ok_and(|store| store.try_lock().is_ok()) {
                fs::remove_dir_all(entry.path()).ok();
            }
        }
    }

    pub fn open(&self) -> Result<Repository, git2::Error> {
        limit_packs();
        Repository::open_ext(&self.path, RepositoryOpenFlags::NO_SEARCH, [""; 0])
    }

    /// An anonymous temporary file for a server's response.
    pub fn scratch(&self) -> Result<File, FetchError> {
        tempfile::tempfile_in(&self.path).map_err(|error| self.mark_damaged(error))
    }

    /// Adds the pack from a server's response. Its objects appear all at once or not at all.
    pub fn add(&self, mut response: File) -> Result<(), FetchError> {
        response.rewind().map_err(mirror_failed)?;
        let repository = self
            .open()
            .map_err(|error| self.mark_damaged(error.message()))?;
        let objects = repository
            .odb()
            .map_err(|error| self.mark_damaged(error.message()))?;
        let mut pack = objects
            .packwriter()
            .map_err(|error| self.mark_damaged(error.message()))?;
        protocol::copy_pack(&mut BufReader::new(response), &mut pack).map_err(
            |error| match error {
                // The writer's own error says only that there was one.
                protocol::Error::Write(_) => self.pack_error(&git2::Error::last_error(-1)),
                error => error.into(),
            },
        )?;
        pack.commit().map_err(|error| self.pack_error(&error))?;
        Ok(())
    }

    /// Only libgit2's message distinguishes a pack that exceeds its limits from a damaged store.
    fn pack_error(&self, error: &git2::Error) -> FetchError {
        match error.message() {
            message
                if message.contains("object too large")
                    || message.contains("overly large object") =>
            {
                too_large("one of its files", MAX_OBJECT_BYTES as u64)
            }
            "too many objects" => FetchError::new(
                code::REPOSITORY_TOO_LARGE,
                format!("it has over {MAX_OBJECTS} objects; use a smaller repository"),
            ),
            message => self.mark_damaged(message),
        }
    }

    /// Marks the store as damaged, so that the next caller replaces it, and returns the error to
    /// report. A repository of the user's is never replaced.
    pub fn mark_damaged(&self, cause: impl std::fmt::Display) -> FetchError {
        if self.owned.is_none() {
            return FetchError::new(
                code::FETCH_FAILED,
                format!("it cannot be read: {cause}; run `git fsck` in it"),
            );
        }
        self.damaged.store(true, Ordering::Relaxed);
        mirror_failed(cause)
    }

    pub fn is_damaged(&self) -> bool {
        self.damaged.load(Ordering::Relaxed)
    }
}

/// Indexing unpacks objects in memory, and a small pack can hold gigabytes of zeros or claim
/// billions of objects.
#[expect(unsafe_code, reason = "git2 has no wrapper for these options")]
fn limit_packs() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        libgit2_sys::init();
        // SAFETY: each option takes one `size_t` and stores it in a word that libgit2 otherwise
        // only reads.
        unsafe {
            libgit2_sys::git_libgit2_opts(
                libgit2_sys::GIT_OPT_SET_PACK_MAX_OBJECT_SIZE as _,
                MAX_OBJECT_BYTES,
            );
            libgit2_sys::git_libgit2_opts(
                libgit2_sys::GIT_OPT_SET_PACK_MAX_OBJECTS as _,
                MAX_OBJECTS,
            );
        }
    });
}

//! A bare repository on disk that only ever grows.
//!
//! Nothing is repaired or collected in place. A store that is damaged or has grown large is
//! replaced by an empty one, and its folder goes when the last snapshot of it does.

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
    protocol,
    transport::{Fault, disk_fault, too_large},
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
    /// Makes an empty store that only this user can read.
    pub fn create(parent: &Path) -> Result<Self, Fault> {
        fs::create_dir_all(parent)
            .map_err(|error| disk_fault(format!("{}: {error}", parent.display())))?;
        // Holds off a sweep until the new folder is locked.
        let creating = File::open(parent).map_err(disk_fault)?;
        creating.lock_shared().map_err(disk_fault)?;
        let private = std::os::unix::fs::PermissionsExt::from_mode(0o700);
        let folder = tempfile::Builder::new()
            .prefix(PREFIX)
            .permissions(private)
            .tempdir_in(parent);
        let folder = folder.map_err(disk_fault)?;
        let lock = File::open(folder.path()).map_err(disk_fault)?;
        lock.lock().map_err(disk_fault)?;
        let mut options = RepositoryInitOptions::new();
        options.bare(true).external_template(false);
        Repository::init_opts(folder.path(), &options)
            .map_err(|error| disk_fault(error.message()))?;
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

    /// A file with no name, for a server's answer.
    pub fn scratch(&self) -> Result<File, Fault> {
        tempfile::tempfile_in(&self.path).map_err(|error| self.fail(error))
    }

    /// Takes in the pack from a server's answer. Its objects appear all at once or not at all.
    pub fn add(&self, mut answer: File) -> Result<(), Fault> {
        answer.rewind().map_err(disk_fault)?;
        let repository = self.open().map_err(|error| self.fail(error.message()))?;
        let objects = repository
            .odb()
            .map_err(|error| self.fail(error.message()))?;
        let mut pack = objects
            .packwriter()
            .map_err(|error| self.fail(error.message()))?;
        protocol::copy_pack(&mut BufReader::new(answer), &mut pack).map_err(
            |error| match error {
                // The writer's own error says only that there was one.
                protocol::Error::Write(_) => self.refuse(&git2::Error::last_error(-1)),
                error => error.into(),
            },
        )?;
        pack.commit().map(drop).map_err(|error| self.refuse(&error))
    }

    /// libgit2 tells a pack that is past its limits from a fault of the store only in words.
    fn refuse(&self, error: &git2::Error) -> Fault {
        match error.message() {
            said if said.contains("object too large") || said.contains("overly large object") => {
                too_large("one of its files", MAX_OBJECT_BYTES as u64)
            }
            "too many objects" => (
                code::REPOSITORY_TOO_LARGE,
                format!("it has over {MAX_OBJECTS} objects; use a smaller repository"),
            ),
            said => self.fail(said),
        }
    }

    /// Notes that the store cannot be relied on, so that the next caller replaces it.
    pub fn fail(&self, cause: impl std::fmt::Display) -> Fault {
        if self.owned.is_none() {
            return (
                code::FETCH_FAILED,
                format!("it cannot be read: {cause}; run `git fsck` in it"),
            );
        }
        self.damaged.store(true, Ordering::Relaxed);
        disk_fault(cause)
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

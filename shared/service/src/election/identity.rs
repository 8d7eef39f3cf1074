//! The name under which a process holds a Lease.
//!
//! Two live processes never share one. A process that follows a killed one gets the same name, and
//! so leads at once: the name is kept in a file, and the file's lock proves that its last user is
//! dead.

use std::{
    fmt,
    fs::{self, File, TryLockError},
    io::{self, Read, Write},
    os::unix::fs::MetadataExt,
    path::Path,
};

/// A name that is this process's alone for as long as the value lives.
#[derive(Debug)]
pub struct Identity {
    name: String,
    _lock: Option<File>,
}

impl Identity {
    /// A name that was never used before, such as `bootstrap_laptop_3fa9…` for the purpose
    /// `bootstrap`.
    pub fn unique(purpose: &str) -> Self {
        Self {
            name: format!("{purpose}_{}_{:016x}", host(), fastrand::u64(..)),
            _lock: None,
        }
    }

    /// The first name kept in `folder` that no live process has.
    pub fn stored(folder: &Path) -> io::Result<Self> {
        let folder = folder.join("v1");
        fs::create_dir_all(&folder)?;
        let mut slot = 0;
        loop {
            let file = File::options()
                .read(true)
                .append(true)
                .create(true)
                .open(folder.join(slot.to_string()))?;
            match file.try_lock() {
                Ok(()) => return Self::from_locked(file),
                Err(TryLockError::WouldBlock) => slot += 1,
                Err(TryLockError::Error(error)) => return Err(error),
            }
        }
    }

    fn from_locked(mut file: File) -> io::Result<Self> {
        let mut seed = [0; 8];
        if file.read_exact(&mut seed).is_err() {
            fastrand::fill(&mut seed);
            file.set_len(0)?;
            file.write_all(&seed)?;
        }
        // A lock says nothing about a copy of the file, or about another host, so each gives
        // another name.
        let metadata = file.metadata()?;
        let number = u64::from_le_bytes(seed) ^ metadata.ino() ^ metadata.dev().rotate_left(40);
        Ok(Self {
            name: format!("{}_{number:016x}", host()),
            _lock: Some(file),
        })
    }

    /// The name, as the Lease's `holderIdentity` shows it.
    pub fn as_str(&self) -> &str {
        &self.name
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// In a Pod, the Pod's name.
pub(crate) fn host() -> String {
    fs::read_to_string("/proc/sys/kernel/hostname")
        .map_or("localhost".into(), |name| name.trim().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_passes_to_a_successor_but_never_to_a_concurrent_process_or_a_copy() {
        let folder = std::env::temp_dir().join(format!("tandem-identity-{:x}", fastrand::u64(..)));
        let first = Identity::stored(&folder).unwrap();
        let name = first.to_string();
        assert_ne!(Identity::stored(&folder).unwrap().as_str(), name);

        fs::create_dir_all(folder.join("copy/v1")).unwrap();
        fs::copy(folder.join("v1/0"), folder.join("copy/v1/0")).unwrap();
        assert_ne!(
            Identity::stored(&folder.join("copy")).unwrap().as_str(),
            name
        );

        drop(first);
        assert_eq!(Identity::stored(&folder).unwrap().as_str(), name);
        fs::remove_dir_all(folder).unwrap();
    }
}

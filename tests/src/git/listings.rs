//! Remembers what `git upload-pack` has listed, so that polling an unchanged repository starts no
//! process.

use std::{
    collections::{BTreeMap, HashMap},
    fs, io,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;

/// The contents of each file that a list of refs depends on.
type RefFiles = BTreeMap<PathBuf, Vec<u8>>;

#[derive(Default)]
pub(super) struct Listings(Mutex<HashMap<PathBuf, (RefFiles, Vec<u8>)>>);

impl Listings {
    /// The last result of `list` for a repository, if no ref has changed since. Otherwise runs it.
    pub async fn get(
        &self,
        repo: &Path,
        list: impl Future<Output = io::Result<Vec<u8>>>,
    ) -> io::Result<Vec<u8>> {
        let before = ref_files(repo);
        if let Some((files, listing)) = self.0.lock().get(repo)
            && *files == before
        {
            return Ok(listing.clone());
        }
        let listing = list.await?;
        // A commit may have been made while Git ran.
        if !listing.is_empty() && ref_files(repo) == before {
            self.0.lock().insert(repo.into(), (before, listing.clone()));
        }
        Ok(listing)
    }
}

fn ref_files(repo: &Path) -> RefFiles {
    let mut files = RefFiles::new();
    let roots = [
        "HEAD",
        "config",
        "packed-refs",
        "refs",
        "reftable",
        "shallow",
    ];
    let mut pending = Vec::from(roots.map(|name| repo.join(".git").join(name)));
    while let Some(path) = pending.pop() {
        if let Ok(contents) = fs::read(&path) {
            files.insert(path, contents);
        } else if let Ok(entries) = fs::read_dir(&path) {
            pending.extend(entries.flatten().map(|entry| entry.path()));
        }
    }
    files
}

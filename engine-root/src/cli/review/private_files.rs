//! Keeps the reviewer's credential files out of a checkout's tree.
//!
//! CI jobs often write them beside the checkout's own files, where a kustomization in the change
//! under review could read them into an object, or into the address of a nested RootSync.

use std::{
    env,
    path::{Path, PathBuf},
};

use tandem_manifest::Problem;
use tandem_source::{Entry, Tree, render::Folder};

/// A folder on disk, without some of its files.
pub struct WithoutPrivate {
    folder: Folder,
    /// Paths in the tree.
    hidden: Vec<PathBuf>,
}

/// The credential files that the environment names.
pub fn from_environment() -> Vec<PathBuf> {
    let variables = ["KUBECONFIG", "GOOGLE_APPLICATION_CREDENTIALS"].map(env::var_os);
    let mut files: Vec<_> = variables
        .iter()
        .flatten()
        .flat_map(env::split_paths)
        .collect();
    files.extend(env::home_dir().map(|home| home.join(".kube")));
    files
}

impl WithoutPrivate {
    /// As [`Folder::around`].
    pub fn around(path: &Path, private: &[PathBuf]) -> anyhow::Result<(Self, String)> {
        let (folder, inner) = Folder::around(path)?;
        let mut top = path.canonicalize()?;
        for _ in Path::new(&inner).components() {
            top.pop();
        }
        let in_tree =
            |file: &PathBuf| Some(file.canonicalize().ok()?.strip_prefix(&top).ok()?.into());
        let hidden = private.iter().filter_map(in_tree).collect();
        Ok((Self { folder, hidden }, inner))
    }
}

/// Rendering resolves every path through [`Tree::entries`], so it never reads a file that is left
/// out there.
impl Tree for WithoutPrivate {
    fn entries(&self, folder: &str) -> Result<Option<Vec<Entry>>, Problem> {
        let mut entries = self.folder.entries(folder)?;
        if let Some(entries) = &mut entries {
            entries.retain(|entry| !self.hidden.contains(&Path::new(folder).join(&entry.name)));
        }
        Ok(entries)
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        self.folder.read(path)
    }

    fn version(&self, path: &str) -> Option<String> {
        self.folder.version(path)
    }
}

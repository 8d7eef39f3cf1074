//! A folder on disk as a [`Tree`], for the commands that check a working copy.

use std::{
    env, fs, io,
    path::{Path, PathBuf},
};

use tandem_manifest::{Origin, Problem, code};

use crate::{Entry, EntryKind, Tree, tree::check_size};

/// The files below one folder on disk.
#[derive(Clone, Debug)]
pub struct Folder {
    top: PathBuf,
}

impl Folder {
    /// The tree that is rooted at the folder `top`.
    pub fn new(top: impl Into<PathBuf>) -> Self {
        Self { top: top.into() }
    }

    /// The tree that contains a file or folder, and its path in that tree. The tree is rooted at
    /// the Git checkout, so that an overlay finds its base. With no checkout, it is rooted at the
    /// working directory if that contains `path`, and otherwise at `path`.
    pub fn around(path: &Path) -> Result<(Self, String), Problem> {
        let shown = path.to_string_lossy();
        let real = path
            .canonicalize()
            .map_err(|error| unreadable(&shown, &error))?;
        let nearest = if real.is_dir() {
            &real
        } else {
            real.parent().unwrap_or(&real)
        };
        let here = env::current_dir()
            .ok()
            .filter(|here| real.starts_with(here));
        let checkout = nearest
            .ancestors()
            .find(|folder| folder.join(".git").exists());
        let top = checkout.or(here.as_deref()).unwrap_or(nearest);
        let relative = real.strip_prefix(top).unwrap_or(&real);
        Ok((Self::new(top), relative.to_string_lossy().into()))
    }

    fn list(&self, folder: &str) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(self.top.join(folder))? {
            let entry = entry?;
            let kind = match entry.file_type()? {
                kind if kind.is_symlink() => EntryKind::Link,
                kind if kind.is_dir() => EntryKind::Folder,
                kind if kind.is_file() => EntryKind::File,
                // Git holds no pipes or devices, and reading one could block for ever.
                _ => continue,
            };
            if entry.file_name() != ".git" {
                entries.push(Entry {
                    name: entry.file_name().to_string_lossy().into(),
                    kind,
                    version: None,
                });
            }
        }
        entries.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(entries)
    }
}

impl Tree for Folder {
    fn entries(&self, folder: &str) -> Result<Option<Vec<Entry>>, Problem> {
        match self.list(folder) {
            Ok(entries) => Ok(Some(entries)),
            Err(error)
                if matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(unreadable(folder, &error)),
        }
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        let file = self.top.join(path);
        let metadata = fs::symlink_metadata(&file).map_err(|error| unreadable(path, &error))?;
        check_size(path, metadata.len())?;
        let content = if metadata.is_symlink() {
            fs::read_link(&file).map(|target| target.into_os_string().into_encoded_bytes())
        } else {
            fs::read(&file)
        };
        content.map_err(|error| unreadable(path, &error))
    }

    fn version(&self, _: &str) -> Option<String> {
        None
    }
}

fn unreadable(path: &str, error: &io::Error) -> Problem {
    Problem::new(
        code::PATH_NOT_FOUND,
        format!("the path cannot be read: {error}"),
    )
    .at(Origin::new(path, 0))
}

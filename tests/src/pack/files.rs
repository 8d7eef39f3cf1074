//! A tree of files that always gives the same tar: sorted, owned by root, and with no dates.

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use tar::{EntryType, Header};

use crate::Architecture;

enum Content {
    Folder,
    File(Vec<u8>),
    Link(PathBuf),
}

/// Paths, each with its mode and content. Folders are made as needed.
#[derive(Default)]
pub struct Files(BTreeMap<PathBuf, (u32, Content)>);

impl Files {
    /// Adds a file that anyone may run.
    pub fn program(&mut self, path: impl AsRef<Path>, from: &Path) -> Result<()> {
        self.add(path.as_ref(), 0o755, Content::File(read(from)?));
        Ok(())
    }

    /// Adds a file, or a folder and all in it. Links within a folder stay links.
    pub fn copy(&mut self, path: impl AsRef<Path>, from: &Path) -> Result<()> {
        if !from.is_dir() {
            self.add(path.as_ref(), 0o644, Content::File(read(from)?));
            return Ok(());
        }
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let path = path.as_ref().join(entry.file_name());
            match fs::read_link(entry.path()) {
                Ok(target) => self.link(path, target),
                Err(_) => self.copy(path, &entry.path())?,
            }
        }
        Ok(())
    }

    /// Adds a file with this content.
    pub fn text(&mut self, path: impl AsRef<Path>, text: impl Into<Vec<u8>>) {
        self.add(path.as_ref(), 0o644, Content::File(text.into()));
    }

    /// Adds a symbolic link.
    pub fn link(&mut self, path: impl AsRef<Path>, target: impl Into<PathBuf>) {
        self.add(path.as_ref(), 0o777, Content::Link(target.into()));
    }

    /// Adds a folder that anyone may write in.
    pub fn shared_folder(&mut self, path: impl AsRef<Path>) {
        self.add(path.as_ref(), 0o1777, Content::Folder);
    }

    /// The same files, in a folder.
    #[must_use]
    pub fn below(self, folder: &Path) -> Self {
        let mut moved = Self::default();
        for (path, (mode, content)) in self.0 {
            moved.add(&folder.join(path), mode, content);
        }
        moved
    }

    /// The architecture of the programs, if there are any. It is an error if they differ.
    pub fn architecture(&self) -> Result<Option<Architecture>> {
        let mut examples = BTreeMap::new();
        for (path, (_, content)) in &self.0 {
            if let Content::File(bytes) = content
                && let Some(architecture) = Architecture::of_program(bytes)
            {
                examples.insert(architecture, path.display());
            }
        }
        match Vec::from_iter(examples).as_slice() {
            [] => Ok(None),
            [(architecture, _)] => Ok(Some(*architecture)),
            [(first, one), (second, other), ..] => bail!(
                "{one} is for {} and {other} is for {}; give programs for one architecture",
                first.machine(),
                second.machine()
            ),
        }
    }

    fn add(&mut self, path: &Path, mode: u32, content: Content) {
        let path = path.strip_prefix("/").unwrap_or(path);
        for folder in path
            .ancestors()
            .skip(1)
            .filter(|folder| *folder != Path::new(""))
        {
            self.0
                .entry(folder.into())
                .or_insert((0o755, Content::Folder));
        }
        self.0.insert(path.into(), (mode, content));
    }

    /// Writes them as a tar file, and returns `to`.
    pub fn write_tar<W: Write>(&self, to: W) -> io::Result<W> {
        let mut tar = tar::Builder::new(to);
        for (path, (mode, content)) in &self.0 {
            let (kind, bytes) = match content {
                Content::Folder => (EntryType::Directory, &[][..]),
                Content::File(bytes) => (EntryType::Regular, &bytes[..]),
                Content::Link(_) => (EntryType::Symlink, &[][..]),
            };
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(*mode);
            header.set_uid(0);
            header.set_gid(0);
            header.set_size(bytes.len() as u64);
            match content {
                Content::Link(target) => tar.append_link(&mut header, path, target)?,
                _ => tar.append_data(&mut header, path, bytes)?,
            }
        }
        tar.into_inner()
    }
}

fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

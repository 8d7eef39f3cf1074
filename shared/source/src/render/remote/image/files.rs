//! An image's files as a [`Tree`]. Their names are in memory and their content is in one unnamed
//! temporary file, so no name or link in an image can touch the disk.

use std::{collections::BTreeMap, fs::File, os::unix::fs::FileExt};

use tandem_manifest::{Problem, code};

use crate::{
    Entry, EntryKind, Tree,
    render::paths::{join, missing, origin},
    tree::check_size,
};

pub(super) type Folder = BTreeMap<String, Node>;

#[derive(Clone)]
pub(super) enum Node {
    Folder(Folder),
    /// A part of [`Files::content`].
    File {
        offset: u64,
        size: u64,
    },
    /// A symbolic link's target. [`Paths`](crate::render::Paths) refuses one that leads outside.
    Link(String),
}

pub(super) struct Files {
    pub digest: String,
    pub top: Folder,
    /// The decompressed layers, one after another.
    pub content: File,
    /// The size of `content`.
    pub bytes: u64,
    /// How many entries the layers had.
    pub entries: usize,
}

/// What is at `path` below `top`. It follows no link.
pub(super) fn find<'a>(top: &'a Folder, path: &str) -> Option<&'a Node> {
    let mut parts = path.split('/');
    let first = top.get(parts.next()?)?;
    parts.try_fold(first, |node, part| match node {
        Node::Folder(folder) => folder.get(part),
        Node::File { .. } | Node::Link(_) => None,
    })
}

impl Tree for Files {
    fn entries(&self, folder: &str) -> Result<Option<Vec<Entry>>, Problem> {
        let nodes = match find(&self.top, folder) {
            _ if folder.is_empty() => &self.top,
            Some(Node::Folder(nodes)) => nodes,
            _ => return Ok(None),
        };
        let entry = |(name, node): (&String, &Node)| Entry {
            name: name.clone(),
            kind: match node {
                Node::Folder(_) => EntryKind::Folder,
                Node::File { .. } => EntryKind::File,
                Node::Link(_) => EntryKind::Link,
            },
            version: self.version(&join(folder, name)),
        };
        Ok(Some(nodes.iter().map(entry).collect()))
    }

    fn read(&self, path: &str) -> Result<Vec<u8>, Problem> {
        match find(&self.top, path) {
            Some(&Node::File { offset, size }) => {
                check_size(path, size)?;
                let mut bytes = vec![0; size as usize];
                self.content
                    .read_exact_at(&mut bytes, offset)
                    .map_err(|error| {
                        let message =
                            format!("the engine's copy of the image is unreadable: {error}");
                        Problem::new(code::MIRROR_FAILED, message).at(origin(path))
                    })?;
                Ok(bytes)
            }
            Some(Node::Link(target)) => Ok(target.clone().into()),
            Some(Node::Folder(_)) | None => Err(missing(path)),
        }
    }

    fn version(&self, path: &str) -> Option<String> {
        Some(format!("{}/{path}", self.digest))
    }
}

//! Applies an image's layers in order, with their whiteouts. Every call blocks.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, BufReader, Read, Seek, SeekFrom, Write},
    path::Path,
};

use flate2::read::MultiGzDecoder;
use ruzstd::decoding::{
    StreamingDecoder,
    errors::{FrameDecoderError, ReadFrameHeaderError},
};
use tandem_manifest::{Code, code};
use tar::EntryType;

use super::files::{Files, Folder, Node, find};
use crate::render::{
    MAX_INPUT_BYTES, MAX_INPUT_FILES,
    paths::{clean, file_name, parent},
};

const MAX_PATH_BYTES: usize = 1024;
const TAR_BLOCK: usize = 512;
/// The prefix of an entry that removes a name of the layers below.
const WHITEOUT: &str = ".wh.";
/// The entry that removes everything that the layers below have in its folder.
const OPAQUE_WHITEOUT: &str = ".wh..wh..opq";

/// Why an image's layers are unusable.
#[derive(Debug, thiserror::Error)]
pub(super) enum LayerError {
    #[error("it has no files; push an image that has the manifests")]
    Empty,
    /// The readers' own errors quote what they read, so they are not shown.
    #[error(
        "a layer is not a whole tar archive, plain or with gzip or zstd; build the image again"
    )]
    Damaged,
    #[error("the path {0:?} leads out of the image; build it from the manifests' own folder")]
    Escapes(String),
    #[error("{0:?} is below a file or a link; build the image with a folder there")]
    NotInFolder(String),
    #[error("{0:?} is a hard link to no file of the image; build it with the file itself")]
    DanglingHardLink(String),
    #[error("{0:?} is a sparse file or a special file; build the image with plain files")]
    Unsupported(String),
    #[error(
        "it holds over {MAX_INPUT_FILES} entries or {} MiB, or a path of over {MAX_PATH_BYTES} \
         bytes; push only the manifests",
        MAX_INPUT_BYTES >> 20
    )]
    TooLarge,
    #[error("it cannot be stored: {0}; check the engine's cache folder")]
    Storage(#[from] io::Error),
}

impl LayerError {
    pub fn code(&self) -> Code {
        match self {
            Self::TooLarge => code::TOO_LARGE,
            Self::Storage(_) => code::MIRROR_FAILED,
            _ => code::BAD_IMAGE,
        }
    }
}

/// What one entry of a layer adds.
enum Addition {
    Node(Node),
    HardLink(String),
}

/// The image so far.
pub(super) struct Unpacker {
    top: Folder,
    content: File,
    bytes: u64,
    entries: usize,
}

impl Unpacker {
    pub fn new(scratch: &Path) -> Result<Self, LayerError> {
        fs::create_dir_all(scratch)?;
        Ok(Self {
            top: Folder::new(),
            content: tempfile::tempfile_in(scratch)?,
            bytes: 0,
            entries: 0,
        })
    }

    /// Applies the next layer. Tools disagree about media types, so its content decides what it is.
    /// One that is not an archive is a single file if it has a title, as `oras push` gives it.
    pub fn apply(&mut self, layer: &[u8], title: Option<&str>) -> Result<(), LayerError> {
        let offset = self.bytes;
        self.content.seek(SeekFrom::Start(offset))?;
        let is_compressed = self.store_decompressed(layer)?;
        let size = self.bytes - offset;
        let additions = match title {
            Some(title) if !is_compressed && !is_tar(layer) => {
                self.count_entry()?;
                let file = Addition::Node(Node::File { offset, size });
                vec![(clean_path(title.as_bytes())?, file)]
            }
            _ => self.read_archive(offset, size)?,
        };
        // A whiteout hides only what the layers below have, wherever it is in its own layer.
        let (whiteouts, additions): (Vec<_>, Vec<_>) = additions
            .into_iter()
            .partition(|(path, _)| file_name(path).starts_with(WHITEOUT));
        for (path, _) in whiteouts {
            self.white_out(&path);
        }
        // As in Config Sync, the first of a layer's entries for a path counts.
        let mut added = HashSet::new();
        for (path, addition) in additions {
            if !path.is_empty() && added.insert(path.clone()) {
                self.add(&path, addition)?;
            }
        }
        Ok(())
    }

    /// An image with no files is refused, because syncing it would delete every object.
    pub fn finish(self, digest: String) -> Result<Files, LayerError> {
        if !has_files(&self.top) {
            return Err(LayerError::Empty);
        }
        Ok(Files {
            digest,
            top: self.top,
            content: self.content,
            bytes: self.bytes,
            entries: self.entries,
        })
    }

    /// Returns whether the layer was compressed.
    fn store_decompressed(&mut self, mut layer: &[u8]) -> Result<bool, LayerError> {
        match layer {
            [0x1f, 0x8b, ..] => self.store(MultiGzDecoder::new(layer))?,
            [0x28, 0xb5, 0x2f, 0xfd, ..] => {
                while !layer.is_empty() {
                    self.store_zstd_frame(&mut layer)?;
                }
            }
            _ => return self.store(layer).map(|()| false),
        }
        Ok(true)
    }

    fn store_zstd_frame(&mut self, rest: &mut &[u8]) -> Result<(), LayerError> {
        let skipped = match StreamingDecoder::new(&mut *rest) {
            Ok(frame) => return self.store(frame),
            Err(FrameDecoderError::ReadFrameHeaderError(ReadFrameHeaderError::SkipFrame {
                length,
                ..
            })) => length as usize,
            Err(_) => return Err(LayerError::Damaged),
        };
        *rest = rest.get(skipped..).ok_or(LayerError::Damaged)?;
        Ok(())
    }

    fn store(&mut self, mut from: impl Read) -> Result<(), LayerError> {
        let mut buffer = [0; 16 << 10];
        loop {
            let length = from.read(&mut buffer).map_err(|_| LayerError::Damaged)?;
            if length == 0 {
                return Ok(());
            }
            self.bytes += length as u64;
            if self.bytes > MAX_INPUT_BYTES as u64 {
                return Err(LayerError::TooLarge);
            }
            self.content.write_all(&buffer[..length])?;
        }
    }

    /// The entries of the tar archive that is stored at `start`.
    fn read_archive(
        &mut self,
        start: u64,
        size: u64,
    ) -> Result<Vec<(String, Addition)>, LayerError> {
        let mut content = self.content.try_clone()?;
        content.seek(SeekFrom::Start(start))?;
        let mut archive = tar::Archive::new(BufReader::new(content.take(size)));
        let mut additions = Vec::new();
        for entry in archive.entries().map_err(|_| LayerError::Damaged)? {
            let mut entry = entry.map_err(|_| LayerError::Damaged)?;
            self.count_entry()?;
            let kind = entry.header().entry_type();
            if kind.is_pax_global_extensions() {
                continue;
            }
            let path = clean_path(&entry.path_bytes())?;
            let target = entry.link_name_bytes().unwrap_or_default().into_owned();
            let addition = match kind {
                _ if is_pax_sparse(&mut entry) => return Err(LayerError::Unsupported(path)),
                EntryType::Directory => Addition::Node(Node::Folder(Folder::new())),
                EntryType::Regular | EntryType::Continuous => Addition::Node(Node::File {
                    offset: start + entry.raw_file_position(),
                    size: entry.size(),
                }),
                EntryType::Symlink => Addition::Node(Node::Link(path_text(&target)?)),
                EntryType::Link => Addition::HardLink(clean_path(&target)?),
                // These have no content, and Git could not hold them either.
                EntryType::Char | EntryType::Block | EntryType::Fifo => continue,
                _ => return Err(LayerError::Unsupported(path)),
            };
            additions.push((path, addition));
        }
        Ok(additions)
    }

    fn white_out(&mut self, path: &str) {
        let mut folder = &mut self.top;
        for part in parent(path).split_terminator('/') {
            match folder.get_mut(part) {
                Some(Node::Folder(below)) => folder = below,
                _ => return,
            }
        }
        match file_name(path) {
            OPAQUE_WHITEOUT => folder.clear(),
            name => drop(folder.remove(&name[WHITEOUT.len()..])),
        }
    }

    fn add(&mut self, path: &str, addition: Addition) -> Result<(), LayerError> {
        let node = match addition {
            Addition::Node(node) => node,
            Addition::HardLink(target) => match find(&self.top, &target) {
                Some(node @ (Node::File { .. } | Node::Link(_))) => node.clone(),
                _ => return Err(LayerError::DanglingHardLink(path.into())),
            },
        };
        let mut folder = &mut self.top;
        for part in parent(path).split_terminator('/') {
            let below = folder.entry(part.into()).or_insert_with(|| {
                self.entries += 1;
                Node::Folder(Folder::new())
            });
            match below {
                Node::Folder(below) => folder = below,
                _ => return Err(LayerError::NotInFolder(path.into())),
            }
        }
        // Folders of different layers merge. Anything else is replaced.
        let name = file_name(path);
        if !matches!(
            (folder.get(name), &node),
            (Some(Node::Folder(_)), Node::Folder(_))
        ) {
            folder.insert(name.into(), node);
        }
        self.check_entries()
    }

    fn count_entry(&mut self) -> Result<(), LayerError> {
        self.entries += 1;
        self.check_entries()
    }

    fn check_entries(&self) -> Result<(), LayerError> {
        if self.entries > MAX_INPUT_FILES {
            return Err(LayerError::TooLarge);
        }
        Ok(())
    }
}

/// Whether bytes begin with a tar header, or with the zeros that end an archive.
fn is_tar(bytes: &[u8]) -> bool {
    let Some(block) = bytes.get(..TAR_BLOCK) else {
        return false;
    };
    let mut archive = tar::Archive::new(block);
    let entries = archive.entries().map(|entries| entries.raw(true));
    entries.is_ok_and(|mut entries| entries.next().is_none_or(|entry| entry.is_ok()))
}

/// Such an entry looks like a regular file, but its content is encoded.
fn is_pax_sparse(entry: &mut tar::Entry<impl Read>) -> bool {
    let extensions = entry.pax_extensions().ok().flatten();
    let mut extensions = extensions.into_iter().flatten().flatten();
    extensions.any(|extension| extension.key_bytes().starts_with(b"GNU.sparse."))
}

fn path_text(bytes: &[u8]) -> Result<String, LayerError> {
    if bytes.len() > MAX_PATH_BYTES {
        return Err(LayerError::TooLarge);
    }
    Ok(String::from_utf8_lossy(bytes).into())
}

/// A path from the top of the image, which is also where an absolute path starts.
fn clean_path(bytes: &[u8]) -> Result<String, LayerError> {
    let path = path_text(bytes)?;
    clean("", &path).map_err(|_| LayerError::Escapes(path))
}

fn has_files(folder: &Folder) -> bool {
    folder.values().any(|node| match node {
        Node::Folder(below) => has_files(below),
        Node::File { .. } => true,
        Node::Link(_) => false,
    })
}

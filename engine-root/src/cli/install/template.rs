//! The platform repository that this binary carries.
//!
//! The crate's `platform-repo` is a symbolic link to the project's. A Git checkout keeps the link
//! and `cargo package` follows it, so there is one copy however the binary is built.

use std::path::Path;

use include_dir::{Dir, DirEntry, include_dir};

/// The image that the Deployments name until the user gives one. Nobody can register its domain.
pub const PLACEHOLDER_IMAGE: &str =
    concat!("registry.example.com/tandem:", env!("CARGO_PKG_VERSION"));

static TOP: Dir = include_dir!("$CARGO_MANIFEST_DIR/platform-repo");

/// Each file's path from the repository's top, and its text.
pub fn files() -> Vec<(&'static Path, &'static str)> {
    let mut files = Vec::new();
    let mut folders = vec![&TOP];
    while let Some(folder) = folders.pop() {
        for entry in folder.entries() {
            match entry {
                DirEntry::Dir(folder) => folders.push(folder),
                DirEntry::File(file) => {
                    if let Some(text) = file.contents_utf8() {
                        files.push((file.path(), text));
                    }
                }
            }
        }
    }
    files.sort();
    files
}

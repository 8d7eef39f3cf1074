//! The input files of one run of a program. It can see nothing else, so they also determine when
//! its cached result is stale.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use tandem_manifest::{Digest, Problem, code, read::reject_git_artifacts};

use crate::{
    EntryKind, Tree,
    render::paths::{Paths, ResolvedPath, dangling, join, origin},
};

/// The maximum number of files in one run.
pub const MAX_INPUT_FILES: usize = 20_000;
/// The maximum total size of those files, and of one unpacked chart.
pub const MAX_INPUT_BYTES: usize = 128 << 20;
const MAX_DEPTH: usize = 64;

/// Regular files, by their path in the run's folder. Links have been replaced by what they name.
#[derive(Default)]
pub struct Files {
    files: BTreeMap<String, Content>,
    held_bytes: usize,
    steps: usize,
}

enum Content {
    /// Not read unless the program has to run.
    Stored {
        tree: Arc<dyn Tree>,
        path: String,
        version: String,
    },
    Held(Arc<[u8]>),
}

/// What to do with a link that leads nowhere, or out of the tree.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum BadLinks {
    /// The program finds files by listing folders, so an object would silently go missing.
    Refuse,
    /// The program is given each file's name, and reports a missing one itself.
    Skip,
}

impl Files {
    /// Adds a file, or replaces one.
    pub fn put(&mut self, at: String, bytes: impl Into<Arc<[u8]>>) -> Result<(), Problem> {
        let bytes = bytes.into();
        self.held_bytes += bytes.len();
        self.files.insert(at, Content::Held(bytes));
        self.count_step()
    }

    /// Adds a tree's file, unless something is there already.
    pub fn copy(&mut self, at: String, paths: &Paths, file: ResolvedPath) -> Result<(), Problem> {
        match file.version {
            _ if self.files.contains_key(&at) => Ok(()),
            None => self.put(
                at,
                without_git_artifacts(&file.path, paths.tree.read(&file.path)?)?,
            ),
            Some(version) => {
                self.files.insert(
                    at,
                    Content::Stored {
                        tree: paths.tree.clone(),
                        path: file.path,
                        version,
                    },
                );
                self.count_step()
            }
        }
    }

    /// Adds everything below a tree's folder.
    pub fn copy_folder(
        &mut self,
        at: &str,
        paths: &Paths,
        folder: &str,
        bad_links: BadLinks,
    ) -> Result<(), Problem> {
        if at.matches('/').count() > MAX_DEPTH {
            let message = format!(
                "folders are nested more than {MAX_DEPTH} deep, or a symbolic link forms a loop"
            );
            return Err(Problem::new(code::TOO_LARGE, message).at(origin(folder)));
        }
        for entry in paths.entries(folder)?.iter() {
            self.count_step()?;
            let path = join(folder, &entry.name);
            let resolved = match paths
                .find(folder, &entry.name)
                .and_then(|resolved| resolved.ok_or_else(|| dangling(&path)))
            {
                Ok(resolved) => resolved,
                Err(_) if bad_links == BadLinks::Skip && entry.kind == EntryKind::Link => continue,
                Err(problem) => return Err(problem),
            };
            let destination = join(at, &entry.name);
            if resolved.is_folder {
                self.copy_folder(&destination, paths, &resolved.path, bad_links)?;
            } else {
                self.copy(destination, paths, resolved)?;
            }
        }
        Ok(())
    }

    /// Checks the limits. Links can lead to the same empty folders endlessly, so steps are counted
    /// as well as files.
    fn count_step(&mut self) -> Result<(), Problem> {
        self.steps += 1;
        let fits = self.files.len() <= MAX_INPUT_FILES && self.held_bytes <= MAX_INPUT_BYTES;
        if fits && self.steps <= 10 * MAX_INPUT_FILES {
            Ok(())
        } else {
            Err(too_large())
        }
    }

    /// Covers every path and its content.
    pub fn digest(&self) -> Digest {
        let versions = self.files.iter().map(|(at, content)| match content {
            Content::Stored { version, .. } => (at, Ok(version)),
            Content::Held(bytes) => (at, Err(Digest::of_bytes(bytes))),
        });
        Digest::of(&versions.collect::<Vec<_>>())
    }

    pub fn paths(&self) -> impl Iterator<Item = &str> {
        self.files.keys().map(String::as_str)
    }

    /// Each file's path and content. This call blocks.
    pub fn contents(&self) -> impl Iterator<Item = Result<(&str, Arc<[u8]>), Problem>> {
        self.files.iter().map(|(at, content)| match content {
            Content::Stored { tree, path, .. } => {
                Ok((&**at, without_git_artifacts(path, tree.read(path)?)?.into()))
            }
            Content::Held(bytes) => Ok((&**at, bytes.clone())),
        })
    }

    /// Writes what `edit` makes of each file below `top`. This call blocks.
    pub fn write(
        &self,
        top: &Path,
        edit: impl Fn(&str, Arc<[u8]>) -> Result<Arc<[u8]>, Problem>,
    ) -> Result<(), Problem> {
        let mut written = 0;
        for file in self.contents() {
            let (at, bytes) = file?;
            let bytes = edit(at, bytes)?;
            written += bytes.len();
            if written > MAX_INPUT_BYTES {
                return Err(too_large());
            }
            let cannot_write = |cause: String| {
                Problem::new(code::RENDER_FAILED, format!("cannot write {at}: {cause}"))
            };
            if at.split('/').any(|part| matches!(part, "" | "." | "..")) {
                return Err(cannot_write("the path is not plain".into()));
            }
            let path = top.join(at);
            let created = path.parent().map_or(Ok(()), fs::create_dir_all);
            created
                .and_then(|()| fs::write(&path, bytes))
                .map_err(|error| cannot_write(error.to_string()))?;
        }
        Ok(())
    }
}

/// The programs would read an LFS pointer as a value, and report a merge conflict as bad
/// indentation.
fn without_git_artifacts(path: &str, bytes: Vec<u8>) -> Result<Vec<u8>, Problem> {
    if [".yaml", ".yml", ".json", ".tpl", ".env", ".tgz"]
        .iter()
        .any(|extension| path.ends_with(extension))
        && let Ok(text) = str::from_utf8(&bytes)
    {
        reject_git_artifacts(path, text)?;
    }
    Ok(bytes)
}

fn too_large() -> Problem {
    let message = format!(
        "the source has over {MAX_INPUT_FILES} files or {} MiB; split it",
        MAX_INPUT_BYTES >> 20
    );
    Problem::new(code::TOO_LARGE, message)
}

//! Decides what becomes of each file of a hierarchy. Every one has a file in the result.

use std::{collections::BTreeMap, sync::Arc};

use tandem_configsync::platform::hierarchy::{FOLDERS, Hierarchy};
use tandem_manifest::{Manifest, Object, Origin, Problem, code};
use tandem_source::{
    EntryKind, Tree,
    render::{self, Layout, Listing, Paths, SourceFile},
};

use super::edit;

/// The file for the added NamespaceSelectors.
pub const SELECTORS_FILE: &str = "namespace-selectors.yaml";
/// Ends the name of a file that the hierarchy did not apply, and that would now be read.
pub const UNUSED_SUFFIX: &str = ".unused";
const SELECTORS_COMMENT: &str = "# Objects are no longer inherited by folder. Add a new Namespace to each list that applies to it.\n";

/// What to write. A path is from the top of the hierarchy.
pub enum Content {
    Bytes(Vec<u8>),
    CopyOf(String),
    /// A symbolic link with the same target as this one.
    LinkLike(String),
}

/// The converted repository.
pub struct Plan {
    pub hierarchy: Hierarchy,
    /// Each path in the new folder.
    pub files: Vec<(String, Content)>,
    /// The files that get [`UNUSED_SUFFIX`].
    pub renamed: Vec<String>,
    /// The files that could not be edited line by line.
    pub reformatted: Vec<String>,
    /// The objects that no cluster can have.
    pub of_removed_kinds: Vec<Manifest>,
    pub has_selectors: bool,
}

/// A file that has objects to keep.
struct Manifests {
    bytes: Vec<u8>,
    before: Vec<Object>,
    after: Vec<Object>,
}

impl Plan {
    /// Converts the hierarchy in the tree's folder `top`.
    pub fn new(tree: Arc<dyn Tree>, top: &str) -> Result<Self, Vec<Problem>> {
        let to_list = |problem| vec![problem];
        let paths = Paths::new(tree.clone());
        let listing = hierarchy_files(&tree, &paths, top).map_err(to_list)?;
        let sources = listing.files.clone();
        let manifests = listing.read(&*tree)?;
        let hierarchy = Hierarchy::new(top, manifests)?;
        let conversion = hierarchy.convert();

        let mut converted = BTreeMap::<_, Vec<_>>::new();
        for manifest in conversion.manifests {
            converted
                .entry(manifest.origin.file)
                .or_default()
                .push(manifest.object);
        }
        let mut plan = Self {
            hierarchy,
            files: Vec::new(),
            renamed: Vec::new(),
            reformatted: Vec::new(),
            of_removed_kinds: conversion.of_removed_kinds,
            has_selectors: !conversion.selectors.is_empty(),
        };
        let sources: BTreeMap<_, _> = sources.iter().map(|file| (&*file.path, file)).collect();
        let mut all = Vec::new();
        list_all(&paths, top, "", &mut all).map_err(to_list)?;
        for (path, kind) in all {
            let in_tree = join(top, &path);
            match sources.get(&*in_tree).zip(converted.remove(&*in_tree)) {
                Some((source, after)) => {
                    plan.add_manifests(path, Manifests::read(&*tree, source, after)?);
                }
                None => {
                    let is_read = render::root_reads(&path, || tree.read(&in_tree).ok());
                    plan.add_other(path, kind, is_read);
                }
            }
        }
        if plan.has_selectors {
            let text = SELECTORS_COMMENT.to_owned() + &edit::as_yaml(&conversion.selectors);
            plan.files
                .push((SELECTORS_FILE.into(), Content::Bytes(text.into())));
        }
        Ok(plan)
    }

    /// A link becomes a file, because its objects depend on the folder that it is in.
    fn add_manifests(&mut self, path: String, file: Manifests) {
        let bytes = if file.before == file.after {
            file.bytes
        } else if path.ends_with(".json") {
            edit::as_json(&file.after).into()
        } else if let Some(text) = edit::in_place(&file.bytes, &file.after) {
            text.into()
        } else {
            self.reformatted.push(path.clone());
            edit::as_yaml(&file.after).into()
        };
        self.files.push((path, Content::Bytes(bytes)));
    }

    fn add_other(&mut self, path: String, kind: EntryKind, is_read: bool) {
        let mut new_path = path.clone();
        if is_read {
            self.renamed.push(path.clone());
            new_path += UNUSED_SUFFIX;
        }
        let content = match kind {
            EntryKind::Link => Content::LinkLike(path),
            _ => Content::CopyOf(path),
        };
        self.files.push((new_path, content));
    }
}

impl Manifests {
    fn read(tree: &dyn Tree, file: &SourceFile, after: Vec<Object>) -> Result<Self, Vec<Problem>> {
        let before = file.read(tree)?.into_iter().map(|manifest| manifest.object);
        Ok(Self {
            bytes: file.bytes(tree).map_err(|problem| vec![problem])?,
            before: before.collect(),
            after,
        })
    }
}

/// The files that Config Sync reads.
fn hierarchy_files(tree: &Arc<dyn Tree>, paths: &Paths, top: &str) -> Result<Listing, Problem> {
    let mut all = Listing::default();
    for entry in paths.entries(top)?.iter() {
        if entry.kind == EntryKind::Folder && FOLDERS.contains(&&*entry.name) {
            let listing = plain_files(tree.clone(), &join(top, &entry.name))?;
            all.files.extend(listing.files);
            all.problems.extend(listing.problems);
        }
    }
    Ok(all)
}

/// The manifest files below a folder.
pub fn plain_files(tree: Arc<dyn Tree>, folder: &str) -> Result<Listing, Problem> {
    match render::root_layout(tree, folder)? {
        Layout::Plain(listing) => Ok(listing),
        Layout::Kustomize => {
            let message = "a hierarchy cannot have a kustomization; remove it";
            Err(Problem::new(code::INVALID_HIERARCHY, message).at(Origin::new(folder, 0)))
        }
    }
}

/// Adds every file and link below `folder`, with its path from `top`.
fn list_all(
    paths: &Paths,
    top: &str,
    folder: &str,
    all: &mut Vec<(String, EntryKind)>,
) -> Result<(), Problem> {
    for entry in paths.entries(&join(top, folder))?.iter() {
        let path = join(folder, &entry.name);
        match entry.kind {
            EntryKind::Folder => list_all(paths, top, &path, all)?,
            kind => all.push((path, kind)),
        }
    }
    Ok(())
}

/// Either part may be empty.
fn join(folder: &str, path: &str) -> String {
    format!("{folder}/{path}").trim_matches('/').into()
}

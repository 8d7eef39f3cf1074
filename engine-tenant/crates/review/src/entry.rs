//! An object that the engine reads, with the files and the parents that it comes from.

use std::{fs, path::Path, sync::Arc};

use tandem_manifest::{Manifest, Object, ObjectId};
use tandem_review::{Finding, Pinpointer};
use tandem_source::Tree;

/// A repository's files. `url` is `None` for a checkout on this machine.
#[derive(Clone)]
pub struct Files {
    pub url: Option<String>,
    pub tree: Arc<dyn Tree>,
}

/// An object in the engine's own cluster, and what put it there.
#[derive(Clone)]
pub struct Entry {
    pub manifest: Manifest,
    /// The sources that may hold its file; none for the platform's.
    pub files: Vec<Files>,
    /// The sets and Applications that it descends from, with its parent last.
    pub ancestors: Vec<ObjectId>,
}

impl Entry {
    pub fn object(&self) -> &Object {
        &self.manifest.object
    }

    pub fn parent(&self) -> Option<&ObjectId> {
        self.ancestors.last()
    }

    /// Its ancestors, and then itself.
    pub fn ancestors_and_self(&self) -> Vec<ObjectId> {
        let mut ids = self.ancestors.clone();
        ids.push(self.object().id());
        ids
    }

    /// An Application that this set generates. Its findings point at the set's file.
    pub fn generated_child(&self, object: Object) -> Self {
        Self {
            manifest: Manifest {
                object,
                origin: self.manifest.origin.clone(),
            },
            files: self.files.clone(),
            ancestors: self.ancestors_and_self(),
        }
    }

    /// Points findings about the object itself at its file.
    pub fn locate(&self, findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
        let in_manifest = |finding: Finding| Finding {
            problem: finding.problem.in_manifest(&self.manifest),
            ..finding
        };
        locate_in(&self.files, findings.into_iter().map(in_manifest))
    }
}

/// Points each finding at its field's line, in the first of `sources` that holds its file. With no
/// sources, the file is on this machine.
pub fn locate_in(sources: &[Files], findings: impl IntoIterator<Item = Finding>) -> Vec<Finding> {
    let mut pinpointer = Pinpointer::new(|file: &str| {
        if sources.is_empty() && Path::new(file).is_file() {
            return fs::read(file).ok();
        }
        sources
            .iter()
            .find_map(|source| source.tree.read(file).ok())
    });
    let mut located = Vec::new();
    for mut finding in findings {
        pinpointer.refine(&mut finding.problem);
        let file = finding
            .problem
            .origin
            .as_ref()
            .map_or("", |origin| &origin.file);
        finding.repository = source_of(file, sources).and_then(|source| source.url.clone());
        located.push(finding);
    }
    located
}

/// The first source that holds a file, or else the first of all.
fn source_of<'a>(file: &str, sources: &'a [Files]) -> Option<&'a Files> {
    if let [only] = sources {
        return Some(only);
    }
    sources
        .iter()
        .find(|source| source.tree.read(file).is_ok())
        .or(sources.first())
}

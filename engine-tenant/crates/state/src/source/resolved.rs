//! Sources at exact revisions, with the options for rendering them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use tandem_source::{
    Tree,
    render::{Caller, Lookups, Release},
};
use tenant_model::{application::status::Commit, repo_url::RepoUrl};
use tokio::sync::OnceCell;

use super::{remotes::LOCAL_REVISION, spec::Source};

/// A Git repository at one revision.
#[derive(Clone)]
pub struct Contents {
    /// The commit's full id.
    pub revision: String,
    /// The commit's author and subject.
    pub commit: Commit,
    /// The files.
    pub tree: Arc<dyn Tree>,
}

/// Sources, each at an exact revision.
#[derive(Clone)]
pub struct ResolvedSources {
    pub(super) sources: Vec<(Source, Found)>,
    pub(super) caller: Caller,
}

/// What one source resolved to.
#[derive(Clone)]
pub(super) enum Found {
    Commit(Contents),
    Chart(Arc<FoundChart>),
}

pub(super) struct FoundChart {
    pub name: String,
    /// The version or range that was requested.
    pub range: String,
    pub release: Release,
    /// The first render pulls it, and further renders get the same files.
    pub tree: OnceCell<Arc<dyn Tree>>,
}

impl Found {
    pub fn revision(&self) -> &str {
        match self {
            Self::Commit(contents) => &contents.revision,
            Self::Chart(chart) => &chart.release.version,
        }
    }

    /// The files, unless they are a chart's that has not been pulled.
    pub fn tree(&self) -> Option<Arc<dyn Tree>> {
        match self {
            Self::Commit(contents) => Some(contents.tree.clone()),
            Self::Chart(chart) => chart.tree.get().cloned(),
        }
    }
}

impl ResolvedSources {
    /// One for each source.
    pub fn revisions(&self) -> Vec<String> {
        self.sources
            .iter()
            .map(|(_, found)| found.revision().into())
            .collect()
    }

    /// One for each source; none if no source is in Git.
    pub fn commits(&self) -> Vec<Commit> {
        let commit = |found: &Found| match found {
            Found::Commit(contents) => contents.commit.clone(),
            Found::Chart(_) => Commit::default(),
        };
        let commits: Vec<_> = self
            .sources
            .iter()
            .map(|(_, found)| commit(found))
            .collect();
        if commits.iter().all(|commit| *commit == Commit::default()) {
            Vec::new()
        } else {
            commits
        }
    }

    /// Each source's files, with its address unless a local checkout replaces it. A chart has none
    /// before it is rendered.
    pub fn trees(&self) -> impl Iterator<Item = (Option<&RepoUrl>, Arc<dyn Tree>)> {
        self.sources.iter().filter_map(|(source, found)| {
            let is_local = found.revision() == LOCAL_REVISION;
            let url = if is_local { None } else { Some(&source.url) };
            Some((url, found.tree()?))
        })
    }

    /// The files of each source that has a `ref`, by that name.
    pub(super) fn trees_by_ref(&self) -> BTreeMap<String, Arc<dyn Tree>> {
        let mut trees = BTreeMap::new();
        for (source, found) in &self.sources {
            if let Some(name) = &source.reference
                && let Some(tree) = found.tree()
            {
                trees.insert(name.clone(), tree);
            }
        }
        trees
    }

    /// Makes rendering check again for charts at exact versions, and run Helm or Kustomize again,
    /// as a hard refresh does.
    #[must_use]
    pub fn uncached(mut self) -> Self {
        self.caller.recheck = true;
        self.caller.rerun = true;
        self
    }

    /// Makes rendering reuse the downloads of the previous render.
    #[must_use]
    pub fn reusing_downloads(mut self) -> Self {
        self.caller.recheck = false;
        self.caller.max_age = Duration::MAX;
        self
    }

    /// Makes rendering run Helm or Kustomize again even if the result is cached.
    #[must_use]
    pub fn rerun(mut self) -> Self {
        self.caller.rerun = true;
        self
    }

    /// Makes charts' `lookup` read a cluster. Without this it finds nothing.
    #[must_use]
    pub fn with_lookups(mut self, cluster: Arc<dyn Lookups>) -> Self {
        self.caller.cluster = Some(cluster);
        self
    }

    /// Makes rendering return what [`Caller::comparison`] describes.
    #[must_use]
    pub fn for_comparison(mut self) -> Self {
        self.caller.comparison = true;
        self
    }
}

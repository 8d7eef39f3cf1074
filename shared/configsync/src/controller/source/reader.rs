//! Turns a fetched source into the objects that it declares for this cluster.

use std::{collections::HashMap, mem, sync::Arc};

use tandem_source::{
    Tree, blocking,
    render::{Layout, Listing, root_layout},
};

use super::{Failure, Format, Source, generated::Rendering};
use crate::{
    controller::worker::Worker,
    desired::{Declared, Draft},
};

pub struct Reader {
    worker: Arc<Worker>,
    files: FileCache,
    /// The last good commit's objects, if charts generated values in them. A sync may be applying
    /// those.
    with_generated: Option<Arc<Declared>>,
}

impl Reader {
    pub fn new(worker: Arc<Worker>) -> Self {
        Self {
            worker,
            files: FileCache::default(),
            with_generated: None,
        }
    }

    /// Whether charts generated values in the last good commit.
    pub fn has_generated_values(&self) -> bool {
        self.with_generated.is_some()
    }

    pub async fn read(&mut self, source: Source) -> (Format, Result<Arc<Declared>, Failure>) {
        let plain = match source.chart {
            None => self.read_plain(source.tree.clone(), &source.path).await,
            Some(_) => None,
        };
        let (format, declared) = match plain {
            Some(draft) => (Format::Plain, self.expand(draft).await),
            None => (Format::Rendered, self.render(source).await),
        };
        let declared = declared.map(Arc::new);
        if let Ok(declared) = &declared {
            let has_generated = declared
                .targets
                .iter()
                .any(|target| !target.generated().is_empty());
            self.with_generated = has_generated.then(|| declared.clone());
        }
        (format, declared)
    }

    /// `None` if the folder holds a kustomization.
    async fn read_plain(&mut self, tree: Arc<dyn Tree>, dir: &str) -> Option<Draft> {
        let sync = self.worker.name().to_owned();
        let dir = dir.to_owned();
        let mut files = mem::take(&mut self.files);
        let (draft, files) = blocking(move || {
            let draft = match root_layout(tree.clone(), &dir) {
                Ok(Layout::Plain(listing)) => Some(files.read(&sync, &*tree, listing)),
                Ok(Layout::Kustomize) => None,
                Err(problem) => Some(Draft::new(&sync, Err(vec![problem]))),
            };
            (draft, files)
        })
        .await;
        self.files = files;
        draft
    }

    /// Runs Kustomize or Helm, and keeps the values that the charts generated earlier.
    async fn render(&self, source: Source) -> Result<Declared, Failure> {
        let sync = self.worker.name();
        let rendered = source.render().await.map_err(Failure::Rendering)?;
        let mut declared = self
            .expand(Draft::new(sync, Ok(rendered.manifests)))
            .await?;
        let rendering = Rendering {
            source: &source,
            applier: &self.worker.applier,
            cluster_name: self.worker.cluster_name(),
        };
        rendering
            .keep_generated(
                &mut declared,
                rendered.charts,
                self.with_generated.as_deref(),
            )
            .await
            .map_err(Failure::Rendering)?;
        Ok(declared)
    }

    async fn expand(&self, draft: Draft) -> Result<Declared, Failure> {
        let sync = self.worker.name().to_owned();
        let cluster_name = self.worker.cluster_name().map(String::from);
        blocking(move || draft.expand(&sync, cluster_name.as_deref()))
            .await
            .map_err(Failure::Source)
    }
}

/// The valid files of the last plain folder that was read, by path.
#[derive(Default)]
struct FileCache(HashMap<String, CachedFile>);

struct CachedFile {
    version: String,
    draft: Draft,
}

impl FileCache {
    /// Parses only the files that have changed since the last call.
    fn read(&mut self, sync: &str, tree: &dyn Tree, listing: Listing) -> Draft {
        let mut folder = Draft::new(sync, Err(listing.problems));
        let mut previous = mem::take(&mut self.0);
        for file in listing.files {
            let draft = match previous.remove(&file.path) {
                Some(cached) if Some(&cached.version) == file.version.as_ref() => cached.draft,
                _ => Draft::new(sync, file.read(tree)),
            };
            folder.add(&draft);
            if draft.is_valid()
                && let Some(version) = file.version
            {
                self.0.insert(file.path, CachedFile { version, draft });
            }
            if folder.is_over_limit() {
                break;
            }
        }
        folder
    }
}

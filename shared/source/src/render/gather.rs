//! Collects the files that Helm or Kustomize needs to render one source.
//!
//! Gathering alternates between reading trees, which blocks, and downloading. It therefore runs on
//! a blocking thread, and waits there for each download unless the render is cancelled.

use std::sync::Arc;

use tandem_manifest::{Problem, code};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::{
    Caller, ChartName, Remotes, Shared, blocking,
    paths::Paths,
    remote::Package,
    run::{Files, Job},
};

/// The maximum number of charts, files and repositories that one source may fetch.
pub const MAX_FETCHES: usize = 100;

/// A tree, and the folder of the run's workspace into which it is copied.
#[derive(Clone)]
pub(super) struct Mount {
    pub paths: Arc<Paths>,
    pub at: String,
}

impl Mount {
    /// Where a path of the tree is in the run's workspace.
    pub fn run_path(&self, path: &str) -> String {
        if path.is_empty() {
            self.at.clone()
        } else {
            format!("{}/{path}", self.at)
        }
    }
}

pub(super) struct Gatherer {
    pub files: Files,
    shared: Arc<Shared>,
    pub caller: Caller,
    cancelled: CancellationToken,
    fetches: usize,
}

impl Gatherer {
    pub async fn run(
        shared: &Arc<Shared>,
        caller: &Caller,
        work: impl FnOnce(Self) -> Result<Job, Problem> + Send + 'static,
    ) -> Result<Job, Problem> {
        let _permit = shared.gathering.acquire(&caller.scope).await;
        let cancelled = CancellationToken::new();
        let _on_drop = cancelled.clone().drop_guard();
        let gatherer = Self {
            files: Files::default(),
            shared: shared.clone(),
            caller: caller.clone(),
            cancelled,
            fetches: 0,
        };
        blocking(move || work(gatherer)).await
    }

    pub fn remotes(&self) -> &dyn Remotes {
        &*self.caller.remotes
    }

    /// Whether the render is for a cluster, which charts may query.
    pub fn has_cluster(&self) -> bool {
        self.caller.cluster.is_some()
    }

    pub fn file(&mut self, url: &str) -> Result<Arc<[u8]>, Problem> {
        self.count_fetch()?;
        self.wait(self.shared.downloads.file(url, &self.caller))
    }

    pub fn chart(&mut self, chart: ChartName) -> Result<Package, Problem> {
        self.count_fetch()?;
        self.wait(self.shared.downloads.chart(chart, &self.caller))
    }

    pub fn git(&mut self, url: &str, revision: &str) -> Result<Mount, Problem> {
        self.count_fetch()?;
        let tree = self.wait(self.caller.remotes.git(url, revision))?;
        Ok(Mount {
            paths: Paths::new(tree),
            at: format!("remote-{}", self.fetches),
        })
    }

    fn count_fetch(&mut self) -> Result<(), Problem> {
        self.fetches += 1;
        if self.fetches > MAX_FETCHES {
            let message = format!("the source needs over {MAX_FETCHES} downloads");
            return Err(Problem::new(code::TOO_LARGE, message));
        }
        Ok(())
    }

    fn wait<T>(&self, fetch: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
        let result = Handle::current().block_on(self.cancelled.run_until_cancelled(fetch));
        result.unwrap_or_else(|| {
            Err(Problem::new(
                code::DOWNLOAD_FAILED,
                "the render was cancelled",
            ))
        })
    }
}

/// Whether a path is really the address of a file to download.
pub(super) fn is_url(path: &str) -> bool {
    path.starts_with("https://") || path.starts_with("http://")
}

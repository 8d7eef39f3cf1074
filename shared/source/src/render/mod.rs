//! A tree rendered to manifests: plain files, or the output of the real Kustomize or Helm.
//!
//! ```text
//! Tree ─┬─ directory ──────────────────────────────────────────┬─▶ manifests
//!       └─ kustomize, helm ─gather─▶ files, arguments ─▶ run ──┘
//!                              ▲
//!                           remote (charts, files, bases)
//! ```

mod cache;
mod directory;
mod folder;
mod gather;
mod glob;
mod helm;
mod kustomize;
mod lookup;
mod options;
mod overrides;
mod paths;
mod remote;
mod request;
mod run;
mod source;
mod templates;

use std::{collections::BTreeMap, path::PathBuf, sync::Arc, time::Duration};

use serde::Serialize;
use tandem_manifest::{Manifest, Problem, code};

pub use self::{
    directory::{Layout, Listing, SourceFile, root_layout, root_reads},
    folder::Folder,
    gather::MAX_FETCHES,
    kustomize::releases::{RELEASE, release_label},
    lookup::{LookupResult, Lookups, Query},
    options::{
        DirectoryOptions, FileParameter, HelmOptions, KustomizeOptions, Options, Parameter,
        Replicas,
    },
    paths::{MAX_ENTRIES, Paths},
    remote::{ChartName, CosignKeys, Image, MAX_CHART_BYTES, MAX_INDEX_BYTES, Release},
    request::{Access, App, Caller, Capabilities, GoogleLogin, NoRemotes, Remotes, Request},
    run::{MAX_INPUT_BYTES, MAX_INPUT_FILES, MAX_OUTPUT_BYTES},
    templates::{ChartInfo, MAX_LOOKUPS},
};
use self::{
    gather::Gatherer,
    kustomize::ChartHooks,
    remote::{Archive, Downloads},
    run::{Runner, Trust},
    source::{Source, Tool},
};
use crate::{FairSemaphore, Tree, blocking, git::google};

/// Each source that is being gathered holds a blocking thread.
const GATHERERS: usize = 128;
const GATHERERS_PER_SCOPE: usize = 32;

/// Where the programs are, and how much they may use.
#[derive(Clone, Debug)]
pub struct Settings {
    /// The folder in which each run gets a private one.
    pub scratch: PathBuf,
    /// Helm: a path, or a name on the `PATH`.
    pub helm: PathBuf,
    /// Kustomize: a path, or a name on the `PATH`.
    pub kustomize: PathBuf,
    /// How many programs run at once, and how many directories are read.
    pub concurrency: usize,
    /// How long one run or one download may take.
    pub timeout: Duration,
    /// The memory that one run may use.
    pub memory_bytes: u64,
    /// The maximum memory for cached results. Downloads have a separate cache of the same size.
    pub cache_bytes: usize,
    /// The host and port of Google's metadata server.
    pub metadata_host: String,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            scratch: std::env::temp_dir(),
            helm: "helm".into(),
            kustomize: "kustomize".into(),
            concurrency: 4,
            timeout: Duration::from_secs(90),
            memory_bytes: 1 << 30,
            cache_bytes: 32 << 20,
            metadata_host: google::metadata_host(),
        }
    }
}

/// What rendered a source, as `status.sourceType` spells it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum SourceType {
    /// Plain files.
    Directory,
    /// `kustomize build`.
    Kustomize,
    /// `helm template`.
    Helm,
}

/// One source's objects.
#[derive(Clone, Debug)]
pub struct Rendered {
    /// The objects, in the order of their files or of the program's output.
    pub manifests: Vec<Manifest>,
    /// What rendered them.
    pub source_type: SourceType,
    /// What is known of its charts, if it has any.
    pub charts: Option<ChartInfo>,
}

/// Renders sources. Clones share the caches and the limit on concurrency, so make one for each
/// process.
#[derive(Clone)]
pub struct Renderer(Arc<Shared>);

struct Shared {
    reading: FairSemaphore,
    gathering: FairSemaphore,
    downloads: Downloads,
    runner: Runner,
}

impl Renderer {
    /// A renderer with empty caches. It looks for a program only when a source needs it.
    pub fn new(settings: Settings) -> Self {
        let gathering = FairSemaphore::new(GATHERERS, GATHERERS_PER_SCOPE);
        let reading = FairSemaphore::reserving_one(settings.concurrency);
        Self(
            Shared {
                reading,
                gathering,
                downloads: Downloads::new(&settings),
                runner: Runner::new(settings),
            }
            .into(),
        )
    }

    /// Renders a platform repository's folder, with Kustomize if it holds a kustomization, or one
    /// file.
    pub async fn root(
        &self,
        tree: Arc<dyn Tree>,
        path: &str,
        caller: &Caller,
    ) -> Result<Vec<Manifest>, Vec<Problem>> {
        Ok(self.root_source(tree, path, caller).await?.manifests)
    }

    /// As [`Renderer::root`], with what is known of the source.
    pub async fn root_source(
        &self,
        tree: Arc<dyn Tree>,
        path: &str,
        caller: &Caller,
    ) -> Result<Rendered, Vec<Problem>> {
        let listed = tree.clone();
        let listed_path = path.to_owned();
        let layout = blocking(move || root_layout(listed, &listed_path)).await;
        if let Layout::Plain(listing) = layout.map_err(single_problem)? {
            let manifests = blocking(move || listing.read(&*tree)).await?;
            return Ok(Rendered {
                manifests,
                source_type: SourceType::Directory,
                charts: None,
            });
        }
        let path = path.to_owned();
        let (files, folder) = (tree.clone(), path.clone());
        let trust = if caller.is_confined {
            Trust::Tenant
        } else {
            Trust::Platform
        };
        let job = Gatherer::run(&self.0, caller, move |gatherer| {
            let source = Source::open(tree, path, App::default(), Arc::default())?;
            kustomize::job(
                gatherer,
                source,
                KustomizeOptions::default(),
                trust,
                ChartHooks::ByRelease,
            )
        });
        let job = job.await.map_err(single_problem)?;
        let mut rendered = self.0.runner.render(job, caller).await?;
        blocking(move || {
            kustomize::origins::locate(files, &folder, &mut rendered.manifests);
            Ok(rendered)
        })
        .await
    }

    /// Renders a chart that [`Renderer::pull_chart`] has returned, with no cluster.
    pub async fn chart(
        &self,
        tree: Arc<dyn Tree>,
        options: HelmOptions,
        caller: &Caller,
    ) -> Result<Rendered, Vec<Problem>> {
        let job = Gatherer::run(&self.0, caller, move |gatherer| {
            let source = Source::open(tree, String::new(), App::default(), Arc::default())?;
            helm::job(gatherer, source, &options, &BTreeMap::new())
        });
        let job = job.await.map_err(single_problem)?;
        self.0.runner.render(job, caller).await
    }

    /// Renders one source of an Application.
    pub async fn application(
        &self,
        request: Request,
        caller: &Caller,
    ) -> Result<Rendered, Vec<Problem>> {
        let Request {
            tree,
            path,
            options,
            refs,
            app,
            capabilities,
        } = request;
        // Without this limit, the first sync of many Applications would start a thread for each of
        // them.
        let permit = self.0.reading.acquire(&caller.scope).await;
        let opened = blocking(move || {
            let source = Source::open(tree, path, app, capabilities)?;
            let app_name = &source.variables.app.name;
            let tool = Tool::choose(&source.mount.paths, &source.folder, options, app_name)?;
            Ok((tool, source))
        });
        let (tool, source) = opened.await.map_err(single_problem)?;
        let source_type = tool.source_type();
        caller
            .remotes
            .allow_tool(source_type)
            .map_err(single_problem)?;
        let job = match tool {
            Tool::Directory(options) => {
                let read = blocking(move || {
                    directory::application(&source.mount.paths, &source.folder, &options)
                });
                return Ok(Rendered {
                    manifests: read.await?,
                    source_type,
                    charts: None,
                });
            }
            Tool::Kustomize(options) => {
                drop(permit);
                Gatherer::run(&self.0, caller, move |gatherer| {
                    kustomize::job(
                        gatherer,
                        source,
                        *options,
                        Trust::Tenant,
                        ChartHooks::Together,
                    )
                })
                .await
            }
            Tool::Helm(options) => {
                drop(permit);
                Gatherer::run(&self.0, caller, move |gatherer| {
                    helm::job(gatherer, source, &options, &refs)
                })
                .await
            }
        };
        self.0
            .runner
            .render(job.map_err(single_problem)?, caller)
            .await
    }

    /// Finds the newest version of a chart that its range allows, without pulling it. An exact
    /// version that has been found before needs no request.
    pub async fn find_chart(
        &self,
        chart: ChartName<'_>,
        caller: &Caller,
    ) -> Result<Release, Problem> {
        self.0.downloads.find(chart, caller).await
    }

    /// The files of what [`Renderer::find_chart`] found for `chart`, with `Chart.yaml` at the top.
    pub async fn pull_chart(
        &self,
        chart: ChartName<'_>,
        release: &Release,
        caller: &Caller,
    ) -> Result<Arc<dyn Tree>, Problem> {
        let package = self.0.downloads.package(chart, release, caller).await?;
        let name = chart.name.to_owned();
        Ok(Arc::new(
            blocking(move || Archive::unpack(&name, &package)).await?,
        ))
    }

    /// The files of the OCI image `HOST/NAME[:TAG][@DIGEST]`. With `keys`, no layer is downloaded
    /// unless one of them has signed the image's digest.
    ///
    /// A tag is resolved again after [`Caller::max_age`], which takes one request if it has not
    /// moved. A digest that has been pulled takes none.
    pub async fn image(
        &self,
        reference: &str,
        keys: Option<&CosignKeys>,
        caller: &Caller,
    ) -> Result<Image, Problem> {
        self.0.downloads.image(reference, keys, caller).await
    }

    /// How often Helm or Kustomize has been run for a render.
    pub fn runs(&self) -> u64 {
        self.0.runner.runs()
    }
}

fn single_problem(problem: Problem) -> Vec<Problem> {
    vec![problem]
}

fn invalid_option(message: impl Into<String>) -> Problem {
    Problem::new(code::INVALID_RENDER_OPTION, message)
}

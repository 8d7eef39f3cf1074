//! Fetches the commit, chart or image that a RootSync names. The controller and the review commands
//! both use it.

use std::{sync::Arc, time::Duration};

use tandem_manifest::{Problem, code};
use tandem_source::{
    Tree,
    git::{Mirrors, Remote, Snapshot},
    render::{Caller, ChartName, Release, Remotes, Renderer},
};

use super::{
    Confinement, Source,
    remotes::{AnyRemote, OwnServer},
};
use crate::rootsync::{
    SourceUpstream,
    git::Upstream,
    helm::{ChartOptions, HelmUpstream},
};

const DEFAULT_BRANCH: &str = "master";

/// What fetches and renders one RootSync's source.
#[derive(Clone, Copy)]
pub struct Fetcher<'a> {
    /// The process's Git mirrors.
    pub mirrors: &'a Mirrors,
    /// The process's renderer.
    pub renderer: &'a Renderer,
    /// The RootSync's name. Nothing cached is shared with another.
    pub sync: &'a str,
    /// What its source may do.
    pub confinement: Confinement<'a>,
}

/// What a source is at one time.
pub struct Revision {
    /// The commit's ID, the chart's version, or the hex digits of the image's digest.
    pub commit: Arc<str>,
    content: Content,
}

enum Content {
    Folder {
        tree: Arc<dyn Tree>,
        dir: String,
        /// Whose credentials a kustomization's bases on the same server get.
        remote: Remote,
    },
    /// It is pulled only when it is to be rendered.
    Chart(Box<HelmUpstream>, Release),
}

impl Revision {
    /// What, besides the commit and the location, decides the objects.
    pub fn chart_options(&self) -> Option<&ChartOptions> {
        match &self.content {
            Content::Folder { .. } => None,
            Content::Chart(helm, _) => Some(&helm.options),
        }
    }
}

impl Fetcher<'_> {
    /// Finds what the source is now, and checks its signature.
    pub async fn revision(&self, upstream: SourceUpstream) -> Result<Revision, Problem> {
        Ok(match upstream {
            SourceUpstream::Git(git, dir) => {
                let snapshot = fetch_confined(self.mirrors, &git, self.confinement).await?;
                Revision {
                    commit: snapshot.commit().id.as_str().into(),
                    content: Content::Folder {
                        tree: Arc::new(snapshot),
                        dir,
                        remote: git.remote,
                    },
                }
            }
            SourceUpstream::Helm(helm) => {
                let caller = self.chart_downloader(&helm);
                let release = self.renderer.find_chart(chart_name(&helm), &caller).await?;
                Revision {
                    commit: release.version.as_str().into(),
                    content: Content::Chart(helm.into(), release),
                }
            }
            SourceUpstream::Oci(oci) => {
                let caller = self.downloader(Arc::new(OwnServer::of_image(&oci)));
                let keys = oci.keys.as_ref();
                let image = self.renderer.image(&oci.image, keys, &caller).await?;
                Revision {
                    commit: image.digest.trim_start_matches("sha256:").into(),
                    content: Content::Folder {
                        tree: image.tree,
                        dir: oci.dir,
                        remote: Remote::new(""),
                    },
                }
            }
        })
    }

    /// The revision's files, ready to render.
    pub async fn open(&self, revision: Revision) -> Result<Source, Problem> {
        let (tree, path, remote, chart) = match revision.content {
            Content::Folder { tree, dir, remote } => (tree, dir, remote, None),
            Content::Chart(helm, release) => {
                let caller = self.chart_downloader(&helm);
                let chart = chart_name(&helm);
                let tree = self.renderer.pull_chart(chart, &release, &caller).await?;
                (tree, String::new(), Remote::new(""), Some(helm.options))
            }
        };
        let remotes = AnyRemote {
            mirrors: self.mirrors.clone(),
            platform: remote.clone(),
        };
        let remotes = self.confinement.limit(remotes, self.mirrors, remote);
        Ok(Source {
            renderer: self.renderer.clone(),
            tree,
            path,
            chart,
            caller: self.confinement.caller(self.sync, remotes),
        })
    }

    fn chart_downloader(&self, helm: &HelmUpstream) -> Caller {
        let server = OwnServer::of_chart(helm);
        self.downloader(
            self.confinement
                .limit(server, self.mirrors, Remote::new("")),
        )
    }

    /// Every poll asks the server, unless the version or digest is exact.
    fn downloader(&self, server: Arc<dyn Remotes>) -> Caller {
        Caller {
            max_age: Duration::ZERO,
            ..self.confinement.caller(self.sync, server)
        }
    }
}

fn chart_name(helm: &HelmUpstream) -> ChartName<'_> {
    ChartName {
        repository: &helm.repo,
        name: &helm.chart,
        version: &helm.version,
        pass_credentials: false,
    }
}

/// The commit to sync, with its signature checked and its submodules fetched.
pub async fn fetch_commit(mirrors: &Mirrors, upstream: &Upstream) -> Result<Snapshot, Problem> {
    fetch_confined(mirrors, upstream, Confinement::None).await
}

async fn fetch_confined(
    mirrors: &Mirrors,
    upstream: &Upstream,
    confinement: Confinement<'_>,
) -> Result<Snapshot, Problem> {
    let remote = &upstream.remote;
    let revision = upstream.revision.as_deref().unwrap_or(DEFAULT_BRANCH);
    let snapshot = match mirrors.snapshot(remote, revision, Duration::ZERO).await {
        // The refs have only just been listed, so any age will do.
        Err(problem) if problem.code == code::REVISION_NOT_FOUND && upstream.revision.is_none() => {
            mirrors.snapshot(remote, "HEAD", Duration::MAX).await?
        }
        result => result?,
    };
    if let Some(signers) = &upstream.signers {
        snapshot.verify(signers)?;
    }
    let submodule = |url: &str| {
        confinement.permit(url)?;
        Ok(remote.for_submodule(url))
    };
    Ok(mirrors.with_submodules(snapshot, &submodule).await)
}

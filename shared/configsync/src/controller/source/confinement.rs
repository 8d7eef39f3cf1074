//! What a source that is not the platform's may make the engine fetch and run.

use std::sync::Arc;

use futures::future::BoxFuture;
use tandem_manifest::{Problem, code};
use tandem_source::{
    Tree,
    git::{Mirrors, Remote},
    render::{Access, Caller, Remotes},
};

use super::remotes::fetch_base;
use crate::rootsync::{
    Settings, SourceSpec, SourceUpstream, reposync::AllowedRepos, role_refs::Permissions,
};

/// How far a source is trusted.
#[derive(Clone, Copy)]
pub enum Confinement<'a> {
    /// It is the platform's.
    None,
    /// Its programs are confined as an Application's are.
    RoleRefs,
    /// So are a RepoSync's, and it fetches only what its spec allows.
    RepoSync {
        /// The RepoSync's namespace.
        namespace: &'a str,
        /// The addresses that its content may fetch.
        allowed: &'a AllowedRepos,
    },
}

impl<'a> Confinement<'a> {
    /// What a resource with these settings may fetch.
    pub fn of(settings: &'a Settings) -> Self {
        match (settings.owner.as_repo_sync(), &settings.permissions) {
            (Some((namespace, _)), _) => Self::RepoSync {
                namespace,
                allowed: &settings.allowed_repos,
            },
            (None, Permissions::ClusterAdmin) => Self::None,
            (None, _) => Self::RoleRefs,
        }
    }

    /// Puts a RepoSync's chart in its namespace, and keeps its repository off the engine's disk.
    /// Refuses a proxy other than the spec's, since a team can write the Secret that would give it
    /// even if it cannot write the RepoSync.
    pub fn restrict(self, spec: &SourceSpec, upstream: &mut SourceUpstream) -> Result<(), Problem> {
        let Self::RepoSync { namespace, .. } = self else {
            return Ok(());
        };
        match (spec, upstream) {
            (SourceSpec::Git(spec), SourceUpstream::Git(git, _)) => {
                git.remote.allow_local = false;
                if git
                    .remote
                    .proxy
                    .as_ref()
                    .is_some_and(|it| *it != spec.proxy)
                {
                    let message = "a RepoSync's Secret may not have the key https_proxy; remove \
                                   it, and set spec.git.proxy";
                    return Err(Problem::new(code::INVALID_REPOSYNC, message));
                }
            }
            (_, SourceUpstream::Helm(helm)) => helm.options.namespace = namespace.into(),
            _ => {}
        }
        Ok(())
    }

    /// Refuses an address that the source's content names and may not fetch.
    pub(super) fn permit(self, url: &str) -> Result<(), Problem> {
        match self {
            Self::None | Self::RoleRefs => Ok(()),
            Self::RepoSync { allowed, .. } => allowed.permit(url),
        }
    }

    /// The renderer's caller for the RootSync `sync`.
    pub(super) fn caller(self, sync: &str, remotes: Arc<dyn Remotes>) -> Caller {
        let scope = match self {
            Self::None | Self::RoleRefs => sync.into(),
            // A namespace has one share of the renderer, however many RepoSyncs it has. No
            // project's name has a slash.
            Self::RepoSync { namespace, .. } => format!("{namespace}/"),
        };
        Caller {
            is_confined: !matches!(self, Self::None),
            ..Caller::new(scope, remotes)
        }
    }

    /// The part of `remotes` that the source may use. `own` is its Git repository, whose credential
    /// is also sent to others on that server.
    pub(super) fn limit(
        self,
        remotes: impl Remotes + 'static,
        mirrors: &Mirrors,
        own: Remote,
    ) -> Arc<dyn Remotes> {
        match self {
            Self::None | Self::RoleRefs => Arc::new(remotes),
            Self::RepoSync { allowed, .. } => Arc::new(Limited {
                remotes: Box::new(remotes),
                mirrors: mirrors.clone(),
                own,
                allowed: allowed.clone(),
            }),
        }
    }
}

struct Limited {
    remotes: Box<dyn Remotes>,
    mirrors: Mirrors,
    own: Remote,
    allowed: AllowedRepos,
}

impl Limited {
    fn remote(&self, url: &str) -> Result<Remote, Problem> {
        self.allowed.permit(url)?;
        Ok(self.own.for_submodule(url))
    }
}

impl Remotes for Limited {
    fn access(&self, url: &str) -> Result<Access, Problem> {
        // The renderer takes an address with no scheme for a registry's.
        if url.contains("://") {
            self.allowed.permit(url)?;
        } else {
            self.allowed.permit(&format!("oci://{url}"))?;
        }
        self.remotes.access(url)
    }

    fn git<'a>(
        &'a self,
        url: &'a str,
        revision: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Tree>, Problem>> {
        Box::pin(async move {
            let remote = self.remote(url)?;
            fetch_base(&self.mirrors, &remote, revision, |url| self.remote(url)).await
        })
    }
}

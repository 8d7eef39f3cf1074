//! What a worker's source may use: which Secrets and ConfigMaps, which other repositories, and how
//! far its rendering is trusted.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use tandem_manifest::{Problem, code};
use tandem_source::{
    Tree,
    git::{Mirrors, Remote},
    render::{Access, Caller, Remotes},
};
use tandem_sync::watch::{Reflector, WatchQuery};

use super::{identity::Identity, worker::Worker};
use crate::rootsync::{Settings, git::Upstream, reposync::AllowedRepos};

impl Worker {
    /// Watches a Secret or ConfigMap that the spec names, in the resource's own namespace.
    ///
    /// A RepoSync reads it as its account. A RootSync reads it as the engine even with `roleRefs`:
    /// whoever writes its spec could as well remove those, and its repository can write neither a
    /// RootSync nor anything in that namespace.
    pub fn watch_input(
        &self,
        kind: &str,
        name: &str,
        changed: impl Fn() + Send + 'static,
    ) -> Reflector {
        let query = WatchQuery::new("v1", kind, self.namespace()).named(name);
        match self.identity {
            Identity::RepoSync(_) => {
                Reflector::start_untrusted(self.applier.cluster(), query, move |_, _| changed())
            }
            Identity::ClusterAdmin | Identity::RoleRefs => {
                Reflector::start(&self.controller.cluster, query, move |_, _| changed())
            }
        }
    }

    /// The renderer's caller. `remotes` is what a RootSync's source may fetch; a RepoSync's gets
    /// only the part of that which its spec allows.
    pub fn caller(&self, remotes: Arc<dyn Remotes>, own: Option<Remote>) -> Caller {
        let caller = match self.settings().allowed_repos.clone() {
            None => Caller::new(self.name(), remotes),
            Some(allowed) => {
                let remotes = RepoSyncRemotes {
                    remotes,
                    mirrors: self.controller.mirrors.clone(),
                    own,
                    allowed,
                };
                // A namespace has one share of the renderer, however many RepoSyncs it has. No
                // project's name has a slash.
                Caller::new(format!("{}/", self.namespace()), Arc::new(remotes))
            }
        };
        Caller {
            is_confined: self.identity != Identity::ClusterAdmin,
            ..caller
        }
    }

    /// The name that cluster selectors match.
    pub fn cluster_name(&self) -> Option<&str> {
        match &self.identity {
            Identity::RepoSync(grant) => grant.cluster_name.as_deref(),
            _ => self.controller.options.cluster_name.as_deref(),
        }
    }
}

/// Keeps a RepoSync's Git repository off the engine's disk, and its submodules to those allowed.
/// Refuses a proxy other than the spec's, since a team can write the Secret that would give it even
/// if it cannot write the RepoSync.
pub fn confine_upstream(
    settings: &Settings,
    upstream: &mut Upstream,
    spec_proxy: &str,
) -> Result<(), Problem> {
    if settings.allowed_repos.is_none() {
        return Ok(());
    }
    upstream.allowed_repos.clone_from(&settings.allowed_repos);
    let remote = &mut upstream.remote;
    remote.allow_local = false;
    if remote
        .proxy
        .as_ref()
        .is_some_and(|proxy| proxy != spec_proxy)
    {
        let message = "a RepoSync's Secret may not have the key https_proxy; remove it, and set \
                       spec.git.proxy";
        return Err(Problem::new(code::INVALID_REPOSYNC, message));
    }
    Ok(())
}

struct RepoSyncRemotes {
    remotes: Arc<dyn Remotes>,
    mirrors: Mirrors,
    /// The RepoSync's own Git repository, whose credential is also sent to others on its server.
    own: Option<Remote>,
    allowed: AllowedRepos,
}

impl RepoSyncRemotes {
    fn remote(&self, url: &str) -> Result<Remote, Problem> {
        self.allowed.permit(url)?;
        Ok(match &self.own {
            Some(own) => own.for_submodule(url),
            None => Remote::new(url),
        })
    }
}

impl Remotes for RepoSyncRemotes {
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
            let snapshot = self
                .mirrors
                .snapshot(&self.remote(url)?, revision, Duration::ZERO)
                .await?;
            let snapshot = self
                .mirrors
                .with_submodules(snapshot, &|url| self.remote(url))
                .await;
            Ok(Arc::new(snapshot) as _)
        })
    }
}

//! The clusters that Applications may name, from Argo CD's cluster Secrets.
//!
//! Only Secrets in the engine's own namespace count, so only the platform registers a cluster or
//! names a program to run. Each cluster has its own connection task, so one that is broken or slow
//! delays no other.

pub mod credentials;

mod plugin;
mod registry;

use std::sync::Arc;

use tandem_manifest::Problem;
use tandem_service::election::Fence;
use tandem_sync::{
    Cluster,
    watch::{Reflector, WatchQuery},
};
use tenant_model::{
    application::spec::Destination,
    cluster::{Error, Registration, SELECTOR, find, registered},
};
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use self::registry::{Listing, Registry};

/// A cluster that can be used.
#[derive(Clone)]
pub struct Connected {
    /// Its names, and who may use it.
    pub registration: Arc<Registration>,
    /// Its API server. The handle stays valid while credentials are renewed.
    pub cluster: Cluster,
}

/// The registered clusters, kept current by a watch. Clones share it.
#[derive(Clone)]
pub struct Clusters {
    registry: Arc<Registry>,
    fence: Option<Fence>,
    _watch: Option<Arc<AbortOnDropHandle<()>>>,
}

impl Clusters {
    /// Starts watching the Secrets in the engine's namespace.
    pub fn start(hub: &Cluster, namespace: &str) -> Self {
        let registry = Registry::new(hub, Listing::Pending);
        let query = WatchQuery {
            labels: SELECTOR.into(),
            ..WatchQuery::new("v1", "Secret", namespace)
        };
        let secrets = Reflector::start(hub, query, |_, _| {});
        let task = tokio::spawn(registry.clone().watch_secrets(secrets));
        Self {
            registry,
            fence: None,
            _watch: Some(Arc::new(AbortOnDropHandle::new(task))),
        }
    }

    /// The engine's own cluster alone. It reads no Secret, and so runs no credential plugin.
    pub fn only(hub: &Cluster) -> Self {
        Self {
            registry: Registry::new(hub, Listing::Current(registered([]))),
            fence: None,
            _watch: None,
        }
    }

    /// The same clusters, with every write refused while `fence` is closed.
    pub fn fenced(&self, fence: &Fence) -> Self {
        Self {
            fence: Some(fence.clone()),
            ..self.clone()
        }
    }

    /// The engine's own cluster.
    pub fn hub(&self) -> &Cluster {
        &self.registry.hub
    }

    /// Waits until the Secrets have been read, or that has failed.
    pub async fn ready(&self) {
        self.subscribe()
            .wait_for(|()| *self.registry.listing.lock() != Listing::Pending)
            .await
            .ok();
    }

    /// Signals whenever [`Self::connect`] or [`Self::list`] may have a new answer.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.registry.changes.subscribe()
    }

    /// Every cluster, the engine's own included, or why the list cannot be trusted now.
    pub fn list(&self) -> Result<Vec<Arc<Registration>>, Problem> {
        let listing = self.registry.listing.lock();
        match listing.problem() {
            Some(problem) => Err(problem),
            None => Ok(listing.clusters().to_vec()),
        }
    }

    /// The cluster that a destination names for `project`. It makes no request. The caller must
    /// then check [`Registration::permits`].
    pub fn connect(&self, destination: &Destination, project: &str) -> Result<Connected, Error> {
        let listing = self.registry.listing.lock().clone();
        let clusters = listing.clusters();
        let registration = match find(clusters, destination, project) {
            Ok(registration) => registration,
            // A list that may be out of date does not prove that the cluster is unregistered.
            Err(error) => return Err(listing.problem().map_or(error, Error::Unavailable)),
        };
        // A pause applies to the cluster, through whichever Secret a project reaches it.
        for other in clusters {
            if other.server == registration.server
                && let Some(pause) = other.pause_reason()
            {
                return Err(Error::Unavailable(pause));
            }
        }
        let mut cluster = self
            .registry
            .client(&registration)
            .map_err(Error::Unavailable)?;
        if let Some(fence) = &self.fence {
            cluster = cluster.fenced(fence.check());
        }
        Ok(Connected {
            registration,
            cluster,
        })
    }
}

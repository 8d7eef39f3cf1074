//! Watches the cluster Secrets, and keeps a client with valid credentials for each cluster.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tandem_manifest::{Problem, code};
use tandem_sync::{Cluster, backoff, watch::Reflector};
use tenant_model::cluster::{Registration, access::ClusterAccess, registered};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

use super::credentials;

/// The state that all clones of [`Clusters`](super::Clusters) share.
pub struct Registry {
    pub hub: Cluster,
    pub listing: Mutex<Listing>,
    /// By the Secret's name.
    connections: Mutex<BTreeMap<String, Connection>>,
    pub changes: watch::Sender<()>,
}

/// The result of listing the cluster Secrets.
#[derive(Clone, PartialEq)]
pub enum Listing {
    /// The API server has not answered yet.
    Pending,
    /// The watch is up to date.
    Current(Vec<Arc<Registration>>),
    /// The watch has failed. `last_known` is empty if it has never succeeded.
    Failed {
        last_known: Vec<Arc<Registration>>,
        cause: Problem,
    },
}

impl Listing {
    /// The last known clusters.
    pub fn clusters(&self) -> &[Arc<Registration>] {
        match self {
            Self::Pending => &[],
            Self::Current(clusters) => clusters,
            Self::Failed { last_known, .. } => last_known,
        }
    }

    /// Why those may be out of date.
    pub fn problem(&self) -> Option<Problem> {
        match self {
            Self::Pending => Some(Problem::new(
                code::CLUSTER_CREDENTIALS,
                "the cluster Secrets have not been read yet",
            )),
            Self::Current(_) => None,
            Self::Failed { cause, .. } => Some(cause.clone()),
        }
    }
}

/// The client for one remote cluster.
struct Connection {
    server: String,
    /// Kept while `problem` is set, so that its clones get the next credentials too.
    client: Option<Cluster>,
    problem: Option<Problem>,
}

/// The task that renews one cluster's credentials.
struct Renewal {
    registration: Arc<Registration>,
    _task: AbortOnDropHandle<()>,
}

impl Registry {
    pub fn new(hub: &Cluster, listing: Listing) -> Arc<Self> {
        Arc::new(Self {
            hub: hub.clone(),
            listing: Mutex::new(listing),
            connections: Mutex::default(),
            changes: watch::Sender::new(()),
        })
    }

    /// A cluster's client, or why it has no valid credentials. Makes no request.
    pub fn client(&self, registration: &Registration) -> Result<Cluster, Problem> {
        match &registration.access {
            Err(problem) => return Err(problem.clone()),
            Ok(None) => return Ok(self.hub.clone()),
            Ok(Some(_)) => {}
        }
        if let Some(connection) = self.connections.lock().get(&registration.secret)
            && connection.server == registration.server
        {
            if let Some(problem) = &connection.problem {
                return Err(problem.clone());
            }
            if let Some(client) = &connection.client {
                return Ok(client.clone());
            }
        }
        Err(registration.problem(
            code::CLUSTER_CREDENTIALS,
            "its credentials are still being fetched",
        ))
    }

    /// Keeps the listing and the connections current until it is aborted.
    pub async fn watch_secrets(self: Arc<Self>, mut secrets: Reflector) {
        let mut renewals = BTreeMap::new();
        let mut was_listed = false;
        let mut logged = BTreeSet::new();
        loop {
            let result = secrets.ready().await;
            // A Secret may restrict the engine's own cluster too, so not even that is known without
            // them.
            was_listed |= result.is_ok();
            let clusters = if was_listed {
                registered(secrets.all().iter().map(Arc::as_ref))
            } else {
                Vec::new()
            };
            log_new_warnings(&clusters, &mut logged);
            self.update_renewals(&clusters, &mut renewals);
            let listing = match result {
                Ok(()) => Listing::Current(clusters),
                Err(error) => {
                    let message = format!("cannot read the cluster Secrets: {error}");
                    Listing::Failed {
                        last_known: clusters,
                        cause: Problem::new(code::CLUSTER_CREDENTIALS, message),
                    }
                }
            };
            let previous = std::mem::replace(&mut *self.listing.lock(), listing.clone());
            if previous != listing {
                self.changes.send_replace(());
            }
            secrets.changed().await;
        }
    }

    /// Leaves one renewal task for each remote cluster, restarted if its Secret has changed.
    /// `renewals` is by the Secret's name.
    fn update_renewals(
        self: &Arc<Self>,
        clusters: &[Arc<Registration>],
        renewals: &mut BTreeMap<String, Renewal>,
    ) {
        renewals.retain(|_, renewal| {
            let old = &renewal.registration;
            clusters.iter().any(|new| {
                new.secret == old.secret && new.server == old.server && new.access == old.access
            })
        });
        self.connections.lock().retain(|secret, connection| {
            clusters
                .iter()
                .any(|cluster| cluster.secret == *secret && cluster.server == connection.server)
        });
        for registration in clusters {
            if let Ok(Some(access)) = &registration.access
                && !renewals.contains_key(&registration.secret)
            {
                let task = self
                    .clone()
                    .renew_credentials(registration.clone(), access.clone());
                let renewal = Renewal {
                    registration: registration.clone(),
                    _task: AbortOnDropHandle::new(tokio::spawn(task)),
                };
                renewals.insert(registration.secret.clone(), renewal);
            }
        }
    }

    /// Connects, then renews short-lived credentials well before they expire.
    async fn renew_credentials(
        self: Arc<Self>,
        registration: Arc<Registration>,
        access: ClusterAccess,
    ) {
        let mut failures = 0;
        let mut valid_until = Instant::now();
        loop {
            let delay = match self.connect(&registration, &access).await {
                Ok(None) => return,
                Ok(Some(lifetime)) => {
                    failures = 0;
                    valid_until = Instant::now() + lifetime;
                    (lifetime / 2).max(Duration::from_secs(1))
                }
                Err(fault) => {
                    warn!(cluster = registration.name, %fault, "cannot get credentials");
                    if Instant::now() >= valid_until {
                        self.update_connection(&registration, |connection| {
                            connection.problem = Some(fault)
                        });
                    }
                    failures += 1;
                    backoff(
                        failures,
                        Duration::from_millis(500),
                        Duration::from_secs(60),
                    )
                }
            };
            sleep(delay).await;
        }
    }

    /// Gives the cluster's client new credentials, and returns how long they last if they expire.
    async fn connect(
        &self,
        registration: &Registration,
        access: &ClusterAccess,
    ) -> Result<Option<Duration>, Problem> {
        let problem = |cause: &str| registration.problem(code::CLUSTER_CREDENTIALS, cause);
        let (config, lifetime) = credentials::client_config(access, &registration.server)
            .await
            .map_err(|cause| problem(&cause))?;
        let fresh = Cluster::new(config)
            .map_err(|_| problem("its certificates, key or token are malformed; fix them"))?;
        self.update_connection(registration, |connection| {
            connection
                .client
                .get_or_insert_with(|| fresh.clone())
                .renew(&fresh);
            connection.problem = None;
        });
        Ok(lifetime)
    }

    /// Notifies subscribers if the connection is new or `update` has changed its problem.
    fn update_connection(&self, registration: &Registration, update: impl FnOnce(&mut Connection)) {
        let empty = || Connection {
            server: registration.server.clone(),
            client: None,
            problem: None,
        };
        let has_changed = {
            let mut connections = self.connections.lock();
            let is_new = !connections.contains_key(&registration.secret);
            let connection = connections
                .entry(registration.secret.clone())
                .or_insert_with(empty);
            // A renewal that is being aborted may still finish its step, for a server that the
            // Secret no longer names.
            if connection.server != registration.server {
                *connection = empty();
            }
            let old_problem = connection.problem.clone();
            update(connection);
            is_new || connection.problem != old_problem
        };
        if has_changed {
            self.changes.send_replace(());
        }
    }
}

/// Logs each Secret's warnings once. `logged` holds the Secrets' names with their warnings.
fn log_new_warnings(clusters: &[Arc<Registration>], logged: &mut BTreeSet<(String, String)>) {
    for cluster in clusters {
        for warning in &cluster.warnings {
            if logged.insert((cluster.secret.clone(), warning.clone())) {
                info!("cluster Secret {}: {warning}", cluster.secret);
            }
        }
    }
}

//! The clusters that Applications may name, from Argo CD's cluster Secrets.
//!
//! Only Secrets in the engine's own namespace count, so only the platform registers a cluster or
//! names a program to run. Each cluster connects by itself, and one that is broken or slow delays
//! no other.

pub mod credentials;

mod plugin;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tandem_manifest::{Problem, code};
use tandem_service::election::Fence;
use tandem_sync::{
    Cluster, backoff,
    watch::{Reflector, WatchQuery},
};
use tenant_model::{
    application::spec::Destination,
    cluster::{Error, Registration, SELECTOR, access::Access, find, registered},
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{info, warn};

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
    shared: Arc<Shared>,
    fence: Option<Fence>,
    _watch: Option<Arc<AbortOnDropHandle<()>>>,
}

struct Shared {
    hub: Cluster,
    /// The last known list, which is empty until there has been one, and why it may be out of date.
    listed: Mutex<(Vec<Arc<Registration>>, Option<Problem>)>,
    /// The API server has listed the Secrets, or failed to.
    has_answer: AtomicBool,
    /// By the Secret's name.
    links: Mutex<BTreeMap<String, Link>>,
    changes: watch::Sender<()>,
}

struct Link {
    server: String,
    cluster: Option<Cluster>,
    fault: Option<Problem>,
}

impl Clusters {
    /// Starts watching the Secrets in the engine's namespace.
    pub fn start(hub: &Cluster, namespace: &str) -> Self {
        let unread = Problem::new(
            code::CLUSTER_CREDENTIALS,
            "the cluster Secrets have not been read yet",
        );
        let shared = Arc::new(Shared {
            hub: hub.clone(),
            listed: Mutex::new((Vec::new(), Some(unread))),
            has_answer: false.into(),
            links: Mutex::default(),
            changes: watch::Sender::new(()),
        });
        let query = WatchQuery {
            labels: SELECTOR.into(),
            ..WatchQuery::new("v1", "Secret", namespace)
        };
        let task = tokio::spawn(
            shared
                .clone()
                .follow(Reflector::start(hub, query, |_, _| {})),
        );
        Self {
            shared,
            fence: None,
            _watch: Some(Arc::new(AbortOnDropHandle::new(task))),
        }
    }

    /// The engine's own cluster alone. It reads no Secret, and so runs no credential plugin.
    pub fn only(hub: &Cluster) -> Self {
        let listed = Mutex::new((registered([]), None));
        let shared = Shared {
            hub: hub.clone(),
            listed,
            has_answer: true.into(),
            links: Mutex::default(),
            changes: watch::Sender::new(()),
        };
        Self {
            shared: Arc::new(shared),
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
        &self.shared.hub
    }

    /// Waits until the Secrets have been read, or that has failed.
    pub async fn ready(&self) {
        self.subscribe()
            .wait_for(|()| self.shared.has_answer.load(Ordering::Acquire))
            .await
            .ok();
    }

    /// Signals whenever [`Self::connect`] or [`Self::list`] may have a new answer.
    pub fn subscribe(&self) -> watch::Receiver<()> {
        self.shared.changes.subscribe()
    }

    /// Every cluster, the engine's own included, or why the list cannot be trusted now.
    pub fn list(&self) -> Result<Vec<Arc<Registration>>, Problem> {
        let (list, fault) = self.shared.listed.lock().clone();
        fault.map_or(Ok(list), Err)
    }

    /// The cluster that an Application of `project` means. It makes no request. The caller asks
    /// [`Registration::permits`] next.
    pub fn connect(&self, destination: &Destination, project: &str) -> Result<Connected, Error> {
        let (list, stale) = self.shared.listed.lock().clone();
        let registration = find(&list, destination, project)
            .map_err(|error| stale.map_or(error, Error::Unavailable))?;
        // A pause holds for the cluster, through whichever Secret a project reaches it.
        if let Some(pause) = list
            .iter()
            .filter(|it| it.server == registration.server)
            .find_map(|it| it.pause())
        {
            return Err(Error::Unavailable(pause));
        }
        let handle = |cluster: &Cluster| {
            self.fence
                .as_ref()
                .map_or(cluster.clone(), |it| cluster.fenced(it.check()))
        };
        if registration
            .access
            .clone()
            .map_err(Error::Unavailable)?
            .is_none()
        {
            return Ok(Connected {
                registration,
                cluster: handle(&self.shared.hub),
            });
        }
        match self
            .shared
            .links
            .lock()
            .get(&registration.secret)
            .filter(|link| link.server == registration.server)
        {
            Some(Link {
                fault: Some(fault), ..
            }) => Err(Error::Unavailable(fault.clone())),
            Some(Link {
                cluster: Some(cluster),
                ..
            }) => Ok(Connected {
                cluster: handle(cluster),
                registration,
            }),
            _ => Err(Error::Unavailable(registration.blame(
                code::CLUSTER_CREDENTIALS,
                "its credentials are on their way",
            ))),
        }
    }
}

impl Shared {
    async fn follow(self: Arc<Self>, mut secrets: Reflector) {
        let mut keepers = BTreeMap::<String, (Arc<Registration>, AbortOnDropHandle<()>)>::new();
        let mut was_listed = false;
        let mut logged = BTreeSet::new();
        loop {
            let fault = secrets.ready().await.err().map(|error| {
                Problem::new(
                    code::CLUSTER_CREDENTIALS,
                    format!("cannot read the cluster Secrets: {error}"),
                )
            });
            // A Secret may restrict the engine's own cluster too, so not even that is known without
            // them.
            was_listed |= fault.is_none();
            let list = if was_listed {
                registered(secrets.all().iter().map(Arc::as_ref))
            } else {
                Vec::new()
            };
            for Registration {
                secret, notices, ..
            } in list.iter().map(Arc::as_ref)
            {
                let new = notices
                    .iter()
                    .filter(|notice| logged.insert((secret.clone(), notice.to_string())));
                new.for_each(|notice| info!("cluster Secret {secret}: {notice}"));
            }
            let same = |a: &Registration, b: &Registration| {
                (&a.secret, &a.server) == (&b.secret, &b.server)
            };
            keepers.retain(|_, (kept, _)| {
                list.iter()
                    .any(|now| same(now, kept) && now.access == kept.access)
            });
            self.links.lock().retain(|secret, link| {
                list.iter()
                    .any(|r| r.secret == *secret && r.server == link.server)
            });
            for registration in &list {
                if let Ok(Some(access)) = &registration.access {
                    keepers
                        .entry(registration.secret.clone())
                        .or_insert_with(|| {
                            let keeper = tokio::spawn(
                                self.clone().keep(registration.clone(), access.clone()),
                            );
                            (registration.clone(), AbortOnDropHandle::new(keeper))
                        });
                }
            }
            let listed = (list, fault);
            if std::mem::replace(&mut *self.listed.lock(), listed.clone()) != listed {
                self.has_answer.store(true, Ordering::Release);
                self.changes.send_replace(());
            }
            secrets.changed().await;
        }
    }

    /// Connects, then renews short-lived credentials well before they expire.
    async fn keep(self: Arc<Self>, registration: Arc<Registration>, access: Access) {
        let mut failures = 0;
        let mut valid_until = Instant::now();
        loop {
            let settings = credentials::client_config(&access, &registration.server).await;
            let pause = match settings
                .and_then(|(config, life)| self.link(&registration, config).map(|()| life))
            {
                Ok(None) => return,
                Ok(Some(life)) => {
                    (failures, valid_until) = (0, Instant::now() + life);
                    (life / 2).max(Duration::from_secs(1))
                }
                Err(cause) => {
                    let fault = registration.blame(code::CLUSTER_CREDENTIALS, &cause);
                    warn!(cluster = registration.name, %fault, "cannot get credentials");
                    if Instant::now() >= valid_until {
                        self.change_link(&registration, |link| {
                            link.fault.replace(fault.clone()) != Some(fault)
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
            sleep(pause).await;
        }
    }

    fn link(&self, registration: &Registration, config: kube::Config) -> Result<(), String> {
        let fresh = Cluster::new(config)
            .map_err(|_| "its certificates, key or token are malformed; mend them")?;
        self.change_link(registration, |link| {
            link.cluster
                .get_or_insert_with(|| fresh.clone())
                .renew(&fresh);
            link.fault.take().is_some()
        });
        Ok(())
    }

    /// `change` tells whether it has changed what [`Clusters::connect`] answers.
    fn change_link(&self, registration: &Registration, change: impl FnOnce(&mut Link) -> bool) {
        let mut links = self.links.lock();
        let is_new = !links.contains_key(&registration.secret);
        let unlinked = || Link {
            server: registration.server.clone(),
            cluster: None,
            fault: None,
        };
        let link = links
            .entry(registration.secret.clone())
            .or_insert_with(unlinked);
        // A keeper that is being stopped may still finish its step, for a server that the Secret no
        // longer names.
        if link.server != registration.server {
            *link = unlinked();
        }
        let changed = change(link) || is_new;
        drop(links);
        if changed {
            self.changes.send_replace(());
        }
    }
}

//! The Applications and AppProjects that the engine serves, and its configuration, kept current by
//! watches on a standby too.
//!
//! With Roles only, the engine cannot watch every namespace. It watches its own, those given on the
//! command line, and those that a project's `sourceNamespaces` admits and that the project or
//! `application.namespaces` spells out.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::{join_all, select_all};
use parking_lot::Mutex;
use tandem_manifest::{Object, Problem, code};
use tandem_sync::{
    Cluster, Error,
    watch::{Reflector, WatchQuery},
};
use tenant_model::{
    application::{AppKey, Application},
    appproject::AppProject,
    configuration::{self, CONFIG_MAP, Configuration, PARAMETERS},
    project::{Project, Written},
    schema::{API_VERSION, project_kind},
};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;
use tracing::{error, warn};

use crate::{informer::Informer, setting};

/// How long the watch on projects is given to bring a change.
const WATCH_DELAY: Duration = Duration::from_secs(30);

/// Something was created, changed or deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// An Application.
    Application(AppKey),
    /// An AppProject, by name, or what it takes from the configuration or from a global project.
    Project(String),
}

/// Clones share the watches, which end with the last of them.
#[derive(Clone)]
pub struct Store {
    shelves: Arc<Shelves>,
    projects: Informer<AppProject>,
    /// Whether the API server has listed the ConfigMaps, or failed to.
    is_configured: watch::Receiver<bool>,
    _configuring: Arc<AbortOnDropHandle<()>>,
}

/// The AppProjects, by name, and what they come to under the configuration.
struct Projects {
    configuration: Arc<Configuration>,
    stored: HashMap<String, Arc<AppProject>>,
    written: Written,
    effective: BTreeMap<String, Result<Arc<Project>, Vec<Problem>>>,
}

struct Shelves {
    hub: Cluster,
    namespace: String,
    applications: Mutex<BTreeMap<String, Informer<Application>>>,
    projects: Mutex<Projects>,
    subscribers: Mutex<Vec<mpsc::UnboundedSender<Change>>>,
}

impl Store {
    /// Starts watching for the engine in `namespace`, which also serves the Applications in `more`.
    pub fn start(hub: &Cluster, namespace: &str, more: &[String]) -> Self {
        let shelves = Arc::new(Shelves {
            hub: hub.clone(),
            namespace: namespace.into(),
            applications: Mutex::default(),
            projects: Mutex::new(Projects {
                configuration: Arc::new(Configuration::unknown(
                    CONFIG_MAP,
                    "the engine has just started",
                )),
                stored: HashMap::new(),
                written: Written::new(),
                effective: BTreeMap::new(),
            }),
            subscribers: Mutex::default(),
        });
        more.iter()
            .map(String::as_str)
            .chain([namespace])
            .for_each(|namespace| shelves.watch(namespace));
        let weak = Arc::downgrade(&shelves);
        let projects = Informer::start(
            hub,
            WatchQuery::new(API_VERSION, "AppProject", namespace),
            move |object, project| {
                if let Some(shelves) = weak.upgrade() {
                    shelves.shelve(object.name(), project);
                }
            },
        );
        let (configured, is_configured) = watch::channel(false);
        let configuring = tokio::spawn(shelves.clone().follow_configuration(configured));
        Self {
            shelves,
            projects,
            is_configured,
            _configuring: Arc::new(AbortOnDropHandle::new(configuring)),
        }
    }

    /// Waits for the first lists in the engine's own namespace, and tells whether they are up to
    /// date now. A configuration that cannot be listed is no error here: every project then gives
    /// it as its own.
    pub async fn ready(&self) -> Result<(), Error> {
        self.is_configured
            .clone()
            .wait_for(|is_configured| *is_configured)
            .await
            .ok();
        self.projects.ready().await?;
        self.is_current(&self.shelves.namespace)
            .await
            .unwrap_or(Ok(()))
    }

    /// Whether the Applications of a namespace are known; `None` if it is not watched.
    pub async fn is_current(&self, namespace: &str) -> Option<Result<(), Error>> {
        let informer = self.shelves.applications.lock().get(namespace).cloned()?;
        Some(informer.ready().await)
    }

    /// Every change from now on. The receiver must keep reading.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Change> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.shelves.subscribers.lock().push(sender);
        receiver
    }

    /// One Application.
    pub fn application(&self, key: &AppKey) -> Option<Arc<Application>> {
        self.shelves
            .applications
            .lock()
            .get(&key.namespace)?
            .get(&key.namespace, &key.name)
    }

    /// All Applications, by namespace and name.
    pub fn applications(&self) -> Vec<Arc<Application>> {
        self.shelves
            .applications
            .lock()
            .values()
            .flat_map(Informer::all)
            .collect()
    }

    /// The namespaces whose Applications are served.
    pub fn namespaces(&self) -> Vec<String> {
        self.shelves.applications.lock().keys().cloned().collect()
    }

    /// The projects that are valid, by name.
    pub fn valid_projects(&self) -> Vec<Arc<Project>> {
        self.shelves
            .projects
            .lock()
            .effective
            .values()
            .flatten()
            .cloned()
            .collect()
    }

    /// The present configuration.
    pub fn configuration(&self) -> Arc<Configuration> {
        self.shelves.projects.lock().configuration.clone()
    }

    /// All AppProjects as they are stored.
    pub fn app_projects(&self) -> Vec<Arc<AppProject>> {
        self.projects.all()
    }

    /// One AppProject as it is stored.
    pub fn app_project(&self, name: &str) -> Option<Arc<AppProject>> {
        self.projects.get(&self.shelves.namespace, name)
    }

    /// Waits, for a limited time, until [`Self::project`] gives what the API server has now. An
    /// Application may arrive before a project that was written earlier, since each kind has its
    /// own watch.
    pub async fn catch_up(&self, name: &str) {
        let mut changes = self.subscribe();
        let known = self
            .shelves
            .projects
            .lock()
            .stored
            .get(name)
            .map(|it| it.resource_version().to_owned());
        let wait = async {
            let live = self
                .shelves
                .hub
                .get(&project_kind(), &self.shelves.namespace, name)
                .await;
            if live
                .is_ok_and(|live| live.as_ref().map(Object::resource_version) != known.as_deref())
            {
                while changes
                    .recv()
                    .await
                    .is_some_and(|change| change != Change::Project(name.into()))
                {}
            }
        };
        timeout(WATCH_DELAY, wait).await.ok();
    }

    /// One project as it takes effect, or why it allows nothing. It is the same allocation until
    /// the AppProject, a global project or the configuration changes.
    pub fn project(&self, name: &str) -> Result<Arc<Project>, Vec<Problem>> {
        self.shelves.projects.lock().effective.get(name).cloned().unwrap_or_else(|| {
            let message = format!(
                "Application referencing project {name} which does not exist in the namespace {}; \
                 ask the platform team for it",
                self.shelves.namespace
            );
            Err(vec![Problem::new(code::UNKNOWN_PROJECT, message)])
        })
    }
}

impl Shelves {
    fn watch(self: &Arc<Self>, namespace: &str) {
        let weak: Weak<Self> = Arc::downgrade(self);
        self.applications
            .lock()
            .entry(namespace.into())
            .or_insert_with(|| {
                Informer::start(
                    &self.hub,
                    WatchQuery::new(API_VERSION, "Application", namespace),
                    move |object, _| {
                        if let Some(shelves) = weak.upgrade() {
                            shelves.tell(&Change::Application(AppKey::of(object)));
                        }
                    },
                )
            });
    }

    fn shelve(self: &Arc<Self>, name: &str, object: Option<Arc<AppProject>>) {
        let mut projects = self.projects.lock();
        if let Some(object) = object {
            projects
                .written
                .insert(name.into(), Project::parse(&object, &self.namespace));
            projects.stored.insert(name.into(), object);
        } else {
            projects.written.remove(name);
            projects.stored.remove(name);
        }
        let mut changed = BTreeSet::from([name.to_owned()]);
        if projects
            .configuration
            .global_projects
            .iter()
            .any(|(global, _)| global == name)
        {
            changed.extend(projects.written.keys().cloned());
        }
        changed
            .iter()
            .for_each(|name| self.put_in_effect(&mut projects, name));
    }

    fn configure(self: &Arc<Self>, configuration: Configuration) {
        let mut projects = self.projects.lock();
        projects.configuration = Arc::new(configuration);
        for name in Vec::from_iter(projects.written.keys().cloned()) {
            self.put_in_effect(&mut projects, &name);
        }
    }

    fn put_in_effect(self: &Arc<Self>, projects: &mut Projects, name: &str) {
        let Projects {
            configuration,
            stored,
            written,
            effective,
        } = projects;
        if let Some((object, own)) = stored.get(name).zip(written.get(name)) {
            // Its Applications are watched while the configuration stops them too, so that they can
            // say so.
            let outline = object.outline();
            let destinations = outline
                .destinations
                .iter()
                .filter_map(|entry| entry.namespace.as_ref());
            let spelt = outline
                .source_namespaces
                .iter()
                .chain(destinations)
                .cloned()
                .chain(configuration.app_namespaces());
            let admitted = |name: &String| {
                own.as_ref()
                    .is_ok_and(|own| own.permits_app_namespace(name).is_ok())
            };
            spelt
                .filter(|name| is_literal(name))
                .filter(admitted)
                .for_each(|namespace| self.watch(&namespace));
            let project = own
                .clone()
                .and_then(|own| own.under(configuration, written));
            effective.insert(name.into(), project.map(Arc::new));
        } else {
            effective.remove(name);
        }
        self.tell(&Change::Project(name.into()));
    }

    /// While a watch fails, the ConfigMap counts as it was last seen. One that has never been
    /// listed stops everything.
    async fn follow_configuration(self: Arc<Self>, configured: watch::Sender<bool>) {
        let names = [CONFIG_MAP, PARAMETERS];
        let start = |name| {
            Reflector::start(
                &self.hub,
                setting::config_map(&self.namespace, name),
                |_, _| {},
            )
        };
        let mut reflectors = names.map(start);
        let mut listed = BTreeSet::new();
        let mut known = None;
        let mut logged = BTreeSet::new();
        loop {
            let mut unlisted = None;
            for (name, state) in names
                .into_iter()
                .zip(join_all(reflectors.iter().map(Reflector::ready)).await)
            {
                match state {
                    Ok(()) => {
                        listed.insert(name);
                    }
                    Err(error) if unlisted.is_none() && !listed.contains(name) => {
                        unlisted = Some((name, error))
                    }
                    Err(_) => {}
                }
            }
            let objects: Vec<_> = reflectors.iter().flat_map(Reflector::all).collect();
            let data = Vec::from_iter(
                objects
                    .iter()
                    .map(|it| (it.name().to_owned(), it.0["data"].clone())),
            );
            let state = Some((data, unlisted.clone()));
            if known != state {
                known = state;
                let configuration = match unlisted {
                    Some((name, error)) => Configuration::unknown(name, &error.to_string()),
                    None => Configuration::read(&objects),
                };
                configuration
                    .all_faults()
                    .for_each(|problem| error!(%problem, "a setting cannot be read"));
                for notice in configuration::notices(&objects)
                    .into_iter()
                    .filter(|it| logged.insert(it.clone()))
                {
                    warn!("{notice}");
                }
                self.configure(configuration);
                configured.send_replace(true);
            }
            select_all(
                reflectors
                    .iter_mut()
                    .map(|reflector| Box::pin(reflector.changed())),
            )
            .await;
        }
    }

    fn tell(&self, change: &Change) {
        self.subscribers
            .lock()
            .retain(|subscriber| subscriber.send(change.clone()).is_ok());
    }
}

/// Whether this is a namespace's name rather than a pattern.
pub fn is_literal(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

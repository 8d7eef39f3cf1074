//! The state behind a [`Store`](super::Store), and how each watch updates it.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use futures::future::{join_all, select_all};
use parking_lot::Mutex;
use tandem_manifest::{Object, Problem};
use tandem_sync::{
    Cluster, Error,
    watch::{Reflector, WatchQuery},
};
use tenant_model::{
    application::{AppKey, Application},
    appproject::AppProject,
    configuration::{self, CONFIG_MAP, Configuration, PARAMETERS},
    project::{ParsedProjects, Project},
    schema::API_VERSION,
};
use tokio::sync::{mpsc, watch};
use tracing::{error, warn};

use super::{Change, is_literal};
use crate::{informer::Informer, watched_config};

/// The state that all clones of a store share.
pub struct Cache {
    pub hub: Cluster,
    /// The engine's namespace.
    pub namespace: String,
    /// An informer for each watched namespace.
    pub applications: Mutex<BTreeMap<String, Informer<Application>>>,
    pub projects: Mutex<Projects>,
    pub subscribers: Mutex<Vec<mpsc::UnboundedSender<Change>>>,
}

/// The AppProjects by name, at each stage from the stored object to the effective project.
pub struct Projects {
    pub configuration: Arc<Configuration>,
    pub stored: HashMap<String, Arc<AppProject>>,
    parsed: ParsedProjects,
    pub effective: BTreeMap<String, Result<Arc<Project>, Vec<Problem>>>,
}

impl Cache {
    pub fn new(hub: &Cluster, namespace: &str) -> Arc<Self> {
        let configuration = Configuration::unknown(CONFIG_MAP, "the engine has just started");
        Arc::new(Self {
            hub: hub.clone(),
            namespace: namespace.into(),
            applications: Mutex::default(),
            projects: Mutex::new(Projects {
                configuration: Arc::new(configuration),
                stored: HashMap::new(),
                parsed: ParsedProjects::new(),
                effective: BTreeMap::new(),
            }),
            subscribers: Mutex::default(),
        })
    }

    /// Starts watching a namespace's Applications, unless they are watched already.
    pub fn watch_applications(self: &Arc<Self>, namespace: &str) {
        let mut informers = self.applications.lock();
        if informers.contains_key(namespace) {
            return;
        }
        let weak = Arc::downgrade(self);
        let query = WatchQuery::new(API_VERSION, "Application", namespace);
        let informer = Informer::start(&self.hub, query, move |object, _| {
            if let Some(cache) = weak.upgrade() {
                cache.notify(&Change::Application(AppKey::of(object)));
            }
        });
        informers.insert(namespace.into(), informer);
    }

    /// Stores an AppProject, or removes it if `object` is `None`.
    pub fn set_project(self: &Arc<Self>, name: &str, object: Option<Arc<AppProject>>) {
        let mut projects = self.projects.lock();
        if let Some(object) = object {
            let parsed = Project::parse(&object, &self.namespace);
            projects.parsed.insert(name.into(), parsed);
            projects.stored.insert(name.into(), object);
        } else {
            projects.parsed.remove(name);
            projects.stored.remove(name);
        }
        let mut changed = BTreeSet::from([name.to_owned()]);
        let globals = &projects.configuration.global_projects;
        if globals.iter().any(|(global, _)| global == name) {
            changed.extend(projects.parsed.keys().cloned());
        }
        for name in &changed {
            self.update_effective(&mut projects, name);
        }
    }

    fn set_configuration(self: &Arc<Self>, configuration: Configuration) {
        let mut projects = self.projects.lock();
        projects.configuration = Arc::new(configuration);
        let names: Vec<_> = projects.parsed.keys().cloned().collect();
        for name in &names {
            self.update_effective(&mut projects, name);
        }
    }

    /// Recomputes one effective project, and watches the namespaces of its Applications.
    fn update_effective(self: &Arc<Self>, projects: &mut Projects, name: &str) {
        if let Some(object) = projects.stored.get(name)
            && let Some(parsed) = projects.parsed.get(name)
        {
            let effective = match parsed {
                Ok(project) => {
                    // Its Applications are watched even while the configuration pauses them, so
                    // that their status can say so.
                    for namespace in app_namespaces(object, project, &projects.configuration) {
                        self.watch_applications(&namespace);
                    }
                    project.with_configuration(&projects.configuration, &projects.parsed)
                }
                Err(problems) => Err(problems.clone()),
            };
            projects
                .effective
                .insert(name.into(), effective.map(Arc::new));
        } else {
            projects.effective.remove(name);
        }
        self.notify(&Change::Project(name.into()));
    }

    /// Keeps the configuration current. While a watch fails, its ConfigMap is used as it was last
    /// seen. One that has never been listed pauses everything.
    pub async fn watch_configuration(self: Arc<Self>, configured: watch::Sender<bool>) {
        let names = [CONFIG_MAP, PARAMETERS];
        let mut reflectors = names.map(|name| {
            let query = watched_config::config_map(&self.namespace, name);
            Reflector::start(&self.hub, query, |_, _| {})
        });
        let mut listed = BTreeSet::new();
        let mut last_input = None;
        let mut logged = BTreeSet::new();
        loop {
            let results = join_all(reflectors.iter().map(Reflector::ready)).await;
            let mut unlisted = None;
            for (name, result) in names.into_iter().zip(results) {
                match result {
                    Ok(()) => {
                        listed.insert(name);
                    }
                    Err(error) if unlisted.is_none() && !listed.contains(name) => {
                        unlisted = Some((name, error));
                    }
                    Err(_) => {}
                }
            }
            let objects: Vec<_> = reflectors.iter().flat_map(Reflector::all).collect();
            let data: Vec<_> = objects
                .iter()
                .map(|object| (object.name().to_owned(), object.0["data"].clone()))
                .collect();
            let input = Some((data, unlisted.clone()));
            if last_input != input {
                last_input = input;
                self.set_configuration(read_and_log(&objects, unlisted, &mut logged));
                configured.send_replace(true);
            }
            let changes = reflectors
                .iter_mut()
                .map(|reflector| Box::pin(reflector.changed()));
            select_all(changes).await;
        }
    }

    fn notify(&self, change: &Change) {
        self.subscribers
            .lock()
            .retain(|subscriber| subscriber.send(change.clone()).is_ok());
    }
}

/// Reads the configuration, and logs its errors and the warnings that are not yet `logged`.
/// `unlisted` is a ConfigMap that has never been listed, with the error.
fn read_and_log(
    objects: &[Arc<Object>],
    unlisted: Option<(&str, Error)>,
    logged: &mut BTreeSet<String>,
) -> Configuration {
    let configuration = match unlisted {
        Some((name, error)) => Configuration::unknown(name, &error.to_string()),
        None => Configuration::read(objects),
    };
    for problem in configuration.all_faults() {
        error!(%problem, "a setting cannot be read");
    }
    for warning in configuration::key_warnings(objects) {
        if logged.insert(warning.clone()) {
            warn!("{warning}");
        }
    }
    configuration
}

/// The namespaces to watch for a project's Applications: those that it permits, and that it or the
/// configuration names without a wildcard.
fn app_namespaces(
    object: &AppProject,
    project: &Project,
    configuration: &Configuration,
) -> Vec<String> {
    let outline = object.outline();
    let mut namespaces = outline.source_namespaces.clone();
    for destination in &outline.destinations {
        namespaces.extend(destination.namespace.clone());
    }
    namespaces.extend(configuration.app_namespaces());
    namespaces.retain(|name| is_literal(name) && project.permits_app_namespace(name).is_ok());
    namespaces
}

//! The Applications and AppProjects that the engine serves, and its configuration, kept current by
//! watches on a standby too.
//!
//! With Roles only, the engine cannot watch every namespace. It watches its own, those given on the
//! command line, and those that a project's `sourceNamespaces` admits and that the project or
//! `application.namespaces` names without a wildcard.

mod cache;

use std::{sync::Arc, time::Duration};

use tandem_manifest::{Object, Problem, code};
use tandem_sync::{Cluster, Error, watch::WatchQuery};
use tenant_model::{
    application::{AppKey, Application},
    appproject::AppProject,
    configuration::Configuration,
    project::Project,
    schema::{API_VERSION, project_kind},
};
use tokio::{
    sync::{mpsc, watch},
    time::timeout,
};
use tokio_util::task::AbortOnDropHandle;

use self::cache::Cache;
use crate::informer::Informer;

/// How long to wait for the watch on projects to deliver a change.
const WATCH_DELAY: Duration = Duration::from_secs(30);

/// Something was created, changed or deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// An Application.
    Application(AppKey),
    /// An AppProject, by name, or what it takes from the configuration or from a global project.
    Project(String),
}

/// The watched Applications, AppProjects and configuration. Clones share the watches, which end
/// with the last of them.
#[derive(Clone)]
pub struct Store {
    cache: Arc<Cache>,
    projects: Informer<AppProject>,
    /// Whether the API server has listed the ConfigMaps, or failed to.
    is_configured: watch::Receiver<bool>,
    _configuration_watch: Arc<AbortOnDropHandle<()>>,
}

impl Store {
    /// Starts watching for the engine in `namespace`, which also serves the Applications in
    /// `other_namespaces`.
    pub fn start(hub: &Cluster, namespace: &str, other_namespaces: &[String]) -> Self {
        let cache = Cache::new(hub, namespace);
        for other in other_namespaces {
            cache.watch_applications(other);
        }
        cache.watch_applications(namespace);
        let weak = Arc::downgrade(&cache);
        let query = WatchQuery::new(API_VERSION, "AppProject", namespace);
        let projects = Informer::start(hub, query, move |object, project| {
            if let Some(cache) = weak.upgrade() {
                cache.set_project(object.name(), project);
            }
        });
        let (configured, is_configured) = watch::channel(false);
        let task = tokio::spawn(cache.clone().watch_configuration(configured));
        Self {
            cache,
            projects,
            is_configured,
            _configuration_watch: Arc::new(AbortOnDropHandle::new(task)),
        }
    }

    /// Waits for the first lists in the engine's own namespace, and returns whether they are up to
    /// date now. A configuration that cannot be listed is not an error here: every project then
    /// reports it.
    pub async fn ready(&self) -> Result<(), Error> {
        self.is_configured
            .clone()
            .wait_for(|is_configured| *is_configured)
            .await
            .ok();
        self.projects.ready().await?;
        self.namespace_ready(&self.cache.namespace)
            .await
            .unwrap_or(Ok(()))
    }

    /// Waits for the first list of a namespace's Applications, and returns whether they are up to
    /// date; `None` if it is not watched.
    pub async fn namespace_ready(&self, namespace: &str) -> Option<Result<(), Error>> {
        let informer = self.cache.applications.lock().get(namespace).cloned()?;
        Some(informer.ready().await)
    }

    /// Every change from now on. The receiver must keep reading.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Change> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.cache.subscribers.lock().push(sender);
        receiver
    }

    /// One Application.
    pub fn application(&self, key: &AppKey) -> Option<Arc<Application>> {
        self.cache
            .applications
            .lock()
            .get(&key.namespace)?
            .get(&key.namespace, &key.name)
    }

    /// All Applications, by namespace and name.
    pub fn applications(&self) -> Vec<Arc<Application>> {
        self.cache
            .applications
            .lock()
            .values()
            .flat_map(Informer::all)
            .collect()
    }

    /// The namespaces whose Applications are served.
    pub fn namespaces(&self) -> Vec<String> {
        self.cache.applications.lock().keys().cloned().collect()
    }

    /// The projects that are valid, by name.
    pub fn valid_projects(&self) -> Vec<Arc<Project>> {
        self.cache
            .projects
            .lock()
            .effective
            .values()
            .flatten()
            .cloned()
            .collect()
    }

    /// The current configuration.
    pub fn configuration(&self) -> Arc<Configuration> {
        self.cache.projects.lock().configuration.clone()
    }

    /// All AppProjects as they are stored.
    pub fn app_projects(&self) -> Vec<Arc<AppProject>> {
        self.projects.all()
    }

    /// One AppProject as it is stored.
    pub fn app_project(&self, name: &str) -> Option<Arc<AppProject>> {
        self.projects.get(&self.cache.namespace, name)
    }

    /// Waits, for a limited time, until [`Self::project`] returns what the API server has now. An
    /// Application may arrive before a project that was written earlier, since each kind has its
    /// own watch.
    pub async fn wait_for_project(&self, name: &str) {
        let mut changes = self.subscribe();
        let known = self
            .cache
            .projects
            .lock()
            .stored
            .get(name)
            .map(|project| project.resource_version().to_owned());
        let wait = async {
            let Ok(live) = self
                .cache
                .hub
                .get(&project_kind(), &self.cache.namespace, name)
                .await
            else {
                return;
            };
            if live.as_ref().map(Object::resource_version) == known.as_deref() {
                return;
            }
            while let Some(change) = changes.recv().await {
                if change == Change::Project(name.into()) {
                    return;
                }
            }
        };
        timeout(WATCH_DELAY, wait).await.ok();
    }

    /// One effective project, or why it allows nothing. It is the same allocation until the
    /// AppProject, a global project or the configuration changes.
    pub fn project(&self, name: &str) -> Result<Arc<Project>, Vec<Problem>> {
        if let Some(project) = self.cache.projects.lock().effective.get(name) {
            return project.clone();
        }
        let message = format!(
            "Application referencing project {name} which does not exist in the namespace {}; ask \
             the platform team for it",
            self.cache.namespace
        );
        Err(vec![Problem::new(code::UNKNOWN_PROJECT, message)])
    }
}

/// Whether this is a namespace's name rather than a pattern.
pub fn is_literal(name: &str) -> bool {
    !name.is_empty()
        && name
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

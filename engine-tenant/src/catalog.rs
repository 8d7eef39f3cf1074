//! The Applications and AppProjects that the engine serves, kept current by watches on a standby too.
//!
//! With Roles only, the engine cannot watch every namespace. It watches its own, those given on the command line, and
//! those that a project's `sourceNamespaces` admits and that the project spells out somewhere.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use parking_lot::Mutex;
use tandem_manifest::{Object, Problem, code};
use tandem_sync::{
    Cluster, Error, Kind,
    watch::{Query, Store},
};
use tokio::{sync::mpsc, time::timeout};

use crate::{application::AppKey, project::Project};

const API_VERSION: &str = "argoproj.io/v1alpha1";
/// How long the watch on projects is given to bring a change.
const WATCH_DELAY: Duration = Duration::from_secs(30);

/// The Application kind.
pub fn application_kind() -> Kind {
    Kind::namespaced(API_VERSION, "Application", "applications")
}

/// The AppProject kind.
pub fn project_kind() -> Kind {
    Kind::namespaced(API_VERSION, "AppProject", "appprojects")
}

/// Something was created, changed or deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// An Application.
    Application(AppKey),
    /// An AppProject, by name.
    Project(String),
}

/// Clones share the watches, which end with the last of them.
#[derive(Clone)]
pub struct Catalog {
    shelves: Arc<Shelves>,
    projects: Store,
}

/// One version of an AppProject.
struct Parsed {
    resource_version: String,
    project: Result<Arc<Project>, Vec<Problem>>,
}

struct Shelves {
    hub: Cluster,
    namespace: String,
    applications: Mutex<BTreeMap<String, Store>>,
    parsed: Mutex<HashMap<String, Parsed>>,
    subscribers: Mutex<Vec<mpsc::UnboundedSender<Change>>>,
}

impl Catalog {
    /// Starts watching for the engine in `namespace`, which also serves the Applications in `more`.
    pub fn start(hub: &Cluster, namespace: &str, more: &[String]) -> Self {
        let shelves = Arc::new(Shelves {
            hub: hub.clone(),
            namespace: namespace.into(),
            applications: Mutex::default(),
            parsed: Mutex::default(),
            subscribers: Mutex::default(),
        });
        more.iter().map(String::as_str).chain([namespace]).for_each(|namespace| shelves.watch(namespace));
        let weak = Arc::downgrade(&shelves);
        let projects = Store::start(hub, Query::new(API_VERSION, "AppProject", namespace), move |before, after| {
            if let (Some(shelves), Some(either)) = (weak.upgrade(), after.or(before)) {
                shelves.shelve(either.name(), after.map(Arc::as_ref));
            }
        });
        Self { shelves, projects }
    }

    /// Waits for the first lists in the engine's own namespace, and tells whether they are up to date now.
    pub async fn ready(&self) -> Result<(), Error> {
        self.projects.ready().await?;
        self.is_current(&self.shelves.namespace).await.unwrap_or(Ok(()))
    }

    /// Whether the Applications of a namespace are known; `None` if it is not watched.
    pub async fn is_current(&self, namespace: &str) -> Option<Result<(), Error>> {
        let store = self.shelves.applications.lock().get(namespace).cloned()?;
        Some(store.ready().await)
    }

    /// Every change from now on. The receiver must keep reading.
    pub fn subscribe(&self) -> mpsc::UnboundedReceiver<Change> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.shelves.subscribers.lock().push(sender);
        receiver
    }

    /// One Application.
    pub fn application(&self, key: &AppKey) -> Option<Arc<Object>> {
        self.shelves.applications.lock().get(&key.namespace)?.get(&key.namespace, &key.name)
    }

    /// All Applications, by namespace and name.
    pub fn applications(&self) -> Vec<Arc<Object>> {
        self.shelves.applications.lock().values().flat_map(Store::all).collect()
    }

    /// The namespaces whose Applications are served.
    pub fn namespaces(&self) -> Vec<String> {
        self.shelves.applications.lock().keys().cloned().collect()
    }

    /// The projects that are valid, by name.
    pub fn valid_projects(&self) -> Vec<Arc<Project>> {
        let mut projects: Vec<_> =
            self.shelves.parsed.lock().values().flat_map(|parsed| parsed.project.clone()).collect();
        projects.sort_by(|a, b| a.name().cmp(b.name()));
        projects
    }

    /// One AppProject as it is stored.
    pub fn project_object(&self, name: &str) -> Option<Arc<Object>> {
        self.projects.get(&self.shelves.namespace, name)
    }

    /// Waits, for a limited time, until [`Self::project`] gives what the API server has now. An Application may arrive
    /// before a project that was written earlier, since each kind has its own watch.
    pub async fn catch_up(&self, name: &str) {
        let mut changes = self.subscribe();
        let known = self.shelves.parsed.lock().get(name).map(|parsed| parsed.resource_version.clone());
        let wait = async {
            let live = self.shelves.hub.get(&project_kind(), &self.shelves.namespace, name).await;
            if live.is_ok_and(|live| live.as_ref().map(Object::resource_version) != known.as_deref()) {
                while changes.recv().await.is_some_and(|change| change != Change::Project(name.into())) {}
            }
        };
        timeout(WATCH_DELAY, wait).await.ok();
    }

    /// One project, or why it allows nothing. It is the same allocation until the AppProject changes.
    pub fn project(&self, name: &str) -> Result<Arc<Project>, Vec<Problem>> {
        self.shelves.parsed.lock().get(name).map(|parsed| parsed.project.clone()).unwrap_or_else(|| {
            let message = format!(
                "Application referencing project {name} which does not exist in the namespace {}; ask the platform \
                 team for it",
                self.shelves.namespace
            );
            Err(vec![Problem::new(code::UNKNOWN_PROJECT, message)])
        })
    }
}

impl Shelves {
    fn watch(self: &Arc<Self>, namespace: &str) {
        let weak: Weak<Self> = Arc::downgrade(self);
        self.applications.lock().entry(namespace.into()).or_insert_with(|| {
            Store::start(&self.hub, Query::new(API_VERSION, "Application", namespace), move |before, after| {
                if let (Some(shelves), Some(either)) = (weak.upgrade(), after.or(before)) {
                    shelves.tell(&Change::Application(AppKey::of(either)));
                }
            })
        });
    }

    fn shelve(self: &Arc<Self>, name: &str, object: Option<&Object>) {
        if let Some(object) = object {
            let project = Project::parse(object, &self.namespace).map(Arc::new);
            let destinations = object.list("/spec/destinations").iter().map(|entry| &entry["namespace"]);
            let spelt =
                object.list("/spec/sourceNamespaces").iter().chain(destinations).filter_map(|name| name.as_str());
            let admitted =
                |name: &&str| project.as_ref().is_ok_and(|project| project.permits_app_namespace(name).is_ok());
            spelt.filter(|name| is_literal(name)).filter(admitted).for_each(|namespace| self.watch(namespace));
            let resource_version = object.resource_version().into();
            self.parsed.lock().insert(name.into(), Parsed { resource_version, project });
        } else {
            self.parsed.lock().remove(name);
        }
        self.tell(&Change::Project(name.into()));
    }

    fn tell(&self, change: &Change) {
        self.subscribers.lock().retain(|subscriber| subscriber.send(change.clone()).is_ok());
    }
}

/// Whether this is a namespace's name rather than a pattern.
pub fn is_literal(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

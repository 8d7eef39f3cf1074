//! What a set may read and which projects it may use.
//!
//! Only the platform writes in the engine's namespace, so a set there is trusted. A set anywhere
//! else is a tenant's: it sees only the repositories and clusters of the projects that admit its
//! namespace, and uses no other project.

use std::{
    cell::RefCell,
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::json;
use tandem_manifest::{Object, Problem, code};
use tandem_source::Tree;
use tenant_model::{
    appproject::AppProject, cluster::Registration, project::Project, repo_url::RepoUrl,
};
use tenant_state::source::{Contents, Reader};
use tokio::{runtime::Handle, task::spawn_blocking};

use super::{Generation, Inputs, expand};
use crate::Set;

/// What lies outside a set.
#[derive(Clone)]
pub struct World {
    /// The engine's namespace.
    pub engine_namespace: String,
    /// Reads repositories.
    pub reader: Reader,
    /// The registered clusters, or why they are not known.
    pub clusters: Result<Vec<Arc<Registration>>, Problem>,
    /// The valid projects, by name.
    pub projects: Vec<Arc<Project>>,
    /// Whether a project that is not among them counts as allowing everything. Only for a person's
    /// own preview.
    pub is_preview: bool,
    /// Repositories are as they were at this time, or later.
    pub since: Instant,
}

/// A repository that a generation depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    url: String,
    revision: String,
    pub commit: Result<String, Problem>,
}

/// The Applications that a set calls for.
pub async fn generate(set: &Set, world: &World) -> Generation {
    let set = set.clone();
    let world = world.clone();
    let runtime = Handle::current();
    let work = spawn_blocking(move || {
        let view = View {
            set: &set,
            world: &world,
            runtime,
            fetched: RefCell::default(),
        };
        let generation = expand(&set, &view);
        Generation {
            reads: view
                .fetched
                .take()
                .into_iter()
                .map(|(read, _)| read)
                .collect(),
            ..generation
        }
    });
    work.await.unwrap_or_else(|_| {
        Generation::failed("generating the set has crashed; please report this")
    })
}

impl World {
    /// Whether the repositories that gave a generation are still as they were.
    pub async fn confirms(&self, set: &Set, generation: &Generation) -> bool {
        for read in &generation.reads {
            if self
                .snapshot(set, &read.url, &read.revision)
                .await
                .map(|found| found.revision)
                != read.commit
            {
                return false;
            }
        }
        true
    }

    /// How old a repository's state may be.
    pub fn max_age(&self) -> Duration {
        self.since.elapsed()
    }

    async fn snapshot(&self, set: &Set, url: &str, revision: &str) -> Result<Contents, Problem> {
        let project = self.reading_project(set, url)?;
        self.reader
            .snapshot(url, revision, project.as_deref(), self.max_age())
            .await
    }

    fn project(&self, name: &str) -> Result<&Arc<Project>, Problem> {
        self.projects.iter().find(|project| project.name() == name).ok_or_else(|| {
            let message = format!("the project {name:?} does not exist or is not valid; ask the platform team for it");
            Problem::new(code::UNKNOWN_PROJECT, message)
        })
    }

    /// The projects that a set's Applications could be in.
    fn open_to<'a>(&'a self, set: &'a Set) -> impl Iterator<Item = &'a Arc<Project>> {
        self.projects.iter().filter(move |p| {
            set.may_be_for(p.name()) && p.permits_app_namespace(&set.namespace).is_ok()
        })
    }

    /// The project whose credentials and signing keys apply to a generator's repository.
    fn reading_project(&self, set: &Set, written: &str) -> Result<Option<Arc<Project>>, Problem> {
        let url = RepoUrl::parse(written)?;
        let is_trusted = set.namespace == self.engine_namespace;
        let named = named_project(set).map(|name| self.project(name));
        let permitting = self
            .open_to(set)
            .find(|project| project.permits_repo(&url).is_ok())
            .cloned();
        match named {
            Some(Err(_)) | None if self.is_preview => {
                let stand_in = json!({"metadata": {"name": named_project(set)}, "spec": {"sourceRepos": [written]}});
                Ok(
                    Project::parse(&AppProject::new(Object(stand_in)), &self.engine_namespace)
                        .ok()
                        .map(Arc::new),
                )
            }
            Some(named) => {
                let project = named?;
                project.permits_app_namespace(&set.namespace)?;
                // The platform may keep its catalogue apart from what the project deploys, unless
                // that must be signed.
                let is_apart =
                    permitting.is_none() && is_trusted && project.signature_keys().is_empty();
                Ok((!is_apart).then(|| project.clone()))
            }
            // Only a project can allow a path on the engine's disk.
            None if is_trusted => Ok(permitting.filter(|_| url.is_local())),
            None => permitting.map(Some).ok_or_else(|| {
                let message = format!(
                    "no project that admits the namespace {} permits {url}",
                    set.namespace
                );
                Problem::new(
                    code::REPO_NOT_PERMITTED,
                    message + "; ask the platform team to add it to sourceRepos",
                )
            }),
        }
    }
}

impl Set {
    /// Whether its templates could put an Application in this project.
    pub(crate) fn may_be_for(&self, project: &str) -> bool {
        named_project(self).is_none_or(|name| name == project)
    }
}

/// The project of all the set's Applications, if it is spelt out.
fn named_project(set: &Set) -> Option<&str> {
    let mut names = set
        .generators
        .iter()
        .map(|(_, template)| template["spec"]["project"].as_str());
    let first = names.next()?;
    first.filter(|name| !name.contains("{{") && names.all(|other| other == first))
}

type Fetched = (Read, Result<Arc<dyn Tree>, Problem>);

/// The world as one run sees it. It reads each revision once, so that all generators see the same
/// commit.
struct View<'a> {
    set: &'a Set,
    world: &'a World,
    runtime: Handle,
    fetched: RefCell<Vec<Fetched>>,
}

impl Inputs for View<'_> {
    fn tree(&self, url: &str, revision: &str) -> Result<Arc<dyn Tree>, Problem> {
        let mut fetched = self.fetched.borrow_mut();
        if let Some((_, tree)) = fetched
            .iter()
            .find(|(read, _)| read.url == url && read.revision == revision)
        {
            return tree.clone();
        }
        let found = self
            .runtime
            .block_on(self.world.snapshot(self.set, url, revision));
        let read = Read {
            url: url.into(),
            revision: revision.into(),
            commit: found.clone().map(|found| found.revision),
        };
        let tree = found.map(|found| found.tree);
        fetched.push((read, tree.clone()));
        tree
    }

    fn clusters(&self) -> Result<Vec<Arc<Registration>>, Problem> {
        let mut clusters = self.world.clusters.clone()?;
        let open: Vec<_> = self.world.open_to(self.set).collect();
        if self.set.namespace == self.world.engine_namespace
            || (open.is_empty() && self.world.is_preview)
        {
            return Ok(clusters);
        }
        if open.is_empty() {
            let message = format!(
                "the set's project does not admit the namespace {}",
                self.set.namespace
            );
            return Err(Problem::new(
                code::APP_NAMESPACE_NOT_PERMITTED,
                message + "; ask the platform team",
            ));
        }
        clusters.retain(|cluster| open.iter().any(|project| cluster.is_open_to(project)));
        Ok(clusters)
    }

    fn admit(&self, project: &str) -> Result<(), Problem> {
        match self.world.project(project) {
            Err(_) if self.world.is_preview => Ok(()),
            project => project?.permits_app_namespace(&self.set.namespace),
        }
    }
}

//! The context that generators run in: what a set may read, and which projects it may use.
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
use tenant_state::source::{Contents, SourceReader};
use tokio::{runtime::Handle, task::spawn_blocking};

use super::{Generation, Inputs, error::Error, expand::expand};
use crate::Set;

/// All that generators depend on besides the set: repositories, clusters and projects.
#[derive(Clone)]
pub struct GeneratorContext {
    /// The engine's namespace.
    pub engine_namespace: String,
    /// Reads repositories.
    pub reader: SourceReader,
    /// The registered clusters, or why they are not known.
    pub clusters: Result<Vec<Arc<Registration>>, Problem>,
    /// The valid projects, by name.
    pub projects: Vec<Arc<Project>>,
    /// Whether a project that is not among them counts as allowing everything. Only for a person's
    /// own preview.
    pub is_preview: bool,
    /// A fetch made at this time or later is recent enough.
    pub since: Instant,
}

/// A repository that a generation depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RepositoryRead {
    url: String,
    revision: String,
    pub commit: Result<String, Problem>,
}

/// Runs a set's generators and templates, on a thread that may block.
pub async fn generate(set: &Set, context: &GeneratorContext) -> Generation {
    let inputs = SetInputs {
        set: set.clone(),
        context: context.clone(),
        runtime: Handle::current(),
        fetched: RefCell::default(),
    };
    let task = spawn_blocking(move || {
        let mut generation = expand(&inputs.set, &inputs);
        generation.reads = inputs
            .fetched
            .take()
            .into_iter()
            .map(|fetched| fetched.read)
            .collect();
        generation
    });
    task.await
        .unwrap_or_else(|_| Generation::failed(&Error::Panicked))
}

impl GeneratorContext {
    /// Resolves the revisions that a generation read again, which may fetch them, and returns
    /// whether all are unchanged.
    pub async fn revalidate_reads(&self, set: &Set, generation: &Generation) -> bool {
        for read in &generation.reads {
            let snapshot = self.snapshot(set, &read.url, &read.revision).await;
            if snapshot.map(|contents| contents.revision) != read.commit {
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
        let project = self.projects.iter().find(|project| project.name() == name);
        project.ok_or_else(|| {
            let message = format!(
                "the project {name:?} does not exist or is not valid; ask the platform team for it"
            );
            Problem::new(code::UNKNOWN_PROJECT, message)
        })
    }

    /// The projects that a set's Applications could be in.
    fn possible_projects<'a>(&'a self, set: &'a Set) -> impl Iterator<Item = &'a Arc<Project>> {
        let literal = literal_project(set);
        self.projects.iter().filter(move |project| {
            literal.is_none_or(|name| name == project.name())
                && project.permits_app_namespace(&set.namespace).is_ok()
        })
    }

    fn trusts(&self, set: &Set) -> bool {
        set.namespace == self.engine_namespace
    }

    /// The project whose credentials and signing keys apply to a generator's repository.
    fn reading_project(&self, set: &Set, written: &str) -> Result<Option<Arc<Project>>, Problem> {
        let url = RepoUrl::parse(written)?;
        let name = literal_project(set);
        let is_known = name.is_some_and(|name| self.project(name).is_ok());
        if self.is_preview && !is_known {
            return Ok(self.preview_project(name, written));
        }
        let permitting = self
            .possible_projects(set)
            .find(|project| project.permits_repo(&url).is_ok());
        if let Some(name) = name {
            let project = self.project(name)?;
            project.permits_app_namespace(&set.namespace)?;
            // The platform's generators may read a repository that the project does not deploy
            // from, unless the project requires signatures.
            if permitting.is_none() && self.trusts(set) && project.signature_keys().is_empty() {
                return Ok(None);
            }
            return Ok(Some(project.clone()));
        }
        if self.trusts(set) {
            // Only a project can allow a path on the engine's disk.
            return Ok(if url.is_local() {
                permitting.cloned()
            } else {
                None
            });
        }
        match permitting {
            Some(project) => Ok(Some(project.clone())),
            None => {
                let message = format!(
                    "no project that admits the namespace {} permits {url}; ask the platform team \
                     to add it to sourceRepos",
                    set.namespace
                );
                Err(Problem::new(code::REPO_NOT_PERMITTED, message))
            }
        }
    }

    /// A project that permits one repository, in place of one that a preview does not know.
    fn preview_project(&self, name: Option<&str>, url: &str) -> Option<Arc<Project>> {
        let object = Object(json!({"metadata": {"name": name}, "spec": {"sourceRepos": [url]}}));
        let project = Project::parse(&AppProject::new(object), &self.engine_namespace);
        project.ok().map(Arc::new)
    }
}

/// The project of all the set's Applications, if every template names the same one literally.
fn literal_project(set: &Set) -> Option<&str> {
    let mut names = set
        .templates()
        .map(|template| template["spec"]["project"].as_str());
    let first = names.next()??;
    if !first.contains("{{") && names.all(|name| name == Some(first)) {
        Some(first)
    } else {
        None
    }
}

struct Fetched {
    read: RepositoryRead,
    tree: Result<Arc<dyn Tree>, Problem>,
}

/// The context as one run of one set sees it. It reads each revision once, so that all generators
/// see the same commit.
struct SetInputs {
    set: Set,
    context: GeneratorContext,
    runtime: Handle,
    fetched: RefCell<Vec<Fetched>>,
}

impl Inputs for SetInputs {
    fn tree(&self, url: &str, revision: &str) -> Result<Arc<dyn Tree>, Problem> {
        let mut fetched = self.fetched.borrow_mut();
        for Fetched { read, tree } in fetched.iter() {
            if read.url == url && read.revision == revision {
                return tree.clone();
            }
        }
        let snapshot = self
            .runtime
            .block_on(self.context.snapshot(&self.set, url, revision));
        let read = RepositoryRead {
            url: url.into(),
            revision: revision.into(),
            commit: snapshot.clone().map(|contents| contents.revision),
        };
        let tree = snapshot.map(|contents| contents.tree);
        fetched.push(Fetched {
            read,
            tree: tree.clone(),
        });
        tree
    }

    fn clusters(&self) -> Result<Vec<Arc<Registration>>, Problem> {
        let mut clusters = self.context.clusters.clone()?;
        let projects: Vec<_> = self.context.possible_projects(&self.set).collect();
        if self.context.trusts(&self.set) || (projects.is_empty() && self.context.is_preview) {
            return Ok(clusters);
        }
        if projects.is_empty() {
            let message = format!(
                "the set's project does not admit the namespace {}; ask the platform team",
                self.set.namespace
            );
            return Err(Problem::new(code::APP_NAMESPACE_NOT_PERMITTED, message));
        }
        clusters.retain(|cluster| projects.iter().any(|project| cluster.is_usable_by(project)));
        Ok(clusters)
    }

    fn admit(&self, project: &str) -> Result<(), Problem> {
        match self.context.project(project) {
            Ok(project) => project.permits_app_namespace(&self.set.namespace),
            Err(_) if self.context.is_preview => Ok(()),
            Err(problem) => Err(problem),
        }
    }
}

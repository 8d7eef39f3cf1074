//! One Application, taken through the steps that the controller takes before it writes anything:
//! admitting it, rendering its sources, and admitting its objects.

mod admission;
mod objects;
mod render;
mod server;

use std::sync::Arc;

use tandem_manifest::{ObjectId, Owner, Problem};
use tandem_review::{Finding, Place};
use tenant_model::{
    application::{AppKey, Application, finalizers::cascades},
    cluster::{self, Registration},
    repo_url::RepoUrl,
    rules::{admit::Declaration, settings::AppSettings},
};

pub use self::admission::Admission;
use crate::{
    engine_config::EngineConfig,
    entry::{Entry, Files, locate_in},
};

/// An Application, with the results of the steps that it has passed.
pub struct App {
    pub(crate) entry: Entry,
    /// The entry's object.
    pub(crate) application: Application,
    /// The owner that its objects' ownership markers name.
    pub owner: Owner,
    /// Its destination, if that is registered, even where its project refuses it.
    pub cluster: Option<Arc<Registration>>,
    /// `None` if it is invalid, or its project does not permit it.
    pub admission: Option<Admission>,
    /// Its sources.
    pub(crate) files: Vec<Files>,
    objects: Objects,
    pub(crate) findings: Vec<Finding>,
    /// What the API server would refuse once a sync has started. `vet` moves these to `findings`.
    pub(crate) server_refusals: Vec<Problem>,
    /// Whether a chart of its sources uses `lookup`.
    pub uses_lookup: bool,
}

/// What an Application's sources declare.
enum Objects {
    /// The sources have not been rendered, or their manifests are invalid.
    Unknown,
    /// Some are refused, so no sync would start.
    Refused(Declaration),
    Admitted(Declaration),
}

impl App {
    /// Looks up its project and cluster, and admits it as a whole.
    pub(crate) fn new(entry: Entry, config: &EngineConfig, engine_namespace: &str) -> Self {
        let application = Application::new(entry.object().clone());
        let mut app = Self {
            entry,
            owner: AppKey::of(&application).owner(engine_namespace),
            application,
            cluster: None,
            admission: None,
            files: Vec::new(),
            objects: Objects::Unknown,
            findings: Vec::new(),
            server_refusals: Vec::new(),
            uses_lookup: false,
        };
        if let Err(problems) = app.admit(config, engine_namespace) {
            app.report(problems, Finding::error);
        }
        app
    }

    /// Sets `cluster` and `admission`, as far as it gets.
    fn admit(&mut self, config: &EngineConfig, engine_namespace: &str) -> Result<(), Vec<Problem>> {
        let settings = AppSettings::of(&self.application)?;
        let project = config.project(&settings.spec.project)?;
        let cluster =
            match cluster::find(&config.clusters, &settings.spec.destination, project.name()) {
                Ok(cluster) => cluster,
                Err(
                    cluster::Error::NotRegistered(problem) | cluster::Error::Unavailable(problem),
                ) => {
                    return Err(vec![problem]);
                }
            };
        self.cluster = Some(cluster.clone());
        let namespace = self.entry.object().namespace();
        let admission = Admission::new(namespace, settings, project, cluster, engine_namespace)
            .map_err(|problem| vec![problem])?;
        self.admission = Some(admission);
        Ok(())
    }

    pub(crate) fn id(&self) -> ObjectId {
        self.entry.object().id()
    }

    /// Its objects, if a sync would start.
    pub fn declaration(&self) -> Option<&Declaration> {
        match &self.objects {
            Objects::Admitted(declaration) => Some(declaration),
            Objects::Unknown | Objects::Refused(_) => None,
        }
    }

    /// Its objects, even if some are refused.
    pub(crate) fn declaration_with_refused(&self) -> Option<&Declaration> {
        match &self.objects {
            Objects::Admitted(declaration) | Objects::Refused(declaration) => Some(declaration),
            Objects::Unknown => None,
        }
    }

    /// Its destination and its objects, if a sync would start.
    pub(crate) fn admitted(&self) -> Option<(&Admission, &Declaration)> {
        self.admission.as_ref().zip(self.declaration())
    }

    /// Whether its objects are deleted with it.
    pub(crate) fn cascades(&self) -> bool {
        cascades(&self.application)
    }

    /// Each source's repository and revision, as written. Empty unless it is admitted.
    pub fn revisions(&self) -> Vec<(RepoUrl, String)> {
        if self.admission.is_none() {
            return Vec::new();
        }
        let mut revisions = Vec::new();
        for source in self.application.outline().sources() {
            let revision = match source.target_revision.as_str() {
                "" => "HEAD",
                named => named,
            };
            if let Ok(url) = RepoUrl::parse(&source.repo_url) {
                revisions.push((url, revision.to_owned()));
            }
        }
        revisions
    }

    /// Its name and cluster, as reports show them.
    pub fn place(&self) -> Place {
        let mut place = Place {
            application: self.owner.name().into(),
            ..Place::default()
        };
        if let Some(cluster) = &self.cluster {
            place.cluster = cluster.name.clone();
            place.server = cluster.server.clone();
        }
        place
    }

    /// Adds to its findings. A problem that names no file is about the Application itself.
    pub(crate) fn report(
        &mut self,
        problems: Vec<Problem>,
        to_finding: fn(Problem, &Place) -> Finding,
    ) {
        let place = self.place();
        let (own, in_sources): (Vec<_>, Vec<_>) = problems
            .into_iter()
            .map(|problem| to_finding(problem, &place))
            .partition(|finding| finding.problem.origin.is_none());
        self.findings.extend(self.entry.locate(own));
        self.findings.extend(locate_in(&self.files, in_sources));
    }
}

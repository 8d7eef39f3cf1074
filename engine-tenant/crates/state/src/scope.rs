//! An Application with its project and cluster looked up, and admitted as a whole.

use std::sync::Arc;

use tandem_manifest::{Problem, code};
use tandem_sync::Cluster;
use tenant_model::{
    application::{Application, finalizers},
    cluster::{self, Registration},
    project::{DestinationRef, Project},
    rules::{
        admit::{self, AdmissionContext},
        settings::AppSettings,
    },
};

use crate::{
    clusters::{Clusters, Connected},
    retained::AppOrigin,
    source,
    store::Store,
};

/// Why an Application can do nothing.
#[derive(Clone, Debug)]
pub enum Error {
    /// Its spec is malformed, or its project does not permit it.
    Invalid(Vec<Problem>),
    /// Its cluster cannot be used, or the settings that apply to it cannot be read.
    Cluster(cluster::Error),
}

/// What an Application may do, where, and as whom.
#[derive(Clone)]
pub struct AppScope {
    /// Its spec.
    pub settings: AppSettings,
    /// Its project.
    pub project: Arc<Project>,
    /// Its cluster's URL.
    pub server: String,
    /// Its cluster, as the account that the project names.
    pub cluster: Cluster,
    /// The engine's own cluster, as the engine's account.
    pub hub: Cluster,
    /// The engine's namespace there.
    pub engine_namespace: String,
    registration: Arc<Registration>,
}

fn project_error(problems: Vec<Problem>) -> Error {
    match problems.first() {
        // The error is not the Application's, so its sync or deletion waits rather than fails.
        Some(problem) if problem.code == code::UNREADABLE_SETTING => {
            Error::Cluster(cluster::Error::Unavailable(problem.clone()))
        }
        _ => Error::Invalid(problems),
    }
}

impl AppScope {
    /// Looks an Application up, or says why it can do nothing. Makes no request.
    pub fn of(
        app: &Application,
        store: &Store,
        clusters: &Clusters,
        engine_namespace: &str,
    ) -> Result<Self, Error> {
        let settings = AppSettings::of(app).map_err(Error::Invalid)?;
        let project = store
            .project(&settings.spec.project)
            .map_err(project_error)?;
        project
            .permits_joining(app)
            .map_err(|problem| Error::Invalid(vec![problem]))?;
        let settings = settings.under(project.configuration());
        let Connected {
            registration,
            cluster,
        } = clusters
            .connect(&settings.spec.destination, project.name())
            .map_err(Error::Cluster)?;
        let server = registration.server.clone();
        let engine_namespace = engine_namespace.into();
        let hub = clusters.hub().clone();
        let mut scope = Self {
            settings,
            project,
            server,
            cluster,
            hub,
            engine_namespace,
            registration,
        };
        let account = admit::application(scope.admission(), app.namespace())
            .map_err(|problem| Error::Invalid(vec![problem]))?;
        // The commit that deletes an Application may remove its repository from the project too.
        if !app.is_terminating() || finalizers::has_hooks(app) {
            source::parse(&scope.settings.spec.from, &scope.project).map_err(Error::Invalid)?;
        }
        if let Some((namespace, name)) = account {
            scope.cluster = scope.cluster.as_account(&namespace, &name);
        }
        Ok(scope)
    }

    /// The destination namespace, which may be empty.
    pub fn namespace(&self) -> &str {
        &self.settings.spec.destination.namespace
    }

    /// The destination.
    pub fn destination(&self) -> DestinationRef<'_> {
        DestinationRef {
            server: &self.server,
            cluster: &self.registration.name,
            namespace: self.namespace(),
        }
    }

    /// What must be known about its objects once it is gone.
    pub fn origin(&self) -> AppOrigin {
        let project = self.project.name().into();
        let server = self.server.clone();
        AppOrigin {
            project,
            server,
            destination_namespace: self.namespace().into(),
        }
    }

    /// What admission needs.
    pub fn admission(&self) -> AdmissionContext<'_> {
        AdmissionContext {
            project: &self.project,
            destination: self.destination(),
            cluster: Some(&self.registration),
            engine_namespace: &self.engine_namespace,
        }
    }
}

//! What is known of an Application that is valid, and that its project permits as a whole.

use std::sync::Arc;

use tandem_manifest::Problem;
use tenant_model::{
    application::spec::LOCAL_SERVER,
    cluster::Registration,
    project::{self, Project},
    rules::{
        admit::{self, AdmissionContext},
        settings::AppSettings,
    },
};

/// An Application's settings and destination, which its project has admitted.
pub struct Admission {
    pub(crate) settings: AppSettings,
    /// The destination cluster.
    pub cluster: Arc<Registration>,
    pub(super) project: Arc<Project>,
    /// The namespace and name of the ServiceAccount that syncs impersonate.
    pub(super) account: Option<(String, String)>,
    engine_namespace: String,
}

impl Admission {
    /// Admits an Application that is stored in `app_namespace`.
    pub(super) fn new(
        app_namespace: &str,
        settings: AppSettings,
        project: Arc<Project>,
        cluster: Arc<Registration>,
        engine_namespace: &str,
    ) -> Result<Self, Problem> {
        if let Some(problem) = cluster.fault() {
            return Err(problem.clone());
        }
        let mut admission = Self {
            settings: settings.under(project.configuration()),
            cluster,
            project,
            account: None,
            engine_namespace: engine_namespace.into(),
        };
        admission.account = admit::application(admission.bounds(), app_namespace)?;
        Ok(admission)
    }

    pub(crate) fn bounds(&self) -> AdmissionContext<'_> {
        AdmissionContext {
            project: &self.project,
            destination: project::DestinationRef {
                server: &self.cluster.server,
                cluster: &self.cluster.name,
                namespace: &self.settings.spec.destination.namespace,
            },
            cluster: Some(&self.cluster),
            engine_namespace: &self.engine_namespace,
        }
    }

    /// Whether the destination is the engine's own cluster.
    pub fn is_local(&self) -> bool {
        self.cluster.server == LOCAL_SERVER
    }

    /// Whether the project may write in the engine's namespace, and so declare projects, clusters
    /// and further Applications.
    pub(crate) fn may_configure_engine(&self) -> bool {
        let place = project::DestinationRef {
            namespace: &self.engine_namespace,
            ..self.bounds().destination
        };
        self.is_local() && self.project.permits_destination(place).is_ok()
    }
}

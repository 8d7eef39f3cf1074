//! The engine's settings, projects and clusters, as far as an expansion has found them.

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::{Problem, code};
use tenant_model::{cluster::Registration, configuration::Configuration, project::Project};
use tenant_state::source::SourceReader;

/// Each iteration of an expansion builds a new one, since Applications may add to it.
pub struct EngineConfig {
    pub configuration: Arc<Configuration>,
    pub reader: SourceReader,
    pub clusters: Vec<Arc<Registration>>,
    /// By name. An invalid project has the problems that its Applications report.
    pub projects: BTreeMap<String, Result<Arc<Project>, Vec<Problem>>>,
}

impl EngineConfig {
    pub fn project(&self, name: &str) -> Result<Arc<Project>, Vec<Problem>> {
        self.projects.get(name).cloned().unwrap_or_else(|| {
            let message = format!(
                "spec.project: the platform has no project {name}; ask the platform team for it"
            );
            Err(vec![Problem::new(code::UNKNOWN_PROJECT, message)])
        })
    }
}

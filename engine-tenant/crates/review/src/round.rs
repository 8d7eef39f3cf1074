//! The engine's settings, projects and clusters, as one round of an expansion has them.

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::{Problem, code};
use tenant_model::{cluster::Registration, configuration::Configuration, project::Project};
use tenant_state::source::Reader;

/// The engine's settings, as one round has them.
pub struct Round {
    pub configuration: Arc<Configuration>,
    pub reader: Reader,
    pub clusters: Vec<Arc<Registration>>,
    pub projects: BTreeMap<String, Result<Arc<Project>, Vec<Problem>>>,
}

impl Round {
    pub fn project(&self, name: &str) -> Result<Arc<Project>, Vec<Problem>> {
        self.projects.get(name).cloned().unwrap_or_else(|| {
            let message = format!(
                "spec.project: the platform has no project {name}; ask the platform team for it"
            );
            Err(vec![Problem::new(code::UNKNOWN_PROJECT, message)])
        })
    }
}

//! Generates a set's Applications: runs its generators, and fills the template with each element.
//!
//! A generator returns its whole list or fails. An invalid element affects only its own
//! Application. Either leaves the result incomplete, and nothing may be deleted on the strength of
//! an incomplete result.

mod application;
mod combine;
mod context;
mod elements;
mod error;
mod expand;
mod git;
mod glob;
mod missing;
#[cfg(test)]
mod tests;
mod values;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tandem_manifest::{Problem, code};
use tandem_source::Tree;
use tenant_model::{application::Application, cluster::Registration};

pub use self::context::{GeneratorContext, generate};

/// What generators read. Calls may block.
trait Inputs {
    /// A repository's files.
    fn tree(&self, url: &str, revision: &str) -> Result<Arc<dyn Tree>, Problem>;
    /// The clusters that the set may see.
    fn clusters(&self) -> Result<Vec<Arc<Registration>>, Problem>;
    /// Succeeds if the set may put an Application in a project.
    fn admit(&self, project: &str) -> Result<(), Problem>;
}

/// The result of running a set's generators.
#[derive(Clone, Debug, Default)]
pub struct Generation {
    /// The Applications, sorted by name.
    pub applications: Vec<Arc<Application>>,
    /// The generators that failed and the elements that are invalid.
    pub problems: Vec<Problem>,
    /// The names of the Applications that the set generates, but may not write.
    pub withheld: BTreeSet<String>,
    /// Whether Applications may be missing whose names are not known.
    pub is_incomplete: bool,
    /// By index in `problems`, the Application that each keeps from being written, where its name
    /// is known.
    pub(crate) affected: BTreeMap<usize, String>,
    /// The repositories that the generators read.
    pub(crate) reads: Vec<context::RepositoryRead>,
}

impl Generation {
    /// Whether a whole generator has failed.
    pub fn has_failed(&self) -> bool {
        self.problems
            .iter()
            .any(|problem| problem.code == code::GENERATOR_FAILED)
    }

    /// The first problem that is not known to be about an Application that `exists`. A rollout
    /// cannot tell which step lacks an Application because of it.
    pub fn missing_application_problem(&self, exists: impl Fn(&str) -> bool) -> Option<&Problem> {
        // If a valid element has the name too, the existing Application is that element's.
        let is_generated = |name: &str| self.applications.iter().any(|app| app.name() == name);
        for (index, problem) in self.problems.iter().enumerate() {
            match self.affected.get(&index) {
                Some(name) if exists(name) && !is_generated(name) => {}
                _ => return Some(problem),
            }
        }
        None
    }

    /// Why repositories that the generators name could not be read.
    pub fn failed_reads(&self) -> impl Iterator<Item = &Problem> {
        self.reads
            .iter()
            .filter_map(|read| read.commit.as_ref().err())
    }

    fn failed(cause: &error::Error) -> Self {
        Self {
            problems: vec![cause.to_problem()],
            is_incomplete: true,
            ..Self::default()
        }
    }
}

//! From a set to its Applications.
//!
//! A generator gives its whole list or fails. An element that is bad costs only its own
//! Application. Either leaves the result incomplete, and nothing may be deleted on the strength of
//! an incomplete result.

mod application;
mod combine;
mod elements;
mod git;
mod glob;
mod missing;
#[cfg(test)]
mod tests;
mod world;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tandem_manifest::{Problem, code, truncate};
use tandem_source::Tree;
use tenant_model::{application::Application, cluster::Registration};

use self::elements::Run;
pub use self::world::{World, generate};
use crate::{Set, template::Renderer};

/// A rollout's status has an entry for each, and must fit in one object.
const MAX_APPLICATIONS: usize = 3000;
/// A template can put anything in a message or a name, and one of each is kept for every bad
/// element.
const LONGEST_CAUSE: usize = 1000;

/// What generators read. Calls may block.
trait Inputs {
    /// A repository's files.
    fn tree(&self, url: &str, revision: &str) -> Result<Arc<dyn Tree>, Problem>;
    /// The clusters that the set may know of.
    fn clusters(&self) -> Result<Vec<Arc<Registration>>, Problem>;
    /// Whether the set may put an Application in a project.
    fn admit(&self, project: &str) -> Result<(), Problem>;
}

/// What a set calls for.
#[derive(Clone, Debug, Default)]
pub struct Generation {
    /// The Applications, by name.
    pub applications: Vec<Arc<Application>>,
    /// The generators that failed and the elements that are bad.
    pub problems: Vec<Problem>,
    /// Applications that the set calls for, but may not write.
    pub withheld: BTreeSet<String>,
    /// Whether the set may call for Applications whose names are not known.
    pub is_incomplete: bool,
    /// The Application that each of `problems` keeps from being written, by index, where its name
    /// is known.
    pub affected: BTreeMap<usize, String>,
    /// The repositories that the generators read.
    pub(crate) reads: Vec<world::Read>,
}

impl Generation {
    /// Whether a whole generator has failed.
    pub fn has_failed(&self) -> bool {
        self.problems
            .iter()
            .any(|problem| problem.code == code::GENERATOR_FAILED)
    }

    /// The first problem that is not known to be about an Application that `exists`. A rollout
    /// cannot tell which step it leaves short.
    pub fn gap(&self, exists: impl Fn(&str) -> bool) -> Option<&Problem> {
        let stands = |name: &String| {
            exists(name)
                && self
                    .applications
                    .iter()
                    .all(|good| good.name() != name.as_str())
        };
        let mut problems = self.problems.iter().enumerate();
        problems
            .find(|(index, _)| !self.affected.get(index).is_some_and(stands))
            .map(|(_, problem)| problem)
    }

    fn failed(cause: &str) -> Self {
        Self {
            problems: vec![Problem::new(code::GENERATOR_FAILED, cause)],
            is_incomplete: true,
            ..Self::default()
        }
    }
}

/// A bad element's problem. `source` names its file, cluster or place in a list.
fn bad_element(source: &str, cause: impl std::fmt::Display) -> Problem {
    Problem::new(
        code::INVALID_ELEMENT,
        truncate(format!("{source}: {cause}"), LONGEST_CAUSE),
    )
}

fn expand(set: &Set, inputs: &dyn Inputs) -> Generation {
    let renderer = Renderer::new(set.style);
    let mut run = Run {
        renderer: &renderer,
        inputs,
        has_new_globbing: set.configured.has_new_globbing,
        bad: Vec::new(),
    };
    let mut made = BTreeMap::<String, Vec<(String, Application)>>::new();
    let (mut count, mut affected) = (0, BTreeMap::<usize, String>::new());
    for (generator, template) in &set.generators {
        let elements = run.elements(generator, None).unwrap_or_else(|cause| {
            run.bad.push(Problem::new(code::GENERATOR_FAILED, cause));
            Vec::new()
        });
        count += elements.len();
        if count > MAX_APPLICATIONS {
            return Generation::failed(&format!(
                "the set gives over {MAX_APPLICATIONS} Applications; split it"
            ));
        }
        for element in elements {
            let built = application::build(set, template, &renderer.with(&element.parameters));
            let room = built
                .as_ref()
                .ok()
                .and_then(|app| app.0.as_object())
                .map(|app| renderer.keep(app));
            match (room.unwrap_or_else(|| renderer.has_room()), built) {
                (Err(cause), _) => return Generation::failed(cause),
                (_, Ok(app)) => made
                    .entry(app.name().into())
                    .or_default()
                    .push((element.source, app)),
                (_, Err(cause)) => {
                    let name = renderer
                        .with(&element.parameters)
                        .value("name", &template["metadata"]["name"]);
                    affected.extend(name.ok().and_then(|name| {
                        Some((
                            run.bad.len(),
                            truncate(name.as_str()?.to_owned(), LONGEST_CAUSE),
                        ))
                    }));
                    run.bad.push(bad_element(&element.source, cause));
                }
            }
        }
    }
    let mut result = Generation {
        is_incomplete: !run.bad.is_empty(),
        problems: run.bad,
        affected,
        ..Generation::default()
    };
    for (name, mut twins) in made {
        let (source, app) = twins.remove(0);
        if let Some((other, _)) = twins.first() {
            // One of the two was probably meant to have another name, whose Application must not
            // go.
            result.is_incomplete = true;
            result.problems.push(bad_element(
                &source,
                format!("{other} gives the name {name} too; make them differ"),
            ));
        } else if let Err(refusal) = inputs.admit(app.project()) {
            result.affected.insert(result.problems.len(), name.clone());
            result.problems.push(Problem {
                message: format!("{source}: {}", refusal.message),
                ..refusal
            });
            result.withheld.insert(name);
        } else {
            result.applications.push(Arc::new(app));
        }
    }
    result
}

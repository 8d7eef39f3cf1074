//! Turns every generator's elements into Applications, and sorts out those that cannot be written.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;
use tandem_manifest::{Problem, truncate};
use tenant_model::application::Application;

use super::{
    Generation, Inputs, application,
    elements::{Element, GeneratorRun},
    error::{Error, MAX_MESSAGE_BYTES, invalid_element},
};
use crate::{Set, template::Renderer};

/// A rollout's status has an entry for each, and must fit in one object.
const MAX_APPLICATIONS: usize = 3000;

/// An Application, with the source of its element.
struct Candidate {
    source: String,
    app: Application,
}

pub fn expand(set: &Set, inputs: &dyn Inputs) -> Generation {
    try_expand(set, inputs).unwrap_or_else(|error| Generation::failed(&error))
}

/// Fails only if the set as a whole exceeds a limit.
fn try_expand(set: &Set, inputs: &dyn Inputs) -> Result<Generation, Error> {
    let renderer = Renderer::new(set.style);
    let mut run = GeneratorRun {
        renderer: &renderer,
        inputs,
        has_new_globbing: set.configured.has_new_globbing,
        problems: Vec::new(),
    };
    let mut by_name = BTreeMap::<String, Vec<Candidate>>::new();
    let mut affected = BTreeMap::new();
    let mut count = 0;
    for (generator, template) in &set.generators {
        let elements = match run.elements(generator, None) {
            Ok(elements) => elements,
            Err(error) => {
                run.problems.push(error.to_problem());
                continue;
            }
        };
        count += elements.len();
        if count > MAX_APPLICATIONS {
            return Err(Error::TooManyApplications(MAX_APPLICATIONS));
        }
        for element in elements {
            match application::build(set, template, &renderer.start_element(&element.parameters)) {
                Ok(app) => {
                    if let Some(fields) = app.0.as_object() {
                        renderer.charge_retained(fields)?;
                    }
                    let candidates = by_name.entry(app.name().into()).or_default();
                    candidates.push(Candidate {
                        source: element.source,
                        app,
                    });
                }
                Err(cause) => {
                    renderer.check_set_limits()?;
                    if let Some(name) = intended_name(&renderer, template, &element) {
                        affected.insert(run.problems.len(), name);
                    }
                    run.problems.push(invalid_element(&element.source, cause));
                }
            }
        }
    }
    let mut generation = Generation {
        is_incomplete: !run.problems.is_empty(),
        problems: run.problems,
        affected,
        ..Generation::default()
    };
    for (name, candidates) in by_name {
        generation.add(name, candidates, inputs);
    }
    Ok(generation)
}

/// The name that an invalid element's Application would have had, if that much can be rendered.
fn intended_name(renderer: &Renderer, template: &Value, element: &Element) -> Option<String> {
    let scope = renderer.start_element(&element.parameters);
    let name = scope.value("name", &template["metadata"]["name"]).ok()?;
    Some(truncate(name.as_str()?.to_owned(), MAX_MESSAGE_BYTES))
}

impl Generation {
    /// Adds the Application of a name, if it has only one candidate and its project admits the set.
    fn add(&mut self, name: String, mut candidates: Vec<Candidate>, inputs: &dyn Inputs) {
        let Candidate { source, app } = candidates.remove(0);
        if let Some(other) = candidates.first() {
            // One of the two was probably meant to have another name, whose Application must not be
            // deleted.
            self.is_incomplete = true;
            let cause = format!(
                "{} gives the name {name} too; make them differ",
                other.source
            );
            self.problems.push(invalid_element(&source, cause));
        } else if let Err(refusal) = inputs.admit(app.project()) {
            self.affected.insert(self.problems.len(), name.clone());
            self.problems.push(Problem {
                message: format!("{source}: {}", refusal.message),
                ..refusal
            });
            self.withheld.insert(name);
        } else {
            self.applications.push(Arc::new(app));
        }
    }
}

//! A platform's ApplicationSets, generated as their controller would.

use std::collections::BTreeMap;

use tandem_manifest::{ObjectId, Problem, code};
use tandem_review::{Finding, Place, count, is_obstacle, stream::VIEW};
use tenant_appset::{Generation, Set, World};
use tenant_model::applicationset::ApplicationSet;

use super::{Expansion, Means};
use crate::{app::Entry, round::Round};

/// A valid set, and what it calls for.
pub struct Generated {
    pub set: Set,
    pub generation: Generation,
    /// It serves several teams, and only one's Applications are in view.
    pub is_partial: bool,
}

/// Whether a repository could not be read from this machine, which says nothing about the engine.
pub fn is_unread(problem: &Problem) -> bool {
    is_obstacle(problem) || problem.code == code::REPOSITORY_DENIED
}

impl Expansion {
    /// Every set's Applications. One that exists in `earlier` stays as it is there if its set's
    /// policy says so.
    pub(super) async fn generate(
        &mut self,
        round: &Round,
        means: &Means,
        earlier: Option<&Self>,
    ) -> BTreeMap<ObjectId, Entry> {
        let world = World {
            engine_namespace: means.namespace.clone(),
            reader: round
                .reader
                .clone()
                .for_generators(&round.configuration.sets),
            clusters: Ok(round.clusters.clone()),
            projects: round.projects.values().flatten().cloned().collect(),
            is_preview: false,
            since: means.started,
        };
        let mut generated = BTreeMap::new();
        let nowhere = Place::default();
        for entry in self.of_kind("ApplicationSet").cloned().collect::<Vec<_>>() {
            let id = entry.manifest.object.id();
            let mut errors = Vec::new();
            let is_partial = entry.manifest.object.annotation(VIEW).is_some();
            let stored = ApplicationSet::new(entry.manifest.object.clone());
            if let Ok(set) = Set::parse(&stored, &means.namespace).map_err(|faults| errors = faults)
            {
                let set = set.under(&round.configuration.sets);
                let hold = round
                    .configuration
                    .hold_on_sets(entry.manifest.object.namespace(), &means.namespace);
                self.findings
                    .extend(entry.blame(hold.map(|hold| Finding::warning(hold, &nowhere))));
                let generation = tenant_appset::generate(&set, &world).await;
                errors = faults(&generation);
                for app in &generation.applications {
                    let kept = earlier
                        .filter(|_| !set.updates())
                        .and_then(|earlier| earlier.apps.get(&app.id()));
                    let child = entry.child(
                        kept.map_or(app.object(), |kept| &kept.entry.manifest.object)
                            .clone(),
                    );
                    if self.entries.contains_key(&app.id()) || generated.contains_key(&app.id()) {
                        let message = format!(
                            "the name {} is taken; have the set give another",
                            app.name()
                        );
                        errors.push(Problem::new(code::APPLICATION_NAME_TAKEN, message));
                    } else {
                        generated.insert(app.id(), child);
                    }
                }
                let notices = set.notices().into_iter().filter(|_| !is_partial);
                self.findings
                    .extend(entry.blame(notices.map(|it| Finding::warning(it, &nowhere))));
                self.sets.insert(
                    id.clone(),
                    Generated {
                        set,
                        generation,
                        is_partial,
                    },
                );
            }
            if is_partial {
                let others = errors
                    .extract_if(.., |problem| problem.code == code::UNKNOWN_PROJECT)
                    .count();
                let note = || {
                    format!(
                        "{id} gives {} to projects outside this view",
                        count(others, "Application")
                    )
                };
                self.notes.extend((others > 0).then(note));
            }
            self.incomplete.extend((!errors.is_empty()).then_some(id));
            // Another team's fault, or a catalogue that this team cannot read, must not block its
            // change.
            let weigh = if is_partial {
                Finding::warning
            } else {
                Finding::error
            };
            self.findings
                .extend(entry.blame(errors.into_iter().map(|it| weigh(it, &nowhere))));
        }
        generated
    }
}

/// A generator that could not read its repository has that fault's code, so that it is not taken
/// for a verdict.
fn faults(generation: &Generation) -> Vec<Problem> {
    let unread = generation.failed_reads().find(|problem| is_unread(problem));
    let recode = |problem: &Problem| match unread {
        Some(cause) if problem.code == code::GENERATOR_FAILED => Problem {
            code: cause.code,
            ..problem.clone()
        },
        _ => problem.clone(),
    };
    generation.problems.iter().map(recode).collect()
}

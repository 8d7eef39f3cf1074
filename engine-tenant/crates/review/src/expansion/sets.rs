//! Generates an expansion's ApplicationSets, as their controller would.

use std::collections::BTreeMap;

use tandem_manifest::{ObjectId, Problem, code};
use tandem_review::{Finding, Place, count, is_obstacle, stream::VIEW};
use tenant_appset::{Generation, GeneratorContext, Set};
use tenant_model::applicationset::ApplicationSet;

use super::{Environment, Expansion};
use crate::{engine_config::EngineConfig, entry::Entry};

/// A valid set, and what it generates.
pub struct GeneratedSet {
    pub set: Set,
    pub generation: Generation,
    /// Whether it serves several teams, and the platform file shows only one team's projects.
    pub is_partial: bool,
}

/// Whether a repository could not be read from this machine, which says nothing about the engine.
pub fn is_local_read_failure(problem: &Problem) -> bool {
    is_obstacle(problem) || problem.code == code::REPOSITORY_DENIED
}

impl Expansion {
    /// Generates every set, adds its findings, and returns all their Applications.
    pub(super) async fn generate_sets(
        &mut self,
        config: &EngineConfig,
        env: &Environment,
        base: Option<&Self>,
    ) -> BTreeMap<ObjectId, Entry> {
        let set_settings = &config.configuration.sets;
        let context = GeneratorContext {
            engine_namespace: env.namespace.clone(),
            reader: config.reader.clone().for_generators(set_settings),
            clusters: Ok(config.clusters.clone()),
            projects: config.projects.values().flatten().cloned().collect(),
            is_preview: false,
            since: env.started,
        };
        let mut apps = BTreeMap::new();
        let entries: Vec<_> = self.of_kind("ApplicationSet").cloned().collect();
        for entry in entries {
            let object = entry.object();
            let set = match Set::parse(&ApplicationSet::new(object.clone()), &env.namespace) {
                Ok(set) => set.with_engine_settings(set_settings),
                Err(errors) => {
                    self.report_set_errors(&entry, errors);
                    continue;
                }
            };
            let hold = config
                .configuration
                .set_pause_reason(object.namespace(), &env.namespace);
            self.report_at(&entry, hold, Finding::warning);
            let generated = GeneratedSet {
                generation: tenant_appset::generate(&set, &context).await,
                set,
                is_partial: is_partial(&entry),
            };
            let mut errors = generation_errors(&generated.generation);
            for child in children(&entry, &generated, base) {
                let id = child.object().id();
                if self.entries.contains_key(&id) || apps.contains_key(&id) {
                    let message =
                        format!("the name {} is taken; have the set give another", id.name);
                    errors.push(Problem::new(code::APPLICATION_NAME_TAKEN, message));
                } else {
                    apps.insert(id, child);
                }
            }
            if !generated.is_partial {
                self.report_at(&entry, generated.set.notices(), Finding::warning);
            }
            self.sets.insert(object.id(), generated);
            self.report_set_errors(&entry, errors);
        }
        apps
    }

    fn report_set_errors(&mut self, entry: &Entry, mut errors: Vec<Problem>) {
        let id = entry.object().id();
        if is_partial(entry) {
            let total = errors.len();
            errors.retain(|problem| problem.code != code::UNKNOWN_PROJECT);
            if errors.len() < total {
                let others = count(total - errors.len(), "Application");
                self.notes
                    .insert(format!("{id} gives {others} to projects outside this view"));
            }
        }
        if !errors.is_empty() {
            self.incomplete.insert(id);
        }
        // Another team's error, or a repository that this team cannot read, must not block this
        // team's change.
        let to_finding = if is_partial(entry) {
            Finding::warning
        } else {
            Finding::error
        };
        self.report_at(entry, errors, to_finding);
    }

    fn report_at(
        &mut self,
        entry: &Entry,
        problems: impl IntoIterator<Item = Problem>,
        to_finding: fn(Problem, &Place) -> Finding,
    ) {
        let findings = problems
            .into_iter()
            .map(|problem| to_finding(problem, &Place::default()));
        self.findings.extend(entry.locate(findings));
    }
}

/// See [`GeneratedSet::is_partial`].
fn is_partial(set: &Entry) -> bool {
    set.object().annotation(VIEW).is_some()
}

/// A set's Applications. If its policy forbids updates, one that exists in `base` is as it is
/// there.
fn children(entry: &Entry, generated: &GeneratedSet, base: Option<&Expansion>) -> Vec<Entry> {
    let mut children = Vec::new();
    for app in &generated.generation.applications {
        let object = match base.and_then(|base| base.apps.get(&app.id())) {
            Some(existing) if !generated.set.updates_applications() => existing.entry.object(),
            _ => app.object(),
        };
        children.push(entry.generated_child(object.clone()));
    }
    children
}

/// A generator that could not read its repository from this machine gets that failure's code, so
/// that it is not taken for an error in the set.
fn generation_errors(generation: &Generation) -> Vec<Problem> {
    let mut errors = generation.problems.clone();
    if let Some(cause) = generation
        .failed_reads()
        .find(|problem| is_local_read_failure(problem))
    {
        for error in &mut errors {
            if error.code == code::GENERATOR_FAILED {
                error.code = cause.code;
            }
        }
    }
    errors
}

//! Loads the engine's settings, projects, clusters and repositories from an expansion's entries.

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::{Object, Problem, code};
use tandem_review::{Finding, Place};
use tenant_model::{
    appproject::AppProject,
    cluster,
    configuration::{self, Configuration},
    project::{ParsedProjects, Project},
};
use tenant_state::{
    source::{Repositories, SourceReader},
    watched_config::WatchedConfig,
};

use super::{Environment, Expansion, SECRET_TYPE};
use crate::{checkout::Checkout, engine_config::EngineConfig};

impl Expansion {
    /// Also adds what is wrong with the configuration to the findings and notes.
    pub(super) fn load_config(
        &mut self,
        checkouts: &[Arc<Checkout>],
        env: &Environment,
    ) -> EngineConfig {
        let settings: Vec<_> = self
            .of_kind("Secret")
            .chain(self.of_kind("ConfigMap"))
            .map(|entry| Arc::new(entry.object().clone()))
            .collect();
        let configuration = Arc::new(Configuration::read(&settings));
        for problem in configuration.all_faults() {
            self.report_on_entry(Finding::error(problem.clone(), &Place::default()));
        }
        self.notes.extend(configuration::key_warnings(&settings));
        let projects = self.load_projects(&configuration, &env.namespace);
        let cluster_secrets = settings
            .iter()
            .map(Arc::as_ref)
            .filter(|secret| secret.label(SECRET_TYPE) == Some("cluster"));
        EngineConfig {
            configuration,
            reader: self.load_reader(&settings, checkouts, env),
            clusters: cluster::registered(cluster_secrets),
            projects,
        }
    }

    fn load_projects(
        &mut self,
        configuration: &Arc<Configuration>,
        namespace: &str,
    ) -> BTreeMap<String, Result<Arc<Project>, Vec<Problem>>> {
        let no_place = Place::default();
        let mut written = ParsedProjects::new();
        let mut findings = Vec::new();
        for entry in self.of_kind("AppProject") {
            let object = entry.object();
            if object.namespace() != namespace {
                continue;
            }
            let parsed = Project::parse(&AppProject::new(object.clone()), namespace);
            let own: Vec<_> = match &parsed {
                Ok(project) => project
                    .warnings()
                    .into_iter()
                    .map(|notice| Finding::warning(notice, &no_place))
                    .collect(),
                Err(problems) => problems
                    .iter()
                    .map(|problem| Finding::error(problem.clone(), &no_place))
                    .collect(),
            };
            findings.extend(entry.locate(own));
            written.insert(object.name().into(), parsed);
        }
        self.findings.extend(findings);

        let mut projects = BTreeMap::new();
        for (name, parsed) in &written {
            let project = match parsed {
                Ok(project) => project
                    .with_configuration(configuration, &written)
                    .map(Arc::new),
                Err(_) => {
                    let message = format!("spec.project: {name} is invalid; fix it first");
                    Err(vec![Problem::new(code::INVALID_PROJECT, message)])
                }
            };
            projects.insert(name.clone(), project);
        }
        projects
    }

    fn load_reader(
        &mut self,
        settings: &[Arc<Object>],
        checkouts: &[Arc<Checkout>],
        env: &Environment,
    ) -> SourceReader {
        let (repositories, skipped) = Repositories::parse(settings);
        for problem in skipped {
            self.report_on_entry(Finding::warning(problem, &Place::default()));
        }
        let mut reader = SourceReader::new(
            env.mirrors.clone(),
            env.renderer.clone(),
            WatchedConfig::fixed(repositories),
        );
        for checkout in checkouts {
            reader = checkout.add_to(reader);
        }
        reader
    }

    /// Adds a finding at the entry that it names. One that names no entry is dropped.
    fn report_on_entry(&mut self, finding: Finding) {
        if let Some(id) = &finding.problem.object
            && let Some(entry) = self.entries.get(id)
        {
            self.findings.extend(entry.locate([finding]));
        }
    }
}

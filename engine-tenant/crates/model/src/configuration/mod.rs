//! The settings in `argocd-cm` and `argocd-cmd-params-cm` that restrict what Applications and sets
//! do.
//!
//! Everything here is pure. A setting that cannot be read is never ignored: it pauses everything
//! that it could restrict. Each project carries the configuration, so whatever has a project
//! applies the same settings.

mod differences;
mod entries;
mod exclusions;
mod keys;
mod sets;
#[cfg(test)]
pub(crate) mod tests;

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use schemars::JsonSchema;
use serde::Deserialize;
use tandem_manifest::{Object, Problem, code};
use tandem_source::render::SourceType;

use self::entries::{Entries, Error, document, list};
pub use self::{entries::parse_bool, exclusions::Exclusions, sets::SetSettings};
use crate::{application::spec::LOCAL_SERVER, ignore::Ignored, pattern::GlobOrRegex};

/// Argo CD's main ConfigMap.
pub const CONFIG_MAP: &str = "argocd-cm";
/// The ConfigMap that holds the flags of Argo CD's processes.
pub const PARAMETERS: &str = "argocd-cmd-params-cm";
/// The key that makes projects inherit from others.
pub const GLOBAL_PROJECTS: &str = "globalProjects";

const IN_CLUSTER: &str = "cluster.inClusterEnabled";
const IMPERSONATION: &str = "application.sync.impersonation.enabled";
const VALUE_FILE_SCHEMES: &str = "helm.valuesFileSchemes";
const TOOLS: [(SourceType, &str); 2] = [
    (SourceType::Helm, "helm.enable"),
    (SourceType::Kustomize, "kustomize.enable"),
];
const APP_NAMESPACES: &str = "application.namespaces";
/// The key that says whether a request to sync may add `Replace=true`.
pub const REPLACE: &str = "server.sync.replace.allowed";

/// What the two ConfigMaps say. The default is that of empty ones, which restrict nothing.
#[derive(Debug, Default)]
pub struct Configuration {
    /// The `ignoreDifferences` of every Application.
    pub ignored: Ignored,
    /// The kinds that Applications do not manage.
    pub exclusions: Arc<Exclusions>,
    /// Each global project's name, with what selects the projects that inherit from it.
    pub global_projects: Vec<(String, Selector)>,
    /// The settings for all sets.
    pub sets: SetSettings,
    /// Applications do not poll their sources, and refresh only on request.
    pub is_polling_off: bool,
    /// An Application may not read submodules.
    pub refuses_submodules: bool,
    faults: Vec<Problem>,
    refuses_local_cluster: bool,
    requires_account: bool,
    refuses_replace: bool,
    disabled_tools: Vec<(SourceType, &'static str)>,
    value_file_schemes: Option<Vec<String>>,
    app_namespaces: Option<Vec<GlobOrRegex>>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct GlobalProject {
    project_name: String,
    label_selector: LabelSelector,
}

fn global_projects(text: &str) -> Result<Vec<(String, Selector)>, Error> {
    let mut projects = Vec::new();
    for entry in document::<Vec<GlobalProject>>(text)? {
        let project = entry.project_name;
        if project.is_empty() {
            return Err(Error::MissingProjectName);
        }
        match Selector::try_from(entry.label_selector) {
            Ok(selector) => projects.push((project, selector)),
            Err(cause) => return Err(Error::Selector { project, cause }),
        }
    }
    Ok(projects)
}

/// The refusal of something that a setting forbids.
pub fn forbidden(cause: &str) -> Problem {
    Problem::new(
        code::FORBIDDEN_BY_SETTING,
        format!("{cause}; ask the platform team"),
    )
}

/// A warning for each key of the two ConfigMaps that is not fully supported. None quotes a value.
pub fn key_warnings(objects: &[Arc<Object>]) -> Vec<String> {
    let mut warnings = Vec::new();
    for (config_map, _) in keys::TABLE {
        for key in Entries::of(objects, config_map).keys() {
            warnings.extend(keys::warning(config_map, &key));
        }
    }
    warnings
}

impl Configuration {
    /// Reads the two ConfigMaps, if they are among `objects`.
    pub fn read(objects: &[Arc<Object>]) -> Self {
        let mut settings = Entries::of(objects, CONFIG_MAP);
        let mut parameters = Entries::of(objects, PARAMETERS);
        let is_zero = |text: &str| {
            tandem_service::time::duration(text.trim()).is_ok_and(|period| period.is_zero())
        };
        let is_enforced =
            settings.read_bool("application.sync.impersonation.enforced") != Some(false);
        Self {
            // First, so that it takes only its own faults.
            sets: SetSettings::read(&mut parameters),
            ignored: differences::read(&mut settings),
            exclusions: Arc::new(Exclusions::read(&mut settings)),
            global_projects: settings
                .read(GLOBAL_PROJECTS, global_projects)
                .unwrap_or_default(),
            is_polling_off: settings.text("timeout.reconciliation").is_some_and(is_zero),
            refuses_local_cluster: settings.read_bool(IN_CLUSTER) == Some(false),
            requires_account: settings.read_bool(IMPERSONATION) == Some(true) && is_enforced,
            disabled_tools: TOOLS
                .into_iter()
                .filter(|(_, key)| settings.read_bool(key) == Some(false))
                .collect(),
            value_file_schemes: settings.text(VALUE_FILE_SCHEMES).map(list),
            refuses_submodules: parameters.read_bool("reposerver.enable.git.submodule")
                == Some(false),
            refuses_replace: parameters.read_bool(REPLACE) == Some(false),
            app_namespaces: parameters.read_namespaces(APP_NAMESPACES),
            faults: [settings.take_faults(), parameters.take_faults()].concat(),
        }
    }

    /// The configuration while a ConfigMap has never been listed, for this `cause`.
    pub fn unknown(config_map: &str, cause: &str) -> Self {
        let message = format!(
            "the ConfigMap {config_map} has not been read, so everything that it could restrict \
             is paused: {cause}"
        );
        Self {
            faults: vec![Problem::new(code::UNREADABLE_SETTING, message)],
            ..Self::default()
        }
    }

    /// The errors that pause all Applications.
    pub fn faults(&self) -> &[Problem] {
        &self.faults
    }

    /// Those errors, and the ones that pause only sets.
    pub fn all_faults(&self) -> impl Iterator<Item = &Problem> {
        self.faults.iter().chain(&self.sets.faults)
    }

    /// Why a set in `namespace` may not create, change or delete any Application.
    pub fn set_pause_reason(&self, namespace: &str, engine_namespace: &str) -> Option<Problem> {
        match self.faults.first() {
            Some(fault) => Some(fault.clone()),
            None => self.sets.pause_reason(namespace, engine_namespace),
        }
    }

    /// Whether Applications may deploy to the cluster at `server`.
    pub fn permits_cluster(&self, server: &str) -> Result<(), Problem> {
        if self.refuses_local_cluster && server == LOCAL_SERVER {
            return Err(forbidden(&format!(
                "{IN_CLUSTER} in {CONFIG_MAP} keeps Applications off the engine's cluster"
            )));
        }
        Ok(())
    }

    /// Whether Applications may be stored in a namespace that is not the engine's.
    pub fn permits_app_namespace(&self, namespace: &str) -> Result<(), Problem> {
        if let Some(patterns) = &self.app_namespaces
            && !patterns.iter().any(|pattern| pattern.0.matches(namespace))
        {
            return Err(forbidden(&format!(
                "{APP_NAMESPACES} in {PARAMETERS} leaves out the namespace {namespace}"
            )));
        }
        Ok(())
    }

    /// The entries of `application.namespaces`.
    pub fn app_namespaces(&self) -> impl Iterator<Item = String> {
        self.app_namespaces
            .iter()
            .flatten()
            .map(ToString::to_string)
    }

    /// Whether a project that names no ServiceAccount may use the engine's own.
    pub fn permits_own_account(&self, project: &str) -> Result<(), Problem> {
        if self.requires_account {
            return Err(forbidden(&format!(
                "{IMPERSONATION} in {CONFIG_MAP} is on, and project '{project}' has no \
                 spec.destinationServiceAccounts"
            )));
        }
        Ok(())
    }

    /// Whether a source may be rendered with a tool.
    pub fn permits_tool(&self, tool: SourceType) -> Result<(), Problem> {
        for (disabled, key) in &self.disabled_tools {
            if *disabled == tool {
                return Err(forbidden(&format!(
                    "the source needs {tool:?}, and {key} in {CONFIG_MAP} is off"
                )));
            }
        }
        Ok(())
    }

    /// Whether a Helm value file may come from a URL.
    pub fn permits_value_file(&self, url: &str) -> Result<(), Problem> {
        let scheme = url.split("://").next().unwrap_or_default();
        if let Some(schemes) = &self.value_file_schemes
            && !schemes
                .iter()
                .any(|allowed| allowed.eq_ignore_ascii_case(scheme))
        {
            return Err(forbidden(&format!(
                "{VALUE_FILE_SCHEMES} in {CONFIG_MAP} allows no value file from {scheme}://"
            )));
        }
        Ok(())
    }

    /// Whether a request to sync may add `Replace=true`.
    pub fn permits_replace(&self) -> Result<(), Problem> {
        if self.refuses_replace {
            return Err(forbidden(&format!(
                "{REPLACE} in {PARAMETERS} is off, so a sync may not add Replace=true"
            )));
        }
        Ok(())
    }
}

/// Whether the `skip-reconcile` annotation is on. A misspelt value counts as on.
pub fn skips_reconcile(annotation: Option<&str>) -> bool {
    annotation.is_some_and(|value| parse_bool(value) != Some(false))
}

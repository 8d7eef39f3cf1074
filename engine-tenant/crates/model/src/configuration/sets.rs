//! The keys of `argocd-cmd-params-cm` that apply to ApplicationSets.

use clap::ValueEnum;
use tandem_manifest::Problem;

use super::{
    PARAMETERS,
    entries::{Entries, Error, list},
    forbidden,
};
use crate::{applicationset::spec::ApplicationsSync, pattern::GlobOrRegex};

const DRY_RUN: &str = "applicationsetcontroller.dryrun";
const NAMESPACES: &str = "applicationsetcontroller.namespaces";

/// The settings for all sets.
#[derive(Clone, Debug, Default)]
pub struct SetSettings {
    /// What each may do besides creating Applications.
    pub policy: Option<ApplicationsSync>,
    /// Whether a set's own policy overrides that.
    pub allows_override: bool,
    /// Annotations that others may set on the Applications.
    pub preserved_annotations: Vec<String>,
    /// Labels that others may set on them.
    pub preserved_labels: Vec<String>,
    /// In a `files` generator, only `**` crosses folders.
    pub has_new_globbing: bool,
    /// A generator may not read submodules.
    pub refuses_submodules: bool,
    pub(super) faults: Vec<Problem>,
    is_dry_run: bool,
    namespaces: Option<Vec<GlobOrRegex>>,
}

impl SetSettings {
    pub(super) fn read(parameters: &mut Entries) -> Self {
        let policy = |text: &str| {
            ApplicationsSync::from_str(text.trim(), false).map_err(|_| Error::UnknownPolicy)
        };
        let preserved = |parameters: &Entries, field: &str| {
            let key = format!("applicationsetcontroller.global.preserved.{field}");
            list(parameters.text(&key).unwrap_or_default())
        };
        Self {
            policy: parameters.read("applicationsetcontroller.policy", policy),
            allows_override: parameters
                .read_bool("applicationsetcontroller.enable.policy.override")
                == Some(true),
            preserved_annotations: preserved(parameters, "annotations"),
            preserved_labels: preserved(parameters, "labels"),
            has_new_globbing: parameters
                .read_bool("applicationsetcontroller.enable.new.git.file.globbing")
                == Some(true),
            refuses_submodules: parameters
                .read_bool("applicationsetcontroller.enable.git.submodule")
                == Some(false),
            is_dry_run: parameters.read_bool(DRY_RUN) == Some(true),
            namespaces: parameters.read_namespaces(NAMESPACES),
            faults: parameters.take_faults(),
        }
    }

    /// Why a set in `namespace` may not change any Application.
    pub(super) fn pause_reason(&self, namespace: &str, engine_namespace: &str) -> Option<Problem> {
        if let Some(fault) = self.faults.first() {
            return Some(fault.clone());
        }
        if self.is_dry_run {
            return Some(forbidden(&format!(
                "{DRY_RUN} in {PARAMETERS} is on, so the set changes no Application"
            )));
        }
        if namespace != engine_namespace
            && let Some(patterns) = &self.namespaces
            && !patterns.iter().any(|pattern| pattern.0.matches(namespace))
        {
            return Some(forbidden(&format!(
                "{NAMESPACES} in {PARAMETERS} leaves out the namespace {namespace}"
            )));
        }
        None
    }
}

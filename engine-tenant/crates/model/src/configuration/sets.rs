//! The keys of `argocd-cmd-params-cm` that govern ApplicationSets.

use clap::ValueEnum;
use tandem_manifest::Problem;

use super::{
    PARAMETERS,
    entries::{Entries, list},
    forbidden,
};
use crate::{applicationset::spec::Policy, pattern::GlobOrRegex};

const DRY_RUN: &str = "applicationsetcontroller.dryrun";
const NAMESPACES: &str = "applicationsetcontroller.namespaces";

/// What holds for every set.
#[derive(Clone, Debug, Default)]
pub struct Sets {
    /// What each may do besides creating Applications.
    pub policy: Option<Policy>,
    /// Whether a set's own policy outranks that.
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

impl Sets {
    pub(super) fn read(parameters: &mut Entries) -> Self {
        let policy = |text: &str| {
            Policy::from_str(text.trim(), false)
                .map_err(|_| "write sync, create-only, create-update or create-delete".into())
        };
        let preserved = |parameters: &Entries, what: &str| {
            list(
                parameters
                    .text(&format!("applicationsetcontroller.global.preserved.{what}"))
                    .unwrap_or_default(),
            )
        };
        Self {
            policy: parameters.read("applicationsetcontroller.policy", policy),
            allows_override: parameters.switch("applicationsetcontroller.enable.policy.override")
                == Some(true),
            preserved_annotations: preserved(parameters, "annotations"),
            preserved_labels: preserved(parameters, "labels"),
            has_new_globbing: parameters
                .switch("applicationsetcontroller.enable.new.git.file.globbing")
                == Some(true),
            refuses_submodules: parameters.switch("applicationsetcontroller.enable.git.submodule")
                == Some(false),
            is_dry_run: parameters.switch(DRY_RUN) == Some(true),
            namespaces: parameters.namespaces(NAMESPACES),
            faults: parameters.take_faults(),
        }
    }

    pub(super) fn hold(&self, namespace: &str, engine_namespace: &str) -> Option<Problem> {
        let is_listed =
            |list: &Vec<GlobOrRegex>| list.iter().any(|pattern| pattern.0.matches(namespace));
        if let Some(fault) = self.faults.first() {
            Some(fault.clone())
        } else if self.is_dry_run {
            Some(forbidden(&format!(
                "{DRY_RUN} in {PARAMETERS} is on, so the set changes no Application"
            )))
        } else if namespace != engine_namespace && !self.namespaces.as_ref().is_none_or(is_listed) {
            Some(forbidden(&format!(
                "{NAMESPACES} in {PARAMETERS} leaves out the namespace {namespace}"
            )))
        } else {
            None
        }
    }
}

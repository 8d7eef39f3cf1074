//! The AppProject: what a tenant's Applications may read, where and what they may write, as whom,
//! and when.
//!
//! Every rule is a pure function of the project, so the controller and offline checks give the same
//! answers. A project that cannot be understood in full is refused as a whole, and so allows
//! nothing.

mod global;
mod rules;
mod spec;
mod validate;
mod window;

#[cfg(test)]
pub(crate) mod tests;

use std::{
    collections::BTreeMap,
    sync::{Arc, LazyLock},
};

pub use global::ParsedProjects;
use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    jiff::Timestamp,
};
pub use rules::DestinationRef;
use serde_json::{Value, json};
use tandem_manifest::{Problem, code};

use crate::{
    appproject::AppProject, configuration::Configuration, metadata::Metadata, rbac::RbacPolicy,
    schema,
};

static SPEC: LazyLock<Value> = LazyLock::new(schema::of::<spec::ProjectSpec>);

/// The AppProject CRD.
pub fn crd() -> CustomResourceDefinition {
    let status = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    schema::crd(
        "AppProject",
        &["appproj", "appprojs"],
        json!({"spec": *SPEC, "status": status}),
        Value::Null,
    )
}

/// A valid AppProject.
#[derive(Clone, Debug)]
pub struct Project {
    name: String,
    engine_namespace: String,
    /// Shared, because each load of an Application's sources has a clone of the project.
    spec: Arc<spec::ProjectSpec>,
    windows: Vec<window::Window>,
    role_faults: Vec<String>,
    labels: BTreeMap<String, String>,
    deleted_at: Option<Timestamp>,
    configuration: Arc<Configuration>,
}

impl Project {
    /// Reads an AppProject for the engine that runs in `engine_namespace`. It takes effect
    /// [under](Self::under) a configuration.
    pub fn parse(object: &AppProject, engine_namespace: &str) -> Result<Self, Vec<Problem>> {
        let invalid = |message| Problem::new(code::INVALID_PROJECT, message).on(object.id());
        let spec: spec::ProjectSpec = schema::read(&SPEC, "spec", object.raw_spec())
            .map_err(|faults| faults.into_iter().map(invalid).collect::<Vec<_>>())?;
        let mut faults = validate::faults(&spec);
        let mut windows = Vec::new();
        for (index, window) in spec.sync_windows.iter().enumerate() {
            match window::Window::new(index, window) {
                Ok(window) => windows.push(window),
                Err(fault) => faults.push(fault.to_string()),
            }
        }
        if !faults.is_empty() {
            return Err(faults.into_iter().map(invalid).collect());
        }
        let role_faults = RbacPolicy::faults_of_project(object);
        let spec = Arc::new(spec);
        Ok(Self {
            name: object.name().into(),
            engine_namespace: engine_namespace.into(),
            spec,
            windows,
            role_faults,
            labels: object.labels(),
            deleted_at: object.deleted_at(),
            configuration: Arc::default(),
        })
    }

    /// The project's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The engine's settings, which apply to every project.
    pub fn configuration(&self) -> &Arc<Configuration> {
        &self.configuration
    }

    /// Warnings about settings that have no effect. They block nothing.
    pub fn warnings(&self) -> Vec<Problem> {
        let mut warnings = Vec::new();
        for warning in validate::warnings(&self.spec)
            .iter()
            .chain(&self.role_faults)
        {
            let message = format!("project '{}': {warning}", self.name);
            warnings.push(Problem::new(code::PROJECT_NOTICE, message));
        }
        warnings
    }

    /// The IDs of the keys of which one must have signed each commit. Empty if commits need no
    /// signature.
    pub fn signature_keys(&self) -> Vec<&str> {
        self.spec
            .signature_keys
            .iter()
            .map(|key| key.key_id.as_str())
            .collect()
    }

    /// Whether an Application warns of objects in its namespace that no Application manages.
    pub fn warns_of_orphans(&self) -> bool {
        self.spec
            .orphaned_resources
            .as_ref()
            .is_some_and(|orphans| orphans.warn)
    }
}

//! The ApplicationSet: Applications made from folders, files, lists and clusters, and changed in order.
//!
//! ```text
//! generators ─▶ elements ─template─▶ Applications ─plan─▶ creates, updates, deletes
//!                                    live Applications ─rollout─▶ syncs, step by step
//! ```
//!
//! [`generate`] needs no cluster. `plan` and `rollout` are pure functions of the present state, and `controller` does
//! what they decide.

pub mod controller;
pub mod status;

mod command;
mod forecast;
mod generate;
mod plan;
mod rollout;
mod set;
mod spec;
mod template;

#[cfg(test)]
mod fixture;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceSubresourceStatus, CustomResourceSubresources,
};
use serde_json::json;
use tandem_manifest::marks::CASCADE;
use tandem_prune::Node;
use tandem_sync::Kind;

pub use self::{
    command::Command,
    forecast::{Removal, Turn},
    generate::{Generation, Generator, World, generate},
    set::Set,
    spec::Policy,
    template::normalize,
};
use crate::schema;

/// Annotation: asks the engine to fetch the set's repositories now. It is removed once that is done.
const REFRESH: &str = "argocd.argoproj.io/application-set-refresh";
/// Annotation: `true` keeps the rollout from starting any sync.
const PAUSED: &str = "tandem.gitops/paused";
/// Annotation: the id of a held deletion that may go ahead, or `always`.
pub const APPROVED_DELETION: &str = "tandem.gitops/approved-deletion";
/// Annotation: how long a step may take before the rollout is reported as stalled.
const STEP_TIMEOUT: &str = "tandem.gitops/step-timeout";
/// On a set whose Applications need more than garbage collection when it goes.
const FINALIZER: &str = "tandem.gitops/applications";

const API_VERSION: &str = "argoproj.io/v1alpha1";
const KIND: &str = "ApplicationSet";

/// The ApplicationSet kind.
pub fn kind() -> Kind {
    Kind::namespaced(API_VERSION, KIND, "applicationsets")
}

/// Whether this is a set that sees to its Applications itself when it goes. A deletion in the foreground would have
/// Kubernetes delete them all at once, whatever the set's policy and order.
pub fn winds_itself_up(object: &Node) -> bool {
    object.finalizers.iter().any(|name| name == FINALIZER)
}

/// The ApplicationSet CRD.
pub fn crd() -> CustomResourceDefinition {
    let status = json!({
        "type": "object",
        "description": "What the engine last found and did.",
        "x-kubernetes-preserve-unknown-fields": true,
    });
    let columns = json!([
        {"name": "Applications", "type": "integer", "jsonPath": ".status.resourcesCount"},
        {"name": "Up To Date", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"ResourcesUpToDate\")].status"},
        {"name": "Step", "type": "integer", "jsonPath": ".status.rollout.step"},
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]);
    let mut crd = schema::crd(KIND, &["appset", "appsets"], json!({"spec": *spec::SCHEMA, "status": status}), columns);
    let status = Some(CustomResourceSubresourceStatus(json!({})));
    crd.spec.versions[0].subresources = Some(CustomResourceSubresources { status, scale: None });
    crd
}

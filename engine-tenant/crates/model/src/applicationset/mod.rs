//! The ApplicationSet resource.

pub mod spec;
pub mod status;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceSubresourceStatus, CustomResourceSubresources,
};
use serde_json::json;
use tandem_prune::Node;
use tandem_sync::Kind;

use crate::schema;
pub use crate::schema::API_VERSION;

/// Annotation: asks the engine to fetch the set's repositories now. It is removed once that is
/// done.
pub const REFRESH: &str = "argocd.argoproj.io/application-set-refresh";
/// Annotation: `true` keeps the rollout from starting any sync.
pub const PAUSED: &str = "tandem.gitops/paused";
/// Annotation: the id of a held deletion that may go ahead, or `always`.
pub const APPROVED_DELETION: &str = "tandem.gitops/approved-deletion";
/// Annotation: how long a step may take before the rollout is reported as stalled.
pub const STEP_TIMEOUT: &str = "tandem.gitops/step-timeout";
/// On a set whose Applications need more than garbage collection when it goes.
pub const FINALIZER: &str = "tandem.gitops/applications";

/// The kind's name.
pub const KIND: &str = "ApplicationSet";

/// The ApplicationSet kind.
pub fn kind() -> Kind {
    Kind::namespaced(API_VERSION, KIND, "applicationsets")
}

/// Whether this is a set that sees to its Applications itself when it goes. A deletion in the
/// foreground would have Kubernetes delete them all at once, whatever the set's policy and order.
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
    let mut crd = schema::crd(
        KIND,
        &["appset", "appsets"],
        json!({"spec": *spec::SCHEMA, "status": status}),
        columns,
    );
    let status = Some(CustomResourceSubresourceStatus(json!({})));
    crd.spec.versions[0].subresources = Some(CustomResourceSubresources {
        status,
        scale: None,
    });
    crd
}

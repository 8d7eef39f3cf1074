//! The RootSync resource: what people write, what the engine reports, and the requests that the
//! commands leave on it. A [`reposync`] has nearly the same fields, and is read into the same types.

mod config;
pub mod git;
pub mod helm;
pub mod oci;
mod registry;
mod release;
pub mod reposync;
mod requests;
mod resource;
pub mod role_refs;
mod secret;
mod source;
mod spec;
mod status;

pub use config::{Config, SKIP_DELETE_HOOKS};
pub use registry::LoginSpec;
pub use release::{HookFailure, Installed, ReleaseStage, ReleaseStatus};
pub use requests::{APPROVED, PAUSED_UNTIL, Requests, SYNC_REQUESTED};
pub use resource::{DELETION_POLICY, DeletionPolicy, FINALIZER, RootSync, Settings};
use serde_json::{Value, json};
pub use source::{Reference, SourceSpec, SourceUpstream};
pub use spec::{DriftMode, Recipient};
pub use status::{
    Condition, GitStatus, HeldDeletions, HelmStatus, Location, Notes, OciStatus, Stage, Status,
    conditions, now,
};
use tandem_manifest::Object;
use tandem_service::schema;
use tandem_sync::Kind;

/// Where RootSyncs are, unless the engine is told otherwise.
pub const NAMESPACE: &str = "config-management-system";
/// The API group.
pub const GROUP: &str = "configsync.gke.io";
/// The version that is served.
pub const API_VERSION: &str = "configsync.gke.io/v1beta1";
/// The kind's name.
pub const KIND: &str = "RootSync";
/// The RootSync of a cluster that has only one.
pub const DEFAULT_NAME: &str = "root-sync";

/// Whether an object is a RootSync, of any version and in any namespace.
pub fn is_rootsync(object: &Object) -> bool {
    object.group() == GROUP && object.kind() == KIND
}

/// The kind, for API requests.
pub fn kind() -> Kind {
    Kind::namespaced(API_VERSION, KIND, "rootsyncs")
}

/// The definitions that the root engine needs.
pub fn crds() -> Vec<Object> {
    vec![crd(KIND, schema::of::<spec::Spec>())]
}

fn crd(kind: &str, spec: Value) -> Object {
    let column = |name: &str, path: &str| json!({"name": name, "type": "string", "jsonPath": path});
    let condition = |name: &str| {
        column(
            name,
            &format!(".status.conditions[?(@.type=='{name}')].status"),
        )
    };
    let columns = json!([
        column("Synced", ".status.lastSyncedCommit"),
        condition(conditions::SYNCING),
        condition(conditions::STALLED),
        condition(conditions::HEALTHY),
        {"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"},
    ]);
    let fields = json!({
        "spec": spec,
        "status": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    let mut definition = json!(schema::crd(API_VERSION, kind, &[], fields, columns));
    definition["spec"]["versions"][0]["subresources"] = json!({"status": {}});
    Object(definition)
}

//! The API group, version and CRD builder that Argo CD's three kinds share.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;
pub use tandem_service::schema::{of, read};
use tandem_sync::Kind;

/// The API group of Application, AppProject and ApplicationSet.
pub const GROUP: &str = "argoproj.io";
/// Their `apiVersion`.
pub const API_VERSION: &str = "argoproj.io/v1alpha1";
/// Their one version.
pub const VERSION: &str = "v1alpha1";

/// The CRD of a kind in [`GROUP`]; see [`tandem_service::schema::crd`].
pub fn crd(
    kind: &str,
    short_names: &[&str],
    fields: Value,
    columns: Value,
) -> CustomResourceDefinition {
    tandem_service::schema::crd(
        &format!("{GROUP}/{VERSION}"),
        kind,
        short_names,
        fields,
        columns,
    )
}

/// The Application kind.
pub fn application_kind() -> Kind {
    Kind::namespaced(API_VERSION, "Application", "applications")
}

/// The AppProject kind.
pub fn project_kind() -> Kind {
    Kind::namespaced(API_VERSION, "AppProject", "appprojects")
}

//! What Argo CD's kinds have in common.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::Value;
pub use tandem_service::schema::{of, read};

/// The API group of Application, AppProject and ApplicationSet.
pub const GROUP: &str = "argoproj.io";
/// Their one version.
pub const VERSION: &str = "v1alpha1";

/// A kind of [`GROUP`]; see [`tandem_service::schema::crd`].
pub fn crd(kind: &str, short_names: &[&str], fields: Value, columns: Value) -> CustomResourceDefinition {
    tandem_service::schema::crd(&format!("{GROUP}/{VERSION}"), kind, short_names, fields, columns)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_compatibility_page_names_every_field() {
        let spec = |crd| json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].take();
        let (app, tools) = (spec(crate::application::crd()), of::<tandem_source::render::Options>());
        let sync = of::<crate::application::operation::SyncRequest>();
        let parts = ["directory", "kustomize", "helm"].map(|tool| &tools["properties"][tool]);
        let page = &std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/reference/compatibility.md")).unwrap();
        for part in
            [&app, &app["properties"]["syncPolicy"], &sync, &spec(crate::project::crd())].into_iter().chain(parts)
        {
            for field in part["properties"].as_object().unwrap().keys() {
                let named = regex::Regex::new(&format!(r"(?m)^\|[^|]*[`.]{field}[`.\[]")).unwrap();
                assert!(named.is_match(page), "{field}");
            }
        }
    }
}

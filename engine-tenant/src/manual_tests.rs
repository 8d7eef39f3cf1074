//! The manual names every field of the resources.

use serde_json::json;
use tenant_model::schema::of;

#[test]
fn the_compatibility_page_names_every_field() {
    let spec = |crd| {
        json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].take()
    };
    let app = spec(tenant_model::application::crd());
    let tools = of::<tandem_source::render::Options>();
    let sync = of::<tenant_model::application::operation::SyncRequest>();
    let parts = ["directory", "kustomize", "helm"].map(|tool| &tools["properties"][tool]);
    let page = &std::fs::read_to_string(concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../docs/reference/compatibility.md"
    ))
    .unwrap();
    for part in [
        &app,
        &app["properties"]["syncPolicy"],
        &sync,
        &spec(tenant_model::project::crd()),
    ]
    .into_iter()
    .chain(parts)
    {
        for field in part["properties"].as_object().unwrap().keys() {
            let named = regex::Regex::new(&format!(r"(?m)^\|[^|]*[`.]{field}[`.\[]")).unwrap();
            assert!(named.is_match(page), "{field}");
        }
    }
}

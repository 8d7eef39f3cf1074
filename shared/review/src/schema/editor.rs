//! JSON Schemas with which an editor completes and checks the engines' own kinds.

use serde_json::{Value, json};
use tandem_manifest::Object;

/// The schema of the kind that one of the engines' CRDs defines.
pub fn of_crd(crd: &Object) -> Value {
    let version = &crd.0["spec"]["versions"][0];
    let api_version = format!(
        "{}/{}",
        crd.text("/spec/group"),
        version["name"].as_str().unwrap_or_default()
    );
    of(
        &api_version,
        crd.text("/spec/names/kind"),
        version["schema"]["openAPIV3Schema"]["properties"].clone(),
    )
}

/// The schema of a kind. `fields` maps its top-level fields to their schemas.
pub fn of(api_version: &str, kind: &str, mut fields: Value) -> Value {
    if let Some(fields) = fields.as_object_mut() {
        for field in fields.values_mut() {
            forbid_unknown_fields(field);
        }
    }
    fields["apiVersion"] = json!({"const": api_version});
    fields["kind"] = json!({"const": kind});
    fields["metadata"] =
        json!({"type": "object", "required": ["name"], "properties": {"name": {"type": "string"}}});
    json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": kind,
        "type": "object",
        "required": ["apiVersion", "kind", "metadata", "spec"],
        "properties": fields,
        "additionalProperties": false,
    })
}

/// Has the editor mark the unknown fields that the engines refuse.
fn forbid_unknown_fields(schema: &mut Value) {
    let Some(keywords) = schema.as_object_mut() else {
        return;
    };
    keywords.remove("x-kubernetes-preserve-unknown-fields");
    if let Some(Value::Object(fields)) = keywords.get_mut("properties") {
        for field in fields.values_mut() {
            forbid_unknown_fields(field);
        }
        keywords
            .entry("additionalProperties")
            .or_insert(false.into());
    }
    for keyword in ["items", "additionalProperties"] {
        if let Some(nested) = keywords.get_mut(keyword) {
            forbid_unknown_fields(nested);
        }
    }
}

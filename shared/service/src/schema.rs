//! Schemas for the engines' own kinds, and reading an object against one.
//!
//! The API server drops fields that a schema does not name, and a dropped `prune` or
//! `ignoreDifferences` would go unnoticed. So every schema here keeps unknown fields, and [`read`]
//! names them.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use schemars::{JsonSchema, generate::SchemaSettings};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

/// A structural schema for `T` that keeps unknown fields. It sets no defaults, which would alter
/// users' objects.
pub fn of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::openapi3().with(|settings| settings.inline_subschemas = true);
    structural(
        settings
            .into_generator()
            .into_root_schema_for::<T>()
            .as_value(),
    )
}

fn structural(schema: &Value) -> Value {
    let mut kept = Map::new();
    for key in ["type", "required", "minimum"] {
        if let Some(value) = schema.get(key) {
            kept.insert(key.into(), value.clone());
        }
    }
    if let Some(description) = schema["description"].as_str() {
        // It is a doc comment, whose line breaks belong to the source's layout.
        kept.insert("description".into(), description.replace('\n', " ").into());
    }
    if let Some(items) = schema.get("items") {
        kept.insert("items".into(), structural(items));
    }
    if let Some(properties) = schema["properties"].as_object() {
        let properties = properties
            .iter()
            .map(|(name, field)| (name.clone(), structural(field)));
        kept.insert("properties".into(), Value::Object(properties.collect()));
    }
    if schema["additionalProperties"].is_object() {
        kept.insert(
            "additionalProperties".into(),
            structural(&schema["additionalProperties"]),
        );
    } else if kept.get("type").is_none_or(|kind| kind == "object") {
        kept.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
    }
    Value::Object(kept)
}

/// A namespaced kind with one version and no status subresource. `fields` maps its top-level fields
/// to their schemas.
///
/// # Panics
/// If `fields` or `columns` do not have the shape that a CustomResourceDefinition gives them.
pub fn crd(
    api_version: &str,
    kind: &str,
    short_names: &[&str],
    fields: Value,
    columns: Value,
) -> CustomResourceDefinition {
    let (group, version) = api_version.split_once('/').unwrap_or_default();
    let singular = kind.to_lowercase();
    let crd = json!({
        "metadata": {"name": format!("{singular}s.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {
                "kind": kind,
                "listKind": format!("{kind}List"),
                "singular": singular,
                "plural": format!("{singular}s"),
                "shortNames": short_names,
            },
            "versions": [{
                "name": version,
                "served": true,
                "storage": true,
                "additionalPrinterColumns": columns,
                "schema": {
                    "openAPIV3Schema": {
                        "type": "object",
                        "required": ["spec"],
                        "properties": fields,
                    },
                },
            }],
        },
    });
    serde_json::from_value(crd).expect("the literal is a CustomResourceDefinition")
}

/// Reads the field at `path` as the API server would store it, where a null is an absent field.
/// Each fault is a sentence that starts with the field's path.
pub fn read<T: DeserializeOwned>(
    schema: &Value,
    path: &str,
    value: &Value,
) -> Result<T, Vec<String>> {
    let mut value = value.clone();
    let mut faults = Vec::new();
    check_fields(schema, path, &mut value, &mut faults);
    match serde_path_to_error::deserialize(value) {
        Ok(parsed) if faults.is_empty() => return Ok(parsed),
        Ok(_) => {}
        Err(error) if error.path().iter().len() == 0 => {
            faults.push(format!("{path}: {}", error.inner()))
        }
        Err(error) => faults.push(format!("{path}.{}: {}", error.path(), error.inner())),
    }
    Err(faults)
}

/// Removes null fields, and adds a fault for each field that the schema does not name.
fn check_fields(schema: &Value, path: &str, value: &mut Value, faults: &mut Vec<String>) {
    match (value, schema["properties"].as_object()) {
        (Value::Array(items), _) => {
            for (index, item) in items.iter_mut().enumerate() {
                check_fields(&schema["items"], &format!("{path}[{index}]"), item, faults);
            }
        }
        (Value::Object(fields), Some(known)) => {
            fields.retain(|_, field| !field.is_null());
            for (name, field) in fields {
                match known.get(name) {
                    Some(schema) => check_fields(schema, &format!("{path}.{name}"), field, faults),
                    None => faults.push(format!(
                        "{path}.{name} is not a field that Tandem knows; fix or remove it"
                    )),
                }
            }
        }
        _ => {}
    }
}

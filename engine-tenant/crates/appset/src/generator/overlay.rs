//! Merges a generator's own template into the set's.

use serde_json::{Map, Value, json};

/// Overrides `base` with the fields of `overrides`. As in Argo CD, an empty string or list
/// overrides nothing, and a `valuesObject` replaces the other as a whole.
pub fn overlay(base: &mut Value, overrides: &Value) {
    match (base, overrides) {
        (_, Value::Null) => {}
        (Value::Object(fields), Value::Object(overrides)) => {
            for (key, value) in overrides {
                if !is_empty(value) {
                    overlay_field(key, fields.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (base, overrides) => *base = overrides.clone(),
    }
}

fn overlay_field(key: &str, field: &mut Value, value: &Value) {
    match (key, &mut *field, value) {
        ("valuesObject", ..) | ("labels" | "annotations", Value::Null, _) => *field = value.clone(),
        ("labels" | "annotations", Value::Object(present), Value::Object(added)) => {
            add_entries(present, added);
        }
        _ => overlay(field, value),
    }
}

/// An empty label or annotation is added, but replaces none.
fn add_entries(present: &mut Map<String, Value>, added: &Map<String, Value>) {
    for (name, text) in added {
        if !is_empty(text) || !present.contains_key(name) {
            present.insert(name.clone(), text.clone());
        }
    }
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || value == "" || *value == json!([])
}

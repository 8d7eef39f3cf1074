//! Flattens nested parameters into dotted names, for the plain style and for selectors.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{Parameters, budget, functions};

/// Every scalar as Go prints it, under its keys and indexes joined by dots.
pub fn flatten(parameters: &Parameters) -> BTreeMap<String, String> {
    let mut flat = BTreeMap::new();
    let mut pending: Vec<_> = parameters
        .iter()
        .map(|(key, value)| (key.clone(), value))
        .collect();
    while let Some((path, value)) = pending.pop() {
        let text = match value {
            Value::Object(fields) => {
                for (key, field) in fields {
                    pending.push((format!("{path}.{key}"), field));
                }
                continue;
            }
            Value::Array(items) => {
                for (index, item) in items.iter().enumerate() {
                    pending.push((format!("{path}.{index}"), item));
                }
                continue;
            }
            Value::String(text) => text.clone(),
            Value::Null => "<nil>".into(),
            Value::Number(number) => functions::show_float(number.as_f64().unwrap_or_default()),
            Value::Bool(truth) => truth.to_string(),
        };
        flat.insert(path, text);
    }
    flat
}

/// [`flatten`], as the parameters of a plain template.
pub fn flat_parameters(parameters: &Parameters) -> Parameters {
    flatten(parameters)
        .into_iter()
        .map(|(key, text)| (key, text.into()))
        .collect()
}

/// Whether [`flatten`]'s result would be small enough to hold. It repeats a key for everything
/// below that key.
pub fn can_flatten(parameters: &Parameters) -> bool {
    budget::estimated_bytes(parameters, budget::Layout::Flat) <= budget::ELEMENT_BYTES
}

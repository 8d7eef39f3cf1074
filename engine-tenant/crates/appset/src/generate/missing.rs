//! Finds what Go prints for a missing value, before it is deployed or used to look for elements.

use serde_json::Value;

/// What an action prints and what functions print, also after `toJson`, `html` or `urlquery`.
const TRACES: [&str; 6] = [
    "<no value>",
    "<nil>",
    r"\u003cno value\u003e",
    r"\u003cnil\u003e",
    "&lt;no value&gt;",
    "%3Cno+value%3E",
];

/// Refuses a filled template that holds a trace of a missing value. A string that is just as its
/// author wrote it, in `written`, is text like any other.
pub fn check(field: &str, filled: &Value, written: &Value) -> Result<(), String> {
    let check_text = |field: &str, text: &str| match TRACES
        .iter()
        .find(|trace| text.contains(*trace))
    {
        Some(trace) if !holds(written, text) => Err(format!(
            "{field}: it holds {trace}, since a parameter is missing or null; add the parameter, \
             or use `default`"
        )),
        _ => Ok(()),
    };
    match filled {
        Value::String(text) => check_text(field, text),
        Value::Array(items) => items
            .iter()
            .enumerate()
            .try_for_each(|(index, item)| check(&format!("{field}[{index}]"), item, written)),
        Value::Object(fields) => fields.iter().try_for_each(|(key, value)| {
            let field = format!("{field}.{key}");
            check_text(&field, key)?;
            check(&field, value, written)
        }),
        _ => Ok(()),
    }
}

fn holds(template: &Value, text: &str) -> bool {
    match template {
        Value::Array(items) => items.iter().any(|item| holds(item, text)),
        Value::Object(fields) => fields
            .iter()
            .any(|(key, value)| key == text || holds(value, text)),
        scalar => scalar == text,
    }
}

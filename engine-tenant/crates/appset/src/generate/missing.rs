//! Finds what Go prints for a missing value, before it is deployed or used to look for elements.

use serde_json::Value;

/// What an action prints and what functions print, also after `toJson`, `html` or `urlquery`.
const PLACEHOLDERS: [&str; 6] = [
    "<no value>",
    "<nil>",
    r"\u003cno value\u003e",
    r"\u003cnil\u003e",
    "&lt;no value&gt;",
    "%3Cno+value%3E",
];

/// A field holds what Go prints for a missing value.
#[derive(Debug, thiserror::Error)]
#[error(
    "{field}: it holds {placeholder}, since a parameter is missing or null; add the parameter, or \
     use `default`"
)]
pub struct Error {
    field: String,
    placeholder: &'static str,
}

/// Refuses a filled template that holds the placeholder of a missing value. A string that is just
/// as its author wrote it, in `written`, is text like any other.
pub fn check(field: &str, filled: &Value, written: &Value) -> Result<(), Error> {
    match filled {
        Value::String(text) => check_text(field, text, written)?,
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                check(&format!("{field}[{index}]"), item, written)?;
            }
        }
        Value::Object(fields) => {
            for (key, value) in fields {
                let field = format!("{field}.{key}");
                check_text(&field, key, written)?;
                check(&field, value, written)?;
            }
        }
        _ => {}
    }
    Ok(())
}

fn check_text(field: &str, text: &str, written: &Value) -> Result<(), Error> {
    match PLACEHOLDERS
        .into_iter()
        .find(|placeholder| text.contains(placeholder))
    {
        Some(placeholder) if !has_string(written, text) => Err(Error {
            field: field.into(),
            placeholder,
        }),
        _ => Ok(()),
    }
}

/// Whether `text` is a key or a string anywhere in `template`.
fn has_string(template: &Value, text: &str) -> bool {
    match template {
        Value::Array(items) => items.iter().any(|item| has_string(item, text)),
        Value::Object(fields) => fields
            .iter()
            .any(|(key, value)| key == text || has_string(value, text)),
        scalar => scalar == text,
    }
}

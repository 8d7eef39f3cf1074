//! Keeps credentials out of every output: statuses, Events, logs, notifications, the API, pages and
//! commands.
//!
//! A credential is found by a pattern, such as the login in a URL, or by its known value. Patterns
//! are the same for everybody. A value is only hidden from outputs where doing so cannot be abused
//! to corrupt the output or to test a guess: see [`known`].
//!
//! What is applied or compared is never redacted. A status is, and [`restore`] puts the credentials
//! back into the copies of a spec that it contains.

pub mod known;

mod markup;
mod pattern;
mod restore;
#[cfg(test)]
mod tests;
mod url;
mod values;

use std::{borrow::Cow, ops::Range, sync::Arc};

use serde_json::Value;

pub use self::{restore::restore, url::address, values::Values};
use crate::text::HIDDEN;

/// Where a credential is in a text, in bytes.
type Span = Range<usize>;

/// The fields of a status that only people read.
const MESSAGES: [&str; 2] = ["message", "errorMessage"];

/// Hides credentials by pattern, and by the values that it has been given. The default knows no
/// values.
#[derive(Clone, Default)]
pub struct Redactor {
    values: Vec<Arc<Values>>,
}

impl Redactor {
    /// Hides these values too.
    #[must_use]
    pub fn with(mut self, values: impl Into<Arc<Values>>) -> Self {
        self.values.push(values.into());
        self
    }

    /// Redacts plain text.
    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.field("", text)
    }

    /// Redacts every string in a value that is only for display.
    pub fn value(&self, value: &mut Value) {
        change_strings(value, "", &|field, text| self.string(field, text, 0));
    }

    /// Redacts a status before it is stored. Only its messages are searched for known values, so
    /// that no choice of password can change a phase, a name or a revision.
    pub fn status(&self, status: &mut Value) {
        change_strings(status, "", &|field, text| {
            if MESSAGES.contains(&field) {
                self.field(field, text)
            } else {
                Self::default().field(field, text)
            }
        });
    }

    /// Redacts the text of a field, whose name may show that it is a URL or a header.
    fn field<'t>(&self, name: &str, text: &'t str) -> Cow<'t, str> {
        let mut spans = pattern::find(name, text);
        for values in &self.values {
            spans.extend(values.find(text));
        }
        hide(text, spans)
    }
}

/// Calls `change` on each string, with the name of the field or list that holds it.
fn change_strings(
    value: &mut Value,
    field: &str,
    change: &impl for<'t> Fn(&str, &'t str) -> Cow<'t, str>,
) {
    match value {
        Value::String(text) => {
            if let Cow::Owned(changed) = change(field, text) {
                *text = changed;
            }
        }
        Value::Array(items) => {
            for item in items {
                change_strings(item, field, change);
            }
        }
        Value::Object(fields) => {
            for (name, value) in fields {
                change_strings(value, name, change);
            }
        }
        _ => {}
    }
}

/// Sorts the spans, and merges those that overlap or touch.
fn merged(mut spans: Vec<Span>) -> Vec<Span> {
    spans.retain(|span| !span.is_empty());
    spans.sort_by_key(|span| span.start);
    let mut merged: Vec<Span> = Vec::new();
    for span in spans {
        match merged.last_mut() {
            Some(last) if span.start <= last.end => last.end = last.end.max(span.end),
            _ => merged.push(span),
        }
    }
    merged
}

fn hide(text: &str, spans: Vec<Span>) -> Cow<'_, str> {
    replace(text, merged(spans).into_iter().map(|span| (span, HIDDEN)))
}

/// Replaces each span with its new text. The spans must be sorted, and must not overlap.
fn replace(text: &str, changes: impl IntoIterator<Item = (Span, impl AsRef<str>)>) -> Cow<'_, str> {
    let mut result = String::new();
    let mut done = 0;
    for (span, new) in changes {
        result.push_str(&text[done..span.start]);
        result.push_str(new.as_ref());
        done = span.end;
    }
    if done == 0 {
        text.into()
    } else {
        (result + &text[done..]).into()
    }
}

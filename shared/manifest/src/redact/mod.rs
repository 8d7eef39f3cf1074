//! Keeps credentials out of every output: statuses, Events, logs, notifications, the API, pages and
//! commands.
//!
//! A credential is found by its shape, such as a URL's login, or by its value. Shapes are the same
//! for everybody. A value is hidden only from outputs that its owner could not garble or guess at
//! with it: see [`known`].
//!
//! What is applied or compared is never redacted. A status is, and [`restore`] mends its copies of
//! a spec.

pub mod known;

mod markup;
mod restore;
mod shape;
#[cfg(test)]
mod tests;
mod url;
mod values;

use std::{borrow::Cow, ops::Range, sync::Arc};

use serde_json::Value;

pub use self::{restore::restore, url::address, values::Values};
use crate::mask::HIDDEN;

/// Where a credential is in a text, in bytes.
type Span = Range<usize>;

/// The fields of a status that only people read.
const MESSAGES: [&str; 2] = ["message", "errorMessage"];

/// Hides credentials by shape, and by the values that it has been given. The default knows no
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

    /// Plain text.
    pub fn text<'t>(&self, text: &'t str) -> Cow<'t, str> {
        self.field("", text)
    }

    /// Every string in a value that is only to be shown.
    pub fn value(&self, value: &mut Value) {
        change_strings(value, "", &|field, text| self.string(field, text, 0));
    }

    /// A status that is to be stored. Only its messages are searched for values, so that no choice
    /// of a password can change a phase, a name or a revision.
    pub fn status(&self, status: &mut Value) {
        change_strings(status, "", &|field, text| {
            if MESSAGES.contains(&field) {
                self.field(field, text)
            } else {
                Self::default().field(field, text)
            }
        });
    }

    /// The text of a field, whose name may tell that it is an address or a header.
    fn field<'t>(&self, name: &str, text: &'t str) -> Cow<'t, str> {
        let mut spans = shape::find(name, text);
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
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| change_strings(item, field, change)),
        Value::Object(fields) => fields
            .iter_mut()
            .for_each(|(name, value)| change_strings(value, name, change)),
        _ => {}
    }
}

/// In order, and with those that touch made one.
fn merged(mut spans: Vec<Span>) -> Vec<Span> {
    spans.retain(|span| !span.is_empty());
    spans.sort_by_key(|span| span.start);
    spans.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    spans
}

fn hide(text: &str, spans: Vec<Span>) -> Cow<'_, str> {
    replace(text, merged(spans).into_iter().map(|span| (span, HIDDEN)))
}

/// The spans are in order, and do not overlap.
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

//! Redacts the texts inside JSON and HTML, and leaves every other byte as it is.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Redactor, Span, replace};

/// The API gives a manifest as a string of JSON, in which an annotation may be JSON again.
const DEEPEST: usize = 4;
/// `&` is last, as it must be when they are read.
const ENTITIES: [(&str, &str); 4] = [
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("&quot;", "\""),
    ("&amp;", "&"),
];

impl Redactor {
    /// JSON, which stays valid.
    pub fn json<'t>(&self, json: &'t str) -> Cow<'t, str> {
        self.json_at(json, 0)
    }

    /// HTML in which every text and attribute is escaped. The tags stay as they are.
    pub fn html<'t>(&self, html: &'t str) -> Cow<'t, str> {
        let mut changes = Vec::new();
        let mut start = 0;
        for escaped in html.split(['<', '>', '"']) {
            let mut text = Cow::from(escaped);
            if escaped.contains('&') {
                text = ENTITIES.iter().fold(text, |text, (entity, plain)| {
                    text.replace(entity, plain).into()
                });
            }
            if let Cow::Owned(shown) = self.text(&text) {
                let shown = ENTITIES
                    .iter()
                    .rev()
                    .fold(shown, |text, (entity, plain)| text.replace(plain, entity));
                changes.push((start..start + escaped.len(), shown));
            }
            start += escaped.len() + 1;
        }
        replace(html, changes)
    }

    /// The string of a field, which may itself be JSON.
    pub(super) fn string<'t>(&self, field: &str, text: &'t str, depth: usize) -> Cow<'t, str> {
        let is_json =
            || text.starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok();
        if depth < DEEPEST && is_json() {
            self.json_at(text, depth + 1)
        } else {
            self.field(field, text)
        }
    }

    fn json_at<'t>(&self, json: &'t str, depth: usize) -> Cow<'t, str> {
        let mut changes = Vec::new();
        let mut field = "";
        let mut done = 0;
        while let Some(literal) = next_literal(json, done) {
            let written = &json[literal.start + 1..literal.end - 1];
            let unescaped = written
                .contains('\\')
                .then(|| serde_json::from_str::<String>(&json[literal.clone()]).ok());
            let text = unescaped.flatten().map_or(Cow::from(written), Cow::from);
            let is_key = json[literal.end..].trim_start().starts_with(':');
            if let Cow::Owned(shown) = self.string(if is_key { "" } else { field }, &text, depth) {
                changes.push((literal.clone(), Value::from(shown).to_string()));
            }
            if is_key {
                field = written;
            }
            done = literal.end;
        }
        replace(json, changes)
    }
}

/// The next string, with its quotes.
fn next_literal(json: &str, from: usize) -> Option<Span> {
    let start = from + json[from..].find('"')?;
    let mut at = start + 1;
    loop {
        match json.as_bytes().get(at)? {
            b'"' => return Some(start..at + 1),
            b'\\' => at += 2,
            _ => at += 1,
        }
    }
}

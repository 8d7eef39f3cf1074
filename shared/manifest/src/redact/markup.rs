//! Redacts the texts inside JSON and HTML, and leaves every other byte as it is.

use std::borrow::Cow;

use serde::de::IgnoredAny;
use serde_json::Value;

use super::{Redactor, Span, replace};

/// The API gives a manifest as a string of JSON, in which an annotation may be JSON again.
const MAX_JSON_DEPTH: usize = 4;
/// `&amp;` must be unescaped last and escaped first.
const ENTITIES: [(&str, &str); 4] = [
    ("&lt;", "<"),
    ("&gt;", ">"),
    ("&quot;", "\""),
    ("&amp;", "&"),
];

impl Redactor {
    /// Redacts JSON, which stays valid.
    pub fn json<'t>(&self, json: &'t str) -> Cow<'t, str> {
        self.json_at(json, 0)
    }

    /// Redacts HTML in which every text and attribute is escaped. The tags are left unchanged.
    pub fn html<'t>(&self, html: &'t str) -> Cow<'t, str> {
        let mut changes = Vec::new();
        let mut start = 0;
        for escaped in html.split(['<', '>', '"']) {
            let mut text = Cow::from(escaped);
            if escaped.contains('&') {
                for (entity, plain) in ENTITIES {
                    text = text.replace(entity, plain).into();
                }
            }
            if let Cow::Owned(mut redacted) = self.text(&text) {
                for (entity, plain) in ENTITIES.iter().rev() {
                    redacted = redacted.replace(plain, entity);
                }
                changes.push((start..start + escaped.len(), redacted));
            }
            start += escaped.len() + 1;
        }
        replace(html, changes)
    }

    /// Redacts the string value of a field, which may itself be JSON.
    pub(super) fn string<'t>(&self, field: &str, text: &'t str, depth: usize) -> Cow<'t, str> {
        let is_json =
            || text.starts_with(['{', '[']) && serde_json::from_str::<IgnoredAny>(text).is_ok();
        if depth < MAX_JSON_DEPTH && is_json() {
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
            let mut text = Cow::from(written);
            if written.contains('\\')
                && let Ok(unescaped) = serde_json::from_str::<String>(&json[literal.clone()])
            {
                text = unescaped.into();
            }
            let is_key = json[literal.end..].trim_start().starts_with(':');
            let enclosing_field = if is_key { "" } else { field };
            if let Cow::Owned(redacted) = self.string(enclosing_field, &text, depth) {
                changes.push((literal.clone(), Value::from(redacted).to_string()));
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

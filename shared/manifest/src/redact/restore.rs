//! Puts a spec's credentials back into a redacted copy of it, or of an earlier version of it.
//!
//! A URL gets the credential of the same URL, and anything else gets the credential at the same
//! location. So a credential is never sent anywhere that the spec does not send it.

use std::collections::HashMap;

use serde_json::Value;

use super::{hide, merged, pattern, replace, url::ends_url};
use crate::{Digest, text::HIDDEN};

/// The fields that distinguish one source or parameter from another.
const NAMES: [&str; 3] = ["name", "chart", "path"];
/// A string with more credentials is not restored, because each needs a scan of the string.
const MAX_CREDENTIALS_PER_STRING: usize = 256;

/// Restores each credential that `original` has, and returns the names of the fields that are still
/// redacted. A repository login that `original` no longer has is removed, because a Secret may have
/// replaced it.
pub fn restore(copy: &mut Value, original: &Value) -> Vec<String> {
    let mut needed = HashMap::<Digest, usize>::new();
    visit(copy, Location::default(), &mut |location, text| {
        for key in keys(location, text) {
            *needed.entry(key).or_default() += 1;
        }
    });
    if needed.is_empty() {
        return Vec::new();
    }
    let mut restorer = Restorer {
        available: credentials(original),
        needed,
        used: HashMap::new(),
        still_redacted: Vec::new(),
    };
    visit(copy, Location::default(), &mut |location, text| {
        *text = restorer.restore_string(location, text);
    });
    restorer.still_redacted.dedup();
    restorer.still_redacted
}

/// The state of one [`restore`]. Each map is indexed by the digests from [`keys`].
struct Restorer {
    /// The original's credentials.
    available: HashMap<Digest, Vec<String>>,
    /// How many credentials the copy needs.
    needed: HashMap<Digest, usize>,
    /// How many of those have been handled so far.
    used: HashMap<Digest, usize>,
    still_redacted: Vec<String>,
}

impl Restorer {
    fn restore_string(&mut self, location: Location, text: &str) -> String {
        let Location { field, name, .. } = location;
        let keys = keys(location, text);
        let mut changes = Vec::new();
        for (index, (start, _)) in text.match_indices(HIDDEN).enumerate() {
            let end = start + HIDDEN.len();
            match keys.get(index).and_then(|key| self.take(key)) {
                Some(credential) => changes.push((start..end, credential)),
                None if is_address(field) && text[end..].starts_with('@') => {
                    changes.push((start..end + 1, String::new()));
                }
                None if name.is_empty() => self.still_redacted.push(field.to_owned()),
                None => self.still_redacted.push(format!("{field} of {name}")),
            }
        }
        replace(text, changes).into_owned()
    }

    /// The next credential for a key. If the copy needs as many as the original has, they are
    /// paired in order. Otherwise the match is only unambiguous if they are all the same.
    fn take(&mut self, key: &Digest) -> Option<String> {
        let available = self.available.get(key)?;
        let used = self.used.entry(*key).or_default();
        let index = *used;
        *used += 1;
        if available.len() == self.needed[key] {
            return available.get(index).cloned();
        }
        let first = available.first()?;
        if available.iter().all(|other| other == first) {
            Some(first.clone())
        } else {
            None
        }
    }
}

/// The original's credentials by key, in the order in which they appear. Text that already looks
/// redacted is restored as itself.
fn credentials(original: &Value) -> HashMap<Digest, Vec<String>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    let mut collect = |location: Location, text: &mut String| {
        let mut spans = pattern::find(location.field, text);
        spans.extend(
            text.match_indices(HIDDEN)
                .map(|(at, _)| at..at + HIDDEN.len()),
        );
        let spans = merged(spans);
        let keys = keys(location, &hide(text, spans.clone()));
        for (key, span) in keys.into_iter().zip(spans) {
            all.entry(key).or_default().push(text[span].to_owned());
        }
    };
    visit(&mut original.clone(), Location::default(), &mut collect);
    all
}

fn is_address(field: &str) -> bool {
    pattern::ADDRESSES.contains(&field) || field == "valueFiles"
}

/// For each placeholder in a redacted string, a digest of what its credential is for.
fn keys(location: Location, text: &str) -> Vec<Digest> {
    let Location { path, field, .. } = location;
    let key = |(at, _)| {
        let (before, after) = text.split_at(at);
        let start = before.rsplit(ends_url).next().unwrap_or_default();
        let end = after.split(ends_url).next().unwrap_or_default();
        if is_address(field) {
            Digest::of(&(field, before, after))
        } else if start.contains("://") || end[HIDDEN.len()..].starts_with('@') {
            Digest::of(&(field, start, end))
        } else {
            Digest::of(&(path, outline(before)))
        }
    };
    text.match_indices(HIDDEN)
        .take(MAX_CREDENTIALS_PER_STRING)
        .map(key)
        .collect()
}

/// The last line of some YAML, and the lines that it is indented under.
fn outline(text: &str) -> Vec<&str> {
    let mut lines = Vec::new();
    let mut depth = usize::MAX;
    for line in text.rsplit('\n') {
        let indent = line.len() - line.trim_start().len();
        if lines.is_empty() || (indent < depth && indent < line.len()) {
            lines.push(line);
            depth = indent;
        }
    }
    lines
}

/// Where a string is.
#[derive(Clone, Copy, Default)]
struct Location<'a> {
    /// The path from the top of the spec. It is the same for `source` and for an item of `sources`.
    path: &'a str,
    field: &'a str,
    /// The `name` beside the field, such as a parameter's.
    name: &'a str,
}

/// Calls `each` with every string and its location.
fn visit(value: &mut Value, location: Location, each: &mut impl FnMut(Location, &mut String)) {
    let names = NAMES.map(|name| value[name].as_str().unwrap_or_default().to_owned());
    match value {
        Value::String(text) => each(location, text),
        Value::Array(items) => {
            for item in items {
                visit(item, location, each);
            }
        }
        Value::Object(fields) => {
            for (field, value) in fields {
                let step = if field == "sources" { "source" } else { field };
                let path = format!("{}{}/{step}", location.path, names.join(" "));
                let location = Location {
                    path: &path,
                    field,
                    name: &names[0],
                };
                visit(value, location, each);
            }
        }
        _ => {}
    }
}

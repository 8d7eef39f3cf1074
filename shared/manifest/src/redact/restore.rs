//! Puts a spec's credentials back into a redacted copy of it, or of an earlier version of it.
//!
//! A URL gets the credential of the same URL, and anything else that of the same place. So a
//! credential never goes anywhere that the spec does not send it.

use std::collections::HashMap;

use serde_json::Value;

use super::{hide, merged, replace, shape, url::ends_url};
use crate::{Digest, mask::HIDDEN};

/// The fields that tell one source or parameter from the next.
const NAMES: [&str; 3] = ["name", "chart", "path"];
/// A text with more credentials is not restored, as each takes a pass over it.
const MOST_IN_A_TEXT: usize = 256;

/// Restores what `original` has a credential for, and gives the names of the fields that are still
/// redacted. A repository's login that is no longer written there is dropped, since a Secret may
/// have taken its place.
pub fn restore(copy: &mut Value, original: &Value) -> Vec<String> {
    let mut wanted = HashMap::<Digest, usize>::new();
    visit(
        copy,
        Place::default(),
        &mut |Place { path, field, .. }, text| {
            keys(path, field, text)
                .into_iter()
                .for_each(|key| *wanted.entry(key).or_default() += 1);
        },
    );
    if wanted.is_empty() {
        return Vec::new();
    }
    let offered = credentials(original);
    let (mut taken, mut lost) = (HashMap::<Digest, usize>::new(), Vec::new());
    visit(
        copy,
        Place::default(),
        &mut |Place { path, field, owner }, text| {
            let mut changes = Vec::new();
            let keys = keys(path, field, text);
            for (index, (at, _)) in text.match_indices(HIDDEN).enumerate() {
                let end = at + HIDDEN.len();
                let credential = keys.get(index).and_then(|key| {
                    let all = offered.get(key)?;
                    let turn = taken.entry(*key).or_default();
                    *turn += 1;
                    if all.len() == wanted[key] {
                        return all.get(*turn - 1);
                    }
                    all.first()
                        .filter(|first| all.iter().all(|other| other == *first))
                });
                match credential {
                    Some(credential) => changes.push((at..end, credential.as_str())),
                    None if is_address(field) && text[end..].starts_with('@') => {
                        changes.push((at..end + 1, ""))
                    }
                    None if owner.is_empty() => lost.push(field.to_owned()),
                    None => lost.push(format!("{field} of {owner}")),
                }
            }
            *text = replace(text, changes).into_owned();
        },
    );
    lost.dedup();
    lost
}

/// By key, each in the order of the text. What looks redacted already stands for itself.
fn credentials(original: &Value) -> HashMap<Digest, Vec<String>> {
    let mut all = HashMap::<_, Vec<_>>::new();
    visit(
        &mut original.clone(),
        Place::default(),
        &mut |Place { path, field, .. }, text| {
            let mut spans = shape::find(field, text);
            spans.extend(
                text.match_indices(HIDDEN)
                    .map(|(at, _)| at..at + HIDDEN.len()),
            );
            let spans = merged(spans);
            for (key, span) in keys(path, field, &hide(text, spans.clone()))
                .into_iter()
                .zip(spans)
            {
                all.entry(key).or_default().push(text[span].to_owned());
            }
        },
    );
    all
}

fn is_address(field: &str) -> bool {
    shape::ADDRESSES.contains(&field) || field == "valueFiles"
}

/// What each credential in a redacted text is for.
fn keys(place: &str, field: &str, text: &str) -> Vec<Digest> {
    let key = |(at, _)| {
        let (before, after) = text.split_at(at);
        let start = before.rsplit(ends_url).next().unwrap_or_default();
        let end = after.split(ends_url).next().unwrap_or_default();
        if is_address(field) {
            Digest::of(&(field, before, after))
        } else if start.contains("://") || end[HIDDEN.len()..].starts_with('@') {
            Digest::of(&(field, start, end))
        } else {
            Digest::of(&(place, outline(before)))
        }
    };
    text.match_indices(HIDDEN)
        .take(MOST_IN_A_TEXT)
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
struct Place<'a> {
    /// From the top. One source has the same as one of several.
    path: &'a str,
    field: &'a str,
    /// The `name` beside the field, such as a parameter's.
    owner: &'a str,
}

/// Calls `each` with every string and its place.
fn visit(value: &mut Value, place: Place, each: &mut impl FnMut(Place, &mut String)) {
    let names = NAMES.map(|name| value[name].as_str().unwrap_or_default().to_owned());
    match value {
        Value::String(text) => each(place, text),
        Value::Array(items) => items.iter_mut().for_each(|item| visit(item, place, each)),
        Value::Object(fields) => {
            for (field, value) in fields {
                let step = if field == "sources" { "source" } else { field };
                let path = format!("{}{}/{step}", place.path, names.join(" "));
                visit(
                    value,
                    Place {
                        path: &path,
                        field,
                        owner: &names[0],
                    },
                    each,
                );
            }
        }
        _ => {}
    }
}

//! Values that are known to be secret, in each of the spellings in which a program may repeat them.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine as _, prelude::BASE64_STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use super::{Span, hide, known::is_unguessable, shape};

/// Hiding anything shorter would garble the text, and give the value away by doing so.
const SHORTEST: usize = 4;
/// A shorter value turns up inside other words by chance.
const SHORTEST_PART: usize = 8;
const ESCAPED_IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
const ESCAPED_IN_LOGIN: &AsciiSet = &ESCAPED_IN_QUERY
    .remove(b'!')
    .remove(b'$')
    .remove(b'&')
    .remove(b'\'')
    .remove(b'(')
    .remove(b')')
    .remove(b'*')
    .remove(b'+')
    .remove(b',');

/// Some values to hide. It has no `Debug`.
#[derive(Default)]
pub struct Values {
    /// By their first bytes, so that a search takes no longer for more values.
    spellings: BTreeMap<u32, Vec<(String, Fit)>>,
    shortest: usize,
}

/// Where a spelling counts, and how much is hidden then.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fit {
    /// Only as a whole word.
    Word,
    Anywhere,
    /// Anywhere, and all the base64 around it goes too.
    Encoded,
}

impl<S: AsRef<str>> FromIterator<S> for Values {
    fn from_iter<I: IntoIterator<Item = S>>(values: I) -> Self {
        let mut all = Self {
            shortest: usize::MAX,
            ..Self::default()
        };
        for spelling in values
            .into_iter()
            .flat_map(|value| spellings(value.as_ref()))
        {
            let Some(start) = first_bytes(spelling.0.as_bytes()) else {
                continue;
            };
            all.shortest = all.shortest.min(spelling.0.len());
            all.spellings.entry(start).or_default().push(spelling);
        }
        for alike in all.spellings.values_mut() {
            alike.sort_by(|a, b| a.0.cmp(&b.0));
            alike.dedup();
        }
        all
    }
}

impl Values {
    /// The credentials that can be told by their shape in a spec, so that they are hidden where
    /// they stand alone too.
    pub fn in_spec(spec: &Value) -> Self {
        let mut found = Vec::new();
        credentials("", spec, &mut found);
        found
            .iter()
            .filter(|value| value.len() >= SHORTEST_PART)
            .collect()
    }

    /// A text without these values. Credentials are not looked for by shape.
    pub fn hide<'t>(&self, text: &'t str) -> Cow<'t, str> {
        hide(text, self.find(text))
    }

    /// The same, but for the places that `stays`.
    pub fn hide_except<'t>(&self, text: &'t str, stays: impl Fn(&Span) -> bool) -> Cow<'t, str> {
        hide(
            text,
            self.find(text)
                .into_iter()
                .filter(|span| !stays(span))
                .collect(),
        )
    }

    /// Where these values are in a text, in bytes.
    pub fn find(&self, text: &str) -> Vec<Span> {
        let bytes = text.as_bytes();
        let mut spans = Vec::<Span>::new();
        if self.spellings.is_empty() || text.len() < self.shortest {
            return spans;
        }
        let is_letter = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_alphanumeric);
        let is_base64 = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte);
        for start in 0..=text.len() - self.shortest {
            let Some(alike) = first_bytes(&bytes[start..]).and_then(|key| self.spellings.get(&key))
            else {
                continue;
            };
            for (spelling, fit) in alike {
                let end = start + spelling.len();
                if spans.last().is_some_and(|last| end <= last.end)
                    || !bytes[start..].starts_with(spelling.as_bytes())
                {
                    continue;
                }
                match fit {
                    Fit::Word if is_letter(start.wrapping_sub(1)) || is_letter(end) => {}
                    Fit::Word | Fit::Anywhere => spans.push(start..end),
                    Fit::Encoded => {
                        let before = bytes[..start].iter().rev().take_while(is_base64).count();
                        let end = end + bytes[end..].iter().take_while(is_base64).count();
                        let padding = bytes[end..]
                            .iter()
                            .take(2)
                            .take_while(|byte| **byte == b'=')
                            .count();
                        spans.push(start - before..end + padding);
                    }
                }
            }
        }
        spans
    }
}

fn first_bytes(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

fn spellings(written: &str) -> Vec<(String, Fit)> {
    let value = written.trim();
    if value.len() < SHORTEST
        || matches!(value, "true" | "false" | "null")
        || value.bytes().all(|byte| byte == b'*')
    {
        return Vec::new();
    }
    let is_word =
        value.len() < SHORTEST_PART || value.bytes().all(|byte| byte.is_ascii_lowercase());
    let fit = if is_word { Fit::Word } else { Fit::Anywhere };
    let quoted = Value::from(value).to_string();
    let in_query = utf8_percent_encode(value, ESCAPED_IN_QUERY).to_string();
    let mut all = vec![
        (value.into(), fit),
        (quoted[1..quoted.len() - 1].into(), fit),
        (in_query.clone(), fit),
        (in_query.replace("%20", "+"), fit),
        (
            utf8_percent_encode(value, ESCAPED_IN_LOGIN).to_string(),
            fit,
        ),
    ];
    if value.len() < SHORTEST_PART {
        all.push((BASE64_STANDARD_NO_PAD.encode(written), Fit::Word));
    } else {
        // In a longer text, such as `user:password`, it may start at any of a group's three bytes.
        for skipped in 0..3 {
            let rest = &value.as_bytes()[skipped..];
            let groups = BASE64_STANDARD_NO_PAD.encode(&rest[..rest.len() / 3 * 3]);
            all.push((groups.replace('+', "-").replace('/', "_"), Fit::Encoded));
            all.push((groups, Fit::Encoded));
        }
    }
    all.dedup();
    all
}

/// Adds what has a credential's shape. A login gives its password, and its user only if that may be
/// a token.
pub(super) fn credentials(field: &str, value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => {
            for span in shape::find(field, text) {
                let whole = &text[span.clone()];
                let (user, password) =
                    match text[span.end..].starts_with('@') && !text[..span.start].ends_with(':') {
                        true => whole.split_once(':').unwrap_or((whole, "")),
                        false => ("", whole),
                    };
                for secret in [password]
                    .into_iter()
                    .chain(is_unguessable(user).then_some(user))
                {
                    found.extend([
                        secret.into(),
                        percent_decode_str(secret).decode_utf8_lossy().into(),
                    ]);
                }
            }
        }
        Value::Array(items) => items
            .iter()
            .for_each(|item| credentials(field, item, found)),
        Value::Object(fields) => fields
            .iter()
            .for_each(|(name, value)| credentials(name, value, found)),
        _ => {}
    }
}

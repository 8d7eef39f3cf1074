//! Values that are known to be secret, in each encoding in which a program may repeat them.

use std::{borrow::Cow, collections::BTreeMap};

use base64::{Engine as _, prelude::BASE64_STANDARD_NO_PAD};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

use super::{Span, hide, known::is_unguessable, pattern};

/// Hiding a shorter value would corrupt the text, and reveal the value by doing so.
const MIN_BYTES: usize = 4;
/// A shorter value appears inside other words by chance, so it is only hidden as a whole word.
const MIN_SUBSTRING_BYTES: usize = 8;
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

/// A set of values to hide. It has no `Debug`, so that it cannot be logged.
#[derive(Default)]
pub struct Values {
    /// By their first bytes, so that a search takes no longer for more values.
    encodings: BTreeMap<u32, Vec<(String, Match)>>,
    min_len: usize,
}

/// Where an encoding matches, and how much is hidden when it does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Match {
    /// Only as a whole word.
    Word,
    Anywhere,
    /// Anywhere, and all the base64 around it is hidden too.
    Base64,
}

impl<S: AsRef<str>> FromIterator<S> for Values {
    fn from_iter<I: IntoIterator<Item = S>>(values: I) -> Self {
        let mut all = Self {
            min_len: usize::MAX,
            ..Self::default()
        };
        for value in values {
            for (encoding, rule) in encodings(value.as_ref()) {
                let Some(prefix) = first_bytes(encoding.as_bytes()) else {
                    continue;
                };
                all.min_len = all.min_len.min(encoding.len());
                all.encodings
                    .entry(prefix)
                    .or_default()
                    .push((encoding, rule));
            }
        }
        for same_prefix in all.encodings.values_mut() {
            same_prefix.sort_by(|a, b| a.0.cmp(&b.0));
            same_prefix.dedup();
        }
        all
    }
}

impl Values {
    /// The credentials that patterns find in a spec, so that they are also hidden where they appear
    /// on their own.
    pub fn in_spec(spec: &Value) -> Self {
        let mut found = Vec::new();
        credentials("", spec, &mut found);
        found
            .iter()
            .filter(|value| value.len() >= MIN_SUBSTRING_BYTES)
            .collect()
    }

    /// Hides these values in a text. It does not look for credentials by pattern.
    pub fn hide<'t>(&self, text: &'t str) -> Cow<'t, str> {
        hide(text, self.find(text))
    }

    /// Like [`Values::hide`], but leaves each match for which `is_exempt` is true.
    pub fn hide_except<'t>(
        &self,
        text: &'t str,
        is_exempt: impl Fn(&Span) -> bool,
    ) -> Cow<'t, str> {
        let mut spans = self.find(text);
        spans.retain(|span| !is_exempt(span));
        hide(text, spans)
    }

    /// Where these values are in a text, in bytes.
    pub fn find(&self, text: &str) -> Vec<Span> {
        let bytes = text.as_bytes();
        let mut spans = Vec::<Span>::new();
        if self.encodings.is_empty() || text.len() < self.min_len {
            return spans;
        }
        let is_alphanumeric = |at: usize| bytes.get(at).is_some_and(u8::is_ascii_alphanumeric);

        for start in 0..=text.len() - self.min_len {
            let Some(same_prefix) =
                first_bytes(&bytes[start..]).and_then(|key| self.encodings.get(&key))
            else {
                continue;
            };
            for (encoding, rule) in same_prefix {
                let end = start + encoding.len();
                if spans.last().is_some_and(|last| end <= last.end)
                    || !bytes[start..].starts_with(encoding.as_bytes())
                {
                    continue;
                }
                match rule {
                    Match::Word
                        if is_alphanumeric(start.wrapping_sub(1)) || is_alphanumeric(end) => {}
                    Match::Word | Match::Anywhere => spans.push(start..end),
                    Match::Base64 => spans.push(surrounding_base64(bytes, start..end)),
                }
            }
        }
        spans
    }
}

/// Widens a span to the whole run of base64 that contains it, including the padding.
fn surrounding_base64(bytes: &[u8], span: Span) -> Span {
    let is_base64 = |byte: &&u8| byte.is_ascii_alphanumeric() || b"+/-_".contains(byte);
    let before = bytes[..span.start]
        .iter()
        .rev()
        .take_while(is_base64)
        .count();
    let end = span.end + bytes[span.end..].iter().take_while(is_base64).count();
    let padding = bytes[end..]
        .iter()
        .take(2)
        .take_while(|byte| **byte == b'=')
        .count();
    span.start - before..end + padding
}

fn first_bytes(bytes: &[u8]) -> Option<u32> {
    bytes.first_chunk().copied().map(u32::from_ne_bytes)
}

fn encodings(written: &str) -> Vec<(String, Match)> {
    let value = written.trim();
    if value.len() < MIN_BYTES
        || matches!(value, "true" | "false" | "null")
        || value.bytes().all(|byte| byte == b'*')
    {
        return Vec::new();
    }
    let is_word =
        value.len() < MIN_SUBSTRING_BYTES || value.bytes().all(|byte| byte.is_ascii_lowercase());
    let rule = if is_word {
        Match::Word
    } else {
        Match::Anywhere
    };
    let quoted = Value::from(value).to_string();
    let in_query = utf8_percent_encode(value, ESCAPED_IN_QUERY).to_string();
    let mut all = vec![
        (value.into(), rule),
        (quoted[1..quoted.len() - 1].into(), rule),
        (in_query.clone(), rule),
        (in_query.replace("%20", "+"), rule),
        (
            utf8_percent_encode(value, ESCAPED_IN_LOGIN).to_string(),
            rule,
        ),
    ];
    if value.len() < MIN_SUBSTRING_BYTES {
        all.push((BASE64_STANDARD_NO_PAD.encode(written), Match::Word));
    } else {
        // In a longer text, such as `user:password`, it may start at any of a group's three bytes.
        for skipped in 0..3 {
            let rest = &value.as_bytes()[skipped..];
            let groups = BASE64_STANDARD_NO_PAD.encode(&rest[..rest.len() / 3 * 3]);
            all.push((groups.replace('+', "-").replace('/', "_"), Match::Base64));
            all.push((groups, Match::Base64));
        }
    }
    all.dedup();
    all
}

/// Adds each credential that a pattern finds in a value. For a login, that is the password, and the
/// user name only if it may be a token.
pub(super) fn credentials(field: &str, value: &Value, found: &mut Vec<String>) {
    match value {
        Value::String(text) => {
            for span in pattern::find(field, text) {
                let is_whole_login =
                    text[span.end..].starts_with('@') && !text[..span.start].ends_with(':');
                let secret = &text[span];
                if !is_whole_login {
                    add_with_decoded(secret, found);
                    continue;
                }
                let (user, password) = secret.split_once(':').unwrap_or((secret, ""));
                add_with_decoded(password, found);
                if is_unguessable(user) {
                    add_with_decoded(user, found);
                }
            }
        }
        Value::Array(items) => {
            for item in items {
                credentials(field, item, found);
            }
        }
        Value::Object(fields) => {
            for (name, value) in fields {
                credentials(name, value, found);
            }
        }
        _ => {}
    }
}

/// Adds a secret both as it is written and percent-decoded.
fn add_with_decoded(secret: &str, found: &mut Vec<String>) {
    found.push(secret.into());
    found.push(percent_decode_str(secret).decode_utf8_lossy().into());
}

//! Splits a file into documents before any is parsed, as `kubectl` does. One invalid document
//! therefore hides no error in the next, and anchors end with their document.

use std::borrow::Cow;

use serde::de::IgnoredAny;

use super::Error;

/// One document's text.
pub(super) struct Chunk<'a> {
    pub text: Cow<'a, str>,
    pub lines_before: u32,
}

/// Text that opens with `{` is a stream of JSON objects, unless its first two do not parse.
pub(super) fn chunks(text: &str) -> Box<dyn Iterator<Item = Result<Chunk<'_>, Error>> + '_> {
    if text.trim_start().starts_with('{') && json(text).take(2).all(|chunk| chunk.is_ok()) {
        Box::new(json(text))
    } else {
        Box::new(yaml(text).map(Ok))
    }
}

pub(super) fn line_ends(text: &str) -> u32 {
    text.bytes().filter(|&byte| byte == b'\n').count() as u32
}

fn json(text: &str) -> impl Iterator<Item = Result<Chunk<'_>, Error>> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let mut lines_before = 0;
    std::iter::from_fn(move || {
        let start = values.byte_offset();
        if let Err(error) = values.next()? {
            return Some(Err(Error::syntax(
                error.line() as u32,
                format!("invalid JSON: {error}"),
            )));
        }
        let text = &text[start..values.byte_offset()];
        let chunk = Chunk {
            text: as_yaml(text),
            lines_before,
        };
        lines_before += line_ends(text);
        Some(Ok(chunk))
    })
}

/// Escapes the characters that a JSON string may hold and a YAML one may not.
fn as_yaml(json: &str) -> Cow<'_, str> {
    let needs_escape = |c: char| {
        matches!(
            c,
            '\u{7f}'..='\u{9f}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}'
        )
    };
    if !json.contains(needs_escape) {
        return json.into();
    }
    let mut escaped = String::new();
    for c in json.chars() {
        if needs_escape(c) {
            escaped += &format!("\\u{:04x}", c as u32);
        } else {
            escaped.push(c);
        }
    }
    escaped.into()
}

fn yaml(text: &str) -> impl Iterator<Item = Chunk<'_>> {
    let mut rest = Some(text);
    let mut lines_before = 0;
    std::iter::from_fn(move || {
        let text = rest?;
        let end = separator(text);
        rest = end.map(|end| &text[end + "---".len()..]);
        let text = &text[..end.unwrap_or(text.len())];
        let chunk = Chunk {
            text: with_line_feeds(text),
            lines_before,
        };
        lines_before += line_ends(text);
        Some(chunk)
    })
    .filter(|chunk| !chunk.text.split(['\n', '\r']).all(has_no_content))
}

/// The offset of the first line that opens a document.
fn separator(text: &str) -> Option<usize> {
    text.match_indices("---")
        .map(|(offset, _)| offset)
        .find(|&offset| {
            let starts_line = offset == 0 || text.as_bytes()[offset - 1] == b'\n';
            starts_line
                && matches!(
                    text.as_bytes().get(offset + 3),
                    None | Some(b' ' | b'\t' | b'\r' | b'\n' | b'#')
                )
        })
}

fn has_no_content(line: &str) -> bool {
    line.starts_with("%YAML ")
        || matches!(
            line.trim_start_matches([' ', '\t']).bytes().next(),
            None | Some(b'#')
        )
}

/// `kubectl` supplies a missing final line feed, and its YAML 1.1 reads U+0085 as one.
fn with_line_feeds(text: &str) -> Cow<'_, str> {
    let mut text = if text.contains('\u{85}') {
        text.replace('\u{85}', "\n").into()
    } else {
        Cow::from(text)
    };
    if !text.ends_with('\n') {
        text.to_mut().push('\n');
    }
    text
}

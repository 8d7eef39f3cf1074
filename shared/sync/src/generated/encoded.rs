//! Words in base64 of which only a part is generated, such as the `USER:PASSWORD` of basic
//! authentication.
//!
//! Such a word is decoded in place, between two control characters. Its parts are then kept like
//! those of any other text.

use std::ops::Range;

use base64::{Engine as _, prelude::BASE64_STANDARD};

use super::text::Pair;

const OPEN: char = '\u{2}';
const CLOSE: char = '\u{3}';
/// A shorter random word may decode to text by chance.
const MIN_LENGTH: usize = 12;
const MAX_WORDS: usize = 64;

struct Word {
    range: Range<usize>,
    decoded: String,
}

/// Both renders with those words decoded in which they differ, if there are any.
pub(super) fn decode_differing(texts: &Pair) -> Option<Pair> {
    if texts.first.contains([OPEN, CLOSE]) {
        return None;
    }
    let only_in = |text: &str, other: &str| {
        let mut words = words(text);
        words.retain(|word| !other.contains(&text[word.range.clone()]));
        words
    };
    let mut candidates = only_in(&texts.first, &texts.second).into_iter();
    let mut firsts = Vec::new();
    let mut seconds = Vec::new();
    // The comparison render is matched first, since its random values have no punctuation.
    for second in only_in(&texts.second, &texts.first) {
        firsts.push(candidates.find(|first| first.decoded.len() == second.decoded.len())?);
        seconds.push(second);
    }
    if firsts.is_empty() {
        return None;
    }
    Some(Pair::new(
        decode(&texts.first, &firsts),
        decode(&texts.second, &seconds),
    ))
}

/// An older text with its words decoded, except those that are as long as a word that stays encoded
/// in `model`.
pub(super) fn decode_like(text: &str, model: &str) -> String {
    let lengths: Vec<_> = words(model).iter().map(|word| word.range.len()).collect();
    let mut words = words(text);
    words.retain(|word| !lengths.contains(&word.range.len()));
    decode(text, &words)
}

/// Encodes the decoded words again.
pub(super) fn encode(text: &str) -> String {
    let piece = |piece: &str| match piece.split_once(CLOSE) {
        Some((decoded, rest)) => BASE64_STANDARD.encode(decoded) + &rest.replace(CLOSE, ""),
        None => piece.into(),
    };
    text.split(OPEN).map(piece).collect()
}

fn decode(text: &str, words: &[Word]) -> String {
    let mut text = text.to_owned();
    for Word { range, decoded } in words.iter().rev() {
        text.replace_range(range.clone(), &format!("{OPEN}{decoded}{CLOSE}"));
    }
    text
}

/// The words that decode to a text with several parts, which a `:` or `=` shows.
fn words(text: &str) -> Vec<Word> {
    let is_digit = |byte: &u8| byte.is_ascii_alphanumeric() || b"+/".contains(byte);
    let has_parts = |decoded: &String| {
        // At the end of a line, as in a certificate, `=` is padding.
        decoded
            .lines()
            .any(|line| line.trim_end_matches('=').contains([':', '=']))
            && decoded
                .chars()
                .all(|character| !character.is_control() || character.is_ascii_whitespace())
    };
    let mut found = Vec::new();
    let mut end = 0;
    for token in text.as_bytes().chunk_by(|a, b| is_digit(a) == is_digit(b)) {
        let start = end;
        end += token.len();
        let range = start..start + token.len().next_multiple_of(4);
        let word = text
            .get(range.clone())
            .filter(|word| word.len() >= MIN_LENGTH);
        let decoded =
            word.and_then(|word| String::from_utf8(BASE64_STANDARD.decode(word).ok()?).ok());
        let is_padded = text
            .as_bytes()
            .get(end..range.end)
            .is_some_and(|rest| rest.iter().all(|byte| *byte == b'='));
        if let Some(decoded) = decoded
            && is_padded
            && has_parts(&decoded)
        {
            found.push(Word { range, decoded });
        }
    }
    found.truncate(MAX_WORDS);
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuzzed_text_is_encoded_again_as_it_was() {
        let sample = "é Basic cm9vdDpBYTFBYTE= x\0é Basic cm9vdDpCYjJCYjI= x";
        tandem_fuzz::text(&[sample], |text| {
            let Some((first, second)) = text.split_once('\0') else {
                return false;
            };
            let Some(decoded) = decode_differing(&Pair::new(first, second)) else {
                return false;
            };
            assert_eq!(encode(&decoded.first), first);
            true
        });
    }
}

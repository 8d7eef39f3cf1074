//! Where two renders of one text differ. The second is a comparison render, whose random values
//! have no punctuation.

use std::{collections::BTreeSet, ops::Range};

use super::text::{
    BCRYPT_BEGIN, BCRYPT_LENGTH, MIN_RECOGNISABLE, common_prefix, common_suffix, is_salted_hash,
    is_word, may_be_coincidence, separates, tokens,
};

/// One span, as the first and the second render have it.
type SpanPair = (Range<usize>, Range<usize>);

/// The spans in which two texts differ, widened to whole words.
pub(super) fn differences(first: &str, second: &str) -> Vec<SpanPair> {
    let mut found: Vec<SpanPair> = Vec::new();
    let lines = line_ranges(first);
    let second_lines = line_ranges(second);
    let pieces = if lines.len() == second_lines.len() {
        lines.into_iter().zip(second_lines).collect()
    } else {
        vec![(0..first.len(), 0..second.len())]
    };
    for (line, second_line) in pieces {
        for (a, b) in differing_words(&first[line.clone()], &second[second_line.clone()]) {
            let a = line.start + a.start..line.start + a.end;
            let b = second_line.start + b.start..second_line.start + b.end;
            let (a, b) = match with_padding(second, b.clone()) {
                padded if padded == b => (a, b),
                padded => (with_padding(first, a), padded),
            };
            let is_near = |last: &Range<usize>| {
                let between = &first[last.end..a.start];
                may_be_coincidence(between, last.len().min(a.len()) >= MIN_RECOGNISABLE)
                    && !separates(between)
                    && !is_salted_hash(&first[last.clone()])
                    && !is_salted_hash(&first[a.clone()])
            };
            match found.last_mut().filter(|(last, _)| is_near(last)) {
                Some((last, second_last)) => {
                    last.end = a.end;
                    second_last.end = b.end;
                }
                None => found.push((a, b)),
            }
        }
    }
    found
}

/// Two values in base64 may end alike, but the next render's may not.
fn with_padding(text: &str, value: Range<usize>) -> Range<usize> {
    let rest = text[value.end..].trim_start_matches('=');
    let padding = text.len() - value.end - rest.len();
    if padding <= 2 && !rest.starts_with(is_word) {
        value.start..value.end + padding
    } else {
        value
    }
}

/// Word by word where the words line up, and otherwise one span from the first difference to the
/// last.
fn differing_words(first: &str, second: &str) -> Vec<SpanPair> {
    if first == second {
        return Vec::new();
    }
    if let Some((hash, input)) = salted_hash(first, second) {
        let mut found = differing_words(&first[..hash.start], &second[..input.start]);
        let after = differing_words(&first[hash.end..], &second[input.end..]);
        found.push((hash.clone(), input.clone()));
        let moved = |range: Range<usize>, by: usize| range.start + by..range.end + by;
        found.extend(
            after
                .into_iter()
                .map(|(a, b)| (moved(a, hash.end), moved(b, input.end))),
        );
        return found;
    }
    let words = tokens(first);
    let second_words = tokens(second);
    let is_a_word = |text: &str| text.starts_with(is_word);
    if words.len() == second_words.len() {
        let mut pairs: Vec<_> = words.into_iter().zip(second_words).collect();
        pairs.retain(|(a, b)| first[a.clone()] != second[b.clone()]);
        if pairs
            .iter()
            .all(|(a, b)| is_a_word(&first[a.clone()]) && is_a_word(&second[b.clone()]))
        {
            return pairs;
        }
    }
    if let Some(found) = around_shared_words(first, second) {
        return found;
    }
    let prefix = common_prefix(first, second);
    let suffix = common_suffix(&first[prefix..], &second[prefix..]);
    // The two may begin or end alike by chance.
    let start = first[..prefix].trim_end_matches(is_word).len();
    let rest = first[first.len() - suffix..]
        .trim_start_matches(is_word)
        .len();
    vec![(start..first.len() - rest, start..second.len() - rest)]
}

/// For a first render whose values have punctuation. The second's values are its words that the
/// first lacks, and the text between those is searched for in the first.
fn around_shared_words(first: &str, second: &str) -> Option<Vec<SpanPair>> {
    let shared: BTreeSet<_> = tokens(first)
        .into_iter()
        .map(|token| &first[token])
        .collect();
    let mut values: Vec<Range<usize>> = Vec::new();
    for token in tokens(second) {
        let word = &second[token.clone()];
        if !word.starts_with(is_word) || shared.contains(word) {
            continue;
        }
        let joins = |between: &str| !between.contains(is_word) && !separates(between);
        match values
            .last_mut()
            .filter(|last| joins(&second[last.end..token.start]))
        {
            Some(last) => last.end = with_padding(second, token).end,
            None => values.push(with_padding(second, token)),
        }
    }
    let before = &second[..values.first()?.start];
    let after = &second[values.last()?.end..];
    let mut rest = first.strip_prefix(before)?.strip_suffix(after)?;
    let mut found = Vec::new();
    let mut start = before.len();
    for (index, value) in values.iter().enumerate() {
        let (own, between) = match values.get(index + 1) {
            Some(next) => {
                let between = &second[value.end..next.start];
                // The value may hold the same characters. It is no shorter than the second's, but
                // for what was trimmed.
                let least = rest.floor_char_boundary(value.len());
                let length = rest[least..]
                    .find(between)
                    .map(|more| least + more)
                    .or_else(|| rest.find(between))?;
                (&rest[..length], between)
            }
            None => (rest, ""),
        };
        found.push((start..start + own.len(), value.clone()));
        start += own.len() + between.len();
        rest = &rest[own.len() + between.len()..];
    }
    Some(found)
}

/// A line's only salted hash, and the input that a comparison render has in its place. Other random
/// values are as long in one render as in the other.
fn salted_hash(first: &str, second: &str) -> Option<SpanPair> {
    let start = first
        .find(BCRYPT_BEGIN)
        .filter(|start| first.rfind(BCRYPT_BEGIN) == Some(*start))?;
    let hash = start..start + BCRYPT_LENGTH;
    let after = first.get(hash.end..)?;
    let input = start..second.len().checked_sub(after.len())?;
    second.get(input.clone())?;
    let lines_up = first[..start].chars().next_back() == second[..start].chars().next_back()
        && after.chars().next() == second[input.end..].chars().next();
    if lines_up && first[hash.clone()] != second[input.clone()] {
        Some((hash, input))
    } else {
        None
    }
}

fn line_ranges(text: &str) -> Vec<Range<usize>> {
    let mut start = 0;
    let range = |line: &str| {
        let range = start..start + line.len();
        start = range.end + 1;
        range
    };
    text.split('\n').map(range).collect()
}

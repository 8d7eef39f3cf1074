//! Finds a pattern's values in an older text. Git may have changed anything around them.
//!
//! The inventory records where the values are in each text that was applied. For any other text, as
//! after a takeover or where Git used to set a value, that is inferred.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use super::{
    matching::{self, Found, Hints},
    text::{
        Filled, MAX_VALUES, MIN_RECOGNISABLE, Pair, TextPattern, common_prefix, is_salted_hash,
        is_word, pem_blocks, tokens,
    },
};

/// So much of the text that should follow a value shows that it has ended.
const TERMINATOR_LENGTH: usize = 3;
/// How far the end of a value is searched for, in bytes.
const LONGEST_VALUE: usize = 4096;

/// What `old` has for each of the pattern's values.
pub(super) fn find(
    pattern: &TextPattern,
    old: &str,
    recorded: Option<&[Range<usize>]>,
    hints: Hints,
) -> Found {
    let pairs: Vec<_> = pattern.pairs().collect();
    let is_unchanged = |values: &Vec<Range<usize>>| match recorded {
        Some(recorded) => values == recorded,
        None => pairs
            .iter()
            .zip(values)
            .all(|(pair, value)| is_one_value(pair, &old[value.clone()])),
    };
    if let Some(values) = pattern.split(old).filter(is_unchanged) {
        let may_have_moved = pattern.is_bare_list() && hints.lists.has_reordered(pairs.len());
        return Found::all(
            values.into_iter().map(|value| old[value].into()),
            may_have_moved,
        );
    }
    let new = pattern.fill(|_, pair| pair.first.clone());
    let generated = Filled {
        text: old.into(),
        values: recorded.unwrap_or_default().to_vec(),
    };
    let old_pairs: Vec<_> = generated
        .values
        .iter()
        .map(|span| Pair::new(&old[span.clone()], &old[span.clone()]))
        .collect();
    let mut samples = keys(&generated, &old_pairs.iter().collect::<Vec<_>>());
    samples.extend(keys(&new, &pairs));
    // What Git sets under the same keys takes part on both sides, so that it is not taken for a
    // generated value.
    let mut in_new = Spans::of(&new.values);
    let mut in_old = Spans::of(&generated.values);
    if pairs.iter().any(|pair| pair.is_pem()) {
        in_new.extend(pem_blocks(&new.text));
        in_old.extend(pem_blocks(old));
    }
    for (key, sample) in &samples {
        in_new.extend(sample.values_after(key, &new.text));
        in_old.extend(sample.values_after(key, old));
    }
    if recorded.is_none() {
        in_old.extend(dropped_words(&pairs, old, &new.text));
    }
    let pair_at: BTreeMap<_, _> = new
        .values
        .iter()
        .map(|value| (value.start, value.end))
        .zip(pairs)
        .collect();
    let new = in_new.in_text(&new.text);
    let pairs: Vec<_> = new
        .values
        .iter()
        .map(|value| pair_at.get(&(value.start, value.end)).copied())
        .collect();
    matching::assign(&new, &pairs, &in_old.in_text(old), &generated.values, hints)
}

/// Whether a span is one value, and does not include text that Git has removed since.
fn is_one_value(pair: &Pair, span: &str) -> bool {
    if pair.is_pem() {
        return pem_blocks(span).first() == Some(&(0..span.len()));
    }
    !span.is_empty()
        && (pair.first.contains('\n') || !span.contains('\n'))
        && without_following_words(pair, span) == span
}

/// Punctuation or an escape would be among a value's first characters, so a word of just the right
/// length is all of it.
fn without_following_words<'t>(pair: &Pair, span: &'t str) -> &'t str {
    let rest = span.trim_start_matches(is_word);
    let word = &span[..span.len() - rest.len()];
    let is_like_it = word.len() == pair.second.len()
        && pair.second.chars().all(is_word)
        && !is_salted_hash(&pair.first);
    if is_like_it && word.len() >= MIN_RECOGNISABLE && rest.contains(is_word) {
        word
    } else {
        span
    }
}

/// The first value that a key leads to.
struct Sample<'a> {
    pair: &'a Pair,
    after: &'a str,
}

/// The word before each value with its punctuation, such as `password: "`. It is empty for a value
/// that begins the text.
fn keys<'a>(new: &'a Filled, pairs: &[&'a Pair]) -> BTreeMap<&'a str, Sample<'a>> {
    let mut keys = BTreeMap::new();
    let mut done = 0;
    for (value, pair) in new.values.iter().zip(pairs) {
        let key = match key_before(&new.text[done..value.start]) {
            None if value.start == 0 => Some(""),
            key => key,
        };
        if let Some(key) = key
            && !pair.is_pem()
        {
            keys.entry(key).or_insert(Sample {
                pair,
                after: &new.text[value.end..],
            });
        }
        done = value.end;
    }
    keys
}

fn key_before(text: &str) -> Option<&str> {
    let line = text.rsplit('\n').next()?;
    let up_to_word = line.trim_end_matches(|character| !is_word(character));
    let has_key = !up_to_word.is_empty() && up_to_word.len() < line.len();
    if !has_key {
        return None;
    }
    Some(&line[up_to_word.trim_end_matches(is_word).len()..])
}

impl Sample<'_> {
    fn values_after(&self, key: &str, text: &str) -> Vec<Range<usize>> {
        let starts: Vec<_> = match key {
            "" => vec![0],
            _ => {
                let found = text
                    .match_indices(key)
                    .filter(|(offset, _)| !text[..*offset].ends_with(is_word));
                found
                    .map(|(offset, _)| offset + key.len())
                    .take(MAX_VALUES)
                    .collect()
            }
        };
        let values = starts
            .into_iter()
            .map(|start| start..start + self.length_in(&text[start..]));
        // Such a span follows the same word in another role, and includes the real value.
        values
            .filter(|value| key.is_empty() || !text[value.clone()].contains(key))
            .collect()
    }

    /// The length of the value with which `rest` begins.
    fn length_in(&self, rest: &str) -> usize {
        let line = rest[..rest.floor_char_boundary(LONGEST_VALUE)]
            .split('\n')
            .next()
            .unwrap_or_default();
        let after = self.after[..self.after.floor_char_boundary(TERMINATOR_LENGTH)]
            .split('\n')
            .next()
            .unwrap_or_default();
        let is_terminator = |end: usize| {
            line[end..] == *after || common_prefix(after, &line[end..]) >= TERMINATOR_LENGTH
        };
        let ends = after
            .chars()
            .take(1)
            .flat_map(|next| line.match_indices(next))
            .map(|(end, _)| end);
        let end = ends.max_by_key(|end| {
            (
                is_terminator(*end),
                *end == self.pair.first.len(),
                Reverse(*end),
            )
        });
        without_following_words(self.pair, &line[..end.unwrap_or(line.len())]).len()
    }
}

/// The words that are as long as a generated value, and of which the new text has neither the word
/// nor its key.
fn dropped_words(pairs: &[&Pair], old: &str, new: &str) -> Vec<Range<usize>> {
    let is_as_long = |word: &str| {
        word.len() >= MIN_RECOGNISABLE && pairs.iter().any(|pair| pair.first.len() == word.len())
    };
    let words = tokens(old)
        .into_iter()
        .filter(|token| old[token.start..].starts_with(is_word) && is_as_long(&old[token.clone()]));
    let is_dropped = |token: &Range<usize>| {
        !new.contains(&old[token.clone()])
            && key_before(&old[..token.start]).is_none_or(|key| !new.contains(key))
    };
    words.take(MAX_VALUES).filter(is_dropped).collect()
}

/// Spans of a text that do not overlap, each as its start and end.
struct Spans(BTreeSet<(usize, usize)>);

impl Spans {
    fn of(ranges: &[Range<usize>]) -> Self {
        Self(
            ranges
                .iter()
                .map(|range| (range.start, range.end))
                .collect(),
        )
    }

    /// Leaves out those that are empty or overlap an earlier one.
    fn extend(&mut self, ranges: Vec<Range<usize>>) {
        for range in ranges {
            let overlaps = self
                .0
                .range(..(range.end, 0))
                .next_back()
                .is_some_and(|(_, end)| *end > range.start);
            if !range.is_empty() && !overlaps && self.0.len() < 2 * MAX_VALUES {
                self.0.insert((range.start, range.end));
            }
        }
    }

    fn in_text(self, text: &str) -> Filled {
        Filled {
            text: text.into(),
            values: self.0.into_iter().map(|(start, end)| start..end).collect(),
        }
    }
}

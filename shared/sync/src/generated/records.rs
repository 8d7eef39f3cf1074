//! Cuts a list that has no nesting, such as `user=` and `password=` lines in turn, into its
//! records.

use std::ops::Range;

use super::outline::{Outline, SEPARATORS, Scope, without_digits, words};

/// The record of each of two or more values that have the same place in theirs.
///
/// What lies between two values ends one record and begins the next. It is cut so that the first
/// part looks like what follows the last value, and the second like what precedes the first.
pub(super) fn records(outline: &Outline, values: &[usize]) -> Vec<Range<usize>> {
    let scopes = |scope: Scope| -> Vec<_> {
        values
            .iter()
            .filter_map(|value| outline.scope(*value, scope))
            .collect()
    };
    let is_by_line = scopes(Scope::Line)
        .windows(2)
        .all(|two| two[0].end <= two[1].start);
    let (own, separators) = if is_by_line {
        (scopes(Scope::Line), &['\n'][..])
    } else {
        (scopes(Scope::Field), &SEPARATORS[..])
    };
    let parts = |range: Range<usize>| parts(outline, range, separators);
    let last = values.len() - 1;
    let head = parts(outline.context(values[0]).start..own[0].start);
    let tail = parts(own[last].end..outline.context(values[last]).end);

    let mut records = own.clone();
    for index in 0..last {
        let between = parts(own[index].end..own[index + 1].start);
        let (ending, beginning) = between.split_at(cut(&between, &head, &tail));
        extend(&mut records[index], ending);
        extend(&mut records[index + 1], beginning);
        if index == 0 {
            extend(
                &mut records[0],
                &head[head.len().saturating_sub(beginning.len())..],
            );
        }
        if index + 1 == last {
            extend(&mut records[last], &tail[..ending.len().min(tail.len())]);
        }
    }
    records
}

/// A line, or a field of one.
struct Part {
    range: Range<usize>,
    /// Its first word, without digits.
    key: String,
}

/// The parts that have words and no value. An empty or reversed range has none.
fn parts(outline: &Outline, range: Range<usize>, separators: &[char]) -> Vec<Part> {
    let mut start = range.start;
    let mut found = Vec::new();
    for part in outline
        .text
        .get(range)
        .unwrap_or_default()
        .split(separators)
    {
        let range = start..start + part.len();
        if let Some(word) = words(part).next()
            && outline.values_in(&range).is_empty()
        {
            found.push(Part {
                range,
                key: without_digits(word),
            });
        }
        start += part.len() + 1;
    }
    found
}

/// How many of the parts `between` two values belong to the first. In doubt, a name comes before
/// its value.
fn cut(between: &[Part], head: &[Part], tail: &[Part]) -> usize {
    let like_head = between
        .iter()
        .rev()
        .zip(head.iter().rev())
        .take_while(|(a, b)| a.key == b.key)
        .count();
    let like_tail = between
        .iter()
        .zip(tail)
        .take_while(|(a, b)| a.key == b.key)
        .count();
    let longer_than_head = between.len().saturating_sub(head.len()).min(tail.len());
    like_tail
        .max(longer_than_head)
        .min(between.len() - like_head)
}

fn extend(record: &mut Range<usize>, parts: &[Part]) {
    for part in parts {
        *record = record.start.min(part.range.start)..record.end.max(part.range.end);
    }
}

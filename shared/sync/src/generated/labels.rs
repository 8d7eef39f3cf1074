//! The words that tell one value in a text from its others, such as the name of a user in a list.
//!
//! The text's format is not known. Separators, braces, lines and indentation show which words go with which value.

use std::{collections::BTreeSet, ops::Range};

use super::text::Filled;

const SEPARATORS: [char; 8] = ['\n', ',', ';', '&', '{', '}', '[', ']'];
/// How far from a value its words are looked for, in bytes.
const REACH: usize = 2048;

/// A part of the text around a value.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scope {
    /// Up to the next separator.
    Field,
    /// The braces around it on its line, with the key before them.
    Braces,
    Line,
    /// The list item or indented block that it is in, or one that is so many levels further out.
    Block(usize),
    /// Up to the values before and after it.
    Neighbours,
}

/// A word near a value.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Label<'t> {
    word: &'t str,
    is_before: bool,
    /// The word just before the value. It tells apart two values that one user has.
    key: Option<&'t str>,
}

/// A text with one character in place of each value, since a value may hold anything.
pub(super) struct Outline {
    text: String,
    offsets: Vec<usize>,
}

impl Outline {
    pub fn of(filled: &Filled) -> Self {
        let (mut text, mut offsets, mut done) = (String::new(), Vec::new(), 0);
        for value in &filled.values {
            text += &filled.text[done..value.start];
            offsets.push(text.len());
            text.push('*');
            done = value.end;
        }
        Self { text: text + &filled.text[done..], offsets }
    }

    pub fn words(&self) -> BTreeSet<&str> {
        words(&self.text).collect()
    }

    /// The last word before a value, if its field has one.
    pub fn key(&self, index: usize) -> Option<&str> {
        let (before, after) = self.around(index);
        words(&before[field(before, after).start..]).next_back()
    }

    /// Each word in a value's scope, with and without the value's key.
    pub fn labels(&self, index: usize, scope: Scope) -> BTreeSet<Label<'_>> {
        let (before, after) = self.around(index);
        let Range { start, end } = match scope {
            Scope::Field => field(before, after),
            Scope::Braces => braces(before, after).unwrap_or(before.len()..0),
            Scope::Line => line(before, after),
            Scope::Block(levels) => block(before, after, levels).unwrap_or(before.len()..0),
            Scope::Neighbours => {
                let offset = self.offsets[index];
                let since_previous = index.checked_sub(1).map_or(offset, |previous| offset - self.offsets[previous]);
                let until_next = self.offsets.get(index + 1).map_or(after.len(), |next| next - offset - 1);
                before.len().saturating_sub(since_previous)..until_next.min(after.len())
            }
        };
        let sided =
            words(&before[start..]).map(|word| (word, true)).chain(words(&after[..end]).map(|word| (word, false)));
        let keys = [None, self.key(index)];
        sided.flat_map(|(word, is_before)| keys.map(|key| Label { word, is_before, key })).collect()
    }

    fn around(&self, index: usize) -> (&str, &str) {
        let (before, after) = (&self.text[..self.offsets[index]], &self.text[self.offsets[index] + 1..]);
        let start = before.ceil_char_boundary(before.len().saturating_sub(REACH));
        (&before[start..], &after[..after.floor_char_boundary(REACH)])
    }
}

fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    let parts = text.split(|character: char| !character.is_alphanumeric() && !"_-.".contains(character));
    parts.filter(|part| part.contains(char::is_alphanumeric))
}

// Each of these gives a scope's start in `before` and its end in `after`.

fn field(before: &str, after: &str) -> Range<usize> {
    before.rfind(SEPARATORS).map_or(0, |separator| separator + 1)..after.find(SEPARATORS).unwrap_or(after.len())
}

fn line(before: &str, after: &str) -> Range<usize> {
    before.rfind('\n').map_or(0, |end| end + 1)..after.find('\n').unwrap_or(after.len())
}

fn braces(before: &str, after: &str) -> Option<Range<usize>> {
    let Range { start, end } = line(before, after);
    let open = start + first_unpaired(before[start..].char_indices().rev(), '{', '}')?;
    let close = first_unpaired(after[..end].char_indices(), '}', '{')?;
    Some(field(&before[..open], "").start..close)
}

fn first_unpaired(characters: impl Iterator<Item = (usize, char)>, wanted: char, opposite: char) -> Option<usize> {
    let mut depth = 0;
    for (offset, character) in characters {
        if character == wanted && depth == 0 {
            return Some(offset);
        }
        depth += i32::from(character == opposite) - i32::from(character == wanted);
    }
    None
}

fn block(before: &str, after: &str, levels: usize) -> Option<Range<usize>> {
    // The lines that the value's own is under, from the inside out. A list item's first line heads its own block.
    let own = line(before, after);
    let mut least = depth(&before[own.start..]);
    let mut heads = Vec::from_iter(before[own.start..].trim_start().starts_with("- ").then_some((own.start, least)));
    let mut start = own.start;
    for line in before[..own.start].split_inclusive('\n').rev() {
        start -= line.len();
        if !line.trim().is_empty() && depth(line) < least {
            least = depth(line);
            heads.push((start, least));
        }
    }
    let (start, head_depth) = *heads.get(levels)?;
    let inside =
        after[own.end..].split_inclusive('\n').take_while(|line| line.trim().is_empty() || depth(line) > head_depth);
    Some(start..own.end + inside.map(str::len).sum::<usize>())
}

/// A line's indentation, in which an INI section's heading is further out than its keys.
fn depth(line: &str) -> usize {
    let rest = line.trim_start();
    2 * (line.len() - rest.len()) + usize::from(!rest.starts_with('['))
}

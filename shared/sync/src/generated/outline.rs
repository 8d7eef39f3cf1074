//! The parts of a text that surround each of its values.
//!
//! The text's format is not known. Separators, braces, lines and indentation show which words
//! belong to which value.

use std::ops::Range;

use super::text::Filled;

pub(super) const SEPARATORS: [char; 8] = ['\n', ',', ';', '&', '{', '}', '[', ']'];
/// How far from a value its words are searched for, in bytes.
const CONTEXT_BYTES: usize = 2048;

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
}

/// From the narrowest to the widest.
pub(super) const SCOPES: [Scope; 6] = [
    Scope::Field,
    Scope::Braces,
    Scope::Line,
    Scope::Block(0),
    Scope::Block(1),
    Scope::Block(2),
];

/// A text with one character in place of each value, since a value may hold anything.
pub(super) struct Outline {
    pub text: String,
    pub offsets: Vec<usize>,
}

impl Outline {
    pub fn of(filled: &Filled) -> Self {
        let mut text = String::new();
        let mut offsets = Vec::new();
        let mut done = 0;
        for value in &filled.values {
            text += &filled.text[done..value.start];
            offsets.push(text.len());
            text.push('*');
            done = value.end;
        }
        Self {
            text: text + &filled.text[done..],
            offsets,
        }
    }

    pub fn words(&self, range: &Range<usize>) -> Vec<&str> {
        words(&self.text[range.clone()]).collect()
    }

    /// The indices of the values in a part of the text.
    pub fn values_in(&self, range: &Range<usize>) -> Range<usize> {
        let first_from = |start: usize| self.offsets.partition_point(|offset| *offset < start);
        first_from(range.start)..first_from(range.end)
    }

    /// The last word before a value, if its field has one.
    pub fn key(&self, index: usize) -> Option<&str> {
        let field = self.scope(index, Scope::Field)?;
        words(&self.text[field.start..self.offsets[index]]).next_back()
    }

    /// Where a value's scope is, if it has such a scope.
    pub fn scope(&self, index: usize, scope: Scope) -> Option<Range<usize>> {
        let context = self.context(index);
        let offset = self.offsets[index];
        let before = &self.text[context.start..offset];
        let after = &self.text[offset + 1..context.end];
        let Range { start, end } = match scope {
            Scope::Field => field(before, after),
            Scope::Braces => braces(before, after)?,
            Scope::Line => line(before, after),
            Scope::Block(levels) => block(before, after, levels)?,
        };
        Some(context.start + start..offset + 1 + end)
    }

    /// The words of the lines that head the blocks which a value is in.
    pub fn path(&self, index: usize) -> Vec<&str> {
        let blocks = SCOPES
            .into_iter()
            .filter(|scope| matches!(scope, Scope::Block(_)));
        let heads = blocks.filter_map(|scope| self.text[self.scope(index, scope)?].lines().next());
        heads.flat_map(words).collect()
    }

    /// All the text that is near enough to a value to belong to it.
    pub fn context(&self, index: usize) -> Range<usize> {
        let offset = self.offsets[index];
        self.text
            .ceil_char_boundary(offset.saturating_sub(CONTEXT_BYTES))
            ..self.text.floor_char_boundary(offset + 1 + CONTEXT_BYTES)
    }
}

pub(super) fn words(text: &str) -> impl DoubleEndedIterator<Item = &str> {
    let parts =
        text.split(|character: char| !character.is_alphanumeric() && !"_-.".contains(character));
    parts.filter(|part| part.contains(char::is_alphanumeric))
}

/// The same for each of a series, such as `USER_1` and `USER_2`.
pub(super) fn without_digits(word: &str) -> String {
    word.replace(|character: char| character.is_ascii_digit(), "")
}

// Each of these gives a scope's start in `before` and its end in `after`.

fn field(before: &str, after: &str) -> Range<usize> {
    before
        .rfind(SEPARATORS)
        .map_or(0, |separator| separator + 1)..after.find(SEPARATORS).unwrap_or(after.len())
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

fn first_unpaired(
    characters: impl Iterator<Item = (usize, char)>,
    wanted: char,
    opposite: char,
) -> Option<usize> {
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
    // The lines that the value's own is under, from the inside out. A list item's first line heads
    // its own block.
    let own = line(before, after);
    let mut least = depth(&before[own.start..]);
    let mut heads = Vec::new();
    if before[own.start..].trim_start().starts_with("- ") {
        heads.push((own.start, least));
    }
    let mut start = own.start;
    for line in before[..own.start].split_inclusive('\n').rev() {
        start -= line.len();
        if !is_blank(line) && depth(line) < least {
            least = depth(line);
            heads.push((start, least));
        }
    }
    let (start, head_depth) = *heads.get(levels)?;
    let inside = after[own.end..]
        .split_inclusive('\n')
        .take_while(|line| is_blank(line) || depth(line) > head_depth);
    Some(start..own.end + inside.map(str::len).sum::<usize>())
}

/// A comment may have any indentation.
fn is_blank(line: &str) -> bool {
    let rest = line.trim_start();
    rest.is_empty() || rest.starts_with(['#', ';']) || rest.starts_with("//")
}

/// A line's indentation, in which an INI section's heading is further out than its keys.
fn depth(line: &str) -> usize {
    let rest = line.trim_start();
    2 * (line.len() - rest.len()) + usize::from(!rest.starts_with('['))
}

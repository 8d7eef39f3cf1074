//! A text of which only parts are generated, such as a URL or a configuration file with a password
//! in it.

use std::{ops::Range, sync::LazyLock};

use regex::Regex;

use super::differences::differences;

const PEM_BEGIN: &str = "-----BEGIN ";
const PEM_END: &str = "-----END ";
/// How the output of Helm's `bcrypt` begins.
pub(super) const BCRYPT_BEGIN: &str = "$2a$10$";
pub(super) const BCRYPT_LENGTH: usize = 60;
/// Two renders do not share this many letters or digits by chance.
const MIN_FIXED: usize = 3;
/// A shorter value is recognised only by its place.
pub(super) const MIN_RECOGNISABLE: usize = 6;
/// A text with more generated values is treated as having one.
pub(super) const MAX_VALUES: usize = 1000;
/// The most certificates, timestamps or known values that are distinguished from what surrounds
/// them.
const MAX_PAIRS: usize = 64;

/// One generated value, as each of two renders has it. The same pair is the same value wherever it
/// appears.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Pair {
    pub first: String,
    pub second: String,
}

#[derive(Clone, PartialEq, Eq)]
enum Part {
    Fixed(String),
    Generated(Pair),
}

/// A text as fixed and generated parts.
#[derive(Clone, Default)]
pub(super) struct TextPattern(Vec<Part>);

/// A text, and where its values are, in order.
#[derive(Default)]
pub(super) struct Filled {
    pub text: String,
    pub values: Vec<Range<usize>>,
}

impl Filled {
    pub fn value(&self, index: usize) -> &str {
        &self.text[self.values[index].clone()]
    }
}

impl Pair {
    pub fn new(first: impl Into<String>, second: impl Into<String>) -> Self {
        Self {
            first: first.into(),
            second: second.into(),
        }
    }

    /// Whether it is a certificate or a key.
    pub fn is_pem(&self) -> bool {
        pem_label(&self.first).is_some()
    }

    /// Whether it reads as a digest in hexadecimal.
    pub fn is_hex(&self) -> bool {
        let digits = || self.first.bytes().chain(self.second.bytes());
        self.first.len() >= 8
            && digits().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
            && digits().any(|digit| digit.is_ascii_lowercase())
    }
}

impl TextPattern {
    /// Compares two renders of a text. The `known` values, longest first, are distinguished from
    /// whatever surrounds them.
    pub fn of(first: &str, second: &str, known: &[Pair]) -> Self {
        let mut parts = vec![Part::Generated(Pair::new(first, second))];
        let mut whole_values = Vec::new();
        for find in [pem_blocks, timestamps] {
            let in_first = find(first);
            let in_second = find(second);
            if in_first.len() == in_second.len() && in_first.len() <= MAX_PAIRS {
                for (a, b) in in_first.into_iter().zip(in_second) {
                    whole_values.push(Pair::new(&first[a], &second[b]));
                }
            }
        }
        whole_values.retain(|pair| pair.first != pair.second);
        whole_values.extend(
            known
                .iter()
                .filter(|pair| first.contains(&pair.first))
                .take(MAX_PAIRS)
                .cloned(),
        );
        let mut separated = Vec::new();
        for value in whole_values {
            parts = parts
                .into_iter()
                .flat_map(|part| cut_at(part, &value, &separated))
                .collect();
            separated.push(value);
        }
        let mut pattern = Self::default();
        for part in parts {
            match part {
                Part::Generated(pair) if !separated.contains(&pair) => {
                    pattern.push_differences(&pair)
                }
                part => pattern.0.push(part),
            }
        }
        if pattern.pairs().count() > MAX_VALUES {
            return Self(vec![Part::Generated(Pair::new(first, second))]);
        }
        pattern
    }

    fn push_differences(&mut self, Pair { first, second }: &Pair) {
        let mut done = 0;
        let mut done_second = 0;
        for (a, b) in differences(first, second) {
            if a.start < done || b.start < done_second {
                continue;
            }
            self.push_fixed(&first[done..a.start]);
            done = a.end;
            done_second = b.end;
            self.0
                .push(Part::Generated(Pair::new(&first[a], &second[b])));
        }
        self.push_fixed(&first[done..]);
    }

    fn push_fixed(&mut self, text: &str) {
        if !text.is_empty() {
            self.0.push(Part::Fixed(text.into()));
        }
    }

    /// The generated values, in order.
    pub fn pairs(&self) -> impl Iterator<Item = &Pair> {
        self.0.iter().filter_map(|part| match part {
            Part::Generated(pair) => Some(pair),
            Part::Fixed(_) => None,
        })
    }

    fn fixed(&self) -> impl Iterator<Item = &str> {
        self.0.iter().filter_map(|part| match part {
            Part::Fixed(text) => Some(text.as_str()),
            Part::Generated(_) => None,
        })
    }

    /// Whether nothing in it is sure to come from Git.
    pub fn is_all_generated(&self) -> bool {
        let has_long_values = self
            .pairs()
            .all(|pair| pair.first.len() >= MIN_RECOGNISABLE);
        let letters = self
            .fixed()
            .flat_map(str::chars)
            .filter(|character| is_word(*character))
            .count();
        letters < MIN_FIXED
            && !self.is_list()
            && self
                .fixed()
                .all(|fixed| may_be_coincidence(fixed, has_long_values))
    }

    fn is_list(&self) -> bool {
        let is_separator = |three: &[Part]| match three {
            [_, Part::Fixed(between), _] => separates(between),
            _ => false,
        };
        self.0.windows(3).any(is_separator)
    }

    /// Whether it is a list of values with no word between them.
    pub fn is_bare_list(&self) -> bool {
        self.is_list() && !self.fixed().any(|fixed| fixed.contains(is_word))
    }

    /// Whether `text` differs from this only where it is generated.
    pub fn fits(&self, text: &str) -> bool {
        self.split(text).is_some()
    }

    /// Where `text` has each generated value, if it differs from this only there.
    pub fn split(&self, text: &str) -> Option<Vec<Range<usize>>> {
        let mut values = Vec::new();
        let mut done = 0;
        for (index, part) in self.0.iter().enumerate() {
            let rest = &text[done..];
            let pair = match part {
                Part::Generated(pair) => pair,
                Part::Fixed(fixed) => {
                    if !rest.starts_with(fixed.as_str()) {
                        return None;
                    }
                    done += fixed.len();
                    continue;
                }
            };
            let usual = rest.floor_char_boundary(pair.first.len());
            let length = match &self.0[index + 1..] {
                [] => rest.len(),
                [Part::Fixed(last)] => rest.strip_suffix(last.as_str())?.len(),
                [Part::Fixed(next), ..] if !rest[usual..].starts_with(next.as_str()) => {
                    rest.find(next.as_str())?
                }
                _ => usual,
            };
            values.push(done..done + length);
            done += length;
        }
        if done == text.len() {
            Some(values)
        } else {
            None
        }
    }

    /// Whether `text` begins or ends as this does, and so is an earlier form of it.
    pub fn resembles(&self, text: &str) -> bool {
        let begins_alike = match self.0.first() {
            Some(Part::Fixed(fixed)) => common_prefix(fixed, text) > MIN_FIXED,
            _ => false,
        };
        let ends_alike = match self.0.last() {
            Some(Part::Fixed(fixed)) => common_suffix(fixed, text) > MIN_FIXED,
            _ => false,
        };
        begins_alike || ends_alike
    }

    /// The text, with what `choose` gives for each generated value. It is passed the value's index.
    pub fn fill(&self, mut choose: impl FnMut(usize, &Pair) -> String) -> Filled {
        let mut filled = Filled::default();
        for part in &self.0 {
            match part {
                Part::Fixed(fixed) => filled.text += fixed,
                Part::Generated(pair) => {
                    let start = filled.text.len();
                    filled.text += &choose(filled.values.len(), pair);
                    filled.values.push(start..filled.text.len());
                }
            }
        }
        filled
    }
}

/// Whether two renders may share a text beside their generated values by chance, as a part of those
/// values.
pub(super) fn may_be_coincidence(shared: &str, has_long_values: bool) -> bool {
    let letters = shared
        .chars()
        .filter(|character| is_word(*character))
        .count();
    let digits = shared.trim().trim_end_matches('=');
    let is_base64 = digits.contains(['+', '/'])
        && digits
            .chars()
            .all(|digit| is_word(digit) || "+/".contains(digit));
    let uuid_group = shared
        .strip_prefix('-')
        .and_then(|rest| rest.strip_suffix('-'));
    letters == 0
        || (letters < MIN_FIXED && (is_base64 || !has_long_values))
        || uuid_group.is_some_and(|group| {
            group.len() == 4 && group.bytes().all(|digit| digit.is_ascii_hexdigit())
        })
}

/// Whether what lies between two generated values makes them items of a list. Base64 and UUIDs have
/// none of these.
pub(super) fn separates(between: &str) -> bool {
    between.contains([',', ';', '|', ' ', '\n'])
}

/// Whether a text is a list of values, given what it has before, between and after them.
pub(super) fn is_list(parts: &[&str]) -> bool {
    matches!(parts, [_, between @ .., _] if between.iter().any(|part| separates(part)))
}

/// Splits a part at each occurrence of `value`, if both renders have it equally often.
fn cut_at(part: Part, value: &Pair, separated: &[Pair]) -> Vec<Part> {
    let Part::Generated(pair) = &part else {
        return vec![part];
    };
    let firsts: Vec<_> = pair.first.split(&value.first).collect();
    let seconds: Vec<_> = pair.second.split(&value.second).collect();
    if separated.contains(pair) || firsts.len() != seconds.len() {
        return vec![part];
    }
    let mut parts = Vec::new();
    for (first, second) in firsts.into_iter().zip(seconds) {
        parts.extend([
            Part::Generated(Pair::new(first, second)),
            Part::Generated(value.clone()),
        ]);
    }
    parts.pop();
    parts
}

/// Whether a text is the output of `bcrypt` and no more.
pub(super) fn is_salted_hash(text: &str) -> bool {
    text.starts_with(BCRYPT_BEGIN) && text.len() == BCRYPT_LENGTH
}

pub(super) fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

/// The words, and what lies between them.
pub(super) fn tokens(text: &str) -> Vec<Range<usize>> {
    let chunks = text
        .as_bytes()
        .chunk_by(|a, b| is_word((*a).into()) == is_word((*b).into()));
    let mut end = 0;
    let range = |chunk: &[u8]| {
        end += chunk.len();
        end - chunk.len()..end
    };
    chunks.map(range).collect()
}

/// What a PEM block's header says that it holds, such as `CERTIFICATE`.
pub(super) fn pem_label(text: &str) -> Option<&str> {
    text.strip_prefix(PEM_BEGIN)?.split('-').next()
}

pub(super) fn pem_blocks(text: &str) -> Vec<Range<usize>> {
    let mut blocks = Vec::new();
    let mut done = 0;
    let after = |from: usize, part: &str| Some(from + text[from..].find(part)? + part.len());
    while let Some(label) = after(done, PEM_BEGIN)
        && let Some(end) = after(label, PEM_END).and_then(|label| after(label, "-----"))
    {
        blocks.push(label - PEM_BEGIN.len()..end);
        done = end;
    }
    blocks
}

/// Each is one value, although two renders may share its minutes or seconds.
fn timestamps(text: &str) -> Vec<Range<usize>> {
    static TIMESTAMP: LazyLock<Regex> = LazyLock::new(|| {
        let date = r"\d{4}[-/]\d\d[-/]\d\d[T _]";
        let time = r"\d\d:\d\d(:\d\d(\.\d+)?)?";
        let zone = r"Z| ?[+-]\d\d:?\d\d";
        let monotonic_clock = r" [A-Z]+ m=[+-]\d+\.\d+";
        let pattern = format!(r"(?-u)\b({date})?{time}({zone})?({monotonic_clock})?\b");
        Regex::new(&pattern).expect("the literal is a pattern")
    });
    TIMESTAMP
        .find_iter(text)
        .map(|found| found.range())
        .collect()
}

/// In bytes.
pub(super) fn common_prefix(a: &str, b: &str) -> usize {
    a.chars()
        .zip(b.chars())
        .take_while(|(a, b)| a == b)
        .map(|(a, _)| a.len_utf8())
        .sum()
}

/// In bytes.
pub(super) fn common_suffix(a: &str, b: &str) -> usize {
    a.chars()
        .rev()
        .zip(b.chars().rev())
        .take_while(|(a, b)| a == b)
        .map(|(a, _)| a.len_utf8())
        .sum()
}

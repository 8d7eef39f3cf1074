//! A text of which only parts are generated, such as a URL or a configuration file with a password in it.

use std::{cmp::Reverse, ops::Range};

const PEM_BEGIN: &str = "-----BEGIN ";
const PEM_END: &str = "-----END ";
/// How the output of Helm's `bcrypt` begins.
pub(super) const BCRYPT_BEGIN: &str = "$2a$10$";
const BCRYPT_LENGTH: usize = 60;
/// Two generated stretches are one value unless this many letters or digits lie between them.
const MIN_FIXED: usize = 3;
/// A shorter value is recognised only by its place.
pub(super) const MIN_RECOGNISABLE: usize = 6;
/// A text with more generated values is treated as having one.
const MAX_PAIRS: usize = 64;
const MAX_CONTEXT: usize = 200;

/// One generated value, as each of two renders has it. The same pair is the same value wherever it appears.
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
pub(super) struct Pattern(Vec<Part>);

impl Pair {
    pub fn new(first: impl Into<String>, second: impl Into<String>) -> Self {
        Self { first: first.into(), second: second.into() }
    }

    /// Whether it is a certificate or a key.
    pub fn is_pem(&self) -> bool {
        self.first.starts_with(PEM_BEGIN)
    }

    /// Whether it reads as a digest in hexadecimal.
    pub fn is_hex(&self) -> bool {
        let digits = || self.first.bytes().chain(self.second.bytes());
        self.first.len() >= 8
            && digits().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
            && digits().any(|digit| digit.is_ascii_lowercase())
    }

    /// Whether the same generator could have made `text`, which has the right length.
    fn resembles(&self, text: &str) -> bool {
        let both = || self.first.chars().chain(self.second.chars());
        if both().all(is_word) {
            return text.chars().all(is_word);
        }
        both().any(char::is_whitespace) || !text.chars().any(char::is_whitespace)
    }
}

impl Pattern {
    /// Compares two renders of a text. The `known` values, longest first, are told apart from whatever surrounds them.
    pub fn of(first: &str, second: &str, known: &[Pair]) -> Self {
        let mut parts = vec![Part::Generated(Pair::new(first, second))];
        let blocks = (pem_blocks(first), pem_blocks(second));
        let mut whole_values = Vec::new();
        if blocks.0.len() == blocks.1.len() && blocks.0.len() <= MAX_PAIRS {
            whole_values.extend(blocks.0.into_iter().zip(blocks.1).map(|(a, b)| Pair::new(&first[a], &second[b])));
        }
        whole_values.retain(|pair| pair.first != pair.second);
        whole_values.extend(known.iter().filter(|pair| first.contains(&pair.first)).take(MAX_PAIRS).cloned());
        let mut settled = Vec::new();
        for value in whole_values {
            parts = parts.into_iter().flat_map(|part| cut_at(part, &value, &settled)).collect();
            settled.push(value);
        }
        let mut pattern = Self::default();
        for part in parts {
            match part {
                Part::Generated(pair) if !settled.contains(&pair) => pattern.push_differences(&pair),
                part => pattern.0.push(part),
            }
        }
        if pattern.pairs().count() > MAX_PAIRS {
            return Self(vec![Part::Generated(Pair::new(first, second))]);
        }
        pattern
    }

    fn push_differences(&mut self, Pair { first, second }: &Pair) {
        let (mut done, mut done_second) = (0, 0);
        for (a, b) in differences(first, second) {
            if a.start < done || b.start < done_second {
                continue;
            }
            self.push_fixed(&first[done..a.start]);
            (done, done_second) = (a.end, b.end);
            self.0.push(Part::Generated(Pair::new(&first[a], &second[b])));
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

    /// Whether there is nothing to speak of besides the generated values.
    pub fn is_all_generated(&self) -> bool {
        self.fixed().flat_map(str::chars).filter(|character| is_word(*character)).count() < MIN_FIXED
    }

    /// Whether `text` differs from this only where it is generated.
    pub fn fits(&self, text: &str) -> bool {
        let mut rest = text;
        let mut after_generated = false;
        for (index, part) in self.0.iter().enumerate() {
            let Part::Fixed(fixed) = part else {
                after_generated = true;
                continue;
            };
            let found = match after_generated {
                false => rest.strip_prefix(fixed.as_str()),
                true if index + 1 == self.0.len() => rest.ends_with(fixed.as_str()).then_some(""),
                true => rest.split_once(fixed.as_str()).map(|(_, after)| after),
            };
            let Some(after) = found else { return false };
            (rest, after_generated) = (after, false);
        }
        after_generated || rest.is_empty()
    }

    /// Whether `text` begins or ends as this does, and so is an earlier form of it.
    pub fn is_akin_to(&self, text: &str) -> bool {
        let starts = matches!(self.0.first(), Some(Part::Fixed(fixed)) if common_prefix(fixed, text) > MIN_FIXED);
        starts || matches!(self.0.last(), Some(Part::Fixed(fixed)) if common_suffix(fixed, text) > MIN_FIXED)
    }

    /// The text, with what `choose` gives for each generated value. It is told what `old` has in that value's place.
    pub fn fill(&self, old: Option<&str>, mut choose: impl FnMut(&Pair, Option<&str>) -> String) -> String {
        let all_fixed = self.fixed().collect::<Vec<_>>().join("\0");
        let mut text = String::new();
        for (index, part) in self.0.iter().enumerate() {
            match part {
                Part::Fixed(fixed) => text += fixed,
                Part::Generated(pair) => {
                    let after = match self.0.get(index + 1) {
                        Some(Part::Fixed(fixed)) => fixed.as_str(),
                        _ => "",
                    };
                    let place = Surroundings { before: &text, after, all_fixed: &all_fixed };
                    let chosen = choose(pair, old.and_then(|old| place.find(pair, old)));
                    text += &chosen;
                }
            }
        }
        text
    }
}

/// Where a generated value stands in the new text.
struct Surroundings<'a> {
    before: &'a str,
    after: &'a str,
    all_fixed: &'a str,
}

impl Surroundings<'_> {
    /// What stands for the value in an older text. Git may have changed anything around it.
    fn find<'t>(&self, pair: &Pair, old: &'t str) -> Option<&'t str> {
        let context = |range: &Range<usize>| {
            common_suffix(self.before, &old[..range.start]).min(MAX_CONTEXT)
                + common_prefix(self.after, &old[range.end..]).min(MAX_CONTEXT)
        };
        let is_unused = |text: &&str| !self.all_fixed.contains(text) && !self.before.contains(text);
        let ranked = |mut ranges: Vec<Range<usize>>| {
            ranges.sort_by_cached_key(|range| Reverse((range.len() == pair.first.len(), context(range))));
            ranges.into_iter().take(MAX_PAIRS).map(|range| &old[range])
        };
        if pair.is_pem() {
            let label = pair.first.lines().next().unwrap_or_default();
            let mut blocks = pem_blocks(old);
            blocks.retain(|block| old[block.clone()].starts_with(label));
            blocks.sort_by_cached_key(|block| Reverse(context(block)));
            return blocks.into_iter().map(|block| &old[block]).find(is_unused);
        }
        let same_length = |start: usize| {
            let range = start..start + pair.first.len();
            (old.get(range.clone()).is_some_and(|text| pair.resembles(text)) && is_boundary(old, range.end))
                .then_some(range)
        };
        // First choice: a line that begins as the value's own does. Git may have set that value, at any length.
        let lead = self.before.rsplit('\n').next().unwrap_or_default();
        let mut on_its_line = Vec::new();
        if self.before.is_empty() || lead.chars().any(is_word) {
            let lines = std::iter::once(0).chain(old.match_indices('\n').map(|(offset, _)| offset + 1));
            let lines = lines.take_while(|line| *line == 0 || !self.before.is_empty());
            for start in lines.filter(|line| old[*line..].starts_with(lead)).map(|line| line + lead.len()) {
                let line = old[start..].split('\n').next().unwrap_or_default();
                let lengths: Vec<_> = match self.after.chars().next() {
                    None | Some('\n') => vec![line.len()],
                    Some(next) => line.match_indices(next).map(|(length, _)| length).take(MAX_PAIRS).collect(),
                };
                on_its_line.extend(same_length(start));
                on_its_line
                    .extend(lengths.into_iter().filter(|length| *length > 0).map(|length| start..start + length));
            }
        }
        if let Some(found) = ranked(on_its_line).find(|text| !self.all_fixed.contains(&format!("{lead}{text}"))) {
            return Some(found);
        }
        // Else a word of the same length that the new text has no other use for.
        if pair.first.len() < MIN_RECOGNISABLE {
            return None;
        }
        ranked((0..old.len()).filter(|start| is_boundary(old, *start)).filter_map(same_length).collect())
            .find(is_unused)
    }
}

/// Splits a part at each occurrence of `value`, if both renders have it equally often.
fn cut_at(part: Part, value: &Pair, settled: &[Pair]) -> Vec<Part> {
    let Part::Generated(pair) = &part else { return vec![part] };
    let firsts: Vec<_> = pair.first.split(&value.first).collect();
    let seconds: Vec<_> = pair.second.split(&value.second).collect();
    if settled.contains(pair) || firsts.len() != seconds.len() {
        return vec![part];
    }
    let mut parts = Vec::new();
    for (first, second) in firsts.into_iter().zip(seconds) {
        parts.extend([Part::Generated(Pair::new(first, second)), Part::Generated(value.clone())]);
    }
    parts.pop();
    parts
}

/// The stretches in which two texts differ, widened to whole words.
fn differences(first: &str, second: &str) -> Vec<(Range<usize>, Range<usize>)> {
    let mut found: Vec<(Range<usize>, Range<usize>)> = Vec::new();
    let (lines, second_lines) = (line_ranges(first), line_ranges(second));
    let pieces = match lines.len() == second_lines.len() {
        true => lines.into_iter().zip(second_lines).collect(),
        false => vec![(0..first.len(), 0..second.len())],
    };
    for (line, second_line) in pieces {
        for (a, b) in differing_words(&first[line.clone()], &second[second_line.clone()]) {
            let a = line.start + a.start..line.start + a.end;
            let b = second_line.start + b.start..second_line.start + b.end;
            let is_near = |last: &Range<usize>| {
                first[last.end..a.start].chars().filter(|character| is_word(*character)).count() < MIN_FIXED
                    && !is_salted_hash(&first[last.clone()])
                    && !is_salted_hash(&first[a.clone()])
            };
            match found.last_mut().filter(|(last, _)| is_near(last)) {
                Some((last, second_last)) => (last.end, second_last.end) = (a.end, b.end),
                None => found.push((a, b)),
            }
        }
    }
    found
}

/// Word by word if the words line up, and otherwise one stretch from the first difference to the last.
fn differing_words(first: &str, second: &str) -> Vec<(Range<usize>, Range<usize>)> {
    if first == second {
        return Vec::new();
    }
    if let Some((hash, input)) = salted_hash(first, second) {
        let mut found = differing_words(&first[..hash.start], &second[..input.start]);
        let after = differing_words(&first[hash.end..], &second[input.end..]);
        found.push((hash.clone(), input.clone()));
        let moved = |range: Range<usize>, by: usize| range.start + by..range.end + by;
        found.extend(after.into_iter().map(|(a, b)| (moved(a, hash.end), moved(b, input.end))));
        return found;
    }
    let (words, second_words) = (runs(first), runs(second));
    let is_a_word = |text: &str| text.starts_with(is_word);
    if words.len() == second_words.len() {
        let mut pairs: Vec<_> = words.into_iter().zip(second_words).collect();
        pairs.retain(|(a, b)| first[a.clone()] != second[b.clone()]);
        if pairs.iter().all(|(a, b)| is_a_word(&first[a.clone()]) && is_a_word(&second[b.clone()])) {
            return pairs;
        }
    }
    let prefix = common_prefix(first, second);
    let suffix = common_suffix(&first[prefix..], &second[prefix..]);
    // The two may begin or end alike by chance. A comparison render's random values have no punctuation to share.
    let start = first[..prefix].trim_end_matches(is_word).len();
    let rest = first[first.len() - suffix..].trim_start_matches(is_word).len();
    vec![(start..first.len() - rest, start..second.len() - rest)]
}

/// A line's only salted hash, and the input that a comparison render has in its place. Other random values are as long
/// in one render as in the other.
fn salted_hash(first: &str, second: &str) -> Option<(Range<usize>, Range<usize>)> {
    let start = first.find(BCRYPT_BEGIN).filter(|start| first.rfind(BCRYPT_BEGIN) == Some(*start))?;
    let hash = start..start + BCRYPT_LENGTH;
    let after = first.get(hash.end..)?;
    let input = start..second.len().checked_sub(after.len())?;
    second.get(input.clone())?;
    let lines_up = first[..start].chars().next_back() == second[..start].chars().next_back()
        && after.chars().next() == second[input.end..].chars().next();
    (lines_up && first[hash.clone()] != second[input.clone()]).then_some((hash, input))
}

/// Whether a text is the output of `bcrypt` and no more.
pub(super) fn is_salted_hash(text: &str) -> bool {
    text.starts_with(BCRYPT_BEGIN) && text.len() == BCRYPT_LENGTH
}

fn is_word(character: char) -> bool {
    character.is_ascii_alphanumeric() || character == '_'
}

fn is_boundary(text: &str, offset: usize) -> bool {
    text.is_char_boundary(offset) && !(text[..offset].ends_with(is_word) && text[offset..].starts_with(is_word))
}

/// The words, and what lies between them.
fn runs(text: &str) -> Vec<Range<usize>> {
    let chunks = text.as_bytes().chunk_by(|a, b| is_word((*a).into()) == is_word((*b).into()));
    let mut end = 0;
    let range = |chunk: &[u8]| {
        end += chunk.len();
        end - chunk.len()..end
    };
    chunks.map(range).collect()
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

fn pem_blocks(text: &str) -> Vec<Range<usize>> {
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

/// In bytes.
fn common_prefix(a: &str, b: &str) -> usize {
    a.chars().zip(b.chars()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}

/// In bytes.
fn common_suffix(a: &str, b: &str) -> usize {
    a.chars().rev().zip(b.chars().rev()).take_while(|(a, b)| a == b).map(|(a, _)| a.len_utf8()).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `#` and `^` stand for two generated values.
    fn kept(template: &str, old: &str) -> String {
        let first = template.replace('#', "Aa1Aa1Aa1A").replace('^', "Cc3Cc3Cc");
        let second = template.replace('#', "Bb2Bb2Bb2B").replace('^', "Dd4Dd4Dd");
        Pattern::of(&first, &second, &[]).fill(Some(old), |_, old| old.unwrap_or("NEW").into())
    }

    #[test]
    fn a_value_is_found_again_whatever_git_changes_around_it() {
        for (template, old, expected) in [
            ("pg://app:#@db2/x", "pg://app:0ldPassw0r@db1/x", "pg://app:0ldPassw0r@db2/x"),
            ("pg://bob:#@db", "pg://app:0ldPassw0r@db", "pg://bob:0ldPassw0r@db"),
            ("pg://app:#@db", "pg://app:from-git!@db", "pg://app:from-git!@db"),
            ("pw=#", "pw=0ldPassw0r;timeout=5", "pw=0ldPassw0r"),
            ("user=^;pass=#;v=2", "user=0ldUser0;pass=0ldPassw0r;v=1", "user=0ldUser0;pass=0ldPassw0r;v=2"),
            ("new: 1\npass: #\nport: 2\n", "pass: 0ldPassw0r\nport: 1\n", "new: 1\npass: 0ldPassw0r\nport: 2\n"),
            ("[db]\nsecret = \"#\"\n", "db:\n  pass: 0ldPassw0r\n", "[db]\nsecret = \"0ldPassw0r\"\n"),
            ("one:\n pw: #\ntwo:\n pw: ^\n", "two:\n pw: 2\none:\n pw: 1\n", "one:\n pw: 1\ntwo:\n pw: 2\n"),
            ("host: db1\ntoken: #\n", "host: db1\n", "host: db1\ntoken: NEW\n"),
            ("host: databases1\ntoken: #\n", "host: databases1\n", "host: databases1\ntoken: NEW\n"),
            ("one:\n pw: git\ntwo:\n pw: #\n", "one:\n pw: git\n", "one:\n pw: git\ntwo:\n pw: NEW\n"),
        ] {
            assert_eq!(kept(template, old), expected, "{template}");
        }
    }

    #[test]
    fn any_random_password_in_a_file_survives_a_change_beside_it() {
        let mut random = fastrand::Rng::with_seed(3);
        let alphanumeric: Vec<char> = ('0'..='9').chain('a'..='z').chain('A'..='Z').collect();
        let base64 = [alphanumeric.as_slice(), &['+', '/']].concat();
        for alphabet in [alphanumeric.clone(), base64, (' '..='~').collect(), ('0'..='9').collect()] {
            for _ in 0..300 {
                let mut password = |from: &[char]| (0..16).map(|_| *random.choice(from).unwrap()).collect::<String>();
                let file = |password: &str, port: u32| format!("user=app;password={password};port={port}");
                let (first, second, old) = (password(&alphabet), password(&alphanumeric), password(&alphabet));
                let pattern = Pattern::of(&file(&first, 2), &file(&second, 2), &[]);
                let kept = pattern.fill(Some(&file(&old, 1)), |pair, old| old.unwrap_or(&pair.first).into());
                assert_eq!(kept, file(&old, 2));
            }
        }
    }

    #[test]
    fn a_fuzzed_text_is_rebuilt_from_its_pattern() {
        let sample =
            "a: é1\n-----BEGIN X-----\nAB\n-----END X-----\0a: é2+\n-----BEGIN X-----\nCD\n-----END X-----\0a: 3";
        tandem_manifest::fuzz::text(&[sample], |text| {
            let [first, second, old] = text.split('\0').collect::<Vec<_>>()[..] else { return false };
            let pattern = Pattern::of(first, second, &[Pair::new("AB", "CD")]);
            assert_eq!(pattern.fill(Some(old), |pair, _| pair.first.clone()), first);
            true
        });
    }
}

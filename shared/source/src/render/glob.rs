//! Globs with the meanings that Argo CD gives them. It has two syntaxes, and neither is
//! `globset`'s.

use std::str::Chars;

use regex::Regex;

const MAX_BYTES: usize = 4096;
/// The maximum number of parts in a `helm.valueFiles` glob once its braces are expanded.
pub(super) const MAX_PARTS: usize = 500;

/// Why a pattern is not a valid glob.
#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("it is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("it has over {MAX_PARTS} parts")]
    TooManyParts,
    #[error("its braces do not pair up")]
    UnpairedBrace,
    #[error("a [ is not closed, or holds nothing")]
    UnclosedClass,
    #[error("a [ that starts with a range may hold nothing else")]
    MixedClass,
    #[error("it ends with a backslash")]
    TrailingBackslash,
    #[error("it has a range that runs backwards, or is too complex")]
    InvalidRegex,
}

/// One character between `[` and `]`.
#[derive(Clone, Copy)]
struct Member {
    character: char,
    is_escaped: bool,
}

impl Member {
    /// Whether it is the `-` of a range.
    fn is_range_dash(self) -> bool {
        self.character == '-' && !self.is_escaped
    }

    fn regex(self) -> String {
        literal(self.character)
    }
}

/// A glob for a whole path, as in `directory.include`. `*` and `?` also match `/`, and `**` is the
/// same as `*`.
pub(super) fn path(pattern: &str) -> Result<Regex, Error> {
    check_length(pattern)?;
    let mut regex = String::new();
    let mut depth = 0_usize;
    let mut rest = pattern.chars();
    while let Some(character) = rest.next() {
        match character {
            '{' => {
                depth += 1;
                regex.push_str("(?:");
            }
            '}' if depth > 0 => {
                depth -= 1;
                regex.push(')');
            }
            ',' if depth > 0 => regex.push('|'),
            '[' => regex.push_str(&path_class(&mut rest)?),
            other => regex.push_str(&translate_character(other, &mut rest)?),
        }
    }
    if depth > 0 {
        Err(Error::UnpairedBrace)
    } else {
        compile(&regex)
    }
}

/// A glob for one name in a folder, with no braces, as between the slashes in `helm.valueFiles`.
pub(super) fn name(pattern: &str) -> Result<Regex, Error> {
    let mut regex = String::new();
    let mut rest = pattern.chars();
    while let Some(character) = rest.next() {
        match character {
            '[' => regex.push_str(&name_class(&mut rest)?),
            other => regex.push_str(&translate_character(other, &mut rest)?),
        }
    }
    compile(&regex)
}

pub(super) fn check_length(pattern: &str) -> Result<(), Error> {
    if pattern.len() > MAX_BYTES {
        Err(Error::TooLong)
    } else {
        Ok(())
    }
}

fn compile(regex: &str) -> Result<Regex, Error> {
    Regex::new(&format!("(?s)^(?:{regex})$")).map_err(|_| Error::InvalidRegex)
}

fn translate_character(character: char, rest: &mut Chars) -> Result<String, Error> {
    Ok(match character {
        '*' => ".*".into(),
        '?' => ".".into(),
        '\\' => literal(rest.next().ok_or(Error::TrailingBackslash)?),
        other => literal(other),
    })
}

fn literal(character: char) -> String {
    regex::escape(character.encode_utf8(&mut [0; 4]))
}

/// Only `!` negates. The class is one range, or else a list in which `-` is itself.
fn path_class(rest: &mut Chars) -> Result<String, Error> {
    let negation = negation(rest, &['!']);
    match members(rest)?[..] {
        [low, dash, high] if !low.is_escaped && dash.is_range_dash() => {
            Ok(format!("[{negation}{}-{}]", low.regex(), high.regex()))
        }
        [low, dash, ..] if !low.is_escaped && dash.is_range_dash() => Err(Error::MixedClass),
        ref list => {
            let list: String = list.iter().copied().map(Member::regex).collect();
            Ok(format!("[{negation}{list}]"))
        }
    }
}

/// `!` or `^` negates. The class holds any number of characters and ranges.
fn name_class(rest: &mut Chars) -> Result<String, Error> {
    let mut class = format!("[{}", negation(rest, &['!', '^']));
    let members = members(rest)?;
    let mut members = &members[..];
    loop {
        members = match members {
            [] => return Ok(class + "]"),
            [low, dash, high, more @ ..] if dash.is_range_dash() => {
                class.push_str(&format!("{}-{}", low.regex(), high.regex()));
                more
            }
            [member, more @ ..] => {
                class.push_str(&member.regex());
                more
            }
        };
    }
}

fn negation(rest: &mut Chars, negators: &[char]) -> &'static str {
    let Some(after) = rest.as_str().strip_prefix(negators) else {
        return "";
    };
    *rest = after.chars();
    "^"
}

/// The characters up to the `]`.
fn members(rest: &mut Chars) -> Result<Vec<Member>, Error> {
    let mut members = Vec::new();
    loop {
        match rest.next().ok_or(Error::UnclosedClass)? {
            ']' if members.is_empty() => return Err(Error::UnclosedClass),
            ']' => return Ok(members),
            '\\' => members.push(Member {
                character: rest.next().ok_or(Error::UnclosedClass)?,
                is_escaped: true,
            }),
            character => members.push(Member {
                character,
                is_escaped: false,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuzzed_glob_is_refused_or_compiled() {
        tandem_fuzz::text(&["{a,b/**}/[!a-c]?\\*.yaml", "[a\\]é-]*"], |text| {
            [path(text), name(text)].iter().any(Result::is_ok)
        });
        for bad in [
            "{a",
            "[a",
            "[]",
            "[z-a]",
            "[a-cx]",
            "a\\",
            &"a".repeat(MAX_BYTES + 1),
        ] {
            assert!(path(bad).is_err(), "{bad}");
        }
    }
}

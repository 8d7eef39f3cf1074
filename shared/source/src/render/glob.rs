//! Globs with the meanings that Argo CD gives them. It has two syntaxes, and neither is
//! `globset`'s.

use std::str::Chars;

use regex::Regex;

/// The most bytes in a glob.
const MAX_BYTES: usize = 4096;
const OPEN_CLASS: &str = "a [ is not closed, or holds nothing";
pub(super) const OPEN_BRACE: &str = "its braces do not pair up";

/// Why a text is no glob.
pub(super) type Fault = &'static str;

/// A glob for a whole path, as in `directory.include`. `*` and `?` also match `/`, and `**` is the
/// same as `*`.
pub(super) fn path(pattern: &str) -> Result<Regex, Fault> {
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
            other => regex.push_str(&single(other, &mut rest)?),
        }
    }
    if depth > 0 {
        Err(OPEN_BRACE)
    } else {
        compile(&regex)
    }
}

/// A glob for one name in a folder, with no braces, as between the slashes in `helm.valueFiles`.
pub(super) fn name(pattern: &str) -> Result<Regex, Fault> {
    let mut regex = String::new();
    let mut rest = pattern.chars();
    while let Some(character) = rest.next() {
        match character {
            '[' => regex.push_str(&name_class(&mut rest)?),
            other => regex.push_str(&single(other, &mut rest)?),
        }
    }
    compile(&regex)
}

pub(super) fn check_length(pattern: &str) -> Result<(), Fault> {
    if pattern.len() > MAX_BYTES {
        Err("it is longer than 4096 bytes")
    } else {
        Ok(())
    }
}

fn compile(regex: &str) -> Result<Regex, Fault> {
    Regex::new(&format!("(?s)^(?:{regex})$"))
        .map_err(|_| "it has a range that runs backwards, or is too complex")
}

fn single(character: char, rest: &mut Chars) -> Result<String, Fault> {
    Ok(match character {
        '*' => ".*".into(),
        '?' => ".".into(),
        '\\' => literal(rest.next().ok_or("it ends with a backslash")?),
        other => literal(other),
    })
}

fn literal(character: char) -> String {
    regex::escape(character.encode_utf8(&mut [0; 4]))
}

/// Only `!` negates. The class is one range, or else a list in which `-` is itself.
fn path_class(rest: &mut Chars) -> Result<String, Fault> {
    let negation = negation(rest, &['!']);
    match members(rest)?[..] {
        [(low, false), ('-', false), (high, _)] => {
            Ok(format!("[{negation}{}-{}]", literal(low), literal(high)))
        }
        [(_, false), ('-', false), ..] => Err("a [ that starts with a range may hold nothing else"),
        ref list => Ok(format!(
            "[{negation}{}]",
            list.iter()
                .map(|(member, _)| literal(*member))
                .collect::<String>()
        )),
    }
}

/// `!` or `^` negates. The class holds any number of characters and ranges.
fn name_class(rest: &mut Chars) -> Result<String, Fault> {
    let mut class = format!("[{}", negation(rest, &['!', '^']));
    let members = members(rest)?;
    let mut members = &members[..];
    loop {
        members = match members {
            [] => return Ok(class + "]"),
            [(low, _), ('-', false), (high, _), more @ ..] => {
                class.push_str(&format!("{}-{}", literal(*low), literal(*high)));
                more
            }
            [(member, _), more @ ..] => {
                class.push_str(&literal(*member));
                more
            }
        };
    }
}

fn negation(rest: &mut Chars, marks: &[char]) -> &'static str {
    let Some(after) = rest.as_str().strip_prefix(marks) else {
        return "";
    };
    *rest = after.chars();
    "^"
}

/// The characters up to the `]`, each with whether it was escaped.
fn members(rest: &mut Chars) -> Result<Vec<(char, bool)>, Fault> {
    let mut members = Vec::new();
    loop {
        match rest.next().ok_or(OPEN_CLASS)? {
            ']' if members.is_empty() => return Err(OPEN_CLASS),
            ']' => return Ok(members),
            '\\' => members.push((rest.next().ok_or(OPEN_CLASS)?, true)),
            member => members.push((member, false)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fuzzed_glob_is_refused_or_compiled() {
        tandem_manifest::fuzz::text(&["{a,b/**}/[!a-c]?\\*.yaml", "[a\\]é-]*"], |text| {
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

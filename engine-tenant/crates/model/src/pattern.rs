//! Argo CD's patterns: globs with `*`, `?`, `[a-z]` and `{a,b}`, and in some lists a leading `!`.
//!
//! They are no path globs. `**` may stand anywhere, and `a/**/b` does not match `a/b`.

use std::{borrow::Cow, fmt};

use regex::Regex;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::Deserialize;

use crate::repo_url::normalise;

/// A pattern that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a valid pattern: check its brackets, braces and backslashes")]
pub struct BadPattern(String);

/// A glob whose `*` matches any text.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Glob {
    text: String,
    /// `None` for a text with no wildcard.
    regex: Option<Regex>,
}

impl Glob {
    /// `one` is the expression for a character that `*` and `?` may match.
    fn compile(text: String, one: &str) -> Result<Self, BadPattern> {
        if !text.contains(['*', '?', '[', '{', '\\']) {
            return Ok(Self { text, regex: None });
        }
        match translate(&text, one).and_then(|expression| Regex::new(&expression).ok()) {
            Some(regex) => Ok(Self {
                text,
                regex: Some(regex),
            }),
            None => Err(BadPattern(text)),
        }
    }

    /// Whether the whole of `value` matches.
    pub fn matches(&self, value: &str) -> bool {
        self.regex
            .as_ref()
            .map_or(self.text == value, |regex| regex.is_match(value))
    }

    /// Whether this is `value` outright, with no wildcard.
    pub fn names(&self, value: &str) -> bool {
        self.regex.is_none() && self.text == value
    }

    /// Whether the pattern was left out.
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }
}

fn translate(glob: &str, one: &str) -> Option<String> {
    let literal = |c: char| regex::escape(c.encode_utf8(&mut [0; 4]));
    let mut expression = String::from("(?s)^");
    let mut open_braces = 0;
    let mut chars = glob.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '*' if chars.next_if_eq(&'*').is_some() => expression += ".*",
            '*' => expression += &format!("{one}*"),
            '?' => expression += one,
            '\\' => expression += &literal(chars.next()?),
            '[' => {
                expression += if chars.next_if_eq(&'!').is_some() {
                    "[^"
                } else {
                    "["
                };
                loop {
                    match chars.next()? {
                        ']' => break expression.push(']'),
                        '-' => expression.push('-'),
                        member => expression += &literal(member),
                    }
                }
            }
            '{' => {
                open_braces += 1;
                expression += "(?:";
            }
            ',' if open_braces > 0 => expression.push('|'),
            '}' if open_braces > 0 => {
                open_braces -= 1;
                expression.push(')');
            }
            other => expression += &literal(other),
        }
    }
    Some(expression + "$")
}

impl TryFrom<String> for Glob {
    type Error = BadPattern;

    fn try_from(text: String) -> Result<Self, BadPattern> {
        Self::compile(text, ".")
    }
}

/// A glob that a leading `!` may negate.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(try_from = "String")]
pub struct Negatable {
    text: String,
    glob: Glob,
}

impl Negatable {
    fn is_negated(&self) -> bool {
        self.text.starts_with('!')
    }

    /// A negated pattern admits all that it does not match.
    pub fn admits(&self, value: &str) -> bool {
        self.glob.matches(value) != self.is_negated()
    }

    /// Whether this is a negated pattern that matches `value`.
    pub fn vetoes(&self, value: &str) -> bool {
        self.is_negated() && self.glob.matches(value)
    }

    /// Whether this admits `value` outright, with no wildcard and no negation.
    pub fn names(&self, value: &str) -> bool {
        !self.is_negated() && self.glob.names(value)
    }
}

impl TryFrom<String> for Negatable {
    type Error = BadPattern;

    fn try_from(text: String) -> Result<Self, BadPattern> {
        let glob = text
            .strip_prefix('!')
            .unwrap_or(&text)
            .to_owned()
            .try_into()?;
        Ok(Self { text, glob })
    }
}

/// An entry of `sourceRepos`, for matching normalised URLs. `*` stops at `/`, unless it stands
/// alone.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct RepoPattern(pub Negatable);

impl TryFrom<String> for RepoPattern {
    type Error = BadPattern;

    fn try_from(text: String) -> Result<Self, BadPattern> {
        let body = normalise(text.strip_prefix('!').unwrap_or(&text));
        let one = if body == "*" { "." } else { "[^/]" };
        Ok(Self(Negatable {
            glob: Glob::compile(body, one)?,
            text,
        }))
    }
}

/// An entry of `sourceNamespaces`: a glob, or a regular expression between slashes.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct GlobOrRegex(pub Glob);

impl TryFrom<String> for GlobOrRegex {
    type Error = BadPattern;

    fn try_from(text: String) -> Result<Self, BadPattern> {
        match text
            .strip_prefix('/')
            .and_then(|rest| rest.strip_suffix('/'))
            .map(Regex::new)
        {
            None => text.try_into().map(Self),
            Some(Ok(regex)) => Ok(Self(Glob {
                text,
                regex: Some(regex),
            })),
            Some(Err(_)) => Err(BadPattern(text)),
        }
    }
}

/// Each pattern is shown and declared in the schema as the string that it was read from.
macro_rules! written_as_text {
    ($($pattern:ident: $($text:tt).+;)*) => {$(
        impl fmt::Display for $pattern {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.$($text).+)
            }
        }

        impl JsonSchema for $pattern {
            fn schema_name() -> Cow<'static, str> {
                stringify!($pattern).into()
            }

            fn json_schema(generator: &mut SchemaGenerator) -> Schema {
                String::json_schema(generator)
            }
        }
    )*};
}

written_as_text! {
    Glob: text;
    Negatable: text;
    RepoPattern: 0 .text;
    GlobOrRegex: 0 .text;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn globs_match_whole_values() {
        for (glob, value, expected) in [
            ("team-*", "team-a/b", true),
            ("team-*", "my-team-a", false),
            ("team-?", "team-ab", false),
            ("a.b*", "axb", false),
            ("{dev,qa}-[a-c]", "qa-b", true),
            ("{dev,qa}-[!a-c]", "qa-b", false),
            ("{dev,qa}", "dev-x", false),
            ("a,b*", "a", false),
            (r"a\*", "a*", true),
            ("", "", true),
            ("", "a", false),
        ] {
            assert_eq!(
                Glob::try_from(glob.to_owned()).unwrap().matches(value),
                expected,
                "{glob} on {value}"
            );
        }
    }

    #[test]
    fn unfinished_patterns_are_refused() {
        for glob in ["[a", "{a,b", "a\\", "[z-a]"] {
            assert!(Glob::try_from(glob.to_owned()).is_err(), "{glob}");
        }
    }
}

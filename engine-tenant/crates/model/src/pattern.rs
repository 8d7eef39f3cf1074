//! Argo CD's patterns: globs with `*`, `?`, `[a-z]` and `{a,b}`, and in some lists a leading `!`.
//!
//! These are not path globs: `**` may appear anywhere, and `a/**/b` does not match `a/b`.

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
    /// `any_char` is the expression for a character that `*` and `?` may match.
    fn compile(text: String, any_char: &str) -> Result<Self, BadPattern> {
        if !text.contains(['*', '?', '[', '{', '\\']) {
            return Ok(Self { text, regex: None });
        }
        match translate(&text, any_char).and_then(|expression| Regex::new(&expression).ok()) {
            Some(regex) => Ok(Self {
                text,
                regex: Some(regex),
            }),
            None => Err(BadPattern(text)),
        }
    }

    /// Whether the whole of `value` matches.
    pub fn matches(&self, value: &str) -> bool {
        match &self.regex {
            Some(regex) => regex.is_match(value),
            None => self.text == value,
        }
    }

    /// Whether this is exactly `value`, with no wildcard.
    pub fn names(&self, value: &str) -> bool {
        self.regex.is_none() && self.text == value
    }

    /// Whether the pattern was left out.
    pub fn is_empty(&self) -> bool {
        self.text.is_empty()
    }
}

/// Converts a glob to a regular expression; `None` if a bracket or an escape is unfinished.
fn translate(glob: &str, any_char: &str) -> Option<String> {
    let literal = |c: char| regex::escape(c.encode_utf8(&mut [0; 4]));
    let mut expression = String::from("(?s)^");
    let mut open_braces = 0;
    let mut chars = glob.chars().peekable();
    while let Some(c) = chars.next() {
        match c {
            '*' if chars.next_if_eq(&'*').is_some() => expression += ".*",
            '*' => expression += &format!("{any_char}*"),
            '?' => expression += any_char,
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

    /// Whether the pattern allows `value`. A negated pattern allows everything that it does not
    /// match.
    pub fn admits(&self, value: &str) -> bool {
        self.glob.matches(value) != self.is_negated()
    }

    /// Whether this is a negated pattern that matches `value`.
    pub fn vetoes(&self, value: &str) -> bool {
        self.is_negated() && self.glob.matches(value)
    }

    /// Whether this is exactly `value`, with no wildcard and no negation.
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

/// An entry of `sourceRepos`, for matching normalised URLs. `*` stops at `/`, unless it is the
/// whole pattern.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
pub struct RepoPattern(pub Negatable);

impl TryFrom<String> for RepoPattern {
    type Error = BadPattern;

    fn try_from(text: String) -> Result<Self, BadPattern> {
        let body = normalise(text.strip_prefix('!').unwrap_or(&text));
        let any_char = if body == "*" { "." } else { "[^/]" };
        Ok(Self(Negatable {
            glob: Glob::compile(body, any_char)?,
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
        let Some(expression) = text
            .strip_prefix('/')
            .and_then(|rest| rest.strip_suffix('/'))
        else {
            return Glob::try_from(text).map(Self);
        };
        match Regex::new(expression) {
            Ok(regex) => Ok(Self(Glob {
                text,
                regex: Some(regex),
            })),
            Err(_) => Err(BadPattern(text)),
        }
    }
}

/// Each pattern is shown and declared in the schema as the string that it was read from.
macro_rules! impl_display_and_schema {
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

impl_display_and_schema! {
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

//! The patterns of the `git` generator. Argo CD gives those of `files` to `git ls-files`, and those
//! of `directories` to Go's `path.Match`. Neither gives `**` or braces a meaning. Its new globbing
//! for `files`, which a setting turns on, does.
//!
//! A pattern that looks as if it matched something, but matches nothing there, is refused, because
//! an empty result deletes the set's Applications.

use globset::GlobBuilder;
use regex::bytes::{Regex, RegexBuilder};

const WILDCARDS: [char; 4] = ['*', '?', '[', '\\'];
const MAX_BYTES: usize = 1024;

/// Why a pattern is refused. Each message follows the pattern.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("must name something inside the repository, with no `..` and no `/` at its start")]
    OutsideRepository,
    #[error("starts with `:`, and Git's pathspec magic is not supported; use `exclude`")]
    PathspecMagic,
    #[error("has a wildcard and ends in `/`, so it matches no file; end it with `*`")]
    TrailingSlash,
    #[error("matches no folder; write it with no `./`, and no `/` at either end")]
    EmptySegment,
    #[error("is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("is no pattern: {}", .0.kind())]
    Syntax(globset::Error),
    #[error("has a `[...]` that is not valid")]
    InvalidClass,
    #[error("has a `[` with no `]`")]
    UnclosedClass,
    #[error(
        "has a `{{`, which offers no choice here; write an entry for each path, or `\\{{` for a \
         brace"
    )]
    Brace,
    #[error("ends in a backslash")]
    TrailingBackslash,
}

#[derive(Clone, Copy, PartialEq)]
enum Notation {
    /// Wildcards match bytes, `/` among them.
    Git,
    /// Wildcards match characters, and `*` and `?` stop at `/`.
    Go,
    /// As in a shell: only `**` crosses folders, and braces offer a choice.
    Shell,
}

pub struct Glob {
    notation: Notation,
    pattern: String,
    regex: Regex,
}

impl Glob {
    pub fn for_files(written: &str) -> Result<Self, Error> {
        let parts = segments(written);
        if written.is_empty() || written.starts_with('/') || parts.contains(&"..") {
            return Err(Error::OutsideRepository);
        }
        if written.starts_with(':') {
            return Err(Error::PathspecMagic);
        }
        if written.ends_with('/') && written.contains(WILDCARDS) {
            return Err(Error::TrailingSlash);
        }
        Self::new(Notation::Git, parts.join("/"))
    }

    pub fn for_files_with_new_globbing(written: &str) -> Result<Self, Error> {
        let parts = segments(written);
        if parts.is_empty() || parts.contains(&"..") {
            return Err(Error::OutsideRepository);
        }
        Self::new(Notation::Shell, parts.join("/"))
    }

    pub fn for_folders(written: &str) -> Result<Self, Error> {
        if written.split('/').any(|part| part == "..") {
            return Err(Error::OutsideRepository);
        }
        if written.split('/').any(|part| matches!(part, "" | ".")) {
            return Err(Error::EmptySegment);
        }
        Self::new(Notation::Go, written.into())
    }

    fn new(notation: Notation, pattern: String) -> Result<Self, Error> {
        if pattern.len() > MAX_BYTES {
            return Err(Error::TooLong);
        }
        let expression = if notation == Notation::Shell {
            let glob = GlobBuilder::new(&pattern)
                .backslash_escape(true)
                .literal_separator(true)
                .build();
            glob.map_err(Error::Syntax)?.regex().to_owned()
        } else {
            format!("^{}$", translate(notation, &pattern)?)
        };
        let mut builder = RegexBuilder::new(&format!("(?s){expression}"));
        let regex = builder
            .unicode(notation == Notation::Go)
            .build()
            .map_err(|_| Error::InvalidClass)?;
        Ok(Self {
            notation,
            pattern,
            regex,
        })
    }

    /// Git also takes the pattern as a plain name, of a file or of a folder. A folder's name
    /// matches all that it holds.
    pub fn matches(&self, path: &str) -> bool {
        let is_named = self.pattern.is_empty() || is_within(path, &self.pattern);
        (self.notation == Notation::Git && is_named) || self.regex.is_match(path.as_bytes())
    }

    /// Whether something in a folder could match.
    pub fn may_match_inside(&self, folder: &str) -> bool {
        let literal_prefix = self
            .pattern
            .split(|c| WILDCARDS.contains(&c) || c == '{')
            .next()
            .unwrap_or_default();
        // A class can match a `/` too.
        let is_shallow = folder.matches('/').count() < self.pattern.matches(['/', '[']).count();
        (self.notation != Notation::Go || is_shallow)
            && (folder.starts_with(literal_prefix) || is_within(literal_prefix, folder))
    }
}

/// A path's names, without the empty ones and `.`.
fn segments(path: &str) -> Vec<&str> {
    path.split('/')
        .filter(|part| !matches!(*part, "" | "."))
        .collect()
}

fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder)
        .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// A pattern in Git's or Go's notation as a regular expression.
fn translate(notation: Notation, pattern: &str) -> Result<String, Error> {
    let (any, units): (_, String) = if notation == Notation::Git {
        (".", pattern.bytes().map(char::from).collect())
    } else {
        ("[^/]", pattern.into())
    };
    let mut regex = String::new();
    let mut rest = units.as_str();
    while let Some(first) = rest.chars().next() {
        if first == '{' {
            return Err(Error::Brace);
        }
        if !matches!(first, '*' | '?' | '[') {
            regex.push_str(&take_literal(&mut rest).ok_or(Error::TrailingBackslash)?);
            continue;
        }
        rest = &rest[1..];
        match first {
            '*' => regex.extend([any, "*"]),
            '?' => regex.push_str(any),
            _ => regex.push_str(&take_class(notation, &mut rest).ok_or(Error::UnclosedClass)?),
        }
    }
    Ok(regex)
}

/// Takes one character, which a backslash may precede.
fn take_literal(rest: &mut &str) -> Option<String> {
    let mut characters = rest.strip_prefix('\\').unwrap_or(rest).chars();
    let code = u32::from(characters.next()?);
    *rest = characters.as_str();
    Some(if code < 0x100 {
        format!("\\x{code:02x}")
    } else {
        format!("\\x{{{code:x}}}")
    })
}

/// Takes what follows a `[`, up to its `]`. Only Git knows `[!a]` and `[[:digit:]]`.
fn take_class(notation: Notation, rest: &mut &str) -> Option<String> {
    let is_git = notation == Notation::Git;
    let mut class = String::from("[");
    if rest.starts_with('^') || (is_git && rest.starts_with('!')) {
        class.push('^');
        *rest = &rest[1..];
    }
    loop {
        if is_git
            && let Some((name, after)) = rest
                .strip_prefix("[:")
                .and_then(|name| name.split_once(":]"))
        {
            class.extend(["[:", &regex::escape(name), ":]"]);
            *rest = after;
        } else {
            class.push_str(&take_literal(rest)?);
            if let Some(after) = rest
                .strip_prefix('-')
                .filter(|after| !after.starts_with(']'))
            {
                *rest = after;
                class.extend(["-", &take_literal(rest)?]);
            }
        }
        if let Some(after) = rest.strip_prefix(']') {
            *rest = after;
            return Some(class + "]");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn with_the_new_globbing_only_two_stars_cross_folders() {
        for (pattern, path, expected) in [
            ("cfg/*/a.json", "cfg/x/a.json", true),
            ("cfg/*/a.json", "cfg/x/y/a.json", false),
            ("cfg/**/a.json", "cfg/a.json", true),
            ("./cfg/**/a.json", "cfg/x/y/a.json", true),
            ("{dev,prod}/a.json", "prod/a.json", true),
            ("cfg", "cfg/a.json", false),
        ] {
            let glob = Glob::for_files_with_new_globbing(pattern).unwrap();
            let is_found =
                glob.may_match_inside(path.rsplit_once('/').unwrap().0) && glob.matches(path);
            assert_eq!(is_found, expected, "{pattern} {path}");
        }
        assert!(
            Glob::for_files_with_new_globbing("../a").is_err()
                && Glob::for_files_with_new_globbing("{a").is_err()
        );
    }
}

//! The patterns in a policy line, which are globs or regular expressions.

use regex::Regex;

use super::line::Effect;
use crate::pattern::{BadPattern, Glob};

/// Why a pattern cannot be parsed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Glob(BadPattern),
    #[error("{0:?} is not a valid regular expression")]
    Regex(String),
}

/// How the patterns of a line are read.
#[derive(Clone, Copy)]
pub enum Syntax {
    Glob,
    Regex,
    /// A project's line under [`super::MatchMode::Regex`]. A Tenant writes globs in any mode, and
    /// `delete/*` as an expression would allow `delete`. So an allow is an expression only if it
    /// has `.*`, and a deny is read both ways.
    Either,
}

#[derive(Clone, Debug)]
pub enum Pattern {
    Anything,
    Glob(Glob),
    /// It may match any part of a value, as in Argo CD.
    Regex(Regex),
    Both(Glob, Regex),
}

impl Pattern {
    pub fn read(text: &str, syntax: Syntax, effect: Effect) -> Result<Self, Error> {
        if text == "*" {
            return Ok(Self::Anything);
        }
        let glob = || Glob::try_from(text.to_owned()).map_err(Error::Glob);
        let regex = || Regex::new(text).map_err(|_| Error::Regex(text.into()));
        match (syntax, effect) {
            (Syntax::Glob, _) => glob().map(Self::Glob),
            (Syntax::Regex, _) => regex().map(Self::Regex),
            (Syntax::Either, Effect::Allow) if text.contains(".*") => regex().map(Self::Regex),
            (Syntax::Either, Effect::Allow) => glob().map(Self::Glob),
            (Syntax::Either, Effect::Deny) => match (glob(), regex()) {
                (Ok(glob), Ok(regex)) => Ok(Self::Both(glob, regex)),
                (Ok(glob), Err(_)) => Ok(Self::Glob(glob)),
                (Err(_), regex) => regex.map(Self::Regex),
            },
        }
    }

    pub fn matches(&self, value: &str) -> bool {
        match self {
            Self::Anything => true,
            Self::Glob(glob) => glob.matches(value),
            Self::Regex(regex) => regex.is_match(value),
            Self::Both(glob, regex) => glob.matches(value) || regex.is_match(value),
        }
    }
}

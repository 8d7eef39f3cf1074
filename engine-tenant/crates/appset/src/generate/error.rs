//! Why a generator fails, and how an invalid element is reported.

use std::fmt::Display;

use kube::core::ParseExpressionError;
use tandem_manifest::{Problem, code, truncate};

use super::{glob, missing};
use crate::template::{self, LimitExceeded};

/// A template can put anything in a message or a name, and one of each is kept for every invalid
/// element.
pub const MAX_MESSAGE_BYTES: usize = 1000;

/// Why a generator, or the whole set, has no result.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// An error in the generator at this path.
    #[error("{field}: {cause}")]
    InField { field: String, cause: Box<Error> },
    /// A repository or the clusters cannot be read, or `elementsYaml` cannot be parsed.
    #[error("{0}")]
    Input(Problem),
    #[error(transparent)]
    Limit(#[from] LimitExceeded),
    #[error(transparent)]
    Template(#[from] template::Error),
    #[error(transparent)]
    MissingValue(#[from] missing::Error),
    /// A field has the wrong type once its templates are filled.
    #[error(transparent)]
    Type(serde_json::Error),
    #[error("its selector is not valid: {0}")]
    Selector(ParseExpressionError),
    #[error("the path {path:?} {cause}")]
    Pattern { path: String, cause: glob::Error },
    #[error("elementsYaml must hold a list")]
    ElementsYamlNotAList,
    /// The generator needs all of its elements, and this one is invalid.
    #[error("{}", .0.message)]
    InvalidElement(Problem),
    /// The sources of two elements.
    #[error("{0} and {1} agree on all mergeKeys; make them differ")]
    DuplicateMergeKeys(String, String),
    #[error("there are over {0} elements; narrow the generators, or split the set")]
    TooManyElements(usize),
    #[error("the set gives over {0} Applications; split it")]
    TooManyApplications(usize),
    #[error("generating the set has crashed; please report this")]
    Panicked,
}

impl Error {
    /// Prefixes the error with the path of a generator or one of its fields.
    pub fn in_field(self, field: &str) -> Self {
        Self::InField {
            field: field.into(),
            cause: Box::new(self),
        }
    }

    pub fn to_problem(&self) -> Problem {
        Problem::new(code::GENERATOR_FAILED, self.to_string())
    }
}

/// An invalid element's problem. `source` names its file, cluster or place in a list.
pub fn invalid_element(source: &str, cause: impl Display) -> Problem {
    Problem::new(
        code::INVALID_ELEMENT,
        truncate(format!("{source}: {cause}"), MAX_MESSAGE_BYTES),
    )
}

//! Why a template cannot be filled.

use super::LimitExceeded;

/// Why the template in a field could not be filled.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {cause}")]
pub struct Error {
    field: String,
    cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error(transparent)]
    Limit(#[from] LimitExceeded),
    /// A syntax error, or the failure of a function, in the interpreter's words.
    #[error("{0}")]
    Interpreter(String),
    #[error("map has no entry for key {0:?}; add it, or use `dig`")]
    MissingKey(String),
    #[error("it branches too deeply, with over {0} of `else if`; use `dict` and `get`")]
    TooManyBranches(usize),
    #[error("function {0:?} is not one that Tandem provides; see docs/reference/applicationset.md")]
    UnknownFunction(String),
    #[error("merge gives a new map and leaves its arguments as they are; assign its result")]
    DiscardedMerge,
    #[error("two keys of one map have the same name once they are filled in")]
    DuplicateKey,
    #[error("the key {0:?} appears twice in one map once it is filled in")]
    DuplicatePatchKey(String),
    #[error("the character U+E000 is reserved; remove it")]
    ReservedCharacter,
    #[error("line {line} of the result: {message}; a value is one scalar unless it ends in toYaml")]
    PatchSyntax { line: u32, message: String },
    /// The output of `toJson` or `toYaml` in a patch cannot be parsed again.
    #[error("{0}")]
    Decode(String),
}

impl Cause {
    pub fn in_field(self, field: &str) -> Error {
        Error {
            field: field.into(),
            cause: self,
        }
    }
}

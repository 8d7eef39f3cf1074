//! Parses YAML and JSON into the values that `kubectl` would send, and writes YAML that `kubectl`
//! reads back unchanged.
//!
//! No error quotes the input, which could be a Secret's value.

mod lines;
mod load;
mod scalar;
mod split;
#[cfg(test)]
mod tests;
mod write;

use std::borrow::Cow;

use serde_json::Value;

pub use self::{lines::Lines, write::to_string};
use crate::{Code, Origin, Problem, code, problem::MAX_PROBLEMS};

/// The maximum size of one file.
pub const MAX_FILE_BYTES: usize = 32 << 20;
/// The deepest nesting, counted through aliases. It leaves room below `serde_json`'s own limit of
/// 128.
pub const MAX_DEPTH: usize = 100;
/// The maximum memory that one document's anchors and aliases may copy.
const MAX_COPIED_BYTES: usize = 32 << 20;
/// The maximum memory for one source's objects, unless its reader has a lower limit.
pub const MAX_LOADED_BYTES: usize = 512 << 20;
/// The maximum memory for a single-document file that is read with [`parse`].
const MAX_SETTINGS_BYTES: usize = 64 << 20;

/// One document of a file. It has no `Debug`, so that a Secret cannot be logged by accident.
pub struct Document {
    /// What `kubectl` reads. Never null.
    pub value: Value,
    /// Where the document and its fields are.
    pub lines: Lines,
    /// Where text starts that `kubectl` drops, because no `---` comes before it.
    pub dropped_line: Option<u32>,
}

/// A file's non-empty documents, or the first error in each invalid document.
pub fn documents(name: &str, bytes: &[u8]) -> Result<Vec<Document>, Vec<Problem>> {
    let text = decode(name, bytes).map_err(|problem| vec![problem])?;
    let mut documents = Vec::new();
    let mut problems = Vec::new();
    for document in stream(name, &text, &mut Budget::default()) {
        match document {
            Ok(document) => documents.push(document),
            Err(_) if problems.len() == MAX_PROBLEMS => break,
            Err(problem) => problems.push(problem),
        }
    }
    if problems.is_empty() {
        Ok(documents)
    } else {
        Err(problems)
    }
}

/// The value of a file that holds one document, or null if it holds none.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Value, Problem> {
    let text = decode(name, bytes)?;
    let mut budget = Budget::new(MAX_SETTINGS_BYTES);
    let mut documents = stream(name, &text, &mut budget);
    let Some(first) = documents.next().transpose()? else {
        return Ok(Value::Null);
    };
    let second = documents.next().transpose()?;
    let second_line = second.map(|document| document.lines.line());
    if let Some(line) = first.dropped_line.or(second_line) {
        let message = "a second document starts here, but only one is expected";
        return Err(Error::syntax(line, message).in_file(name));
    }
    Ok(first.value)
}

/// A file's text: UTF-8, or what its byte order mark says.
pub fn decode<'a>(name: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Problem> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!(
            "the file is larger than {} MiB; split it",
            MAX_FILE_BYTES >> 20
        );
        return Err(Error::new(code::TOO_LARGE, 0, message).in_file(name));
    }
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    // Valid UTF-8 with a NUL in it is most likely UTF-16 without a byte order mark.
    let invalid_character = if malformed { '\u{fffd}' } else { '\0' };
    match text.find(invalid_character) {
        None => Ok(text),
        Some(offset) => {
            let line = 1 + split::line_ends(&text[..offset]);
            Err(Error::new(
                code::ENCODING,
                line,
                "the file is not UTF-8 text; save it as UTF-8",
            )
            .in_file(name))
        }
    }
}

/// Each non-empty document, or its error. The iterator ends early once the budget is spent.
pub(crate) fn stream(
    name: &str,
    text: &str,
    budget: &mut Budget,
) -> impl Iterator<Item = Result<Document, Problem>> {
    split::chunks(text)
        .map_while(|chunk| {
            if budget.is_spent() {
                return None;
            }
            Some(chunk.and_then(|chunk| load::document(&chunk, budget)))
        })
        .filter_map(move |document| document.map_err(|error| error.in_file(name)).transpose())
}

/// An estimate of the memory that parsed values use. The files of one source share a budget, so
/// that together they cannot exhaust memory.
pub(crate) struct Budget {
    loaded: usize,
    limit: usize,
}

impl Default for Budget {
    fn default() -> Self {
        Self::new(MAX_LOADED_BYTES)
    }
}

impl Budget {
    pub(crate) fn new(limit: usize) -> Self {
        Self { loaded: 0, limit }
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.loaded > self.limit
    }

    fn charge(&mut self, bytes: usize, line: u32) -> Result<(), Error> {
        self.loaded += bytes;
        if self.is_spent() {
            let message = format!(
                "the manifests need over {} MiB of memory; split the source",
                self.limit >> 20
            );
            return Err(Error::new(code::TOO_LARGE, line, message));
        }
        Ok(())
    }
}

/// A problem whose file is not known yet.
struct Error {
    code: Code,
    line: u32,
    message: String,
}

impl Error {
    fn new(code: Code, line: u32, message: impl Into<String>) -> Self {
        Self {
            code,
            line,
            message: message.into(),
        }
    }

    fn syntax(line: u32, message: impl Into<String>) -> Self {
        Self::new(code::SYNTAX, line, message)
    }

    fn in_file(self, name: &str) -> Problem {
        Problem::new(self.code, self.message).at(Origin::new(name, self.line))
    }
}

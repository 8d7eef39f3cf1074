//! Parses files into manifests. Anything that could be an object is either read or reported, and
//! never skipped, because an object that disappears from a source is pruned.

mod fields;
#[cfg(test)]
mod fuzzing;
mod shape;
#[cfg(test)]
mod tests;

use std::{borrow::Cow, sync::Arc};

use serde_json::Value;

use self::shape::Shape;
pub use crate::problem::MAX_PROBLEMS;
use crate::{
    Code, Manifest, Object, Origin, Problem, code,
    yaml::{self, Budget, Document, Lines},
};

const SECOND_OBJECT: &str = "a second object starts here; put a line --- before it";

/// What a reader accepts. The default is the root engine's, and skips nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// Skip a file in which nothing looks like a Kubernetes object, as Argo CD does, rather than
    /// reject it.
    pub skip_unrelated: bool,
    /// Accept `metadata.generateName` in place of a name, as hooks need.
    pub generate_name: bool,
    /// The most memory that the objects may take, by estimate.
    pub max_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            skip_unrelated: false,
            generate_name: false,
            max_bytes: yaml::MAX_LOADED_BYTES,
        }
    }
}

impl Options {
    /// Argo CD's rules, for an Application's source. It gets less memory, because all tenants share
    /// one engine.
    pub const APPLICATION: Self = Self {
        skip_unrelated: true,
        generate_name: true,
        max_bytes: 128 << 20,
    };
}

/// One file's objects, under the default [`Options`].
pub fn file(name: &str, bytes: &[u8]) -> Result<Vec<Manifest>, Vec<Problem>> {
    let mut reader = Reader::new(Options::default());
    reader.add(name, bytes);
    reader.finish()
}

/// Reads the files of one source under one limit on memory, and gathers all their problems.
pub struct Reader {
    options: Options,
    budget: Budget,
    output: Output,
}

#[derive(Default)]
struct Output {
    manifests: Vec<Manifest>,
    problems: Vec<Problem>,
}

impl Reader {
    /// Creates an empty reader.
    pub fn new(options: Options) -> Self {
        Self {
            options,
            budget: Budget::new(options.max_bytes),
            output: Output::default(),
        }
    }

    /// Reads one file.
    pub fn add(&mut self, name: &str, bytes: &[u8]) {
        let text = match checked_text(name, bytes) {
            Ok(text) => text,
            Err(problem) => {
                self.report(problem);
                return;
            }
        };
        let mut file = FileReader {
            name: name.into(),
            options: self.options,
            output: &mut self.output,
            is_all_unrelated: true,
        };
        let problems_before = file.output.problems.len();
        for document in yaml::stream(name, &text, &mut self.budget) {
            file.document(document);
            if file.output.problems.len() >= MAX_PROBLEMS {
                return;
            }
        }
        if file.is_all_unrelated && self.options.skip_unrelated {
            self.output.problems.truncate(problems_before);
        }
    }

    /// Adds a problem that the caller found, such as a file that cannot be opened.
    pub fn report(&mut self, problem: Problem) {
        self.output.problems.push(problem);
    }

    /// Whether a limit has been reported, after which more files are not worth reading.
    pub fn is_full(&self) -> bool {
        self.budget.is_spent() || self.output.problems.len() >= MAX_PROBLEMS
    }

    /// Returns every object in the order read, or every problem sorted by location.
    pub fn finish(self) -> Result<Vec<Manifest>, Vec<Problem>> {
        let Output {
            manifests,
            mut problems,
        } = self.output;
        problems.sort();
        problems.truncate(MAX_PROBLEMS);
        if problems.is_empty() {
            Ok(manifests)
        } else {
            Err(problems)
        }
    }
}

fn checked_text<'a>(name: &str, bytes: &'a [u8]) -> Result<Cow<'a, str>, Problem> {
    let text = yaml::decode(name, bytes)?;
    reject_git_artifacts(name, &text)?;
    Ok(text)
}

/// Rejects a file that is a Git LFS pointer or contains merge conflict markers.
pub fn reject_git_artifacts(name: &str, text: &str) -> Result<(), Problem> {
    if text.starts_with("version https://git-lfs.github.com/spec/") {
        let message = "the file is a Git LFS pointer; commit its content without LFS";
        return Err(Problem::new(code::LFS_POINTER, message).at(Origin::new(name, 1)));
    }
    let is_marker = |line: &str| line.starts_with("<<<<<<< ") || line.starts_with(">>>>>>> ");
    match text.lines().position(is_marker) {
        None => Ok(()),
        Some(index) => {
            let message = "the file holds a merge conflict marker; resolve the conflict";
            Err(Problem::new(code::MERGE_CONFLICT, message).at(Origin::new(name, index as u32 + 1)))
        }
    }
}

/// One file being read.
struct FileReader<'a> {
    name: Arc<str>,
    options: Options,
    output: &'a mut Output,
    /// Whether no document so far looks like an object. Unrelated YAML next to an object is never
    /// skipped, because it may be the half of that object that a misplaced `---` split off.
    is_all_unrelated: bool,
}

impl FileReader<'_> {
    fn document(&mut self, document: Result<Document, Problem>) {
        match document {
            Ok(Document {
                dropped_line: Some(line),
                ..
            }) => {
                self.is_all_unrelated = false;
                let message = "kubectl would drop the document that starts here; \
                               put a line --- before it, and end lines with LF or CRLF";
                self.report(code::MISSING_SEPARATOR, line, message);
            }
            Ok(Document { value, lines, .. }) => self.value(value, &lines),
            Err(problem) => {
                self.is_all_unrelated = false;
                self.output.problems.push(problem);
            }
        }
    }

    fn value(&mut self, value: Value, lines: &Lines) {
        let shape = shape::of(&value);
        if shape != Shape::Unrelated {
            self.is_all_unrelated = false;
        }
        let mut reject = |message| self.report(code::NOT_AN_OBJECT, lines.line(), message);
        match shape {
            Shape::Object => self.object(Object(value), lines),
            Shape::List => self.list(value, lines),
            Shape::Unrelated => reject(
                "the document has no apiVersion, kind and metadata; if it is not a manifest, move \
                 it out of the synced folder",
            ),
            Shape::Scalar => reject(
                "the document is bare text, not a mapping; check for a space after each colon",
            ),
            Shape::Sequence => reject(
                "objects are in a bare list; separate them with --- or make them the items of a \
                 kind: List",
            ),
        }
    }

    fn list(&mut self, mut list: Value, lines: &Lines) {
        let items = match list.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            Some(Value::Null) => Vec::new(),
            _ => {
                let message = "a List needs a list called items";
                self.report(code::INCOMPLETE_OBJECT, lines.line(), message);
                return;
            }
        };
        if let Some(line) = start_of_second_object(lines) {
            self.report(code::MISSING_SEPARATOR, line, SECOND_OBJECT);
            return;
        }
        let kind = list["kind"]
            .as_str()
            .and_then(|kind| kind.strip_suffix("List"))
            .unwrap_or_default();
        for (index, mut item) in items.into_iter().enumerate() {
            if item.is_null() {
                continue;
            }
            // The API server leaves the type off the items of a typed list.
            if !kind.is_empty()
                && item.is_object()
                && item["kind"].is_null()
                && item["apiVersion"].is_null()
            {
                item["kind"] = kind.into();
                item["apiVersion"] = list["apiVersion"].clone();
            }
            self.value(item, lines.find(&["items", &index.to_string()]));
        }
    }

    fn object(&mut self, mut object: Object, lines: &Lines) {
        if let Some(line) = start_of_second_object(lines) {
            self.report(code::MISSING_SEPARATOR, line, SECOND_OBJECT);
            return;
        }
        let errors = fields::validate(&mut object, self.options);
        for error in errors.into_iter().take(MAX_PROBLEMS) {
            let path: Vec<_> = error.path.iter().map(String::as_str).collect();
            let origin = self.origin(lines.find(&path).line());
            let mut problem = Problem::new(error.code, error.message).at(origin);
            if !object.kind().is_empty() && !object.name().is_empty() {
                problem = problem.on(object.id());
            }
            self.add(problem);
        }
        self.output.manifests.push(Manifest {
            object,
            origin: self.origin(lines.line()),
        });
    }

    fn origin(&self, line: u32) -> Origin {
        Origin::new(self.name.clone(), line)
    }

    fn report(&mut self, code: Code, line: u32, message: &str) {
        self.add(Problem::new(code, message).at(self.origin(line)));
    }

    fn add(&mut self, problem: Problem) {
        if self.output.problems.len() < MAX_PROBLEMS {
            self.output.problems.push(problem);
        }
    }
}

/// Detects two objects with no `---` between them, of which the last would silently win. Returns
/// the line on which the second starts.
fn start_of_second_object(lines: &Lines) -> Option<u32> {
    if lines.repeat_of("metadata").is_none() && lines.repeat_of("items").is_none() {
        return None;
    }
    let kind = lines.repeat_of("kind")?;
    match lines.repeat_of("apiVersion") {
        Some(api_version) => Some(api_version.min(kind)),
        None => Some(kind),
    }
}

//! Files to manifests. Whatever could be an object is either read or reported, never skipped,
//! because an object that goes missing is deleted.

mod fields;
#[cfg(test)]
mod fuzzing;
mod shape;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use serde_json::Value;

use self::shape::Shape;
use crate::{
    Code, Manifest, Object, Origin, Problem, code,
    yaml::{self, Budget, Document, Lines},
};

/// Reading stops after this many problems.
pub const MAX_PROBLEMS: usize = 1000;

/// What a reader lets pass. The default is the root engine's, and skips nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    /// Skip a file in which nothing looks like a Kubernetes object, as Argo CD does, rather than
    /// refuse it.
    pub skip_foreign: bool,
    /// Accept `metadata.generateName` in place of a name, as hooks need.
    pub generate_name: bool,
    /// The most memory that the objects may take, by estimate.
    pub max_bytes: usize,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            skip_foreign: false,
            generate_name: false,
            max_bytes: yaml::MAX_LOADED_BYTES,
        }
    }
}

impl Options {
    /// Argo CD's rules, for an Application's source. It gets less memory, because all tenants share
    /// one engine.
    pub const APPLICATION: Self = Self {
        skip_foreign: true,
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
    found: Found,
}

#[derive(Default)]
struct Found {
    manifests: Vec<Manifest>,
    problems: Vec<Problem>,
}

impl Reader {
    /// A reader that has read nothing.
    pub fn new(options: Options) -> Self {
        Self {
            options,
            budget: Budget::new(options.max_bytes),
            found: Found::default(),
        }
    }

    /// Reads one file.
    pub fn add(&mut self, name: &str, bytes: &[u8]) {
        let text = match yaml::decode(name, bytes)
            .and_then(|text| refuse_git_leftovers(name, &text).map(|()| text))
        {
            Ok(text) => text,
            Err(problem) => return self.report(problem),
        };
        let mut file = File {
            name: name.into(),
            options: self.options,
            found: &mut self.found,
            all_foreign: true,
        };
        let problems_before = file.found.problems.len();
        for document in yaml::stream(name, &text, &mut self.budget) {
            file.document(document);
            if file.found.problems.len() >= MAX_PROBLEMS {
                return;
            }
        }
        if file.all_foreign && self.options.skip_foreign {
            self.found.problems.truncate(problems_before);
        }
    }

    /// Adds a problem that the caller found, such as a file that cannot be opened.
    pub fn report(&mut self, problem: Problem) {
        self.found.problems.push(problem);
    }

    /// Whether a limit has been reported, after which more files are not worth reading.
    pub fn is_full(&self) -> bool {
        self.budget.is_spent() || self.found.problems.len() >= MAX_PROBLEMS
    }

    /// Every object in the order read, or every problem in the order of their places.
    pub fn finish(self) -> Result<Vec<Manifest>, Vec<Problem>> {
        let Found {
            manifests,
            mut problems,
        } = self.found;
        problems.sort();
        problems.truncate(MAX_PROBLEMS);
        if problems.is_empty() {
            Ok(manifests)
        } else {
            Err(problems)
        }
    }
}

/// Refuses a file whose content is Git's and not its author's.
pub fn refuse_git_leftovers(name: &str, text: &str) -> Result<(), Problem> {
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
struct File<'a> {
    name: Arc<str>,
    options: Options,
    found: &'a mut Found,
    /// Foreign YAML beside an object is never skipped: it may be the half that a stray `---` cut
    /// off.
    all_foreign: bool,
}

impl File<'_> {
    fn document(&mut self, document: Result<Document, Problem>) {
        match document {
            Ok(Document {
                dropped_line: Some(line),
                ..
            }) => {
                self.all_foreign = false;
                let message = "kubectl would drop the document that starts here; \
                               put a line --- before it, and end lines with LF or CRLF";
                self.report(code::MISSING_SEPARATOR, line, message);
            }
            Ok(Document { value, lines, .. }) => self.value(value, &lines),
            Err(problem) => {
                self.all_foreign = false;
                self.found.problems.push(problem);
            }
        }
    }

    fn value(&mut self, value: Value, lines: &Lines) {
        let shape = shape::of(&value);
        self.all_foreign &= shape == Shape::Foreign;
        let refusal = match shape {
            Shape::Object => return self.object(Object(value), lines),
            Shape::List => return self.list(value, lines),
            Shape::Foreign => {
                "the document has no apiVersion, kind and metadata; if it is no manifest, move it \
                 away"
            }
            Shape::Scalar => {
                "the document is bare text, not a mapping; check for a space after each colon"
            }
            Shape::Sequence => {
                "objects are in a bare list; part them with --- or make them the items of a kind: \
                 List"
            }
        };
        self.report(code::NOT_AN_OBJECT, lines.line(), refusal);
    }

    fn list(&mut self, mut list: Value, lines: &Lines) {
        let items = match list.get_mut("items").map(Value::take) {
            Some(Value::Array(items)) => items,
            Some(Value::Null) => Vec::new(),
            _ => {
                return self.report(
                    code::INCOMPLETE_OBJECT,
                    lines.line(),
                    "a List needs a list called items",
                );
            }
        };
        if self.runs_into_another(lines) {
            return;
        }
        let kind = list["kind"]
            .as_str()
            .and_then(|kind| kind.strip_suffix("List"))
            .unwrap_or_default();
        for (index, mut item) in items
            .into_iter()
            .enumerate()
            .filter(|(_, item)| !item.is_null())
        {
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
        if self.runs_into_another(lines) {
            return;
        }
        for fault in fields::check(&mut object, self.options)
            .into_iter()
            .take(MAX_PROBLEMS)
        {
            let path: Vec<_> = fault.path.iter().map(String::as_str).collect();
            let mut problem =
                Problem::new(fault.code, fault.message).at(self.origin(lines.find(&path).line()));
            if !object.kind().is_empty() && !object.name().is_empty() {
                problem = problem.on(object.id());
            }
            self.add(problem);
        }
        self.found.manifests.push(Manifest {
            object,
            origin: self.origin(lines.line()),
        });
    }

    /// Reports two objects with no `---` between them, of which the last would silently win.
    fn runs_into_another(&mut self, lines: &Lines) -> bool {
        let body = lines.repeat_of("metadata").or(lines.repeat_of("items"));
        let Some(kind) = lines.repeat_of("kind").filter(|_| body.is_some()) else {
            return false;
        };
        let line = lines
            .repeat_of("apiVersion")
            .map_or(kind, |line| line.min(kind));
        self.report(
            code::MISSING_SEPARATOR,
            line,
            "a second object starts here; put a line --- before it",
        );
        true
    }

    fn origin(&self, line: u32) -> Origin {
        Origin::new(self.name.clone(), line)
    }

    fn report(&mut self, code: Code, line: u32, message: &str) {
        self.add(Problem::new(code, message).at(self.origin(line)));
    }

    fn add(&mut self, problem: Problem) {
        if self.found.problems.len() < MAX_PROBLEMS {
            self.found.problems.push(problem);
        }
    }
}

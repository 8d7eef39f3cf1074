//! Moves a problem from the first line of its object to the line of the field that its message
//! opens with.

pub(crate) mod kustomization;
mod template;
#[cfg(test)]
mod tests;

use std::{collections::HashMap, sync::Arc};

use serde_json::Value;
use tandem_manifest::{
    ObjectId, Origin, Problem, code,
    yaml::{self, Document, Lines},
};

/// Parses each file once.
pub struct Pinpointer<F> {
    read: F,
    files: HashMap<String, Arc<[Document]>>,
    /// The folder of the kustomization that the objects came through, if they name their own files.
    overlay: Option<String>,
}

impl<F: Fn(&str) -> Option<Vec<u8>>> Pinpointer<F> {
    /// `read` gives a file's content.
    pub fn new(read: F) -> Self {
        Self {
            read,
            files: HashMap::new(),
            overlay: None,
        }
    }

    /// Also looks for each field in the patches of the kustomization in `folder`, if it has one.
    #[must_use]
    pub fn with_overlay(mut self, folder: &str) -> Self {
        self.overlay = Some(folder.into());
        self
    }

    /// Sets a problem's file and line. What Helm or Kustomize made has no line, and gets the
    /// likeliest one in the files that it was made from.
    pub fn refine(&mut self, problem: &mut Problem) {
        let Some(origin) = self.locate(problem) else {
            return;
        };
        let file = origin.file.clone();
        problem.origin = Some(origin);
        let name = file.rsplit('/').next().unwrap_or_default();
        if problem.code == code::RENDER_FAILED
            && problem.message.contains(name)
            && let Some(cause) = self.encoding_or_syntax_error(&file)
        {
            problem.message += &format!("; {}", cause.message);
            problem.origin = cause.origin;
        }
    }

    fn locate(&mut self, problem: &Problem) -> Option<Origin> {
        let origin = problem.origin.as_ref()?;
        let message = &problem.message;
        let is_rendered = origin.line == 0;
        match &problem.object {
            Some(id) if is_rendered => self
                .in_kustomization(&origin.file, id, message)
                .or_else(|| self.in_template(&origin.file, id, message)),
            Some(id) => {
                let declared = self.in_plain_file(origin, id, message);
                let least_depth = declared.as_ref().map_or(0, |field| field.depth).max(1);
                self.in_patch(id, message, least_depth)
                    .or_else(|| Some(Origin::new(origin.file.clone(), declared?.line)))
            }
            None if is_rendered => self.in_tool_error(&origin.file, message),
            None => None,
        }
    }

    /// What is wrong with the way a file is saved, which Helm and Kustomize seldom name.
    fn encoding_or_syntax_error(&self, file: &str) -> Option<Problem> {
        let bytes = (self.read)(file)?;
        if str::from_utf8(&bytes).is_err() {
            let message = "the file is not UTF-8 text; save it as UTF-8";
            return Some(Problem::new(code::ENCODING, message).at(Origin::new(file, 1)));
        }
        if file.contains("templates/") || ![".yaml", ".yml"].iter().any(|end| file.ends_with(end)) {
            return None;
        }
        yaml::documents(file, &bytes).err()?.into_iter().next()
    }

    /// Parses a file, unless it has been parsed before. One that cannot be has no documents.
    fn parse(&mut self, file: &str) -> Arc<[Document]> {
        let parse = || {
            (self.read)(file)
                .and_then(|bytes| yaml::documents(file, &bytes).ok())
                .unwrap_or_default()
        };
        self.files
            .entry(file.into())
            .or_insert_with(|| parse().into())
            .clone()
    }

    fn in_plain_file(&mut self, origin: &Origin, id: &ObjectId, message: &str) -> Option<Field> {
        let documents = self.parse(&origin.file);
        for (value, lines) in documents.iter().flat_map(objects) {
            if lines.line() != origin.line {
                continue;
            }
            let field = match value["kind"].as_str() {
                Some("ApplicationSet") if id.kind == "Application" => {
                    find_field(value, lines, &format!("spec.template.{message}"))
                }
                Some(kind) if kind == id.kind => find_field(value, lines, message),
                _ => continue,
            };
            return Some(field);
        }
        None
    }

    /// The patch that has at least `least_depth` steps of the field's path.
    fn in_patch(&mut self, id: &ObjectId, message: &str, least_depth: usize) -> Option<Origin> {
        let folder = self.overlay.clone()?;
        let patches = kustomization::patches(&folder, &mut |file| self.parse(file));
        let (file, field) = self.best_match(&patches, id, message)?;
        (field.depth >= least_depth).then(|| Origin::new(file, field.line))
    }

    fn in_kustomization(&mut self, folder: &str, id: &ObjectId, message: &str) -> Option<Origin> {
        let files = kustomization::files(folder, &mut |file| self.parse(file));
        Some(match self.best_match(&files, id, message) {
            Some((file, field)) => Origin::new(file, field.line),
            None => Origin::new(files.first()?.as_str(), 1),
        })
    }

    /// The first file that has most of the field. A kustomization may put a prefix and a suffix on
    /// each name.
    fn best_match<'a>(
        &mut self,
        files: &'a [String],
        id: &ObjectId,
        message: &str,
    ) -> Option<(&'a str, Field)> {
        let mut best = None;
        let mut best_score = None;
        for file in files {
            for (value, lines) in self.parse(file).iter().flat_map(objects) {
                if let Some(name) = value["metadata"]["name"].as_str()
                    && id.name.contains(name)
                    && value["kind"] == *id.kind
                {
                    let field = find_field(value, lines, message);
                    let score = Some((name.len(), field.depth));
                    if score > best_score {
                        best_score = score;
                        best = Some((file.as_str(), field));
                    }
                }
            }
        }
        best
    }

    /// The file that Helm or Kustomize names as it fails, or else the one that makes `path` a chart
    /// or an overlay.
    fn in_tool_error(&self, path: &str, message: &str) -> Option<Origin> {
        let mut words = message.split([' ', '(', ')', '"', '\'']);
        if let Some(origin) = words.find_map(|word| self.file_and_line(path, word)) {
            return Some(origin);
        }
        let mut entry_points = ["", "Chart.yaml"].into_iter().chain(kustomization::NAMES);
        let file = entry_points.find_map(|file| self.existing_file(path, file))?;
        Some(Origin::new(file, 1))
    }

    /// Reads a word such as `templates/a.yaml:10:7`, if it names a file.
    fn file_and_line(&self, folder: &str, word: &str) -> Option<Origin> {
        let mut parts = word.split(':');
        let name = parts.next()?;
        if !name.trim_end_matches('.').contains('.') {
            return None;
        }
        let file = match self.existing_file(folder, name) {
            Some(file) => file,
            // Helm puts the chart's name first.
            None => self.existing_file(folder, name.split_once('/')?.1)?,
        };
        let line = parts.next().and_then(|line| line.parse().ok());
        Some(Origin::new(file, line.unwrap_or(1)))
    }

    fn existing_file(&self, folder: &str, path: &str) -> Option<String> {
        kustomization::join(folder, path).filter(|file| (self.read)(file).is_some())
    }

    fn in_template(&self, file: &str, id: &ObjectId, message: &str) -> Option<Origin> {
        let bytes = (self.read)(file)?;
        let text = yaml::decode(file, &bytes).ok()?;
        Some(Origin::new(file, template::line(&text, &id.kind, message)))
    }
}

/// The deepest field of a message's opening path that an object has.
struct Field {
    /// How many steps of the path lead to it.
    depth: usize,
    line: u32,
}

fn find_field(value: &Value, lines: &Lines, message: &str) -> Field {
    let steps = steps(value, message);

    Field {
        depth: steps.len(),
        line: lines.find(&steps).line(),
    }
}

/// A document's object and, if that is a List, each of its items.
fn objects(document: &Document) -> Vec<(&Value, &Lines)> {
    let mut objects = vec![(&document.value, &document.lines)];
    if let Some(items) = document.value["items"].as_array() {
        for (index, item) in items.iter().enumerate() {
            objects.push((item, document.lines.find(&["items", &index.to_string()])));
        }
    }
    objects
}

/// Follows a path such as `spec.ports[0].name` as far as the value has it. A key may itself hold
/// dots.
fn steps<'a>(mut value: &'a Value, mut text: &'a str) -> Vec<&'a str> {
    let mut steps = Vec::new();
    while let Some(step) = first_step(value, text) {
        steps.push(step.key);
        value = step.value;
        text = step.rest.strip_prefix('.').unwrap_or(step.rest);
    }
    steps
}

struct Step<'a> {
    /// A key or an index.
    key: &'a str,
    value: &'a Value,
    /// The text after it.
    rest: &'a str,
}

fn first_step<'a>(value: &'a Value, text: &'a str) -> Option<Step<'a>> {
    match value {
        Value::Array(items) => {
            let (key, rest) = text.strip_prefix('[')?.split_once(']')?;
            let value = items.get(key.parse::<usize>().ok()?)?;
            Some(Step { key, value, rest })
        }
        Value::Object(fields) => fields
            .iter()
            .filter_map(|(key, value)| {
                let rest = text.strip_prefix(key.as_str())?;
                Some(Step { key, value, rest })
            })
            .filter(|step| step.rest.is_empty() || step.rest.starts_with(['.', '[', ' ', ':']))
            .max_by_key(|step| step.key.len()),
        _ => None,
    }
}

//! Moves a problem from the first line of its object to the line of the field that its message
//! opens with.

mod kustomization;
mod template;

use std::{cmp::Reverse, collections::HashMap, sync::Arc};

use serde_json::Value;
use tandem_manifest::{
    ObjectId, Origin, Problem, code,
    yaml::{self, Document, Lines},
};

/// Parses each file once.
pub struct Pinpointer<F> {
    read: F,
    files: HashMap<String, Arc<[Document]>>,
}

impl<F: Fn(&str) -> Option<Vec<u8>>> Pinpointer<F> {
    /// `read` gives a file's content.
    pub fn new(read: F) -> Self {
        Self {
            read,
            files: HashMap::new(),
        }
    }

    /// What Helm or Kustomize made has no line, and gets the likeliest one in the files that it was
    /// made from.
    pub fn refine(&mut self, problem: &mut Problem) {
        let (Some(origin), message) = (&mut problem.origin, &problem.message) else {
            return;
        };
        let found = match (&problem.object, origin.line) {
            (Some(id), 0) => self
                .in_kustomization(&origin.file, id, message)
                .or_else(|| self.in_template(&origin.file, id, message)),
            (Some(id), _) => self.as_written(origin, id, message),
            (None, 0) => self.in_complaint(&origin.file, message),
            (None, _) => None,
        };
        if let Some(found) = found {
            *origin = found;
            let name = origin.file.rsplit('/').next().unwrap_or_default();
            let is_blamed = problem.code == code::RENDER_FAILED && problem.message.contains(name);
            if let Some(cause) = is_blamed.then(|| self.flaw(&origin.file)).flatten() {
                problem.message += &format!("; {}", cause.message);
                problem.origin = cause.origin;
            }
        }
    }

    /// What is wrong with the way a file is saved, which Helm and Kustomize seldom name.
    fn flaw(&self, file: &str) -> Option<Problem> {
        let bytes = (self.read)(file)?;
        if str::from_utf8(&bytes).is_err() {
            return Some(
                Problem::new(
                    code::ENCODING,
                    "the file is not UTF-8 text; save it as UTF-8",
                )
                .at(Origin::new(file, 1)),
            );
        }
        if file.contains("templates/") || ![".yaml", ".yml"].iter().any(|end| file.ends_with(end)) {
            return None;
        }
        yaml::documents(file, &bytes).err()?.into_iter().next()
    }

    fn documents(&mut self, file: &str) -> Arc<[Document]> {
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

    fn as_written(&mut self, origin: &Origin, id: &ObjectId, message: &str) -> Option<Origin> {
        let documents = self.documents(&origin.file);
        let mut here = documents
            .iter()
            .flat_map(objects)
            .filter(|(_, lines)| lines.line() == origin.line);
        let (_, line) = here.find_map(|(value, lines)| match value["kind"].as_str()? {
            "ApplicationSet" if id.kind == "Application" => {
                Some(field(value, lines, &format!("spec.template.{message}")))
            }
            kind => (kind == id.kind).then(|| field(value, lines, message)),
        })?;
        Some(Origin {
            line,
            ..origin.clone()
        })
    }

    /// The file that has most of the field. A kustomization may put a prefix and a suffix on each
    /// name.
    fn in_kustomization(&mut self, folder: &str, id: &ObjectId, message: &str) -> Option<Origin> {
        let files = kustomization::files(folder, &mut |file| self.documents(file));
        let mut candidates = Vec::new();
        for file in &files {
            for (value, lines) in self.documents(file).iter().flat_map(objects) {
                let name = value["metadata"]["name"]
                    .as_str()
                    .filter(|name| id.name.contains(name));
                if let Some(name) = name.filter(|_| value["kind"] == *id.kind) {
                    let (depth, line) = field(value, lines, message);
                    candidates.push((
                        Reverse((name.len(), depth)),
                        Origin::new(file.as_str(), line),
                    ));
                }
            }
        }
        let best = candidates
            .into_iter()
            .min_by_key(|(rank, _)| *rank)
            .map(|(_, origin)| origin);
        best.or_else(|| Some(Origin::new(files.first()?.as_str(), 1)))
    }

    /// The file that Helm or Kustomize names as it fails, or else the one that makes `path` a chart
    /// or an overlay.
    fn in_complaint(&self, path: &str, message: &str) -> Option<Origin> {
        let within =
            |file: &str| kustomization::join(path, file).filter(|file| (self.read)(file).is_some());
        let named = message.split([' ', '(', ')', '"', '\'']).find_map(|word| {
            let mut parts = word.split(':');
            let file = parts
                .next()
                .filter(|file| file.trim_end_matches('.').contains('.'))?;
            // Helm puts the chart's name first.
            let file = within(file).or_else(|| within(file.split_once('/')?.1))?;
            Some(Origin::new(
                file,
                parts.next().and_then(|line| line.parse().ok()).unwrap_or(1),
            ))
        });
        let mut tops = ["", "Chart.yaml"].into_iter().chain(kustomization::NAMES);
        named.or_else(|| Some(Origin::new(tops.find_map(within)?, 1)))
    }

    fn in_template(&self, file: &str, id: &ObjectId, message: &str) -> Option<Origin> {
        let bytes = (self.read)(file)?;
        Some(Origin::new(
            file,
            template::line(&yaml::decode(file, &bytes).ok()?, &id.kind, message),
        ))
    }
}

/// How many steps of the message's path the object has, and the line of the last.
fn field(value: &Value, lines: &Lines, message: &str) -> (usize, u32) {
    let steps = steps(value, message);
    (
        steps.len(),
        lines
            .find(&steps.iter().map(String::as_str).collect::<Vec<_>>())
            .line(),
    )
}

fn objects(document: &Document) -> impl Iterator<Item = (&Value, &Lines)> {
    let items = document.value["items"]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate();
    let items =
        items.map(|(index, item)| (item, document.lines.find(&["items", &index.to_string()])));
    [(&document.value, &document.lines)]
        .into_iter()
        .chain(items)
}

/// Follows a path such as `spec.ports[0].name` as far as the value has it. A key may itself hold
/// dots.
fn steps(mut value: &Value, mut text: &str) -> Vec<String> {
    let mut steps = Vec::new();
    loop {
        let next = match value {
            Value::Array(items) => text.strip_prefix('[').and_then(|text| {
                let (index, rest) = text.split_once(']')?;
                Some((
                    index.to_owned(),
                    items.get(index.parse::<usize>().ok()?)?,
                    rest,
                ))
            }),
            Value::Object(fields) => {
                let ends = |rest: &&str| rest.is_empty() || rest.starts_with(['.', '[', ' ', ':']);
                let named = fields.iter().filter_map(|(key, field)| {
                    Some((
                        key.clone(),
                        field,
                        text.strip_prefix(key.as_str()).filter(ends)?,
                    ))
                });
                named.max_by_key(|(key, ..)| key.len())
            }
            _ => None,
        };
        let Some((step, inner, rest)) = next else {
            return steps;
        };
        steps.push(step);
        (value, text) = (inner, rest.strip_prefix('.').unwrap_or(rest));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_problem_moves_to_the_field_that_its_message_opens_with() {
        let text = "# note\nkind: A\nmetadata: {name: a}\nspec:\n  a: 1\n  a.b: 2\n  list:\n  - x: 1\n  - x: \
         2\n    z: 3\n";
        let mut pinpointer = Pinpointer::new(|_| Some(text.into()));
        for (message, kind, line) in [
            ("spec.a is wrong", "A", 5),
            ("spec.a.b: wrong", "A", 6),
            ("spec.list[1].z is wrong", "A", 10),
            ("spec.list[1].missing is missing", "A", 9),
            ("special words", "A", 2),
            ("spec.a of an object that this one only yields", "B", 2),
        ] {
            let problem = Problem::new(code::WRONG_VALUE, message).at(Origin::new("a.yaml", 2));
            let mut problem = problem.on(ObjectId::new("", kind, "", "a"));
            pinpointer.refine(&mut problem);
            assert_eq!(problem.origin.unwrap().line, line, "{message}");
        }
    }

    fn refined(
        files: &[(&str, &str)],
        file: &str,
        (kind, name): (&str, &str),
        message: &str,
    ) -> String {
        let read = |path: &str| {
            files
                .iter()
                .find(|(name, _)| *name == path)
                .map(|(_, text)| Vec::from(*text))
        };
        let problem = Problem::new(code::WRONG_VALUE, message).at(Origin::new(file, 0));
        let mut problem = problem.on(ObjectId::new("", kind, "", name));
        Pinpointer::new(read).refine(&mut problem);
        problem.origin.unwrap().to_string()
    }

    #[test]
    fn a_kustomized_object_is_found_in_the_patch_or_base_that_has_the_field() {
        let files = [
            (
                "prod/kustomization.yaml",
                "resources: [../base, ../../outside, .]\npatches: [{path: more.yaml}]",
            ),
            (
                "prod/more.yaml",
                "kind: A\nmetadata: {name: web}\nspec:\n  b: 1\n",
            ),
            ("base/kustomization.yml", "resources: [./all.yaml]"),
            (
                "base/all.yaml",
                "{kind: A, metadata: {name: w}}\n---\nkind: A\nmetadata: {name: web}\nspec:\n  a: \
                 1\n",
            ),
        ];
        for (kind, message, expected) in [
            ("A", "spec.a is wrong", "base/all.yaml:6"),
            ("A", "spec.b is wrong", "prod/more.yaml:4"),
            ("Generated", "data is wrong", "prod/kustomization.yaml:1"),
        ] {
            assert_eq!(
                refined(&files, "prod", (kind, "prod-web"), message),
                expected
            );
        }
    }

    #[test]
    fn a_charts_object_is_found_as_far_as_its_template_spells_the_field_out() {
        let text = "kind: B\nspec: {}\n---\nkind: A\nspec:\n  {{- if .Values.on }}\n  inner:\n    size: 1\n  {{- end }}\n  \
                    size: {{ .Values.size }}\n  list:\n  - x: 1\n    z: 2\n  rest:\n    {{- toYaml .Values.rest }}\nz: 1\n";
        for (message, line) in [
            ("spec.size is wrong", 10),
            ("spec.list[0].z: wrong", 13),
            ("spec.rest.z is wrong", 14),
            ("it is taken", 4),
        ] {
            assert_eq!(
                refined(&[("t.yaml", text)], "t.yaml", ("A", "a"), message),
                format!("t.yaml:{line}"),
                "{message}"
            );
        }
    }

    #[test]
    fn a_tools_failure_moves_to_the_file_that_it_names() {
        let files = [
            "web/Chart.yaml",
            "web/templates/a.yaml",
            "prod/kustomization.yaml",
            "base/a.yaml",
        ];
        for (folder, message, expected) in [
            (
                "web",
                "helm failed: shop/templates/a.yaml:10:7 executing it",
                "web/templates/a.yaml:10",
            ),
            (
                "web",
                "helm failed: execution error at (shop/templates/a.yaml:3:4): no",
                "web/templates/a.yaml:3",
            ),
            (
                "web",
                "helm failed: see https://example.com/a.html",
                "web/Chart.yaml:1",
            ),
            (
                "prod",
                "kustomize failed: accumulating resources from '../base/a.yaml': no",
                "base/a.yaml:1",
            ),
            (
                "prod",
                "kustomize failed: unknown field",
                "prod/kustomization.yaml:1",
            ),
            ("gone", "the path does not exist", "gone"),
        ] {
            let mut problem = Problem::new(code::RENDER_FAILED, message).at(Origin::new(folder, 0));
            Pinpointer::new(|file: &str| files.contains(&file).then(Vec::new)).refine(&mut problem);
            assert_eq!(problem.origin.unwrap().to_string(), expected);
        }
    }
}

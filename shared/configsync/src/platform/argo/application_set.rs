//! An ApplicationSet: its generators, and the templated fields that say what its Applications may
//! reach.

use serde_json::Value;
use tandem_manifest::Object;

use super::{GROUP, items, text};

/// The parts of an ApplicationSet that decide what its Applications may do.
pub struct ApplicationSet<'a> {
    /// `spec.goTemplate`.
    pub uses_go_templates: bool,
    /// Its generators.
    pub generators: Vec<Generator<'a>>,
    /// Its template.
    pub template: Template<'a>,
    /// The patch that is applied to the template, or nothing.
    pub template_patch: &'a str,
    /// Whether its own template, or that of a generator at any depth, has a project.
    pub has_project: bool,
}

/// An entry of `generators`.
pub struct Generator<'a> {
    /// The key that names its type, such as `git`. Empty if the entry has none.
    pub key: &'a str,
    /// Which generator it is.
    pub kind: GeneratorKind<'a>,
    /// More parameters, by name. Their values are templates.
    pub values: &'a Value,
    /// Its fields override those of the set's template.
    pub template: Template<'a>,
}

/// The generators, with the fields that decide their parameters.
pub enum GeneratorKind<'a> {
    /// `clusters`.
    Clusters {
        /// Whether all clusters are one element.
        flat_list: bool,
    },
    /// `list`.
    List {
        /// The elements.
        elements: &'a [Value],
        /// More elements, as YAML text.
        elements_yaml: &'a str,
    },
    /// `git`.
    Git {
        /// The repository.
        repo_url: &'a str,
        /// The prefix of the parameters about a path.
        path_param_prefix: &'a str,
        /// Whether it reads files, and not only folders' names.
        reads_files: bool,
    },
    /// `matrix`.
    Matrix {
        /// The generators that it combines.
        generators: Vec<Generator<'a>>,
    },
    /// `merge`.
    Merge {
        /// The generators that it merges.
        generators: Vec<Generator<'a>>,
        /// The parameters by which elements are matched.
        merge_keys: Vec<&'a str>,
    },
    /// Any other generator.
    Other,
}

/// Fields of a template's `spec`. One that is absent or empty is `None`.
pub struct Template<'a> {
    /// `spec.project`.
    pub project: Option<TemplateField<'a>>,
    /// `spec.destination.namespace`.
    pub destination_namespace: Option<TemplateField<'a>>,
    /// `spec.source.repoURL`.
    pub source_repo_url: Option<TemplateField<'a>>,
    /// `spec.sources`.
    pub sources: Option<TemplateField<'a>>,
}

/// One field of a template.
pub enum TemplateField<'a> {
    /// Text, which may hold template actions.
    Text(&'a str),
    /// Each source's `repoURL`.
    Sources(Vec<Option<&'a str>>),
    /// It has the wrong type.
    Malformed,
}

impl<'a> ApplicationSet<'a> {
    /// `None` for any other kind.
    pub fn of(object: &'a Object) -> Option<Self> {
        if object.group() != GROUP || object.kind() != "ApplicationSet" {
            return None;
        }
        let spec = &object.0["spec"];
        Some(Self {
            uses_go_templates: spec["goTemplate"] == true,
            generators: generators_in(spec),
            template: Template::read(&spec["template"]["spec"]),
            template_patch: text(&spec["templatePatch"]),
            has_project: has_project(spec),
        })
    }

    /// The template for its Applications' project. Empty if its own template has none.
    pub fn project_template(&self) -> &'a str {
        match self.template.project {
            Some(TemplateField::Text(template)) => template,
            _ => "",
        }
    }
}

impl<'a> Generator<'a> {
    fn read(entry: &'a Value) -> Self {
        let (key, body) = entry
            .as_object()
            .into_iter()
            .flatten()
            .map(|(key, body)| (key.as_str(), body))
            .find(|(key, body)| *key != "selector" && !body.is_null())
            .unwrap_or(("", &Value::Null));
        let kind = match key {
            "clusters" => GeneratorKind::Clusters {
                flat_list: body["flatList"] == true,
            },
            "list" => GeneratorKind::List {
                elements: items(&body["elements"]),
                elements_yaml: text(&body["elementsYaml"]),
            },
            "git" => GeneratorKind::Git {
                repo_url: text(&body["repoURL"]),
                path_param_prefix: text(&body["pathParamPrefix"]),
                reads_files: !items(&body["files"]).is_empty(),
            },
            "matrix" => GeneratorKind::Matrix {
                generators: generators_in(body),
            },
            "merge" => GeneratorKind::Merge {
                generators: generators_in(body),
                merge_keys: items(&body["mergeKeys"])
                    .iter()
                    .filter_map(Value::as_str)
                    .collect(),
            },
            _ => GeneratorKind::Other,
        };
        Self {
            key,
            kind,
            values: &body["values"],
            template: Template::read(&body["template"]["spec"]),
        }
    }
}

impl<'a> Template<'a> {
    fn read(spec: &'a Value) -> Self {
        let field = |path| TemplateField::read(value_at(spec, path)?);
        Self {
            project: field("project"),
            destination_namespace: field("destination.namespace"),
            source_repo_url: field("source.repoURL"),
            sources: field("sources"),
        }
    }
}

impl<'a> TemplateField<'a> {
    fn read(value: &'a Value) -> Option<Self> {
        match value {
            Value::String(text) if text.is_empty() => None,
            Value::String(text) => Some(Self::Text(text)),
            Value::Array(sources) if sources.is_empty() => None,
            Value::Array(sources) => {
                let urls = sources.iter().map(|source| source["repoURL"].as_str());
                Some(Self::Sources(urls.collect()))
            }
            _ => Some(Self::Malformed),
        }
    }
}

/// `parent` is a set's `spec`, or the body of a matrix or merge generator.
fn generators_in(parent: &Value) -> Vec<Generator<'_>> {
    items(&parent["generators"])
        .iter()
        .map(Generator::read)
        .collect()
}

/// `parent` is a set's `spec`, or a generator's body.
fn has_project(parent: &Value) -> bool {
    let entries = items(&parent["generators"])
        .iter()
        .filter_map(Value::as_object);
    let mut bodies = entries.flat_map(|entry| entry.values());
    !parent["template"]["spec"]["project"].is_null() || bodies.any(has_project)
}

/// The value at a dotted path, which may also be written as one key.
pub fn value_at<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    value
        .get(path)
        .or_else(|| path.split('.').try_fold(value, |value, key| value.get(key)))
        .filter(|found| !found.is_null())
}

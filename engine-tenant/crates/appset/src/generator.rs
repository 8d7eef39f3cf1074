//! The generators as they are written.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::{Map, Value, json};
use tenant_model::schema;

const KINDS: &str = "list, git, clusters, matrix or merge";
const MAX_DEPTH: usize = 5;

/// One entry of `generators`.
#[derive(Clone, Debug, Serialize)]
pub struct Generator {
    /// Its place in the set, such as `spec.generators[0].git`.
    pub(crate) field: String,
    pub(crate) kind: Kind,
    /// Picks among its elements, by their parameters.
    pub(crate) selector: LabelSelector,
    /// Templates for more parameters, under `values`.
    pub(crate) values: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Serialize)]
pub(crate) enum Kind {
    List(List),
    Git(Git),
    Clusters(Clusters),
    Matrix(Vec<Generator>),
    Merge(Vec<String>, Vec<Generator>),
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct List {
    pub elements: Option<Vec<Value>>,
    pub elements_yaml: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Git {
    #[serde(rename = "repoURL")]
    pub repo_url: String,
    #[serde(default)]
    pub revision: String,
    #[serde(default)]
    pub directories: Vec<PathPattern>,
    #[serde(default)]
    pub files: Vec<PathPattern>,
    #[serde(default)]
    pub path_param_prefix: String,
    pub requeue_after_seconds: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct PathPattern {
    pub path: String,
    #[serde(default)]
    pub exclude: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Clusters {
    pub selector: LabelSelector,
    pub flat_list: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
struct Combination {
    generators: Vec<Map<String, Value>>,
    merge_keys: Vec<String>,
}

impl Generator {
    /// Reads an entry of `spec.generators`, and gives the template that it lays over the set's.
    pub(crate) fn parse(
        index: usize,
        entry: &Map<String, Value>,
    ) -> Result<(Self, Value), Vec<String>> {
        Self::parse_at(&format!("spec.generators[{index}]"), entry, 0)
    }

    /// The schemas of an entry's fields, for editors. Combinations are described `depth` levels
    /// down.
    pub fn fields(depth: usize) -> Value {
        let mut combination = schema::of::<Combination>();
        if let Some(depth) = depth.checked_sub(1) {
            combination["properties"]["generators"]["items"]["properties"] = Self::fields(depth);
        }
        let list = schema::of::<List>();
        let git = schema::of::<Git>();
        let clusters = schema::of::<Clusters>();
        let mut fields = json!({"list": list, "git": git, "clusters": clusters, "matrix": combination, "merge": combination});
        for body in fields.as_object_mut().into_iter().flat_map(Map::values_mut) {
            body["properties"]["template"] = json!({"type": "object"});
            body["properties"]["values"] = schema::of::<BTreeMap<String, String>>();
        }
        fields["selector"] = schema::of::<LabelSelector>();
        fields
    }

    fn parse_at(
        place: &str,
        entry: &Map<String, Value>,
        depth: usize,
    ) -> Result<(Self, Value), Vec<String>> {
        let kinds: Vec<_> = entry
            .iter()
            .filter(|(key, body)| *key != "selector" && !body.is_null())
            .collect();
        let [(name, body)] = kinds[..] else {
            return Err(vec![format!("{place} must hold exactly one of {KINDS}")]);
        };
        let field = format!("{place}.{name}");
        let mut body = body.clone();
        let mut take = |key| {
            body.as_object_mut()
                .and_then(|body| body.remove(key))
                .unwrap_or_default()
        };
        let template = take("template");
        let values = take("values");
        let kind = match name.as_str() {
            "list" => Kind::List(read(&field, &body)?),
            "git" => Kind::Git(read(&field, &body)?),
            "clusters" => Kind::Clusters(read(&field, &body)?),
            "matrix" | "merge" if depth == MAX_DEPTH => {
                return Err(vec![format!("{field} is nested too deeply")]);
            }
            "matrix" | "merge" => {
                let (merge_keys, children) =
                    Self::combination(&field, read(&field, &body)?, depth)?;
                match (name.as_str(), merge_keys.is_empty()) {
                    ("merge", false) => Kind::Merge(merge_keys, children),
                    ("matrix", true) => Kind::Matrix(children),
                    _ => {
                        return Err(vec![format!(
                            "{field}: a merge needs mergeKeys, and a matrix takes none"
                        )]);
                    }
                }
            }
            _ => return Err(vec![format!("{field} is not supported; use {KINDS}")]),
        };
        let mut substance = json!({"metadata": {}, "spec": {"destination": {}}});
        let blank = substance.clone();
        overlay(&mut substance, &template);
        let fault = match &kind {
            _ if depth > 0 && substance != blank => {
                "has a template, which only an outermost generator may have"
            }
            Kind::List(List {
                elements: None,
                elements_yaml: None,
            }) => "needs elements or elementsYaml",
            Kind::Git(git) if git.directories.is_empty() == git.files.is_empty() => {
                "needs either directories or files"
            }
            Kind::Clusters(Clusters {
                flat_list: true, ..
            }) if entry.get("selector").is_some_and(|it| !it.is_null()) => {
                "has flatList, so the selector beside it sees no single cluster; move that into \
                 `clusters`"
            }
            _ => {
                let selector = read(
                    &format!("{place}.selector"),
                    entry.get("selector").unwrap_or(&Value::Null),
                )?;
                let values = read(&format!("{field}.values"), &values)?;
                return Ok((
                    Self {
                        field,
                        kind,
                        selector,
                        values,
                    },
                    template,
                ));
            }
        };
        Err(vec![format!("{field} {fault}")])
    }

    /// The merge keys and the generators of a matrix or a merge.
    fn combination(
        field: &str,
        Combination {
            generators,
            merge_keys,
        }: Combination,
        depth: usize,
    ) -> Result<(Vec<String>, Vec<Self>), Vec<String>> {
        let child = |(index, entry)| {
            Self::parse_at(&format!("{field}.generators[{index}]"), entry, depth + 1)
        };
        let children = generators
            .iter()
            .enumerate()
            .map(child)
            .map(|child| child.map(|(generator, _)| generator));
        let children = children.collect::<Result<Vec<_>, _>>()?;
        if children.len() < 2 {
            return Err(vec![format!("{field}.generators needs two or more")]);
        }
        Ok((merge_keys, children))
    }

    /// This generator and all that it combines.
    fn family(&self) -> Vec<&Self> {
        let children = match &self.kind {
            Kind::Matrix(children) | Kind::Merge(_, children) => &children[..],
            _ => &[],
        };
        children
            .iter()
            .flat_map(Self::family)
            .chain([self])
            .collect()
    }

    fn repositories(&self) -> impl Iterator<Item = &Git> {
        self.family().into_iter().filter_map(|one| {
            if let Kind::Git(git) = &one.kind {
                Some(git)
            } else {
                None
            }
        })
    }

    /// Whether files' content becomes parameters.
    pub(crate) fn reads_files(&self) -> bool {
        self.repositories().any(|git| !git.files.is_empty())
    }

    /// Whether it reads anything besides the set.
    pub fn looks_outside(&self) -> bool {
        self.family()
            .iter()
            .any(|one| matches!(one.kind, Kind::Git(_) | Kind::Clusters(_)))
    }

    /// The shortest `requeueAfterSeconds`.
    pub fn poll_seconds(&self) -> Option<u32> {
        self.repositories()
            .filter_map(|git| git.requeue_after_seconds)
            .filter(|seconds| *seconds > 0)
            .min()
    }

    /// Whether its elements could depend on an earlier generator's.
    pub(crate) fn has_templates(&self) -> bool {
        // JSON has two opening braces in a row only inside a string.
        json!(self).to_string().contains("{{")
    }
}

fn read<T: DeserializeOwned + JsonSchema>(field: &str, value: &Value) -> Result<T, Vec<String>> {
    schema::read(
        &schema::of::<T>(),
        field,
        &if value.is_null() {
            json!({})
        } else {
            value.clone()
        },
    )
}

/// Lays a generator's template over the set's. As in Argo CD, an empty string or list overrides
/// nothing, and a `valuesObject` takes the place of the other as a whole.
pub fn overlay(base: &mut Value, over: &Value) {
    match (base, over) {
        (_, Value::Null) => {}
        (Value::Object(fields), Value::Object(overrides)) => {
            let is_empty = |value: &Value| value.is_null() || value == "" || *value == json!([]);
            for (key, value) in overrides.iter().filter(|(_, value)| !is_empty(value)) {
                let field = fields.entry(key).or_insert(Value::Null);
                match (key.as_str(), &mut *field, value) {
                    ("valuesObject", ..) | ("labels" | "annotations", Value::Null, _) => {
                        *field = value.clone()
                    }
                    ("labels" | "annotations", Value::Object(present), Value::Object(added)) => {
                        for (name, text) in added {
                            if !is_empty(text) || !present.contains_key(name) {
                                present.insert(name.clone(), text.clone());
                            }
                        }
                    }
                    _ => overlay(field, value),
                }
            }
        }
        (base, over) => *base = over.clone(),
    }
}

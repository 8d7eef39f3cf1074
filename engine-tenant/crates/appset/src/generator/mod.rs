//! The entries of `spec.generators`, as they are written. [`crate::generate`] runs them.

mod overlay;
mod parse;

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use tenant_model::schema;

pub(crate) use self::{overlay::overlay, parse::Error};

/// One entry of `generators`.
#[derive(Clone, Debug, Serialize)]
pub struct Generator {
    /// Its path in the set, such as `spec.generators[0].git`.
    pub(crate) field: String,
    pub(crate) kind: Kind,
    /// Filters its elements by their parameters.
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
    Merge {
        keys: Vec<String>,
        children: Vec<Generator>,
    },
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
        let mut fields = json!({
            "list": list,
            "git": git,
            "clusters": clusters,
            "matrix": combination,
            "merge": combination,
        });
        for body in fields.as_object_mut().into_iter().flat_map(Map::values_mut) {
            body["properties"]["template"] = json!({"type": "object"});
            body["properties"]["values"] = schema::of::<BTreeMap<String, String>>();
        }
        fields["selector"] = schema::of::<LabelSelector>();
        fields
    }

    /// This generator and all that it combines, at any depth.
    fn with_descendants(&self) -> Vec<&Self> {
        let mut all = vec![self];
        if let Kind::Matrix(children) | Kind::Merge { children, .. } = &self.kind {
            all.extend(children.iter().flat_map(Self::with_descendants));
        }
        all
    }

    fn git_generators(&self) -> impl Iterator<Item = &Git> {
        self.with_descendants()
            .into_iter()
            .filter_map(|generator| match &generator.kind {
                Kind::Git(git) => Some(git),
                _ => None,
            })
    }

    /// Whether files' content becomes parameters.
    pub(crate) fn reads_files(&self) -> bool {
        self.git_generators().any(|git| !git.files.is_empty())
    }

    /// Whether it reads a repository or the registered clusters.
    pub fn has_external_inputs(&self) -> bool {
        self.with_descendants()
            .iter()
            .any(|generator| matches!(generator.kind, Kind::Git(_) | Kind::Clusters(_)))
    }

    /// The shortest `requeueAfterSeconds`.
    pub fn poll_seconds(&self) -> Option<u32> {
        self.git_generators()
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

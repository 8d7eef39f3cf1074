//! A desired object, ready to apply.

use std::{collections::BTreeMap, iter, ops::Range};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, value::RawValue};
use tandem_manifest::{
    Digest, Manifest, Object, ObjectId, Origin, Owner, Problem, code, ownership,
};

use crate::{Error, autoscaler::scaled_by};

/// What the server sets. People often commit it, having saved an object with `kubectl get`.
const SERVER_METADATA: [&str; 8] = [
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "generation",
    "managedFields",
    "resourceVersion",
    "selfLink",
    "uid",
];

/// The annotations under these domains are directives: they control what the engines do.
const DIRECTIVE_DOMAINS: [&str; 6] = [
    "argocd.argoproj.io/",
    "cli-utils.sigs.k8s.io/",
    "client.lifecycle.config.k8s.io/",
    "config.kubernetes.io/",
    "helm.sh/",
    "tandem.gitops/",
];

/// A desired object with its namespace resolved and its ownership markers set. It is kept as text,
/// which takes a tenth of the memory of a tree.
pub struct Target {
    /// Its identity.
    pub id: ObjectId,
    /// The version at which it is declared.
    pub api_version: String,
    /// Where it is declared.
    pub origin: Origin,
    pub(crate) digest: Digest,
    pub(crate) json: Box<RawValue>,
    /// The workload whose replicas this object sets, if it is an autoscaler.
    pub(crate) scales: Option<Box<ObjectId>>,
    /// Not part of the digest.
    pub(crate) generated: Option<Box<Generated>>,
    directives: Box<[(String, String)]>,
}

/// Which of a target's values a chart generated, and what for. The inventory stores it with the
/// manifest.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Generated {
    /// JSON pointers.
    pub places: Vec<String>,
    /// The charts' files and values.
    pub inputs: Digest,
    /// The data that its checksums cover, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksummed: Option<Digest>,
    /// The passwords from Git that its salted hashes were made from, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hashed: Option<Digest>,
    /// Where the values are in a Secret's texts, by place.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub layouts: BTreeMap<String, Layout>,
}

/// Where the generated values are in one text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// The digest of the text.
    pub text: Digest,
    /// In bytes, and in order.
    pub values: Vec<Range<usize>>,
}

impl Layout {
    /// Whether it describes this very text.
    pub fn is_of(&self, text: &str) -> bool {
        self.text == Digest::of_bytes(text.as_bytes())
            && self
                .values
                .iter()
                .all(|value| text.get(value.clone()).is_some())
            && self.values.windows(2).all(|two| two[0].end <= two[1].start)
    }

    /// What its text has around the values.
    pub fn other_parts<'t>(&self, text: &'t str) -> impl Iterator<Item = &'t str> {
        let starts = iter::once(0).chain(self.values.iter().map(|value| value.end));
        let ends = self
            .values
            .iter()
            .map(|value| value.start)
            .chain([text.len()]);
        starts.zip(ends).map(|(start, end)| &text[start..end])
    }
}

impl Target {
    /// A namespaced object that names no namespace gets `default_namespace`; a cluster-scoped one
    /// loses any that it names, as with kubectl.
    pub fn new(
        manifest: Manifest,
        namespaced: bool,
        default_namespace: &str,
        owner: &Owner,
    ) -> Result<Self, Problem> {
        let Manifest { mut object, origin } = manifest;
        if !namespaced {
            object.set_namespace("");
        } else if object.namespace().is_empty() {
            object.set_namespace(default_namespace);
        }
        object
            .metadata_mut()
            .retain(|key, value| !value.is_null() && !SERVER_METADATA.contains(&key.as_str()));
        if let Some(fields) = object.0.as_object_mut() {
            fields.remove("status");
        }
        if object.id().is_secret()
            && let Err(error) = fold_string_data(&mut object)
        {
            return Err(Problem::new(code::INVALID_SECRET, error.to_string())
                .at(origin)
                .on(object.id()));
        }
        owner.set_ownership_markers(&mut object, default_namespace);
        Ok(Self::of_marked(&object, origin))
    }

    pub(crate) fn of_marked(object: &Object, origin: Origin) -> Self {
        let json = serde_json::value::to_raw_value(&object.0).expect("a JSON tree has a JSON form");
        let annotations = object.0["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten();
        let directives = annotations
            .filter(|(key, _)| *key != ownership::TRACKING_ID)
            .filter(|(key, _)| {
                DIRECTIVE_DOMAINS
                    .iter()
                    .any(|domain| key.starts_with(domain))
            })
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())));
        Self {
            id: object.id(),
            api_version: object.api_version().into(),
            origin,
            digest: Digest::of_bytes(json.get().as_bytes()),
            scales: scaled_by(object).map(Box::new),
            generated: None,
            directives: directives.collect(),
            json,
        }
    }

    /// The object as it is applied.
    pub fn object(&self) -> Object {
        serde_json::from_str(self.json.get())
            .expect("the text was written from a tree of bounded depth")
    }

    /// A directive annotation, such as a sync wave, without the cost of [`Target::object`].
    pub fn directive(&self, key: &str) -> Option<&str> {
        self.directives
            .iter()
            .find(|(name, _)| name == key)
            .map(|(_, value)| value.as_str())
    }

    /// The places whose values a chart generated, as JSON pointers.
    pub fn generated(&self) -> &[String] {
        self.generated
            .as_ref()
            .map_or(&[], |generated| &generated.places)
    }

    /// This target, which was made from `original`, with the same places known as generated.
    #[must_use]
    pub fn derived_from(self, original: &Self) -> Self {
        Self {
            generated: original.generated.clone(),
            ..self
        }
    }

    /// The length of its JSON.
    pub fn size(&self) -> usize {
        self.json.get().len()
    }

    /// Whether both would apply the same thing.
    pub fn is_same_as(&self, other: &Self) -> bool {
        self.digest == other.digest
    }

    /// A failure of this object, with its file and line.
    pub fn problem(&self, error: &Error) -> Problem {
        self.locate(error.problem())
    }

    /// Puts this object's name, file and line on a problem.
    pub fn locate(&self, problem: Problem) -> Problem {
        problem.at(self.origin.clone()).on(self.id.clone())
    }
}

/// Shows the identity alone, so that logging a target never shows a Secret's values.
impl std::fmt::Debug for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Target({})", self.id)
    }
}

/// Why a Secret's manifest is invalid. No variant holds a value.
#[derive(Debug, thiserror::Error)]
enum InvalidSecret {
    #[error("{field} must map keys to text")]
    NotAMap { field: &'static str },
    #[error("{field}.{key} must be text; put quotes around its value")]
    NotText { field: &'static str, key: String },
    #[error("data.{key} is not base64; encode it, or move it to stringData")]
    NotBase64 { key: String },
}

/// Moves `stringData` into `data`. Otherwise a key that is removed from `stringData` would stay in
/// the live Secret, since the server stores it under `data`. The values are checked here because
/// the server's errors quote them.
fn fold_string_data(secret: &mut Object) -> Result<(), InvalidSecret> {
    let Some(fields) = secret.0.as_object_mut() else {
        return Ok(());
    };
    let mut data = Map::new();
    for field in ["data", "stringData"] {
        let values = match fields.remove(field) {
            Some(Value::Object(values)) => values,
            None | Some(Value::Null) => continue,
            Some(_) => return Err(InvalidSecret::NotAMap { field }),
        };
        for (key, value) in values {
            let text = match value {
                Value::String(text) => text,
                Value::Null => String::new(),
                _ => return Err(InvalidSecret::NotText { field, key }),
            };
            let encoded = if field == "data" {
                text.replace(['\r', '\n'], "")
            } else {
                BASE64_STANDARD.encode(text)
            };
            if field == "data" && !is_base64(&encoded) {
                return Err(InvalidSecret::NotBase64 { key });
            }
            data.insert(key, encoded.into());
        }
    }
    if !data.is_empty() {
        fields.insert("data".into(), data.into());
    }
    Ok(())
}

/// The server ignores the spare bits of the last character, so they are not checked here either.
fn is_base64(text: &str) -> bool {
    matches!(
        BASE64_STANDARD.decode(text),
        Ok(_) | Err(base64::DecodeError::InvalidLastSymbol { .. })
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn secret(mut body: Value) -> Result<Target, Problem> {
        body["apiVersion"] = "v1".into();
        body["kind"] = "Secret".into();
        body["metadata"] = json!({"name": "s", "uid": "1", "resourceVersion": "2"});
        let manifest = Manifest {
            object: Object(body),
            origin: Origin::new("s.yaml", 1),
        };
        Target::new(manifest, true, "shop", &Owner::App("web".into()))
    }

    #[test]
    fn string_data_is_folded_and_the_servers_fields_are_dropped() {
        let body =
            json!({"data": {"a": "eA==\n", "b": "eA=="}, "stringData": {"b": "y"}, "status": {}});
        let object = secret(body).unwrap().object();
        assert_eq!(object.0["data"], json!({"a": "eA==", "b": "eQ=="}));
        assert_eq!(
            (object.namespace(), object.uid(), object.resource_version()),
            ("shop", "", "")
        );
        assert!(object.0.get("stringData").is_none() && object.0.get("status").is_none());
    }

    #[test]
    fn a_bad_secret_is_refused_without_its_values() {
        for body in [
            json!({"stringData": {"pin": 424242}}),
            json!({"data": {"pin": "424242!"}}),
        ] {
            let message = secret(body).unwrap_err().to_string();
            assert!(
                message.contains(".pin") && !message.contains("4242"),
                "{message}"
            );
        }
    }
}

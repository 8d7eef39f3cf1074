//! Finds misspelt fields, wrong types and excessive sizes with no cluster, from Kubernetes' own
//! schemas and from CRDs.
//!
//! No message quotes a value, which could be a Secret's.

mod built_in;
pub mod editor;
mod limits;
mod names;
#[cfg(test)]
mod tests;
mod walk;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tandem_manifest::{GroupKind, Manifest, Object, Problem, code, kinds};

use self::{
    built_in::BuiltIn,
    walk::{Dialect, Walk},
};
use crate::pod_security;

/// How many kinds a note names.
const NAMED: usize = 10;

/// The schemas of one cluster.
#[derive(Default)]
pub struct Schemas {
    built_in: BuiltIn,
    defined: BTreeMap<GroupKind, Definition>,
    unchecked: BTreeSet<GroupKind>,
}

struct Definition {
    /// By served version.
    versions: BTreeMap<String, Value>,
    dialect: Dialect,
}

/// Why no cluster serves an object's `apiVersion` and `kind`.
#[derive(Debug, thiserror::Error)]
enum KindError {
    #[error("apiVersion {api_version} has no {kind}; write {served}")]
    WrongApiVersion {
        api_version: String,
        kind: String,
        served: &'static str,
    },
    #[error("apiVersion has a version that {kind} lacks; write one of: {}", served.join(", "))]
    UnknownVersion {
        kind: GroupKind,
        served: Vec<String>,
    },
    /// `api` is a group or an API version.
    #[error("kind {kind} is not in {api}; did you mean {meant}?")]
    Misspelt {
        kind: String,
        api: String,
        meant: String,
    },
    #[error("kind {kind} is not in {api_version}; check both, and whether Kubernetes still has it")]
    NotServed { kind: String, api_version: String },
}

impl Schemas {
    /// Learns the kinds of the CustomResourceDefinitions among `objects`.
    pub fn define<'a>(&mut self, objects: impl IntoIterator<Item = &'a Object>) {
        for crd in objects.into_iter().filter(|object| object.id().is_crd()) {
            let (kind, _) = kinds::defined_by(crd);
            let is_own = self
                .defined
                .get(&kind)
                .is_some_and(|known| known.dialect == Dialect::Own);
            if !is_own {
                let definition = Definition {
                    versions: served_versions(crd),
                    dialect: Dialect::Custom,
                };
                self.defined.insert(kind, definition);
            }
        }
    }

    /// Learns the engines' own kinds from their [`editor`] schemas. No CRD replaces those.
    pub fn define_own(&mut self, schemas: impl IntoIterator<Item = Value>) {
        for schema in schemas {
            let constant = |field: &str| {
                schema["properties"][field]["const"]
                    .as_str()
                    .unwrap_or_default()
            };
            let (group, version) = constant("apiVersion").split_once('/').unwrap_or_default();
            let kind = GroupKind::new(group, constant("kind"));
            let version = version.to_owned();
            self.defined.insert(
                kind,
                Definition {
                    versions: [(version, schema)].into(),
                    dialect: Dialect::Own,
                },
            );
        }
    }

    /// What the API server would refuse, or silently drop. Each message opens with its field's
    /// path. A kind that has no schema is recorded for [`Schemas::note`].
    pub fn check(&mut self, manifest: &Manifest) -> Vec<Problem> {
        let mut problems = match self.check_fields(&manifest.object) {
            Ok(problems) => problems,
            Err(error) => vec![Problem::new(code::UNKNOWN_KIND, error.to_string())],
        };
        problems.extend(names::check(&manifest.object));
        problems.extend(limits::check(&manifest.object));
        if manifest.object.id().is_namespace() {
            problems.extend(pod_security::check_labels(&manifest.object));
        }
        problems
            .into_iter()
            .map(|problem| problem.in_manifest(manifest))
            .collect()
    }

    fn check_fields(&mut self, object: &Object) -> Result<Vec<Problem>, KindError> {
        let kind = object.id().group_kind();
        if let Some(Definition { versions, dialect }) = self.defined.get(&kind) {
            let version = object.api_version().rsplit('/').next().unwrap_or_default();
            let Some(schema) = versions.get(version) else {
                let served = versions.keys().cloned().collect();
                return Err(KindError::UnknownVersion { kind, served });
            };
            let shared = self.built_in.load_shared();
            return Ok(Walk::object(object, schema, *dialect, shared));
        }
        if let Some(schema) = self.built_in.load(object.api_version(), object.kind()) {
            let shared = self.built_in.load_shared();
            return Ok(Walk::object(object, &schema, Dialect::BuiltIn, shared));
        }
        if let Some(error) = built_in::kind_error(object).or_else(|| self.misspelling(&kind)) {
            return Err(error);
        }
        self.unchecked.insert(kind);
        Ok(Vec::new())
    }

    /// Another project's group may hold kinds with like names, of which only some have their CRD
    /// here.
    fn misspelling(&self, GroupKind { group, kind }: &GroupKind) -> Option<KindError> {
        let is_meant = |(known, definition): &(&GroupKind, &Definition)| match definition.dialect {
            Dialect::Own => nearest(kind, [known.kind.as_str()].into_iter()).is_some(),
            _ => known.kind.eq_ignore_ascii_case(kind),
        };
        let known = self
            .defined
            .iter()
            .filter(|(known, _)| known.group == *group)
            .find(is_meant);
        let meant = match known {
            Some((known, _)) => known.kind.as_str(),
            None if group == "tandem.gitops" => "Tenant",
            None => return None,
        };
        if meant == kind {
            return None;
        }
        Some(KindError::Misspelt {
            kind: kind.clone(),
            api: group.clone(),
            meant: meant.into(),
        })
    }

    /// Names the kinds that were met and have no schema.
    pub fn note(&self) -> Option<String> {
        if self.unchecked.is_empty() {
            return None;
        }
        let mut names: Vec<_> = self
            .unchecked
            .iter()
            .take(NAMED)
            .map(ToString::to_string)
            .collect();
        if self.unchecked.len() > NAMED {
            names.push(format!("{} more", self.unchecked.len() - NAMED));
        }
        Some(format!(
            "no CRD is available to check the fields of {}",
            names.join(", ")
        ))
    }
}

/// The schema of each version that a CRD serves.
fn served_versions(crd: &Object) -> BTreeMap<String, Value> {
    let mut versions = BTreeMap::new();
    for version in crd.list("/spec/versions") {
        if version["served"] != false
            && let Some(name) = version["name"].as_str()
        {
            versions.insert(name.into(), version["schema"]["openAPIV3Schema"].clone());
        }
    }
    versions
}

/// The candidate that `word` is probably a misspelling of.
fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let allowed = (word.len() / 4).clamp(1, 3);
    let word = word.to_lowercase();
    let alike = candidates.filter(|candidate| candidate.len().abs_diff(word.len()) <= allowed);
    let distances = alike.map(|candidate| {
        (
            strsim::osa_distance(&word, &candidate.to_lowercase()),
            candidate,
        )
    });
    distances
        .filter(|(distance, _)| *distance <= allowed)
        .min()
        .map(|(_, candidate)| candidate)
}

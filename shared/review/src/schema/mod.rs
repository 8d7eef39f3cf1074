//! Finds misspelt fields and wrong types with no cluster, from Kubernetes' own schemas and from
//! CRDs.
//!
//! No message quotes a value, which could be a Secret's.

mod built_in;
pub mod editor;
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

impl Schemas {
    /// Learns the kinds of the CustomResourceDefinitions among `objects`.
    pub fn define<'a>(&mut self, objects: impl IntoIterator<Item = &'a Object>) {
        for crd in objects.into_iter().filter(|object| object.id().is_crd()) {
            let served = crd
                .list("/spec/versions")
                .iter()
                .filter(|version| version["served"] != false);
            let versions = served.filter_map(|it| {
                Some((
                    it["name"].as_str()?.into(),
                    it["schema"]["openAPIV3Schema"].clone(),
                ))
            });
            let kind = kinds::defined_by(crd).0;
            if self
                .defined
                .get(&kind)
                .is_none_or(|known| known.dialect != Dialect::Own)
            {
                self.defined.insert(
                    kind,
                    Definition {
                        versions: versions.collect(),
                        dialect: Dialect::Custom,
                    },
                );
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
    /// path.
    pub fn check(&mut self, manifest: &Manifest) -> Vec<Problem> {
        let object = &manifest.object;
        let kind = object.id().group_kind();
        let version = object.api_version().rsplit('/').next().unwrap_or_default();
        let problems = if let Some(Definition { versions, dialect }) = self.defined.get(&kind) {
            match versions.get(version) {
                Some(schema) => Walk::object(object, schema, *dialect, self.built_in.metadata()),
                None => {
                    let served = versions.keys().cloned().collect::<Vec<_>>().join(", ");
                    let message = format!(
                        "apiVersion has a version that {kind} lacks; write one of: {served}"
                    );
                    vec![Problem::new(code::UNKNOWN_KIND, message)]
                }
            }
        } else if let Some(schema) = self.built_in.of(object.api_version(), object.kind()) {
            Walk::object(object, &schema, Dialect::BuiltIn, self.built_in.metadata())
        } else if let Some(message) = built_in::mistake(object).or_else(|| self.misspelling(&kind))
        {
            vec![Problem::new(code::UNKNOWN_KIND, message)]
        } else {
            self.unchecked.insert(kind);
            Vec::new()
        };
        problems
            .into_iter()
            .chain(names::check(object))
            .map(|problem| problem.in_manifest(manifest))
            .collect()
    }

    /// Another project's group may hold kinds with like names, of which only some have their CRD
    /// here.
    fn misspelling(&self, GroupKind { group, kind }: &GroupKind) -> Option<String> {
        let is_meant = |(known, definition): &(&GroupKind, &Definition)| match definition.dialect {
            Dialect::Own => nearest(kind, [known.kind.as_str()].into_iter()).is_some(),
            _ => known.kind.eq_ignore_ascii_case(kind),
        };
        let known = self
            .defined
            .iter()
            .filter(|(known, _)| known.group == *group)
            .find(is_meant);
        let meant = known
            .map(|(known, _)| known.kind.as_str())
            .or((group == "tandem.gitops").then_some("Tenant"))?;
        (meant != kind).then(|| format!("kind {kind} is not in {group}; did you mean {meant}?"))
    }

    /// Names the kinds that were met and have no schema.
    pub fn note(&self) -> Option<String> {
        let mut names: Vec<_> = self
            .unchecked
            .iter()
            .take(NAMED)
            .map(ToString::to_string)
            .collect();
        names.extend(
            (self.unchecked.len() > NAMED)
                .then(|| format!("{} more", self.unchecked.len() - NAMED)),
        );
        (!names.is_empty()).then(|| {
            format!(
                "no CRD is at hand to check the fields of {}",
                names.join(", ")
            )
        })
    }
}

/// The candidate that `word` is probably a misspelling of.
fn nearest<'a>(word: &str, candidates: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let (word, allowed) = (word.to_lowercase(), (word.len() / 4).clamp(1, 3));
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

//! Secrets that a chart both renders and looks up.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Map, Value};
use tandem_manifest::{Object, ObjectId};

use super::{Targets, keep::Versions};

/// What the charts render when `lookup` finds none of the owner's own objects.
pub struct WithoutOwn {
    /// A comparison render.
    pub targets: Targets,
    /// The values in it that are not generated.
    pub from_git: GitValues,
    /// The Secrets and ConfigMaps that are rendered only so, and are still wanted.
    pub left_out: BTreeSet<ObjectId>,
}

/// The values that Git sets in Secrets. None is empty.
#[derive(Clone, Default)]
pub struct GitValues(BTreeMap<ObjectId, Map<String, Value>>);

impl GitValues {
    /// The values on which two renders agree. Only one may be a comparison render, since those
    /// agree on the input of a salted hash.
    pub fn common_to(
        first: impl Iterator<Item = Object>,
        second: impl Iterator<Item = Object>,
    ) -> Self {
        let others: BTreeMap<_, _> = second.map(|object| (object.id(), object)).collect();
        let common = |secret: Object| {
            let other = others.get(&secret.id())?;
            let same = values(&secret).filter(|(key, value)| other.0["data"][key] == **value);
            Some((
                secret.id(),
                same.map(|(key, value)| (key.clone(), value.clone()))
                    .collect(),
            ))
        };
        Self(
            first
                .filter(|object| object.id().is_secret())
                .filter_map(common)
                .collect(),
        )
    }

    /// Whether an object has another value for any of their keys.
    pub fn contradict(&self, object: &Object) -> bool {
        values(object).any(|(key, value)| {
            self.get(&object.id(), key)
                .is_some_and(|from_git| from_git != value)
        })
    }

    /// Puts them in place of the values that an object has.
    pub fn replace_in(&self, object: &mut Object) {
        let id = object.id();
        for (key, value) in object
            .0
            .get_mut("data")
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            if let Some(from_git) = self.get(&id, key) {
                *value = from_git.clone();
            }
        }
    }

    fn get(&self, id: &ObjectId, key: &str) -> Option<&Value> {
        self.0.get(id)?.get(key)
    }
}

/// A chart that renders a Secret's key only while `lookup` does not find the Secret still wants
/// that key.
pub(super) fn restore_keys(versions: &mut Versions, from_git: &GitValues) {
    let Versions {
        first,
        second,
        third,
        live,
        earlier,
        ..
    } = versions;
    let Some(third) = third.as_ref().filter(|third| third.id().is_secret()) else {
        return;
    };
    for (key, _) in values(third) {
        if value(first, key).is_some()
            || !(first.0["data"].is_object() || first.0["data"].is_null())
        {
            continue;
        }
        let mut existing = live.iter().chain(earlier.iter().map(|(object, _)| object));
        if let Some(kept) = from_git
            .get(&third.id(), key)
            .or_else(|| existing.find_map(|object| value(object, key)))
        {
            first.0["data"][key] = kept.clone();
            if let Some(data) = second.0.get_mut("data").and_then(Value::as_object_mut) {
                data.insert(key.clone(), kept.clone());
            } else {
                second.0["data"] = first.0["data"].clone();
            }
        }
    }
}

fn values(object: &Object) -> impl Iterator<Item = (&String, &Value)> {
    object.0["data"]
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, value)| !is_empty(value))
}

fn value<'a>(object: &'a Object, key: &str) -> Option<&'a Value> {
    object.0["data"].get(key).filter(|value| !is_empty(value))
}

fn is_empty(value: &Value) -> bool {
    value.is_null() || *value == ""
}

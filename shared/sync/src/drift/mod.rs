//! Distinguishes drift from the changes that others may make. Everything here is pure.
//!
//! `diff` compares a manifest with the live object. It uses `tolerance` for the fields that others
//! may change, `undeclared` to find the fields that Git does not declare, and `additions` to decide
//! which of those are removed.

mod additions;
mod built_in;
mod diff;
mod managers;
mod merge;
mod path;
mod pattern;
mod report;
mod tolerance;
mod undeclared;
mod value;

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, fmt};

pub(crate) use additions::Adoption;
pub use additions::{ADDITIONS, AdditionPolicy, Additions};
pub(crate) use diff::{DiffInput, ThreeWayDiff, applied_by_others};
pub(crate) use managers::{FieldPath, has_managed_fields, replicas_are_set_by};
pub(crate) use merge::{ConflictingFields, SearchScope};
use path::Pointer;
pub use pattern::{Expression, Pattern, Query, Step};
pub use report::{FieldReport, KeptFields};
use serde::Serialize;
use serde_json::Value;
use tandem_manifest::{Digest, Object, ObjectId, printable};
pub(crate) use tolerance::REPLICAS;
pub use tolerance::{Tolerance, ToleranceRule};
pub(crate) use value::without_nulls;

/// How many fields a report names.
const FIELDS_NAMED: usize = 10;

/// Whether the kind grants or limits something, so that anything added to it is removed whatever
/// `managedFields` says. A Namespace counts for its Pod Security labels.
pub fn is_policy(id: &ObjectId) -> bool {
    matches!(
        id.kind_key(),
        ("", "Namespace" | "ResourceQuota" | "LimitRange")
            | ("networking.k8s.io", "NetworkPolicy")
            | (
                "rbac.authorization.k8s.io" | "admissionregistration.k8s.io",
                _
            )
    )
}

/// Whether a top-level field is part of what Git declares, as opposed to metadata, status or a
/// request to sync.
fn is_body(object: &Object, field: &str) -> bool {
    match field {
        "apiVersion" | "kind" | "metadata" | "status" => false,
        "operation" => (object.group(), object.kind()) != ("argoproj.io", "Application"),
        _ => true,
    }
}

fn body(object: &Object) -> Vec<(&String, &Value)> {
    object
        .0
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(field, _)| is_body(object, field))
        .collect()
}

/// Changes whenever something that Git could declare changes, and never for status.
pub(crate) fn fingerprint(object: &Object) -> Digest {
    let metadata = &object.0["metadata"];
    Digest::of(&(&metadata["labels"], &metadata["annotations"], body(object)))
}

/// An object without its status and the server's bookkeeping, as a diff shows it.
pub fn declarable(object: &Object) -> Object {
    let mut copy = object.clone();
    if let Some(fields) = copy.0.as_object_mut() {
        fields.retain(|field, _| {
            is_body(object, field) || matches!(field.as_str(), "apiVersion" | "kind" | "metadata")
        });
    }
    copy.metadata_mut().retain(|field, _| {
        matches!(
            field.as_str(),
            "name" | "namespace" | "labels" | "annotations"
        )
    });
    copy
}

/// How a live object had left the desired one. It names fields and never values.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Drift {
    /// The object had been deleted.
    pub deleted: bool,
    /// JSON pointers, in order.
    pub fields: Vec<String>,
    /// The field managers that wrote them. The server does not record who removed a field.
    pub managers: Vec<String>,
}

impl Drift {
    pub(crate) fn deletion() -> Self {
        Self {
            deleted: true,
            ..Self::default()
        }
    }

    /// `None` if nothing that Git could declare differs. The writers are looked up in `before`.
    pub(crate) fn between(before: &Object, after: &Object, own_manager: &str) -> Option<Self> {
        let fields = path::differences(&declarable(before).0, &declarable(after).0);
        if fields.is_empty() {
            return None;
        }
        let changed: BTreeSet<_> = fields.iter().map(|field| field.0.as_slice()).collect();
        let overlaps = |place: &Pointer| {
            let next = changed.range(place.0.as_slice()..).next();
            place.is_within_any(&changed) || next.is_some_and(|field| field.starts_with(&place.0))
        };
        let others =
            managers::entries(before).filter(|entry| !entry.writer.is_applied_by(own_manager));
        let writers = others.filter(|entry| entry.leaves(before).iter().any(overlaps));
        let managers: BTreeSet<_> = writers
            .map(|entry| entry.writer.manager.to_owned())
            .collect();

        Some(Self {
            deleted: false,
            fields: fields.iter().map(ToString::to_string).collect(),
            managers: managers.into_iter().collect(),
        })
    }
}

impl fmt::Display for Drift {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.deleted {
            return f.write_str("deleted");
        }
        let mut text = self.fields[..self.fields.len().min(FIELDS_NAMED)].join(", ");
        if self.fields.len() > FIELDS_NAMED {
            text += &format!(" and {} more", self.fields.len() - FIELDS_NAMED);
        }
        let managers = if self.managers.is_empty() {
            "an unrecorded writer".into()
        } else {
            self.managers.join(", ")
        };
        f.write_str(&printable(&format!("{text} changed by {managers}")))
    }
}

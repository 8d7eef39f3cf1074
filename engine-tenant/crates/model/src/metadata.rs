//! Typed access to the `metadata` of any object. An absent or malformed field reads as empty.

use std::collections::BTreeMap;

use k8s_openapi::jiff::Timestamp;
use serde_json::Value;
use tandem_manifest::Object;

use crate::lenient;

/// One entry of `metadata.ownerReferences`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OwnerReference<'a> {
    /// The owner's kind.
    pub kind: &'a str,
    /// The owner's name.
    pub name: &'a str,
    /// The owner's UID.
    pub uid: &'a str,
    /// Whether the owner is the object's controller.
    pub is_controller: bool,
}

/// The fields of `metadata` that [`Object`] has no accessor for.
pub trait Metadata {
    /// The finalizers, in their order.
    fn finalizers(&self) -> Vec<String>;

    /// Whether it has the finalizer of exactly this name.
    fn has_finalizer(&self, name: &str) -> bool;

    /// Replaces the finalizers.
    fn set_finalizers(&mut self, finalizers: Vec<String>);

    /// The owner references, in their order.
    fn owner_references(&self) -> impl Iterator<Item = OwnerReference<'_>>;

    /// The owner that is its controller.
    fn controller(&self) -> Option<OwnerReference<'_>> {
        self.owner_references().find(|owner| owner.is_controller)
    }

    /// The owner references as stored, without those to the owner with this UID. For a patch.
    fn owner_references_except(&self, uid: &str) -> Vec<&Value>;

    /// Appends an owner reference.
    fn add_owner_reference(&mut self, reference: Value);

    /// When it was created; `None` if it is not stored yet.
    fn created_at(&self) -> Option<Timestamp>;

    /// When its deletion began.
    fn deleted_at(&self) -> Option<Timestamp>;

    /// `metadata.generation`, or 0.
    fn generation(&self) -> i64;

    /// All labels.
    fn labels(&self) -> BTreeMap<String, String>;

    /// Each annotation's key and value.
    fn annotations(&self) -> impl Iterator<Item = (&str, &str)>;
}

fn field<'a>(object: &'a Object, name: &str) -> &'a Value {
    &object.0["metadata"][name]
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Metadata for Object {
    fn finalizers(&self) -> Vec<String> {
        let names = lenient::items(field(self, "finalizers")).iter();
        names.filter_map(Value::as_str).map(String::from).collect()
    }

    fn has_finalizer(&self, name: &str) -> bool {
        lenient::items(field(self, "finalizers"))
            .iter()
            .any(|finalizer| finalizer == name)
    }

    fn set_finalizers(&mut self, finalizers: Vec<String>) {
        self.metadata_mut()
            .insert("finalizers".into(), finalizers.into());
    }

    fn owner_references(&self) -> impl Iterator<Item = OwnerReference<'_>> {
        let stored = lenient::items(field(self, "ownerReferences"));
        stored.iter().map(|owner| OwnerReference {
            kind: text(&owner["kind"]),
            name: text(&owner["name"]),
            uid: text(&owner["uid"]),
            is_controller: owner["controller"] == true,
        })
    }

    fn owner_references_except(&self, uid: &str) -> Vec<&Value> {
        let stored = lenient::items(field(self, "ownerReferences"));
        stored.iter().filter(|owner| owner["uid"] != uid).collect()
    }

    fn add_owner_reference(&mut self, reference: Value) {
        let mut references = lenient::items(field(self, "ownerReferences")).to_vec();
        references.push(reference);
        self.metadata_mut()
            .insert("ownerReferences".into(), references.into());
    }

    fn created_at(&self) -> Option<Timestamp> {
        text(field(self, "creationTimestamp")).parse().ok()
    }

    fn deleted_at(&self) -> Option<Timestamp> {
        text(field(self, "deletionTimestamp")).parse().ok()
    }

    fn generation(&self) -> i64 {
        lenient::read(field(self, "generation"))
    }

    fn labels(&self) -> BTreeMap<String, String> {
        lenient::read(field(self, "labels"))
    }

    fn annotations(&self) -> impl Iterator<Item = (&str, &str)> {
        let stored = field(self, "annotations").as_object().into_iter().flatten();
        stored.map(|(key, value)| (key.as_str(), text(value)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_controller_is_found_among_other_owners_which_a_patch_keeps_whole() {
        let other = json!({"kind": "A", "name": "a", "uid": "1", "blockOwnerDeletion": true});
        let mut object = Object(json!({"metadata": {"ownerReferences": [other]}}));
        assert_eq!(object.controller(), None);
        object.add_owner_reference(json!({"kind": "B", "uid": "2", "controller": true}));
        assert_eq!(object.controller().map(|owner| owner.kind), Some("B"));
        assert_eq!(object.owner_references_except("2"), [&other]);
    }

    #[test]
    fn a_malformed_field_does_not_affect_the_others() {
        let object = Object(json!({"metadata": {
            "finalizers": [7, "a/b"],
            "creationTimestamp": "2026-01-02T03:04:05Z",
            "deletionTimestamp": "soon",
        }}));
        assert_eq!(object.finalizers(), ["a/b"]);
        assert!(object.has_finalizer("a/b") && !object.has_finalizer("a"));
        assert_eq!(
            object.created_at().unwrap().to_string(),
            "2026-01-02T03:04:05Z"
        );
        assert_eq!(object.deleted_at(), None);
    }
}

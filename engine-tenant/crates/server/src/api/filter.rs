//! Selects some of an Application's objects, by the query parameters that Argo CD's clients send.

use serde::{Deserialize, Serialize};
use tandem_manifest::{Object, ObjectId};

/// Selects objects. An empty field matches any value.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ObjectFilter {
    /// The API group.
    pub group: String,
    /// The kind.
    pub kind: String,
    /// The namespace.
    #[serde(alias = "resourceNamespace")]
    pub namespace: String,
    /// The name.
    #[serde(alias = "name")]
    pub resource_name: String,
    /// The UID.
    #[serde(rename = "resourceUID")]
    pub uid: String,
}

impl ObjectFilter {
    /// Whether it matches every identity.
    pub fn is_empty(&self) -> bool {
        [
            &self.group,
            &self.kind,
            &self.namespace,
            &self.resource_name,
        ]
        .iter()
        .all(|field| field.is_empty())
    }

    /// Whether an identity matches. The UID is ignored.
    pub fn matches(&self, id: &ObjectId) -> bool {
        [
            (&self.group, &id.group),
            (&self.kind, &id.kind),
            (&self.namespace, &id.namespace),
            (&self.resource_name, &id.name),
        ]
        .iter()
        .all(|(wanted, found)| wanted.is_empty() || wanted == found)
    }

    /// Whether a live object's identity and UID match.
    pub fn matches_object(&self, object: &Object) -> bool {
        self.matches(&object.id()) && (self.uid.is_empty() || self.uid == object.uid())
    }
}

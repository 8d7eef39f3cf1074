//! An object's identity. It excludes the API version, because the API server serves the same object
//! under several versions.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
};

use serde::{Deserialize, Serialize};

/// A kind within its API group. The core group is the empty string.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupKind {
    /// The API group, such as `apps`.
    pub group: String,
    /// The kind, such as `Deployment`.
    pub kind: String,
}

impl GroupKind {
    /// Names a kind.
    pub fn new(group: impl Into<String>, kind: impl Into<String>) -> Self {
        Self {
            group: group.into(),
            kind: kind.into(),
        }
    }
}

impl fmt::Display for GroupKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => f.write_str(&self.kind),
            group => write!(f, "{}.{group}", self.kind),
        }
    }
}

/// The group, kind, namespace and name that identify an object.
#[derive(Clone, Debug, Eq, Serialize, Deserialize)]
pub struct ObjectId {
    /// The API group; empty for the core group.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub group: String,
    /// The kind.
    pub kind: String,
    /// The namespace; empty for a cluster-scoped object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    /// The name.
    pub name: String,
}

/// Returns the same string, pointing at real memory even if it is empty. On some processors,
/// glibc's AVX-512 `memcmp` is many times slower for an empty string's dangling pointer, and most
/// identities have an empty group.
fn non_dangling(text: &str) -> &str {
    if text.is_empty() { &" "[..0] } else { text }
}

impl PartialEq for ObjectId {
    fn eq(&self, other: &Self) -> bool {
        self.key() == other.key()
    }
}

impl Ord for ObjectId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key().cmp(&other.key())
    }
}

impl PartialOrd for ObjectId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Hash for ObjectId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.key().hash(state);
    }
}

impl ObjectId {
    /// Names an object.
    pub fn new(group: &str, kind: &str, namespace: &str, name: &str) -> Self {
        Self {
            group: group.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
        }
    }

    /// The Namespace object called `name`.
    pub fn of_namespace(name: &str) -> Self {
        Self::new("", "Namespace", "", name)
    }

    /// The group and kind, for matching on.
    pub fn kind_key(&self) -> (&str, &str) {
        (non_dangling(&self.group), &self.kind)
    }

    fn key(&self) -> ((&str, &str), &str, &str) {
        (self.kind_key(), non_dangling(&self.namespace), &self.name)
    }

    /// The group and kind, owned.
    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.kind)
    }

    /// Whether this is a Namespace.
    pub fn is_namespace(&self) -> bool {
        self.kind_key() == ("", "Namespace")
    }

    /// Whether this is a CustomResourceDefinition.
    pub fn is_crd(&self) -> bool {
        self.kind_key() == ("apiextensions.k8s.io", "CustomResourceDefinition")
    }

    /// Whether this is a Namespace or a CRD, whose deletion deletes other objects.
    pub fn is_namespace_or_crd(&self) -> bool {
        self.is_namespace() || self.is_crd()
    }

    /// Whether this is a PersistentVolume or a PersistentVolumeClaim.
    pub fn is_volume(&self) -> bool {
        matches!(
            self.kind_key(),
            ("", "PersistentVolume" | "PersistentVolumeClaim")
        )
    }

    /// Whether this is an Application or an ApplicationSet.
    pub fn is_application_or_set(&self) -> bool {
        matches!(
            self.kind_key(),
            ("argoproj.io", "Application" | "ApplicationSet")
        )
    }

    /// Whether this is a Secret, whose values must appear in no output.
    pub fn is_secret(&self) -> bool {
        self.kind_key() == ("", "Secret")
    }

    /// Whether this is a Secret or a ConfigMap.
    pub fn is_secret_or_config_map(&self) -> bool {
        matches!(self.kind_key(), ("", "Secret" | "ConfigMap"))
    }
}

impl fmt::Display for ObjectId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace.as_str() {
            "" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

/// Whether text is an RFC 1123 label, as a namespace's name must be.
pub fn is_dns_label(text: &str) -> bool {
    (1..=63).contains(&text.len())
        && text
            .bytes()
            .all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
        && !text.starts_with('-')
        && !text.ends_with('-')
}

//! A live object, reduced to the fields that affect its deletion.

use std::collections::BTreeMap;

use tandem_manifest::{GroupKind, Object, ObjectId, Owner, kinds};

use crate::annotations::{DELETION, DOMAINS, KEEP, allows};

/// These kinds create their Secrets from Git or from a secret store, and can create them again.
const SECRET_SOURCES: [&str; 6] = [
    "ExternalSecret",
    "OnePasswordItem",
    "SealedSecret",
    "SopsSecret",
    "VaultDynamicSecret",
    "VaultStaticSecret",
];
/// Crossplane's managed and composite resources can be of any group, but have one of these fields.
const CROSSPLANE_FIELDS: [&str; 3] = ["forProvider", "compositionRef", "crossplane"];
/// When only metadata is read, they are recognized by one of these finalizers.
const CROSSPLANE_FINALIZERS: [&str; 3] = [
    "composite.apiextensions.crossplane.io",
    "finalizer.apiextensions.crossplane.io",
    "finalizer.managedresource.crossplane.io",
];

/// One entry of `metadata.ownerReferences`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OwnerReference {
    /// The owner's `apiVersion`.
    pub api_version: String,
    /// Its kind.
    pub kind: String,
    /// Its UID.
    pub uid: String,
}

/// What the planner knows of one object. It holds no Secret's value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Node {
    /// Its identity.
    pub id: ObjectId,
    /// The version at which it was read.
    pub api_version: String,
    /// Its UID.
    pub uid: String,
    /// Its resource version.
    pub version: String,
    /// The owner that its ownership markers name.
    pub marked_owner: Option<Owner>,
    /// Its owner references. The garbage collector deletes it along with these objects.
    pub owners: Vec<OwnerReference>,
    /// Its finalizers.
    pub finalizers: Vec<String>,
    /// Whether its deletion has begun.
    pub is_terminating: bool,
    /// The kind that it defines, if it is a CRD.
    pub defines: Option<GroupKind>,
    pub(crate) annotations: BTreeMap<String, String>,
    /// Why it is data, whatever the list of kinds says.
    pub(crate) data: Option<&'static str>,
}

impl Node {
    /// Reads a live object, or only its metadata. A Secret counts as data, since its manifest is
    /// not known.
    pub fn of(live: &Object) -> Self {
        let id = live.id();
        let owners = owner_references(live);
        let finalizers = live
            .list("/metadata/finalizers")
            .iter()
            .filter_map(|name| name.as_str());
        Self {
            api_version: live.api_version().into(),
            uid: live.uid().into(),
            version: live.resource_version().into(),
            marked_owner: Owner::of(live),
            finalizers: finalizers.map(Into::into).collect(),
            is_terminating: live.is_terminating(),
            defines: defined_kind(live, &id),
            annotations: deletion_annotations(live),
            data: data_reason(live, &owners),
            owners,
            id,
        }
    }

    /// Reads a complete live object. A Secret is not data if each of its values is in one of
    /// `manifests`.
    pub fn of_managed(live: &Object, manifests: &[Object]) -> Self {
        let mut node = Self::of(live);
        if node.id.is_secret() {
            let is_from_git = |key: &String, value| {
                manifests
                    .iter()
                    .any(|manifest| manifest.0["data"].get(key) == Some(value))
            };
            let mut values = live.0["data"].as_object().into_iter().flatten();
            if values.all(|(key, value)| is_from_git(key, value)) {
                node.data = None;
            }
        }
        node
    }

    /// The value of an annotation that affects deletion. Other annotations are not stored.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Whether it has `tandem.gitops/deletion: allowed`.
    pub fn allows_deletion(&self) -> bool {
        allows(self.annotation(DELETION))
    }

    /// Whether the two differ in nothing but their resource version.
    pub fn is_same_as(&self, other: &Self) -> bool {
        let at_same_version = Self {
            version: self.version.clone(),
            ..other.clone()
        };
        *self == at_same_version
    }

    /// Whether one of the engines' or Helm's annotations protects it from deletion.
    pub(crate) fn has_keep_annotation(&self) -> bool {
        let has = |key, value| {
            self.annotation(key)
                .is_some_and(|list| list.split(',').any(|item| item.trim() == value))
        };
        KEEP.into_iter().any(|(key, value)| has(key, value))
    }
}

fn owner_references(live: &Object) -> Vec<OwnerReference> {
    let mut references = Vec::new();
    for owner in live.list("/metadata/ownerReferences") {
        let text = |field: &str| owner[field].as_str().unwrap_or_default().to_owned();
        references.push(OwnerReference {
            api_version: text("apiVersion"),
            kind: text("kind"),
            uid: text("uid"),
        });
    }
    references
}

fn deletion_annotations(live: &Object) -> BTreeMap<String, String> {
    let all = live.0["metadata"]["annotations"].as_object();
    let mut relevant = BTreeMap::new();
    for (key, value) in all.into_iter().flatten() {
        if DOMAINS.iter().any(|domain| key.starts_with(domain))
            && let Some(value) = value.as_str()
        {
            relevant.insert(key.clone(), value.to_owned());
        }
    }
    relevant
}

/// The kind that a CRD defines. It is unknown if only the CRD's metadata was read.
fn defined_kind(live: &Object, id: &ObjectId) -> Option<GroupKind> {
    let (kind, _) = kinds::defined_by(live);
    if id.is_crd() && !kind.kind.is_empty() {
        Some(kind)
    } else {
        None
    }
}

/// Why an object is data, judging by the object alone.
fn data_reason(live: &Object, owners: &[OwnerReference]) -> Option<&'static str> {
    let spec = &live.0["spec"];
    let is_owned_by = |kinds: &[&str]| {
        owners
            .iter()
            .any(|owner| kinds.contains(&owner.kind.as_str()))
    };
    let is_token = live
        .annotation("kubernetes.io/service-account.name")
        .is_some();
    match (live.group(), live.kind()) {
        ("", "Namespace") => Some("everything in it would be deleted with it"),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            Some("every object of its kind would be deleted with it")
        }
        // What a Pod owns is scratch space, which each restart loses.
        ("", "PersistentVolumeClaim" | "Secret") if is_owned_by(&["Pod"]) => None,
        ("", "PersistentVolume" | "PersistentVolumeClaim") => Some("it holds a volume"),
        ("", "Secret") if is_owned_by(&SECRET_SOURCES) => None,
        // A ServiceAccount token can be issued again, and must stop working when it is removed from
        // Git.
        ("", "Secret") if is_token => None,
        ("", "Secret") => Some("it holds a value that did not come from Git"),
        ("apps", "StatefulSet") => {
            let deletes_claims =
                spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete";
            let has_claims = !live.list("/spec/volumeClaimTemplates").is_empty();
            (deletes_claims && has_claims).then_some("its volumes would be deleted with it")
        }
        _ if is_crossplane_resource(live) => Some("Crossplane deletes what it made"),
        _ => None,
    }
}

fn is_crossplane_resource(live: &Object) -> bool {
    let finalizers = live.list("/metadata/finalizers");
    CROSSPLANE_FIELDS
        .iter()
        .any(|field| live.0["spec"].get(field).is_some())
        || CROSSPLANE_FINALIZERS
            .iter()
            .any(|name| finalizers.iter().any(|finalizer| finalizer == name))
}

//! A live object, reduced to what bears on deleting it.

use std::collections::BTreeMap;

use tandem_manifest::{GroupKind, Object, ObjectId, Owner, kinds};

use crate::{DELETION, allows};

/// The annotations under these domains can protect an object or order its deletion.
const DOMAINS: [&str; 5] = [
    "argocd.argoproj.io/",
    "cli-utils.sigs.k8s.io/",
    "client.lifecycle.config.k8s.io/",
    "helm.sh/",
    "tandem.gitops/",
];
/// Each annotation with one of the values that ask for an object to be kept.
const KEEP: [(&str, &str); 5] = [
    ("argocd.argoproj.io/sync-options", "Delete=false"),
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("cli-utils.sigs.k8s.io/on-remove", "keep"),
    ("client.lifecycle.config.k8s.io/deletion", "detach"),
    ("helm.sh/resource-policy", "keep"),
];
/// These make their Secrets from Git or from a secret store, and can make them again.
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
/// Where only metadata is read, they show by one of these finalizers.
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
    /// Whom its marks name.
    pub marks: Option<Owner>,
    /// The objects with which Kubernetes deletes it.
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
        let owners = live.list("/metadata/ownerReferences").iter().map(|owner| {
            let text = |field: &str| owner[field].as_str().unwrap_or_default().to_owned();
            OwnerReference {
                api_version: text("apiVersion"),
                kind: text("kind"),
                uid: text("uid"),
            }
        });
        let owners: Vec<_> = owners.collect();
        let annotations = live.0["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten();
        let annotations = annotations
            .filter(|(key, _)| DOMAINS.iter().any(|domain| key.starts_with(domain)))
            .filter_map(|(key, value)| Some((key.clone(), value.as_str()?.to_owned())));
        let finalizers = live
            .list("/metadata/finalizers")
            .iter()
            .filter_map(|name| name.as_str());
        let id = live.id();
        Self {
            api_version: live.api_version().into(),
            uid: live.uid().into(),
            version: live.resource_version().into(),
            marks: Owner::of(live),
            finalizers: finalizers.map(Into::into).collect(),
            is_terminating: live.is_terminating(),
            defines: Some(kinds::defined_by(live).0)
                .filter(|kind| id.is_crd() && !kind.kind.is_empty()),
            annotations: annotations.collect(),
            data: data_in(live, &owners),
            owners,
            id,
        }
    }

    /// Reads a whole live object. A Secret is no data if each of its values is in one of
    /// `manifests`.
    pub fn of_managed(live: &Object, manifests: &[Object]) -> Self {
        let mut node = Self::of(live);
        if node.id.is_secret() {
            let is_from_git = |key: &String, value| {
                manifests
                    .iter()
                    .any(|it| it.0["data"].get(key) == Some(value))
            };
            let mut values = live.0["data"].as_object().into_iter().flatten();
            if values.all(|(key, value)| is_from_git(key, value)) {
                node.data = None;
            }
        }
        node
    }

    /// One of the annotations that steer the engines.
    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    /// Whether it has `tandem.gitops/deletion: allowed`.
    pub fn allows_deletion(&self) -> bool {
        allows(self.annotation(DELETION))
    }

    /// Whether nothing that bears on deletion differs.
    pub fn is_same_as(&self, other: &Self) -> bool {
        *self
            == Self {
                version: self.version.clone(),
                ..other.clone()
            }
    }

    /// Whether any of the engines' or Helm's annotations asks for it to be kept.
    pub(crate) fn asks_to_be_kept(&self) -> bool {
        let has = |key, value| {
            self.annotation(key)
                .is_some_and(|list| list.split(',').any(|it| it.trim() == value))
        };
        KEEP.into_iter().any(|(key, value)| has(key, value))
    }
}

fn data_in(live: &Object, owners: &[OwnerReference]) -> Option<&'static str> {
    let spec = &live.0["spec"];
    let is_owned_by = |kinds: &[&str]| {
        owners
            .iter()
            .any(|owner| kinds.contains(&owner.kind.as_str()))
    };
    match (live.group(), live.kind()) {
        ("", "Namespace") => Some("everything in it goes with it"),
        ("apiextensions.k8s.io", "CustomResourceDefinition") => {
            Some("every object of its kind goes with it")
        }
        // What a Pod owns is scratch space, which each restart loses.
        ("", "PersistentVolumeClaim" | "Secret") if is_owned_by(&["Pod"]) => None,
        ("", "PersistentVolume" | "PersistentVolumeClaim") => Some("it holds a volume"),
        ("", "Secret") if is_owned_by(&SECRET_SOURCES) => None,
        // A token is issued anew, and must stop working when it leaves Git.
        ("", "Secret")
            if live
                .annotation("kubernetes.io/service-account.name")
                .is_some() =>
        {
            None
        }
        ("", "Secret") => Some("it holds a value that did not come from Git"),
        ("apps", "StatefulSet") => {
            let deletes_claims =
                spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete";
            let has_claims = !live.list("/spec/volumeClaimTemplates").is_empty();
            (deletes_claims && has_claims).then_some("its volumes go with it")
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
            .any(|name| finalizers.iter().any(|it| it == name))
}

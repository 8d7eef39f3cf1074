//! What is known about a kind offline. The controllers use API discovery instead.

use crate::{GroupKind, Object, ObjectId};

/// How a kind is served.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    /// Its name in paths and RBAC rules, such as `deployments`.
    pub plural: String,
    /// Whether its objects live in namespaces.
    pub namespaced: bool,
}

/// Each group with its namespaced and its cluster-scoped kinds: Kubernetes' own, then the engines'.
const KNOWN: &[(&str, &str, &str)] = &[
    (
        "",
        "ConfigMap Endpoints Event LimitRange PersistentVolumeClaim Pod PodTemplate \
         ReplicationController ResourceQuota Secret Service ServiceAccount",
        "Namespace Node PersistentVolume",
    ),
    (
        "admissionregistration.k8s.io",
        "",
        "MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration \
         ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration",
    ),
    ("apiextensions.k8s.io", "", "CustomResourceDefinition"),
    ("apiregistration.k8s.io", "", "APIService"),
    (
        "apps",
        "ControllerRevision DaemonSet Deployment ReplicaSet StatefulSet",
        "",
    ),
    ("autoscaling", "HorizontalPodAutoscaler", ""),
    ("batch", "CronJob Job", ""),
    (
        "certificates.k8s.io",
        "",
        "CertificateSigningRequest ClusterTrustBundle",
    ),
    ("coordination.k8s.io", "Lease", ""),
    ("discovery.k8s.io", "EndpointSlice", ""),
    ("events.k8s.io", "Event", ""),
    (
        "flowcontrol.apiserver.k8s.io",
        "",
        "FlowSchema PriorityLevelConfiguration",
    ),
    (
        "networking.k8s.io",
        "Ingress NetworkPolicy",
        "IPAddress IngressClass ServiceCIDR",
    ),
    ("node.k8s.io", "", "RuntimeClass"),
    ("policy", "PodDisruptionBudget", ""),
    (
        "rbac.authorization.k8s.io",
        "Role RoleBinding",
        "ClusterRole ClusterRoleBinding",
    ),
    (
        "resource.k8s.io",
        "ResourceClaim ResourceClaimTemplate",
        "DeviceClass ResourceSlice",
    ),
    ("scheduling.k8s.io", "", "PriorityClass"),
    (
        "storage.k8s.io",
        "CSIStorageCapacity",
        "CSIDriver CSINode StorageClass VolumeAttachment VolumeAttributesClass",
    ),
    ("argoproj.io", "AppProject Application ApplicationSet", ""),
    ("configsync.gke.io", "RootSync", ""),
];

/// The scope of one of Kubernetes' own kinds, or of one of the engines'.
pub fn known(group: &str, kind: &str) -> Option<Scope> {
    let (_, namespaced, cluster_scoped) = KNOWN.iter().find(|(name, ..)| *name == group)?;
    let lists = |kinds: &str| kinds.split_whitespace().any(|name| name == kind);
    let is_namespaced = lists(namespaced);
    if !is_namespaced && !lists(cluster_scoped) {
        return None;
    }
    Some(Scope {
        plural: plural(kind),
        namespaced: is_namespaced,
    })
}

/// Whether the group is one that Kubernetes itself serves.
pub fn is_built_in_group(group: &str) -> bool {
    !group.contains('.')
        || (group.ends_with(".k8s.io") && KNOWN.iter().any(|(name, ..)| *name == group))
}

impl ObjectId {
    /// Whether an operator may act on this object: its kind is neither built into Kubernetes nor
    /// one that the engines read.
    pub fn is_operator_resource(&self) -> bool {
        let is_read_by_engines = self.is_application_or_set()
            || matches!(
                self.kind_key(),
                ("argoproj.io", "AppProject") | ("configsync.gke.io", "RootSync")
            );
        !is_built_in_group(&self.group) && !is_read_by_engines
    }
}

/// The kind that a CustomResourceDefinition defines.
pub fn defined_by(definition: &Object) -> (GroupKind, Scope) {
    let kind = GroupKind::new(
        definition.text("/spec/group"),
        definition.text("/spec/names/kind"),
    );
    let scope = Scope {
        plural: definition.text("/spec/names/plural").into(),
        namespaced: definition.text("/spec/scope") != "Cluster",
    };
    (kind, scope)
}

/// The plural that a kind has by convention.
pub fn plural(kind: &str) -> String {
    let name = kind.to_lowercase();
    match name.strip_suffix('y') {
        _ if name == "endpoints" => name,
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{stem}ies"),
        _ if name.ends_with(['s', 'x']) => format!("{name}es"),
        _ => format!("{name}s"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_kind_is_known_only_in_its_own_group() {
        let scope = |plural: &str, namespaced| {
            Some(Scope {
                plural: plural.into(),
                namespaced,
            })
        };
        assert_eq!(
            known("networking.k8s.io", "NetworkPolicy"),
            scope("networkpolicies", true)
        );
        assert_eq!(
            known("networking.k8s.io", "IngressClass"),
            scope("ingressclasses", false)
        );
        assert_eq!(known("", "Endpoints"), scope("endpoints", true));
        assert_eq!(known("crd.projectcalico.org", "NetworkPolicy"), None);
        assert_eq!(plural("Gateway"), "gateways");
    }
}

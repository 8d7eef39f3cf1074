//! The order of kinds within an Application's wave, and among hooks of one weight.

use tandem_manifest::ObjectId;

/// Argo CD's order, which follows Helm's. Other kinds come last.
const KINDS: [&str; 30] = [
    "Namespace",
    "NetworkPolicy",
    "ResourceQuota",
    "LimitRange",
    "PodSecurityPolicy",
    "PodDisruptionBudget",
    "ServiceAccount",
    "Secret",
    "ConfigMap",
    "StorageClass",
    "PersistentVolume",
    "PersistentVolumeClaim",
    "CustomResourceDefinition",
    "ClusterRole",
    "ClusterRoleBinding",
    "Role",
    "RoleBinding",
    "Service",
    "DaemonSet",
    "Pod",
    "ReplicationController",
    "ReplicaSet",
    "Deployment",
    "HorizontalPodAutoscaler",
    "StatefulSet",
    "Job",
    "CronJob",
    "IngressClass",
    "Ingress",
    "APIService",
];

/// A kind's rank. Lower ranks come first.
pub fn rank(id: &ObjectId) -> usize {
    match id.kind.as_str() {
        // After its backend, and before the custom resources that it checks.
        _ if is_webhook(id) => KINDS.len(),
        // Its Applications are refused until it exists.
        "AppProject" => KINDS.len() + 1,
        kind => KINDS
            .iter()
            .position(|known| *known == kind)
            .unwrap_or(KINDS.len() + 2),
    }
}

/// Whether an object registers admission webhooks.
pub fn is_webhook(id: &ObjectId) -> bool {
    id.group == "admissionregistration.k8s.io" && id.kind.ends_with("WebhookConfiguration")
}

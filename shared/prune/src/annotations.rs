//! The annotations that allow, prevent or order an object's deletion.

/// Annotation: `allowed` lets an object be deleted without approval.
pub const DELETION: &str = "tandem.gitops/deletion";

/// Whether a value of [`DELETION`] allows deletion.
pub fn allows(annotation: Option<&str>) -> bool {
    annotation == Some("allowed")
}

/// The annotations under these domains can protect an object or order its deletion.
pub(crate) const DOMAINS: [&str; 5] = [
    "argocd.argoproj.io/",
    "cli-utils.sigs.k8s.io/",
    "client.lifecycle.config.k8s.io/",
    "helm.sh/",
    "tandem.gitops/",
];

/// The annotation keys and values that protect an object from deletion.
pub(crate) const KEEP: [(&str, &str); 5] = [
    ("argocd.argoproj.io/sync-options", "Delete=false"),
    ("argocd.argoproj.io/sync-options", "Prune=false"),
    ("cli-utils.sigs.k8s.io/on-remove", "keep"),
    ("client.lifecycle.config.k8s.io/deletion", "detach"),
    ("helm.sh/resource-policy", "keep"),
];

//! The finalizers that say what an Application's deletion involves.

use tandem_manifest::{Object, ownership::CASCADE};

use super::status::SyncPhase;
use crate::metadata::Metadata;

/// The finalizer for each phase of deletion hooks.
pub const HOOKS: [(SyncPhase, &str); 2] = [
    (
        SyncPhase::PreDelete,
        "pre-delete-finalizer.argocd.argoproj.io",
    ),
    (
        SyncPhase::PostDelete,
        "post-delete-finalizer.argocd.argoproj.io",
    ),
];

/// Whether an Application's objects are deleted with it.
pub fn cascades(app: &Object) -> bool {
    app.finalizers()
        .iter()
        .any(|name| name.starts_with(CASCADE))
}

/// Whether an Application's deletion has hooks to run.
pub fn has_hooks(app: &Object) -> bool {
    app.finalizers()
        .iter()
        .any(|finalizer| HOOKS.iter().any(|(_, name)| finalizer == name))
}

/// Whether the engine is responsible for removing this finalizer.
pub fn is_ours(finalizer: &str) -> bool {
    let stem = finalizer.split('/').next().unwrap_or_default();
    stem == CASCADE || HOOKS.iter().any(|(_, name)| stem == *name)
}

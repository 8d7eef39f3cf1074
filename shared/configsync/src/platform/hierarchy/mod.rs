//! Config Sync's hierarchy format, which is converted and never synced. Read as plain files, such a
//! tree would put inherited objects in the namespace `default` and prune them everywhere else.

mod compare;
mod convert;
mod layout;
#[cfg(test)]
mod tests;

use tandem_manifest::{Manifest, Object, Problem, code};

pub use self::{
    convert::Conversion,
    layout::{FOLDERS, Hierarchy},
};

/// Whether only the hierarchy format has such an object.
pub(super) fn is_marker(object: &Object) -> bool {
    object.group() == "configmanagement.gke.io"
        && matches!(object.kind(), "Repo" | "HierarchyConfig")
}

/// Fails if the manifests hold an object that only the hierarchy format has.
pub(super) fn refuse(manifests: &[Manifest]) -> Result<(), Problem> {
    let Some(marker) = manifests
        .iter()
        .find(|manifest| is_marker(&manifest.object))
    else {
        return Ok(());
    };
    let message = "this repository is in the hierarchy format, which Tandem does not read. To \
                   convert it, run `engine-root convert FOLDER NEW_FOLDER`, and sync the new \
                   folder with sourceFormat: unstructured";
    Err(Problem::new(code::HIERARCHY_FORMAT, message).in_manifest(marker))
}

//! Refuses Config Sync's hierarchy format. Read as plain files, such a tree would put inherited
//! objects in the namespace `default` and prune them everywhere else.

use tandem_manifest::{Manifest, Object, Problem, code};

/// Whether only the hierarchy format has such an object.
pub fn is_marker(object: &Object) -> bool {
    object.group() == "configmanagement.gke.io"
        && matches!(object.kind(), "Repo" | "HierarchyConfig")
}

/// Fails if the manifests hold an object that only the hierarchy format has.
pub fn refuse(manifests: &[Manifest]) -> Result<(), Problem> {
    let Some(marker) = manifests
        .iter()
        .find(|manifest| is_marker(&manifest.object))
    else {
        return Ok(());
    };
    let message = "this repository is in the hierarchy format, which Tandem does not read. To \
                   convert it, set metadata.namespace on each object under namespaces/, give each \
                   inherited object a NamespaceSelector (or commit the output of `nomos hydrate`), \
                   delete system/, and set the RootSync's sourceFormat to unstructured";
    Err(Problem::new(code::HIERARCHY_FORMAT, message).in_manifest(marker))
}

#[cfg(test)]
mod tests {
    use super::{super::fixture::refusal, *};

    #[test]
    fn a_hierarchy_is_refused_with_how_to_convert_it() {
        let problem =
            refusal("{apiVersion: configmanagement.gke.io/v1, kind: Repo, metadata: {name: repo}}");
        assert_eq!(problem.code, code::HIERARCHY_FORMAT);
        assert!(problem.message.contains("To convert it"), "{problem}");
    }
}

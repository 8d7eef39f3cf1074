//! An object that is declared more than once. The last declaration is used, which lets a later
//! source override a chart.

use std::collections::BTreeMap;

use tandem_manifest::{Manifest, Problem, code};

/// The manifests that are used, in their order, and a warning for each of the others.
pub(super) fn keep_last(
    manifests: Vec<Manifest>,
    namespace: &str,
) -> (Vec<Manifest>, Vec<Problem>) {
    let identity = |manifest: &Manifest| {
        let mut id = manifest.object.id();
        // Hooks that have only a `generateName` never collide.
        if id.name.is_empty() {
            return None;
        }
        if id.namespace.is_empty() {
            id.namespace = namespace.into();
        }
        Some(id)
    };
    let mut last = BTreeMap::new();
    for (index, manifest) in manifests.iter().enumerate() {
        if let Some(id) = identity(manifest) {
            last.insert(id, (index, manifest.origin.clone()));
        }
    }
    let mut kept = Vec::new();
    let mut warnings = Vec::new();
    for (index, manifest) in manifests.into_iter().enumerate() {
        match identity(&manifest).map(|id| &last[&id]) {
            Some((winner, origin)) if *winner != index => {
                let message = format!("it is declared again at {origin}, and only that counts");
                warnings
                    .push(Problem::new(code::REPEATED_RESOURCE, message).in_manifest(&manifest));
            }
            _ => kept.push(manifest),
        }
    }
    (kept, warnings)
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tandem_manifest::{Object, Origin};

    use super::*;

    #[test]
    fn the_last_declaration_counts_however_its_namespace_is_written() {
        let declared = [("a", ""), ("a", "other"), ("", ""), ("", ""), ("a", "shop")]
            .into_iter()
            .zip(1..);
        let manifests = declared.map(|((name, namespace), line)| Manifest {
            object: Object(
                json!({"kind": "Job", "metadata": {"name": name, "namespace": namespace}}),
            ),
            origin: Origin::new("all.yaml", line),
        });
        let (kept, warnings) = keep_last(manifests.collect(), "shop");
        assert_eq!(
            kept.iter()
                .map(|manifest| manifest.origin.line)
                .collect::<Vec<_>>(),
            [2, 3, 4, 5]
        );
        assert!(
            warnings.len() == 1
                && warnings[0]
                    .to_string()
                    .contains("declared again at all.yaml:5")
        );
    }
}

//! Says in each object what its folder said. An inherited object stays one object, and gets a
//! NamespaceSelector that lists the Namespaces below its folder. A list never matches a Namespace
//! that is added later for another purpose, such as an engine's own.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};
use tandem_manifest::{Manifest, Object};

use super::{
    Hierarchy,
    layout::{depth_label, is_of_removed_kind, is_within, last_part, synced},
};
use crate::platform::{
    LOCAL_CONFIG, is_local_config,
    namespaces::{BY_LABELS, NAME_LABEL},
};

/// An unstructured repository.
pub struct Conversion {
    /// The hierarchy's manifests in their order, without those in `system/`.
    pub manifests: Vec<Manifest>,
    /// The NamespaceSelectors to add.
    pub selectors: Vec<Object>,
    /// The objects whose kind Kubernetes has removed, which are now marked as not to be applied.
    pub of_removed_kinds: Vec<Manifest>,
}

/// The Namespaces in or below a folder, narrowed by one of the hierarchy's own selectors.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Audience<'a> {
    folder: &'a str,
    selector: Option<&'a str>,
}

struct Converter<'a> {
    hierarchy: &'a Hierarchy,
    /// The name of the selector for each audience so far.
    names: BTreeMap<Audience<'a>, String>,
    added: Vec<Object>,
}

impl Hierarchy {
    /// The unstructured repository. [`Hierarchy::check_same_objects`] says whether it is exact.
    pub fn convert(&self) -> Conversion {
        let mut converter = Converter {
            hierarchy: self,
            names: BTreeMap::new(),
            added: Vec::new(),
        };
        let manifests = self.manifests.iter().map(|manifest| Manifest {
            object: converter.object(manifest),
            origin: manifest.origin.clone(),
        });
        Conversion {
            manifests: manifests.collect(),
            selectors: converter.added,
            of_removed_kinds: synced(&self.manifests)
                .filter(|manifest| is_of_removed_kind(&manifest.object))
                .cloned()
                .collect(),
        }
    }
}

impl<'a> Converter<'a> {
    fn object(&mut self, manifest: &'a Manifest) -> Object {
        let hierarchy = self.hierarchy;
        let mut object = manifest.object.clone();
        if is_local_config(&object) {
            return object;
        }
        if is_of_removed_kind(&object) {
            object.set_annotation(LOCAL_CONFIG, "true");
            return object;
        }
        if object.id().is_namespace() {
            let mut namespace = hierarchy.labelled_namespace(manifest);
            // The API server sets this label anyway. Config Sync's selectors see it only if it is
            // declared, and Config Sync may be the first to sync the result.
            namespace.set_label(NAME_LABEL, object.name());
            return namespace;
        }
        if !hierarchy.is_placed_by_folder(manifest) {
            return object;
        }
        let folder = hierarchy.folder(manifest);
        let selector = manifest.object.annotation(BY_LABELS);
        if selector.is_none() && hierarchy.namespace_folders.contains(folder) {
            object.set_namespace(last_part(folder));
        } else {
            object.set_namespace("");
            object.set_annotation(BY_LABELS, &self.selector_for(Audience { folder, selector }));
        }
        object
    }

    fn selector_for(&mut self, audience: Audience<'a>) -> String {
        if let Some(name) = self.names.get(&audience) {
            return name.clone();
        }
        let name = match audience.selector {
            Some(own) if self.matches_only_within(own, audience.folder) => own.to_owned(),
            _ => {
                let name = self.unused_name(audience);
                self.added.push(Object(json!({
                    "apiVersion": "configmanagement.gke.io/v1",
                    "kind": "NamespaceSelector",
                    "metadata": {"name": name},
                    "spec": {"selector": self.label_selector(audience)},
                })));
                name
            }
        };
        self.names.insert(audience, name.clone());
        name
    }

    /// Whether a selector matches neither a Namespace elsewhere, nor a new one with no labels.
    fn matches_only_within(&self, selector: &str, folder: &str) -> bool {
        let hierarchy = self.hierarchy;
        let mut elsewhere = synced(&hierarchy.manifests)
            .filter(|manifest| manifest.object.id().is_namespace())
            .filter(|manifest| !is_within(hierarchy.folder(manifest), folder))
            .map(|manifest| hierarchy.labelled_namespace(manifest));
        hierarchy.selectors.get(selector).is_some_and(|selector| {
            !selector.matches(None) && !elsewhere.any(|other| selector.matches(Some(&other)))
        })
    }

    fn label_selector(&self, audience: Audience) -> Value {
        let mut names = BTreeSet::new();
        let mut names_elsewhere = BTreeSet::new();
        for folder in &self.hierarchy.namespace_folders {
            if is_within(folder, audience.folder) {
                names.insert(last_part(folder));
            } else {
                names_elsewhere.insert(last_part(folder));
            }
        }
        let own = audience
            .selector
            .and_then(|name| self.declared_selector(name));
        let mut selector = own.map_or_else(|| json!({}), |own| own.0["spec"]["selector"].clone());
        let mut expressions = selector["matchExpressions"]
            .as_array()
            .cloned()
            .unwrap_or_default();
        expressions.push(json!({"key": NAME_LABEL, "operator": "In", "values": names}));
        // Other clusters declare one of these Namespaces in another folder.
        if !names.is_disjoint(&names_elsewhere) {
            let exists = |part| json!({"key": depth_label(part), "operator": "Exists"});
            expressions.extend(audience.folder.split('/').skip(1).map(exists));
        }
        selector["matchExpressions"] = expressions.into();
        selector
    }

    fn declared_selector(&self, name: &str) -> Option<&'a Object> {
        synced(&self.hierarchy.manifests)
            .map(|manifest| &manifest.object)
            .find(|object| object.kind() == "NamespaceSelector" && object.name() == name)
    }

    /// Such as `namespaces-eng`, or `namespaces-eng-prod` with the selector `prod`.
    fn unused_name(&self, audience: Audience) -> String {
        let parts: Vec<_> = audience
            .folder
            .split('/')
            .chain(audience.selector)
            .collect();
        let stem = parts
            .join("-")
            .to_ascii_lowercase()
            .replace(|c: char| !c.is_ascii_alphanumeric(), "-");
        let mut name = stem.clone();
        let mut number = 1;
        while self.declared_selector(&name).is_some()
            || self.added.iter().any(|added| added.name() == name)
        {
            number += 1;
            name = format!("{stem}-{number}");
        }
        name
    }
}

//! Compares what a hierarchy gives each cluster with what its conversion does. The two are worked
//! out separately, so a conversion that would add, change or prune an object is never written.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tandem_manifest::{Manifest, Object, ObjectId, Problem, code};

use super::{
    Hierarchy,
    layout::{ancestors, is_of_removed_kind, synced},
};
use crate::platform::{
    cluster_names, clusters,
    namespaces::{self, BY_LABELS, NAME_LABEL},
    selector,
};

impl Hierarchy {
    /// Fails unless `converted` gives every cluster the objects that the hierarchy does. Returns
    /// the number of clusters that the repository tells apart.
    pub fn check_same_objects(&self, converted: &[Manifest]) -> Result<usize, Vec<Problem>> {
        let named = cluster_names(&self.manifests);
        let mut problems = Vec::new();
        // A cluster that the repository does not name can sync it too.
        for cluster in BTreeSet::from_iter(named.iter().map(Option::as_deref).chain([None])) {
            let expected = self.objects(cluster, &mut problems);
            let expected = by_id(expected, cluster, &mut problems);
            if !problems.is_empty() {
                break;
            }
            let converted = synced(converted).cloned().collect();
            let (selected, _) = clusters::select(converted, cluster, &mut problems);
            let actual = namespaces::copy_to_selected(selected, &mut problems);
            let actual = by_id(actual, cluster, &mut problems);
            for (id, manifest) in actual.iter().chain(&expected) {
                let in_both = expected.get(id).zip(actual.get(id));
                if in_both.is_none_or(|(a, b)| a.object != b.object) {
                    let message = format!(
                        "it would differ after the conversion{}; check its selectors, and that its \
                         Namespace is declared in one folder only",
                        on_cluster(cluster)
                    );
                    let manifest = expected.get(id).unwrap_or(manifest);
                    problems
                        .push(Problem::new(code::INVALID_HIERARCHY, message).in_manifest(manifest));
                }
            }
        }
        problems.sort();
        problems.dedup();
        if problems.is_empty() {
            Ok(named.len())
        } else {
            Err(problems)
        }
    }

    /// What Config Sync applies to one cluster.
    fn objects(&self, cluster: Option<&str>, problems: &mut Vec<Problem>) -> Vec<Manifest> {
        let served =
            synced(&self.manifests).filter(|manifest| !is_of_removed_kind(&manifest.object));
        let all = served.cloned().collect();
        let (selected, _) = clusters::select(all, cluster, problems);
        let mut by_folder = BTreeMap::<_, Vec<_>>::new();
        let mut namespaces = Vec::new();
        let mut objects = Vec::new();
        for manifest in &selected {
            if self.is_placed_by_folder(manifest) {
                by_folder
                    .entry(self.folder(manifest))
                    .or_default()
                    .push(manifest);
            } else if manifest.object.id().is_namespace() {
                namespaces.push(manifest);
            } else if !selector::is_selector(&manifest.object) {
                objects.push(manifest.clone());
            }
        }
        for declared in namespaces {
            let namespace = self.labelled_namespace(declared);
            let folders = ancestors(self.folder(declared));
            for manifest in folders.filter_map(|folder| by_folder.get(folder)).flatten() {
                let selector = manifest.object.annotation(BY_LABELS);
                let selector = selector.and_then(|name| self.selectors.get(name));
                if selector.is_none_or(|selector| selector.matches(Some(&namespace))) {
                    let mut copy = Manifest::clone(manifest);
                    copy.object.set_namespace(namespace.name());
                    objects.push(copy);
                }
            }
            objects.push(Manifest {
                object: namespace,
                origin: declared.origin.clone(),
            });
        }
        objects
    }
}

/// Reports the objects that a cluster would get twice.
fn by_id(
    manifests: Vec<Manifest>,
    cluster: Option<&str>,
    problems: &mut Vec<Problem>,
) -> BTreeMap<ObjectId, Manifest> {
    let mut by_id = BTreeMap::<_, Manifest>::new();
    for mut manifest in manifests {
        remove_selection_metadata(&mut manifest.object);
        let id = manifest.object.id();
        if let Some(first) = by_id.get(&id) {
            let message = format!(
                "it is also declared at {}{}; remove or rename one of the two",
                first.origin,
                on_cluster(cluster)
            );
            problems.push(Problem::new(code::DECLARED_TWICE, message).in_manifest(&manifest));
        } else {
            by_id.insert(id, manifest);
        }
    }
    by_id
}

/// Removes what the conversion adds only to select Namespaces.
fn remove_selection_metadata(object: &mut Object) {
    let (field, key) = if object.id().is_namespace() {
        ("labels", NAME_LABEL)
    } else {
        ("annotations", BY_LABELS)
    };
    let metadata = object.metadata_mut();
    if let Some(Value::Object(entries)) = metadata.get_mut(field) {
        entries.remove(key);
        if entries.is_empty() {
            metadata.remove(field);
        }
    }
}

fn on_cluster(cluster: Option<&str>) -> String {
    cluster
        .map(|name| format!(" on cluster {name}"))
        .unwrap_or_default()
}

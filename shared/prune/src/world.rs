//! What is known about the cluster around the candidates.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tandem_manifest::{ObjectId, Owner};

use crate::{DataKinds, Node, batch};

/// The planner's view of a cluster.
#[derive(Clone, Debug, Default)]
pub struct World {
    /// The candidates that exist, and the objects that may go with them.
    pub objects: BTreeMap<ObjectId, Node>,
    /// By candidate, why it or what goes with it cannot be read just now.
    pub unknown: BTreeMap<ObjectId, String>,
    /// By candidate, the kinds that may go with it and that the account may not list.
    pub unlisted: BTreeMap<ObjectId, BTreeSet<String>>,
    /// Who declares what. It needs only the objects for which [`World::concerns`] is true.
    pub declared: BTreeMap<ObjectId, Owner>,
    /// The owners that have a stored inventory. An object is in the inventory that its marks name.
    pub inventories: BTreeSet<Owner>,
    /// The custom kinds that are data.
    pub data_kinds: DataKinds,
}

impl World {
    /// A test of whether it matters to the candidates that an object is declared.
    pub fn concerns<'a>(&'a self, candidates: &'a [&ObjectId]) -> impl Fn(&ObjectId) -> bool + 'a {
        let containers: Vec<_> = candidates.iter().filter(|id| id.is_container()).collect();
        let families: HashSet<_> = candidates
            .iter()
            .filter_map(|id| batch::family(id))
            .collect();
        move |id| {
            self.objects.contains_key(id)
                || containers
                    .iter()
                    .any(|container| self.contains(container, id))
                || batch::family(id).is_some_and(|family| families.contains(&family))
        }
    }

    /// Whether `id` is in a Namespace or of a CRD's kind. A CRD that could not be read may define
    /// any kind of its group.
    pub(crate) fn contains(&self, container: &ObjectId, id: &ObjectId) -> bool {
        if container.is_namespace() {
            return id.namespace == container.name;
        }
        container.is_crd()
            && container
                .name
                .split_once('.')
                .is_some_and(|(_, group)| group == id.group)
            && self
                .objects
                .get(container)
                .and_then(|crd| crd.defines.as_ref())
                .is_none_or(|it| it.kind == id.kind)
    }

    /// For each of `ids`, the objects that Kubernetes deletes with it.
    pub fn reaches<'a>(&self, ids: impl IntoIterator<Item = &'a ObjectId>) -> Vec<Vec<&Node>> {
        let (mut dependants, mut by_namespace) =
            (HashMap::<_, Vec<_>>::new(), HashMap::<_, Vec<_>>::new());
        for node in self.objects.values() {
            by_namespace
                .entry(node.id.namespace.as_str())
                .or_default()
                .push(node);
            for owner in &node.owners {
                dependants.entry(owner.uid.as_str()).or_default().push(node);
            }
        }
        let reach = |top: &ObjectId| {
            let mut found = BTreeMap::new();
            let mut unvisited = Vec::from_iter(self.objects.get(top));
            while let Some(node) = unvisited.pop() {
                let mut next: Vec<&Node> = dependants
                    .get(node.uid.as_str())
                    .cloned()
                    .unwrap_or_default();
                if node.id.is_namespace() {
                    next.extend(
                        by_namespace
                            .get(node.id.name.as_str())
                            .into_iter()
                            .flatten(),
                    );
                } else if node.id.is_crd() {
                    next.extend(
                        self.objects
                            .values()
                            .filter(|other| self.contains(&node.id, &other.id)),
                    );
                }
                unvisited.extend(
                    next.into_iter()
                        .filter(|it| it.id != *top && found.insert(&it.id, *it).is_none()),
                );
            }
            found
                .into_values()
                .filter(|node| !node.is_terminating)
                .collect()
        };
        ids.into_iter().map(reach).collect()
    }

    /// Why an object is data, if it is.
    pub fn data_in(&self, node: &Node) -> Option<&'static str> {
        self.data_kinds.reason(node)
    }
}

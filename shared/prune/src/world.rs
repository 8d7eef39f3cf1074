//! What is known about the cluster around the candidates.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use tandem_manifest::{ObjectId, Owner};

use crate::{DataKinds, Node, hashed_name::family};

/// The planner's view of a cluster.
#[derive(Clone, Debug, Default)]
pub struct World {
    /// The candidates that exist, and the objects that may be in their cascades.
    pub objects: BTreeMap<ObjectId, Node>,
    /// For each candidate, why it or its cascade cannot be read right now.
    pub unknown: BTreeMap<ObjectId, String>,
    /// For each candidate, the kinds that may be in its cascade but that the account has no
    /// permission to list.
    pub unlisted: BTreeMap<ObjectId, BTreeSet<String>>,
    /// The owner that declares each object. Only the objects for which [`World::concerns`] is true
    /// are needed.
    pub declared: BTreeMap<ObjectId, Owner>,
    /// The owners that have a stored inventory. An object counts as being in the inventory of the
    /// owner that its ownership markers name.
    pub inventories: BTreeSet<Owner>,
    /// The custom kinds that are data.
    pub data_kinds: DataKinds,
}

impl World {
    /// Returns a predicate for whether declaring an object can affect the candidates' verdicts.
    pub fn relevance_filter<'a>(
        &'a self,
        candidates: &'a [&ObjectId],
    ) -> impl Fn(&ObjectId) -> bool + 'a {
        let containers: Vec<_> = candidates
            .iter()
            .filter(|id| id.is_namespace_or_crd())
            .collect();
        let families: HashSet<_> = candidates.iter().filter_map(|id| family(id)).collect();
        move |id| {
            self.objects.contains_key(id)
                || containers
                    .iter()
                    .any(|container| self.contains(container, id))
                || family(id).is_some_and(|family| families.contains(&family))
        }
    }

    /// Whether `container` is the Namespace that `id` is in, or the CRD that defines its kind. A
    /// CRD that could not be read may define any kind in its group.
    pub(crate) fn contains(&self, container: &ObjectId, id: &ObjectId) -> bool {
        if container.is_namespace() {
            return id.namespace == container.name;
        }
        if !container.is_crd() {
            return false;
        }
        let Some((_, group)) = container.name.split_once('.') else {
            return false;
        };
        if group != id.group {
            return false;
        }
        let defined = self
            .objects
            .get(container)
            .and_then(|crd| crd.defines.as_ref());
        defined.is_none_or(|defined| defined.kind == id.kind)
    }

    /// The cascade of each of `ids`: a Namespace's contents, a CRD's objects, whatever has an owner
    /// reference to it, and their cascades in turn. Objects that are already terminating are left
    /// out.
    pub fn cascades<'a>(&self, ids: impl IntoIterator<Item = &'a ObjectId>) -> Vec<Vec<&Node>> {
        let index = CascadeIndex::new(self);
        ids.into_iter().map(|id| index.cascade(id)).collect()
    }

    /// Why an object is data, if it is.
    pub fn data_reason(&self, node: &Node) -> Option<&'static str> {
        self.data_kinds.reason(node)
    }
}

/// A world's objects, indexed for following cascading deletions.
struct CascadeIndex<'w> {
    world: &'w World,
    by_owner_uid: HashMap<&'w str, Vec<&'w Node>>,
    by_namespace: HashMap<&'w str, Vec<&'w Node>>,
}

impl<'w> CascadeIndex<'w> {
    fn new(world: &'w World) -> Self {
        let mut by_owner_uid = HashMap::<_, Vec<_>>::new();
        let mut by_namespace = HashMap::<_, Vec<_>>::new();
        for node in world.objects.values() {
            by_namespace
                .entry(node.id.namespace.as_str())
                .or_default()
                .push(node);
            for owner in &node.owners {
                by_owner_uid
                    .entry(owner.uid.as_str())
                    .or_default()
                    .push(node);
            }
        }
        Self {
            world,
            by_owner_uid,
            by_namespace,
        }
    }

    fn cascade(&self, start: &ObjectId) -> Vec<&'w Node> {
        let mut found = BTreeMap::new();
        let mut unvisited = Vec::from_iter(self.world.objects.get(start));
        while let Some(node) = unvisited.pop() {
            for dependant in self.direct_dependants(node) {
                if dependant.id == *start || found.contains_key(&dependant.id) {
                    continue;
                }
                found.insert(&dependant.id, dependant);
                unvisited.push(dependant);
            }
        }
        found
            .into_values()
            .filter(|node| !node.is_terminating)
            .collect()
    }

    fn direct_dependants(&self, node: &Node) -> Vec<&'w Node> {
        let mut dependants = self
            .by_owner_uid
            .get(node.uid.as_str())
            .cloned()
            .unwrap_or_default();
        if node.id.is_namespace() {
            let contents = self.by_namespace.get(node.id.name.as_str());
            dependants.extend(contents.into_iter().flatten());
        } else if node.id.is_crd() {
            let all = self.world.objects.values();
            dependants.extend(all.filter(|other| self.world.contains(&node.id, &other.id)));
        }
        dependants
    }
}

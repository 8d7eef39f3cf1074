//! Finds what Kubernetes would delete along with some objects. Only metadata is read.
//!
//! A Namespace's contents and a CRD's objects are listed in full. Any kind can name an owner, so
//! for other dependants the search starts at the kinds that hold data, and follows their owner
//! references upwards.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use futures::future::try_join;
use tandem_manifest::{ObjectId, Owner, ownership::Engine};
use tandem_prune::{DataKinds, Node, World};

use super::{
    Access,
    reader::{Found, Reader, Search},
};
use crate::{Error, Kind, inventory};

/// With candidates in more namespaces than this, the root engine lists each kind in all namespaces
/// at once.
const FEW_NAMESPACES: usize = 8;

/// The prune candidates and what would be deleted with them. What is declared is not filled in.
#[derive(Clone, Default)]
pub struct CascadeView {
    /// What was found.
    pub world: World,
    /// The cause of each entry of [`World::unknown`].
    pub errors: BTreeMap<ObjectId, Error>,
}

impl CascadeView {
    /// Reads what would be deleted with the live `candidates`.
    pub async fn read(access: Access<'_>, candidates: &[Node]) -> Self {
        let mut all = Self::default();
        all.world.objects = candidates
            .iter()
            .map(|node| (node.id.clone(), node.clone()))
            .collect();
        if candidates.is_empty() {
            return all;
        }
        let (data_kinds, stored) =
            match try_join(data_kinds(access), access.cluster.stored_kinds()).await {
                Ok(kinds) => kinds,
                Err(error) => {
                    for node in candidates {
                        all.fail(&node.id, &error);
                    }
                    return all;
                }
            };
        all.world.data_kinds = data_kinds.clone();
        let mut searches = BTreeMap::<_, Vec<_>>::new();
        for node in candidates {
            searches.entry(Search::of(node)).or_default().push(node);
        }
        let emptied = candidates
            .iter()
            .filter(|node| node.id.is_namespace())
            .map(|node| node.id.name.as_str());
        let namespaces: BTreeSet<_> = searches
            .keys()
            .map(|search| search.namespace)
            .chain(emptied)
            .collect();
        // An impersonated account may be allowed to list a kind only namespace by namespace.
        let lists_everywhere = access.engine == Engine::Root
            && !access.cluster.is_impersonating()
            && namespaces.len() > FEW_NAMESPACES;
        let mut reader = Reader::new(access, data_kinds, stored, lists_everywhere);
        for (search, members) in &searches {
            match reader.dependants(search, members).await {
                Ok(found) => all.add(members, found),
                Err(error) => {
                    for node in members {
                        all.fail(&node.id, &error);
                    }
                }
            }
        }
        all.add_contents(&mut reader, candidates).await;
        all.drop_unreached(candidates);
        all.find_inventories(access, candidates).await;
        all
    }

    /// Records that a candidate, or what would be deleted with it, cannot be read.
    pub(crate) fn fail(&mut self, id: &ObjectId, error: &Error) {
        self.world.unknown.insert(
            id.clone(),
            format!("what deleting {id} would do cannot be told: {error}"),
        );
        self.errors.insert(id.clone(), error.clone());
    }

    fn add(&mut self, members: &[&Node], found: Found) {
        for node in found.nodes {
            self.world.objects.entry(node.id.clone()).or_insert(node);
        }
        if !found.unlisted.is_empty() {
            for node in members {
                self.world
                    .unlisted
                    .entry(node.id.clone())
                    .or_default()
                    .extend(found.unlisted.iter().cloned());
            }
        }
    }

    /// Adds the contents of each Namespace and CRD that is a candidate or would be deleted with
    /// one.
    async fn add_contents(&mut self, reader: &mut Reader<'_>, candidates: &[Node]) {
        let mut opened = HashSet::new();
        loop {
            let mut due = Vec::new();
            for (candidate, reach) in candidates
                .iter()
                .zip(self.world.cascades(candidates.iter().map(|node| &node.id)))
            {
                let containers = reach
                    .into_iter()
                    .chain([candidate])
                    .filter(|node| node.id.is_namespace_or_crd());
                let new = containers.filter(|node| opened.insert((&candidate.id, node.id.clone())));
                due.extend(new.map(|container| (candidate, container.clone())));
            }
            if due.is_empty() {
                return;
            }
            for (candidate, mut container) in due {
                match reader.contents(&mut container).await {
                    Ok(found) => self.add(&[candidate], found),
                    Err(error) => self.fail(&candidate.id, &error),
                }
                self.world.objects.insert(container.id.clone(), container);
            }
        }
    }

    fn drop_unreached(&mut self, candidates: &[Node]) {
        let reached = self
            .world
            .cascades(candidates.iter().map(|node| &node.id))
            .into_iter()
            .flatten();
        let reached: HashSet<_> = reached
            .chain(candidates)
            .map(|node| node.id.clone())
            .collect();
        self.world.objects.retain(|id, _| reached.contains(id));
    }

    /// The tenant engine cannot read root's inventories, and so trusts root's ownership markers.
    async fn find_inventories(&mut self, access: Access<'_>, candidates: &[Node]) {
        let mut others = BTreeSet::new();
        let mut concerned = Vec::new();
        for (candidate, reach) in candidates
            .iter()
            .zip(self.world.cascades(candidates.iter().map(|node| &node.id)))
        {
            let foreign = reach
                .iter()
                .filter(|node| node.marked_owner != candidate.marked_owner)
                .filter_map(|node| node.marked_owner.clone());
            let foreign: Vec<_> = foreign.collect();
            if !foreign.is_empty() {
                concerned.push(&candidate.id);
            }
            others.extend(foreign);
        }
        if others.is_empty() {
            return;
        }
        let is_tenant = access.engine == Engine::Tenant;
        let namespace = if is_tenant { access.namespace } else { "" };
        match inventory::stored_owners(access.inventory_cluster, namespace).await {
            Ok(stored) => {
                others.retain(|owner| {
                    stored.contains(owner) || (is_tenant && matches!(owner, Owner::Root(_)))
                });
                self.world.inventories = others;
            }
            Err(error) => {
                for id in concerned {
                    self.fail(id, &error);
                }
            }
        }
    }
}

async fn data_kinds(access: Access<'_>) -> Result<DataKinds, Error> {
    let config_maps = Kind::namespaced("v1", "ConfigMap", "configmaps");
    match access
        .inventory_cluster
        .get(&config_maps, access.namespace, DataKinds::CONFIG_MAP)
        .await?
    {
        Some(settings) => DataKinds::of(&settings).map_err(Error::DataKinds),
        None => Ok(DataKinds::default()),
    }
}

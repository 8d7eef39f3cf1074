//! Finds what Kubernetes would delete along with some objects. Only metadata is read.
//!
//! A Namespace's contents and a CRD's objects are listed in full. Any kind can name an owner, so
//! for other dependants the search starts at the kinds that hold data, and follows their owner
//! references upwards.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use futures::future::{join_all, try_join};
use tandem_manifest::{GroupKind, ObjectId, Owner, marks::Engine};
use tandem_prune::{DataKinds, Node, World};

use super::Access;
use crate::{Error, Kind, cluster::stored::StoredKinds, inventory};

/// With candidates in more namespaces than this, the root engine lists each kind in all namespaces
/// at once.
const FEW_NAMESPACES: usize = 8;

/// The candidates' world, without what is declared.
#[derive(Clone, Default)]
pub struct Surroundings {
    /// What was found.
    pub world: World,
    /// The cause of each entry of [`World::unknown`].
    pub errors: BTreeMap<ObjectId, Error>,
}

/// Candidates with the same search share its result.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Search<'a> {
    /// Where dependants can be; empty for anywhere.
    namespace: &'a str,
    /// It is usual for its kind to own claims, so it is not enough to hope that it owns none.
    must_see_claims: bool,
}

#[derive(Default)]
struct Found {
    nodes: Vec<Node>,
    /// The kinds that matter and that the account may not list.
    unlisted: BTreeSet<String>,
}

/// A kind, and a namespace or the empty string.
type Listing = (Arc<Kind>, String);

/// Makes each list at most once.
struct Reader<'a> {
    access: Access<'a>,
    data_kinds: DataKinds,
    stored: StoredKinds,
    lists_everywhere: bool,
    lists: HashMap<Listing, Result<Vec<Node>, Error>>,
}

impl Surroundings {
    /// Reads the surroundings of live `candidates`.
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
                    candidates
                        .iter()
                        .for_each(|node| all.fail(&node.id, &error));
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
        let lists_everywhere = access.engine == Engine::Root && namespaces.len() > FEW_NAMESPACES;
        let mut reader = Reader {
            access,
            data_kinds,
            stored,
            lists_everywhere,
            lists: HashMap::new(),
        };
        for (search, members) in &searches {
            match reader.dependants(search, members).await {
                Ok(found) => all.add(members, found),
                Err(error) => members.iter().for_each(|node| all.fail(&node.id, &error)),
            }
        }
        all.add_contents(&mut reader, candidates).await;
        all.drop_unreached(candidates);
        all.find_inventories(access, candidates).await;
        all
    }

    /// Notes that a candidate, or what goes with it, cannot be read.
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

    /// Adds the contents of each Namespace and CRD that is a candidate or goes with one.
    async fn add_contents(&mut self, reader: &mut Reader<'_>, candidates: &[Node]) {
        let mut opened = HashSet::new();
        loop {
            let mut due = Vec::new();
            for (candidate, reach) in candidates
                .iter()
                .zip(self.world.reaches(candidates.iter().map(|it| &it.id)))
            {
                let containers = reach
                    .into_iter()
                    .chain([candidate])
                    .filter(|node| node.id.is_container());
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
            .reaches(candidates.iter().map(|node| &node.id))
            .into_iter()
            .flatten();
        let reached: HashSet<_> = reached
            .chain(candidates)
            .map(|node| node.id.clone())
            .collect();
        self.world.objects.retain(|id, _| reached.contains(id));
    }

    /// The tenant engine cannot read root's inventories, and takes its marks at their word.
    async fn find_inventories(&mut self, access: Access<'_>, candidates: &[Node]) {
        let mut others = BTreeSet::new();
        let mut concerned = Vec::new();
        for (candidate, reach) in candidates
            .iter()
            .zip(self.world.reaches(candidates.iter().map(|node| &node.id)))
        {
            let foreign = reach
                .iter()
                .filter(|node| node.marks != candidate.marks)
                .filter_map(|node| node.marks.clone());
            let foreign: Vec<_> = foreign.collect();
            concerned.extend((!foreign.is_empty()).then_some(&candidate.id));
            others.extend(foreign);
        }
        if others.is_empty() {
            return;
        }
        let is_tenant = access.engine == Engine::Tenant;
        match inventory::stored_owners(access.home, if is_tenant { access.namespace } else { "" })
            .await
        {
            Ok(stored) => {
                others.retain(|owner| {
                    stored.contains(owner) || (is_tenant && matches!(owner, Owner::Root(_)))
                });
                self.world.inventories = others;
            }
            Err(error) => concerned.into_iter().for_each(|id| self.fail(id, &error)),
        }
    }
}

async fn data_kinds(access: Access<'_>) -> Result<DataKinds, Error> {
    let config_maps = Kind::namespaced("v1", "ConfigMap", "configmaps");
    match access
        .home
        .get(&config_maps, access.namespace, DataKinds::CONFIG_MAP)
        .await?
    {
        Some(settings) => DataKinds::of(&settings).map_err(Error::DataKinds),
        None => Ok(DataKinds::default()),
    }
}

impl<'a> Search<'a> {
    fn of(node: &'a Node) -> Self {
        let id = &node.id;
        let must_see_claims =
            id.is_crd() || id.is_for_an_operator() || id.kind_key() == ("apps", "StatefulSet");
        Self {
            namespace: &id.namespace,
            must_see_claims,
        }
    }
}

impl Reader<'_> {
    /// The data that the `members` may own, and the owners in between.
    async fn dependants(&mut self, search: &Search<'_>, members: &[&Node]) -> Result<Found, Error> {
        self.stored
            .check_complete(|group| self.data_kinds.may_have_group(group))?;
        let mut claims = Vec::new();
        let mut others = Vec::new();
        for stored in &self.stored.kinds {
            let kind = &stored.kind;
            // Only an object with no namespace can own one that has none.
            let can_be_owned = kind.namespaced || search.namespace.is_empty();
            if (kind.group(), kind.kind.as_str()) == ("", "PersistentVolumeClaim") {
                claims.push(kind.clone());
            } else if can_be_owned
                && self
                    .data_kinds
                    .is_searched(kind.group(), &kind.kind, &stored.categories)
            {
                others.push(kind.clone());
            }
        }
        let mut found = Found::default();
        self.list_with_owners(
            claims,
            search.namespace,
            search.must_see_claims,
            members,
            &mut found,
        )
        .await?;
        self.list_with_owners(others, search.namespace, false, members, &mut found)
            .await?;
        Ok(found)
    }

    /// What is in a Namespace, or of a CRD's kind. A CRD that was read as metadata learns which
    /// kind that is.
    async fn contents(&mut self, container: &mut Node) -> Result<Found, Error> {
        let id = &container.id;
        let mut kinds = self.stored.kinds.iter().map(|stored| stored.kind.clone());
        let listings = if id.is_namespace() {
            self.stored.check_complete(|_| true)?;
            kinds
                .filter(|kind| kind.namespaced)
                .map(|kind| (kind, id.name.clone()))
                .collect()
        } else {
            self.stored.check_complete(|group| {
                id.name.split_once('.').is_some_and(|(_, own)| own == group)
            })?;
            let Some(kind) = kinds.find(|kind| kind.resource() == id.name) else {
                return Ok(Found::default());
            };
            container.defines = Some(GroupKind {
                group: kind.group().into(),
                kind: kind.kind.clone(),
            });
            vec![(kind, String::new())]
        };
        let mut found = Found::default();
        self.list(listings, true, &mut found).await?;
        Ok(found)
    }

    /// `None` if the cluster lacks the kind.
    async fn served(&self, api_version: &str, kind: &str) -> Result<Option<Arc<Kind>>, Error> {
        match self
            .access
            .cluster
            .kind_in_any_version(api_version, kind)
            .await
        {
            Err(Error::UnknownKind { .. } | Error::BadName(_)) => Ok(None),
            kind => kind.map(Some),
        }
    }

    /// Lists `kinds`, then the kinds of the owners of the data among them, and so on up to the
    /// `candidates`.
    async fn list_with_owners(
        &mut self,
        kinds: Vec<Arc<Kind>>,
        namespace: &str,
        must_see: bool,
        candidates: &[&Node],
        found: &mut Found,
    ) -> Result<(), Error> {
        let first = found.nodes.len();
        let mut listed: HashSet<Listing> = kinds
            .into_iter()
            .map(|kind| (kind, namespace.to_owned()))
            .collect();
        self.list(listed.iter().cloned().collect(), must_see, found)
            .await?;
        let data = found.nodes[first..]
            .iter()
            .filter(|node| self.data_kinds.reason(node).is_some());
        let mut unvisited: Vec<_> = data.flat_map(|node| node.owners.clone()).collect();
        let mut visited: HashSet<_> = candidates.iter().map(|node| node.uid.clone()).collect();
        while !unvisited.is_empty() {
            unvisited.retain(|owner| visited.insert(owner.uid.clone()));
            let mut listings = Vec::new();
            for (api_version, kind) in
                BTreeSet::from_iter(unvisited.iter().map(|it| (&it.api_version, &it.kind)))
            {
                let kind = self
                    .served(api_version, kind)
                    .await?
                    .filter(|it| it.namespaced || namespace.is_empty());
                listings.extend(
                    kind.map(|kind| (kind, namespace.to_owned()))
                        .filter(|it| listed.insert(it.clone())),
                );
            }
            self.list(listings, must_see, found).await?;
            let uids: HashSet<_> = unvisited.drain(..).map(|owner| owner.uid).collect();
            unvisited.extend(
                found
                    .nodes
                    .iter()
                    .filter(|it| uids.contains(&it.uid))
                    .flat_map(|it| it.owners.clone()),
            );
        }
        Ok(())
    }

    /// A kind that the account may not list is noted if it `must_see` it, and otherwise passed
    /// over.
    async fn list(
        &mut self,
        listings: Vec<Listing>,
        must_see: bool,
        found: &mut Found,
    ) -> Result<(), Error> {
        let everywhere = self.lists_everywhere;
        let request = |(kind, namespace): &Listing| {
            (
                kind.clone(),
                if everywhere {
                    String::new()
                } else {
                    namespace.clone()
                },
            )
        };
        let missing: Vec<_> = listings
            .iter()
            .map(request)
            .filter(|it| !self.lists.contains_key(it))
            .collect();
        let cluster = self.access.cluster;
        let read = async |listing: Listing| {
            let mut nodes = Vec::new();
            let listed = cluster
                .list_metadata(&listing.0, &listing.1, &[], |object| {
                    nodes.push(Node::of(&object))
                })
                .await;
            (listing, listed.map(|_| nodes))
        };
        self.lists
            .extend(join_all(missing.into_iter().map(read)).await);
        for listing @ (kind, namespace) in &listings {
            match &self.lists[&request(listing)] {
                Ok(nodes) => {
                    let is_there =
                        |node: &&Node| namespace.is_empty() || node.id.namespace == *namespace;
                    found.nodes.extend(nodes.iter().filter(is_there).cloned());
                }
                Err(error) if error.status() == Some(403) => {
                    found.unlisted.extend(must_see.then(|| kind.resource()))
                }
                // Its CRD has just been deleted.
                Err(error) if error.is_not_found() => {}
                Err(error) if error.status() == Some(503) => {
                    return Err(Error::Unreachable(format!(
                        "{} cannot be listed: {error}",
                        kind.resource()
                    )));
                }
                Err(error) => return Err(error.clone()),
            }
        }
        Ok(())
    }
}

//! The lists from which a cascading deletion is worked out.

use std::{
    collections::{BTreeSet, HashMap, HashSet},
    sync::Arc,
};

use futures::future::join_all;
use tandem_manifest::GroupKind;
use tandem_prune::{DataKinds, Node};

use super::Access;
use crate::{Error, Kind, cluster::stored::StoredKinds};

/// Candidates with the same search share its result.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Search<'a> {
    /// Where dependants can be; empty for anywhere.
    pub namespace: &'a str,
    /// It is usual for its kind to own claims, so being unable to list them must be reported.
    must_see_claims: bool,
}

/// What happens when the account may not list a kind.
#[derive(Clone, Copy, PartialEq, Eq)]
enum IfForbidden {
    /// The kind is added to [`Found::unlisted`].
    Report,
    Skip,
}

#[derive(Default)]
pub(super) struct Found {
    pub nodes: Vec<Node>,
    /// The kinds that matter and that the account may not list.
    pub unlisted: BTreeSet<String>,
}

/// A kind, and a namespace or the empty string.
type Listing = (Arc<Kind>, String);

/// Makes each list at most once.
pub(super) struct Reader<'a> {
    access: Access<'a>,
    data_kinds: DataKinds,
    stored: StoredKinds,
    lists_everywhere: bool,
    lists: HashMap<Listing, Result<Vec<Node>, Error>>,
}

impl<'a> Search<'a> {
    pub fn of(node: &'a Node) -> Self {
        let id = &node.id;
        let must_see_claims =
            id.is_crd() || id.is_operator_resource() || id.kind_key() == ("apps", "StatefulSet");
        Self {
            namespace: &id.namespace,
            must_see_claims,
        }
    }
}

impl<'a> Reader<'a> {
    pub fn new(
        access: Access<'a>,
        data_kinds: DataKinds,
        stored: StoredKinds,
        lists_everywhere: bool,
    ) -> Self {
        Self {
            access,
            data_kinds,
            stored,
            lists_everywhere,
            lists: HashMap::new(),
        }
    }
    /// The data that the `members` may own, and the owners in between.
    pub async fn dependants(
        &mut self,
        search: &Search<'_>,
        members: &[&Node],
    ) -> Result<Found, Error> {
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
        let if_forbidden = if search.must_see_claims {
            IfForbidden::Report
        } else {
            IfForbidden::Skip
        };
        self.list_with_owners(claims, search.namespace, if_forbidden, members, &mut found)
            .await?;
        self.list_with_owners(
            others,
            search.namespace,
            IfForbidden::Skip,
            members,
            &mut found,
        )
        .await?;
        Ok(found)
    }

    /// What is in a Namespace, or of a CRD's kind. A CRD that was read as metadata learns which
    /// kind that is.
    pub async fn contents(&mut self, container: &mut Node) -> Result<Found, Error> {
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
        self.list(listings, IfForbidden::Report, &mut found).await?;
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
        if_forbidden: IfForbidden,
        candidates: &[&Node],
        found: &mut Found,
    ) -> Result<(), Error> {
        let first = found.nodes.len();
        let mut listed: HashSet<Listing> = kinds
            .into_iter()
            .map(|kind| (kind, namespace.to_owned()))
            .collect();
        self.list(listed.iter().cloned().collect(), if_forbidden, found)
            .await?;
        let data = found.nodes[first..]
            .iter()
            .filter(|node| self.data_kinds.reason(node).is_some());
        let mut unvisited: Vec<_> = data.flat_map(|node| node.owners.clone()).collect();
        let mut visited: HashSet<_> = candidates.iter().map(|node| node.uid.clone()).collect();
        while !unvisited.is_empty() {
            unvisited.retain(|owner| visited.insert(owner.uid.clone()));
            let mut listings = Vec::new();
            for (api_version, kind) in BTreeSet::from_iter(
                unvisited
                    .iter()
                    .map(|owner| (&owner.api_version, &owner.kind)),
            ) {
                let Some(kind) = self.served(api_version, kind).await? else {
                    continue;
                };
                let can_be_owner = kind.namespaced || namespace.is_empty();
                let listing = (kind, namespace.to_owned());
                if can_be_owner && listed.insert(listing.clone()) {
                    listings.push(listing);
                }
            }
            self.list(listings, if_forbidden, found).await?;
            let uids: HashSet<_> = unvisited.drain(..).map(|owner| owner.uid).collect();
            unvisited.extend(
                found
                    .nodes
                    .iter()
                    .filter(|node| uids.contains(&node.uid))
                    .flat_map(|node| node.owners.clone()),
            );
        }
        Ok(())
    }

    /// Adds the objects of each listing to `found`.
    async fn list(
        &mut self,
        listings: Vec<Listing>,
        if_forbidden: IfForbidden,
        found: &mut Found,
    ) -> Result<(), Error> {
        let everywhere = self.lists_everywhere;
        let request = |(kind, namespace): &Listing| {
            let namespace = if everywhere { "" } else { namespace };
            (kind.clone(), namespace.to_owned())
        };
        let missing: Vec<_> = listings
            .iter()
            .map(request)
            .filter(|listing| !self.lists.contains_key(listing))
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
                    if if_forbidden == IfForbidden::Report {
                        found.unlisted.insert(kind.resource());
                    }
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

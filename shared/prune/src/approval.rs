//! What a person is asked to approve.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tandem_manifest::{Digest, ObjectId};

use crate::{Node, Verdict, World};

const ID_LENGTH: usize = 12;

/// One object that would go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// Its identity.
    pub id: ObjectId,
    /// Its UID.
    pub uid: String,
    /// Why it is held, or what it goes with.
    pub message: String,
    /// Whether it is data.
    pub is_data: bool,
}

/// All the deletions of one owner that wait for approval.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// A digest of the UIDs.
    pub id: String,
    /// Everything that would go, data first. Leases, and Pods and other objects that one of these
    /// owns, are left out unless they are data, since they come and go.
    pub items: Vec<Item>,
    /// For each held candidate, the value of [`Entry::approved`](crate::Entry::approved) that lets
    /// it go.
    pub grants: BTreeMap<ObjectId, Vec<String>>,
}

/// Those of the objects in a candidate's reach that an approval names.
pub(crate) fn named<'w>(reach: &[&'w Node], world: &World) -> Vec<&'w Node> {
    let is_lease = |node: &Node| {
        node.id.kind_key() == ("coordination.k8s.io", "Lease") && node.marks.is_none()
    };
    let is_named =
        |node: &&Node| (node.owners.is_empty() && !is_lease(node)) || world.data_in(node).is_some();
    reach.iter().copied().filter(is_named).collect()
}

/// What the approval of a candidate must cover: UIDs, and each kind that could not be listed.
pub(crate) fn covered(node: &Node, reach: &[&Node], world: &World) -> Vec<String> {
    let uids = [node]
        .into_iter()
        .chain(named(reach, world))
        .map(|node| node.uid.clone());
    uids.chain(world.unlisted.get(&node.id).into_iter().flatten().cloned())
        .collect()
}

impl Request {
    /// `None` if no verdict needs approval.
    pub fn of(verdicts: &[(ObjectId, Verdict)], world: &World) -> Option<Self> {
        let held = verdicts.iter().filter_map(|(id, verdict)| match verdict {
            Verdict::NeedsApproval(reason) => Some((world.objects.get(id)?, reason)),
            _ => None,
        });
        let held: Vec<_> = held.collect();
        if held.is_empty() {
            return None;
        }
        let item = |node: &Node, message: String| {
            let is_data = world.data_in(node).is_some();
            (
                node.id.clone(),
                Item {
                    id: node.id.clone(),
                    uid: node.uid.clone(),
                    message,
                    is_data,
                },
            )
        };
        let mut items = BTreeMap::new();
        let mut grants = BTreeMap::new();
        for ((node, _), reach) in held
            .iter()
            .zip(world.reaches(held.iter().map(|(node, _)| &node.id)))
        {
            let along = named(&reach, world).into_iter();
            items.extend(along.map(|other| item(other, format!("it goes with {}", node.id))));
            grants.insert(node.id.clone(), covered(node, &reach, world));
        }
        items.extend(
            held.iter()
                .map(|(node, reason)| item(node, reason.to_string())),
        );
        let mut items: Vec<_> = items.into_values().collect();
        items.sort_by_key(|item| (!item.is_data, !grants.contains_key(&item.id)));
        let uids: BTreeSet<_> = grants.values().flatten().collect();
        let id = Digest::of(&uids).to_string()[..ID_LENGTH].into();
        Some(Self { id, items, grants })
    }

    /// Whether approving this request also approves `other`, which asks for the same or less.
    pub fn covers(&self, other: &Self) -> bool {
        let uids: HashSet<_> = self.grants.values().flatten().collect();
        other
            .grants
            .values()
            .flatten()
            .all(|uid| uids.contains(uid))
    }
}

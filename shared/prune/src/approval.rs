//! What a person is asked to approve.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use tandem_manifest::{Digest, ObjectId};

use crate::{Node, Verdict, World};

const ID_LENGTH: usize = 12;

/// One object that would be deleted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Item {
    /// Its identity.
    pub id: ObjectId,
    /// Its UID.
    pub uid: String,
    /// Why it is held, or which candidate's deletion would delete it.
    pub message: String,
    /// Whether it is data.
    pub is_data: bool,
}

/// All the deletions of one owner that wait for approval.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// A digest of the UIDs.
    pub id: String,
    /// Everything that would be deleted, with data first. Leases are left out, as are Pods and
    /// other objects with an owner reference, because they are created and deleted all the time.
    /// Data is never left out.
    pub items: Vec<Item>,
    /// For each held candidate, the value of [`Entry::approved`](crate::Entry::approved) that
    /// allows its deletion.
    pub grants: BTreeMap<ObjectId, Vec<String>>,
}

/// The objects in a candidate's cascade that an approval has to list.
fn needing_approval<'w>(cascade: &[&'w Node], world: &World) -> Vec<&'w Node> {
    let is_lease = |node: &Node| {
        node.id.kind_key() == ("coordination.k8s.io", "Lease") && node.marked_owner.is_none()
    };
    let needs_approval = |node: &&Node| {
        (node.owners.is_empty() && !is_lease(node)) || world.data_reason(node).is_some()
    };
    cascade.iter().copied().filter(needs_approval).collect()
}

/// What the approval of a candidate must cover: UIDs, and each kind that could not be listed.
pub(crate) fn required_uids(node: &Node, cascade: &[&Node], world: &World) -> Vec<String> {
    let mut required = vec![node.uid.clone()];
    for dependant in needing_approval(cascade, world) {
        required.push(dependant.uid.clone());
    }
    if let Some(kinds) = world.unlisted.get(&node.id) {
        required.extend(kinds.iter().cloned());
    }
    required
}

impl Item {
    fn new(node: &Node, message: String, world: &World) -> Self {
        Self {
            id: node.id.clone(),
            uid: node.uid.clone(),
            message,
            is_data: world.data_reason(node).is_some(),
        }
    }
}

impl Request {
    /// The request for a plan's verdicts, or `None` if none of them needs approval.
    pub fn of(verdicts: &[(ObjectId, Verdict)], world: &World) -> Option<Self> {
        let mut held = Vec::new();
        for (id, verdict) in verdicts {
            if let Verdict::NeedsApproval(reason) = verdict
                && let Some(node) = world.objects.get(id)
            {
                held.push((node, reason));
            }
        }
        if held.is_empty() {
            return None;
        }
        let mut items = BTreeMap::new();
        let mut grants = BTreeMap::new();
        let cascades = world.cascades(held.iter().map(|(node, _)| &node.id));
        for ((node, _), cascade) in held.iter().zip(cascades) {
            for dependant in needing_approval(&cascade, world) {
                let message = format!("it goes with {}", node.id);
                items.insert(&dependant.id, Item::new(dependant, message, world));
            }
            grants.insert(node.id.clone(), required_uids(node, &cascade, world));
        }
        // A candidate that is also in another's cascade is listed with its own reason.
        for (node, reason) in &held {
            items.insert(&node.id, Item::new(node, reason.to_string(), world));
        }
        let mut items: Vec<_> = items.into_values().collect();
        items.sort_by_key(|item| (!item.is_data, !grants.contains_key(&item.id)));
        let uids: BTreeSet<_> = grants.values().flatten().collect();
        let id = Digest::of(&uids).to_string()[..ID_LENGTH].into();
        Some(Self { id, items, grants })
    }

    /// Whether approving this request also approves `other`, because `other` lists no further UIDs.
    pub fn covers(&self, other: &Self) -> bool {
        let uids: HashSet<_> = self.grants.values().flatten().collect();
        other
            .grants
            .values()
            .flatten()
            .all(|uid| uids.contains(uid))
    }
}

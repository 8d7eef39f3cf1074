//! What an engine tells the planner about its own objects.

use tandem_manifest::{ObjectId, Owner};

use crate::Node;

/// A candidate for deletion.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its identity.
    pub id: ObjectId,
    /// The UID that the live object must have. It is `None` if the inventory only recorded the
    /// intent to create the object, in which case the ownership markers alone decide.
    pub uid: Option<String>,
    /// The owner that the live object's ownership markers must name.
    pub marked_owner: Option<Owner>,
    /// Why the engine cannot tell yet whether it is wanted.
    pub wait: Option<String>,
    /// Why the engine never deletes it, such as `Prune=false`.
    pub keep: Option<String>,
    /// Why it needs approval whatever it holds, such as `Prune=confirm`.
    pub confirm: Option<String>,
    /// It or its Application has `tandem.gitops/deletion: allowed`.
    pub allows_deletion: bool,
    /// It is untracked: it has the owner's ownership markers, but the inventory has no record that
    /// this owner applied it.
    pub is_untracked: bool,
    /// Why an earlier plan held it. A hold persists, because a batch's share of the objects would
    /// shrink as later commits add more.
    pub held: Option<String>,
    /// The UIDs whose deletion a person approved: its own, and those in its cascade.
    pub approved: Vec<String>,
    /// How many of the owner's applied objects were still declared when this one was removed from
    /// Git.
    pub survivors: usize,
    /// The objects that must not be deleted before it.
    pub depends_on: Vec<ObjectId>,
    /// What it does for its Namespace.
    pub role: Role,
}

/// What an object does for its Namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It grants permissions, which are revoked immediately even if its Namespace is held.
    Grant,
    /// It restricts what runs there, and is kept for as long as its Namespace exists.
    Limit,
    /// Neither.
    Other,
}

impl Entry {
    /// A candidate with no annotations, holds or approvals.
    pub fn new(id: ObjectId, uid: Option<String>, marks: Option<Owner>) -> Self {
        Self {
            id,
            uid,
            marked_owner: marks,
            wait: None,
            keep: None,
            confirm: None,
            allows_deletion: false,
            is_untracked: false,
            held: None,
            approved: Vec::new(),
            survivors: 0,
            depends_on: Vec::new(),
            role: Role::Other,
        }
    }

    /// Like [`Entry::new`], for a live object that the caller has found to be its own.
    pub fn of(node: &Node) -> Self {
        Self::new(
            node.id.clone(),
            Some(node.uid.clone()),
            node.marked_owner.clone(),
        )
    }
}

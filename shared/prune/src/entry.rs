//! What an engine tells the planner about its own objects.

use tandem_manifest::{ObjectId, Owner};

use crate::{Batch, Node};

/// A candidate for deletion.
#[derive(Clone, Debug)]
pub struct Entry {
    /// Its identity.
    pub id: ObjectId,
    /// The UID that the live object must have. `None` for an intent, which the marks alone settle.
    pub uid: Option<String>,
    /// Whom the live object's marks must name.
    pub marks: Option<Owner>,
    /// Why the engine cannot tell yet whether it is wanted.
    pub wait: Option<String>,
    /// Why the engine never deletes it, such as `Prune=false`.
    pub keep: Option<String>,
    /// Why it needs approval whatever it holds, such as `Prune=confirm`.
    pub confirm: Option<String>,
    /// It or its Application has `tandem.gitops/deletion: allowed`.
    pub is_allowed: bool,
    /// It has the owner's marks, but no record shows that this owner applied it.
    pub is_stray: bool,
    /// Why an earlier plan held it. A hold lasts, since a batch's share would shrink as later
    /// commits add objects.
    pub held: Option<String>,
    /// The UIDs whose deletion a person approved: its own, and those of what goes with it.
    pub approved: Vec<String>,
    /// How many of the owner's applied objects were still declared when this one left Git.
    pub survivors: usize,
    /// What must outlast it.
    pub depends_on: Vec<ObjectId>,
    /// What it does for its Namespace.
    pub role: Role,
}

/// What an object does for its Namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// It grants rights, which end at once even if its Namespace is held.
    Grant,
    /// It limits what runs there, and stays for as long as its Namespace does.
    Limit,
    /// Neither.
    Other,
}

impl Entry {
    /// A candidate with nothing particular about it.
    pub fn new(id: ObjectId, uid: Option<String>, marks: Option<Owner>) -> Self {
        Self {
            id,
            uid,
            marks,
            wait: None,
            keep: None,
            confirm: None,
            is_allowed: false,
            is_stray: false,
            held: None,
            approved: Vec::new(),
            survivors: 0,
            depends_on: Vec::new(),
            role: Role::Other,
        }
    }

    /// The same for an object that the caller has found to be its own.
    pub fn of(node: &Node) -> Self {
        Self::new(node.id.clone(), Some(node.uid.clone()), node.marks.clone())
    }
}

/// Why the candidates are to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    /// Their owner stays, and no longer wants them.
    Prune(Batch),
    /// Their owner is being deleted. Data is retained rather than held, so that the deletion ends.
    OwnerDeleted,
}

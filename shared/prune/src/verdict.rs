//! The planner's results.

use tandem_manifest::{ObjectId, Owner};

use crate::Node;

/// What happens to a candidate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is deleted.
    Delete(Permit),
    /// It is not deleted.
    Retain(Reason),
    /// It is not deleted yet, and nobody needs to act.
    Wait(Reason),
    /// It is not deleted until a person approves.
    NeedsApproval(Reason),
}

impl Verdict {
    /// Why it is not deleted, or `None` if it is.
    pub fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Delete(_) => None,
            Self::Retain(reason) | Self::Wait(reason) | Self::NeedsApproval(reason) => Some(reason),
        }
    }
}

/// The permission to delete one object, as long as it has not changed since the planner saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit(pub(crate) Box<Node>);

impl Permit {
    /// The object as the planner saw it.
    pub fn object(&self) -> &Node {
        &self.0
    }

    /// The permit for a later version of the object, if nothing that affects deletion has changed.
    pub fn renewed(&self, now: Node) -> Option<Self> {
        if self.0.is_same_as(&now) {
            Some(Self(now.into()))
        } else {
            None
        }
    }
}

/// Why a candidate is not deleted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    /// The owner should remove it from its inventory.
    #[error("it is gone, or belongs to someone else")]
    NotOurs,
    /// Another owner will adopt it.
    #[error("{0} now declares it")]
    DeclaredBy(Owner),
    /// See [`Entry::keep`](crate::Entry::keep).
    #[error("{0}")]
    Kept(String),
    /// An object in its cascade must be kept.
    #[error("deleting it would delete {0}")]
    InUse(ObjectId),
    /// An object in its cascade belongs to another owner.
    #[error("deleting it would delete {0} of {1}")]
    InUseBy(ObjectId, Owner),
    /// An input could not be read.
    #[error("{0}")]
    Unknown(String),
    /// It is data, or its cascade contains data.
    #[error("{0}")]
    Data(String),
    /// See [`Entry::confirm`](crate::Entry::confirm).
    #[error("{0}")]
    Confirm(String),
    /// See [`Entry::is_untracked`](crate::Entry::is_stray).
    #[error(
        "it has this owner's ownership markers but is not in its inventory, as after a restore or \
         when a name is reused"
    )]
    Untracked,
    /// It is part of a large batch, was held before, or is held along with another candidate.
    #[error("{0}")]
    Held(String),
}

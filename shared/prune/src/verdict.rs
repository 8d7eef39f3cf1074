//! The planner's answers.

use tandem_manifest::{ObjectId, Owner};

use crate::Node;

/// What becomes of a candidate.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It is deleted.
    Delete(Permit),
    /// It stays.
    Retain(Reason),
    /// It stays for now, and no person need act.
    Wait(Reason),
    /// It stays until a person approves.
    NeedsApproval(Reason),
}

impl Verdict {
    /// Why it is not deleted, unless it is.
    pub fn reason(&self) -> Option<&Reason> {
        match self {
            Self::Delete(_) => None,
            Self::Retain(reason) | Self::Wait(reason) | Self::NeedsApproval(reason) => Some(reason),
        }
    }
}

/// The permission to delete one object, for as long as it is as the planner saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Permit(pub(crate) Box<Node>);

impl Permit {
    /// The object as the planner saw it.
    pub fn object(&self) -> &Node {
        &self.0
    }

    /// The permit for a later version of the object, if nothing that bears on deletion has changed.
    pub fn renewed(&self, now: Node) -> Option<Self> {
        self.0.is_same_as(&now).then(|| Self(now.into()))
    }
}

/// Why a candidate is not deleted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Reason {
    /// The owner is to forget it.
    #[error("it is gone, or belongs to someone else")]
    NotOurs,
    /// Another owner is to take it over.
    #[error("{0} now declares it")]
    DeclaredBy(Owner),
    /// See [`Entry::keep`](crate::Entry::keep).
    #[error("{0}")]
    Kept(String),
    /// Something that goes with it is to stay.
    #[error("deleting it would delete {0}")]
    InUse(ObjectId),
    /// Something that goes with it is in another owner's inventory.
    #[error("deleting it would delete {0} of {1}")]
    InUseBy(ObjectId, Owner),
    /// An input could not be read.
    #[error("{0}")]
    Unknown(String),
    /// It is data, or data goes with it.
    #[error("{0}")]
    Data(String),
    /// See [`Entry::confirm`](crate::Entry::confirm).
    #[error("{0}")]
    Confirm(String),
    /// See [`Entry::is_stray`](crate::Entry::is_stray).
    #[error(
        "it has this owner's marks but is not in its inventory, as after a restore or when a name \
         is reused"
    )]
    Stray,
    /// It is part of a large batch, was held before, or stays with another candidate.
    #[error("{0}")]
    Held(String),
}

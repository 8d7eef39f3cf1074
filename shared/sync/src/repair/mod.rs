//! Drift repair: which objects to check, when to check each, and what a check's result means.
//!
//! An engine finds candidates with [`Candidate::of`] and queues them in a [`Remediator`]. It runs
//! [`Applier::repair`] or [`Applier::inspect`] on those that are due, and hands each [`Outcome`]
//! back. Which objects it may repair, its [`RetryPolicy`], how many repairs run at once and the
//! words of its reports are the engine's policy.

mod fight;
mod remediator;

use std::{sync::Arc, time::Duration};

use tandem_manifest::ObjectId;

pub use self::remediator::{FightState, Remediator, Report, RetryPolicy};
use crate::{
    Applier, Error, Need, Target,
    applier::{Applied, Comparison},
    drift::Drift,
};

/// How long a new worker waits for its first commit before it repairs from the inventory alone. See
/// [`may_be_half_synced`].
pub const FIRST_COMMIT_TIMEOUT: Duration = Duration::from_secs(10);

/// Whether a repair must wait for a new worker's first sync, given the manifest that was last
/// `applied` and the one that the latest commit has `declared`. An engine that died during a sync
/// has left changes that the inventory lacks, and a repair would undo them.
pub fn may_be_half_synced(applied: &Target, declared: Option<&Target>) -> bool {
    declared.is_none_or(|declared| !declared.is_same_as(applied))
}

/// Whether an object needs a check for drift.
pub enum Candidate {
    /// It has changed or been deleted since it was found equal to this manifest.
    Changed(Arc<Target>),
    /// Its kind cannot be watched just now.
    Unknown,
    /// It has not changed, or is not enforced.
    Settled,
}

impl Candidate {
    /// Makes no request.
    pub fn of(applier: &Applier, id: &ObjectId) -> Self {
        let Some(target) = applier.enforced(id) else {
            return Self::Settled;
        };
        match applier.need(&target) {
            Need::Compare => Self::Changed(target),
            Need::Unknown(_) => Self::Unknown,
            Need::Nothing | Need::Create | Need::Update | Need::Wait => Self::Settled,
        }
    }
}

/// The result of checking one object.
#[derive(Debug, PartialEq, Eq)]
pub enum Outcome {
    /// There is nothing to repair.
    NoDrift,
    /// This drift was undone.
    Reverted(Drift),
    /// This drift was found by a check that only compares.
    NotReverted(Drift),
    /// The check is to be tried again.
    Failed(Error),
}

impl Outcome {
    /// What the result of [`Applier::repair`] means.
    pub fn of_repair(result: Result<Applied, Error>) -> Self {
        match result {
            Ok(applied) => applied.drift.map_or(Self::NoDrift, Self::Reverted),
            Err(error) => Self::of_error(error),
        }
    }

    /// What the result of [`Applier::inspect`] means.
    pub fn of_inspection(result: Result<Comparison, Error>) -> Self {
        match result {
            Ok(Comparison::InSync) => Self::NoDrift,
            Ok(Comparison::Missing) => Self::NotReverted(Drift::deletion()),
            Ok(Comparison::Differs(drift)) => Self::NotReverted(drift),
            Err(error) => Self::of_error(error),
        }
    }

    fn of_error(error: Error) -> Self {
        match error {
            // The engine's sync reports a new owner, and the watch shows when a deletion has ended.
            Error::Owned(_) | Error::Terminating => Self::NoDrift,
            error => Self::Failed(error),
        }
    }
}

#[cfg(test)]
mod tests {
    use tandem_manifest::Owner;

    use super::*;

    #[test]
    fn an_object_that_is_anothers_or_is_being_deleted_is_no_failure() {
        let unreachable = Error::Unreachable("down".into());
        for (error, expected) in [
            (Error::Terminating, Outcome::NoDrift),
            (Error::Owned(Owner::App("web".into())), Outcome::NoDrift),
            (unreachable.clone(), Outcome::Failed(unreachable)),
        ] {
            assert_eq!(Outcome::of_repair(Err(error.clone())), expected);
            assert_eq!(Outcome::of_inspection(Err(error)), expected);
        }
    }
}

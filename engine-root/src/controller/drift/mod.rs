//! The drift task: reverts changed objects to what was last applied, or only reports them. It runs
//! beside the sync task and needs no Git.
//!
//! [`remediator`] decides when each object is checked, [`check`] checks and repairs one, and
//! [`state`] holds what the two tasks tell each other.

mod check;
mod remediator;
mod state;

use tandem_manifest::ObjectId;
use tandem_sync::Need;

pub use self::{remediator::run, state::DriftState};
use super::worker::Worker;

/// Whether this step of a plan is the drift task's work rather than the sync task's.
pub fn is_left_to_repair(worker: &Worker, id: &ObjectId, need: &Need) -> bool {
    *need == Need::Compare && worker.applier.enforced(id).is_some()
}

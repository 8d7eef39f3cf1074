//! The drift task: reverts changed objects to what was last applied, or only reports them. It runs
//! beside the sync task and needs no Git.
//!
//! [`tandem_sync::repair`] decides when each object is checked. What is left here is root's policy:
//! the platform's guardrails must not wait for a sync, so [`task`] runs the checks by itself and
//! retries quickly; [`check`] honours a pause and `drift.mode`; and [`state`] holds what the two
//! tasks tell each other.

mod check;
mod state;
mod task;

use tandem_manifest::ObjectId;
use tandem_sync::Need;

pub use self::{state::DriftState, task::run};
use super::worker::Worker;

/// Whether this step of a plan is the drift task's work rather than the sync task's.
pub fn is_left_to_repair(worker: &Worker, id: &ObjectId, need: &Need) -> bool {
    *need == Need::Compare && worker.applier.enforced(id).is_some()
}

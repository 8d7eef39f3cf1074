//! Divides the Applications among the replicas that run with `--share`.
//!
//! Each replica works out alone which Applications are assigned to it: [`affinity`] is the rule,
//! and the [`assigner`] keeps its result in the replica's [`Assignment`]. Replicas may disagree for
//! a moment. What keeps an Application to one writer is `status.replica`, which names one term of a
//! shard lease and is only written conditionally. A replica puts its own term there if the field is
//! empty or names a term that has ended, and empties it only after its worker has stopped.

mod affinity;
mod assigner;
mod assignment;

pub use self::{assigner::assign, assignment::Assignment};

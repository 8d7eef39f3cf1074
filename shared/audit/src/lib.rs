//! The audit trail of both engines: who did what, and when.
//!
//! ```text
//!                                 ┌─▶ log
//! controller ─▶ Trail ─▶ Recorder ┤
//!                                 └─▶ history (a ConfigMap for each resource) ─▶ sink
//! ```
//!
//! A controller reports to its resource's [`Trail`]. The stored history decides whether that is
//! new, so a restart or another replica repeats no record. The leader posts to the sink from the
//! stored history, so a record waits there while the sink is down. [`Requester`] and
//! [`Attribution`] carry a person's name from a command to the controller.
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

mod attribution;
mod delivery;
mod entry;
mod history;
mod metrics;
mod record;
mod recorder;
mod retention;
mod sink;
mod storage;
mod trail;
mod writer;

pub use attribution::{Attribution, Requester, actor_key, username};
pub use entry::NewRecord;
pub use record::{Action, Actor, ActorType, AffectedObject, Details, Record, Resource, Revision};
pub use recorder::Recorder;
pub use storage::{Error, Listing, list};
pub use trail::Trail;

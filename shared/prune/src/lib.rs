//! The deletion planner: what becomes of objects that their owner no longer wants. It does no I/O.
//!
//! Both engines, sets, hooks, recreation, `diff` and the API ask [`plan`]. Only it can make a
//! [`Permit`], and no managed object is deleted without one.
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

mod approval;
mod batch;
mod data;
mod entry;
mod node;
mod plan;
mod update;
mod verdict;
mod world;

#[cfg(test)]
mod fixture;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;

pub use approval::{Item, Request};
pub use batch::Batch;
pub use data::DataKinds;
pub use entry::{Entry, Policy, Role};
pub use node::{Node, OwnerReference};
pub use plan::plan;
pub use update::{lost_by_update, update_can_lose_data};
pub use verdict::{Permit, Reason, Verdict};
pub use world::World;

/// Annotation: `allowed` lets an object be deleted with no approval.
pub const DELETION: &str = "tandem.gitops/deletion";

/// Whether a value of [`DELETION`] allows deletion.
pub fn allows(annotation: Option<&str>) -> bool {
    annotation == Some("allowed")
}

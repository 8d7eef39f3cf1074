//! The deletion planner, which decides what happens to objects that their owner no longer declares.
//! It does no I/O.
//!
//! Both engines, ApplicationSets, hooks, recreation, `diff` and the API call [`plan`]. Only it can
//! create a [`Permit`], and no managed object is deleted without one.
//!
//! | Term | Meaning |
//! |---|---|
//! | candidate | an object that its owner no longer wants, described by an [`Entry`] |
//! | cascade | what Kubernetes deletes along with an object: see [`World::reaches`] |
//! | data | an object that holds something Git cannot restore, such as a volume |
//! | held | not deleted until a person approves a [`Request`] |
//! | retained | not deleted, with no approval pending |
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

mod annotations;
mod approval;
mod batch;
mod data;
mod entry;
mod hashed_name;
mod node;
mod plan;
mod policy;
mod update;
mod verdict;
mod world;

#[cfg(test)]
mod fixture;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod tests;

pub use annotations::{DELETION, allows};
pub use approval::{Item, Request};
pub use data::DataKinds;
pub use entry::{Entry, Role};
pub use node::{Node, OwnerReference};
pub use plan::plan;
pub use policy::{Batch, Policy};
pub use update::{lost_by_update, update_can_lose_data};
pub use verdict::{Permit, Reason, Verdict};
pub use world::World;

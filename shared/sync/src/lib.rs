//! Keeps a cluster's objects equal to the desired ones. An engine adds only its policy: what may be
//! applied, in which order, and what its manifests say about deletion.
//!
//! ```text
//!  Targets ──────────┐
//!  shared informers ─┼─▶ plan ─▶ Applier (compare, apply, repair, prune) ─▶ Cluster
//!  inventory ────────┘
//! ```
//!
//! Start with [`applier`]. It decides with [`drift`] which fields to change, with [`prune`] what to
//! delete, and reports [`health`]. [`generated`] runs before all of them, on a chart's render.
//! [`poll`] decides when a source is read again, and [`repair`] when drift is reverted.
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

pub mod applier;
pub mod completion;
pub mod drift;
pub mod generated;
pub mod health;
pub mod hook;
pub mod order;
pub mod poll;
pub mod prune;
pub mod repair;
pub mod watch;

mod autoscaler;
mod backoff;
mod cluster;
mod error;
mod inventory;
mod plan;
mod target;

pub use applier::Applier;
pub use backoff::backoff;
pub use cluster::{Cluster, Kind, Patch, Propagation, Write, stored::AGGREGATED_DISCOVERY};
pub use error::Error;
pub use inventory::{InventoryEntry, InventoryIndex, PruneState, StoredInventory};
pub use plan::{Need, Plan};
pub use target::Target;

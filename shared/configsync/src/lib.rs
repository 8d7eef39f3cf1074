//! Config Sync's resources, and the controller that keeps a cluster equal to their sources.
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Holds |
//! |---|---|
//! | [`rootsync`] | the RootSync resource: its spec, status and annotations |
//! | [`platform`] | Tenants, selectors and claims, expanded into plain objects |
//! | [`desired`] | the objects that a commit declares, checked and in order |
//! | [`controller`] | fetching, applying, pruning, drift repair and status |

pub mod controller;
pub mod desired;
#[cfg(test)]
mod fuzzing;
pub mod platform;
pub mod rootsync;

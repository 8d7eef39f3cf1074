//! What the tenant engine knows about clusters and repositories: its watches, cluster clients,
//! settings, sources and health checks.
//!
//! The controller, the API server and offline review all read an Application through this crate, so
//! they agree.
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

pub mod capabilities;
pub mod clusters;
pub mod desired;
pub mod health;
pub mod informer;
pub mod namespace;
pub mod retained;
pub mod scope;
pub mod source;
pub mod store;
pub mod undeclared;
pub mod watched_config;

#[cfg(test)]
mod fuzzing;

/// How many of one Application's objects are read or written at once.
pub const BATCH: usize = 32;

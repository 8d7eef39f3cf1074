//! The tenant engine's controllers: for Applications, ApplicationSets, AppProjects, retained data
//! and notifications.
//!
//! Start with [`application`], which takes a commit to the cluster.
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

pub mod application;
pub mod applicationset;
pub mod context;
pub mod integrations;
pub mod metrics;
pub mod notify;
pub mod project;
pub mod retained;

mod ownership;
mod sharding;

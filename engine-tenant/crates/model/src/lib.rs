//! The tenant engine's resources as typed values, and the rules that decide about them. Nothing
//! here does I/O.
//!
//! ```text
//! ApplicationSet ─generates─▶ Application ─belongs to─▶ AppProject ─is restricted by─▶ configuration
//!                                  └─deploys to─▶ cluster
//! ```
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

pub mod application;
pub mod applicationset;
pub mod cluster;
pub mod configuration;
pub mod entries;
pub mod ignore;
pub mod pattern;
pub mod project;
pub mod rbac;
pub mod repo_url;
pub mod rules;
pub mod schema;

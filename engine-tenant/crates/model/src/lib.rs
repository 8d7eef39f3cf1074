//! The tenant engine's resources as typed values, and the rules that apply to them. Nothing here
//! does I/O.
//!
//! ```text
//! ApplicationSet ─generates─▶ Application ─belongs to─▶ AppProject ─restricted by─▶ configuration
//!                                  └─deploys to─▶ cluster
//! ```
//!
//! [`Application`](application::Application), [`ApplicationSet`](applicationset::ApplicationSet)
//! and [`AppProject`](appproject::AppProject) each hold a stored object and parse its parts on
//! first use. Each has an *outline*, which is read field by field and so exists even if the spec is
//! invalid.
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

pub mod application;
pub mod applicationset;
pub mod appproject;
pub mod cluster;
pub mod configuration;
pub mod entries;
pub mod ignore;
pub mod metadata;
pub mod pattern;
pub mod project;
pub mod rbac;
pub mod repo_url;
pub mod rules;
pub mod schema;
pub mod stored_status;

mod display;
mod lenient;
mod resource;

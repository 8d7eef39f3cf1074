//! The tenant engine's HTTP server: authentication, the API, the console and the Git webhook.
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

pub mod api;
pub mod auth;
pub mod console;
pub mod redaction;
pub mod webhook;

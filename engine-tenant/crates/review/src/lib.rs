//! Checks and previews tenants' Applications before a change is merged, with no cluster.
//!
//! ```text
//! platform file ─▶ sets ─generate─▶ Applications ─admit, render─▶ objects ─▶ vet, render, diff
//!                   ▲                    ▲                           │
//!                   └────────────────────┴─────── nested ones ───────┘
//! ```
//!
//! Generating, rendering and admitting are the controllers' own functions.
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

pub mod app;
pub mod checkout;
pub mod diff;
pub mod expansion;
pub mod platform;
pub mod vet;

mod engine_config;
mod entry;

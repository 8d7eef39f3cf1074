//! What a change would do to tenants' Applications, told before it is merged and with no cluster.
//!
//! ```text
//! platform file ─▶ sets ─generate─▶ Applications ─admit, fetch, render, admit─▶ objects ─▶ vet, render, diff
//!                   ▲                    ▲                                        │
//!                   └────────────────────┴───────────── nested ones ──────────────┘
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

mod fate;
mod round;

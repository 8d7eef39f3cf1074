//! What `vet` and `diff` have in common, in both engines.
//!
//! ```text
//! manifests ─Schemas, an engine's rules─▶ Findings ─┐
//! objects before and after ─────────────▶ Changes ──┴─▶ Report ─▶ text, JSON, Markdown, GitHub
//! ```
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

pub mod pod_security;
pub mod rbac;
pub mod schema;
pub mod stream;

mod change;
mod finding;
mod overlooked;
mod pinpoint;
mod pods;
mod quantity;
mod report;
mod unlisted;

pub use change::{Action, Change, Changes};
pub use finding::{Finding, Findings, Place, Severity, is_obstacle, is_waived};
pub use overlooked::overlooked;
pub use pinpoint::Pinpointer;
pub use quantity::amount;
pub use report::{Report, Reporting, count, listed};
pub use unlisted::unlisted;

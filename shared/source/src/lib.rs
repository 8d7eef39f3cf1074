//! Fetches a Git repository, and renders a commit into the objects that it declares.
//!
//! ```text
//! URL, revision ─git─▶ Snapshot ─▶ Tree ─render─▶ manifests
//!                      folder on disk ─▶ Tree
//! ```
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

pub mod git;
pub mod render;

mod retry_after;
mod semaphore;
mod tree;

pub use semaphore::{FairPermit, FairSemaphore};
pub use tree::{Entry, EntryKind, Tree, blocking};

//! Every decision about an Application, as functions over data. Nothing here reads a cluster, a
//! repository or a clock.
//!
//! ```text
//! manifests ─admit─▶ declared ─order─▶ steps ─progress─▶ operation state
//!                        └─ compared with live ─automation─▶ sync now, or why not
//! ```

pub mod admit;
pub mod automation;
pub mod directives;
pub mod history;
pub mod hooks;
pub mod options;
pub mod order;
pub mod plan;
pub mod progress;
pub mod prune;
pub mod rename;
pub mod retry;
pub mod settings;

mod nested;

//! The harness for the end-to-end tests and the demo. `docs/design/testing.md` is the guide.

mod architecture;
pub mod charts;
pub mod git;
pub mod manual;
pub mod pack;
pub mod platform;
pub mod root;
pub mod sandbox;
pub mod tenant;

mod tools;

pub use architecture::Architecture;
pub use tools::tool;

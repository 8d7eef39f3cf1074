//! What both engines need in order to be programs: the command line's conventions, the `run`
//! harness, leader election, the supervisor of workers, Events and notifications.
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

pub mod cli;
pub mod election;
pub mod events;
pub mod notify;
pub mod run;
pub mod schema;
pub mod supervisor;
pub mod time;

mod causes;
mod delivery;

pub use causes::describe;

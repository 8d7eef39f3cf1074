//! The ApplicationSet: Applications generated from folders, files, lists and clusters, and
//! rolled out in steps.
//!
//! ```text
//! generators ─▶ elements ─template─▶ Applications ─plan─▶ creates, updates, deletes
//!                                    live Applications ─rollout─▶ syncs, step by step
//! ```
//!
//! [`generate`] needs no cluster. `plan` and `rollout` are pure functions of the present state, and
//! the controller does what they decide.
//!
//! Internal to Tandem. The engines' commands and resources are stable; this crate's items are not.

pub mod generate;
pub mod plan;
pub mod rollout;
pub mod set;

mod forecast;
mod generator;
mod steps;
mod template;

pub use self::{
    forecast::{DeletionForecast, RolloutPosition},
    generate::{Generation, GeneratorContext, generate},
    generator::Generator,
    set::Set,
    steps::Steps,
    template::normalize,
};

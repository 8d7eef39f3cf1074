//! ApplicationSets, rollouts and other clusters, through the real binary and with a confined
//! engine's permissions.

mod clusters;
mod credentials;
mod deletion;
mod examples;
mod fixture;
mod generating;
mod nesting;
mod preview;
mod retention;
mod rollout;
mod settings;
mod spoke;

//! The end-to-end tests of the default suite. They are one program so that they share one control
//! plane, and so that no area waits for the slowest test of another.

mod api;
mod applying;
mod audit;
mod delivery;
mod faults;
mod fleet;
mod git;
mod guides;
mod layout;
mod migration;
mod platform;
mod render;
mod review;
mod root;
mod sandbox;
mod tenant;

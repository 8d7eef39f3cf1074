//! The root engine, through its binary.

mod addons;
mod charts;
mod deletion;
mod docs;
mod drift;
mod hooks;
mod inventory;
mod jobs;
mod manifests;
mod operating;
mod order;
mod ownership;
mod sync;
mod tolerance;

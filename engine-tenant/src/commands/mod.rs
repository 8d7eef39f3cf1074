//! The commands that work without the engine's API, on files or with a kubeconfig.

pub mod appset;
pub mod cluster;
pub mod health;
pub mod review;
pub mod schema;

//! The commands that do not go through the API.

pub mod appset;
pub mod cluster;
pub mod health;
pub mod review;
pub mod schema;

//! Keeps the records of retained data current.

pub mod sweep;

mod watch;

pub use watch::drop_outdated_records;

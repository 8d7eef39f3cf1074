//! Keeps the records of retained data current.

mod stale_inventories;
mod watch;

pub use self::{stale_inventories::delete_stale_inventories, watch::drop_outdated_records};

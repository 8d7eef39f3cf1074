//! Both engines under faults: replicas that stop, crashes, a failing API server or Git server, and
//! input past the limits.

mod broken_kinds;
mod crowding;
mod failover;
mod limits;
mod mishap;
mod model;
mod random;
mod replica;
mod restores;
mod root;
mod sharing;
mod stores;
mod world;

//! Both engines under faults: replicas that stop, crashes, a failing API server or Git server, and
//! input past the limits.

mod broken_kinds;
mod data_items;
mod disruption;
mod failover;
mod limits;
mod model;
mod random;
mod replica;
mod restores;
mod root;
mod saturation;
mod sharing;
mod world;

//! The sandbox itself, and the parts of `tandem-service` that need a cluster.

mod cleanup;
mod cluster;
mod election;
mod messages;
mod node;
mod proxy;
mod tools;
mod waiting;

//! Fetching from real Git servers.

mod addresses;
mod client;
mod google;
mod http;
mod mirrors;
mod revisions;
mod rootsync;
mod signatures;
mod ssh;
mod submodules;

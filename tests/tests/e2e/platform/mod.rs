//! The platform repository, from `init` to offboarding, and the guard that it installs.

mod authorizer;
mod bootstrap;
mod confined;
mod demo;
mod guard;
mod guard_check;
mod monitoring;
mod network;
mod repository;
mod running;

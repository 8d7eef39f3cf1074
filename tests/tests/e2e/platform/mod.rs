//! The platform repository, from `init` to offboarding, and the guard that it installs.

mod bootstrap;
mod confined;
mod demo;
mod guard;
mod repository;
mod running;

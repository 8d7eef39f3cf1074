//! Tandem's root engine, which keeps a cluster equal to its platform repository.
//!
//! Each module uses only those above it in this table.
//!
//! | Module | Holds |
//! |---|---|
//! | [`rootsync`] | the RootSync resource: its spec, status and annotations |
//! | [`platform`] | Tenants, selectors and claims, expanded into plain objects |
//! | [`desired`] | the objects that a commit declares, checked and in order |
//! | [`controller`] | fetching, applying, pruning, drift repair and status |
//! | [`cli`] | every command, including `run`, which starts the controller |

mod cli;
mod controller;
mod desired;
#[cfg(test)]
mod fuzzing;
mod platform;
mod rootsync;

fn main() -> std::process::ExitCode {
    cli::main()
}

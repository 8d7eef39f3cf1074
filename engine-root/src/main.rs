//! Tandem's root engine, which keeps a cluster equal to its platform repository.
//!
//! This crate holds the commands. `run` starts the controller of [`tandem_configsync`].

mod cli;

fn main() -> std::process::ExitCode {
    cli::main()
}

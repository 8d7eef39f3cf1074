//! The `completions` command.

use std::io;

use clap::CommandFactory;
use clap_complete::Shell;

use super::{Outcome, print};

/// Print a script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "In bash or zsh: source <(PROGRAM completions SHELL)")]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    /// Prints the script for the program whose command line is `C`.
    pub fn run<C: CommandFactory>(self) -> io::Result<Outcome> {
        let mut command = C::command();
        let mut script = Vec::new();
        let name = command.get_name().to_owned();
        clap_complete::generate(self.shell, &mut command, name, &mut script);
        print(String::from_utf8_lossy(&script)).map(|()| Outcome::Success)
    }
}

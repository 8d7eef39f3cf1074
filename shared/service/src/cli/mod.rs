//! The conventions that all commands share: how they find a cluster, print and exit.

mod completions;
mod connection;
mod output;
mod table;

use std::{error::Error, process::ExitCode};

pub use completions::Completions;
pub use connection::{Connection, ConnectionError, Contexts};
pub use output::{Format, Output, print, print_line, print_masked, print_note, reveal_credentials};
pub use table::Table;
use tandem_manifest::{printable, redact::known};

/// How a command that could run has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Exit code 0.
    Success,
    /// Exit code 1: there are findings, or something differs.
    Findings,
}

impl Outcome {
    /// [`Outcome::Findings`] if `found`.
    pub fn findings_if(found: bool) -> Self {
        if found { Self::Findings } else { Self::Success }
    }
}

/// Runs a command on a new runtime. An error is printed with its causes and returns exit code 2.
pub fn main<E: Into<Box<dyn Error + Send + Sync>>>(
    command: impl Future<Output = Result<Outcome, E>>,
) -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    limit_arenas();
    install_tls_provider();
    let result = tokio::runtime::Runtime::new()
        .map_err(Into::into)
        .and_then(|runtime| {
            let result = runtime.block_on(command).map_err(Into::into);
            // A blocking fetch from a hanging server must not hold up the exit.
            runtime.shutdown_background();
            result
        });
    match result {
        Ok(Outcome::Success) => ExitCode::SUCCESS,
        Ok(Outcome::Findings) => ExitCode::from(1),
        Err(error) => {
            let message = known::for_viewers()
                .text(&crate::describe(&*error))
                .into_owned();
            let lines: Vec<_> = message.lines().map(printable).collect();
            print_note(format_args!("error: {}", lines.join("\n  ")));
            ExitCode::from(2)
        }
    }
}

/// glibc makes up to eight heaps for each core, and memory that is freed in one is of no use to the
/// others.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[expect(unsafe_code, reason = "the allocator has no safe interface")]
fn limit_arenas() {
    // SAFETY: it takes no pointer, and is called before the runtime starts any thread.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 2) };
}

/// Makes ring the process's TLS provider. Safe to call again.
#[expect(
    deprecated,
    reason = "ring lacks post-quantum key exchange, but it is the provider that kube is built with"
)]
pub fn install_tls_provider() {
    let mut provider = rustls::crypto::ring::default_provider();
    // Each watch has a handshake of its own, and the first choice, P-384, costs both ends many
    // times as much.
    provider
        .kx_groups
        .sort_by_key(|group| group.name() != rustls::NamedGroup::X25519);
    provider.install_default().ok();
}

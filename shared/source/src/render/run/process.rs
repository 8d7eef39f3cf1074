//! Runs one sandboxed process, with limits on time, memory and output.

use std::{io, path::Path, process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use tandem_manifest::yaml::MAX_FILE_BYTES;
use tokio::{
    io::{AsyncRead, AsyncReadExt},
    process::Command,
    time::sleep,
};

use super::confine::{self, Sandbox};
use crate::render::Settings;

/// The maximum size of a program's output, which is read as one file.
pub const MAX_OUTPUT_BYTES: usize = MAX_FILE_BYTES;
/// A chart's question comes as an error, and may hold a whole file.
const MAX_ERROR_BYTES: u64 = 4 << 20;
const MEMORY_CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// Why a run gave no output.
pub(super) enum Failure {
    Start(io::Error),
    /// With the program's error output, which may quote its input.
    Exit(String),
    Time,
    Memory,
    Output,
}

/// Kills whatever is left of a program and its children, even when the caller is cancelled.
struct ProcessGroup(Option<Pid>);

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            kill_process_group(leader, Signal::KILL).ok();
        }
    }
}

pub(super) async fn run(
    program: &Path,
    arguments: &[String],
    sandbox: &Sandbox<'_>,
    settings: &Settings,
) -> Result<Vec<u8>, Failure> {
    let mut command = command(program, arguments, sandbox, settings);
    let mut child = confine::spawn(&mut command, sandbox).map_err(Failure::Start)?;
    let (Some(id), Some(stdout), Some(stderr)) =
        (child.id(), child.stdout.take(), child.stderr.take())
    else {
        return Err(Failure::Start(io::ErrorKind::BrokenPipe.into()));
    };
    let mut group = ProcessGroup(Pid::from_raw(id as i32));
    // Go reserves far more than it uses, so these only back up the checks below.
    confine::set_limits(
        id,
        4 * settings.timeout.as_secs() + 4,
        settings.memory_bytes.saturating_mul(2) + (1 << 30),
    );
    let finished = async {
        let (output, stderr) = tokio::try_join!(read_stdout(stdout), read_stderr(stderr))?;
        let status = child.wait().await.map_err(Failure::Start)?;
        // The process ID may now be reused by another process.
        group.0 = None;
        match status.code() {
            Some(0) => Ok(output),
            _ if is_out_of_memory(&stderr) => Err(Failure::Memory),
            Some(_) => Err(Failure::Exit(stderr)),
            None => Err(Failure::Exit(format!("it ended on a {status}"))),
        }
    };
    let over_memory_limit = async {
        while confine::memory_bytes(id) <= settings.memory_bytes {
            sleep(MEMORY_CHECK_INTERVAL).await;
        }
    };
    tokio::select! {
        result = finished => result,
        () = over_memory_limit => Err(Failure::Memory),
        () = sleep(settings.timeout) => Err(Failure::Time),
    }
}

/// The command, with an environment that contains nothing of the engine's.
fn command(
    program: &Path,
    arguments: &[String],
    sandbox: &Sandbox,
    settings: &Settings,
) -> Command {
    let mut command = Command::new(program);
    command
        .args(arguments)
        .current_dir(sandbox.folder)
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .env_clear()
        .env("HOME", sandbox.folder)
        .env("TMPDIR", sandbox.folder)
        .env("PATH", "")
        // A kustomization chooses Helm's home, where Helm would otherwise look for plugins.
        .env("HELM_PLUGINS", "/dev/null")
        .env("GOMAXPROCS", "2")
        .env("GOMEMLIMIT", (settings.memory_bytes / 4 * 3).to_string());
    command
}

/// Matches the Go runtime's message for a failed allocation.
fn is_out_of_memory(stderr: &str) -> bool {
    stderr.contains("fatal error: ") && stderr.contains("memory")
}

async fn read_stdout(stream: impl AsyncRead + Unpin) -> Result<Vec<u8>, Failure> {
    let mut bytes = Vec::new();
    stream
        .take(MAX_OUTPUT_BYTES as u64 + 1)
        .read_to_end(&mut bytes)
        .await
        .map_err(Failure::Start)?;
    if bytes.len() > MAX_OUTPUT_BYTES {
        Err(Failure::Output)
    } else {
        Ok(bytes)
    }
}

/// The start of the stream. The rest is drained, so that the program never blocks on it.
async fn read_stderr(mut stream: impl AsyncRead + Unpin) -> Result<String, Failure> {
    let mut bytes = Vec::new();
    (&mut stream)
        .take(MAX_ERROR_BYTES)
        .read_to_end(&mut bytes)
        .await
        .map_err(Failure::Start)?;
    tokio::io::copy(&mut stream, &mut tokio::io::sink())
        .await
        .map_err(Failure::Start)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

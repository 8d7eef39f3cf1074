//! Child processes and folders that cannot outlive this process, however it ends.
//!
//! Destructors do not run for statics or after SIGKILL, so two shell processes do the cleanup. The
//! first leads the process group that all children join, and kills that group when its input, which
//! only this process holds, is closed. The second removes the temporary folder when the first has
//! exited.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    io,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus, Stdio},
    sync::LazyLock,
};

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

struct Cleanup {
    folder: PathBuf,
    killer: Child,
    _sweeper: Child,
}

static CLEANUP: LazyLock<Cleanup> =
    LazyLock::new(|| Cleanup::start().expect("sh starts, and there is a temporary folder"));

impl Cleanup {
    fn start() -> io::Result<Self> {
        let shell = |script: &str| {
            let mut shell = Command::new("sh");
            shell
                .args(["-c", script, "sandbox"])
                .process_group(0)
                .stdout(Stdio::null())
                .stderr(Stdio::null());
            shell
        };
        // It will hold admins' tokens.
        let folder = tempfile::Builder::new()
            .prefix("tandem-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        let (killer_lives, held_by_killer) = io::pipe()?;
        // An orphaned group that has a stopped member is sent SIGHUP, which must not end this shell
        // before it sends SIGKILL.
        let killer = shell("trap '' HUP; read -r _; kill -s KILL 0")
            .stdin(Stdio::piped())
            .stdout(held_by_killer)
            .spawn()?;
        // A dying process may still write a file, so the folder is removed twice.
        let sweep = r#"read -r _; rm -rf "$1"; sleep 1; rm -rf "$1""#;
        let sweeper = shell(sweep)
            .arg(folder.path())
            .stdin(killer_lives)
            .spawn()?;
        Ok(Self {
            folder: folder.keep(),
            killer,
            _sweeper: sweeper,
        })
    }
}

/// A command whose process is killed when this one ends. It has no standard input.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    command
        .process_group(CLEANUP.killer.id().cast_signed())
        .stdin(Stdio::null());
    command
}

/// An empty folder that is removed when it is dropped, or else when this process ends.
pub fn scratch(purpose: &str) -> TempDir {
    let prefix = format!("{purpose}-");
    tempfile::Builder::new()
        .prefix(&prefix)
        .tempdir_in(&CLEANUP.folder)
        .expect("the temporary folder is writable")
}

/// A running program that appends its output to a file, and is killed when dropped.
pub(super) struct Daemon(Child);

impl Daemon {
    pub(super) fn start(command: &mut Command, log: &Path) -> Result<Self> {
        let log = File::options().create(true).append(true).open(log)?;
        let child = command.stdout(log.try_clone()?).stderr(log).spawn();
        child
            .map(Self)
            .with_context(|| format!("cannot start {}", command.get_program().display()))
    }

    pub(super) fn id(&self) -> u32 {
        self.0.id()
    }

    pub(super) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.0.try_wait().expect("a child can be waited for")
    }

    pub(super) fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another process's.
        if self.exit_status().is_none() {
            kill_process(Pid::from_child(&self.0), signal).expect("a child can be signalled");
        }
    }

    pub(super) fn kill(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(super) fn read_log(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}

pub(super) fn tail(log: &Path, count: usize) -> String {
    let text = read_log(log);
    let lines: Vec<_> = text.lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n")
}

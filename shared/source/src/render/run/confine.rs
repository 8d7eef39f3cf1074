//! Sandboxes a program, so that it can access its own folder but no other files and no network.
//!
//! Landlock and seccomp apply to the calling thread and to whatever it starts. So each program gets
//! a new thread, which confines itself, starts the program and exits. The engine's other threads
//! are unaffected.

use std::{io, path::Path, thread};

use tokio::{
    process::{Child, Command},
    runtime::Handle,
};

/// What a program may access.
pub(super) struct Sandbox<'a> {
    /// The one folder that it may read and write.
    pub folder: &'a Path,
    /// The programs that may run.
    pub programs: Vec<&'a Path>,
    /// Refuse to start if the kernel cannot hide other files.
    pub needs_landlock: bool,
}

/// Whether the kernel hides the files outside the sandbox.
#[derive(Clone, Copy, PartialEq, Eq)]
#[cfg_attr(not(target_os = "linux"), expect(dead_code))]
enum FileIsolation {
    Enforced,
    /// The kernel has no Landlock.
    Unavailable,
    /// The engines run on Linux. Elsewhere, a command only renders its own user's files.
    #[cfg(not(target_os = "linux"))]
    NotNeeded,
}

/// Starts a program inside a sandbox.
pub(super) fn spawn(command: &mut Command, sandbox: &Sandbox) -> io::Result<Child> {
    let runtime = Handle::current();
    thread::scope(|scope| {
        let thread = thread::Builder::new().spawn_scoped(scope, || {
            let _runtime = runtime.enter();
            let isolation = confine_thread(sandbox)?;
            if isolation == FileIsolation::Unavailable && sandbox.needs_landlock {
                return Err(io::Error::other(
                    "helmCharts need a kernel with Landlock; use a Helm source instead",
                ));
            }
            command.spawn()
        })?;
        thread
            .join()
            .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

/// Confines the current thread. That cannot be undone.
#[cfg(target_os = "linux")]
fn confine_thread(sandbox: &Sandbox) -> io::Result<FileIsolation> {
    static WARNING: std::sync::Once = std::sync::Once::new();
    let isolation = restrict_files(sandbox).map_err(io::Error::other)?;
    if isolation == FileIsolation::Unavailable {
        WARNING.call_once(|| {
            tracing::warn!("the kernel has no Landlock, so it cannot hide files from renderers")
        });
    }
    deny_sockets().map_err(|error| {
        io::Error::other(format!(
            "it cannot be kept off the network: {error}; use a kernel with seccomp"
        ))
    })?;
    Ok(isolation)
}

#[cfg(not(target_os = "linux"))]
fn confine_thread(_: &Sandbox) -> io::Result<FileIsolation> {
    Ok(FileIsolation::NotNeeded)
}

#[cfg(target_os = "linux")]
fn restrict_files(sandbox: &Sandbox) -> Result<FileIsolation, landlock::RulesetError> {
    use landlock::{
        ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetStatus,
        path_beneath_rules as beneath,
    };
    /// What a program that is linked dynamically needs, and time zones for templates.
    const SYSTEM: [&str; 7] = [
        "/lib",
        "/lib64",
        "/usr/lib",
        "/usr/lib64",
        "/etc/ld.so.cache",
        "/usr/share/zoneinfo",
        "/nix/store",
    ];

    let all = AccessFs::from_all(ABI::V5);
    let read = AccessFs::from_read(ABI::V5);
    let status = Ruleset::default()
        .handle_access(all)?
        .create()?
        .add_rules(beneath(SYSTEM, read))?
        .add_rules(beneath(&sandbox.programs, read))?
        .add_rules(beneath(
            [sandbox.folder, Path::new("/dev/null")],
            all & !AccessFs::Execute,
        ))?
        .restrict_self()?;
    if status.ruleset == RulesetStatus::NotEnforced {
        return Ok(FileIsolation::Unavailable);
    }
    Ok(FileIsolation::Enforced)
}

/// Uses seccomp, because Landlock covers the network only on recent kernels, and name lookups only
/// on the newest.
#[cfg(target_os = "linux")]
fn deny_sockets() -> Result<(), seccompiler::Error> {
    use seccompiler::{BpfProgram, SeccompAction, SeccompFilter};

    let calls = [
        (libc::SYS_socket, Vec::new()),
        (libc::SYS_io_uring_setup, Vec::new()),
    ];
    let denial = SeccompAction::Errno(libc::EPERM as u32);
    let filter = SeccompFilter::new(
        calls.into(),
        SeccompAction::Allow,
        denial,
        std::env::consts::ARCH.try_into()?,
    )?;
    seccompiler::apply_filter(&BpfProgram::try_from(filter)?)
}

/// Sets resource limits, which the kernel enforces even if the engine dies first. Also makes the
/// process the OOM killer's first choice.
#[cfg(target_os = "linux")]
pub(super) fn set_limits(process: u32, cpu_seconds: u64, memory_bytes: u64) {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};

    let Some(pid) = Pid::from_raw(process as i32) else {
        return;
    };
    for (resource, maximum) in [
        (Resource::Cpu, cpu_seconds),
        (Resource::Data, memory_bytes),
        (Resource::Core, 0),
    ] {
        // This fails only if the process has ended, or has a lower limit already.
        let limit = Rlimit {
            current: Some(maximum),
            maximum: Some(maximum),
        };
        prlimit(Some(pid), resource, limit).ok();
    }
    std::fs::write(format!("/proc/{process}/oom_score_adj"), "1000").ok();
}

#[cfg(not(target_os = "linux"))]
pub(super) fn set_limits(_: u32, _: u64, _: u64) {}

/// The memory that a process and its descendants hold, apart from mapped files.
pub(super) fn memory_bytes(process: u32) -> u64 {
    let read = |path: &Path| std::fs::read_to_string(path).unwrap_or_default();
    let folder = Path::new("/proc").join(process.to_string());
    let status = read(&folder.join("status"));
    let own = status.lines().find_map(|line| {
        line.strip_prefix("RssAnon:")?
            .trim_end_matches("kB")
            .trim()
            .parse()
            .ok()
    });
    let threads = std::fs::read_dir(folder.join("task"))
        .into_iter()
        .flatten()
        .flatten();
    let children: String = threads
        .map(|thread| read(&thread.path().join("children")))
        .collect();
    let descendants: u64 = children
        .split(' ')
        .filter_map(|child| child.parse().ok())
        .map(memory_bytes)
        .sum();
    own.unwrap_or(0u64) * 1024 + descendants
}

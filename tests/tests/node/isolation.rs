//! Runs a test again in network, mount and PID namespaces of its own, where a kubelet cannot touch
//! the host.

use std::{env, path::Path, process::Stdio};

use anyhow::{Context, Result, ensure};
use tandem_tests::sandbox::{SERVICE_ADDRESS, command};

const INSIDE: &str = "TANDEM_INSIDE_NAMESPACES";

/// The kubelet insists on three kernel settings, so it is shown files that hold them. With the
/// cgroups read-only, nothing is left in the host's, and containers have no resource limits.
const PREPARE: &str = r#"
set -eu
for folder in /run /var/lib /var/log; do mount -t tmpfs tmpfs "$folder"; done
for folder in /proc/sys/kernel /proc/sys/vm; do mount -o bind,ro "$folder" "$folder"; done
for setting in kernel/panic=10 kernel/panic_on_oops=1 vm/overcommit_memory=1; do
  file=$(mktemp -p /run)
  echo "${setting#*=}" > "$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done
for folder in $(findmnt -rn -t cgroup,cgroup2 -o TARGET); do mount -o remount,bind,ro "$folder"; done
mount --make-rshared /
ip link set lo up
ip link add node0 type veth peer name node1
ip address add "$SERVICE_ADDRESS/32" dev node0
ip link set node0 up
ip link set node1 up
# This shell stays as process 1, to reap what the container runtime orphans.
"$@" & wait $!
"#;

/// Whether this is the second run.
pub fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

/// Runs the test `name` inside, with `folder` as its temporary folder. Every process in there ends
/// with it.
pub fn run_inside(name: &str, folder: &Path) -> Result<()> {
    let mut unshare = command("unshare");
    unshare.args([
        "--net",
        "--mount",
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
        "sh",
        "-c",
        PREPARE,
        "sh",
    ]);
    unshare
        .arg(env::current_exe()?)
        .args(["--ignored", "--exact", "--nocapture", name]);
    unshare
        .env(INSIDE, "1")
        .env("TMPDIR", folder)
        .env("SERVICE_ADDRESS", SERVICE_ADDRESS);
    let output = unshare
        .stderr(Stdio::inherit())
        .output()
        .context("cannot run unshare")?;
    let report = String::from_utf8_lossy(&output.stdout);
    ensure!(
        output.status.success() && report.contains("1 passed"),
        "the run inside the namespaces failed\n{report}"
    );
    Ok(())
}

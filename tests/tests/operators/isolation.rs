//! Runs a test again in a network namespace that has only loopback. Operators listen on every
//! address, and not all of them can be told otherwise.

use std::{env, process::Stdio};

use anyhow::{Context, Result, ensure};
use tandem_tests::{
    sandbox::{Program, command},
    tool,
};

const INSIDE: &str = "TANDEM_INSIDE_NAMESPACES";
/// The shell stays as process 1, and every other process ends with it.
const PREPARE: &str = r#"set -eu; ip link set lo up; "$@" & wait $!"#;

/// Runs `test`, which is the body of the test `name`, in a process with user, network and PID
/// namespaces of its own.
pub async fn isolated(name: &str, test: impl Future<Output = Result<()>>) -> Result<()> {
    if env::var_os(INSIDE).is_some() {
        return test.await;
    }
    // Nothing can be fetched in there.
    let _built = [Program::root(), Program::tenant()];
    let _fetched = [
        "etcd",
        "kube-apiserver",
        "kube-controller-manager",
        "helm",
        "kustomize",
    ]
    .map(tool);

    let mut unshare = command("unshare");
    unshare.args([
        "--map-root-user",
        "--net",
        "--pid",
        "--fork",
        "--mount-proc",
        "--kill-child",
    ]);
    unshare
        .args(["sh", "-c", PREPARE, "sh"])
        .arg(env::current_exe()?);
    unshare
        .args(["--ignored", "--exact", "--nocapture", name])
        .env(INSIDE, "1");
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

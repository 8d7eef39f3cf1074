//! An operator's program, run in place of a container of its Deployment.

use std::{
    env,
    fs::{self, File},
    path::{self, PathBuf},
    process::Child,
};

use anyhow::{Context, Result, ensure};
use tandem_manifest::Object;
use tandem_tests::sandbox::{Program, Sandbox, eventually, scratch};
use tempfile::TempDir;

/// A program or a release manifest in `TANDEM_BIN_DIR`.
pub fn supplied(name: &str) -> Result<PathBuf> {
    let folder = env::var_os("TANDEM_BIN_DIR")
        .with_context(|| format!("set TANDEM_BIN_DIR to a folder with {name}"))?;
    let file = path::absolute(PathBuf::from(folder).join(name))?;
    ensure!(
        file.is_file(),
        "{} is missing; docs/design/testing.md says what it is",
        file.display()
    );
    Ok(file)
}

/// The arguments of a Pod's first container, with its namespace filled in as a kubelet would.
pub fn arguments(pod: &Object) -> Vec<String> {
    let arguments = pod.list("/spec/containers/0/args").iter();
    arguments
        .filter_map(|argument| argument.as_str())
        .map(|argument| argument.replace("$(POD_NAMESPACE)", pod.namespace()))
        .collect()
}

/// A running operator. Dropping it kills it, and shows the end of its log unless the test has
/// passed.
pub struct Operator {
    process: Child,
    folder: TempDir,
    has_passed: bool,
}

impl Operator {
    /// Waits for a Pod of `deployment`, and runs `program` with that Pod's name, account and
    /// arguments, and then `flags`.
    pub async fn start(
        cluster: &Sandbox,
        program: &str,
        (namespace, deployment): (&str, &str),
        flags: &[&str],
    ) -> Result<Self> {
        let pod = eventually(&format!("{deployment} has a Pod"), async || {
            let pods = cluster.list("v1/Pod", namespace).await?;
            pods.into_iter()
                .find(|pod| pod.name().starts_with(deployment) && !pod.is_terminating())
                .context("there is none")
        })
        .await;
        let account = cluster
            .service_account(namespace, pod.text("/spec/serviceAccountName"))
            .await?;
        let folder = scratch(deployment);
        let log = File::create(folder.path().join("log"))?;
        let program = Program::at(supplied(program)?)
            .access(&account)
            .env("POD_NAMESPACE", namespace)
            .env("POD_NAME", pod.name())
            .current_dir(folder.path())
            .args(arguments(&pod))
            .args(flags);
        let process = program
            .command()
            .env("HOME", folder.path())
            .stdout(log.try_clone()?)
            .stderr(log)
            .spawn()?;
        Ok(Self {
            process,
            folder,
            has_passed: false,
        })
    }

    /// Ends an operator that must still be running.
    pub fn stop(mut self) -> Result<()> {
        ensure!(
            self.process.try_wait()?.is_none(),
            "the operator has exited"
        );
        self.has_passed = true;
        Ok(())
    }
}

impl Drop for Operator {
    fn drop(&mut self) {
        self.process.kill().and_then(|()| self.process.wait()).ok();
        if !self.has_passed {
            let log = fs::read_to_string(self.folder.path().join("log")).unwrap_or_default();
            let lines: Vec<_> = log.lines().collect();
            eprintln!(
                "{}:\n{}",
                self.folder.path().display(),
                lines[lines.len().saturating_sub(30)..].join("\n")
            );
        }
    }
}

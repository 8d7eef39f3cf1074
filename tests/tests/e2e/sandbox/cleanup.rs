//! Nothing outlives the process that started a sandbox.

use std::{
    fs,
    io::{BufRead, BufReader},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::{Context, Result, ensure};
use tandem_tests::sandbox::{Program, eventually};

/// The names of the processes that work in a folder, even one that was removed under them.
fn running_in(folder: &Path) -> Result<Vec<String>> {
    let is_inside = |process: &PathBuf| {
        fs::read_link(process.join("cwd")).is_ok_and(|cwd| cwd.starts_with(folder))
    };
    let processes = fs::read_dir("/proc")?
        .flatten()
        .map(|entry| entry.path())
        .filter(is_inside);
    let mut names: Vec<_> = processes
        .filter_map(|process| fs::read_to_string(process.join("comm")).ok())
        .collect();
    names.sort();
    Ok(names)
}

#[tokio::test]
async fn a_killed_process_leaves_no_cluster_and_no_folder() -> Result<()> {
    let program = Program::example("cluster");
    let mut command = program.command();
    // The real home has the fetched tools.
    command.envs(
        ["HOME", "XDG_CACHE_HOME", "TANDEM_BIN_DIR"]
            .iter()
            .filter_map(|name| Some((name, std::env::var_os(name)?))),
    );
    let mut owner = command.stdout(Stdio::piped()).spawn()?;
    let kubeconfig = BufReader::new(owner.stdout.take().context("no pipe")?)
        .lines()
        .next()
        .context("no cluster")??;
    let [folder, temporary] = [2, 3].map(|up| {
        Path::new(&kubeconfig)
            .ancestors()
            .nth(up)
            .expect("a deep path")
    });
    assert_eq!(
        folder.metadata()?.mode() & 0o077,
        0,
        "other users could read the kubeconfig"
    );
    let temporary = temporary.canonicalize()?;
    let cluster_processes = || -> Result<Vec<String>> {
        Ok(running_in(&temporary)?
            .into_iter()
            .filter(|name| name.starts_with("kube-") || name == "etcd\n")
            .collect())
    };
    assert_eq!(
        cluster_processes()?,
        ["etcd\n", "kube-apiserver\n", "kube-controller\n"]
    );

    owner.kill()?;
    owner.wait()?;
    eventually("all is gone", async || {
        let left = running_in(&temporary)?;
        ensure!(
            left.is_empty() && !folder.exists(),
            "{left:?} in {}",
            folder.display()
        );
        Ok(())
    })
    .await;
    Ok(())
}

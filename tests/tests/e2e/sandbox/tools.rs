//! The fetched programs run, and the user's own come first.

use std::{os::unix::fs::symlink, process::Command};

use tandem_tests::{
    sandbox::{Program, scratch},
    tool,
};

#[test]
fn every_tool_runs() {
    for (name, args) in [
        ("kustomize", "version"),
        ("helm", "version"),
        ("kubectl", "version --client"),
        ("kube-apiserver", "--version"),
        ("kube-controller-manager", "--version"),
        ("sshd", "-V"),
        ("etcd", "--version"),
        ("prometheus", "--version"),
    ] {
        let output = Command::new(tool(name))
            .args(args.split(' '))
            .output()
            .unwrap();
        assert!(output.status.success(), "{name}: {output:?}");
    }
}

#[tokio::test]
async fn the_users_own_program_is_run_and_its_failure_is_shown() {
    let own = scratch("bin");
    symlink(tool("kube-apiserver"), own.path().join("kube-apiserver")).unwrap();
    symlink(tool("kustomize"), own.path().join("etcd")).unwrap();
    let output = Program::example("cluster")
        .env("TANDEM_BIN_DIR", own.path())
        .output()
        .await
        .exits(1);
    assert!(
        output.stderr.contains("unknown flag: --data-dir")
            && output.stderr.contains("etcd did not start"),
        "{output}"
    );
}

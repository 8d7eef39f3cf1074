//! `cargo demo`.

use tandem_tests::sandbox::command;

#[test]
fn the_demo_runs_every_step() {
    let output = command(env!("CARGO_BIN_EXE_demo"))
        .arg("--once")
        .output()
        .unwrap();
    let [said, errors] =
        [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    assert!(output.status.success(), "{said}\n{errors}");
    for expected in [
        "Directory  Synced, Healthy",
        "Helm       Synced, Healthy",
        "Kustomize  Synced, Healthy",
        "PreSync hook Job payments-ledger-migrate: Succeeded",
        "reverted the change within",
        "the quota is still 8 CPUs",
        "└─Pod/",
        "not found [TDM5703]",
        "/login#token=tdm1.",
        "tandem-guard",
        "step 1 of 3: bookshop-dev: is Progressing",
        "prod-us            healthy on docker.io/library/busybox:1.37",
    ] {
        assert!(said.contains(expected), "no {expected:?} in:\n{said}");
    }
}

//! Building the engines from a Git address and from `cargo package`'s files.
//!
//! Both use the dev profile and the tests' own target folder, so that few dependencies are compiled
//! again.

use std::{fs, path::Path, process::Command};

use anyhow::{Context, Result, ensure};
use tandem_tests::{
    pack::ENGINES,
    platform::checkout,
    sandbox::{self, command, scratch},
};

use crate::{TARGET_LOCK, main_job};

fn run(command: &mut Command) -> Result<()> {
    let output = command.output()?;
    ensure!(
        output.status.success(),
        "{command:?} failed:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(())
}

fn target_folder() -> Result<&'static Path> {
    Path::new(env!("CARGO_TARGET_TMPDIR"))
        .parent()
        .context("no target folder")
}

fn cargo(folder: &Path, target: &Path) -> Command {
    let mut cargo = sandbox::cargo();
    cargo
        .current_dir(folder)
        .env("CARGO_TARGET_DIR", target)
        .env("CARGO_INCREMENTAL", "0");
    cargo
}

#[tokio::test]
#[ignore = "builds both engines; run .ci/install"]
async fn cargo_install_from_git_runs_the_main_job() -> Result<()> {
    let _guard = TARGET_LOCK.lock().await;
    let folder = scratch("install");
    let url = format!("file://{}", checkout().display());
    // Cargo treats what it built from any earlier commit in this target folder as up to date. A
    // setting that differs for each commit, on the crate that all our others depend on, forces a
    // rebuild.
    let head = String::from_utf8(
        command("git")
            .args(["rev-parse", "HEAD"])
            .current_dir(checkout())
            .output()?
            .stdout,
    )?;
    let number = u32::from_str_radix(head.get(..6).context("the checkout has no commit")?, 16)?;
    let setting = format!(
        "profile.dev.package.tandem-manifest.codegen-units={}",
        number + 1
    );
    let install = [
        "install", "--debug", "--locked", "--root", ".", "--git", &url, "--config", &setting,
    ];
    run(cargo(folder.path(), target_folder()?)
        .args(install)
        .args(ENGINES))?;
    main_job(&folder.path().join("bin")).await
}

#[tokio::test]
#[ignore = "builds both engines; run .ci/install"]
async fn the_packages_run_the_main_job() -> Result<()> {
    let _guard = TARGET_LOCK.lock().await;
    let target = target_folder()?;
    let sources = scratch("packages");
    let installed = scratch("bin");
    let package = [
        "package",
        "--workspace",
        "--exclude",
        "tandem-tests",
        "--exclude",
        "tandem-fuzz",
        "--no-verify",
        "--allow-dirty",
        "--locked",
    ];
    run(cargo(checkout(), &sources.path().join("target")).args(package))?;
    let unpack = r#"for crate in target/package/*.crate; do tar xzf "$crate"; done
        for library in tandem-*; do echo "patch.crates-io.${library%-*}.path = '$PWD/$library'"; done > patch.toml"#;
    run(command("sh").args(["-ec", unpack]).current_dir(&sources))?;
    let workspace = fs::read_to_string(checkout().join("Cargo.toml"))?;
    fs::write(
        sources.path().join("profiles.toml"),
        &workspace[workspace.find("[profile.").context("no profiles")?..],
    )?;
    for engine in ENGINES {
        let package = sources
            .path()
            .join(format!("{engine}-{}", env!("CARGO_PKG_VERSION")));
        ensure!(
            package.join("LICENSE").is_file(),
            "the package of {engine} has no licence"
        );
        let build = [
            "build",
            "--config",
            "patch.toml",
            "--config",
            "profiles.toml",
            "--manifest-path",
        ];
        run(cargo(sources.path(), target)
            .args(build)
            .arg(package.join("Cargo.toml")))?;
        fs::copy(
            target.join("debug").join(engine),
            installed.path().join(engine),
        )?;
    }
    drop(sources);
    main_job(installed.path()).await
}

//! The platform repository as files: what `init` writes, and what `render` makes of it.

use std::fs;

use anyhow::Result;
use tandem_manifest::Object;
use tandem_tests::{
    platform::checkout,
    sandbox::{Program, scratch},
};

#[tokio::test]
async fn the_crds_are_those_that_the_engines_print() -> Result<()> {
    for (engine, program) in [("root", Program::root()), ("tenant", Program::tenant())] {
        let file = format!("platform-repo/engines/{engine}/crds.yaml");
        let is_current =
            fs::read_to_string(checkout().join(&file))? == program.arg("crds").succeeds().await;
        assert!(
            is_current,
            "it is stale; run: cargo run --bin engine-{engine} -- crds > {file}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn init_writes_the_projects_platform_repository() {
    let folder = scratch("init");
    let written = folder.path().join("my platform/é");
    Program::root().arg("init").arg(&written).succeeds().await;
    let compare = Program::at("git").args(["diff", "--no-index", "--exit-code"]);
    compare
        .arg(checkout().join("platform-repo"))
        .arg(&written)
        .succeeds()
        .await;
}

#[tokio::test]
async fn init_puts_the_users_image_in_both_deployments() {
    let folder = scratch("init");
    let init = Program::root()
        .arg("init")
        .arg(folder.path())
        .arg("--image");
    for image in ["", "a b", "https://example.com/a", "a:", "a\nkind: Secret"] {
        assert!(
            init.clone()
                .arg(image)
                .output()
                .await
                .exits(2)
                .stderr
                .contains("expected an image reference")
        );
    }
    let image = format!(
        "registry.example.org:5000/ops/tandem:1@sha256:{}",
        "0".repeat(64)
    );
    init.arg(&image).succeeds().await;
    let objects = Program::root()
        .arg("render")
        .arg(folder.path())
        .output()
        .await
        .exits(0)
        .objects();
    let deployments: Vec<&Object> = objects
        .iter()
        .filter(|object| object.kind() == "Deployment")
        .collect();
    assert_eq!(
        Vec::from_iter(
            deployments
                .iter()
                .map(|it| it.text("/spec/template/spec/containers/0/image"))
        ),
        [&image; 2]
    );
}

#[tokio::test]
async fn init_never_overwrites_a_file() -> Result<()> {
    let folder = scratch("init");
    let init = Program::root().arg("init").arg(folder.path());
    let path = |name| folder.path().join(name);
    fs::write(path("README.md"), "ours")?;
    fs::write(path("root-sync.yaml"), "ours")?;
    assert!(
        init.output()
            .await
            .exits(2)
            .stderr
            .contains("already has its own root-sync.yaml")
    );
    assert_eq!(fs::read_dir(folder.path())?.count(), 2);
    fs::remove_file(path("root-sync.yaml"))?;
    init.succeeds().await;
    assert!(init.succeeds().await.contains("Wrote 0 files"));
    assert_eq!(fs::read_to_string(path("README.md"))?, "ours");
    Ok(())
}

//! Each way of installing in `docs/guides/install.md` gives binaries that work with no checkout.
//! `.ci/install` runs the slow ones.

mod sources;

use std::{collections::BTreeMap, fs, io::Read, path::Path};

use anyhow::{Result, ensure};
use serde_json::Value;
use sha2::{Digest, Sha256};
use tandem_tests::{
    git::GitServer,
    pack::ENGINES,
    platform::{TENANT_NAMESPACE, checkout, replace, wait_delivered},
    sandbox::{Engine, Program, Sandbox, cargo, scratch},
};
use tempfile::TempDir;
use tokio::sync::Mutex;

/// Each way of installing puts its own engines in the one target folder, and `cargo install` then
/// moves them out. So a test that wants the checkout's engines takes this lock too, and gets them
/// from [`Program::rebuilt`].
static TARGET_LOCK: Mutex<()> = Mutex::const_new(());

/// `init`, `bootstrap`, and the sync of a tenant's apps, with the engines in `folder`.
async fn main_job(folder: &Path) -> Result<()> {
    let cluster = Sandbox::private().await;
    let server = GitServer::start();
    let platform = server.repo("platform");
    let payments = server.repo("payments");
    let commit = payments
        .copy(checkout().join("tenant-repos/payments"), "")
        .commit("Add the workloads");
    let root = Program::at(folder.join("engine-root")).access(&cluster.admin());
    root.clone()
        .arg("init")
        .arg(platform.path())
        .args(["--image", "localhost/tandem:1"])
        .succeeds()
        .await;
    replace(
        &platform,
        "tenants/payments.yaml",
        "https://git.example.com/payments.git",
        &payments.url(),
    )?;
    platform
        .remove("tenants/storefront.yaml")
        .commit("Start the platform");
    root.args(["bootstrap", "--repo", &platform.url()])
        .succeeds()
        .await;
    let account = cluster
        .service_account(TENANT_NAMESPACE, "engine-tenant")
        .await?;
    let _engine = Engine::start(
        Program::at(folder.join("engine-tenant"))
            .arg("run")
            .access(&account),
    )
    .await?;
    for app in ["payments-api", "payments-ledger"] {
        wait_delivered(&cluster, app, &commit).await?;
    }
    Ok(())
}

/// Runs `cargo pack FORM` on the built engines, and returns the folder that it wrote in.
fn pack(form: &str) -> Result<TempDir> {
    let built = ENGINES.map(|it| Program::rebuilt(it).path().with_file_name(""));
    let folder = scratch(form);
    let mut cargo = cargo();
    cargo
        .args(["pack", form, "--out"])
        .arg(folder.path())
        .arg("--binaries")
        .arg(&built[0]);
    let output = cargo.current_dir(checkout()).output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(folder)
}

#[tokio::test]
#[ignore = "compresses both engines; run .ci/install"]
async fn the_release_archive_runs_the_main_job() -> Result<()> {
    let _guard = TARGET_LOCK.lock().await;
    let folder = pack("archive")?;
    let script =
        "sha256sum --check tandem-*.sha256 && tar xzf tandem-*.tar.gz --strip-components 1";
    Program::at("sh")
        .args(["-c", script])
        .current_dir(folder.path())
        .succeeds()
        .await;
    assert!(folder.path().join("LICENSE").is_file());
    assert!(
        fs::read_to_string(folder.path().join("THIRD-PARTY-NOTICES"))?.contains("libgit2/COPYING")
    );
    main_job(folder.path()).await
}

#[tokio::test]
#[ignore = "needs Debian's copyright files; run .ci/install"]
async fn the_image_has_the_notices_of_all_that_is_in_it() -> Result<()> {
    let _guard = TARGET_LOCK.lock().await;
    let folder = pack("rootfs")?;
    let notices = fs::read_to_string(
        folder
            .path()
            .join("rootfs/usr/share/doc/tandem/THIRD-PARTY-NOTICES"),
    )?;
    let bundled = ["libgit2/COPYING", "\nlua-src "];
    let beside = [
        "\nkube ",
        "\nrussh ",
        "\nhelm: licenses/",
        "\nkustomize: licenses/",
        "\nlibc6: copyright",
        "LGPL-2.1",
    ];
    for part in bundled.into_iter().chain(beside) {
        assert!(notices.contains(part), "{part}");
    }
    // Neither the tests' own crates nor the packing machine's paths belong there.
    assert!(!notices.contains("\nrcgen ") && !notices.contains("registry/src"));
    Ok(())
}

#[tokio::test]
#[ignore = "needs Debian's copyright files; run .ci/install"]
async fn packing_does_not_depend_on_what_an_installation_left_in_the_target_folder() -> Result<()> {
    let _guard = TARGET_LOCK.lock().await;
    let engine = Program::root();
    let built = fs::read(engine.path())?;
    fs::remove_file(engine.path())?;
    let folder = pack("rootfs")?;
    assert!(fs::read(folder.path().join("rootfs/usr/local/bin/engine-root"))? == built);
    Ok(())
}

#[tokio::test]
async fn an_image_is_repeatable_runs_as_no_root_and_needs_a_full_name() -> Result<()> {
    let folder = scratch("image");
    let write = |name: &str| {
        let mut files = tandem_tests::pack::Files::default();
        files.text("/etc/motd", "hello");
        tandem_tests::pack::Image {
            names: &[name],
            command: &[],
            files,
        }
        .write(&folder.path().join("image.tar"))?;
        anyhow::Ok(fs::read(folder.path().join("image.tar"))?)
    };
    for name in [
        "tandem",
        "tandem:1",
        "localhost:5000/tandem",
        "https://localhost/tandem:1",
        "localhost/a b:1",
    ] {
        assert!(
            write(name)
                .unwrap_err()
                .to_string()
                .contains("not a full image reference"),
            "{name}"
        );
    }
    let image = write("localhost:5000/tandem:1")?;
    assert!(image == write("localhost:5000/tandem:1")?);

    let mut parts = BTreeMap::new();
    for entry in tar::Archive::new(&image[..]).entries()? {
        let mut entry = entry?;
        let mut bytes = Vec::new();
        entry.read_to_end(&mut bytes)?;
        parts.insert(entry.path()?.display().to_string(), bytes);
    }
    let docker: Value = serde_json::from_slice(&parts["manifest.json"])?;
    let part = |path: &Value| &parts[path.as_str().unwrap_or_default()];
    let config: Value = serde_json::from_slice(part(&docker[0]["Config"]))?;
    let layer = format!(
        "sha256:{}",
        hex::encode(Sha256::digest(part(&docker[0]["Layers"][0])))
    );
    assert_eq!(
        (&config["config"]["User"], &config["rootfs"]["diff_ids"][0]),
        (&"65532:65532".into(), &layer.into())
    );
    Ok(())
}

#[test]
fn an_image_has_the_architecture_of_its_programs_and_only_one() -> Result<()> {
    let folder = scratch("image");
    let path = folder.path().join("image.tar");
    let write = |machines: &[u8]| {
        let mut files = tandem_tests::pack::Files::default();
        for &machine in machines {
            let header = [&b"\x7fELF\x02\x01"[..], &[0; 12], &[machine, 0]].concat();
            files.text(format!("/bin/{machine}"), header);
        }
        let image = tandem_tests::pack::Image {
            names: &["localhost/tandem:1"],
            command: &[],
            files,
        };
        image.write(&path)?;
        anyhow::Ok(String::from_utf8_lossy(&fs::read(&path)?).into_owned())
    };
    let [x86_64, aarch64] = [62, 183];
    assert!(write(&[x86_64])?.contains(r#""architecture":"amd64""#));
    assert!(write(&[aarch64])?.contains(r#""architecture":"arm64""#));
    let error = write(&[x86_64, aarch64]).unwrap_err().to_string();
    assert!(error.contains("for one architecture"), "{error}");
    Ok(())
}

#[tokio::test]
async fn a_missing_helm_or_kustomize_is_named_with_how_to_get_it() -> Result<()> {
    let _guard = TARGET_LOCK.lock().await;
    let [root, tenant] = ENGINES.map(Program::rebuilt);
    let empty = scratch("path");
    let tenants = checkout().join("tenant-repos");
    let platform = root
        .clone()
        .arg("render")
        .arg(checkout().join("platform-repo"))
        .succeeds()
        .await;
    let local = format!(
        "https://git.example.com/payments.git={}",
        tenants.join("payments").display()
    );
    let chart = [
        "render",
        "--platform",
        "-",
        "--app",
        "payments-ledger",
        "--checkout",
        &local,
    ];
    for (program, advice) in [
        (
            root.clone()
                .arg("render")
                .arg(tenants.join("storefront/web/base")),
            "installation/kustomize",
        ),
        (
            tenant.args(chart).stdin(platform),
            "https://helm.sh/docs/intro/install",
        ),
    ] {
        program.succeeds().await;
        let output = program.env("PATH", empty.path()).output().await;
        assert!(
            output.code != 0 && output.to_string().contains("is not installed"),
            "{output}"
        );
        assert!(output.to_string().contains(advice), "{output}");
    }
    Ok(())
}

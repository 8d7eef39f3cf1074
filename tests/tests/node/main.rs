//! Tandem as users run it: from its image, in Pods, on a real kubelet. `.ci/real-node` runs this.

mod isolation;
mod kubelet;

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use kubelet::{Node, PAUSE_IMAGE, port, relay};
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    pack::{CERTIFICATES, Files, Image, image_files},
    platform::{ROOT_NAMESPACE, Repos, TENANT_NAMESPACE, replace, wait_delivered, wait_synced},
    sandbox::{Parts, Program, SERVICE_ADDRESS, Sandbox, scratch, within},
};

const OLD: &str = "localhost/tandem:1";
const NEW: &str = "localhost/tandem:2";
/// The example tenants' image, for which Debian's BusyBox stands in.
const BUSYBOX: &str = "docker.io/library/busybox:1.37";
const DEPLOYMENTS: [(&str, &str); 2] = [
    (ROOT_NAMESPACE, "engine-root"),
    (TENANT_NAMESPACE, "engine-tenant"),
];
const ROLLOUT: Duration = Duration::from_secs(300);

fn image_paths(folder: &Path) -> [PathBuf; 2] {
    ["tandem.tar", "busybox.tar"].map(|name| folder.join(name))
}

async fn build_images(folder: &Path) -> Result<()> {
    let [tandem, busybox] = image_paths(folder);
    let binaries = scratch("binaries");
    for engine in [Program::root(), Program::tenant()] {
        let stripped = binaries
            .path()
            .join(engine.path().file_name().context("no name")?);
        Program::at("strip")
            .arg(engine.path())
            .arg("-o")
            .arg(stripped)
            .succeeds()
            .await;
    }
    let files = image_files(binaries.path(), Path::new(CERTIFICATES))?;
    Image {
        names: &[OLD, NEW],
        command: &[],
        files,
    }
    .write(&tandem)?;
    let mut files = Files::default();
    files.program("/bin/busybox", Path::new("/bin/busybox"))?;
    for applet in ["echo", "httpd", "sleep"] {
        files.link(format!("/usr/local/bin/{applet}"), "/bin/busybox");
    }
    Image {
        names: &[BUSYBOX, PAUSE_IMAGE],
        command: &["sleep", "1000000"],
        files,
    }
    .write(&busybox)
}

/// The example repositories, at an address that Pods can reach. Returns the platform's.
async fn publish(repos: &Repos) -> Result<String> {
    let git = port(&repos.server.url())?;
    relay(git, git).await?;
    for tenant in ["payments", "storefront"] {
        replace(
            &repos.platform,
            &format!("tenants/{tenant}.yaml"),
            "127.0.0.1",
            SERVICE_ADDRESS,
        )?;
    }
    repos.platform.commit("Use the node's address");
    Ok(repos.platform.url().replace("127.0.0.1", SERVICE_ADDRESS))
}

/// Waits until an engine has just two Pods, both ready on `image` and never restarted, and one of
/// them leads.
async fn wait_running(
    cluster: &Sandbox,
    (namespace, name): (&str, &str),
    image: &str,
) -> Result<()> {
    within(ROLLOUT, &format!("{name} runs {image}"), async || {
        let pods = cluster.list("Pod", namespace).await?;
        let state = |pod: &Object| {
            let status = &pod.0["status"]["containerStatuses"][0];
            json!([
                pod.text("/spec/containers/0/image"),
                status["ready"],
                status["restartCount"],
                pod.is_terminating()
            ])
        };
        let states: Vec<_> = pods.iter().map(state).collect();
        ensure!(
            states == vec![json!([image, true, 0, false]); 2],
            "{states:?}"
        );
        let lease = cluster.get("Lease", namespace, name).await?;
        let holder = lease.text("/spec/holderIdentity");
        ensure!(
            pods.iter().any(|pod| holder.starts_with(pod.name())),
            "{holder} leads"
        );
        Ok(())
    })
    .await
}

/// Each of the tenants' Pods, with its containers' ids.
async fn workloads(cluster: &Sandbox) -> Result<BTreeMap<String, Value>> {
    let pods = [
        cluster.list("Pod", "tenant-payments").await?,
        cluster.list("Pod", "tenant-storefront").await?,
    ];
    let entry = |pod: &Object| {
        (
            pod.name().into(),
            json!([
                pod.uid(),
                pod.text("/status/containerStatuses/0/containerID")
            ]),
        )
    };
    Ok(pods.iter().flatten().map(entry).collect())
}

async fn exercise(cluster: &Sandbox, repos: &Repos) -> Result<()> {
    let admin = cluster.admin();
    let bootstrap = Program::root().access(&admin).args([
        "bootstrap",
        "--wait",
        "--repo",
        &publish(repos).await?,
    ]);
    let said = bootstrap.succeeds().await;
    ensure!(
        said.lines()
            .last()
            .is_some_and(|line| line.starts_with("engine-root-")),
        "no Pod took over: {said}"
    );
    for deployment in DEPLOYMENTS {
        wait_running(cluster, deployment, OLD).await?;
    }
    for (app, repo) in repos.apps() {
        wait_delivered(cluster, app, &repo.head()).await?;
    }
    let app = Program::tenant().access(&admin).arg("app");
    let logs = app
        .clone()
        .args(["logs", "payments-ledger", "--kind", "Job"])
        .succeeds()
        .await;
    ensure!(
        logs.contains("migrating to schema 1"),
        "the hook's log is {logs:?}"
    );
    eprintln!("the engines' Pods have delivered the tenants' apps");

    let before = workloads(cluster).await?;
    for engine in ["root", "tenant"] {
        replace(
            &repos.platform,
            &format!("engines/{engine}/deployment.yaml"),
            OLD,
            NEW,
        )?;
    }
    wait_synced(cluster, &repos.platform.commit("Upgrade both engines")).await?;
    for deployment in DEPLOYMENTS {
        wait_running(cluster, deployment, NEW).await?;
    }
    eprintln!("both engines are upgraded");

    let deleted = cluster
        .get("Deployment", TENANT_NAMESPACE, "engine-tenant")
        .await?;
    let old_pods = cluster.list("Pod", TENANT_NAMESPACE).await?;
    cluster
        .delete("Deployment", TENANT_NAMESPACE, "engine-tenant")
        .await?;
    cluster
        .wait("Deployment", TENANT_NAMESPACE, "engine-tenant", |it| {
            it.uid() != deleted.uid()
        })
        .await?;
    for pod in old_pods {
        cluster
            .wait_gone("Pod", TENANT_NAMESPACE, pod.name())
            .await?;
    }
    wait_running(cluster, DEPLOYMENTS[1], NEW).await?;
    for (name, _) in repos.apps() {
        app.clone()
            .args(["get", name, "--refresh"])
            .succeeds()
            .await;
    }
    assert_eq!(workloads(cluster).await?, before);
    eprintln!("the tenant engine is back, and no workload has restarted");

    replace(
        &repos.payments,
        "charts/ledger/values.yaml",
        "schemaVersion: 1",
        "schemaVersion: 2",
    )?;
    let commit = repos.payments.commit("Migrate the ledger");
    app.clone()
        .args(["get", "payments-ledger", "--refresh"])
        .succeeds()
        .await;
    wait_delivered(cluster, "payments-ledger", &commit).await?;
    let logs = app
        .args(["logs", "payments-ledger", "--kind", "Job"])
        .succeeds()
        .await;
    ensure!(
        logs.contains("migrating to schema 2"),
        "the hook's log is {logs:?}"
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs root and a container runtime; run .ci/real-node"]
async fn the_engines_install_deliver_upgrade_and_recover_in_pods() -> Result<()> {
    if !isolation::is_inside() {
        kubelet::check_needs()?;
        let folder = scratch("node");
        build_images(folder.path()).await?;
        return isolation::run_inside(
            "the_engines_install_deliver_upgrade_and_recover_in_pods",
            folder.path(),
        );
    }
    let repos = Repos::publish().await?;
    let cluster = Sandbox::start(Parts::ControlPlane).await?;
    let mut node = Node::start(&cluster, &image_paths(&env::temp_dir())).await?;
    exercise(&cluster, &repos).await?;
    node.has_passed = true;
    Ok(())
}

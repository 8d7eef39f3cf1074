//! The add-on guide, run as written on the real charts, with their hooks' programs and their
//! webhooks.

use std::{convert::Infallible, fs, path::Path};

use anyhow::{Context, Result, ensure};
use http::Method;
use parking_lot::Mutex;
use serde_json::json;
use tandem_tests::{
    charts::ChartServer,
    git::GitServer,
    manual::Reader,
    platform::{ROOT_NAMESPACE, start_when_deployed},
    sandbox::{Sandbox, eventually, scratch},
};
use tokio::net::{TcpListener, TcpStream};

use crate::{
    gatekeeper::Gatekeeper,
    hook_pods,
    isolation::isolated,
    operator::{Operator, supplied},
    rests,
};

const CHARTS: [(&str, &str); 4] = [
    ("cert-manager", "v1.20.3"),
    ("cert-manager", "v1.21.1"),
    ("ingress-nginx", "4.15.1"),
    ("gatekeeper", "3.23.0"),
];
const ENGINE: &str = "system:serviceaccount:config-management-system:engine-root";

#[tokio::test]
#[ignore = "needs the add-ons' charts and programs in TANDEM_BIN_DIR"]
async fn three_addons_are_installed_upgraded_and_removed_and_root_rests() -> Result<()> {
    let name = "addons::three_addons_are_installed_upgraded_and_removed_and_root_rests";
    isolated(name, async {
        let cluster = Sandbox::shared().await;
        let hooks = Mutex::default();
        tokio::select! {
            Err(error) = hook_pods::run(cluster, &hooks) => Err(error),
            Err(error) = forward(cluster, "cert-manager", "cert-manager-webhook", 10250) => Err(error),
            Err(error) = forward(cluster, "gatekeeper-system", "gatekeeper-webhook-service", 8443) => Err(error),
            result = follow_guide(cluster, &hooks) => result,
        }
    })
    .await
}

async fn follow_guide(cluster: &Sandbox, hooks: &Mutex<Vec<String>>) -> Result<()> {
    let charts = ChartServer::start();
    for (name, version) in CHARTS {
        let package = fs::read(supplied(&format!("{name}-{version}.tgz"))?)?;
        charts.add_package(name, version, package);
    }
    let git = GitServer::start();
    let (platform_url, charts_url) = (git.repo("platform").url(), charts.url());
    let variables = [
        ("IMAGE", "localhost/tandem:1"),
        ("PLATFORM_REPO", &platform_url),
        ("CERT_MANAGER_REPO", &charts_url),
        ("INGRESS_NGINX_REPO", &charts_url),
        ("GATEKEEPER_REPO", &charts_url),
    ];
    let checkout = scratch("platform");
    let folder: &Path = checkout.path();
    let mut start = Reader::open("guides/platform-guide.md", &cluster.admin(), &variables);
    let (_, engines) = tokio::join!(
        start.follow("Start the platform", folder),
        start_when_deployed(cluster)
    );
    let [mut root, _tenant] = engines?;

    let mut guide = Reader::open("guides/add-ons.md", &cluster.admin(), &variables);
    guide.follow("Declare the add-ons", folder).await;
    let (status, cert_manager, gatekeeper, address) = tokio::join!(
        guide.follow("Wait for them", folder),
        start_cert_manager(cluster),
        Gatekeeper::start(cluster, &[]),
        assign_address(cluster),
    );
    let (cert_manager, gatekeeper, ()) = (cert_manager?, gatekeeper?, address?);
    assert!(status.stdout.contains("ingress-nginx"), "{status}");
    let mut installed = hooks.lock().clone();
    installed.sort_by_key(|job| job.starts_with("gatekeeper"));
    assert_eq!(
        installed,
        [
            "cert-manager-startupapicheck",
            "ingress-nginx-admission-create",
            "ingress-nginx-admission-patch",
            "gatekeeper-update-crds-hook",
            "gatekeeper-update-namespace-label",
        ]
    );
    let webhooks = "ValidatingWebhookConfiguration";
    let admission = cluster.get(webhooks, "", "ingress-nginx-admission").await?;
    assert_ne!(admission.text("/webhooks/0/clientConfig/caBundle"), "");
    enforces_policy(cluster).await;

    let upgrade = guide.follow("Upgrade one", folder).await;
    assert!(
        upgrade.stdout.contains("cert-manager-webhook:v1.21.1"),
        "{upgrade}"
    );
    guide.follow("Remove one", folder).await;
    guide.finish();
    assert_eq!(
        cluster
            .find(webhooks, "", "ingress-nginx-admission")
            .await?,
        None
    );
    cluster
        .wait_gone("Deployment", "ingress-nginx", "ingress-nginx-controller")
        .await?;
    eventually("every RootSync is synced and healthy", async || {
        let status = tandem_tests::sandbox::Program::root().access(&cluster.admin());
        let status = status.arg("status").output().await;
        ensure!(
            status.stdout.matches("Synced, healthy").count() == 3,
            "{status}"
        );
        Ok(())
    })
    .await;
    eventually("the last changes have been recorded", async || {
        let requests = cluster.audit();
        tokio::time::sleep(crate::REST / 2).await;
        let writes = requests.writes(ENGINE);
        ensure!(writes.is_empty(), "{writes:#?}");
        Ok(())
    })
    .await;

    let requests = cluster.audit();
    rests(&requests, ENGINE).await;
    root.restart().await?;
    root.wait_leading().await?;
    rests(&requests, ENGINE).await;
    assert_eq!(hooks.lock().len(), installed.len(), "a hook ran again");
    for event in cluster.list("v1/Event", ROOT_NAMESPACE).await? {
        let reason = event.text("/reason");
        assert!(
            !reason.starts_with("Drift") && !reason.starts_with("Fight"),
            "{}",
            event.text("/message")
        );
    }
    enforces_policy(cluster).await;
    for operator in cert_manager {
        operator.stop()?;
    }
    gatekeeper.stop(cluster).await
}

/// The two programs that write to the chart's own objects, or that its hook needs.
async fn start_cert_manager(cluster: &Sandbox) -> Result<[Operator; 2]> {
    let start = async |name: &str, flags: &[&str]| {
        Operator::start(cluster, name, ("cert-manager", name), flags).await
    };
    let no_metrics = "--metrics-listen-address=0";
    Ok([
        start("cert-manager-webhook", &[no_metrics]).await?,
        start("cert-manager-cainjector", &[no_metrics]).await?,
    ])
}

/// As a cloud's load balancer would.
async fn assign_address(cluster: &Sandbox) -> Result<()> {
    let name = "ingress-nginx-controller";
    let mut service = cluster
        .wait("Service", "ingress-nginx", name, |_| true)
        .await?;
    service.0["status"] = json!({"loadBalancer": {"ingress": [{"hostname": "localhost"}]}});
    service.metadata_mut().remove("resourceVersion");
    let path = format!("/api/v1/namespaces/ingress-nginx/services/{name}/status");
    cluster
        .request(Method::PUT, &path, Some(&service.0))
        .await?;
    Ok(())
}

/// Passes connections from a webhook's Service, whose address is a loopback one, to a local port.
async fn forward(cluster: &Sandbox, namespace: &str, name: &str, port: u16) -> Result<Infallible> {
    let service = loop {
        match cluster.find("Service", namespace, name).await? {
            Some(service) => break service,
            None => tokio::time::sleep(std::time::Duration::from_millis(250)).await,
        }
    };
    let listener = TcpListener::bind((service.text("/spec/clusterIP"), 443)).await?;
    loop {
        let (mut client, _) = listener.accept().await?;
        tokio::spawn(async move {
            let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
            tokio::io::copy_bidirectional(&mut client, &mut server).await
        });
    }
}

async fn enforces_policy(cluster: &Sandbox) {
    eventually("the constraint is enforced", async || {
        let path = "/api/v1/namespaces/default/configmaps?dryRun=All";
        let config_map = json!({"metadata": {"name": "a"}});
        let answer = cluster.request(Method::POST, path, Some(&config_map)).await;
        let refusal = answer.err().context("a violation was admitted")?;
        ensure!(refusal.message.contains("add a team label"), "{refusal}");
        Ok(())
    })
    .await;
}

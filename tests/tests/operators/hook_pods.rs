//! Runs the real programs of the add-ons' hook Jobs, in place of their containers.

use std::{collections::HashSet, convert::Infallible, time::Duration};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Behaviour, Program, Sandbox},
    tool,
};
use tokio::time::sleep;

use crate::operator::{arguments, supplied};

/// The namespace and the start of the name of each Job that is run.
const JOBS: [(&str, &str); 3] = [
    ("cert-manager", "cert-manager-startupapicheck"),
    ("ingress-nginx", "ingress-nginx-admission"),
    ("gatekeeper-system", "gatekeeper-update"),
];

/// Runs each such Job's Pod once, and adds the Job's name to `succeeded`. Returns if one fails.
pub async fn run(cluster: &Sandbox, succeeded: &Mutex<Vec<String>>) -> Result<Infallible> {
    for (namespace, prefix) in JOBS {
        cluster.set_behaviour(namespace, prefix, Behaviour::Hang);
    }
    let runners = JOBS.map(|(namespace, prefix)| {
        Box::pin(run_in_namespace(cluster, namespace, prefix, succeeded))
    });
    futures::future::select_all(runners).await.0
}

async fn run_in_namespace(
    cluster: &Sandbox,
    namespace: &str,
    prefix: &str,
    succeeded: &Mutex<Vec<String>>,
) -> Result<Infallible> {
    let mut seen = HashSet::new();
    loop {
        for pod in cluster.list("v1/Pod", namespace).await? {
            if pod.name().starts_with(prefix) && seen.insert(pod.uid().to_owned()) {
                run_pod(cluster, &pod).await?;
                let job = pod.label("job-name").context("the Pod has no Job")?;
                succeeded.lock().push(job.into());
                cluster.set_behaviour(namespace, pod.name(), Behaviour::Work);
            }
        }
        sleep(Duration::from_millis(250)).await;
    }
}

async fn run_pod(cluster: &Sandbox, pod: &Object) -> Result<()> {
    let account = cluster
        .service_account(pod.namespace(), pod.text("/spec/serviceAccountName"))
        .await?;
    let image = pod.text("/spec/containers/0/image");
    let program = if image.contains("startupapicheck") {
        Program::at(supplied("cert-manager-startupapicheck")?).args(arguments(pod))
    } else if image.contains("certgen") {
        Program::at(supplied("kube-webhook-certgen")?)
            .args(arguments(pod))
            .arg("--kubeconfig")
            .arg(account.kubeconfig())
    } else {
        // Gatekeeper's image is kubectl, beside the chart's crds folder.
        let chart = supplied("gatekeeper-chart/Chart.yaml")?.with_file_name("");
        Program::at(tool("kubectl"))
            .args(arguments(pod))
            .current_dir(chart)
    };
    program.access(&account).output().await.exits(0);
    Ok(())
}

//! The simulated node, under the real controllers.

use anyhow::Result;
use tandem_tests::sandbox::{Behaviour, Sandbox, eventually_eq};

fn workload(kind: &str, name: &str, tag: &str) -> String {
    format!(
        "
apiVersion: apps/v1
kind: {kind}
metadata: {{name: {name}}}
spec:
  selector: {{matchLabels: {{app: {name}}}}}
  template:
    metadata: {{labels: {{app: {name}}}}}
    spec:
      initContainers: [{{name: setup, image: setup}}]
      containers: [{{name: main, image: 'app:{tag}'}}]"
    )
}

fn job(name: &str, behaviour: &str, restart: &str) -> String {
    format!(
        "
apiVersion: batch/v1
kind: Job
metadata: {{name: {name}}}
spec:
  backoffLimit: 0
  template:
    metadata: {{annotations: {{sandbox.tandem.gitops/behaviour: {behaviour}}}}}
    spec: {{restartPolicy: {restart}, containers: [{{name: main, image: task}}]}}"
    )
}

#[tokio::test]
async fn workloads_become_ready_serve_logs_and_take_their_pods_with_them() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let ns = &cluster.namespace("workloads").await?;
    let kinds = [
        ("Deployment", "web", "/status/availableReplicas"),
        ("StatefulSet", "db", "/status/readyReplicas"),
        ("DaemonSet", "agent", "/status/numberReady"),
    ];
    for (kind, name, ready) in kinds {
        cluster.apply_in(ns, &workload(kind, name, "1.0")).await?;
        cluster.wait_for(kind, ns, name, ready, 1).await?;
    }
    let log = cluster
        .admin()
        .kubectl()
        .args(["logs", "-n", ns, "db-0"])
        .succeeds()
        .await;
    assert_eq!(log, format!("simulated log of {ns}/db-0/main\n"));
    for (kind, name, _) in kinds {
        cluster.delete(kind, ns, name).await?;
    }
    eventually_eq("the Pods are gone", 0, async || {
        Ok(cluster.list("Pod", ns).await?.len())
    })
    .await;
    Ok(())
}

#[tokio::test]
async fn an_images_tag_breaks_a_pod_until_its_behaviour_is_set() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let ns = &cluster.namespace("broken").await?;
    for (tag, reason) in [
        ("fail", "CrashLoopBackOff"),
        ("missing", "ImagePullBackOff"),
    ] {
        cluster
            .apply_in(ns, &workload("StatefulSet", tag, tag))
            .await?;
        let pointer = "/status/containerStatuses/0/state/waiting/reason";
        cluster
            .wait_for("Pod", ns, &format!("{tag}-0"), pointer, reason)
            .await?;
        cluster.set_behaviour(ns, tag, Behaviour::Work);
        cluster
            .wait_for("StatefulSet", ns, tag, "/status/readyReplicas", 1)
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn jobs_succeed_fail_or_run_until_released() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let ns = &cluster.namespace("jobs").await?;
    let jobs = [
        ("slow", "hang", "Never"),
        ("good", "work", "Never"),
        ("bad", "fail", "Never"),
        ("loop", "fail", "OnFailure"),
    ];
    for (name, behaviour, restart) in jobs {
        cluster.apply_in(ns, &job(name, behaviour, restart)).await?;
    }
    let ends = async |name, how: &str| {
        cluster
            .wait("Job", ns, name, |job| {
                job.list("/status/conditions")
                    .iter()
                    .any(|c| c["type"] == how)
            })
            .await
    };
    ends("good", "Complete").await?;
    ends("bad", "Failed").await?;
    ends("loop", "Failed").await?;
    assert_eq!(
        cluster.get("Job", ns, "slow").await?.0["status"]["active"],
        1
    );
    cluster.set_behaviour(ns, "slow", Behaviour::Work);
    ends("slow", "Complete").await?;
    Ok(())
}

#[tokio::test]
async fn a_namespace_with_a_running_pod_can_be_deleted() -> Result<()> {
    let cluster = Sandbox::shared().await;
    let ns = &cluster.namespace("doomed").await?;
    cluster
        .apply_in(ns, &workload("StatefulSet", "db", "hang"))
        .await?;
    cluster
        .wait_for("Pod", ns, "db-0", "/status/phase", "Running")
        .await?;
    cluster.delete("Namespace", "", ns).await?;
    cluster.wait_gone("Namespace", "", ns).await
}

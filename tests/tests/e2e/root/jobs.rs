//! Jobs that have a time to live, and what depends on a workload.

use anyhow::{Result, ensure};
use tandem_tests::{
    root::Root,
    sandbox::{Behaviour, Sandbox, throughout},
};

use crate::root::manifests::{A_WHILE, annotated, deployment};

fn job(tag: &str) -> String {
    format!(
        "{{apiVersion: batch/v1, kind: Job, metadata: {{name: setup, namespace: $NS}}, spec: \
         {{ttlSecondsAfterFinished: 0, backoffLimit: 0, template: {{spec: {{restartPolicy: Never, \
         containers: [{{name: job, image: 'job:{tag}'}}]}}}}}}}}"
    )
}

fn dependant(name: &str, group: &str, on: &str) -> String {
    annotated(
        name,
        "1",
        &format!("config.kubernetes.io/depends-on: {group}/namespaces/$NS/{on}"),
    )
}

#[tokio::test]
async fn a_job_runs_once_for_each_manifest_and_its_dependants_see_its_result() -> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = root.ns.clone();
    let audit = root.cluster.audit();
    root.push(&[
        ("job.yaml", &job("fail")),
        ("after.yaml", &dependant("after", "batch", "Job/setup")),
    ]);
    root.mentions("waiting", "which is Degraded").await?;
    cluster.wait_gone("Job", &ns, "setup").await?;
    root.engine.restart().await?;
    root.push(&[("note.yaml", &annotated("note", "1", ""))]);
    cluster.wait("ConfigMap", &ns, "note", |_| true).await?;
    root.mentions("unhealthy", "Degraded").await?;
    assert_eq!(cluster.find("ConfigMap", &ns, "after").await?, None);

    // A change that the running Job refuses is made when it has ended.
    root.push(&[("job.yaml", &job("hang"))]);
    root.mentions("waiting", "which is Progressing").await?;
    let commit = root.push(&[("job.yaml", &job("2"))]);
    root.mentions("sync/errors", "it is replaced when it has ended")
        .await?;
    cluster.set_behaviour(&ns, "setup", Behaviour::Work);
    root.synced(&commit).await?;
    cluster.wait_gone("Job", &ns, "setup").await?;
    root.condition("Healthy", "True").await?;

    let rest = cluster.audit();
    throughout(A_WHILE, "root writes nothing", async || {
        let writes = root.on_objects(rest.writes(root.access.user()));
        ensure!(writes.is_empty(), "{writes:?}");
        Ok(())
    })
    .await;
    let writes = audit.writes(root.access.user());
    assert_eq!(
        writes
            .iter()
            .filter(|it| it.name == "setup" && it.code == 201 && !it.dry_run)
            .count(),
        3
    );
    assert_eq!(root.events("DriftReverted").await?, [""; 0]);
    Ok(())
}

#[tokio::test]
async fn a_crashing_pod_explains_its_workload_and_a_healthy_one_is_never_read() -> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("web.yaml", &deployment("web:work", ""))])
        .await?;
    root.cluster
        .wait_for(
            "Deployment",
            &root.ns,
            "web",
            "/status/availableReplicas",
            1,
        )
        .await?;
    root.condition("Healthy", "True").await?;
    // A slow rollout may have had its Pods watched, so only the requests of a new engine count.
    root.engine.terminate().await?;
    let audit = root.cluster.audit();
    root.engine.restart().await?;
    root.command(&["sync"]).await.exits(0);
    // The search for objects with root's ownership markers lists each kind in all namespaces.
    let mut requests = audit.requests(root.access.user());
    requests.retain(|it| it.resource == "pods" && !(it.verb == "list" && it.namespace.is_empty()));
    assert!(requests.is_empty(), "{requests:#?}");

    root.push(&[
        ("web.yaml", &deployment("web:fail", "")),
        ("a.yaml", &dependant("a", "apps", "Deployment/web")),
    ]);
    for part in ["unhealthy", "waiting"] {
        root.mentions(part, "A Pod fails with CrashLoopBackOff")
            .await?;
    }
    Ok(())
}

//! A large public repository syncs as it is.

use anyhow::{Result, ensure};
use tandem_tests::{
    root::Root,
    sandbox::{Sandbox, throughout},
};

use crate::input;

#[tokio::test]
#[ignore = "needs TANDEM_INPUTS"]
async fn kube_prometheus_syncs_in_one_go_and_then_costs_nothing() -> Result<()> {
    let cluster = Sandbox::private().await;
    let mut root = Root::idle(&cluster, cluster.cluster_admin().await?).await?;
    let commit = root
        .repo
        .copy(input("kube-prometheus/manifests"), "manifests")
        .commit("Add monitoring");
    let audit = cluster.audit();
    let user = root.access.user().to_owned();
    root.declare(&root.name, &root.repo).await?;
    let objects = root.synced(&commit).await?.0["status"]["objects"]
        .as_u64()
        .unwrap_or_default();
    assert!(objects > 100, "{objects}");
    cluster
        .wait_for(
            "Deployment",
            "monitoring",
            "grafana",
            "/status/readyReplicas",
            1,
        )
        .await?;
    let stored = audit
        .writes(&user)
        .into_iter()
        .filter(|request| request.code < 300)
        .collect();
    assert_eq!(root.on_objects(stored).len() as u64, objects);

    let audit = cluster.audit();
    root.engine.restart().await?;
    root.command(&["sync"]).await.exits(0);
    throughout(
        std::time::Duration::from_secs(5),
        "no object is written",
        async || {
            let writes = root.on_objects(audit.writes(&user));
            ensure!(writes.is_empty(), "{writes:?}");
            Ok(())
        },
    )
    .await;
    Ok(())
}

//! What the tenant engine still does while all of a project's permits are taken.

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    sandbox::Fault,
    tenant::{config_map, shared_cluster},
};

use crate::faults::replica::team;

/// How many of a project's Applications are worked on at once.
const SHARE: usize = 16;

#[tokio::test]
async fn drift_is_repaired_while_the_application_waits_behind_syncs_that_hang() -> Result<()> {
    let (t, proxy) = team(shared_cluster().await?, &[]).await?;
    let hanging_apps: Vec<_> = (0..2 * SHARE)
        .map(|index| format!("crowd-{index}"))
        .collect();
    for name in &hanging_apps {
        t.stage(name, &[config_map(name, "1")]);
    }
    let commit = t.push("web", &[config_map("web", "1")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;

    proxy.always(Fault::Hold, |call| {
        call.verb == "create" && call.resource == "secrets"
    });
    for name in &hanging_apps {
        t.app(name, json!({})).await?;
    }
    proxy.wait_injected(SHARE).await?;
    for value in ["edited", "again"] {
        t.cluster
            .merge(
                "ConfigMap",
                &t.namespace,
                "web",
                json!({"data": {"key": value}}),
            )
            .await?;
        t.cluster
            .wait_for("ConfigMap", &t.namespace, "web", "/data/key", "1")
            .await?;
    }
    // No event follows a repair that fails.
    proxy.next(1, Fault::Status(500), |call| {
        call.is_write() && call.resource == "configmaps" && call.name == "web"
    });
    t.cluster
        .merge(
            "ConfigMap",
            &t.namespace,
            "web",
            json!({"data": {"key": "once more"}}),
        )
        .await?;
    t.cluster
        .wait_for("ConfigMap", &t.namespace, "web", "/data/key", "1")
        .await?;
    assert_eq!(
        proxy.injected().len(),
        SHARE + 1,
        "the repair came only once a turn was free"
    );

    proxy.heal();
    for name in &hanging_apps {
        t.wait_synced(name, &commit).await?;
    }
    Ok(())
}

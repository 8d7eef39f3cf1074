//! The commands, metrics and notifications of a running engine.

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    root::Root,
    sandbox::{Mock, Program, Sandbox, eventually_eq},
};

use crate::root::manifests::*;

#[tokio::test]
async fn a_pause_stops_commits_and_repairs_until_it_expires_or_is_ended() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    let cluster = root.cluster;
    let ns = &root.ns;
    root.sync(&[("a.yaml", &config_map("a", "git"))]).await?;
    root.command(&["pause"]).await.exits(2);
    root.command(&["pause", "--for", "1h"]).await.exits(0);
    root.condition("Paused", "True").await?;
    cluster
        .merge("ConfigMap", ns, "a", json!({"data": {"key": "hand"}}))
        .await?;
    let commit = root.push(&[("b.yaml", &config_map("b", "1"))]);
    root.mentions("waiting", "the pause").await?;
    root.condition("Drifted", "True").await?;
    assert!(cluster.find("ConfigMap", ns, "b").await?.is_none());
    assert_eq!(
        cluster.get("ConfigMap", ns, "a").await?.text("/data/key"),
        "hand"
    );

    root.command(&["pause", "--for", "2s"]).await.exits(0);
    root.synced(&commit).await?;
    cluster
        .wait_for("ConfigMap", ns, "a", "/data/key", "git")
        .await?;
    Ok(())
}

#[tokio::test]
async fn sync_fetches_at_once_and_status_shows_the_outcome() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.configure(json!({"git": {"period": "1h"}})).await?;
    let commit = root.push(&[("a.yaml", &config_map("a", "1"))]);
    let text = root.command(&["sync"]).await.exits(0).stdout;
    assert!(
        text.starts_with(&format!("{}: Synced, healthy\n", root.name)) && text.contains(&commit),
        "{text}"
    );
    let listed = root
        .command(&["status", "-o", "json"])
        .await
        .exits(0)
        .json();
    assert_eq!(listed["items"][0]["status"]["lastSyncedCommit"], commit);

    root.push(&[("\u{1b}[2J.yaml", "a: [")]);
    let text = root.command(&["sync"]).await.exits(1).stdout;
    assert!(
        text.starts_with(&format!("{}: Stalled\n", root.name))
            && text.contains("[2J.yaml")
            && !text.contains('\u{1b}'),
        "{text}"
    );
    assert!(
        root.command(&["status", "--name", "other"])
            .await
            .exits(2)
            .stderr
            .contains(&format!("there are: {}", root.name))
    );
    Ok(())
}

#[tokio::test]
async fn explain_names_owner_file_commit_and_drift() -> Result<()> {
    let root = Root::start(Sandbox::shared().await).await?;
    root.sync(&[("net/policy.yaml", DENY_ALL)]).await?;
    let commit = root.repo.head();
    root.sync(&[("a.yaml", &config_map("a", "1"))]).await?;
    let open = json!({"spec": {"ingress": [{}]}});
    root.cluster
        .manager("kubectl-edit")
        .merge("NetworkPolicy", &root.ns, "deny-all", open)
        .await?;
    root.event("DriftReverted", "deny-all").await;

    let explain = |object: &str| {
        let arguments = [
            "explain",
            object,
            "-n",
            &root.ns,
            "--engine-namespace",
            &root.home,
        ];
        Program::root()
            .access(&root.cluster.admin())
            .args(arguments)
    };
    let answer = explain("netpol/deny-all")
        .args(["-o", "json"])
        .output()
        .await
        .exits(0)
        .json();
    assert_eq!(
        [&answer["owner"], &answer["source"], &answer["commit"]],
        [
            &format!("RootSync {}", root.name),
            "net/policy.yaml:2",
            &commit
        ]
    );
    assert_eq!(
        answer["drift"][0]["message"],
        "/spec/ingress changed by kubectl-edit; reverted"
    );
    assert!(
        explain("ServiceAccount/default")
            .succeeds()
            .await
            .contains("nobody")
    );
    assert!(
        explain("ConfigMap/absent")
            .output()
            .await
            .exits(2)
            .stderr
            .contains("does not exist")
    );
    Ok(())
}

#[tokio::test]
async fn drift_fights_holds_and_stalls_are_counted_and_posted() -> Result<()> {
    let mut root = Root::start(Sandbox::shared().await).await?;
    let mock = Mock::start();
    let cluster = root.cluster;
    let ns = &root.ns.clone();
    let secret = json!({"url": mock.url("/hook") + "\n", "authorization": "Bearer s3"});
    cluster
        .apply_in(
            &root.home,
            &format!(
                "{{apiVersion: v1, kind: Secret, metadata: {{name: hook}}, stringData: {secret}}}"
            ),
        )
        .await?;
    root.configure(json!({"notify": [{"secretRef": {"name": "hook"}}]}))
        .await?;
    root.sync(&[("a.yaml", &config_map("a", "git"))]).await?;
    for _ in 0..6 {
        cluster
            .merge("ConfigMap", ns, "a", json!({"data": {"key": "hand"}}))
            .await?;
        cluster
            .wait_for("ConfigMap", ns, "a", "/data/key", "git")
            .await?;
    }
    root.sync(&[("namespace.yaml", ""), ("a.yaml", "")]).await?;
    root.push(&[("broken.yaml", "a: [")]);

    let received = mock.wait(7).await?;
    let mut reasons: Vec<_> = received
        .iter()
        .map(|message| message.json()["reason"].as_str().unwrap().to_owned())
        .collect();
    reasons.sort();
    reasons.dedup();
    assert_eq!(
        reasons,
        [
            "DeletionsHeld",
            "DriftReverted",
            "FightDetected",
            "SyncStalled"
        ]
    );
    assert_eq!(
        (
            received[0].header("authorization"),
            &received[0].json()["object"]["name"]
        ),
        ("Bearer s3", &json!("a"))
    );
    for (name, value) in [
        ("drift_total", 6.0),
        ("stalled", 1.0),
        ("held_deletions", 4.0),
        ("objects", 2.0),
    ] {
        eventually_eq(name, value, async || {
            root.engine
                .metric(&format!("tandem_root_{name}"), &[])
                .await
        })
        .await;
    }
    assert_eq!(root.engine.get("/readyz").await?.0, 200);
    assert_eq!(root.engine.terminate().await?, 0);
    Ok(())
}

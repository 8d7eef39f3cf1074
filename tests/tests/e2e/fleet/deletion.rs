//! What is deleted and what is kept when an element is removed or a whole set is deleted.

use anyhow::{Result, ensure};
use serde_json::json;
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Behaviour, eventually_eq, throughout},
    tenant::{annotated, config_map, deployment, job},
};

use crate::fleet::fixture::{A_WHILE, Fleet, KIND, SET, names, report, step};

async fn config_maps(t: &Fleet) -> Result<String> {
    Ok(names(
        &t.cluster
            .select("ConfigMap", &t.namespace, "tandem.gitops/engine")
            .await?,
    ))
}

#[tokio::test]
async fn deleting_most_of_a_set_waits_for_approval_even_across_a_restart() -> Result<()> {
    let mut t = Fleet::start().await?;
    t.folders(&["a", "b", "c", "d"]);
    t.set(json!({})).await?;
    t.wait_delivered("a b c d").await?;
    t.repo.remove("apps/d").commit("Retire one");
    t.wait_apps("a b c").await?;
    assert_eq!(config_maps(&t).await?, "a b c");

    t.repo
        .remove("apps/b")
        .remove("apps/c")
        .commit("Retire too many");
    let message = t.wait_report("DeletionHeld", "(2: b, c)").await?;
    let held_metric = async || {
        t.engine
            .metric(
                "tandem_appset_condition",
                &["name=\"fleet\"", "DeletionHeld"],
            )
            .await
    };
    eventually_eq("the metric shows it", 1.0, held_metric).await;
    t.engine.terminate().await?;
    t.engine.restart().await?;
    t.folders(&["e", "f"]);
    t.wait_delivered("e f").await?;
    assert!(
        t.cli("appset approve fleet 0123")
            .output()
            .await
            .exits(2)
            .stderr
            .contains("is not 0123")
    );
    assert_eq!(
        (&*t.apps().await?, &*config_maps(&t).await?),
        ("a b c e f", "a b c e f")
    );

    let command = message
        .split('`')
        .nth(1)
        .and_then(|command| command.strip_prefix("engine-tenant "));
    assert!(
        t.cli(command.unwrap_or_default())
            .succeeds()
            .await
            .contains("will delete b, c")
    );
    t.wait_apps("a e f").await?;
    assert_eq!(config_maps(&t).await?, "a e f");
    t.wait_set(|set| report(set, "DeletionHeld").is_none())
        .await
        .map(drop)
}

#[tokio::test]
async fn preserved_workloads_outlive_their_folder_and_set_and_are_adopted_again() -> Result<()> {
    let t = Fleet::start().await?;
    t.stage("apps/api", &[deployment("api", "1")]);
    t.folders(&["web"]);
    t.set(json!({"syncPolicy": {"preserveResourcesOnDeletion": true}}))
        .await?;
    t.wait_delivered("api web").await?;
    let pods = async || {
        anyhow::Ok(Vec::from_iter(
            t.cluster
                .list("Pod", &t.namespace)
                .await?
                .iter()
                .map(Object::id),
        ))
    };
    let running = pods().await?;
    let audit = t.cluster.audit();
    assert_eq!(running.len(), 1);

    t.repo.remove("apps/api").commit("Remove the folder");
    t.wait_apps("web").await?;
    t.repo.git(&["revert", "--no-edit", "HEAD"]);
    t.wait_delivered("api web").await?;
    assert_eq!(t.stored("api").await?.list("/status/resources").len(), 1);

    t.cluster.delete(KIND, &t.home, SET).await?;
    t.wait_apps("").await?;
    assert_eq!((pods().await?, t.writes(&audit)), (running, vec![]));
    Ok(())
}

#[tokio::test]
async fn an_object_that_may_not_be_pruned_or_deleted_outlives_its_manifest_and_its_set()
-> Result<()> {
    let t = Fleet::start().await?;
    let protected = annotated(
        config_map("cluster", "1"),
        &[("sync-options", "Prune=false,Delete=false")],
    );
    t.push(
        "apps/a",
        &[config_map("a", "1"), config_map("old", "1"), protected],
    );
    t.set(json!({})).await?;
    t.wait_delivered("a").await?;
    t.push("apps/a", &[config_map("a", "1")]);
    t.cluster
        .wait_gone("ConfigMap", &t.namespace, "old")
        .await?;

    // The set is deleted last, so whoever waits for it may then delete the project.
    t.cluster.delete(KIND, &t.home, SET).await?;
    t.cluster.wait_gone(KIND, &t.home, SET).await?;
    assert_eq!(
        (&*t.apps().await?, t.find("ConfigMap", "a").await?),
        ("", None)
    );
    t.get("ConfigMap", "cluster").await.map(drop)
}

#[tokio::test]
async fn a_set_that_may_not_delete_or_is_deleted_alone_leaves_its_applications() -> Result<()> {
    let t = Fleet::start().await?;
    t.folders(&["a"]);
    for (policy, cascade) in [
        ("sync", "--cascade=orphan"),
        ("create-update", "--cascade=background"),
    ] {
        t.set(json!({"syncPolicy": {"applicationsSync": policy}}))
            .await?;
        t.wait_set(|set| set.0["status"]["resourcesCount"] == 1)
            .await?;
        t.wait_delivered("a").await?;
        t.cluster
            .admin()
            .kubectl()
            .args(["delete", "appset", SET, "-n", &t.home, cascade])
            .succeeds()
            .await;
        let app = t.stored("a").await?;
        assert!(
            !app.is_terminating() && app.list("/metadata/ownerReferences").is_empty(),
            "{policy}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn in_reverse_order_dev_stays_until_prod_is_deleted() -> Result<()> {
    let t = Fleet::start().await?;
    t.stage(
        "apps/prod",
        &[
            config_map("prod", "1"),
            annotated(job("drain", "hang"), &[("hook", "PreDelete")]),
        ],
    );
    t.folders(&["dev"]);
    let steps = json!({"steps": [step("dev"), step("prod")]});
    let strategy = json!({"type": "RollingSync", "deletionOrder": "Reverse", "rollingSync": steps});
    t.set(json!({
        "strategy": strategy,
        "template": {"metadata": {"labels": {"env": "{{.path.basename}}"}}},
    }))
    .await?;
    t.wait_delivered("dev prod").await?;

    t.cluster.delete(KIND, &t.home, SET).await?;
    t.cluster
        .wait("Job", &t.namespace, "drain", |_| true)
        .await?;
    throughout(A_WHILE, "both stay", async || {
        ensure!(config_maps(&t).await? == "dev prod");
        Ok(())
    })
    .await;
    t.cluster
        .set_behaviour(&t.namespace, "drain", Behaviour::Work);
    t.cluster.wait_gone(KIND, &t.home, SET).await?;
    assert_eq!((&*t.apps().await?, &*config_maps(&t).await?), ("", ""));
    Ok(())
}

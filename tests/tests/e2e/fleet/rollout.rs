//! RollingSync.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Behaviour, eventually_eq},
    tenant::{PROJECT, annotated, config_map, deployment, job},
};

use crate::fleet::fixture::{Fleet, report, step};

/// Applies a set whose steps are dev, staging and then prod, one at a time. A folder's name starts
/// with its step's.
async fn rolling(t: &Fleet, patch: Value) -> Result<()> {
    let mut steps = ["dev", "staging", "prod"].map(step);
    steps[2]["maxUpdate"] = 1.into();
    let mut spec = json!({
        "strategy": {"type": "RollingSync", "rollingSync": {"steps": steps}},
        "template": {
            "metadata": {"labels": {"env": "{{.path.basename | splitList \"-\" | first}}"}},
        },
    });
    json_patch::merge(&mut spec, &patch);
    t.set(spec).await.map(drop)
}

/// Commits a Deployment of this image tag for each name.
fn release(t: &Fleet, names: &str, tag: &str) -> String {
    for name in names.split(' ') {
        t.stage(&format!("apps/{name}"), &[deployment(name, tag)]);
    }
    t.repo.commit("Release")
}

/// Waits until the Applications are at these stages, in the order of their names, and aim at the
/// last commit.
async fn wait_stages(t: &Fleet, expected: &str) -> Result<Object> {
    let commit = t.repo.head();
    t.wait_set(|set| {
        let entries = set.list("/status/applicationStatus").iter();
        let stages = entries
            .filter(|it| it["targetRevisions"][0] == *commit)
            .filter_map(|it| it["status"].as_str());
        stages.eq(expected.split(' '))
    })
    .await
}

#[tokio::test]
async fn steps_go_in_order_and_prod_one_at_a_time_even_across_a_restart() -> Result<()> {
    const ALL: &str = "dev prod-a prod-b staging";
    let mut t = Fleet::start().await?;
    release(&t, ALL, "hang");
    let audit = t.cluster.audit();
    rolling(&t, json!({})).await?;
    let set = wait_stages(&t, "Progressing Waiting Waiting Waiting").await?;
    assert_eq!(
        Vec::from_iter(
            set.list("/status/applicationStatus")
                .iter()
                .map(|it| &it["step"])
        ),
        ["1", "3", "3", "2"]
    );
    let waiting = t.stored("prod-a").await?;
    assert_eq!(
        [
            waiting.text("/status/sync/status"),
            waiting.text("/status/health/status")
        ],
        ["OutOfSync", "Missing"]
    );
    assert!(
        t.cli("app list")
            .succeeds()
            .await
            .lines()
            .skip(1)
            .all(|line| line.contains("Manual"))
    );
    t.wait_report("RolloutProgressing", "step 1 of 3: dev: is Progressing")
        .await?;

    let mut deployed = vec!["patch dev".to_owned()];
    for (ready, stages, next) in [
        ("dev", "Healthy Waiting Waiting Progressing", "staging"),
        ("staging", "Healthy Progressing Waiting Healthy", "prod-a"),
        ("prod-a", "Healthy Healthy Progressing Healthy", "prod-b"),
    ] {
        eventually_eq("the step has been applied", deployed.clone(), async || {
            Ok(t.writes(&audit))
        })
        .await;
        if ready == "prod-a" {
            t.engine.terminate().await?;
            t.engine.restart().await?;
            t.refresh("prod-b").await?;
            assert!(
                t.cli("appset get fleet")
                    .succeeds()
                    .await
                    .contains("maxUpdate allows 1 at a time")
            );
        }
        t.cluster
            .set_behaviour(&t.namespace, ready, Behaviour::Work);
        wait_stages(&t, stages).await?;
        deployed.push(format!("patch {next}"));
    }
    t.cluster
        .set_behaviour(&t.namespace, "prod-b", Behaviour::Work);
    let set = wait_stages(&t, "Healthy Healthy Healthy Healthy").await?;
    assert_eq!(
        (report(&set, "RolloutProgressing"), t.writes(&audit)),
        (None, deployed)
    );
    let initiator =
        &t.stored("prod-b").await?.0["status"]["operationState"]["operation"]["initiatedBy"];
    assert_eq!(
        *initiator,
        json!({"username": "applicationset-controller", "automated": true})
    );
    Ok(())
}

#[tokio::test]
async fn prod_does_not_move_on_health_from_before_the_change() -> Result<()> {
    let t = Fleet::start_with(&["--poll=1h"]).await?;
    release(&t, "dev prod staging", "1");
    rolling(&t, json!({})).await?;
    wait_stages(&t, "Healthy Healthy Healthy").await?;

    // Only prod is notified of the commit, while the earlier steps still read Synced and Healthy.
    let audit = t.cluster.audit();
    release(&t, "dev prod staging", "fail");
    t.refresh("prod").await?;
    wait_stages(&t, "Progressing Waiting Waiting").await?;
    t.wait_report("RolloutProgressing", "dev: is Progressing")
        .await?;
    t.patch_set(json!({"metadata": {"annotations": {"tandem.gitops/step-timeout": "1s"}}}))
        .await?;
    t.wait_report("RolloutStalled", "step 1 of 3: dev").await?;
    assert_eq!(t.writes(&audit), ["patch dev"]);

    release(&t, "dev prod staging", "2");
    t.refresh("prod").await?;
    let set = wait_stages(&t, "Healthy Healthy Healthy").await?;
    assert_eq!(
        t.writes(&audit),
        ["patch dev", "patch dev", "patch staging", "patch prod"]
    );
    assert_eq!(report(&set, "RolloutStalled"), None);
    Ok(())
}

#[tokio::test]
async fn a_change_moves_only_the_applications_that_it_touches_and_drift_is_left() -> Result<()> {
    let t = Fleet::start().await?;
    t.folders(&["dev-api", "dev-web", "prod-api", "prod-web"]);
    rolling(
        &t,
        json!({"template": {"spec": {"syncPolicy": {"automated": {"selfHeal": true}}}}}),
    )
    .await?;
    let set = wait_stages(&t, "Healthy Healthy Healthy Healthy").await?;
    assert!(
        set.text("/status/notices/0")
            .contains("selfHeal has no effect")
    );

    let audit = t.cluster.audit();
    t.cli("appset pause fleet").succeeds().await;
    t.stage("apps/dev-api", &[config_map("dev-api", "2")]);
    t.push("apps/prod-api", &[config_map("prod-api", "2")]);
    wait_stages(&t, "Waiting Healthy Waiting Healthy").await?;
    t.wait_report(
        "RolloutProgressing",
        "dev-api: waits: the rollout is paused",
    )
    .await?;
    t.deploys_nothing(&audit).await;
    t.cli("appset resume fleet").succeeds().await;
    wait_stages(&t, "Healthy Healthy Healthy Healthy").await?;
    assert_eq!(t.writes(&audit), ["patch dev-api", "patch prod-api"]);

    let audit = t.cluster.audit();
    t.cluster
        .merge(
            "ConfigMap",
            &t.namespace,
            "prod-web",
            json!({"data": {"key": "edited"}}),
        )
        .await?;
    t.wait_set(|set| {
        set.text("/status/applicationStatus/3/message")
            .contains("has drifted")
    })
    .await?;
    t.deploys_nothing(&audit).await;
    Ok(())
}

#[tokio::test]
async fn a_rollback_holds_its_step_until_a_commit_changes_that_application() -> Result<()> {
    let t = Fleet::start().await?;
    let good = release(&t, "dev prod", "1");
    rolling(&t, json!({})).await?;
    wait_stages(&t, "Healthy Healthy").await?;
    let bad = release(&t, "dev prod", "fail");
    t.wait_for("dev", "/status/history/1/revision", bad).await?;
    let audit = t.cluster.audit();
    t.cli("app rollback dev").succeeds().await;
    release(&t, "prod", "2");
    wait_stages(&t, "Waiting Waiting").await?;
    t.wait_report(
        "RolloutProgressing",
        &format!("dev: was rolled back to {good} by admin"),
    )
    .await?;

    // A change that is reverted before it reaches the Application does not bring the bad release
    // back.
    t.cli("appset pause fleet").succeeds().await;
    release(&t, "dev", "3");
    t.wait_report("RolloutProgressing", "dev: waits: the rollout is paused")
        .await?;
    release(&t, "dev", "fail");
    t.cli("appset resume fleet").succeeds().await;
    wait_stages(&t, "Waiting Waiting").await?;
    t.wait_report("RolloutProgressing", "dev: was rolled back")
        .await?;
    assert_eq!(t.writes(&audit), ["patch dev"]);
    release(&t, "dev", "2");
    wait_stages(&t, "Healthy Healthy").await.map(drop)
}

#[tokio::test]
async fn a_change_to_the_template_goes_through_the_steps_too() -> Result<()> {
    let t = Fleet::start().await?;
    release(&t, "dev prod", "1");
    t.repo.tag("v1");
    let at = |revision| json!({"template": {"spec": {"source": {"targetRevision": revision}}}});
    rolling(&t, at("v1")).await?;
    wait_stages(&t, "Healthy Healthy").await?;

    let audit = t.cluster.audit();
    release(&t, "dev prod", "hang");
    t.repo.tag("v2");
    rolling(&t, at("v2")).await?;
    wait_stages(&t, "Progressing Waiting").await?;
    t.wait_report("RolloutProgressing", "dev: is Progressing")
        .await?;
    assert_eq!(t.writes(&audit), ["patch dev"]);
    t.cluster.set_behaviour(&t.namespace, "", Behaviour::Work);
    wait_stages(&t, "Healthy Healthy").await.map(drop)
}

#[tokio::test]
async fn a_failed_sync_stalls_its_step_until_a_commit_fixes_it() -> Result<()> {
    let t = Fleet::start().await?;
    let dev = |tag| {
        [
            config_map("dev", "1"),
            annotated(job("smoke", tag), &[("hook", "PostSync")]),
        ]
    };
    t.stage("apps/dev", &dev("fail"));
    t.folders(&["prod"]);
    rolling(
        &t,
        json!({"template": {"spec": {"syncPolicy": {"retry": {"limit": 0}}}}}),
    )
    .await?;
    t.wait_report("RolloutStalled", "dev: failed to sync")
        .await?;
    assert_eq!(t.find("ConfigMap", "prod").await?, None);
    assert!(t.cli("appset list").succeeds().await.contains("Stalled"));
    t.push("apps/dev", &dev("work"));
    wait_stages(&t, "Healthy Healthy").await?;
    t.get("ConfigMap", "prod").await.map(drop)
}

#[tokio::test]
async fn a_manifest_removed_without_prune_is_named_and_blocks_nothing() -> Result<()> {
    let t = Fleet::start().await?;
    t.stage(
        "apps/dev",
        &[config_map("dev", "1"), config_map("old", "1")],
    );
    t.folders(&["prod"]);
    rolling(
        &t,
        json!({"template": {"spec": {"syncPolicy": {"automated": {"prune": false}}}}}),
    )
    .await?;
    wait_stages(&t, "Healthy Healthy").await?;
    t.stage("apps/dev", &[config_map("dev", "2")]);
    t.push("apps/prod", &[config_map("prod", "2")]);
    let set = wait_stages(&t, "Healthy Healthy").await?;
    assert!(
        set.text("/status/applicationStatus/0/message")
            .contains("old is no longer declared, and was not pruned")
    );
    assert_eq!(t.get("ConfigMap", "prod").await?.text("/data/key"), "2");
    t.get("ConfigMap", "old").await?;

    rolling(&t, json!({})).await?;
    t.cluster.wait_gone("ConfigMap", &t.namespace, "old").await
}

#[tokio::test]
async fn an_application_that_no_step_selects_is_named_and_waits_for_one() -> Result<()> {
    let t = Fleet::start().await?;
    t.folders(&["dev"]);
    rolling(&t, json!({})).await?;
    t.wait_delivered("dev").await?;
    let audit = t.cluster.audit();
    t.folders(&["qa"]);
    t.wait_report("InvalidRolloutConfig", "no step selects qa")
        .await?;
    assert_eq!(
        wait_stages(&t, "Healthy Waiting")
            .await?
            .text("/status/applicationStatus/1/step"),
        "-1"
    );
    t.deploys_nothing(&audit).await;
    rolling(
        &t,
        json!({"strategy": {"rollingSync": {"steps": [step("dev"), step("qa")]}}}),
    )
    .await?;
    assert_eq!(
        report(
            &wait_stages(&t, "Healthy Healthy").await?,
            "InvalidRolloutConfig"
        ),
        None
    );
    Ok(())
}

#[tokio::test]
async fn a_deny_window_holds_its_step_and_those_after_it() -> Result<()> {
    let t = Fleet::start().await?;
    let window = json!({
        "kind": "deny",
        "schedule": "* * * * *",
        "duration": "1h",
        "applications": ["staging"],
    });
    t.project(PROJECT, json!({"syncWindows": [window]})).await?;
    t.folders(&["dev", "prod", "staging"]);
    rolling(&t, json!({})).await?;
    wait_stages(&t, "Healthy Waiting Waiting").await?;
    let message = t
        .wait_report("RolloutProgressing", "step 2 of 3: staging: waits")
        .await?;
    assert!(message.contains("window"), "{message}");
    assert_eq!(
        (
            t.find("ConfigMap", "staging").await?,
            t.find("ConfigMap", "prod").await?
        ),
        (None, None)
    );
    t.project(PROJECT, json!({})).await?;
    wait_stages(&t, "Healthy Healthy Healthy").await.map(drop)
}

#[tokio::test]
async fn later_steps_wait_for_a_bad_element_that_has_no_application_yet() -> Result<()> {
    let t = Fleet::start().await?;
    let describe = |name: &str, text: &str| t.repo.write(&format!("apps/{name}/app.conf"), text);
    t.folders(&["dev-a", "dev-b", "prod", "staging"]);
    for name in ["dev-a", "prod", "staging"] {
        describe(name, "tier: one");
    }
    describe("dev-b", "teir: one").commit("Describe them");
    let template = json!({"metadata": {"labels": {"tier": "{{.tier}}"}}});
    rolling(
        &t,
        json!({"generators": [t.git("files", "apps/*/app.conf")], "template": template}),
    )
    .await?;
    let wait = "staging: waits: an earlier step may lack an Application: file apps/dev-b/app.conf";
    t.wait_report("RolloutProgressing", wait).await?;
    t.get("ConfigMap", "dev-a").await?;
    assert_eq!(
        (
            t.find("ConfigMap", "staging").await?,
            t.find("ConfigMap", "prod").await?
        ),
        (None, None)
    );
    describe("dev-b", "tier: one").commit("Fix it");
    wait_stages(&t, "Healthy Healthy Healthy Healthy").await?;

    // An Application that exists has a known step, and those before it go on.
    t.stage("apps/staging", &[config_map("staging", "2")]);
    describe("prod", "teir: one").commit("Change staging and break prod");
    t.cluster
        .wait("ConfigMap", &t.namespace, "staging", |it| {
            it.text("/data/key") == "2"
        })
        .await
        .map(drop)
}

//! Phases, waves and hooks.

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tandem_tests::{
    sandbox::{Behaviour, TIMEOUT, throughout},
    tenant::{Tenant, annotated, config_map, deployment, job},
};

use crate::tenant::writes;

pub fn hook(name: &str, tag: &str, phase: &str) -> Value {
    annotated(job(name, tag), &[("hook", phase)])
}

pub fn wave(object: Value, wave: &str) -> Value {
    annotated(object, &[("sync-wave", wave)])
}

pub fn no_retries() -> Value {
    json!({"syncPolicy": {"retry": {"limit": 0}}})
}

#[tokio::test]
async fn each_phase_and_wave_waits_for_the_one_before_even_across_restarts() -> Result<()> {
    let mut t = Tenant::start().await?;
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "key"},
        "stringData": {"a": "b"},
    });
    let mut smoke = annotated(
        hook("", "work", "PostSync"),
        &[("hook-delete-policy", "HookSucceeded")],
    );
    smoke["metadata"]["generateName"] = json!("smoke-");
    smoke["metadata"]["name"].take();
    let mut backup = annotated(
        hook("backup", "work", "PreSync"),
        &[("hook-delete-policy", "HookSucceeded")],
    );
    backup["spec"]["ttlSecondsAfterFinished"] = json!(0);
    let objects = [
        wave(deployment("api", "hang"), "2"),
        smoke,
        wave(hook("migrate", "hang", "Sync"), "1"),
        wave(secret, "-1"),
        backup,
        hook("alarm", "work", "SyncFail"),
        hook("never", "work", "Skip"),
    ];
    let audit = t.cluster.audit();
    let commit = t.push("web", &objects);
    t.app("web", no_retries()).await?;
    t.wait_operation(
        "web",
        "Running",
        &format!("completion of hook Job {}/migrate", t.namespace),
    )
    .await?;
    t.engine.restart().await?;
    assert_eq!(t.find("Deployment", "api").await?, None);
    t.cluster
        .set_behaviour(&t.namespace, "migrate", Behaviour::Work);
    t.wait_operation(
        "web",
        "Running",
        &format!("healthy state of Deployment {}/api", t.namespace),
    )
    .await?;
    t.engine.restart().await?;
    t.cluster
        .set_behaviour(&t.namespace, "api", Behaviour::Work);
    let app = t.wait_synced("web", &commit).await?;

    assert_eq!(app.text("/status/operationState/phase"), "Succeeded");
    let results = app.list("/status/operationState/syncResult/resources");
    let names: Vec<_> = results
        .iter()
        .filter_map(|result| result["name"].as_str())
        .collect();
    assert_eq!(names[..4], ["backup", "key", "migrate", "api"]);
    assert!(
        names.len() == 5 && names[4].starts_with(&format!("smoke-{}-postsync-", &commit[..7])),
        "{names:?}"
    );
    let created = audit
        .writes(t.access.user())
        .into_iter()
        .filter(|write| write.namespace == t.namespace && write.code == 201);
    assert_eq!(created.map(|write| write.name).collect::<Vec<_>>(), names);
    assert_eq!(app.list("/status/resources").len(), 2);
    for name in ["backup", names[4]] {
        t.cluster.wait_gone("Job", &t.namespace, name).await?;
    }
    assert!(
        t.get("Job", "migrate")
            .await?
            .list("/metadata/finalizers")
            .is_empty()
    );
    Ok(())
}

#[tokio::test]
async fn a_failed_hook_stops_the_sync_runs_the_failure_hooks_and_is_retried() -> Result<()> {
    let t = Tenant::start().await?;
    let tidy = annotated(
        hook("tidy", "work", "PreSync"),
        &[("hook-delete-policy", "HookFailed")],
    );
    t.push(
        "web",
        &[
            hook("migrate", "fail", "PreSync"),
            tidy,
            hook("alarm", "work", "SyncFail"),
            config_map("a", "1"),
        ],
    );
    let audit = t.cluster.audit();
    t.app(
        "web",
        json!({"syncPolicy": {"retry": {"limit": 1, "backoff": {"duration": "1s", "factor": 1}}}}),
    )
    .await?;
    t.wait_operation("web", "Failed", "(retried 1 times)")
        .await?;
    t.wait_condition("web", "SyncError", "the PreSync hook failed")
        .await?;
    let runs = |name: &str| {
        audit
            .writes(t.access.user())
            .iter()
            .filter(|write| write.name == name && write.code == 201)
            .count()
    };
    assert_eq!(["migrate", "alarm", "a"].map(runs), [2, 2, 0]);
    assert!(t.find("Job", "migrate").await?.is_some());
    t.cluster.wait_gone("Job", &t.namespace, "tidy").await?;

    let commit = t.push(
        "web",
        &[hook("migrate", "work", "PreSync"), config_map("a", "1")],
    );
    let app = t.wait_synced("web", &commit).await?;
    assert_eq!(
        (app.list("/status/conditions"), runs("migrate")),
        (&[][..], 3)
    );
    Ok(())
}

#[tokio::test]
async fn a_hook_that_is_deleted_half_way_has_failed() -> Result<()> {
    let t = Tenant::start().await?;
    t.push(
        "web",
        &[hook("migrate", "hang", "PreSync"), config_map("a", "1")],
    );
    t.app("web", no_retries()).await?;
    t.wait_operation("web", "Running", "completion of hook")
        .await?;
    t.cluster.delete("Job", &t.namespace, "migrate").await?;
    t.wait_operation("web", "Failed", "deleted before it had finished")
        .await?;
    t.cluster.wait_gone("Job", &t.namespace, "migrate").await?;
    assert_eq!(t.find("ConfigMap", "a").await?, None);
    Ok(())
}

#[tokio::test]
async fn a_degraded_wave_fails_the_sync_and_pruning_runs_from_the_highest_wave() -> Result<()> {
    let t = Tenant::start().await?;
    let last = annotated(
        wave(config_map("last", "1"), "9"),
        &[("sync-options", "PruneLast=true")],
    );
    let commit = t.push(
        "web",
        &[
            config_map("low", "1"),
            wave(config_map("high", "1"), "5"),
            last,
        ],
    );
    t.app("web", no_retries()).await?;
    t.wait_synced("web", &commit).await?;
    let audit = t.cluster.audit();
    t.push(
        "web",
        &[job("seed", "fail"), wave(config_map("later", "1"), "1")],
    );
    t.wait_operation("web", "Failed", "it is Degraded").await?;
    assert_eq!(writes(&t, &audit), ["patch seed"]);

    let commit = t.push("web", &[deployment("api", "hang")]);
    t.wait_operation("web", "Running", "healthy state of Deployment")
        .await?;
    t.get("ConfigMap", "last").await?;
    t.cluster
        .set_behaviour(&t.namespace, "api", Behaviour::Work);
    t.wait_synced("web", &commit).await?;
    let mut writes = writes(&t, &audit);
    writes[3..5].sort();
    assert_eq!(
        writes,
        [
            "patch seed",
            "patch api",
            "delete high",
            "delete low",
            "delete seed",
            "delete last"
        ]
    );
    Ok(())
}

#[tokio::test]
async fn hooks_alone_all_run_once_and_again_only_when_one_changes() -> Result<()> {
    let mut t = Tenant::start().await?;
    let long = "a-rather-long-prefix-for-the-check-that-follows-each-release-";
    let hooks = |tag: &str| {
        let generated =
            ["smoke-", "smoke-", &format!("{long}a"), &format!("{long}b")].map(|prefix| {
                let mut hook = hook("", "work", "PostSync");
                hook["metadata"]["name"].take();
                hook["metadata"]["generateName"] = json!(prefix);
                hook
            });
        let mut migrate = job("migrate", tag);
        migrate["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-install,pre-upgrade"});
        [&generated[..], &[migrate]].concat()
    };
    let audit = t.cluster.audit();
    let runs = |t: &Tenant| {
        audit
            .writes(t.access.user())
            .iter()
            .filter(|write| write.resource == "jobs" && write.code == 201)
            .count()
    };
    let commit = t.push("web", &hooks("1"));
    t.app("web", no_retries()).await?;
    t.wait_for("web", "/status/history/0/revision", commit)
        .await?;
    assert_eq!(
        (runs(&t), t.cluster.list("Job", &t.namespace).await?.len()),
        (5, 5)
    );

    t.engine.restart().await?;
    t.refresh("web").await?;
    let app = t
        .wait_synced("web", &t.push("other", &[config_map("a", "1")]))
        .await?;
    assert_eq!((runs(&t), app.list("/status/history").len()), (5, 1));

    t.wait_for(
        "web",
        "/status/history/1/revision",
        t.push("web", &hooks("2")),
    )
    .await?;
    assert_eq!(runs(&t), 10);
    Ok(())
}

#[tokio::test]
async fn a_failure_is_reported_through_retries_and_unrelated_commits_until_a_sync_succeeds()
-> Result<()> {
    let t = Tenant::start().await?;
    t.push(
        "web",
        &[hook("migrate", "fail", "PreSync"), config_map("a", "1")],
    );
    t.app(
        "web",
        json!({"syncPolicy": {"retry": {"limit": 2, "backoff": {"duration": "1s", "factor": 1}}}}),
    )
    .await?;
    t.wait_condition("web", "SyncError", "the PreSync hook failed")
        .await?;
    let unrelated = t.push("other", &[config_map("b", "1")]);
    let is_reported = async || {
        let app = t.cluster.get("Application", &t.home, "web").await?;
        ensure!(
            app.text("/status/conditions/0/type") == "SyncError",
            "{}",
            app.0["status"]
        );
        Ok(())
    };
    tokio::select! {
        () = throughout(TIMEOUT * 2, "the failure is reported", is_reported) => {}
        failed_again = t.wait_condition("web", "SyncError", &unrelated) => drop(failed_again?),
    }
    t.cluster
        .set_behaviour(&t.namespace, "migrate", Behaviour::Work);
    let app = t
        .wait_synced("web", &t.push("other", &[config_map("b", "2")]))
        .await?;
    assert!(app.list("/status/conditions").is_empty());
    Ok(())
}

#[tokio::test]
async fn a_hooks_random_values_start_no_sync_and_its_deleted_secret_keeps_its_password()
-> Result<()> {
    let mut t = Tenant::start().await?;
    let secret = json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "db"},
        "stringData": {
            "password": "{{ randAlphaNum 20 }}",
            "users": "{{ keys .Values | join `,` }}",
        },
    });
    let mut stamp = annotated(
        config_map("stamp", "{{ randAlphaNum 8 }}"),
        &[("hook", "PreSync")],
    );
    stamp = annotated(stamp, &[("hook-delete-policy", "HookSucceeded")]);
    t.repo.write(
        "web/Chart.yaml",
        "{apiVersion: v2, name: web, version: 1.0.0}",
    );
    t.repo
        .write("web/values.yaml", "{d: 1, b: 1, e: 1, a: 1, c: 1}");
    let settings = config_map("settings", "{{ .Values.a }}");
    let commit = t.push(
        "web/templates",
        &[annotated(secret, &[("hook", "PreSync")]), stamp, settings],
    );
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    let data = t.get("Secret", "db").await?.0["data"].take();
    // "a,b,c,d,e"
    assert_eq!(data["users"], "YSxiLGMsZCxl");

    t.engine.terminate().await?;
    t.cluster.delete("Secret", &t.namespace, "db").await?;
    let commit = t.push("other", &[config_map("other", "1")]);
    t.engine.restart().await?;
    t.wait_synced("web", &commit).await?;
    assert_eq!(t.refresh("web").await?.list("/status/history").len(), 1);

    t.engine.restart().await?;
    let commit = t
        .repo
        .write("web/values.yaml", "{d: 1, b: 1, e: 1, a: 2, c: 1}")
        .commit("Change a value");
    t.wait_synced("web", &commit).await?;
    assert_eq!(t.get("Secret", "db").await?.0["data"], data);
    Ok(())
}

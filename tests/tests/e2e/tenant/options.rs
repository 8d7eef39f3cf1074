//! Sync options.

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tandem_tests::{
    sandbox::unique,
    tenant::{ACCOUNT, Tenant, annotated, config_map, deployment},
};

use crate::tenant::{
    hooks::{hook, no_retries},
    phase,
};

pub fn with_options(object: Value, options: &str) -> Value {
    annotated(object, &[("sync-options", options)])
}

pub async fn approve(t: &Tenant, app: &str) -> Result<()> {
    let annotations = json!({"argocd.argoproj.io/deletion-approved": Timestamp::now().to_string()});
    t.patch(app, json!({"metadata": {"annotations": annotations}}))
        .await
        .map(drop)
}

#[tokio::test]
async fn pruning_can_be_disabled_or_require_confirmation() -> Result<()> {
    let t = Tenant::start().await?;
    let kept = annotated(
        with_options(config_map("kept", "1"), "Prune=false"),
        &[("compare-options", "IgnoreExtraneous")],
    );
    let asks = with_options(config_map("asks", "1"), "Prune=confirm");
    let commit = t.push(
        "web",
        &[
            config_map("a", "1"),
            kept,
            asks,
            config_map("by-hand", "1"),
            deployment("api", "1"),
        ],
    );
    t.app(
        "web",
        json!({"syncPolicy": {"syncOptions": ["PrunePropagationPolicy=orphan"]}}),
    )
    .await?;
    t.wait_synced("web", &commit).await?;
    let protect =
        json!({"metadata": {"annotations": {"argocd.argoproj.io/sync-options": "Prune=false"}}});
    t.cluster
        .merge("ConfigMap", &t.namespace, "by-hand", protect)
        .await?;

    t.push("web", &[config_map("a", "2")]);
    t.wait_operation(
        "web",
        "Running",
        &format!("approval to delete ConfigMap {}/asks", t.namespace),
    )
    .await?;
    assert_eq!(t.get("ConfigMap", "a").await?.text("/data/key"), "2");
    t.get("Deployment", "api").await?;
    approve(&t, "web").await?;
    t.wait_operation("web", "Succeeded", "").await?;
    t.cluster
        .wait_gone("ConfigMap", &t.namespace, "asks")
        .await?;
    t.cluster
        .wait_gone("Deployment", &t.namespace, "api")
        .await?;
    assert_eq!(t.cluster.list("ReplicaSet", &t.namespace).await?.len(), 1);
    t.wait_for("web", "/status/sync/status", "OutOfSync")
        .await?;
    t.cluster
        .delete("ConfigMap", &t.namespace, "by-hand")
        .await?;
    t.wait_synced("web", &t.repo.head()).await?;
    t.get("ConfigMap", "kept").await.map(drop)
}

#[tokio::test]
async fn an_immutable_field_is_named_and_recreating_needs_consent() -> Result<()> {
    let t = Tenant::start().await?;
    let objects = |label: &str, options: &str, deletion: &str| {
        let mut daemons = deployment(label, "1");
        (daemons["kind"], daemons["metadata"]["name"]) = (json!("DaemonSet"), json!("agent"));
        let spec = json!({
            "storageClassName": label,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        });
        let annotations = json!({
            "tandem.gitops/deletion": deletion,
            "argocd.argoproj.io/ignore-healthcheck": "true",
            "argocd.argoproj.io/sync-wave": "1",
        });
        let claim = json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {"name": "data", "annotations": annotations},
            "spec": spec,
        });
        [with_options(daemons, options), with_options(claim, options)]
    };
    let uids = async || {
        Ok::<_, anyhow::Error>(
            [
                t.get("DaemonSet", "agent").await?,
                t.get("PersistentVolumeClaim", "data").await?,
            ]
            .map(|it| it.uid().to_owned()),
        )
    };
    let commit = t.push("web", &objects("old", "", ""));
    t.app("web", json!({})).await?;
    t.wait_synced("web", &commit).await?;
    let before = uids().await?;

    t.push("web", &objects("new", "", ""));
    let app = t
        .wait_operation("web", "Failed", "spec.selector cannot be changed")
        .await?;
    assert_eq!(
        (
            &app.0["status"]["operationState"]["retryCount"],
            uids().await?
        ),
        (&Value::Null, before.clone())
    );
    t.push("web", &objects("new", "Force=true", ""));
    t.wait_operation("web", "Failed", "PersistentVolumeClaim")
        .await?;
    assert!(uids().await?[0] != before[0] && uids().await?[1] == before[1]);
    let commit = t.push("web", &objects("new", "Force=true", "allowed"));
    t.wait_synced("web", &commit).await?;
    assert_ne!(uids().await?[1], before[1]);
    Ok(())
}

#[tokio::test]
async fn replace_writes_the_whole_object_and_validate_decides_on_unknown_fields() -> Result<()> {
    let t = Tenant::start().await?;
    t.cluster
        .apply_in(
            &t.namespace,
            "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, data: {old: x}}",
        )
        .await?;
    let role = |options: &str| {
        let role = json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "Role",
            "metadata": {"name": "r"},
            "rulez": [],
        });
        with_options(role, options)
    };
    let audit = t.cluster.audit();
    let replaced = with_options(config_map("a", "1"), "Replace=true");
    t.push("web", &[replaced.clone(), role("")]);
    t.app("web", no_retries()).await?;
    t.wait_operation("web", "Failed", "rulez").await?;
    assert_eq!(crate::tenant::writes(&t, &audit), ["update a"]);
    let commit = t.push("web", &[replaced, role("Validate=false")]);
    t.wait_synced("web", &commit).await?;

    for data in [json!({"kept": "1", "dropped": "1"}), json!({"kept": "2"})] {
        let map = json!({
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {"name": "b"},
            "data": data,
            "dota": 1,
        });
        t.wait_synced(
            "web",
            &t.push("web", &[with_options(map, "Validate=false")]),
        )
        .await?;
        assert_eq!(t.get("ConfigMap", "b").await?.0["data"], data);
    }
    t.wait_synced("web", &t.push("web", &[config_map("b", "1")]))
        .await?;
    assert_eq!(
        t.get("ConfigMap", "b").await?.0["data"],
        json!({"key": "1"})
    );
    Ok(())
}

#[tokio::test]
async fn a_namespace_is_created_with_an_opt_in_and_waited_for_without() -> Result<()> {
    let t = Tenant::start().await?;
    let awaited = unique("awaited");
    let created = unique("created");
    let anywhere = json!([{"server": "*", "namespace": "*"}]);
    t.project("team", json!({"destinations": anywhere})).await?;
    let commit = t.push(
        "web",
        &[hook("migrate", "work", "PreSync"), config_map("a", "1")],
    );
    let options = [
        "CreateNamespace=true",
        "ApplyOutOfSyncOnly=true",
        "ServerSideApply=true",
    ];
    t.app(
        "web",
        json!({"destination": {"namespace": awaited}, "syncPolicy": {"syncOptions": options}}),
    )
    .await?;
    t.wait_operation("web", "Running", "ask the platform team for it")
        .await?;
    t.cluster
        .apply(&format!(
            "{{apiVersion: v1, kind: Namespace, metadata: {{name: {awaited}}}}}"
        ))
        .await?;
    t.open(&awaited).await?;
    t.wait_synced("web", &commit).await?;

    t.project(
        "team",
        json!({
            "destinations": anywhere,
            "clusterResourceWhitelist": [{"group": "", "kind": "Namespace"}],
        }),
    )
    .await?;
    t.grant(
        "",
        ACCOUNT,
        json!([{
            "apiGroups": ["", "batch"],
            "resources": ["namespaces", "configmaps", "jobs"],
            "verbs": ["*"],
        }]),
    )
    .await?;
    for (team, action, result) in [
        ("a", "create", "would be created"),
        ("b", "update", "would be updated"),
    ] {
        let metadata = json!({"labels": {"team": team}});
        let mut policy = json!({
            "automated": null,
            "syncOptions": options,
            "managedNamespaceMetadata": metadata,
        });
        let spec = |policy: &Value| {
            json!({
                "source": {"path": "web"},
                "destination": {"namespace": created},
                "syncPolicy": policy,
            })
        };
        t.app("new", spec(&policy)).await?;
        let diff = t
            .cli("app diff new --refresh")
            .output()
            .await
            .exits(1)
            .stdout;
        assert!(
            diff.contains(&format!("Namespace {created} ({action})"))
                && diff.contains(&format!("team: {team}")),
            "{diff}"
        );
        let dry_run = t.sync("new", json!({"dryRun": true})).await?;
        assert!(
            phase(&dry_run) == "Succeeded"
                && dry_run
                    .text("/syncResult/resources/0/message")
                    .starts_with(result),
            "{dry_run:?}"
        );
        let label = async || {
            anyhow::Ok(
                t.cluster
                    .find("Namespace", "", &created)
                    .await?
                    .and_then(|it| it.label("team").map(String::from)),
            )
        };
        assert_ne!(label().await?.as_deref(), Some(team));
        policy["automated"] = json!({});
        t.app("new", spec(&policy)).await?;
        t.cluster
            .wait_for("Namespace", "", &created, "/metadata/labels/team", team)
            .await?;
        t.wait_synced("new", &commit).await?;
    }

    let declared = unique("declared");
    let namespace =
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": declared}});
    let commit = t.push(
        "own",
        &[
            hook("migrate", "work", "PreSync"),
            crate::tenant::hooks::wave(namespace, "5"),
        ],
    );
    t.app("own", json!({"destination": {"namespace": declared}}))
        .await?;
    t.wait_synced("own", &commit).await?;
    Ok(t.cluster.get("Job", &declared, "migrate").await.map(drop)?)
}

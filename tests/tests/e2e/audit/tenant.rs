//! The tenant engine's records.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_tests::{
    sandbox::{Engine, Mock, Program, eventually_eq},
    tenant::{PROJECT, SERVER, Tenant, claim, config_map},
};

use super::{Expected, guard, is_refused, logged, records, time, use_sink, wait_delivered};

const APPLIED: &str = "CommitApplied Engine engine-tenant";
const PROJECTS: &str = "argoproj.io/v1alpha1/namespaces/$NS/appprojects";
const OPERATION_BY: &str = "tenant.tandem.gitops/operation.actor";

#[tokio::test]
async fn every_replica_records_what_people_and_the_engine_do() -> Result<()> {
    let mut t = Tenant::start_with(&["--poll", "1s", "--share"]).await?;
    t.engine.wait_leading().await?;
    let flags = [
        "--namespace",
        &t.home,
        "--poll=1s",
        "--share",
        "--log-format=json",
    ];
    let mut second = Engine::tenant(&t.access, &flags).await?;
    let policy = format!("p, proj:{PROJECT}:ci, applications, *, {PROJECT}/*, allow");
    let roles = json!({"roles": [{"name": "ci", "policies": [policy]}]});
    t.project(PROJECT, roles).await?;
    guard(t.cluster, PROJECTS, &t.home, PROJECT).await?;
    let sink = Mock::start();
    use_sink(t.cluster, &t.home, &sink).await?;
    let engines = &[&t.engine, &second];
    let mut expected = Expected::default();

    let token = t.cli("proj role create-token team ci --id deploy");
    let token = token.succeeds().await;
    let token = token.trim();
    expected
        .next(engines, &["TokenCreated KubernetesUser admin"])
        .await;
    let through_api = |line: &str| {
        let server = second.address().to_string();
        let command = Program::tenant().args(line.split(' '));
        command.args(["--server", &server, "--auth-token", token])
    };
    let by_token = |action: &str| format!("{action} ApiUser proj:team:ci (token deploy)");

    let first = t.push("web", &[config_map("a", "1")]);
    t.app("web", json!({})).await?;
    t.wait_synced("web", &first).await?;
    let edit = json!({"data": {"key": "hand"}});
    let editor = t.cluster.manager("kubectl-edit");
    editor.merge("ConfigMap", &t.namespace, "a", edit).await?;
    let reverted = "DriftReverted FieldManager kubectl-edit ?";
    expected.next(engines, &[APPLIED, reverted]).await;
    let commit = t.push("web", &[config_map("a", "2")]);
    t.wait_synced("web", &commit).await?;
    through_api("app rollback web 0").succeeds().await;
    let rolled_back = expected
        .next(engines, &[APPLIED, &by_token("RolledBack")])
        .await;
    assert_eq!(
        rolled_back[1]["revisions"],
        json!([{"source": t.repo.url(), "revision": first}])
    );

    // `initiatedBy` is only text, even where it repeats a request that was verified.
    t.cli("app sync web").succeeds().await;
    let app = t.wait_for("web", "/operation", Value::Null).await?;
    let operation = &app.0["status"]["operationState"]["operation"];
    let forged = json!({"annotations": {OPERATION_BY: "request=0 admin"}});
    let patch = json!({"metadata": forged, "operation": operation});
    assert!(is_refused(
        &t.cluster.merge("Application", &t.home, "web", patch).await
    ));
    t.patch("web", json!({"operation": operation})).await?;
    let synced = "CommitApplied KubernetesUser admin";
    expected
        .next(engines, &[synced, "CommitReapplied InitiatedBy admin ?"])
        .await;

    let commit = t.push("web", &[config_map("a", "2"), claim("data")]);
    t.wait_for(
        "web",
        "/status/operationState/syncResult/revision",
        &*commit,
    )
    .await?;
    expected.next(engines, &[APPLIED]).await;
    t.push("web", &[config_map("a", "2")]);
    t.wait_held("web", &["PersistentVolumeClaim/data"]).await?;
    through_api("app confirm-deletion web").succeeds().await;
    let held = "DeletionHeld Engine engine-tenant";
    let deleted = expected
        .next(engines, &[held, &by_token("DeletionApproved"), APPLIED])
        .await;
    for record in &deleted {
        assert_eq!(record["objects"][0]["name"], "data", "{record}");
    }

    through_api("app delete web --wait").succeeds().await;
    t.cluster.wait_gone("Application", &t.home, "web").await?;
    t.cli("proj role delete-token team ci deploy")
        .succeeds()
        .await;
    let revoked = "TokenRevoked KubernetesUser admin";
    expected
        .next(engines, &[&by_token("ApplicationDeleted"), revoked])
        .await;

    // The next leader repeats nothing, and notices the token that was deleted in between.
    t.cli("proj role create-token team ci").succeeds().await;
    expected
        .next(engines, &["TokenCreated KubernetesUser admin"])
        .await;
    let tokens = async || {
        t.cluster
            .select("Secret", &t.home, "tandem.gitops/token")
            .await
    };
    eventually_eq("the Secret can be restored by anyone", None, async || {
        let issuer = "tenant.tandem.gitops/token.actor";
        Ok(tokens().await?[0].annotation(issuer).map(String::from))
    })
    .await;
    let secret = tokens().await?.remove(0);
    t.engine.terminate().await?;
    second.terminate().await?;
    t.cluster.delete("Secret", &t.home, secret.name()).await?;
    second.restart().await?;
    expected
        .next(&[&t.engine, &second], &["TokenRevoked Unknown ?"])
        .await;

    let mut all = [logged(&t.engine), logged(&second)].concat();
    all.sort_by_key(time);
    wait_delivered(&sink, 0, &all).await;
    let flags = format!(
        "--tenant-namespace {} --engine tenant --project team",
        t.home
    );
    assert_eq!(records(t.cluster, &flags).await, all);
    assert!(!json!(all).to_string().contains(token));
    Ok(())
}

#[tokio::test]
async fn a_rollout_is_recorded_and_its_template_can_name_no_actor() -> Result<()> {
    let t = Tenant::start().await?;
    guard(t.cluster, PROJECTS, &t.home, PROJECT).await?;
    let engines = &[&t.engine];
    let mut expected = Expected::default();
    t.push("web", &[config_map("a", "1")]);
    let set = |elements: Value, annotations: Value| {
        let spec = json!({
            "generators": [{"list": {"elements": elements}}],
            "strategy": {"type": "RollingSync", "rollingSync": {"steps": [{"matchExpressions": [
                {"key": "step", "operator": "In", "values": ["web"]},
            ]}]}},
            "template": {
                "metadata": {
                    "name": "{{name}}",
                    "labels": {"step": "{{name}}"},
                    "annotations": annotations,
                },
                "spec": {
                    "project": PROJECT,
                    "source": {"repoURL": t.repo.url(), "path": "web"},
                    "destination": {"server": SERVER, "namespace": t.namespace},
                },
            },
        });
        t.argo("ApplicationSet", "set", spec)
    };
    let web = json!([{"name": "web"}]);
    t.cluster.apply_object(&set(web.clone(), json!({}))).await?;
    expected.next(engines, &[APPLIED]).await;

    // The engine writes the Applications, so the policy would admit this.
    let forged = format!("request=0&for=api:ana {}", t.access.user());
    let annotations = json!({OPERATION_BY: forged, "seen": "yes"});
    t.cluster.apply_object(&set(web, annotations)).await?;
    let app = t
        .wait_for("web", "/metadata/annotations/seen", "yes")
        .await?;
    assert_eq!(app.annotation(OPERATION_BY), None);

    for (command, action) in [("pause", "Paused"), ("resume", "Resumed")] {
        t.cli(&format!("appset {command} set")).succeeds().await;
        let summary = format!("{action} KubernetesUser admin");
        expected.next(engines, &[&summary]).await;
    }

    t.cluster.apply_object(&set(json!([]), json!({}))).await?;
    let held = expected
        .next(engines, &["DeletionHeld Engine engine-tenant"])
        .await;
    let id = held[0]["approval"].as_str().unwrap_or_default();
    t.cluster
        .wait_for("ApplicationSet", &t.home, "set", "/status/deletion/id", id)
        .await?;
    t.cli(&format!("appset approve set {id}")).succeeds().await;
    let approved = expected
        .next(engines, &["DeletionApproved KubernetesUser admin"])
        .await;
    assert_eq!(approved[0]["objects"][0]["name"], "web");
    Ok(())
}

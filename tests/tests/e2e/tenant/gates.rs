//! What a wave or a hook waits for: a kind, a first status, an analysis, a workload's Pods.

use anyhow::Result;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::{Behaviour, eventually_eq},
    tenant::{ACCOUNT, Tenant, annotated, config_map, deployment},
};

use crate::tenant::hooks::{no_retries, wave};

async fn define(t: &Tenant, group: &str, kind: &str, subresources: Value) -> Result<()> {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true},
    });
    let version = json!({
        "name": "v1alpha1",
        "served": true,
        "storage": true,
        "schema": schema,
        "subresources": subresources,
    });
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [version],
        },
    });
    t.cluster.apply_object(&Object(crd)).await?;
    Ok(())
}

fn custom(group: &str, kind: &str, name: &str) -> Value {
    json!({
        "apiVersion": format!("{group}/v1alpha1"),
        "kind": kind,
        "metadata": {"name": name},
        "spec": {},
    })
}

fn created(object: &Object) -> Result<i64> {
    Ok(object
        .text("/metadata/creationTimestamp")
        .parse::<Timestamp>()?
        .as_second())
}

#[tokio::test]
async fn a_wave_waits_for_a_late_kind_and_then_for_a_first_status_but_not_for_ever() -> Result<()> {
    // With no poll, only the engine's own timer can end the wait.
    let t = Tenant::start_with(&[]).await?;
    let group = format!("{}.example.com", t.namespace);
    t.grant(
        &t.namespace,
        ACCOUNT,
        json!([{"apiGroups": [group], "resources": ["*"], "verbs": ["*"]}]),
    )
    .await?;
    let pool = |name| {
        annotated(
            custom(&group, "Pool", name),
            &[("sync-options", "SkipDryRunOnMissingResource=true")],
        )
    };
    t.push(
        "web",
        &[
            config_map("operator", "1"),
            pool("tended"),
            wave(config_map("user", "1"), "1"),
        ],
    );
    let commit = t.push(
        "idle",
        &[pool("ignored"), wave(config_map("patient", "1"), "1")],
    );
    for name in ["web", "idle"] {
        t.app(name, no_retries()).await?;
    }
    t.wait_operation("web", "Running", "no kind Pool").await?;
    t.get("ConfigMap", "operator").await?;

    define(&t, &group, "Pool", json!({"status": {}})).await?;
    t.wait_operation(
        "web",
        "Running",
        "Waiting for its controller to report a status",
    )
    .await?;
    assert_eq!(t.find("ConfigMap", "user").await?, None);
    let kind = format!("{group}/v1alpha1/Pool");
    t.cluster
        .merge(
            &kind,
            &t.namespace,
            "tended/status",
            json!({"status": {"size": 1}}),
        )
        .await?;
    t.wait_synced("web", &commit).await?;
    assert!(
        created(&t.get("ConfigMap", "user").await?)?
            < created(&t.get(&kind, "tended").await?)? + 30
    );

    t.wait_synced("idle", &commit).await?;
    assert!(
        created(&t.get("ConfigMap", "patient").await?)?
            >= created(&t.get(&kind, "ignored").await?)? + 30
    );
    Ok(())
}

#[tokio::test]
async fn each_sync_is_gated_by_an_analysis_of_its_own() -> Result<()> {
    let t = Tenant::start().await?;
    define(&t, "argoproj.io", "AnalysisRun", json!({})).await?;
    let annotations = [("hook", "PreSync"), ("hook-delete-policy", "HookSucceeded")];
    let analysis = annotated(custom("argoproj.io", "AnalysisRun", "check"), &annotations);
    t.app("web", no_retries()).await?;
    for (result, phase) in [
        ("Inconclusive", "Failed"),
        ("Error", "Failed"),
        ("Successful", "Succeeded"),
    ] {
        let commit = t.push("web", &[analysis.clone(), config_map("a", result)]);
        t.wait_for("web", "/status/operationState/syncResult/revision", commit)
            .await?;
        t.wait_operation("web", "Running", "completion of hook AnalysisRun")
            .await?;
        assert!(t.get("AnalysisRun", "check").await?.0["status"].is_null());
        assert_eq!(t.find("ConfigMap", "a").await?, None);
        t.cluster
            .merge(
                "AnalysisRun",
                &t.namespace,
                "check",
                json!({"status": {"phase": result}}),
            )
            .await?;
        t.wait_operation("web", phase, "").await?;
    }
    t.get("ConfigMap", "a").await.map(drop)
}

#[tokio::test]
async fn unhealthy_workloads_give_their_pods_reasons_from_one_watch() -> Result<()> {
    let mut t = Tenant::start().await?;
    t.stage("api", &[deployment("api", "missing")]);
    t.stage("blind", &[deployment("blind", "fail")]);
    let commit = t.push(
        "web",
        &[deployment("web", "fail"), wave(config_map("a", "1"), "1")],
    );
    let rules = json!([{"apiGroups": ["apps"], "resources": ["deployments"], "verbs": ["*"]}]);
    t.grant(&t.namespace, "blind", rules).await?;
    let account = json!({
        "server": "*",
        "namespace": "*",
        "defaultServiceAccount": format!("{}:blind", t.home),
    });
    t.project("blind", json!({"destinationServiceAccounts": [account]}))
        .await?;
    let rule = json!({
        "apiGroups": [""],
        "resources": ["serviceaccounts"],
        "resourceNames": ["blind"],
        "verbs": ["impersonate"],
    });
    t.grant(&t.home, "engine-tenant", json!([rule])).await?;

    let audit = t.cluster.audit();
    t.app("blind", json!({"project": "blind"})).await?;
    t.app("api", json!({})).await?;
    t.app("web", json!({})).await?;
    t.wait_operation("web", "Running", "A Pod fails with CrashLoopBackOff")
        .await?;
    let says =
        |text: &'static str| move |app: &Object| app.text("/status/health/message").contains(text);
    let api = t
        .wait(
            "api",
            says("ImagePullBackOff: container app cannot pull app:missing"),
        )
        .await?;
    let lists = || {
        let requests = audit.work(t.access.user()).into_iter();
        let mut codes: Vec<_> = requests
            .filter(|it| it.resource == "pods")
            .map(|it| it.code)
            .collect();
        codes.sort_unstable();
        codes
    };
    eventually_eq(
        "each account has asked for Pods once",
        vec![200, 403],
        async || Ok(lists()),
    )
    .await;
    t.wait("blind", says("Waiting for pods")).await?;

    t.engine.restart().await?;
    t.cluster
        .set_behaviour(&t.namespace, "web", Behaviour::Work);
    t.wait_synced("web", &commit).await?;
    assert_eq!(
        t.cluster
            .get("Application", &t.home, "api")
            .await?
            .resource_version(),
        api.resource_version()
    );
    Ok(())
}

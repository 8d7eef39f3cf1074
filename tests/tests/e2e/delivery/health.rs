//! Lua health checks, in the controller and in `engine-tenant health`.

use std::fs;

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    sandbox::{Program, scratch},
    tenant::{Tenant, annotated, config_map},
};

use crate::delivery::{NO_POLLING, configure, wait_value};

const KEY: &str = "resource.customizations.health.ConfigMap";
const AWAIT_OPEN: &str = r#"
if obj.data.key == "gate" and not (obj.metadata.labels or {}).open then
  return {status = "Progressing", message = obj.metadata.name .. " is shut"}
end
return {status = "Healthy"}"#;

#[tokio::test]
async fn a_lua_check_holds_a_wave_and_is_replaced_without_a_restart() -> Result<()> {
    let tenant = Tenant::start_with(&NO_POLLING).await?;
    configure(&tenant, "argocd-cm", json!({KEY: AWAIT_OPEN})).await?;
    let commit = tenant.push(
        "web",
        &[
            config_map("first", "gate"),
            annotated(config_map("second", "1"), &[("sync-wave", "1")]),
        ],
    );
    tenant
        .app(
            "web",
            json!({"syncPolicy": {"automated": {"selfHeal": false}}}),
        )
        .await?;
    tenant
        .wait_operation("web", "Running", "first is shut")
        .await?;
    assert_eq!(tenant.find("ConfigMap", "second").await?, None);
    tenant
        .cluster
        .merge(
            "ConfigMap",
            &tenant.namespace,
            "first",
            json!({"metadata": {"labels": {"open": "yes"}}}),
        )
        .await?;
    wait_value(&tenant, "second", "1").await?;
    tenant
        .wait_for("web", "/status/history/0/revision", commit)
        .await?;

    configure(&tenant, "argocd-cm", json!({KEY: "while true do end"})).await?;
    let app = tenant
        .wait_for("web", "/status/health/status", "Unknown")
        .await?;
    assert!(
        app.text("/status/resources/0/health/message")
            .contains("ran for more than"),
        "{}",
        app.0
    );

    tenant
        .cluster
        .delete("ConfigMap", &tenant.home, "argocd-cm")
        .await?;
    tenant
        .wait_for("web", "/status/health/status", "Healthy")
        .await?;
    Ok(())
}

#[tokio::test]
async fn the_command_prints_the_status_then_the_message() -> Result<()> {
    let health = |input: String| Program::tenant().args(["health", "-"]).stdin(input);
    let claim =
        "\u{feff}apiVersion: v1\r\nkind: PersistentVolumeClaim\r\nstatus: {phase: Pending}\r\n";
    assert_eq!(
        health(claim.into()).succeeds().await,
        "Progressing\nWaiting for a volume\n"
    );
    let gate = config_map("a\u{1b}[2J", "gate");
    assert!(
        health(gate.to_string())
            .succeeds()
            .await
            .starts_with("None\n")
    );

    let folder = scratch("health");
    let config = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "argocd-cm"},
        "data": {KEY: AWAIT_OPEN},
    });
    fs::write(folder.path().join("cm.json"), config.to_string())?;
    let checked = health(json!({"kind": "List", "items": [gate]}).to_string())
        .arg("--config")
        .arg(folder.path().join("cm.json"));
    assert_eq!(
        checked.succeeds().await,
        "Progressing\na\\u{1b}[2J is shut\n"
    );
    assert_eq!(
        checked.args(["-o", "json"]).output().await.exits(0).json()["status"],
        "Progressing"
    );
    Ok(())
}

#[tokio::test]
async fn the_command_refuses_anything_but_one_object() {
    for (input, cause) in [
        ("", "holds no object"),
        ("- a", "holds no object"),
        ("kind: A\n---\nkind: B", "only one is expected"),
        ("kind: List\nitems: []", "lists 0 objects"),
    ] {
        let output = Program::tenant()
            .args(["health", "-"])
            .stdin(input)
            .output()
            .await
            .exits(2);
        assert!(output.stderr.contains(cause), "{output}");
    }
    let output = Program::tenant()
        .args(["health", "absent.yaml"])
        .output()
        .await
        .exits(2);
    assert!(
        output.stderr.contains("cannot read absent.yaml"),
        "{output}"
    );
}

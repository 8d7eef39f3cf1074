//! Notifications, sent to mocks of Slack and of a webhook's receiver.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_tests::{
    sandbox::{Mock, Reply, eventually_eq},
    tenant::{PROJECT, Tenant, annotated, config_map, deployment, job},
};

use crate::delivery::{apply_secret, configure};

const CONFIG: &str = "argocd-notifications-cm";

async fn subscribe(
    tenant: &Tenant,
    kind: &str,
    name: &str,
    to: &str,
    recipients: &str,
) -> Result<()> {
    let annotations = json!({format!("notifications.argoproj.io/subscribe.{to}"): recipients});
    let patch = json!({"metadata": {"annotations": annotations}});
    Ok(tenant
        .cluster
        .merge(kind, &tenant.home, name, patch)
        .await
        .map(drop)?)
}

async fn slack(tenant: &Tenant, answer: Value) -> Result<Mock> {
    let slack = Mock::start();
    slack.answer(move |_| Reply::json(&answer));
    apply_secret(
        tenant,
        "argocd-notifications-secret",
        "",
        json!({"slack-token": "marker-token\n"}),
    )
    .await?;
    configure(
        tenant,
        CONFIG,
        json!({"service.slack": format!("token: $slack-token\napiURL: {}", slack.url("/api/"))}),
    )
    .await?;
    Ok(slack)
}

#[tokio::test]
async fn a_failed_sync_is_sent_to_the_annotated_channel_once_even_across_a_restart() -> Result<()> {
    let mut tenant = Tenant::start().await?;
    let slack = slack(&tenant, json!({"ok": true})).await?;
    let failing = [
        config_map("web", "1"),
        annotated(job("migrate", "fail"), &[("hook", "PreSync")]),
    ];
    let first = tenant.push("web", &failing);
    tenant
        .app(
            "web",
            json!({
                "syncPolicy": {"retry": {"limit": 1, "backoff": {"duration": "1s", "factor": 1}}},
            }),
        )
        .await?;
    subscribe(
        &tenant,
        "Application",
        "web",
        "on-sync-failed.slack",
        "alerts",
    )
    .await?;

    let request = slack.wait(1).await?.remove(0);
    assert_eq!(
        (&*request.path, request.header("authorization")),
        ("/api/chat.postMessage", "Bearer marker-token")
    );
    assert_eq!(request.json()["channel"], "alerts");
    let text = request.json()["text"]
        .as_str()
        .unwrap_or_default()
        .to_owned();
    assert!(
        text.starts_with(&format!("Application web failed to sync ({})", &first[..7]))
            && text.contains("migrate"),
        "{text}"
    );

    tenant.engine.restart().await?;
    tenant.refresh("web").await?;
    // Messages keep their order, so a repeat of the first would come before this one.
    let second = tenant
        .repo
        .write("web/more.yaml", config_map("more", "1").to_string())
        .commit("Try again");
    let received = slack.wait(2).await?;
    assert!(
        received.len() == 2 && received[1].body.contains(&second[..7]),
        "{received:?}"
    );
    assert!(!tenant.engine.log().contains("marker-token"));
    Ok(())
}

#[tokio::test]
async fn a_projects_subscribers_are_notified_of_success_deployment_and_degradation_in_order()
-> Result<()> {
    let tenant = Tenant::start().await?;
    let receiver = Mock::start();
    let service = json!({
        "url": receiver.url("/hook"),
        "basicAuth": {"username": "reader", "password": "$login"},
    });
    apply_secret(
        &tenant,
        "argocd-notifications-secret",
        "",
        json!({"login": "sesame"}),
    )
    .await?;
    let triggers = "[on-sync-succeeded, on-deployed, on-health-degraded]";
    configure(
        &tenant,
        CONFIG,
        json!({"service.webhook.ci": service.to_string(), "defaultTriggers": triggers}),
    )
    .await?;
    subscribe(&tenant, "AppProject", PROJECT, "ci", "").await?;
    let good = tenant.push("web", &[deployment("web", "1")]);
    tenant.app("web", json!({})).await?;
    receiver.wait(2).await?;
    let bad = tenant.push("web", &[deployment("web", "1"), job("report", "fail")]);

    let received = receiver.wait(4).await?;
    let events: Vec<_> = received
        .iter()
        .map(|request| json!([request.json()["trigger"], request.json()["revisions"][0]]))
        .collect();
    let expected = [
        ("on-sync-succeeded", &good),
        ("on-deployed", &good),
        ("on-sync-succeeded", &bad),
        ("on-health-degraded", &bad),
    ];
    assert_eq!(json!(events), json!(expected));
    let last = received[3].json();
    assert_eq!(
        received[3].header("authorization"),
        "Basic cmVhZGVyOnNlc2FtZQ=="
    );
    assert_eq!(
        [&last["application"], &last["project"], &last["health"]],
        ["web", PROJECT, "Degraded"]
    );
    assert!(
        last["message"]
            .as_str()
            .is_some_and(|message| message.contains("report")),
        "{last}"
    );
    Ok(())
}

#[tokio::test]
async fn a_subscription_that_cannot_be_served_is_reported_and_stops_no_sync() -> Result<()> {
    let tenant = Tenant::start().await?;
    subscribe(
        &tenant,
        "AppProject",
        PROJECT,
        "on-deployed.slack",
        "nowhere",
    )
    .await?;
    let commit = tenant.push("web", &[config_map("web", "1")]);
    tenant.app("web", json!({})).await?;
    tenant.wait_synced("web", &commit).await?;
    tenant
        .wait_condition("web", "SettingWarning", "there is no service slack")
        .await?;

    let _slack = slack(&tenant, json!({"ok": false, "error": "channel_not_found"})).await?;
    tenant
        .wait_for("web", "/status/conditions", Value::Null)
        .await?;
    tenant.engine.wait_log("channel_not_found").await?;
    let failures = async || {
        tenant
            .engine
            .metric("tandem_notifications_total", &[r#"result="failed""#])
            .await
    };
    eventually_eq("the refusal is counted", 1.0, failures).await;
    Ok(())
}

//! Each kind of credential in a cluster Secret, against a real API server.

use std::{fs, os::unix::fs::PermissionsExt, path::Path};

use anyhow::{Result, ensure};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use tandem_tests::{
    git::Proxy,
    sandbox::{Engine, Mock, Program, Reply, eventually, scratch},
    tenant::{PROJECT, config_map},
};

use crate::fleet::{
    fixture::Fleet,
    spoke::{self, config, everywhere, on, prepare, register},
};

/// Commits a change, and waits until the Application `web` has put it on the spoke.
async fn deploys(t: &Fleet, value: &str) -> Result<()> {
    t.push("web", &[config_map("web", value)]);
    t.wait_delivered("web").await?;
    ensure!(
        spoke::shared()
            .await?
            .get("ConfigMap", &t.namespace, "web")
            .await?
            .text("/data/key")
            == value
    );
    Ok(())
}

#[tokio::test]
async fn a_secret_is_followed_from_a_wrong_token_to_a_certificate_and_to_another_project()
-> Result<()> {
    const WRONG: &str = "an-outdated-token";
    let t = Fleet::start().await?;
    let spoke = &*spoke::shared().await?;
    let access = prepare(&t, spoke).await?;
    t.push("web", &[config_map("web", "0")]);
    t.app("web", on("edge")).await?;
    t.wait_condition("web", "InvalidSpecError", "cluster \"edge\" not found")
        .await?;
    let with = async |credentials| {
        register(
            &t,
            "edge",
            access.server(),
            config(&access, credentials),
            json!({}),
        )
        .await
    };
    with(json!({"bearerTokn": WRONG})).await?;
    t.wait_condition("web", "ComparisonError", "config.bearerTokn is unknown")
        .await?;
    with(json!({"bearerToken": WRONG})).await?;
    let app = t
        .wait_condition("web", "ComparisonError", "Unauthorized")
        .await?;
    let listed = t.cli("cluster list").succeeds().await;
    assert!(
        listed.contains("Failed")
            && ![listed, app.0.to_string(), t.engine.log()]
                .concat()
                .contains(WRONG)
    );

    let [certificate, key] = spoke
        .client_certificate(&t.home)?
        .map(|pem| BASE64_STANDARD.encode(pem));
    with(json!({"tlsClientConfig": {"certData": certificate, "keyData": key}})).await?;
    deploys(&t, "1").await?;

    let mut strict = everywhere(&t);
    strict["permitOnlyProjectScopedClusters"] = true.into();
    t.project(PROJECT, strict).await?;
    t.wait_condition(
        "web",
        "InvalidSpecError",
        "sets permitOnlyProjectScopedClusters",
    )
    .await?;
    let keep_for = async |project| {
        t.cluster
            .merge(
                "Secret",
                &t.home,
                "edge",
                json!({"stringData": {"project": project}}),
            )
            .await
    };
    keep_for("bank").await?;
    t.wait_condition("web", "InvalidSpecError", "kept for another project")
        .await?;
    keep_for(PROJECT).await?;
    deploys(&t, "2").await
}

#[tokio::test]
async fn a_cluster_is_reached_through_its_proxy_and_a_password_is_sent() -> Result<()> {
    let t = Fleet::start().await?;
    let proxy = Proxy::start();
    let spoke = &*spoke::shared().await?;
    let access = prepare(&t, spoke).await?;
    let credentials = json!({"bearerToken": access.token(), "proxyUrl": proxy.url()});
    register(
        &t,
        "edge",
        access.server(),
        config(&access, credentials),
        json!({}),
    )
    .await?;
    t.app("web", on("edge")).await?;
    deploys(&t, "1").await?;
    assert!(proxy.requests()[0].starts_with(&access.server().replace("https://", "CONNECT ")));

    // No API server takes a password any more; only a gateway in front of one does.
    let gateway = Mock::start();
    gateway.answer(|_| Reply::status(401));
    register(
        &t,
        "edge",
        &gateway.url(""),
        json!({"username": "reader", "password": "sesame"}),
        json!({}),
    )
    .await?;
    assert_eq!(
        gateway.wait(1).await?[0].header("authorization"),
        "Basic cmVhZGVyOnNlc2FtZQ=="
    );
    Ok(())
}

/// Has the plugin in `folder` answer with a token that expires at once, so that the engine keeps
/// asking.
fn issue(folder: &Path, token: &str) -> Result<()> {
    let status = json!({
        "token": token,
        "expirationTimestamp": Timestamp::now() + SignedDuration::from_secs(2),
    });
    fs::write(
        folder.join("next"),
        json!({"kind": "ExecCredential", "status": status}).to_string(),
    )?;
    Ok(fs::rename(folder.join("next"), folder.join("answer"))?)
}

#[tokio::test]
async fn a_plugins_short_lived_tokens_are_renewed_and_aws_settings_run_the_aws_program()
-> Result<()> {
    let mut t = Fleet::start().await?;
    let spoke = &*spoke::shared().await?;
    let folder = scratch("plugin");
    let plugin = folder.path().join("aws");
    let folder = folder.path();
    let script = "#!/bin/sh\ncd \"${0%/*}\" && echo \"$ROLE $*\" >> calls && echo \
        \"$KUBERNETES_EXEC_INFO\" >> told && exec /bin/cat answer\n";
    fs::write(&plugin, script)?;
    fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755))?;
    t.engine.terminate().await?;
    let run =
        Program::tenant()
            .access(&t.access)
            .args(["run", "--poll=1s", "--namespace", &t.home]);
    t.engine = Engine::start(run.env("PATH", folder)).await?;
    let first = prepare(&t, spoke).await?;
    let with = async |credentials: Value| {
        register(
            &t,
            "edge",
            first.server(),
            config(&first, credentials),
            json!({}),
        )
        .await
    };
    let calls = || fs::read_to_string(folder.join("calls"));

    let exec = json!({
        "command": plugin,
        "args": ["login"],
        "env": {"ROLE": "hub"},
        "provideClusterInfo": true,
    });
    with(json!({"execProviderConfig": exec})).await?;
    t.push("web", &[config_map("web", "0")]);
    t.app("web", on("edge")).await?;
    t.wait_condition("web", "ComparisonError", "ended with exit status: 1")
        .await?;
    issue(folder, first.token())?;
    deploys(&t, "1").await?;
    assert!(calls()?.starts_with("hub login\n"));
    assert!(
        fs::read_to_string(folder.join("told"))?
            .contains(&format!(r#""server":"{}""#, first.server()))
    );

    // The account is recreated, which invalidates its earlier tokens.
    spoke.delete("ServiceAccount", &t.home, "hub").await?;
    let second = spoke.service_account(&t.home, "hub").await?;
    issue(folder, second.token())?;
    let refused = async || {
        first
            .client()
            .get("Namespace", "", "default")
            .await
            .is_err_and(|error| error.code == 401)
    };
    eventually("the first token is refused", async || {
        ensure!(refused().await);
        Ok(())
    })
    .await;
    deploys(&t, "2").await?;

    with(json!({"awsAuthConfig": {"clusterName": "edge", "roleARN": "arn:aws:iam::1:role/hub"}}))
        .await?;
    let call = "eks get-token --output=json --cluster-name=edge --role-arn=arn:aws:iam::1:role/hub";
    eventually("aws is run", async || {
        ensure!(calls()?.contains(call));
        Ok(())
    })
    .await;
    deploys(&t, "3").await?;
    assert!(!t.engine.log().contains(first.token()) && !t.engine.log().contains(second.token()));
    Ok(())
}

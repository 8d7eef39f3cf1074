//! Which tokens are valid, for how long, and on which replica.

use std::{collections::HashMap, fs};

use anyhow::{Result, ensure};
use serde_json::json;
use tandem_tests::{
    sandbox::{Engine, Program, eventually, eventually_eq, scratch},
    tenant::{PROJECT, config_map},
};

use crate::api::{
    console::{CookieJar, cookies},
    fixture::{Team, call, holds, manual, roles},
    issuer::Issuer,
    sessions::command_line_token,
};

async fn ends(team: &Team, token: &str) {
    eventually_eq("the token is refused", 401, async || {
        Ok(team.call(token, "/applications").await?.status)
    })
    .await;
}

#[tokio::test]
async fn a_token_ends_when_it_expires_is_revoked_or_loses_its_role_or_project() -> Result<()> {
    let team = Team::start().await?;
    let project = team.cluster.get("AppProject", &team.home, PROJECT).await?;
    let printed = team
        .admin("proj role create-token team deployer --id ci")
        .output()
        .await
        .exits(0);
    assert!(
        printed.stderr.is_empty() && printed.stdout.split_whitespace().count() == 1,
        "{printed}"
    );
    let named = printed.stdout.trim();
    let brief = team.token_for("team deployer -e 1s").await;
    let viewer = team.token("viewer").await;
    let owner = team.token("owner").await;
    team.call(named, "/session/userinfo")
        .await?
        .is(200, "proj:team:deployer");
    holds(
        &team
            .admin("proj role create-token team deployer --id ci")
            .output()
            .await
            .exits(2)
            .stderr,
        &["already"],
    );
    holds(
        &team
            .admin("proj role create-token team nobody")
            .output()
            .await
            .exits(2)
            .stderr,
        &["not found"],
    );
    let shown = team.admin("proj role get team deployer").succeeds().await;
    holds(
        &shown,
        &[
            "p, proj:team:deployer, projects, get, team, allow",
            "g, team-deployer, proj:team:deployer",
            " ci 20",
        ],
    );
    assert_eq!(
        team.cluster.get("AppProject", &team.home, PROJECT).await?,
        project,
        "the project was written to"
    );

    ends(&team, &brief).await;
    team.admin("proj role delete-token team deployer ci")
        .succeeds()
        .await;
    ends(&team, named).await;
    let mut fewer = roles(PROJECT);
    fewer["roles"]
        .as_array_mut()
        .unwrap()
        .retain(|role| role["name"] != "viewer");
    team.project(PROJECT, fewer).await?;
    ends(&team, &viewer).await;
    team.call(&owner, "/applications").await?.is(200, "items");
    team.cluster
        .delete("AppProject", &team.home, PROJECT)
        .await?;
    team.project(PROJECT, roles(PROJECT)).await?;
    let new = team.token("owner").await;
    eventually_eq("the new token is accepted", 200, async || {
        Ok(team.call(&new, "/applications").await?.status)
    })
    .await;
    team.call(&owner, "/applications").await?.is(401, "TDM5701");
    assert!(
        !team
            .engine
            .log()
            .contains(owner.rsplit('.').next().unwrap())
    );
    Ok(())
}

#[tokio::test]
async fn an_id_token_is_valid_only_if_its_signature_issuer_audience_and_time_are_right()
-> Result<()> {
    let team = Team::start().await?;
    let issuer = Issuer::trusted_by(&team).await?;
    let with = |patch| issuer.sign("ES256", &issuer.claims(patch));
    let good = with(json!({}));
    let admin = issuer.person("admins");
    team.call(&good, "/session/userinfo")
        .await?
        .is(200, "ada@example.com");
    let unsigned = issuer.sign("none", &issuer.claims(json!({})));
    for (token, reason) in [
        (
            with(json!({"iss": "https://id.example.com"})),
            "another issuer",
        ),
        (with(json!({"aud": ["grafana"]})), "another client"),
        (with(json!({"exp": 1})), "expired"),
        (with(json!({"exp": null})), "expired"),
        (with(json!({"nbf": 9_999_999_999_u64})), "not valid yet"),
        (
            Issuer::start().sign("ES256", &issuer.claims(json!({}))),
            "unknown",
        ),
        (issuer.sign("HS256", &issuer.claims(json!({}))), "unknown"),
        (
            format!("{}.", unsigned.rsplit_once('.').unwrap().0),
            "unknown",
        ),
        (
            format!(
                "{}.{}",
                admin.rsplit_once('.').unwrap().0,
                good.rsplit_once('.').unwrap().1
            ),
            "unknown",
        ),
    ] {
        team.call(&token, "/session/userinfo")
            .await?
            .is(401, reason);
    }
    Ok(())
}

#[tokio::test]
async fn a_standby_serves_the_api_and_can_do_so_over_tls() -> Result<()> {
    let team = Team::start().await?;
    team.engine.wait_leading().await?;
    let folder = scratch("tls");
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()])?;
    let [certificate, key] =
        ["tls.crt", "tls.key"].map(|name| folder.path().join(name).display().to_string());
    fs::write(&certificate, identity.cert.pem())?;
    fs::write(&key, identity.signing_key.serialize_pem())?;
    let flags = [
        "--namespace",
        &team.home,
        "--tls-cert",
        &certificate,
        "--tls-key",
        &key,
    ];
    let standby = Engine::tenant(&team.access, &flags).await?;
    team.push("web", &[config_map("settings", "one")]);
    team.app("web", manual()).await?;
    let token = team.token("deployer").await;
    let server = format!("https://{}", standby.address());
    let run = |line: &str| {
        Program::tenant()
            .args(line.split(' '))
            .env("ARGOCD_SERVER", &server)
            .env("ARGOCD_AUTH_TOKEN", &token)
    };
    run("app list").output().await.exits(2);
    assert!(
        call(&standby, &token, "/applications").await.is_err(),
        "it answers without TLS"
    );
    holds(
        &run("app diff web --insecure")
            .output()
            .await
            .exits(1)
            .stdout,
        &["+ key: one"],
    );
    holds(
        &run("app sync web --server-crt")
            .arg(&certificate)
            .succeeds()
            .await,
        &["Phase: Succeeded"],
    );
    standby.wait_log("proj:team:deployer (token").await?;
    assert!(!standby.log().contains("leading"));
    Ok(())
}

#[tokio::test]
async fn a_terminating_project_issues_no_token_and_its_tokens_end_with_its_last_app() -> Result<()>
{
    let team = Team::start().await?;
    team.push("web", &[config_map("settings", "one")]);
    team.app("web", manual()).await?;
    let token = team.token("owner").await;
    let held = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    team.cluster
        .merge("AppProject", &team.home, PROJECT, held)
        .await?;
    team.cluster
        .delete("AppProject", &team.home, PROJECT)
        .await?;
    holds(
        &team
            .admin("proj role create-token team owner")
            .output()
            .await
            .exits(2)
            .stderr,
        &["is being deleted"],
    );
    team.call(&token, "DELETE /applications/web?cascade=false")
        .await?
        .is(200, "");
    ends(&team, &token).await;
    team.cluster
        .merge(
            "AppProject",
            &team.home,
            PROJECT,
            json!({"metadata": {"finalizers": null}}),
        )
        .await?;
    Ok(())
}

#[tokio::test]
async fn groups_come_from_user_info_or_graph_and_a_workload_identity_replaces_the_client_secret()
-> Result<()> {
    let team = Team::start().await?;
    let issuer = Issuer::start();
    let folder = scratch("identity");
    fs::write(folder.path().join("token"), "federated\n")?;
    let run = Program::tenant()
        .access(&team.access)
        .args(["run", "--namespace", &team.home]);
    let engine =
        &Engine::start(run.env("AZURE_FEDERATED_TOKEN_FILE", folder.path().join("token"))).await?;
    let graph = issuer.server.url("/graph");
    let azure = json!({
        "useWorkloadIdentity": true,
        "enableUserGroupOverageClaim": true,
        "graphApiEndpoint": graph,
    });
    for (mut settings, hint, group) in [
        (
            json!({"enableUserInfoGroups": true, "userInfoPath": "/me"}),
            "a.example.com",
            "team-viewer",
        ),
        (json!({"azure": azure}), "b.example.com", "team-deployer"),
    ] {
        settings["domainHint"] = hint.into();
        issuer.configure(&team, settings).await?;
        let begun = eventually("the settings take effect", async || {
            let answer = CookieJar::default()
                .send(engine, "/auth/login", &[])
                .await?;
            ensure!(
                answer
                    .header("location")
                    .ends_with(&format!("domain_hint={hint}")),
                "{answer:?}"
            );
            Ok(answer)
        });
        let begun = begun.await;
        let sent: HashMap<_, _> = url::Url::parse(begun.header("location"))?
            .query_pairs()
            .into_owned()
            .collect();
        let claims = json!({
            "nonce": sent["nonce"],
            "groups": ["stale"],
            "_claim_names": {"groups": "src1"},
        });
        let id_token = issuer.sign("ES256", &issuer.claims(claims));
        let back = format!("/auth/callback?state={}&code={id_token}", sent["state"]);
        let done = CookieJar::with(cookies(&begun))
            .send(engine, &back, &[])
            .await?
            .is(303, "");
        let token = command_line_token(engine, &cookies(&done)).await?;
        assert_eq!(
            call(engine, &token, "/session/userinfo")
                .await?
                .json()
                .list("/groups"),
            [group]
        );
        call(engine, &id_token, "/session/userinfo")
            .await?
            .is(401, "does not tell your groups");
    }
    let token_requests = issuer
        .server
        .received()
        .into_iter()
        .filter(|request| request.path == "/token");
    assert_eq!(
        Vec::from_iter(token_requests.map(|it| it.body.ends_with("&client_assertion=federated"))),
        [false, true]
    );
    Ok(())
}

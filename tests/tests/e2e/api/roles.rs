//! Roles as people write them, and as a Tenant yields them.

use std::fs;

use anyhow::Result;
use serde_json::json;
use tandem_tests::{
    sandbox::{Program, eventually_eq, scratch},
    tenant::config_map,
};

use crate::api::{
    console::CookieJar,
    fixture::{Team, holds, manual},
    issuer::Issuer,
};

#[tokio::test]
async fn a_deployer_gets_and_syncs_but_neither_creates_nor_deletes_nor_sees_another_project()
-> Result<()> {
    let team = Team::start().await?;
    let policies = [
        "p, proj:bookstore:deployer, applications, get, bookstore/*, allow",
        "p, proj:bookstore:deployer, applications, sync, bookstore/*, allow",
    ];
    team.project(
        "bookstore",
        json!({"roles": [{"name": "deployer", "policies": policies}]}),
    )
    .await?;
    team.push("web", &[config_map("settings", "one")]);
    team.app("web", json!({"project": "bookstore", "syncPolicy": null}))
        .await?;
    team.app("theirs", manual()).await?;
    let token = team.token_for("bookstore deployer").await;
    let run = |line| team.with(&token, line);
    holds(
        &run("app get web").succeeds().await,
        &["Project: bookstore"],
    );
    holds(
        &run("app sync web").succeeds().await,
        &["Initiated By: proj:bookstore:deployer", "Phase: Succeeded"],
    );
    assert_eq!(
        run("app list -o name").succeeds().await,
        format!("{}/web\n", team.home)
    );
    for (line, refusal) in [
        (
            "app delete web",
            "permission denied: applications, delete, bookstore/web, sub: proj:bookstore:deployer",
        ),
        ("app create new --path web", "by a commit"),
        ("app get theirs", "not found"),
        ("app sync theirs", "not found"),
        ("proj get team", "not found"),
        (
            "proj role create-token bookstore deployer",
            "permission denied",
        ),
    ] {
        holds(&run(line).output().await.exits(2).stderr, &[refusal]);
    }
    let new = team.application("new", json!({"project": "bookstore"}));
    team.call(&token, &format!("POST /applications {}", new.0))
        .await?
        .is(403, "by a commit");
    assert!(
        team.cluster
            .find("Application", &team.home, "new")
            .await?
            .is_none()
    );
    team.get("ConfigMap", "settings").await.map(drop)
}

const TENANT: &str = "
apiVersion: tandem.gitops/v1alpha1
kind: Tenant
metadata: {name: shop}
spec:
  namespaces: [shop]
  repos: ['https://git.example.com/shop.git']
  members: [{group: shop-devs, role: edit}, {group: auditors, role: view}, \
      {user: grace@example.com, role: edit}]
";

#[tokio::test]
async fn a_tenant_s_members_get_the_role_that_it_names() -> Result<()> {
    let team = Team::start().await?;
    let folder = scratch("tenant");
    let file = folder.path().join("shop.yaml");
    fs::write(&file, TENANT)?;
    let rendered = Program::root()
        .arg("render")
        .arg(file)
        .output()
        .await
        .exits(0)
        .objects();
    let project = rendered
        .iter()
        .find(|object| object.kind() == "AppProject")
        .expect("a Tenant yields a project");
    team.project("shop", json!({"roles": project.list("/spec/roles")}))
        .await?;
    team.push("web", &[config_map("settings", "one")]);
    team.app("web", json!({"project": "shop", "syncPolicy": null}))
        .await?;
    let issuer = Issuer::trusted_by(&team).await?;
    let grace = issuer.sign(
        "ES256",
        &issuer.claims(json!({"email": "grace@example.com"})),
    );
    let developer = issuer.person("shop-devs");
    let auditor = issuer.person("auditors");
    let non_member = issuer.person("staff");
    let get = async |token| anyhow::Ok(team.call(token, "/applications/web").await?.status);
    eventually_eq("a member sees the application", 200, async || {
        get(&auditor).await
    })
    .await;
    assert_eq!(get(&non_member).await?, 404);
    team.call(&auditor, "POST /applications/web/sync")
        .await?
        .is(403, "applications, sync");
    team.call(&developer, "DELETE /applications/web")
        .await?
        .is(403, "applications, delete");
    for (token, name) in [(&developer, "ada"), (&grace, "grace")] {
        holds(
            &team.with(token, "app sync web").succeeds().await,
            &[&format!("Initiated By: {name}@example.com")],
        );
    }
    Ok(())
}

const POLICY: &str = r#"
g, "CN=a,DC=b", role:admin
p, role:none, *, *, */*, deny
g, devs, role:admin
g, devs, frozen
p, frozen, applications, sync, team/*, deny
g, ada@example.com, role:readonly
g, juniors, role:admin
p, juniors, applications, rollback, */*, deny
p, nobody, applications, get
"#;

#[tokio::test]
async fn argo_cd_s_policy_and_settings_restrict_as_they_did_there() -> Result<()> {
    let team = Team::start().await?;
    let first = team.push("web", &[config_map("settings", "one")]);
    team.app("web", json!({})).await?;
    team.wait_synced("web", &first).await?;
    let second = team.push("web", &[config_map("settings", "two")]);
    team.wait_synced("web", &second).await?;
    let issuer = Issuer::start();
    let engine = &team.engine;
    issuer
        .configure(&team, json!({"refreshTokenThreshold": "5m"}))
        .await?;
    let rbac = json!({
        "policy.csv": POLICY,
        "policy.default": "role:none",
        "scopes": "[groups, email]",
        "colour": "red",
    });
    team.configure("argocd-rbac-cm", rbac).await?;
    for named in [
        "refreshTokenThreshold is not read",
        "the key colour is not read",
        "policy.csv, line 9",
    ] {
        engine.wait_log(named).await?;
    }
    let status = async |token: &str, request| anyhow::Ok(team.call(token, request).await?.status);
    let with = |verified: Option<&str>| {
        issuer.sign("ES256", &issuer.claims(json!({"email_verified": verified})))
    };
    eventually_eq("an address with no flag is accepted", 200, async || {
        status(&with(None), "/applications/web").await
    })
    .await;
    assert_eq!(
        status(&with(Some("false")), "/applications/web").await?,
        404
    );
    let [admin, dev, junior] = ["CN=a,DC=b", "devs", "juniors"].map(|group| issuer.person(group));
    team.call(&admin, "DELETE /applications/web/operation")
        .await?
        .is(409, "no operation");
    team.call(&dev, "POST /applications/web/sync")
        .await?
        .is(403, "applications, sync");

    const ROLLBACK: &str = r#"POST /applications/web/rollback {"id":9}"#;
    let history = format!("/applications/{}/web/history", team.home);
    let has_button = async |token| {
        let page = CookieJar::sign_in(engine, token)
            .await?
            .send(engine, &history, &[])
            .await?
            .is(200, "");
        anyhow::Ok(page.text.contains("open-rollback"))
    };
    assert_eq!(
        (status(&junior, ROLLBACK).await?, has_button(&junior).await?),
        (400, true)
    );
    let enforce = json!({"data": {"server.rbac.rollback.enforce.enable": "true"}});
    team.cluster
        .merge("ConfigMap", &team.home, "argocd-cm", enforce)
        .await?;
    eventually_eq("a rollback needs its own permission", 403, async || {
        status(&junior, ROLLBACK).await
    })
    .await;
    assert!(!has_button(&junior).await?);
    assert_eq!(
        (status(&dev, ROLLBACK).await?, has_button(&dev).await?),
        (400, true)
    );

    team.configure(
        "argocd-cmd-params-cm",
        json!({"server.sync.replace.allowed": "false"}),
    )
    .await?;
    let replace =
        r#"POST /applications/web/sync {"dryRun":true,"syncOptions":{"items":["Replace=true"]}}"#;
    eventually_eq("nobody may replace", 403, async || {
        status(&admin, replace).await
    })
    .await;
    team.call(&admin, replace)
        .await?
        .is(403, "server.sync.replace.allowed");
    Ok(())
}

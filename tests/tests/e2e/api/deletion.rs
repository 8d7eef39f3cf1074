//! Seeing and approving deletions, and deleting retained data, with a team's roles.

use anyhow::Result;
use serde_json::json;
use tandem_manifest::Object;
use tandem_tests::tenant::{PROJECT, annotated, claim, config_map, database, provision};

use crate::api::{
    chromium::Browser,
    console::CookieJar,
    fixture::{Team, holds, manual, role},
};

const CLAIM: &str = "PersistentVolumeClaim";

/// `web` holds the deletion of a Database with its claim, and `old` has been deleted and has
/// retained the claim `uploads`.
async fn set_up() -> Result<Team> {
    let team = Team::start().await?;
    team.allow_databases().await?;
    team.stage("old", &[claim("uploads")]);
    let commit = team.push("web", &[config_map("a", "1"), database("orders")]);
    for name in ["old", "web"] {
        team.cluster
            .apply_object(&team.cascading(name, json!({})))
            .await?;
        team.wait_synced(name, &commit).await?;
    }
    provision(
        team.cluster,
        &team.get("Database.operator.example.com", "orders").await?,
        "orders-1",
    )
    .await?;
    team.push("web", &[config_map("a", "1")]);
    team.wait_for("web", "/status/heldDeletions/total", 2)
        .await?;
    team.admin("app delete old --wait").succeeds().await;
    Ok(team)
}

/// The last value of a hidden field on a page.
pub fn field<'a>(page: &'a str, name: &str) -> &'a str {
    let marker = format!("name=\"{name}\" value=\"");
    page.rsplit_once(&marker)
        .and_then(|(_, rest)| rest.split('"').next())
        .unwrap_or_else(|| panic!("{name}: {page}"))
}

#[tokio::test]
async fn the_console_shows_what_would_be_deleted_and_deletes_just_that_for_those_who_may()
-> Result<()> {
    let team = set_up().await?;
    let engine = &team.engine;
    let web = format!("/applications/{}/web", team.home);
    let sign_in = async |role: &str| CookieJar::sign_in(engine, &team.token(role).await).await;
    let owner = sign_in("owner").await?;
    let viewer = sign_in("viewer").await?;

    let page = owner
        .send(engine, &web, &[])
        .await?
        .is(200, "/orders-1")
        .text;
    for id in ["0123", ""] {
        owner
            .send(engine, &format!("POST {web}/confirm-deletion id={id}"), &[])
            .await?
            .is(409, "have changed");
    }
    owner
        .send(
            engine,
            &format!("POST {web}/confirm-deletion id={}", field(&page, "id")),
            &[],
        )
        .await?
        .is(303, "");
    team.cluster
        .wait_gone(CLAIM, &team.namespace, "orders-1")
        .await?;

    let page = owner
        .send(engine, "/retained", &[])
        .await?
        .is(200, "/uploads")
        .text;
    let request = format!("POST /retained/delete record={}", field(&page, "record"));
    assert!(
        !viewer
            .send(engine, "/retained", &[])
            .await?
            .is(200, "/uploads")
            .text
            .contains("/retained/delete")
    );
    viewer.send(engine, &request, &[]).await?.is(403, "TDM5702");
    let question = owner
        .send(engine, &request, &[])
        .await?
        .is(200, "Delete 1 object for good?")
        .text;
    owner
        .send(engine, &format!("{request}&approval=0123"), &[])
        .await?
        .is(409, "has changed");
    assert!(!team.get(CLAIM, "uploads").await?.is_terminating());
    owner
        .send(
            engine,
            &format!("{request}&approval={}", field(&question, "approval")),
            &[],
        )
        .await?
        .is(303, "");
    team.cluster
        .wait_gone(CLAIM, &team.namespace, "uploads")
        .await
}

#[tokio::test]
async fn another_project_neither_sees_nor_deletes_retained_data() -> Result<()> {
    let team = set_up().await?;
    team.project(
        "rival",
        json!({"roles": [role("rival", "owner", &["applications, *, *, allow"])]}),
    )
    .await?;
    let own = team.token("owner").await;
    let rival = team.token_for("rival owner").await;
    let record = team
        .call(&own, "/retained")
        .await?
        .json()
        .text("/items/0/record")
        .to_owned();
    assert_eq!(
        team.call(&rival, "/retained")
            .await?
            .is(200, "")
            .json()
            .list("/items")
            .len(),
        0
    );
    let request = format!("POST /retained/delete {}", json!({"records": [record]}));
    team.call(&rival, &request)
        .await?
        .is(404, "retained object");

    // The engine deletes only where the project may still deploy.
    team.patch("web", json!({"spec": {"syncPolicy": null}}))
        .await?;
    let elsewhere = json!({"spec": {"destinations": [{"server": "*", "namespace": "elsewhere"}]}});
    team.cluster
        .merge("AppProject", &team.home, PROJECT, elsewhere)
        .await?;
    team.wait_condition("web", "InvalidSpecError", "").await?;
    holds(
        &team.call(&own, &request).await?.text,
        &["allowed destinations"],
    );
    Ok(())
}

#[tokio::test]
async fn a_member_who_may_delete_objects_approves_what_a_set_holds() -> Result<()> {
    let team = Team::start().await?;
    let sees = [
        "applications, get, *, allow",
        "applicationsets, get, *, allow",
    ];
    let edit = role(
        PROJECT,
        "edit",
        &[sees[0], sees[1], "applications, delete/*, *, allow"],
    );
    team.project(
        PROJECT,
        json!({"roles": [edit, role(PROJECT, "view", &sees)]}),
    )
    .await?;
    team.push("web", &[config_map("a", "1")]);
    let template = json!({
        "metadata": {"name": "{{name}}"},
        "spec": team.application("web", manual()).0["spec"],
    });
    let set =
        |elements| json!({"generators": [{"list": {"elements": elements}}], "template": template});
    team.cluster
        .apply_object(&team.argo("ApplicationSet", "fleet", set(json!([{"name": "web"}]))))
        .await?;
    team.wait("web", |_| true).await?;
    team.cluster
        .apply_object(&team.argo("ApplicationSet", "fleet", set(json!([]))))
        .await?;
    let is_held = |set: &Object| !set.text("/status/deletion/id").is_empty();
    let held = team
        .cluster
        .wait("ApplicationSet", &team.home, "fleet", is_held)
        .await?;

    let request = format!(
        "POST /applicationsets/fleet/approve?id={}",
        held.text("/status/deletion/id")
    );
    team.call(&team.token("view").await, &request)
        .await?
        .is(403, "TDM5702");
    team.call(&team.token("edit").await, &request)
        .await?
        .is(200, "web");
    team.cluster
        .wait_gone("Application", &team.home, "web")
        .await
}

#[tokio::test]
async fn the_apis_diff_says_what_a_prune_deletes_holds_and_keeps() -> Result<()> {
    let team = Team::start().await?;
    let kept = annotated(config_map("kept", "1"), &[("sync-options", "Prune=false")]);
    team.push(
        "web",
        &[
            config_map("a", "1"),
            config_map("goes", "1"),
            kept,
            claim("data"),
        ],
    );
    team.app("web", manual()).await?;
    team.sync("web", json!({})).await?;
    team.push("web", &[config_map("a", "1")]);
    team.refresh("web").await?;
    let token = team.token("viewer").await;
    team.call(&token, "/applications/web/managed-resources")
        .await?
        .is(200, r#""kept":"it has Prune=false""#);
    let diff = team.with(&token, "app diff web").output().await.exits(1);
    holds(
        &diff.stdout,
        &["/goes (prune)", "/data (hold: it holds a volume)"],
    );
    holds(&diff.stderr, &["/kept (keep: it has Prune=false)"]);
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_developer_approves_a_deletion_and_deletes_retained_data_in_a_browser() -> Result<()> {
    let (team, browser) = tokio::try_join!(set_up(), Browser::start())?;
    browser.sign_in(&team, &team.token("owner").await).await?;
    browser.open(&team.engine.url("/applications/web")).await?;
    browser.click("#confirm").await;
    browser.shows("#confirm-dialog", "orders-1").await;
    browser.check_layout("approval").await?;
    browser.click("#confirm-dialog .primary").await;
    team.cluster
        .wait_gone(CLAIM, &team.namespace, "orders-1")
        .await?;

    browser.open(&team.engine.url("/retained")).await?;
    browser.shows("#retained", "uploads").await;
    browser.check_layout("retained").await?;
    browser.click("#retained .danger").await;
    browser.shows("h1", "for good?").await;
    browser.check_layout("retained-question").await?;
    browser.click(".buttons .danger").await;
    browser.shows("#retained", "No data").await;
    team.cluster
        .wait_gone(CLAIM, &team.namespace, "uploads")
        .await
}

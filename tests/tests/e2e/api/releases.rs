//! In a real browser: what a person was shown is what runs, and every page shows what that is.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::tenant::{
    PROJECT, SERVER, Tenant, annotated, claim, config_map, deletable, deployment, job,
};

use crate::api::{
    chromium::Browser,
    fixture::{Team, manual, role, roles},
};

/// A team whose engine notices a commit only when a refresh is requested, and a browser that is
/// signed in as its owner.
async fn set_up() -> Result<(Team, Browser)> {
    let (tenant, browser) = tokio::try_join!(Tenant::start_with(&["--poll=1h"]), Browser::start())?;
    tenant.project(PROJECT, roles(PROJECT)).await?;
    let team = Team(tenant);
    browser.sign_in(&team, &team.token("owner").await).await?;
    Ok((team, browser))
}

fn hook(name: &str, tag: &str, phase: &str) -> Value {
    annotated(job(name, tag), &[("hook", phase)])
}

async fn sync(browser: &Browser, boxes: &[&str]) {
    browser.click("#sync").await;
    for name in boxes {
        browser.click(&format!("#sync-dialog [name={name}]")).await;
    }
    browser.click("#sync-dialog .primary").await;
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_sync_takes_the_revision_on_screen_and_an_approval_the_list_on_screen() -> Result<()> {
    let (team, browser) = set_up().await?;
    let first = team.push("web", &[config_map("a", "1"), deletable(claim("data"))]);
    team.app("web", manual()).await?;
    team.sync("web", json!({})).await?;
    let second = team.push("web", &[config_map("a", "1")]);
    browser.visit(&team, "web/diff").await?;
    browser.shows("#plan", "would change nothing").await;
    sync(&browser, &["prune"]).await;
    browser.shows("#revision", &second[..7]).await;
    let app = team
        .wait_for("web", "/status/history/1/revision", &*first)
        .await?;
    assert!(
        app.0["status"]["hold"].is_null()
            && !team
                .get("PersistentVolumeClaim", "data")
                .await?
                .is_terminating()
    );
    browser.shows("#running", &first[..7]).await;

    // A commit arrives while the dialog is open.
    browser.visit(&team, "web/diff").await?;
    browser.click("#sync").await;
    browser.check_layout("sync-dialog").await?;
    let claims: Vec<_> = (1..=12)
        .map(|number| claim(&format!("data-{number}")))
        .collect();
    team.push("web", &claims);
    team.refresh("web").await?;
    browser.click("#sync-dialog .primary").await;
    browser.shows("main", "has moved since it was shown").await;
    browser.check_layout("git-has-moved").await?;
    browser.click("main .button").await;
    browser.shows("#plan", "data-12").await;
    assert_eq!(team.find("PersistentVolumeClaim", "data-1").await?, None);

    team.sync("web", json!({"prune": true})).await?;
    team.push("web", &[config_map("a", "1"), claims[0].clone()]);
    team.refresh("web").await?;
    browser.visit(&team, "web").await?;
    browser.click("#confirm").await;
    browser.shows("#confirm-dialog", "Delete 11 objects?").await;
    let listed = browser
        .run(
            "return document.querySelectorAll('#confirm-dialog li').length",
            json!([]),
        )
        .await?;
    assert_eq!(listed, 11);
    browser.check_layout("confirm-dialog").await?;
    team.push("web", &[config_map("a", "1")]);
    team.sync("web", json!({"prune": true})).await?;
    team.wait_for("web", "/status/heldDeletions/total", 12)
        .await?;
    browser.click("#confirm-dialog .primary").await;
    browser
        .shows("main", "have changed since they were shown")
        .await;
    assert_eq!(
        team.refresh("web").await?.0["status"]["heldDeletions"]["total"],
        12
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn the_diff_and_a_dry_run_show_all_that_the_sync_then_does() -> Result<()> {
    let (team, browser) = set_up().await?;
    let kept = annotated(config_map("kept", "1"), &[("sync-options", "Prune=false")]);
    let sealed = |value| {
        let mut object = annotated(
            config_map("sealed", value),
            &[("sync-options", "Force=true")],
        );
        object["immutable"] = true.into();
        object
    };
    let before = [
        config_map("same", "1"),
        config_map("changes", "1"),
        config_map("goes", "1"),
        sealed("1"),
        kept,
    ];
    team.push("web", &[&before[..], &[claim("data")]].concat());
    team.app("web", manual()).await?;
    team.sync("web", json!({})).await?;
    team.push(
        "web",
        &[
            &before[..],
            &[claim("data"), hook("migrate", "work", "PreSync")],
        ]
        .concat(),
    );
    team.refresh("web").await?;
    browser.visit(&team, "web/diff").await?;
    assert_eq!(
        browser.rows("#plan").await?,
        [format!("PreSync run Job {}/migrate a hook", team.namespace)]
    );

    let mut after = vec![
        config_map("same", "1"),
        config_map("changes", "2"),
        sealed("2"),
    ];
    after.extend([
        hook("migrate", "work", "PreSync"),
        annotated(config_map("new", "1"), &[("sync-wave", "1")]),
    ]);
    team.stage("web", &after)
        .commit("Move the settings, and migrate first");
    team.refresh("web").await?;
    browser.visit(&team, "web/diff").await?;
    let rows = async |table| {
        let rows = browser.rows(table).await?;
        anyhow::Ok(Vec::from_iter(
            rows.iter()
                .map(|row| row.replace(&format!("{}/", team.namespace), "")),
        ))
    };
    assert_eq!(
        rows("#plan").await?,
        [
            "PreSync run Job migrate a hook",
            "Wave 0 update ConfigMap changes",
            "Wave 0 recreate ConfigMap sealed deleted first, as it cannot be changed in place",
            "Wave 1 create ConfigMap new",
            "Prune prune ConfigMap goes deleted, if the sync prunes",
            "keep ConfigMap kept no longer in Git, and stays: it has Prune=false",
            "hold PersistentVolumeClaim data deleted only after an approval: it holds a volume",
        ]
    );
    browser.check_layout("plan").await?;
    sync(&browser, &["prune", "dryRun"]).await;
    browser
        .shows("#progress", "successfully synced (dry run)")
        .await;
    assert_eq!(
        rows("#progress").await?,
        [
            "Job migrate PreSync hook would run",
            "ConfigMap changes would be updated",
            "ConfigMap sealed would be deleted and created again",
            "ConfigMap new would be created",
            "ConfigMap goes would be pruned",
            "ConfigMap kept would be kept: it has Prune=false",
            "PersistentVolumeClaim data would wait for approval of its deletion: it holds a volume",
        ]
    );
    browser.check_layout("dry-run").await?;

    let done = team.sync("web", json!({"prune": true})).await?;
    let results = done
        .list("/syncResult/resources")
        .iter()
        .filter(|it| it["hookType"].is_null())
        .cloned()
        .map(Object);
    let mut results =
        Vec::from_iter(results.map(|it| format!("{} {}", it.text("/name"), it.text("/message"))));
    results.sort();
    assert_eq!(
        results,
        [
            "changes configured",
            "data ignored (it holds a volume)",
            "goes pruned",
            "kept ignored (no prune)",
            "new created",
            "same unchanged",
            "sealed recreated"
        ]
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_stopped_release_is_rolled_back_and_stays_so_until_its_manifests_change() -> Result<()> {
    let (team, browser) = set_up().await?;
    let good = team
        .stage("web", &[config_map("a", "good")])
        .commit("Release <b>1.0</b>\n\nWith a body.");
    team.app("web", json!({})).await?;
    team.wait_synced("web", &good).await?;
    let bad = team
        .stage(
            "web",
            &[config_map("a", "bad"), hook("smoke", "hang", "PostSync")],
        )
        .commit("Release 2.0");
    team.refresh("web").await?;
    team.wait_operation("web", "Running", "completion of hook")
        .await?;
    browser.visit(&team, "web/history").await?;
    browser.click("#terminate").await;
    team.wait_operation("web", "Failed", "terminated").await?;

    browser.visit(&team, "web/history").await?;
    browser.shows("#running", &bad[..7]).await;
    browser.shows("#history .incomplete", "Stopped").await;
    browser.click("#open-rollback-0:enabled").await;
    browser.check_layout("rollback-dialog").await?;
    browser.click("#rollback-0 .primary").await;
    let notice = format!("Rolled back to {good:.7} by proj:team:owner");
    browser.shows("#hold", &notice).await;

    let readme = team.repo.write("README.md", "Hello").commit("Add a README");
    browser.click("#refresh").await;
    browser.shows("#revision", &readme[..7]).await;
    team.wait_condition("web", "SyncHeldWarning", "rolled back")
        .await?;
    assert_eq!(team.refresh("web").await?.list("/status/history").len(), 2);
    assert_eq!(team.get("ConfigMap", "a").await?.text("/data/key"), "good");
    browser.shows("#running", &good[..7]).await;
    browser.check_layout("rolled-back").await?;
    browser.visit(&team, "web/history").await?;
    let rows = browser.rows("#history").await?;
    let author = team.repo.git(&["log", "-1", "--format=%an"]);
    let starts = [
        format!(
            "1 {good:.7} Release <b>1.0</b> by {} ✓ Succeeded rollback",
            author.trim()
        ),
        format!(
            "{bad:.7} Release 2.0 by {} Operation terminated ‖ Stopped",
            author.trim()
        ),
        format!("0 {good:.7} Release <b>1.0</b>"),
    ];
    assert!(
        rows.len() == 3
            && rows
                .iter()
                .zip(&starts)
                .all(|(row, start)| row.starts_with(start)),
        "{rows:#?}"
    );
    browser.check_layout("rolled-back-history").await?;
    browser.open(&team.engine.url("/applications")).await?;
    browser
        .shows(
            "#results td:has(.running)",
            &format!("{good:.7} Rolled back"),
        )
        .await;
    browser.check_layout("rolled-back-list").await?;

    let fixed = team.push("web", &[config_map("a", "fixed")]);
    team.refresh("web").await?;
    browser.shows("#results .running", &fixed[..7]).await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_rollout_keeps_a_rollback_shows_true_counts_and_asks_before_skipping() -> Result<()> {
    let (team, browser) = set_up().await?;
    let sees = [
        "applications, get, *, allow",
        "applicationsets, get, *, allow",
    ];
    team.project("other", json!({"roles": [role("other", "viewer", &sees)]}))
        .await?;
    let members = [
        ("dev", PROJECT),
        ("prod-eu", PROJECT),
        ("prod-us", PROJECT),
        ("prod-bank", "other"),
    ];
    let release = |tag: &str| {
        for (name, _) in members {
            team.stage(name, &[deployment(name, tag)]);
        }
        team.repo.commit(&format!("Release {tag}"))
    };
    let good = release("1");
    let elements = members.map(
        |(name, project)| json!({"name": name, "env": name.split('-').next(), "project": project}),
    );
    let step =
        |env| json!({"matchExpressions": [{"key": "env", "operator": "In", "values": [env]}]});
    let spec = json!({
        "project": "{{project}}",
        "source": {"repoURL": team.repo.url(), "path": "{{name}}"},
        "destination": {"server": SERVER, "namespace": team.namespace},
    });
    let set = json!({
        "generators": [{"list": {"elements": elements}}],
        "strategy": {"type": "RollingSync", "rollingSync": {"steps": [step("dev"), step("prod")]}},
        "template": {"metadata": {"name": "{{name}}", "labels": {"env": "{{env}}"}}, "spec": spec},
    });
    team.cluster
        .apply_object(&team.argo("ApplicationSet", "shop", set))
        .await?;
    for (name, _) in members {
        team.wait_synced(name, &good).await?;
    }
    let bad = release("fail");
    team.refresh("prod-eu").await?;

    // The set's project is a template, and the team sees its own part.
    browser
        .open(&team.engine.url("/applicationsets/shop"))
        .await?;
    browser.shows(".blockers", "dev: is ").await;
    browser
        .shows(".stages > :nth-child(2)", "0 of 2 up to date, 2 healthy")
        .await;
    browser
        .shows(".stages > :nth-child(2) .running", &good[..7])
        .await;
    assert!(
        !browser
            .run("return document.body.innerHTML", json!([]))
            .await?
            .to_string()
            .contains("bank")
    );
    browser.check_layout("blocked-rollout").await?;

    team.wait_for("dev", "/status/history/1/revision", &*bad)
        .await?;
    browser.visit(&team, "dev/history").await?;
    browser.click("#open-rollback-0:enabled").await;
    browser.click("#rollback-0 .primary").await;
    browser.shows("#hold", "Rolled back").await;
    let readme = team.repo.write("README.md", "Hello").commit("Add a README");
    team.refresh("dev").await?;
    let is_at_readme =
        |set: &Object| set.text("/status/applicationStatus/0/targetRevisions/0") == readme;
    team.cluster
        .wait("ApplicationSet", &team.home, "shop", is_at_readme)
        .await?;
    browser
        .open(&team.engine.url("/applicationsets/shop"))
        .await?;
    browser
        .shows(
            ".blockers",
            &format!("dev: was rolled back to {good} by proj:team:owner"),
        )
        .await;
    browser.check_layout("rolled-back-rollout").await?;
    let image = async |name| {
        anyhow::Ok(
            team.get("Deployment", name)
                .await?
                .text("/spec/template/spec/containers/0/image")
                .to_owned(),
        )
    };
    assert_eq!(
        [image("dev").await?, image("prod-eu").await?],
        ["app:1", "app:1"]
    );

    team.wait_for("prod-eu", "/status/sync/revision", &*readme)
        .await?;
    browser.visit(&team, "prod-eu").await?;
    browser.shows("#rollout", "It waits for step 1.").await;
    browser.shows("#rollout", "dev: was rolled back").await;
    browser.check_layout("waiting-for-rollout").await?;
    sync(&browser, &[]).await;
    browser
        .shows("#sync-dialog:popover-open", "Go ahead without waiting")
        .await;
    browser.check_layout("ahead-of-rollout").await?;
    assert_eq!(
        team.refresh("prod-eu").await?.list("/status/history").len(),
        1
    );
    browser.click("#ahead").await;
    browser.click("#sync-dialog .primary").await;
    browser.shows("#running", &readme[..7]).await;

    let fixed = release("3");
    team.refresh("dev").await?;
    team.wait_synced("prod-us", &fixed).await.map(drop)
}

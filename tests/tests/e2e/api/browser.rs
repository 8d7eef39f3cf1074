//! The console in a real browser.

use anyhow::Result;
use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_tests::{
    sandbox::eventually_eq,
    tenant::{SERVER, annotated, config_map, deployment, job},
};

use crate::api::{
    chromium::{Browser, ENTER, ESCAPE},
    fixture::{Team, manual},
    issuer::Issuer,
};

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn a_developer_signs_in_syncs_and_rolls_back() -> Result<()> {
    let (team, browser) = tokio::try_join!(Team::start(), Browser::start())?;
    let first = team.push(
        "web",
        &[config_map("settings", "one"), deployment("web", "work")],
    );
    team.app("web", manual()).await?;
    team.app("other", manual()).await?;
    browser.sign_in(&team, &team.token("owner").await).await?;
    browser.press("/web").await?;
    browser.shows(".pager", "1 application").await;
    browser.press(&format!("{ESCAPE}j{ENTER}")).await?;
    browser.shows("#activity", "OutOfSync").await;

    browser.click("#sync").await;
    browser.click("#sync-dialog .primary").await;
    browser.shows("#phase", "Succeeded").await;
    browser.shows("#health", "Healthy").await;
    browser.shows(".tree", "ReplicaSet").await;
    // No click from here: the page learns of the commit by itself, and the keyboard alone syncs it.
    let second = team.push(
        "web",
        &[
            config_map("settings", "<b>two</b>"),
            deployment("web", "work"),
        ],
    );
    browser.shows("#revision", &second[..7]).await;
    browser.press("2").await?;
    browser.shows("#diff .added", "<b>two</b>").await;
    browser.press(&format!("s{ENTER}")).await?;
    browser.shows("#progress", &second[..7]).await;
    browser.shows("#phase", "Succeeded").await;
    browser.press("4").await?;
    browser.shows("#log", "still running").await;
    // The open log picks up a Pod that replaces the old one, and repeats no line.
    let old = team
        .cluster
        .select("Pod", &team.namespace, "app=web")
        .await?
        .remove(0);
    team.cluster
        .delete("Pod", &team.namespace, old.name())
        .await?;
    let beginnings =
        "return document.querySelector('#log').innerText.split('simulated log').length - 1";
    eventually_eq("the log has both Pods", 2, async || {
        browser.run(beginnings, json!([])).await
    })
    .await;

    browser.press("5").await?;
    browser.click("#open-rollback-0:enabled").await;
    browser.click("#rollback-0 .primary").await;
    browser.shows("#progress", &first[..7]).await;
    browser.shows("#phase", "Succeeded").await;
    assert_eq!(
        team.get("ConfigMap", "settings").await?.text("/data/key"),
        "one"
    );
    assert_eq!(browser.run("return document.cookie", json!([])).await?, "");
    browser.click(".account").await;
    browser.click("#sign-out").await;
    browser.shows("h1", "Sign in").await;
    browser.open(&team.engine.url("/applications")).await?;
    browser.shows("h1", "Sign in").await;
    assert_eq!(browser.console_errors().await?, json!([]));
    Ok(())
}

fn shop(version: &str) -> Vec<Value> {
    let wave = |object, wave| annotated(object, &[("sync-wave", wave)]);
    let mut api = deployment("api", version);
    api["spec"]["replicas"] = 3.into();
    let service = json!({
        "apiVersion": "v1",
        "kind": "Service",
        "metadata": {"name": "api"},
        "spec": {"ports": [{"port": 80}]},
    });
    let hook = |name, phase| {
        annotated(
            job(name, "work"),
            &[
                ("hook", phase),
                ("hook-delete-policy", "BeforeHookCreation,HookSucceeded"),
            ],
        )
    };
    vec![
        hook("migrate", "PreSync"),
        config_map("settings", version),
        wave(api, "1"),
        wave(service, "1"),
        wave(deployment("worker", "work"), "2"),
    ]
}

/// Applications in each state that the console draws differently.
async fn create_sample_apps(team: &Team) -> Result<()> {
    let quota = json!({
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "more", "namespace": "kube-system"},
    });
    team.stage("search", &[deployment("search", "fail")])
        .write("ledger/quota.yaml", quota.to_string());
    let stages = [
        ("dev", "work"),
        ("staging", "hang"),
        ("prod-eu", "work"),
        ("prod-us", "work"),
    ];
    for (name, tag) in stages {
        team.stage(
            &format!("catalog-{name}"),
            &[deployment(&format!("catalog-{name}"), tag)],
        );
    }
    let mut commit = team.push("checkout", &shop("1.4.0"));
    for name in ["checkout", "search", "ledger"] {
        team.app(name, json!({})).await?;
    }
    let step = |env| {
        json!({
            "matchExpressions": [{"key": "env", "operator": "In", "values": [env]}],
            "maxUpdate": 1,
        })
    };
    let elements = stages.map(|(name, _)| json!({"name": name, "env": name.split('-').next()}));
    let spec = json!({
        "project": "team",
        "source": {"repoURL": team.repo.url(), "path": "catalog-{{name}}"},
        "destination": {"server": SERVER, "namespace": team.namespace},
        "syncPolicy": {"automated": {"prune": true}},
    });
    let set: Object = team.argo(
        "ApplicationSet",
        "catalog",
        json!({
            "generators": [{"list": {"elements": elements}}],
            "strategy": {
                "type": "RollingSync",
                "rollingSync": {"steps": (["dev", "staging", "prod"].map(step))},
            },
            "template": {
                "metadata": {"name": "catalog-{{name}}", "labels": {"env": "{{env}}"}},
                "spec": spec,
            },
        }),
    );
    team.cluster.apply_object(&set).await?;
    team.wait_synced("checkout", &commit).await?;
    commit = team.push("checkout", &shop("1.5.0"));
    team.wait_synced("checkout", &commit).await?;
    team.patch("checkout", json!({"spec": manual()})).await?;
    team.push("checkout", &shop("1.6.0"));
    team.wait_for("checkout", "/status/sync/status", "OutOfSync")
        .await
        .map(drop)
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn every_page_fits_its_window_and_loads_cleanly_in_light_and_dark() -> Result<()> {
    let (team, browser) = tokio::try_join!(Team::start(), Browser::start())?;
    let (issuer, ()) = tokio::try_join!(Issuer::trusted_by(&team), create_sample_apps(&team))?;
    let check_layout = async |name: &str| {
        let background = async || {
            browser
                .run(
                    "return getComputedStyle(document.body).backgroundColor",
                    json!([]),
                )
                .await
        };
        browser.prefer("dark").await?;
        browser.screenshot(&format!("{name}-dark")).await?;
        let dark = background().await?;
        browser.prefer("light").await?;
        assert_ne!(background().await?, dark, "{name}");
        browser.check_layout(name).await?;
        assert_eq!(browser.console_errors().await?, json!([]), "{name}");
        anyhow::Ok(())
    };
    browser
        .open(
            &team
                .engine
                .url(&format!("/login#token={}", issuer.person("team-owner"))),
        )
        .await?;
    check_layout("sign-in").await?;
    browser.press(ENTER).await?;
    browser.shows(".account", "ada@example.com").await;
    let app = |rest: &str| format!("/applications/{}/{rest}", team.home);
    for (name, path, text) in [
        ("list", "/applications".into(), "1 error"),
        ("overview", app("checkout"), "PreSync hooks"),
        ("diff", app("checkout/diff"), "app:1.6.0"),
        ("events", app("checkout/events"), "ScalingReplicaSet"),
        (
            "logs",
            app("checkout/logs?kind=Deployment&resourceName=api"),
            "simulated log",
        ),
        (
            "resource",
            app("checkout/resource?kind=Deployment&resourceName=api"),
            "Live manifest",
        ),
        ("degraded", app("search"), "CrashLoopBackOff"),
        ("refusal", app("ledger"), "The platform team"),
        ("sets", "/applicationsets".into(), "3 steps"),
        (
            "rollout",
            "/applicationsets/catalog".into(),
            "Progressing · runs",
        ),
        ("account", "/account".into(), "proj:team:owner"),
        ("history", app("checkout/history"), "Roll back"),
    ] {
        browser.open(&team.engine.url(&path)).await?;
        browser.shows("main", text).await;
        check_layout(name).await?;
    }
    browser.press("?").await?;
    browser.shows("#shortcuts:popover-open", "Refresh").await;
    check_layout("shortcuts").await?;
    browser.press(ESCAPE).await?;
    browser.click("#open-rollback-0").await;
    check_layout("dialog").await?;
    browser.open(&team.engine.url(&app("checkout"))).await?;
    browser.press(&format!("s{ENTER}")).await?;
    browser.shows("#activity", "Synced").await;
    browser.shows("#health", "Healthy").await;
    browser.shows("#sync", "Sync").await;
    check_layout("synced").await
}

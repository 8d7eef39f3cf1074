//! In a real browser: the pages of live objects, when there are many, when they are deleted, and
//! when a person runs an action on one.

use anyhow::{Result, ensure};
use serde_json::json;
use tandem_tests::{
    sandbox::{eventually, eventually_eq},
    tenant::deployment,
};

use crate::api::{chromium::Browser, commands::deploy_paused_rollout, fixture::Team};

/// Returns the end of each Pod's name in the tree, where all of that end is visible.
const VISIBLE_ENDS: &str = "
    const ends = [...document.querySelectorAll('a.node[href*=\"kind=Pod\"] .name > :last-child')];
    const fits = (end) => end.getBoundingClientRect().right <= \
        end.closest('.label').getBoundingClientRect().right + 1;
    return [...new Set(ends.filter(fits).map(end => end.innerText))].length";

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn thirty_pods_with_long_names_can_be_told_apart_and_read_and_disappear_when_deleted()
-> Result<()> {
    let (team, browser) = tokio::try_join!(Team::start(), Browser::start())?;
    let mut many = deployment("payments-reconciliation-worker-eu-west", "work");
    many["spec"]["replicas"] = 30.into();
    let commit = team.push("web", &[many]);
    team.app("web", json!({})).await?;
    team.wait_synced("web", &commit).await?;
    browser.sign_in(&team, &team.token("owner").await).await?;

    browser
        .open(&team.engine.url("/applications?page=abc"))
        .await?;
    browser.shows("#results", "1 application").await;
    browser.visit(&team, "web/logs?previous=abc").await?;
    browser.shows("h1", "That did not work").await;
    browser.visit(&team, "web").await?;
    assert_eq!(browser.run(VISIBLE_ENDS, json!([])).await?, 24);
    browser.check_layout("long-names").await?;
    browser.visit(&team, "web/logs").await?;
    browser.shows("#log-limit", "Showing 20 of 30 Pods").await;
    let beginnings =
        "return document.querySelector('#log').innerText.split('simulated log').length - 1";
    eventually_eq("the log has twenty Pods", 20, async || {
        browser.run(beginnings, json!([])).await
    })
    .await;
    browser.check_layout("many-logs").await?;

    let pod = team.cluster.list("Pod", &team.namespace).await?.remove(0);
    browser
        .visit(
            &team,
            &format!("web/resource?kind=Pod&resourceName={}", pod.name()),
        )
        .await?;
    browser.shows("#resource .badge", "Healthy").await;
    browser.check_layout("pod").await?;
    team.cluster
        .delete("Pod", &team.namespace, pod.name())
        .await?;
    browser.shows("#resource", "has no such object now").await;
    browser.check_layout("deleted-pod").await?;
    team.cluster
        .delete("Application", &team.home, "web")
        .await?;
    browser.shows("h1", "Not found").await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs Chromium and chromedriver"]
async fn promote_and_abort_ask_first_and_act_only_on_the_version_that_was_shown() -> Result<()> {
    let (team, browser) = tokio::try_join!(Team::start(), Browser::start())?;
    deploy_paused_rollout(&team).await?;
    browser.sign_in(&team, &team.token("owner").await).await?;
    browser.visit(&team, "web/resource?kind=Rollout").await?;
    browser.click("#resume").await;
    browser
        .shows("#resume-dialog:popover-open", "Promote web?")
        .await;
    browser.check_layout("promote-dialog").await?;
    let mut newer = team.get("Rollout", "web").await?;
    newer.0["status"]["currentPodHash"] = "c".into();
    let path = format!(
        "/apis/argoproj.io/v1alpha1/namespaces/{}/rollouts/web/status",
        team.namespace
    );
    team.cluster
        .request(http::Method::PUT, &path, Some(&newer.0))
        .await?;
    browser.click("#resume-dialog .primary").await;
    browser
        .shows("main", "has moved on since it was shown")
        .await;

    browser.visit(&team, "web/resource?kind=Rollout").await?;
    browser.click("#abort").await;
    browser
        .shows("#abort-dialog:popover-open", "Abort web?")
        .await;
    assert_eq!(
        team.get("Rollout", "web").await?.0["status"],
        newer.0["status"]
    );
    browser.click("#abort-dialog .primary").await;
    eventually("the Rollout is aborted", async || {
        ensure!(team.get("Rollout", "web").await?.0["status"]["abort"] == true);
        Ok(())
    })
    .await;
    Ok(())
}

//! The demo's rollout: a bad release stops at dev, and a good one goes through dev, staging and
//! prod in order.

use std::time::Instant;

use anyhow::{Result, ensure};
use tandem_manifest::Object;
use tandem_tests::{
    platform::{TENANT_NAMESPACE, replace, wait_delivered},
    sandbox::{Program, Sandbox},
};

use crate::setup::{Demo, heading, say};

const SET: &str = "bookshop";
const ENVIRONMENTS: [&str; 4] = ["dev", "staging", "prod-eu", "prod-us"];

pub async fn run_steps(Demo { cluster, repos, .. }: &Demo) -> Result<()> {
    heading("A new team's ApplicationSet rolls out through dev, staging and prod")?;
    let shop = repos.add_bookshop()?;
    let commit = repos.platform.commit("Onboard the bookshop");
    say(format_args!(
        "the platform commits {commit:.7}, with a Tenant and a set for {}",
        shop.path().display()
    ))?;
    follow(cluster, &shop.head()).await?;

    heading("A bad release stops at dev")?;
    // The simulated node treats this tag as an image that crashes.
    replace(&shop, "base/kustomization.yaml", "\"1.36\"", "fail")?;
    let commit = shop.commit("Release an image that crashes");
    say(format_args!(
        "bookshop commits {commit:.7}, with an image that crashes in every environment"
    ))?;
    let is_blocked = |set: &Object| {
        set.text("/status/rollout/blockedBy/0")
            .starts_with("bookshop-dev: is Progressing")
    };
    cluster
        .wait("ApplicationSet", TENANT_NAMESPACE, SET, is_blocked)
        .await?;
    say(format_args!("$ engine-tenant appset get {SET}"))?;
    Program::tenant()
        .access(&cluster.admin())
        .args(["appset", "get", SET])
        .succeeds()
        .await
        .lines()
        .try_for_each(say)?;
    for environment in &ENVIRONMENTS[1..] {
        ensure!(
            image(cluster, environment).await?.ends_with(":1.36"),
            "the bad release has reached {environment}"
        );
    }

    replace(&shop, "base/kustomization.yaml", "fail", "\"1.37\"")?;
    let commit = shop.commit("Release an image that works");
    say(format_args!("\n   bookshop fixes it in {commit:.7}"))?;
    follow(cluster, &commit).await
}

/// Prints each environment as it becomes healthy at a commit.
async fn follow(cluster: &Sandbox, commit: &str) -> Result<()> {
    let start = Instant::now();
    for environment in ENVIRONMENTS {
        wait_delivered(cluster, &format!("{SET}-{environment}"), commit).await?;
        let image = image(cluster, environment).await?;
        let taken = start.elapsed().as_secs_f32();
        say(format_args!(
            "{environment:<18} healthy on {image} after {taken:.1} s"
        ))?;
    }
    Ok(())
}

async fn image(cluster: &Sandbox, environment: &str) -> Result<String> {
    let deployment = cluster
        .get("Deployment", &format!("{SET}-{environment}"), "shop")
        .await?;
    Ok(deployment
        .text("/spec/template/spec/containers/0/image")
        .into())
}

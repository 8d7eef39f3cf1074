//! Seeded runs that mix commits, moves of data, drift and disruptions, and check the invariants
//! after each round.

use std::{env, fs, time::Instant};

use anyhow::{Context, Result};
use serde_json::json;
use tandem_manifest::yaml;
use tandem_tests::{
    sandbox::{Engine, scratch},
    tenant::shared_cluster,
};

use crate::faults::{
    data_items::DataItems, disruption::Disruption, replica::OwnCluster, world::World,
};

fn setting(name: &str) -> Result<Option<u64>> {
    env::var(name)
        .ok()
        .map(|text| {
            text.parse()
                .with_context(|| format!("{name} is not a number"))
        })
        .transpose()
}

/// Every disruption is injected once before any is repeated.
async fn run(seed: u64, rounds: u64, shares: bool) -> Result<()> {
    eprintln!("TANDEM_SEED={seed}");
    let own = OwnCluster::start().await?;
    let mut world = World::start(own.0, seed, shares).await?;
    let mut data_items = DataItems::start(&world).await?;
    let mut remaining = Vec::new();
    for round in 1..=rounds {
        let began = Instant::now();
        for _ in 0..3 {
            if remaining.is_empty() {
                remaining = Disruption::ALL.to_vec();
                world.rng.shuffle(&mut remaining);
            }
            match world.rng.u8(..4) {
                0 => world.commit(),
                1 => world.drift().await?,
                _ => world.change_ownership(),
            }
            data_items.shuffle(&mut world);
            world
                .inject(remaining.remove(0))
                .await
                .with_context(|| format!("round {round} of seed {seed}"))?;
        }
        world
            .settle()
            .await
            .with_context(|| format!("round {round} of seed {seed}"))?;
        // In the other rounds, a move of data may begin before the previous one has finished.
        let is_due = round % 3 == 0 || round == rounds;
        let checked = if is_due {
            data_items.settle(&world).await
        } else {
            data_items.check(&world).await
        };
        checked.with_context(|| format!("round {round} of seed {seed}"))?;
        eprintln!("round {round} settled after {:.1?}", began.elapsed());
    }
    Ok(())
}

#[tokio::test]
async fn a_short_run_injects_every_disruption_and_keeps_the_invariants() -> Result<()> {
    run(1, 3, true).await
}

#[tokio::test]
#[ignore = "takes as long as TANDEM_ROUNDS says"]
async fn a_long_run_keeps_the_invariants() -> Result<()> {
    let seed = setting("TANDEM_SEED")?.unwrap_or_else(|| fastrand::u64(..1 << 32));
    run(seed, setting("TANDEM_ROUNDS")?.unwrap_or(50), seed % 2 == 1).await
}

async fn crash_at(points: impl IntoIterator<Item = [usize; 2]>) -> Result<()> {
    let mut world = World::start(shared_cluster().await?, 2, false).await?;
    for point in points {
        world.crash(point).await?;
        world
            .settle()
            .await
            .with_context(|| format!("killed at writes {point:?}"))?;
        let has_undone = |engine: &mut Engine| engine.log().contains("reverted");
        assert!(
            !world.engines().any(has_undone),
            "an engine undid its own work after a crash at {point:?}"
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_crash_during_hooks_applies_or_pruning_loses_and_orphans_nothing() -> Result<()> {
    crash_at([[1, 4], [2, 9], [4, 14]]).await
}

#[tokio::test]
#[ignore = "takes minutes"]
async fn a_crash_at_any_write_loses_and_orphans_nothing() -> Result<()> {
    crash_at((0..60).map(|point| [point % 8, point / 2])).await
}

#[tokio::test]
#[ignore = "the token's file is read once a minute"]
async fn a_rotated_service_account_token_is_picked_up_without_a_restart() -> Result<()> {
    let mut world = World::start(shared_cluster().await?, 3, false).await?;
    let cluster = world.cluster;
    let folder = scratch("tokens");
    let accounts = [
        (world.root.access.clone(), world.root.home.clone()),
        (world.tenant.access.clone(), world.tenant.home.clone()),
    ];
    let mut revocations = Vec::new();
    for (index, (engine, (access, home))) in world.engines().zip(&accounts).enumerate() {
        // A token that is bound to a Secret ends with it.
        let [_, _, namespace, name] = access.user().split(':').collect::<Vec<_>>()[..] else {
            panic!("no account")
        };
        cluster
            .apply_in(
                namespace,
                &format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {name}}}}}"),
            )
            .await?;
        let token_request = json!({
            "spec": {"boundObjectRef": {"apiVersion": "v1", "kind": "Secret", "name": name}},
        });
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let old = cluster
            .request(http::Method::POST, &path, Some(&token_request))
            .await?
            .text("/status/token")
            .to_owned();
        let token = folder.path().join(format!("token-{index}"));
        let kubeconfig = folder.path().join(index.to_string());
        let mut config = yaml::parse("kubeconfig", &fs::read(access.kubeconfig())?)?;
        config["users"][0]["user"] = json!({"tokenFile": token});
        fs::write(&token, old)?;
        fs::write(&kubeconfig, config.to_string())?;
        engine.terminate().await?;
        let flags = [
            "--namespace",
            home,
            "--kubeconfig",
            &kubeconfig.to_string_lossy(),
            "--poll=500ms",
        ];
        *engine = if index == 0 {
            Engine::root(access, &flags[..4]).await?
        } else {
            Engine::tenant(access, &flags).await?
        };
        engine.wait_leading().await?;
        fs::write(&token, access.token())?;
        revocations.push((namespace, name));
    }
    for (namespace, name) in revocations {
        cluster.delete("Secret", namespace, name).await?;
    }
    for engine in world.engines() {
        engine.wait_log("stopped leading").await?;
    }
    world.commit();
    world.drift().await?;
    world.settle().await
}

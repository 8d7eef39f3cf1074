//! Both engines, each with Secrets of its own to manage, in a cluster that fills with unrelated
//! Secrets.

use anyhow::Result;
use tandem_tests::{git::GitServer, sandbox::Engine};

use crate::{
    Args,
    baseline::{self, Load},
    meter::{HOME, peak, settle},
    objects,
    report::Report,
    root, team,
};

/// The normal variation in peak memory between two starts of an engine, in MiB.
const NOISE: f64 = 2.0;

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let namespaces = ["platform", "team", "elsewhere"]
        .map(objects::namespace)
        .into();
    let clusters = baseline::servers(&[Load {
        namespaces,
        ..Load::default()
    }])
    .await?;
    let git = GitServer::start();
    let cluster = &clusters[0];
    let platform = git.repo("platform");
    let apps = git.repo("apps");
    platform
        .write(
            "secret.yaml",
            objects::text([&objects::secret("platform", "own")]),
        )
        .commit("Add a Secret");
    apps.write(
        "web/secret.yaml",
        objects::text([&objects::secret("team", "own")]),
    )
    .commit("Add a Secret");
    let (_, root, _) = root::start(cluster, &platform).await?;
    let access = team::install(cluster).await?;
    team::onboard(cluster, &["team"]).await?;
    let (tenant, _) = team::start(
        &clusters,
        &access,
        &[team::application("team", "web", &apps)],
    )
    .await?;

    let mut engines = [root, tenant];
    let count = args.scaled(30_000);
    let before = peaks(&engines).await?;
    let places = ["platform", "team", "elsewhere", HOME]
        .into_iter()
        .cycle()
        .take(count)
        .enumerate();
    let unrelated: Vec<_> = places
        .map(|(index, place)| objects::secret(place, &format!("other-{index}")))
        .collect();
    baseline::apply(cluster, &unrelated).await?;
    let after = peaks(&engines).await?;
    for engine in &mut engines {
        engine.restart().await?;
        engine.wait_leading().await?;
    }
    let restarted = peaks(&engines).await?;
    for (index, name) in ["Root", "Tenant"].into_iter().enumerate() {
        let before = before[index];
        let after = after[index];
        let restarted = restarted[index];
        let growth = after.max(restarted) - before;
        let beside = format!(
            "peak before {before:.1}, after {after:.1}, after a restart {restarted:.1} MiB"
        );
        let measured = format!("{growth:+.1} MiB");
        let target = format!("no growth (±{NOISE} MiB)");
        report.row(
            format!("{name}: {count} unrelated Secrets"),
            measured,
            beside,
            target,
            growth <= NOISE,
        )?;
    }
    Ok(())
}

async fn peaks(engines: &[Engine]) -> Result<Vec<f64>> {
    let mut peaks = Vec::new();
    for engine in engines {
        settle(Some(engine)).await?;
        peaks.push(peak(engine)?);
    }
    Ok(peaks)
}

//! The tenant engine with many small Applications of plain YAML: ten for each team, and ten teams
//! to a repository.

use std::time::Duration;

use anyhow::{Result, ensure};
use tandem_manifest::Object;
use tandem_tests::{
    git::{GitServer, Repo},
    sandbox::{Access, Engine, Sandbox, eventually},
};
use tokio::time::sleep;

use crate::{
    Args,
    baseline::{self, Baselines, Load},
    drift,
    meter::{self, HOME, Meter, settle},
    objects,
    report::{Budget, Report, millis},
    team,
};

const MEBIBYTES: f64 = 150.0;
const REST: Duration = Duration::from_secs(10);
const DEFAULT_POLL: Duration = Duration::from_secs(180);

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let teams: Vec<_> = (0..args.scaled(100))
        .map(|index| format!("team-{index}"))
        .collect();
    let git = GitServer::start();
    let mut load = Load::default();
    let mut apps = Vec::new();
    let mut repos = Vec::new();
    for (index, teams) in teams.chunks(10).enumerate() {
        let repo = git.repo(&format!("apps-{index}"));
        for (team, name) in teams
            .iter()
            .flat_map(|team| (0..10).map(move |app| (team, format!("{team}-app-{app}"))))
        {
            let service = objects::service(team, &name);
            repo.write(&format!("{name}/all.yaml"), objects::text(&service));
            load.objects.extend(service);
            apps.push(team::application(team, &name, &repo));
        }
        repo.commit("Add the applications");
        repo.git(&["repack", "-adq"]);
        repos.push(repo);
    }
    load.namespaces = teams.iter().map(|team| objects::namespace(team)).collect();
    let loads = [load];
    let kubectl = baseline::kubectl(args, &loads).await?;
    let applies = baseline::floor(&loads).await?;

    let clusters = baseline::servers(&loads).await?;
    let access = team::install(&clusters[0]).await?;
    team::onboard(
        &clusters[0],
        &teams.iter().map(String::as_str).collect::<Vec<_>>(),
    )
    .await?;
    let (mut engine, cost) = team::start(&clusters, &access, &apps).await?;
    ensure!(
        cost.requests.object_writes() >= loads[0].objects.len(),
        "they are synced after {}",
        cost.requests
    );
    let name = format!("Tenant, {} apps", apps.len());
    let budget = Budget {
        times_floor: 2.5,
        mebibytes: MEBIBYTES,
    };
    report.first_sync(
        &name,
        &cost,
        &Baselines {
            applies,
            helm: None,
            kubectl,
        },
        budget,
    )?;
    let fetches: usize = repos.iter().map(Repo::fetches).sum();
    let beside = format!("{} repositories", repos.len());
    report.row(
        format!("{name}: fetches"),
        fetches,
        beside,
        "1 each",
        fetches == repos.len(),
    )?;

    let synced = Synced {
        clusters: &clusters,
        access: &access,
        repos: &repos,
        apps: &apps,
        name,
    };
    let idle = synced.rest(&engine).await?;
    let config_maps = || {
        loads[0]
            .objects
            .iter()
            .filter(|object| object.kind() == "ConfigMap")
    };
    drift::idle(report, "Tenant", &clusters[0], config_maps()).await?;
    engine.terminate().await?;
    let engine = synced.restart(report).await?;
    synced.report_rest(report, idle, synced.rest(&engine).await?)?;
    synced
        .drift_during_a_sync(
            report,
            config_maps().skip(apps.len() / 20).take(apps.len() / 20),
        )
        .await
}

struct Synced<'a> {
    clusters: &'a [Sandbox],
    access: &'a Access,
    repos: &'a [Repo],
    apps: &'a [Object],
    name: String,
}

impl Synced<'_> {
    /// Starts an engine that has an empty cache, and that polls once in [`REST`].
    async fn restart(&self, report: &mut Report) -> Result<Engine> {
        let fetches = || self.repos.iter().map(Repo::fetches).sum::<usize>();
        let meter = Meter::start(self.clusters, self.access.user());
        let before = fetches();
        let poll = format!("{}s", REST.as_secs());
        let engine = Engine::tenant(self.access, &["--namespace", HOME, "--poll", &poll])
            .await?
            .quiet();
        eventually("it has read the repositories", async || {
            ensure!(
                fetches() >= before + self.repos.len(),
                "{} fetches",
                fetches() - before
            );
            Ok(())
        })
        .await;
        settle(Some(&engine)).await?;
        let synced = self.clusters[0]
            .list("Application", HOME)
            .await?
            .into_iter()
            .filter(team::is_synced)
            .count();
        ensure!(
            synced == self.apps.len(),
            "only {synced} Applications are synced after the restart"
        );
        let requests = meter.requests();
        let peak = meter::peak(&engine)?;
        let writes = requests.object_writes();
        let measured = format!("{writes} object writes, {peak:.1} MiB");
        let beside = requests;
        report.row(
            format!("{}: restart", self.name),
            measured,
            beside,
            format!("0, {MEBIBYTES} MiB"),
            writes == 0 && peak <= MEBIBYTES,
        )?;
        Ok(engine)
    }

    /// Commits relabel the objects of all repositories but the first, whose `spared` objects are
    /// edited meanwhile.
    async fn drift_during_a_sync(
        &self,
        report: &mut Report,
        spared: impl Iterator<Item = &Object>,
    ) -> Result<()> {
        let cluster = &self.clusters[0];
        let mut repairs = Vec::new();
        let mut observer = team::observe(cluster).await?;
        for (repo, apps) in self.repos.iter().zip(self.apps.chunks(100)).skip(1) {
            for app in apps {
                let mut service = objects::service(app.text("/spec/project"), app.name());
                service
                    .iter_mut()
                    .for_each(|object| object.set_label("release", "next"));
                repo.write(&format!("{}/all.yaml", app.name()), objects::text(&service));
            }
        }
        let commits: Vec<_> = self.repos[1..]
            .iter()
            .map(|repo| repo.commit("Relabel the applications"))
            .collect();
        if !commits.is_empty() {
            observer
                .until(|app| {
                    commits
                        .iter()
                        .any(|it| it == app.text("/status/sync/revision"))
                })
                .await?;
        }
        for declared in spared {
            repairs.push(drift::repair(cluster, declared).await?);
        }
        drift::report_busy(report, "Tenant", &repairs)
    }

    /// The requests and the CPU time in [`REST`].
    async fn rest(&self, engine: &Engine) -> Result<(usize, Duration)> {
        let meter = Meter::start(self.clusters, self.access.user());
        let before = meter::cpu(engine)?;
        sleep(REST).await;
        Ok((meter.requests().work(), meter::cpu(engine)? - before))
    }

    /// Rather than wait for the default period to pass, this extrapolates from one interval without
    /// a poll and one with a poll.
    fn report_rest(
        &self,
        report: &mut Report,
        idle: (usize, Duration),
        polling: (usize, Duration),
    ) -> Result<()> {
        let used = polling.1 + idle.1.mul_f64((DEFAULT_POLL - REST).div_duration_f64(REST));
        let requests = idle.0 + polling.0;
        let share = used.div_duration_f64(DEFAULT_POLL) * 100.0;
        let measured = format!("{requests} requests, {share:.2}% of a core");
        let beside = format!(
            "CPU in {} s: {}, or {} with a poll",
            REST.as_secs(),
            millis(idle.1),
            millis(polling.1)
        );
        Ok(report.row(
            format!("{}: at rest", self.name),
            measured,
            beside,
            "0, 1%",
            requests == 0 && share < 1.0,
        )?)
    }
}

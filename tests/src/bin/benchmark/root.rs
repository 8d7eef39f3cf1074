//! The root engine on a platform repository with one file of ten objects for each tenant.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tandem_manifest::Object;
use tandem_sync::watch::WatchQuery;
use tandem_tests::{
    git::{GitServer, Repo},
    sandbox::{Access, Engine, Parts, Program, Sandbox, unique},
};
use tokio::time::sleep;

use crate::{
    Args,
    baseline::{self, Baselines, Load},
    drift,
    meter::{self, Cost, HOME, Meter, settle},
    objects::{self, config_map, object, tenancy, version},
    observer::Observer,
    report::{Budget, Report, median, millis, worst},
};

const API_VERSION: &str = "configsync.gke.io/v1beta1";
const SYNC: &str = "root-sync";
const COMMITS: usize = 5;
/// The default period of a RootSync, so that the time at rest has a poll in it.
const REST: Duration = Duration::from_secs(15);

pub async fn usual(args: &Args, report: &mut Report) -> Result<()> {
    let mut platform = first_sync(args, report, args.scaled(200), 3, 35.0).await?;
    platform.one_change(report).await?;
    platform.restart(report).await?;
    platform.rest(report).await?;
    platform.drift(report).await?;
    platform.drift_during_a_sync(report).await
}

pub async fn large(args: &Args, report: &mut Report) -> Result<()> {
    let mut platform = first_sync(args, report, args.scaled(2000), 1, 150.0).await?;
    platform.one_change(report).await?;
    platform.restart(report).await?;
    platform.rest(report).await
}

/// Reports the medians of `runs`, in which the floor and the engine alternate.
async fn first_sync(
    args: &Args,
    report: &mut Report,
    tenants: usize,
    runs: usize,
    mebibytes: f64,
) -> Result<Platform> {
    let files: Vec<_> = (0..tenants)
        .map(|index| tenancy(&format!("tenant-{index}")))
        .collect();
    let repo = GitServer::start().repo("platform");
    let loads = [Load {
        objects: files.concat(),
        ..Load::default()
    }];
    files.iter().for_each(|file| write(&repo, file));
    repo.commit("Add the tenants");
    repo.git(&["repack", "-adq"]);
    let kubectl = baseline::kubectl(args, &loads).await?;
    let mut floors = Vec::new();
    let mut costs = Vec::new();
    let mut last = None;
    for _ in 0..runs {
        drop(last.take());
        floors.push(baseline::floor(&loads).await?);
        let cluster = Sandbox::start(Parts::ApiServer).await?;
        let (access, engine, cost) = start(&cluster, &repo).await?;
        ensure!(
            cost.requests.object_writes() >= loads[0].objects.len(),
            "it is synced after {}",
            cost.requests
        );
        costs.push(cost);
        last = Some((engine, cluster, access));
    }
    floors.sort_by_key(|floor| floor.time);
    costs.sort_by_key(|cost| cost.time);
    let name = format!("Root, {} objects", loads[0].objects.len());
    let baselines = Baselines {
        applies: floors[runs / 2],
        helm: None,
        kubectl,
    };
    report.first_sync(
        &name,
        &costs[runs / 2],
        &baselines,
        Budget {
            times_floor: 1.3,
            mebibytes,
        },
    )?;
    let (engine, cluster, access) = last.context("there was no run")?;
    Ok(Platform {
        engine,
        cluster,
        access,
        repo,
        files,
        name,
    })
}

/// Declares a RootSync, and only then starts an engine and waits until that has synced it.
pub async fn start(cluster: &Sandbox, repo: &Repo) -> Result<(Access, Engine, Cost)> {
    let access = cluster.cluster_admin().await?;
    let commit = repo.head();
    cluster
        .apply(&Program::root().arg("crds").succeeds().await)
        .await?;
    let spec = json!({
        "sourceFormat": "unstructured",
        "git": {"repo": repo.url(), "branch": "main", "auth": "none"},
    });
    cluster.apply_object(&objects::namespace(HOME)).await?;
    cluster
        .apply_object(&object(
            API_VERSION,
            "RootSync",
            HOME,
            SYNC,
            json!({"spec": spec}),
        ))
        .await?;
    let mut syncs =
        Observer::start(cluster, WatchQuery::new(API_VERSION, "RootSync", HOME)).await?;
    settle(None).await?;
    let meter = Meter::start([cluster], access.user());
    let engine = Engine::root(&access, &["--namespace", HOME]).await?;
    let end = syncs
        .until(|sync| sync.text("/status/lastSyncedCommit") == commit)
        .await?;
    let cost = meter.cost(&engine, end).await?;
    Ok((access, engine.quiet(), cost))
}

fn write(repo: &Repo, file: &[Object]) {
    repo.write(
        &format!("tenants/{}.yaml", file[0].name()),
        objects::text(file),
    );
}

struct Platform {
    engine: Engine,
    cluster: Sandbox,
    access: Access,
    repo: Repo,
    files: Vec<Vec<Object>>,
    name: String,
}

impl Platform {
    fn meter(&self) -> Meter {
        Meter::start([&self.cluster], self.access.user())
    }

    async fn request_sync(&self) -> Result<()> {
        let patch =
            json!({"metadata": {"annotations": {"tandem.gitops/sync-requested": unique("now")}}});
        Ok(self
            .cluster
            .merge("RootSync", HOME, SYNC, patch)
            .await
            .map(drop)?)
    }

    async fn wait_synced(&self, commit: &str) -> Result<()> {
        self.cluster
            .wait_for("RootSync", HOME, SYNC, "/status/lastSyncedCommit", commit)
            .await
            .map(drop)
    }

    async fn one_change(&mut self, report: &mut Report) -> Result<()> {
        let mut since_fetch = Vec::new();
        let mut since_request = Vec::new();
        let mut writes = 0;
        for round in 0..COMMITS {
            let index = round * self.files.len() / COMMITS;
            let new = format!("commit-{round}");
            let changed = config_map(self.files[index][0].name(), "settings-2", &new);
            let mut observer = drift::observe(&self.cluster, &changed).await?;
            let meter = self.meter();
            self.files[index][9] = changed;
            write(&self.repo, &self.files[index]);
            let commit = self.repo.commit("Change one object");
            let asked = Instant::now();
            let mut fetched = asked;
            let mut sent = self.repo.bytes_sent();
            let note_answers = async {
                loop {
                    let checked = Instant::now();
                    sleep(Duration::from_millis(1)).await;
                    if std::mem::replace(&mut sent, self.repo.bytes_sent()) != sent {
                        fetched = checked;
                    }
                }
            };
            let applied = tokio::select! {
                applied = async {
                    self.request_sync().await?;
                    observer.until(|it| version(it) == new).await
                } => applied?,
                never = note_answers => never,
            };
            since_fetch.push(applied - fetched);
            since_request.push(applied - asked);
            self.wait_synced(&commit).await?;
            settle(Some(&self.engine)).await?;
            writes = writes.max(meter.requests().object_writes());
        }
        let time = worst(&since_fetch);
        let usual = millis(median(&since_fetch));
        let whole = millis(median(&since_request));
        let measured = format!(
            "{writes} object write, worst of {COMMITS} {} after the fetch",
            millis(time)
        );
        let beside = format!("median {usual}; with the fetch {whole}");
        let is_met = writes == 1 && time <= Duration::from_millis(250);
        Ok(report.row(
            format!("{}: one changes", self.name),
            measured,
            beside,
            "1 write, 250 ms",
            is_met,
        )?)
    }

    async fn restart(&mut self, report: &mut Report) -> Result<()> {
        let meter = self.meter();
        let polls = self.repo.polls();
        self.engine.restart().await?;
        self.engine.wait_leading().await?;
        settle(Some(&self.engine)).await?;
        let requests = meter.requests();
        ensure!(
            self.repo.polls() > polls && requests.work() > 0,
            "the engine does nothing after its restart"
        );
        let writes = requests.object_writes();
        let peak = meter::peak(&self.engine)?;
        let measured = format!("{writes} object writes");
        let beside = format!("{requests}; {peak:.1} MiB");
        Ok(report.row(
            format!("{}: restart", self.name),
            measured,
            beside,
            "0",
            writes == 0,
        )?)
    }

    async fn rest(&self, report: &mut Report) -> Result<()> {
        let meter = self.meter();
        let before = meter::cpu(&self.engine)?;
        let polls = self.repo.polls();
        sleep(REST).await;
        let share = (meter::cpu(&self.engine)? - before).div_duration_f64(REST) * 100.0;
        let requests = meter.requests().work();
        let polls = self.repo.polls() - polls;
        let measured = format!("{requests} requests, {share:.2}% of a core");
        let beside = format!("{} s with {polls} poll of Git", REST.as_secs());
        Ok(report.row(
            format!("{}: at rest", self.name),
            measured,
            beside,
            "0, 1%",
            requests == 0 && share < 1.0,
        )?)
    }

    async fn drift(&self, report: &mut Report) -> Result<()> {
        drift::idle(
            report,
            "Root",
            &self.cluster,
            self.files.iter().flat_map(|file| &file[7..]),
        )
        .await
    }

    /// A commit relabels the objects of nine tenants in ten, and the others' are edited meanwhile.
    async fn drift_during_a_sync(&mut self, report: &mut Report) -> Result<()> {
        let spared = self.files.len().div_ceil(10);
        for file in &mut self.files[spared..] {
            file.iter_mut()
                .for_each(|object| object.set_label("release", "next"));
            write(&self.repo, file);
        }
        let mut namespaces =
            Observer::start(&self.cluster, WatchQuery::new("v1", "Namespace", "")).await?;
        let commit = self.repo.commit("Relabel the tenants");
        self.request_sync().await?;
        if spared < self.files.len() {
            namespaces.until(|it| it.label("release").is_some()).await?;
        }
        let mut repairs = Vec::new();
        for declared in self.files[..spared].iter().flat_map(|file| &file[7..]) {
            repairs.push(drift::repair(&self.cluster, declared).await?);
            if self
                .cluster
                .get("RootSync", HOME, SYNC)
                .await?
                .text("/status/lastSyncedCommit")
                == commit
            {
                break;
            }
        }
        drift::report_busy(report, "Root", &repairs)
    }
}

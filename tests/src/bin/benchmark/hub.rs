//! One tenant engine for a fleet: Helm charts from one repository, each on several clusters with
//! values of its own.

use std::{
    cell::Cell,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::json;
use tandem_manifest::{Object, yaml};
use tandem_sync::watch::WatchQuery;
use tandem_tests::{
    git::{GitServer, Repo},
    sandbox::{Engine, Program, Sandbox},
};
use tokio::time::sleep;

use crate::{
    Args,
    baseline::{self, Baselines, Load, apply},
    meter::{HOME, peak, settle},
    objects::{self, binding, config_map, object, version},
    observer::Observer,
    report::{Budget, Report, median, millis, worst},
    team,
};

const SERVERS: usize = 3;
const NAMESPACES_PER_CLUSTER: usize = 6;
const TOKEN: &str = "benchmark";
const MEBIBYTES: f64 = 250.0;
const PUSHES: usize = 10;
const TARGET: Duration = Duration::from_millis(500);

/// One chart on one cluster.
struct Release {
    chart: String,
    cluster: usize,
    namespace: String,
}

pub async fn run(args: &Args, report: &mut Report) -> Result<()> {
    let registrations = args.scaled(34);
    let charts = args.scaled(174);
    let releases = releases(registrations, charts, args.scaled(1214));
    let git = GitServer::start();
    let repo = git.repo("charts");
    (0..charts).for_each(|chart| write_chart(&repo, &format!("chart-{chart}"), "0"));
    repo.commit("Add the charts");
    repo.git(&["repack", "-adq"]);
    let (loads, helm) = render(&repo, &releases).await?;
    let kubectl = baseline::kubectl(args, &loads).await?;
    let applies = baseline::floor(&loads).await?;

    let clusters = baseline::servers(&loads).await?;
    let access = team::install(&clusters[0]).await?;
    register(&clusters, registrations).await?;
    let apps: Vec<_> = releases
        .iter()
        .map(|release| release.application(&repo))
        .collect();
    let (engine, cost) = team::start(&clusters, &access, &apps).await?;
    let objects: usize = loads.iter().map(|load| load.objects.len()).sum();
    ensure!(
        cost.requests.object_writes() >= objects,
        "they are synced after {}",
        cost.requests
    );
    let name = format!(
        "Hub, {registrations} clusters, {charts} charts, {} apps",
        apps.len()
    );
    let budget = Budget {
        times_floor: 1.5,
        mebibytes: MEBIBYTES,
    };
    report.first_sync(
        &name,
        &cost,
        &Baselines {
            applies,
            helm: Some(helm),
            kubectl,
        },
        budget,
    )?;

    let hub = Hub {
        engine,
        cluster: &clusters[0],
        git,
    };
    hub.pushes_by_a_team(report, args.scaled(5000)).await?;
    hub.pushes_to_a_chart(report, &repo, &releases[0]).await?;
    settle(Some(&hub.engine)).await?;
    let peak = peak(&hub.engine)?;
    let measured = format!("{peak:.1} MiB");
    let target = format!("{MEBIBYTES} MiB");
    Ok(report.row(
        "Hub: peak memory after all of these",
        measured,
        "",
        target,
        peak <= MEBIBYTES,
    )?)
}

/// The charts are assigned round-robin, and no chart is on one cluster twice.
fn releases(clusters: usize, charts: usize, count: usize) -> Vec<Release> {
    let release = |index: usize| {
        let chart = index % charts;
        let cluster = (index % charts + index / charts) % clusters;
        let namespace = format!(
            "cluster-{cluster}-part-{}",
            chart / clusters % NAMESPACES_PER_CLUSTER
        );
        Release {
            chart: format!("chart-{chart}"),
            cluster,
            namespace,
        }
    };
    (0..count.min(clusters * charts)).map(release).collect()
}

impl Release {
    fn application(&self, repo: &Repo) -> Object {
        let cluster = format!("cluster-{}", self.cluster);
        let mut app = team::application("fleet", &format!("{cluster}-{}", self.chart), repo);
        let spec = &mut app.0["spec"];
        spec["source"]["path"] = json!(format!("charts/{}", self.chart));
        spec["source"]["helm"] =
            json!({"releaseName": self.chart, "valuesObject": {"cluster": cluster}});
        spec["destination"] = json!({"name": cluster, "namespace": self.namespace});
        app
    }
}

fn write_chart(repo: &Repo, name: &str, version: &str) {
    repo.write(
        &format!("charts/{name}/Chart.yaml"),
        format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"),
    );
    repo.write(
        &format!("charts/{name}/values.yaml"),
        format!("cluster: none\nversion: '{version}'\n"),
    );
    for mut object in objects::service("{{ .Release.Namespace }}", name) {
        object.set_label("cluster", "{{ .Values.cluster }}");
        if object.kind() == "ConfigMap" {
            object.0["data"] = config_map("any", name, "{{ .Values.version }}").0["data"].take();
        }
        repo.write(
            &format!(
                "charts/{name}/templates/{}.yaml",
                object.kind().to_lowercase()
            ),
            objects::text([&object]),
        );
    }
}

/// Runs `helm template` for each release, on all cores. Returns each server's objects, and the
/// time.
async fn render(repo: &Repo, releases: &[Release]) -> Result<(Vec<Load>, Duration)> {
    let helm = Program::tool("helm").current_dir(repo.path());
    let run = async |release: &Release| {
        let Release {
            chart,
            cluster,
            namespace,
        } = release;
        let mut command = tokio::process::Command::from(helm.command());
        command.args([
            "template",
            chart,
            &format!("charts/{chart}"),
            "--namespace",
            namespace,
        ]);
        let output = command
            .arg(format!("--set=cluster=cluster-{cluster}"))
            .output()
            .await?;
        ensure!(
            output.status.success(),
            "helm failed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(output.stdout)
    };
    let cores = thread::available_parallelism()?.get();
    let started = Instant::now();
    let runs =
        stream::iter(releases).map(async |release| anyhow::Ok((release, run(release).await?)));
    let outputs: Vec<_> = runs.buffer_unordered(cores).try_collect().await?;
    let time = started.elapsed();
    let mut loads = Vec::from_iter((0..SERVERS).map(|_| Load::default()));
    for (release, output) in outputs {
        let load = &mut loads[release.cluster % SERVERS];
        let namespace = objects::namespace(&release.namespace);
        let documents = yaml::documents("Helm's output", &output)
            .map_err(|problems| anyhow::anyhow!("{problems:?}"))?;
        load.objects
            .extend(documents.into_iter().map(|document| Object(document.value)));
        if !load.namespaces.contains(&namespace) {
            load.namespaces.push(namespace);
        }
    }
    loads.retain(|load| !load.objects.is_empty());
    Ok((loads, time))
}

/// Registers each cluster with a token of its own. The hub's API server stands in for some of them.
async fn register(clusters: &[Sandbox], count: usize) -> Result<()> {
    let mut objects = vec![
        team::project(
            "fleet",
            json!({"destinations": [{"server": "*", "namespace": "cluster-*"}]}),
        ),
        object(
            "v1",
            "Secret",
            HOME,
            "argocd-secret",
            json!({"stringData": {"webhook.gitlab.secret": TOKEN}}),
        ),
    ];
    for index in 0..count {
        let name = format!("cluster-{index}");
        let server = &clusters[index % SERVERS];
        let deployer = binding("", "ClusterRole", "cluster-admin", (HOME, team::ACCOUNT));
        apply(server, &[objects::namespace(HOME), deployer]).await?;
        let access = server.service_account(HOME, team::ACCOUNT).await?;
        let tls = json!({"caData": STANDARD.encode(access.certificate_authority())});
        let config = json!({"bearerToken": access.token(), "tlsClientConfig": tls}).to_string();
        let data =
            json!({"stringData": {"name": name, "server": access.server(), "config": config}});
        let mut secret = object("v1", "Secret", HOME, &name, data);
        secret.set_label("argocd.argoproj.io/secret-type", "cluster");
        objects.push(secret);
    }
    apply(&clusters[0], &objects).await
}

struct Hub<'a> {
    engine: Engine,
    cluster: &'a Sandbox,
    git: GitServer,
}

impl Hub<'_> {
    /// Commits and sends the engine a webhook. Returns the time from then until the watched
    /// ConfigMap has the `new` version.
    async fn push(&self, repo: &Repo, observer: &mut Observer, new: &str) -> Result<Duration> {
        repo.commit("Change one object");
        let changed = repo.git(&["diff", "--name-only", "HEAD~"]);
        let request =
            self.engine
                .push_webhook(&repo.url(), TOKEN, &Vec::from_iter(changed.lines()))?;
        let started = Instant::now();
        let (answer, applied) =
            tokio::join!(request.send(), observer.until(|it| version(it) == new));
        answer?.error_for_status()?;
        Ok(applied? - started)
    }

    async fn pushes_by_a_team(&self, report: &mut Report, bulk_count: usize) -> Result<()> {
        let small = self.git.repo("small");
        let large = self.git.repo("large");
        let stage = |version: &str| {
            small.write(
                "web/all.yaml",
                objects::text([&config_map("small", "web", version)]),
            )
        };
        stage("first").commit("Add an application");
        let bulk: Vec<_> = (0..bulk_count)
            .map(|index| config_map("large", &format!("bulk-{index}"), "0"))
            .collect();
        for (index, file) in bulk.chunks(50).enumerate() {
            large.write(&format!("bulk/{index}.yaml"), objects::text(file));
        }
        large.commit("Add many objects");
        apply(self.cluster, &["small", "large"].map(objects::namespace)).await?;
        team::onboard(self.cluster, &["small", "large"]).await?;
        let mut observer =
            Observer::start(self.cluster, WatchQuery::new("v1", "ConfigMap", "small")).await?;
        self.cluster
            .apply_object(&team::application("small", "web", &small))
            .await?;
        observer.until(|_| true).await?;
        settle(Some(&self.engine)).await?;
        let mut round = 0;
        let mut push = async || {
            sleep(Duration::from_millis(300)).await;
            round += 1;
            self.push(
                stage(&format!("v{round}")),
                &mut observer,
                &format!("v{round}"),
            )
            .await
        };
        let mut times = Vec::new();
        for _ in 0..PUSHES {
            times.push(push().await?);
        }
        latency(report, "Hub: webhook to applied object", &times)?;

        let mut apps = team::observe(self.cluster).await?;
        self.cluster
            .apply_object(&team::application("large", "bulk", &large))
            .await?;
        times.clear();
        let has_ended = Cell::new(false);
        let keep_pushing = async {
            while !has_ended.get() {
                times.push(push().await?);
            }
            Ok(())
        };
        let sync = async {
            apps.until(|app| app.name() == "bulk" && team::is_synced(app))
                .await
                .map(|_| has_ended.set(true))
        };
        tokio::try_join!(keep_pushing, sync)?;
        latency(
            report,
            &format!("Hub: the same while another team syncs {bulk_count} objects"),
            &times,
        )
    }

    /// The hardest push: every Application of the fleet follows this repository.
    async fn pushes_to_a_chart(
        &self,
        report: &mut Report,
        repo: &Repo,
        release: &Release,
    ) -> Result<()> {
        let query = WatchQuery::new("v1", "ConfigMap", &release.namespace).named(&release.chart);
        let mut observer = Observer::start(self.cluster, query).await?;
        let mut times = Vec::new();
        for new in ["a", "b"] {
            settle(Some(&self.engine)).await?;
            write_chart(repo, &release.chart, new);
            times.push(self.push(repo, &mut observer, new).await?);
        }
        latency(
            report,
            "Hub: the same for one chart in the repository that all apps follow",
            &times,
        )
    }
}

fn latency(report: &mut Report, workload: &str, times: &[Duration]) -> Result<()> {
    let measured = format!("worst of {} {}", times.len(), millis(worst(times)));
    let is_met = !times.is_empty() && worst(times) < TARGET;
    Ok(report.row(
        workload,
        measured,
        format!("median {}", millis(median(times))),
        "500 ms",
        is_met,
    )?)
}

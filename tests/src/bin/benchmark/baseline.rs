//! What the same objects cost without an engine. Each baseline gets new API servers, as the engine
//! does.

use std::{
    fmt, fs,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use futures::{TryStreamExt, future::try_join_all, stream};
use tandem_manifest::Object;
use tandem_tests::sandbox::{Access, Client, Parts, Sandbox, scratch};

use crate::{
    Args,
    meter::{server_cpu, settle},
    objects,
    report::seconds,
};

const CONCURRENT: usize = 32;

/// One API server's part of a workload.
#[derive(Default)]
pub struct Load {
    /// These are created before timing starts.
    pub namespaces: Vec<Object>,
    pub objects: Vec<Object>,
}

#[derive(Clone, Copy)]
pub struct Floor {
    pub time: Duration,
    pub server_cpu: Duration,
}

pub struct Baselines {
    pub applies: Floor,
    /// The time for the runs of Helm, if the workload needs any.
    pub helm: Option<Duration>,
    pub kubectl: Option<Duration>,
}

impl Baselines {
    /// The time that the reported ratios are relative to.
    pub fn floor(&self) -> Duration {
        self.applies.time + self.helm.unwrap_or_default()
    }
}

impl fmt::Display for Baselines {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "floor {} (servers' CPU {})",
            seconds(self.applies.time),
            seconds(self.applies.server_cpu)
        )?;
        if let Some(helm) = self.helm {
            write!(f, " + Helm {}", seconds(helm))?;
        }
        if let Some(kubectl) = self
            .kubectl
            .map(|kubectl| kubectl + self.helm.unwrap_or_default())
        {
            let with = if self.helm.is_some() { " + Helm" } else { "" };
            write!(
                f,
                "; kubectl{with} {}, {:.2}×",
                seconds(kubectl),
                kubectl.div_duration_f64(self.floor())
            )?;
        }
        Ok(())
    }
}

/// New API servers, each with its load's Namespaces.
pub async fn servers(loads: &[Load]) -> Result<Vec<Sandbox>> {
    try_join_all(loads.iter().map(async |load| {
        let cluster = Sandbox::start(Parts::ApiServer).await?;
        apply(&cluster, &load.namespaces).await?;
        Ok(cluster)
    }))
    .await
}

pub async fn apply(client: &Client, objects: &[Object]) -> Result<()> {
    apply_each(objects.iter().map(|object| (client, object))).await
}

async fn apply_each<'a>(work: impl Iterator<Item = (&'a Client, &'a Object)>) -> Result<()> {
    let apply = async |(client, object): (&Client, &Object)| {
        Ok(client.apply_object(object).await.map(drop)?)
    };
    stream::iter(work.map(Ok))
        .try_for_each_concurrent(CONCURRENT, apply)
        .await
}

/// The baselines act as a ServiceAccount, so that they are authenticated, authorised and audited as
/// an engine is.
async fn admins(clusters: &[Sandbox]) -> Result<Vec<Access>> {
    try_join_all(clusters.iter().map(Sandbox::cluster_admin)).await
}

/// Bare server-side applies, [`CONCURRENT`] at a time, Namespaces first.
pub async fn floor(loads: &[Load]) -> Result<Floor> {
    let clusters = servers(loads).await?;
    let clients: Vec<_> = admins(&clusters)
        .await?
        .iter()
        .map(Access::client)
        .collect();
    // A client's first request is for discovery, which is not part of the floor.
    try_join_all(
        clients
            .iter()
            .map(|client| client.get("Namespace", "", "default")),
    )
    .await?;
    let longest = loads
        .iter()
        .map(|load| load.objects.len())
        .max()
        .unwrap_or_default();
    let of_each = |index| {
        clients
            .iter()
            .zip(loads)
            .filter_map(move |(client, load)| Some((client, load.objects.get(index)?)))
    };
    let (first, rest): (Vec<_>, Vec<_>) = (0..longest)
        .flat_map(of_each)
        .partition(|(_, it)| it.kind() == "Namespace");
    settle(None).await?;
    let cpu = server_cpu();
    let started = Instant::now();
    apply_each(first.into_iter()).await?;
    apply_each(rest.into_iter()).await?;
    Ok(Floor {
        time: started.elapsed(),
        server_cpu: server_cpu() - cpu,
    })
}

/// One `kubectl apply --server-side` for each API server, all at once.
pub async fn kubectl(args: &Args, loads: &[Load]) -> Result<Option<Duration>> {
    if args.no_kubectl {
        return Ok(None);
    }
    let clusters = servers(loads).await?;
    let folder = scratch("kubectl");
    let mut programs = Vec::new();
    for (index, (access, load)) in admins(&clusters).await?.iter().zip(loads).enumerate() {
        let file = folder.path().join(format!("{index}.yaml"));
        fs::write(&file, objects::text(&load.objects))?;
        programs.push(
            access
                .kubectl()
                .args(["apply", "--server-side", "--filename"])
                .arg(file),
        );
    }
    settle(None).await?;
    let started = Instant::now();
    try_join_all(programs.iter().map(async |program| {
        let status = tokio::process::Command::from(program.command())
            .stdout(Stdio::null())
            .status()
            .await?;
        ensure!(status.success(), "kubectl ended with {status}");
        Ok(())
    }))
    .await?;
    Ok(Some(started.elapsed()))
}

//! What an engine costs: CPU and memory from `/proc`, and requests from the API servers' audit
//! logs.

use std::{
    collections::BTreeMap,
    fmt, fs, process,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use tandem_tests::sandbox::{Audit, Engine, Request, Sandbox};
use tokio::time::sleep;

/// The unit of the times in `/proc/PID/stat`, which is the same on every Linux.
const TICK: Duration = Duration::from_millis(10);
/// The longest that anything may take before the run is aborted.
pub const LIMIT: Duration = Duration::from_secs(600);
/// The namespace of either engine.
pub const HOME: &str = "engine";

/// A process's name, parent and CPU time, without its children's.
fn stat(pid: &str) -> Option<(String, u32, Duration)> {
    let text = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    let (name, fields) = text.split_once('(')?.1.rsplit_once(") ")?;
    let field = |index| fields.split(' ').nth(index)?.parse::<u32>().ok();
    Some((name.into(), field(1)?, TICK * (field(11)? + field(12)?)))
}

pub fn cpu(engine: &Engine) -> Result<Duration> {
    Ok(stat(&engine.pid().to_string())
        .context("the engine has ended")?
        .2)
}

/// The CPU time of the API servers and etcds that this process runs.
pub fn server_cpu() -> Duration {
    let all = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .filter_map(|entry| stat(entry.ok()?.file_name().to_str()?));
    let ours = all.filter(|(name, parent, _)| {
        *parent == process::id() && ["etcd", "kube-apiserver"].contains(&&**name)
    });
    ours.map(|(_, _, time)| time).sum()
}

/// The most memory that it has had resident, in MiB.
pub fn peak(engine: &Engine) -> Result<f64> {
    let status = fs::read_to_string(format!("/proc/{}/status", engine.pid()))?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:"))
        .context("the engine has ended")?;
    Ok(kibibytes.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// Waits for a second in which the engine and the servers have next to nothing to do.
pub async fn settle(engine: Option<&Engine>) -> Result<()> {
    let used = || {
        anyhow::Ok((
            engine.map(cpu).transpose()?.unwrap_or_default(),
            server_cpu(),
        ))
    };
    let started = Instant::now();
    loop {
        let before = used()?;
        sleep(Duration::from_secs(1)).await;
        let after = used()?;
        if after.0 - before.0 <= TICK && after.1.saturating_sub(before.1) <= TICK * 20 {
            return Ok(());
        }
        ensure!(
            started.elapsed() < LIMIT,
            "the engine or the API server never comes to rest"
        );
    }
}

/// One user's requests, without those for Leases.
pub struct Requests(Vec<Request>);

impl Requests {
    fn count(&self, matches: impl Fn(&Request) -> bool) -> usize {
        self.0.iter().filter(|request| matches(request)).count()
    }

    /// Writes and dry runs, except for the inventories, statuses and Events in the engine's
    /// namespace.
    pub fn object_writes(&self) -> usize {
        self.count(|request| request.is_write() && request.namespace != HOME)
    }

    /// All except watches.
    pub fn work(&self) -> usize {
        self.count(|request| request.verb != "watch")
    }

    pub fn by_kind(&self) -> String {
        let mut counts = BTreeMap::<_, usize>::new();
        for Request {
            verb,
            resource,
            dry_run,
            code,
            ..
        } in &self.0
        {
            *counts
                .entry(format!(
                    "{verb} {resource}{} {code}",
                    if *dry_run { " (dry run)" } else { "" }
                ))
                .or_default() += 1;
        }
        counts
            .iter()
            .map(|(kind, count)| format!("{count:>7} {kind}\n"))
            .collect()
    }
}

impl fmt::Display for Requests {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let objects = self.object_writes();
        let writes = self.count(Request::is_write);
        let work = self.work();
        let others = writes - objects;
        let reads = work - writes;
        let watches = self.0.len() - work;
        write!(
            f,
            "{objects} object writes, {others} other writes, {reads} reads, {watches} watches"
        )
    }
}

/// Counts from its start.
pub struct Meter {
    audits: Vec<Audit>,
    user: String,
    server_cpu: Duration,
    started: Instant,
}

/// What a first sync has cost.
pub struct Cost {
    pub time: Duration,
    pub engine_cpu: Duration,
    pub server_cpu: Duration,
    /// In MiB.
    pub peak: f64,
    pub requests: Requests,
}

impl Meter {
    pub fn start<'a>(clusters: impl IntoIterator<Item = &'a Sandbox>, user: &str) -> Self {
        let audits = clusters.into_iter().map(Sandbox::audit).collect();
        Self {
            audits,
            user: user.into(),
            server_cpu: server_cpu(),
            started: Instant::now(),
        }
    }

    pub fn requests(&self) -> Requests {
        let all = self
            .audits
            .iter()
            .flat_map(|audit| audit.requests(&self.user));
        Requests(all.filter(|request| request.resource != "leases").collect())
    }

    /// The cost of an engine that started after the meter and was done at `end`, with whatever it
    /// does afterwards.
    pub async fn cost(&self, engine: &Engine, end: Instant) -> Result<Cost> {
        let server_cpu = server_cpu() - self.server_cpu;
        settle(Some(engine)).await?;
        let time = end - self.started;
        let engine_cpu = cpu(engine)?;
        let peak = peak(engine)?;
        Ok(Cost {
            time,
            engine_cpu,
            server_cpu,
            peak,
            requests: self.requests(),
        })
    }
}

//! The table, in Markdown, printed row by row.

use std::{fmt::Display, fs, io, thread, time::Duration};

use tandem_service::cli::{print_line, print_note};

use crate::{baseline::Baselines, meter::Cost};

pub struct Report {
    lists_requests: bool,
    has_miss: bool,
}

/// What a first sync may cost.
pub struct Budget {
    pub times_floor: f64,
    pub mebibytes: f64,
}

impl Report {
    pub fn start(scale: f64, lists_requests: bool) -> io::Result<Self> {
        let cpus = fs::read_to_string("/proc/cpuinfo")?;
        let model = cpus
            .lines()
            .find_map(|line| line.strip_prefix("model name")?.split_once(": "))
            .unwrap_or_default();
        let load = fs::read_to_string("/proc/loadavg")?;
        let build = if cfg!(debug_assertions) {
            "debug"
        } else {
            "release"
        };
        let cores = thread::available_parallelism()?;
        let load = load.split(' ').next().unwrap_or_default();
        print_line(format!(
            "{cores} cores of {}, load {load} at the start, {build} build, scale {scale}\n",
            model.1
        ))?;
        print_line("| Workload | Measured | Beside | Target | |\n|---|---|---|---|---|")?;
        Ok(Self {
            lists_requests,
            has_miss: false,
        })
    }

    pub fn row(
        &mut self,
        workload: impl Display,
        measured: impl Display,
        beside: impl Display,
        target: impl Display,
        is_met: bool,
    ) -> io::Result<()> {
        self.has_miss |= !is_met;
        let verdict = if is_met { "met" } else { "**missed**" };
        print_line(format!(
            "| {workload} | {measured} | {beside} | {target} | {verdict} |"
        ))
    }

    /// The rows for a first sync: its time, and its memory with what else it cost.
    pub fn first_sync(
        &mut self,
        name: &str,
        cost: &Cost,
        baselines: &Baselines,
        budget: Budget,
    ) -> io::Result<()> {
        let times = cost.time.div_duration_f64(baselines.floor());
        let measured = format!("{}, {times:.2}×", seconds(cost.time));
        let target = format!("{}×", budget.times_floor);
        self.row(
            format!("{name}: first sync"),
            measured,
            baselines,
            target,
            times <= budget.times_floor,
        )?;
        if self.lists_requests {
            print_note(cost.requests.by_kind());
        }
        let engine = seconds(cost.engine_cpu);
        let servers = seconds(cost.server_cpu);
        let beside = format!("CPU: engine {engine}, servers {servers}; {}", cost.requests);
        let measured = format!("{:.1} MiB", cost.peak);
        let target = format!("{} MiB", budget.mebibytes);
        self.row(
            format!("{name}: peak memory"),
            measured,
            beside,
            target,
            cost.peak <= budget.mebibytes,
        )
    }

    pub fn has_miss(&self) -> bool {
        self.has_miss
    }
}

pub fn seconds(time: Duration) -> String {
    format!("{:.2} s", time.as_secs_f64())
}

pub fn millis(time: Duration) -> String {
    format!("{:.1} ms", time.as_secs_f64() * 1000.0)
}

pub fn median(times: &[Duration]) -> Duration {
    let mut times = times.to_vec();
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}

pub fn worst(times: &[Duration]) -> Duration {
    times.iter().max().copied().unwrap_or_default()
}

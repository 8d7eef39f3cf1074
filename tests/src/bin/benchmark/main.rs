//! `cargo benchmark`: both engines on a real local control plane, each figure beside its baselines
//! from the same run.

mod baseline;
mod drift;
mod hub;
mod meter;
mod objects;
mod observer;
mod report;
mod root;
mod secrets;
mod team;
mod tenant;

use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use report::Report;
use tandem_service::cli::{self, Outcome};
use tandem_tests::sandbox::Program;

/// Measures Tandem against its targets. Exits with 1 if one is missed
#[derive(Parser)]
#[command(name = "cargo benchmark")]
struct Args {
    /// What to measure [default: all]
    workloads: Vec<Workload>,
    /// Multiply the workloads' sizes, such as by 0.05 for a trial. The targets are for 1
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0)]
    scale: f64,
    /// Leave out kubectl, the slowest baseline
    #[arg(long)]
    no_kubectl: bool,
    /// List each first sync's requests by verb and resource
    #[arg(long)]
    requests: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Workload {
    /// The root engine with 2,000 objects
    Root,
    /// The root engine with 20,000 objects
    RootLarge,
    /// The tenant engine with 1,000 plain Applications
    Tenant,
    /// The tenant engine with 34 clusters, 174 charts and 1,214 Applications
    Hub,
    /// Both engines beside 30,000 Secrets that are not theirs
    Secrets,
}

impl Args {
    fn scaled(&self, count: usize) -> usize {
        ((count as f64 * self.scale).round() as usize).max(1)
    }
}

fn main() -> ExitCode {
    let args = Args::parse();
    cli::main(async move {
        // They are built on first use, which must not happen during a measurement.
        drop((Program::root().command(), Program::tenant().command()));
        let mut report = Report::start(args.scale, args.requests)?;
        let chosen =
            |workload: &&Workload| args.workloads.is_empty() || args.workloads.contains(workload);
        for workload in Workload::value_variants().iter().filter(chosen) {
            match workload {
                Workload::Root => root::usual(&args, &mut report).await?,
                Workload::RootLarge => root::large(&args, &mut report).await?,
                Workload::Tenant => tenant::run(&args, &mut report).await?,
                Workload::Hub => hub::run(&args, &mut report).await?,
                Workload::Secrets => secrets::run(&args, &mut report).await?,
            }
        }
        anyhow::Ok(Outcome::findings_if(report.has_miss()))
    })
}

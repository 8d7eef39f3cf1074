//! The controller, run from the operator's machine for as long as a command needs one and the
//! cluster has none.
//!
//! It has the in-cluster engine's Lease, field manager and inventory, so the two never write at
//! once, and what one has applied costs the other nothing.

use std::{convert::Infallible, time::Duration};

use anyhow::{Context, Result, anyhow};
use tandem_configsync::{
    controller::{Controller, ENGINE, Options},
    rootsync::NAMESPACE,
};
use tandem_service::{
    cli::print_note,
    election::{Election, Identity},
    run::shutdown_on_signal,
};
use tandem_sync::Cluster;
use tokio::time::sleep;

/// How a local controller's name in the Lease begins.
const HOLDER_PREFIX: &str = "bootstrap";
/// How often a command polls for what it waits for.
pub const POLL_INTERVAL: Duration = Duration::from_millis(200);

fn election(cluster: &Cluster) -> Election {
    Election::new(
        cluster.client(),
        NAMESPACE,
        ENGINE,
        Identity::unique(HOLDER_PREFIX),
    )
}

/// Waits for `goal`, and meanwhile runs the controller whenever no other process leads. Leaves the
/// Lease free.
pub async fn run_until<T>(
    cluster: &Cluster,
    options: Options,
    goal: impl Future<Output = Result<T>>,
) -> Result<T> {
    let election = election(cluster);
    let controller = Controller::new(cluster.clone(), options);
    let interrupt = shutdown_on_signal()?;
    let lead = async {
        loop {
            let term = election.acquire().await;
            print_note("No engine leads in the cluster, so this command does its work");
            let Err(lost) = term.run::<Infallible>(controller.clone().run()).await;
            print_note(lost);
        }
    };
    let result = tokio::select! {
        result = goal => result,
        never = lead => never,
        () = interrupt.cancelled() => Err(anyhow!("interrupted; run the command again to finish")),
    };
    controller.audit.flush().await;
    let released = election
        .release()
        .await
        .context("cannot release the Lease; it expires by itself");
    let value = result?;
    released?;
    Ok(value)
}

/// Waits until an engine holds the Lease, and returns its name. Call it after [`run_until`], which
/// replaces a dead holder.
pub async fn wait_for_leader(cluster: &Cluster) -> Result<String> {
    let election = election(cluster);
    let interrupt = shutdown_on_signal()?;
    loop {
        let holder = election.holder().await?;
        if let Some(engine) = holder.filter(|name| !name.starts_with(&format!("{HOLDER_PREFIX}_")))
        {
            return Ok(engine);
        }
        interrupt
            .run_until_cancelled(sleep(POLL_INTERVAL))
            .await
            .context("interrupted")?;
    }
}

//! Waiting on conditions. Until its condition holds, a probe returns an error that describes what
//! it saw. On a timeout, the last error is reported.

use std::{fmt::Debug, time::Duration};

use anyhow::{Result, anyhow, ensure};
use tokio::time::{Instant, sleep, timeout_at};

/// The usual deadline. It is generous because it costs nothing while tests pass.
pub const TIMEOUT: Duration = Duration::from_secs(90);
const FIRST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(250);

/// Calls `probe` until it succeeds or `limit` has passed.
pub async fn within<T>(
    limit: Duration,
    what: &str,
    mut probe: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let deadline = Instant::now() + limit;
    let mut pause = FIRST_PAUSE;
    let mut last = anyhow!("no answer");
    while Instant::now() < deadline {
        match timeout_at(deadline, probe()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(seen)) => last = seen,
            Err(_) => break,
        }
        sleep(pause).await;
        pause = pause.mul_f32(1.5).min(LONGEST_PAUSE);
    }
    Err(anyhow!(
        "waited {limit:?} in vain until {what}; last seen: {last:#}"
    ))
}

/// Calls `probe` until it succeeds, and panics after [`TIMEOUT`].
pub async fn eventually<T>(what: &str, probe: impl AsyncFnMut() -> Result<T>) -> T {
    within(TIMEOUT, what, probe)
        .await
        .unwrap_or_else(|error| panic!("{error}"))
}

/// Calls `probe` until it returns `expected`, and panics after [`TIMEOUT`].
pub async fn eventually_eq<E: Debug, T: Debug + PartialEq<E>>(
    what: &str,
    expected: E,
    mut probe: impl AsyncFnMut() -> Result<T>,
) {
    eventually(what, async || {
        let seen = probe().await?;
        ensure!(seen == expected, "{seen:?}, not {expected:?}");
        Ok(())
    })
    .await;
}

/// Calls `probe` for the whole of `period`, and panics when it fails. For showing that something
/// does not happen.
pub async fn throughout(period: Duration, what: &str, mut probe: impl AsyncFnMut() -> Result<()>) {
    let end = Instant::now() + period;
    loop {
        if let Err(seen) = probe().await {
            panic!("it stopped being true that {what}: {seen:#}");
        }
        if Instant::now() >= end {
            return;
        }
        sleep(LONGEST_PAUSE).await;
    }
}

//! Distinguishes a quiet server from one that has died without closing its connections.
//!
//! While nothing comes from a server, one of its watches at a time probes it with a request.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Error;

/// How long a silence lasts before each probe.
const PROBE_INTERVAL: Duration = Duration::from_secs(15);
/// The server counts as dead after this many probes with no response. A single one may have been
/// dropped with its watch.
const MAX_PROBES: u32 = 2;

pub(crate) struct Keepalive(Mutex<Silence>);

struct Silence {
    /// When it began, or when the last probe did.
    since: Instant,
    probes: u32,
}

impl Default for Keepalive {
    fn default() -> Self {
        Self(Mutex::new(Silence {
            since: Instant::now(),
            probes: 0,
        }))
    }
}

impl Keepalive {
    /// Records that something has come from the server.
    pub fn record_activity(&self) {
        *self.0.lock() = Silence {
            since: Instant::now(),
            probes: 0,
        };
    }

    /// Returns once the server counts as dead. Of all the callers that wait here, one at a time
    /// runs its `probe`.
    pub async fn wait_until_dead<F: Future>(&self, probe: impl Fn() -> F) -> Error {
        while self.claim_next_probe().await {
            // Boxed, because nearly all who wait never need the room.
            timeout(PROBE_INTERVAL, Box::pin(probe())).await.ok();
        }
        Error::Unreachable("it has stopped answering".into())
    }

    /// Waits until a probe is due, and counts it as the caller's. Returns false if all the probes
    /// have been used up.
    async fn claim_next_probe(&self) -> bool {
        loop {
            let due = {
                let mut silence = self.0.lock();
                let now = Instant::now();
                let due = silence.since + PROBE_INTERVAL;
                if now >= due {
                    if silence.probes == MAX_PROBES {
                        return false;
                    }
                    silence.since = now;
                    silence.probes += 1;
                    return true;
                }
                due
            };
            sleep_until(due).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use futures::future::join_all;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn one_watch_at_a_time_probes_and_all_fail_together_when_no_response_comes() {
        for watches in [1, 4] {
            let keepalive = Keepalive::default();
            let started = Instant::now();
            let probes = Mutex::new(Vec::new());
            let probe = || async {
                let second = started.elapsed().as_secs();
                probes.lock().push(second);
                if second <= 30 {
                    keepalive.record_activity()
                } else {
                    pending().await
                }
            };
            let ends = join_all((0..watches).map(async |_| {
                keepalive.wait_until_dead(probe).await;
                started.elapsed().as_secs()
            }));
            assert_eq!(ends.await, vec![75; watches]);
            assert_eq!(*probes.lock(), [15, 30, 45, 60]);
        }
    }
}

//! Tells a server that has nothing to say from one that is gone without having closed its
//! connections.
//!
//! While nothing comes from a server, one of its watches at a time prods it with a request.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until, timeout};

use crate::Error;

/// How long a silence lasts before each prod.
const QUIET: Duration = Duration::from_secs(15);
/// The server counts as gone when this many have gone unanswered. A single one may have been
/// dropped with its watch.
const PRODS: u32 = 2;

pub(crate) struct Keepalive(Mutex<Silence>);

struct Silence {
    /// When it began, or when the last prod did.
    since: Instant,
    prods: u32,
}

impl Default for Keepalive {
    fn default() -> Self {
        Self(Mutex::new(Silence {
            since: Instant::now(),
            prods: 0,
        }))
    }
}

impl Keepalive {
    /// Notes that something has come from the server.
    pub fn beat(&self) {
        *self.0.lock() = Silence {
            since: Instant::now(),
            prods: 0,
        };
    }

    /// Ends once the server counts as gone. Of all who wait here, one at a time gets to `prod`.
    pub async fn stops<F: Future>(&self, prod: impl Fn() -> F) -> Error {
        while self.is_time_to_prod().await {
            // Boxed, because nearly all who wait never need the room.
            timeout(QUIET, Box::pin(prod())).await.ok();
        }
        Error::Unreachable("it has stopped answering".into())
    }

    /// Waits for that, or gives false once there have been enough prods.
    async fn is_time_to_prod(&self) -> bool {
        loop {
            let due = {
                let mut silence = self.0.lock();
                let now = Instant::now();
                match silence.since + QUIET {
                    due if now < due => due,
                    _ if silence.prods == PRODS => return false,
                    _ => {
                        *silence = Silence {
                            since: now,
                            prods: silence.prods + 1,
                        };
                        return true;
                    }
                }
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
    async fn one_watch_at_a_time_prods_and_all_fail_together_once_that_is_not_answered() {
        for watches in [1, 4] {
            let keepalive = Keepalive::default();
            let started = Instant::now();
            let prods = Mutex::new(Vec::new());
            let prod = || async {
                let second = started.elapsed().as_secs();
                prods.lock().push(second);
                if second <= 30 {
                    keepalive.beat()
                } else {
                    pending().await
                }
            };
            let ends = join_all((0..watches).map(async |_| {
                keepalive.stops(prod).await;
                started.elapsed().as_secs()
            }));
            assert_eq!(ends.await, vec![75; watches]);
            assert_eq!(*prods.lock(), [15, 30, 45, 60]);
        }
    }
}

//! Backs off from a server that responds with `Retry-After`.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::{Response, header::RETRY_AFTER};

/// The longest `Retry-After` that is honoured.
const MAX_DELAY: Duration = Duration::from_secs(600);

/// No request may be sent yet.
#[derive(Debug, thiserror::Error)]
#[error(
    "the server has asked for a pause, so no request is sent until that ends; if this recurs, \
     poll less often"
)]
pub(crate) struct RateLimited;

/// The time before which no request may be sent, if the server has set one.
#[derive(Default)]
pub(crate) struct RetryAfter(Mutex<Option<Instant>>);

impl RetryAfter {
    /// Fails for as long as no request may be sent.
    pub fn check(&self) -> Result<(), RateLimited> {
        match *self.0.lock() {
            Some(until) if Instant::now() < until => Err(RateLimited),
            _ => Ok(()),
        }
    }

    /// Starts backing off, and fails, if `response` is an error with a `Retry-After` header.
    pub fn record(&self, response: &Response) -> Result<(), RateLimited> {
        if response.error_for_status_ref().is_ok() {
            return Ok(());
        }
        let header = response.headers().get(RETRY_AFTER);
        let Some(seconds) = header.and_then(|value| value.to_str().ok()?.parse().ok()) else {
            return Ok(());
        };
        *self.0.lock() = Some(Instant::now() + Duration::from_secs(seconds).min(MAX_DELAY));
        Err(RateLimited)
    }
}

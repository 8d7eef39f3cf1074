//! A server's wish to be left alone for a while.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use reqwest::{Response, header::RETRY_AFTER};

/// The most of a `Retry-After` that is honoured.
const LONGEST: Duration = Duration::from_secs(600);
const REASON: &str = "the server has asked for a pause, and is not asked until that ends; if this recurs, poll less \
 often";

/// When the pause ends, if one was asked for.
#[derive(Default)]
pub(crate) struct Pause(Mutex<Option<Instant>>);

impl Pause {
    /// Fails for as long as no request may be sent.
    pub fn check(&self) -> Result<(), &'static str> {
        if self.0.lock().is_some_and(|until| Instant::now() < until) {
            Err(REASON)
        } else {
            Ok(())
        }
    }

    /// Begins a pause, and fails, if `answer` is a refusal that asks for one.
    pub fn heed(&self, answer: &Response) -> Result<(), &'static str> {
        let asked = answer
            .headers()
            .get(RETRY_AFTER)
            .and_then(|value| value.to_str().ok()?.parse().ok());
        let Some(seconds) = asked.filter(|_| answer.error_for_status_ref().is_err()) else {
            return Ok(());
        };
        *self.0.lock() = Some(Instant::now() + Duration::from_secs(seconds).min(LONGEST));
        Err(REASON)
    }
}

//! Times as a status keeps them, and durations as people write them.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

/// Keeps a time plus a wait within the calendar.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Reads whole seconds or a Go duration such as `1m30s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let go = || {
        text.parse::<kube::core::Duration>()
            .ok()
            .filter(|read| !read.is_negative())
            .map(Duration::from)
    };
    let read = text.parse().ok().map(Duration::from_secs).or_else(go);
    let read = read.filter(|read| !text.is_empty() && *read <= LONGEST);
    read.ok_or_else(|| format!("{text:?} is not a duration such as 30s or 5m, of at most a year"))
}

/// The same for a period or a time-out, which must not be zero.
pub fn period(text: &str) -> Result<Duration, String> {
    Some(duration(text)?)
        .filter(|period| !period.is_zero())
        .ok_or("it must be more than zero".into())
}

/// The present time in whole seconds, which is all that a status keeps.
pub fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

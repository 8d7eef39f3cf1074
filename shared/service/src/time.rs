//! Times as a status keeps them, and durations as people write them.

use std::time::Duration;

use k8s_openapi::jiff::Timestamp;

/// Keeps a time plus a wait within the calendar.
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);

/// Reads whole seconds or a Go duration such as `1m30s`.
pub fn duration(text: &str) -> Result<Duration, String> {
    let parsed = match text.parse::<u64>() {
        Ok(seconds) => Some(Duration::from_secs(seconds)),
        Err(_) => match text.parse::<kube::core::Duration>() {
            Ok(go) if !go.is_negative() && !text.is_empty() => Some(Duration::from(go)),
            _ => None,
        },
    };
    match parsed {
        Some(duration) if duration <= LONGEST => Ok(duration),
        _ => Err(format!(
            "{text:?} is not a duration such as 30s or 5m, of at most a year"
        )),
    }
}

/// The same for a period or a time-out, which must not be zero.
pub fn period(text: &str) -> Result<Duration, String> {
    let period = duration(text)?;
    if period.is_zero() {
        return Err("it must be more than zero".into());
    }
    Ok(period)
}

/// The present time in whole seconds, which is all that a status keeps.
pub fn now() -> Timestamp {
    Timestamp::from_second(Timestamp::now().as_second()).unwrap_or_default()
}

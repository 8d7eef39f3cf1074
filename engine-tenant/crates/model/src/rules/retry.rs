//! The backoff between a sync's retries.

use std::time::Duration;

use tandem_service::time::duration;

use crate::application::spec::{Backoff, Retry};

/// A duration in `retry.backoff` is malformed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("retry.backoff.{field}: {cause}")]
pub struct BadDuration {
    field: &'static str,
    cause: String,
}

/// The retries of an automated sync whose Application sets none.
pub fn automated_default() -> Retry {
    Retry {
        limit: 5,
        ..Retry::default()
    }
}

/// The wait before retry number `count`, from 1. As in Argo CD, the first wait is already
/// `duration` times `factor`.
pub fn delay(retry: &Retry, count: u32) -> Result<Duration, BadDuration> {
    let Backoff {
        duration: first,
        factor,
        max_duration,
    } = retry.backoff.clone().unwrap_or_default();
    let read = |field: &'static str, written: Option<String>, default: &str| {
        let text = written.filter(|text| !text.is_empty());
        duration(text.as_deref().unwrap_or(default)).map_err(|cause| BadDuration { field, cause })
    };
    let first = read("duration", first, "5s")?;
    let longest = read("maxDuration", max_duration, "3m")?;
    let wait = first
        .saturating_mul(factor.unwrap_or(2).saturating_pow(count))
        .min(longest);
    // With no limit on retries, no wait would be a busy loop against the API server.
    Ok(wait.max(Duration::from_secs(1)))
}

/// Whether retry number `count`, from 1, is allowed.
pub fn allows(retry: &Retry, count: u32) -> bool {
    retry.limit < 0 || i64::from(count) <= retry.limit
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn waits(backoff: serde_json::Value) -> Result<Vec<u64>, BadDuration> {
        let retry = serde_json::from_value(json!({"backoff": backoff})).unwrap();
        [1, 2, 3, 4, 5, u32::MAX]
            .into_iter()
            .map(|count| Ok(delay(&retry, count)?.as_secs()))
            .collect()
    }

    #[test]
    fn retries_wait_as_long_as_in_argo_cd() {
        let written = json!({"duration": "10s", "factor": 2, "maxDuration": "3m"});
        assert_eq!(waits(written).unwrap(), [20, 40, 80, 160, 180, 180]);
        assert_eq!(waits(json!({})).unwrap(), [10, 20, 40, 80, 160, 180]);
        assert_eq!(
            waits(json!({"duration": "7", "factor": 1})).unwrap(),
            [7; 6]
        );
        assert_eq!(waits(json!({"duration": "0s"})).unwrap(), [1; 6]);
    }

    #[test]
    fn a_bad_duration_names_its_field() {
        for text in ["soon", "-5s", "99999999999999"] {
            assert!(
                waits(json!({"maxDuration": text}))
                    .unwrap_err()
                    .to_string()
                    .contains("retry.backoff.maxDuration")
            );
        }
    }

    #[test]
    fn a_negative_limit_is_no_limit() {
        let limit = |limit| Retry {
            limit,
            ..Retry::default()
        };
        assert!(
            allows(&limit(2), 2)
                && !allows(&limit(2), 3)
                && !allows(&limit(0), 1)
                && allows(&limit(-1), 900)
        );
    }
}

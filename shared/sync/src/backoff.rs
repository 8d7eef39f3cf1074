//! How long to wait before trying again.

use std::time::Duration;

/// Doubles `first` for each earlier failure, up to `longest`. Up to a quarter is taken off at
/// random, so that callers who failed together do not return together.
pub fn backoff(earlier_failures: u32, first: Duration, longest: Duration) -> Duration {
    first
        .saturating_mul(1 << earlier_failures.min(20))
        .min(longest)
        .mul_f64(1.0 - fastrand::f64() / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_wait_doubles_up_to_its_limit() {
        for (failures, seconds) in [(0, 1.0), (1, 2.0), (3, 8.0), (4, 10.0), (u32::MAX, 10.0)] {
            let wait =
                backoff(failures, Duration::from_secs(1), Duration::from_secs(10)).as_secs_f64();
            assert!(
                (seconds * 0.75..=seconds).contains(&wait),
                "{failures}: {wait}"
            );
        }
    }
}

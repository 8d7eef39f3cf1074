//! Detects a fight, in which another writer keeps undoing the repairs of an object, and backs off
//! without giving up.

use std::{collections::HashMap, time::Duration};

use tandem_manifest::ObjectId;
use tokio::time::Instant;

use crate::drift::is_policy;

/// This many repairs, each within [`QUIET_PERIOD`] of the one before, are a fight.
const FIGHT_THRESHOLD: u32 = 5;
/// Longer than the longest pause, so that pausing cannot end a fight by itself.
const QUIET_PERIOD: Duration = Duration::from_secs(45);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A NetworkPolicy or another policy must not stay changed for long, however persistent the other
/// writer.
const LONGEST_POLICY_PAUSE: Duration = Duration::from_secs(2);

/// The objects that were repaired lately.
#[derive(Default)]
pub(super) struct RecentRepairs(HashMap<ObjectId, Repairs>);

struct Repairs {
    count: u32,
    last: Instant,
}

impl RecentRepairs {
    /// Records a repair, and returns whether the object is being fought over.
    pub fn record_repair(&mut self, id: &ObjectId, now: Instant) -> bool {
        self.0
            .retain(|_, repairs| now < repairs.last + QUIET_PERIOD);
        let repairs = self.0.entry(id.clone()).or_insert(Repairs {
            count: 0,
            last: now,
        });
        repairs.count = repairs.count.saturating_add(1);
        repairs.last = now;
        repairs.count >= FIGHT_THRESHOLD
    }

    /// The earliest time for the next repair of an object that is being fought over.
    pub fn next_repair(&self, id: &ObjectId) -> Option<Instant> {
        let repairs = self.0.get(id)?;
        let doublings = repairs.count.checked_sub(FIGHT_THRESHOLD)?.min(16);
        let longest = if is_policy(id) {
            LONGEST_POLICY_PAUSE
        } else {
            LONGEST_PAUSE
        };
        Some(repairs.last + FIRST_PAUSE.saturating_mul(1 << doublings).min(longest))
    }

    /// When a fight ends, if the other writer stops.
    pub fn ends(&self, id: &ObjectId) -> Option<Instant> {
        let repairs = self.0.get(id)?;
        if repairs.count < FIGHT_THRESHOLD {
            return None;
        }
        Some(repairs.last + QUIET_PERIOD)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fight_slows_repairs_less_on_policy_kinds_and_ends_after_a_quiet_period() {
        let start = Instant::now();
        for (kind, longest) in [
            ("ResourceQuota", LONGEST_POLICY_PAUSE),
            ("ConfigMap", LONGEST_PAUSE),
        ] {
            let id = ObjectId::new("", kind, "shop", "a");
            let mut repairs = RecentRepairs::default();
            assert!((1..FIGHT_THRESHOLD).all(|_| !repairs.record_repair(&id, start)));
            assert_eq!(repairs.next_repair(&id), None);
            assert!((0..40).all(|_| repairs.record_repair(&id, start)));
            assert_eq!(repairs.next_repair(&id), Some(start + longest));
            assert!(!repairs.record_repair(&id, start + QUIET_PERIOD));
        }
    }
}

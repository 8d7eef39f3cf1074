//! Noticing a writer that keeps coming back, and slowing down without giving up.

use std::{collections::HashMap, time::Duration};

use tandem_manifest::ObjectId;
use tokio::time::Instant;

use super::is_policy;

/// This many repairs, each within [`CALM`] of the one before, are a fight.
const ROUNDS: u32 = 5;
/// Longer than the longest pause, so that pausing cannot end a fight by itself.
const CALM: Duration = Duration::from_secs(45);
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A firewall must not stay open for long, however stubborn the other writer.
const LONGEST_POLICY_PAUSE: Duration = Duration::from_secs(2);

/// The objects that were repaired lately.
#[derive(Default)]
pub struct Fights(HashMap<ObjectId, (u32, Instant)>);

impl Fights {
    /// Counts a repair, and tells whether the object is being fought over.
    pub fn count(&mut self, id: &ObjectId, now: Instant) -> bool {
        self.0.retain(|_, (_, last)| now < *last + CALM);
        let (rounds, last) = self.0.entry(id.clone()).or_insert((0, now));
        (*rounds, *last) = (rounds.saturating_add(1), now);
        *rounds >= ROUNDS
    }

    /// The earliest time for the next repair of an object that is being fought over.
    pub fn next_repair(&self, id: &ObjectId) -> Option<Instant> {
        let (rounds, last) = self.0.get(id)?;
        let longest = if is_policy(id) {
            LONGEST_POLICY_PAUSE
        } else {
            LONGEST_PAUSE
        };
        Some(
            *last
                + FIRST_PAUSE
                    .saturating_mul(1 << rounds.checked_sub(ROUNDS)?.min(16))
                    .min(longest),
        )
    }

    /// When a fight ends, if the other writer stays away.
    pub fn ends(&self, id: &ObjectId) -> Option<Instant> {
        self.0
            .get(id)
            .filter(|(rounds, _)| *rounds >= ROUNDS)
            .map(|(_, last)| *last + CALM)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fight_slows_repairs_less_on_policy_kinds_and_ends_in_calm() {
        let start = Instant::now();
        for (kind, longest) in [
            ("ResourceQuota", LONGEST_POLICY_PAUSE),
            ("ConfigMap", LONGEST_PAUSE),
        ] {
            let id = ObjectId::new("", kind, "shop", "a");
            let mut fights = Fights::default();
            assert!((1..ROUNDS).all(|_| !fights.count(&id, start)));
            assert_eq!(fights.next_repair(&id), None);
            assert!((0..40).all(|_| fights.count(&id, start)));
            assert_eq!(fights.next_repair(&id), Some(start + longest));
            assert!(!fights.count(&id, start + CALM));
        }
    }
}

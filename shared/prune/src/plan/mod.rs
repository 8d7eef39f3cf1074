//! The planner's steps, in order. Each candidate is first evaluated on its own, then the batch as a
//! whole, and then each candidate together with those that it is related to.

mod candidate;
mod propagate;
mod rules;

use tandem_manifest::ObjectId;

use self::{candidate::Candidate, rules::Rules};
use crate::{Entry, Policy, Verdict, World};

/// Decides what happens to each candidate. The verdicts are in the same order as the candidates.
pub fn plan(candidates: &[Entry], world: &World, policy: &Policy) -> Vec<(ObjectId, Verdict)> {
    let entries = candidates;
    let cascades = world.cascades(entries.iter().map(|entry| &entry.id));
    let mut candidates: Vec<_> = entries
        .iter()
        .zip(cascades)
        .map(|(entry, cascade)| Candidate::new(entry, cascade, world))
        .collect();
    let rules = Rules::new(&candidates, world, *policy);
    for candidate in &mut candidates {
        if candidate.is_undecided() {
            candidate.blocker = match rules.cascade_in_use(candidate) {
                Some(reason) => Some(Verdict::Retain(reason)),
                None => rules.missing_consent(candidate),
            };
        }
    }
    rules.hold_large_batch(&mut candidates, entries);
    propagate::blockers(&mut candidates, world, *policy);
    rules.wait_for_applications(&mut candidates);
    candidates
        .into_iter()
        .map(|candidate| (candidate.entry.id.clone(), candidate.into_verdict()))
        .collect()
}

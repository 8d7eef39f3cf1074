//! Propagates what blocks one candidate's deletion to the candidates that are related to it:
//!
//! - its parents, whose deletion would delete it;
//! - its dependencies, which it needs for as long as it exists;
//! - its contents, if it is a Namespace or a CRD.

use std::collections::HashMap;

use tandem_manifest::ObjectId;

use super::candidate::Candidate;
use crate::{Entry, Policy, Reason, Role, Verdict, World};

/// Propagates blockers until nothing changes. A verdict can only get stricter, so this terminates.
pub(super) fn blockers(candidates: &mut [Candidate], world: &World, policy: Policy) {
    let relations = Relations::new(candidates, world, policy);
    // Retained candidates propagate first, so that nothing is held for a Namespace that turns out
    // to be retained.
    let mut unvisited = Vec::from_iter(0..candidates.len());
    unvisited.sort_by_key(|index| candidates[*index].is_retained());
    while let Some(index) = unvisited.pop() {
        for (other, verdict) in relations.implied_by(index, candidates) {
            if let Some(verdict) = verdict
                && candidates[other].tighten(verdict)
            {
                unvisited.push(other);
            }
        }
    }
}

/// How the candidates are related, by their indexes.
struct Relations<'a> {
    world: &'a World,
    policy: Policy,
    by_id: HashMap<&'a ObjectId, usize>,
    /// For each candidate, the candidates that have it in their cascade.
    parents: Vec<Vec<usize>>,
    /// The Namespaces and CRDs.
    containers: Vec<usize>,
}

impl<'a> Relations<'a> {
    fn new(candidates: &[Candidate<'a>], world: &'a World, policy: Policy) -> Self {
        let by_id: HashMap<_, _> = candidates
            .iter()
            .enumerate()
            .map(|(index, candidate)| (&candidate.entry.id, index))
            .collect();
        let mut parents = vec![Vec::new(); candidates.len()];
        let mut containers = Vec::new();
        for (index, candidate) in candidates.iter().enumerate() {
            for node in &candidate.cascade {
                if let Some(&child) = by_id.get(&node.id) {
                    parents[child].push(index);
                }
            }
            if candidate.entry.id.is_namespace_or_crd() {
                containers.push(index);
            }
        }
        Self {
            world,
            policy,
            by_id,
            parents,
            containers,
        }
    }

    /// What one candidate's blocker implies for each related candidate, if anything.
    fn implied_by(&self, index: usize, candidates: &[Candidate]) -> Vec<(usize, Option<Verdict>)> {
        let mut implied = Vec::new();
        let entry = candidates[index].entry;
        let Some(blocker) = &candidates[index].blocker else {
            return implied;
        };
        for &parent in &self.parents[index] {
            implied.push((parent, for_parent(blocker, &entry.id)));
        }
        // A candidate that could not be read is in no cascade, but still has its Namespace and CRD.
        for &container in &self.containers {
            if self
                .world
                .contains(&candidates[container].entry.id, &entry.id)
            {
                implied.push((container, for_parent(blocker, &entry.id)));
            }
        }
        for id in &entry.depends_on {
            if let Some(&dependency) = self.by_id.get(id) {
                let why = format!("{} depends on it", entry.id);
                let may_be_held = !candidates[dependency].entry.allows_deletion;
                implied.push((dependency, while_undecided(blocker, why, may_be_held)));
            }
        }
        if entry.id.is_namespace_or_crd() && self.policy != Policy::OwnerDeleted {
            for (content, candidate) in candidates.iter().enumerate() {
                if self.world.contains(&entry.id, &candidate.entry.id) {
                    implied.push((content, for_content(blocker, &entry.id, candidate.entry)));
                }
            }
        }
        implied
    }
}

/// What the blocker of `child` implies for a candidate whose deletion would delete `child`.
fn for_parent(blocker: &Verdict, child: &ObjectId) -> Option<Verdict> {
    match blocker {
        Verdict::Delete(_) | Verdict::Retain(Reason::NotOurs) => None,
        Verdict::Retain(_) => Some(Verdict::Retain(Reason::InUse(child.clone()))),
        Verdict::Wait(cause) => {
            let why = format!("{child} would be deleted with it, and {cause}");
            Some(Verdict::Wait(Reason::Unknown(why)))
        }
        Verdict::NeedsApproval(_) => {
            let why = format!("{child} would be deleted with it");
            Some(Verdict::NeedsApproval(Reason::Held(why)))
        }
    }
}

/// What the blocker of a Namespace or CRD implies for a candidate in it.
fn for_content(blocker: &Verdict, container: &ObjectId, content: &Entry) -> Option<Verdict> {
    match (content.role, blocker) {
        (Role::Grant, _) => None,
        (Role::Limit, Verdict::Retain(Reason::InUse(_) | Reason::InUseBy(..)))
            if content.approved.is_empty() =>
        {
            let why = format!("it limits {container}, which stays because it is in use");
            Some(Verdict::NeedsApproval(Reason::Held(why)))
        }
        (role, _) => {
            let may_be_held = !content.allows_deletion || role == Role::Limit;
            while_undecided(blocker, format!("it goes with {container}"), may_be_held)
        }
    }
}

/// The verdict for a candidate that is kept for as long as another waits or is held. A required
/// confirmation stops the whole prune, so it does not need to hold anything else.
fn while_undecided(blocker: &Verdict, why: String, may_be_held: bool) -> Option<Verdict> {
    match blocker {
        Verdict::Wait(Reason::Unknown(cause)) => {
            Some(Verdict::Wait(Reason::Unknown(cause.clone())))
        }
        Verdict::Wait(_) => Some(Verdict::Wait(Reason::Unknown(why))),
        Verdict::NeedsApproval(Reason::Confirm(_)) => None,
        Verdict::NeedsApproval(_) if may_be_held => Some(Verdict::NeedsApproval(Reason::Held(why))),
        _ => None,
    }
}

//! The rules that depend on a candidate's cascade, or on the batch as a whole.

use std::collections::HashSet;

use tandem_manifest::{ObjectId, Owner};

use super::candidate::Candidate;
use crate::{Entry, Node, Policy, Reason, Role, Verdict, World, approval, batch};

/// An approval stores the UID of each object that it covers, so their number is limited.
const MAX_APPROVED_UIDS: usize = 10_000;
/// How many kinds a message names when the account may not list them.
const MAX_KINDS_SHOWN: usize = 3;

pub(super) struct Rules<'a> {
    world: &'a World,
    policy: Policy,
    /// The candidates that exist and belong to this owner.
    ours: HashSet<&'a ObjectId>,
    /// An Application or ApplicationSet is among the candidates, so objects that other Applications
    /// own may be about to be deleted.
    removes_applications: bool,
}

impl<'a> Rules<'a> {
    pub fn new(candidates: &[Candidate<'a>], world: &'a World, policy: Policy) -> Self {
        let ours = candidates
            .iter()
            .filter(|candidate| candidate.node.is_some())
            .map(|candidate| &candidate.entry.id)
            .collect();
        let removes_applications = candidates.iter().any(|candidate| {
            candidate.entry.id.is_application_or_set() && !candidate.is_retained()
        });
        Self {
            world,
            policy,
            ours,
            removes_applications,
        }
    }

    /// A candidate's cascade without the other candidates, which get verdicts of their own.
    fn dependants(&self, candidate: &Candidate<'a>) -> impl Iterator<Item = &'a Node> {
        candidate
            .cascade
            .iter()
            .copied()
            .filter(|node| !self.ours.contains(&node.id))
    }

    /// The owner whose stored inventory has `node`, unless that is the candidate's own owner.
    fn other_owner(&self, candidate: &Candidate, node: &'a Node) -> Option<&'a Owner> {
        if node.marked_owner == candidate.entry.marked_owner {
            return None;
        }
        let owner = node.marked_owner.as_ref()?;
        self.world.inventories.contains(owner).then_some(owner)
    }

    /// Whether this plan may delete the Application that `owner` names.
    fn may_be_deleted(&self, owner: &Owner) -> bool {
        self.removes_applications && matches!(owner, Owner::App(_))
    }

    /// Finds an object in the cascade that another owner manages, that is annotated to be kept, or
    /// that is still declared.
    pub fn cascade_in_use(&self, candidate: &Candidate<'a>) -> Option<Reason> {
        for node in self.dependants(candidate) {
            if let Some(owner) = self.other_owner(candidate, node)
                && !self.may_be_deleted(owner)
            {
                return Some(Reason::InUseBy(node.id.clone(), owner.clone()));
            }
            // Controllers copy annotations to what they create, as a Deployment does to its
            // ReplicaSets. So on an object with an owner reference, only data is protected.
            if node.has_keep_annotation()
                && (node.owners.is_empty() || self.world.data_reason(node).is_some())
            {
                return Some(Reason::InUse(node.id.clone()));
            }
        }
        self.declared_in_cascade(candidate)
    }

    /// A declared object counts even if it does not exist yet.
    fn declared_in_cascade(&self, candidate: &Candidate<'a>) -> Option<Reason> {
        let entry = candidate.entry;
        if candidate.cascade.is_empty() && !entry.id.is_namespace_or_crd() {
            return None;
        }
        let cascade: HashSet<_> = candidate.cascade.iter().map(|node| &node.id).collect();
        for (id, owner) in &self.world.declared {
            if !cascade.contains(id) && !self.world.contains(&entry.id, id) {
                continue;
            }
            if Some(owner) == entry.marked_owner.as_ref() {
                return Some(Reason::InUse(id.clone()));
            }
            if !self.may_be_deleted(owner) {
                return Some(Reason::InUseBy(id.clone(), owner.clone()));
            }
        }
        None
    }

    /// The verdict for a candidate whose deletion needs an approval that it does not have.
    pub fn missing_consent(&self, candidate: &Candidate<'a>) -> Option<Verdict> {
        let entry = candidate.entry;
        let required = approval::required_uids(candidate.node?, &candidate.cascade, self.world);
        let approved: HashSet<_> = entry.approved.iter().collect();
        if required.iter().all(|uid| approved.contains(uid)) {
            return None;
        }
        let reason = match &entry.confirm {
            Some(why) => Reason::Confirm(why.clone()),
            None => {
                let reason = self.why_approval_is_needed(candidate)?;
                if self.policy == Policy::OwnerDeleted {
                    return Some(Verdict::Retain(reason));
                }
                reason
            }
        };
        if required.len() > MAX_APPROVED_UIDS {
            return Some(Verdict::Wait(Reason::Unknown(format!(
                "{} objects would be deleted with it, and an approval can name \
                 {MAX_APPROVED_UIDS}; delete some of them by hand",
                required.len()
            ))));
        }
        Some(Verdict::NeedsApproval(reason))
    }

    /// For a candidate that no stored approval fully covers.
    fn why_approval_is_needed(&self, candidate: &Candidate<'a>) -> Option<Reason> {
        let entry = candidate.entry;
        if entry.is_untracked {
            return Some(Reason::Untracked);
        }
        if let Some(why) = self.data_at_risk(candidate) {
            return Some(Reason::Data(why));
        }
        if !entry.approved.is_empty() {
            let why = "it, or what would be deleted with it, has changed since the approval";
            return Some(Reason::Held(why.into()));
        }
        if entry.allows_deletion {
            return None;
        }
        entry.held.clone().map(Reason::Held)
    }

    /// Why deleting the candidate could destroy data that no annotation allows it to.
    fn data_at_risk(&self, candidate: &Candidate<'a>) -> Option<String> {
        let entry = candidate.entry;
        if let Some(why) = self.world.data_reason(candidate.node?)
            && !entry.allows_deletion
        {
            return Some(why.into());
        }
        for node in self.dependants(candidate) {
            if self.is_dependant_at_risk(candidate, node) {
                return Some(format!("{} would be deleted with it", node.id));
            }
        }
        let unlisted = self.world.unlisted.get(&entry.id)?;
        let kinds: Vec<_> = unlisted
            .iter()
            .take(MAX_KINDS_SHOWN)
            .map(String::as_str)
            .collect();
        Some(format!(
            "what would be deleted with it is unknown, as the account may not list {}",
            kinds.join(", ")
        ))
    }

    /// `tandem.gitops/deletion: allowed` on a candidate also covers the dependants that have no
    /// ownership markers. One that has them came from a manifest of its own, which has to allow its
    /// deletion itself.
    fn is_dependant_at_risk(&self, candidate: &Candidate<'a>, node: &'a Node) -> bool {
        if node.allows_deletion() {
            return false;
        }
        let is_data = || self.world.data_reason(node).is_some();
        match &node.marked_owner {
            None => !candidate.entry.allows_deletion && is_data(),
            Some(_) if node.marked_owner == candidate.entry.marked_owner => is_data(),
            // An Application that is being deleted decides about its own objects first. What an
            // already deleted one left behind has no owner who could consent to losing it.
            Some(_) => self.other_owner(candidate, node).is_none(),
        }
    }

    /// Holds the candidates of a large batch. A candidate whose cascade is unknown counts too, or a
    /// failed read could let the others through.
    pub fn hold_large_batch(&self, candidates: &mut [Candidate<'a>], all: &[Entry]) {
        let Policy::Prune(rule) = self.policy else {
            return;
        };
        let mut counted = Vec::new();
        for candidate in candidates.iter() {
            let entry = candidate.entry;
            let is_decided = entry.allows_deletion
                || entry.is_untracked
                || entry.held.is_some()
                || !entry.approved.is_empty();
            if !is_decided && !candidate.is_retained() && !candidate.is_terminating() {
                counted.push(entry);
            }
        }
        let Some(batch) = batch::find_large(rule, &counted, all, self.world) else {
            return;
        };
        let held: HashSet<_> = batch.entries.iter().map(|entry| &entry.id).collect();
        for candidate in candidates {
            if held.contains(&candidate.entry.id) {
                candidate.tighten(Verdict::NeedsApproval(Reason::Held(batch.reason.clone())));
            }
        }
    }

    /// Whether deleting an Application also deletes its objects is only known once it is gone.
    /// Until then, their Namespace is kept, together with the objects that restrict it.
    pub fn wait_for_applications(&self, candidates: &mut [Candidate<'a>]) {
        let mut waits = Vec::new();
        for candidate in candidates
            .iter()
            .filter(|candidate| candidate.is_undecided())
        {
            let owner = self
                .dependants(candidate)
                .find_map(|node| self.other_owner(candidate, node));
            if let Some(owner) = owner {
                let id = &candidate.entry.id;
                waits.push((
                    id,
                    format!("{owner} has objects that would be deleted with {id}"),
                ));
            }
        }
        for (waiting, why) in waits {
            for candidate in candidates
                .iter_mut()
                .filter(|candidate| candidate.is_undecided())
            {
                let entry = candidate.entry;
                let restricts_it =
                    entry.role == Role::Limit && self.world.contains(waiting, &entry.id);
                let deletes_it = candidate.cascade.iter().any(|node| node.id == *waiting);
                if entry.id == *waiting || restricts_it || deletes_it {
                    candidate.tighten(Verdict::Wait(Reason::Held(why.clone())));
                }
            }
        }
    }
}

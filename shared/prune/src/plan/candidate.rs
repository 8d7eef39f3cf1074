//! One candidate while the planner evaluates it.

use crate::{Entry, Node, Permit, Reason, Verdict, World};

pub(super) struct Candidate<'a> {
    pub entry: &'a Entry,
    /// The live object, if it is known and belongs to this owner.
    pub node: Option<&'a Node>,
    /// What Kubernetes deletes with it.
    pub cascade: Vec<&'a Node>,
    /// The verdict that prevents its deletion, or `None` while no rule has.
    pub blocker: Option<Verdict>,
}

impl<'a> Candidate<'a> {
    /// Finds the live object, and applies the rules that do not depend on its cascade.
    pub fn new(entry: &'a Entry, cascade: Vec<&'a Node>, world: &'a World) -> Self {
        let is_ours = |node: &&Node| {
            entry.uid.as_ref().is_none_or(|uid| *uid == node.uid)
                && entry.marked_owner == node.marked_owner
        };
        let node = world.objects.get(&entry.id).filter(is_ours);
        Self {
            entry,
            node,
            cascade,
            blocker: own_blocker(entry, node, world),
        }
    }

    /// Whether its deletion has already begun, so that no rule can prevent it.
    pub fn is_terminating(&self) -> bool {
        self.node.is_some_and(|node| node.is_terminating)
    }

    /// Whether it will be deleted unless a later rule prevents that.
    pub fn is_undecided(&self) -> bool {
        self.blocker.is_none() && !self.is_terminating()
    }

    pub fn is_retained(&self) -> bool {
        matches!(self.blocker, Some(Verdict::Retain(_)))
    }

    /// Makes `verdict` the blocker if it is stricter than the current one. Returns whether it was.
    pub fn tighten(&mut self, verdict: Verdict) -> bool {
        if self.is_terminating() || strictness(Some(&verdict)) <= strictness(self.blocker.as_ref())
        {
            return false;
        }
        self.blocker = Some(verdict);
        true
    }

    pub fn into_verdict(self) -> Verdict {
        match (self.blocker, self.node) {
            (Some(blocker), _) => blocker,
            (None, Some(node)) => Verdict::Delete(Permit(node.clone().into())),
            (None, None) => Verdict::Retain(Reason::NotOurs),
        }
    }
}

fn strictness(verdict: Option<&Verdict>) -> u8 {
    match verdict {
        None | Some(Verdict::Delete(_)) => 0,
        Some(Verdict::NeedsApproval(_)) => 1,
        Some(Verdict::Wait(_)) => 2,
        Some(Verdict::Retain(_)) => 3,
    }
}

/// What prevents a candidate's deletion, whatever is in its cascade. `node` is the live object, if
/// that belongs to this owner.
fn own_blocker(entry: &Entry, node: Option<&Node>, world: &World) -> Option<Verdict> {
    let wait = |why: &String| Verdict::Wait(Reason::Unknown(why.clone()));
    let read_error = world.unknown.get(&entry.id);
    let Some(node) = node else {
        // An object that could not be read may still exist and belong to this owner.
        if let Some(read_error) = read_error
            && !world.objects.contains_key(&entry.id)
        {
            return Some(wait(entry.wait.as_ref().unwrap_or(read_error)));
        }
        return Some(Verdict::Retain(Reason::NotOurs));
    };
    if let Some(owner) = world.declared.get(&entry.id)
        && Some(owner) != entry.marked_owner.as_ref()
    {
        return Some(Verdict::Retain(Reason::DeclaredBy(owner.clone())));
    }
    if let Some(why) = &entry.wait
        && !node.is_terminating
    {
        return Some(wait(why));
    }
    if let Some(why) = &entry.keep {
        return Some(Verdict::Retain(Reason::Kept(why.clone())));
    }
    if let Some(read_error) = read_error
        && !node.is_terminating
    {
        return Some(wait(read_error));
    }
    None
}

//! The rules. Each candidate is first judged by itself, then the batch as a whole, then each with
//! those it is tied to.

use std::collections::{HashMap, HashSet};

use tandem_manifest::{ObjectId, Owner};

use crate::{Entry, Node, Permit, Policy, Reason, Role, Verdict, World, approval};

/// An approval stores the UID of each object that it names, so their number has a limit.
const MOST_NAMED: usize = 10_000;

/// A candidate while it is being judged.
struct Case<'a> {
    entry: &'a Entry,
    /// The live object, if it is known and is this owner's.
    node: Option<&'a Node>,
    /// What Kubernetes deletes with it.
    reach: Vec<&'a Node>,
    /// `None` while nothing speaks against deleting it.
    objection: Option<Verdict>,
}

/// Decides what becomes of each candidate, in the order given.
pub fn plan(candidates: &[Entry], world: &World, policy: &Policy) -> Vec<(ObjectId, Verdict)> {
    let is_ours = |entry: &Entry, node: &Node| {
        entry.uid.as_ref().is_none_or(|uid| *uid == node.uid) && entry.marks == node.marks
    };
    let reaches = world.reaches(candidates.iter().map(|entry| &entry.id));
    let cases = candidates.iter().zip(reaches).map(|(entry, reach)| {
        let node = world
            .objects
            .get(&entry.id)
            .filter(|node| is_ours(entry, node));
        Case {
            entry,
            node,
            reach,
            objection: None,
        }
    });
    let mut cases: Vec<_> = cases.collect();
    for case in &mut cases {
        case.objection = case.own_objection(world);
    }
    let rules = Rules {
        world,
        policy: *policy,
        ours: cases
            .iter()
            .filter(|case| case.node.is_some())
            .map(|case| &case.entry.id)
            .collect(),
        removes_applications: cases
            .iter()
            .any(|case| case.entry.id.is_delivery() && !case.is_retained()),
    };
    for case in cases.iter_mut().filter(|case| case.is_open()) {
        case.objection = rules
            .in_use(case)
            .map(Verdict::Retain)
            .or_else(|| rules.lack_of_consent(case));
    }
    rules.hold_large_batch(&mut cases, candidates);
    rules.keep_together(&mut cases);
    rules.wait_for_applications(&mut cases);
    let verdict = |case: Case| match (case.objection, case.node) {
        (Some(objection), _) => objection,
        (None, Some(node)) => Verdict::Delete(Permit(node.clone().into())),
        (None, None) => Verdict::Retain(Reason::NotOurs),
    };
    cases
        .into_iter()
        .map(|case| (case.entry.id.clone(), verdict(case)))
        .collect()
}

impl Case<'_> {
    /// What can be said without looking at what goes with it.
    fn own_objection(&self, world: &World) -> Option<Verdict> {
        let entry = self.entry;
        let unknown = world
            .unknown
            .get(&entry.id)
            .map(|why| entry.wait.as_ref().unwrap_or(why));
        let unknown = unknown.map(|why| Verdict::Wait(Reason::Unknown(why.clone())));
        let Some(node) = self.node else {
            let is_unread = !world.objects.contains_key(&entry.id);
            return unknown
                .filter(|_| is_unread)
                .or(Some(Verdict::Retain(Reason::NotOurs)));
        };
        if let Some(other) = world
            .declared
            .get(&entry.id)
            .filter(|other| Some(*other) != entry.marks.as_ref())
        {
            return Some(Verdict::Retain(Reason::DeclaredBy(other.clone())));
        }
        if let Some(why) = entry.wait.as_ref().filter(|_| !node.is_terminating) {
            return Some(Verdict::Wait(Reason::Unknown(why.clone())));
        }
        if let Some(why) = &entry.keep {
            return Some(Verdict::Retain(Reason::Kept(why.clone())));
        }
        unknown.filter(|_| !node.is_terminating)
    }

    /// Whether its deletion has begun, so that no rule can save it.
    fn is_terminating(&self) -> bool {
        self.node.is_some_and(|node| node.is_terminating)
    }

    fn is_open(&self) -> bool {
        self.objection.is_none() && !self.is_terminating()
    }

    fn is_retained(&self) -> bool {
        matches!(self.objection, Some(Verdict::Retain(_)))
    }

    /// Takes `verdict` if it is stricter than the present one, and tells whether it was.
    fn object(&mut self, verdict: Verdict) -> bool {
        let strictness = |verdict: Option<&Verdict>| match verdict {
            None | Some(Verdict::Delete(_)) => 0,
            Some(Verdict::NeedsApproval(_)) => 1,
            Some(Verdict::Wait(_)) => 2,
            Some(Verdict::Retain(_)) => 3,
        };
        let is_stricter = !self.is_terminating()
            && strictness(Some(&verdict)) > strictness(self.objection.as_ref());
        if is_stricter {
            self.objection = Some(verdict);
        }
        is_stricter
    }
}

struct Rules<'a> {
    world: &'a World,
    policy: Policy,
    /// The candidates that exist and are this owner's.
    ours: HashSet<&'a ObjectId>,
    /// An Application or a set is among the candidates, so objects that other Applications have may
    /// be about to go.
    removes_applications: bool,
}

impl<'a> Rules<'a> {
    /// What goes with a candidate, apart from the other candidates.
    fn others<'c>(&self, case: &'c Case<'a>) -> impl Iterator<Item = &'a Node> {
        case.reach
            .iter()
            .copied()
            .filter(|node| !self.ours.contains(&node.id))
    }

    /// The other owner whose stored inventory has an object.
    fn holder(&self, case: &Case, node: &'a Node) -> Option<&'a Owner> {
        let other = node
            .marks
            .as_ref()
            .filter(|_| node.marks != case.entry.marks)?;
        self.world.inventories.contains(other).then_some(other)
    }

    fn may_be_leaving(&self, owner: &Owner) -> bool {
        self.removes_applications && matches!(owner, Owner::App(_))
    }

    /// Something that goes with it is another owner's, is marked to be kept, or is declared.
    fn in_use(&self, case: &Case<'a>) -> Option<Reason> {
        let world = self.world;
        let entry = case.entry;
        for node in self.others(case) {
            if let Some(holder) = self
                .holder(case, node)
                .filter(|holder| !self.may_be_leaving(holder))
            {
                return Some(Reason::InUseBy(node.id.clone(), holder.clone()));
            }
            // Controllers copy annotations to what they make, as a Deployment does to its
            // ReplicaSets.
            if node.asks_to_be_kept() && (node.owners.is_empty() || world.data_in(node).is_some()) {
                return Some(Reason::InUse(node.id.clone()));
            }
        }
        if case.reach.is_empty() && !entry.id.is_container() {
            return None;
        }
        let reached: HashSet<_> = case.reach.iter().map(|node| &node.id).collect();
        let mut declared = world
            .declared
            .iter()
            .filter(|(id, _)| reached.contains(id) || world.contains(&entry.id, id));
        declared.find_map(|(id, owner)| match owner {
            _ if Some(owner) == entry.marks.as_ref() => Some(Reason::InUse(id.clone())),
            _ if self.may_be_leaving(owner) => None,
            _ => Some(Reason::InUseBy(id.clone(), owner.clone())),
        })
    }

    fn lack_of_consent(&self, case: &Case<'a>) -> Option<Verdict> {
        let entry = case.entry;
        let needed = approval::covered(case.node?, &case.reach, self.world);
        let approved: HashSet<_> = entry.approved.iter().collect();
        if needed.iter().all(|uid| approved.contains(uid)) {
            return None;
        }
        let held = || match &entry.held {
            _ if !approved.is_empty() => {
                Some("it, or what goes with it, has changed since the approval".to_owned())
            }
            held => held.clone().filter(|_| !entry.is_allowed),
        };
        let reason = entry.is_stray.then_some(Reason::Stray);
        let reason = reason
            .or_else(|| self.data_at_risk(case).map(Reason::Data))
            .or_else(|| held().map(Reason::Held));
        match (reason, &entry.confirm) {
            (Some(reason), None) if self.policy == Policy::OwnerDeleted => {
                Some(Verdict::Retain(reason))
            }
            (None, None) => None,
            _ if needed.len() > MOST_NAMED => Some(Verdict::Wait(Reason::Unknown(format!(
                "{} objects go with it, and an approval can name {MOST_NAMED}; delete some of \
                 them by hand",
                needed.len()
            )))),
            (_, Some(why)) => Some(Verdict::NeedsApproval(Reason::Confirm(why.clone()))),
            (Some(reason), None) => Some(Verdict::NeedsApproval(reason)),
        }
    }

    /// `tandem.gitops/deletion: allowed` on a candidate also covers what goes with it and has no
    /// marks. An object with marks came from a manifest of its own, which has to allow its deletion
    /// itself.
    fn data_at_risk(&self, case: &Case<'a>) -> Option<String> {
        let world = self.world;
        let entry = case.entry;
        if let Some(why) = world.data_in(case.node?).filter(|_| !entry.is_allowed) {
            return Some(why.into());
        }
        let is_at_risk = |node: &&'a Node| match &node.marks {
            _ if node.allows_deletion() => false,
            None => !entry.is_allowed && world.data_in(node).is_some(),
            Some(_) if node.marks == entry.marks => world.data_in(node).is_some(),
            // A leaving Application decides about its own objects first. What a deleted one has
            // left is no one's to lose.
            Some(_) => self.holder(case, node).is_none(),
        };
        if let Some(node) = self.others(case).find(is_at_risk) {
            return Some(format!("{} goes with it", node.id));
        }
        let kinds = Vec::from_iter(
            world
                .unlisted
                .get(&entry.id)?
                .iter()
                .take(3)
                .map(String::as_str),
        )
        .join(", ");
        Some(format!(
            "what goes with it cannot be told, as the account may not list {kinds}"
        ))
    }

    /// A candidate whose reach is unknown counts too, or a failed read could let the others
    /// through.
    fn hold_large_batch(&self, cases: &mut [Case<'a>], all: &'a [Entry]) {
        let Policy::Prune(batch) = self.policy else {
            return;
        };
        let counts = |case: &&Case| {
            let entry = case.entry;
            let is_decided = entry.is_allowed
                || entry.is_stray
                || entry.held.is_some()
                || !entry.approved.is_empty();
            !is_decided && !case.is_retained() && !case.is_terminating()
        };
        let open: Vec<_> = cases.iter().filter(counts).map(|case| case.entry).collect();
        let Some((held, why)) = batch.holds(&open, all, self.world) else {
            return;
        };
        let held: HashSet<_> = held.into_iter().map(|entry| &entry.id).collect();
        for case in cases
            .iter_mut()
            .filter(|case| held.contains(&case.entry.id))
        {
            case.object(Verdict::NeedsApproval(Reason::Held(why.clone())));
        }
    }

    /// Spreads objections until none is left to spread. Each can only get stricter, so this ends.
    fn keep_together(&self, cases: &mut [Case<'a>]) {
        let places: HashMap<_, _> = cases
            .iter()
            .enumerate()
            .map(|(place, case)| (&case.entry.id, place))
            .collect();
        let mut takers = vec![Vec::new(); cases.len()];
        for (outer, case) in cases.iter().enumerate() {
            case.reach
                .iter()
                .filter_map(|node| places.get(&node.id))
                .for_each(|inner| takers[*inner].push(outer));
        }
        let containers =
            Vec::from_iter((0..cases.len()).filter(|place| cases[*place].entry.id.is_container()));
        // What is retained spreads first, so that nothing is held for a Namespace that turns out to
        // stay.
        let mut unvisited = Vec::from_iter(0..cases.len());
        unvisited.sort_by_key(|place| cases[*place].is_retained());
        while let Some(place) = unvisited.pop() {
            let entry = cases[place].entry;
            let mut spread = Vec::new();
            let Some(objection) = &cases[place].objection else {
                continue;
            };
            // A candidate that could not be read is in no reach.
            let around = containers
                .iter()
                .filter(|outer| self.world.contains(&cases[**outer].entry.id, &entry.id));
            for outer in takers[place].iter().chain(around) {
                spread.push((*outer, for_taker(objection, &entry.id)));
            }
            for needed in entry.depends_on.iter().filter_map(|id| places.get(id)) {
                let why = format!("{} depends on it", entry.id);
                spread.push((
                    *needed,
                    staying_with(objection, why, cases[*needed].entry.is_allowed),
                ));
            }
            if entry.id.is_container() && self.policy != Policy::OwnerDeleted {
                let inside = cases
                    .iter()
                    .enumerate()
                    .filter(|(_, it)| self.world.contains(&entry.id, &it.entry.id));
                spread.extend(
                    inside.map(|(inner, it)| (inner, for_content(objection, &entry.id, it.entry))),
                );
            }
            for (other, verdict) in spread {
                if verdict.is_some_and(|verdict| cases[other].object(verdict)) {
                    unvisited.push(other);
                }
            }
        }
    }

    /// Whether a leaving Application takes its objects along shows only once it has gone. Until
    /// then, their Namespace stays, with its limits.
    fn wait_for_applications(&self, cases: &mut [Case<'a>]) {
        let mut waits = Vec::new();
        for case in cases.iter().filter(|case| case.is_open()) {
            if let Some(holder) = self.others(case).find_map(|node| self.holder(case, node)) {
                waits.push((
                    case.entry,
                    format!("{holder} has objects that go with {}", case.entry.id),
                ));
            }
        }
        for (waiting, why) in waits {
            let is_its_limit =
                |it: &Entry| it.role == Role::Limit && self.world.contains(&waiting.id, &it.id);
            let takes_it = |case: &Case| case.reach.iter().any(|node| node.id == waiting.id);
            for case in cases.iter_mut().filter(|case| case.is_open()) {
                if case.entry.id == waiting.id || is_its_limit(case.entry) || takes_it(case) {
                    case.object(Verdict::Wait(Reason::Held(why.clone())));
                }
            }
        }
    }
}

/// What an objection to deleting `inner` means for a candidate that would take it along.
fn for_taker(objection: &Verdict, inner: &ObjectId) -> Option<Verdict> {
    match objection {
        Verdict::Delete(_) | Verdict::Retain(Reason::NotOurs) => None,
        Verdict::Retain(_) => Some(Verdict::Retain(Reason::InUse(inner.clone()))),
        Verdict::Wait(why) => Some(Verdict::Wait(Reason::Unknown(format!(
            "{inner} goes with it, and {why}"
        )))),
        Verdict::NeedsApproval(_) => Some(Verdict::NeedsApproval(Reason::Held(format!(
            "{inner} goes with it"
        )))),
    }
}

/// What an objection to deleting a Namespace or CRD means for a candidate in it.
fn for_content(objection: &Verdict, container: &ObjectId, content: &Entry) -> Option<Verdict> {
    match (content.role, objection) {
        (Role::Grant, _) => None,
        (Role::Limit, Verdict::Retain(Reason::InUse(_) | Reason::InUseBy(..)))
            if content.approved.is_empty() =>
        {
            Some(Verdict::NeedsApproval(Reason::Held(format!(
                "it limits {container}, which stays because it is in use"
            ))))
        }
        (role, _) => staying_with(
            objection,
            format!("it goes with {container}"),
            content.is_allowed && role != Role::Limit,
        ),
    }
}

/// The verdict for a candidate that stays for as long as another is undecided. A confirmation stops
/// the whole prune, and so needs to hold nothing else.
fn staying_with(objection: &Verdict, why: String, is_allowed: bool) -> Option<Verdict> {
    match objection {
        Verdict::Wait(cause) => Some(Verdict::Wait(Reason::Unknown(match cause {
            Reason::Unknown(cause) => cause.clone(),
            _ => why,
        }))),
        Verdict::NeedsApproval(Reason::Confirm(_)) => None,
        Verdict::NeedsApproval(_) if !is_allowed => Some(Verdict::NeedsApproval(Reason::Held(why))),
        _ => None,
    }
}

//! Asking the deletion planner about an owner's objects.
//!
//! What was read is remembered, so that an owner with held deletions makes no request at rest.
//! Nothing is deleted or approved on a remembered reading.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    time::Duration,
};

use futures::{StreamExt, stream};
use tandem_manifest::{Object, ObjectId};
use tandem_prune::{Entry, Node, Reason, Request, Verdict, World};
use tokio::time::Instant;

use super::Applier;
use crate::{
    Error, Removal, Target, Tracked, backoff,
    prune::{self, Access, Rules, Surroundings},
    watch::ObservedState,
};

const CONCURRENCY: usize = 32;
/// No watch tells when a failed read would work again, or when another owner's objects have gone.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_AFTER_ERROR: Duration = Duration::from_secs(10);
const LONGEST_PAUSE_IN_USE: Duration = Duration::from_secs(600);
/// An approval of any of this many requests still counts, if nothing has been added since.
const REQUESTS_KEPT: usize = 8;

/// What the verdicts are wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Their permits are not used.
    Report,
    /// Their permits are used at once.
    Delete,
}

/// One candidate and its verdict.
#[derive(Clone, Debug)]
pub struct Judged {
    /// Its entry in the inventory.
    pub tracked: Tracked,
    /// The live object, if it exists and could be read.
    pub live: Option<Node>,
    /// What becomes of it.
    pub verdict: Verdict,
    /// Why it, or what goes with it, could not be read.
    pub error: Option<Error>,
}

/// The planner's answer for all of an owner's candidates.
#[derive(Default)]
pub struct Judgement {
    /// In the order given.
    pub candidates: Vec<Judged>,
    /// What waits for approval.
    pub request: Option<Request>,
    /// What the verdicts rest on.
    pub world: World,
}

impl Judgement {
    /// Whether everything could be read, so that an approval which has not matched never will.
    pub fn is_complete(&self) -> bool {
        self.candidates.iter().all(|judged| judged.error.is_none())
    }
}

#[derive(Default)]
pub(super) struct Memory {
    /// Each candidate as it was read, with what the watch showed then.
    nodes: HashMap<ObjectId, (ObservedState, Option<Node>)>,
    reading: Option<Reading>,
    requests: VecDeque<Request>,
}

struct Reading {
    candidates: Vec<Node>,
    surroundings: Surroundings,
    read_at: Instant,
    /// How often the same candidates were read before.
    repeats: u32,
    due_again: Option<Instant>,
}

type Read = Result<Option<Node>, Error>;

impl Applier {
    /// Notes which of the inventory's objects have left Git, and that any others are back.
    /// `survivors` counts the declared objects that have been applied.
    pub fn note_removals(&self, removed: &[Tracked], survivors: impl FnOnce() -> usize) {
        let ids: HashSet<_> = removed.iter().map(|tracked| &tracked.id).collect();
        let is_back =
            |tracked: &Tracked| tracked.removal != Removal::default() && !ids.contains(&tracked.id);
        for id in self
            .inventory
            .select(|tracked| is_back(tracked).then(|| tracked.id.clone()))
        {
            self.inventory
                .update(&id, |tracked| tracked.removal = Removal::default());
        }
        let new: Vec<_> = removed
            .iter()
            .filter(|tracked| tracked.removal.survivors.is_none())
            .collect();
        if !new.is_empty() {
            let survivors = survivors();
            new.iter().for_each(|it| {
                self.inventory
                    .update(&it.id, |it| it.removal.survivors = Some(survivors))
            });
        }
    }

    /// Decides what becomes of some of the inventory's objects, and changes none of them. If
    /// `approval` is the id of the request for those that are held, the inventory notes that they
    /// may go.
    pub async fn judge(
        &self,
        ids: &[ObjectId],
        rules: &dyn Rules,
        approval: &str,
        purpose: Purpose,
    ) -> Judgement {
        if ids.is_empty() {
            self.look_again_at_candidates();
            return Judgement::default();
        }
        let fresh = Some(Instant::now());
        let reads = ids
            .iter()
            .cloned()
            .map(|id| async move { (self.read_candidate(&id).await, id) });
        let reads: Vec<_> = stream::iter(Vec::from_iter(reads))
            .buffered(CONCURRENCY)
            .collect()
            .await;
        let mut judgement = self
            .ask_planner(&reads, rules, fresh.filter(|_| !approval.is_empty()))
            .await;
        if let Some(request) = judgement
            .request
            .as_ref()
            .filter(|request| self.is_approved(request, approval))
        {
            for (id, approved) in request.grants.clone() {
                self.inventory.update(&id, |it| {
                    it.removal = Removal {
                        held: None,
                        approved,
                        ..it.removal
                    }
                });
            }
            judgement = self.ask_planner(&reads, rules, fresh).await;
        }
        let is_to_go = |it: &Judged| matches!(&it.verdict, Verdict::Delete(permit) if !permit.object().is_terminating);
        if purpose == Purpose::Delete && judgement.candidates.iter().any(is_to_go) {
            judgement = self.ask_planner(&reads, rules, fresh).await;
        }
        let requests = &mut self.candidates.lock().requests;
        if let Some(request) = judgement
            .request
            .as_ref()
            .filter(|new| requests.iter().all(|old| old.id != new.id))
        {
            requests.push_front(request.clone());
            requests.truncate(REQUESTS_KEPT);
        }
        judgement
    }

    /// Stores the holds, which then last until an approval or until the object is declared again. A
    /// confirmation is asked for by the object itself, for as long as it does.
    pub fn hold(&self, judgement: &Judgement) {
        for Judged {
            tracked, verdict, ..
        } in &judgement.candidates
        {
            if let Verdict::NeedsApproval(reason) = verdict
                && !matches!(reason, Reason::Confirm(_))
            {
                let held = Some(reason.to_string());
                self.inventory.update(&tracked.id, |it| {
                    it.removal = Removal {
                        held,
                        approved: Vec::new(),
                        ..it.removal
                    }
                });
            }
        }
    }

    /// The verdict on a live object of this owner's that has just been read, and that makes way for
    /// the manifest `next`, as a hook does. A Secret loses nothing if each of its values is in that
    /// manifest, or came from Git.
    pub async fn judge_replaced(
        &self,
        live: &Object,
        next: Option<&Target>,
        is_allowed: bool,
    ) -> Result<Verdict, Error> {
        let last = self
            .tracked(&live.id())
            .and_then(|tracked| prune::secret_from_git(&*tracked.target?));
        let manifests: Vec<_> = last.into_iter().chain(next.map(Target::object)).collect();
        Box::pin(prune::judge_one(
            self.access(),
            Node::of_managed(live, &manifests),
            is_allowed,
        ))
        .await
    }

    /// Forgets what was read about the candidates.
    pub fn look_again_at_candidates(&self) {
        let mut memory = self.candidates.lock();
        (memory.nodes, memory.reading) = (HashMap::new(), None);
    }

    fn access(&self) -> Access<'_> {
        let home = self.inventory.home();
        Access {
            engine: self.owner().engine(),
            cluster: &self.cluster,
            home: &home.cluster,
            namespace: &home.namespace,
        }
    }

    fn is_approved(&self, request: &Request, approval: &str) -> bool {
        request.id == approval
            || self
                .candidates
                .lock()
                .requests
                .iter()
                .any(|old| old.id == approval && old.covers(request))
    }

    async fn read_candidate(&self, id: &ObjectId) -> Read {
        let Some(tracked) = self.tracked(id) else {
            return Ok(None);
        };
        let observed = self.observed(id);
        let known = self
            .candidates
            .lock()
            .nodes
            .get(id)
            .filter(|(then, _)| *then == observed)
            .map(|(_, node)| node.clone());
        let node = match known {
            Some(node) => node,
            None => {
                let node = Box::pin(self.read_node(&tracked)).await?;
                if !matches!(observed, ObservedState::Unknown(_)) {
                    self.candidates
                        .lock()
                        .nodes
                        .insert(id.clone(), (observed, node.clone()));
                }
                node
            }
        };
        // Another object has taken its place and has its marks, as after a restore.
        if let Some(node) = node
            .as_ref()
            .filter(|node| node.marks.as_ref() == Some(self.owner()))
            && tracked.uid.as_ref().is_some_and(|uid| *uid != node.uid)
        {
            self.inventory.put(Tracked {
                uid: Some(node.uid.clone()),
                ..tracked.disowned()
            });
        }
        Ok(node)
    }

    pub(super) async fn read_node(&self, tracked: &Tracked) -> Read {
        let kind = self
            .cluster
            .kind_in_any_version(&tracked.api_version, &tracked.id.kind)
            .await?;
        match self.read(&kind, &tracked.id).await {
            // No object can have such a name, so an intent is all that there is.
            Err(Error::BadName(_)) => Ok(None),
            live => Ok(live?.map(|live| prune::node_of(&live, tracked.target.as_deref()))),
        }
    }

    /// With `read_since`, an older reading of the surroundings does not count.
    async fn ask_planner(
        &self,
        reads: &[(Read, ObjectId)],
        rules: &dyn Rules,
        read_since: Option<Instant>,
    ) -> Judgement {
        let mut entries = Vec::new();
        let mut known = Vec::new();
        let mut searched = Vec::new();
        for (read, id) in reads {
            let Some(tracked) = self.tracked(id) else {
                continue;
            };
            let live = read.as_ref().ok().and_then(Option::as_ref);
            let mut entry = Entry {
                is_stray: tracked.is_stray(),
                held: tracked.removal.held.clone(),
                approved: tracked.removal.approved.clone(),
                survivors: tracked.removal.survivors.unwrap_or_default(),
                ..Entry::new(id.clone(), tracked.uid.clone(), Some(self.owner().clone()))
            };
            rules.describe(&mut entry, tracked.target.as_deref(), live);
            let may_be_deleted = |node: &&Node| {
                node.marks == entry.marks && !node.is_terminating && entry.keep.is_none()
            };
            searched.extend(live.filter(may_be_deleted).cloned());
            known.push((tracked, live.cloned()));
            entries.push(entry);
        }
        let mut surroundings = self.surroundings(searched, read_since).await;
        for (read, id) in reads {
            match read {
                Ok(node) => surroundings
                    .world
                    .objects
                    .extend(node.clone().map(|node| (id.clone(), node))),
                Err(error) => surroundings.fail(id, error),
            }
        }
        let Surroundings {
            mut world,
            mut errors,
        } = surroundings;
        let verdicts = prune::decide(&entries, &mut world, rules);
        let request = Request::of(&verdicts, &world);
        let judged = |((tracked, live), (id, verdict))| Judged {
            tracked,
            live,
            verdict,
            error: errors.remove(&id),
        };
        Judgement {
            candidates: known.into_iter().zip(verdicts).map(judged).collect(),
            request,
            world,
        }
    }

    async fn surroundings(
        &self,
        candidates: Vec<Node>,
        read_since: Option<Instant>,
    ) -> Surroundings {
        let mut repeats = 0;
        if let Some(last) = self
            .candidates
            .lock()
            .reading
            .as_ref()
            .filter(|last| last.is_for(&candidates))
        {
            let is_due = last.due_again.is_some_and(|due| due <= Instant::now());
            if !is_due && read_since.is_none_or(|since| since <= last.read_at) {
                last.due_again
                    .into_iter()
                    .for_each(|due| self.signal.raise_by(due));
                return last.surroundings.clone();
            }
            repeats = last.repeats.saturating_add(1);
        }
        let read_at = Instant::now();
        let surroundings = Box::pin(Surroundings::read(self.access(), &candidates)).await;
        let longest_pause = match (
            surroundings.errors.is_empty(),
            surroundings.world.inventories.is_empty(),
        ) {
            (false, _) => Some(LONGEST_PAUSE_AFTER_ERROR),
            (true, false) => Some(LONGEST_PAUSE_IN_USE),
            (true, true) => None,
        };
        let due_again =
            longest_pause.map(|longest| Instant::now() + backoff(repeats, FIRST_PAUSE, longest));
        due_again
            .into_iter()
            .for_each(|due| self.signal.raise_by(due));
        let reading = Reading {
            candidates,
            surroundings: surroundings.clone(),
            read_at,
            repeats,
            due_again,
        };
        self.candidates.lock().reading = Some(reading);
        surroundings
    }
}

impl Reading {
    fn is_for(&self, candidates: &[Node]) -> bool {
        self.candidates.len() == candidates.len()
            && self
                .candidates
                .iter()
                .zip(candidates)
                .all(|(a, b)| a.is_same_as(b))
    }
}

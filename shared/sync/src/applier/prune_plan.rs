//! Runs the deletion planner on an owner's prune candidates.
//!
//! What was read is cached, so that an owner with held deletions makes no request at rest. Nothing
//! is deleted or approved on the strength of that cache.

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
    Error, InventoryEntry, PruneState, Target, backoff,
    prune::{self, Access, CascadeView, EngineRules},
    watch::ObservedState,
};

const CONCURRENCY: usize = 32;
/// No watch shows when a failed read would work again, or when another owner's objects have been
/// deleted.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE_AFTER_ERROR: Duration = Duration::from_secs(10);
const LONGEST_PAUSE_IN_USE: Duration = Duration::from_secs(600);
/// An approval of any of this many requests still counts, if nothing has been added since.
const REQUESTS_KEPT: usize = 8;

/// What the verdicts are wanted for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PrunePurpose {
    /// Their permits are not used.
    Report,
    /// Their permits are used at once.
    Delete,
}

/// One candidate and its verdict.
#[derive(Clone, Debug)]
pub struct PruneCandidate {
    /// Its entry in the inventory.
    pub entry: InventoryEntry,
    /// The live object, if it exists and could be read.
    pub live: Option<Node>,
    /// What is to happen to it.
    pub verdict: Verdict,
    /// Why it, or what would be deleted with it, could not be read.
    pub error: Option<Error>,
}

/// The planner's verdicts on all of an owner's candidates.
#[derive(Default)]
pub struct PrunePlan {
    /// In the order given.
    pub candidates: Vec<PruneCandidate>,
    /// What waits for approval.
    pub request: Option<Request>,
    /// What the verdicts are based on.
    pub world: World,
}

impl PrunePlan {
    /// Whether everything could be read, so that an approval which has not matched never will.
    pub fn is_complete(&self) -> bool {
        self.candidates
            .iter()
            .all(|candidate| candidate.error.is_none())
    }
}

#[derive(Default)]
pub(super) struct PruneCache {
    /// Each candidate as it was read, with what the watch showed then.
    nodes: HashMap<ObjectId, (ObservedState, Option<Node>)>,
    cascade: Option<CachedCascade>,
    requests: VecDeque<Request>,
}

/// The last read of what would be deleted with the candidates.
struct CachedCascade {
    candidates: Vec<Node>,
    surroundings: CascadeView,
    read_at: Instant,
    /// How often the same candidates were read before.
    repeats: u32,
    due_again: Option<Instant>,
}

/// A candidate's live object. `None` if it does not exist.
type NodeRead = Result<Option<Node>, Error>;

impl Applier {
    /// Records which of the inventory's objects have left Git, and that any others are back.
    /// `survivors` counts the declared objects that have been applied.
    pub fn record_removals(&self, removed: &[InventoryEntry], survivors: impl FnOnce() -> usize) {
        let ids: HashSet<_> = removed.iter().map(|entry| &entry.id).collect();
        let is_back = |entry: &InventoryEntry| {
            entry.prune_state != PruneState::default() && !ids.contains(&entry.id)
        };
        for id in self.inventory.ids(is_back) {
            self.inventory
                .update(&id, |entry| entry.prune_state = PruneState::default());
        }
        let new: Vec<_> = removed
            .iter()
            .filter(|entry| entry.prune_state.survivors.is_none())
            .collect();
        if !new.is_empty() {
            let survivors = survivors();
            for entry in new {
                self.inventory.update(&entry.id, |stored| {
                    stored.prune_state.survivors = Some(survivors)
                });
            }
        }
    }

    /// Plans what is to happen to some of the inventory's objects, and changes none of them. If
    /// `approval` is the id of the request for those that are held, the inventory records that
    /// their deletion is approved.
    pub async fn plan_prune(
        &self,
        ids: &[ObjectId],
        rules: &dyn EngineRules,
        approval: &str,
        purpose: PrunePurpose,
    ) -> PrunePlan {
        if ids.is_empty() {
            self.invalidate_prune_cache();
            return PrunePlan::default();
        }
        let started = Instant::now();
        let reads = ids
            .iter()
            .cloned()
            .map(|id| async move { (self.read_candidate(&id).await, id) });
        let reads: Vec<_> = stream::iter(Vec::from_iter(reads))
            .buffered(CONCURRENCY)
            .collect()
            .await;
        let read_since = if approval.is_empty() {
            None
        } else {
            Some(started)
        };
        let mut plan = self.run_planner(&reads, rules, read_since).await;
        if let Some(request) = &plan.request
            && self.is_approved(request, approval)
        {
            self.record_approval(request);
            plan = self.run_planner(&reads, rules, Some(started)).await;
        }
        let needs_deleting = |candidate: &PruneCandidate| match &candidate.verdict {
            Verdict::Delete(permit) => !permit.object().is_terminating,
            _ => false,
        };
        if purpose == PrunePurpose::Delete && plan.candidates.iter().any(needs_deleting) {
            plan = self.run_planner(&reads, rules, Some(started)).await;
        }
        if let Some(request) = &plan.request {
            self.remember_request(request);
        }
        plan
    }

    fn record_approval(&self, request: &Request) {
        for (id, approved) in request.grants.clone() {
            self.inventory.update(&id, |entry| {
                entry.prune_state.held = None;
                entry.prune_state.approved = approved;
            });
        }
    }

    fn remember_request(&self, request: &Request) {
        let requests = &mut self.prune_cache.lock().requests;
        if requests.iter().all(|old| old.id != request.id) {
            requests.push_front(request.clone());
            requests.truncate(REQUESTS_KEPT);
        }
    }

    /// Stores the holds, which then last until an approval or until the object is declared again. A
    /// confirmation is not stored: it is needed only while the object's own annotation requests it.
    pub fn record_holds(&self, plan: &PrunePlan) {
        for PruneCandidate { entry, verdict, .. } in &plan.candidates {
            if let Verdict::NeedsApproval(reason) = verdict
                && !matches!(reason, Reason::Confirm(_))
            {
                self.inventory.update(&entry.id, |stored| {
                    stored.prune_state.held = Some(reason.to_string());
                    stored.prune_state.approved.clear();
                });
            }
        }
    }

    /// The verdict on a live object of this owner's that has just been read, and that is to be
    /// replaced by the manifest `next`, as a hook does. A Secret loses nothing if each of its
    /// values is in that manifest, or came from Git.
    pub async fn plan_replacement(
        &self,
        live: &Object,
        next: Option<&Target>,
        is_allowed: bool,
    ) -> Result<Verdict, Error> {
        let last = self
            .inventory_entry(&live.id())
            .and_then(|entry| prune::secret_from_git(&*entry.target?));
        let manifests: Vec<_> = last.into_iter().chain(next.map(Target::object)).collect();
        Box::pin(prune::judge_one(
            self.access(),
            Node::of_managed(live, &manifests),
            is_allowed,
        ))
        .await
    }

    /// Drops what is cached about the candidates, so that the next plan reads them again.
    pub fn invalidate_prune_cache(&self) {
        let mut cache = self.prune_cache.lock();
        cache.nodes = HashMap::new();
        cache.cascade = None;
    }

    fn access(&self) -> Access<'_> {
        let storage = self.inventory.storage();
        Access {
            engine: self.owner().engine(),
            cluster: &self.cluster,
            inventory_cluster: &storage.cluster,
            namespace: &storage.namespace,
        }
    }

    fn is_approved(&self, request: &Request, approval: &str) -> bool {
        request.id == approval
            || self
                .prune_cache
                .lock()
                .requests
                .iter()
                .any(|old| old.id == approval && old.covers(request))
    }

    /// Reads a candidate, from the cache if the watch shows no change. If another object has
    /// replaced it, the inventory records that one as untracked.
    async fn read_candidate(&self, id: &ObjectId) -> NodeRead {
        let Some(entry) = self.inventory_entry(id) else {
            return Ok(None);
        };
        let observed = self.observed(id);
        let known = self
            .prune_cache
            .lock()
            .nodes
            .get(id)
            .filter(|(then, _)| *then == observed)
            .map(|(_, node)| node.clone());
        let node = match known {
            Some(node) => node,
            None => {
                let node = Box::pin(self.read_node(&entry)).await?;
                if !matches!(observed, ObservedState::Unknown(_)) {
                    self.prune_cache
                        .lock()
                        .nodes
                        .insert(id.clone(), (observed, node.clone()));
                }
                node
            }
        };
        // Another object has taken its place and has its ownership markers, as after a restore.
        if let Some(node) = &node
            && node.marked_owner.as_ref() == Some(self.owner())
            && entry.uid.as_ref().is_some_and(|uid| *uid != node.uid)
        {
            self.inventory.put(InventoryEntry {
                uid: Some(node.uid.clone()),
                ..entry.disowned()
            });
        }
        Ok(node)
    }

    pub(super) async fn read_node(&self, entry: &InventoryEntry) -> NodeRead {
        let kind = self
            .cluster
            .kind_in_any_version(&entry.api_version, &entry.id.kind)
            .await?;
        match self.read(&kind, &entry.id).await {
            // No object can have such a name, so an intent is all that there is.
            Err(Error::BadName(_)) => Ok(None),
            live => Ok(live?.map(|live| prune::node_of(&live, entry.target.as_deref()))),
        }
    }

    /// With `read_since`, nothing is used that was cached before then.
    async fn run_planner(
        &self,
        reads: &[(NodeRead, ObjectId)],
        rules: &dyn EngineRules,
        read_since: Option<Instant>,
    ) -> PrunePlan {
        let mut inputs = Vec::new();
        let mut known = Vec::new();
        let mut searched = Vec::new();
        for (read, id) in reads {
            let Some(entry) = self.inventory_entry(id) else {
                continue;
            };
            let live = read.as_ref().ok().and_then(Option::as_ref);
            let mut input = Entry {
                is_untracked: entry.is_untracked(),
                held: entry.prune_state.held.clone(),
                approved: entry.prune_state.approved.clone(),
                survivors: entry.prune_state.survivors.unwrap_or_default(),
                ..Entry::new(id.clone(), entry.uid.clone(), Some(self.owner().clone()))
            };
            rules.describe(&mut input, entry.target.as_deref(), live);
            let may_be_deleted = |node: &&Node| {
                node.marked_owner == input.marked_owner
                    && !node.is_terminating
                    && input.keep.is_none()
            };
            searched.extend(live.filter(may_be_deleted).cloned());
            known.push((entry, live.cloned()));
            inputs.push(input);
        }
        let mut surroundings = self.read_cascade(searched, read_since).await;
        for (read, id) in reads {
            match read {
                Ok(Some(node)) => {
                    surroundings.world.objects.insert(id.clone(), node.clone());
                }
                Ok(None) => {}
                Err(error) => surroundings.fail(id, error),
            }
        }
        let CascadeView {
            mut world,
            mut errors,
        } = surroundings;
        let verdicts = prune::decide(&inputs, &mut world, rules);
        let request = Request::of(&verdicts, &world);
        let candidate = |((entry, live), (id, verdict))| PruneCandidate {
            entry,
            live,
            verdict,
            error: errors.remove(&id),
        };
        PrunePlan {
            candidates: known.into_iter().zip(verdicts).map(candidate).collect(),
            request,
            world,
        }
    }

    /// Reads what would be deleted with `candidates`, unless that is cached. It sets a timer for
    /// when the result must be read again.
    async fn read_cascade(
        &self,
        candidates: Vec<Node>,
        read_since: Option<Instant>,
    ) -> CascadeView {
        let mut repeats = 0;
        if let Some(last) = &self.prune_cache.lock().cascade
            && last.is_for(&candidates)
        {
            let is_due = last.due_again.is_some_and(|due| due <= Instant::now());
            if !is_due && read_since.is_none_or(|since| since <= last.read_at) {
                if let Some(due) = last.due_again {
                    self.queue.wake_by(due);
                }
                return last.surroundings.clone();
            }
            repeats = last.repeats.saturating_add(1);
        }
        let read_at = Instant::now();
        let surroundings = Box::pin(CascadeView::read(self.access(), &candidates)).await;
        let longest_pause = if !surroundings.errors.is_empty() {
            Some(LONGEST_PAUSE_AFTER_ERROR)
        } else if !surroundings.world.inventories.is_empty() {
            Some(LONGEST_PAUSE_IN_USE)
        } else {
            None
        };
        let due_again =
            longest_pause.map(|longest| Instant::now() + backoff(repeats, FIRST_PAUSE, longest));
        if let Some(due) = due_again {
            self.queue.wake_by(due);
        }
        let cascade = CachedCascade {
            candidates,
            surroundings: surroundings.clone(),
            read_at,
            repeats,
            due_again,
        };
        self.prune_cache.lock().cascade = Some(cascade);
        surroundings
    }
}

impl CachedCascade {
    fn is_for(&self, candidates: &[Node]) -> bool {
        self.candidates.len() == candidates.len()
            && self
                .candidates
                .iter()
                .zip(candidates)
                .all(|(a, b)| a.is_same_as(b))
    }
}

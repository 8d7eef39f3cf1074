//! Compares declared objects with the live ones, and changes none.
//!
//! What no watch shows, such as a missing object or another owner, costs a request to find out.
//! Those results are cached until the object or its manifest changes, so an Application at rest
//! makes no requests even when it is out of sync.

use std::{collections::HashMap, sync::Arc, time::Instant};

use futures::future::join_all;
use tandem_manifest::{ObjectId, Owner};
use tandem_sync::{Error, Need, Target, applier::Comparison, watch::ObservedState};
use tenant_model::rules::{
    admit::{self, DeclaredObject},
    settings,
};
use tenant_state::{BATCH, desired::Desired, scope::AppScope};

use super::{Destination, Takeover};

/// How a live object compares with its manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SyncState {
    /// It equals its manifest.
    InSync,
    /// It does not exist.
    Missing,
    /// It exists and differs.
    Differs,
    /// It is another owner's to keep.
    Owned(Owner),
    /// It cannot be read.
    Unknown(Error),
    /// The project does not permit it, so it was not read.
    Forbidden,
}

/// The results that no watch keeps current.
pub(super) struct Cache {
    results: HashMap<ObjectId, CachedResult>,
    /// What another Application found out before this time does not do either.
    cleared_at: Instant,
    /// See [`Destination::mark_cache_stale`].
    is_stale: bool,
}

/// A result, with the manifest and the observed state that it is valid for.
struct CachedResult {
    target: Arc<Target>,
    observed: ObservedState,
    state: SyncState,
}

impl Cache {
    pub(super) fn new() -> Self {
        Self {
            results: HashMap::new(),
            cleared_at: Instant::now(),
            is_stale: false,
        }
    }

    fn get(&self, target: &Target, observed: &ObservedState) -> Option<SyncState> {
        let cached = self.results.get(&target.id)?;
        if cached.target.is_same_as(target) && cached.observed == *observed {
            Some(cached.state.clone())
        } else {
            None
        }
    }
}

impl Destination {
    /// Forgets what no watch keeps current.
    pub fn clear_cache(&self) {
        {
            let mut cache = self.cache.lock();
            cache.cleared_at = Instant::now();
            cache.results.clear();
        }
        self.applier.invalidate_prune_cache();
    }

    /// Has the next [`Destination::clear_cache_if_stale`] clear the cache.
    pub fn mark_cache_stale(&self) {
        self.cache.lock().is_stale = true;
    }

    /// Each reconcile calls it before its first comparison.
    pub fn clear_cache_if_stale(&self) {
        let is_stale = std::mem::take(&mut self.cache.lock().is_stale);
        if is_stale {
            self.clear_cache();
        }
    }

    /// Forgets which objects were other owners'.
    pub fn forget_conflicts(&self) {
        let results = &mut self.cache.lock().results;
        results.retain(|_, cached| !matches!(cached.state, SyncState::Owned(_)));
    }

    /// The state of each of `desired`'s resources, in their order.
    pub async fn compare_and_record(&self, scope: &AppScope, desired: &Desired) -> Vec<SyncState> {
        // Planning records the targets in the inventory. The steps are not needed here.
        self.applier.plan(&desired.targets());
        let since = {
            let mut cache = self.cache.lock();
            cache
                .results
                .retain(|id, _| desired.declaration.declares(id));
            desired.resolved_at.max(cache.cleared_at)
        };
        let items: Vec<_> = desired.declaration.resources().collect();
        let revision = desired.at.list().join(",").into();
        let mut states = Vec::with_capacity(items.len());
        for batch in items.chunks(BATCH) {
            let comparisons = batch
                .iter()
                .map(|item| self.compare_object(scope, item, &revision, since));
            states.extend(join_all(comparisons).await);
        }
        states
    }

    async fn compare_object(
        &self,
        scope: &AppScope,
        item: &DeclaredObject,
        revision: &Arc<str>,
        since: Instant,
    ) -> SyncState {
        let target = &item.target;
        let id = &target.id;
        if admit::target(target, scope.admission()).is_err() {
            return SyncState::Forbidden;
        }
        let need = self.applier.need(target);
        let observed = self.applier.observed(id);
        let owner = match (&item.kind, &observed) {
            (Err(error), _) | (_, ObservedState::Unknown(error)) => {
                return SyncState::Unknown(error.clone());
            }
            (_, ObservedState::Present(summary)) => summary.owner.as_ref(),
            (_, ObservedState::Absent) => None,
        };
        if need == Need::Nothing {
            return SyncState::InSync;
        }
        let is_own = owner == Some(self.applier.owner());
        if let Some(other @ Owner::App(_)) = owner
            && !is_own
        {
            return match self.request_takeover(other, id).await {
                Takeover::Allowed => SyncState::Differs,
                Takeover::Refused => SyncState::Owned(other.clone()),
            };
        }
        // The apply that follows finds out more cheaply than a dry run before it.
        if is_own && need == Need::Update && scope.settings.automated().is_some() {
            return SyncState::Differs;
        }
        self.adoptable.lock().remove(id);
        if let Some(state) = self.cache.lock().get(target, &observed) {
            return state;
        }
        let options = settings::apply_options(target, item.directives.options, revision);
        let state = match Box::pin(self.applier.compare_and_record(target, &options, since)).await {
            // The applier remembers these two itself.
            Ok(Comparison::InSync) => return SyncState::InSync,
            Ok(Comparison::Differs(_)) if is_own => return SyncState::Differs,
            Ok(Comparison::Differs(_)) => SyncState::Differs,
            Ok(Comparison::Missing) => SyncState::Missing,
            Err(Error::Owned(other)) => SyncState::Owned(other),
            Err(error) => return SyncState::Unknown(error),
        };
        let result = CachedResult {
            target: target.clone(),
            observed,
            state: state.clone(),
        };
        self.cache.lock().results.insert(id.clone(), result);
        state
    }
}

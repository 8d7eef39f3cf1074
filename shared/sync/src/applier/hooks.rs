//! The requests that start, check and clean up a [`hook`].

use std::sync::Arc;

use serde_json::json;
use tandem_manifest::{Object, ObjectId, Owner, Problem};
use tandem_prune::{DELETION, Reason, Verdict, allows};

use super::{Applier, ApplyOptions, Pruned};
use crate::{
    Error, Kind, Patch, Propagation, Target, Write,
    completion::{self, runs_to_completion},
    health::HOOK_FINALIZER,
    hook::{self, HookDeletePolicy, HookProgress},
    watch::ObservedState,
};

/// The result of [`Applier::make_room_for_hook`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HookRoom {
    /// The hook may be applied.
    Ready,
    /// The object that has its name has changed. Read it and call again.
    Changed,
}

/// Why a hook cannot be started.
#[derive(Debug, thiserror::Error)]
pub enum HookStartError {
    /// A request has failed.
    #[error(transparent)]
    Request(#[from] Error),
    /// Its result would be mistaken for the new run's, and it is not ours to delete.
    #[error("one of this name exists that Tandem does not manage; delete it, or rename the hook")]
    Unmanaged,
    /// Applied in place, the last run would be mistaken for the new one.
    #[error("the last run is not deleted, because {0}; annotate it {DELETION}: allowed")]
    LastRunKept(Reason),
}

/// Which hooks lose their finalizer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HookRelease {
    /// Those whose deletion waits for it.
    Terminating,
    /// Every one, because their owner is gone.
    All,
}

impl Applier {
    /// Whether a live object is the run of a hook that `instance` stands for.
    pub fn is_hook_run(&self, instance: &Target, live: &Object) -> bool {
        live.annotation(hook::RUN) == instance.directive(hook::RUN)
            && Owner::of(live).as_ref() == Some(self.owner())
    }

    /// How far a run is. [`Applier::changes`] returns when that changes.
    pub fn hook_progress(&self, kind: &Kind, live: &Object) -> HookProgress {
        self.wake_at_status_timeout_of(kind, live);
        HookProgress::of(live, self.health_of(kind, live))
    }

    /// Deals with `old`, which has the name of a hook that is to start.
    pub async fn make_room_for_hook(
        &self,
        instance: &Arc<Target>,
        kind: &Kind,
        old: &Object,
        policy: HookDeletePolicy,
        options: &ApplyOptions,
    ) -> Result<HookRoom, HookStartError> {
        // The status of a hook that runs to an end describes that run alone.
        let must_replace = policy.before_creation
            || runs_to_completion(&instance.id)
            || completion::has_end_time(old);
        match Owner::of(old) {
            Some(other) if other != *self.owner() => {
                self.take_over_hook(instance, options).await?;
                Ok(HookRoom::Changed)
            }
            Some(_) if must_replace => self.delete_last_run(instance, kind, old).await,
            None if runs_to_completion(&instance.id) => Err(HookStartError::Unmanaged),
            _ => Ok(HookRoom::Ready),
        }
    }

    /// Only its owner may delete the old hook, so the ownership markers are changed first.
    async fn take_over_hook(
        &self,
        instance: &Arc<Target>,
        options: &ApplyOptions,
    ) -> Result<(), Error> {
        let only_markers = ApplyOptions {
            create_only: true,
            ..options.clone()
        };
        self.apply(instance, &only_markers).await?;
        self.forget(&instance.id);
        self.intend([instance]).await
    }

    /// One that holds data is deleted only if the hook's own annotation allows that.
    async fn delete_last_run(
        &self,
        instance: &Target,
        kind: &Kind,
        old: &Object,
    ) -> Result<HookRoom, HookStartError> {
        let old = self.remove_hook_finalizer(kind, old).await?;
        let may_lose_data = allows(instance.directive(DELETION));
        let verdict = self
            .plan_replacement(&old, Some(instance), may_lose_data)
            .await?;
        match verdict {
            Verdict::Delete(permit) => match self.prune(&permit, Propagation::Background).await? {
                Pruned::Deleted => Ok(HookRoom::Ready),
                Pruned::Deleting => Err(Error::Terminating.into()),
                Pruned::Changed => Ok(HookRoom::Changed),
            },
            Verdict::Retain(why) | Verdict::Wait(why) | Verdict::NeedsApproval(why) => {
                if runs_to_completion(&instance.id) {
                    Err(HookStartError::LastRunKept(why))
                } else {
                    Ok(HookRoom::Ready)
                }
            }
        }
    }

    /// Deletes a hook that [`Applier::release_hook`] has returned. One that holds data is deleted
    /// only if its own annotation allows that.
    pub async fn delete_hook(&self, live: &Object) -> Result<(), Error> {
        let may_lose_data = allows(live.annotation(DELETION));
        if let Verdict::Delete(permit) = self.plan_replacement(live, None, may_lose_data).await? {
            self.prune(&permit, Propagation::Background).await?;
        }
        Ok(())
    }

    /// Releases hooks whose results are no longer needed, and drops those that are gone from the
    /// inventory. It tries every one, and returns the last failure.
    pub async fn release_idle_hooks(
        &self,
        hooks: Vec<ObjectId>,
        which: HookRelease,
    ) -> Result<(), Problem> {
        let mut result = Ok(());
        for id in hooks {
            match self.observed(&id) {
                // Its manifest may be the only copy of a generated password.
                ObservedState::Absent if id.is_secret() && which != HookRelease::All => {}
                ObservedState::Absent => self.forget(&id),
                ObservedState::Present(summary)
                    if runs_to_completion(&id)
                        && (which == HookRelease::All || summary.terminating) =>
                {
                    if let Err(error) = self.release_hook(&id).await {
                        result = Err(error.problem().on(id));
                    }
                }
                _ => {}
            }
        }
        result
    }

    /// A hook of the inventory with its kind, if it exists and is this owner's.
    pub async fn read_hook(&self, id: &ObjectId) -> Result<Option<(Arc<Kind>, Object)>, Error> {
        let Some(entry) = self.inventory_entry(id) else {
            return Ok(None);
        };
        let kind = self.cluster.kind(&entry.api_version, &id.kind).await?;
        match self.cluster.get(&kind, &id.namespace, &id.name).await? {
            Some(live) if Owner::of(&live).as_ref() == Some(self.owner()) => Ok(Some((kind, live))),
            _ => Ok(None),
        }
    }

    /// Removes the finalizer from a hook of the inventory, and returns the hook if it exists.
    pub async fn release_hook(&self, id: &ObjectId) -> Result<Option<Object>, Error> {
        match self.read_hook(id).await? {
            Some((kind, live)) => self.remove_hook_finalizer(&kind, &live).await.map(Some),
            None => Ok(None),
        }
    }

    /// Returns the hook as it then is.
    async fn remove_hook_finalizer(&self, kind: &Kind, live: &Object) -> Result<Object, Error> {
        let finalizers = live.list("/metadata/finalizers");
        let Some(index) = finalizers.iter().position(|name| name == HOOK_FINALIZER) else {
            return Ok(live.clone());
        };
        let path = format!("/metadata/finalizers/{index}");
        let patch = json!([
            {"op": "test", "path": path, "value": HOOK_FINALIZER},
            {"op": "remove", "path": path},
        ]);
        let write = Write::by(self.owner().engine().field_manager());
        let result = self
            .cluster
            .patch(
                kind,
                live.namespace(),
                live.name(),
                Patch::Json(&patch),
                write,
            )
            .await;
        match result {
            Err(error) if error.is_not_found() => Ok(live.clone()),
            result => result,
        }
    }
}

//! Takes each chart's release through its stages: first hooks, ordinary objects, last hooks.
//!
//! The stages are recorded in `status.releases`, which is stored before any step that depends on
//! it. A release delays only its own objects. [`begin`] decides when a new release starts, [`hooks`]
//! runs one stage's hooks, and [`delete`] has the stages of a RootSync that is being deleted.

mod begin;
mod delete;
mod hooks;

use std::{collections::BTreeSet, sync::Arc};

use tandem_sync::{
    InventoryEntry, Need, Target, applier::HookRelease, completion::runs_to_completion, hook,
};

pub use self::delete::DeleteHooks;
use super::Reconcile;
use crate::{
    desired::release::{Release, release_of},
    rootsync::{ReleaseStage, ReleaseStatus},
};

/// The names of the releases whose objects wait for hooks.
pub(super) type HeldReleases = BTreeSet<String>;

impl Reconcile<'_> {
    /// Whether a step of the plan waits for its release's first hooks.
    pub(super) fn waits_for_hooks(
        &self,
        held: &HeldReleases,
        target: &Target,
        need: &Need,
    ) -> bool {
        let Some(name) = release_of(target).filter(|name| held.contains(*name)) else {
            return false;
        };
        let precedes =
            |release: &Release| release.precedes_hooks(&target.id, *need == Need::Create);
        matches!(need, Need::Create | Need::Update)
            && !self.desired.release(name).is_some_and(precedes)
    }

    /// Runs the hooks that are due.
    pub(super) async fn advance_releases(&mut self) {
        for release in &self.desired.releases {
            let Some(mut record) = self.record(&release.name) else {
                continue;
            };
            if record.digest != release.digest {
                continue;
            }
            if record.stage == ReleaseStage::Applying
                && release.objects.iter().all(|target| self.is_applied(target))
            {
                record.enter(ReleaseStage::PostHooks);
            }
            let next = match record.stage {
                ReleaseStage::PreHooks => ReleaseStage::Applying,
                ReleaseStage::PostHooks => ReleaseStage::Deployed,
                _ => continue,
            };
            self.run_stage(release, record, next).await;
        }
        let records = self.status.releases();
        self.release_idle_hooks(&records, HookRelease::Terminating)
            .await;
    }

    /// During a pause: lists the releases that have yet to finish.
    pub(super) fn report_pending_releases(&mut self) {
        for release in &self.desired.releases {
            let is_deployed = self.record(&release.name).is_some_and(|record| {
                record.digest == release.digest && record.stage == ReleaseStage::Deployed
            });
            if !is_deployed && let Some(hook) = release.hooks.first() {
                let message = "its release waits for the pause to end".into();
                self.outcome.waiting.push((hook.target.id.clone(), message));
            }
        }
    }

    /// Leaves out the hooks that are still declared, and what a held release is yet to remove.
    pub(super) fn without_release_objects(
        &self,
        held: &HeldReleases,
        candidates: Vec<InventoryEntry>,
    ) -> Vec<InventoryEntry> {
        let records = self.status.releases();
        let mut removed = Vec::new();
        for candidate in candidates {
            // A hook may have been started or deleted since the plan was made.
            let Some(entry) = self.worker.applier.inventory_entry(&candidate.id) else {
                continue;
            };
            let run = run_of(&entry);
            let is_current = |run| records.iter().any(|record| record.has_run(run));
            // A Job that was applied as an ordinary object would be restored, and run again.
            let is_kept_hook = self.desired.has_hook(&entry.id)
                && (run.is_some() || !runs_to_completion(&entry.id));
            let release = entry.target.as_deref().and_then(release_of);
            let is_held = release.is_some_and(|name| held.contains(name));
            if !is_kept_hook && !is_held && !run.is_some_and(is_current) {
                removed.push(entry);
            }
        }
        removed
    }

    fn is_applied(&self, target: &Arc<Target>) -> bool {
        !matches!(
            self.worker.applier.need(target),
            Need::Create | Need::Update
        )
    }

    fn record(&self, name: &str) -> Option<ReleaseStatus> {
        let mut records = self.status.releases().into_iter();
        records.find(|record| record.name == name)
    }

    /// Returns whether the status has been stored, and otherwise reports that.
    async fn store_records(&mut self, records: Vec<ReleaseStatus>) -> bool {
        let stored = self.status.store_releases(records).await;
        if let Err(error) = &stored {
            self.outcome.problems.push(error.problem());
        }
        stored.is_ok()
    }

    async fn store_record(&mut self, record: &ReleaseStatus) -> bool {
        let mut records = self.status.releases();
        for old in &mut records {
            if old.name == record.name {
                old.clone_from(record);
            }
        }
        self.store_records(records).await
    }

    /// Releases the hooks whose results none of `records` awaits.
    async fn release_idle_hooks(&self, records: &[ReleaseStatus], which: HookRelease) {
        let applier = &self.worker.applier;
        let idle = applier.select(|entry| {
            let run = run_of(entry)?;
            let is_awaited = records.iter().any(|record| record.awaits(run));
            (!is_awaited).then(|| entry.id.clone())
        });
        applier.release_idle_hooks(idle, which).await;
    }
}

/// The run for which an entry of the inventory was created, if it is a hook.
fn run_of(entry: &InventoryEntry) -> Option<&str> {
    entry.target.as_ref()?.directive(hook::RUN)
}

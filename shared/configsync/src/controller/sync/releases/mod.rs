//! Takes each chart's release through its stages: first hooks, ordinary objects, last hooks.
//!
//! The stages are recorded in `status.releases`, which is stored before any step that depends on
//! it. A release delays only its own objects. [`begin`] decides when a new release starts, and
//! [`hooks`] runs one stage's hooks. [`delete`] has the stages of a RootSync that is being deleted,
//! unless [`handover`] finds that another takes its place.

mod begin;
mod delete;
mod handover;
mod hooks;

use std::collections::BTreeSet;

use tandem_source::render::release_label;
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
            let is_current_run = run.is_some_and(is_current);
            if !is_kept_hook && !is_current_run && !self.serves_held_release(held, &entry) {
                removed.push(entry);
            }
        }
        removed
    }

    /// Whether an object that has left the source belongs to a held release, or is a Secret or a
    /// ConfigMap that the release's old objects name, as after a generator's hash has changed.
    fn serves_held_release(&self, held: &HeldReleases, entry: &InventoryEntry) -> bool {
        if held.is_empty() {
            return false;
        }
        // What was applied before its chart had hooks has only the chart's own label.
        let is_held = |target: &Target| match release_of(target) {
            Some(name) => held.contains(name),
            None => release_label(&target.object()).is_some_and(|name| held.contains(&name)),
        };
        if entry.target.as_deref().is_some_and(is_held) {
            return true;
        }
        if !entry.id.is_secret_or_config_map() {
            return false;
        }
        let neighbours = self.worker.applier.select(|other| {
            if other.id.namespace == entry.id.namespace {
                other.target.clone()
            } else {
                None
            }
        });
        let name = format!("\"{}\"", entry.id.name);
        neighbours
            .iter()
            .any(|target| is_held(target) && target.object().0["spec"].to_string().contains(&name))
    }

    fn record(&self, name: &str) -> Option<ReleaseStatus> {
        let mut records = self.status.releases().into_iter();
        records.find(|record| record.name == name)
    }

    /// Returns whether the status has been stored, and otherwise reports that.
    async fn store_records(&mut self, records: Vec<ReleaseStatus>) -> bool {
        self.worker.drift.leave_to_hooks(&records);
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

    /// Releases the hooks whose results none of `records` awaits. Returns whether it could, and
    /// otherwise reports that.
    async fn release_idle_hooks(&mut self, records: &[ReleaseStatus], which: HookRelease) -> bool {
        let applier = &self.worker.applier;
        let idle = applier.select(|entry| {
            let run = run_of(entry)?;
            let is_awaited = records.iter().any(|record| record.awaits(run));
            (!is_awaited).then(|| entry.id.clone())
        });
        let released = applier.release_idle_hooks(idle, which).await;
        let is_released = released.is_ok();
        self.outcome.problems.extend(released.err());
        is_released
    }
}

/// The run for which an entry of the inventory was created, if it is a hook.
pub(super) fn run_of(entry: &InventoryEntry) -> Option<&str> {
    entry.target.as_ref()?.directive(hook::RUN)
}

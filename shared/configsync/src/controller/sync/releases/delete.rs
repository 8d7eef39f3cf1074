//! Runs the charts' pre-delete and post-delete hooks when a RootSync is deleted with its objects.

use std::{sync::Arc, time::Duration};

use tandem_manifest::{Problem, code};
use tandem_sync::{InventoryEntry, applier::HookRelease, completion::runs_to_completion};
use tokio::time::Instant;

use super::{Reconcile, handover, run_of};
use crate::{
    controller::{source, sync::discover, worker::Worker},
    desired::Desired,
    rootsync::{
        DELETION_POLICY, DeletionPolicy, Installed, ReleaseStage, ReleaseStatus, SKIP_DELETE_HOOKS,
        Stage,
    },
};

const READ_RETRY: Duration = Duration::from_secs(15);

/// The source of the delete hooks, which lasts from one reconcile to the next.
pub struct DeleteHooks {
    worker: Arc<Worker>,
    /// The last good commit's objects. After a restart the source is read again.
    desired: Option<Arc<Desired>>,
    /// When the source last could not be read, and why.
    failure: Option<(Instant, Vec<Problem>)>,
}

impl DeleteHooks {
    /// `desired` is what the worker had read when the deletion began.
    pub fn new(worker: Arc<Worker>, desired: Option<Arc<Desired>>) -> Self {
        Self {
            worker,
            desired,
            failure: None,
        }
    }

    /// Runs the pre-delete hooks, and returns whether the objects may now be deleted.
    pub async fn before_objects(&mut self, reconcile: &mut Reconcile<'_>) -> bool {
        let settings = reconcile.settings;
        if settings.deletion == Some(DeletionPolicy::Foreground)
            && let Ok(source) = &settings.config.source
            && let Some(other) = handover::waiting_successor(&self.worker, source)
        {
            let message = format!(
                "{other} may take over these objects, but has not read its source or has roleRefs; \
                 fix that, or remove the annotation {DELETION_POLICY} to leave the objects in place"
            );
            let problem = Problem::new(code::WAITED_TOO_LONG, message);
            reconcile.outcome.problems.push(problem);
            return false;
        }
        for mut record in due(reconcile) {
            if record.stage >= ReleaseStage::PreDeleteHooks {
                continue;
            }
            if handover::is_taken_over(&self.worker, &record.name) {
                record.enter(ReleaseStage::Deleted);
            } else {
                record.enter(ReleaseStage::PreDeleteHooks);
            }
            if !reconcile.store_record(&record).await {
                return false;
            }
        }
        let records = due(reconcile);
        if !reconcile
            .release_idle_hooks(&records, HookRelease::All)
            .await
        {
            return false;
        }
        self.run(
            reconcile,
            ReleaseStage::PreDeleteHooks,
            ReleaseStage::Deleting,
        )
        .await
    }

    /// Whether an entry of the inventory stays until the post-delete hooks have run. An earlier
    /// Job does not, because its Pods would keep a volume claim from being deleted.
    pub fn keeps(&self, reconcile: &Reconcile<'_>, entry: &InventoryEntry) -> bool {
        let Some(run) = run_of(entry) else {
            return false;
        };
        let mut records = due(reconcile).into_iter();
        records.any(|record| record.is_of_stage(run) || !runs_to_completion(&entry.id))
    }

    /// Runs the post-delete hooks. Call it once the objects are gone.
    pub async fn after_objects(&mut self, reconcile: &mut Reconcile<'_>) {
        for mut record in due(reconcile) {
            if record.stage == ReleaseStage::Deleting {
                record.enter(ReleaseStage::PostDeleteHooks);
                reconcile.store_record(&record).await;
            }
        }
        self.run(
            reconcile,
            ReleaseStage::PostDeleteHooks,
            ReleaseStage::Deleted,
        )
        .await;
    }

    /// Returns whether every release was past `stage` already.
    async fn run(
        &mut self,
        reconcile: &mut Reconcile<'_>,
        stage: ReleaseStage,
        next: ReleaseStage,
    ) -> bool {
        let mut records = due(reconcile);
        records.retain(|record| record.stage == stage);
        if records.is_empty() {
            return true;
        }
        let desired = match self.desired(&reconcile.status.current().sync).await {
            Ok(desired) => desired,
            Err(problems) => {
                reconcile.outcome.problems.extend(problems);
                return false;
            }
        };
        for mut record in records {
            match desired.release(&record.name) {
                Some(release) => reconcile.run_stage(release, record, next).await,
                None => {
                    record.enter(next);
                    reconcile.store_record(&record).await;
                    reconcile.outcome.made_progress = true;
                }
            }
        }
        for problem in &mut reconcile.outcome.problems {
            problem.message += &remedy();
        }
        false
    }

    async fn desired(&mut self, synced: &Stage) -> Result<Arc<Desired>, Vec<Problem>> {
        if let Some(desired) = &self.desired {
            return Ok(desired.clone());
        }
        if let Some((time, problems)) = &self.failure
            && time.elapsed() < READ_RETRY
        {
            return Err(problems.clone());
        }
        match self.read(synced).await {
            Ok(desired) => Ok(self.desired.insert(Arc::new(desired)).clone()),
            Err(mut problems) => {
                for problem in &mut problems {
                    problem.message += &remedy();
                }
                self.failure = Some((Instant::now(), problems.clone()));
                Err(problems)
            }
        }
    }

    async fn read(&self, synced: &Stage) -> Result<Desired, Vec<Problem>> {
        let declared = source::read_synced(self.worker.clone(), synced).await?;
        let discovery = discover(self.worker.applier.cluster(), &declared).await;
        self.worker.resolve(&declared, &discovery.scopes)
    }
}

/// The releases whose delete hooks have yet to end.
fn due(reconcile: &Reconcile<'_>) -> Vec<ReleaseStatus> {
    let settings = reconcile.settings;
    if settings.deletion != Some(DeletionPolicy::Foreground) || settings.config.skips_delete_hooks {
        return Vec::new();
    }
    let mut records = reconcile.status.releases();
    records.retain(|record| {
        record.has_delete_hooks
            && record.installed() != Installed::Nothing
            && record.stage != ReleaseStage::Deleted
    });
    records
}

fn remedy() -> String {
    format!(
        "; to delete the objects without the chart's hooks, annotate this {SKIP_DELETE_HOOKS}=true"
    )
}

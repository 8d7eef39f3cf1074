//! What a RootSync's audit trail gets: commits, held deletions, approvals and pauses.
//!
//! Each is reported as state, and the history knows what is new. So a restart repeats nothing, and
//! what a crash has kept from being recorded is recorded after it.

use std::{collections::BTreeMap, mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tandem_audit::{Action, Actor, NewRecord, Recorder, Resource, Revision, Trail};
use tandem_manifest::ObjectId;
use tandem_sync::applier;
use tokio::{
    sync::watch,
    time::{Instant, timeout},
};

use crate::rootsync::{HeldDeletions, Requests, Settings, Stage, Status, conditions};

const COMMIT: &str = "commit";
const PAUSE: &str = "pause";
/// Changes are only in memory until they are recorded, so they wait no longer for their commit.
const RECORDED_WITHIN: Duration = Duration::from_secs(10);

/// What was done to each object.
type Changes = BTreeMap<ObjectId, String>;

/// Audits one RootSync.
pub struct Auditor {
    pub trail: Trail,
    settings: watch::Receiver<Arc<Settings>>,
    progress: Mutex<Progress>,
}

#[derive(Default)]
struct Progress {
    /// The changes since the last status, which will say what commit they belong to.
    recent: Changes,
    /// The changes for `revision` that no record lists yet.
    unrecorded: Changes,
    /// When those are to be recorded, even if the commit is not finished.
    due: Option<Instant>,
    revision: Revision,
    held: Option<NewRecord>,
}

impl Auditor {
    pub fn new(recorder: &Recorder, settings: watch::Receiver<Arc<Settings>>) -> Self {
        let resource = Resource::from(&settings.borrow().reference);
        Self {
            trail: Trail::new(recorder, resource),
            settings,
            progress: Mutex::default(),
        }
    }

    /// Reports each request, and the expiry of a pause. It needs no source and no sync.
    pub async fn follow_requests(self: Arc<Self>) {
        let mut settings = self.settings.clone();
        loop {
            let pause_left = settings.borrow_and_update().requests.pause_left();
            self.observe_requests();
            let changed = match pause_left {
                Some(left) => timeout(left, settings.changed()).await.unwrap_or(Ok(())),
                None => settings.changed().await,
            };
            if changed.is_err() {
                return;
            }
        }
    }

    pub fn observe_requests(&self) {
        // It stays borrowed, so that no other task reports newer settings first.
        let settings = self.settings.borrow();
        let requests = settings.requests.clone();
        let approved = (!requests.approved.is_empty()).then(|| {
            let by = requests.approved_by.clone();
            let progress = self.progress.lock();
            NewRecord::deletion_approved(&requests.approved, by, progress.held.as_ref())
        });
        self.trail.observe_approval(approved);

        let is_paused = requests.is_paused();
        let until = requests.paused_until.filter(|_| is_paused);
        let value = until.map(|until| until.to_string()).unwrap_or_default();
        self.trail.observe(PAUSE, &value, move |previous| {
            Some(pause_record(&requests, is_paused, previous))
        });
    }

    /// An object was applied, pruned or released.
    pub fn changed(&self, id: &ObjectId, action: &str) {
        if action != applier::Action::Unchanged.as_str() {
            let mut progress = self.progress.lock();
            progress.recent.insert(id.clone(), action.into());
        }
    }

    /// `is_stalled` is true once errors have lasted, so that the commit may never be finished.
    /// Returns the time at which it must be called again.
    pub fn status_changed(
        &self,
        before: &Status,
        after: &Status,
        is_stalled: bool,
    ) -> Option<Instant> {
        // Until then the status repeats what was stored, which others may have written.
        if !has_good_commit(after) {
            return None;
        }
        let mut progress = self.progress.lock();
        let revision = revision(&after.sync);
        if revision != progress.revision {
            self.record_unfinished(&mut progress, "a newer commit has replaced it");
            progress.revision = revision;
        }
        let recent = mem::take(&mut progress.recent);
        progress.unrecorded.extend(recent);

        let is_finished = after.last_synced_commit == after.sync.commit
            && after.sync.errors.is_empty()
            && after.waiting.is_empty()
            && !after.is(conditions::SYNCING);
        if is_finished {
            let is_repeat = before.last_synced_commit == after.last_synced_commit;
            self.record_finished(&mut progress, is_repeat);
        } else if is_stalled && let Some(error) = after.sync.errors.first() {
            self.record_unfinished(&mut progress, &error.error_message);
        } else if progress.due.is_some_and(|due| due <= Instant::now()) {
            self.record_unfinished(&mut progress, "the rest is waiting");
        }
        // An unfinished reconcile may not have decided on the deletions.
        if is_finished || after.held_deletions.is_some() {
            let held = after.held_deletions.as_ref();
            progress.held = held.map(|held| held_record(held, &progress.revision));
            self.trail.observe_held(progress.held.clone());
        }
        if !progress.unrecorded.is_empty() {
            progress
                .due
                .get_or_insert_with(|| Instant::now() + RECORDED_WITHIN);
        }
        progress.due
    }

    /// The RootSync's deletion has ended. The record lists what that did, hooks included.
    pub fn finalized(&self) {
        let mut progress = self.progress.lock();
        self.record_unfinished(&mut progress, "it was deleted");
        let message = "it was deleted, and has deleted or released its objects";
        let record = NewRecord::new(Action::SyncFinalized, Actor::engine(), message);
        let record = record.with_changes(mem::take(&mut progress.recent));
        let uid = self.settings.borrow().reference.uid.clone();
        self.trail
            .record_once(&format!("finalized/{}", uid.unwrap_or_default()), record);
    }

    fn record_finished(&self, progress: &mut Progress, is_repeat: bool) {
        let commit = progress.revision.revision.clone();
        if is_repeat && !progress.unrecorded.is_empty() {
            let message = format!("applied {commit} again");
            let record = progress.take_record(Action::CommitReapplied, message);
            self.trail.record(record);
        }
        let record = progress.take_record(Action::CommitApplied, format!("applied {commit}"));
        self.trail
            .observe(COMMIT, &commit, move |_| Some(record.clone()));
    }

    fn record_unfinished(&self, progress: &mut Progress, why: &str) {
        if !progress.unrecorded.is_empty() {
            let message = format!("applied part of {}: {why}", progress.revision.revision);
            let record = progress.take_record(Action::CommitPartlyApplied, message);
            self.trail.record(record);
        }
    }
}

impl Drop for Auditor {
    fn drop(&mut self) {
        self.record_unfinished(&mut self.progress.lock(), "its worker has stopped");
    }
}

impl Progress {
    fn take_record(&mut self, action: Action, message: String) -> NewRecord {
        self.due = None;
        let mut record = NewRecord::new(action, Actor::engine(), message);
        record.details.revisions = vec![self.revision.clone()];
        record.with_changes(mem::take(&mut self.unrecorded))
    }
}

/// Whether the worker has read a commit. Without one, it cannot tell the RootSync's health.
fn has_good_commit(status: &Status) -> bool {
    let mut all = status.conditions.iter();
    all.any(|condition| condition.r#type == conditions::HEALTHY && condition.reason != "NoCommit")
}

fn revision(stage: &Stage) -> Revision {
    let location = &stage.location;
    let git = location.git_status.as_ref().map(|git| git.repo.clone());
    let helm = location.helm_status.as_ref();
    let chart = helm.map(|helm| format!("{}/{}", helm.repo.trim_end_matches('/'), helm.chart));
    let image = location.oci_status.as_ref().map(|oci| oci.image.clone());
    Revision {
        source: git.or(chart).or(image).unwrap_or_default(),
        revision: stage.commit.clone(),
    }
}

fn held_record(deletions: &HeldDeletions, revision: &Revision) -> NewRecord {
    let objects = deletions.held.objects.iter().map(|note| &note.id);
    let mut record = NewRecord::deletion_held(&deletions.approval, deletions.held.total, objects);
    record.details.revisions = vec![revision.clone()];
    record
}

/// `previous` is the end of the pause that was last recorded, or empty.
fn pause_record(requests: &Requests, is_paused: bool, previous: &str) -> NewRecord {
    let by = requests.paused_by.clone();
    match requests.paused_until {
        Some(until) if is_paused => {
            let message = format!("paused until {until}");
            let mut record = NewRecord::requested(Action::Paused, by, message);
            record.details.until = Some(until);
            record
        }
        Some(until) if until.to_string() == previous => {
            let message = format!("the pause expired at {until}");
            NewRecord::new(Action::Resumed, Actor::engine(), message)
        }
        _ => NewRecord::requested(Action::Resumed, by, "ended the pause"),
    }
}

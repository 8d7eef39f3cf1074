//! What `sync`, `approve`, `pause` and `resume` request of the engine, through annotations on the
//! RootSync.

use k8s_openapi::jiff::Timestamp;
use tandem_audit::Attribution;
use tandem_manifest::Object;

/// Annotation: the `approval` of the held deletions that a person has approved.
pub const APPROVED: &str = "tandem.gitops/approved";
/// Annotation: the time until which nothing is applied, pruned or repaired.
pub const PAUSED_UNTIL: &str = "tandem.gitops/paused-until";
/// Annotation: any new value makes the engine fetch now and retry all that has failed.
pub const SYNC_REQUESTED: &str = "tandem.gitops/sync-requested";

/// The annotations' values.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Requests {
    /// The approval's ID, or nothing.
    pub approved: String,
    /// Who wrote the approval.
    pub approved_by: Attribution,
    /// A value that is not a time pauses nothing, so that a typo cannot stop drift repair forever.
    pub paused_until: Option<Timestamp>,
    /// Who has set or removed the pause.
    pub paused_by: Attribution,
    /// The value that the last `sync` wrote, or nothing.
    pub sync: String,
}

impl Requests {
    pub(super) fn of(sync: &Object) -> Self {
        let value = |key| sync.annotation(key).unwrap_or_default();
        Self {
            approved: value(APPROVED).into(),
            approved_by: Attribution::of_annotation(sync, APPROVED),
            paused_until: value(PAUSED_UNTIL).parse().ok(),
            paused_by: Attribution::of_annotation(sync, PAUSED_UNTIL),
            sync: value(SYNC_REQUESTED).into(),
        }
    }

    /// Whether a pause lasts now.
    pub fn is_paused(&self) -> bool {
        self.pause_left().is_some()
    }

    /// How long the pause still lasts, if there is one.
    pub fn pause_left(&self) -> Option<std::time::Duration> {
        self.paused_until?
            .duration_since(Timestamp::now())
            .try_into()
            .ok()
    }
}

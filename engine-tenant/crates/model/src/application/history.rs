//! The parts of a status that record past syncs, the deployed revisions, and a rollback that keeps
//! those from following Git.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde::{Deserialize, Serialize};

use super::{
    operation::Initiator,
    spec::{Revisions, Sources},
    state::{Cause, Failure, SyncGoal},
};
use crate::display::display_as_stored;

/// A revision's author and subject. Both fields are empty for a chart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Commit {
    /// The author's name.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub author: String,
    /// The first line of the message.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subject: String,
}

/// A history entry: a full sync that succeeded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    /// Counts up from 0.
    pub id: u64,
    /// The sources.
    #[serde(flatten)]
    pub from: Sources,
    /// Their resolved revisions.
    #[serde(flatten)]
    pub at: Revisions,
    /// One for each revision, or none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<Commit>,
    /// When the sync started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deploy_started_at: Option<Time>,
    /// When it ended.
    pub deployed_at: Time,
    /// Who requested it.
    #[serde(default)]
    pub initiated_by: Initiator,
    /// Whether it was a rollback.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
}

/// A full sync that was stopped, or that failed after it had started work. These are stored apart
/// from the history, because Argo CD's clients treat every history entry as a rollback target.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct IncompleteSync {
    /// The id of the history's entry before it, if there was one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
    /// The resolved revisions.
    #[serde(flatten)]
    pub at: Revisions,
    /// One for each revision, or none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<Commit>,
    /// When it ended.
    pub finished_at: Time,
    /// Who requested it.
    #[serde(default)]
    pub initiated_by: Initiator,
    /// Whether it was a rollback.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
    /// The goal, if this sync tried to reach it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub goal: Option<SyncGoal>,
    /// Why it ended.
    pub failure: Failure,
}

/// How an [`IncompleteSync`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum IncompleteOutcome {
    /// Someone stopped it.
    Stopped,
    /// A newer commit or operation replaced it.
    Overtaken,
    /// It failed.
    Failed,
}

display_as_stored!(IncompleteOutcome);

impl IncompleteSync {
    /// How it ended.
    pub fn outcome(&self) -> IncompleteOutcome {
        match self.failure.cause {
            Cause::Terminated => IncompleteOutcome::Stopped,
            Cause::Overtaken => IncompleteOutcome::Overtaken,
            Cause::Unavailable | Cause::Rejected | Cause::Permanent | Cause::Refused => {
                IncompleteOutcome::Failed
            }
        }
    }
}

/// The sources of one entry of the history as they are stored, which is without credentials.
#[derive(Clone, Debug, PartialEq)]
pub struct StoredSources {
    /// The entry's id, unless that is unreadable.
    pub id: Option<u64>,
    /// The sources.
    pub from: Sources,
}

/// The revisions whose manifests the cluster has.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Deployed {
    /// The revisions.
    #[serde(flatten)]
    pub at: Revisions,
    /// One for each revision, or none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commits: Vec<Commit>,
    /// Some objects may still be as an earlier revision declared them.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub partial: bool,
}

/// A rollback hold: someone has synced a revision other than the one that the sources point to.
/// Neither automated sync nor a rollout undoes that while the sources still declare the manifests
/// that were rolled back from. The hold ends once the Application has other manifests.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RollbackHold {
    /// The latest goal that is known to declare the manifests that were rolled back from.
    pub goal: SyncGoal,
    /// A digest of those manifests without Secrets' values, once they have been rendered.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<String>,
    /// The same kind of digest of the objects that were running, without hooks, if the sources
    /// declared something else.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replaced: Vec<String>,
    /// The sources now declare other manifests, which may be synced. A revert before that sync is
    /// held back again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub superseded: bool,
    /// The revisions that were synced.
    #[serde(flatten)]
    pub at: Revisions,
    /// Who requested the sync.
    pub initiated_by: Initiator,
    /// When the sync ran.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<Time>,
    /// It was an ordinary sync that named a revision, and no rollback.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub pinned: bool,
}

impl RollbackHold {
    /// Whether it blocks a sync of what the sources now declare.
    pub fn blocks(&self) -> bool {
        !self.superseded
    }

    /// What was done and by whom, such as `rolled back to 4f2a9c1 by ada`.
    pub fn describe(&self) -> String {
        let verb = if self.pinned { "synced" } else { "rolled back" };
        format!(
            "{verb} to {} by {}",
            self.at.list().join(", "),
            self.initiated_by.name()
        )
    }
}

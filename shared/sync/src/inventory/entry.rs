//! What the inventory records about one object.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tandem_manifest::{Digest, ObjectId};
use tandem_prune::Node;

use crate::{
    Target,
    completion::RunState,
    drift::{FieldPath, FieldReport},
};

/// One managed object.
#[derive(Clone, Debug)]
pub struct InventoryEntry {
    /// Its identity.
    pub id: ObjectId,
    /// The version at which it was applied.
    pub api_version: String,
    /// `None` while it is only an intent, that is, recorded before a write. The live object's
    /// ownership markers then decide whose it is.
    pub uid: Option<String>,
    /// What was last applied. `None` after a restart for a manifest that is too large to store.
    pub target: Option<Arc<Target>>,
    /// The revision that last changed it.
    pub revision: Arc<str>,
    /// Its deletion has been requested, so it is no longer enforced.
    pub deleting: bool,
    /// What has been decided since it left Git.
    pub prune_state: PruneState,
    /// What there was to report about its fields when it was last found in sync.
    pub field_report: FieldReport,
    pub(crate) verified: Option<Verified>,
    /// What people and earlier appliers had set when it was adopted, and the defaults that the
    /// server attributes to the engine.
    pub(crate) kept: Vec<FieldPath>,
    /// Its state, if it has a time to live.
    pub(crate) run: Option<RunState>,
    /// A request to delete it may have been carried out, so its absence is no drift. This is not
    /// stored.
    pub(crate) may_be_deleted: bool,
}

/// What the deletion planner must remember about an object. It lasts until the object is declared
/// again.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PruneState {
    /// See [`tandem_prune::Entry::held`].
    pub held: Option<String>,
    /// See [`tandem_prune::Entry::approved`].
    pub approved: Vec<String>,
    /// See [`tandem_prune::Entry::survivors`].
    pub(crate) survivors: Option<usize>,
}

/// A desired and a live state that were found equal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Verified {
    pub desired: Digest,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rules: Option<Digest>,
    /// The live object's fingerprint.
    pub live: Digest,
    /// The digest of the live body without what is tolerated or kept.
    #[serde(rename = "guarded")]
    pub enforced_digest: Digest,
    /// Whether [`InventoryEntry::kept`] lists every tool's labels and annotations. Without it, only
    /// kubectl's are listed.
    #[serde(
        default,
        rename = "keptHasMetadata",
        skip_serializing_if = "std::ops::Not::not"
    )]
    pub kept_has_metadata: bool,
}

impl InventoryEntry {
    pub(crate) fn intent(target: &Arc<Target>) -> Self {
        Self {
            target: Some(target.clone()),
            ..Self::new(target.id.clone(), target.api_version.clone())
        }
    }

    /// The entry of an untracked object: one that has the owner's ownership markers, but was not in
    /// the inventory.
    pub(crate) fn untracked(live: Node) -> Self {
        Self {
            uid: Some(live.uid),
            ..Self::new(live.id, live.api_version)
        }
    }

    /// The entry as an untracked object's. Its manifest stays, to show which values were generated,
    /// and is not enforced.
    pub(crate) fn disowned(self) -> Self {
        // An intent has no UID, and must not be mistaken for one of the new owner's.
        let uid = Some(self.uid.unwrap_or_default());
        Self {
            uid,
            target: self.target,
            ..Self::new(self.id, self.api_version)
        }
    }

    fn new(id: ObjectId, api_version: String) -> Self {
        Self {
            id,
            api_version,
            uid: None,
            target: None,
            revision: Arc::default(),
            deleting: false,
            prune_state: PruneState::default(),
            field_report: FieldReport::default(),
            verified: None,
            kept: Vec::new(),
            run: None,
            may_be_deleted: false,
        }
    }

    /// Whether both are stored alike.
    pub(super) fn is_same_as(&self, other: &Self) -> bool {
        let has_same_manifest = match (&self.target, &other.target) {
            (Some(own), Some(other)) => {
                own.digest == other.digest
                    && own.origin == other.origin
                    && own.generated == other.generated
            }
            (own, other) => own.is_none() && other.is_none(),
        };
        has_same_manifest
            && self.uid == other.uid
            && self.revision == other.revision
            && self.deleting == other.deleting
            && self.verified == other.verified
            && self.kept == other.kept
            && self.prune_state == other.prune_state
            && self.run == other.run
            && self.field_report == other.field_report
    }

    /// Whether it has been applied, rather than only intended.
    pub fn was_applied(&self) -> bool {
        self.verified.is_some()
    }

    /// Whether the object exists with the owner's ownership markers, though nothing shows that this
    /// owner applied it.
    pub fn is_untracked(&self) -> bool {
        self.uid.is_some() && !self.was_applied()
    }

    /// Whether `target` was applied as an object with a time to live, which nobody was seen to
    /// delete before its end.
    pub(crate) fn has_run(&self, target: &Target) -> bool {
        let counts = match self.run {
            Some(RunState::Ended(_)) => true,
            // Without a UID, the engine itself has begun to replace it.
            Some(RunState::Started) => self.uid.is_some(),
            Some(RunState::Interrupted) | None => false,
        };
        counts
            && self
                .verified
                .is_some_and(|verified| verified.desired == target.digest)
    }
}

//! What a sync does, and in which order. The sync itself, its dry run and the diff all take it from
//! here.

use serde::{Deserialize, Serialize};
use tandem_prune::Verdict;
use tandem_sync::applier::{Preview, PruneCandidate};

use super::{
    admit::DeclaredObject,
    options::SyncOptions,
    order::{self, PlannedDeletion, Steps},
    prune,
};
use crate::application::operation::SyncRequest;

/// Marks each result of a dry run. A page that is headed as a dry run leaves it out.
pub const DRY_RUN_NOTE: &str = " (dry run)";

/// The work of one sync.
pub struct SyncPlan<'a> {
    /// The hooks, writes and deletions.
    pub steps: Steps,
    /// The objects that those steps delete.
    pub removals: Vec<PlannedDeletion>,
    /// The objects that are no longer declared and stay, each with the reason.
    pub skipped: Vec<(&'a PruneCandidate, String)>,
}

impl<'a> SyncPlan<'a> {
    /// Plans a sync of `declared`, given the verdicts on the `candidates` for pruning. `postponed`
    /// is why it prunes nothing, if it does not.
    pub fn new(
        declared: &[DeclaredObject],
        candidates: &'a [PruneCandidate],
        request: &SyncRequest,
        options: SyncOptions,
        postponed: Option<&str>,
    ) -> Self {
        let mut removals = Vec::new();
        let mut skipped = Vec::new();
        for candidate in candidates {
            if !request.selects(&candidate.entry.id) {
                continue;
            }
            let Some(removal) = prune::removal(candidate, options) else {
                let reason = candidate.verdict.reason().map(ToString::to_string);
                skipped.push((candidate, reason.unwrap_or_default()));
                continue;
            };
            let is_being_pruned = request.prune
                && candidate
                    .live
                    .as_ref()
                    .is_some_and(|live| live.is_terminating);
            match postponed {
                Some(reason) if !is_being_pruned => skipped.push((candidate, reason.to_owned())),
                _ => removals.push(removal),
            }
        }
        Self {
            steps: order::sync(declared, &removals, request),
            removals,
            skipped,
        }
    }
}

/// What a sync does to one object.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PlannedAction {
    /// Nothing: it equals its manifest, or cannot be compared.
    #[default]
    None,
    /// Creates it.
    Create,
    /// Changes it in place.
    Update,
    /// Deletes it and creates it again.
    Recreate,
    /// Runs it, as it is a hook.
    Run,
    /// Deletes it, if the sync prunes.
    Prune,
    /// Deletes it only after an approval.
    Hold,
    /// Leaves it, though it is no longer declared.
    Keep,
}

impl PlannedAction {
    /// For a declared object.
    pub fn of_preview(preview: &Preview) -> Self {
        match &preview.live {
            None => Self::Create,
            Some(_) if preview.recreates => Self::Recreate,
            Some(live) if *live == preview.predicted => Self::None,
            Some(_) => Self::Update,
        }
    }

    /// For one that is no longer declared.
    pub fn of_verdict(verdict: &Verdict) -> Self {
        match verdict {
            Verdict::Delete(_) => Self::Prune,
            Verdict::NeedsApproval(_) => Self::Hold,
            Verdict::Retain(_) | Verdict::Wait(_) => Self::Keep,
        }
    }

    /// The word for it in a diff.
    pub fn verb(self) -> &'static str {
        match self {
            Self::None => "unchanged",
            Self::Create => "create",
            Self::Update => "update",
            Self::Recreate => "recreate",
            Self::Run => "run",
            Self::Prune => "prune",
            Self::Hold => "hold",
            Self::Keep => "keep",
        }
    }

    /// The result that a dry run records.
    pub fn dry_run_result(self) -> String {
        let result = match self {
            Self::None => "unchanged",
            Self::Create => "would be created",
            Self::Update => "would be updated",
            Self::Recreate => "would be deleted and created again",
            Self::Run => "would run",
            Self::Prune => "would be pruned",
            Self::Hold => "would wait for approval of its deletion",
            Self::Keep => "would be kept",
        };
        format!("{result}{DRY_RUN_NOTE}")
    }
}

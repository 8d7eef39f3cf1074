//! Desired against live, for one Application.

use std::sync::Arc;

use tandem_manifest::{Owner, Problem};
use tandem_prune::Verdict;
use tandem_sync::{
    Error, Target,
    applier::{PruneCandidate, PrunePlan, PrunePurpose},
};
use tenant_model::{
    application::{operation::Selection, status::Explanation},
    rules::{
        self,
        admit::{self, DeclaredObject},
        automation::{ComparisonFindings, must_keep_everything},
        settings::AppSettings,
    },
};
use tenant_state::{desired::Desired, scope::AppScope};

use super::{
    destination::{Destination, SyncState},
    prune::{Approval, Candidates, Pruning, read_problem},
};

/// How an Application's objects compare with its manifests.
pub struct Comparison {
    /// What was compared.
    pub desired: Arc<Desired>,
    /// The verdicts on the objects that are no longer declared.
    pub prune_plan: PrunePlan,
    /// Why a sync would be refused.
    pub refusals: Vec<Problem>,
    /// One for each of `desired`'s resources.
    states: Vec<SyncState>,
}

impl Comparison {
    /// Changes no object. [`Destination::watch`] must have been given `desired`.
    pub async fn run(
        destination: &Destination,
        scope: &AppScope,
        desired: &Arc<Desired>,
        approval: Approval<'_>,
    ) -> Self {
        let states = destination.compare_and_record(scope, desired).await;
        let pruning = Pruning {
            destination,
            scope,
            candidates: Candidates::Undeclared(desired),
            options: scope.settings.options,
            approval,
        };
        let prune_plan = pruning.plan(PrunePurpose::Report).await;
        let refusals = admit::objects(
            &desired.declaration,
            scope.admission(),
            &destination.claims(),
        );
        let mut comparison = Self {
            desired: desired.clone(),
            prune_plan,
            refusals,
            states,
        };
        let mut conflicts = comparison.conflicts();
        conflicts.retain(|conflict| !comparison.refusals.contains(conflict));
        comparison.refusals.extend(conflicts);
        comparison
    }

    /// Each declared object that is no hook.
    pub fn objects(&self) -> impl Iterator<Item = (&DeclaredObject, &SyncState)> {
        self.desired.declaration.resources().zip(&self.states)
    }

    fn not_in_sync(&self) -> impl Iterator<Item = (&DeclaredObject, &SyncState)> {
        self.objects()
            .filter(|(_, state)| **state != SyncState::InSync)
    }

    /// The declared objects that other owners keep.
    pub fn conflicting_owners(&self) -> impl Iterator<Item = (&DeclaredObject, &Owner)> {
        self.objects().filter_map(|(item, state)| match state {
            SyncState::Owned(owner) => Some((item, owner)),
            _ => None,
        })
    }

    /// The same as problems.
    pub fn conflicts(&self) -> Vec<Problem> {
        self.conflicting_owners()
            .map(|(item, owner)| write_problem(&item.target, &Error::Owned(owner.clone())))
            .collect()
    }

    /// Some of its problems as a status stores them, with the other owners that they are about.
    pub fn explain(&self, problems: &[Problem]) -> Explanation {
        Explanation::with_owners(problems, |id| {
            let mut conflicts = self.conflicting_owners();
            let (_, owner) = conflicts.find(|(item, _)| item.target.id == *id)?;
            Some(owner.clone())
        })
    }

    /// The declared objects that cannot be read.
    pub fn unreadable_objects(&self) -> impl Iterator<Item = (&DeclaredObject, &Error)> {
        self.objects().filter_map(|(item, state)| match state {
            SyncState::Unknown(error) => Some((item, error)),
            _ => None,
        })
    }

    /// Why declared objects or prune candidates cannot be read. One cause is named once.
    pub fn read_problems(&self) -> Vec<Problem> {
        let mut problems: Vec<_> = self
            .unreadable_objects()
            .map(|(item, error)| item.target.problem(error))
            .collect();
        problems.extend(self.prune_plan.candidates.iter().filter_map(read_problem));
        problems.dedup_by(|later, first| later.message == first.message);
        problems
    }

    fn prunable(&self) -> impl Iterator<Item = &PruneCandidate> {
        let candidates = self.prune_plan.candidates.iter();
        candidates.filter(|candidate| match &candidate.verdict {
            Verdict::Delete(permit) => !permit.object().is_terminating,
            _ => rules::prune::needs_confirmation(candidate),
        })
    }

    /// The objects whose deletion a person has approved, and that have yet to be deleted.
    pub fn approved_deletions(&self) -> Vec<Selection> {
        self.prunable()
            .filter(|candidate| !candidate.entry.prune_state.approved.is_empty())
            .map(|candidate| candidate.entry.id.clone().into())
            .collect()
    }

    /// What automated sync needs to know.
    pub fn findings(
        &self,
        destination: &Destination,
        settings: &AppSettings,
    ) -> ComparisonFindings {
        let mut findings = ComparisonFindings {
            prunable: self.prunable().count(),
            must_keep: must_keep_everything(settings, &self.desired.declaration),
            refused: !self.refusals.is_empty(),
            recovered: self.read_problems().is_empty(),
            ..ComparisonFindings::default()
        };
        for (item, state) in self.not_in_sync() {
            if destination.is_unapplied(&item.target) {
                findings.unapplied = true;
            } else if matches!(state, SyncState::Missing | SyncState::Differs) {
                findings.drifted = true;
            }
        }
        findings
    }

    /// The objects that a sync would apply anew or prune. What is pruned may be in use until the
    /// rest is applied.
    pub fn pending(&self, destination: &Destination) -> Vec<Selection> {
        let unapplied = self
            .not_in_sync()
            .filter(|(item, _)| destination.is_unapplied(&item.target))
            .map(|(item, _)| &item.target.id);
        let prunable = self.prunable().map(|candidate| &candidate.entry.id);
        unapplied
            .chain(prunable)
            .cloned()
            .map(Selection::from)
            .collect()
    }
}

/// A write that has failed or would fail, with the remedy that an Application has for it.
pub fn write_problem(target: &Target, error: &Error) -> Problem {
    let mut problem = match error {
        Error::Owned(root @ Owner::Root(_)) => admit::root_owned(root),
        _ => error.problem(),
    };
    if matches!(error, Error::Immutable { .. }) {
        problem.message += "; to delete and recreate it, give it the sync option Force=true";
    }
    target.locate(problem)
}

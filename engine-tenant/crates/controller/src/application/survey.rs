//! Desired against live, for one Application.

use std::sync::Arc;

use tandem_manifest::{Owner, Problem};
use tandem_prune::Verdict;
use tandem_sync::{
    Error,
    applier::{PruneCandidate, PrunePlan, PrunePurpose},
};
use tenant_model::{
    application::{operation::Selection, status::Explanation},
    rules::{
        self,
        admit::{self, Declared},
        automation::{Findings, must_keep_everything},
        settings::Settings,
    },
};
use tenant_state::{desired::Desired, scope::Scope};

use super::{
    prune::{Approval, Candidates, Pruning},
    run::refusal,
    site::{Found, Site},
};

/// How an Application's objects stand. Taking one changes no object.
pub struct Survey {
    /// What was compared.
    pub desired: Arc<Desired>,
    /// The objects that are no longer declared.
    pub prune_candidates: PrunePlan,
    /// Why a sync would be refused.
    pub refusals: Vec<Problem>,
    found: Vec<Found>,
}

impl Survey {
    /// Compares. [`Site::follow`] must have been given `desired`'s objects.
    pub async fn take(
        site: &Site,
        scope: &Scope,
        desired: &Arc<Desired>,
        approval: Approval<'_>,
    ) -> Self {
        let candidates = Candidates::Undeclared(desired);
        let options = scope.settings.options;
        let pruning = Pruning {
            site,
            scope,
            candidates,
            options,
            approval,
        };
        let found = site.compare(scope, desired).await;
        let prune_candidates = pruning.judge(PrunePurpose::Report).await;
        let refusals = admit::objects(&desired.declaration, scope.bounds(), &site.claims());
        let mut survey = Self {
            desired: desired.clone(),
            prune_candidates,
            refusals,
            found,
        };
        let mut conflicts = survey.conflicts();
        conflicts.retain(|conflict| !survey.refusals.contains(conflict));
        survey.refusals.extend(conflicts);
        survey
    }

    /// Each declared object that is no hook.
    pub fn objects(&self) -> impl Iterator<Item = (&Declared, &Found)> {
        self.desired.declaration.resources().zip(&self.found)
    }

    /// The other owners of declared objects.
    pub fn rivals(&self) -> impl Iterator<Item = (&Declared, &Owner)> {
        self.objects().filter_map(|(item, found)| {
            if let Found::Owned(owner) = found {
                Some((item, owner))
            } else {
                None
            }
        })
    }

    /// The same as problems.
    pub fn conflicts(&self) -> Vec<Problem> {
        self.rivals()
            .map(|(item, owner)| refusal(&item.target, &Error::Owned(owner.clone())))
            .collect()
    }

    /// Some of its problems as a status stores them, with the other owners that they are about.
    pub fn explain(&self, problems: &[Problem]) -> Explanation {
        Explanation::with_owners(problems, |id| {
            let (_, owner) = self.rivals().find(|(item, _)| item.target.id == *id)?;
            Some(owner.clone())
        })
    }

    /// Why some objects cannot be read. One cause is named once.
    pub fn unknowns(&self) -> Vec<Problem> {
        let declared = self.objects().filter_map(|(item, found)| match found {
            Found::Unknown(error) => Some(item.target.problem(error)),
            _ => None,
        });
        let prune_candidates = self
            .prune_candidates
            .candidates
            .iter()
            .filter_map(|it| Some(it.error.as_ref()?.problem().on(it.entry.id.clone())));
        let mut problems: Vec<_> = declared.chain(prune_candidates).collect();
        problems.dedup_by(|later, first| later.message == first.message);
        problems
    }

    fn prunable(&self) -> impl Iterator<Item = &PruneCandidate> {
        self.prune_candidates
            .candidates
            .iter()
            .filter(|candidate| match &candidate.verdict {
                Verdict::Delete(permit) => !permit.object().is_terminating,
                _ => rules::prune::asks_for_confirmation(candidate),
            })
    }

    /// The objects that a person has approved the deletion of, and that have yet to go.
    pub fn approved(&self) -> Vec<Selection> {
        let approved = self
            .prunable()
            .filter(|it| !it.entry.prune_state.approved.is_empty());
        approved.map(|it| it.entry.id.clone().into()).collect()
    }

    /// What automated sync needs to know.
    pub fn findings(&self, site: &Site, settings: &Settings) -> Findings {
        let mut findings = Findings {
            prunable: self.prunable().count(),
            must_keep: must_keep_everything(settings, &self.desired.declaration),
            refused: !self.refusals.is_empty(),
            recovered: self.unknowns().is_empty(),
            ..Findings::default()
        };
        for (item, found) in self.objects().filter(|(_, found)| **found != Found::InSync) {
            let is_unapplied = site.is_unapplied(&item.target);
            findings.unapplied |= is_unapplied;
            findings.drifted |= !is_unapplied && matches!(found, Found::Missing | Found::Differs);
        }
        findings
    }

    /// The objects that a sync would apply anew or prune. What is pruned may be in use until the
    /// rest is applied.
    pub fn pending(&self, site: &Site) -> Vec<Selection> {
        let differing = self
            .objects()
            .filter(|(item, found)| **found != Found::InSync && site.is_unapplied(&item.target));
        let ids = differing
            .map(|(item, _)| &item.target.id)
            .chain(self.prunable().map(|it| &it.entry.id));
        ids.cloned().map(Selection::from).collect()
    }
}

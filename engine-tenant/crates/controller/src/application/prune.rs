//! Finds the objects that a prune or an Application's deletion is about, and consults the deletion
//! planner on them.

use std::collections::BTreeSet;

use k8s_openapi::jiff::Timestamp;
use tandem_manifest::{Object, ObjectId, Problem};
use tandem_prune::{Node, Reason, Verdict};
use tandem_sync::{
    Error,
    applier::{PruneCandidate, PrunePlan, PrunePurpose},
    watch::ObservedState,
};
use tenant_model::{
    application::{APPROVED, AppKey, DELETION_APPROVED, status::Status},
    rules::{
        admit::Declaration,
        directives::SyncRole,
        options::SyncOptions,
        prune::{AppPruneRules, directives},
    },
};
use tenant_state::{
    desired::Desired,
    retained::{self, RetainedRecord},
    scope::AppScope,
    undeclared::undeclared,
};

use super::destination::Destination;

/// Which of an Application's objects may be deleted.
#[derive(Clone, Copy)]
pub enum Candidates<'a> {
    /// Those that are no longer declared, other than hooks.
    Undeclared(&'a Desired),
    /// All but these, because the Application is being deleted.
    AllBut(&'a [ObjectId]),
}

/// What people have approved on the Application.
#[derive(Clone, Copy, Default)]
pub struct Approval<'a> {
    /// The ID of a request, or empty.
    pub id: &'a str,
    /// See [`AppPruneRules::is_confirmed`].
    pub is_confirmed: bool,
}

impl<'a> Approval<'a> {
    /// Reads the annotations. Argo CD's counts if its time is `since` or later.
    pub fn of(app: &'a Object, since: Option<Timestamp>) -> Self {
        let confirmed_at = app
            .annotation(DELETION_APPROVED)
            .and_then(|time| time.parse::<Timestamp>().ok());
        Self {
            id: app.annotation(APPROVED).unwrap_or_default(),
            is_confirmed: since.is_some() && confirmed_at >= since,
        }
    }
}

/// One question to the planner.
#[derive(Clone, Copy)]
pub struct Pruning<'a> {
    pub destination: &'a Destination,
    pub scope: &'a AppScope,
    pub candidates: Candidates<'a>,
    pub options: SyncOptions,
    pub approval: Approval<'a>,
}

impl Pruning<'_> {
    /// Returns the verdicts on those candidates that still exist and are this Application's, and
    /// drops the others from the inventory.
    pub async fn plan(&self, purpose: PrunePurpose) -> PrunePlan {
        let applier = &self.destination.applier;
        let ownership = &self.destination.shared.ownership;
        let ids = self.candidate_ids();
        let desired = match self.candidates {
            Candidates::Undeclared(desired) => Some(desired),
            Candidates::AllBut(_) => None,
        };
        let rules = AppPruneRules {
            owner: applier.owner(),
            bounds: self.scope.admission(),
            options: self.options,
            declaration: desired.map(|desired| &desired.declaration),
            unread: desired.map_or(&[], |desired| &desired.unavailable_groups),
            is_confirmed: self.approval.is_confirmed,
            others: &|concerns| ownership.declared_by_others(applier.owner(), concerns),
        };
        let mut plan = Box::pin(applier.plan_prune(&ids, &rules, self.approval.id, purpose)).await;
        let not_ours = plan.candidates.extract_if(.., |candidate| {
            candidate.verdict == Verdict::Retain(Reason::NotOurs)
        });
        for candidate in not_ours {
            applier.forget(&candidate.entry.id);
        }
        plan.candidates.retain(|candidate| {
            !candidate.entry.is_untracked()
                || directives(candidate, self.options).role == SyncRole::Resource
        });
        plan
    }

    fn candidate_ids(&self) -> Vec<ObjectId> {
        let applier = &self.destination.applier;
        let mut ids = match self.candidates {
            Candidates::Undeclared(desired) => {
                let entries = undeclared(applier, desired);
                entries.into_iter().map(|entry| entry.id).collect()
            }
            Candidates::AllBut(spared) => self
                .destination
                .inventory_ids(|entry| !spared.contains(&entry.id)),
        };
        // Such an object stays in the inventory, in case its kind comes back.
        ids.retain(|id| {
            let observed = applier.observed(id);
            !matches!(observed, ObservedState::Unknown(Error::UnknownKind { .. }))
        });
        ids
    }
}

/// Why a candidate could not be read, if it could not.
pub fn read_problem(candidate: &PruneCandidate) -> Option<Problem> {
    let error = candidate.error.as_ref()?;
    Some(error.problem().on(candidate.entry.id.clone()))
}

impl Destination {
    /// Adds to the inventory what has the Application's ownership markers, and is neither in it,
    /// nor `declared`, nor listed as retained. Anyone may have written the `status`, so it only
    /// suggests namespaces to search.
    pub async fn record_untracked(
        &self,
        scope: &AppScope,
        declared: &Declaration,
        status: &Status,
    ) {
        let namespaces = || {
            let declared = declared.items.iter().map(|item| &item.target.id);
            let reported = status.resources.iter().map(|resource| &resource.id);
            let mut namespaces: BTreeSet<_> = declared
                .chain(reported)
                .filter(|id| scope.admission().permits(id).is_ok())
                .map(|id| id.namespace.as_str())
                .collect();
            namespaces.insert(scope.namespace());
            namespaces.remove("");
            namespaces
        };
        let is_exempt = |id: &ObjectId| {
            declared.declares(id)
                || scope.admission().permits(id).is_err()
                || self.shared.retained.has_record(&self.origin.server, id)
        };
        self.applier.record_untracked(namespaces, is_exempt).await;
    }

    /// Lists as retained the volume claims of the StatefulSets among objects that are about to be
    /// deleted. Nothing leads to them afterwards.
    pub async fn retain_claims_of(&self, objects: &[&Node]) -> Result<(), Error> {
        let stateful_sets: Vec<_> = objects
            .iter()
            .filter(|node| node.id.kind_key() == ("apps", "StatefulSet") && !node.is_terminating)
            .map(|node| &node.id)
            .collect();
        if stateful_sets.is_empty() {
            return Ok(());
        }
        let Some(app) = AppKey::of_owner(self.applier.owner(), &self.shared.namespace) else {
            return Ok(());
        };
        let mut records =
            retained::claims_of_stateful_sets(&self.applier, &app, &self.origin).await?;
        records.retain(|record| {
            let creator = record.made_by.as_ref();
            creator.is_some_and(|creator| stateful_sets.contains(&creator))
        });
        RetainedRecord::store(&records, &self.shared.hub, &self.shared.namespace).await
    }
}

//! Finds the objects that a prune or an Application's deletion is about, and asks the deletion
//! planner about them.

use std::collections::BTreeSet;

use tandem_manifest::ObjectId;
use tandem_prune::{Node, Reason, Verdict};
use tandem_sync::{
    Error,
    applier::{PrunePlan, PrunePurpose},
    watch::ObservedState,
};
use tenant_model::{
    application::{AppKey, status::Status},
    rules::{
        admit::Declaration,
        directives::Role,
        options::Options,
        prune::{Rules, directives},
    },
};
use tenant_state::{
    desired::Desired, retained, retained::Record, scope::Scope, undeclared::undeclared,
};

use super::site::Site;

/// Which of an Application's objects are to go.
#[derive(Clone, Copy)]
pub enum Candidates<'a> {
    /// Those that are no longer declared, hooks aside.
    Undeclared(&'a Desired),
    /// The Application is being deleted, and takes all but these along.
    AllBut(&'a [ObjectId]),
}

/// What people have approved on the Application.
#[derive(Clone, Copy, Default)]
pub struct Approval<'a> {
    /// The id of a request, or nothing.
    pub id: &'a str,
    /// See [`Rules::is_confirmed`].
    pub is_confirmed: bool,
}

/// One question to the planner.
#[derive(Clone, Copy)]
pub struct Pruning<'a> {
    pub site: &'a Site,
    pub scope: &'a Scope,
    pub candidates: Candidates<'a>,
    pub options: Options,
    pub approval: Approval<'a>,
}

impl Site {
    /// Adds to the inventory what has the Application's marks, and is neither in it, nor
    /// `declared`, nor listed as retained. Anyone may have written the `status`, so it only
    /// suggests namespaces to search.
    pub async fn find_untracked(&self, scope: &Scope, declared: &Declaration, status: &Status) {
        let namespaces = || {
            let reported = status.resources.iter().map(|resource| &resource.id);
            let known = declared
                .items
                .iter()
                .map(|item| &item.target.id)
                .chain(reported);
            let permitted = known
                .filter(|id| scope.bounds().permits(id).is_ok())
                .map(|id| id.namespace.as_str());
            BTreeSet::from_iter(
                permitted
                    .chain([scope.namespace()])
                    .filter(|name| !name.is_empty()),
            )
        };
        let is_wanted = |id: &ObjectId| {
            declared.declares(id)
                || scope.bounds().permits(id).is_err()
                || self.shared.retained.lists(&self.origin.server, id)
        };
        self.applier.find_untracked(namespaces, is_wanted).await;
    }

    /// Lists as retained the claims of those StatefulSets that are about to be deleted. Nothing
    /// leads to them afterwards.
    pub async fn record_claims_of(&self, doomed: &[&Node]) -> Result<(), Error> {
        let is_set =
            |node: &&&Node| node.id.kind_key() == ("apps", "StatefulSet") && !node.is_terminating;
        let sets: Vec<_> = doomed.iter().filter(is_set).map(|node| &node.id).collect();
        let app = AppKey::of_owner(self.applier.owner(), &self.shared.namespace)
            .filter(|_| !sets.is_empty());
        let Some(app) = app else { return Ok(()) };
        let mut records =
            retained::claims_of_stateful_sets(&self.applier, &app, &self.origin).await?;
        records.retain(|record| {
            record
                .made_by
                .as_ref()
                .is_some_and(|set| sets.contains(&set))
        });
        Record::store(&records, &self.shared.hub, &self.shared.namespace).await
    }
}

impl Pruning<'_> {
    /// The verdicts on those candidates that still exist and are this Application's. The others
    /// leave the inventory.
    pub async fn judge(&self, purpose: PrunePurpose) -> PrunePlan {
        let site = self.site;
        let scope = self.scope;
        let applier = &self.site.applier;
        let (mut ids, desired) = match self.candidates {
            Candidates::Undeclared(desired) => (
                Vec::from_iter(
                    undeclared(applier, desired)
                        .into_iter()
                        .map(|tracked| tracked.id),
                ),
                Some(desired),
            ),
            Candidates::AllBut(spared) => (
                applier.select(|it| (!spared.contains(&it.id)).then(|| it.id.clone())),
                None,
            ),
        };
        // Such an object stays in the inventory, in case its kind comes back.
        ids.retain(|id| {
            !matches!(
                applier.observed(id),
                ObservedState::Unknown(Error::UnknownKind { .. })
            )
        });
        let rules = Rules {
            owner: applier.owner(),
            bounds: scope.bounds(),
            options: self.options,
            declaration: desired.map(|desired| &desired.declaration),
            unread: desired.map_or(&[], |desired| &desired.unread),
            is_confirmed: self.approval.is_confirmed,
            others: &|concerns| {
                site.shared
                    .ledger
                    .declared_by_others(applier.owner(), concerns)
            },
        };
        let mut judgement =
            Box::pin(applier.plan_prune(&ids, &rules, self.approval.id, purpose)).await;
        for gone in judgement
            .candidates
            .extract_if(.., |it| it.verdict == Verdict::Retain(Reason::NotOurs))
        {
            applier.forget(&gone.entry.id);
        }
        judgement.candidates.retain(|it| {
            !it.entry.is_untracked() || directives(it, self.options).role == Role::Resource
        });
        judgement
    }
}

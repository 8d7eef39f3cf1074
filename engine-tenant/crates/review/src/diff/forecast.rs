//! Predicts when the tenant engine syncs an Application, and which of its dropped objects it
//! deletes. The deletion planner decides that, as it does in the engine.

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::ObjectId;
use tandem_prune::{DataKinds, Verdict};
use tandem_review::Action;
use tandem_sync::{Target, prune};
use tenant_appset::RolloutPosition;
use tenant_model::{
    application::spec::Automated,
    rules::{
        admit::{Declaration, DeclaredObject},
        automation::must_keep_everything,
        prune::AppPruneRules,
    },
};

use crate::{
    app::{Admission, App},
    expansion::Expansion,
};

/// What would be done with an object, and why.
#[derive(Clone)]
pub struct Forecast {
    pub action: Action,
    pub reason: String,
}

impl Forecast {
    pub fn new(action: Action, reason: impl Into<String>) -> Self {
        Self {
            action,
            reason: reason.into(),
        }
    }

    pub fn release(reason: impl Into<String>) -> Self {
        Self::new(Action::Release, reason)
    }

    pub fn hold(reason: impl Into<String>) -> Self {
        Self::new(Action::Hold, reason)
    }
}

/// An object that remains on a cluster after the change, with its Application.
pub struct Remaining<'a> {
    pub app: &'a App,
    pub target: &'a Arc<Target>,
}

impl Expansion {
    /// `None` unless a set rolls the Application out.
    pub(super) fn rollout_position(&self, app: &App) -> Option<RolloutPosition> {
        let parent = self.sets.get(app.entry.parent()?)?;
        parent.set.rollout_position(app.entry.object())
    }

    /// The policy of an Application's automated syncs, whether its own or its set's rollout's.
    pub(super) fn automation(&self, app: &App) -> Option<Automated> {
        let settings = &app.admission.as_ref()?.settings;
        match self.rollout_position(app) {
            Some(RolloutPosition::Step(_)) => settings.spec.sync_policy.automated,
            _ => settings.automated(),
        }
    }

    fn data_kinds(&self) -> DataKinds {
        self.of_kind("ConfigMap")
            .find(|entry| entry.object().name() == DataKinds::CONFIG_MAP)
            .and_then(|entry| DataKinds::of(entry.object()).ok())
            .unwrap_or_default()
    }
}

/// What happens to each of the objects that `app`, of the base, declared and that nothing declares
/// any more. Empty if that is not known.
pub fn forecast_dropped(
    app: &App,
    dropped: &[&DeclaredObject],
    remaining: &[Remaining],
    head: &Expansion,
) -> Vec<Forecast> {
    let Some(admission) = &app.admission else {
        return Vec::new();
    };
    let input = Input {
        app,
        admission,
        dropped,
        remaining,
        head,
    };
    match head.apps.get(&app.id()) {
        Some(successor) => input.when_synced(successor),
        None => input.when_deleted(),
    }
}

/// An Application of the base that drops objects, and what surrounds it.
struct Input<'a> {
    app: &'a App,
    admission: &'a Admission,
    dropped: &'a [&'a DeclaredObject],
    remaining: &'a [Remaining<'a>],
    head: &'a Expansion,
}

impl Input<'_> {
    fn release_all(&self, reason: &str) -> Vec<Forecast> {
        vec![Forecast::release(reason); self.dropped.len()]
    }

    /// The head lacks the Application.
    fn when_deleted(&self) -> Vec<Forecast> {
        if !self.app.cascades() {
            return self.release_all("its Application is deleted, and has no finalizer");
        }
        let parent = self
            .app
            .entry
            .parent()
            .and_then(|id| self.head.sets.get(id));
        if parent.is_some_and(|parent| parent.set.preserves_resources) {
            return self.release_all("its Application is deleted, and its set preserves it");
        }
        let verdicts = self.verdicts(self.admission, None, self.dropped);
        let forecast = |item: &&DeclaredObject| match &verdicts[&item.target.id] {
            Verdict::Delete(_) => Forecast::new(Action::Delete, "its Application is deleted"),
            Verdict::NeedsApproval(reason) => {
                Forecast::hold(format!("its Application is deleted, and {reason}"))
            }
            Verdict::Retain(reason) | Verdict::Wait(reason) => Forecast::release(format!(
                "its Application is deleted, and it is retained: {reason}"
            )),
        };
        self.dropped.iter().map(forecast).collect()
    }

    /// `successor` is the same Application in the head.
    fn when_synced(&self, successor: &App) -> Vec<Forecast> {
        let Some((admission, declaration)) = successor.admitted() else {
            return Vec::new();
        };
        if admission.cluster.server != self.admission.cluster.server {
            return self.release_all("its Application moves to another cluster");
        }
        let is_candidate =
            |item: &DeclaredObject| !item.is_hook() && !declaration.declares(&item.target.id);
        let mut candidates = self.dropped.to_vec();
        candidates.retain(|item| is_candidate(item));
        let verdicts = self.verdicts(admission, Some(declaration), &candidates);
        let prunes = self
            .head
            .automation(successor)
            .is_some_and(|policy| policy.prune);
        let settings = &admission.settings;
        let forecast = |item: &&DeclaredObject| match verdicts.get(&item.target.id) {
            _ if item.is_hook() => Forecast::release("a hook that no longer runs"),
            None => Forecast::release("it is no longer synced"),
            Some(Verdict::Retain(reason)) => Forecast::release(reason.to_string()),
            Some(Verdict::Wait(reason)) => Forecast::hold(reason.to_string()),
            Some(Verdict::NeedsApproval(reason)) => {
                Forecast::hold(format!("{reason}; it waits for `app confirm-deletion`"))
            }
            Some(Verdict::Delete(_)) if !prunes => Forecast::hold("until a sync with pruning"),
            Some(Verdict::Delete(_)) if must_keep_everything(settings, declaration) => {
                Forecast::hold("its Application would be empty")
            }
            Some(Verdict::Delete(permit)) => Forecast::new(
                Action::Delete,
                prune::forecast_caveat(permit, settings.options.allows_deletion),
            ),
        };
        self.dropped.iter().map(forecast).collect()
    }

    /// The planner's verdict on each candidate. `declaration` is the head's, or `None` if the
    /// Application is deleted.
    fn verdicts(
        &self,
        admission: &Admission,
        declaration: Option<&Declaration>,
        candidates: &[&DeclaredObject],
    ) -> BTreeMap<ObjectId, Verdict> {
        let others: Vec<_> = self
            .remaining
            .iter()
            .filter(|other| other.app.id() != self.app.id())
            .collect();
        let rules = AppPruneRules {
            owner: &self.app.owner,
            bounds: admission.bounds(),
            options: admission.settings.options,
            declaration,
            unread: &[],
            is_confirmed: false,
            others: &|is_relevant| {
                others
                    .iter()
                    .filter(|other| is_relevant(&other.target.id))
                    .map(|other| (other.target.id.clone(), other.app.owner.clone()))
                    .collect()
            },
        };
        let survivors = match (self.app.declaration(), declaration) {
            (Some(old), Some(new)) => old
                .resources()
                .filter(|item| new.declares(&item.target.id))
                .count(),
            _ => 0,
        };
        // Hooks may share an identity, and the planner takes each identity once.
        let by_id: BTreeMap<_, _> = candidates
            .iter()
            .map(|item| (&item.target.id, item.target.clone()))
            .collect();
        let targets: Vec<_> = by_id.into_values().collect();
        let other_targets: Vec<_> = others.iter().map(|other| other.target.clone()).collect();
        prune::forecast(
            &targets,
            &other_targets,
            survivors,
            self.head.data_kinds(),
            &rules,
        )
        .into_iter()
        .collect()
    }
}

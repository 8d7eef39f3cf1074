//! When the tenant engine would act on a change, and what it would leave. Everything here is pure.

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::ObjectId;
use tandem_prune::{DataKinds, Verdict};
use tandem_review::Action;
use tandem_sync::{Target, prune};
use tenant_appset::Turn;
use tenant_model::{
    application::spec::Automated,
    rules::{
        admit::{Declaration, Declared},
        automation::must_keep_everything,
        prune::Rules,
    },
};

use crate::{
    app::{App, Footing},
    expansion::Expansion,
};

/// What is done with an object, and why.
pub type Fate = (Action, String);

/// An object on an Application's cluster that stays, with its Application.
pub type Staying<'a> = (&'a App, &'a Arc<Target>);

impl Expansion {
    /// `None` unless a set rolls the Application out.
    pub fn turn(&self, app: &App) -> Option<Turn> {
        self.sets
            .get(app.entry.lineage.last()?)?
            .set
            .turn(&app.entry.manifest.object)
    }

    /// How an Application is synced with nobody asking, by itself or by its set's rollout.
    pub fn automation(&self, app: &App) -> Option<Automated> {
        let settings = &app.footing.as_ref()?.settings;
        match self.turn(app) {
            Some(Turn::Step(_)) => settings.spec.sync_policy.automated,
            _ => settings.automated(),
        }
    }

    fn data_kinds(&self) -> DataKinds {
        let settings = self
            .of_kind("ConfigMap")
            .find(|entry| entry.manifest.object.name() == DataKinds::CONFIG_MAP);
        settings
            .and_then(|entry| DataKinds::of(&entry.manifest.object).ok())
            .unwrap_or_default()
    }
}

/// What becomes of each object that `app` declared and that nothing declares any more. Empty if
/// that is not known.
pub fn fates(app: &App, dropped: &[&Declared], staying: &[Staying], head: &Expansion) -> Vec<Fate> {
    let all = |reason: &str| vec![(Action::Release, reason.to_owned()); dropped.len()];
    let Some(then) = &app.footing else {
        return Vec::new();
    };
    let Some(successor) = head.apps.get(&app.id()) else {
        let set = app
            .entry
            .lineage
            .last()
            .and_then(|parent| head.sets.get(parent));
        if !app.cascades() {
            return all("its Application goes, and has no finalizer");
        } else if set.is_some_and(|it| it.set.preserves) {
            return all("its Application goes, and its set preserves it");
        }
        let verdicts = verdicts(app, then, None, dropped, staying, head);
        let fate = |item: &&Declared| match &verdicts[&item.target.id] {
            Verdict::Delete(_) => (Action::Delete, "its Application goes".into()),
            Verdict::NeedsApproval(why) => {
                (Action::Hold, format!("its Application goes, and {why}"))
            }
            Verdict::Retain(why) | Verdict::Wait(why) => (
                Action::Release,
                format!("its Application goes, and it is retained: {why}"),
            ),
        };
        return dropped.iter().map(fate).collect();
    };
    let Some((now, declaration)) = successor
        .footing
        .as_ref()
        .zip(successor.declaration.as_ref())
    else {
        return Vec::new();
    };
    if now.cluster.server != then.cluster.server {
        return all("its Application moves to another cluster");
    }
    let is_pruned = |item: &&Declared| !item.is_hook() && !declaration.declares(&item.target.id);
    let pruned: Vec<_> = dropped.iter().copied().filter(is_pruned).collect();
    let verdicts = verdicts(app, now, Some(declaration), &pruned, staying, head);
    let prunes = head
        .automation(successor)
        .is_some_and(|policy| policy.prune);
    let fate = |item: &&Declared| match verdicts.get(&item.target.id).filter(|_| is_pruned(item)) {
        None if item.is_hook() => (Action::Release, "a hook that no longer runs".into()),
        None => (Action::Release, "it is no longer synced".into()),
        Some(Verdict::Retain(why)) => (Action::Release, why.to_string()),
        Some(Verdict::Wait(why)) => (Action::Hold, why.to_string()),
        Some(Verdict::NeedsApproval(why)) => (
            Action::Hold,
            format!("{why}; it waits for `app confirm-deletion`"),
        ),
        Some(Verdict::Delete(_)) if !prunes => (Action::Hold, "until a sync with pruning".into()),
        Some(Verdict::Delete(_)) if must_keep_everything(&now.settings, declaration) => {
            (Action::Hold, "its Application would be empty".into())
        }
        Some(Verdict::Delete(permit)) => (
            Action::Delete,
            prune::forecast_caveat(permit, now.settings.options.allows_deletion).into(),
        ),
    };
    dropped.iter().map(fate).collect()
}

/// `declaration` is `None` if the Application goes.
fn verdicts(
    app: &App,
    footing: &Footing,
    declaration: Option<&Declaration>,
    dropped: &[&Declared],
    staying: &[Staying],
    head: &Expansion,
) -> BTreeMap<ObjectId, Verdict> {
    let others: Vec<_> = staying
        .iter()
        .filter(|(other, _)| other.id() != app.id())
        .collect();
    let rules = Rules {
        owner: &app.owner,
        bounds: footing.bounds(),
        options: footing.settings.options,
        declaration,
        unread: &[],
        is_confirmed: false,
        others: &|concerns| {
            let concerned = others.iter().filter(|(_, target)| concerns(&target.id));
            concerned
                .map(|(other, target)| (target.id.clone(), other.owner.clone()))
                .collect()
        },
    };
    let is_survivor =
        |item: &&Declared| declaration.is_some_and(|now| now.declares(&item.target.id));
    let survivors = app
        .declaration
        .iter()
        .flat_map(Declaration::resources)
        .filter(is_survivor)
        .count();
    let dropped: BTreeMap<_, _> = dropped
        .iter()
        .map(|item| (&item.target.id, item.target.clone()))
        .collect();
    let around: Vec<_> = others
        .iter()
        .map(|(_, target)| Arc::clone(target))
        .collect();
    prune::forecast(
        &Vec::from_iter(dropped.into_values()),
        &around,
        survivors,
        head.data_kinds(),
        &rules,
    )
    .into_iter()
    .collect()
}

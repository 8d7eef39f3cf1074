//! What the tenant engine would do if one expansion, the head, followed another, the base. There is
//! no I/O here.

mod findings;
mod forecast;
mod objects;
mod removals;

use std::collections::BTreeSet;

use tandem_manifest::ObjectId;
use tandem_review::{Action, Change, Changes, Place};
use tenant_appset::RolloutPosition;
use tenant_model::{
    application::status::SyncPhase,
    rules::{admit::DeclaredObject, directives::SyncRole},
};

pub use self::findings::findings;
use self::{
    forecast::Forecast,
    objects::{Objects, is_unknown_in, objects},
    removals::Removals,
};
use crate::{app::App, expansion::Expansion};

/// What a broken Application or set has, or would have, is unknown and never counted as deleted.
pub fn changes(base: &Expansion, head: &Expansion) -> Changes {
    let base_objects = objects(base);
    let head_objects = objects(head);
    let removals = Removals::new(base, head, &base_objects, &head_objects);
    let mut diff = Diff {
        base,
        head,
        base_objects,
        head_objects,
        changes: Changes::default(),
        synced: BTreeSet::new(),
    };
    diff.add_creates_and_updates();
    diff.add_dropped_objects(&removals);
    diff.add_unchanged_hooks();
    diff.add_generated_applications(&removals);
    diff.changes
}

struct Diff<'a> {
    base: &'a Expansion,
    head: &'a Expansion,
    base_objects: Objects<'a>,
    head_objects: Objects<'a>,
    changes: Changes,
    /// The Applications with a change that needs a sync, which runs their hooks.
    synced: BTreeSet<ObjectId>,
}

impl Diff<'_> {
    fn add_creates_and_updates(&mut self) {
        for (key, &(app, item)) in &self.head_objects {
            let old = self.base_objects.get(key).map(|(_, old)| &old.target);
            let action = match old {
                Some(old) if old.is_same_as(&item.target) => continue,
                Some(_) => Action::Update,
                None => Action::Create,
            };
            let reason = if old.is_none() && is_unknown_in(self.base, app) {
                "it may exist, since the base does not render".into()
            } else {
                when_applied(self.head, app, item)
            };
            if !item.is_hook() {
                self.synced.insert(app.id());
            }
            self.changes.add(Change {
                before: old.map(|old| old.object()),
                after: Some(item.target.object()),
                ..change(app, item, Forecast::new(action, reason))
            });
        }
    }

    fn add_dropped_objects(&mut self, removals: &Removals) {
        for dropped in &removals.objects {
            let forecast = match removals.blocked_by_ancestor(dropped.app) {
                // Its Application is not deleted, so nothing happens to the object.
                Some(blocked) if blocked.action == Action::Release => continue,
                Some(held) if dropped.forecast.action == Action::Delete => held,
                _ => dropped.forecast.clone(),
            };
            if forecast.action == Action::Delete {
                self.synced.insert(dropped.app.id());
            }
            let mut change = change(dropped.app, dropped.item, forecast);
            if change.action != Action::Release {
                change.before = Some(dropped.item.target.object());
            }
            self.changes.add(change);
        }
    }

    /// Call this once `synced` is complete.
    fn add_unchanged_hooks(&mut self) {
        for (key, &(app, item)) in &self.head_objects {
            if runs_at_each_sync(item)
                && self.synced.contains(&app.id())
                && let Some((_, old)) = self.base_objects.get(key)
                && old.target.is_same_as(&item.target)
            {
                let forecast = Forecast::new(Action::Create, "an unchanged hook, which runs again");
                self.changes.add(change(app, item, forecast));
            }
        }
    }

    /// The Applications that sets generate are in no repository, so no other diff shows them.
    fn add_generated_applications(&mut self, removals: &Removals) {
        let ids: BTreeSet<_> = self.base.apps.keys().chain(self.head.apps.keys()).collect();
        for id in ids {
            let old = self.base.apps.get(id).filter(|app| is_generated(app));
            let new = self.head.apps.get(id).filter(|app| is_generated(app));
            let mut before = old.map(|app| app.entry.object().clone());
            let after = new.map(|app| app.entry.object().clone());
            let (app, forecast) = match (old, new) {
                (Some(_), Some(new)) if before != after => (new, Forecast::new(Action::Update, "")),
                (None, Some(new)) => (new, Forecast::new(Action::Create, "")),
                (Some(old), None)
                    if !is_unknown_in(self.head, old) && removals.applications.contains_key(id) =>
                {
                    let blocked = removals.blocked_by_ancestor(old);
                    (old, blocked.unwrap_or(Forecast::new(Action::Delete, "")))
                }
                _ => continue,
            };
            if forecast.action == Action::Release {
                before = None;
            }
            self.changes.add(Change {
                action: forecast.action,
                reason: forecast.reason,
                id: id.clone(),
                origin: Some(app.entry.manifest.origin.clone()),
                place: Place::default(),
                before,
                after,
            });
        }
    }
}

/// When a new or changed object is applied. Empty if an automated sync applies it at once.
fn when_applied(head: &Expansion, app: &App, item: &DeclaredObject) -> String {
    if item.is_hook() {
        return "a hook, which runs at the next sync".into();
    }
    match head.rollout_position(app) {
        Some(RolloutPosition::Step(index)) => format!("in step {} of its set's rollout", index + 1),
        Some(RolloutPosition::Unselected) => {
            "at the next manual sync, since no step of its set's rollout selects it".into()
        }
        None if head.automation(app).is_some() => String::new(),
        None => "at the next manual sync".into(),
    }
}

fn runs_at_each_sync(item: &DeclaredObject) -> bool {
    let SyncRole::Hook(phases, _) = &item.directives.role else {
        return false;
    };
    phases.iter().any(|phase| {
        matches!(
            phase,
            SyncPhase::PreSync | SyncPhase::Sync | SyncPhase::PostSync
        )
    })
}

fn is_generated(app: &App) -> bool {
    app.entry
        .parent()
        .is_some_and(|parent| parent.kind == "ApplicationSet")
}

/// A change that shows no content.
fn change(app: &App, item: &DeclaredObject, forecast: Forecast) -> Change {
    Change {
        action: forecast.action,
        reason: forecast.reason,
        id: item.target.id.clone(),
        origin: Some(item.target.origin.clone()),
        place: app.place(),
        before: None,
        after: None,
    }
}

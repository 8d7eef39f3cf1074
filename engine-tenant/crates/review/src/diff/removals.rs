//! What happens to the objects and generated Applications that the base has and the head lacks.

use std::collections::BTreeMap;

use tandem_manifest::ObjectId;
use tandem_review::Action;
use tenant_appset::DeletionForecast;
use tenant_model::rules::admit::DeclaredObject;

use super::{
    forecast::{Forecast, Remaining, forecast_dropped},
    objects::{Objects, is_unknown_in},
};
use crate::{app::App, expansion::Expansion};

pub struct Removals<'a> {
    base: &'a Expansion,
    head: &'a Expansion,
    /// What each set does with the Applications that it no longer generates.
    pub applications: BTreeMap<ObjectId, DeletionForecast>,
    pub objects: Vec<Dropped<'a>>,
}

/// An object that nothing declares any more.
pub struct Dropped<'a> {
    pub app: &'a App,
    pub item: &'a DeclaredObject,
    /// What happens to it if its Application is synced or deleted.
    pub forecast: Forecast,
}

impl<'a> Removals<'a> {
    pub fn new(
        base: &'a Expansion,
        head: &'a Expansion,
        base_objects: &Objects<'a>,
        head_objects: &Objects<'a>,
    ) -> Self {
        Self {
            base,
            head,
            applications: dropped_applications(base, head),
            objects: dropped_objects(base_objects, head_objects, head),
        }
    }

    /// Why an Application that the head lacks is not deleted, for good or for now: a parent
    /// Application or a set does not delete it, or does not delete one of its ancestors. A release
    /// takes precedence over a hold.
    pub fn blocked_by_ancestor(&self, app: &App) -> Option<Forecast> {
        let is_in_head = |id| self.head.apps.contains_key(id) || self.head.sets.contains_key(id);
        let chain = app.entry.ancestors_and_self();
        chain
            .array_windows()
            .filter(|[_, child]| !is_in_head(child))
            .filter_map(|[parent, child]| self.blocked_by_parent(parent, child))
            .min_by_key(|forecast| forecast.action != Action::Release)
    }

    /// Why `parent` does not delete `child`, which the head lacks.
    fn blocked_by_parent(&self, parent: &ObjectId, child: &ObjectId) -> Option<Forecast> {
        if self.base.apps.contains_key(parent) {
            let dropped = self
                .objects
                .iter()
                .find(|dropped| dropped.app.id() == *parent && dropped.item.target.id == *child)?;
            return match dropped.forecast.action {
                Action::Release => Some(Forecast::release(
                    "a parent Application does not delete it or its ancestor",
                )),
                Action::Hold => Some(Forecast::hold(
                    "until a parent Application deletes it or its ancestor",
                )),
                _ => None,
            };
        }
        match self.applications.get(child)? {
            DeletionForecast::Keep => Some(Forecast::release("its set's policy deletes nothing")),
            DeletionForecast::Hold => Some(Forecast::hold(
                "its set would lose over half of its Applications, until `engine-tenant appset \
                 approve`",
            )),
            DeletionForecast::Delete => None,
        }
    }
}

fn dropped_applications(
    base: &Expansion,
    head: &Expansion,
) -> BTreeMap<ObjectId, DeletionForecast> {
    let mut forecasts = BTreeMap::new();
    for (id, old) in &base.sets {
        if head.incomplete.contains(id) {
            continue;
        }
        let mut forecast = match head.sets.get(id) {
            Some(new) => new
                .set
                .forecast_deletion(&old.generation, Some(&new.generation)),
            None => old.set.forecast_deletion(&old.generation, None),
        };
        // One team's part of a set does not tell how much of the whole is deleted.
        if forecast == DeletionForecast::Hold && old.is_partial {
            forecast = DeletionForecast::Delete;
        }
        for app in &old.generation.applications {
            if !head.apps.contains_key(&app.id()) {
                forecasts.insert(app.id(), forecast);
            }
        }
    }
    forecasts
}

fn dropped_objects<'a>(
    base_objects: &Objects<'a>,
    head_objects: &Objects<'a>,
    head: &'a Expansion,
) -> Vec<Dropped<'a>> {
    let mut by_app = BTreeMap::<_, (&App, Vec<&DeclaredObject>)>::new();
    for (key, &(app, item)) in base_objects {
        if !head_objects.contains_key(key) && !is_unknown_in(head, app) {
            let (_, items) = by_app
                .entry((key.server, app.id()))
                .or_insert((app, Vec::new()));
            items.push(item);
        }
    }
    // A Namespace or CRD is also kept for the objects that other Applications drop but do not
    // delete, so the Applications that drop one come last.
    let mut by_app: Vec<_> = by_app.into_iter().collect();
    by_app.sort_by_key(|(_, (_, items))| {
        items
            .iter()
            .any(|item| item.target.id.is_namespace_or_crd())
    });

    let mut remaining = remaining_by_server(head_objects, head);
    let mut dropped = Vec::new();
    for ((server, _), (app, items)) in by_app {
        let remaining = remaining.entry(server).or_default();
        let forecasts = forecast_dropped(app, &items, remaining, head);
        for (item, forecast) in items.into_iter().zip(forecasts) {
            if forecast.action != Action::Delete && !item.is_hook() {
                remaining.push(Remaining {
                    app,
                    target: &item.target,
                });
            }
            dropped.push(Dropped {
                app,
                item,
                forecast,
            });
        }
    }
    dropped
}

/// The objects that the head declares on each cluster, including the excluded ones.
fn remaining_by_server<'a>(
    head_objects: &Objects<'a>,
    head: &'a Expansion,
) -> BTreeMap<&'a str, Vec<Remaining<'a>>> {
    let mut by_server = BTreeMap::<_, Vec<_>>::new();
    for (key, &(app, item)) in head_objects {
        by_server.entry(key.server).or_default().push(Remaining {
            app,
            target: &item.target,
        });
    }
    for app in head.apps.values() {
        if let Some((admission, declaration)) = app.admitted() {
            let excluded = declaration.excluded().map(|item| Remaining {
                app,
                target: &item.target,
            });
            by_server
                .entry(&*admission.cluster.server)
                .or_default()
                .extend(excluded);
        }
    }
    by_server
}

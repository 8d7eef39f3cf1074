//! The checks that need all Applications' objects at once: schemas, and two Applications that want
//! one object.

use std::collections::{BTreeMap, BTreeSet, btree_map};

use tandem_manifest::{Manifest, Owner, code, kinds};
use tandem_review::{Finding, is_waived, schema::Schemas};
use tandem_sync::Error;
use tenant_model::schema::GROUP;

use crate::{app::App, expansion::Expansion};

/// Adds to each Application's findings, and gives notes on what could not be checked.
pub fn check(expansion: &mut Expansion) -> BTreeSet<String> {
    let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
    for app in expansion.apps.values_mut() {
        by_cluster.entry(app.place().cluster).or_default().push(app);
    }
    let mut schemas = Schemas::default();
    schemas.define(
        expansion
            .entries
            .values()
            .map(|entry| &entry.manifest.object),
    );
    for apps in by_cluster.values_mut() {
        // Clusters may be at different releases of a CRD.
        let items = apps
            .iter()
            .filter_map(|app| app.declaration.as_ref())
            .flat_map(|declaration| &declaration.items);
        schemas.define(
            &items
                .filter(|it| it.target.id.is_crd())
                .map(|it| it.target.object())
                .collect::<Vec<_>>(),
        );
        apps.iter_mut().for_each(|app| fields(app, &mut schemas));
        collisions(apps);
    }
    schemas
        .note()
        .into_iter()
        .chain(expansion.notes.clone())
        .collect()
}

fn fields(app: &mut App, schemas: &mut Schemas) {
    let mut errors = Vec::new();
    let mut warnings = Vec::new();
    let items = app
        .declaration
        .iter()
        .chain(&app.refused)
        .flat_map(|declaration| &declaration.items);
    // The engine's own kinds have been read as the engine reads them.
    for item in items.filter(|item| {
        item.target.id.group != GROUP || kinds::known(GROUP, &item.target.id.kind).is_none()
    }) {
        let manifest = Manifest {
            object: item.target.object(),
            origin: item.target.origin.clone(),
        };
        for problem in schemas.check(&manifest) {
            let is_dropped = item.directives.options.lenient && problem.code == code::UNKNOWN_FIELD;
            if !is_waived(&problem, &manifest.object) {
                if is_dropped {
                    &mut warnings
                } else {
                    &mut errors
                }
                .push(problem);
            }
        }
    }
    app.report(errors, Finding::error);
    app.report(warnings, Finding::warning);
}

/// Which of the two has the object depends on the cluster's past, so both are told.
fn collisions(apps: &mut [&mut App]) {
    let mut first_owners = BTreeMap::new();
    let mut problems = Vec::new();
    for (index, app) in apps.iter().enumerate() {
        for target in app
            .declaration
            .iter()
            .flat_map(|it| it.resources())
            .map(|item| &item.target)
        {
            match first_owners.entry(&target.id) {
                btree_map::Entry::Vacant(free) => drop(free.insert((index, target))),
                btree_map::Entry::Occupied(taken) => {
                    let (first, theirs) = *taken.get();
                    let owned = |owner: &Owner| Error::Owned(owner.clone());
                    problems.push((index, target.problem(&owned(&apps[first].owner))));
                    problems.push((first, theirs.problem(&owned(&app.owner))));
                }
            }
        }
    }
    problems
        .into_iter()
        .for_each(|(index, problem)| apps[index].report(vec![problem], Finding::error));
}

//! The checks that need all Applications' objects at once: schemas, and two Applications that
//! declare one object.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    sync::Arc,
};

use tandem_manifest::{Manifest, Object, ObjectId, code, kinds};
use tandem_review::{Finding, is_waived, schema::Schemas};
use tandem_sync::{Error, Target};
use tenant_model::schema::GROUP;

use crate::{app::App, entry::Entry, expansion::Expansion};

/// Adds to each Application's findings, and returns notes on what could not be checked.
pub fn check(expansion: &mut Expansion) -> BTreeSet<String> {
    let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
    for app in expansion.apps.values_mut() {
        by_cluster.entry(app.place().cluster).or_default().push(app);
    }
    let mut schemas = Schemas::default();
    schemas.define(expansion.entries.values().map(Entry::object));
    for apps in by_cluster.values_mut() {
        // Clusters may be at different releases of a CRD.
        schemas.define(&declared_crds(apps));
        for app in apps.iter_mut() {
            check_fields(app, &mut schemas);
            let refusals = mem::take(&mut app.server_refusals);
            app.report(refusals, Finding::error);
        }
        check_collisions(apps);
    }
    let mut notes = expansion.notes.clone();
    notes.extend(schemas.note());
    notes
}

fn declared_crds(apps: &[&mut App]) -> Vec<Object> {
    apps.iter()
        .filter_map(|app| app.declaration())
        .flat_map(|declaration| &declaration.items)
        .filter(|item| item.target.id.is_crd())
        .map(|item| item.target.object())
        .collect()
}

fn check_fields(app: &mut App, schemas: &mut Schemas) {
    let Some(declaration) = app.declaration_with_refused() else {
        return;
    };
    let mut errors = Vec::new();
    let mut warnings = Vec::new();
    for item in &declaration.items {
        // These have been parsed already, as the engine parses them.
        if is_engine_kind(&item.target.id) {
            continue;
        }
        let manifest = Manifest {
            object: item.target.object(),
            origin: item.target.origin.clone(),
        };
        for problem in schemas.check(&manifest) {
            if is_waived(&problem, &manifest.object) {
                continue;
            }
            // Without validation, the API server drops an unknown field and accepts the object.
            if item.directives.options.lenient && problem.code == code::UNKNOWN_FIELD {
                warnings.push(problem);
            } else {
                errors.push(problem);
            }
        }
    }
    app.report(errors, Finding::error);
    app.report(warnings, Finding::warning);
}

fn is_engine_kind(id: &ObjectId) -> bool {
    id.group == GROUP && kinds::known(GROUP, &id.kind).is_some()
}

/// Which of two Applications owns the object depends on the cluster's past, so both get the error.
fn check_collisions(apps: &mut [&mut App]) {
    let mut first_declared = BTreeMap::<_, (usize, &Arc<Target>)>::new();
    let mut problems = Vec::new();
    for (index, app) in apps.iter().enumerate() {
        let Some(declaration) = app.declaration() else {
            continue;
        };
        for target in declaration.resources().map(|item| &item.target) {
            let Some(&(first_index, first_target)) = first_declared.get(&target.id) else {
                first_declared.insert(&target.id, (index, target));
                continue;
            };
            let first: &App = apps[first_index];
            let owned_by = |app: &App| Error::Owned(app.owner.clone());
            problems.push((index, target.problem(&owned_by(first))));
            problems.push((first_index, first_target.problem(&owned_by(app))));
        }
    }
    for (index, problem) in problems {
        apps[index].report(vec![problem], Finding::error);
    }
}

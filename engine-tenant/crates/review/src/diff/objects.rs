//! Indexes an expansion's objects, so that the two sides of a diff can be matched.

use std::collections::BTreeMap;

use tandem_manifest::ObjectId;
use tenant_model::rules::admit::DeclaredObject;

use crate::{app::App, expansion::Expansion};

/// What makes two objects the same one. An object that moves from one Application to another keeps
/// its key.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Key<'a> {
    pub server: &'a str,
    id: &'a ObjectId,
    /// Hooks may share an identity, so a hook's key also has its Application's name, and its index
    /// among the objects of that identity there.
    hook: Option<(&'a str, usize)>,
}

/// Each object with the first Application that declares it.
pub type Objects<'a> = BTreeMap<Key<'a>, (&'a App, &'a DeclaredObject)>;

pub fn objects(expansion: &Expansion) -> Objects<'_> {
    let mut objects = Objects::new();
    for app in expansion.apps.values() {
        let Some((admission, declaration)) = app.admitted() else {
            continue;
        };
        for same_id in declaration
            .items
            .chunk_by(|a, b| a.target.id == b.target.id)
        {
            for (index, item) in same_id.iter().enumerate() {
                let key = Key {
                    server: &admission.cluster.server,
                    id: &item.target.id,
                    hook: item.is_hook().then(|| (app.owner.name(), index)),
                };
                objects.entry(key).or_insert((app, item));
            }
        }
    }
    objects
}

/// Whether the other side of a diff cannot tell an Application's objects: the Application is broken
/// there, or it is absent and one of its ancestors is broken.
pub fn is_unknown_in(other: &Expansion, app: &App) -> bool {
    let is_absent = !other.apps.contains_key(&app.id());
    other.incomplete.contains(&app.id())
        || (is_absent
            && app
                .entry
                .ancestors
                .iter()
                .any(|id| other.incomplete.contains(id)))
}

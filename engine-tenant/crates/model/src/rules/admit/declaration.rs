//! The objects that an Application's sources declare.

use std::sync::Arc;

use serde_json::Value;
use tandem_manifest::{Digest, Object, ObjectId, Problem, mask};
use tandem_sync::{Error, Kind, Target};

use super::AdmissionContext;
use crate::{
    configuration::Exclusions,
    rules::directives::{Directives, SyncRole},
};

/// One object of an Application's sources.
#[derive(Clone, Debug)]
pub struct DeclaredObject {
    /// The object as it is applied. A hook with a `generateName` has no name yet.
    pub target: Arc<Target>,
    /// Its parsed sync annotations.
    pub directives: Directives,
    /// Its kind, or why that is not known. Without it the namespace is only a guess, and the object
    /// is not written.
    pub kind: Result<Arc<Kind>, Error>,
}

impl DeclaredObject {
    /// Whether it is a hook.
    pub fn is_hook(&self) -> bool {
        matches!(self.directives.role, SyncRole::Hook(..))
    }
}

/// An Application's objects, by identity.
#[derive(Clone, Debug, Default)]
pub struct Declaration {
    /// The objects and hooks.
    pub items: Vec<DeclaredObject>,
    /// Objects that are never applied, and so never pruned. Their namespaces are not resolved.
    pub skipped: Vec<ObjectId>,
    /// Objects with forged ownership markers, which are refused under any project.
    pub forged_markers: Vec<Problem>,
    /// Objects that turned out to be declared twice once their namespaces were resolved. The last
    /// one is used.
    pub repeats: Vec<Problem>,
    /// Objects and hooks of the kinds that the configuration excludes, each with its warning. They
    /// are left as they are.
    excluded: Vec<(DeclaredObject, Problem)>,
    /// Those kinds, with the cluster's URL.
    exclusions: Option<(Arc<Exclusions>, String)>,
}

impl Declaration {
    /// Sets aside the objects of the kinds that the configuration excludes.
    pub fn exclude(&mut self, bounds: AdmissionContext) {
        let exclusions = &bounds.project.configuration().exclusions;
        let server = bounds.destination.server;
        for item in std::mem::take(&mut self.items) {
            match exclusions.permit(server, &item.target.id) {
                Ok(()) => self.items.push(item),
                Err(problem) => {
                    let warning = item.target.locate(problem);
                    self.excluded.push((item, warning));
                }
            }
        }
        self.exclusions = Some((exclusions.clone(), server.into()));
    }

    /// One for each object that is excluded.
    pub fn exclusion_warnings(&self) -> Vec<Problem> {
        self.excluded
            .iter()
            .map(|(_, warning)| warning.clone())
            .collect()
    }

    /// The objects and hooks that are excluded.
    pub fn excluded(&self) -> impl Iterator<Item = &DeclaredObject> {
        self.excluded.iter().map(|(item, _)| item)
    }

    /// The objects and hooks, and those that are excluded. No deletion may cascade to one of them.
    pub fn with_excluded(&self) -> impl Iterator<Item = &DeclaredObject> {
        self.items.iter().chain(self.excluded())
    }

    /// How many objects the sources declare, counting excluded objects but not hooks.
    pub fn object_count(&self) -> usize {
        self.with_excluded().filter(|item| !item.is_hook()).count()
    }

    /// Whether the sources name an object, in any role. Any object of an excluded kind counts, so
    /// that none becomes a prune candidate.
    pub fn declares(&self, id: &ObjectId) -> bool {
        if self
            .items
            .binary_search_by(|item| item.target.id.cmp(id))
            .is_ok()
        {
            return true;
        }
        if let Some((exclusions, server)) = &self.exclusions
            && exclusions.permit(server, id).is_err()
        {
            return true;
        }
        self.skipped
            .iter()
            .any(|skipped| skipped.kind_key() == id.kind_key() && skipped.name == id.name)
    }

    /// A digest of the chosen manifests that is safe to show, because it leaves out Secrets' values
    /// and generated values.
    pub fn public_digest(&self, is_chosen: impl Fn(&DeclaredObject) -> bool) -> String {
        public_digest(
            self.items
                .iter()
                .filter(|item| is_chosen(item))
                .map(|item| &*item.target),
        )
    }

    /// Whether both declare the same objects and hooks, ignoring the values that both renders
    /// generated. A commit that changes anything else ends a rollback hold.
    pub fn equals_but_for_generated_values(&self, other: &Self) -> bool {
        self.items.len() == other.items.len()
            && self
                .items
                .iter()
                .zip(&other.items)
                .all(|(a, b)| equal_but_for_generated_values(&a.target, &b.target))
    }

    /// The objects that are not hooks.
    pub fn resources(&self) -> impl Iterator<Item = &DeclaredObject> {
        self.items.iter().filter(|item| !item.is_hook())
    }
}

/// [`Declaration::public_digest`] of any manifests, in the order of their identities.
pub fn public_digest<'a>(targets: impl Iterator<Item = &'a Target>) -> String {
    let digest = |target: &Target| {
        let mut object = target.object();
        mask::secret(&mut object);
        set_to_null(&mut object, target.generated());
        Digest::of(&object)
    };
    Digest::of(&targets.map(digest).collect::<Vec<_>>()).to_string()
}

fn equal_but_for_generated_values(a: &Target, b: &Target) -> bool {
    if a.is_same_as(b) {
        return true;
    }
    let without_generated = |target: &Target| {
        let generated_in_both = a
            .generated()
            .iter()
            .filter(|pointer| b.generated().contains(pointer));
        let mut object = target.object();
        set_to_null(&mut object, generated_in_both);
        object
    };
    without_generated(a) == without_generated(b)
}

/// Makes the values at these JSON pointers null, so that they count in no comparison.
fn set_to_null<'a>(object: &mut Object, pointers: impl IntoIterator<Item = &'a String>) {
    for pointer in pointers {
        if let Some(value) = object.0.pointer_mut(pointer) {
            *value = Value::Null;
        }
    }
}

//! From a platform repository's manifests to the objects that one cluster should have. Everything
//! here is pure.
//!
//! ```text
//! manifests ─▶ Draft ─expand─▶ Declared ─resolve, given each kind's scope─▶ Desired
//! ```

mod confinement;
mod declared;
pub mod directives;
mod draft;
pub mod order;
pub mod release;
mod restrictions;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use tandem_manifest::{GroupKind, Manifest, ObjectId, Owner, Problem, code};
use tandem_sync::Target;

pub use self::{declared::Declared, draft::Draft};
use self::{order::Tier, release::Release};
use crate::rootsync;

/// The namespace of a namespaced object that names none.
pub const DEFAULT_NAMESPACE: &str = "default";

/// The namespace of `owner`'s namespaced objects that name none.
pub fn default_namespace(owner: &Owner) -> &str {
    owner
        .as_repo_sync()
        .map_or(DEFAULT_NAMESPACE, |(namespace, _)| namespace)
}

/// The objects that the cluster should have.
#[derive(Default)]
pub struct Desired {
    /// By tier, then identity. Hooks are not among them.
    pub targets: Vec<Arc<Target>>,
    /// The releases of the charts that have hooks.
    pub releases: Vec<Release>,
    /// Those with `managed: disabled`.
    pub unmanaged: BTreeSet<ObjectId>,
    /// The kinds whose scope is not known, so that their objects' identities are guesses.
    pub unknown_kinds: BTreeSet<GroupKind>,
    /// The CRD of each kind that the repository defines.
    crds: BTreeMap<GroupKind, ObjectId>,
    /// What each object's `depends-on` names.
    dependencies: HashMap<ObjectId, Vec<ObjectId>>,
    backends: HashMap<ObjectId, Vec<ObjectId>>,
}

impl Desired {
    /// The desired object with this identity.
    pub fn find(&self, id: &ObjectId) -> Option<&Arc<Target>> {
        let wanted = (Tier::of(id), id);
        let index = self
            .targets
            .binary_search_by(|target| (Tier::of(&target.id), &target.id).cmp(&wanted));
        Some(&self.targets[index.ok()?])
    }

    /// The release of this name, if it has hooks.
    pub fn release(&self, name: &str) -> Option<&Release> {
        self.releases.iter().find(|release| release.name == name)
    }

    /// Whether a release has a hook of this name.
    pub fn has_hook(&self, id: &ObjectId) -> bool {
        let mut hooks = self.releases.iter().flat_map(|release| &release.hooks);
        hooks.any(|hook| hook.target.id == *id)
    }

    /// Whether the object's kind is one of [`Desired::unknown_kinds`].
    pub fn has_unknown_kind(&self, id: &ObjectId) -> bool {
        self.unknown_kinds.contains(&id.group_kind())
    }

    /// The desired objects that must be applied and healthy before `id` is: its Namespace, its CRD,
    /// and what it depends on.
    pub fn prerequisites(&self, id: &ObjectId) -> Vec<ObjectId> {
        let mut prerequisites = Vec::new();
        let namespace = ObjectId::of_namespace(&id.namespace);
        if self.find(&namespace).is_some() {
            prerequisites.push(namespace);
        }
        // A CRD that is a hook may never be applied, as when Helm has installed the chart.
        if let Some(crd) = self.crds.get(&id.group_kind())
            && self.find(crd).is_some()
        {
            prerequisites.push(crd.clone());
        }
        if let Some(dependencies) = self.dependencies.get(id) {
            prerequisites.extend_from_slice(dependencies);
        }
        prerequisites
    }

    /// Whether an object comes after a RootSync, directly or through other objects.
    pub fn follows_a_rootsync(&self, id: &ObjectId) -> bool {
        let mut seen = BTreeSet::new();
        let mut unvisited = self.prerequisites(id);
        while let Some(id) = unvisited.pop() {
            if id.kind_key() == (rootsync::GROUP, rootsync::KIND) {
                return true;
            }
            if seen.insert(id.clone()) {
                unvisited.extend(self.prerequisites(&id));
            }
        }
        false
    }

    /// What must be healthy before a webhook configuration is first created.
    pub fn backends(&self, id: &ObjectId) -> &[ObjectId] {
        self.backends.get(id).map(Vec::as_slice).unwrap_or_default()
    }

    /// Finds the objects that are declared twice, whether as managed or not.
    fn check_duplicates(&self, unmanaged: &[Arc<Target>], problems: &mut Vec<Problem>) {
        let mut report = |first: &Target, second: &Target| {
            let message = format!(
                "it is also declared at {}; remove or rename one of the two",
                first.origin
            );
            problems.push(second.locate(Problem::new(code::DECLARED_TWICE, message)));
        };
        for pair in self.targets.windows(2) {
            if pair[0].id == pair[1].id {
                report(&pair[0], &pair[1]);
            }
        }
        for target in unmanaged {
            if let Some(managed) = self.find(&target.id) {
                report(managed, target);
            }
        }
    }

    /// Reads each `depends-on`, and finds the entries that are malformed or not declared.
    fn read_dependencies(&self, problems: &mut Vec<Problem>) -> HashMap<ObjectId, Vec<ObjectId>> {
        let mut dependencies = HashMap::new();
        for target in &self.targets {
            if target.directive(directives::DEPENDS_ON).is_none() {
                continue;
            }
            let ids = match order::dependencies(target) {
                Ok(ids) => ids,
                Err(problem) => {
                    problems.push(problem);
                    Vec::new()
                }
            };
            for id in &ids {
                // An object of an unknown kind may turn out to be in the default namespace.
                if self.find(id).is_none() && !self.has_unknown_kind(id) {
                    let message = format!(
                        "it depends on {id}, which this repository does not manage; declare that, \
                         or drop it"
                    );
                    problems.push(target.locate(Problem::new(code::INVALID_DEPENDENCY, message)));
                }
            }
            dependencies.insert(target.id.clone(), ids);
        }
        dependencies
    }

    fn check_cycles(&self, problems: &mut Vec<Problem>) {
        let on_cycle = order::cycles(self.dependencies.keys(), |id| self.prerequisites(id));
        for id in &on_cycle {
            let mut prerequisites = self.prerequisites(id).into_iter();
            if let Some(next) = prerequisites.find(|next| on_cycle.contains(next))
                && let Some(target) = self.find(id)
            {
                let message = format!(
                    "it must come after {next}, which in turn waits for it; break the cycle"
                );
                problems.push(target.locate(Problem::new(code::DEPENDENCY_CYCLE, message)));
            }
        }
    }
}

/// Most manifests name a namespace if and only if their kind has one, so that is assumed until the
/// scope is known. All of a RepoSync's objects must have one.
fn target_as_written(manifest: Manifest, owner: &Owner) -> Result<Arc<Target>, Problem> {
    if let Some((namespace, _)) = owner.as_repo_sync() {
        return Target::new(manifest, true, namespace, owner).map(Arc::new);
    }
    let namespaced = !manifest.object.namespace().is_empty();
    Target::new(manifest, namespaced, DEFAULT_NAMESPACE, owner).map(Arc::new)
}

fn sorted(mut problems: Vec<Problem>) -> Vec<Problem> {
    problems.sort();
    problems.dedup();
    problems
}

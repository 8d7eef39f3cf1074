//! From a platform repository's manifests to the objects that one cluster should have. Everything
//! here is pure.
//!
//! ```text
//! manifests ─▶ Draft ─expand─▶ Declared ─settle, given each kind's scope─▶ Desired
//! ```
//!
//! A draft is made for each file and outlives the commit, so a small commit costs little in a large
//! repository.

pub mod directives;
pub mod order;

#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
};

use tandem_manifest::{
    GroupKind, Manifest, ObjectId, Owner, Problem, code,
    kinds::{self, Scope},
    read,
};
use tandem_sync::Target;

use self::order::Tier;
use crate::platform::{self, Reach};

/// Where a namespaced object goes if it names no namespace.
pub const DEFAULT_NAMESPACE: &str = "default";
const MAX_BYTES: usize = 128 << 20;

/// Some manifests, each checked by itself.
#[derive(Clone, Default)]
pub struct Draft {
    /// Those that expansion has to see.
    whole: Vec<Arc<Manifest>>,
    plain: Vec<Arc<Target>>,
    problems: Vec<Problem>,
    /// The length of the objects' JSON.
    size: usize,
}

/// A commit's objects for one cluster, with their namespaces as written.
pub struct Declared {
    owner: Owner,
    /// The managed objects.
    pub targets: Vec<Arc<Target>>,
    unmanaged: Vec<Arc<Target>>,
    reach: Reach,
    /// The kinds that the repository defines, each with its CRD.
    definitions: BTreeMap<GroupKind, (ObjectId, Scope)>,
}

/// The objects that the cluster should have.
#[derive(Default)]
pub struct Desired {
    /// By tier, then identity.
    pub targets: Vec<Arc<Target>>,
    /// Those with `managed: disabled`.
    pub unmanaged: BTreeSet<ObjectId>,
    /// The kinds whose scope is not known, so that their objects' identities are guesses.
    pub unsettled: BTreeSet<GroupKind>,
    definitions: BTreeMap<GroupKind, ObjectId>,
    dependencies: HashMap<ObjectId, Vec<ObjectId>>,
    backends: HashMap<ObjectId, Vec<ObjectId>>,
}

/// Most manifests name a namespace if and only if their kind has one, so that is assumed until the
/// scope is known.
fn as_written(manifest: Manifest, owner: &Owner) -> Result<Arc<Target>, Problem> {
    let namespaced = !manifest.object.namespace().is_empty();
    Target::new(manifest, namespaced, DEFAULT_NAMESPACE, owner).map(Arc::new)
}

impl Draft {
    /// `sync` is the RootSync's name.
    pub fn new(sync: &str, manifests: Result<Vec<Manifest>, Vec<Problem>>) -> Self {
        let owner = Owner::Root(sync.into());
        let mut draft = Self::default();
        for manifest in manifests
            .map_err(|problems| draft.problems = problems)
            .unwrap_or_default()
        {
            draft.problems.extend(directives::check(&manifest));
            if platform::takes_part(&manifest.object) || directives::is_unmanaged(&manifest.object)
            {
                draft.size += manifest.object.0.to_string().len();
                draft.whole.push(manifest.into());
            } else {
                draft.plain.extend(
                    as_written(manifest, &owner).map_err(|problem| draft.problems.push(problem)),
                );
            }
        }
        draft.size += draft
            .plain
            .iter()
            .map(|target| target.size())
            .sum::<usize>();
        draft
    }

    pub fn add(&mut self, other: &Self) {
        self.whole.extend_from_slice(&other.whole);
        self.plain.extend_from_slice(&other.plain);
        self.problems.extend_from_slice(&other.problems);
        self.size += other.size;
    }

    /// Whether it is past a limit, so that reading more is of no use.
    pub fn is_full(&self) -> bool {
        self.size > MAX_BYTES || self.problems.len() >= read::MAX_PROBLEMS
    }

    /// Whether it holds no fault, and so may be kept for a later commit.
    pub fn is_sound(&self) -> bool {
        self.problems.is_empty()
    }

    /// Applies selectors and expands Tenants, or says all that is wrong.
    pub fn expand(self, sync: &str, cluster_name: Option<&str>) -> Result<Declared, Vec<Problem>> {
        let Self {
            whole,
            plain: mut targets,
            mut problems,
            size,
        } = self;
        if size > MAX_BYTES {
            let message = format!(
                "the objects take over {} MiB as JSON; split them between RootSyncs",
                MAX_BYTES >> 20
            );
            problems.push(Problem::new(code::TOO_LARGE, message));
        }
        let owner = Owner::Root(sync.into());
        // After a file that could not be read, expansion would only report what that file might
        // have held.
        let expansion = match problems.is_empty() {
            true => platform::expand(
                whole.into_iter().map(Arc::unwrap_or_clone).collect(),
                cluster_name,
            )?,
            false => return Err(sorted(problems)),
        };
        targets.retain(|target| !expansion.deselected.contains(&target.id.namespace));
        let mut unmanaged = Vec::new();
        for manifest in expansion.manifests {
            let list = if directives::is_unmanaged(&manifest.object) {
                &mut unmanaged
            } else {
                &mut targets
            };
            list.extend(as_written(manifest, &owner).map_err(|problem| problems.push(problem)));
        }
        let definitions = targets
            .iter()
            .filter(|target| target.id.is_crd())
            .map(|target| {
                let (kind, scope) = kinds::defined_by(&target.object());
                (
                    kind,
                    (
                        ObjectId {
                            namespace: String::new(),
                            ..target.id.clone()
                        },
                        scope,
                    ),
                )
            });
        let definitions = definitions.collect();
        let declared = Declared {
            owner,
            targets,
            unmanaged,
            reach: expansion.reach,
            definitions,
        };
        if problems.is_empty() {
            Ok(declared)
        } else {
            Err(sorted(problems))
        }
    }
}

fn sorted(mut problems: Vec<Problem>) -> Vec<Problem> {
    problems.sort();
    problems.dedup();
    problems
}

impl Declared {
    /// The kinds whose scope the repository does not tell, each with a version at which it is
    /// declared.
    pub fn foreign_kinds(&self) -> BTreeMap<GroupKind, &str> {
        let all = self.targets.iter().chain(&self.unmanaged);
        let kinds: BTreeMap<_, _> = all
            .map(|target| (target.id.kind_key(), target.api_version.as_str()))
            .collect();
        let kinds = kinds
            .into_iter()
            .map(|((group, kind), version)| (GroupKind::new(group, kind), version));
        kinds
            .filter(|(kind, _)| !self.definitions.contains_key(kind))
            .collect()
    }

    /// The scopes that are known with no cluster.
    pub fn known_scopes(&self) -> BTreeMap<GroupKind, Scope> {
        let kinds = self.foreign_kinds().into_keys();
        kinds
            .filter_map(|kind| kinds::known(&kind.group, &kind.kind).map(|scope| (kind, scope)))
            .collect()
    }

    /// Settles namespaces, adds the claims and checks the whole. `scopes` may lack some of
    /// [`Self::foreign_kinds`].
    pub fn settle(&self, scopes: &BTreeMap<GroupKind, Scope>) -> Result<Desired, Vec<Problem>> {
        let defined = self
            .definitions
            .iter()
            .map(|(kind, (_, scope))| (kind, scope));
        let scopes: HashMap<_, _> = scopes
            .iter()
            .chain(defined)
            .map(|(kind, scope)| ((&*kind.group, &*kind.kind), scope))
            .collect();
        let mut unsettled = BTreeSet::new();
        let mut settle = |target: &Arc<Target>| match scopes.get(&target.id.kind_key()) {
            Some(scope) if scope.namespaced == target.id.namespace.is_empty() => {
                let manifest = Manifest {
                    object: target.object(),
                    origin: target.origin.clone(),
                };
                let settled =
                    Target::new(manifest, scope.namespaced, DEFAULT_NAMESPACE, &self.owner);
                settled.map(|settled| Arc::new(settled.derived_from(target)))
            }
            Some(_) => Ok(target.clone()),
            None => {
                unsettled.insert(target.id.group_kind());
                Ok(target.clone())
            }
        };
        let mut targets = self
            .targets
            .iter()
            .map(&mut settle)
            .collect::<Result<Vec<_>, _>>()
            .map_err(|one| vec![one])?;
        let unmanaged = self
            .unmanaged
            .iter()
            .map(&mut settle)
            .collect::<Result<Vec<_>, _>>()
            .map_err(|one| vec![one])?;

        let claimed = targets
            .iter()
            .filter_map(|it| Some((&it.id, &*scopes.get(&it.id.kind_key())?.plural, &it.origin)));
        for claim in platform::claims(self.owner.name(), &self.reach, claimed) {
            targets.push(as_written(claim, &self.owner).map_err(|one| vec![one])?);
        }
        let mut ranked: Vec<_> = targets
            .into_iter()
            .map(|target| (Tier::of(&target.id), target))
            .collect();
        ranked.sort_by(|(a_tier, a), (b_tier, b)| {
            (a_tier, &a.id, &a.origin).cmp(&(b_tier, &b.id, &b.origin))
        });
        let targets: Vec<_> = ranked.into_iter().map(|(_, target)| target).collect();
        let mut desired = Desired {
            unmanaged: unmanaged.iter().map(|target| target.id.clone()).collect(),
            unsettled,
            definitions: self
                .definitions
                .iter()
                .map(|(kind, (id, _))| (kind.clone(), id.clone()))
                .collect(),
            dependencies: HashMap::new(),
            backends: order::backends(&targets),
            targets,
        };
        let problems = [desired.duplicates(&unmanaged), desired.link()].concat();
        if problems.is_empty() {
            Ok(desired)
        } else {
            Err(sorted(problems))
        }
    }
}

impl Desired {
    pub fn find(&self, id: &ObjectId) -> Option<&Arc<Target>> {
        let wanted = (Tier::of(id), id);
        let index = self
            .targets
            .binary_search_by(|target| (Tier::of(&target.id), &target.id).cmp(&wanted));
        Some(&self.targets[index.ok()?])
    }

    /// The desired objects that must be applied and healthy before `id` is: its Namespace, its CRD,
    /// and what it depends on.
    pub fn prerequisites(&self, id: &ObjectId) -> Vec<ObjectId> {
        let namespace = Some(ObjectId::of_namespace(&id.namespace))
            .filter(|namespace| self.find(namespace).is_some());
        let definition = self.definitions.get(&id.group_kind()).cloned();
        namespace
            .into_iter()
            .chain(definition)
            .chain(self.dependencies.get(id).into_iter().flatten().cloned())
            .collect()
    }

    /// What must be healthy before a webhook configuration is first created.
    pub fn backends(&self, id: &ObjectId) -> &[ObjectId] {
        self.backends.get(id).map(Vec::as_slice).unwrap_or_default()
    }

    fn duplicates(&self, unmanaged: &[Arc<Target>]) -> Vec<Problem> {
        let neighbours = self
            .targets
            .windows(2)
            .map(|pair| (&pair[0], &pair[1]))
            .filter(|(a, b)| a.id == b.id);
        let also_unmanaged = unmanaged
            .iter()
            .filter_map(|target| Some((self.find(&target.id)?, target)));
        let problem = |(first, second): (&Arc<Target>, &Arc<Target>)| {
            let message = format!(
                "it is also declared at {}; remove or rename one of the two",
                first.origin
            );
            second.blame(Problem::new(code::DECLARED_TWICE, message))
        };
        neighbours.chain(also_unmanaged).map(problem).collect()
    }

    /// Reads `depends-on`, and finds what is missing or circular.
    fn link(&mut self) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut dependencies = HashMap::new();
        for target in self
            .targets
            .iter()
            .filter(|target| target.directive(directives::DEPENDS_ON).is_some())
        {
            let ids = order::dependencies(target)
                .map_err(|problem| problems.push(problem))
                .unwrap_or_default();
            // An object of a kind that is yet to come may turn out to be in the default namespace.
            let is_missing = |id: &&ObjectId| {
                self.find(id).is_none() && !self.unsettled.contains(&id.group_kind())
            };
            problems.extend(ids.iter().filter(is_missing).map(|id| {
                let message = format!(
                    "it depends on {id}, which this repository does not manage; declare that, or \
                     drop it"
                );
                target.blame(Problem::new(code::INVALID_DEPENDENCY, message))
            }));
            dependencies.insert(target.id.clone(), ids);
        }
        self.dependencies = dependencies;
        let circle = order::cycles(self.dependencies.keys(), |id| self.prerequisites(id));
        problems.extend(circle.iter().filter_map(|id| {
            let next = self
                .prerequisites(id)
                .into_iter()
                .find(|next| circle.contains(next))?;
            let message =
                format!("it must come after {next}, which in turn waits for it; break the circle");
            Some(
                self.find(id)?
                    .blame(Problem::new(code::DEPENDENCY_CYCLE, message)),
            )
        }));
        problems
    }
}

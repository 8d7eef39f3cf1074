//! The second step: once each kind's scope is known, objects get their final namespaces, claims are
//! added, and the whole is checked.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use tandem_manifest::{
    GroupKind, Manifest, ObjectId, Owner, Problem,
    kinds::{self, Scope},
};
use tandem_sync::Target;

use super::{
    DEFAULT_NAMESPACE, Desired, confinement,
    order::{self, Tier},
    release, sorted, target_as_written,
};
use crate::platform::{self, Claimable, TenantNamespaces};

/// A commit's objects for one cluster, with their namespaces as written.
pub struct Declared {
    owner: Owner,
    /// The managed objects, and the hooks.
    pub targets: Vec<Arc<Target>>,
    unmanaged: Vec<Arc<Target>>,
    tenant_namespaces: TenantNamespaces,
    /// See [`platform::Expansion::tenant_refusals`].
    tenant_refusals: Vec<Problem>,
    /// The kinds that the repository defines.
    definitions: BTreeMap<GroupKind, Definition>,
}

struct Definition {
    crd: ObjectId,
    scope: Scope,
}

/// By group and kind.
type Scopes<'a> = HashMap<(&'a str, &'a str), &'a Scope>;

impl Declared {
    pub(super) fn new(
        owner: Owner,
        targets: Vec<Arc<Target>>,
        unmanaged: Vec<Arc<Target>>,
        tenant_namespaces: TenantNamespaces,
        tenant_refusals: Vec<Problem>,
    ) -> Self {
        let mut definitions = BTreeMap::new();
        for target in targets.iter().filter(|target| target.id.is_crd()) {
            let (kind, scope) = kinds::defined_by(&target.object());
            let crd = ObjectId {
                namespace: String::new(),
                ..target.id.clone()
            };
            definitions.insert(kind, Definition { crd, scope });
        }
        Self {
            owner,
            targets,
            unmanaged,
            tenant_namespaces,
            tenant_refusals,
            definitions,
        }
    }

    /// The kinds that the repository uses and does not define, each with a version at which it is
    /// declared.
    pub fn external_kinds(&self) -> BTreeMap<GroupKind, &str> {
        let mut versions = BTreeMap::new();
        for target in self.targets.iter().chain(&self.unmanaged) {
            versions.insert(target.id.kind_key(), target.api_version.as_str());
        }
        versions
            .into_iter()
            .map(|((group, kind), version)| (GroupKind::new(group, kind), version))
            .filter(|(kind, _)| !self.definitions.contains_key(kind))
            .collect()
    }

    /// The scopes that are known with no cluster.
    pub fn known_scopes(&self) -> BTreeMap<GroupKind, Scope> {
        let mut scopes = BTreeMap::new();
        for kind in self.external_kinds().into_keys() {
            if let Some(scope) = kinds::known(&kind.group, &kind.kind) {
                scopes.insert(kind, scope);
            }
        }
        scopes
    }

    /// Resolves namespaces, adds the claims and checks the whole. `external` may lack some of
    /// [`Self::external_kinds`].
    pub fn resolve(&self, external: &BTreeMap<GroupKind, Scope>) -> Result<Desired, Vec<Problem>> {
        if let Some(sync) = self.owner.as_repo_sync() {
            refuse_any(self.targets.iter().filter_map(|target| {
                let scope = external.get(&target.id.group_kind());
                confinement::check_for_reposync(target, scope, sync).err()
            }))?;
        }
        self.resolve_with_claims_in(&self.tenant_namespaces, external)
    }

    /// The same for a RootSync that has `roleRefs`. It gets no claims, since those would reserve
    /// names wherever its repository chose.
    pub fn resolve_confined(
        &self,
        external: &BTreeMap<GroupKind, Scope>,
        engine_namespace: &str,
    ) -> Result<Desired, Vec<Problem>> {
        refuse_any(self.tenant_refusals.iter().cloned())?;
        let desired = self.resolve_with_claims_in(&TenantNamespaces::default(), external)?;
        let hooks = desired.releases.iter().flat_map(|release| &release.hooks);
        let written = desired.targets.iter().chain(hooks.map(|hook| &hook.target));
        refuse_any(written.filter_map(|target| {
            confinement::check_for_role_refs(target, engine_namespace).err()
        }))?;
        Ok(desired)
    }

    fn resolve_with_claims_in(
        &self,
        claimed: &TenantNamespaces,
        external: &BTreeMap<GroupKind, Scope>,
    ) -> Result<Desired, Vec<Problem>> {
        let mut scopes = Scopes::new();
        for (kind, scope) in external {
            scopes.insert((&kind.group, &kind.kind), scope);
        }
        for (kind, definition) in &self.definitions {
            scopes.insert((&kind.group, &kind.kind), &definition.scope);
        }
        let to_list = |problem| vec![problem];
        let mut targets = self
            .resolve_namespaces(&self.targets, &scopes)
            .map_err(to_list)?;
        let unmanaged = self
            .resolve_namespaces(&self.unmanaged, &scopes)
            .map_err(to_list)?;
        targets.extend(self.claims(claimed, &targets, &scopes).map_err(to_list)?);
        let mut targets = in_apply_order(targets);
        let mut problems = Vec::new();
        let releases = release::extract(&mut targets, &mut problems);

        let declared = self.targets.iter().chain(&self.unmanaged);
        let of_unknown_kind = declared.filter(|target| !scopes.contains_key(&target.id.kind_key()));
        let mut desired = Desired {
            unmanaged: unmanaged.iter().map(|target| target.id.clone()).collect(),
            unknown_kinds: of_unknown_kind
                .map(|target| target.id.group_kind())
                .collect(),
            crds: self
                .definitions
                .iter()
                .map(|(kind, definition)| (kind.clone(), definition.crd.clone()))
                .collect(),
            dependencies: HashMap::new(),
            backends: order::backends(&targets),
            targets,
            releases,
        };
        desired.check_duplicates(&unmanaged, &mut problems);
        desired.dependencies = desired.read_dependencies(&mut problems);
        desired.check_cycles(&mut problems);
        if problems.is_empty() {
            Ok(desired)
        } else {
            Err(sorted(problems))
        }
    }

    /// Gives a namespaced object that names no namespace the default one, and removes the namespace
    /// from a cluster-scoped object.
    fn resolve_namespaces(
        &self,
        targets: &[Arc<Target>],
        scopes: &Scopes,
    ) -> Result<Vec<Arc<Target>>, Problem> {
        let mut resolved = Vec::with_capacity(targets.len());
        for target in targets {
            let has_namespace = !target.id.namespace.is_empty();
            match scopes.get(&target.id.kind_key()) {
                Some(scope) if scope.namespaced != has_namespace => {
                    let manifest = Manifest {
                        object: target.object(),
                        origin: target.origin.clone(),
                    };
                    let corrected =
                        Target::new(manifest, scope.namespaced, DEFAULT_NAMESPACE, &self.owner)?;
                    resolved.push(Arc::new(corrected.derived_from(target)));
                }
                _ => resolved.push(target.clone()),
            }
        }
        Ok(resolved)
    }

    /// The Roles and RoleBindings that publish the claims on `targets`.
    fn claims(
        &self,
        namespaces: &TenantNamespaces,
        targets: &[Arc<Target>],
        scopes: &Scopes,
    ) -> Result<Vec<Arc<Target>>, Problem> {
        let named = targets.iter().filter(|target| !target.id.name.is_empty());
        let claimable = named.filter_map(|target| {
            Some(Claimable {
                id: &target.id,
                plural: &scopes.get(&target.id.kind_key())?.plural,
                origin: &target.origin,
            })
        });
        platform::claims(self.owner.name(), namespaces, claimable)
            .into_iter()
            .map(|claim| target_as_written(claim, &self.owner))
            .collect()
    }
}

fn refuse_any(refusals: impl Iterator<Item = Problem>) -> Result<(), Vec<Problem>> {
    let problems = sorted(refusals.collect());
    if problems.is_empty() {
        Ok(())
    } else {
        Err(problems)
    }
}

/// Sorts by tier, then identity, then place in the repository.
fn in_apply_order(targets: Vec<Arc<Target>>) -> Vec<Arc<Target>> {
    let mut with_tiers: Vec<_> = targets
        .into_iter()
        .map(|target| (Tier::of(&target.id), target))
        .collect();
    with_tiers.sort_by(|(a_tier, a), (b_tier, b)| {
        (a_tier, &a.id, &a.origin).cmp(&(b_tier, &b.id, &b.origin))
    });
    with_tiers.into_iter().map(|(_, target)| target).collect()
}

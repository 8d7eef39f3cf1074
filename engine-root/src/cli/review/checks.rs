//! What `vet` checks in a tree of RootSyncs.
//!
//! Errors are reported for every source. Warnings about how a manifest is written are reported only
//! for the checkout under review, since the change cannot edit a chart or another repository.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tandem_configsync::{
    desired::directives,
    rootsync::{self, RootSync, role_refs::Permissions},
};
use tandem_manifest::{
    GroupKind, Manifest, Object, Problem, code,
    kinds::{self, Scope},
};
use tandem_review::{Finding, Place, is_waived, pod_security, schema::Schemas};

use super::{
    extra_kinds, lints,
    nested::{self, Content, Node, SyncTree, Unread},
    permissions::Rbac,
    repository::Repository,
};

/// The namespaces that exist without being declared.
const EXISTING_NAMESPACES: [&str; 5] = [
    "default",
    "kube-node-lease",
    "kube-public",
    "kube-system",
    rootsync::NAMESPACE,
];

/// The checks that do not depend on the cluster, of the folders that are under review.
pub fn of_files(repositories: &[Arc<Repository>]) -> Vec<Finding> {
    let place = Place::default();
    let synced = nested::synced_folders(repositories.iter().flat_map(|it| it.written()));
    let mut findings = Vec::new();
    for repository in repositories {
        let mut found = Vec::new();
        for manifest in repository.written() {
            for problem in nested::check_spec(&manifest.object) {
                found.push(Finding::error(problem.in_manifest(manifest), &place));
            }
        }
        for problem in repository.overlooked(&synced) {
            found.push(Finding::warning(problem, &place));
        }
        findings.extend(repository.locate(found));
    }
    findings
}

/// The checks of all that one cluster gets.
pub fn of_cluster(tree: &SyncTree, place: &Place, schemas: &mut Schemas) -> Vec<Finding> {
    schemas.define(tree.crds());
    let cluster = Cluster::of(tree);
    let mut findings = tree.conflicts(place);
    for node in &tree.nodes {
        findings.extend(tree.errors(node, place));
        match &node.content {
            Ok(content) => findings.extend(cluster.check(node, content, place, schemas)),
            Err(Unread::Unavailable(cause)) => {
                let consequence = "its objects are not checked";
                findings.extend(tree.not_followed(
                    node,
                    consequence,
                    cause,
                    Finding::warning,
                    place,
                ));
            }
            Err(Unread::Skipped | Unread::Invalid(_)) => {}
        }
    }
    findings
}

/// What the checks of one RootSync need to know about the others.
struct Cluster<'a> {
    tree: &'a SyncTree,
    /// The managed objects of every RootSync.
    manifests: Vec<&'a Manifest>,
    defined: BTreeMap<GroupKind, Scope>,
    namespaces: BTreeMap<&'a str, &'a Object>,
    rbac: Rbac<'a>,
}

fn managed(manifests: &[Manifest]) -> Vec<&Manifest> {
    let is_managed = |manifest: &&Manifest| !directives::is_unmanaged(&manifest.object);
    manifests.iter().filter(is_managed).collect()
}

impl<'a> Cluster<'a> {
    fn of(tree: &'a SyncTree) -> Self {
        let manifests: Vec<_> = tree
            .nodes
            .iter()
            .flat_map(|node| managed(node.expanded()))
            .collect();
        let namespaces = manifests
            .iter()
            .map(|manifest| &manifest.object)
            .filter(|object| object.id().is_namespace())
            .map(|object| (object.name(), object))
            .collect();
        Self {
            tree,
            rbac: Rbac::of(&manifests),
            manifests,
            defined: tree.defined_kinds(),
            namespaces,
        }
    }

    fn is_namespaced(&self, kind: &GroupKind) -> Option<bool> {
        match self.defined.get(kind) {
            Some(scope) => Some(scope.namespaced),
            None => kinds::known(&kind.group, &kind.kind).map(|scope| scope.namespaced),
        }
    }

    fn check(
        &self,
        node: &Node,
        content: &Content,
        cluster: &Place,
        schemas: &mut Schemas,
    ) -> Vec<Finding> {
        let own = managed(&content.expanded);
        let place = node.place(cluster);
        let mut errors = self.errors(&own, &content.repository, schemas);
        errors.extend(self.beyond_role_refs(node));
        let warnings = self.warnings(&own, &content.repository);
        let errors = errors.into_iter().map(|it| Finding::error(it, &place));
        let warnings = warnings.into_iter().map(|it| Finding::warning(it, &place));

        let objects: BTreeMap<_, _> = own.iter().map(|it| (it.object.id(), &it.object)).collect();
        let is_reported = |Finding { problem, .. }: &Finding| {
            let object = problem.object.as_ref().and_then(|id| objects.get(id));
            !node.waives(problem) && !object.is_some_and(|object| is_waived(problem, object))
        };
        node.locate(errors.chain(warnings).filter(is_reported).collect())
    }

    fn errors(
        &self,
        own: &[&Manifest],
        repository: &Repository,
        schemas: &mut Schemas,
    ) -> Vec<Problem> {
        let mut errors = Vec::new();
        for &manifest in own {
            let object = &manifest.object;
            if !nested::is_sync(object) {
                errors.extend(schemas.check(manifest));
            } else if !repository.is_under_review() {
                let problems = nested::check_spec(object).into_iter();
                errors.extend(problems.map(|problem| problem.in_manifest(manifest)));
            }
            errors.extend(lints::missing_project(manifest));
            let namespace = match object.namespace() {
                "" => "default",
                name => name,
            };
            let refusal = self
                .namespaces
                .get(namespace)
                .and_then(|it| pod_security::check(object, it));
            errors.extend(refusal.map(|problem| problem.in_manifest(manifest)));
        }
        // A Tenant that is for other clusters yields no project here.
        let is_selected = |tenant: &&Manifest| own.iter().any(|it| it.origin == tenant.origin);
        for tenant in extra_kinds::tenants(repository.written()).filter(is_selected) {
            errors.extend(extra_kinds::check(tenant, &self.defined, &self.manifests));
        }
        errors
    }

    /// An error for each object and hook that a RootSync's `roleRefs` do not let it write.
    fn beyond_role_refs(&self, node: &Node) -> Vec<Problem> {
        let (Some(declaration), Some(desired)) = (&node.declaration, node.desired()) else {
            return Vec::new();
        };
        let settings = RootSync::of(&declaration.manifest.object).settings;
        let Permissions::Roles(roles) = settings.permissions else {
            return Vec::new();
        };
        let hooks = desired.releases.iter().flat_map(|release| &release.hooks);
        let mut problems = Vec::new();
        for target in desired.targets.iter().chain(hooks.map(|hook| &hook.target)) {
            let refusal = self
                .rbac
                .check_role_refs(&roles, &target.object(), &self.defined);
            problems.extend(refusal.map(|problem| target.locate(problem)));
        }
        problems
    }

    fn warnings(&self, own: &[&Manifest], repository: &Repository) -> Vec<Problem> {
        let is_namespaced = |kind: &GroupKind| self.is_namespaced(kind);
        let written = repository
            .written()
            .iter()
            .chain(self.tree.top_repository.written());
        let mut warnings = lints::check(own, &self.manifests, written, &is_namespaced);
        if !repository.is_under_review() {
            return warnings;
        }
        warnings.extend(
            own.iter()
                .filter_map(|manifest| self.doubtful_scope(manifest)),
        );
        // What a broken Tenant would have yielded is missing, and would be reported as such.
        if self.tree.is_valid() {
            // One file is seldom a whole repository.
            if !self.tree.top_repository.is_one_file() {
                warnings.extend(self.undeclared_namespaces(own));
                for manifest in own {
                    let unbound = self
                        .rbac
                        .check_reposync(&manifest.object, &repository.engine_namespace);
                    warnings.extend(unbound.map(|problem| problem.in_manifest(manifest)));
                }
            }
            warnings.extend(lints::missing_namespace_policies(own, &self.manifests));
        }
        warnings
    }

    fn doubtful_scope(&self, manifest: &Manifest) -> Option<Problem> {
        let object = &manifest.object;
        let needs_namespace = self.is_namespaced(&object.id().group_kind())?;
        let has_namespace = !object.namespace().is_empty();
        let message = match (needs_namespace, has_namespace) {
            (true, false) => {
                "metadata.namespace is missing, so the object is put in default; name its namespace"
            }
            (false, true) => {
                "metadata.namespace is ignored, since the kind is cluster-scoped; remove it"
            }
            _ => return None,
        };
        Some(Problem::new(code::DOUBTFUL_SCOPE, message).in_manifest(manifest))
    }

    /// One warning for each, on its first object.
    fn undeclared_namespaces(&self, own: &[&Manifest]) -> Vec<Problem> {
        let mut known = BTreeSet::from(EXISTING_NAMESPACES);
        known.extend(self.namespaces.keys());
        // An add-on's RootSync creates the namespace that its chart is installed in.
        let fetched = self.tree.nodes.iter().flat_map(|node| &node.content);
        for content in fetched.filter(|content| !content.repository.is_under_review()) {
            known.extend(content.expanded.iter().map(|it| it.object.namespace()));
        }
        let mut problems = Vec::new();
        for manifest in own {
            let namespace = manifest.object.namespace();
            let is_cluster_scoped =
                self.is_namespaced(&manifest.object.id().group_kind()) == Some(false);
            if namespace.is_empty() || is_cluster_scoped || !known.insert(namespace) {
                continue;
            }
            let message = format!(
                "metadata.namespace is {namespace}, which this repository does not declare; \
                 declare it, or fix the name"
            );
            problems.push(Problem::new(code::UNDECLARED_NAMESPACE, message).in_manifest(manifest));
        }
        problems
    }
}

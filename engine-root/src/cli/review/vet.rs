//! `engine-root vet`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tandem_configsync::{
    desired::directives,
    platform,
    rootsync::{self, Config},
};
use tandem_manifest::{GroupKind, Manifest, Problem, code, kinds};
use tandem_review::{
    Finding, Place, Report, Reporting, count,
    schema::{Schemas, editor},
};
use tandem_service::cli::Outcome;

use super::{
    lints::{self, IsNamespaced},
    repository::{self, Location, Repository},
};

/// The namespaces that exist without being declared.
const EXISTING_NAMESPACES: [&str; 5] = [
    "default",
    "kube-node-lease",
    "kube-public",
    "kube-system",
    rootsync::NAMESPACE,
];

/// They say more than the CRDs do. The crate's `schemas` is a symbolic link to the project's.
const TENANT_SCHEMAS: [&str; 3] = [
    include_str!("../../../schemas/application.json"),
    include_str!("../../../schemas/applicationset.json"),
    include_str!("../../../schemas/appproject.json"),
];

#[derive(clap::Args)]
pub struct Vet {
    #[command(flatten)]
    location: Location,
    /// Check for the clusters of these names [default: each that the repository names]
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    cluster_name: Vec<String>,
    #[command(flatten)]
    reporting: Reporting,
}

impl Vet {
    pub async fn run(self) -> anyhow::Result<Outcome> {
        let repository = self.location.read().await?;
        let clusters = if self.cluster_name.is_empty() {
            repository.clusters()
        } else {
            self.cluster_name.into_iter().map(Some).collect()
        };
        let mut findings = check_files(&repository);
        let mut notes = BTreeSet::from_iter(repository.lookup_note());
        let own_schemas = own_schemas()?;
        for (cluster, place) in repository::places(&clusters) {
            let mut schemas = Schemas::default();
            schemas.define_own(own_schemas.iter().cloned());
            findings.extend(check_cluster(&repository, cluster, &place, &mut schemas));
            if let Some(note) = schemas.note() {
                notes.insert(note + "; give theirs with --crds");
            }
        }
        if repository.manifests.as_ref().is_ok_and(Vec::is_empty) {
            notes.insert(
                "the path holds no manifests; only .yaml, .yml and .json files are read".into(),
            );
        }
        let scope = match &repository.manifests {
            Ok(manifests) => format!(
                "Checked {} for {}",
                count(manifests.len(), "manifest"),
                count(clusters.len(), "cluster")
            ),
            Err(_) => "Could not read every file, so checked no further".into(),
        };
        Ok(self.reporting.finish(Report {
            title: "engine-root vet",
            scope,
            findings: repository.pinpoint(findings),
            changes: None,
            notes,
        })?)
    }
}

/// The schemas of both engines' kinds.
fn own_schemas() -> serde_json::Result<Vec<Value>> {
    let mut schemas = Vec::new();
    for text in TENANT_SCHEMAS {
        schemas.push(serde_json::from_str(text)?);
    }
    schemas.extend(rootsync::crds().iter().map(editor::of_crd));
    Ok(schemas)
}

/// The checks that do not depend on the cluster.
fn check_files(repository: &Repository) -> Vec<Finding> {
    let place = Place::default();
    let mut findings = Vec::new();
    for manifest in repository.manifests.as_deref().unwrap_or_default() {
        if rootsync::is_rootsync(&manifest.object) {
            for problem in check_rootsync(manifest) {
                findings.push(Finding::error(problem.in_manifest(manifest), &place));
            }
        }
    }
    for problem in repository.overlooked() {
        findings.push(Finding::warning(problem, &place));
    }
    findings
}

/// The controller's checks of a RootSync, except those that need its Secrets.
fn check_rootsync(manifest: &Manifest) -> Vec<Problem> {
    match Config::of(&manifest.object).source {
        Ok(source) if source.references().is_empty() => {
            source.upstream(&[]).err().into_iter().collect()
        }
        Ok(_) => Vec::new(),
        Err(problems) => problems,
    }
}

fn check_cluster(
    repository: &Repository,
    cluster: Option<&str>,
    place: &Place,
    schemas: &mut Schemas,
) -> Vec<Finding> {
    let all = repository.manifests.as_deref().unwrap_or_default();
    let (mut expanded, mut errors) = match repository.for_cluster(cluster) {
        Ok(objects) => (objects.expanded, Vec::new()),
        // The other checks still run on what there is, so that one run shows all there is to fix.
        Err(problems) => (expand_what_is_valid(all, cluster), problems),
    };
    expanded.retain(|manifest| !directives::is_unmanaged(&manifest.object));
    let crds: Vec<_> = repository
        .crds
        .iter()
        .chain(&expanded)
        .map(|manifest| &manifest.object)
        .filter(|object| object.id().is_crd())
        .collect();
    schemas.define(crds.iter().copied());
    let defined: BTreeMap<_, _> = crds.into_iter().map(kinds::defined_by).collect();
    let is_namespaced = |kind: &GroupKind| match defined.get(kind) {
        Some(scope) => Some(scope.namespaced),
        None => kinds::known(&kind.group, &kind.kind).map(|scope| scope.namespaced),
    };

    let mut warnings = lints::check(&expanded, all, &is_namespaced);
    // What a broken Tenant would have yielded is missing, and would be reported as such.
    if errors.is_empty() {
        // One file is seldom a whole repository.
        if !repository.is_one_file() {
            warnings.extend(undeclared_namespaces(&expanded, &is_namespaced));
        }
        warnings.extend(lints::missing_namespace_policies(&expanded));
    }
    for manifest in &expanded {
        warnings.extend(doubtful_scope(manifest, &is_namespaced));
        if !rootsync::is_rootsync(&manifest.object) {
            errors.extend(schemas.check(manifest));
        }
        errors.extend(lints::missing_project(manifest));
    }
    let errors = errors
        .into_iter()
        .map(|problem| Finding::error(problem, place));
    let warnings = warnings
        .into_iter()
        .map(|problem| Finding::warning(problem, place));
    without_waived(errors.chain(warnings).collect(), &expanded)
}

/// Drops the findings that their object's annotation silences.
fn without_waived(mut findings: Vec<Finding>, manifests: &[Manifest]) -> Vec<Finding> {
    let objects: BTreeMap<_, _> = manifests
        .iter()
        .map(|manifest| (manifest.object.id(), &manifest.object))
        .collect();
    findings.retain(|Finding { problem, .. }| {
        let object = problem.object.as_ref().and_then(|id| objects.get(id));
        !object.is_some_and(|object| tandem_review::is_waived(problem, object))
    });
    findings
}

/// If expansion fails, returns the manifests that it would have left unchanged, and the projects.
fn expand_what_is_valid(all: &[Manifest], cluster: Option<&str>) -> Vec<Manifest> {
    if let Ok(expansion) = platform::expand(all.to_vec(), cluster) {
        return expansion.manifests;
    }
    let mut manifests = all.to_vec();
    manifests.retain(|Manifest { object, .. }| {
        !platform::needs_expansion(object) || object.kind() == "AppProject"
    });
    manifests
}

fn doubtful_scope(manifest: &Manifest, is_namespaced: IsNamespaced) -> Option<Problem> {
    let object = &manifest.object;
    let needs_namespace = is_namespaced(&object.id().group_kind())?;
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
fn undeclared_namespaces(expanded: &[Manifest], is_namespaced: IsNamespaced) -> Vec<Problem> {
    let mut known = BTreeSet::from(EXISTING_NAMESPACES);
    for Manifest { object, .. } in expanded {
        if object.id().is_namespace() {
            known.insert(object.name());
        }
    }
    let mut problems = Vec::new();
    for manifest in expanded {
        let namespace = manifest.object.namespace();
        let is_cluster_scoped = is_namespaced(&manifest.object.id().group_kind()) == Some(false);
        if namespace.is_empty() || is_cluster_scoped || known.contains(namespace) {
            continue;
        }
        known.insert(namespace);
        let message = format!(
            "metadata.namespace is {namespace}, which this repository does not declare; declare \
             it, or fix the name"
        );
        problems.push(Problem::new(code::UNDECLARED_NAMESPACE, message).in_manifest(manifest));
    }
    problems
}

//! `engine-root vet`.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use tandem_manifest::{GroupKind, Manifest, Problem, code, kinds};
use tandem_review::{
    Finding, Place, Report, Reporting, count,
    schema::{Schemas, editor},
};
use tandem_service::cli::Outcome;

use super::{
    is, lints,
    repository::{self, Location, Repository},
};
use crate::{
    desired::directives,
    platform,
    rootsync::{self, Reading},
};

/// The namespaces that exist without being declared.
const GIVEN: [&str; 5] = [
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
        let clusters = match self.cluster_name.is_empty() {
            true => repository.clusters(),
            false => self.cluster_name.into_iter().map(Some).collect(),
        };
        let manifests = repository.manifests.as_deref().unwrap_or_default();
        let mut report = Report {
            title: "engine-root vet",
            ..Report::default()
        };
        let mut findings: Vec<_> = manifests
            .iter()
            .filter(|it| is_root_sync(it))
            .flat_map(root_sync)
            .collect();
        findings.extend(
            repository
                .overlooked()
                .into_iter()
                .map(|it| Finding::warning(it, &Place::default())),
        );
        report.notes.extend(repository.lookup_note());
        let own: Vec<Value> = TENANT_SCHEMAS
            .into_iter()
            .map(serde_json::from_str)
            .collect::<Result<_, _>>()?;
        for (cluster, place) in repository::places(&clusters) {
            let mut schemas = Schemas::default();
            schemas.define_own(
                own.iter()
                    .cloned()
                    .chain(rootsync::crds().iter().map(editor::of_crd)),
            );
            findings.extend(check(&repository, cluster, &place, &mut schemas));
            report.notes.extend(
                schemas
                    .note()
                    .map(|note| note + "; give theirs with --crds"),
            );
        }
        if repository.manifests.as_ref().is_ok_and(Vec::is_empty) {
            report.notes.insert(
                "the path holds no manifests; only .yaml, .yml and .json files are read".into(),
            );
        }
        report.scope = match repository.manifests {
            Ok(_) => format!(
                "Checked {} for {}",
                count(manifests.len(), "manifest"),
                count(clusters.len(), "cluster")
            ),
            Err(_) => "Could not read every file, so checked no further".into(),
        };
        report.findings = repository.pinpoint(findings);
        Ok(self.reporting.finish(report)?)
    }
}

fn is_root_sync(manifest: &Manifest) -> bool {
    is(&manifest.object, "configsync.gke.io", rootsync::KIND)
}

/// The controller's verdict on a RootSync, short of what is in its Secrets.
fn root_sync(manifest: &Manifest) -> Vec<Finding> {
    let problems = match Reading::of(&manifest.object).git {
        Ok(git) if git.secret_names().next().is_none() => {
            git.upstream(&[]).err().into_iter().collect()
        }
        Ok(_) => Vec::new(),
        Err(problems) => problems,
    };
    problems
        .into_iter()
        .map(|problem| Finding::error(problem.in_manifest(manifest), &Place::default()))
        .collect()
}

fn check(
    repository: &Repository,
    cluster: Option<&str>,
    place: &Place,
    schemas: &mut Schemas,
) -> Vec<Finding> {
    let all = repository.manifests.as_deref().unwrap_or_default();
    let (mut written, mut errors) = match repository.for_cluster(cluster) {
        Ok(rendition) => (rendition.written, Vec::new()),
        // The other checks still run on what there is, so that one round of mending is enough.
        Err(problems) => (
            platform::expand(all.to_vec(), cluster).map_or_else(|_| plain(all), |it| it.manifests),
            problems,
        ),
    };
    written.retain(|manifest| !directives::is_unmanaged(&manifest.object));
    let crds = || {
        repository
            .crds
            .iter()
            .chain(&written)
            .map(|it| &it.object)
            .filter(|object| object.id().is_crd())
    };
    schemas.define(crds());
    let defined: BTreeMap<_, _> = crds()
        .map(kinds::defined_by)
        .map(|(kind, it)| (kind, it.namespaced))
        .collect();
    let is_namespaced = |kind: &GroupKind| {
        defined
            .get(kind)
            .copied()
            .or_else(|| kinds::known(&kind.group, &kind.kind).map(|scope| scope.namespaced))
    };
    let mut warnings: Vec<_> = written
        .iter()
        .filter_map(|it| doubtful_scope(it, &is_namespaced))
        .collect();
    // What a broken Tenant would have yielded is missing, and would be reported as such.
    if errors.is_empty() {
        // One file is seldom a whole repository.
        if !repository.is_one_file() {
            warnings.extend(undeclared_namespaces(&written, &is_namespaced));
        }
        warnings.extend(lints::unfenced(&written));
    }
    warnings.extend(lints::find(&written, all, &is_namespaced));
    errors.extend(
        written
            .iter()
            .filter(|it| !is_root_sync(it))
            .flat_map(|manifest| schemas.check(manifest)),
    );
    errors.extend(written.iter().filter_map(lints::projectless));

    let objects: BTreeMap<_, _> = written
        .iter()
        .map(|manifest| (manifest.object.id(), &manifest.object))
        .collect();
    let is_waived = |finding: &Finding| {
        finding
            .problem
            .object
            .as_ref()
            .and_then(|id| objects.get(id))
            .is_some_and(|it| tandem_review::is_waived(&finding.problem, it))
    };
    let errors = errors
        .into_iter()
        .map(|problem| Finding::error(problem, place));
    let warnings = warnings
        .into_iter()
        .map(|problem| Finding::warning(problem, place));
    errors
        .chain(warnings)
        .filter(|finding| !is_waived(finding))
        .collect()
}

/// The manifests that expansion would have passed on as they are, and the projects.
fn plain(all: &[Manifest]) -> Vec<Manifest> {
    let is_plain =
        |it: &&Manifest| !platform::takes_part(&it.object) || it.object.kind() == "AppProject";
    all.iter().filter(is_plain).cloned().collect()
}

fn doubtful_scope(
    manifest: &Manifest,
    is_namespaced: &dyn Fn(&GroupKind) -> Option<bool>,
) -> Option<Problem> {
    let message = match (
        is_namespaced(&manifest.object.id().group_kind())?,
        manifest.object.namespace(),
    ) {
        (true, "") => {
            "metadata.namespace is missing, so the object goes to default; name its namespace"
        }
        (true, _) | (false, "") => return None,
        (false, _) => "metadata.namespace is ignored, since the kind is cluster-scoped; remove it",
    };
    Some(Problem::new(code::DOUBTFUL_SCOPE, message).in_manifest(manifest))
}

/// One warning for each, on its first object.
fn undeclared_namespaces(
    written: &[Manifest],
    is_namespaced: &dyn Fn(&GroupKind) -> Option<bool>,
) -> Vec<Problem> {
    let declared = written
        .iter()
        .filter(|it| it.object.id().is_namespace())
        .map(|it| it.object.name());
    let mut seen: BTreeSet<_> = declared.chain(GIVEN).chain([""]).collect();
    let namespaced = written
        .iter()
        .filter(|it| is_namespaced(&it.object.id().group_kind()) != Some(false));
    let warning = |manifest: &Manifest| {
        let message = format!(
            "metadata.namespace is {}, which this repository does not declare; declare it, or \
             mend the name",
            manifest.object.namespace()
        );
        Problem::new(code::UNDECLARED_NAMESPACE, message).in_manifest(manifest)
    };
    namespaced
        .filter(|manifest| seen.insert(manifest.object.namespace()))
        .map(warning)
        .collect()
}

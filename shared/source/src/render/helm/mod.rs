//! An Application's Helm source as the arguments and files of `helm template`.

mod dependencies;
mod matching;
mod values;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use tandem_manifest::Problem;

use self::values::Values;
use super::{
    Capabilities, HelmOptions,
    gather::{Gatherer, Mount},
    invalid_option,
    run::{Job, Program, Releases, Trust},
    source::Source,
    templates::SERVED,
};
use crate::Tree;

pub(super) fn job(
    mut gatherer: Gatherer,
    source: Source,
    options: &HelmOptions,
    refs: &BTreeMap<String, Arc<dyn Tree>>,
) -> Result<Job, Problem> {
    if !matches!(&*options.version, "" | "v3" | "v4") {
        return Err(invalid_option("helm.version must be v3 or v4"));
    }
    let app = &source.variables.app;

    let mut steps = Vec::new();
    let chart = dependencies::add_chart(
        &mut gatherer,
        &source.mount,
        &source.folder,
        options,
        &mut steps,
    )?;
    let mut arguments = vec![
        "template".into(),
        format!(
            "--namespace={}",
            or_default(&options.namespace, &app.namespace)
        ),
    ];
    let apis = source.capabilities.apis(&gatherer, &options.api_versions);
    let served_apis = apis.len();
    arguments.extend(source.capabilities.flags("", &options.kube_version, &apis));
    let values = Values {
        gatherer: &mut gatherer,
        source: &source,
        refs,
        options,
    };
    arguments.extend(values.flags()?);
    if !options.skip_crds {
        arguments.push("--include-crds".into());
    }
    if options.skip_tests {
        arguments.push("--skip-tests".into());
    }
    if options.skip_schema_validation {
        arguments.push("--skip-schema-validation".into());
    }
    arguments.extend([
        "--".into(),
        or_default(&options.release_name, app.release_name()).into(),
        chart,
    ]);
    steps.push(arguments);
    Ok(Job {
        program: Program::Helm,
        steps,
        files: gatherer.files,
        charts: vec![source.mount.run_path(&source.folder)],
        served_apis,
        folder: source.folder,
        trust: Trust::Tenant,
        releases: Releases::Unmarked,
    })
}

fn or_default<'a>(value: &'a str, default: &'a str) -> &'a str {
    if value.is_empty() { default } else { value }
}

/// A chart's folder as an argument. With no `./`, Helm could take it for a chart in a repository.
fn argument(mount: &Mount, folder: &str) -> String {
    format!("./{}", mount.run_path(folder))
}

/// What every supported cluster serves. Helm's own list also has versions that are long gone, such
/// as `policy/v1beta1`.
const STABLE_APIS: [&str; 22] = [
    "admissionregistration.k8s.io/v1",
    "apiextensions.k8s.io/v1",
    "apiregistration.k8s.io/v1",
    "apps/v1",
    "authentication.k8s.io/v1",
    "authorization.k8s.io/v1",
    "autoscaling/v1",
    "autoscaling/v2",
    "batch/v1",
    "certificates.k8s.io/v1",
    "coordination.k8s.io/v1",
    "discovery.k8s.io/v1",
    "events.k8s.io/v1",
    "flowcontrol.apiserver.k8s.io/v1",
    "networking.k8s.io/v1",
    "node.k8s.io/v1",
    "policy/v1",
    "rbac.authorization.k8s.io/v1",
    "resource.k8s.io/v1",
    "scheduling.k8s.io/v1",
    "storage.k8s.io/v1",
    "v1",
];

impl Capabilities {
    /// The APIs that a chart sees: its cluster's, or else the stable ones and those that are named
    /// for it.
    pub(super) fn apis<'a>(
        &'a self,
        gatherer: &Gatherer,
        named: &'a [String],
    ) -> BTreeSet<&'a str> {
        let listed = if named.is_empty() {
            &self.api_versions
        } else {
            named
        };
        let mut apis: BTreeSet<_> = listed.iter().map(String::as_str).collect();
        if !named.is_empty() || !gatherer.has_cluster() {
            apis.extend(STABLE_APIS);
        }
        apis
    }

    /// The flags that give Helm `apis`, and this version unless the source names its own.
    pub(super) fn flags(
        &self,
        prefix: &str,
        kube_version: &str,
        apis: &BTreeSet<&str>,
    ) -> Vec<String> {
        let version = or_default(kube_version, &self.kube_version);
        // A provider's suffix is parsed as a pre-release, which fails most charts' `kubeVersion`.
        let version = version.split(['-', '+']).next().unwrap_or_default();
        let mut flags = Vec::new();
        if !version.is_empty() {
            flags.push(format!("--{prefix}kube-version={version}"));
        }
        for api in [&SERVED].into_iter().chain(apis) {
            flags.push(format!("--{prefix}api-versions={api}"));
        }
        flags
    }
}

//! An Application's Helm source as the arguments and files of `helm template`.

mod dependencies;
mod values;

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::Problem;

use self::values::Values;
use super::{
    Capabilities, HelmOptions,
    gather::{Gatherer, Mount},
    invalid_option,
    run::{Job, Program},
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
    let or = |chosen: &str, default: &str| if chosen.is_empty() { default } else { chosen }.to_owned();
    let mut steps = Vec::new();
    let chart = dependencies::add_chart(&mut gatherer, &source.mount, &source.folder, options, &mut steps)?;
    let mut arguments = vec!["template".into(), format!("--namespace={}", or(&options.namespace, &app.namespace))];
    let served_apis = source.capabilities.served_apis(&gatherer, &options.api_versions);
    arguments.extend(served_apis.map(|_| format!("--api-versions={SERVED}")));
    arguments.extend(source.capabilities.flags("", &options.kube_version, &options.api_versions));
    arguments.extend(Values { gatherer: &mut gatherer, source: &source, refs, options }.flags()?);
    let switches = [
        ("--include-crds", !options.skip_crds),
        ("--skip-tests", options.skip_tests),
        ("--skip-schema-validation", options.skip_schema_validation),
    ];
    arguments.extend(switches.iter().filter(|(_, on)| *on).map(|(flag, _)| flag.to_string()));
    arguments.extend(["--".into(), or(&options.release_name, &app.name), chart]);
    steps.push(arguments);
    Ok(Job {
        program: Program::Helm,
        steps,
        files: gatherer.files,
        charts: vec![source.mount.place(&source.folder)],
        served_apis,
        folder: source.folder,
        trusted: false,
    })
}

/// A chart's folder as an argument. With no `./`, Helm could take it for a chart in a repository.
fn argument(mount: &Mount, folder: &str) -> String {
    format!("./{}", mount.place(folder))
}

impl Capabilities {
    /// How many APIs [`Capabilities::flags`] gives, if they are a cluster's and not the source's own.
    pub(super) fn served_apis(&self, gatherer: &Gatherer, api_versions: &[String]) -> Option<usize> {
        (gatherer.has_cluster() && api_versions.is_empty()).then_some(self.api_versions.len())
    }

    /// The flags for these capabilities, or for the source's own where it names them.
    pub(super) fn flags(&self, prefix: &str, kube_version: &str, api_versions: &[String]) -> Vec<String> {
        let version = if kube_version.is_empty() { &self.kube_version } else { kube_version };
        // A provider's suffix reads as a pre-release, which fails most charts' `kubeVersion`.
        let version = version.split(['-', '+']).next().filter(|version| !version.is_empty());
        let mut apis: Vec<_> = if api_versions.is_empty() { &self.api_versions } else { api_versions }.iter().collect();
        apis.sort();
        let version = version.map(|version| format!("--{prefix}kube-version={version}"));
        version.into_iter().chain(apis.into_iter().map(|api| format!("--{prefix}api-versions={api}"))).collect()
    }
}

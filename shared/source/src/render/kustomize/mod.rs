//! A kustomization as the arguments and files of `kustomize build`.
//!
//! It follows every reference that Kustomize will, copies what is local, and turns what is remote
//! into a local copy. A reference that it misses fails in Kustomize, which has no other files and
//! no network.

mod address;
mod edit;
pub(super) mod origins;
pub(super) mod releases;
mod walk;

use tandem_manifest::Problem;

use self::walk::Walk;
use super::{
    KustomizeOptions,
    gather::Gatherer,
    invalid_option,
    run::{Job, Program, Releases, Trust},
    source::Source,
};

/// Which hooks of a kustomization's charts run together.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ChartHooks {
    /// All, as in an Application.
    Together,
    /// Those of one release, as in a RootSync.
    ByRelease,
}

pub(super) fn job(
    mut gatherer: Gatherer,
    source: Source,
    mut options: KustomizeOptions,
    trust: Trust,
    hooks: ChartHooks,
) -> Result<Job, Problem> {
    if !options.version.is_empty() {
        return Err(invalid_option(
            "kustomize.version is not supported, as only one Kustomize is installed; remove it",
        ));
    }
    if options.ignore_missing_components {
        let is_absent =
            |path: &str| matches!(source.mount.paths.find(&source.folder, path), Ok(None));
        options
            .components
            .retain(|path| address::base(path).is_some() || !is_absent(path));
    }
    let mut walk = Walk::new(&mut gatherer);
    walk.needs_chart_origins = hooks == ChartHooks::ByRelease;
    walk.kustomization(&source.mount, &source.folder, &|fields| {
        edit::apply(fields, &options, &source.variables)
    })?;
    let mut arguments = vec![
        "build".into(),
        format!("./{}", source.mount.run_path(&source.folder)),
    ];
    let releases = match hooks {
        ChartHooks::ByRelease if walk.has_requested_origins => Releases::MarkAndRemoveOrigins,
        ChartHooks::ByRelease if !walk.charts.is_empty() => Releases::Mark,
        _ => Releases::Unmarked,
    };
    let charts = walk.charts;
    let program = if charts.is_empty() {
        Program::Kustomize
    } else {
        Program::KustomizeWithHelm
    };
    let apis = source.capabilities.apis(&gatherer, &options.api_versions);
    let served_apis = apis.len();
    if !charts.is_empty() {
        arguments.push("--enable-helm".into());
        arguments.extend(
            source
                .capabilities
                .flags("helm-", &options.kube_version, &apis),
        );
    }
    // Config Sync lets a kustomization name files outside its own folder; Argo CD does not.
    if trust == Trust::Platform {
        arguments.push("--load-restrictor=LoadRestrictionsNone".into());
    }
    Ok(Job {
        program,
        steps: vec![arguments],
        files: gatherer.files,
        charts,
        served_apis,
        folder: source.folder,
        trust,
        releases,
    })
}

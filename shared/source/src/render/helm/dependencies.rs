//! Does the work of `helm dependency build`, so that Helm itself needs no network and no
//! credentials.

use serde_json::Value;
use tandem_manifest::{Problem, code};

use super::argument;
use crate::render::{
    ChartName, HelmOptions,
    directory::CHART,
    gather::{Gatherer, Mount},
    invalid_option,
    paths::{Paths, join, missing, origin},
    remote::{Package, best},
    run::BadLinks,
};

/// The maximum number of `file://` dependencies in one source. Each needs a run of Helm.
const MAX_LOCAL_CHARTS: usize = 50;

/// Adds a chart and its dependencies to the run, and returns the argument that names the chart.
pub(super) fn add_chart(
    gatherer: &mut Gatherer,
    mount: &Mount,
    folder: &str,
    options: &HelmOptions,
    steps: &mut Vec<Vec<String>>,
) -> Result<String, Problem> {
    let mut collector = ChartCollector {
        gatherer,
        mount,
        options,
        steps,
        local_charts: 0,
    };
    collector.add(folder)?;
    Ok(argument(mount, folder))
}

struct ChartCollector<'a> {
    gatherer: &'a mut Gatherer,
    mount: &'a Mount,
    options: &'a HelmOptions,
    steps: &'a mut Vec<Vec<String>>,
    local_charts: usize,
}

struct Dependency {
    name: String,
    repository: String,
    version: String,
}

impl ChartCollector<'_> {
    fn add(&mut self, folder: &str) -> Result<(), Problem> {
        let paths = &*self.mount.paths;
        if paths.file(folder, CHART)?.is_none() {
            return Err(missing(&join(folder, CHART)));
        }
        self.gatherer.files.copy_folder(
            &self.mount.run_path(folder),
            paths,
            folder,
            BadLinks::Refuse,
        )?;
        let is_legacy = paths.file(folder, "requirements.yaml")?.is_some();
        let (list, lock) = if is_legacy {
            ("requirements.yaml", "requirements.lock")
        } else {
            (CHART, "Chart.lock")
        };
        let present = vendored_names(paths, folder)?;
        let locked = read_dependencies(paths, folder, lock)?;
        let mut wanted = read_dependencies(paths, folder, list)?.unwrap_or_default();
        wanted.retain(|dependency| {
            !present.contains(&dependency.name) && !dependency.repository.is_empty()
        });
        for dependency in wanted {
            let added = match dependency.repository.strip_prefix("file://") {
                Some(path) => self.add_local(folder, path),
                None => self.add_remote(folder, &dependency, locked.as_deref()),
            };
            added.map_err(|problem| Problem {
                message: format!("dependency {}: {}", dependency.name, problem.message),
                origin: problem.origin.or_else(|| Some(origin(&join(folder, list)))),
                ..problem
            })?;
        }
        Ok(())
    }

    /// Helm packs the chart, because only then does the chart's own `.helmignore` apply.
    fn add_local(&mut self, folder: &str, path: &str) -> Result<(), Problem> {
        self.local_charts += 1;
        if self.local_charts > MAX_LOCAL_CHARTS {
            let message = format!(
                "there are over {MAX_LOCAL_CHARTS} file:// dependencies, or they form a loop"
            );
            return Err(Problem::new(code::TOO_LARGE, message));
        }
        if path.starts_with('/') {
            return Err(Problem::new(
                code::PATH_ESCAPES,
                "a file:// repository must be a path from the chart",
            ));
        }
        let chart = self.mount.paths.require(&join(folder, path))?.path;
        self.add(&chart)?;
        let destination = format!("--destination={}/charts", argument(self.mount, folder));
        let step = vec!["package".into(), destination, argument(self.mount, &chart)];
        if !self.steps.contains(&step) {
            self.steps.push(step);
        }
        Ok(())
    }

    fn add_remote(
        &mut self,
        folder: &str,
        wanted: &Dependency,
        lock: Option<&[Dependency]>,
    ) -> Result<(), Problem> {
        let alias = wanted
            .repository
            .strip_prefix('@')
            .or(wanted.repository.strip_prefix("alias:"));
        let repository = match alias {
            None => wanted.repository.clone(),
            Some(name) => self.gatherer.remotes().named(name).ok_or_else(|| {
                Problem::new(
                    code::REMOTE_REFUSED,
                    format!("no repository is called {name}; write its URL instead"),
                )
            })?,
        };
        let version = match lock {
            None => &wanted.version,
            Some(lock) => {
                let locked: Vec<_> = lock
                    .iter()
                    .filter(|dependency| dependency.name == wanted.name)
                    .map(|dependency| &*dependency.version)
                    .collect();
                let stale = || {
                    invalid_option(
                        "the lock file has no such version; run helm dependency update and commit",
                    )
                };
                best(&wanted.version, &locked).ok_or_else(stale)?
            }
        };
        let pass_credentials = self.options.pass_credentials;
        let chart = ChartName {
            repository: &repository,
            name: &wanted.name,
            version,
            pass_credentials,
        };
        let Package { version, archive } = self.gatherer.chart(chart)?;
        let name = format!("{}-{version}.tgz", wanted.name).replace('/', "-");
        self.gatherer.files.put(
            self.mount
                .run_path(&join(folder, &format!("charts/{name}"))),
            archive,
        )
    }
}

/// The dependencies in one of a chart's files, if that exists.
fn read_dependencies(
    paths: &Paths,
    folder: &str,
    name: &str,
) -> Result<Option<Vec<Dependency>>, Problem> {
    let text = |value: &Value| match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Null => String::new(),
        other => other.to_string(),
    };
    let dependency = |dependency: &Value| Dependency {
        name: text(&dependency["name"]),
        repository: text(&dependency["repository"]),
        version: text(&dependency["version"]),
    };
    let file = paths.document(folder, name)?;
    Ok(file.map(|file| {
        file["dependencies"]
            .as_array()
            .into_iter()
            .flatten()
            .map(dependency)
            .collect()
    }))
}

/// The names of the charts that are committed in a chart's `charts` folder.
fn vendored_names(paths: &Paths, folder: &str) -> Result<Vec<String>, Problem> {
    let Some(charts) = paths
        .find(folder, "charts")?
        .filter(|resolved| resolved.is_folder)
    else {
        return Ok(Vec::new());
    };
    let mut names = Vec::new();
    for entry in paths
        .entries(&charts.path)?
        .iter()
        .filter(|entry| !entry.name.starts_with(['.', '_']))
    {
        if let Some(stem) = entry.name.strip_suffix(".tgz") {
            let mut cuts = stem.match_indices('-').map(|(offset, _)| offset);
            let cut = cuts.find(|offset| {
                semver::Version::parse(stem[offset + 1..].trim_start_matches('v')).is_ok()
            });
            names.push(stem[..cut.unwrap_or(stem.len())].to_owned());
        } else if let Some(chart) = paths.document(&charts.path, &join(&entry.name, CHART))? {
            names.extend(chart["name"].as_str().map(String::from));
        }
    }
    Ok(names)
}

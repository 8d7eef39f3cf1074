//! `engine-tenant appset generate`, which needs no cluster.

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use tandem_manifest::{Manifest, Object, Problem, code, read};
use tandem_service::{
    cli::{self, Connection, ConnectionError, Outcome, Output},
    run::cache_dir,
};
use tandem_source::{
    git::{self, Mirrors},
    render::{self, Folder, Renderer},
};
use tandem_sync::{Cluster, Kind};
use tenant_appset::{GeneratorContext, Set, generate};
use tenant_model::{
    applicationset::{API_VERSION, ApplicationSet, KIND},
    appproject::AppProject,
    cluster::{self, registered},
    configuration::{CONFIG_MAP, Configuration, PARAMETERS},
    project::{ParsedProjects, Project},
    repo_url::RepoUrl,
    schema::project_kind,
};
use tenant_state::{
    source::{Repositories, SourceReader},
    watched_config,
    watched_config::WatchedConfig,
};
use tokio::time::timeout;

/// How long to wait for the engine's cluster.
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Preview {
    /// A file with ApplicationSets, or - for standard input
    file: PathBuf,
    /// Take the clusters from the cluster Secrets in this file, and contact no cluster
    #[arg(long, value_name = "FILE")]
    clusters: Option<PathBuf>,
    /// Read this folder in place of every revision of that repository; may be repeated
    #[arg(long, value_name = "URL=DIR", value_parser = parse_checkout)]
    checkout: Vec<(RepoUrl, PathBuf)>,
    #[command(flatten)]
    output: Output,
}

fn parse_checkout(text: &str) -> Result<(RepoUrl, PathBuf), String> {
    match text.split_once('=') {
        Some((url, folder)) if Path::new(folder).is_dir() => {
            let url = RepoUrl::parse(url).map_err(|problem| problem.message)?;
            Ok((url, folder.into()))
        }
        _ => Err("expected URL=DIR, with a folder that exists".into()),
    }
}

impl Preview {
    pub async fn run(&self, connection: &Connection, namespace: &str) -> anyhow::Result<Outcome> {
        let manifests = read_manifests(&self.file)?;
        let secrets = match &self.clusters {
            Some(file) => read_manifests(file)?.map(Some),
            None => Ok(None),
        };
        let (mut manifests, secrets) = match (manifests, secrets) {
            (Ok(manifests), Ok(secrets)) => (manifests, secrets),
            (Err(problems), _) | (_, Err(problems)) => return Ok(report(&problems)),
        };
        manifests.retain(|Manifest { object, .. }| {
            object.api_version() == API_VERSION && object.kind() == KIND
        });
        ensure!(
            !manifests.is_empty(),
            "{} holds no ApplicationSet",
            self.file.display()
        );
        let sets: Vec<_> = manifests
            .iter()
            .map(|manifest| Set::parse(&ApplicationSet::new(manifest.object.clone()), namespace))
            .collect();
        let has_external_inputs = sets
            .iter()
            .flatten()
            .flat_map(|set| &set.generators)
            .any(|(generator, _)| generator.has_external_inputs());
        let stored = match secrets {
            Some(secrets) => Ok(secrets
                .into_iter()
                .map(|manifest| manifest.object)
                .collect()),
            None if has_external_inputs => list_stored(connection, namespace).await,
            None => Ok(Vec::new()),
        };
        let (context, configuration) = self.context(namespace, stored)?;

        let mut applications = Vec::new();
        let mut problems: Vec<_> = configuration.all_faults().cloned().collect();
        for (manifest, set) in manifests.iter().zip(sets) {
            let locate = |problem: Problem| problem.in_manifest(manifest);
            let set = match set {
                Ok(set) => set.with_engine_settings(&configuration.sets),
                Err(errors) => {
                    problems.extend(errors.into_iter().map(locate));
                    continue;
                }
            };
            let generation = generate(&set, &context).await;
            for notice in set.notices() {
                cli::print_note(format_args!("note: {}", locate(notice)));
            }
            applications.extend(generation.applications);
            problems.extend(generation.problems.into_iter().map(locate));
        }
        let format = self.output.format.unwrap_or_default();
        format.print_objects(applications.iter().map(|app| app.object()))?;
        Ok(report(&problems))
    }

    /// The generators' context and the engine's configuration, from the objects in the engine's
    /// namespace. If those could not be listed, only the generators that need them fail.
    fn context(
        &self,
        namespace: &str,
        stored: anyhow::Result<Vec<Object>>,
    ) -> anyhow::Result<(GeneratorContext, Arc<Configuration>)> {
        let clusters = match &stored {
            Ok(stored) => Ok(registered(
                stored.iter().filter(|object| is_cluster_secret(object)),
            )),
            Err(error) => {
                cli::print_note(
                    "note: the engine's cluster cannot be read, so repositories are fetched with \
                     no credentials",
                );
                let message =
                    format!("cannot read the cluster Secrets: {error:#}; pass --clusters FILE");
                Err(Problem::new(code::CLUSTER_CREDENTIALS, message))
            }
        };
        let stored: Vec<_> = stored
            .unwrap_or_default()
            .into_iter()
            .map(Arc::new)
            .collect();
        let configuration = Arc::new(Configuration::read(&stored));
        let (projects, mut settings): (Vec<_>, Vec<_>) = stored
            .into_iter()
            .partition(|object| object.kind() == "AppProject");
        settings.retain(|object| !is_cluster_secret(object));
        let context = GeneratorContext {
            engine_namespace: namespace.into(),
            reader: self.reader(&settings)?.for_generators(&configuration.sets),
            clusters,
            projects: valid_projects(projects, &configuration, namespace),
            is_preview: true,
            since: Instant::now(),
        };
        Ok((context, configuration))
    }

    /// A reader with the repository credentials among `settings`, and the checkouts.
    fn reader(&self, settings: &[Arc<Object>]) -> anyhow::Result<SourceReader> {
        let cache = cache_dir("appset", None)?;
        let (repositories, _) = Repositories::parse(settings);
        let mut reader = SourceReader::new(
            Mirrors::new(git::Settings::new(cache.join("git"))),
            Renderer::new(render::Settings::default()),
            WatchedConfig::fixed(repositories),
        );
        for (url, folder) in &self.checkout {
            reader = reader.with_checkout(url.clone(), Arc::new(Folder::new(folder)));
        }
        Ok(reader)
    }
}

/// The outer error is for a file that cannot be read, and the inner one for invalid content.
fn read_manifests(path: &Path) -> anyhow::Result<Result<Vec<Manifest>, Vec<Problem>>> {
    let mut bytes = Vec::new();
    let result = if path.as_os_str() == "-" {
        io::stdin().read_to_end(&mut bytes)
    } else {
        fs::File::open(path).and_then(|mut file| file.read_to_end(&mut bytes))
    };
    result.with_context(|| format!("cannot read {}", path.display()))?;
    Ok(read::file(&path.to_string_lossy(), &bytes))
}

/// Prints the problems, and returns the exit status for them.
fn report(problems: &[Problem]) -> Outcome {
    for problem in problems {
        cli::print_note(problem);
    }
    Outcome::findings_if(!problems.is_empty())
}

fn is_cluster_secret(object: &Object) -> bool {
    cluster::SELECTOR
        .split_once('=')
        .is_some_and(|(key, value)| object.label(key) == Some(value))
}

fn valid_projects(
    objects: Vec<Arc<Object>>,
    configuration: &Arc<Configuration>,
    namespace: &str,
) -> Vec<Arc<Project>> {
    let written: ParsedProjects = objects
        .into_iter()
        .map(AppProject::from)
        .map(|project| (project.name().into(), Project::parse(&project, namespace)))
        .collect();
    written
        .values()
        .flatten()
        .filter_map(|project| project.with_configuration(configuration, &written).ok())
        .map(Arc::new)
        .collect()
}

/// The cluster Secrets, settings and projects of the engine's cluster, if one is configured.
async fn list_stored(connection: &Connection, namespace: &str) -> anyhow::Result<Vec<Object>> {
    let hub = match connection.config().await {
        Err(ConnectionError::NotConfigured) => {
            cli::print_note(
                "note: no cluster is configured, so the only cluster is in-cluster; see --clusters",
            );
            return Ok(Vec::new());
        }
        config => Cluster::new(config?)?,
    };
    timeout(CLUSTER_TIMEOUT, list_from(&hub, namespace))
        .await
        .context("no answer")?
}

async fn list_from(hub: &Cluster, namespace: &str) -> anyhow::Result<Vec<Object>> {
    let secrets = Kind::namespaced("v1", "Secret", "secrets");
    let mut objects = hub.list(&secrets, namespace, cluster::SELECTOR).await?;
    objects.extend(hub.list(&project_kind(), namespace, "").await?);
    let config_maps =
        [CONFIG_MAP, PARAMETERS].map(|name| watched_config::config_map(namespace, name));
    for query in Repositories::queries(namespace).chain(config_maps) {
        let kind = hub.kind(&query.api_version, &query.kind).await?;
        for object in hub.list(&kind, namespace, &query.labels).await? {
            // A query's field selector, if it has one, is on the name.
            if query.fields.is_empty() || query.fields.ends_with(&format!("={}", object.name())) {
                objects.push(object);
            }
        }
    }
    Ok(objects)
}

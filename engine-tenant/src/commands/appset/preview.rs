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
use tenant_appset::{Set, World, generate};
use tenant_model::{
    applicationset::{API_VERSION, ApplicationSet, KIND},
    appproject::AppProject,
    cluster::{self, registered},
    configuration::{CONFIG_MAP, Configuration, PARAMETERS},
    project::{Project, Written},
    repo_url::RepoUrl,
    schema::project_kind,
};
use tenant_state::{
    setting,
    setting::Setting,
    source::{Reader, Repositories},
};
use tokio::time::timeout;

const PATIENCE: Duration = Duration::from_secs(15);

#[derive(clap::Args)]
pub struct Preview {
    /// A file with ApplicationSets, or - for standard input
    file: PathBuf,
    /// Take the clusters from the cluster Secrets in this file, and ask no cluster for anything
    #[arg(long, value_name = "FILE")]
    clusters: Option<PathBuf>,
    /// Read this folder in place of every revision of that repository; may be repeated
    #[arg(long, value_name = "URL=DIR", value_parser = checkout)]
    checkout: Vec<(RepoUrl, PathBuf)>,
    #[command(flatten)]
    output: Output,
}

fn checkout(text: &str) -> Result<(RepoUrl, PathBuf), String> {
    let (url, folder) = text
        .split_once('=')
        .filter(|(_, folder)| Path::new(folder).is_dir())
        .ok_or("expected URL=DIR, with a folder that exists")?;
    Ok((
        RepoUrl::parse(url).map_err(|problem| problem.message)?,
        folder.into(),
    ))
}

fn manifests(path: &Path) -> anyhow::Result<Result<Vec<Manifest>, Vec<Problem>>> {
    let mut bytes = Vec::new();
    let mut input: Box<dyn Read> = match path.to_str() {
        Some("-") => Box::new(io::stdin()),
        _ => Box::new(
            fs::File::open(path).with_context(|| format!("cannot read {}", path.display()))?,
        ),
    };
    input
        .read_to_end(&mut bytes)
        .with_context(|| format!("cannot read {}", path.display()))?;
    Ok(read::file(&path.to_string_lossy(), &bytes))
}

fn findings(problems: &[Problem]) -> Outcome {
    problems.iter().for_each(cli::print_note);
    Outcome::findings_if(!problems.is_empty())
}

impl Preview {
    pub async fn run(&self, connection: &Connection, namespace: &str) -> anyhow::Result<Outcome> {
        let (found, secrets) = match (
            manifests(&self.file)?,
            self.clusters
                .as_deref()
                .map(manifests)
                .transpose()?
                .transpose(),
        ) {
            (Ok(found), Ok(secrets)) => (found, secrets),
            (Err(problems), _) | (_, Err(problems)) => return Ok(findings(&problems)),
        };
        let found: Vec<_> = found
            .iter()
            .filter(|it| (it.object.api_version(), it.object.kind()) == (API_VERSION, KIND))
            .collect();
        ensure!(
            !found.is_empty(),
            "{} holds no ApplicationSet",
            self.file.display()
        );
        let sets: Vec<_> = found
            .iter()
            .map(|manifest| Set::parse(&ApplicationSet::new(manifest.object.clone()), namespace))
            .collect();
        let looks_outside = sets
            .iter()
            .flatten()
            .flat_map(|set| &set.generators)
            .any(|(it, _)| it.looks_outside());
        let stored = match secrets {
            Some(secrets) => Ok(secrets
                .into_iter()
                .map(|manifest| manifest.object)
                .collect()),
            None if looks_outside => stored(connection, namespace).await,
            None => Ok(Vec::new()),
        };
        let known = Vec::from_iter(stored.iter().flatten().cloned().map(Arc::new));
        let configuration = Arc::new(Configuration::read(&known));
        let world = self.world(namespace, stored, &configuration)?;
        let mut applications = Vec::new();
        let mut problems = Vec::from_iter(configuration.all_faults().cloned());
        for (manifest, set) in found.into_iter().zip(sets) {
            let place = |problem: Problem| problem.in_manifest(manifest);
            match set {
                Err(faults) => problems.extend(faults.into_iter().map(place)),
                Ok(set) => {
                    let set = set.under(&configuration.sets);
                    let generation = generate(&set, &world).await;
                    set.notices().into_iter().for_each(|notice| {
                        cli::print_note(format_args!("note: {}", place(notice)))
                    });
                    applications.extend(generation.applications);
                    problems.extend(generation.problems.into_iter().map(place));
                }
            }
        }
        self.output
            .format
            .unwrap_or_default()
            .print_objects(applications.iter().map(|app| app.object()))?;
        Ok(findings(&problems))
    }

    /// A cluster that cannot be asked fails only the generators that need it.
    fn world(
        &self,
        namespace: &str,
        stored: anyhow::Result<Vec<Object>>,
        configuration: &Arc<Configuration>,
    ) -> anyhow::Result<World> {
        let unknown = stored.as_ref().err().map(|error| {
            cli::print_note(
                "note: the engine's cluster cannot be read, so repositories are fetched with no \
                 credentials",
            );
            Problem::new(
                code::CLUSTER_CREDENTIALS,
                format!("cannot read the cluster Secrets: {error:#}; pass --clusters FILE"),
            )
        });
        let stored: Vec<_> = stored
            .unwrap_or_default()
            .into_iter()
            .map(Arc::new)
            .collect();
        let is_cluster = |secret: &&Object| {
            cluster::SELECTOR
                .split_once('=')
                .is_some_and(|(key, value)| secret.label(key) == Some(value))
        };
        let (projects, settings): (Vec<_>, Vec<_>) = stored
            .iter()
            .cloned()
            .partition(|it| it.kind() == "AppProject");
        let settings: Vec<_> = settings
            .into_iter()
            .filter(|it| !is_cluster(&it.as_ref()))
            .collect();
        let cache = cache_dir("appset", None)?;
        let renderer = Renderer::new(render::Settings::default());
        let repositories = Setting::fixed(Repositories::parse(&settings).0);
        let mut reader = Reader::new(
            Mirrors::new(git::Settings::new(cache.join("git"))),
            renderer,
            repositories,
        );
        for (url, folder) in &self.checkout {
            reader = reader.with_checkout(url.clone(), Arc::new(Folder::new(folder)));
        }
        let written: Written = projects
            .iter()
            .map(|object| AppProject::from(object.clone()))
            .map(|project| (project.name().into(), Project::parse(&project, namespace)))
            .collect();
        let projects = written
            .values()
            .flatten()
            .filter_map(|project| project.under(configuration, &written).ok());
        Ok(World {
            engine_namespace: namespace.into(),
            reader: reader.for_generators(&configuration.sets),
            clusters: unknown.map_or_else(
                || {
                    Ok(registered(
                        stored.iter().map(Arc::as_ref).filter(is_cluster),
                    ))
                },
                Err,
            ),
            projects: projects.map(Arc::new).collect(),
            is_preview: true,
            since: Instant::now(),
        })
    }
}

/// The cluster Secrets, settings and projects of the engine's cluster, if one is configured.
async fn stored(connection: &Connection, namespace: &str) -> anyhow::Result<Vec<Object>> {
    let hub = match connection.config().await {
        Err(ConnectionError::NotConfigured) => {
            cli::print_note(
                "note: no cluster is configured, so the only cluster is in-cluster; see --clusters",
            );
            return Ok(Vec::new());
        }
        config => Cluster::new(config?)?,
    };
    let read = async {
        let mut objects = hub
            .list(
                &Kind::namespaced("v1", "Secret", "secrets"),
                namespace,
                cluster::SELECTOR,
            )
            .await?;
        objects.extend(hub.list(&project_kind(), namespace, "").await?);
        let configuration =
            [CONFIG_MAP, PARAMETERS].map(|name| setting::config_map(namespace, name));
        for query in Repositories::queries(namespace).chain(configuration) {
            let listed = hub
                .list(
                    &*hub.kind(&query.api_version, &query.kind).await?,
                    namespace,
                    &query.labels,
                )
                .await?;
            objects.extend(listed.into_iter().filter(|it| {
                query.fields.is_empty() || query.fields.ends_with(&format!("={}", it.name()))
            }));
        }
        anyhow::Ok(objects)
    };
    timeout(PATIENCE, read).await.context("no answer")?
}

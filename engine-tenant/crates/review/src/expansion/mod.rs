//! A platform, expanded down to its Applications' objects.
//!
//! It goes in rounds, because an Application may deliver further Applications, sets, projects and
//! clusters.

mod sets;

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use futures::{StreamExt, stream};
use tandem_manifest::{GroupKind, Manifest, Object, ObjectId, Problem, code, kinds};
use tandem_review::{Finding, Place};
use tandem_source::{
    git::Mirrors,
    render::{Capabilities, Renderer},
};
use tenant_model::{
    appproject::AppProject,
    cluster,
    configuration::{self, Configuration},
    project::{Project, Written},
    schema::GROUP,
};
use tenant_state::{
    setting::Setting,
    source::{Reader, Repositories},
};

use self::sets::Generated;
pub(crate) use self::sets::is_unread;
use crate::{
    app::{App, Entry},
    checkout::Checkout,
    platform::Platform,
    round::Round,
};

const CONCURRENCY: usize = 8;
/// Applications nest two or three deep. A chart can go on naming new ones for ever.
const MAX_ROUNDS: usize = 16;
const SECRET_TYPE: &str = "argocd.argoproj.io/secret-type";

/// Applications go on declaring further Applications.
#[derive(Debug, thiserror::Error)]
#[error(
    "Applications declare further Applications more than {MAX_ROUNDS} levels deep; look for a loop"
)]
pub struct TooDeep;

/// What the expansions of one command share, so that each repository is fetched once and both sides
/// of a diff see the same commits.
pub struct Means {
    /// Fetches repositories.
    pub mirrors: Mirrors,
    /// Renders sources.
    pub renderer: Renderer,
    /// When the command started. A fetch made since then is new enough.
    pub started: Instant,
    /// The engine's namespace.
    pub namespace: String,
    /// What charts are told of the cluster.
    pub capabilities: Capabilities,
    /// What root has on other clusters, by their names.
    pub others: BTreeMap<String, Platform>,
    /// Which Applications to expand.
    pub choice: Choice,
}

/// Which Applications a command is about. An empty list stands for all.
#[derive(Clone, clap::Args)]
#[command(about = None, long_about = None)]
pub struct Choice {
    /// Only the Applications of these names
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    app: Vec<String>,
    /// Only those of these projects
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    project: Vec<String>,
    /// Only those bound for these clusters
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    cluster: Vec<String>,
}

impl Choice {
    /// Whether no flag narrows the choice.
    pub fn is_all(&self) -> bool {
        self.app.is_empty() && self.project.is_empty() && self.cluster.is_empty()
    }

    fn includes(&self, app: &App) -> bool {
        let lists =
            |list: &[String], name: &str| list.is_empty() || list.iter().any(|entry| entry == name);

        let place = app.place();
        // One that was refused before its cluster was found may well be meant.
        lists(&self.app, app.application.name())
            && lists(&self.project, app.application.project())
            && (place.cluster.is_empty() || lists(&self.cluster, &place.cluster))
    }
}

/// All that a platform stands for.
#[derive(Default)]
pub struct Expansion {
    /// The chosen Applications, by identity.
    pub apps: BTreeMap<ObjectId, App>,
    /// The valid sets, each with what it calls for.
    pub(crate) sets: BTreeMap<ObjectId, Generated>,
    /// Those about projects, sets and Secrets.
    pub findings: Vec<Finding>,
    /// What was left unchecked.
    pub notes: BTreeSet<String>,
    /// The sets and Applications of whose offspring some may be missing.
    pub incomplete: BTreeSet<ObjectId>,
    /// The engine's own kinds and settings, and the CRDs.
    pub(crate) entries: BTreeMap<ObjectId, Entry>,
}

impl Expansion {
    /// `earlier` is the base of a diff.
    pub async fn of(
        platform: &Platform,
        checkouts: &[Arc<Checkout>],
        means: &Means,
        earlier: Option<&Self>,
    ) -> Result<Self, TooDeep> {
        let mut expansion = Self::default();
        for manifest in platform
            .manifests()
            .filter(|manifest| steers(&manifest.object, &means.namespace))
        {
            let entry = Entry {
                manifest: manifest.clone(),
                files: Vec::new(),
                lineage: Vec::new(),
            };
            expansion.entries.insert(manifest.object.id(), entry);
        }
        for _ in 0..MAX_ROUNDS {
            (expansion.findings, expansion.notes, expansion.incomplete) = Default::default();
            let round = expansion.settings(checkouts, means);
            let generated = expansion.generate(&round, means, earlier).await;
            // The last round may have brought a project or a cluster that an Application lacked, or
            // that changes a set.
            expansion.apps.retain(|id, app| {
                let now = expansion.entries.get(id).or(generated.get(id));
                app.footing.is_some() && now.is_some_and(|now| now.manifest == app.entry.manifest)
            });
            let new = expansion.deliver(generated, platform, &round, means).await;
            if !expansion.adopt(&new, &means.namespace) {
                let failed = expansion
                    .apps
                    .values()
                    .filter(|app| app.declaration.is_none());
                expansion.incomplete.extend(failed.map(App::id));
                expansion.apps.retain(|_, app| means.choice.includes(app));
                return Ok(expansion);
            }
        }
        Err(TooDeep)
    }

    pub(crate) fn of_kind(&self, kind: &'static str) -> impl Iterator<Item = &Entry> {
        self.entries
            .iter()
            .filter(move |(id, _)| id.kind == kind)
            .map(|(_, entry)| entry)
    }

    fn settings(&mut self, checkouts: &[Arc<Checkout>], means: &Means) -> Round {
        let nowhere = Place::default();
        let mut findings = Vec::new();
        let mut projects = BTreeMap::new();
        let settings = self.of_kind("Secret").chain(self.of_kind("ConfigMap"));
        let settings: Vec<_> = settings
            .map(|entry| Arc::new(entry.manifest.object.clone()))
            .collect();
        let configuration = Arc::new(Configuration::read(&settings));
        for fault in configuration.all_faults() {
            let config_map = fault.object.as_ref().and_then(|id| self.entries.get(id));
            findings.extend(
                config_map
                    .into_iter()
                    .flat_map(|it| it.blame([Finding::error(fault.clone(), &nowhere)])),
            );
        }
        self.notes.extend(configuration::notices(&settings));
        let stored = self
            .of_kind("AppProject")
            .filter(|it| it.manifest.object.namespace() == means.namespace);
        let stored: BTreeMap<_, _> = stored
            .map(|entry| (entry.manifest.object.name(), entry))
            .collect();
        let parse = |entry: &Entry| {
            Project::parse(
                &AppProject::new(entry.manifest.object.clone()),
                &means.namespace,
            )
        };
        let written: Written = stored
            .iter()
            .map(|(name, entry)| (name.to_string(), parse(entry)))
            .collect();
        for (name, entry) in stored {
            let project = &written[name];
            findings.extend(
                entry.blame(match project {
                    Ok(project) => project
                        .notices()
                        .into_iter()
                        .map(|it| Finding::warning(it, &nowhere))
                        .collect::<Vec<_>>(),
                    Err(problems) => problems
                        .iter()
                        .map(|it| Finding::error(it.clone(), &nowhere))
                        .collect(),
                }),
            );
            let refusal = Problem::new(
                code::INVALID_PROJECT,
                format!("spec.project: {name} is invalid; mend it first"),
            );
            let project = project
                .as_ref()
                .map_err(|_| vec![refusal])
                .and_then(|it| it.under(&configuration, &written));
            projects.insert(name.into(), project.map(Arc::new));
        }
        let secrets = settings
            .iter()
            .filter(|secret| secret.label(SECRET_TYPE) == Some("cluster"));
        let clusters = cluster::registered(secrets.map(Arc::as_ref));
        let (repositories, skipped) = Repositories::parse(&settings);
        for problem in skipped {
            let secret = problem.object.as_ref().and_then(|id| self.entries.get(id));
            findings.extend(
                secret
                    .into_iter()
                    .flat_map(|it| it.blame([Finding::warning(problem.clone(), &nowhere)])),
            );
        }
        let reader = Reader::new(
            means.mirrors.clone(),
            means.renderer.clone(),
            Setting::fixed(repositories),
        );
        let reader = checkouts
            .iter()
            .fold(reader, |reader, it| it.stand_in(reader));
        self.findings.extend(findings);
        Round {
            configuration,
            reader,
            clusters,
            projects,
        }
    }

    /// Renders and admits the Applications that no round has yet, and names them.
    async fn deliver(
        &mut self,
        generated: BTreeMap<ObjectId, Entry>,
        platform: &Platform,
        round: &Round,
        means: &Means,
    ) -> Vec<ObjectId> {
        let entries = self
            .of_kind("Application")
            .cloned()
            .chain(generated.into_values());
        let entries = entries.filter(|entry| !self.apps.contains_key(&entry.manifest.object.id()));
        let apps = entries.map(|entry| App::new(entry, round, &means.namespace));
        let apps: Vec<_> = apps
            .filter(|app| {
                means.choice.includes(app) || app.footing.as_ref().is_some_and(|it| it.may_nest())
            })
            .collect();

        let mut capabilities = means.capabilities.clone();
        capabilities.api_versions.extend(
            platform
                .manifests()
                .flat_map(|manifest| served_by(&manifest.object)),
        );
        let capabilities = Arc::new(capabilities);
        let render = async |mut app: App| {
            (
                app.render(&round.reader, &capabilities, means.started.elapsed())
                    .await,
                app,
            )
        };
        let rendered: Vec<_> = stream::iter(apps)
            .map(render)
            .buffered(CONCURRENCY)
            .collect()
            .await;

        let declared = rendered
            .iter()
            .filter_map(|(manifests, _)| manifests.as_ref())
            .flatten();
        let all = declared
            .chain(self.entries.values().map(|entry| &entry.manifest))
            .map(|manifest| &manifest.object);
        let defined: HashMap<GroupKind, _> = all
            .filter(|object| object.id().is_crd())
            .map(kinds::defined_by)
            .collect();
        let mut new = Vec::new();
        let unknown = Platform::default();
        for (manifests, mut app) in rendered {
            if let Some((manifests, footing)) = manifests.zip(app.footing.as_ref()) {
                let there = means
                    .others
                    .get(&footing.cluster.name)
                    .or(footing.is_local().then_some(platform));
                app.admit(manifests, there.unwrap_or(&unknown), &defined);
            }
            new.push(app.id());
            self.apps.insert(app.id(), app);
        }
        new
    }

    /// Takes in what the new Applications deliver to the engine, and tells whether that calls for
    /// another round.
    fn adopt(&mut self, new: &[ObjectId], namespace: &str) -> bool {
        let mut has_grown = false;
        for app in new.iter().map(|id| &self.apps[id]) {
            let Some(declaration) = app.declaration.as_ref() else {
                continue;
            };
            let is_local = app
                .footing
                .as_ref()
                .is_some_and(|footing| footing.is_local());
            let telling = declaration
                .resources()
                .map(|item| &item.target)
                .filter(|target| {
                    target.id.is_crd()
                        || (is_local
                            && (target.id.group == GROUP || target.id.namespace == namespace))
                });
            for target in telling {
                let manifest = Manifest {
                    object: target.object(),
                    origin: target.origin.clone(),
                };
                if steers(&manifest.object, namespace) && !self.entries.contains_key(&target.id) {
                    let lineage = [app.entry.lineage.as_slice(), &[app.id()]].concat();
                    self.entries.insert(
                        target.id.clone(),
                        Entry {
                            manifest,
                            files: app.files.clone(),
                            lineage,
                        },
                    );
                    has_grown |= !target.id.is_crd();
                }
            }
        }
        has_grown
    }

    /// Those of the chosen Applications too.
    pub fn all_findings(&self) -> impl Iterator<Item = &Finding> {
        self.findings
            .iter()
            .chain(self.apps.values().flat_map(|app| &app.findings))
    }
}

/// Whether an object bears on what the engine does.
fn steers(object: &Object, namespace: &str) -> bool {
    match (object.group(), object.kind()) {
        (GROUP, kind) => kinds::known(GROUP, kind).is_some(),
        ("", "Secret") => object.namespace() == namespace && object.label(SECRET_TYPE).is_some(),
        ("", "ConfigMap") => object.namespace() == namespace,
        _ => object.id().is_crd(),
    }
}

/// What a CRD adds to a chart's `.Capabilities.APIVersions`.
fn served_by(object: &Object) -> Vec<String> {
    let versions = if object.id().is_crd() {
        object.list("/spec/versions")
    } else {
        &[]
    };
    let group = object.text("/spec/group");
    let kind = object.text("/spec/names/kind");
    let names = versions
        .iter()
        .filter_map(|version| version["name"].as_str());
    names
        .flat_map(|name| [format!("{group}/{name}"), format!("{group}/{name}/{kind}")])
        .collect()
}

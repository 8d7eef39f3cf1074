//! From an Application's sources to its manifests.
//!
//! ```text
//! sources ─parse─▶ Parsed ─resolve─▶ Resolved (exact revisions) ─render─▶ Rendered
//! ```
//!
//! Resolving is cheap, pulls no chart, and tells whether anything has changed. Nothing here needs a
//! cluster: only the credentials and the answers to `lookup` may come from one.

mod remotes;
mod repeats;
mod repositories;
mod resolved;
mod spec;

use std::{sync::Arc, time::Duration};

use tandem_manifest::{Digest, Manifest, Problem, code};
use tandem_source::{
    Tree,
    git::{Mirrors, Revision},
    render::{self, Caller, Capabilities, ChartInfo, ChartName, Renderer, Request},
};
use tenant_model::{
    application::status::SourceType, configuration::SetSettings, project::Project,
    repo_url::RepoUrl,
};
use tokio::sync::OnceCell;

use self::{
    remotes::ProjectRemotes,
    resolved::{Found, FoundChart},
    spec::{Content, Source},
};
pub use self::{
    repositories::Repositories,
    resolved::{Contents, ResolvedSources},
    spec::{ParsedSources, fields, parse},
};
use crate::watched_config::WatchedConfig;

/// Fetches and renders sources. Clones share their mirrors and caches.
#[derive(Clone)]
pub struct SourceReader {
    mirrors: Mirrors,
    renderer: Renderer,
    repositories: WatchedConfig<Repositories>,
    checkouts: Vec<Checkout>,
    /// Overrides what the configuration says for Applications.
    refuses_submodules: Option<bool>,
}

/// Local files that are read instead of a repository.
#[derive(Clone)]
struct Checkout {
    url: RepoUrl,
    /// The one revision that is replaced, or `None` for all.
    revision: Option<String>,
    tree: Arc<dyn Tree>,
}

impl Checkout {
    fn replaces(&self, url: &RepoUrl, revision: &Revision) -> bool {
        let name = if revision.name.is_empty() {
            "HEAD"
        } else {
            &revision.name
        };
        self.url.is_same_repo(url) && self.revision.as_ref().is_none_or(|only| only == name)
    }
}

/// What a source may know of its Application and destination.
pub struct App<'a> {
    /// The Application's name; `NAMESPACE_NAME` for one outside the engine's namespace.
    pub name: &'a str,
    /// The destination's namespace.
    pub namespace: &'a str,
    /// What the destination cluster serves.
    pub capabilities: &'a Arc<Capabilities>,
}

/// What the sources declare.
pub struct RenderedSources {
    /// The objects, each declared once.
    pub manifests: Vec<Manifest>,
    /// What rendered each source; `Reference` for one that only provides files to others.
    pub types: Vec<SourceType>,
    /// One for each object that was declared more than once.
    pub warnings: Vec<Problem>,
    /// What is known of all the sources' charts, if there are any.
    pub charts: Option<ChartInfo>,
}

impl SourceReader {
    /// A reader that uses the credentials in `repositories` as they are at each call.
    pub fn new(
        mirrors: Mirrors,
        renderer: Renderer,
        repositories: WatchedConfig<Repositories>,
    ) -> Self {
        Self {
            mirrors,
            renderer,
            repositories,
            checkouts: Vec::new(),
            refuses_submodules: None,
        }
    }

    /// Reads repositories as the configuration says for generators.
    #[must_use]
    pub fn for_generators(self, sets: &SetSettings) -> Self {
        Self {
            refuses_submodules: Some(sets.refuses_submodules),
            ..self
        }
    }

    /// Reads `tree` in place of every revision of a repository. Projects must still permit `url`,
    /// but require no signature.
    #[must_use]
    pub fn with_checkout(mut self, url: RepoUrl, tree: Arc<dyn Tree>) -> Self {
        self.checkouts.push(Checkout {
            url,
            revision: None,
            tree,
        });
        self
    }

    /// As [`Self::with_checkout`], for the sources that name `revision` only.
    #[must_use]
    pub fn with_checkout_of(mut self, url: RepoUrl, revision: String, tree: Arc<dyn Tree>) -> Self {
        self.checkouts.insert(
            0,
            Checkout {
                url,
                revision: Some(revision),
                tree,
            },
        );
        self
    }

    /// One revision of a Git repository, under a project's rules and with its credentials. With no
    /// project, only the credentials that are scoped to none are used.
    pub async fn snapshot(
        &self,
        url: &str,
        revision: &str,
        project: Option<&Project>,
        max_age: Duration,
    ) -> Result<Contents, Problem> {
        ProjectRemotes::new(self, project, max_age)
            .snapshot(&RepoUrl::parse(url)?, &revision.into(), None)
            .await
    }

    /// Finds the revisions that the sources pointed to at most `max_age` ago. `pins` is empty, or
    /// has a revision to use in place of each source's own; an empty one pins nothing.
    pub async fn resolve(
        &self,
        ParsedSources(sources): &ParsedSources,
        project: &Project,
        pins: &[String],
        max_age: Duration,
    ) -> Result<ResolvedSources, Vec<Problem>> {
        if !pins.is_empty() && pins.len() != sources.len() {
            let message = format!(
                "{} revisions are given for {} sources; give one for each",
                pins.len(),
                sources.len()
            );
            return Err(vec![Problem::new(code::INVALID_SOURCE, message)]);
        }
        let remotes = Arc::new(ProjectRemotes::new(self, Some(project), max_age));
        let caller = Caller {
            max_age,
            ..Caller::new(project.name(), remotes.clone())
        };
        let pin = |index: usize| {
            pins.get(index)
                .map(|pin| pin.trim())
                .filter(|pin| !pin.is_empty())
        };
        let mut found: Vec<(Source, Found)> = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            // Sources that follow one branch get one commit, even if a push lands between them.
            let same_ref = (0..index)
                .find(|&other| pin(other) == pin(index) && sources[other].follows_same_ref(source));
            let resolved = match (&source.content, same_ref) {
                (_, Some(same_ref)) => Ok(found[same_ref].1.clone()),
                (Content::Chart(name), None) => {
                    Box::pin(self.find_chart(source, name, pin(index), &caller)).await
                }
                (_, None) => remotes
                    .snapshot(&source.url, &source.revision, pin(index))
                    .await
                    .map(Found::Commit),
            };
            let resolved = resolved.map_err(|problem| vec![source.label_problem(problem)])?;
            found.push((source.clone(), resolved));
        }
        Ok(ResolvedSources {
            sources: found,
            caller,
        })
    }

    async fn find_chart(
        &self,
        source: &Source,
        name: &str,
        pin: Option<&str>,
        caller: &Caller,
    ) -> Result<Found, Problem> {
        let range = pin.unwrap_or(&source.revision.name);
        let release = self
            .renderer
            .find_chart(source.chart(name, range), caller)
            .await?;
        Ok(Found::Chart(Arc::new(FoundChart {
            name: name.into(),
            range: range.into(),
            release,
            tree: OnceCell::new(),
        })))
    }

    async fn files(
        &self,
        source: &Source,
        found: &Found,
        caller: &Caller,
    ) -> Result<Arc<dyn Tree>, Problem> {
        match found {
            Found::Commit(contents) => Ok(contents.tree.clone()),
            Found::Chart(chart) => {
                let pull = || {
                    self.renderer.pull_chart(
                        source.chart(&chart.name, &chart.range),
                        &chart.release,
                        caller,
                    )
                };
                chart.tree.get_or_try_init(pull).await.cloned()
            }
        }
    }

    /// The objects of all the sources, or the problems of all. One source that fails leaves nothing
    /// to sync.
    pub async fn render(
        &self,
        resolved: &ResolvedSources,
        app: &App<'_>,
    ) -> Result<RenderedSources, Vec<Problem>> {
        let refs = resolved.trees_by_ref();
        let mut manifests = Vec::new();
        let mut types = Vec::new();
        let mut problems = Vec::new();
        let mut charts = Vec::new();
        for (source, found) in &resolved.sources {
            let path = match &source.content {
                Content::Folder(path) => path.clone(),
                Content::Chart(_) => String::new(),
                Content::Files => {
                    types.push(SourceType::Reference);
                    continue;
                }
            };
            let tree = match Box::pin(self.files(source, found, &resolved.caller)).await {
                Ok(tree) => tree,
                Err(problem) => {
                    problems.push(source.label_problem(problem));
                    continue;
                }
            };
            let request = Request {
                tree,
                path,
                options: source.options.clone(),
                refs: refs.clone(),
                app: render::App {
                    name: app.name.into(),
                    namespace: app.namespace.into(),
                    project: resolved.caller.scope.clone(),
                    revision: found.revision().into(),
                    repo_url: source.url.to_string(),
                    target_revision: source.revision.name.clone(),
                },
                capabilities: app.capabilities.clone(),
            };
            match self.renderer.application(request, &resolved.caller).await {
                Ok(rendered) => {
                    manifests.extend(rendered.manifests);
                    charts.extend(rendered.charts);
                    types.push(rendered.source_type.into());
                }
                Err(more) => problems.extend(
                    more.into_iter()
                        .map(|problem| source.label_problem(problem)),
                ),
            }
        }
        if !problems.is_empty() {
            return Err(problems);
        }
        let (manifests, warnings) = repeats::keep_last(manifests, app.namespace);
        Ok(RenderedSources {
            manifests,
            types,
            warnings,
            charts: charts.into_iter().reduce(merge_chart_info),
        })
    }
}

fn merge_chart_info(a: ChartInfo, b: ChartInfo) -> ChartInfo {
    ChartInfo {
        inputs: Digest::of(&(a.inputs, b.inputs)),
        use_lookup: a.use_lookup || b.use_lookup,
        use_api_versions: a.use_api_versions || b.use_api_versions,
        may_generate: a.may_generate || b.may_generate,
    }
}

impl Source {
    fn chart<'a>(&'a self, name: &'a str, version: &'a str) -> ChartName<'a> {
        let pass_credentials = self
            .options
            .helm
            .as_ref()
            .is_some_and(|helm| helm.pass_credentials);
        ChartName {
            repository: self.url.fetch_url(),
            name,
            version,
            pass_credentials,
        }
    }

    fn follows_same_ref(&self, other: &Self) -> bool {
        let is_git = |source: &Self| !matches!(source.content, Content::Chart(_));
        is_git(self)
            && is_git(other)
            && self.url.is_same_repo(&other.url)
            && self.revision == other.revision
    }

    /// Adds the source's label to a problem, if the Application has several sources.
    fn label_problem(&self, mut problem: Problem) -> Problem {
        if let Some(label) = &self.label {
            problem.message = format!("{} (in {label})", problem.message);
        }
        problem
    }
}

//! One RootSync's source as a review has read it, and what it expands to on each cluster.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use tandem_configsync::{
    controller::{
        ENGINE,
        source::{Source, generated::Rendering, remotes::AnyRemote},
    },
    desired::{Declared, Desired, Draft},
    platform, rootsync,
};
use tandem_manifest::{
    Digest, GroupKind, Manifest, Object, Problem, code,
    kinds::{self, Scope},
};
use tandem_review::{Finding, Pinpointer};
use tandem_source::{
    Tree,
    git::{self, Mirrors, Remote, Snapshot},
    render::{self, Caller, ChartInfo, Folder, Layout, Renderer},
};
use tandem_sync::Applier;

use super::{
    hooks,
    nested::{Following, Sources},
    private_files::{self, WithoutPrivate},
};

/// The arguments that name a platform repository.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Location {
    /// The folder that the RootSync names, or one file
    path: PathBuf,
    /// The RootSync's name, which its ownership annotations and claims carry [default: root-sync]
    #[arg(long, value_name = "NAME")]
    pub(super) name: Option<String>,
    /// A file or folder with the CRDs of kinds that the repository uses but does not define; may be
    /// repeated
    #[arg(long, value_name = "PATH")]
    crds: Vec<PathBuf>,
    #[command(flatten)]
    pub(super) following: Following,
}

/// What all the sources of one command share.
pub struct Environment {
    pub renderer: Renderer,
    pub mirrors: Mirrors,
    /// The root engine's.
    pub namespace: String,
    /// Those of `--crds`.
    pub crds: Arc<[Manifest]>,
    /// The files that hold the reviewer's credentials.
    pub private_files: Vec<PathBuf>,
}

/// One revision of one source.
pub struct Repository {
    /// The RootSync's name.
    pub sync: String,
    /// As written, or why they cannot be read.
    pub manifests: Result<Vec<Manifest>, Vec<Problem>>,
    /// Where it was fetched from, unless it is under review.
    pub address: Option<String>,
    /// The revision of the checkout, if it is under review and is not the files on disk.
    pub revision: Option<String>,
    /// Whether it is a chart whose values were read from a live cluster.
    pub has_live_values: bool,
    pub source: Source,
    pub engine_namespace: String,
    charts: Option<ChartInfo>,
}

impl Location {
    pub async fn environment(&self) -> anyhow::Result<Environment> {
        let cache = tandem_service::run::cache_dir(ENGINE, None)?;
        let mut environment = Environment {
            renderer: Renderer::new(render::Settings::default()),
            mirrors: Mirrors::new(git::Settings::new(cache.join("git"))),
            namespace: self.following.namespace.clone(),
            crds: Arc::default(),
            private_files: [
                private_files::from_environment(),
                self.following.credentials.clone(),
            ]
            .concat(),
        };
        let mut crds = Vec::new();
        for path in &self.crds {
            crds.extend(environment.read_crds(path).await?);
        }
        environment.crds = crds.into();
        Ok(environment)
    }

    /// The reader of nested RootSyncs' sources.
    pub fn sources<'a>(&'a self, environment: &'a Environment) -> anyhow::Result<Sources<'a>> {
        Sources::new(environment, &self.following, &self.path)
    }

    /// The files as they are in a revision of their checkout, or else on disk. A folder that the
    /// revision lacks holds nothing.
    pub async fn read(
        &self,
        environment: &Environment,
        revision: Option<&str>,
    ) -> anyhow::Result<Repository> {
        let (tree, path): (Arc<dyn Tree>, _) = match revision {
            Some(revision) => {
                let (snapshot, path) = Snapshot::of_checkout(&self.path, revision)?;
                (Arc::new(snapshot), path)
            }
            None => {
                let (folder, path) =
                    WithoutPrivate::around(&self.path, &environment.private_files)?;
                (Arc::new(folder), path)
            }
        };
        let sync = self.name.as_deref().unwrap_or(rootsync::DEFAULT_NAME);
        let mut repository = environment.render(sync, false, tree, &path).await;
        repository.revision = revision.map(Into::into);
        if revision.is_some() && repository.is_absent() {
            repository.manifests = Ok(Vec::new());
        }
        let mut problems = repository.manifests.as_ref().err().into_iter().flatten();
        match problems.find(|problem| tandem_review::is_obstacle(problem)) {
            Some(problem) => Err(problem.clone().into()),
            None => Ok(repository),
        }
    }
}

impl Environment {
    /// Renders a folder as the RootSync `sync` would. What it names elsewhere is fetched with no
    /// login. `is_confined` tells whether the RootSync has `roleRefs`.
    pub async fn render(
        &self,
        sync: &str,
        is_confined: bool,
        tree: Arc<dyn Tree>,
        path: &str,
    ) -> Repository {
        let remotes = AnyRemote {
            mirrors: self.mirrors.clone(),
            platform: Remote::new(""),
        };
        let source = Source {
            renderer: self.renderer.clone(),
            tree,
            path: path.into(),
            chart: None,
            caller: Caller {
                is_confined,
                ..Caller::new(sync, Arc::new(remotes))
            },
        };
        Repository::render(sync, source, &self.namespace).await
    }

    async fn read_crds(&self, path: &Path) -> anyhow::Result<Vec<Manifest>> {
        let (folder, inner) = Folder::around(path)?;
        let repository = self
            .render(rootsync::DEFAULT_NAME, false, Arc::new(folder), &inner)
            .await;
        let mut manifests = match repository.manifests {
            Ok(manifests) => manifests,
            Err(problems) => {
                let lines: Vec<_> = problems.iter().map(Problem::to_string).collect();
                anyhow::bail!("cannot read --crds:\n{}", lines.join("\n"));
            }
        };
        manifests.retain(|manifest| manifest.object.id().is_crd());
        anyhow::ensure!(
            !manifests.is_empty(),
            "{} holds no CustomResourceDefinition",
            path.display()
        );
        Ok(manifests)
    }
}

impl Repository {
    /// Renders the source of the RootSync `sync`.
    pub async fn render(sync: &str, source: Source, engine_namespace: &str) -> Self {
        let rendered = source.render().await;
        Self {
            sync: sync.into(),
            charts: rendered.as_ref().ok().and_then(|rendered| rendered.charts),
            manifests: rendered.map(|rendered| rendered.manifests),
            address: None,
            revision: None,
            has_live_values: false,
            engine_namespace: engine_namespace.into(),
            source,
        }
    }

    pub fn tree(&self) -> Arc<dyn Tree> {
        self.source.tree.clone()
    }

    /// Its folder in [`Repository::tree`].
    pub fn path(&self) -> &str {
        &self.source.path
    }

    /// The manifests as written. Empty if any cannot be read.
    pub fn written(&self) -> &[Manifest] {
        self.manifests.as_deref().unwrap_or_default()
    }

    /// Whether its files are in the checkout, where the change can edit them.
    pub fn is_under_review(&self) -> bool {
        self.address.is_none()
    }

    /// Whether its folder does not exist.
    pub fn is_absent(&self) -> bool {
        let is_about_folder = |problem: &Problem| {
            let origin = problem.origin.as_ref();
            problem.code == code::PATH_NOT_FOUND && origin.is_none_or(|it| *it.file == *self.path())
        };
        let manifests = self.manifests.as_ref();
        manifests.is_err_and(|problems| problems.iter().all(is_about_folder))
    }

    /// The RootSync that syncs it, if it declares that or has a template for it.
    pub fn own_rootsync(&self) -> Option<&Object> {
        let mut objects = self.written().iter().map(|manifest| &manifest.object);
        objects.find(|object| rootsync::is_rootsync(object) && object.name() == self.sync)
    }

    /// The digest of its charts' files and values, if they may generate values.
    pub fn generator_inputs(&self) -> Option<Digest> {
        self.charts
            .filter(|charts| charts.may_generate)
            .map(|charts| charts.inputs)
    }

    pub fn declared(&self, cluster: Option<&str>) -> Result<Declared, Vec<Problem>> {
        Draft::new(&self.sync, self.manifests.clone()).expand(&self.sync, cluster)
    }

    /// Its objects for one cluster, with the generated values that the live cluster has.
    pub async fn declared_in(
        &self,
        applier: &Applier,
        cluster_name: Option<&str>,
    ) -> Result<Declared, Vec<Problem>> {
        let mut declared = self.declared(cluster_name)?;
        let rendering = Rendering {
            source: &self.source,
            applier,
            cluster_name,
        };
        rendering
            .keep_generated(&mut declared, self.charts, None)
            .await?;
        Ok(declared)
    }

    /// Says that nothing was looked up, if a chart uses `lookup`.
    pub fn lookup_note(&self) -> Option<String> {
        let note =
            "a chart uses lookup, and nothing was looked up; in a RootSync it finds nothing either";
        self.charts?.use_lookup.then(|| note.into())
    }

    /// The manifests after expansion. If that fails, they are those that it would have left
    /// unchanged, and the projects, so that one run of `vet` shows all there is to fix.
    pub fn expanded(&self, cluster: Option<&str>) -> Vec<Manifest> {
        let mut manifests = self.written().to_vec();
        // A chart's tests never run.
        manifests.retain(|it| hooks::events(&it.object).is_none_or(|events| !events.is_empty()));
        if let Ok(expansion) = platform::expand(manifests.clone(), cluster) {
            return expansion.manifests;
        }
        manifests.retain(|Manifest { object, .. }| {
            !platform::needs_expansion(object) || object.kind() == "AppProject"
        });
        manifests
    }

    /// The objects as they are applied. `defined` are the kinds of all the known CRDs.
    pub fn resolve(
        &self,
        declared: &Declared,
        expanded: &[Manifest],
        defined: &BTreeMap<GroupKind, Scope>,
    ) -> Result<Desired, Vec<Problem>> {
        let mut scopes = guessed_scopes(expanded);
        scopes.extend(defined.clone());
        scopes.extend(declared.known_scopes());
        self.resolve_with(declared, &scopes)
    }

    /// The same, given the scope of each kind.
    pub fn resolve_with(
        &self,
        declared: &Declared,
        scopes: &BTreeMap<GroupKind, Scope>,
    ) -> Result<Desired, Vec<Problem>> {
        if self.source.caller.is_confined {
            declared.resolve_confined(scopes, &self.engine_namespace)
        } else {
            declared.resolve(scopes)
        }
    }

    pub fn is_one_file(&self) -> bool {
        matches!(self.source.tree.entries(self.path()), Ok(None))
    }

    /// The files that look like manifests and are not read. `synced` are the folders that other
    /// RootSyncs read.
    pub fn overlooked(&self, synced: &[String]) -> Vec<Problem> {
        match render::root_layout(self.tree(), self.path()) {
            Ok(Layout::Plain(_)) => tandem_review::overlooked(&*self.tree(), self.path(), true),
            Ok(Layout::Kustomize) => tandem_review::unlisted(self.tree(), self.path(), synced),
            Err(_) => Vec::new(),
        }
    }

    /// Puts each finding at the line of its field.
    pub fn locate(&self, mut findings: Vec<Finding>) -> Vec<Finding> {
        let read = |file: &str| self.source.tree.read(file).ok();
        let mut pinpointer = Pinpointer::new(read).with_overlay(self.path());
        for finding in &mut findings {
            pinpointer.refine(&mut finding.problem);
            finding.repository.clone_from(&self.address);
        }
        findings
    }
}

/// The controller would use API discovery. Here a kind with no CRD is namespaced if any of its
/// objects says so.
fn guessed_scopes(expanded: &[Manifest]) -> BTreeMap<GroupKind, Scope> {
    let mut scopes = BTreeMap::new();
    for Manifest { object, .. } in expanded {
        let scope = scopes
            .entry(object.id().group_kind())
            .or_insert_with(|| Scope {
                plural: kinds::plural(object.kind()),
                namespaced: false,
            });
        if !object.namespace().is_empty() {
            scope.namespaced = true;
        }
    }
    scopes
}

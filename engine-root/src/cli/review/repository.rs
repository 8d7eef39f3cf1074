//! A platform repository on this machine, and what it expands to on each cluster.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use tandem_configsync::{
    controller::{
        ENGINE, deletion,
        source::{Source, generated::Rendering, remotes::AnyRemote},
    },
    desired::{Declared, Desired, Draft},
    platform, rootsync,
};
use tandem_manifest::{
    GroupKind, Manifest, Problem, code,
    kinds::{self, Scope},
};
use tandem_review::{Finding, Findings, Pinpointer, Place};
use tandem_source::{
    Tree,
    git::{self, Mirrors, Remote, Snapshot},
    render::{self, Caller, ChartInfo, Folder, Layout, Renderer},
};
use tandem_sync::Applier;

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
}

/// One revision of it.
pub struct Repository {
    /// The RootSync's name.
    pub sync: String,
    /// As written, or why they cannot be read.
    pub manifests: Result<Vec<Manifest>, Vec<Problem>>,
    /// Those of `--crds`.
    pub crds: Vec<Manifest>,
    source: Source,
    charts: Option<ChartInfo>,
}

/// What one cluster gets.
pub struct ClusterObjects {
    /// The manifests after expansion, without ownership markers or claims.
    pub expanded: Vec<Manifest>,
    /// The objects as they are applied.
    pub desired: Desired,
}

impl Location {
    /// The files as they are on disk.
    pub async fn read(&self) -> anyhow::Result<Repository> {
        let (folder, path) = Folder::around(&self.path)?;
        self.render(Arc::new(folder), &path).await
    }

    /// The files as they are in a revision of their checkout. A folder that the revision lacks
    /// holds nothing.
    pub async fn read_at(&self, revision: &str) -> anyhow::Result<Repository> {
        let (snapshot, path) = Snapshot::of_checkout(&self.path, revision)?;
        let mut repository = self.render(Arc::new(snapshot), &path).await?;
        let is_absent = |problem: &Problem| {
            problem.code == code::PATH_NOT_FOUND
                && problem
                    .origin
                    .as_ref()
                    .is_none_or(|origin| *origin.file == path)
        };
        if repository
            .manifests
            .as_ref()
            .is_err_and(|problems| problems.iter().all(is_absent))
        {
            repository.manifests = Ok(Vec::new());
        }
        Ok(repository)
    }

    async fn render(&self, tree: Arc<dyn Tree>, path: &str) -> anyhow::Result<Repository> {
        let sync = self.name.as_deref().unwrap_or(rootsync::DEFAULT_NAME);
        let cache = tandem_service::run::cache_dir(ENGINE, None)?;
        let remotes = AnyRemote {
            mirrors: Mirrors::new(git::Settings::new(cache.join("git"))),
            platform: Remote::new(""),
        };
        let renderer = Renderer::new(render::Settings::default());
        let caller = Caller::new(sync, Arc::new(remotes));
        let mut crds = Vec::new();
        for path in &self.crds {
            crds.extend(read_crds(&renderer, path, &caller).await?);
        }
        let rendered = renderer.root_source(tree.clone(), path, &caller).await;
        let charts = rendered.as_ref().ok().and_then(|rendered| rendered.charts);
        let manifests = rendered.map(|rendered| rendered.manifests);
        if let Err(problems) = &manifests
            && let Some(problem) = problems
                .iter()
                .find(|problem| tandem_review::is_obstacle(problem))
        {
            return Err(problem.clone().into());
        }
        let source = Source {
            renderer,
            tree,
            path: path.into(),
            chart: None,
            caller,
        };
        Ok(Repository {
            sync: sync.into(),
            manifests,
            crds,
            source,
            charts,
        })
    }
}

async fn read_crds(
    renderer: &Renderer,
    path: &Path,
    caller: &Caller,
) -> anyhow::Result<Vec<Manifest>> {
    let (folder, inner) = Folder::around(path)?;
    let mut manifests = match renderer.root(Arc::new(folder), &inner, caller).await {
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

impl Repository {
    /// The clusters that it tells apart; see [`platform::cluster_names`].
    pub fn clusters(&self) -> Vec<Option<String>> {
        platform::cluster_names(self.manifests.as_deref().unwrap_or_default())
    }

    pub fn declared(&self, cluster: Option<&str>) -> Result<Declared, Vec<Problem>> {
        Draft::new(&self.sync, self.manifests.clone()).expand(&self.sync, cluster)
    }

    /// As [`Repository::declared`], with the generated values that a live cluster has.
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
        if self.charts?.use_lookup {
            Some(note.into())
        } else {
            None
        }
    }

    pub fn for_cluster(&self, cluster: Option<&str>) -> Result<ClusterObjects, Vec<Problem>> {
        let declared = self.declared(cluster)?;
        let expanded = platform::expand(self.manifests.clone()?, cluster)?.manifests;
        let mut scopes = self.guessed_scopes(&expanded);
        scopes.extend(declared.known_scopes());
        Ok(ClusterObjects {
            desired: declared.resolve(&scopes)?,
            expanded,
        })
    }

    /// The controller would use API discovery. Here a kind with no CRD is namespaced if any of its
    /// objects says so.
    fn guessed_scopes(&self, expanded: &[Manifest]) -> BTreeMap<GroupKind, Scope> {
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
        scopes.extend(self.crds.iter().map(|crd| kinds::defined_by(&crd.object)));
        scopes
    }

    pub fn is_one_file(&self) -> bool {
        matches!(self.source.tree.entries(&self.source.path), Ok(None))
    }

    /// The files that look like manifests and are not read. A kustomization has none, since it
    /// names its files, whatever they are called.
    pub fn overlooked(&self) -> Vec<Problem> {
        match render::root_layout(self.source.tree.clone(), &self.source.path) {
            Ok(Layout::Plain(_)) => {
                tandem_review::overlooked(&*self.source.tree, &self.source.path, true)
            }
            _ => Vec::new(),
        }
    }

    /// The findings, each at the line of its field.
    pub fn pinpoint(&self, mut findings: Vec<Finding>) -> Findings {
        let mut pinpointer = Pinpointer::new(|file| self.source.tree.read(file).ok());
        for finding in &mut findings {
            pinpointer.refine(&mut finding.problem);
        }
        let mut sorted = Findings::default();
        sorted.extend(findings);
        sorted
    }
}

impl ClusterObjects {
    /// The expanded manifests, and then the claims.
    pub fn with_claims(self) -> Vec<Manifest> {
        let mut manifests = self.expanded;
        for target in &self.desired.targets {
            if deletion::is_claim(Some(target)) {
                manifests.push(Manifest {
                    object: target.object(),
                    origin: target.origin.clone(),
                });
            }
        }
        manifests
    }
}

/// Each cluster with its name in a report. A repository that tells no clusters apart needs none.
pub fn places(clusters: &[Option<String>]) -> impl Iterator<Item = (Option<&str>, Place)> {
    let unnamed = if clusters.len() > 1 {
        "other clusters"
    } else {
        ""
    };
    clusters.iter().map(move |name| {
        (
            name.as_deref(),
            Place::cluster(name.as_deref().unwrap_or(unnamed)),
        )
    })
}

//! Follows the RootSyncs that a RootSync declares, down to their objects.
//!
//! ```text
//! Repository ─expand─▶ RootSyncs ─checkout, or credentials and fetch─▶ Repository ─▶ … ─▶ SyncTree
//! ```

mod checkout;
mod credentials;
mod source;
mod tree;

use std::{collections::BTreeSet, mem, path::PathBuf, sync::Arc};

use futures::{StreamExt, stream};
use tandem_configsync::{
    desired::directives,
    rootsync::{self, git::GitSpec},
};
use tandem_manifest::{Manifest, Object, ObjectId};
use tandem_sync::Cluster;

use self::{
    checkout::{Checkout, Files},
    source::Values,
    tree::Declaration,
};
pub use self::{
    source::{Sources, check_spec, is_sync},
    tree::{Content, Node, SyncTree, Unread, is_rootsync_id},
};
use super::repository::Repository;

/// RootSyncs nest two or three deep, but a chart can declare new ones without end.
const MAX_DEPTH: usize = 8;
const MAX_SYNCS: usize = 500;
/// How many sources are read at a time.
const CONCURRENCY: usize = 8;

/// The flags that say which nested RootSyncs are followed, and how.
#[derive(clap::Args)]
#[command(about = None, long_about = None)]
pub struct Following {
    /// Which nested RootSyncs to follow
    #[arg(long, value_name = "WHICH", default_value = "all")]
    follow: Follow,
    /// Do not follow the nested RootSyncs of these names
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    skip: Vec<String>,
    /// A file of Secrets for nested RootSyncs' sources, each with the key url; may be repeated
    #[arg(long, value_name = "FILE")]
    pub credentials: Vec<PathBuf>,
    /// An address of the repository under review, if it is not one of the checkout's remotes; may
    /// be repeated
    #[arg(long, value_name = "URL")]
    repo: Vec<String>,
    /// The root engine's namespace
    #[arg(long, short, value_name = "NAME", default_value = rootsync::NAMESPACE)]
    pub namespace: String,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Follow {
    /// Every one
    All,
    /// Those that read the checkout under review
    Checkout,
    /// None
    None,
}

/// The cluster that a tree is made for.
#[derive(Clone, Copy, Default)]
pub struct Destination<'a> {
    /// Its name, as cluster selectors see it.
    pub name: Option<&'a str>,
    /// The cluster itself, for the ConfigMaps that no repository declares.
    pub live: Option<&'a Cluster>,
    /// Its top RootSync.
    pub live_sync: Option<&'a Object>,
}

impl<'a> Destination<'a> {
    /// A cluster that is not contacted.
    pub fn named(name: Option<&'a str>) -> Self {
        Self {
            name,
            ..Self::default()
        }
    }
}

/// Follows the RootSyncs that `top` declares.
pub async fn follow(
    sources: &Sources<'_>,
    top: Arc<Repository>,
    destination: Destination<'_>,
) -> SyncTree {
    let own = destination.live_sync.or(top.own_rootsync());
    let own = own.and_then(|sync| GitSpec::of(sync).ok());
    let mut walk = Walk {
        sources,
        checkout: Checkout::new(sources.checkout_urls().to_vec(), own.as_ref()),
        destination,
        tree: SyncTree {
            nodes: Vec::new(),
            top_repository: top.clone(),
            given_crds: sources.environment.crds.clone(),
        },
        names: BTreeSet::from([top.sync.clone()]),
        pending: Vec::new(),
    };
    walk.add(top.sync.clone(), None, Ok(top));
    while !walk.pending.is_empty() {
        walk.read_pending().await;
    }
    walk.finish()
}

struct Walk<'a> {
    sources: &'a Sources<'a>,
    checkout: Checkout,
    destination: Destination<'a>,
    /// Until the walk is finished, no node has its `desired`.
    tree: SyncTree,
    /// A cluster has one RootSync of each name, so each is followed once.
    names: BTreeSet<String>,
    pending: Vec<Declaration>,
}

impl Walk<'_> {
    /// Adds a RootSync, and queues those that it declares.
    fn add(
        &mut self,
        name: String,
        declaration: Option<Declaration>,
        repository: Result<Arc<Repository>, Unread>,
    ) {
        let content = repository.map(|repository| Content {
            expanded: repository.expanded(self.destination.name),
            desired: Err(Vec::new()),
            repository,
        });
        let node = Node {
            name,
            declaration,
            content,
        };
        if self.is_top_under_another_name(&node) {
            return;
        }
        for manifest in node.expanded() {
            let object = &manifest.object;
            if rootsync::is_rootsync(object)
                && !directives::is_unmanaged(object)
                && self.names.insert(object.name().into())
            {
                self.pending.push(Declaration {
                    parent: self.tree.nodes.len(),
                    manifest: manifest.clone(),
                });
            }
        }
        self.tree.nodes.push(node);
    }

    /// Without `--name`, the RootSync of the folder under review may have another name than is
    /// assumed, and its address may not be one of the checkout's. It is the one that names that
    /// folder, and finds itself and mostly the same objects there.
    fn is_top_under_another_name(&self, node: &Node) -> bool {
        let Some(Declaration {
            parent: 0,
            manifest,
        }) = &node.declaration
        else {
            return false;
        };
        let top_folder = self.tree.top_repository.path();
        let ids =
            |node: &Node| BTreeSet::from_iter(node.expanded().iter().map(|it| it.object.id()));
        let own = ids(node);
        GitSpec::of(&manifest.object).is_ok_and(|git| checkout::folder(&git) == top_folder)
            && own.contains(&manifest.object.id())
            && own.intersection(&ids(self.tree.top())).count() * 2 > own.len()
    }

    /// Reads the queued RootSyncs. One whose values no RootSync declares yet waits for the others.
    async fn read_pending(&mut self) {
        let has_values = |declaration: &Declaration| {
            let ids = value_config_maps(&declaration.manifest.object);
            ids.iter().all(|id| self.declared(id).is_some())
        };
        let (mut ready, mut waiting): (Vec<_>, Vec<_>) =
            self.pending.iter().cloned().partition(has_values);
        if ready.is_empty() {
            ready = mem::take(&mut waiting);
        }
        self.pending = waiting;
        let reads = ready
            .iter()
            .enumerate()
            .map(|(index, declaration)| self.read(declaration, self.tree.nodes.len() + index));
        let results: Vec<_> = stream::iter(reads).buffered(CONCURRENCY).collect().await;
        for (declaration, repository) in ready.into_iter().zip(results) {
            let name = declaration.manifest.object.name().into();
            self.add(name, Some(declaration), repository);
        }
    }

    /// An object that may go into a source's settings.
    fn declared(&self, id: &ObjectId) -> Option<&Object> {
        let contents = self.tree.nodes.iter().flat_map(|node| &node.content);
        contents
            .filter(|content| !content.repository.has_live_values)
            .flat_map(|content| &content.expanded)
            .map(|manifest| &manifest.object)
            .find(|object| object.name() == id.name && object.id() == *id)
    }

    /// `position` is how many RootSyncs come before this one.
    async fn read(
        &self,
        declaration: &Declaration,
        position: usize,
    ) -> Result<Arc<Repository>, Unread> {
        let sync = &declaration.manifest.object;
        let flags = self.sources.flags;
        let git = GitSpec::of(sync)
            .ok()
            .filter(|_| credentials::source_field(sync) == "git");
        let files = git
            .as_ref()
            .map_or(Files::Elsewhere, |git| self.checkout.files_of(git));
        let is_wanted = match flags.follow {
            Follow::All => true,
            Follow::Checkout => files == Files::UnderReview,
            Follow::None => false,
        };
        if !is_wanted || flags.skip.iter().any(|name| name == sync.name()) {
            return Err(Unread::Skipped);
        }
        let problems = check_spec(sync);
        if !problems.is_empty() {
            return Err(Unread::Invalid(problems));
        }
        self.check_place(declaration, position)
            .map_err(Unread::Unavailable)?;

        let folder = git.as_ref().map(checkout::folder).unwrap_or_default();
        let local = match files {
            Files::UnderReview => Some(
                self.sources
                    .in_checkout(sync, &self.tree.top_repository, &folder)
                    .await,
            ),
            Files::AtRevision(revision) => self.sources.at_revision(sync, &revision, &folder).await,
            Files::Elsewhere => None,
        };
        if let Some(result) = local {
            return result;
        }
        let mut values = Values::default();
        for id in value_config_maps(sync) {
            match self.declared(&id) {
                Some(declared) => values.config_maps.push(declared.clone()),
                None => {
                    values.config_maps.push(self.live_config_map(&id).await?);
                    values.are_live = true;
                }
            }
        }
        let find_secret =
            |name: &str| self.declared(&ObjectId::new("", "Secret", sync.namespace(), name));
        self.sources.fetch(sync, values, find_secret).await
    }

    /// Says why a RootSync is not followed where it is declared.
    fn check_place(&self, declaration: &Declaration, position: usize) -> Result<(), String> {
        let namespace = &self.sources.flags.namespace;
        let parent = &self.tree.nodes[declaration.parent];
        let depth = 1 + self.tree.ancestors(parent).count();
        if declaration.manifest.object.namespace() != namespace {
            Err(format!(
                "the root engine reads RootSyncs only in {namespace}; move it there, or pass \
                 --namespace"
            ))
        } else if parent
            .content
            .as_ref()
            .is_ok_and(|it| it.repository.has_live_values)
        {
            Err(format!(
                "its address could reveal the values that RootSync {} has from the cluster; \
                 declare their ConfigMaps in the repository",
                parent.name
            ))
        } else if depth > MAX_DEPTH || position >= MAX_SYNCS {
            Err(format!(
                "a review follows up to {MAX_SYNCS} RootSyncs, nested up to {MAX_DEPTH} deep; look \
                 for a source that keeps declaring new ones"
            ))
        } else {
            Ok(())
        }
    }

    async fn live_config_map(&self, id: &ObjectId) -> Result<Object, Unread> {
        let unavailable =
            |cause: &str| Unread::Unavailable(format!("its values are in {id}, {cause}"));
        let Some(cluster) = self.destination.live else {
            return Err(unavailable(
                "which the repository does not declare; declare it",
            ));
        };
        let kind = tandem_sync::Kind::namespaced("v1", "ConfigMap", "configmaps");
        match cluster.get(&kind, &id.namespace, &id.name).await {
            Ok(Some(live)) => Ok(live),
            Ok(None) => Err(unavailable("which does not exist; declare it")),
            Err(error) => Err(unavailable(&format!("which cannot be read: {error}"))),
        }
    }

    /// Resolves each RootSync's objects, now that every CRD is known.
    fn finish(mut self) -> SyncTree {
        let defined = self.tree.defined_kinds();
        for node in &mut self.tree.nodes {
            if let Ok(content) = &mut node.content {
                let repository = &content.repository;
                let declared = repository.declared(self.destination.name);
                let desired =
                    declared.and_then(|it| repository.resolve(&it, &content.expanded, &defined));
                content.desired = desired.map(Arc::new);
            }
        }
        self.tree
    }
}

/// The ConfigMaps that a chart's values are in.
pub fn value_config_maps(sync: &Object) -> Vec<ObjectId> {
    let references = sync.list("/spec/helm/valuesFileRefs").iter();
    references
        .filter_map(|reference| reference["name"].as_str())
        .map(|name| ObjectId::new("", "ConfigMap", sync.namespace(), name))
        .collect()
}

/// The folders of the checkout that the RootSyncs among some manifests name, for any cluster.
pub fn synced_folders<'a>(manifests: impl Iterator<Item = &'a Manifest>) -> Vec<String> {
    manifests
        .filter(|manifest| manifest.object.group() == rootsync::GROUP)
        .filter_map(|manifest| GitSpec::of(&manifest.object).ok())
        .map(|git| checkout::folder(&git))
        .collect()
}

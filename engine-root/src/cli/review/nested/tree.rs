//! A RootSync and those below it, each with what it gives one cluster. Everything here is pure.

use std::{collections::BTreeMap, iter, sync::Arc};

use tandem_configsync::{desired::Desired, rootsync};
use tandem_manifest::{
    GroupKind, Manifest, Object, ObjectId, Owner, Problem, code,
    kinds::{self, Scope},
};
use tandem_review::{Finding, Place, is_waived};
use tandem_sync::{Error, Target};

use super::credentials::source_field;
use crate::cli::review::repository::Repository;

/// The top RootSync comes first, and every other after the one that declares it.
pub struct SyncTree {
    pub nodes: Vec<Node>,
    /// The source of the top RootSync.
    pub top_repository: Arc<Repository>,
    /// Those of `--crds`.
    pub given_crds: Arc<[Manifest]>,
}

/// One RootSync.
pub struct Node {
    pub name: String,
    /// `None` for the top.
    pub declaration: Option<Declaration>,
    pub content: Result<Content, Unread>,
}

/// Where a nested RootSync is declared.
#[derive(Clone)]
pub struct Declaration {
    /// An index in [`SyncTree::nodes`].
    pub parent: usize,
    pub manifest: Manifest,
}

/// What a RootSync's source gives the cluster.
pub struct Content {
    pub repository: Arc<Repository>,
    /// The manifests after expansion, without ownership markers or claims. If expansion fails, they
    /// are those that it would have left unchanged.
    pub expanded: Vec<Manifest>,
    /// The objects as they are applied, or why the controller would refuse them.
    pub desired: Result<Arc<Desired>, Vec<Problem>>,
}

/// Why a nested RootSync's objects are not known.
#[derive(Clone)]
pub enum Unread {
    /// The command's flags leave it out.
    Skipped,
    /// This machine cannot read its source now, though the cluster may. The text gives the cause
    /// and the remedy.
    Unavailable(String),
    /// The controller would fail too. The problems have no location yet.
    Invalid(Vec<Problem>),
}

impl Node {
    pub fn desired(&self) -> Option<&Arc<Desired>> {
        self.content.as_ref().ok()?.desired.as_ref().ok()
    }

    /// Empty if its source was not read.
    pub fn expanded(&self) -> &[Manifest] {
        self.content
            .as_ref()
            .map_or(&[], |content| &content.expanded)
    }

    /// Its place in a report, given its cluster's.
    pub fn place(&self, cluster: &Place) -> Place {
        let mut place = cluster.clone();
        if self.declaration.is_some() {
            place.root_sync.clone_from(&self.name);
        }
        place
    }

    /// Whether the annotation on its RootSync silences a problem.
    pub fn waives(&self, problem: &Problem) -> bool {
        let declaration = self.declaration.as_ref();
        declaration.is_some_and(|it| is_waived(problem, &it.manifest.object))
    }

    /// Puts findings about its objects at the lines of their fields.
    pub fn locate(&self, findings: Vec<Finding>) -> Vec<Finding> {
        match &self.content {
            Ok(content) => content.repository.locate(findings),
            Err(_) => findings,
        }
    }
}

impl SyncTree {
    pub fn top(&self) -> &Node {
        &self.nodes[0]
    }

    pub fn find(&self, name: &str) -> Option<&Node> {
        self.nodes.iter().find(|node| node.name == name)
    }

    /// The RootSync that declares `node`, the one that declares that, and so on.
    pub fn ancestors<'a>(&'a self, node: &Node) -> impl Iterator<Item = &'a Node> + use<'a> {
        let parent = |node: &Node| Some(&self.nodes[node.declaration.as_ref()?.parent]);
        iter::successors(parent(node), move |node| parent(node))
    }

    /// Whether the controller would accept each source that was read.
    pub fn is_valid(&self) -> bool {
        let mut contents = self.nodes.iter().flat_map(|node| &node.content);
        contents.all(|content| content.desired.is_ok())
    }

    pub fn expanded(&self) -> impl Iterator<Item = &Manifest> {
        self.nodes.iter().flat_map(Node::expanded)
    }

    pub fn targets(&self) -> impl Iterator<Item = &Arc<Target>> {
        let desired = self.nodes.iter().filter_map(Node::desired);
        desired.flat_map(|desired| &desired.targets)
    }

    /// An object of any of the RootSyncs.
    pub fn target(&self, id: &ObjectId) -> Option<&Arc<Target>> {
        self.nodes.iter().find_map(|node| node.desired()?.find(id))
    }

    /// What the RootSyncs other than `name` declare.
    pub fn others(&self, name: &str) -> Vec<(String, Arc<Desired>)> {
        let others = self.nodes.iter().filter(|node| node.name != name);
        others
            .filter_map(|node| Some((node.name.clone(), node.desired()?.clone())))
            .collect()
    }

    /// Those of `--crds`, and then those of every RootSync.
    pub fn crds(&self) -> impl Iterator<Item = &Object> {
        let manifests = self.given_crds.iter().chain(self.expanded());
        manifests
            .map(|manifest| &manifest.object)
            .filter(|object| object.id().is_crd())
    }

    /// The kinds that [`SyncTree::crds`] define.
    pub fn defined_kinds(&self) -> BTreeMap<GroupKind, Scope> {
        self.crds().map(kinds::defined_by).collect()
    }

    /// A finding about a nested RootSync itself, in the file that declares it.
    pub fn about(
        &self,
        node: &Node,
        problem: Problem,
        to_finding: fn(Problem, &Place) -> Finding,
        cluster: &Place,
    ) -> Vec<Finding> {
        let Some(Declaration { parent, manifest }) = &node.declaration else {
            return vec![to_finding(problem, cluster)];
        };
        if node.waives(&problem) {
            return Vec::new();
        }
        let parent = &self.nodes[*parent];
        parent.locate(vec![to_finding(
            problem.in_manifest(manifest),
            &parent.place(cluster),
        )])
    }

    /// The finding about a RootSync whose source was not read. `consequence` follows "so".
    pub fn not_followed(
        &self,
        node: &Node,
        consequence: &str,
        cause: &str,
        to_finding: fn(Problem, &Place) -> Finding,
        cluster: &Place,
    ) -> Vec<Finding> {
        let sync = node.declaration.as_ref().map(|it| &it.manifest.object);
        let field = sync.map_or("git", source_field);
        let message = format!("spec.{field} was not read, so {consequence}: {cause}");
        self.about(
            node,
            Problem::new(code::NOT_FOLLOWED, message),
            to_finding,
            cluster,
        )
    }

    /// The errors for which the controller would sync nothing of a RootSync.
    pub fn errors(&self, node: &Node, cluster: &Place) -> Vec<Finding> {
        match &node.content {
            Ok(Content {
                desired: Err(problems),
                ..
            }) => {
                let place = node.place(cluster);
                let errors = problems.iter().map(|it| Finding::error(it.clone(), &place));
                node.locate(errors.collect())
            }
            Err(Unread::Invalid(problems)) => problems
                .iter()
                .flat_map(|problem| self.about(node, problem.clone(), Finding::error, cluster))
                .collect(),
            _ => Vec::new(),
        }
    }

    /// An error for each object that an earlier RootSync declares too, and a warning for each
    /// RootSync that declares one above it.
    pub fn conflicts(&self, cluster: &Place) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut owners = BTreeMap::new();
        for node in &self.nodes {
            let place = node.place(cluster);
            let mut found = Vec::new();
            for target in node.desired().iter().flat_map(|desired| &desired.targets) {
                let id = &target.id;
                let owner = *owners.entry(id).or_insert(&node.name);
                if *owner != node.name {
                    let error = Error::Owned(Owner::Root(owner.clone()));
                    found.push(Finding::error(target.problem(&error), &place));
                }
                let is_above = |ancestor: &Node| ancestor.name == id.name;
                if is_rootsync_id(id) && self.ancestors(node).any(is_above) {
                    let message = format!(
                        "RootSync {} declares it, and is below it, so each waits for the other to \
                         be healthy; declare it elsewhere",
                        node.name
                    );
                    let problem = target.locate(Problem::new(code::ROOTSYNC_CYCLE, message));
                    if !is_waived(&problem, &target.object()) {
                        found.push(Finding::warning(problem, &place));
                    }
                }
            }
            findings.extend(node.locate(found));
        }
        findings
    }

    /// Says which RootSyncs the flags have left out, and which charts use `lookup`.
    pub fn notes(&self) -> Vec<String> {
        let note = |node: &Node| match &node.content {
            Ok(content) => content.repository.lookup_note(),
            Err(Unread::Skipped) => Some(format!(
                "RootSync {} is skipped, so its objects are left out",
                node.name
            )),
            Err(_) => None,
        };
        self.nodes.iter().filter_map(note).collect()
    }
}

pub fn is_rootsync_id(id: &ObjectId) -> bool {
    id.kind_key() == (rootsync::GROUP, rootsync::KIND)
}

//! Reads an Application's resource tree, as the Application's own account.
//!
//! The status only says where to look. An object is included if the project permits it and its own
//! ownership markers name the Application, so a forged status, or a manifest that names another
//! owner's object, reveals nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::join_all;
use tandem_manifest::{Object, ObjectId, Owner, mask};
use tandem_sync::{Cluster, Kind, health};
use tenant_model::{
    application::{AppKey, status::Status},
    metadata::Metadata,
};
use tenant_state::scope::AppScope;

use super::{Node, Tree, with_ancestors};
use crate::api::{
    Result, Session,
    apps::{App, without_managed_fields},
};

/// With more objects of one kind in one namespace than this, one list is cheaper than reading each.
const MAX_SINGLE_READS: usize = 8;
/// How many dependants of each kind are shown, and how far down. A namespace can hold any number.
/// Each kind has its own limit, or old ReplicaSets would crowd out the Pods.
const MAX_DEPENDANTS: usize = 2000;
const MAX_DEPTH: usize = 10;

/// The kinds that controllers create for workloads, each after those that can own it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum DependantKind {
    AnalysisRun,
    Deployment,
    StatefulSet,
    ReplicaSet,
    Job,
    Pod,
}

impl DependantKind {
    const ALL: [Self; 6] = [
        Self::AnalysisRun,
        Self::Deployment,
        Self::StatefulSet,
        Self::ReplicaSet,
        Self::Job,
        Self::Pod,
    ];

    fn kind(self) -> Kind {
        match self {
            Self::AnalysisRun => {
                Kind::namespaced("argoproj.io/v1alpha1", "AnalysisRun", "analysisruns")
            }
            Self::Deployment => Kind::namespaced("apps/v1", "Deployment", "deployments"),
            Self::StatefulSet => Kind::namespaced("apps/v1", "StatefulSet", "statefulsets"),
            Self::ReplicaSet => Kind::namespaced("apps/v1", "ReplicaSet", "replicasets"),
            Self::Job => Kind::namespaced("batch/v1", "Job", "jobs"),
            Self::Pod => Kind::namespaced("v1", "Pod", "pods"),
        }
    }

    /// The first kind that Kubernetes or an operator may create for `owner`. It may create all the
    /// later ones too.
    fn first_for(owner: &Object) -> Option<Self> {
        let group = owner.group();
        let is_custom_resource = group.contains('.') && !group.ends_with(".k8s.io");
        if matches!(group, "apps" | "batch") {
            Some(Self::ReplicaSet)
        } else if !is_custom_resource {
            None
        } else if owner.kind() == "Rollout" {
            Some(Self::AnalysisRun)
        } else {
            Some(Self::Deployment)
        }
    }
}

/// Objects of one kind and version, in one namespace.
struct Batch {
    version: String,
    /// Sorted, and never empty.
    ids: Vec<ObjectId>,
}

/// The objects and hooks that a status names, without those that the project does not permit.
fn batches(status: &Status, scope: Option<&AppScope>) -> Vec<Batch> {
    let mut versions = BTreeMap::new();
    if let Some(state) = &status.operation_state {
        for result in &state.sync_result.resources {
            if result.hook_type.is_some() {
                versions.insert(&result.id, &result.version);
            }
        }
    }
    for resource in &status.resources {
        versions.insert(&resource.id, &resource.version);
    }
    let mut batches = BTreeMap::new();
    for (id, version) in versions {
        if scope.is_some_and(|scope| scope.admission().permits(id).is_err()) {
            continue;
        }
        let key = (id.group_kind(), &id.namespace, version);
        let batch = batches.entry(key).or_insert_with(|| Batch {
            version: version.clone(),
            ids: Vec::new(),
        });
        batch.ids.push(id.clone());
    }
    batches.into_values().collect()
}

/// Those of a batch's objects that exist.
async fn read_batch(
    cluster: &Cluster,
    batch: &Batch,
) -> std::result::Result<Vec<Object>, tandem_sync::Error> {
    let Batch { version, ids } = batch;
    let first = &ids[0];
    let namespace = &first.namespace;
    let api_version = if first.group.is_empty() {
        version.clone()
    } else {
        format!("{}/{version}", first.group)
    };
    let kind = cluster
        .kind_in_any_version(&api_version, &first.kind)
        .await?;
    let mut found = Vec::new();
    if ids.len() > MAX_SINGLE_READS && !namespace.is_empty() {
        let keep = |object: Object| {
            if ids.binary_search(&object.id()).is_ok() {
                found.push(object);
            }
        };
        cluster.list_each(&kind, namespace, &[], keep).await?;
    } else {
        for result in join_all(ids.iter().map(|id| cluster.get(&kind, namespace, &id.name))).await {
            if let Some(object) = result? {
                found.push(object);
            }
        }
    }
    Ok(found)
}

/// Each kind and namespace to list for the dependants of `nodes`, owners' kinds first.
fn dependant_lists(nodes: &[Node]) -> BTreeSet<(DependantKind, String)> {
    let mut lists = BTreeSet::new();
    for node in nodes {
        let namespace = node.object.namespace();
        let Some(first) = DependantKind::first_for(&node.object) else {
            continue;
        };
        for kind in DependantKind::ALL {
            if kind >= first && !namespace.is_empty() {
                lists.insert((kind, namespace.to_owned()));
            }
        }
    }
    lists
}

/// Whether the platform's settings exclude an object's kind.
fn is_excluded(scope: Option<&AppScope>, id: &ObjectId) -> bool {
    scope.is_some_and(|scope| {
        let exclusions = &scope.project.configuration().exclusions;
        exclusions.permit(&scope.server, id).is_err()
    })
}

impl Session {
    /// Reads an Application's objects and hooks, then what they own.
    pub async fn tree(&self, app: &App) -> Result<Tree> {
        let (cluster, scope) = self.destination(app).await?;
        let batches = batches(app.status(), scope.as_ref());
        let results = join_all(batches.iter().map(|batch| read_batch(&cluster, batch))).await;
        let owner = AppKey::of(app).owner(&self.namespace);
        let mut tree = Tree {
            nodes: Vec::new(),
            warnings: BTreeSet::new(),
            cluster,
        };
        for result in results {
            let objects = match result {
                Ok(objects) => objects,
                Err(error) => {
                    tree.warnings.insert(error.to_string());
                    continue;
                }
            };
            for object in objects {
                if Owner::of(&object).as_ref() == Some(&owner) {
                    tree.nodes.push(self.node(object, None));
                }
            }
        }
        self.add_dependants(&mut tree, scope.as_ref()).await;
        Ok(tree)
    }

    async fn add_dependants(&self, tree: &mut Tree, scope: Option<&AppScope>) {
        let Tree {
            nodes,
            warnings,
            cluster,
        } = tree;
        // An owner reference counts only within one namespace.
        let key = |object: &Object, uid: &str| (object.namespace().to_owned(), uid.to_owned());
        let mut indices = HashMap::new();
        for (index, node) in nodes.iter().enumerate() {
            indices.insert(key(&node.object, node.object.uid()), index);
        }
        let mut counts = BTreeMap::new();
        for (kind, namespace) in dependant_lists(nodes) {
            let count = counts.entry(kind).or_insert(0);
            let add_if_owned = |object: Object| {
                let parent = object
                    .owner_references()
                    .find_map(|owner| indices.get(&key(&object, owner.uid)).copied());
                let Some(parent) = parent else {
                    return;
                };
                let own_key = key(&object, object.uid());
                if is_excluded(scope, &object.id()) || indices.contains_key(&own_key) {
                    return;
                }
                let depth = with_ancestors(nodes, &nodes[parent]).count();
                if *count == MAX_DEPENDANTS || depth > MAX_DEPTH {
                    warnings.insert(format!(
                        "only {MAX_DEPENDANTS} dependants of a kind are shown, {MAX_DEPTH} levels \
                         deep"
                    ));
                    return;
                }
                *count += 1;
                indices.insert(own_key, nodes.len());
                nodes.push(self.node(object, Some(parent)));
            };
            let listed = cluster
                .list_each(&kind.kind(), &namespace, &[], add_if_owned)
                .await;
            if let Err(error) = listed
                && !error.is_not_found()
            {
                warnings.insert(error.to_string());
            }
        }
    }

    /// Assesses an object's health, and then masks its secret values.
    fn node(&self, mut object: Object, parent: Option<usize>) -> Node {
        let health = match self.principal() {
            Some(principal) => principal.api.checks.get().assess(&object),
            None => health::assess(&object),
        };
        mask::object(&mut object);
        Node {
            object: without_managed_fields(object),
            health,
            parent,
        }
    }
}

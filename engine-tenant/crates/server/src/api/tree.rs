//! An Application's live objects and all that they own, read as the Application's own account.
//!
//! The status only says where to look. An object counts if the project permits it and its own marks
//! name the Application, so a forged status, or a manifest that names another owner's object,
//! reveals nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use futures::future::join_all;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tandem_manifest::{Object, ObjectId, Owner, mask};
use tandem_sync::{
    Cluster, Kind,
    health::{self, Health},
};
use tenant_model::{application::AppKey, metadata::Metadata};
use url::form_urlencoded;

use super::{
    Error, Result, Session,
    apps::{App, tidy},
};

/// With more objects of one kind in one namespace than this, one list is cheaper than reading each.
const FEW: usize = 8;
/// The kinds that controllers make for workloads, each after those that can own it.
const DEPENDANTS: [(&str, &str, &str); 6] = [
    ("argoproj.io/v1alpha1", "AnalysisRun", "analysisruns"),
    ("apps/v1", "Deployment", "deployments"),
    ("apps/v1", "StatefulSet", "statefulsets"),
    ("apps/v1", "ReplicaSet", "replicasets"),
    ("batch/v1", "Job", "jobs"),
    ("v1", "Pod", "pods"),
];
/// How many of the latest Events are shown.
const EVENTS: usize = 500;
/// How many objects that others own are shown, and how far down. A namespace can hold any number.
const MOST_DEPENDANTS: usize = 2000;
const DEEPEST: usize = 10;

/// The name of the fact in [`Node::info`] that counts a Pod's restarts.
pub const RESTART_COUNT: &str = "Restart Count";

/// One live object.
pub struct Node {
    /// The object, with a Secret's values hidden.
    pub object: Object,
    /// Its health, if its kind has a rule.
    pub health: Option<Health>,
    /// The index of its owner, which comes before it.
    pub parent: Option<usize>,
}

/// What could be read.
pub struct Tree {
    /// Owners first.
    pub nodes: Vec<Node>,
    /// Why some objects are left out.
    pub faults: BTreeSet<String>,
    /// The cluster, as the account that has read them.
    pub(super) cluster: Cluster,
}

/// Picks objects out of a tree. An empty field matches any.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pick {
    /// The API group.
    pub group: String,
    /// The kind.
    pub kind: String,
    /// The namespace.
    #[serde(alias = "resourceNamespace")]
    pub namespace: String,
    /// The name.
    #[serde(alias = "name")]
    pub resource_name: String,
    /// The UID.
    #[serde(rename = "resourceUID")]
    pub uid: String,
}

impl Pick {
    /// Whether every identity fits.
    pub fn is_empty(&self) -> bool {
        [
            &self.group,
            &self.kind,
            &self.namespace,
            &self.resource_name,
        ]
        .iter()
        .all(|field| field.is_empty())
    }

    /// Whether an identity fits.
    pub fn matches(&self, id: &ObjectId) -> bool {
        [
            (&self.group, &id.group),
            (&self.kind, &id.kind),
            (&self.namespace, &id.namespace),
            (&self.resource_name, &id.name),
        ]
        .iter()
        .all(|(wanted, found)| wanted.is_empty() || wanted == found)
    }

    /// Whether a live object fits.
    pub fn fits(&self, object: &Object) -> bool {
        self.matches(&object.id()) && (self.uid.is_empty() || self.uid == object.uid())
    }
}

impl Node {
    /// A few facts for a person, as Argo CD names them.
    pub fn info(&self) -> Vec<(&'static str, String)> {
        let object = &self.object;
        let count = |pointer| {
            object
                .0
                .pointer(pointer)
                .and_then(Value::as_u64)
                .unwrap_or(0)
        };
        match object.kind() {
            "Pod" => {
                let states = object.list("/status/containerStatuses");
                let ready = states.iter().filter(|state| state["ready"] == true).count();
                let restarts: u64 = states
                    .iter()
                    .filter_map(|state| state["restartCount"].as_u64())
                    .sum();
                let waiting = states
                    .iter()
                    .find_map(|state| state["state"]["waiting"]["reason"].as_str());
                let mut info = vec![
                    (
                        "Status Reason",
                        waiting.unwrap_or(object.text("/status/phase")).into(),
                    ),
                    (
                        "Containers",
                        format!("{ready}/{}", object.list("/spec/containers").len()),
                    ),
                ];
                info.extend((restarts > 0).then(|| (RESTART_COUNT, restarts.to_string())));
                info
            }
            "Deployment" | "ReplicaSet" | "StatefulSet" | "Rollout" => {
                vec![(
                    "Ready",
                    format!(
                        "{}/{}",
                        count("/status/readyReplicas"),
                        count("/spec/replicas")
                    ),
                )]
            }
            _ => Vec::new(),
        }
    }

    fn reference(&self) -> Value {
        let object = &self.object;
        let mut reference = json!(self.object.id());
        reference["version"] = object.api_version().rsplit('/').next().into();
        reference["uid"] = object.uid().into();
        reference
    }
}

impl Tree {
    /// The one object that is picked.
    pub fn one(&self, pick: &Pick) -> Result<&Node> {
        let mut found = self.nodes.iter().filter(|node| pick.fits(&node.object));
        let what = if pick.kind.is_empty() {
            "resource"
        } else {
            &pick.kind
        };
        match (found.next(), found.next()) {
            (Some(node), None) => Ok(node),
            (None, _) => Err(Error::missing(
                format!("the application has no {what} {}", pick.resource_name).trim_end(),
            )),
            _ => Err(Error::bad(format!(
                "more than one {what} fits; give its kind, namespace and name"
            ))),
        }
    }

    /// The Pods that are picked, or whose owners are.
    pub fn pods(&self, pick: &Pick) -> Vec<&Object> {
        let pods = self
            .nodes
            .iter()
            .filter(|node| node.object.id().kind_key() == ("", "Pod"));
        pods.filter(|pod| line(&self.nodes, pod).any(|node| pick.fits(&node.object)))
            .map(|pod| &pod.object)
            .collect()
    }

    /// Argo CD's `ApplicationTree`.
    pub fn json(&self) -> Value {
        let node = |node: &Node| {
            let images = node
                .object
                .list("/spec/containers")
                .iter()
                .map(|container| container["image"].clone());
            let more = json!({
                "resourceVersion": node.object.resource_version(),
                "createdAt": node.object.created_at().map(|time| time.to_string()).unwrap_or_default(),
                "health": node.health,
                "parentRefs": node.parent.map(|index| [self.nodes[index].reference()]),
                "info": node.info().iter().map(|(name, value)| json!({"name": name, "value": value})).collect::<Value>(),
                "images": (node.object.kind() == "Pod").then(|| images.collect::<Value>()),
            });
            let mut reference = node.reference();
            json_patch::merge(&mut reference, &more);
            reference
        };
        json!({"nodes": self.nodes.iter().map(node).collect::<Value>(), "warnings": self.faults})
    }

    /// The Events about the objects that are picked.
    pub async fn events(&self, pick: &Pick) -> Result<Vec<Object>> {
        let picked: Vec<_> = self
            .nodes
            .iter()
            .map(|node| &node.object)
            .filter(|object| pick.fits(object))
            .collect();
        let uids: BTreeSet<_> = picked.iter().map(|object| object.uid()).collect();
        let namespaces: BTreeSet<_> = picked
            .iter()
            .map(|object| object.namespace())
            .filter(|it| !it.is_empty())
            .collect();
        let kind = Kind::namespaced("v1", "Event", "events");
        let mut events = Vec::new();
        for namespace in namespaces {
            let keep = |event: Object| {
                events.extend(
                    uids.contains(event.text("/involvedObject/uid"))
                        .then_some(event),
                );
                if events.len() > 2 * EVENTS {
                    events = latest(std::mem::take(&mut events));
                }
            };
            self.cluster.list_each(&kind, namespace, &[], keep).await?;
        }
        Ok(latest(events))
    }
}

/// A node, and then its owners.
fn line<'a>(nodes: &'a [Node], node: &'a Node) -> impl Iterator<Item = &'a Node> {
    std::iter::successors(Some(node), |node| node.parent.map(|index| &nodes[index]))
}

/// When an Event last happened.
pub fn time_of(event: &Object) -> &str {
    let fields = [
        "/series/lastObservedTime",
        "/lastTimestamp",
        "/eventTime",
        "/metadata/creationTimestamp",
    ];
    fields
        .iter()
        .map(|field| event.text(field))
        .find(|time| !time.is_empty())
        .unwrap_or_default()
}

/// The newest of some Events, oldest first.
pub fn latest(mut events: Vec<Object>) -> Vec<Object> {
    events.sort_by(|a, b| time_of(a).cmp(time_of(b)));
    events
        .drain(events.len().saturating_sub(EVENTS)..)
        .map(tidy)
        .collect()
}

async fn read(
    cluster: &Cluster,
    version: &str,
    ids: &[ObjectId],
) -> std::result::Result<Vec<Object>, tandem_sync::Error> {
    let ObjectId {
        group,
        kind,
        namespace,
        ..
    } = &ids[0];
    let api_version = if group.is_empty() {
        version.into()
    } else {
        format!("{group}/{version}")
    };
    let kind = cluster.kind_in_any_version(&api_version, kind).await?;
    if ids.len() > FEW && !namespace.is_empty() {
        let mut found = Vec::new();
        let keep = |object: Object| {
            found.extend(ids.binary_search(&object.id()).is_ok().then_some(object))
        };
        return cluster
            .list_each(&kind, namespace, &[], keep)
            .await
            .map(|_| found);
    }
    let found = join_all(ids.iter().map(|id| cluster.get(&kind, namespace, &id.name))).await;
    found
        .into_iter()
        .filter_map(std::result::Result::transpose)
        .collect()
}

/// Whether Kubernetes or an operator may run Pods for an object.
fn may_own_workloads(object: &Object) -> bool {
    let group = object.group();
    matches!(group, "apps" | "batch") || (group.contains('.') && !group.ends_with(".k8s.io"))
}

impl Session {
    /// Reads an Application's objects and hooks, then what they own.
    pub async fn tree(&self, app: &App) -> Result<Tree> {
        let (cluster, scope) = self.destination(app).await?;
        let status = app.status();
        let results = status
            .operation_state
            .iter()
            .flat_map(|state| &state.sync_result.resources);
        let hooks = results
            .filter(|result| result.hook_type.is_some())
            .map(|hook| (hook.id.clone(), hook.version.clone()));
        let named: BTreeMap<_, _> = hooks
            .chain(
                status
                    .resources
                    .iter()
                    .map(|resource| (resource.id.clone(), resource.version.clone())),
            )
            .collect();
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for (id, version) in named {
            if scope
                .as_ref()
                .is_none_or(|scope| scope.bounds().permits(&id).is_ok())
            {
                groups
                    .entry((id.group_kind(), id.namespace.clone(), version))
                    .or_default()
                    .push(id);
            }
        }
        let answers = join_all(
            groups
                .iter()
                .map(|((.., version), ids)| read(&cluster, version, ids)),
        )
        .await;
        let owner = AppKey::of(app).owner(&self.namespace);
        let mut tree = Tree {
            nodes: vec![],
            faults: [].into(),
            cluster,
        };
        for answer in answers {
            let objects = answer
                .map_err(|error| tree.faults.insert(error.to_string()))
                .unwrap_or_default();
            let owned = objects
                .into_iter()
                .filter(|object| Owner::of(object).as_ref() == Some(&owner));
            tree.nodes
                .extend(owned.map(|object| self.node(object, None)));
        }
        let is_excluded = |id: &ObjectId| {
            scope.as_ref().is_some_and(|it| {
                it.project
                    .configuration()
                    .exclusions
                    .permit(&it.server, id)
                    .is_err()
            })
        };
        self.add_dependants(&mut tree, is_excluded).await;
        Ok(tree)
    }

    async fn add_dependants(&self, tree: &mut Tree, is_excluded: impl Fn(&ObjectId) -> bool) {
        let owners = tree
            .nodes
            .iter()
            .map(|node| &node.object)
            .filter(|object| may_own_workloads(object));
        let mut wanted = BTreeSet::new();
        for owner in owners.filter(|owner| !owner.namespace().is_empty()) {
            let first = if matches!(owner.group(), "apps" | "batch") {
                3
            } else {
                usize::from(owner.kind() != "Rollout")
            };
            wanted.extend(
                (first..DEPENDANTS.len()).map(|index| (index, owner.namespace().to_owned())),
            );
        }
        let Tree {
            nodes,
            faults,
            cluster,
        } = tree;
        let place = |object: &Object, uid: &str| (object.namespace().to_owned(), uid.to_owned());
        let mut indices: HashMap<_, _> = nodes
            .iter()
            .map(|it| place(&it.object, it.object.uid()))
            .zip(0..)
            .collect();
        // Each kind has its own room, or old ReplicaSets would crowd out the Pods.
        let mut room = [MOST_DEPENDANTS; DEPENDANTS.len()];
        for (index, namespace) in wanted {
            let keep = |object: Object| {
                let parent = object
                    .owner_references()
                    .find_map(|owner| indices.get(&place(&object, owner.uid)).copied());
                let Some(parent) = parent.filter(|_| {
                    !is_excluded(&object.id())
                        && !indices.contains_key(&place(&object, object.uid()))
                }) else {
                    return;
                };
                if room[index] == 0 || line(nodes, &nodes[parent]).count() > DEEPEST {
                    faults.insert(format!(
                        "only {MOST_DEPENDANTS} dependants of a kind are shown, {DEEPEST} levels \
                         deep"
                    ));
                } else {
                    room[index] -= 1;
                    indices.insert(place(&object, object.uid()), nodes.len());
                    nodes.push(self.node(object, Some(parent)));
                }
            };
            let (api_version, kind, plural) = DEPENDANTS[index];
            let listed = cluster
                .list_each(
                    &Kind::namespaced(api_version, kind, plural),
                    &namespace,
                    &[],
                    keep,
                )
                .await;
            faults.extend(
                listed
                    .err()
                    .filter(|error| !error.is_not_found())
                    .map(|error| error.to_string()),
            );
        }
    }

    fn node(&self, mut object: Object, parent: Option<usize>) -> Node {
        let health = self.principal().map_or_else(
            || health::assess(&object),
            |principal| principal.api.checks.get().assess(&object),
        );
        mask::object(&mut object);
        Node {
            object: tidy(object),
            health,
            parent,
        }
    }

    /// The Events about the Application itself.
    pub async fn own_events(&self, app: &App) -> Result<Vec<Object>> {
        let uid: String = form_urlencoded::byte_serialize(app.uid().as_bytes()).collect();
        let path = format!(
            "/api/v1/namespaces/{}/events?fieldSelector=involvedObject.uid%3D{uid}",
            app.namespace()
        );
        let list = Object(self.hub.get_path(&path).await?);
        Ok(latest(
            list.list("/items").iter().cloned().map(Object).collect(),
        ))
    }
}

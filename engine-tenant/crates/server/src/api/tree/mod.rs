//! An Application's resource tree: its live objects and all that they own.

mod read;

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tandem_manifest::Object;
use tandem_sync::{Cluster, health::Health};
use tenant_model::metadata::Metadata;

use super::{Error, Result, filter::ObjectFilter};

/// One live object.
pub struct Node {
    /// The object, with a Secret's values hidden.
    pub object: Object,
    /// Its health, if its kind has a rule.
    pub health: Option<Health>,
    /// The index of its owner, which comes before it.
    pub parent: Option<usize>,
}

/// The objects that could be read.
pub struct Tree {
    /// Owners first.
    pub nodes: Vec<Node>,
    /// Why some objects are left out.
    pub warnings: BTreeSet<String>,
    /// The cluster, as the account that has read them.
    pub(super) cluster: Cluster,
}

/// One fact about an object, for a person to read.
pub struct InfoItem {
    /// What it is about.
    pub kind: InfoKind,
    /// Its value.
    pub value: String,
}

/// What an [`InfoItem`] is about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InfoKind {
    /// Why a Pod's container waits, or else the Pod's phase.
    StatusReason,
    /// How many of a Pod's containers are ready.
    Containers,
    /// How often a Pod's containers have restarted.
    RestartCount,
    /// How many of a workload's replicas are ready.
    Ready,
}

impl InfoKind {
    /// Argo CD's name for it.
    fn name(self) -> &'static str {
        match self {
            Self::StatusReason => "Status Reason",
            Self::Containers => "Containers",
            Self::RestartCount => "Restart Count",
            Self::Ready => "Ready",
        }
    }

    fn with(self, value: impl ToString) -> InfoItem {
        InfoItem {
            kind: self,
            value: value.to_string(),
        }
    }
}

fn pod_info(pod: &Object) -> Vec<InfoItem> {
    let statuses = pod.list("/status/containerStatuses");
    let containers = pod.list("/spec/containers").len();
    let ready = statuses
        .iter()
        .filter(|status| status["ready"] == true)
        .count();
    let restarts: u64 = statuses
        .iter()
        .filter_map(|status| status["restartCount"].as_u64())
        .sum();
    let reason = statuses
        .iter()
        .find_map(|status| status["state"]["waiting"]["reason"].as_str())
        .unwrap_or(pod.text("/status/phase"));
    let mut info = vec![
        InfoKind::StatusReason.with(reason),
        InfoKind::Containers.with(format!("{ready}/{containers}")),
    ];
    if restarts > 0 {
        info.push(InfoKind::RestartCount.with(restarts));
    }
    info
}

fn workload_info(workload: &Object) -> Vec<InfoItem> {
    let ready = workload.0["status"]["readyReplicas"].as_u64().unwrap_or(0);
    let replicas = workload.0["spec"]["replicas"].as_u64().unwrap_or(0);
    vec![InfoKind::Ready.with(format!("{ready}/{replicas}"))]
}

impl Node {
    /// A few facts about a Pod or a workload.
    pub fn info(&self) -> Vec<InfoItem> {
        match self.object.kind() {
            "Pod" => pod_info(&self.object),
            "Deployment" | "ReplicaSet" | "StatefulSet" | "Rollout" => workload_info(&self.object),
            _ => Vec::new(),
        }
    }

    /// Argo CD's `ResourceRef`.
    fn reference(&self) -> Value {
        let object = &self.object;
        let mut reference = json!(object.id());
        reference["version"] = object.api_version().rsplit('/').next().into();
        reference["uid"] = object.uid().into();
        reference
    }

    /// A Pod's images; `None` for other kinds.
    fn images(&self) -> Option<Vec<&Value>> {
        if self.object.kind() != "Pod" {
            return None;
        }
        let containers = self.object.list("/spec/containers").iter();
        Some(containers.map(|container| &container["image"]).collect())
    }
}

impl Tree {
    /// The one object that matches `filter`.
    pub fn one(&self, filter: &ObjectFilter) -> Result<&Node> {
        let mut found = self
            .nodes
            .iter()
            .filter(|node| filter.matches_object(&node.object));
        let what = if filter.kind.is_empty() {
            "resource"
        } else {
            &filter.kind
        };
        let Some(node) = found.next() else {
            let message = format!("the application has no {what} {}", filter.resource_name);
            return Err(Error::not_found(message.trim_end()));
        };
        if found.next().is_some() {
            return Err(Error::bad_request(format!(
                "more than one {what} matches; give its kind, namespace and name"
            )));
        }
        Ok(node)
    }

    /// The Pods that match `filter`, or that have an owner at any level that does.
    pub fn pods(&self, filter: &ObjectFilter) -> Vec<&Object> {
        let is_match = |node: &Node| filter.matches_object(&node.object);
        self.nodes
            .iter()
            .filter(|node| node.object.id().kind_key() == ("", "Pod"))
            .filter(|pod| with_ancestors(&self.nodes, pod).any(is_match))
            .map(|pod| &pod.object)
            .collect()
    }

    /// Argo CD's `ApplicationTree`.
    pub fn json(&self) -> Value {
        let nodes: Vec<_> = self.nodes.iter().map(|node| self.node_json(node)).collect();
        json!({"nodes": nodes, "warnings": self.warnings})
    }

    /// Argo CD's `ResourceNode`.
    fn node_json(&self, node: &Node) -> Value {
        let created_at = node.object.created_at().map(|time| time.to_string());
        let info: Vec<_> = node
            .info()
            .iter()
            .map(|item| json!({"name": item.kind.name(), "value": item.value}))
            .collect();
        let details = json!({
            "resourceVersion": node.object.resource_version(),
            "createdAt": created_at.unwrap_or_default(),
            "health": node.health,
            "parentRefs": node.parent.map(|index| [self.nodes[index].reference()]),
            "info": info,
            "images": node.images(),
        });
        // A merge leaves out the fields that are null.
        let mut json = node.reference();
        json_patch::merge(&mut json, &details);
        json
    }
}

/// A node, then its owner, and so on upwards.
fn with_ancestors<'a>(nodes: &'a [Node], node: &'a Node) -> impl Iterator<Item = &'a Node> {
    std::iter::successors(Some(node), |node| node.parent.map(|index| &nodes[index]))
}

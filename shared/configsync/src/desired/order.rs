//! The order in which objects are applied and pruned.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, btree_map::Entry},
    sync::Arc,
};

use serde_json::Value;
use tandem_manifest::{ObjectId, Problem, code, kinds};
use tandem_sync::{Target, order::is_webhook};

use super::directives::DEPENDS_ON;

/// Objects are applied tier by tier, and pruned in the opposite order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    /// Namespaces and CRDs, which hold others.
    Foundation,
    /// Permissions, limits and configuration, which must be there before anything runs.
    Configuration,
    /// What runs Pods, and autoscalers.
    Workload,
    /// Custom resources, which workloads act on.
    Custom,
    /// Applications and their sets, which need their project until they have been deleted.
    Application,
    /// Webhooks and aggregated APIs, which the API server starts calling at once.
    Hook,
}

impl Tier {
    /// An object's tier.
    pub fn of(id: &ObjectId) -> Self {
        match id.kind_key() {
            _ if id.is_namespace_or_crd() => Self::Foundation,
            _ if is_webhook(id) => Self::Hook,
            ("apiregistration.k8s.io", _) => Self::Hook,
            ("argoproj.io", "Application" | "ApplicationSet") => Self::Application,
            ("apps" | "batch" | "autoscaling", _) | ("", "Pod" | "ReplicationController") => {
                Self::Workload
            }
            (group, _) if kinds::is_built_in_group(group) => Self::Configuration,
            _ => Self::Custom,
        }
    }
}

/// The objects that `depends-on` names.
pub fn dependencies(target: &Target) -> Result<Vec<ObjectId>, Problem> {
    let entries = target
        .directive(DEPENDS_ON)
        .unwrap_or_default()
        .split(',')
        .map(str::trim);
    let read = |entry: &str| match entry.split('/').collect::<Vec<_>>()[..] {
        [group, kind, name] => Ok(ObjectId::new(group, kind, "", name)),
        [group, "namespaces", namespace, kind, name] => {
            Ok(ObjectId::new(group, kind, namespace, name))
        }
        _ => {
            let message = format!(
                "{DEPENDS_ON} has {entry:?}; write group/kind/name or \
                 group/namespaces/namespace/kind/name, with an empty group for the core kinds"
            );
            Err(target.locate(Problem::new(code::INVALID_DEPENDENCY, message)))
        }
    };
    entries
        .filter(|entry| !entry.is_empty())
        .map(read)
        .collect()
}

/// For each webhook configuration that fails closed, the Services that it calls and the workloads
/// behind them.
pub fn backends(targets: &[Arc<Target>]) -> HashMap<ObjectId, Vec<ObjectId>> {
    let mut backends = HashMap::<_, Vec<_>>::new();
    for configuration in targets.iter().filter(|target| is_webhook(&target.id)) {
        for webhook in configuration.object().list("/webhooks") {
            if webhook["failurePolicy"] == "Ignore" {
                continue;
            }
            for backend in service_and_workloads(targets, &webhook["clientConfig"]["service"]) {
                let depends_on_configuration =
                    dependencies(backend).is_ok_and(|ids| ids.contains(&configuration.id));
                if !depends_on_configuration {
                    let ids = backends.entry(configuration.id.clone()).or_default();
                    ids.push(backend.id.clone());
                }
            }
        }
    }
    backends
}

/// The workloads behind a webhook's Service, and then the Service. Empty if that is not declared.
fn service_and_workloads<'a>(
    targets: &'a [Arc<Target>],
    reference: &Value,
) -> Vec<&'a Arc<Target>> {
    let namespace = reference["namespace"].as_str().unwrap_or_default();
    let name = reference["name"].as_str().unwrap_or_default();
    let id = ObjectId::new("", "Service", namespace, name);
    let Some(service) = targets.iter().find(|target| target.id == id) else {
        return Vec::new();
    };
    let service_object = service.object();
    let selector = &service_object.0["spec"]["selector"];
    let workloads = targets
        .iter()
        .filter(|target| is_selected(target, namespace, selector));
    workloads.chain([service]).collect()
}

/// Whether a Service's selector matches a workload's Pods.
fn is_selected(target: &Target, namespace: &str, selector: &Value) -> bool {
    let Some(selector) = selector.as_object() else {
        return false;
    };
    if selector.is_empty() || target.id.group != "apps" || target.id.namespace != namespace {
        return false;
    }
    let workload = target.object();
    let labels = &workload.0["spec"]["template"]["metadata"]["labels"];
    selector.iter().all(|(key, value)| labels[key] == *value)
}

/// The objects that are on a cycle, among those that `starts` lead to.
pub fn cycles<'a>(
    starts: impl IntoIterator<Item = &'a ObjectId>,
    edges: impl Fn(&ObjectId) -> Vec<ObjectId>,
) -> BTreeSet<ObjectId> {
    let mut graph = BTreeMap::new();
    let mut unvisited: Vec<ObjectId> = starts.into_iter().cloned().collect();
    while let Some(id) = unvisited.pop() {
        if let Entry::Vacant(entry) = graph.entry(id) {
            let next = edges(entry.key());
            unvisited.extend_from_slice(&next);
            entry.insert(next);
        }
    }
    // What needs nothing that is left, or is needed by nothing that is left, is on no cycle.
    let mut left: BTreeSet<&ObjectId> = graph.keys().collect();
    loop {
        let needed: BTreeSet<_> = left.iter().flat_map(|id| &graph[*id]).collect();
        let stays = |id: &&ObjectId| {
            needed.contains(id) && graph[*id].iter().any(|next| left.contains(next))
        };
        let staying: BTreeSet<_> = left.iter().copied().filter(stays).collect();
        if staying.len() == left.len() {
            return left.into_iter().cloned().collect();
        }
        left = staying;
    }
}

//! Whether a live object works, assessed from that object alone.
//!
//! Most of Kubernetes' own kinds are assessed in code, by Argo CD's rules. Well-known projects'
//! kinds have rules in data, in [`rules`]. Any other custom resource is assessed by the
//! [`conventions`] that most operators follow.
//!
//! Degraded fails a sync at once, while Progressing only makes it wait. So a state that an object
//! also passes through on its way to health is Progressing. No result depends on the clock.

mod builtin;
mod conditions;
mod conventions;
mod pod;
mod rollout;
mod rules;
mod workloads;

#[cfg(test)]
mod tests;

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use tandem_manifest::{Object, kinds, truncate};

/// Keeps a finished hook in the API until its result is recorded, so such an object is still
/// assessed by its status.
pub(crate) const HOOK_FINALIZER: &str = "argocd.argoproj.io/hook-finalizer";

/// Operators put whole stack traces into their messages, and every watched object's message is kept
/// in memory.
const MESSAGE_LIMIT: usize = 1000;

/// How well an object works, from best to worst: the `max` of several is their overall status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Status {
    /// It does what its `spec` declares.
    Healthy,
    /// It waits for someone to resume it.
    Suspended,
    /// It is not healthy yet, and may become so without intervention.
    Progressing,
    /// It does not exist.
    Missing,
    /// It has failed.
    Degraded,
    /// It could not be assessed.
    Unknown,
}

impl Status {
    /// This status, with its explanation.
    pub fn because(self, message: impl Into<String>) -> Health {
        Health {
            status: self,
            message: message.into(),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Healthy => "Healthy",
            Self::Suspended => "Suspended",
            Self::Progressing => "Progressing",
            Self::Missing => "Missing",
            Self::Degraded => "Degraded",
            Self::Unknown => "Unknown",
        })
    }
}

/// A status and the reason for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Health {
    /// How well the object works.
    pub status: Status,
    /// What is wrong or awaited. Often empty for a healthy object.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
}

impl From<Status> for Health {
    fn from(status: Status) -> Self {
        status.because("")
    }
}

/// Assesses a live object. `None` means that there is nothing to assess it by: its kind reports no
/// status, or it has no rule and its status follows no convention.
pub fn assess(object: &Object) -> Option<Health> {
    if let Some(health) = deletion(object) {
        return Some(health);
    }
    let group = object.group();
    let kind = object.kind();
    let health = if let Some(assessor) = assessor_in_code(group, kind) {
        assessor(object)
    } else if let Some(rule) = rules::find(group, kind) {
        rule.assess(object)?
    } else if kinds::is_built_in_group(group) {
        return None;
    } else {
        conventions::assess(object)?
    };
    Some(
        health
            .status
            .because(truncate(health.message, MESSAGE_LIMIT)),
    )
}

/// Whether a new object of this kind may be waited for until it has a status. False for the kinds
/// that are known to get none, to get one only in some setups, or to get one that says nothing of
/// their health.
pub fn expects_status(group: &str, kind: &str) -> bool {
    match rules::find(group, kind) {
        Some(rule) => rule.expects_status(),
        None => assessor_in_code(group, kind).is_some() || !kinds::is_built_in_group(group),
    }
}

fn assessor_in_code(group: &str, kind: &str) -> Option<fn(&Object) -> Health> {
    Some(match (group, kind) {
        ("apps", "Deployment") => workloads::deployment,
        ("apps", "StatefulSet") => workloads::stateful_set,
        ("apps", "DaemonSet") => workloads::daemon_set,
        ("apps", "ReplicaSet") => workloads::replica_set,
        ("batch", "Job") => workloads::job,
        ("", "Pod") => pod::assess,
        ("", "PersistentVolumeClaim") => builtin::volume_claim,
        ("", "Service") => builtin::service,
        ("", "Namespace") => builtin::namespace,
        ("networking.k8s.io", "Ingress") => builtin::load_balancer,
        ("autoscaling", "HorizontalPodAutoscaler") => builtin::autoscaler,
        ("apiregistration.k8s.io", "APIService") => builtin::api_service,
        ("apiextensions.k8s.io", "CustomResourceDefinition") => builtin::definition,
        ("argoproj.io", "Rollout") => rollout::assess,
        _ => return None,
    })
}

/// The health of an object that is being deleted, which outranks every rule for its kind.
pub fn deletion(object: &Object) -> Option<Health> {
    let is_held_hook = || {
        object
            .list("/metadata/finalizers")
            .iter()
            .any(|finalizer| finalizer == HOOK_FINALIZER)
    };
    if !object.is_terminating() || is_held_hook() {
        return None;
    }
    Some(Status::Progressing.because("Waiting for deletion to finish"))
}

fn number(object: &Object, pointer: &str) -> Option<i64> {
    object.0.pointer(pointer).and_then(Value::as_i64)
}

/// A counter in `status`, which controllers leave out when it is zero.
fn count(object: &Object, field: &str) -> i64 {
    object.0["status"][field].as_i64().unwrap_or(0)
}

/// Whether a value is null, or is text, a list or a map with nothing in it.
fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::String(text) => text.is_empty(),
        Value::Array(list) => list.is_empty(),
        Value::Object(map) => map.is_empty(),
        Value::Bool(_) | Value::Number(_) => false,
    }
}

fn desired_replicas(object: &Object) -> i64 {
    number(object, "/spec/replicas").unwrap_or(1)
}

fn generation(object: &Object) -> i64 {
    number(object, "/metadata/generation").unwrap_or(0)
}

/// The `observedGeneration` in `holder`, which some controllers write as text. Text that is no
/// number is a hash.
fn observed_generation(holder: &Value) -> Option<i64> {
    match &holder["observedGeneration"] {
        Value::String(text) => text.parse().ok(),
        number => number.as_i64(),
    }
}

/// Whether `status.observedGeneration` names an earlier spec.
fn status_is_stale(object: &Object) -> bool {
    observed_generation(&object.0["status"]).is_some_and(|observed| observed < generation(object))
}

fn unobserved() -> Health {
    Status::Progressing.because("Waiting for the controller to see the latest spec")
}

//! Why a workload's Pod fails, in words that stay the same while it goes on failing. Everything
//! here is pure.
//!
//! A kubelet reports one fault in several alternating ways, with times and names in its messages.
//! Passing those on would cost a status write for each.

use serde_json::Value;
use tandem_manifest::{Object, ObjectId, truncate};

use crate::health::{Health, Status};

const LONGEST_DETAIL: usize = 300;

/// A failing Pod in brief.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct PodFailure {
    pub workload: ObjectId,
    /// The workload's UID, if it owns the Pod itself. An earlier Job of the same name may have left
    /// Pods behind.
    pub workload_uid: Option<String>,
    pub created: String,
    /// Such as `CrashLoopBackOff`.
    pub reason: String,
    pub message: String,
}

/// Whether the kind runs Pods whose failures its own status does not explain.
pub(crate) fn is_workload(id: &ObjectId) -> bool {
    matches!(
        id.kind_key(),
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet")
            | ("batch", "Job")
            | ("argoproj.io", "Rollout")
    )
}

/// Whether a workload has Pods, and a health that they may explain.
pub(super) fn may_have_failing_pods(workload: &Object, health: Option<&Health>) -> bool {
    let counters = ["replicas", "currentNumberScheduled", "active", "failed"];
    health.is_some_and(|health| matches!(health.status, Status::Progressing | Status::Degraded))
        && !workload.is_terminating()
        && counters
            .iter()
            .any(|counter| workload.0["status"][counter].as_u64() > Some(0))
        && is_workload(&workload.id())
}

impl PodFailure {
    /// `None` if the Pod does not fail, or is no workload's.
    pub(super) fn of(pod: &Object) -> Option<Self> {
        let (workload, workload_uid) = workload(pod)?;
        // Other workloads replace a Pod that has ended, as after an eviction, and do not delete it.
        if pod.is_terminating() || (pod.text("/status/phase") == "Failed" && workload.kind != "Job")
        {
            return None;
        }
        let mut containers = pod
            .list("/status/initContainerStatuses")
            .iter()
            .chain(pod.list("/status/containerStatuses"));
        let (reason, detail) = containers
            .find_map(container_fault)
            .or_else(|| pod_fault(pod))?;
        let message = format!(
            "A Pod fails with {reason}: {}",
            truncate(detail, LONGEST_DETAIL)
        );
        let created = pod.text("/metadata/creationTimestamp").into();
        Some(Self {
            workload,
            workload_uid,
            created,
            reason: reason.into(),
            message,
        })
    }
}

fn workload(pod: &Object) -> Option<(ObjectId, Option<String>)> {
    let owner = pod
        .list("/metadata/ownerReferences")
        .iter()
        .find(|owner| owner["controller"] == true)?;
    let kind = owner["kind"].as_str()?;
    let name = owner["name"].as_str()?;
    if kind != "ReplicaSet" {
        let group = owner["apiVersion"].as_str()?.split_once('/')?.0;
        let id = ObjectId::new(group, kind, pod.namespace(), name);
        if !is_workload(&id) {
            return None;
        }
        return Some((id, owner["uid"].as_str().map(Into::into)));
    }
    // A ReplicaSet is named after its workload and the hash in its Pods' label.
    let (group, kind, hash) = match pod.label("rollouts-pod-template-hash") {
        Some(hash) => ("argoproj.io", "Rollout", hash),
        None => ("apps", "Deployment", pod.label("pod-template-hash")?),
    };
    let name = name.strip_suffix(hash)?.strip_suffix('-')?;
    Some((ObjectId::new(group, kind, pod.namespace(), name), None))
}

fn container_fault(container: &Value) -> Option<(&str, String)> {
    if container["ready"] == true {
        return None;
    }
    let name = container["name"].as_str()?;
    let waiting = &container["state"]["waiting"];
    let exit = [
        &container["state"]["terminated"],
        &container["lastState"]["terminated"],
    ]
    .into_iter()
    .find(|ended| ended.is_object());
    let exits = || describe_exit(name, exit);
    let has_restarted = container["restartCount"].as_u64() > Some(0);
    Some(match waiting["reason"].as_str().unwrap_or_default() {
        "ErrImagePull" | "ImagePullBackOff" => {
            let image = container["image"].as_str().unwrap_or("its image");
            (
                "ImagePullBackOff",
                format!("container {name} cannot pull {image}"),
            )
        }
        // These name a Secret, ConfigMap or image. The runtime's own messages can quote a
        // variable's value.
        reason @ ("CreateContainerConfigError" | "InvalidImageName") => (
            reason,
            format!(
                "container {name}: {}",
                waiting["message"].as_str().unwrap_or("it cannot start")
            ),
        ),
        reason @ ("CreateContainerError" | "ErrImageNeverPull" | "ImageInspectError") => {
            (reason, format!("container {name} cannot start"))
        }
        "CrashLoopBackOff" | "RunContainerError" => ("CrashLoopBackOff", exits()),
        _ if exit.is_some() && has_restarted => ("CrashLoopBackOff", exits()),
        _ if exit.is_some_and(|exit| exit["exitCode"] != 0) => ("Error", exits()),
        _ => return None,
    })
}

fn describe_exit(name: &str, exit: Option<&Value>) -> String {
    let code = exit.and_then(|exit| exit["exitCode"].as_i64());
    match (code, exit.and_then(|exit| exit["reason"].as_str())) {
        (Some(code), Some("OOMKilled")) => {
            format!("container {name} exits with code {code} (OOMKilled)")
        }
        (Some(code), _) => format!("container {name} exits with code {code}"),
        (None, _) => format!("container {name} keeps exiting"),
    }
}

fn pod_fault(pod: &Object) -> Option<(&str, String)> {
    if pod.text("/status/phase") == "Failed" && !pod.text("/status/reason").is_empty() {
        return Some((
            pod.text("/status/reason"),
            pod.text("/status/message").into(),
        ));
    }
    let unschedulable = pod
        .list("/status/conditions")
        .iter()
        .find(|condition| condition["reason"] == "Unschedulable")?;
    Some((
        "Unschedulable",
        unschedulable["message"]
            .as_str()
            .unwrap_or("no node has room for it")
            .into(),
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(owner: (&str, &str, &str), labels: Value, status: Value) -> Object {
        let owner = json!({
            "apiVersion": owner.0,
            "kind": owner.1,
            "name": owner.2,
            "uid": "1",
            "controller": true,
        });
        Object(json!({
            "metadata": {"namespace": "shop", "labels": labels, "ownerReferences": [owner]},
            "status": status,
        }))
    }

    fn container(mut status: Value) -> Value {
        status["name"] = "app".into();
        status["image"] = "shop/web:2".into();
        json!({"containerStatuses": [status]})
    }

    fn waiting(reason: &str, message: &str) -> Value {
        json!({"waiting": {"reason": reason, "message": message}})
    }

    #[test]
    fn one_fault_has_one_message_however_the_kubelet_words_it() {
        let killed = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
        let restarted = |state: Value| {
            container(json!({"state": state, "lastState": killed, "restartCount": 3}))
        };
        let waits = |reason, message| container(json!({"state": waiting(reason, message)}));
        let crashes = Some("CrashLoopBackOff: container app exits with code 137 (OOMKilled)");
        let no_image = Some("ImagePullBackOff: container app cannot pull shop/web:2");
        let no_room = json!({
            "conditions": [
                {"type": "PodScheduled", "reason": "Unschedulable", "message": "no cpu"},
            ],
        });
        for (status, expected) in [
            (
                restarted(waiting("CrashLoopBackOff", "back-off 40s")),
                crashes,
            ),
            (restarted(json!({"running": {}})), crashes),
            (restarted(killed.clone()), crashes),
            (waits("ErrImagePull", "timed out"), no_image),
            (waits("ImagePullBackOff", "Back-off"), no_image),
            (
                waits("CreateContainerConfigError", "secret \"db\" not found"),
                Some("CreateContainerConfigError: container app: secret \"db\" not found"),
            ),
            (
                waits("CreateContainerError", "bad value hunter2"),
                Some("CreateContainerError: container app cannot start"),
            ),
            (no_room, Some("Unschedulable: no cpu")),
            (waits("ContainerCreating", ""), None),
            (
                container(json!({"ready": true, "lastState": killed, "restartCount": 1})),
                None,
            ),
            (json!({"phase": "Failed", "reason": "Evicted"}), None),
        ] {
            let failure = PodFailure::of(&pod(
                ("apps/v1", "StatefulSet", "db"),
                json!({}),
                status.clone(),
            ));
            let expected = expected.map(|text| format!("A Pod fails with {text}"));
            assert_eq!(failure.map(|failure| failure.message), expected, "{status}");
        }
    }

    #[test]
    fn a_pod_names_its_workload_through_its_owner() {
        let set = ("apps/v1", "ReplicaSet", "web-api-5d8f");
        for (owner, labels, expected) in [
            (
                set,
                json!({"pod-template-hash": "5d8f"}),
                Some(("apps", "Deployment", "web-api")),
            ),
            (
                set,
                json!({"rollouts-pod-template-hash": "5d8f"}),
                Some(("argoproj.io", "Rollout", "web-api")),
            ),
            (set, json!({}), None),
            (
                ("batch/v1", "Job", "seed"),
                json!({}),
                Some(("batch", "Job", "seed")),
            ),
            (("example.com/v1", "Job", "seed"), json!({}), None),
        ] {
            let found = workload(&pod(owner, labels, json!({}))).map(|(id, _)| id);
            assert_eq!(
                found,
                expected.map(|(group, kind, name)| ObjectId::new(group, kind, "shop", name))
            );
        }
    }
}

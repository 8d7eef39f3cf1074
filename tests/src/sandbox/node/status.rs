//! The status that a kubelet would give a Pod.

use serde_json::{Value, json};
use tandem_manifest::Object;

const ANNOTATION: &str = "sandbox.tandem.gitops/behaviour";
/// More than any Job's `backoffLimit` in a test.
const RESTARTS: u32 = 100;

/// What a Pod does on the simulated node. A Pod chooses with the annotation
/// `sandbox.tandem.gitops/behaviour` or with an image's tag, either being `work`, `hang`, `fail` or
/// `missing`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Behaviour {
    /// It becomes ready, or succeeds if it is meant to end as a Job's is. The default.
    Work,
    /// It runs, but neither becomes ready nor ends.
    Hang,
    /// It exits with 1: permanently under `restartPolicy: Never`, and else into `CrashLoopBackOff`.
    Fail,
    /// Its image cannot be pulled.
    Missing,
}

impl Behaviour {
    pub(super) fn of(pod: &Object) -> Self {
        let tags = pod
            .list("/spec/containers")
            .iter()
            .filter_map(|container| container["image"].as_str()?.rsplit_once(':'));
        let mut words = pod
            .annotation(ANNOTATION)
            .into_iter()
            .chain(tags.map(|(_, tag)| tag));
        let named = words.find_map(|word| match word {
            "work" => Some(Self::Work),
            "hang" => Some(Self::Hang),
            "fail" => Some(Self::Fail),
            "missing" => Some(Self::Missing),
            _ => None,
        });
        named.unwrap_or(Self::Work)
    }
}

/// The status to write, unless the Pod has it or has ended.
pub(super) fn next(pod: &Object, behaviour: Behaviour, now: &str) -> Option<Value> {
    if matches!(pod.text("/status/phase"), "Succeeded" | "Failed") {
        return None;
    }
    let started = pod.0["status"]["startTime"].as_str().unwrap_or(now);
    let running = json!({"running": {"startedAt": started}});
    let waiting =
        |reason: &str, message: &str| json!({"waiting": {"reason": reason, "message": message}});
    let ended = |code: u8| {
        let reason = if code == 0 { "Completed" } else { "Error" };
        json!({
            "terminated": {
                "exitCode": code,
                "reason": reason,
                "startedAt": started,
                "finishedAt": now,
            },
        })
    };
    let (phase, is_ready, restarts, state) = match (behaviour, pod.text("/spec/restartPolicy")) {
        _ if pod.is_terminating() => ("Failed", false, 0, ended(143)),
        (Behaviour::Work, "Always") => ("Running", true, 0, running),
        (Behaviour::Work, _) => ("Succeeded", false, 0, ended(0)),
        (Behaviour::Hang, _) => ("Running", false, 0, running),
        (Behaviour::Fail, "Never") => ("Failed", false, 0, ended(1)),
        (Behaviour::Fail, _) => (
            "Running",
            false,
            RESTARTS,
            waiting("CrashLoopBackOff", "back-off restarting failed container"),
        ),
        (Behaviour::Missing, _) => (
            "Pending",
            false,
            0,
            waiting("ImagePullBackOff", "Back-off pulling image"),
        ),
    };
    let old = &pod.0["status"]["containerStatuses"][0];
    if old["state"] == state && old["ready"] == is_ready {
        return None;
    }
    let containers = |pointer, is_ready: bool, restarts: u32, state: &Value| -> Vec<Value> {
        let status = |spec: &Value| {
            json!({
                "name": spec["name"],
                "image": spec["image"],
                "imageID": "",
                "ready": is_ready,
                "restartCount": restarts,
                "state": state,
            })
        };
        pod.list(pointer).iter().map(status).collect()
    };
    let conditions = [
        ("PodScheduled", true),
        ("Initialized", true),
        ("ContainersReady", is_ready),
        ("Ready", is_ready),
    ]
    .map(|(name, holds)| {
        json!({
            "type": name,
            "status": if holds { "True" } else { "False" },
            "lastTransitionTime": now,
        })
    });
    Some(json!({
        "phase": phase,
        "startTime": started,
        "conditions": conditions,
        "initContainerStatuses": containers("/spec/initContainers", true, 0, &ended(0)),
        "containerStatuses": containers("/spec/containers", is_ready, restarts, &state),
    }))
}

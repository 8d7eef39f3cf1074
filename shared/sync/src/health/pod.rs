//! Pods: one that should keep running is Healthy when ready, and one that should finish is Healthy
//! when it has.

use serde_json::Value;
use tandem_manifest::Object;

use super::{
    Health,
    Status::{Degraded, Healthy, Progressing, Unknown},
    conditions::Condition,
};

/// Marks a pod that is meant to keep running although its restart policy is not `Always`.
const IGNORE_RESTART_POLICY: &str = "argocd.argoproj.io/ignore-restart-policy";
const HOOK: &str = "argocd.argoproj.io/hook";

pub(super) fn assess(pod: &Object) -> Health {
    let keeps_running = matches!(pod.text("/spec/restartPolicy"), "Always" | "")
        || (pod.annotation(IGNORE_RESTART_POLICY) == Some("true")
            && pod.annotation(HOOK).is_none());
    if keeps_running && let Some(cause) = containers(pod).find_map(cannot_start) {
        return Degraded.because(cause);
    }
    let message = pod.text("/status/message");
    match pod.text("/status/phase") {
        "Pending" => {
            match Condition::find(pod, "PodScheduled").filter(|scheduled| scheduled.is_false()) {
                Some(unscheduled) => unscheduled.means(Progressing),
                None => Progressing.because("Waiting for the pod to start"),
            }
        }
        "Succeeded" => Healthy.because(message),
        "Failed" if message.is_empty() => Degraded.because(
            containers(pod)
                .find_map(|container| failure(container, "state"))
                .unwrap_or_default(),
        ),
        "Failed" => Degraded.because(message),
        "Running" if keeps_running => running(pod),
        "Running" => Progressing.because("Waiting for the pod to finish"),
        _ => Unknown.because(message),
    }
}

fn running(pod: &Object) -> Health {
    if Condition::find_true(pod, "Ready").is_some() {
        return Healthy.into();
    }
    let mut main = pod.list("/status/containerStatuses").iter();
    match main.find(|container| container["lastState"]["terminated"].is_object()) {
        Some(restarted) => Degraded.because(
            failure(restarted, "lastState")
                .unwrap_or_else(|| format!("Container {} has restarted", name(restarted))),
        ),
        None => Progressing.because("Waiting for the pod to be ready"),
    }
}

fn containers(pod: &Object) -> impl Iterator<Item = &Value> {
    pod.list("/status/initContainerStatuses")
        .iter()
        .chain(pod.list("/status/containerStatuses"))
}

fn name(container: &Value) -> &str {
    container["name"].as_str().unwrap_or_default()
}

fn cannot_start(container: &Value) -> Option<String> {
    let waiting = &container["state"]["waiting"];
    let reason = waiting["reason"].as_str()?;
    let is_failure =
        reason.starts_with("Err") || reason.ends_with("Error") || reason.ends_with("BackOff");
    if !is_failure {
        return None;
    }
    let message = waiting["message"].as_str().unwrap_or(reason);
    Some(format!("Container {}: {message}", name(container)))
}

fn failure(container: &Value, state: &str) -> Option<String> {
    let terminated = &container[state]["terminated"];
    let code = terminated["exitCode"].as_i64().filter(|code| *code != 0)?;
    let reason = terminated["reason"]
        .as_str()
        .map(|reason| format!(" ({reason})"))
        .unwrap_or_default();
    Some(format!(
        "Container {} exited with code {code}{reason}",
        name(container)
    ))
}

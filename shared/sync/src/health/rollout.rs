//! Argo Rollouts' Rollout, which needs more arithmetic than a rule in data can hold.

use tandem_manifest::Object;

use super::{
    Health,
    Status::{Degraded, Healthy, Progressing, Suspended, Unknown},
    conditions::Condition,
    count, desired_replicas, status_is_stale, unobserved,
    workloads::{old_pods, short_of},
};

/// The generation of the Deployment that a Rollout's `workloadRef` names.
const WORKLOAD_GENERATION: &str = "rollout.argoproj.io/workload-generation";

pub(super) fn assess(object: &Object) -> Health {
    if !is_observed(object) {
        return unobserved();
    }
    let status = match object.text("/status/phase") {
        "" => return without_phase(object),
        "Healthy" => Healthy,
        "Paused" => Suspended,
        "Progressing" => Progressing,
        "Degraded" => Degraded,
        _ => Unknown,
    };
    status.because(object.text("/status/message"))
}

fn is_observed(object: &Object) -> bool {
    // Before 0.10 this was a hash of the spec, which cannot be compared with anything.
    if object.0["status"]["observedGeneration"].is_null() || status_is_stale(object) {
        return false;
    }
    object.0["spec"]["workloadRef"].is_null()
        || object
            .annotation(WORKLOAD_GENERATION)
            .is_none_or(|generation| {
                generation == object.text("/status/workloadObservedGeneration")
            })
}

/// Argo Rollouts before 1.0 reports no phase.
fn without_phase(object: &Object) -> Health {
    let fails = |condition: &Condition| {
        matches!(
            condition.reason(),
            "InvalidSpec" | "RolloutAborted" | "ProgressDeadlineExceeded"
        )
    };
    if let Some(failure) = Condition::all(object).find(fails) {
        return failure.means(Degraded);
    }
    if object.0["spec"]["paused"] == true || !object.list("/status/pauseConditions").is_empty() {
        return Suspended.because("The Rollout is paused");
    }
    let blue_green = object.0["spec"]["strategy"]["blueGreen"].is_object();
    let current = object.text("/status/currentPodHash");
    let stable = match object.text("/status/stableRS") {
        "" => object.text("/status/canary/stableRS"),
        stable => stable,
    };
    let promoted = if blue_green {
        object.text("/status/blueGreen/activeSelector") == current
            && (stable.is_empty() || stable == current)
    } else {
        stable == current
    };
    if let Some(waiting) = short_of(
        object,
        "updatedReplicas",
        desired_replicas(object),
        "updated",
    ) {
        return waiting;
    }
    let updated = count(object, "updatedReplicas");
    if let Some(waiting) = short_of(object, "availableReplicas", updated, "available") {
        return waiting;
    }
    // A blue-green Rollout keeps its old pods for a while on purpose.
    if !blue_green && let Some(waiting) = old_pods(object) {
        return waiting;
    }
    if current.is_empty() || !promoted {
        return Progressing.because("Waiting for promotion");
    }
    Healthy.into()
}

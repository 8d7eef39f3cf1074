//! The kinds that run pods.

use tandem_manifest::Object;

use super::{
    Health,
    Status::{Degraded, Healthy, Progressing, Suspended},
    conditions::Condition,
    count, desired_replicas, generation, number, unobserved,
};

fn is_observed(object: &Object) -> bool {
    count(object, "observedGeneration") >= generation(object)
}

/// Progressing while the counter `field` is below `wanted`.
pub(super) fn short_of(object: &Object, field: &str, wanted: i64, state: &str) -> Option<Health> {
    let have = count(object, field);
    if have >= wanted {
        return None;
    }
    Some(Progressing.because(format!("Waiting for pods: {have} of {wanted} are {state}")))
}

/// Progressing while pods of an earlier template remain.
pub(super) fn old_pods(object: &Object) -> Option<Health> {
    let old = count(object, "replicas").saturating_sub(count(object, "updatedReplicas"));
    if old <= 0 {
        return None;
    }
    Some(Progressing.because(format!("Waiting for old pods to stop: {old} left")))
}

pub(super) fn deployment(object: &Object) -> Health {
    if object.0["spec"]["paused"] == true {
        return Suspended.because("The Deployment is paused");
    }
    if !is_observed(object) {
        return unobserved();
    }
    if let Some(late) = Condition::find(object, "Progressing")
        .filter(|condition| condition.reason() == "ProgressDeadlineExceeded")
    {
        return late.means(Degraded);
    }
    let desired = desired_replicas(object);
    let updated = count(object, "updatedReplicas");
    let waiting = short_of(object, "updatedReplicas", desired, "updated")
        .or_else(|| old_pods(object))
        .or_else(|| short_of(object, "availableReplicas", updated, "available"));
    match (waiting, Condition::find_true(object, "ReplicaFailure")) {
        // A quota or an admission policy that refuses the pods shows nowhere else on the
        // Deployment.
        (Some(_), Some(failure)) => failure.means(Progressing),
        (Some(waiting), None) => waiting,
        (None, _) => Healthy.into(),
    }
}

pub(super) fn stateful_set(object: &Object) -> Health {
    if count(object, "observedGeneration") == 0 || !is_observed(object) {
        return unobserved();
    }
    let desired = desired_replicas(object);
    if let Some(waiting) = short_of(object, "readyReplicas", desired, "ready") {
        return waiting;
    }
    let strategy = &object.0["spec"]["updateStrategy"];
    if strategy["type"] == "OnDelete" {
        return Healthy.into();
    }
    if strategy["rollingUpdate"].is_object() {
        let partition = number(object, "/spec/updateStrategy/rollingUpdate/partition").unwrap_or(0);
        return short_of(
            object,
            "updatedReplicas",
            desired.saturating_sub(partition),
            "updated",
        )
        .unwrap_or(Healthy.into());
    }
    match object.text("/status/updateRevision") {
        revision if revision == object.text("/status/currentRevision") => Healthy.into(),
        revision => Progressing.because(format!(
            "Waiting for every pod to reach revision {revision}"
        )),
    }
}

pub(super) fn daemon_set(object: &Object) -> Health {
    if !is_observed(object) {
        return unobserved();
    }
    if object.text("/spec/updateStrategy/type") == "OnDelete" {
        return Healthy.into();
    }
    let desired = count(object, "desiredNumberScheduled");
    short_of(object, "updatedNumberScheduled", desired, "updated")
        .or_else(|| short_of(object, "numberAvailable", desired, "available"))
        .unwrap_or(Healthy.into())
}

pub(super) fn replica_set(object: &Object) -> Health {
    if !is_observed(object) {
        return unobserved();
    }
    if let Some(failure) = Condition::find_true(object, "ReplicaFailure") {
        return failure.means(Degraded);
    }
    let desired = desired_replicas(object);
    short_of(object, "availableReplicas", desired, "available").unwrap_or(Healthy.into())
}

/// Unlike in Argo CD, a resumed Job is not Healthy until it completes: a sync would move on from a
/// running hook.
pub(super) fn job(object: &Object) -> Health {
    [
        ("Failed", Degraded),
        ("Complete", Healthy),
        ("Suspended", Suspended),
    ]
    .into_iter()
    .find_map(|(kind, status)| Some(Condition::find_true(object, kind)?.means(status)))
    .unwrap_or_else(|| Progressing.because("Waiting for the Job to complete"))
}

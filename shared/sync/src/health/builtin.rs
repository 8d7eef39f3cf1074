//! Kubernetes' own kinds that run no pods.

use serde_json::Value;
use tandem_manifest::Object;

use super::{
    Health,
    Status::{Degraded, Healthy, Progressing, Unknown},
    conditions::Condition,
};

/// Where `autoscaling/v1`, which has no such field, keeps an autoscaler's conditions.
const V1_CONDITIONS: &str = "autoscaling.alpha.kubernetes.io/conditions";

pub(super) fn volume_claim(object: &Object) -> Health {
    match object.text("/status/phase") {
        "Bound" => Healthy.into(),
        "Pending" => Progressing.because("Waiting for a volume"),
        "Lost" => Degraded.because("The claim's volume is gone"),
        _ => Unknown.because("The claim reports no known phase"),
    }
}

pub(super) fn service(object: &Object) -> Health {
    match object.text("/spec/type") {
        "LoadBalancer" => load_balancer(object),
        _ => Healthy.into(),
    }
}

pub(super) fn load_balancer(object: &Object) -> Health {
    match object.list("/status/loadBalancer/ingress") {
        [] => Progressing.because("Waiting for a load balancer's address"),
        _ => Healthy.into(),
    }
}

pub(super) fn namespace(object: &Object) -> Health {
    match object.text("/status/phase") {
        "Terminating" => Progressing.because("Waiting for deletion to finish"),
        _ => Healthy.into(),
    }
}

pub(super) fn autoscaler(object: &Object) -> Health {
    let annotated: Vec<Value> = match object
        .annotation(V1_CONDITIONS)
        .map(serde_json::from_str)
        .transpose()
    {
        Ok(conditions) => conditions.unwrap_or_default(),
        Err(_) => {
            return Unknown.because(format!("The annotation {V1_CONDITIONS} is not a JSON list"));
        }
    };
    let conditions = || Condition::all(object).chain(annotated.iter().map(Condition::new));
    let fails = |reason: &str| {
        matches!(
            reason,
            "FailedGetScale"
                | "FailedUpdateScale"
                | "FailedComputeMetricsReplicas"
                | "InvalidSelector"
        ) || (reason.starts_with("FailedGet") && reason.ends_with("Metric"))
    };
    if let Some(failure) = conditions().find(|condition| fails(condition.reason())) {
        return failure.means(Degraded);
    }
    match conditions().find(|condition| {
        matches!(condition.kind(), "AbleToScale" | "ScalingLimited") && condition.is_true()
    }) {
        Some(able) => able.means(Healthy),
        None => Progressing.because("Waiting for the autoscaler to find its target"),
    }
}

pub(super) fn api_service(object: &Object) -> Health {
    match Condition::find(object, "Available") {
        Some(available) => available.means(if available.is_true() {
            Healthy
        } else {
            Progressing
        }),
        None => Progressing.because("Waiting for the API to be available"),
    }
}

pub(super) fn definition(object: &Object) -> Health {
    if Condition::find_true(object, "Established").is_some() {
        return Healthy.into();
    }
    match Condition::find(object, "NamesAccepted").filter(|accepted| accepted.is_false()) {
        Some(conflict) => conflict.means(Degraded),
        None => Progressing.because("Waiting for the definition to be established"),
    }
}

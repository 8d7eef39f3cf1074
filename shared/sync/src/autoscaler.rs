//! The kinds of object that set a workload's replicas.

use tandem_manifest::{Object, ObjectId, api_group};

/// A kind that scales workloads.
pub(crate) struct AutoscalerKind {
    pub api_version: &'static str,
    pub kind: &'static str,
    /// The field of its `spec` that names the workload.
    reference: &'static str,
    /// The field manager under which its controller scales.
    pub manager: &'static str,
}

const fn scaler(
    api_version: &'static str,
    kind: &'static str,
    reference: &'static str,
    manager: &'static str,
) -> AutoscalerKind {
    AutoscalerKind {
        api_version,
        kind,
        reference,
        manager,
    }
}

pub(crate) static AUTOSCALER_KINDS: [AutoscalerKind; 5] = [
    scaler(
        "autoscaling/v2",
        "HorizontalPodAutoscaler",
        "scaleTargetRef",
        "kube-controller-manager",
    ),
    scaler("keda.sh/v1alpha1", "ScaledObject", "scaleTargetRef", "keda"),
    scaler(
        "autoscaling.gke.io/v1beta1",
        "MultidimPodAutoscaler",
        "scaleTargetRef",
        "vpa-recommender",
    ),
    scaler("flagger.app/v1beta1", "Canary", "targetRef", "flagger"),
    scaler(
        "argoproj.io/v1alpha1",
        "Rollout",
        "workloadRef",
        "rollouts-controller",
    ),
];

/// The workload whose replicas this object sets, if it is an autoscaler.
pub(crate) fn scaled_by(object: &Object) -> Option<ObjectId> {
    let is_its_kind = |known: &&AutoscalerKind| {
        api_group(known.api_version) == object.group() && known.kind == object.kind()
    };
    let reference = &object.0["spec"][AUTOSCALER_KINDS.iter().find(is_its_kind)?.reference];
    let field = |name: &str| reference[name].as_str();
    // A Rollout that only borrows a Deployment's template leaves its replicas alone.
    if object.kind() == "Rollout" && matches!(field("scaleDown"), None | Some("never")) {
        return None;
    }
    let group = api_group(field("apiVersion").unwrap_or("apps/v1"));
    Some(ObjectId::new(
        group,
        field("kind").unwrap_or("Deployment"),
        object.namespace(),
        field("name")?,
    ))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_autoscaler_names_its_workload() {
        let web = |group: &str, kind: &str| Some(ObjectId::new(group, kind, "", "web"));
        let rollout =
            json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "name": "web"});
        for (api_version, kind, spec, expected) in [
            (
                "autoscaling/v1",
                "HorizontalPodAutoscaler",
                json!({"scaleTargetRef": rollout}),
                web("argoproj.io", "Rollout"),
            ),
            (
                "keda.sh/v1alpha1",
                "ScaledObject",
                json!({"scaleTargetRef": {"name": "web"}}),
                web("apps", "Deployment"),
            ),
            (
                "argoproj.io/v1alpha1",
                "Rollout",
                json!({"workloadRef": {"name": "web"}}),
                None,
            ),
            (
                "argoproj.io/v1alpha1",
                "Rollout",
                json!({"workloadRef": {"name": "web", "scaleDown": "onsuccess"}}),
                web("apps", "Deployment"),
            ),
            (
                "autoscaling.k8s.io/v1",
                "VerticalPodAutoscaler",
                json!({"targetRef": {"name": "web"}}),
                None,
            ),
        ] {
            let autoscaler = Object(json!({"apiVersion": api_version, "kind": kind, "spec": spec}));
            assert_eq!(scaled_by(&autoscaler), expected, "{kind}");
        }
    }
}

//! The fields that are tolerated without any rule from the user.

use std::sync::LazyLock;

use serde_json::json;

use super::{
    pattern::{Pattern, Step},
    tolerance::{REPLICAS, RuleScope, ToleranceRule},
};

/// Group and kind (`*` for any), and the places that the server or a controller fills in.
const FILLED_IN: &[(&str, &str, &[&str])] = &[
    (
        "*",
        "*",
        &["/spec/template/metadata/annotations/kubectl.kubernetes.io~1restartedAt"],
    ),
    (
        "",
        "Namespace",
        &[
            "/spec/finalizers",
            "/metadata/labels/kubernetes.io~1metadata.name",
        ],
    ),
    (
        "",
        "Service",
        &[
            "/spec/clusterIP",
            "/spec/clusterIPs",
            "/spec/ports/*/nodePort",
            "/spec/healthCheckNodePort",
        ],
    ),
    (
        "",
        "PersistentVolumeClaim",
        &["/spec/volumeName", "/spec/storageClassName"],
    ),
    ("", "PersistentVolume", &["/spec/claimRef"]),
    ("", "Pod", &["/spec/nodeName", "/spec/ephemeralContainers"]),
    (
        "batch",
        "Job",
        &["/spec/selector", "/spec/template/metadata/labels"],
    ),
    (
        "admissionregistration.k8s.io",
        "*",
        &["/webhooks/*/clientConfig/caBundle"],
    ),
    ("apiregistration.k8s.io", "APIService", &["/spec/caBundle"]),
    (
        "apiextensions.k8s.io",
        "CustomResourceDefinition",
        &["/spec/conversion/webhook/clientConfig/caBundle"],
    ),
    // The server does not always record who scales a workload, and a manifest without replicas
    // leaves them to others.
    ("apps", "*", &[REPLICAS]),
    ("", "ReplicationController", &[REPLICAS]),
    // `kubectl argo rollouts` restarts, pauses and promotes through the first two.
    (
        "argoproj.io",
        "Rollout",
        &["/spec/restartAt", "/spec/paused", REPLICAS],
    ),
    // Requests to an engine, which people may make with kubectl.
    (
        "configsync.gke.io",
        "*",
        &["/metadata/annotations/tandem.gitops~1*"],
    ),
    (
        "argoproj.io",
        "*",
        &[
            "/metadata/annotations/tandem.gitops~1*",
            "/metadata/annotations/argocd.argoproj.io~1refresh",
            "/metadata/annotations/argocd.argoproj.io~1application-set-refresh",
            "/metadata/annotations/argocd.argoproj.io~1deletion-approved",
        ],
    ),
];

/// Each built-in rule, and when it applies.
pub(super) static BUILT_IN: LazyLock<Vec<(ToleranceRule, RuleScope)>> = LazyLock::new(|| {
    let filled_in = FILLED_IN
        .iter()
        .map(|(group, kind, paths)| (rule(group, kind, paths), RuleScope::Undeclared));
    let others = [
        (
            rule(
                "",
                "Service",
                &["/spec/selector/rollouts-pod-template-hash"],
            ),
            RuleScope::Always,
        ),
        (aks_exemptions(), RuleScope::ExtraItems),
    ];
    filled_in.chain(others).collect()
});

/// AKS keeps every webhook away from its own namespaces by adding these expressions, and adds them
/// again if they are removed.
fn aks_exemptions() -> ToleranceRule {
    let expressions = [
        json!({"key": "control-plane", "operator": "NotIn", "values": ["true"]}),
        json!({"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]}),
        json!({"key": "control-plane", "operator": "DoesNotExist"}),
    ];
    let mut rule = rule(
        "admissionregistration.k8s.io",
        "*",
        &["/webhooks/*/namespaceSelector/matchExpressions"],
    );
    let Pattern(list) = rule.paths.remove(0);
    let path = |expression| Pattern([list.clone(), vec![Step::Item(expression)]].concat());
    ToleranceRule {
        paths: expressions.map(path).into(),
        ..rule
    }
}

/// `*` stands for any group or kind.
pub(super) fn rule(group: &str, kind: &str, paths: &[&str]) -> ToleranceRule {
    let given = |text: &str| match text {
        "*" => None,
        name => Some(name.to_owned()),
    };
    ToleranceRule {
        group: given(group),
        kind: given(kind),
        paths: paths
            .iter()
            .map(|path| path.parse().expect("a built-in path is a pointer"))
            .collect(),
        ..ToleranceRule::default()
    }
}

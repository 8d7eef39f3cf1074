//! A tenant's Namespaces, and the policies that bound what runs in them.

use serde_json::{Value, json};
use tandem_manifest::Object;

use super::{
    object,
    spec::{Limits, Spec, Tenant},
};

/// The name of the ResourceQuota and of the LimitRange.
const NAME: &str = "tenant";
/// For each resource, the request and the limit of a container that states none.
const DEFAULTS: [(&str, &str, &str); 2] = [("cpu", "100m", "500m"), ("memory", "128Mi", "512Mi")];

pub fn namespace(tenant: &Tenant, name: &str) -> Object {
    let mut namespace = object("v1", "Namespace", "", name, json!({}));
    namespace.0["metadata"]["labels"] = json!(tenant.spec.namespace_labels);
    for mode in ["enforce", "warn", "audit"] {
        namespace.0["metadata"]["labels"][format!("pod-security.kubernetes.io/{mode}")] =
            json!(tenant.spec.pod_security);
    }
    namespace
}

/// The quota, limits and network policies of one namespace.
pub fn policies(tenant: &Tenant, namespace: &str) -> Vec<Object> {
    let mut objects = Vec::new();
    if !tenant.spec.quota.is_empty() {
        let hard = as_text(json!(tenant.spec.quota));
        objects.push(object(
            "v1",
            "ResourceQuota",
            namespace,
            NAME,
            json!({"spec": {"hard": hard}}),
        ));
    }
    let mut limits = as_text(json!(limits(&tenant.spec)));
    limits["type"] = "Container".into();
    objects.push(object(
        "v1",
        "LimitRange",
        namespace,
        NAME,
        json!({"spec": {"limits": [limits]}}),
    ));
    objects.extend(network_policies().map(|(name, mut spec)| {
        spec["podSelector"] = json!({});
        object(
            "networking.k8s.io/v1",
            "NetworkPolicy",
            namespace,
            name,
            json!({"spec": spec}),
        )
    }));
    objects
}

/// Fills in the defaults of each resource that the Tenant's `limits` do not mention.
fn limits(spec: &Spec) -> Limits {
    let mut limits = spec.limits.clone();
    for (resource, request, limit) in DEFAULTS {
        let Limits {
            default_request,
            default,
            min,
            max,
        } = &spec.limits;
        if [default_request, default, min, max]
            .iter()
            .any(|amounts| amounts.contains_key(resource))
        {
            continue;
        }
        limits
            .default_request
            .insert(resource.into(), request.into());
        // A default limit makes a Pod invalid if it requests more, so there is one only where the
        // quota needs it.
        if spec.quota.contains_key(&format!("limits.{resource}")) {
            limits.default.insert(resource.into(), limit.into());
        }
    }
    limits
}

/// Writes numbers as strings, as the API server stores quantities.
fn as_text(amounts: Value) -> Value {
    match amounts {
        Value::Object(map) => map
            .into_iter()
            .map(|(key, value)| (key, as_text(value)))
            .collect(),
        Value::Number(number) => number.to_string().into(),
        other => other,
    }
}

fn network_policies() -> [(&'static str, Value); 3] {
    let neighbours = json!([{"podSelector": {}}]);
    let dns = json!({
        "to": [{"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "kube-system"}}}],
        "ports": [{"protocol": "UDP", "port": 53}, {"protocol": "TCP", "port": 53}],
    });
    let both = json!(["Ingress", "Egress"]);
    [
        ("default-deny", json!({"policyTypes": both})),
        (
            "allow-same-namespace",
            json!({"policyTypes": both, "ingress": [{"from": neighbours}], "egress": [{"to": neighbours}]}),
        ),
        (
            "allow-dns",
            json!({"policyTypes": ["Egress"], "egress": [dns]}),
        ),
    ]
}

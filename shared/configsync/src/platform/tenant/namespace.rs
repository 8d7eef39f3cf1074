//! A tenant's Namespaces, and the policies that limit what runs in them.

use serde_json::{Value, json};
use tandem_manifest::Object;

use super::{
    network, object,
    spec::{Limits, Spec, Tenant},
};

/// The name of the ResourceQuota and of the LimitRange.
const NAME: &str = "tenant";
/// The request and the limit of a container that states none.
const DEFAULTS: [ContainerDefault; 2] = [
    ContainerDefault {
        resource: "cpu",
        request: "100m",
        limit: "500m",
    },
    ContainerDefault {
        resource: "memory",
        request: "128Mi",
        limit: "512Mi",
    },
];

struct ContainerDefault {
    resource: &'static str,
    request: &'static str,
    limit: &'static str,
}

pub fn namespace(tenant: &Tenant, name: &str) -> Object {
    let mut labels = json!(tenant.spec.namespace_labels);
    for mode in ["enforce", "warn", "audit"] {
        labels[format!("pod-security.kubernetes.io/{mode}")] = json!(tenant.spec.pod_security);
    }
    let mut namespace = object("v1", "Namespace", "", name, json!({}));
    namespace.metadata_mut().insert("labels".into(), labels);
    namespace
}

/// The quota, limits and network policies of one namespace.
pub fn policies(tenant: &Tenant, namespace: &str) -> Vec<Object> {
    let mut objects = Vec::new();
    let mut add = |api_version, kind, name, spec: Value| {
        objects.push(object(
            api_version,
            kind,
            namespace,
            name,
            json!({"spec": spec}),
        ));
    };
    if !tenant.spec.quota.is_empty() {
        let hard = as_text(json!(tenant.spec.quota));
        add("v1", "ResourceQuota", NAME, json!({"hard": hard}));
    }
    let mut limits = as_text(json!(limits(&tenant.spec)));
    limits["type"] = "Container".into();
    add("v1", "LimitRange", NAME, json!({"limits": [limits]}));
    for (name, mut spec) in network::policies(&tenant.spec.network) {
        spec["podSelector"] = json!({});
        add("networking.k8s.io/v1", "NetworkPolicy", name, spec);
    }
    objects
}

/// Fills in the defaults of each resource that the Tenant's `limits` do not mention.
fn limits(spec: &Spec) -> Limits {
    let mut limits = spec.limits.clone();
    let given = [
        &spec.limits.default_request,
        &spec.limits.default,
        &spec.limits.min,
        &spec.limits.max,
    ];
    for ContainerDefault {
        resource,
        request,
        limit,
    } in DEFAULTS
    {
        if given.iter().any(|amounts| amounts.contains_key(resource)) {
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

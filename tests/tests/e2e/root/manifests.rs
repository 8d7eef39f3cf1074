//! Manifests that several tests use.

/// Long enough for a few polls, and for anything that an event would trigger.
pub const A_WHILE: std::time::Duration = std::time::Duration::from_millis(1500);

pub const DENY_ALL: &str = "
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: deny-all, namespace: $NS}
spec: {podSelector: {}, policyTypes: [Ingress]}
";

pub const WIDGET: &str = "{apiVersion: $NS.example.com/v1, kind: Widget, \
    metadata: {name: one, namespace: $NS}, size: 1}";

pub const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.$NS.example.com}
spec:
  group: $NS.example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - name: v1
    served: true
    storage: true
    schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

pub fn config_map(name: &str, value: &str) -> String {
    annotated(name, value, "")
}

pub fn annotated(name: &str, value: &str, annotations: &str) -> String {
    format!(
        "---\napiVersion: v1\nkind: ConfigMap\n\
         metadata: {{name: {name}, namespace: $NS, annotations: {{{annotations}}}}}\n\
         data: {{key: '{value}'}}\n"
    )
}

pub fn claim(mode: &str, size: &str, annotations: &str) -> String {
    format!(
        "---\n{{apiVersion: v1, kind: PersistentVolumeClaim, \
         metadata: {{name: data, namespace: $NS, annotations: {{{annotations}}}}}, \
         spec: {{accessModes: [{mode}], resources: {{requests: {{storage: {size}}}}}}}}}\n"
    )
}

pub fn config_maps(prefix: &str, count: usize) -> String {
    (0..count)
        .map(|index| config_map(&format!("{prefix}-{index}"), "x"))
        .collect()
}

/// `more` goes into the spec.
pub fn deployment(image: &str, more: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: web, namespace: $NS}}
spec:
  {more}
  selector: {{matchLabels: {{app: web}}}}
  template:
    metadata: {{labels: {{app: web}}}}
    spec:
      containers:
      - {{name: web, image: '{image}', ports: [{{containerPort: 80}}], \
          resources: {{limits: {{cpu: 1000m}}}}}}
"
    )
}

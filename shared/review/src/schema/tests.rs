use tandem_manifest::read;

use super::*;

const WIDGETS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: widgets.example.com}
spec:
  group: example.com
  scope: Namespaced
  names: {kind: Widget, plural: widgets}
  versions:
  - {name: v0, served: false}
  - name: v1
    served: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            required: [colour, size]
            properties:
              colour: {type: string, enum: [red, blue]}
              size: {type: integer, default: 1}
              port: {x-kubernetes-int-or-string: true}
              free:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties: {a: {type: string}}
";

fn messages(api_version: &str, kind: &str, body: &str) -> Vec<String> {
    let text = format!(
        "{WIDGETS}---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: a}}, {body}}}"
    );
    let manifests = read::file("a.yaml", text.as_bytes()).unwrap();
    let mut schemas = Schemas::default();
    schemas.define(manifests.iter().map(|manifest| &manifest.object));
    manifests
        .iter()
        .flat_map(|manifest| schemas.check(manifest))
        .map(|problem| problem.message)
        .collect()
}

#[test]
fn what_the_server_accepts_has_no_finding() {
    for (api_version, kind, body) in [
        (
            "v1",
            "ResourceQuota",
            "spec: {hard: {cpu: 0.5, memory: 1Gi, pods: '1e3', a: 100m}}, status: {any: 1}",
        ),
        (
            "v1",
            "Service",
            "spec: {selector: null, ports: [{port: 80, targetPort: http}, {targetPort: 8}]}",
        ),
        ("v1", "Pod", "spec: {hostnameOverride: a}"),
        (
            "rbac.authorization.k8s.io/v1",
            "RoleBinding",
            "roleRef: {kind: Role, name: a}",
        ),
        (
            "example.com/v1",
            "Widget",
            "spec: {colour: red, port: http, free: {b: 1}}",
        ),
        ("resource.k8s.io/v1", "DeviceClass", "spec: {}"),
        ("serving.knative.dev/v1", "Service", "spec: {any: 1}"),
    ] {
        assert_eq!(messages(api_version, kind, body), [""; 0], "{kind}");
    }
}

#[test]
fn names_and_labels_follow_the_servers_rules() {
    for (kind, metadata, is_valid) in [
        (
            "ConfigMap",
            "name: a.b-1, labels: {example.com/A_b: V1.2, empty: ''}",
            true,
        ),
        ("ConfigMap", "name: my_map", false),
        ("Service", "name: a.b", false),
        ("ConfigMap", "name: a, labels: {team: two words}", false),
        ("ConfigMap", "name: a, labels: {a/b/c: x}", false),
    ] {
        let text = format!("{{apiVersion: v1, kind: {kind}, metadata: {{{metadata}}}}}");
        let manifest = read::file("a.yaml", text.as_bytes()).unwrap().remove(0);
        assert_eq!(
            Schemas::default().check(&manifest).is_empty(),
            is_valid,
            "{metadata}"
        );
    }
}

#[test]
fn each_error_is_named_once_with_its_path_and_a_remedy() {
    for (api_version, kind, body, expected) in [
        (
            "apps/v1",
            "Deployment",
            "spec: {replcas: 1}",
            "spec.replcas is not a known field; did you mean replicas?",
        ),
        (
            "apps/v1",
            "Deployment",
            "replicas: 1",
            "replicas is not a known field; check its spelling and indentation",
        ),
        (
            "apps/v1",
            "Deployment",
            "spec: {replicas: '1'}",
            "spec.replicas must be a whole number, not text; remove",
        ),
        (
            "v1",
            "Pod",
            "spec: {containers: [{env: [{value: 1}]}]}",
            "spec.containers[0].env[0].value must be text",
        ),
        (
            "v1",
            "ConfigMap",
            "data: {debug: no}",
            "data.debug must be text, not a boolean; put it in quotes",
        ),
        (
            "v1",
            "ResourceQuota",
            "spec: {hard: {memory: 16GB}}",
            "spec.hard.memory must be a quantity",
        ),
        (
            "extensions/v1beta1",
            "Ingress",
            "spec: {}",
            "apiVersion extensions/v1beta1 has no Ingress; write networking",
        ),
        (
            "v1",
            "Configmap",
            "data: {}",
            "kind Configmap is not in v1; did you mean ConfigMap?",
        ),
        (
            "example.com/v1",
            "widget",
            "spec: {}",
            "kind widget is not in example.com; did you mean Widget?",
        ),
        (
            "tandem.gitops/v1alpha1",
            "tenant",
            "spec: {}",
            "kind tenant is not in tandem.gitops; did you mean Tenant?",
        ),
        (
            "example.com/v0",
            "Widget",
            "spec: {}",
            "apiVersion has a version that Widget.example.com lacks",
        ),
        (
            "example.com/v1",
            "Widget",
            "spec: {color: red}",
            "spec.color is not a known field; did you mean colour?",
        ),
        (
            "example.com/v1",
            "Widget",
            "spec: {colour: green}",
            r#"spec.colour must be one of "red", "blue""#,
        ),
        (
            "example.com/v1",
            "Widget",
            "spec: {size: 2}",
            "spec.colour is missing",
        ),
    ] {
        let found = messages(api_version, kind, body);
        assert!(
            found.len() == 1 && found[0].starts_with(expected),
            "{body}: {found:?}"
        );
    }
}

use tandem_manifest::{Code, read};

use super::*;

/// Each line is a document's flow mapping without its braces.
fn desired(lines: &[&str]) -> Result<Desired, Vec<Problem>> {
    let text: String = lines
        .iter()
        .map(|line| format!("--- \n{{{line}}}\n"))
        .collect();
    let declared =
        Draft::new("root-sync", read::file("a.yaml", text.as_bytes())).expand("root-sync", None)?;
    declared.resolve(&declared.known_scopes())
}

fn config_map(name: &str, annotations: &str) -> String {
    format!(
        "apiVersion: v1, kind: ConfigMap, metadata: {{name: {name}, namespace: shop, annotations: \
         {{{annotations}}}}}"
    )
}

fn depending(name: &str, on: &str) -> String {
    config_map(name, &format!("config.kubernetes.io/depends-on: '{on}'"))
}

fn errors(lines: &[&str]) -> Vec<(Code, String)> {
    let problems = desired(lines).err().unwrap_or_default();
    problems
        .into_iter()
        .map(|problem| (problem.code, problem.object.unwrap().name))
        .collect()
}

#[test]
fn namespaces_are_resolved_by_scope_and_never_by_guess() {
    let desired = desired(&[
        "apiVersion: example.com/v1, kind: Later, metadata: {name: c}",
        "apiVersion: example.com/v1, kind: Widget, metadata: {name: d}",
        "apiVersion: v1, kind: ConfigMap, metadata: {name: a}",
        "apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: b, \
         namespace: shop}",
        "apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: \
         widgets.example.com}, spec: {group: example.com, scope: Namespaced, names: {kind: \
         Widget, plural: widgets}}",
    ])
    .unwrap();
    let ids: Vec<_> = desired
        .targets
        .iter()
        .map(|target| target.id.to_string())
        .collect();
    let crd = "CustomResourceDefinition widgets.example.com";
    assert_eq!(
        ids,
        [
            crd,
            "ConfigMap default/a",
            "ClusterRole b",
            "Later c",
            "Widget default/d"
        ]
    );
    assert_eq!(
        desired.unknown_kinds,
        [GroupKind::new("example.com", "Later")].into()
    );
    assert_eq!(
        desired.prerequisites(&desired.targets[4].id),
        [desired.targets[0].id.clone()]
    );
    assert_eq!(
        Owner::of(&desired.targets[1].object()),
        Some(Owner::Root("root-sync".into()))
    );
}

#[test]
fn a_duplicate_is_found_after_namespaces_are_resolved() {
    let implied = "apiVersion: v1, kind: ConfigMap, metadata: {name: a}";
    let named = "apiVersion: v1, kind: ConfigMap, metadata: {name: a, namespace: default}";
    assert_eq!(
        errors(&[implied, named]),
        [(code::DECLARED_TWICE, "a".into())]
    );
}

#[test]
fn a_misspelt_safeguard_is_an_error() {
    let misspelt = config_map("a", "client.lifecycle.config.k8s.io/deletion: detatch");
    assert_eq!(
        errors(&[&misspelt]),
        [(code::INVALID_DIRECTIVE, "a".into())]
    );
}

#[test]
fn only_the_objects_on_a_cycle_are_blamed_for_it() {
    let on = |name: &str| format!("/namespaces/shop/ConfigMap/{name}");
    let a = depending("a", &on("b"));
    let b = depending("b", &format!("{}, {}", on("a"), on("leaf")));
    let found = errors(&[
        &a,
        &b,
        &depending("outside", &on("a")),
        &config_map("leaf", ""),
    ]);
    assert_eq!(
        found,
        [
            (code::DEPENDENCY_CYCLE, "a".into()),
            (code::DEPENDENCY_CYCLE, "b".into())
        ]
    );

    let namespace = format!(
        "apiVersion: v1, kind: Namespace, metadata: {{name: shop, annotations: \
         {{config.kubernetes.io/depends-on: {}}}}}",
        on("a")
    );
    assert_eq!(errors(&[&namespace, &config_map("a", "")]).len(), 2);
}

#[test]
fn a_dependency_must_be_well_formed_and_declared() {
    for on in ["ConfigMap/b", "/namespaces/shop/ConfigMap/absent"] {
        assert_eq!(
            errors(&[&depending("a", on)]),
            [(code::INVALID_DEPENDENCY, "a".into())]
        );
    }
}

#[test]
fn a_malformed_backend_of_a_webhook_is_left_for_the_api_server_to_refuse() {
    let webhook = "apiVersion: admissionregistration.k8s.io/v1, \
                   kind: ValidatingWebhookConfiguration, metadata: {name: check}, \
                   webhooks: [{clientConfig: {service: {namespace: shop, name: check}}}]";
    let metadata = "metadata: {name: check, namespace: shop}";
    for (service_spec, deployment_spec) in [("[]", "{}"), ("{selector: {a: b}}", "{template: []}")]
    {
        let service = format!("apiVersion: v1, kind: Service, {metadata}, spec: {service_spec}");
        let deployment =
            format!("apiVersion: apps/v1, kind: Deployment, {metadata}, spec: {deployment_spec}");
        let desired = desired(&[webhook, &service, &deployment]).unwrap();
        let configuration = desired.targets.last().unwrap();
        assert_eq!(
            desired.backends(&configuration.id),
            [ObjectId::new("", "Service", "shop", "check")]
        );
    }
}

use std::collections::BTreeSet;

use super::*;
use crate::platform::fixture::{expanded, find, manifests, names, tenant};

const PAYMENTS: &str = "namespaces: [pay, pay-jobs], repos: ['https://git.example.com/pay.git'], \
    quota: {requests.cpu: 8, requests.memory: 16Gi}, members: [{group: devs, role: edit}], \
    apps: [{name: api, path: apps/api}]";

fn shop(fields: &str) -> Vec<Manifest> {
    expanded(
        &tenant("shop", &format!("namespaces: [shop], {fields}")),
        None,
    )
}

#[test]
fn one_file_yields_a_tenants_objects_and_each_points_back_at_the_file() {
    let text = tenant("payments", PAYMENTS);
    let objects = expanded(&text, None);
    assert_eq!(names(&objects, "Namespace"), ["pay", "pay-jobs"]);
    assert_eq!(
        names(&objects, "LimitRange"),
        ["pay/tenant", "pay-jobs/tenant"]
    );
    assert_eq!(names(&objects, "NetworkPolicy").len(), 6);
    assert_eq!(
        names(&objects, "ServiceAccount"),
        ["argocd/tenant-payments"]
    );
    assert_eq!(
        find(&objects, "Namespace", "pay").label("pod-security.kubernetes.io/enforce"),
        Some("restricted")
    );
    assert_eq!(
        find(&objects, "ResourceQuota", "tenant").text("/spec/hard/requests.cpu"),
        "8"
    );
    let project = find(&objects, "AppProject", "payments");
    assert_eq!(
        project.text("/spec/destinationServiceAccounts/1/defaultServiceAccount"),
        "argocd:tenant-payments"
    );
    let app = json!({
        "project": "payments",
        "source": {
            "repoURL": "https://git.example.com/pay.git",
            "targetRevision": "HEAD",
            "path": "apps/api",
        },
        "destination": {"server": "https://kubernetes.default.svc", "namespace": "pay"},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    });
    assert_eq!(find(&objects, "Application", "api").0["spec"], app);
    let origin = manifests(&text).remove(0).origin;
    assert!(objects.iter().all(|manifest| manifest.origin == origin
        && manifest.object.label(TENANT_LABEL) == Some("payments")));
    assert_eq!(
        objects
            .iter()
            .map(|manifest| manifest.object.id())
            .collect::<BTreeSet<_>>()
            .len(),
        objects.len()
    );
}

#[test]
fn an_application_depends_on_its_namespace_policies_and_its_permissions() {
    let objects = expanded(&tenant("payments", PAYMENTS), None);
    let reference = |object: &Object| {
        format!(
            "{}/namespaces/{}/{}/{}",
            object.group(),
            object.namespace(),
            object.kind(),
            object.name()
        )
    };
    let mut reached = BTreeSet::new();
    let mut queue = vec![find(&objects, "Application", "api")];
    while let Some(object) = queue.pop() {
        reached.insert(object.id());
        for dependency in object
            .annotation(DEPENDS_ON)
            .into_iter()
            .flat_map(|list| list.split(','))
        {
            queue.push(
                objects
                    .iter()
                    .map(|manifest| &manifest.object)
                    .find(|object| reference(object) == dependency)
                    .expect(dependency),
            );
        }
    }
    let others = objects
        .iter()
        .map(|manifest| manifest.object.id())
        .filter(|id| !id.is_namespace() && !reached.contains(id));
    let others: Vec<_> = others
        .map(|id| format!("{} {}", id.kind, id.name))
        .collect();
    assert_eq!(
        others,
        [
            "tandem:members:payments",
            "tandem:tenant-edit",
            "tandem:tenant-edit"
        ]
        .map(|name| format!("RoleBinding {name}"))
    );
}

#[test]
fn a_misspelt_tenant_is_an_error_and_another_projects_tenant_is_not() {
    for (api_version, kind, errors) in [
        ("tandem.gitop/v1alpha1", "Tenant", 1),
        ("tandme.gitops/v1alpha1", "Tenant", 1),
        ("tandem.gitops/v1alpha1", "Tennant", 1),
        ("v1alpha1", "tenant", 1),
        ("capsule.clastix.io/v1beta2", "Tenant", 0),
    ] {
        let text = format!("{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: a}}}}");
        let mut problems = Vec::new();
        let kept = expand(manifests(&text), &mut problems);
        assert_eq!((problems.len(), kept.len()), (errors, 1 - errors), "{text}");
    }
}

#[test]
fn no_rule_in_the_engines_namespace_covers_other_tenants_names() {
    for fields in ["", "members: [{user: ci, role: view}]"] {
        let objects = shop(fields);
        let roles = objects
            .iter()
            .map(|manifest| &manifest.object)
            .filter(|object| object.kind() == "Role");
        let names: Vec<_> = roles
            .flat_map(|role| role.list("/rules"))
            .map(|rule| &rule["resourceNames"])
            .collect();
        assert!(!names.is_empty());
        assert!(
            names
                .iter()
                .all(|&names| *names == json!(["shop"]) || *names == json!(["tenant-shop"])),
            "{names:?}"
        );
    }
}

#[test]
fn an_extra_kind_is_opened_in_both_rbac_and_the_project() {
    let is_withheld = |objects: &[Manifest]| {
        let project = find(objects, "AppProject", "shop");
        project
            .list("/spec/namespaceResourceBlacklist")
            .iter()
            .any(|entry| entry["kind"] == "NetworkPolicy")
    };
    assert!(is_withheld(&shop("")));
    let objects = shop(
        "extraKinds: [{group: networking.k8s.io, kind: NetworkPolicy, resource: networkpolicies}]",
    );
    assert!(!is_withheld(&objects));
    assert_eq!(
        find(&objects, "Role", "tandem:extra-kinds:edit").text("/rules/0/resources/0"),
        "networkpolicies"
    );
    assert_eq!(
        find(&objects, "RoleBinding", "tandem:extra-kinds:edit").text("/subjects/0/name"),
        "tenant-shop"
    );
}

#[test]
fn container_defaults_serve_the_quota_and_yield_to_the_tenants_own() {
    let requests = json!({"cpu": "100m", "memory": "128Mi"});
    for (fields, mut expected) in [
        ("", json!({"defaultRequest": requests})),
        (
            "quota: {limits.memory: 4Gi}",
            json!({"defaultRequest": requests, "default": {"memory": "512Mi"}}),
        ),
        (
            "limits: {max: {cpu: 0.05}}",
            json!({"defaultRequest": {"memory": "128Mi"}, "max": {"cpu": "0.05"}}),
        ),
    ] {
        expected["type"] = "Container".into();
        assert_eq!(
            find(&shop(fields), "LimitRange", "tenant").list("/spec/limits"),
            [expected]
        );
    }
}

#[test]
fn app_settings_reach_the_application() {
    let objects = shop(
        "repos: [r], apps: [{name: a, chart: db, revision: 1.2.x, helm: {valuesObject: {probe: \
         null}}, sync: manual, syncOptions: [PruneLast=true], onRemoval: keep, annotations: \
         {team: shop}}, {name: b, path: b}]",
    );
    let app = find(&objects, "Application", "a");
    let helm = json!({"valuesObject": {"probe": null}});
    assert_eq!(
        app.0["spec"]["source"],
        json!({"repoURL": "r", "chart": "db", "targetRevision": "1.2.x", "helm": helm})
    );
    assert_eq!(
        app.0["spec"]["syncPolicy"],
        json!({"syncOptions": ["PruneLast=true"]})
    );
    assert_eq!(app.annotation("team"), Some("shop"));
    assert!(app.list("/metadata/finalizers").is_empty());
    assert_eq!(
        find(&objects, "Application", "b")
            .list("/metadata/finalizers")
            .len(),
        1
    );
}

#[test]
fn a_tenants_metadata_passes_to_its_objects_and_cannot_lower_pod_security() {
    let objects = expanded(
        "apiVersion: tandem.gitops/v1alpha1
kind: Tenant
metadata:
  name: shop
  labels: {cost: retail, pod-security.kubernetes.io/enforce: privileged}
  annotations: {tandem.gitops/deletion: allowed, config.kubernetes.io/depends-on: /Namespace/tools}
spec: {namespaces: [shop], podSecurity: baseline}",
        None,
    );
    let namespace = find(&objects, "Namespace", "shop");
    assert_eq!(
        namespace.annotation("tandem.gitops/deletion"),
        Some("allowed")
    );
    assert_eq!(namespace.label("cost"), Some("retail"));
    assert_eq!(
        namespace.label("pod-security.kubernetes.io/enforce"),
        Some("baseline")
    );
    assert!(
        find(&objects, "AppProject", "shop")
            .annotation(DEPENDS_ON)
            .unwrap()
            .ends_with(",/Namespace/tools")
    );
}

use std::sync::Arc;

use serde_json::Value;
use tandem_manifest::{
    Code, Manifest, Origin,
    claims::{self, Claim},
};
use tandem_sync::Error;

use super::*;
use crate::{appproject::AppProject, rules::options::SyncOptions};

const SERVER: &str = "https://kubernetes.default.svc";

fn declared(objects: &[Value]) -> Result<Declaration, Vec<Problem>> {
    let manifest = |object: &Value| Manifest {
        object: Object(object.clone()),
        origin: Origin::new("a.yaml", 1),
    };
    let kinds = |api_version: &str, kind: &str| match kind {
        "Widget" => Err(Error::UnknownKind {
            api_version: api_version.into(),
            kind: kind.into(),
        }),
        _ => Ok(Arc::new(Kind {
            namespaced: !matches!(kind, "ClusterRole" | "CustomResourceDefinition"),
            ..Kind::namespaced(api_version, kind, &format!("{}s", kind.to_lowercase()))
        })),
    };
    declare(
        objects.iter().map(manifest).collect(),
        &Owner::App("web".into()),
        "shop",
        SyncOptions::default(),
        kinds,
    )
}

fn refusals(object: Value, namespaces: &[&str]) -> Vec<Code> {
    let destinations: Value = namespaces
        .iter()
        .map(|name| json!({"server": SERVER, "namespace": name}))
        .collect();
    let project =
        Object(json!({"metadata": {"name": "shop"}, "spec": {"destinations": destinations}}));
    let project = Project::parse(&AppProject::new(project), "argocd").unwrap();
    let destination = DestinationRef {
        server: SERVER,
        cluster: "in-cluster",
        namespace: "shop",
    };
    let claims = Claims::read(&claims::publish(
        "platform",
        [Claim::new("shop", "", "configmaps", "taken")],
    ));
    let bounds = AdmissionContext {
        project: &project,
        destination,
        cluster: None,
        engine_namespace: "argocd",
    };
    objects(&declared(&[object]).unwrap(), bounds, &claims)
        .iter()
        .map(|problem| problem.code)
        .collect()
}

fn map(metadata: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
}

#[test]
fn each_way_out_of_a_project_is_refused() {
    let role = json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRole",
        "metadata": {"name": "a", "namespace": "shop"},
    });
    for (object, expected) in [
        (map(json!({"name": "a"})), None),
        (
            map(json!({"name": "a", "namespace": "bank"})),
            Some(code::DESTINATION_NOT_PERMITTED),
        ),
        (map(json!({"name": "taken"})), Some(code::ROOT_CLAIM)),
        (
            map(json!({"name": "a", "annotations": {ownership::MANAGED: "enabled"}})),
            Some(code::FORGED_OWNERSHIP_MARKER),
        ),
        (
            map(json!({"name": "a", "labels": {ownership::ENGINE_LABEL: "root"}})),
            Some(code::FORGED_OWNERSHIP_MARKER),
        ),
        (
            map(json!({"name": "a", "labels": {"tandem.gitops/claims": "v1"}})),
            Some(code::FORGED_OWNERSHIP_MARKER),
        ),
        (role, Some(code::KIND_NOT_PERMITTED)),
    ] {
        assert_eq!(
            refusals(object.clone(), &["shop"]),
            Vec::from_iter(expected),
            "{object}"
        );
    }
}

#[test]
fn only_a_project_that_names_the_engines_namespace_may_choose_its_childrens_projects() {
    let child = json!({
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Application",
        "metadata": {"name": "a"},
        "spec": {"project": "bank"},
    });
    assert_eq!(refusals(child.clone(), &["*"]), [code::NESTED_PROJECT]);
    assert_eq!(refusals(child, &["shop", "argocd"]), []);
}

#[test]
fn scope_comes_from_the_server_or_from_a_crd_beside_the_object() {
    let widget =
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "a"}});
    let crd = json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": {
            "group": "example.com",
            "scope": "Cluster",
            "names": {"kind": "Widget"},
            "versions": [{"name": "v1"}],
        },
    });
    assert!(
        declared(std::slice::from_ref(&widget)).unwrap().items[0]
            .kind
            .is_err()
    );
    let mut skipped = crd.clone();
    skipped["metadata"]["annotations"] = json!({"argocd.argoproj.io/hook": "Skip"});
    assert!(
        declared(&[widget.clone(), skipped]).unwrap().items[0]
            .kind
            .is_err()
    );
    let both = declared(&[widget, crd]).unwrap();
    assert!(both.items[1].kind.is_ok() && both.items[1].target.id.namespace.is_empty());
}

#[test]
fn an_object_is_repeated_even_if_only_one_copy_names_its_namespace() {
    let both = declared(&[
        map(json!({"name": "a"})),
        map(json!({"name": "a", "namespace": "shop"})),
    ])
    .unwrap();
    assert_eq!((both.items.len(), both.repeats.len()), (1, 1));
    assert!(declared(&[map(json!({"generateName": "a-"}))]).is_err());
}

#[test]
fn a_hook_is_repeated_only_by_its_name_within_one_phase() {
    for (field, phase, repeats) in [
        ("name", "PreSync", 1),
        ("name", "PostSync", 0),
        ("generateName", "PreSync", 0),
    ] {
        let hook = |phase: &str| {
            map(json!({field: "a", "annotations": {"argocd.argoproj.io/hook": phase}}))
        };
        assert_eq!(
            declared(&[hook("PreSync"), hook(phase)])
                .unwrap()
                .repeats
                .len(),
            repeats,
            "{field} {phase}"
        );
    }
}

//! Each test builds a manifest and a live object with its `managedFields`, and compares them.

mod additions;
mod tolerance;

use serde_json::{Value, json};
use tandem_manifest::{Object, ownership::Engine};

use super::*;

fn object(api_version: &str, kind: &str, mut rest: Value) -> Object {
    rest["apiVersion"] = api_version.into();
    rest["kind"] = kind.into();
    rest["metadata"]["name"] = "a".into();
    Object(rest)
}

/// Each manager's fields were written by an update, unless its name starts with `apply:`.
fn managed(mut object: Object, entries: &[(&str, Value)]) -> Object {
    let entry = |(manager, fields): &(&str, Value)| match manager.strip_prefix("apply:") {
        Some(manager) => json!({"manager": manager, "operation": "Apply", "fieldsV1": fields}),
        None => json!({"manager": manager, "operation": "Update", "fieldsV1": fields}),
    };
    object.0["metadata"]["managedFields"] = entries.iter().map(entry).collect();
    object
}

fn deployment(spec: Value) -> Object {
    object("apps/v1", "Deployment", json!({"spec": spec}))
}

/// An object that root has applied before, from the same manifest.
fn input<'a>(desired: &'a Object, tolerance: &'a Tolerance) -> DiffInput<'a> {
    DiffInput {
        engine: Engine::Root,
        desired,
        previous: Some(desired),
        adoption: Adoption::Earlier(&[]),
        tolerance,
        is_autoscaled: false,
        generated: &[],
        never_overwrites_tolerated: false,
    }
}

fn merged(desired: &Object, live: &Object) -> Value {
    ThreeWayDiff::new(input(desired, &Tolerance::default()), live)
        .merged()
        .0
}

/// `value` at a path of maps, and the `managedFields` that own it.
fn nested(path: &str, value: Value) -> (Value, Value) {
    let wrap = |(value, ownership): (Value, Value), step: &str| {
        (
            json!({step: value}),
            json!({format!("f:{step}"): ownership}),
        )
    };
    path.rsplit(' ').fold((value, json!({})), wrap)
}

#[test]
fn nulls_are_dropped_except_from_an_applications_helm_values() {
    let spec = json!({"a": null, "b": [{"c": null}], "helm": {"valuesObject": {"d": null}}});
    let stripped = |api_version, kind| {
        without_nulls(object(api_version, kind, json!({"spec": spec}))).0["spec"].take()
    };
    assert_eq!(
        stripped("example.com/v1", "Widget"),
        json!({"b": [{}], "helm": {"valuesObject": {}}})
    );
    assert_eq!(
        stripped("argoproj.io/v1alpha1", "Application"),
        json!({"b": [{}], "helm": {"valuesObject": {"d": null}}})
    );
}

#[test]
fn a_report_names_fields_and_managers_and_no_value() {
    let before = deployment(json!({"secret/key": "marker", "list": [1, 2], "empty": {}}));
    let before = managed(
        before,
        &[
            ("kubectl-edit", json!({"f:spec": {"f:list": {}}})),
            ("bystander", json!({"f:x": {}})),
        ],
    );
    let drift =
        Drift::between(&before, &deployment(json!({"list": [1, 3]})), "tandem-root").unwrap();
    assert_eq!(
        drift.to_string(),
        "/spec/empty, /spec/list/1, /spec/secret~1key changed by kubectl-edit"
    );
    assert_eq!(Drift::between(&before, &before, "tandem-root"), None);
}

#[test]
fn status_and_a_sync_request_leave_the_fingerprint_alone() {
    let app = |rest| fingerprint(&object("argoproj.io/v1alpha1", "Application", rest));
    assert_eq!(
        app(json!({"spec": 1})),
        app(json!({"spec": 1, "status": 2, "operation": 3}))
    );
    assert_ne!(app(json!({"spec": 1})), app(json!({"spec": 2})));
}

#[test]
fn a_fuzzed_path_names_only_fields_that_exist() {
    let root = json!({"spec": {"a/b": [{"name": "x"}, 1], "replicas": 2}, "data": {"ca.crt": ""}});
    tandem_fuzz::text(
        &["/spec/a~1b/0/name", "/spec/replicas", "/data/ca.crt"],
        |text| {
            let Ok(pattern) = text.parse::<Pattern>() else {
                return false;
            };
            for found in pattern.find(&root, &mut 0).unwrap() {
                let mut rest = root.clone();
                found.remove_from(&mut rest);
                assert!(found.0.is_empty() || rest != root, "{found}");
            }
            true
        },
    );
}

use serde_json::{Value, json};
use tandem_manifest::{Object, marks::Engine};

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
fn intent<'a>(desired: &'a Object, tolerance: &'a Tolerance) -> Intent<'a> {
    Intent {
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
    View::new(intent(desired, &Tolerance::default()), live)
        .merged()
        .0
}

/// `value` at a path of maps, and the record that owns it.
fn nested(path: &str, value: Value) -> (Value, Value) {
    let wrap = |(value, record): (Value, Value), step: &str| {
        (json!({step: value}), json!({format!("f:{step}"): record}))
    };
    path.rsplit(' ').fold((value, json!({})), wrap)
}

#[test]
fn whether_an_addition_stays_depends_on_where_it_is_and_who_wrote_it() {
    const APPARMOR: &str =
        "spec template metadata annotations container.apparmor.security.beta.kubernetes.io";
    const PRIVILEGE: &str = "spec template spec hostPID";
    let reverting = AdditionPolicy {
        additions: Additions::Revert,
        ..AdditionPolicy::default()
    };
    let extended = AdditionPolicy {
        manual_managers: vec!["script-*".into()],
        ..AdditionPolicy::default()
    };
    let default = &AdditionPolicy::default();
    let root = Engine::Root;
    let tenant = Engine::Tenant;
    for (engine, policy, kind, path, manager, stays) in [
        (root, default, "Deployment", "spec x", "operator", true),
        (root, default, "Deployment", "spec x", "kubectl-edit", false),
        (root, default, "Deployment", "spec x", "oc.exe", false),
        (root, default, "Deployment", "spec x", "octopus", true),
        (root, default, "Deployment", "spec x", "Mozilla", false),
        (
            root,
            default,
            "Deployment",
            "spec x",
            "argocd-controller",
            false,
        ),
        (
            root,
            default,
            "Deployment",
            "spec x",
            "apply:tandem-tenant",
            false,
        ),
        (
            root,
            default,
            "Deployment",
            "spec x",
            "tandem-tenant",
            false,
        ),
        (root, default, "Deployment", "spec x", "tandem-root", false),
        (root, default, "Deployment", "spec x", "helm", true),
        (root, default, "Deployment", APPARMOR, "operator", false),
        (root, default, "Deployment", "spec x", "script-1", true),
        (root, &extended, "Deployment", "spec x", "script-1", false),
        (root, &reverting, "Deployment", "spec x", "operator", false),
        (
            root,
            &reverting,
            "Deployment",
            "spec x",
            "kube-controller-manager",
            true,
        ),
        (
            root,
            default,
            "Deployment",
            "metadata labels x",
            "operator",
            true,
        ),
        (
            root,
            default,
            "Deployment",
            "metadata labels x",
            "kubectl-label",
            false,
        ),
        (
            root,
            &reverting,
            "Deployment",
            "metadata labels x",
            "operator",
            false,
        ),
        (root, default, "Deployment", PRIVILEGE, "operator", false),
        (
            root,
            default,
            "Deployment",
            PRIVILEGE,
            "kube-controller-manager",
            false,
        ),
        (tenant, default, "Deployment", PRIVILEGE, "operator", true),
        (tenant, default, "Deployment", PRIVILEGE, "k9s", false),
        (
            root,
            default,
            "Deployment",
            "spec replicas",
            "kubectl",
            true,
        ),
        (
            root,
            default,
            "AppProject",
            "spec sourceNamespaces",
            "operator",
            false,
        ),
        (
            root,
            default,
            "AppProject",
            "spec sourceNamespaces",
            "kubelet",
            false,
        ),
        (
            root,
            default,
            "AppProject",
            "metadata labels x",
            "operator",
            true,
        ),
        (
            root,
            default,
            "Application",
            "spec source kustomize",
            "operator",
            true,
        ),
        (root, default, "Secret", "data x", "kubectl-edit", true),
        (
            root,
            default,
            "Secret",
            "data x",
            "apply:tandem-tenant",
            true,
        ),
        (
            root,
            default,
            "Secret",
            "data x",
            "apply:tandem-root",
            false,
        ),
        (root, &reverting, "Secret", "data x", "operator", false),
        (
            root,
            default,
            "Secret",
            "metadata labels x",
            "kubectl-edit",
            false,
        ),
    ] {
        let api_version = match kind {
            "Secret" => "v1",
            "Deployment" => "apps/v1",
            _ => "argoproj.io/v1alpha1",
        };
        let (body, record) = nested(path, json!("1"));
        let desired = object(api_version, kind, json!({}));
        let live = managed(object(api_version, kind, body), &[(manager, record)]);
        let tolerance = Tolerance::default().with_policy(policy.clone());
        let merged = View::new(
            Intent {
                engine,
                ..intent(&desired, &tolerance)
            },
            &live,
        )
        .merged();
        let pointer = format!("/{}", path.replace(' ', "/"));
        assert_eq!(
            merged.0.pointer(&pointer).is_some(),
            stays,
            "{engine:?} {kind} {path} by {manager}"
        );
    }
}

#[test]
fn a_persons_list_item_goes_whole_and_an_operators_keeps_its_place() {
    let desired = deployment(json!({"ports": [{"port": 80, "name": "new"}, {"port": 83}]}));
    let key = |port: u8| format!(r#"k:{{"port":{port},"protocol":"TCP"}}"#);
    let owns = |port: u8| json!({"f:spec": {"f:ports": {key(port): {".": {}, "f:port": {}}}}});
    let port = |port: u8| json!({"port": port, "protocol": "TCP"});
    let live = deployment(json!({"ports": [port(82), port(81), port(80)]}));
    let live = managed(
        live,
        &[
            ("apply:tandem-root", owns(80)),
            ("kubectl-edit", owns(81)),
            ("operator", owns(82)),
        ],
    );
    let expected = json!([port(82), {"port": 80, "protocol": "TCP", "name": "new"}, {"port": 83}]);
    assert_eq!(merged(&desired, &live)["spec"]["ports"], expected);
}

#[test]
fn an_item_that_leaves_out_a_key_with_a_default_is_not_taken_for_its_neighbour() {
    for (key, default, other) in [("protocol", "TCP", "UDP"), ("scope", "local", "global")] {
        let desired = deployment(
            json!({"ports": [{"port": 53, "name": "a"}, {"port": 53, key: other, "name": "b"}]}),
        );
        let step = |value: &str| format!("k:{}", json!({"port": 53, key: value}));
        let owned = json!({".": {}, "f:name": {}});
        let record = json!({"f:spec": {"f:ports": {step(default): owned, step(other): owned}}});
        let live =
            deployment(json!({"ports": [{"port": 53, key: other}, {"port": 53, key: default}]}));
        let live = managed(live, &[("apply:tandem-root", record)]);
        let tolerance = Tolerance::default();
        let view = View::new(intent(&desired, &tolerance), &live);
        let expected =
            json!([{"port": 53, key: default, "name": "a"}, {"port": 53, key: other, "name": "b"}]);
        assert_eq!(view.merged().0["spec"]["ports"], expected);
        assert_eq!(view.remarks().warning(), None);
    }
}

#[test]
fn an_atomic_value_may_be_extended_by_a_controller_until_git_changes_it() {
    let declared = json!([{"name": "a", "size": 1}]);
    for (manager, previous, live, stays) in [
        (
            "operator",
            &declared,
            json!([{"name": "b"}, {"name": "a", "size": 1, "more": 1}]),
            true,
        ),
        (
            "kubectl-edit",
            &declared,
            json!([{"name": "a", "size": 1}, {"name": "b"}]),
            false,
        ),
        (
            "operator",
            &declared,
            json!([{"name": "a", "size": 2}]),
            false,
        ),
        (
            "operator",
            &json!([{"name": "a", "size": 1}, {"name": "b"}]),
            json!([{"name": "a", "size": 1}, {"name": "b"}]),
            false,
        ),
    ] {
        let desired = deployment(json!({"x": declared}));
        let previous = deployment(json!({"x": previous}));
        let object = managed(
            deployment(json!({"x": live})),
            &[(manager, json!({"f:spec": {"f:x": {}}}))],
        );
        let tolerance = Tolerance::default();
        let view = View::new(
            Intent {
                previous: Some(&previous),
                ..intent(&desired, &tolerance)
            },
            &object,
        );
        assert_eq!(
            &view.application().0["spec"]["x"],
            if stays { &live } else { &declared },
            "{manager}: {live}"
        );
    }
    for (live, declared) in [
        (json!(["--safe", "--unsafe"]), json!(["--safe"])),
        (json!(["--unsafe"]), json!([])),
        (
            json!([{"name": "a"}]),
            json!([{"name": "a", "selector": {}}]),
        ),
    ] {
        assert!(!value::extends(&live, &declared), "{live}");
    }
}

#[test]
fn only_what_is_kept_leaves_the_guarded_digest_alone() {
    let desired = deployment(json!({"size": 1, "selfSigned": {}}));
    let tolerance = Tolerance::default();
    let guarded = |spec: Value, manager: &str, path: &str| {
        let live = managed(deployment(spec), &[(manager, nested(path, Value::Null).1)]);
        View::new(intent(&desired, &tolerance), &live).guarded()
    };
    let applied = guarded(
        json!({"size": 1, "selfSigned": {}, "default": {}}),
        "apply:tandem-root",
        "spec size",
    );
    for (spec, manager, path, is_same) in [
        (
            json!({"size": 1, "selfSigned": {}, "default": {"a": {"b": 1}}}),
            "operator",
            "spec default a b",
            true,
        ),
        (
            json!({"size": 1, "selfSigned": {}, "default": {"a": {"b": 1}}}),
            "curl",
            "spec default a b",
            false,
        ),
        (
            json!({"size": 1, "selfSigned": {}, "default": {}, "empty": {}}),
            "curl",
            "spec empty",
            false,
        ),
        (
            json!({"size": 1, "selfSigned": {}, "default": {}, "tls": {"on": {}}}),
            "curl",
            "spec tls on",
            false,
        ),
        (
            json!({"size": 2, "selfSigned": {}, "default": {}}),
            "operator",
            "spec size",
            false,
        ),
        (
            json!({"size": 1, "default": {}}),
            "operator",
            "spec size",
            false,
        ),
    ] {
        assert_eq!(
            guarded(spec.clone(), manager, path) == applied,
            is_same,
            "{spec} by {manager}"
        );
    }
}

#[test]
fn an_empty_map_inside_an_atomic_value_changes_the_guarded_digest() {
    let desired = deployment(json!({"terms": [{"key": "a"}]}));
    let tolerance = Tolerance::default();
    let guarded = |terms: Value| {
        let live = managed(
            deployment(json!({"terms": terms})),
            &[("kubectl-edit", nested("spec terms", Value::Null).1)],
        );
        View::new(intent(&desired, &tolerance), &live).guarded()
    };
    assert_ne!(
        guarded(json!([{"key": "a"}])),
        guarded(json!([{"key": "a", "namespaceSelector": {}}]))
    );
}

#[test]
fn what_the_engine_updated_stays_only_if_it_was_found_to_be_a_default() {
    let desired = deployment(json!({}));
    let tolerance = Tolerance::default();
    let written = |manager: &str, names: &[&str]| {
        let fields: Value = names
            .iter()
            .map(|name| (format!("f:{name}"), json!({})))
            .collect();
        managed(
            deployment(names.iter().map(|name| (*name, 1)).collect()),
            &[(manager, json!({"f:spec": fields}))],
        )
    };
    let verified = Intent {
        adoption: Adoption::Verified(&[]),
        ..intent(&desired, &tolerance)
    };
    let kept = View::new(verified, &written("tandem-root", &["default"])).adopted();
    let later = Intent {
        adoption: Adoption::Earlier(&kept),
        ..verified
    };
    assert!(View::new(later, &written("tandem-root", &["default"])).apply_suffices());
    assert_eq!(
        View::new(later, &written("tandem-root", &["default", "unrecorded"]))
            .merged()
            .0["spec"],
        json!({"default": 1})
    );
    assert_eq!(
        View::new(later, &written("kubectl-edit", &["default"]))
            .merged()
            .0["spec"],
        json!({})
    );
}

#[test]
fn an_entry_that_lists_only_kubectls_labels_adopts_those_of_other_tools_once() {
    let desired = deployment(json!({}));
    let tolerance = Tolerance::default();
    let stored = Intent {
        adoption: Adoption::EarlierWithoutMetadata(&[]),
        ..intent(&desired, &tolerance)
    };
    for (manager, path, stays) in [
        ("GoogleCloudConsole", "metadata labels x", true),
        ("kubectl-label", "metadata labels x", false),
        ("GoogleCloudConsole", "spec x", false),
    ] {
        let (body, record) = nested(path, json!("1"));
        let live = managed(object("apps/v1", "Deployment", body), &[(manager, record)]);
        assert_eq!(
            View::new(stored, &live).adopted().len(),
            usize::from(stays),
            "{path} by {manager}"
        );
    }
}

#[test]
fn only_git_can_start_an_autoscaled_workload_that_it_has_stopped() {
    let tolerance = Tolerance::default();
    for (previous, live, applied) in [(0, 0, 3), (1, 0, 0), (0, 5, 5)] {
        let [previous, desired, live] =
            [previous, 3, live].map(|count| deployment(json!({"replicas": count})));
        let scaled = Intent {
            previous: Some(&previous),
            is_autoscaled: true,
            ..intent(&desired, &tolerance)
        };
        assert_eq!(
            View::new(scaled, &live).application().0["spec"]["replicas"],
            applied
        );
    }
}

#[test]
fn a_tolerated_field_takes_each_change_that_git_makes_once() {
    let rule = Rule {
        paths: vec!["/spec".parse().unwrap()],
        ..Rule::default()
    };
    let tolerance = Tolerance::new(vec![rule], []);
    let previous = deployment(
        json!({"changed": 1, "same": 1, "dropped": 1, "released": 1, "random": 1, "replicas": 1}),
    );
    let desired =
        deployment(json!({"changed": 2, "same": 1, "new": 2, "random": 2, "replicas": 2}));
    let spec =
        json!({"changed": 9, "same": 9, "dropped": 1, "released": 9, "random": 9, "replicas": 9});
    let live = deployment(spec.clone());
    let generated = ["/spec/random".to_owned()];
    let once = Intent {
        previous: Some(&previous),
        is_autoscaled: true,
        generated: &generated,
        ..intent(&desired, &tolerance)
    };
    let expected =
        json!({"changed": 2, "same": 9, "new": 2, "released": 9, "random": 9, "replicas": 9});
    assert_eq!(View::new(once, &live).merged().0["spec"], expected);
    assert_eq!(
        View::new(
            Intent {
                never_overwrites_tolerated: true,
                ..once
            },
            &live
        )
        .merged()
        .0["spec"],
        spec
    );
}

#[test]
fn an_injected_ca_bundle_follows_its_webhook_unless_git_has_a_real_one() {
    let hook =
        |name: &str, bundle: Value| json!({"name": name, "clientConfig": {"caBundle": bundle}});
    let hooks = |hooks: Value| {
        object(
            "admissionregistration.k8s.io/v1",
            "ValidatingWebhookConfiguration",
            json!({"webhooks": hooks}),
        )
    };
    let live = hooks(json!([
        hook("c", "C".into()),
        hook("b", "B".into()),
        hook("a", "A".into()),
        hook("evil", "E".into())
    ]));
    let desired = hooks(json!([{"name": "a"}, hook("b", "Cg==".into()), hook("c", "real".into())]));
    let expected = json!([
        hook("a", "A".into()),
        hook("b", "B".into()),
        hook("c", "real".into())
    ]);
    assert_eq!(
        View::new(intent(&desired, &Tolerance::default()), &live)
            .replacement()
            .0["webhooks"],
        expected
    );
}

#[test]
fn a_label_that_is_policy_goes_whoever_set_it_and_other_labels_stay() {
    for (api_version, kind, label) in [
        ("v1", "Namespace", "pod-security.kubernetes.io/enforce"),
        (
            "rbac.authorization.k8s.io/v1",
            "ClusterRole",
            "rbac.authorization.k8s.io/aggregate-to-view",
        ),
    ] {
        let labelled =
            |labels: Value| object(api_version, kind, json!({"metadata": {"labels": labels}}));
        let desired = labelled(json!({"team": "a"}));
        let tolerance = Tolerance::default();
        let live = labelled(json!({"team": "a", "mesh": "on", label: "x"}));
        let view = View::new(intent(&desired, &tolerance), &live);
        assert!(!view.is_rest_right());
        assert_eq!(
            view.replacement().0["metadata"]["labels"],
            json!({"team": "a", "mesh": "on"})
        );
    }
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
    tandem_manifest::fuzz::text(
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

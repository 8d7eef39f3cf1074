//! Which undeclared fields are kept, and which are removed.

use super::*;

/// Each row is a field's path, its manager, and whether the field is kept.
#[track_caller]
fn check_additions(
    engine: Engine,
    policy: &AdditionPolicy,
    kind: &str,
    rows: &[(&str, &str, bool)],
) {
    for &(path, manager, stays) in rows {
        let api_version = match kind {
            "Secret" => "v1",
            "Deployment" => "apps/v1",
            _ => "argoproj.io/v1alpha1",
        };
        let (body, ownership) = nested(path, json!("1"));
        let desired = object(api_version, kind, json!({}));
        let live = managed(object(api_version, kind, body), &[(manager, ownership)]);
        let tolerance = Tolerance::default().with_policy(policy.clone());
        let merged = ThreeWayDiff::new(
            DiffInput {
                engine,
                ..input(&desired, &tolerance)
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
    check_additions(
        root,
        default,
        "Deployment",
        &[
            ("spec x", "operator", true),
            ("spec x", "kubectl-edit", false),
            ("spec x", "oc.exe", false),
            ("spec x", "octopus", true),
            ("spec x", "Mozilla", false),
            ("spec x", "argocd-controller", false),
            ("spec x", "apply:tandem-tenant", false),
            ("spec x", "tandem-tenant", false),
            ("spec x", "tandem-root", false),
            ("spec x", "helm", true),
            (APPARMOR, "operator", false),
            ("spec x", "script-1", true),
            ("metadata labels x", "operator", true),
            ("metadata labels x", "kubectl-label", false),
            (PRIVILEGE, "operator", false),
            (PRIVILEGE, "kube-controller-manager", false),
            ("spec replicas", "kubectl", true),
        ],
    );
    check_additions(
        root,
        &extended,
        "Deployment",
        &[("spec x", "script-1", false)],
    );
    check_additions(
        root,
        &reverting,
        "Deployment",
        &[
            ("spec x", "operator", false),
            ("spec x", "kube-controller-manager", true),
            ("metadata labels x", "operator", false),
        ],
    );
    check_additions(
        tenant,
        default,
        "Deployment",
        &[(PRIVILEGE, "operator", true), (PRIVILEGE, "k9s", false)],
    );
    check_additions(
        root,
        default,
        "AppProject",
        &[
            ("spec sourceNamespaces", "operator", false),
            ("spec sourceNamespaces", "kubelet", false),
            ("metadata labels x", "operator", true),
        ],
    );
    check_additions(
        root,
        default,
        "Application",
        &[("spec source kustomize", "operator", true)],
    );
    check_additions(
        root,
        default,
        "Secret",
        &[
            ("data x", "kubectl-edit", true),
            ("data x", "apply:tandem-tenant", true),
            ("data x", "apply:tandem-root", false),
            ("metadata labels x", "kubectl-edit", false),
        ],
    );
    check_additions(root, &reverting, "Secret", &[("data x", "operator", false)]);
}

#[test]
fn a_persons_list_item_is_removed_whole_and_an_operators_keeps_its_place() {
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
        let ownership = json!({"f:spec": {"f:ports": {step(default): owned, step(other): owned}}});
        let live =
            deployment(json!({"ports": [{"port": 53, key: other}, {"port": 53, key: default}]}));
        let live = managed(live, &[("apply:tandem-root", ownership)]);
        let tolerance = Tolerance::default();
        let diff = ThreeWayDiff::new(input(&desired, &tolerance), &live);
        let expected =
            json!([{"port": 53, key: default, "name": "a"}, {"port": 53, key: other, "name": "b"}]);
        assert_eq!(diff.merged().0["spec"]["ports"], expected);
        assert_eq!(diff.field_report().warning(), None);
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
        let diff = ThreeWayDiff::new(
            DiffInput {
                previous: Some(&previous),
                ..input(&desired, &tolerance)
            },
            &object,
        );
        assert_eq!(
            &diff.apply_body().0["spec"]["x"],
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
fn only_what_is_kept_leaves_the_enforced_digest_unchanged() {
    let desired = deployment(json!({"size": 1, "selfSigned": {}}));
    let tolerance = Tolerance::default();
    let enforced_digest = |spec: Value, manager: &str, path: &str| {
        let live = managed(deployment(spec), &[(manager, nested(path, Value::Null).1)]);
        ThreeWayDiff::new(input(&desired, &tolerance), &live).enforced_digest()
    };
    let applied = enforced_digest(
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
            enforced_digest(spec.clone(), manager, path) == applied,
            is_same,
            "{spec} by {manager}"
        );
    }
}

#[test]
fn an_empty_map_inside_an_atomic_value_changes_the_enforced_digest() {
    let desired = deployment(json!({"terms": [{"key": "a"}]}));
    let tolerance = Tolerance::default();
    let enforced_digest = |terms: Value| {
        let live = managed(
            deployment(json!({"terms": terms})),
            &[("kubectl-edit", nested("spec terms", Value::Null).1)],
        );
        ThreeWayDiff::new(input(&desired, &tolerance), &live).enforced_digest()
    };
    assert_ne!(
        enforced_digest(json!([{"key": "a"}])),
        enforced_digest(json!([{"key": "a", "namespaceSelector": {}}]))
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
    let verified = DiffInput {
        adoption: Adoption::Verified(&[]),
        ..input(&desired, &tolerance)
    };
    let kept = ThreeWayDiff::new(verified, &written("tandem-root", &["default"])).adopted();
    let later = DiffInput {
        adoption: Adoption::Earlier(&kept),
        ..verified
    };
    assert!(ThreeWayDiff::new(later, &written("tandem-root", &["default"])).apply_suffices());
    assert_eq!(
        ThreeWayDiff::new(later, &written("tandem-root", &["default", "unrecorded"]))
            .merged()
            .0["spec"],
        json!({"default": 1})
    );
    assert_eq!(
        ThreeWayDiff::new(later, &written("kubectl-edit", &["default"]))
            .merged()
            .0["spec"],
        json!({})
    );
}

#[test]
fn an_entry_that_lists_only_kubectls_labels_adopts_those_of_other_tools_once() {
    let desired = deployment(json!({}));
    let tolerance = Tolerance::default();
    let stored = DiffInput {
        adoption: Adoption::EarlierWithoutMetadata(&[]),
        ..input(&desired, &tolerance)
    };
    for (manager, path, stays) in [
        ("GoogleCloudConsole", "metadata labels x", true),
        ("kubectl-label", "metadata labels x", false),
        ("GoogleCloudConsole", "spec x", false),
    ] {
        let (body, ownership) = nested(path, json!("1"));
        let live = managed(
            object("apps/v1", "Deployment", body),
            &[(manager, ownership)],
        );
        assert_eq!(
            ThreeWayDiff::new(stored, &live).adopted().len(),
            usize::from(stays),
            "{path} by {manager}"
        );
    }
}

#[test]
fn a_policy_label_is_removed_whoever_set_it_and_other_labels_stay() {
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
        let diff = ThreeWayDiff::new(input(&desired, &tolerance), &live);
        assert!(!diff.metadata_and_replicas_match());
        assert_eq!(
            diff.replacement().0["metadata"]["labels"],
            json!({"team": "a", "mesh": "on"})
        );
    }
}

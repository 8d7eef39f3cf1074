//! The end-to-end tests compare each rule of the newest standard with the API server's answer.

use serde_json::{Value, json};

use super::*;

fn namespace(level: &str, version: &str) -> Object {
    let labels = json!({ENFORCE: level, ENFORCE_VERSION: version});
    Object(json!({"metadata": {"name": "shop", "labels": labels}}))
}

fn pod(spec: Value) -> Object {
    Object(json!({"apiVersion": "v1", "kind": "Pod", "spec": spec}))
}

#[test]
fn a_pinned_version_has_the_rules_of_that_version() {
    let sysctl = json!({"securityContext": {"sysctls": [{"name": "net.ipv4.tcp_rmem"}]}});
    let probe = json!({"containers": [{"livenessProbe": {"tcpSocket": {"host": "db"}}}]});
    let unmasked = json!({
        "hostUsers": false,
        "containers": [{"securityContext": {"procMount": "Unmasked"}}],
    });
    for (spec, refusing, accepting) in [
        (sysctl, "v1.31", "v1.32"),
        (probe, "v1.34", "v1.33"),
        (unmasked, "v1.34", "latest"),
    ] {
        let pod = pod(spec);
        assert!(check(&pod, &namespace("baseline", refusing)).is_some());
        assert_eq!(check(&pod, &namespace("baseline", accepting)), None);
    }
}

#[test]
fn each_workload_is_reported_at_its_template() {
    let template = json!({"spec": {"hostPID": true, "hostIPC": true}});
    let in_spec = json!({"template": template});
    for (api_version, kind, spec, path) in [
        ("apps/v1", "DaemonSet", in_spec.clone(), "spec.template"),
        (
            "argoproj.io/v1alpha1",
            "Rollout",
            in_spec.clone(),
            "spec.template",
        ),
        (
            "batch/v1",
            "CronJob",
            json!({"jobTemplate": {"spec": in_spec}}),
            "spec.jobTemplate.spec.template",
        ),
    ] {
        let object = Object(json!({"apiVersion": api_version, "kind": kind, "spec": spec}));
        let message = check(&object, &namespace("baseline", "latest"))
            .unwrap()
            .message;
        let expected = format!("{path}.spec.hostPID must not be true; hostIPC must not be true. ");
        assert!(message.starts_with(&expected), "{message}");
        assert_eq!(check(&object, &namespace("privileged", "latest")), None);
    }
}

#[test]
fn a_rollout_that_refers_to_a_deployment_has_no_template_to_check() {
    let spec = json!({"workloadRef": {"name": "web"}});
    let rollout = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "spec": spec});
    assert_eq!(
        check(&Object(rollout), &namespace("restricted", "latest")),
        None
    );
}

//! One table for each kind: a `spec`, a `status` and the health that they amount to.

use serde_json::json;

use super::{Status::*, *};

/// An object at generation 2.
pub(super) fn object(api_version: &str, kind: &str, spec: &Value, status: &Value) -> Object {
    let metadata = json!({"name": "web", "generation": 2});
    Object(json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": metadata,
        "spec": spec,
        "status": status,
    }))
}

pub(super) fn status_of(object: &Object) -> Option<Status> {
    assess(object).map(|health| health.status)
}

#[track_caller]
fn check(api_version: &str, kind: &str, spec: Value, rows: &[(Value, Status)]) {
    for (status, expected) in rows {
        assert_eq!(
            status_of(&object(api_version, kind, &spec, status)),
            Some(*expected),
            "{kind} {spec} {status}"
        );
    }
}

/// A status at the current generation with conditions written as `Type=Status` or
/// `Type=Status/Reason`.
pub(super) fn conditions(entries: &[&str]) -> Value {
    let entries = entries.iter().map(|entry| {
        let (kind, rest) = entry.split_once('=').unwrap();
        let (status, reason) = rest.split_once('/').unwrap_or((rest, ""));
        json!({"type": kind, "status": status, "reason": reason})
    });
    json!({"observedGeneration": 2, "conditions": entries.collect::<Vec<_>>()})
}

pub(super) fn with(mut status: Value, more: Value) -> Value {
    json_patch::merge(&mut status, &more);
    status
}

fn pods(total: i64, updated: i64, available: i64) -> Value {
    json!({
        "observedGeneration": 2,
        "replicas": total,
        "updatedReplicas": updated,
        "availableReplicas": available,
        "readyReplicas": available,
    })
}

fn stale(status: Value) -> Value {
    with(status, json!({"observedGeneration": 1}))
}

#[test]
fn the_worst_status_is_the_greatest() {
    assert!([Healthy, Suspended, Progressing, Missing, Degraded, Unknown].is_sorted());
}

#[test]
fn a_deployment_is_healthy_once_only_updated_available_pods_remain() {
    let late = conditions(&["Progressing=False/ProgressDeadlineExceeded"]);
    let rows = [
        (pods(3, 3, 3), Healthy),
        (Value::Null, Progressing),
        (stale(pods(3, 3, 3)), Progressing),
        (pods(3, 2, 3), Progressing),
        (pods(4, 3, 3), Progressing),
        (pods(3, 3, 2), Progressing),
        (late.clone(), Degraded),
        (stale(late), Progressing),
    ];
    check("apps/v1", "Deployment", json!({"replicas": 3}), &rows);
    check(
        "apps/v1",
        "Deployment",
        json!({"paused": true}),
        &[(pods(0, 0, 0), Suspended)],
    );
    check(
        "apps/v1",
        "Deployment",
        json!({"replicas": 0}),
        &[(pods(0, 0, 0), Healthy)],
    );
}

#[test]
fn a_deployment_says_why_its_pods_are_refused() {
    let failure = json!({
        "conditions": [{"type": "ReplicaFailure", "status": "True", "message": "exceeded quota"}],
    });
    let deployment = object(
        "apps/v1",
        "Deployment",
        &json!({}),
        &with(pods(0, 0, 0), failure),
    );
    assert_eq!(
        assess(&deployment),
        Some(Progressing.because("exceeded quota"))
    );
}

#[test]
fn a_stateful_set_follows_its_update_strategy() {
    let behind = with(
        pods(3, 1, 3),
        json!({"currentRevision": "a", "updateRevision": "b"}),
    );
    let spec = |strategy| json!({"replicas": 3, "updateStrategy": strategy});
    let rows = [
        (pods(3, 3, 3), Healthy),
        (pods(3, 3, 2), Progressing),
        (stale(pods(3, 3, 3)), Progressing),
    ];
    check("apps/v1", "StatefulSet", spec(json!({})), &rows);
    for (strategy, expected) in [
        (json!({"type": "RollingUpdate"}), Progressing),
        (json!({"type": "OnDelete"}), Healthy),
        (json!({"rollingUpdate": {"partition": 2}}), Healthy),
        (json!({"rollingUpdate": {"partition": 1}}), Progressing),
    ] {
        check(
            "apps/v1",
            "StatefulSet",
            spec(strategy),
            &[(behind.clone(), expected)],
        );
    }
}

#[test]
fn daemon_sets_and_replica_sets_wait_for_their_pods() {
    let nodes = |updated, available| {
        json!({
            "observedGeneration": 2,
            "desiredNumberScheduled": 2,
            "updatedNumberScheduled": updated,
            "numberAvailable": available,
        })
    };
    let rows = [
        (nodes(2, 2), Healthy),
        (nodes(1, 2), Progressing),
        (nodes(2, 1), Progressing),
        (stale(nodes(2, 2)), Progressing),
    ];
    check("apps/v1", "DaemonSet", json!({}), &rows);
    check(
        "apps/v1",
        "DaemonSet",
        json!({"updateStrategy": {"type": "OnDelete"}}),
        &[(nodes(0, 0), Healthy)],
    );
    let rows = [
        (pods(1, 0, 1), Healthy),
        (pods(1, 0, 0), Progressing),
        (conditions(&["ReplicaFailure=True"]), Degraded),
    ];
    check("apps/v1", "ReplicaSet", json!({}), &rows);
}

#[test]
fn a_job_is_healthy_only_once_complete() {
    let rows = [
        (json!({"active": 1}), Progressing),
        (conditions(&["Suspended=True"]), Suspended),
        (conditions(&["Suspended=False"]), Progressing),
        (conditions(&["Suspended=False", "Complete=True"]), Healthy),
        (conditions(&["FailureTarget=True", "Failed=True"]), Degraded),
    ];
    check("batch/v1", "Job", json!({}), &rows);
}

#[test]
fn a_pods_health_depends_on_whether_it_should_keep_running() {
    let phase = |phase| json!({"phase": phase});
    let container = |status| json!({"containerStatuses": [status]});
    let waiting = |reason| {
        with(
            phase("Pending"),
            container(json!({"state": {"waiting": {"reason": reason}}})),
        )
    };
    let restarted = with(
        phase("Running"),
        container(json!({"lastState": {"terminated": {"exitCode": 1}}})),
    );
    let ready = with(restarted.clone(), conditions(&["Ready=True"]));
    let rows = [
        (waiting("ContainerCreating"), Progressing),
        (waiting("ErrImagePull"), Degraded),
        (waiting("CreateContainerConfigError"), Degraded),
        (waiting("ImagePullBackOff"), Degraded),
        (phase("Running"), Progressing),
        (restarted.clone(), Degraded),
        (ready.clone(), Healthy),
        (json!({}), Unknown),
    ];
    check("v1", "Pod", json!({"restartPolicy": "Always"}), &rows);
    let rows = [
        (waiting("ImagePullBackOff"), Progressing),
        (restarted, Progressing),
        (ready.clone(), Progressing),
        (phase("Succeeded"), Healthy),
        (phase("Failed"), Degraded),
    ];
    check("v1", "Pod", json!({"restartPolicy": "OnFailure"}), &rows);

    let mut pod = object("v1", "Pod", &json!({"restartPolicy": "Never"}), &ready);
    pod.set_annotation("argocd.argoproj.io/ignore-restart-policy", "true");
    assert_eq!(status_of(&pod), Some(Healthy));
    pod.set_annotation("argocd.argoproj.io/hook", "PreSync");
    assert_eq!(status_of(&pod), Some(Progressing));
}

#[test]
fn claims_addresses_and_apis_wait_to_be_granted() {
    let phases = [
        ("Bound", Healthy),
        ("Pending", Progressing),
        ("Lost", Degraded),
        ("", Unknown),
    ];
    check(
        "v1",
        "PersistentVolumeClaim",
        json!({}),
        &phases.map(|(phase, status)| (json!({"phase": phase}), status)),
    );
    let rows = [
        (json!({"loadBalancer": {}}), Progressing),
        (json!({"loadBalancer": {"ingress": [{}]}}), Healthy),
    ];
    check("networking.k8s.io/v1", "Ingress", json!({}), &rows);
    check("v1", "Service", json!({"type": "LoadBalancer"}), &rows);
    check(
        "v1",
        "Service",
        json!({"type": "ClusterIP"}),
        &[(json!({}), Healthy)],
    );
    let rows = [
        (json!({"phase": "Active"}), Healthy),
        (json!({"phase": "Terminating"}), Progressing),
    ];
    check("v1", "Namespace", json!({}), &rows);
    let rows = [
        (conditions(&["Available=True"]), Healthy),
        (conditions(&["Available=False"]), Progressing),
    ];
    check("apiregistration.k8s.io/v1", "APIService", json!({}), &rows);
    let rows = [
        (
            conditions(&["NamesAccepted=True", "Established=False"]),
            Progressing,
        ),
        (
            conditions(&["NamesAccepted=True", "Established=True"]),
            Healthy,
        ),
        (
            conditions(&["NamesAccepted=False", "Established=False"]),
            Degraded,
        ),
    ];
    check(
        "apiextensions.k8s.io/v1",
        "CustomResourceDefinition",
        json!({}),
        &rows,
    );
}

#[test]
fn an_autoscaler_has_the_same_health_in_both_api_versions() {
    for (status, expected) in [
        (conditions(&[]), Progressing),
        (conditions(&["AbleToScale=True/ReadyForNewScale"]), Healthy),
        (conditions(&["AbleToScale=False/FailedGetScale"]), Degraded),
        (
            conditions(&[
                "AbleToScale=True",
                "ScalingActive=False/FailedGetExternalMetric",
            ]),
            Degraded,
        ),
    ] {
        let mut v1 = object(
            "autoscaling/v1",
            "HorizontalPodAutoscaler",
            &json!({}),
            &json!({}),
        );
        v1.set_annotation(
            "autoscaling.alpha.kubernetes.io/conditions",
            &status["conditions"].to_string(),
        );
        assert_eq!(status_of(&v1), Some(expected));
        check(
            "autoscaling/v2",
            "HorizontalPodAutoscaler",
            json!({}),
            &[(status, expected)],
        );
    }
}

#[test]
fn a_rollout_reports_its_phase_once_it_has_seen_the_spec() {
    let phase = |phase, observed| json!({"phase": phase, "observedGeneration": observed});
    let rows = [
        (Value::Null, Progressing),
        (phase("Healthy", "1"), Progressing),
        (phase("Healthy", "2"), Healthy),
        (phase("Paused", "2"), Suspended),
        (phase("Degraded", "2"), Degraded),
    ];
    check("argoproj.io/v1alpha1", "Rollout", json!({}), &rows);
    let status = with(
        phase("Healthy", "2"),
        json!({"workloadObservedGeneration": "4"}),
    );
    let mut rollout = object(
        "argoproj.io/v1alpha1",
        "Rollout",
        &json!({"workloadRef": {}}),
        &status,
    );
    for (workload, expected) in [("4", Healthy), ("5", Progressing)] {
        rollout.set_annotation("rollout.argoproj.io/workload-generation", workload);
        assert_eq!(status_of(&rollout), Some(expected));
    }
}

#[test]
fn a_rollout_without_a_phase_is_assessed_by_its_pods() {
    let done = with(
        pods(2, 2, 2),
        json!({"observedGeneration": "5fd8", "currentPodHash": "b", "stableRS": "b"}),
    );
    let but = |change| with(done.clone(), change);
    let rows = [
        (done.clone(), Healthy),
        (but(json!({"stableRS": "a"})), Progressing),
        (but(json!({"replicas": 3})), Progressing),
        (but(json!({"pauseConditions": [{}]})), Suspended),
        (
            but(conditions(&["Progressing=False/RolloutAborted"])),
            Degraded,
        ),
    ];
    check(
        "argoproj.io/v1alpha1",
        "Rollout",
        json!({"replicas": 2, "strategy": {"canary": {}}}),
        &rows,
    );
    let active = |hash| but(json!({"replicas": 4, "blueGreen": {"activeSelector": hash}}));
    let rows = [(active("a"), Progressing), (active("b"), Healthy)];
    check(
        "argoproj.io/v1alpha1",
        "Rollout",
        json!({"replicas": 2, "strategy": {"blueGreen": {}}}),
        &rows,
    );
}

#[test]
fn workflows_and_application_sets_report_their_own_state() {
    let phases = [
        ("", Progressing),
        ("Running", Progressing),
        ("Succeeded", Healthy),
        ("Error", Degraded),
    ];
    check(
        "argoproj.io/v1alpha1",
        "Workflow",
        json!({}),
        &phases.map(|(phase, is)| (json!({"phase": phase}), is)),
    );
    let rows = [
        (Value::Null, Progressing),
        (
            conditions(&["ErrorOccurred=False", "ResourcesUpToDate=True"]),
            Healthy,
        ),
        (
            conditions(&["ResourcesUpToDate=True", "RolloutProgressing=True"]),
            Progressing,
        ),
        (
            conditions(&["ResourcesUpToDate=False", "RolloutProgressing=True"]),
            Degraded,
        ),
        (
            conditions(&["ResourcesUpToDate=True", "ErrorOccurred=True"]),
            Degraded,
        ),
    ];
    check("argoproj.io/v1alpha1", "ApplicationSet", json!({}), &rows);
}

#[test]
fn kinds_without_a_rule_or_conditions_have_no_health() {
    for (api_version, kind, status) in [
        ("v1", "ConfigMap", Value::Null),
        (
            "admissionregistration.k8s.io/v1",
            "ValidatingAdmissionPolicy",
            stale(json!({})),
        ),
        (
            "example.com/v1",
            "Deployment",
            json!({"conditions": "none"}),
        ),
        (
            "argoproj.io/v1alpha1",
            "Application",
            json!({"health": {"status": "Degraded"}}),
        ),
    ] {
        assert_eq!(
            assess(&object(api_version, kind, &json!({}), &status)),
            None,
            "{kind}"
        );
    }
}

#[test]
fn a_terminating_object_is_progressing_unless_it_is_a_held_hook() {
    let mut job = object(
        "batch/v1",
        "Job",
        &json!({}),
        &conditions(&["Complete=True"]),
    );
    job.0["metadata"]["deletionTimestamp"] = "2026-01-01T00:00:00Z".into();
    assert_eq!(status_of(&job), Some(Progressing));
    job.0["metadata"]["finalizers"] = json!([HOOK_FINALIZER]);
    assert_eq!(status_of(&job), Some(Healthy));
}

#[test]
fn a_status_is_expected_unless_the_kind_is_known_to_get_none() {
    for (group, kind, expected) in [
        ("example.com", "Database", true),
        ("apps", "Deployment", true),
        ("cert-manager.io", "Certificate", true),
        ("s3.aws.upbound.io", "Bucket", true),
        ("", "ResourceQuota", false),
        ("networking.k8s.io", "NetworkPolicy", false),
        ("batch", "CronJob", false),
        ("argoproj.io", "Application", false),
        ("monitoring.coreos.com", "ServiceMonitor", false),
        ("aws.upbound.io", "ProviderConfig", false),
    ] {
        assert_eq!(expects_status(group, kind), expected, "{kind}");
    }
}

#[test]
fn a_long_message_is_cut() {
    let status = json!({"error": "é".repeat(5 * MESSAGE_LIMIT)});
    let health = assess(&object("example.com/v1", "Database", &json!({}), &status)).unwrap();
    assert!(health.message.starts_with('é') && health.message.chars().count() < 2 * MESSAGE_LIMIT);
}

#[test]
fn fuzzed_objects_are_assessed_without_a_panic() {
    let parts =
        json!({"parents": [conditions(&["Accepted=True"])], "phase": "ÉtatÜ", "readyReplicas": 1});
    let status = with(
        conditions(&["Ready=False/Failed", "Ready=True", "=True"]),
        parts,
    );
    let kinds = [
        ("example.com/v1", "Database"),
        ("gateway.networking.k8s.io/v1", "HTTPRoute"),
        ("batch/v1", "CronJob"),
    ];
    let samples =
        kinds.map(|(version, kind)| object(version, kind, &json!({"replicas": 2}), &status).0);
    tandem_fuzz::values(&samples, |value| assess(&Object(value.clone())).is_some());
}

use serde_json::{Value, json};

use super::*;
use crate::health::{
    Status::*,
    assess, expects_status,
    tests::{conditions, object, status_of, with},
};

/// Each row is a status at generation 2: conditions such as `Ready=False/Reason Synced=True`, or a
/// YAML map.
#[track_caller]
fn check(api_version: &str, kind: &str, spec: &str, rows: &[(&str, Status)]) {
    let read = |text: &str| yaml::parse("row", text.as_bytes()).unwrap();
    for (row, expected) in rows {
        let status = if row.starts_with('{') {
            read(row)
        } else {
            conditions(&row.split(' ').collect::<Vec<_>>())
        };
        assert_eq!(
            status_of(&object(api_version, kind, &read(spec), &status)),
            Some(*expected),
            "{kind} {row}"
        );
    }
}

#[test]
fn every_rule_is_read_and_can_be_reached() {
    for (name, text) in PROJECTS {
        assert!(text.starts_with("# Source"), "{name} names no source");
        assert!(!parse(name, text).unwrap().is_empty());
    }
    for rule in RULES.iter() {
        assert!(
            rule.cases.iter().all(|case| !case.when.is_empty()),
            "{rule:?}"
        );
        for (group, kind) in rule
            .groups
            .iter()
            .flat_map(|group| rule.kinds.iter().map(move |kind| (group, kind)))
        {
            let found = find(&group.0.replace('*', "any"), &kind.0.replace('*', "Any"));
            assert!(
                found.is_some_and(|found| std::ptr::eq(found, rule)),
                "{group:?} {kind:?} has an earlier rule"
            );
        }
    }
}

#[test]
fn every_file_of_rules_is_embedded() {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/src/health/rules/projects");
    assert_eq!(std::fs::read_dir(folder).unwrap().count(), PROJECTS.len());
}

#[test]
fn a_mistake_in_a_rule_is_refused() {
    let good = concat!(
        "[{groups: [a], kinds: [B], otherwise: wait, cases: [{then: Healthy, ",
        "when: [{condition: C=True, reason: [D]}, {field: /e, is: [f]}]}]}]"
    );
    assert!(parse("good", good).is_ok());
    for (right, wrong) in [
        ("cases:", "case:"),
        ("then:", "mesage: g, then:"),
        ("reason:", "reasons:"),
        ("is: [f]", "is: [f], below: /g"),
        ("C=True", "C"),
        ("/e", "e"),
        ("Healthy", "Fine"),
        ("wait", "hope"),
    ] {
        assert!(
            parse("bad", &good.replace(right, wrong)).is_err(),
            "{wrong}"
        );
    }
}

#[test]
fn a_new_object_is_waited_for_only_if_its_kind_gets_a_status() {
    let new = |group, kind| {
        status_of(&object(
            &format!("{group}/v1"),
            kind,
            &json!({"parentRefs": [{}]}),
            &Value::Null,
        ))
    };
    for (group, kind) in [
        ("argoproj.io", "AnalysisRun"),
        ("argoproj.io", "Sensor"),
        ("bitnami.com", "SealedSecret"),
        ("cert-manager.io", "Certificate"),
        ("cluster.x-k8s.io", "Cluster"),
        ("external-secrets.io", "ExternalSecret"),
        ("gateway.networking.k8s.io", "HTTPRoute"),
        ("kafka.strimzi.io", "KafkaTopic"),
        ("pkg.crossplane.io", "Provider"),
        ("serving.knative.dev", "Service"),
        ("sql.cnrm.cloud.google.com", "SQLInstance"),
    ] {
        assert_eq!(
            (new(group, kind), expects_status(group, kind)),
            (Some(Progressing), true),
            "{kind}"
        );
    }
    for (group, kind) in [
        ("apiextensions.crossplane.io", "Composition"),
        ("argoproj.io", "AnalysisTemplate"),
        ("argoproj.io", "ClusterWorkflowTemplate"),
        ("aws.m.upbound.io", "ClusterProviderConfig"),
        ("flagger.app", "MetricTemplate"),
        ("gateway.networking.k8s.io", "ReferenceGrant"),
        ("generators.external-secrets.io", "Password"),
        ("infrastructure.cluster.x-k8s.io", "AWSMachineTemplate"),
        ("kafka.strimzi.io", "KafkaNodePool"),
        ("keda.sh", "TriggerAuthentication"),
        ("kyverno.io", "PolicyException"),
        ("monitoring.coreos.com", "PrometheusRule"),
        ("policy", "PodDisruptionBudget"),
        ("snapshot.storage.k8s.io", "VolumeSnapshotClass"),
    ] {
        assert_eq!(
            (new(group, kind), expects_status(group, kind)),
            (None, false),
            "{kind}"
        );
    }
}

#[test]
fn a_cron_job_is_degraded_only_by_its_last_run() {
    let failed =
        "{lastScheduleTime: '2026-01-02T00:00:00Z', lastSuccessfulTime: '2026-01-01T00:01:00Z'}";
    let rows = [
        ("{}", Healthy),
        (failed, Degraded),
        ("{lastScheduleTime: '2026-01-02T00:00:00Z'}", Degraded),
        (
            "{lastScheduleTime: '2026-01-02T00:00:00Z', active: [{name: a}]}",
            Healthy,
        ),
        (
            "{lastScheduleTime: '2026-01-02T00:00:00Z', lastSuccessfulTime: \
             '2026-01-02T00:00:00Z'}",
            Healthy,
        ),
    ];
    check("batch/v1", "CronJob", "{}", &rows);
    check(
        "batch/v1",
        "CronJob",
        "{suspend: true}",
        &[(failed, Healthy)],
    );
}

#[test]
fn a_disruption_budget_does_not_wait_for_pods() {
    let rows = [
        ("DisruptionAllowed=True/SufficientPods", Healthy),
        ("DisruptionAllowed=False/InsufficientPods", Healthy),
        ("DisruptionAllowed=False/SyncFailed", Degraded),
    ];
    check("policy/v1", "PodDisruptionBudget", "{}", &rows);
}

#[test]
fn a_root_sync_is_healthy_once_it_is_synced_and_its_objects_are_healthy() {
    let rows = [
        ("Healthy=True Syncing=False Stalled=False", Healthy),
        ("Healthy=True Syncing=True Stalled=False", Progressing),
        ("Healthy=False Stalled=False", Progressing),
        ("Stalled=True", Degraded),
    ];
    check("configsync.gke.io/v1beta1", "RootSync", "{}", &rows);
}

#[test]
fn a_route_needs_every_parent_that_it_names() {
    let parent = |status, at| {
        json!({
            "conditions": [{"type": "Accepted", "status": status, "observedGeneration": at}],
        })
    };
    for (named, parents, expected) in [
        (2, [parent("True", 2), parent("True", 2)], Healthy),
        (2, [parent("True", 2), parent("False", 2)], Degraded),
        (2, [parent("True", 2), parent("True", 1)], Progressing),
        (2, [parent("True", 2), parent("False", 1)], Progressing),
        (1, [parent("True", 2), parent("False", 1)], Healthy),
    ] {
        let spec = json!({"parentRefs": vec![json!({}); named]});
        let route = object(
            "gateway.networking.k8s.io/v1",
            "HTTPRoute",
            &spec,
            &json!({"parents": parents}),
        );
        assert_eq!(status_of(&route), Some(expected), "{named} {parents:?}");
    }
}

#[test]
fn a_gateway_is_as_healthy_as_its_listeners() {
    let gateway = |own: &[&str], listener: &[&str]| {
        let status = with(
            conditions(own),
            json!({"listeners": [conditions(listener)]}),
        );
        status_of(&object(
            "gateway.networking.k8s.io/v1",
            "Gateway",
            &json!({}),
            &status,
        ))
    };
    let working = ["Accepted=True", "Programmed=True"];
    assert_eq!(gateway(&working, &["Conflicted=False"]), Some(Healthy));
    assert_eq!(gateway(&working, &["Conflicted=True"]), Some(Degraded));
    assert_eq!(
        gateway(&working, &["ResolvedRefs=False/InvalidCertificateRef"]),
        Some(Degraded)
    );
    assert_eq!(
        gateway(&["Accepted=Unknown/Pending"], &[]),
        Some(Progressing)
    );
    assert_eq!(
        gateway(
            &["Accepted=True", "Programmed=False/AddressNotAssigned"],
            &[]
        ),
        Some(Progressing)
    );
}

#[test]
fn argos_kinds_report_their_results() {
    let rows = [
        ("{phase: Running}", Progressing),
        ("{phase: Successful}", Healthy),
        ("{phase: Inconclusive}", Degraded),
    ];
    check("argoproj.io/v1alpha1", "AnalysisRun", "{}", &rows);
    check(
        "argoproj.io/v1alpha1",
        "CronWorkflow",
        "{}",
        &[("{}", Healthy), ("SpecError=True", Degraded)],
    );
    let rows = [
        ("TriggersProvided=True Deployed=True", Healthy),
        (
            "TriggersProvided=False/InvalidTriggers Deployed=True",
            Degraded,
        ),
        ("Deployed=False/EventBusNotReady", Progressing),
    ];
    check("argoproj.io/v1alpha1", "Sensor", "{}", &rows);
}

#[test]
fn certificates_and_secrets_are_healthy_once_written() {
    let rows = [
        ("Ready=True", Healthy),
        ("Ready=False/DoesNotExist", Progressing),
        ("Ready=False/Expired Issuing=True", Progressing),
        ("Ready=False/Expired", Degraded),
        ("Ready=True Issuing=False/Failed", Degraded),
    ];
    check("cert-manager.io/v1", "Certificate", "{}", &rows);
    check(
        "cert-manager.io/v1",
        "Issuer",
        "{}",
        &[("Ready=False/InvalidSolver", Degraded)],
    );
    check(
        "bitnami.com/v1alpha1",
        "SealedSecret",
        "{}",
        &[("Synced=True", Healthy), ("Synced=False", Degraded)],
    );
    check(
        "external-secrets.io/v1",
        "SecretStore",
        "{}",
        &[("Ready=True", Healthy), ("Ready=False", Degraded)],
    );
    let rows = [
        ("NotReady=True Ready=True", Healthy),
        ("Ready=True PartiallyReady=True", Degraded),
    ];
    check(
        "external-secrets.io/v1beta1",
        "ClusterExternalSecret",
        "{}",
        &rows,
    );
}

#[test]
fn cloud_resources_tell_failure_from_waiting() {
    let rows = [
        ("{}", Progressing),
        ("Ready=True Synced=True", Healthy),
        ("Ready=False/Creating Synced=True", Progressing),
        ("Ready=True Synced=False/ReconcileError", Degraded),
        ("Ready=True Synced=False/ReconcilePaused", Suspended),
        (
            "Ready=True Synced=True LastAsyncOperation=False/ApplyFailure",
            Degraded,
        ),
    ];
    check(
        "s3.aws.upbound.io/v1beta1",
        "Bucket",
        "{forProvider: {region: a}}",
        &rows,
    );
    let rows = [
        ("Installed=True Healthy=True", Healthy),
        ("Installed=True Healthy=False", Degraded),
    ];
    check("pkg.crossplane.io/v1", "Function", "{}", &rows);
    let rows = [
        ("Ready=False/DependencyNotReady", Progressing),
        ("Ready=False/ManagementConflict", Degraded),
    ];
    check(
        "iam.cnrm.cloud.google.com/v1beta1",
        "IAMPolicy",
        "{}",
        &rows,
    );
    let rows = [
        (
            "{phase: Provisioned, conditions: [{type: Ready, status: 'True'}]}",
            Healthy,
        ),
        (
            "{phase: Provisioned, conditions: [{type: Ready, status: 'False', severity: Info}]}",
            Progressing,
        ),
        (
            "{phase: Provisioned, conditions: [{type: Ready, status: 'False', severity: Error}]}",
            Degraded,
        ),
        ("{phase: Provisioned, failureMessage: no quota}", Degraded),
        ("Available=True RollingOut=True", Progressing),
        ("Available=True Paused=True", Suspended),
    ];
    check("cluster.x-k8s.io/v1beta2", "Cluster", "{}", &rows);
    let rows = [
        ("Ready=True", Healthy),
        ("Ready=True NodeRegistrationHealthy=False", Degraded),
        ("{}", Progressing),
    ];
    check("karpenter.sh/v1", "NodePool", "{}", &rows);
    check("karpenter.sh/v1beta1", "NodePool", "{}", &[("{}", Healthy)]);
}

#[test]
fn add_ons_report_their_faults() {
    let rows = [
        ("Ready=True", Healthy),
        ("Ready=Unknown", Progressing),
        ("Ready=False/RevisionMissing", Degraded),
    ];
    check("serving.knative.dev/v1", "Service", "{}", &rows);
    let rows = [
        ("Ready=False/NotReady", Progressing),
        ("Ready=False InstallSucceeded=False/Error", Degraded),
    ];
    check(
        "operator.knative.dev/v1beta1",
        "KnativeServing",
        "{}",
        &rows,
    );
    let rows = [
        ("Ready=True Active=False", Healthy),
        ("Paused=True", Healthy),
        ("Ready=True Fallback=True", Degraded),
    ];
    check("keda.sh/v1alpha1", "ScaledObject", "{}", &rows);
    check(
        "kyverno.io/v1",
        "ClusterPolicy",
        "{}",
        &[("Ready=True", Healthy), ("Ready=False/Failed", Progressing)],
    );
    check(
        "policies.kyverno.io/v1",
        "ValidatingPolicy",
        "{}",
        &[("{conditionStatus: {ready: true}}", Healthy)],
    );
    let rows = [
        ("{phase: Initialized}", Healthy),
        ("{phase: Promoting}", Progressing),
        ("{phase: Failed}", Degraded),
    ];
    check("flagger.app/v1beta1", "Canary", "{}", &rows);
    let rows = [
        ("Available=True", Healthy),
        ("Available=Degraded", Progressing),
        ("Available=True Reconciled=False", Degraded),
    ];
    check("monitoring.coreos.com/v1", "Prometheus", "{}", &rows);
    let rows = [
        ("{statuses: {a: {state: 1}}}", Healthy),
        ("{statuses: {a: {state: 1}, b: {state: 2}}}", Degraded),
    ];
    check("gateway.solo.io/v1", "VirtualService", "{}", &rows);
    let rows = [
        (
            "{byPod: [{observedGeneration: 2, enforcementPointsStatus: [{state: error}]}]}",
            Healthy,
        ),
        ("{byPod: [{observedGeneration: 1}]}", Progressing),
        (
            "{byPod: [{observedGeneration: 2, errors: [{message: bad}]}]}",
            Degraded,
        ),
    ];
    check(
        "constraints.gatekeeper.sh/v1beta1",
        "RequiredLabels",
        "{}",
        &rows,
    );
    let rows = [
        ("{state: UpgradePending}", Progressing),
        ("{state: UpgradePending, installedCSV: a}", Healthy),
        ("InstallPlanFailed=True", Degraded),
    ];
    check(
        "operators.coreos.com/v1alpha1",
        "Subscription",
        "{installPlanApproval: Manual}",
        &rows,
    );
}

#[test]
fn data_stores_report_their_faults() {
    let rows = [
        ("{readyToUse: true}", Healthy),
        ("{readyToUse: false}", Progressing),
        ("{error: {time: a}}", Degraded),
    ];
    check("snapshot.storage.k8s.io/v1", "VolumeSnapshot", "{}", &rows);
    let rows = [
        ("Warning=True Ready=True", Healthy),
        ("NotReady=True/Creating", Progressing),
        ("NotReady=True/TimeoutException", Degraded),
        (
            "{conditions: [{type: Ready, status: 'True'}], connectorStatus: {tasks: [{state: \
             FAILED}]}}",
            Degraded,
        ),
    ];
    check("kafka.strimzi.io/v1beta2", "KafkaConnector", "{}", &rows);
    let rows = [
        ("{phase: Cluster in healthy state}", Healthy),
        ("{phase: Setting up primary}", Progressing),
        (
            "{phase: Unable to create required cluster objects}",
            Degraded,
        ),
        (
            "{phase: Cluster in healthy state, conditions: [{type: ContinuousArchiving, status: \
             'False'}]}",
            Degraded,
        ),
    ];
    check("postgresql.cnpg.io/v1", "Cluster", "{}", &rows);
    let rows = [
        (
            "AllReplicasReady=True ClusterAvailable=True NoWarnings=False",
            Healthy,
        ),
        ("AllReplicasReady=False ClusterAvailable=True", Progressing),
        (
            "AllReplicasReady=True ClusterAvailable=True ReconcileSuccess=False",
            Degraded,
        ),
    ];
    check("rabbitmq.com/v1beta1", "RabbitmqCluster", "{}", &rows);
    let rows = [
        ("{phase: Ready, health: green}", Healthy),
        ("{phase: ApplyingChanges, health: red}", Progressing),
        ("{phase: Ready, health: red}", Degraded),
    ];
    check(
        "elasticsearch.k8s.elastic.co/v1",
        "Elasticsearch",
        "{}",
        &rows,
    );
    let rows = [
        ("{health: green}", Healthy),
        (
            "{health: green, elasticsearchAssociationStatus: Failed}",
            Degraded,
        ),
    ];
    check("kibana.k8s.elastic.co/v1", "Kibana", "{}", &rows);
}

#[test]
fn an_old_failure_counts_only_where_the_generation_marks_success() {
    let rows = [
        ("{observedGeneration: 1, applied: false}", Degraded),
        ("{observedGeneration: 1, applied: true}", Progressing),
    ];
    check("postgresql.cnpg.io/v1", "Database", "{}", &rows);
    let stale = "{observedGeneration: 1, conditions: [{type: Synced, status: 'False'}]}";
    check(
        "bitnami.com/v1alpha1",
        "SealedSecret",
        "{}",
        &[(stale, Progressing)],
    );
}

#[test]
fn a_status_is_explained_by_the_controller_or_else_by_the_field() {
    let health_of = |status| {
        assess(&object(
            "argoproj.io/v1alpha1",
            "AnalysisRun",
            &json!({}),
            &status,
        ))
    };
    assert_eq!(
        health_of(json!({"phase": "Failed", "message": "too slow"})),
        Some(Degraded.because("too slow"))
    );
    assert_eq!(
        health_of(json!({"phase": "Failed"})),
        Some(Degraded.because("phase is Failed"))
    );
    assert_eq!(
        health_of(json!({"phase": "Successful", "message": "at 12:00"})),
        Some(Healthy.into())
    );
}

#[test]
fn a_route_waits_for_a_parent_that_has_not_reported() {
    let accepted = "{conditions: [{type: Accepted, status: 'True'}]}";
    let unreconciled =
        "{conditions: [{type: Accepted, status: 'True'}, {type: Reconciled, status: 'False'}]}";
    check(
        "gateway.networking.k8s.io/v1",
        "HTTPRoute",
        "{parentRefs: [{name: a}, {name: b}]}",
        &[
            (&format!("{{parents: [{accepted}]}}"), Progressing),
            (&format!("{{parents: [{accepted}, {accepted}]}}"), Healthy),
            (
                &format!("{{parents: [{accepted}, {unreconciled}]}}"),
                Degraded,
            ),
        ],
    );
}

#[test]
fn a_package_that_starts_has_not_failed() {
    let starting = concat!(
        "{conditions: [{type: Healthy, status: 'False', ",
        r#"message: 'Package runtime health is "Unknown"'}]}"#
    );
    check(
        "pkg.crossplane.io/v1",
        "Provider",
        "{}",
        &[(starting, Progressing)],
    );
}

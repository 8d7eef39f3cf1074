use serde_json::{Value, json};

use super::words;
use crate::health::{
    Status::{self, *},
    assess,
    tests::{conditions, object, status_of, with},
};

fn health_of(spec: &Value, status: &Value) -> Option<Status> {
    status_of(&object("example.com/v1", "Database", spec, status))
}

#[track_caller]
fn check(rows: &[(Value, Status)]) {
    for (status, expected) in rows {
        assert_eq!(health_of(&json!({}), status), Some(*expected), "{status}");
    }
}

#[test]
fn words_are_read_in_any_case_and_with_their_negations() {
    for (texts, expected) in [
        (
            &[
                "Failed",
                "CREATE_FAILED",
                "configError",
                "TLSError",
                "CrashLoopBackOff",
                "NonCompliant",
            ][..],
            Some(Degraded),
        ),
        (&["Paused", "stopped"], Some(Suspended)),
        (
            &[
                "NotReady",
                "not found",
                "IN_PROGRESS",
                "WaitingForDatabaseReady",
                "OutOfSync",
            ],
            Some(Progressing),
        ),
        (
            &[
                "Ready",
                "RUNNING",
                "ProvisioningSucceeded",
                "UpToDate",
                "Cluster in healthy state",
            ],
            Some(Healthy),
        ),
        (
            &["", "NoErrors", "NotDegraded", "Failover", "Redis", "open"],
            None,
        ),
    ] {
        for text in texts {
            assert_eq!(words::meaning(text), expected, "{text}");
        }
    }
}

#[test]
fn a_false_summary_has_failed_only_if_it_says_so() {
    let ready =
        |fields| json!({"conditions": [with(json!({"type": "Ready", "status": "False"}), fields)]});
    check(&[
        (conditions(&["Ready=True"]), Healthy),
        (conditions(&["ready=true"]), Healthy),
        (conditions(&["example.com/cluster-ready=True"]), Healthy),
        (conditions(&["Ready=False"]), Progressing),
        (
            conditions(&["Ready=Unknown/LastAttemptFailed"]),
            Progressing,
        ),
        (conditions(&["Ready=False/DependencyNotReady"]), Progressing),
        (conditions(&["Ready=False/InstallFailed"]), Degraded),
        (conditions(&["Complete=True/JobFailed"]), Degraded),
        (
            conditions(&["Ready=True", "Synced=False/ReconcileError"]),
            Degraded,
        ),
        (
            conditions(&["Ready=True", "Synced=False/ReconcilePaused"]),
            Suspended,
        ),
        (ready(json!({"message": "Failed to connect"})), Degraded),
        (
            ready(json!({"reason": "Creating", "message": "Error: no such table yet"})),
            Progressing,
        ),
        (ready(json!({"severity": "Error"})), Degraded),
        (
            ready(json!({"severity": "Warning", "reason": "CloneFailed"})),
            Progressing,
        ),
    ]);
}

#[test]
fn a_conditions_type_tells_whether_true_is_good() {
    check(&[
        (conditions(&["Ready=False", "Stalled=True"]), Degraded),
        (conditions(&["Available=True", "Degraded=True"]), Degraded),
        (
            conditions(&[
                "Available=True",
                "Degraded=False/NoFailure",
                "Progressing=False",
            ]),
            Healthy,
        ),
        (conditions(&["Ready=True", "Reconciling=True"]), Progressing),
        (conditions(&["NotReady=True/Creating"]), Progressing),
        (conditions(&["NotReady=True/InvalidConfig"]), Degraded),
        (
            conditions(&["Available=True", "Progressing=True/NewReplicaSetAvailable"]),
            Healthy,
        ),
        (
            conditions(&[
                "Available=True",
                "Progressing=False/ProgressDeadlineExceeded",
            ]),
            Degraded,
        ),
        (
            conditions(&[
                "Ready=True",
                "Creating=True",
                "BackupReady=False",
                "Active=False",
            ]),
            Healthy,
        ),
        (conditions(&["FailureDomainsReady=True"]), Healthy),
        (
            conditions(&["ConfigReady=True", "StorageReady=False"]),
            Progressing,
        ),
        (conditions(&["Published=False/PublishError"]), Degraded),
        (conditions(&[]), Healthy),
    ]);
}

#[test]
fn only_the_end_of_a_history_counts() {
    let at = |kind, day| {
        json!({
            "type": kind,
            "status": "True",
            "lastTransitionTime": format!("2026-01-0{day}T00:00:00Z"),
        })
    };
    check(&[
        (conditions(&["Ready=False/Failed", "Ready=True"]), Healthy),
        (conditions(&["Ready=True", "Ready=False/Failed"]), Degraded),
        (
            json!({"conditions": [at("Ready", 3), at("Failed", 2), at("Ready", 1)]}),
            Healthy,
        ),
        (
            conditions(&["Failed=True", "Warning=True", "Warning=True"]),
            Degraded,
        ),
    ]);
}

#[test]
fn conditions_count_wherever_they_are() {
    let refused = conditions(&["Accepted=False/InvalidHost"]);
    let accepted = conditions(&["Accepted=True"]);
    check(&[
        (json!({"parents": [accepted]}), Healthy),
        (json!({"ancestors": [accepted, refused]}), Degraded),
        (
            json!({"ingress": [conditions(&["Admitted=False/HostTaken"])]}),
            Progressing,
        ),
        (
            with(conditions(&["Ready=True"]), json!({"listeners": [refused]})),
            Degraded,
        ),
        (
            with(conditions(&["Ready=True"]), json!({"history": [refused]})),
            Healthy,
        ),
        (
            json!({"conditions": {"Ready": {"status": "False", "reason": "Error"}}}),
            Degraded,
        ),
        (json!({"conditions": {"ready": true}}), Healthy),
    ]);
}

#[test]
fn states_errors_and_counts_are_read() {
    check(&[
        (json!({"phase": "Running"}), Healthy),
        (json!({"state": "initializing"}), Progressing),
        (json!({"status": "FAILED"}), Degraded),
        (json!({"phase": "Paused"}), Suspended),
        (
            json!({"currentState": "Ready", "desiredState": "Stopped"}),
            Healthy,
        ),
        (json!({"jobStatus": {"state": "FAILED"}}), Degraded),
        (
            json!({"phase": "Ready", "lastBackup": {"state": "Failed"}, "lastError": "timed out"}),
            Healthy,
        ),
        (
            with(
                conditions(&["PodsHealthy=False"]),
                json!({"phase": "Running"}),
            ),
            Progressing,
        ),
        (
            with(conditions(&["Ready=True"]), json!({"phase": "Failed"})),
            Degraded,
        ),
        (
            json!({"phase": "Ready", "errorMessage": "disk full"}),
            Degraded,
        ),
        (
            json!({"phase": "Ready", "errorMessage": "", "errors": 0}),
            Healthy,
        ),
        (
            json!({"byPod": [{"errors": [{"message": "does not compile"}]}]}),
            Degraded,
        ),
        (
            json!({"phase": "Created", "storage": {"health": "HEALTH_ERR"}}),
            Degraded,
        ),
        (
            json!({"phase": "Created", "health": "Warning"}),
            Progressing,
        ),
        (json!({"ready": true}), Healthy),
        (json!({"ready": "False"}), Progressing),
        (
            json!({"phase": "Running", "replicas": 3, "readyReplicas": 2}),
            Progressing,
        ),
        (json!({"replicas": 3, "readyReplicas": 3}), Healthy),
    ]);
}

#[test]
fn a_status_of_an_earlier_spec_says_nothing() {
    let failed = |kind, seen| {
        json!({
            "type": kind,
            "status": "False",
            "reason": "Error",
            "observedGeneration": seen,
        })
    };
    let ready =
        |generation| json!({"type": "Ready", "status": "True", "observedGeneration": generation});
    check(&[
        (
            json!({"observedGeneration": "1", "phase": "Ready"}),
            Progressing,
        ),
        (
            json!({"observedGeneration": 1, "phase": "Failed"}),
            Progressing,
        ),
        (
            json!({"observedGeneration": "5fd8", "phase": "Ready"}),
            Healthy,
        ),
        (
            with(
                conditions(&["Stalled=True"]),
                json!({"observedGeneration": 1}),
            ),
            Progressing,
        ),
        (json!({"conditions": [ready(1)]}), Progressing),
        (json!({"conditions": [ready(0)]}), Healthy),
        (
            json!({"conditions": [ready(2), failed("Fetched", 1)]}),
            Healthy,
        ),
        (
            json!({"observedGeneration": 1, "conditions": [failed("Ready", 2)]}),
            Degraded,
        ),
    ]);
}

#[test]
fn a_pause_suspends_only_an_object_that_is_not_ready_yet() {
    let paused = json!({"suspend": true});
    assert_eq!(
        health_of(&paused, &conditions(&["Ready=True"])),
        Some(Healthy)
    );
    assert_eq!(
        health_of(&paused, &json!({"observedGeneration": 1})),
        Some(Suspended)
    );
    assert_eq!(health_of(&paused, &Value::Null), None);
}

#[test]
fn what_follows_no_convention_is_not_called_healthy() {
    for status in [
        Value::Null,
        json!({}),
        json!({"url": "a"}),
        json!({"observedGeneration": 2, "state": "mauve"}),
    ] {
        assert_eq!(health_of(&json!({}), &status), None, "{status}");
    }
}

#[test]
fn only_an_unhealthy_object_has_the_controllers_message() {
    let health_of = |status| {
        let status = json!({
            "conditions": [{"type": "Ready", "status": status, "message": "checked at 12:00"}],
        });
        assess(&object("example.com/v1", "Database", &json!({}), &status))
    };
    assert_eq!(health_of("True"), Some(Healthy.into()));
    assert_eq!(
        health_of("False"),
        Some(Progressing.because("checked at 12:00"))
    );
}

#[test]
fn a_weak_good_indicator_does_not_outweigh_a_bad_one() {
    let seen = |status: Value| with(status, json!({"observedGeneration": 2}));
    check(&[
        (seen(conditions(&["Running=False/PodsDown"])), Progressing),
        (
            seen(conditions(&["Active=False/Idle", "Ready=True"])),
            Healthy,
        ),
        (
            seen(json!({"replicas": 3, "unavailableReplicas": 3})),
            Progressing,
        ),
        (
            with(
                conditions(&["Ready=True"]),
                json!({"storage": {"health": "HEALTH_ERR"}}),
            ),
            Degraded,
        ),
    ]);
}

#[test]
fn a_goal_that_was_met_for_an_earlier_spec_holds_nothing_up() {
    let at = |kind: &str, generation: u8| {
        json!({
            "type": kind,
            "status": "True",
            "observedGeneration": generation,
        })
    };
    check(&[
        (
            json!({"phase": "Running", "conditions": [at("Initialized", 1), at("Reconciled", 2)]}),
            Healthy,
        ),
        (
            json!({"phase": "Running", "conditions": [at("Initialized", 1)]}),
            Progressing,
        ),
        (
            json!({"phase": "Running", "conditions": [at("Initialized", 2), at("Reconciled", 1)]}),
            Progressing,
        ),
    ]);
}

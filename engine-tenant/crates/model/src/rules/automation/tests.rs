use serde_json::{Value, json};
use tandem_manifest::Object;

use super::{Decision::*, *};
use crate::application::Application;

const ALL: Automated = Automated {
    enabled: None,
    prune: true,
    self_heal: true,
    allow_empty: false,
};

fn goal() -> SyncGoal {
    SyncGoal {
        sources: "new".into(),
        ..SyncGoal::default()
    }
}

fn after(goal: &str, cause: Option<&str>) -> Value {
    let failure = cause.map(|cause| json!({"cause": cause, "message": "no"}));
    let state = json!({
        "operation": {},
        "phase": "Failed",
        "startedAt": "2026-01-01T00:00:00Z",
        "goal": {"sources": goal},
        "failure": failure,
    });
    json!({"operationState": state})
}

fn decided(policy: Automated, found: ComparisonFindings, status: Value) -> Decision {
    decide(
        policy,
        &goal(),
        found,
        &serde_json::from_value(status).unwrap(),
        None,
    )
}

#[test]
fn a_commit_is_tried_once_unless_what_stopped_it_is_resolved() {
    let none = ComparisonFindings::default();
    let changed = ComparisonFindings {
        unapplied: true,
        ..none
    };
    for (found, status, expected) in [
        (none, json!({}), Idle),
        (changed, json!({}), Sync),
        (none, after("old", None), Idle),
        (
            ComparisonFindings {
                new_hooks: true,
                ..none
            },
            after("old", None),
            Sync,
        ),
        (
            ComparisonFindings {
                new_hooks: true,
                ..none
            },
            after("new", Some("Rejected")),
            Idle,
        ),
        (
            ComparisonFindings {
                drifted: true,
                ..none
            },
            after("old", None),
            Idle,
        ),
        (none, after("old", Some("Rejected")), Sync),
        (changed, after("new", Some("Rejected")), Idle),
        (changed, after("new", Some("Terminated")), Idle),
        (changed, after("new", Some("Refused")), Sync),
        (
            ComparisonFindings {
                refused: true,
                ..changed
            },
            after("new", Some("Refused")),
            Idle,
        ),
        (changed, after("new", Some("Unavailable")), Idle),
        (
            ComparisonFindings {
                recovered: true,
                ..changed
            },
            after("new", Some("Unavailable")),
            Sync,
        ),
        (changed, after("new", None), Reapply),
        (
            ComparisonFindings {
                refused: true,
                ..changed
            },
            after("new", None),
            Idle,
        ),
    ] {
        assert_eq!(
            decided(ALL, found, status.clone()),
            expected,
            "{found:?} {status}"
        );
    }
}

#[test]
fn a_dry_run_does_not_start_a_stopped_sync_again() {
    let mut status = after("new", None);
    status["operationState"]["operation"] = json!({"sync": {"dryRun": true}});
    let changed = ComparisonFindings {
        unapplied: true,
        ..ComparisonFindings::default()
    };
    assert_eq!(decided(ALL, changed, status.clone()), Sync);
    let failure = json!({"cause": "Terminated", "message": ""});
    status["incompleteSyncs"] = json!([
        {"finishedAt": "2026-01-01T00:00:00Z", "goal": {"sources": "new"}, "failure": failure},
    ]);
    assert_eq!(decided(ALL, changed, status), Idle);
}

#[test]
fn only_what_argo_cd_has_already_deployed_is_adopted_without_hooks() {
    let source = |path: &str| json!({"repoURL": "https://git.example.com/web.git", "path": path});
    for (revision, path, phase, expected) in [
        ("a", "web", "Succeeded", Reapply),
        ("b", "web", "Succeeded", Sync),
        ("a", "old", "Succeeded", Sync),
        ("a", "web", "Failed", Sync),
    ] {
        let then = "2026-01-01T00:00:00Z";
        let status = json!({
            "sync": {"revision": "a", "comparedTo": {"source": source("web")}},
            "history": [
                {"id": 0, "revision": revision, "source": source(path), "deployedAt": then},
            ],
            "operationState": {"operation": {}, "phase": phase, "startedAt": then},
        });
        assert_eq!(
            decided(
                ALL,
                ComparisonFindings {
                    unapplied: true,
                    ..ComparisonFindings::default()
                },
                status
            ),
            expected
        );
    }
}

#[test]
fn only_allow_empty_lets_automated_sync_empty_an_application() {
    for allow_empty in [false, true] {
        let spec = json!({
            "project": "shop",
            "source": {"repoURL": "https://git.example.com/shop.git", "path": "web"},
            "destination": {"name": "in-cluster"},
            "syncPolicy": {"automated": {"prune": true, "allowEmpty": allow_empty}},
        });
        let settings = AppSettings::of(&Application::new(Object(json!({"spec": spec})))).unwrap();
        let must_keep = must_keep_everything(&settings, &Declaration::default());
        let found = ComparisonFindings {
            prunable: 2,
            must_keep,
            ..ComparisonFindings::default()
        };
        let decision = decided(Automated { allow_empty, ..ALL }, found, json!({}));
        assert!(
            if allow_empty {
                decision == Sync
            } else {
                matches!(decision, Blocked(_))
            },
            "{decision:?}"
        );
    }
}

#[test]
fn pruning_needs_consent_and_pruning_everything_needs_more() {
    let prune_candidates = ComparisonFindings {
        prunable: 2,
        ..ComparisonFindings::default()
    };
    let empty = ComparisonFindings {
        must_keep: true,
        ..prune_candidates
    };
    assert_eq!(
        decided(Automated::default(), prune_candidates, json!({})),
        Idle
    );
    assert_eq!(decided(ALL, prune_candidates, json!({})), Sync);
    assert!(matches!(decided(ALL, empty, json!({
        })), Blocked(problem) if problem.message.contains("all 2")));
}

#[test]
fn fewer_objects_block_pruning_only_for_the_same_goal() {
    let three = RenderedCount::after(None, &goal(), 3);
    let other = SyncGoal::default();
    for (goal, objects, falls_short) in [
        (goal(), 2, true),
        (goal(), 3, false),
        (goal(), 4, false),
        (other, 2, false),
    ] {
        let record = RenderedCount::after(Some(&three), &goal, objects);
        assert_eq!(
            record.shortfall(&goal, objects).is_some(),
            falls_short,
            "{goal:?} {objects}"
        );
    }
}

#[test]
fn a_rollback_and_a_closed_window_hold_the_work_back() {
    let changed = ComparisonFindings {
        unapplied: true,
        ..ComparisonFindings::default()
    };
    assert!(matches!(
        decided(ALL, changed, json!({"hold": {"goal": {"sources": "new"}}})),
        RolledBack(_)
    ));
    assert_eq!(
        decided(ALL, changed, json!({"hold": {"superseded": true}})),
        Sync
    );
    let closed = Problem::new(code::SYNC_WINDOW_CLOSED, "closed");
    let held = |found| decide(ALL, &goal(), found, &Status::default(), Some(&closed));
    assert!(matches!(
        (held(changed), held(ComparisonFindings::default())),
        (WindowClosed(_), Idle)
    ));
}

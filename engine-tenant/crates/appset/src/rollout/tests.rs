use serde_json::{Value, json};
use tandem_manifest::{Object, Problem, code};
use tenant_model::applicationset::status::RolloutStage;

use super::*;
use crate::set::fixture::set;

fn now() -> Timestamp {
    "2026-03-01T12:00:00Z".parse().unwrap()
}

fn rolling(max_update: Value) -> Set {
    let select = |env| json!([{"key": "env", "operator": "In", "values": [env]}]);
    let steps = json!([
        {"matchExpressions": select("dev")},
        {"matchExpressions": select("prod"), "maxUpdate": max_update},
    ]);
    set(json!({"strategy": {"type": "RollingSync", "rollingSync": {"steps": steps}}}))
}

/// An Application such as `prod-a`, whose target is commit 2 and whose status reads like
/// `2 Synced Healthy`.
fn member(name: &str, state: &str, patch: Value) -> RolloutMember {
    let [revision, sync, health] = state.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{state}")
    };
    let spec = json!({"source": {"path": name}, "destination": {"name": "in-cluster"}});
    let mut app = json!({
        "metadata": {"name": name, "labels": {"env": name.split('-').next()}},
        "spec": spec,
        "status": {
            "sync": {"status": sync, "revision": revision, "comparedTo": spec},
            "health": {"status": health},
        },
    });
    app["spec"]["project"] = "shop".into();
    json_patch::merge(&mut app, &patch);
    let app = Application::new(Object(app));
    let target = RolloutTarget::new(&app, app.spec().unwrap().clone(), vec!["2".into()]);
    RolloutMember {
        app: app.into(),
        target: Ok(target),
        closed_window: None,
    }
}

fn plain(name: &str, state: &str) -> RolloutMember {
    member(name, state, json!({}))
}

/// The same after the rollout's own sync, whose state is patched by `outcome`.
fn synced(name: &str, state: &str, outcome: Value) -> RolloutMember {
    let operation = plain(name, state).target.ok().unwrap().operation();
    let mut ended = json!({
        "operation": operation,
        "phase": "Succeeded",
        "startedAt": Time(now()),
        "finishedAt": Time(now()),
    });
    json_patch::merge(&mut ended, &outcome);
    member(name, state, json!({"status": {"operationState": ended}}))
}

fn failure(cause: &str) -> Value {
    json!({
        "phase": "Failed",
        "message": "the hook failed",
        "failure": {"cause": cause, "message": ""},
    })
}

fn decide_at(set: &Set, members: &[RolloutMember], before: &Status, now: Timestamp) -> Decision {
    decide(set, set.steps.as_ref().unwrap(), members, None, before, now)
}

/// The decision for a set that has no status yet.
fn first_decision(set: &Set, members: &[RolloutMember]) -> Decision {
    decide_at(set, members, &Status::default(), now())
}

fn starts(decision: &Decision) -> Vec<&str> {
    decision.sync.iter().map(|(app, _)| app.name()).collect()
}

fn stored(decision: Decision) -> Status {
    Status {
        application_status: decision.applications,
        rollout: Some(decision.rollout),
        ..Status::default()
    }
}

const OUT_OF_SYNC: &str = "2 OutOfSync Healthy";
const SYNCED: &str = "2 Synced Healthy";

#[test]
fn a_later_step_starts_only_when_the_earlier_is_synced_and_healthy_at_the_target() {
    let old_spec = json!({"status": {"sync": {"comparedTo": {"source": {"path": "old"}}}}});
    for (dev, expected, blocked_by) in [
        (
            plain("dev", SYNCED),
            &["prod"][..],
            "prod: its sync has been requested",
        ),
        (
            plain("dev", OUT_OF_SYNC),
            &["dev"],
            "dev: its sync has been requested",
        ),
        (
            plain("dev", "1 Synced Healthy"),
            &[],
            "dev: has not yet been compared",
        ),
        (
            member("dev", SYNCED, old_spec),
            &[],
            "dev: has not yet been compared",
        ),
        (
            plain("dev", "2 Synced Progressing"),
            &[],
            "dev: is Progressing",
        ),
        (
            plain("dev", "2 Unknown Healthy"),
            &[],
            "dev: cannot be compared",
        ),
        (
            member("dev", SYNCED, json!({"operation": {"sync": {}}})),
            &[],
            "dev: its sync has been requested",
        ),
        (
            synced(
                "dev",
                SYNCED,
                json!({"phase": "Running", "message": "a hook"}),
            ),
            &[],
            "dev: is syncing: a hook",
        ),
        (
            synced("dev", SYNCED, failure("Rejected")),
            &[],
            "dev: failed to sync: the hook failed",
        ),
        (
            synced("dev", OUT_OF_SYNC, json!({})),
            &[],
            "dev: has been synced, but it is out of sync",
        ),
        (
            RolloutMember {
                target: Err(NoTarget::Unresolved(vec![Problem::new(
                    code::UNREACHABLE,
                    "Git is down",
                )])),
                ..plain("dev", SYNCED)
            },
            &[],
            "dev: Git is down",
        ),
    ] {
        let decision = first_decision(&rolling(Value::Null), &[dev, plain("prod", OUT_OF_SYNC)]);
        assert_eq!(starts(&decision), expected, "{blocked_by}");
        assert!(
            decision.rollout.blocked_by[0]
                .to_string()
                .starts_with(blocked_by),
            "{:?}",
            decision.rollout.blocked_by
        );
    }
}

#[test]
fn the_stored_status_completes_no_step_and_drift_is_not_repaired() {
    let set = rolling(Value::Null);
    let before = stored(first_decision(
        &set,
        &[plain("dev", SYNCED), plain("prod", SYNCED)],
    ));
    let drifted = decide_at(
        &set,
        &[plain("dev", OUT_OF_SYNC), plain("prod", SYNCED)],
        &before,
        now(),
    );
    assert_eq!(
        (
            starts(&drifted),
            drifted.rollout.step,
            drifted.applications[0].status
        ),
        (vec![], None, RolloutStage::Healthy)
    );
    let blocked = decide_at(
        &set,
        &[plain("dev", OUT_OF_SYNC), plain("prod-new", OUT_OF_SYNC)],
        &before,
        now(),
    );
    assert!(
        blocked.sync.is_empty()
            && blocked.rollout.blocked_by[0]
                .to_string()
                .contains("has drifted")
    );
}

#[test]
fn a_rollback_is_not_undone_and_keeps_the_change_from_spreading() {
    let set = rolling(json!(1));
    let rolled_back = |name| {
        member(
            name,
            OUT_OF_SYNC,
            json!({"status": {"hold": {"revision": "1", "initiatedBy": {"username": "ada"}}}}),
        )
    };
    let rolled_out = stored(first_decision(
        &set,
        &[plain("dev", SYNCED), plain("prod-a", SYNCED)],
    ));
    for before in [Status::default(), rolled_out] {
        for (first, name) in [
            (rolled_back("dev"), "dev"),
            (rolled_back("prod-a"), "prod-a"),
        ] {
            let decision = decide_at(&set, &[first, plain("prod-b", OUT_OF_SYNC)], &before, now());
            assert!(decision.sync.is_empty(), "{name}");
            assert!(
                decision.rollout.blocked_by[0]
                    .to_string()
                    .starts_with(&format!("{name}: was rolled back to 1 by ada"))
            );
        }
    }
}

#[test]
fn a_dry_run_does_not_hide_a_failed_sync() {
    let mut dev = synced(
        "dev",
        SYNCED,
        json!({"operation": {"sync": {"dryRun": true}, "info": []}}),
    );
    let failed = json!({
        "revision": "2",
        "finishedAt": Time(now()),
        "failure": {"cause": "Rejected", "message": "no"},
    });
    let mut object = dev.app.object().clone();
    object.0["status"]["incompleteSyncs"] = json!([failed]);
    dev.app = Arc::new(Application::new(object));
    let decision = first_decision(&rolling(Value::Null), &[dev, plain("prod", OUT_OF_SYNC)]);
    assert!(decision.sync.is_empty() && decision.is_stalled);
}

#[test]
fn max_update_counts_whatever_is_changing_or_has_failed() {
    let others = || ["prod-b", "prod-c", "prod-d"].map(|name| plain(name, OUT_OF_SYNC));
    for (limit, first, expected) in [
        (json!(1), plain("prod-a", OUT_OF_SYNC), &["prod-a"][..]),
        (json!(1), plain("prod-a", SYNCED), &["prod-b"]),
        (json!(1), plain("prod-a", "2 Synced Progressing"), &[]),
        (
            json!(1),
            synced("prod-a", OUT_OF_SYNC, failure("Rejected")),
            &[],
        ),
        (
            json!(1),
            plain("prod-z", "2 OutOfSync Degraded"),
            &["prod-z"],
        ),
        (
            json!("74%"),
            plain("prod-a", OUT_OF_SYNC),
            &["prod-a", "prod-b"],
        ),
        (json!("1%"), plain("prod-a", OUT_OF_SYNC), &["prod-a"]),
        (json!(0), plain("prod-a", OUT_OF_SYNC), &[]),
    ] {
        let members = Vec::from_iter([first].into_iter().chain(others()));
        assert_eq!(
            starts(&first_decision(&rolling(limit.clone()), &members)),
            expected,
            "{limit}"
        );
    }
}

#[test]
fn an_application_that_becomes_unknown_while_changing_still_counts_against_max_update() {
    let set = rolling(json!(1));
    let before = stored(first_decision(
        &set,
        &[plain("prod-a", OUT_OF_SYNC), plain("prod-b", OUT_OF_SYNC)],
    ));
    assert!(
        decide_at(
            &set,
            &[
                plain("prod-a", "2 Unknown Unknown"),
                plain("prod-b", OUT_OF_SYNC)
            ],
            &before,
            now()
        )
        .sync
        .is_empty()
    );
}

#[test]
fn a_newer_target_replaces_the_rollouts_running_or_failed_sync() {
    let older = json!({"operation": {"info": []}});
    for mut outcome in [json!({"phase": "Running"}), failure("Rejected")] {
        json_patch::merge(&mut outcome, &older);
        let members = [
            synced("prod-b", SYNCED, outcome),
            plain("prod-a", OUT_OF_SYNC),
        ];
        assert_eq!(
            starts(&first_decision(&rolling(json!(1)), &members)),
            ["prod-b"]
        );
    }
}

#[test]
fn objects_that_were_not_pruned_are_named_and_block_nothing() {
    let unpruned = json!({"resources": [
        {"kind": "ConfigMap", "name": "old", "status": "OutOfSync", "requiresPruning": true},
    ]});
    let members = [
        member("dev", OUT_OF_SYNC, json!({"status": unpruned})),
        plain("prod", OUT_OF_SYNC),
    ];
    let decision = first_decision(&rolling(Value::Null), &members);
    assert!(
        starts(&decision) == ["prod"]
            && decision.applications[0]
                .message
                .contains("ConfigMap old is no longer")
    );
    let pruning = member(
        "dev",
        OUT_OF_SYNC,
        json!({"status": unpruned, "spec": {"syncPolicy": {"automated": {"prune": true}}}}),
    );
    assert!(
        first_decision(&rolling(Value::Null), &[pruning]).sync[0]
            .1
            .sync
            .prune
    );
}

#[test]
fn a_step_stalls_at_its_deadline_unless_a_pause_or_a_window_holds_it() {
    let mut set = rolling(Value::Null);
    let first = first_decision(&set, &[plain("dev", "2 Synced Progressing")]);
    let deadline = first.requeue_at.unwrap();
    let was_stalled = first.is_stalled;
    let before = stored(first);
    assert!(
        !was_stalled
            && decide_at(
                &set,
                &[plain("dev", "2 Synced Progressing")],
                &before,
                deadline
            )
            .is_stalled
    );
    let closed = decide_at(
        &set,
        &[RolloutMember {
            closed_window: Some("a deny window".into()),
            ..plain("dev", OUT_OF_SYNC)
        }],
        &before,
        deadline,
    );
    assert!(
        closed.sync.is_empty()
            && !closed.is_stalled
            && closed.rollout.blocked_by == [Blocker::from("dev: waits: a deny window".to_owned())]
    );
    set.is_paused = true;
    let paused = decide_at(&set, &[plain("dev", OUT_OF_SYNC)], &before, deadline);
    assert!(paused.sync.is_empty() && !paused.is_stalled);
}

#[test]
fn a_sync_that_failed_temporarily_is_retried_later() {
    let set = rolling(Value::Null);
    let members = [synced("dev", OUT_OF_SYNC, failure("Unavailable"))];
    let first = first_decision(&set, &members);
    assert!(first.sync.is_empty() && first.is_stalled);
    assert_eq!(
        starts(&decide_at(
            &set,
            &members,
            &Status::default(),
            first.requeue_at.unwrap()
        )),
        ["dev"]
    );
}

#[test]
fn an_application_that_no_step_selects_is_named_and_never_synced() {
    let decision = first_decision(&rolling(Value::Null), &[plain("qa", OUT_OF_SYNC)]);
    assert!(decision.sync.is_empty() && decision.rollout.step.is_none());
    assert_eq!(
        (
            &*decision.applications[0].step.to_string(),
            &*decision.rollout.unselected[0]
        ),
        ("-1", "qa")
    );
}

#[test]
fn only_the_entries_that_quote_an_invalid_element_are_marked() {
    let set = rolling(Value::Null);
    let invalid = Problem::new(code::INVALID_ELEMENT, "file bank/app.json");
    let members = [
        plain("dev", SYNCED),
        plain("prod", OUT_OF_SYNC),
        plain("qa", OUT_OF_SYNC),
    ];
    let halt = Some(HaltReason::MissingApplication(&invalid));
    let steps = set.steps.as_ref().unwrap();
    let halted = decide(&set, steps, &members, halt, &Status::default(), now());
    let quoting = |decision: &Decision| {
        Vec::from_iter(
            decision
                .applications
                .iter()
                .map(|entry| entry.quotes_set_error),
        )
    };
    assert!(halted.sync.is_empty() && halted.applications[1].message.contains("bank"));
    assert_eq!(quoting(&halted), [None, Some(true), Some(false)]);
    let resumed = decide_at(&set, &members, &stored(halted), now());
    assert_eq!(quoting(&resumed), [None, None, Some(false)]);
}

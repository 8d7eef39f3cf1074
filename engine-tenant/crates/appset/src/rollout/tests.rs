use serde_json::{Value, json};
use tandem_manifest::{Object, Problem, code};

use super::*;
use crate::set::fixture::set;

fn now() -> Timestamp {
    "2026-03-01T12:00:00Z".parse().unwrap()
}

fn rolling(max_update: Value) -> Set {
    let select = |env| json!([{"key": "env", "operator": "In", "values": [env]}]);
    let steps = json!([{"matchExpressions": select("dev")}, {"matchExpressions": select("prod"), "maxUpdate": max_update}]);
    set(json!({"strategy": {"type": "RollingSync", "rollingSync": {"steps": steps}}}))
}

/// An Application such as `prod-a`, whose target is commit 2 and whose status reads like
/// `2 Synced Healthy`.
fn member(name: &str, state: &str, patch: Value) -> Member {
    let [revision, sync, health] = state.split(' ').collect::<Vec<_>>()[..] else {
        panic!("{state}")
    };
    let place = json!({"source": {"path": name}, "destination": {"name": "in-cluster"}});
    let status = json!({"sync": {"status": sync, "revision": revision, "comparedTo": place}, "health": {"status": health}});
    let mut app = json!({"metadata": {"name": name, "labels": {"env": name.split('-').next()}}, "spec": place, "status": status});
    app["spec"]["project"] = "shop".into();
    json_patch::merge(&mut app, &patch);
    let app = Application::new(Object(app));
    let target = Aim::new(&app, app.spec().unwrap().clone(), vec!["2".into()]);
    Member {
        app: app.into(),
        target: Ok(target),
        closed: None,
    }
}

fn plain(name: &str, state: &str) -> Member {
    member(name, state, json!({}))
}

/// The same after the rollout's own sync, whose state is patched by `outcome`.
fn synced(name: &str, state: &str, outcome: Value) -> Member {
    let operation = plain(name, state).target.ok().unwrap().operation();
    let mut ended = json!({"operation": operation, "phase": "Succeeded", "startedAt": Time(now()), "finishedAt": Time(now())});
    json_patch::merge(&mut ended, &outcome);
    member(name, state, json!({"status": {"operationState": ended}}))
}

fn failure(cause: &str) -> Value {
    json!({"phase": "Failed", "message": "the hook failed", "failure": {"cause": cause, "message": ""}})
}

fn judge(set: &Set, members: &[Member], before: &Status, now: Timestamp) -> Decision {
    decide(set, set.steps.as_ref().unwrap(), members, None, before, now)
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

const DUE: &str = "2 OutOfSync Healthy";
const DONE: &str = "2 Synced Healthy";

#[test]
fn a_later_step_starts_only_when_the_earlier_is_synced_and_healthy_at_the_target() {
    let old_spec = json!({"status": {"sync": {"comparedTo": {"source": {"path": "old"}}}}});
    for (dev, expected, blocked_by) in [
        (
            plain("dev", DONE),
            &["prod"][..],
            "prod: its sync has been asked for",
        ),
        (
            plain("dev", DUE),
            &["dev"],
            "dev: its sync has been asked for",
        ),
        (
            plain("dev", "1 Synced Healthy"),
            &[],
            "dev: has not yet been compared",
        ),
        (
            member("dev", DONE, old_spec),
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
            member("dev", DONE, json!({"operation": {"sync": {}}})),
            &[],
            "dev: its sync has been asked for",
        ),
        (
            synced(
                "dev",
                DONE,
                json!({"phase": "Running", "message": "a hook"}),
            ),
            &[],
            "dev: is syncing: a hook",
        ),
        (
            synced("dev", DONE, failure("Rejected")),
            &[],
            "dev: failed to sync: the hook failed",
        ),
        (
            synced("dev", DUE, json!({})),
            &[],
            "dev: has been synced, but it is out of sync",
        ),
        (
            Member {
                target: Err(NoTarget::Unresolved(vec![Problem::new(
                    code::UNREACHABLE,
                    "Git is down",
                )])),
                ..plain("dev", DONE)
            },
            &[],
            "dev: Git is down",
        ),
    ] {
        let decision = judge(
            &rolling(Value::Null),
            &[dev, plain("prod", DUE)],
            &Status::default(),
            now(),
        );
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
fn a_stored_verdict_opens_no_gate_and_drift_is_not_repaired() {
    let set = rolling(Value::Null);
    let before = stored(judge(
        &set,
        &[plain("dev", DONE), plain("prod", DONE)],
        &Status::default(),
        now(),
    ));
    let drifted = judge(
        &set,
        &[plain("dev", DUE), plain("prod", DONE)],
        &before,
        now(),
    );
    assert_eq!(
        (
            starts(&drifted),
            drifted.rollout.step,
            drifted.applications[0].status
        ),
        (vec![], None, Stage::Healthy)
    );
    let blocked = judge(
        &set,
        &[plain("dev", DUE), plain("prod-new", DUE)],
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
    let held = |name| {
        member(
            name,
            DUE,
            json!({"status": {"hold": {"revision": "1", "initiatedBy": {"username": "ada"}}}}),
        )
    };
    let rolled_out = stored(judge(
        &set,
        &[plain("dev", DONE), plain("prod-a", DONE)],
        &Status::default(),
        now(),
    ));
    for before in [Status::default(), rolled_out] {
        for (first, name) in [(held("dev"), "dev"), (held("prod-a"), "prod-a")] {
            let decision = judge(&set, &[first, plain("prod-b", DUE)], &before, now());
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
        DONE,
        json!({"operation": {"sync": {"dryRun": true}, "info": []}}),
    );
    let failed = json!({"revision": "2", "finishedAt": Time(now()), "failure": {"cause": "Rejected", "message": "no"}});
    let mut object = dev.app.object().clone();
    object.0["status"]["incompleteSyncs"] = json!([failed]);
    dev.app = Arc::new(Application::new(object));
    let decision = judge(
        &rolling(Value::Null),
        &[dev, plain("prod", DUE)],
        &Status::default(),
        now(),
    );
    assert!(decision.sync.is_empty() && decision.is_stalled);
}

#[test]
fn max_update_counts_whatever_is_changing_or_has_failed() {
    let others = || ["prod-b", "prod-c", "prod-d"].map(|name| plain(name, DUE));
    for (limit, first, expected) in [
        (json!(1), plain("prod-a", DUE), &["prod-a"][..]),
        (json!(1), plain("prod-a", DONE), &["prod-b"]),
        (json!(1), plain("prod-a", "2 Synced Progressing"), &[]),
        (json!(1), synced("prod-a", DUE, failure("Rejected")), &[]),
        (
            json!(1),
            plain("prod-z", "2 OutOfSync Degraded"),
            &["prod-z"],
        ),
        (json!("74%"), plain("prod-a", DUE), &["prod-a", "prod-b"]),
        (json!("1%"), plain("prod-a", DUE), &["prod-a"]),
        (json!(0), plain("prod-a", DUE), &[]),
    ] {
        let members = Vec::from_iter([first].into_iter().chain(others()));
        assert_eq!(
            starts(&judge(
                &rolling(limit.clone()),
                &members,
                &Status::default(),
                now()
            )),
            expected,
            "{limit}"
        );
    }
}

#[test]
fn an_application_that_goes_out_of_sight_while_changing_keeps_its_place() {
    let set = rolling(json!(1));
    let before = stored(judge(
        &set,
        &[plain("prod-a", DUE), plain("prod-b", DUE)],
        &Status::default(),
        now(),
    ));
    assert!(
        judge(
            &set,
            &[plain("prod-a", "2 Unknown Unknown"), plain("prod-b", DUE)],
            &before,
            now()
        )
        .sync
        .is_empty()
    );
}

#[test]
fn a_newer_target_overtakes_the_rollouts_own_sync_and_finishes_one_that_failed() {
    let older = json!({"operation": {"info": []}});
    for mut outcome in [json!({"phase": "Running"}), failure("Rejected")] {
        json_patch::merge(&mut outcome, &older);
        let members = [synced("prod-b", DONE, outcome), plain("prod-a", DUE)];
        assert_eq!(
            starts(&judge(
                &rolling(json!(1)),
                &members,
                &Status::default(),
                now()
            )),
            ["prod-b"]
        );
    }
}

#[test]
fn objects_that_were_not_pruned_are_named_and_hold_nothing_up() {
    let left = json!({"resources": [{"kind": "ConfigMap", "name": "old", "status": "OutOfSync", "requiresPruning": true}]});
    let members = [
        member("dev", DUE, json!({"status": left})),
        plain("prod", DUE),
    ];
    let decision = judge(&rolling(Value::Null), &members, &Status::default(), now());
    assert!(
        starts(&decision) == ["prod"]
            && decision.applications[0]
                .message
                .contains("ConfigMap old is no longer")
    );
    let pruning = member(
        "dev",
        DUE,
        json!({"status": left, "spec": {"syncPolicy": {"automated": {"prune": true}}}}),
    );
    assert!(
        judge(&rolling(Value::Null), &[pruning], &Status::default(), now()).sync[0]
            .1
            .sync
            .prune
    );
}

#[test]
fn a_step_stalls_at_its_deadline_unless_a_pause_or_a_window_holds_it() {
    let mut set = rolling(Value::Null);
    let first = judge(
        &set,
        &[plain("dev", "2 Synced Progressing")],
        &Status::default(),
        now(),
    );
    let deadline = first.next.unwrap();
    let was_stalled = first.is_stalled;
    let before = stored(first);
    assert!(
        !was_stalled
            && judge(
                &set,
                &[plain("dev", "2 Synced Progressing")],
                &before,
                deadline
            )
            .is_stalled
    );
    let closed = judge(
        &set,
        &[Member {
            closed: Some("a deny window".into()),
            ..plain("dev", DUE)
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
    let paused = judge(&set, &[plain("dev", DUE)], &before, deadline);
    assert!(paused.sync.is_empty() && !paused.is_stalled);
}

#[test]
fn a_sync_that_lacked_something_is_tried_again_later() {
    let set = rolling(Value::Null);
    let members = [synced("dev", DUE, failure("Unavailable"))];
    let first = judge(&set, &members, &Status::default(), now());
    assert!(first.sync.is_empty() && first.is_stalled);
    assert_eq!(
        starts(&judge(
            &set,
            &members,
            &Status::default(),
            first.next.unwrap()
        )),
        ["dev"]
    );
}

#[test]
fn an_application_that_no_step_selects_is_named_and_never_synced() {
    let decision = judge(
        &rolling(Value::Null),
        &[plain("qa", DUE)],
        &Status::default(),
        now(),
    );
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
fn only_the_entries_that_quote_a_bad_element_are_marked() {
    let set = rolling(Value::Null);
    let bad = Problem::new(code::INVALID_ELEMENT, "file bank/app.json");
    let members = [plain("dev", DONE), plain("prod", DUE), plain("qa", DUE)];
    let halt = Some(Halt::MissingApplication(&bad));
    let steps = set.steps.as_ref().unwrap();
    let halted = decide(&set, steps, &members, halt, &Status::default(), now());
    let marks = |decision: &Decision| {
        Vec::from_iter(
            decision
                .applications
                .iter()
                .map(|entry| entry.quotes_set_error),
        )
    };
    assert!(halted.sync.is_empty() && halted.applications[1].message.contains("bank"));
    assert_eq!(marks(&halted), [None, Some(true), Some(false)]);
    let resumed = judge(&set, &members, &stored(halted), now());
    assert_eq!(marks(&resumed), [None, None, Some(false)]);
}

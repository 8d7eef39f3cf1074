use serde_json::{Value, json};

use super::{
    super::tests::{at, project},
    *,
};

fn window(kind: &str, schedule: &str, duration: &str, more: Value) -> Value {
    let mut window =
        json!({"kind": kind, "schedule": schedule, "duration": duration, "applications": ["*"]});
    json_patch::merge(&mut window, &more);
    window
}

fn gate(windows: &[Value], manual: bool, now: &str) -> WindowDecision {
    project(json!({"syncWindows": windows})).check_sync_windows(
        "web",
        at("shop"),
        manual,
        now.parse().unwrap(),
    )
}

#[test]
fn deny_overrides_allow_and_each_answer_says_when_it_ends() {
    let windows = [
        window("allow", "0 9 * * *", "8h", json!({})),
        window("deny", "0 12 * * *", "1h", json!({})),
    ];
    for (now, open, edge) in [
        ("02T08:59:59.9", false, "02T09:00:00"),
        ("02T09:00:00", true, "02T12:00:00"),
        ("02T12:00:00", false, "02T13:00:00"),
        ("02T13:00:00", true, "02T17:00:00"),
        ("02T17:00:00", false, "03T09:00:00"),
    ] {
        let gate = gate(&windows, false, &format!("2026-03-{now}Z"));
        assert_eq!(gate.closed.is_none(), open, "{now}");
        assert_eq!(
            gate.next_change,
            Some(format!("2026-03-{edge}Z").parse().unwrap()),
            "{now}"
        );
    }
}

#[test]
fn a_schedule_keeps_its_local_time_across_daylight_saving() {
    let windows = [window(
        "deny",
        "0 9 * * *",
        "1h",
        json!({"timeZone": "Europe/Rome"}),
    )];
    assert!(
        gate(&windows, false, "2026-03-28T08:30:00Z")
            .closed
            .is_some()
    );
    let eve = gate(&windows, false, "2026-03-28T20:00:00Z");
    assert_eq!(
        eve.next_change,
        Some("2026-03-29T07:00:00Z".parse().unwrap())
    );
    assert!(
        gate(&windows, false, "2026-03-29T08:30:00Z")
            .closed
            .is_none()
    );
}

#[test]
fn manual_and_running_syncs_pass_only_if_every_blocking_window_agrees() {
    let lenient = window(
        "deny",
        "* * * * *",
        "1h",
        json!({"manualSync": true, "syncOverrun": true}),
    );
    let strict = window("deny", "0/10 * * * *", "1h", json!({}));
    let now = "2026-03-02T12:00:00Z";
    let both = [lenient, strict];
    assert_eq!(gate(&both[..1], true, now).closed, None);
    let automated = gate(&both[..1], false, now);
    assert!(automated.closed.is_some() && automated.may_continue);
    let manual = gate(&both, true, now);
    assert!(manual.closed.is_some() && !manual.may_continue);
}

#[test]
fn a_window_applies_only_to_what_it_selects() {
    for (selectors, applies) in [
        (json!({"applications": null}), false),
        (json!({"applications": null, "andOperator": true}), false),
        (
            json!({"applications": ["api"], "namespaces": ["sh*"]}),
            true,
        ),
        (
            json!({"applications": ["api"], "namespaces": ["sh*"], "andOperator": true}),
            false,
        ),
        (
            json!({"applications": ["web"], "clusters": ["in-cluster"], "andOperator": true}),
            true,
        ),
        (
            json!({"applications": null, "clusters": ["https://kubernetes.default.svc/"]}),
            true,
        ),
    ] {
        let windows = [window("deny", "* * * * *", "1h", selectors.clone())];
        assert_eq!(
            gate(&windows, false, "2026-03-02T12:00:00Z")
                .closed
                .is_some(),
            applies,
            "{selectors}"
        );
    }
}

#[test]
fn an_allow_window_that_never_opens_always_blocks() {
    let gate = gate(
        &[window("allow", "0 0 30 2 *", "1h", json!({}))],
        false,
        "2026-03-02T12:00:00Z",
    );
    assert!(gate.closed.is_some() && gate.next_change.is_none());
}

//! Declared fields that others may change.

use super::*;

#[test]
fn only_git_can_start_an_autoscaled_workload_that_it_has_stopped() {
    let tolerance = Tolerance::default();
    for (previous, live, applied) in [(0, 0, 3), (1, 0, 0), (0, 5, 5)] {
        let [previous, desired, live] =
            [previous, 3, live].map(|count| deployment(json!({"replicas": count})));
        let scaled = DiffInput {
            previous: Some(&previous),
            is_autoscaled: true,
            ..input(&desired, &tolerance)
        };
        assert_eq!(
            ThreeWayDiff::new(scaled, &live).apply_body().0["spec"]["replicas"],
            applied
        );
    }
}

#[test]
fn a_tolerated_field_takes_each_change_that_git_makes_once() {
    let rule = ToleranceRule {
        paths: vec!["/spec".parse().unwrap()],
        ..ToleranceRule::default()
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
    let once = DiffInput {
        previous: Some(&previous),
        is_autoscaled: true,
        generated: &generated,
        ..input(&desired, &tolerance)
    };
    let expected =
        json!({"changed": 2, "same": 9, "new": 2, "released": 9, "random": 9, "replicas": 9});
    assert_eq!(ThreeWayDiff::new(once, &live).merged().0["spec"], expected);
    assert_eq!(
        ThreeWayDiff::new(
            DiffInput {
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
        ThreeWayDiff::new(input(&desired, &Tolerance::default()), &live)
            .replacement()
            .0["webhooks"],
        expected
    );
}

use serde_json::{Value, json};
use tandem_manifest::{Manifest, Object, Origin, Owner};
use tandem_sync::{Error, Target};

use super::*;
use crate::rules::{directives::Directives, options::SyncOptions};

fn item(kind: &str, name: &str, wave: i32, hook: &str) -> DeclaredObject {
    let annotations =
        json!({"argocd.argoproj.io/sync-wave": wave.to_string(), "argocd.argoproj.io/hook": hook});
    let (api_version, namespace) = match kind {
        "Namespace" => ("v1", ""),
        "CustomResourceDefinition" => ("apiextensions.k8s.io/v1", ""),
        _ => ("example.com/v1", "shop"),
    };
    let object = Object(json!({
        "apiVersion": api_version,
        "kind": kind,
        "metadata": {"name": name, "namespace": namespace, "annotations": annotations},
        "spec": {"group": "example.com", "names": {"kind": "Widget"}},
    }));
    let directives = Directives::of(&object, SyncOptions::default()).unwrap();
    let manifest = Manifest {
        object,
        origin: Origin::default(),
    };
    let target = Target::new(
        manifest,
        !namespace.is_empty(),
        "",
        &Owner::App("web".into()),
    )
    .unwrap();
    DeclaredObject {
        target: target.into(),
        directives,
        kind: Err(Error::Terminating),
    }
}

fn removal(name: &str, wave: i32, last: bool) -> PlannedDeletion {
    PlannedDeletion {
        id: ObjectId::new("", "ConfigMap", "shop", name),
        wave,
        last,
    }
}

fn show(declared: &[DeclaredObject], steps: &Steps) -> String {
    let names = |items: &[usize]| {
        items
            .iter()
            .map(|at| declared[*at].target.id.name.as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    let suffix = |wait: &bool| if *wait { "!" } else { "" };
    let steps = steps.values().map(|step| match step {
        Step::Apply { items, wait } => format!("{}{}", names(items), suffix(wait)),
        Step::Settle(items) => format!("({})", names(items)),
        Step::Delete { ids, wait } => format!("-{}{}", ids[0].name, suffix(wait)),
    });
    steps.collect::<Vec<_>>().join(" | ")
}

fn synced(declared: &[DeclaredObject], removals: &[PlannedDeletion], request: Value) -> String {
    show(
        declared,
        &sync(
            declared,
            removals,
            &serde_json::from_value(request).unwrap(),
        ),
    )
}

#[test]
fn phases_then_waves_then_kinds_and_pruning_after_every_apply() {
    let declared = [
        item("Job", "smoke", -9, "PostSync"),
        item("Deployment", "web", 1, ""),
        item("Service", "front", 1, ""),
        item("Secret", "key", -1, ""),
        item("Job", "migrate", 7, "PreSync"),
        item("Job", "alarm", 0, "SyncFail"),
        item("Job", "backup", 0, "PreDelete"),
        item("Job", "never", 0, "Skip"),
    ];
    let removals = [
        removal("low", 0, false),
        removal("high", 5, false),
        removal("late", 9, true),
    ];
    assert_eq!(
        synced(&declared, &removals, json!({})),
        "migrate! | key! | front web | -high! | -low! | (front web) | -late! | smoke!"
    );
    assert_eq!(
        synced(
            &declared,
            &removals[..1],
            json!({"syncStrategy": {"apply": {}}})
        ),
        "key! | front web | -low"
    );
    assert_eq!(
        synced(
            &declared,
            &removals,
            json!({"resources": [{"group": "example.com", "kind": "Secret", "name": "key"}]})
        ),
        "key"
    );
    assert_eq!(
        show(
            &declared,
            &after_failure(&declared, &SyncRequest::default())
        ),
        "alarm!"
    );
    assert_eq!(
        show(&declared, &deletion(&declared, &removals)),
        "backup! | -late! | -high! | -low!"
    );
}

#[test]
fn a_namespace_or_crd_comes_before_its_first_user_in_any_phase() {
    let declared = [
        item("Namespace", "shop", 5, ""),
        item("CustomResourceDefinition", "widgets", 0, ""),
        item("Widget", "one", 0, ""),
        item("Job", "migrate", 0, "PreSync"),
    ];
    assert_eq!(
        synced(&declared, &[], json!({})),
        "shop! | migrate! | widgets! | one"
    );
}

//! Whether an Application's deletion may be half of a rename or a move, and so waits a little for
//! the other half.
//!
//! Its data is retained in any case. The wait only spares its other objects a deletion and a new
//! creation.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use tandem_manifest::{Object, Owner};

/// The step of a deletion that waits for the other sets to look at their repositories.
pub const SETS_STEP: &str = "other sets";
/// The step of a deletion that waits for a new Application or set to work.
pub const RENAME_STEP: &str = "rename";

/// An Application or set that was created up to this long before the deletion began may be from the
/// same commit.
const SAME_COMMIT: SignedDuration = SignedDuration::from_secs(60);

/// What a deletion waits for.
#[derive(Debug, PartialEq, Eq)]
pub struct Wait {
    /// One of the two steps.
    pub step: &'static str,
    /// Completes "waiting for".
    pub what: String,
    /// For how long at most.
    pub limit: Duration,
}

/// `short` is for a set to call for the Application's name, and `long` for a person to correct a
/// typo.
pub fn wait(
    app: &Object,
    apps: &[Arc<Object>],
    sets: &[Object],
    short: Duration,
    long: Duration,
) -> Option<Wait> {
    let time = |object: &Object, field: &str| {
        object.0["metadata"][field]
            .as_str()?
            .parse::<Timestamp>()
            .ok()
    };
    let began = time(app, "deletionTimestamp")?;
    let is_new = |other: &Object| {
        time(other, "creationTimestamp").is_some_and(|it| began.duration_since(it) <= SAME_COMMIT)
    };
    let may_be_for_it = |set: &&Object| {
        let project = set.text("/spec/template/spec/project");
        let is_its_own = set_of(app) == Some(set.uid()) || is_declared_by(set, app);
        !set.is_terminating()
            && !is_its_own
            && (project == app.text("/spec/project") || project.contains("{{"))
    };
    let is_broken_sibling = |other: &&Object| {
        let has_rendered = other.0["status"].get("rendered").is_some()
            || !other.list("/status/history").is_empty();
        are_siblings(app, other) && is_new(other) && !has_rendered && !other.is_terminating()
    };
    let is_broken_set = |set: &&Object| {
        let mut conditions = set.list("/status/conditions").iter();
        is_new(set)
            && !conditions.any(|it| it["type"] == "ParametersGenerated" && it["status"] == "True")
    };
    let broken = apps.iter().map(Arc::as_ref).find(is_broken_sibling);
    if let Some(other) = broken.or_else(|| sets.iter().filter(may_be_for_it).find(is_broken_set)) {
        let what = format!(
            "the new {} {} to work, as it may be a new name",
            other.kind(),
            other.name()
        );
        return Some(Wait {
            step: RENAME_STEP,
            what,
            limit: long,
        });
    }
    let set = sets.iter().find(may_be_for_it)?;
    Some(Wait {
        step: SETS_STEP,
        what: format!(
            "ApplicationSet {}, which may call for this name",
            set.name()
        ),
        limit: short,
    })
}

/// The step at which an Application's deletion waits, or the empty string.
pub fn waiting_step(app: &Object) -> &str {
    if app.is_terminating() {
        app.text("/status/deletionState/wait/step")
    } else {
        ""
    }
}

fn set_of(app: &Object) -> Option<&str> {
    app.list("/metadata/ownerReferences")
        .iter()
        .find(|owner| owner["controller"] == true)?["uid"]
        .as_str()
}

fn is_declared_by(set: &Object, app: &Object) -> bool {
    let names = [
        app.name().to_owned(),
        format!("{}_{}", app.namespace(), app.name()),
    ];
    matches!(Owner::of(set), Some(Owner::App(parent)) if names.contains(&parent))
}

/// Whether one set, parent or RootSync has made both for one project.
fn are_siblings(a: &Object, b: &Object) -> bool {
    let maker = |app| (set_of(app), Owner::of(app));
    a.text("/spec/project") == b.text("/spec/project")
        && maker(a) == maker(b)
        && maker(a) != (None, None)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn object(kind: &str, name: &str, patch: Value) -> Object {
        let mut object = json!({
            "kind": kind,
            "metadata": {
                "name": name,
                "uid": name,
                "creationTimestamp": "2026-01-01T11:59:58Z",
                "ownerReferences": [{"uid": "fleet", "controller": true}],
            },
            "spec": {"project": "shop", "template": {"spec": {"project": "shop"}}},
        });
        json_patch::merge(&mut object, &patch);
        Object(object)
    }

    #[test]
    fn only_what_the_same_commit_may_have_brought_is_waited_for_long() {
        let app = object(
            "Application",
            "db",
            json!({"metadata": {"deletionTimestamp": "2026-01-01T12:00:00Z"}}),
        );
        let old = json!({"metadata": {"creationTimestamp": "2026-01-01T11:00:00Z"}});
        let generated =
            json!({"status": {"conditions": [{"type": "ParametersGenerated", "status": "True"}]}});
        for (kind, name, patch, expected) in [
            ("Application", "db2", json!({}), Some(RENAME_STEP)),
            (
                "Application",
                "db2",
                json!({"status": {"rendered": {}}}),
                None,
            ),
            (
                "Application",
                "db2",
                json!({"metadata": {"ownerReferences": null}}),
                None,
            ),
            (
                "Application",
                "db2",
                json!({"spec": {"project": "bank"}}),
                None,
            ),
            ("Application", "db2", old.clone(), None),
            ("ApplicationSet", "other", json!({}), Some(RENAME_STEP)),
            ("ApplicationSet", "other", generated, Some(SETS_STEP)),
            ("ApplicationSet", "other", old, Some(SETS_STEP)),
            (
                "ApplicationSet",
                "other",
                json!({"spec": {"template": {"spec": {"project": "bank"}}}}),
                None,
            ),
            ("ApplicationSet", "fleet", json!({}), None),
        ] {
            let other = object(kind, name, patch.clone());
            let (apps, sets) = if kind == "Application" {
                (vec![other.into()], vec![])
            } else {
                (vec![], vec![other])
            };
            let step =
                wait(&app, &apps, &sets, Duration::ZERO, Duration::ZERO).map(|wait| wait.step);
            assert_eq!(step, expected, "{kind} {patch}");
        }
    }
}

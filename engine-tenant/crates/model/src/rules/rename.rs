//! Whether an Application's deletion may be half of a rename or a move, and so waits a little for
//! the other half.
//!
//! Its data is retained in any case. The wait only avoids deleting and recreating its other
//! objects.

use std::{sync::Arc, time::Duration};

use k8s_openapi::jiff::SignedDuration;
use tandem_manifest::{Object, Owner};

use crate::{
    application::{Application, status::WaitStep},
    applicationset::{ApplicationSet, status::ConditionKind},
    metadata::Metadata,
};

/// An Application or set that was created up to this long before the deletion began may be from the
/// same commit.
const SAME_COMMIT: SignedDuration = SignedDuration::from_secs(60);

/// What a deletion waits for.
#[derive(Debug, PartialEq, Eq)]
pub struct RenameWait {
    /// [`WaitStep::OtherSets`] or [`WaitStep::Rename`].
    pub step: WaitStep,
    /// Completes "waiting for".
    pub what: String,
    /// For how long at most.
    pub limit: Duration,
}

/// What the deletion of `app` waits for, if anything. `short` is the time for a set to generate the
/// Application's name, and `long` the time for a person to fix a typo.
pub fn wait(
    app: &Application,
    apps: &[Arc<Application>],
    sets: &[ApplicationSet],
    short: Duration,
    long: Duration,
) -> Option<RenameWait> {
    let began = app.deleted_at()?;
    let is_new = |other: &Object| {
        other
            .created_at()
            .is_some_and(|created| began.duration_since(created) <= SAME_COMMIT)
    };
    let may_generate_app = |set: &&ApplicationSet| {
        let project = set.project();
        let is_related = controller_uid(app) == Some(set.uid()) || is_declared_by(set, app);
        !set.is_terminating() && !is_related && (project == app.project() || project.contains("{{"))
    };
    let is_broken_sibling = |other: &&Arc<Application>| {
        let has_rendered = other.overview().has_rendered || other.overview().has_history;
        are_siblings(app, other) && is_new(other) && !has_rendered && !other.is_terminating()
    };
    let is_broken_set = |set: &&ApplicationSet| {
        is_new(set) && !set.has_condition(&ConditionKind::ParametersGenerated)
    };
    let broken_app = apps.iter().find(is_broken_sibling).map(|app| app.object());
    let broken_set = sets
        .iter()
        .filter(may_generate_app)
        .find(is_broken_set)
        .map(ApplicationSet::object);
    if let Some(other) = broken_app.or(broken_set) {
        let what = format!(
            "the new {} {} to work, as it may be a new name",
            other.kind(),
            other.name()
        );
        return Some(RenameWait {
            step: WaitStep::Rename,
            what,
            limit: long,
        });
    }
    let set = sets.iter().find(may_generate_app)?;
    Some(RenameWait {
        step: WaitStep::OtherSets,
        what: format!(
            "ApplicationSet {}, which may generate an Application of this name",
            set.name()
        ),
        limit: short,
    })
}

/// The step at which an Application's deletion waits, if it does.
pub fn waiting_step(app: &Application) -> Option<&WaitStep> {
    if app.is_terminating() {
        app.overview().deletion.waits_at.as_ref()
    } else {
        None
    }
}

fn controller_uid(app: &Object) -> Option<&str> {
    app.controller().map(|owner| owner.uid)
}

fn is_declared_by(set: &Object, app: &Object) -> bool {
    let names = [
        app.name().to_owned(),
        format!("{}_{}", app.namespace(), app.name()),
    ];
    matches!(Owner::of(set), Some(Owner::App(parent)) if names.contains(&parent))
}

/// Whether one set, parent or RootSync has created both for one project.
fn are_siblings(a: &Application, b: &Application) -> bool {
    let creator = |app| (controller_uid(app), Owner::of(app));
    a.project() == b.project() && creator(a) == creator(b) && creator(a) != (None, None)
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
        let app = Application::new(object(
            "Application",
            "db",
            json!({"metadata": {"deletionTimestamp": "2026-01-01T12:00:00Z"}}),
        ));
        let old = json!({"metadata": {"creationTimestamp": "2026-01-01T11:00:00Z"}});
        let generated =
            json!({"status": {"conditions": [{"type": "ParametersGenerated", "status": "True"}]}});
        for (kind, name, patch, expected) in [
            ("Application", "db2", json!({}), Some(WaitStep::Rename)),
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
            ("ApplicationSet", "other", json!({}), Some(WaitStep::Rename)),
            (
                "ApplicationSet",
                "other",
                generated,
                Some(WaitStep::OtherSets),
            ),
            ("ApplicationSet", "other", old, Some(WaitStep::OtherSets)),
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
                (vec![Arc::new(Application::new(other))], vec![])
            } else {
                (vec![], vec![ApplicationSet::new(other)])
            };
            let step =
                wait(&app, &apps, &sets, Duration::ZERO, Duration::ZERO).map(|wait| wait.step);
            assert_eq!(step, expected, "{kind} {patch}");
        }
    }
}

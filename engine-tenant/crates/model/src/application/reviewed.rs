//! Binds a sync to the comparison that a person reviewed.
//!
//! A page or a diff returns the [`id`] of the comparison that it shows. A request with that id is
//! refused once the id has changed. Otherwise it becomes an operation that names the compared
//! revisions, so that no later commit is synced with it.

use tandem_manifest::Digest;

use super::{
    Application,
    operation::Operation,
    spec::{Info, Revisions},
};

/// The name of the `operation.info` entry that holds a digest of the reviewed spec.
const INFO_NAME: &str = "Shown";

/// The revisions at which the Application's current sources were last compared, if they have been.
pub fn revisions(app: &Application) -> Option<Revisions> {
    let spec = app.spec().ok()?;
    let compared = &app.status().sync;
    let is_current = compared.compared_to.from == spec.from && !compared.at.list().is_empty();
    if is_current {
        Some(compared.at.clone())
    } else {
        None
    }
}

/// A digest of the current rollback hold, which a sync ends.
pub fn hold_digest(app: &Application) -> Digest {
    let hold = app.status().hold.as_ref();
    Digest::of(&hold.map(|hold| (&hold.at, &hold.since)))
}

/// A digest of the spec, the compared [`revisions`] and the rollback [`hold`].
pub fn id(app: &Application) -> Option<String> {
    Some(Digest::of(&(app.raw_spec(), revisions(app)?, hold_digest(app))).to_string())
}

/// The `operation.info` entry that marks an operation as a sync of what was reviewed.
pub fn info_entry(app: &Application) -> Info {
    Info {
        name: INFO_NAME.into(),
        value: Digest::of(app.raw_spec()).to_string(),
    }
}

impl Operation {
    /// Whether it names its revisions only because they are the ones that were reviewed.
    pub fn is_reviewed(&self) -> bool {
        self.info.iter().any(|info| info.name == INFO_NAME)
    }

    /// Whether the Application's spec has changed since it was reviewed.
    pub fn is_spec_changed_since_review(&self, app: &Application) -> bool {
        self.is_reviewed() && !self.info.contains(&info_entry(app))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tandem_manifest::Object;

    use super::*;

    fn app(patch: Value) -> Application {
        let spec = json!({
            "project": "a",
            "source": {"path": "web"},
            "destination": {"name": "in-cluster"},
        });
        let mut app =
            json!({"spec": spec, "status": {"sync": {"revision": "1", "comparedTo": spec}}});
        json_patch::merge(&mut app, &patch);
        Application::new(Object(app))
    }

    #[test]
    fn the_id_changes_with_the_revision_the_spec_and_a_rollback_and_is_absent_until_a_comparison() {
        let reviewed = id(&app(json!({})));
        assert!(reviewed.is_some());
        assert_eq!(
            id(&app(json!({"status": {"health": {"status": "Degraded"}}}))),
            reviewed
        );
        for patch in [
            json!({"status": {"sync": {"revision": "2"}}}),
            json!({"status": {"hold": {"revision": "0"}}}),
            json!({"spec": {"destination": {"name": "b"}}}),
        ] {
            assert!(
                id(&app(patch.clone())).is_some_and(|id| Some(id) != reviewed),
                "{patch}"
            );
        }
        for patch in [
            json!({"status": null}),
            json!({"spec": {"source": {"path": "other"}}}),
        ] {
            assert_eq!(id(&app(patch.clone())), None, "{patch}");
        }
    }

    #[test]
    fn an_operation_detects_that_the_spec_has_changed_since_it_was_reviewed() {
        let operation = Operation {
            info: vec![info_entry(&app(json!({})))],
            ..Operation::default()
        };
        let changed = app(json!({"spec": {"project": "b"}}));
        assert!(!operation.is_spec_changed_since_review(&app(json!({}))));
        assert!(operation.is_spec_changed_since_review(&changed));
        assert!(!Operation::default().is_spec_changed_since_review(&changed));
    }
}

//! Binds a sync to what a person was shown.
//!
//! A page or a diff gives the [`id`] of the comparison that it shows. A request with that id is
//! refused once the id has changed. Otherwise it becomes an operation that names the compared
//! revisions, so that no later commit rides along.

use tandem_manifest::Digest;

use super::{
    Application,
    operation::Operation,
    spec::{Info, Revisions},
};

/// The name of the operation's note that holds a digest of the spec that was shown.
const NOTE: &str = "Shown";

/// The revisions at which the Application's present sources were last compared, if they have been.
pub fn revisions(app: &Application) -> Option<Revisions> {
    let spec = app.spec().ok()?;
    let compared = &app.status().sync;
    let is_current = compared.compared_to.from == spec.from && !compared.at.list().is_empty();
    is_current.then(|| compared.at.clone())
}

/// Stands for the rollback in force, which a sync ends.
pub fn hold(app: &Application) -> Digest {
    Digest::of(
        &app.status()
            .hold
            .as_ref()
            .map(|hold| (&hold.at, &hold.since)),
    )
}

/// Stands for the spec, those revisions and that rollback.
pub fn id(app: &Application) -> Option<String> {
    Some(Digest::of(&(app.raw_spec(), revisions(app)?, hold(app))).to_string())
}

/// The note that marks an operation as a sync of what was shown.
pub fn note(app: &Application) -> Info {
    Info {
        name: NOTE.into(),
        value: Digest::of(app.raw_spec()).to_string(),
    }
}

impl Operation {
    /// Whether it names its revisions only because they are the ones that were shown.
    pub fn is_of_what_was_shown(&self) -> bool {
        self.info.iter().any(|info| info.name == NOTE)
    }

    /// Whether the Application has another spec now than the one that was shown.
    pub fn was_shown_another_spec(&self, app: &Application) -> bool {
        self.is_of_what_was_shown() && !self.info.contains(&note(app))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tandem_manifest::Object;

    use super::*;

    fn app(patch: Value) -> Application {
        let spec = json!({"project": "a", "source": {"path": "web"}, "destination": {"name": "in-cluster"}});
        let mut app =
            json!({"spec": spec, "status": {"sync": {"revision": "1", "comparedTo": spec}}});
        json_patch::merge(&mut app, &patch);
        Application::new(Object(app))
    }

    #[test]
    fn the_id_changes_with_the_revision_the_spec_and_a_rollback_and_is_absent_until_a_comparison() {
        let shown = id(&app(json!({})));
        assert!(shown.is_some());
        assert_eq!(
            id(&app(json!({"status": {"health": {"status": "Degraded"}}}))),
            shown
        );
        for patch in [
            json!({"status": {"sync": {"revision": "2"}}}),
            json!({"status": {"hold": {"revision": "0"}}}),
            json!({"spec": {"destination": {"name": "b"}}}),
        ] {
            assert!(
                id(&app(patch.clone())).is_some_and(|id| Some(id) != shown),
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
    fn an_operation_knows_that_the_spec_has_changed_since_it_was_shown() {
        let operation = Operation {
            info: vec![note(&app(json!({})))],
            ..Operation::default()
        };
        let changed = app(json!({"spec": {"project": "b"}}));
        assert!(!operation.was_shown_another_spec(&app(json!({}))));
        assert!(operation.was_shown_another_spec(&changed));
        assert!(!Operation::default().was_shown_another_spec(&changed));
    }
}

//! A live object in brief: all that is kept of it between events.

use std::time::Duration;

use jiff::Timestamp;
use tandem_manifest::{Digest, Object, Owner, kinds};

use super::{Assess, pod_failure::may_have_failing_pods};
use crate::{
    completion::RunState,
    drift,
    health::{self, Health},
};

/// How long after its creation a custom resource may lack a status before that is taken for its
/// normal state.
const FIRST_STATUS: Duration = Duration::from_secs(30);

/// A live object in brief.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectSummary {
    /// Its UID.
    pub uid: String,
    /// The owner that its ownership markers name.
    pub owner: Option<Owner>,
    /// Whether its deletion has begun.
    pub terminating: bool,
    /// By the rule for its kind alone, if there is one. Engines call [`crate::Applier::health`].
    pub(crate) health: Option<Health>,
    /// Until when its first status is waited for.
    pub(crate) status_due: Option<Timestamp>,
    pub(crate) may_have_failing_pods: bool,
    /// Set if it has a time to live.
    pub(crate) run: Option<RunState>,
    pub(crate) fingerprint: Digest,
}

impl ObjectSummary {
    /// `has_status` is whether the kind has a status subresource.
    pub(crate) fn of(object: &Object, has_status: bool, assess: &Assess) -> Self {
        let health = assess(object);
        Self {
            uid: object.uid().into(),
            owner: Owner::of(object),
            terminating: object.is_terminating(),
            status_due: if has_status && health.is_none() {
                status_due(object)
            } else {
                None
            },
            may_have_failing_pods: may_have_failing_pods(object, health.as_ref()),
            health,
            run: RunState::of(object, &**assess),
            fingerprint: drift::fingerprint(object),
        }
    }

    /// Keeps an `earlier` interruption. Deleting a running Job stops its Pods, and so can fail it,
    /// but that is not the Job's own result.
    pub(super) fn with_history(mut self, earlier: Option<&Self>) -> Self {
        if earlier.is_some_and(|earlier| {
            earlier.uid == self.uid && earlier.run == Some(RunState::Interrupted)
        }) {
            self.run = Some(RunState::Interrupted);
        }
        self
    }
}

fn status_due(object: &Object) -> Option<Timestamp> {
    let has_reported = object.0["status"]
        .as_object()
        .is_some_and(|status| !status.is_empty());
    let is_custom = !kinds::is_built_in_group(object.group());
    if has_reported || !is_custom || !health::expects_status(object.group(), object.kind()) {
        return None;
    }
    object
        .text("/metadata/creationTimestamp")
        .parse::<Timestamp>()
        .ok()?
        .checked_add(FIRST_STATUS)
        .ok()
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn only_a_custom_resource_that_should_get_a_status_is_waited_for() {
        let assess: Assess = Arc::new(|_| None);
        for (api_version, has_status, status, expected) in [
            (
                "example.com/v1",
                true,
                Value::Null,
                Some("2026-01-01T00:00:30Z"),
            ),
            (
                "example.com/v1",
                true,
                json!({}),
                Some("2026-01-01T00:00:30Z"),
            ),
            ("example.com/v1", true, json!({"size": 1}), None),
            ("example.com/v1", false, Value::Null, None),
            ("admissionregistration.k8s.io/v1", true, Value::Null, None),
        ] {
            let metadata = json!({"creationTimestamp": "2026-01-01T00:00:00Z"});
            let object = Object(json!({
                "apiVersion": api_version,
                "kind": "Pool",
                "metadata": metadata,
                "status": status,
            }));
            let due = ObjectSummary::of(&object, has_status, &assess).status_due;
            assert_eq!(
                due.map(|due| due.to_string()).as_deref(),
                expected,
                "{}",
                object.0
            );
        }
    }
}

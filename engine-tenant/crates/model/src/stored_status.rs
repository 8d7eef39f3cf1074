//! The status of an Application or an ApplicationSet as it is written to the API server.

use serde::Serialize;
use serde_json::{Value, json};
use tandem_manifest::redact::Redactor;

/// The lists whose entries may have `details`.
const MESSAGE_LISTS: [&str; 2] = ["/conditions", "/applicationStatus"];
/// The other places that may have them.
const FAILURES: [&str; 2] = ["/operationState/failure", "/deletionState/failure"];

/// A status as JSON, without credentials.
pub fn redacted(status: &impl Serialize, redactor: &Redactor) -> Value {
    let mut status = json!(status);
    redactor.status(&mut status);
    // Each field of a detail is a part of a message, so each is searched for values.
    for_each_message(&mut status, |parent| {
        if let Some(details) = parent.get_mut("details") {
            redactor.value(details);
        }
    });
    status
}

/// Calls `visit` on each part of a status that may have `details`.
fn for_each_message(status: &mut Value, mut visit: impl FnMut(&mut Value)) {
    for list in MESSAGE_LISTS {
        if let Some(Value::Array(entries)) = status.pointer_mut(list) {
            for entry in entries {
                visit(entry);
            }
        }
    }
    for pointer in FAILURES {
        if let Some(failure) = status.pointer_mut(pointer) {
            visit(failure);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;
    use tandem_manifest::{ObjectId, Origin, Problem, code, redact::Values};

    use super::*;
    use crate::application::{
        operation::Operation,
        status::{Cause, Condition, ConditionKind, Failure, OperationState, Status, Topic, now},
    };

    fn failed(problem: Problem) -> Status {
        let failure = Failure::new(Cause::Rejected, &[problem]);
        let condition = Condition {
            kind: ConditionKind::SyncError,
            message: failure.message.clone(),
            details: failure.details.clone(),
            about: Some(Topic::FailedSync),
            last_transition_time: None,
        };
        let mut state = OperationState::start(Operation::default(), "1".into(), now());
        state.fail(failure);
        Status {
            conditions: vec![condition],
            operation_state: Some(state.clone()),
            deletion_state: Some(state),
            ..Status::default()
        }
    }

    #[test]
    fn a_credential_is_hidden_in_every_field_of_a_detail() {
        let secret = "s3cr3t-Pa55word-9000".to_owned();
        let problem = Problem::new(code::HOOK_FAILED, format!("it printed {secret}"))
            .at(Origin::new(format!("{secret}.yaml"), 1))
            .on(ObjectId::new("", "ConfigMap", "shop", &secret));
        let redactor = Redactor::default().with(Values::from_iter([&secret]));
        let stored = redacted(&failed(problem), &redactor);
        assert!(!stored.to_string().contains(&secret), "{stored}");
        assert_eq!(
            stored["conditions"][0]["details"][0]["code"],
            code::HOOK_FAILED.to_string()
        );
    }

    #[test]
    fn a_stored_status_is_read_back_with_its_details() {
        let status = failed(Problem::new(code::HOOK_FAILED, "no"));
        let stored = redacted(&status, &Redactor::default());
        assert_eq!(Status::deserialize(&stored).unwrap(), status);
    }

    #[test]
    fn a_condition_is_read_even_if_its_details_are_malformed() {
        let stored = json!({"type": "SyncError", "message": "no", "details": 7, "about": "New"});
        let condition = Condition::deserialize(stored).unwrap();
        assert_eq!((condition.details.len(), condition.about), (0, None));
    }
}

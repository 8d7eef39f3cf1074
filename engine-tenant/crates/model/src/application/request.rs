//! Requests to sync, roll back or terminate. Each is a JSON merge patch with a `resourceVersion`
//! precondition; after a conflict, read the Application again and retry.

use serde_json::{Value, json};

use super::{
    Application,
    operation::{Initiator, Operation, Strategy, StrategyOptions, SyncRequest},
    status::Phase,
};

/// Why a request cannot be made.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// An operation is running or about to.
    #[error("another operation is already in progress; wait for it, or terminate it")]
    Busy,
    /// The Application is being deleted.
    #[error("the application is being deleted")]
    Deleting,
    /// There is nothing to terminate.
    #[error("no operation is in progress")]
    Idle,
    /// The history has no such entry.
    #[error("the application's history has no deployment with id {0}")]
    UnknownDeployment(u64),
}

/// The patch that requests a sync.
pub fn sync(app: &Application, operation: &Operation) -> Result<Value, Error> {
    if app.is_terminating() {
        return Err(Error::Deleting);
    }
    if app.has_operation() {
        return Err(Error::Busy);
    }
    Ok(json!({"metadata": {"resourceVersion": app.resource_version()}, "operation": operation}))
}

/// The operation that returns to an entry of the history, for [`sync`]. It runs no hooks.
pub fn rollback(
    app: &Application,
    id: u64,
    prune: bool,
    initiated_by: Initiator,
) -> Result<Operation, Error> {
    let entry = app.status().history.iter().find(|entry| entry.id == id);
    let entry = entry.ok_or(Error::UnknownDeployment(id))?;
    let sync_strategy = Some(Strategy {
        apply: Some(StrategyOptions::default()),
        hook: None,
    });
    let sync = SyncRequest {
        from: entry.from.clone(),
        at: entry.at.clone(),
        prune,
        sync_strategy,
        ..SyncRequest::default()
    };
    Ok(Operation {
        sync,
        initiated_by,
        ..Operation::default()
    })
}

/// The patch that terminates the running operation, or withdraws one that has not started.
pub fn terminate(app: &Application) -> Result<Value, Error> {
    let metadata = json!({"resourceVersion": app.resource_version()});
    let state = app.status().operation_state.as_ref();
    if state.is_some_and(|state| !state.phase.has_ended()) {
        let status = json!({"operationState": {"phase": Phase::Terminating}});
        Ok(json!({"metadata": metadata, "status": status}))
    } else if app.has_operation() {
        Ok(json!({"metadata": metadata, "operation": null}))
    } else {
        Err(Error::Idle)
    }
}

#[cfg(test)]
mod tests {
    use tandem_manifest::Object;

    use super::*;

    #[test]
    fn a_rollback_names_the_recorded_source_and_waits_for_no_other_operation() {
        let entry = json!({
            "id": 4,
            "revision": "abc",
            "source": {"path": "old"},
            "deployedAt": "2026-01-02T03:04:05Z",
        });
        let mut stored =
            json!({"metadata": {"resourceVersion": "7"}, "status": {"history": [entry]}});
        let app = Application::new(Object(stored.clone()));
        assert_eq!(
            rollback(&app, 3, false, Initiator::default()),
            Err(Error::UnknownDeployment(3))
        );
        assert_eq!(terminate(&app), Err(Error::Idle));
        let operation = rollback(&app, 4, true, Initiator::default()).unwrap();
        let patch = sync(&app, &operation).unwrap();
        let expected = json!({
            "revision": "abc",
            "source": {"path": "old"},
            "prune": true,
            "syncStrategy": {"apply": {}},
        });
        assert_eq!(patch["operation"]["sync"], expected);
        assert_eq!(patch["metadata"]["resourceVersion"], "7");
        json_patch::merge(&mut stored, &patch);
        let app = Application::new(Object(stored));
        assert_eq!(sync(&app, &operation), Err(Error::Busy));
        assert!(terminate(&app).unwrap().get("operation").is_some());
    }
}

//! Writes an Application's status, `operation` and finalizers in one request, and only when one of
//! them has changed.
//!
//! The status in memory is the true one. The stored status is read once, at the start, and what it
//! says then passes the same admission as any request. A later edit by someone else is overwritten,
//! unless it requests a termination.

use std::{mem, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};
use tandem_manifest::{
    Object,
    ownership::Engine,
    redact::{Redactor, Values, known},
};
use tandem_sync::{Error, Patch, Write};
use tenant_model::{
    application::{
        APPROVED, Application, REFRESH,
        status::{self, OperationState, Status},
    },
    metadata::Metadata,
    schema::application_kind,
    stored_status,
};

use super::{Conditions, events};
use crate::application::{
    audit::{self, Auditor},
    reconcile::{MetadataUpdate, Reconcile, Requeue, WorkerContext, is_running, is_syncing},
};

/// How the Application's `operation` field relates to the latest operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OperationField {
    /// Whatever it holds is a new request.
    Clear,
    /// The engine started the operation, and has yet to write this there.
    Unstored(Value),
    /// It held this when the operation was last reconciled.
    Stored(Value),
}

impl OperationField {
    /// For an operation that was running when the worker started.
    fn resumed(app: &Application, state: &OperationState) -> Self {
        match app.operation() {
            Some(Ok(operation)) if *operation == state.operation => {
                Self::Stored(app.raw_operation().clone())
            }
            _ => Self::Stored(json!(state.operation)),
        }
    }
}

/// Holds an Application as it is stored, and its status as it is to be.
pub struct StatusWriter {
    /// As last read or written.
    app: Arc<Application>,
    status: Status,
    operation_field: OperationField,
    /// The resource version that the watch last showed.
    watched_version: u64,
    auditor: Auditor,
}

impl StatusWriter {
    pub fn new(worker: &WorkerContext, app: Arc<Application>) -> Self {
        let shared = &worker.shared;
        let mut status = app.to_status();
        status.controller_namespace = shared.namespace.clone();
        status.replica = shared.assignment.as_ref().map(|own| own.term_id().into());
        let operation_field = match &status.operation_state {
            Some(state) if is_running(state) => OperationField::resumed(&app, state),
            _ => OperationField::Clear,
        };
        Self {
            auditor: Auditor::new(worker, &app, &status),
            app,
            status,
            operation_field,
            watched_version: 0,
        }
    }

    pub fn app(&self) -> &Application {
        &self.app
    }

    pub fn status(&self) -> &Status {
        &self.status
    }

    /// Takes the Application from the watch, unless the last write is newer. Returns whether it
    /// still exists.
    pub fn update_from_watch(&mut self, worker: &WorkerContext) -> bool {
        let version = |app: &Object| app.resource_version().parse::<u64>().unwrap_or(0);
        let watched = worker.shared.store.application(&worker.key);
        let Some(watched) = watched.filter(|watched| watched.uid() == self.app.uid()) else {
            return false;
        };
        // A server that was restored from a backup counts from lower down.
        let has_gone_back = version(&watched) < self.watched_version;
        self.watched_version = version(&watched);
        if has_gone_back || version(&watched) >= version(&self.app) {
            self.app = watched;
        }
        true
    }

    /// Reads the Application afresh. Returns whether that has worked.
    pub async fn update_from_server(&mut self, worker: &WorkerContext) -> bool {
        let key = &worker.key;
        let hub = &worker.shared.hub;
        match hub
            .get(&application_kind(), &key.namespace, &key.name)
            .await
        {
            Ok(Some(app)) if app.uid() == self.app.uid() => {
                self.app = Arc::new(Application::new(app));
                true
            }
            _ => false,
        }
    }

    /// For an Application that is gone.
    pub fn close(&mut self) {
        self.auditor.close(&self.app, &self.status);
    }

    /// Lends the Application and its status to a reconcile.
    pub fn begin_reconcile<'a>(&'a mut self, worker: &'a WorkerContext) -> Reconcile<'a> {
        Reconcile {
            worker,
            app: &self.app,
            status: &mut self.status,
            operation_field: &mut self.operation_field,
            conditions: Conditions::default(),
            metadata: MetadataUpdate {
                finalizers: self.app.finalizers(),
                removes_approval: false,
                removes_refresh: false,
            },
            requeue: Requeue::default(),
        }
    }

    /// Stores what has changed. After a conflict nothing is lost, as the next reconcile writes the
    /// status in memory.
    pub async fn write(
        &mut self,
        worker: &WorkerContext,
        metadata: &MetadataUpdate,
    ) -> Result<(), Error> {
        let before = self.app.clone();
        let is_own_operation = matches!(self.operation_field, OperationField::Unstored(_));
        self.auditor
            .observe(&before, &self.status, is_own_operation)
            .await;
        let redactor =
            known::for_project(before.project()).with(Values::in_spec(before.raw_spec()));
        let mut changes = Vec::from_iter(self.operation_change());
        let removes_operation = !changes.is_empty() && before.has_operation();
        changes.extend(metadata_changes(&before, metadata, removes_operation));
        if metadata.removes_refresh || self.has_status_changed(worker, &redactor) {
            self.status.reconciled_at = Some(Time(status::now()));
            // `Application::status` gives the stored copies of the sources their credentials back.
            let status = stored_status::redacted(&self.status, &redactor);
            changes.push(json!({"op": "add", "path": "/status", "value": status}));
        }
        if !changes.is_empty() {
            self.app = Arc::new(patch(worker, &before, changes).await?);
            events::announce(worker, &before, &self.status, &redactor);
        }
        self.update_operation_field(before.raw_operation());
        Ok(())
    }

    /// The JSON patch operation that stores an operation which the engine has started, or removes
    /// the request for one that has ended.
    fn operation_change(&self) -> Option<Value> {
        let stored = self.app.raw_operation();
        let is_syncing = is_syncing(&self.status);
        match &self.operation_field {
            OperationField::Unstored(value) if is_syncing && stored.is_null() => {
                Some(json!({"op": "add", "path": "/operation", "value": value}))
            }
            OperationField::Unstored(value) | OperationField::Stored(value)
                if !is_syncing && value == stored =>
            {
                Some(json!({"op": "remove", "path": "/operation"}))
            }
            _ => None,
        }
    }

    /// `before` is what the field held before a write that has succeeded.
    fn update_operation_field(&mut self, before: &Value) {
        let field = mem::replace(&mut self.operation_field, OperationField::Clear);
        if !is_syncing(&self.status) {
            return;
        }
        self.operation_field = match field {
            OperationField::Unstored(_) if before.is_null() => {
                OperationField::Stored(self.app.raw_operation().clone())
            }
            OperationField::Unstored(value) if value == *before => OperationField::Stored(value),
            unchanged => unchanged,
        };
    }

    fn has_status_changed(&self, worker: &WorkerContext, redactor: &Redactor) -> bool {
        let stored = self.app.raw_status();
        // A new Application has nothing to report until its sources have been read.
        if stored.is_null() {
            let blank = Status {
                controller_namespace: worker.shared.namespace.clone(),
                ..Status::default()
            };
            if self.status == blank {
                return false;
            }
        }
        stored_status::redacted(&self.status, redactor) != *stored
    }
}

/// As JSON patch operations.
fn metadata_changes(
    app: &Application,
    update: &MetadataUpdate,
    removes_operation: bool,
) -> Vec<Value> {
    let mut changes = Vec::new();
    if update.finalizers != app.finalizers() {
        changes
            .push(json!({"op": "add", "path": "/metadata/finalizers", "value": update.finalizers}));
    }
    let mut removed =
        audit::stale_actor_annotations(app, removes_operation, update.removes_approval);
    removed.extend(update.removes_refresh.then(|| REFRESH.into()));
    removed.extend(update.removes_approval.then(|| APPROVED.into()));
    for key in removed {
        if app.annotation(&key).is_some() {
            let path = format!("/metadata/annotations/{}", key.replace('/', "~1"));
            changes.push(json!({"op": "remove", "path": path}));
        }
    }
    changes
}

/// Fails with a conflict if the Application has changed since it was read.
async fn patch(
    worker: &WorkerContext,
    app: &Application,
    mut changes: Vec<Value>,
) -> Result<Application, Error> {
    let version = app.resource_version();
    changes.push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": version}));
    let patch = Value::from(changes);
    let write = Write::by(Engine::Tenant.field_manager());
    let kind = application_kind();
    let hub = &worker.shared.hub;
    let mut stored = hub
        .patch(
            &kind,
            app.namespace(),
            app.name(),
            Patch::Json(&patch),
            write,
        )
        .await?;
    stored.metadata_mut().remove("managedFields");
    Ok(Application::new(stored))
}

//! Writes an Application's status, `operation` and finalizers in one request, and only when one of
//! them has changed.

use std::sync::Arc;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::{Value, json};
use tandem_manifest::{
    Object,
    ownership::Engine,
    redact::{Redactor, Values, known},
};
use tandem_service::events::{self, Event};
use tandem_sync::{Error, Patch, Write, health::Status as Health};
use tenant_model::{
    application::{
        APPROVED, Application, REFRESH,
        status::{self, ConditionKind, Phase, Status},
    },
    metadata::Metadata,
    schema::application_kind,
    stored_status,
};
use tracing::info;

use super::worker::Worker;

/// How the Application's `operation` field stands to the latest operation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Field {
    /// Whatever it holds is a new request.
    Clear,
    /// The engine started the operation, and has yet to write this there.
    Unstored(Value),
    /// It held this when the operation was last looked at.
    Stored(Value),
}

impl Worker {
    /// Stores what has changed. With `refreshed`, it also answers the refresh annotation. After a
    /// conflict nothing is lost, as the status in memory is the true one and the next look writes
    /// it.
    pub async fn write(&mut self, refreshed: bool) -> Result<(), Error> {
        let app = self.app.clone();
        let is_running = self.is_running();
        let mut changes = Vec::new();
        let asked = app.raw_operation();
        match &self.field {
            Field::Unstored(value) if is_running && asked.is_null() => {
                changes.push(json!({"op": "add", "path": "/operation", "value": value}))
            }
            Field::Unstored(value) | Field::Stored(value) if !is_running && value == asked => {
                changes.push(json!({"op": "remove", "path": "/operation"}));
            }
            _ => {}
        }
        if self.finalizers != app.finalizers() {
            changes.push(
                json!({"op": "add", "path": "/metadata/finalizers", "value": self.finalizers}),
            );
        }
        for (key, is_answered) in [
            (REFRESH, refreshed),
            (APPROVED, std::mem::take(&mut self.is_approval_spent)),
        ] {
            if is_answered && app.annotation(key).is_some() {
                changes
                    .push(json!({"op": "remove", "path": format!("/metadata/annotations/{}", key.replace('/', "~1"))}));
            }
        }
        // A new Application has nothing to tell until its sources have been read.
        let is_blank = || {
            self.status
                == Status {
                    controller_namespace: self.shared.namespace.clone(),
                    ..Status::default()
                }
        };
        let redactor = known::for_project(app.project()).with(Values::in_spec(app.raw_spec()));
        if refreshed
            || (stored_status::needs_write(&self.redacted_status(&redactor), app.raw_status())
                && !(app.raw_status().is_null() && is_blank()))
        {
            self.status.reconciled_at = Some(Time(status::now()));
            changes.push(
                json!({"op": "add", "path": "/status", "value": self.redacted_status(&redactor)}),
            );
        }
        if !changes.is_empty() {
            changes
                .push(json!({"op": "replace", "path": "/metadata/resourceVersion", "value": app.resource_version()}));
            let patch = Value::from(changes);
            let write = Write::by(Engine::Tenant.field_manager());
            let mut answer = self
                .shared
                .hub
                .patch(
                    &application_kind(),
                    app.namespace(),
                    app.name(),
                    Patch::Json(&patch),
                    write,
                )
                .await?;
            answer.metadata_mut().remove("managedFields");
            self.app = Arc::new(Application::new(answer));
            self.announce(&app, &app.to_status(), &redactor);
        }
        self.field = match std::mem::replace(&mut self.field, Field::Clear) {
            _ if !is_running => Field::Clear,
            Field::Unstored(_) if asked.is_null() => {
                Field::Stored(self.app.raw_operation().clone())
            }
            Field::Unstored(value) if value == *asked => Field::Stored(value),
            unchanged => unchanged,
        };
        Ok(())
    }

    /// The status as it is stored. [`Application::status`] gives its copies of the sources their
    /// credentials back.
    fn redacted_status(&self, redactor: &Redactor) -> Value {
        stored_status::redacted(&self.status, redactor)
    }

    /// Emits Events and counts for what is new in the status.
    fn announce(&self, app: &Object, before: &Status, redactor: &Redactor) {
        let tell = |is_bad: bool, reason: &str, note: String| {
            let note = redactor.text(&note).into_owned();
            info!(app = %self.key, reason, "{}", tandem_manifest::printable(&note));
            let event = if is_bad {
                Event::warning
            } else {
                Event::normal
            };
            self.shared
                .events
                .publish(event(events::reference(app), reason.to_owned(), note));
        };
        if let Some(state) = &self.status.operation_state {
            let earlier = before
                .operation_state
                .as_ref()
                .filter(|earlier| earlier.id == state.id);
            if earlier.is_none() && !state.phase.has_ended() {
                tell(
                    false,
                    "OperationStarted",
                    format!("{} started a sync", state.operation.initiated_by.name()),
                );
            }
            if state.phase.has_ended() && earlier.is_none_or(|earlier| !earlier.phase.has_ended()) {
                let revisions = state.sync_result.at.list().join(", ");
                let phase = state.phase.to_string().to_lowercase();
                let note = format!(
                    "Sync operation to {revisions} by {} {phase}: {}",
                    state.operation.initiated_by.name(),
                    state.message
                );
                tell(state.phase != Phase::Succeeded, "OperationCompleted", note);
                self.metrics.ended(state.phase);
            }
        }
        let is_degraded = |status: &Status| {
            status
                .health
                .as_ref()
                .is_some_and(|health| health.status == Health::Degraded)
        };
        if let Some(health) = self
            .status
            .health
            .as_ref()
            .filter(|_| is_degraded(&self.status) != is_degraded(before))
        {
            tell(
                is_degraded(&self.status),
                "ResourceUpdated",
                format!(
                    "Updated health status: {} {}",
                    health.status, health.message
                ),
            );
        }
        let is_new = |kind: ConditionKind| before.conditions.iter().all(|old| old.kind != kind);
        for condition in self
            .status
            .conditions
            .iter()
            .filter(|condition| is_new(condition.kind))
        {
            tell(true, &condition.kind.to_string(), condition.message.clone());
        }
    }
}

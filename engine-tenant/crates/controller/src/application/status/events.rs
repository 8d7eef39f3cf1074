//! The Events, log lines and counts for what is new in a status that has been stored.

use tandem_manifest::{printable, redact::Redactor};
use tandem_service::events::{self, Event};
use tandem_sync::health::Status as Health;
use tenant_model::application::{
    Application,
    status::{Phase, Status},
};
use tracing::info;

use crate::application::reconcile::{WorkerContext, is_running};

/// `app` is the Application as it was before `status` was stored.
pub fn announce(worker: &WorkerContext, app: &Application, status: &Status, redactor: &Redactor) {
    let announcer = Announcer {
        worker,
        app,
        redactor,
    };
    let before = app.to_status();
    announcer.operation(&before, status);
    announcer.health(&before, status);
    announcer.conditions(&before, status);
}

struct Announcer<'a> {
    worker: &'a WorkerContext,
    app: &'a Application,
    redactor: &'a Redactor,
}

#[derive(Clone, Copy)]
enum Severity {
    Normal,
    Warning,
}

impl Announcer<'_> {
    fn operation(&self, before: &Status, after: &Status) {
        let Some(state) = &after.operation_state else {
            return;
        };
        let earlier = before.operation_state.as_ref();
        let earlier = earlier.filter(|earlier| earlier.id == state.id);
        let initiator = state.operation.initiated_by.name();
        if is_running(state) {
            if earlier.is_none() {
                let note = format!("{initiator} started a sync");
                self.publish(Severity::Normal, "OperationStarted", &note);
            }
        } else if earlier.is_none_or(is_running) {
            let revisions = state.sync_result.at.list().join(", ");
            let phase = state.phase.to_string().to_lowercase();
            let message = &state.message;
            let note = format!("Sync operation to {revisions} by {initiator} {phase}: {message}");
            let severity = match state.phase {
                Phase::Succeeded => Severity::Normal,
                _ => Severity::Warning,
            };
            self.publish(severity, "OperationCompleted", &note);
            self.worker.metrics.count_ended_operation(state.phase);
        }
    }

    /// Only a change to or from Degraded is announced.
    fn health(&self, before: &Status, after: &Status) {
        let Some(health) = &after.health else {
            return;
        };
        let was_degraded = before.health.as_ref().map(|old| old.status) == Some(Health::Degraded);
        let severity = match (was_degraded, health.status == Health::Degraded) {
            (false, true) => Severity::Warning,
            (true, false) => Severity::Normal,
            _ => return,
        };
        let note = format!(
            "Updated health status: {} {}",
            health.status, health.message
        );
        self.publish(severity, "ResourceUpdated", &note);
    }

    fn conditions(&self, before: &Status, after: &Status) {
        for condition in &after.conditions {
            if before
                .conditions
                .iter()
                .all(|old| old.kind != condition.kind)
            {
                self.publish(
                    Severity::Warning,
                    &condition.kind.to_string(),
                    &condition.message,
                );
            }
        }
    }

    fn publish(&self, severity: Severity, reason: &str, note: &str) {
        let note = self.redactor.text(note).into_owned();
        info!(app = %self.worker.key, reason, "{}", printable(&note));
        let regarding = events::reference(self.app);
        let event = match severity {
            Severity::Normal => Event::normal(regarding, reason, note),
            Severity::Warning => Event::warning(regarding, reason, note),
        };
        self.worker.shared.events.publish(event);
    }
}

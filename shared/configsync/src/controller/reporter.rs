//! Tells people what happened: logs, Events, metrics, notifications and audit records.

use std::{sync::Arc, time::Duration};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use serde_json::json;
use tandem_audit::NewRecord;
use tandem_manifest::{Object, ObjectId, printable};
use tandem_service::{
    events::Event,
    notify::{self, Webhook},
};
use tandem_sync::{Kind, drift::Drift};
use tokio::{sync::watch, time::Instant};
use tokio_util::task::AbortOnDropHandle;
use tracing::{Instrument, info, warn};

use super::{
    Controller,
    audit::Auditor,
    metrics::{DriftAction, Series},
};
use crate::rootsync::{self, Recipient, Settings, Status, conditions};

/// The reason of the Event for drift that was reverted.
pub const DRIFT_REVERTED: &str = "DriftReverted";
/// The reason of the Event for drift that was left in place.
pub const DRIFT_DETECTED: &str = "DriftDetected";
/// The version of a notification's body.
const NOTIFICATION_VERSION: u32 = 1;
/// Most transient errors have ended by then.
const STALL_ANNOUNCED_AFTER: Duration = Duration::from_secs(10);

/// How the note of an Event about one object begins. `explain` finds an object's Events by it.
pub fn note_prefix(id: &ObjectId) -> String {
    format!("{id}: ")
}

/// Reports for one RootSync.
pub(super) struct Reporter {
    controller: Arc<Controller>,
    name: String,
    settings: watch::Receiver<Arc<Settings>>,
    series: Series,
    stall: Mutex<Stall>,
    auditor: Arc<Auditor>,
    _request_auditing: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy)]
enum Stall {
    None,
    /// It is announced if it lasts until this time.
    Due(Instant),
    Announced,
}

struct Warning<'a> {
    reason: &'static str,
    object: Option<&'a ObjectId>,
    message: String,
}

impl<'a> Warning<'a> {
    fn new(reason: &'static str, object: Option<&'a ObjectId>, text: &str) -> Self {
        let message = object.map(note_prefix).unwrap_or_default() + text;
        Self {
            reason,
            object,
            message: printable(&message).into_owned(),
        }
    }
}

impl Reporter {
    pub fn new(
        controller: &Arc<Controller>,
        name: &str,
        settings: watch::Receiver<Arc<Settings>>,
    ) -> Self {
        let auditor = Arc::new(Auditor::new(&controller.audit, settings.clone()));
        let request_auditing = tokio::spawn(auditor.clone().follow_requests());
        Self {
            auditor,
            _request_auditing: AbortOnDropHandle::new(request_auditing),
            controller: controller.clone(),
            name: name.into(),
            settings,
            series: controller.metrics.series(name),
            stall: Mutex::new(Stall::None),
        }
    }

    /// An object was applied, pruned or released.
    pub fn changed(&self, id: &ObjectId, action: &'static str) {
        info!(object = %printable(&id.to_string()), action);
        self.series.count_operation(action);
        self.auditor.changed(id, action);
    }

    /// Waits until an approval is in the audit history, so that its annotation may be removed.
    pub async fn approval_used(&self) {
        self.auditor.observe_requests();
        self.auditor.trail.stored().await;
    }

    pub fn drift_reverted(&self, id: &ObjectId, drift: &Drift, is_fight: bool) {
        self.series.count_drift(DriftAction::Reverted);
        self.auditor
            .trail
            .record(NewRecord::drift_reverted(id, drift));
        let warning = Warning::new(DRIFT_REVERTED, Some(id), &format!("{drift}; reverted"));
        self.record(&warning);
        // A fight gets one notification, not one for each repair.
        if !is_fight {
            self.notify(&warning);
        }
    }

    pub fn drift_not_reverted(&self, id: &ObjectId, drift: &Drift) {
        self.series.count_drift(DriftAction::Reported);
        self.announce(DRIFT_DETECTED, Some(id), &format!("{drift}; not reverted"));
    }

    pub fn inventory_rewritten(&self, message: &str) {
        self.announce("InventoryRewritten", None, message);
    }

    pub fn fight(&self, id: &ObjectId, advice: &str) {
        self.announce("FightDetected", Some(id), advice);
    }

    /// Returns the time at which it must be called again, to report a stall or a wait that lasts.
    pub fn status_changed(&self, before: &Status, after: &Status) -> Option<Instant> {
        self.series.set_gauges(after);
        if after.last_synced_commit != before.last_synced_commit {
            info!(
                commit = after.last_synced_commit,
                objects = after.objects,
                "synced"
            );
            let note = format!("synced commit {}", after.last_synced_commit);
            let rootsync = self.settings.borrow().reference.clone();
            self.controller
                .events
                .publish(Event::normal(rootsync, "Synced", note));
        }
        let held_before = before
            .held_deletions
            .as_ref()
            .map(|deletions| &deletions.held);
        let held_after = after
            .held_deletions
            .as_ref()
            .map(|deletions| &deletions.held);
        if held_before != held_after
            && let Some(condition) = after.true_condition(conditions::DELETIONS_HELD)
        {
            self.announce("DeletionsHeld", None, &condition.message);
        }
        let stall_due = self.track_stall(after);
        let is_stalled = matches!(*self.stall.lock(), Stall::Announced);
        let audit_due = self.auditor.status_changed(before, after, is_stalled);
        stall_due.into_iter().chain(audit_due).min()
    }

    /// The RootSync's deletion has ended.
    pub fn finalized(&self) {
        self.auditor.finalized();
    }

    fn track_stall(&self, status: &Status) -> Option<Instant> {
        let mut stall = self.stall.lock();
        *stall = match (status.true_condition(conditions::STALLED), *stall) {
            (None, _) => Stall::None,
            (Some(_), Stall::None) => Stall::Due(Instant::now() + STALL_ANNOUNCED_AFTER),
            (Some(condition), Stall::Due(due)) if due <= Instant::now() => {
                self.announce("SyncStalled", None, &condition.message);
                Stall::Announced
            }
            (Some(_), unchanged) => unchanged,
        };
        match *stall {
            Stall::Due(due) => Some(due),
            Stall::None | Stall::Announced => None,
        }
    }

    fn announce(&self, reason: &'static str, object: Option<&ObjectId>, text: &str) {
        let warning = Warning::new(reason, object, text);
        self.record(&warning);
        self.notify(&warning);
    }

    /// Writes a log line and an Event.
    fn record(&self, warning: &Warning) {
        warn!(reason = warning.reason, "{}", warning.message);
        let rootsync = self.settings.borrow().reference.clone();
        let mut event = Event::warning(rootsync, warning.reason, &warning.message);
        if let Some(id) = warning.object {
            event = event.related(reference(id));
        }
        self.controller.events.publish(event);
    }

    /// Posts to each webhook in `spec.notify`, in the background.
    fn notify(&self, warning: &Warning) {
        let body = json!({
            "version": NOTIFICATION_VERSION,
            "reason": warning.reason,
            "cluster": self.controller.options.cluster_name,
            "rootSync": self.name,
            "object": warning.object,
            "message": warning.message,
            "time": rootsync::now().to_string(),
        });
        let recipients = self.settings.borrow().config.notify.clone();
        for recipient in recipients {
            let controller = self.controller.clone();
            let body = body.clone();
            let name = self.name.clone();
            let send = async move {
                match webhook(&controller, &recipient).await {
                    Ok(webhook) => controller.notifier.send(&name, &webhook, body),
                    Err(error) => warn!(%error, "cannot notify"),
                }
            };
            tokio::spawn(send.in_current_span());
        }
    }
}

fn reference(id: &ObjectId) -> ObjectReference {
    let non_empty = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    ObjectReference {
        kind: non_empty(&id.kind),
        namespace: non_empty(&id.namespace),
        name: non_empty(&id.name),
        ..ObjectReference::default()
    }
}

#[derive(Debug, thiserror::Error)]
enum WebhookError {
    #[error(transparent)]
    ReadSecret(#[from] tandem_sync::Error),
    #[error("the Secret {0} that spec.notify names does not exist")]
    NoSecret(String),
    #[error(transparent)]
    Invalid(#[from] notify::Error),
}

async fn webhook(controller: &Controller, recipient: &Recipient) -> Result<Webhook, WebhookError> {
    let plain_url = recipient.url.as_deref().unwrap_or_default();
    let Some(secret_ref) = &recipient.secret_ref else {
        return Ok(Webhook::new("spec.notify", plain_url)?);
    };
    let name = &secret_ref.name;
    let secrets = Kind::namespaced("v1", "Secret", "secrets");
    let secret = controller
        .cluster
        .get(&secrets, &controller.options.namespace, name)
        .await?
        .ok_or_else(|| WebhookError::NoSecret(name.clone()))?;
    let url = secret_value(&secret, "url").unwrap_or_else(|| plain_url.into());
    let mut webhook = Webhook::new(name, url.trim())?;
    if let Some(authorization) = secret_value(&secret, "authorization") {
        webhook = webhook.header("Authorization", &authorization)?;
    }
    Ok(webhook)
}

fn secret_value(secret: &Object, key: &str) -> Option<String> {
    let bytes = BASE64_STANDARD
        .decode(secret.0["data"][key].as_str()?)
        .ok()?;
    String::from_utf8(bytes).ok()
}

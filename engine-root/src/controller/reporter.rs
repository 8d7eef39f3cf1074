//! Tells people what happened: logs, Events, metrics and notifications.

use std::{sync::Arc, time::Duration};

use base64::{Engine as _, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;
use serde_json::json;
use tandem_manifest::{ObjectId, printable};
use tandem_service::{events::Event, notify::Webhook};
use tandem_sync::{Kind, drift::Drift};
use tokio::{sync::watch, time::Instant};
use tracing::{Instrument, info, warn};

use super::{Controller, metrics::Series, worker::Settings};
use crate::rootsync::{self, Recipient, Status, conditions};

/// The version of a notification's body.
const FORMAT: u32 = 1;
/// Most faults that pass by themselves have done so by then.
const STALL_ANNOUNCED_AFTER: Duration = Duration::from_secs(10);

pub struct Reporter {
    controller: Arc<Controller>,
    name: String,
    settings: watch::Receiver<Arc<Settings>>,
    series: Series,
    stall: Mutex<Stall>,
}

#[derive(Clone, Copy)]
enum Stall {
    None,
    Due(Instant),
    Announced,
}

impl Reporter {
    pub fn new(
        controller: &Arc<Controller>,
        name: &str,
        settings: watch::Receiver<Arc<Settings>>,
    ) -> Self {
        let series = controller.metrics.series(name);
        Self {
            controller: controller.clone(),
            name: name.into(),
            settings,
            series,
            stall: Stall::None.into(),
        }
    }

    pub fn changed(&self, id: &ObjectId, action: &'static str) {
        info!(object = %printable(&id.to_string()), action);
        self.series.count_operation(action);
    }

    pub fn drift_reverted(&self, id: &ObjectId, drift: &Drift, is_fight: bool) {
        self.series.count_drift("reverted");
        // A fight is announced once, not at each round.
        self.warn(
            "DriftReverted",
            Some(id),
            format!("{id}: {drift}; reverted"),
            !is_fight,
        );
    }

    pub fn drift_left(&self, id: &ObjectId, drift: &Drift) {
        self.series.count_drift("reported");
        self.warn(
            "DriftDetected",
            Some(id),
            format!("{id}: {drift}; not reverted"),
            true,
        );
    }

    pub fn inventory_rewritten(&self, message: &str) {
        self.warn("InventoryRewritten", None, message.into(), true);
    }

    pub fn fight(&self, id: &ObjectId, advice: &str) {
        self.warn("FightDetected", Some(id), format!("{id}: {advice}"), true);
    }

    /// Gives the time at which it must be called again, to announce a stall that lasts.
    pub fn status_changed(&self, before: &Status, after: &Status) -> Option<Instant> {
        self.series.show(after);
        if after.last_synced_commit != before.last_synced_commit {
            info!(
                commit = after.last_synced_commit,
                objects = after.objects,
                "synced"
            );
            let note = format!("synced commit {}", after.last_synced_commit);
            self.controller.events.publish(Event::normal(
                self.settings.borrow().reference.clone(),
                "Synced",
                note,
            ));
        }
        let held = |status: &Status| status.held_deletions.as_ref().map(|held| held.held.clone());
        if let Some(condition) = after
            .holding(conditions::DELETIONS_HELD)
            .filter(|_| held(before) != held(after))
        {
            self.warn("DeletionsHeld", None, condition.message.clone(), true);
        }
        let mut stall = self.stall.lock();
        *stall = match (after.holding(conditions::STALLED), *stall) {
            (None, _) => Stall::None,
            (Some(_), Stall::None) => Stall::Due(Instant::now() + STALL_ANNOUNCED_AFTER),
            (Some(condition), Stall::Due(due)) if due <= Instant::now() => {
                self.warn("SyncStalled", None, condition.message.clone(), true);
                Stall::Announced
            }
            (Some(_), unchanged) => unchanged,
        };
        if let Stall::Due(due) = *stall {
            Some(due)
        } else {
            None
        }
    }

    fn warn(&self, reason: &'static str, id: Option<&ObjectId>, message: String, notify: bool) {
        let message = printable(&message).into_owned();
        warn!(reason, "{message}");
        let settings = self.settings.borrow().clone();
        let event = Event::warning(settings.reference.clone(), reason, &message);
        self.controller.events.publish(
            id.into_iter()
                .fold(event, |event, id| event.related(reference(id))),
        );
        let body = json!({
            "version": FORMAT,
            "reason": reason,
            "cluster": self.controller.options.cluster_name,
            "rootSync": self.name,
            "object": id,
            "message": message,
            "time": rootsync::now().to_string(),
        });
        for recipient in settings.spec.notify.iter().filter(|_| notify) {
            let controller = self.controller.clone();
            let recipient = recipient.clone();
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
    let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
    ObjectReference {
        kind: given(&id.kind),
        namespace: given(&id.namespace),
        name: given(&id.name),
        ..ObjectReference::default()
    }
}

async fn webhook(controller: &Controller, recipient: &Recipient) -> anyhow::Result<Webhook> {
    let Some(name) = recipient.secret_ref.as_ref().map(|secret| &secret.name) else {
        return Ok(Webhook::new(
            "spec.notify",
            recipient.url.as_deref().unwrap_or_default(),
        )?);
    };
    let secrets = Kind::namespaced("v1", "Secret", "secrets");
    let secret = controller
        .cluster
        .get(&secrets, &controller.options.namespace, name)
        .await?;
    let secret = secret.ok_or_else(|| {
        anyhow::anyhow!("the Secret {name} that spec.notify names does not exist")
    })?;
    let value = |key: &str| {
        String::from_utf8(
            BASE64_STANDARD
                .decode(secret.0["data"][key].as_str()?)
                .ok()?,
        )
        .ok()
    };
    let webhook = Webhook::new(
        name,
        value("url")
            .or(recipient.url.clone())
            .unwrap_or_default()
            .trim(),
    )?;
    Ok(match value("authorization") {
        Some(authorization) => webhook.header("Authorization", &authorization)?,
        None => webhook,
    })
}

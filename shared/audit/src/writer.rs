//! Turns entries into records: decides which are new and who made them, logs them and stores them.

use std::collections::HashMap;

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use serde_json::json;
use tandem_service::{
    events::{Event, Events},
    run::log_audit_record,
};
use tandem_sync::Cluster;
use tokio::sync::OnceCell;
use tracing::{error, warn};

use crate::{
    attribution::{self, Requester},
    entry::{Entry, NewRecord, Report, random_id},
    metrics::Metrics,
    record::{Action, Actor, ActorType, Record, Resource, VERSION},
    retention,
    sink::Sink,
    storage::{self, Error, Stored},
};

/// One for each process.
pub struct Writer {
    pub cluster: Cluster,
    pub namespace: String,
    pub engine: &'static str,
    pub cluster_name: Option<String>,
    pub events: Events,
    pub sink: Sink,
    pub metrics: Metrics,
    /// What the API server calls the engine, once that has been needed.
    pub username: OnceCell<String>,
    /// How many histories this process has created for each team.
    pub created: Mutex<HashMap<String, usize>>,
}

impl Writer {
    pub async fn username(&self) -> Result<&String, tandem_sync::Error> {
        let look_up = || attribution::username(&self.cluster);
        self.username.get_or_try_init(look_up).await
    }

    /// Stores what is new among one resource's entries, in one write or none. It may be called
    /// again with the same entries.
    pub async fn store(&self, name: &str, entries: &mut [Entry]) -> Result<(), Error> {
        let mut stored = Stored::load(&self.cluster, &self.namespace, name).await?;
        let history = &mut stored.history;
        let before = (history.state.clone(), history.records.len());
        for entry in entries {
            let Some((id, mut new)) = history.admit(entry) else {
                continue;
            };
            let is_attribution_new = history.use_attribution(&new.attribution);
            if entry.logged.is_none() {
                if is_attribution_new && let Some(requester) = &new.attribution.requester {
                    new.actor = self.verify(requester, &entry.resource).await?;
                }
                self.log(entry, id, new);
            }
            if let Some(record) = &entry.logged {
                history.push(record);
            }
        }
        if history.state == before.0 && history.records.len() == before.1 {
            return Ok(());
        }
        let has_sink = self.sink.may_be_configured().await;
        let lost = history.trim(has_sink);
        let resource = history.state.resource.clone();
        let is_new = !stored.exists();
        stored.save(&self.cluster).await?;
        if lost > 0 {
            self.metrics.lost_records.inc_by(lost as u64);
            let resource = resource.id();
            error!(%resource, lost, "dropped audit records that the sink has not accepted");
        }
        if is_new {
            self.count_creation(&resource, has_sink);
        }
        Ok(())
    }

    async fn verify(&self, requester: &Requester, resource: &Resource) -> Result<Actor, Error> {
        let own_name = if requester.acts_for_another() {
            Some(self.username().await?.as_str())
        } else {
            None
        };
        let is_verified = attribution::is_enforced(&self.cluster, resource).await?;
        Ok(requester.actor(own_name, is_verified))
    }

    fn count_creation(&self, resource: &Resource, has_sink: bool) {
        let team = storage::team(resource, &self.namespace);
        let mut created = self.created.lock();
        let count = created.entry(team.clone()).or_default();
        let is_due = count.is_multiple_of(retention::CREATIONS_BETWEEN_CLEANUPS);
        *count += 1;
        if !is_due {
            return;
        }
        let cluster = self.cluster.clone();
        let namespace = self.namespace.clone();
        tokio::spawn(async move {
            if let Err(error) = retention::clean_up(&cluster, &namespace, &team, has_sink).await {
                warn!(%error, "cannot remove the audit histories of deleted resources");
            }
        });
    }

    /// Logs an entry without the history, if this process knows by itself that it is new. No name
    /// is verified then.
    pub fn log_if_new(&self, entry: &mut Entry) {
        if entry.logged.is_some() {
            return;
        }
        let new = match &entry.report {
            Report::Event { id, record } => Some((id.clone(), NewRecord::clone(record))),
            Report::State {
                previous, describe, ..
            } => {
                let record = previous.as_deref().and_then(describe);
                record.map(|record| (random_id(), record))
            }
        };
        if let Some((id, mut new)) = new {
            if let Some(requester) = &new.attribution.requester {
                new.actor = requester.actor(self.username.get().map(String::as_str), false);
            }
            self.log(entry, id, new);
        }
    }

    /// Makes the entry's record, logs it, and publishes an Event if it was a person's request.
    fn log(&self, entry: &mut Entry, id: String, new: NewRecord) {
        let record = Record {
            time: entry.time,
            ..self.record(id, &entry.resource, new)
        };
        log_audit_record(&json!(record));
        self.metrics.records.inc();
        if matches!(
            record.action,
            Action::Paused | Action::Resumed | Action::DeletionApproved
        ) {
            let note = format!("{}; by {}", record.details.message, record.actor);
            let regarding = record.resource.reference();
            let event = Event::normal(regarding, record.action.to_string(), note);
            self.events.publish(event);
        }
        entry.logged = Some(record);
    }

    /// A record with the present time.
    pub fn record(&self, id: String, resource: &Resource, mut new: NewRecord) -> Record {
        if new.actor.r#type == ActorType::Engine {
            new.actor.name = self.engine.into();
        }
        let record = Record {
            version: VERSION,
            id,
            time: Timestamp::now(),
            engine: self.engine.into(),
            cluster: self.cluster_name.clone(),
            action: new.action,
            actor: new.actor,
            resource: resource.clone(),
            details: new.details,
        };
        record.cleaned()
    }
}

//! Kubernetes Events, written in the background. Events are best effort: when the API server is
//! slow or refuses, one is dropped and counted, and the caller never waits. Needs `create` on
//! `events.events.k8s.io`.

use std::time::Duration;

use k8s_openapi::{
    api::{core::v1::ObjectReference, events::v1 as api},
    apimachinery::pkg::apis::meta::v1::MicroTime,
    jiff::Timestamp,
};
use kube::{
    Api, Client,
    api::{ObjectMeta, PostParams},
};
use prometheus_client::registry::Registry;
use tandem_manifest::{Object, redact::known, truncate};
use tokio::{sync::mpsc, time::timeout};
use tracing::warn;

use crate::{
    delivery::{DeliveryCounter, DeliveryResult},
    describe,
    election::host,
};

const QUEUE: usize = 1024;
const TIMEOUT: Duration = Duration::from_secs(10);
/// The API's limit, in bytes.
const NOTE_LIMIT: usize = 1024;

/// Something that happened to an object.
#[derive(Clone, Debug)]
pub struct Event {
    severity: &'static str,
    regarding: ObjectReference,
    related: Option<ObjectReference>,
    reason: String,
    note: String,
}

impl Event {
    /// An Event about `regarding`, which is created in that object's namespace. `reason` is one
    /// CamelCase word. `note` is redacted, and a long one is cut.
    pub fn normal(
        regarding: ObjectReference,
        reason: impl Into<String>,
        note: impl Into<String>,
    ) -> Self {
        let note = truncate(known::for_viewers().text(&note.into()).into(), NOTE_LIMIT);
        Self {
            severity: "Normal",
            regarding,
            related: None,
            reason: reason.into(),
            note,
        }
    }

    /// Like [`Event::normal`], for something that needs attention.
    pub fn warning(
        regarding: ObjectReference,
        reason: impl Into<String>,
        note: impl Into<String>,
    ) -> Self {
        Self {
            severity: "Warning",
            ..Self::normal(regarding, reason, note)
        }
    }

    /// Names a second object, such as the one that drifted.
    #[must_use]
    pub fn related(self, related: ObjectReference) -> Self {
        Self {
            related: Some(related),
            ..self
        }
    }

    fn into_object(self, controller: &str, instance: &str) -> api::Event {
        let now = Timestamp::now();
        let subject = self.regarding.name.as_deref().unwrap_or(controller);
        let subject = subject[..subject.floor_char_boundary(200)].trim_end_matches(['.', '-']);
        let name = format!(
            "{subject}.{:x}{:04x}",
            now.as_microsecond(),
            fastrand::u16(..)
        );
        let namespace = self.regarding.namespace.clone().unwrap_or("default".into());
        api::Event {
            metadata: ObjectMeta {
                name: Some(name),
                namespace: Some(namespace),
                ..ObjectMeta::default()
            },
            event_time: Some(MicroTime(now)),
            type_: Some(self.severity.into()),
            action: Some("Reconcile".into()),
            reason: Some(self.reason),
            note: Some(self.note),
            regarding: Some(self.regarding),
            related: self.related,
            reporting_controller: Some(format!("tandem.gitops/{controller}")),
            reporting_instance: Some(instance.into()),
            ..api::Event::default()
        }
    }
}

/// A reference to an untyped object. A typed one has `kube::Resource::object_ref`.
pub fn reference(object: &Object) -> ObjectReference {
    let given = |text: &str| match text {
        "" => None,
        text => Some(text.to_owned()),
    };
    ObjectReference {
        api_version: given(object.api_version()),
        kind: given(object.kind()),
        namespace: given(object.namespace()),
        name: given(object.name()),
        uid: given(object.uid()),
        ..ObjectReference::default()
    }
}

/// Publishes Events. Clones share one queue.
#[derive(Clone)]
pub struct Events {
    queue: mpsc::Sender<api::Event>,
    engine: &'static str,
    instance: String,
    deliveries: DeliveryCounter,
}

impl Events {
    /// Starts the writer, which ends once every clone is dropped and the queue is empty.
    pub fn new(client: Client, engine: &'static str) -> Self {
        let (queue, waiting) = mpsc::channel(QUEUE);
        let deliveries = DeliveryCounter::default();
        tokio::spawn(write(client, waiting, deliveries.clone()));
        Self {
            queue,
            engine,
            instance: host(),
            deliveries,
        }
    }

    /// Adds the counter `events_total{result}`.
    pub fn register(&self, registry: &mut Registry) {
        self.deliveries.register(
            registry,
            "events",
            "Kubernetes Events, by what became of them",
        );
    }

    /// Queues an Event.
    pub fn publish(&self, event: Event) {
        if self
            .queue
            .try_send(event.into_object(self.engine, &self.instance))
            .is_err()
        {
            self.deliveries.counter(DeliveryResult::Dropped).inc();
        }
    }
}

async fn write(
    client: Client,
    mut waiting: mpsc::Receiver<api::Event>,
    deliveries: DeliveryCounter,
) {
    let mut was_failing = false;
    while let Some(event) = waiting.recv().await {
        let api = Api::namespaced(
            client.clone(),
            event.metadata.namespace.as_deref().unwrap_or_default(),
        );
        let failure = match timeout(TIMEOUT, api.create(&PostParams::default(), &event)).await {
            Ok(result) => result.err().map(|error| describe(&error)),
            Err(elapsed) => Some(elapsed.to_string()),
        };
        match &failure {
            None => {
                deliveries.counter(DeliveryResult::Sent).inc();
            }
            Some(error) => {
                if !was_failing {
                    warn!(error, "cannot write Events");
                }
                deliveries.counter(DeliveryResult::Failed).inc();
            }
        }
        was_failing = failure.is_some();
    }
}

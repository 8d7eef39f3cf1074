//! `POST /api/webhook`: a Git server reports a push, and whatever follows that ref is refreshed.
//!
//! The request is passed on as annotations, so the replica that receives it need not be the leader.
//! It can only make a fetch happen sooner: nothing in it is deployed.

mod error;
mod push;
mod sender;

use std::{ops::Deref, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, header::CONTENT_LENGTH},
    routing::post,
};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tandem_manifest::Object;
use tandem_source::git::Mirrors;
use tandem_sync::{Cluster, Kind, Patch, Write};
use tenant_model::{
    application,
    applicationset::{self, ApplicationSet},
    schema::application_kind,
};
use tenant_state::{
    store::Store,
    watched_config::{self, WatchedConfig},
};
use tokio::sync::{Semaphore, SemaphorePermit};
use tracing::{info, warn};

use self::{
    error::Error,
    push::Push,
    sender::{SECRET, Secrets, Sender},
};

const MANAGER: &str = "tandem-webhook";
const SET_REFRESH: &str = "argocd.argoproj.io/application-set-refresh";
/// As much as GitHub ever sends.
const MAX_BODY_BYTES: usize = 25 << 20;
/// For all requests together, because a body must be read before its signature can be checked.
const MAX_HELD_BYTES: usize = 4 * MAX_BODY_BYTES;
const READ_TIMEOUT: Duration = Duration::from_secs(30);
const CONCURRENT_WRITES: usize = 8;
/// How much earlier the Applications whose folders a push has changed are refreshed, compared with
/// the many that only share their repository.
const HEAD_START: Duration = Duration::from_secs(1);
/// What the senders call the events that can be a push.
const PUSH_EVENTS: [&str; 4] = ["push", "Push Hook", "Tag Push Hook", "System Hook"];

struct Receiver {
    hub: Cluster,
    store: Store,
    mirrors: Mirrors,
    secrets: WatchedConfig<Secrets>,
    /// One permit for each byte of a request body that may be in memory.
    memory: Semaphore,
}

/// A request's body, with the permits for the memory that it takes.
struct BufferedBody<'a> {
    bytes: Vec<u8>,
    permits: Option<SemaphorePermit<'a>>,
}

/// The route, for the engine in `engine_namespace`.
pub fn routes(hub: &Cluster, engine_namespace: &str, store: &Store, mirrors: &Mirrors) -> Router {
    let secrets = WatchedConfig::watch(
        hub,
        [watched_config::secret(engine_namespace, SECRET)],
        Secrets::parse,
    );

    let receiver = Receiver {
        hub: hub.clone(),
        store: store.clone(),
        mirrors: mirrors.clone(),
        secrets,
        memory: Semaphore::new(MAX_HELD_BYTES),
    };
    Router::new()
        .route("/api/webhook", post(receive))
        .with_state(Arc::new(receiver))
}

async fn receive(
    State(receiver): State<Arc<Receiver>>,
    headers: HeaderMap,
    body: Body,
) -> Result<&'static str, Error> {
    let verified = tokio::time::timeout(READ_TIMEOUT, receiver.verify(&headers, body))
        .await
        .map_err(|_| Error::TimedOut)?;
    let Some(push) = verified? else {
        return Ok("ignored: not a push\n");
    };
    for url in &push.urls {
        receiver.mirrors.mark_stale(url);
    }
    // A task of its own, so that a sender that stops waiting does not leave the work half done.
    let refresh = tokio::spawn(async move { receiver.refresh(&push).await });
    refresh.await.unwrap_or(Err(Error::RefreshFailed))?;
    Ok("accepted\n")
}

impl Receiver {
    /// Authenticates a request, and returns its push, or `None` for another event.
    async fn verify(&self, headers: &HeaderMap, body: Body) -> Result<Option<Push>, Error> {
        let (sender, event) = Sender::of(headers).ok_or(Error::UnknownSender)?;
        self.secrets.clone().ready().await;
        let secrets = self.secrets.get();
        let Some(secret) = secrets.of(sender) else {
            let key = sender.keys()[0];
            return Err(Error::NoSecret { key });
        };
        let body = self.read_body(headers, body).await?;
        if !sender.is_authentic(secret, headers, &body.bytes) {
            return Err(Error::WrongSignature);
        }
        if !PUSH_EVENTS.contains(&event) {
            return Ok(None);
        }
        Push::parse(&body.bytes).map_err(|_| Error::InvalidPayload)
    }

    async fn read_body(&self, headers: &HeaderMap, body: Body) -> Result<BufferedBody<'_>, Error> {
        let announced = headers
            .get(CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
        if announced.is_some_and(|length| length > MAX_BODY_BYTES) {
            return Err(Error::TooLarge);
        }
        let mut buffered = BufferedBody {
            bytes: Vec::new(),
            permits: None,
        };
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|_| Error::Truncated)?;
            if buffered.bytes.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(Error::TooLarge);
            }
            let Ok(permits) = self.memory.try_acquire_many(chunk.len() as u32) else {
                return Err(Error::Overloaded);
            };
            match &mut buffered.permits {
                Some(held) => held.merge(permits),
                None => buffered.permits = Some(permits),
            }
            buffered.bytes.extend_from_slice(&chunk);
        }
        Ok(buffered)
    }

    /// Requests a refresh of everything that follows the pushed ref. One failure does not stop the
    /// other requests.
    async fn refresh(&self, push: &Push) -> Result<(), Error> {
        let mut errors = Vec::new();
        if let Err(error) = self.store.ready().await {
            errors.push(error);
        }
        errors.extend(self.refresh_applications(push).await);
        errors.extend(self.refresh_sets(push).await);
        for error in &errors {
            warn!(%error, "cannot pass on a push");
        }
        if errors.is_empty() {
            Ok(())
        } else {
            Err(Error::RefreshFailed)
        }
    }

    async fn refresh_applications(&self, push: &Push) -> Vec<tandem_sync::Error> {
        let (touched, others): (Vec<_>, Vec<_>) = self
            .store
            .applications()
            .into_iter()
            .filter(|app| push.concerns_app(app))
            .partition(|app| push.touches(app));
        let needs_head_start = !touched.is_empty() && others.len() > CONCURRENT_WRITES;
        let kind = application_kind();
        let mut errors = self.annotate(&kind, touched, application::REFRESH).await;
        if needs_head_start {
            tokio::time::sleep(HEAD_START).await;
        }
        errors.extend(self.annotate(&kind, others, application::REFRESH).await);
        errors
    }

    async fn refresh_sets(&self, push: &Push) -> Vec<tandem_sync::Error> {
        let kind = applicationset::kind();
        let mut errors = Vec::new();
        for namespace in self.store.namespaces() {
            match self.hub.list(&kind, &namespace, "").await {
                Ok(sets) => {
                    let sets = sets
                        .into_iter()
                        .map(ApplicationSet::new)
                        .filter(|set| push.concerns_set(set))
                        .map(Arc::new)
                        .collect();
                    errors.extend(self.annotate(&kind, sets, SET_REFRESH).await);
                }
                // The engine serves no sets where it may not read them.
                Err(error) if matches!(error.status(), Some(403 | 404)) => {}
                Err(error) => errors.push(error),
            }
        }
        errors
    }

    /// Sets the refresh annotation `key` on each object, and returns the failures.
    async fn annotate<T: Deref<Target = Object>>(
        &self,
        kind: &Kind,
        objects: Vec<Arc<T>>,
        key: &str,
    ) -> Vec<tandem_sync::Error> {
        // A new value each time, so that a refresh which is under way starts again.
        let request = &format!("{}{}", application::PUSH, Timestamp::now().as_microsecond());
        let write = |object: Arc<T>| async move {
            let namespace = object.namespace();
            let name = object.name();
            info!(kind = kind.kind, namespace, name, "refreshing after a push");
            // A hard refresh that is waiting stays one.
            let value = match object.annotation(key) {
                Some("hard") => "hard",
                _ => request,
            };
            let patch = json!({"metadata": {"annotations": {key: value}}});
            let patch = Patch::Merge(&patch);
            let written = self
                .hub
                .patch(kind, namespace, name, patch, Write::by(MANAGER))
                .await;
            written.err().filter(|error| !error.is_not_found())
        };
        let writes: Vec<_> = objects.into_iter().map(write).collect();
        let failures: Vec<_> = stream::iter(writes)
            .buffer_unordered(CONCURRENT_WRITES)
            .collect()
            .await;
        failures.into_iter().flatten().collect()
    }
}

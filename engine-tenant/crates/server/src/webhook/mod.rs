//! `POST /api/webhook`: a Git server tells of a push, and whatever follows that ref is refreshed.
//!
//! The request is passed on as annotations, so the replica that receives it need not be the leader.
//! It can only hasten a fetch: nothing in it is deployed.

mod push;
mod sender;

use std::{ops::Deref, sync::Arc, time::Duration};

use axum::{
    Router,
    body::Body,
    extract::State,
    http::{HeaderMap, StatusCode, header::CONTENT_LENGTH},
    routing::post,
};
use futures::{StreamExt, stream};
use k8s_openapi::jiff::Timestamp;
use serde_json::json;
use tandem_manifest::Object;
use tandem_source::git::Mirrors;
use tandem_sync::{Cluster, Error, Kind, Patch, Write};
use tenant_model::{application, applicationset::ApplicationSet, schema::application_kind};
use tenant_state::{setting, setting::Setting, store::Store};
use tokio::sync::{Semaphore, SemaphorePermit};
use tracing::{info, warn};

use self::{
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
/// For the Applications whose folders a push has changed, over the many that only share their
/// repository.
const HEAD_START: Duration = Duration::from_secs(1);

type Refusal = (StatusCode, String);

struct Receiver {
    hub: Cluster,
    store: Store,
    mirrors: Mirrors,
    secrets: Setting<Secrets>,
    room: Semaphore,
}

/// The route, for the engine in `engine_namespace`.
pub fn routes(hub: &Cluster, engine_namespace: &str, store: &Store, mirrors: &Mirrors) -> Router {
    let secrets = Setting::follow(
        hub,
        [setting::secret(engine_namespace, SECRET)],
        Secrets::parse,
    );
    let room = Semaphore::new(MAX_HELD_BYTES);
    let receiver = Receiver {
        hub: hub.clone(),
        store: store.clone(),
        mirrors: mirrors.clone(),
        secrets,
        room,
    };
    Router::new()
        .route("/api/webhook", post(receive))
        .with_state(Arc::new(receiver))
}

fn refuse(status: StatusCode, reason: impl std::fmt::Display) -> Refusal {
    (status, format!("{reason}\n"))
}

async fn receive(
    State(receiver): State<Arc<Receiver>>,
    headers: HeaderMap,
    body: Body,
) -> Result<String, Refusal> {
    let push = tokio::time::timeout(READ_TIMEOUT, receiver.verified(&headers, body)).await;
    let Some(push) =
        push.map_err(|_| refuse(StatusCode::REQUEST_TIMEOUT, "the request took too long"))??
    else {
        return Ok("ignored: not a push\n".into());
    };
    push.urls
        .iter()
        .for_each(|url| receiver.mirrors.mark_stale(url));
    // A task of its own, so that a sender that stops waiting does not leave the work half done.
    match tokio::spawn(async move { receiver.refresh(&push).await }).await {
        Ok(true) => Ok("accepted\n".into()),
        _ => Err(refuse(
            StatusCode::SERVICE_UNAVAILABLE,
            "not everything could be refreshed; see the engine's log",
        )),
    }
}

impl Receiver {
    /// The push that a request proves, or `None` for another event.
    async fn verified(&self, headers: &HeaderMap, body: Body) -> Result<Option<Push>, Refusal> {
        let Some((sender, event)) = Sender::of(headers) else {
            return Err(refuse(
                StatusCode::BAD_REQUEST,
                "only GitHub's, GitLab's and Gitea's webhooks are supported",
            ));
        };
        self.secrets.clone().ready().await;
        let secrets = self.secrets.get();
        let Some(secret) = secrets.of(sender) else {
            let key = sender.keys()[0];
            return Err(refuse(
                StatusCode::FORBIDDEN,
                format!("webhooks need a secret: set {key} in the Secret {SECRET}"),
            ));
        };
        let (body, _room) = self.read(headers, body).await?;
        if !sender.is_proven(secret, headers, &body) {
            return Err(refuse(
                StatusCode::UNAUTHORIZED,
                format!("the signature or token does not match {SECRET}"),
            ));
        }
        if !matches!(
            event,
            "push" | "Push Hook" | "Tag Push Hook" | "System Hook"
        ) {
            return Ok(None);
        }
        Push::parse(&body).map_err(|_| {
            refuse(
                StatusCode::BAD_REQUEST,
                "the body is not a push event in JSON",
            )
        })
    }

    async fn read(
        &self,
        headers: &HeaderMap,
        body: Body,
    ) -> Result<(Vec<u8>, Vec<SemaphorePermit<'_>>), Refusal> {
        let too_large = || {
            refuse(
                StatusCode::PAYLOAD_TOO_LARGE,
                format!("the limit is {} MiB", MAX_BODY_BYTES >> 20),
            )
        };
        let announced = headers
            .get(CONTENT_LENGTH)
            .and_then(|length| length.to_str().ok()?.parse::<usize>().ok());
        if announced.is_some_and(|length| length > MAX_BODY_BYTES) {
            return Err(too_large());
        }
        let mut bytes = Vec::new();
        let mut held = Vec::<SemaphorePermit>::new();
        let mut chunks = body.into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk =
                chunk.map_err(|_| refuse(StatusCode::BAD_REQUEST, "the body was cut short"))?;
            if bytes.len() + chunk.len() > MAX_BODY_BYTES {
                return Err(too_large());
            }
            let room = self.room.try_acquire_many(chunk.len() as u32);
            let room = room.map_err(|_| {
                refuse(StatusCode::SERVICE_UNAVAILABLE, "too many requests at once")
            })?;
            match held.first_mut() {
                Some(held) => held.merge(room),
                None => held.push(room),
            }
            bytes.extend_from_slice(&chunk);
        }
        Ok((bytes, held))
    }

    /// Goes on after a failure, and tells whether there was none.
    async fn refresh(&self, push: &Push) -> bool {
        let mut errors = Vec::from_iter(self.store.ready().await.err());
        let apps = self
            .store
            .applications()
            .into_iter()
            .filter(|app| push.concerns_app(app));
        let (touched, others): (Vec<_>, Vec<_>) = apps.partition(|app| push.touches(app));
        let is_crowded = !touched.is_empty() && others.len() > CONCURRENT_WRITES;
        errors.extend(
            self.annotate(&application_kind(), touched, application::REFRESH)
                .await,
        );
        if is_crowded {
            tokio::time::sleep(HEAD_START).await;
        }
        errors.extend(
            self.annotate(&application_kind(), others, application::REFRESH)
                .await,
        );
        let set_kind = Kind::namespaced(
            &application_kind().api_version,
            "ApplicationSet",
            "applicationsets",
        );
        for namespace in self.store.namespaces() {
            match self.hub.list(&set_kind, &namespace, "").await {
                Ok(sets) => {
                    let sets = sets
                        .into_iter()
                        .map(ApplicationSet::new)
                        .filter(|set| push.concerns_set(set))
                        .map(Arc::new)
                        .collect();
                    errors.extend(self.annotate(&set_kind, sets, SET_REFRESH).await);
                }
                // The engine serves no sets where it may not read them.
                Err(error) if matches!(error.status(), Some(403 | 404)) => {}
                Err(error) => errors.push(error),
            }
        }
        errors
            .iter()
            .for_each(|error| warn!(%error, "cannot pass on a push"));
        errors.is_empty()
    }

    async fn annotate<T: Deref<Target = Object>>(
        &self,
        kind: &Kind,
        objects: Vec<Arc<T>>,
        key: &str,
    ) -> Vec<Error> {
        // A new value each time, so that a refresh which is under way starts again.
        let request = &format!("{}{}", application::PUSH, Timestamp::now().as_microsecond());
        let write = |object: Arc<T>| async move {
            let namespace = object.namespace();
            let name = object.name();
            info!(kind = kind.kind, namespace, name, "refreshing after a push");
            // A hard refresh that is waiting stays one.
            let value = object
                .annotation(key)
                .filter(|value| *value == "hard")
                .unwrap_or(request);
            let patch = json!({"metadata": {"annotations": {key: value}}});
            let written = self
                .hub
                .patch(
                    kind,
                    namespace,
                    name,
                    Patch::Merge(&patch),
                    Write::by(MANAGER),
                )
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

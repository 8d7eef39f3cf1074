//! The middleware that redacts every response of the API and the console, so that no route can
//! show a credential.

use std::sync::Arc;

use axum::{
    Router,
    body::{Body, Bytes, HttpBody},
    extract::{Request, State},
    http::{
        Method,
        header::{CONTENT_LENGTH, CONTENT_TYPE},
    },
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use tandem_manifest::{Object, Problem, mask::Annotations, redact::known};
use tandem_sync::Cluster;
use tenant_model::configuration::CONFIG_MAP;
use tenant_state::watched_config::{self, WatchedConfig};

use crate::api;

/// Redacts every response of `routes`. `namespace` is the engine's.
pub fn layer(routes: Router, hub: &Cluster, namespace: &str) -> Router {
    let annotations = WatchedConfig::watch(
        hub,
        [watched_config::config_map(namespace, CONFIG_MAP)],
        sensitive_annotations,
    );
    routes.layer(middleware::from_fn_with_state(annotations, redact))
}

/// Hides the same annotations in a command that reads the cluster itself. A user who may not read
/// the setting sees no annotation values.
pub async fn in_command(hub: &Cluster, namespace: &str) {
    let path = format!("/api/v1/namespaces/{namespace}/configmaps/{CONFIG_MAP}");
    let annotations = match hub.get_path(&path).await {
        Ok(config) => Annotations::of(Some(&Object(config))),
        Err(error) if error.is_not_found() => Annotations::of(None),
        Err(_) => Annotations::All,
    };
    annotations.install();
}

fn sensitive_annotations(objects: &[Arc<Object>]) -> (Annotations, Vec<Problem>) {
    let config = objects.first().map(Arc::as_ref);
    (Annotations::of(config), Vec::new())
}

async fn redact(
    State(annotations): State<WatchedConfig<Annotations>>,
    request: Request,
    next: Next,
) -> Response {
    annotations.get().install();
    let returns_token = is_token_request(request.method(), request.uri().path());
    let response = next.run(request).await;
    let content_type = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    let Some(format) = Format::of(content_type.unwrap_or_default()) else {
        return response;
    };
    if returns_token && response.status().is_success() {
        return response;
    }
    let (mut head, body) = response.into_parts();
    head.headers.remove(CONTENT_LENGTH);
    if body.size_hint().exact().is_none() {
        return Response::from_parts(head, redact_stream(format, body));
    }
    match axum::body::to_bytes(body, usize::MAX).await {
        Ok(whole) => Response::from_parts(head, format.redact(whole).into()),
        Err(error) => api::Error::unavailable(format!("the response was interrupted: {error}"))
            .into_response(),
    }
}

/// Whether the purpose of a request is to return a token to the caller.
fn is_token_request(method: &Method, path: &str) -> bool {
    let parts: Vec<_> = path.split('/').collect();
    method == Method::POST
        && matches!(
            parts[..],
            ["", "account"] | ["", "api", "v1", "projects", _, "roles", _, "token"]
        )
}

#[derive(Clone, Copy)]
enum Format {
    Json,
    Html,
    Text,
}

impl Format {
    /// `None` for the console's own script, styles and pictures.
    fn of(content_type: &str) -> Option<Self> {
        match content_type.split(';').next().unwrap_or_default() {
            "text/css" | "text/javascript" | "image/svg+xml" => None,
            "application/json" => Some(Self::Json),
            "text/html" => Some(Self::Html),
            _ => Some(Self::Text),
        }
    }

    fn redact(self, bytes: Bytes) -> Bytes {
        let text = String::from_utf8_lossy(&bytes);
        let redactor = known::for_viewers();
        let shown = match self {
            Self::Json => redactor.json(&text),
            Self::Html => redactor.html(&text),
            Self::Text => redactor.text(&text),
        };
        if shown == text {
            bytes
        } else {
            shown.into_owned().into()
        }
    }
}

/// Redacts a stream in complete lines, since a chunk may end within a credential.
fn redact_stream(format: Format, body: Body) -> Body {
    let mut pending = Vec::new();
    // `None` marks the end of the stream, where an incomplete line is flushed too.
    let chunks = body
        .into_data_stream()
        .map(Some)
        .chain(stream::iter([None]));
    Body::from_stream(chunks.map(move |chunk| {
        let complete = match chunk.transpose()? {
            Some(chunk) => {
                let start = pending.len();
                pending.extend_from_slice(&chunk);
                match chunk.iter().rposition(|byte| *byte == b'\n') {
                    Some(newline) => start + newline + 1,
                    None => 0,
                }
            }
            None => pending.len(),
        };
        Ok::<_, axum::Error>(format.redact(pending.drain(..complete).collect()))
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_stream_is_redacted_wherever_its_chunks_end() {
        let lines = |login: &str| {
            format!("{{\"a\":\"é https://{login}@x.io\"}}\n{{\"b\":\"https://{login}@x.io\"}}")
        };
        for size in 1..20 {
            let chunks: Vec<_> = lines("ci:marker")
                .as_bytes()
                .chunks(size)
                .map(Bytes::copy_from_slice)
                .collect();
            let body = Body::from_stream(stream::iter(chunks).map(Ok::<_, axum::Error>));
            assert_eq!(
                axum::body::to_bytes(redact_stream(Format::Json, body), 1000)
                    .await
                    .unwrap(),
                lines("********")
            );
        }
    }
}

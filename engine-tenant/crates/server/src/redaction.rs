//! The layer through which every answer of the API and the console leaves, so that no route can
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
use tenant_state::{setting, setting::Setting};

use crate::api;

/// Redacts whatever `routes` answer. `namespace` is the engine's.
pub fn around(routes: Router, hub: &Cluster, namespace: &str) -> Router {
    let annotations = Setting::follow(
        hub,
        [setting::config_map(namespace, CONFIG_MAP)],
        sensitive_annotations,
    );
    routes.layer(middleware::from_fn_with_state(annotations, redact))
}

/// Hides the same annotations in a command that reads the cluster itself. Whoever may not read the
/// setting sees none.
pub async fn in_command(hub: &Cluster, namespace: &str) {
    match hub
        .get_path(&format!(
            "/api/v1/namespaces/{namespace}/configmaps/{CONFIG_MAP}"
        ))
        .await
    {
        Ok(config) => Annotations::of(Some(&Object(config))),
        Err(error) if error.is_not_found() => Annotations::of(None),
        Err(_) => Annotations::All,
    }
    .install();
}

fn sensitive_annotations(objects: &[Arc<Object>]) -> (Annotations, Vec<Problem>) {
    (
        Annotations::of(objects.first().map(Arc::as_ref)),
        Vec::new(),
    )
}

async fn redact(
    State(annotations): State<Setting<Annotations>>,
    request: Request,
    next: Next,
) -> Response {
    annotations.get().install();
    let gives_token = gives_callers_token(request.method(), request.uri().path());
    let response = next.run(request).await;
    let content_type = response
        .headers()
        .get(CONTENT_TYPE)
        .and_then(|value| value.to_str().ok());
    let Some(format) = Format::of(content_type.unwrap_or_default()) else {
        return response;
    };
    if gives_token && response.status().is_success() {
        return response;
    }
    let (mut head, body) = response.into_parts();
    head.headers.remove(CONTENT_LENGTH);
    if body.size_hint().exact().is_none() {
        return Response::from_parts(head, by_line(format, body));
    }
    match axum::body::to_bytes(body, usize::MAX).await {
        Ok(whole) => Response::from_parts(head, format.redact(whole).into()),
        Err(error) => {
            api::Error::unavailable(format!("the answer broke off: {error}")).into_response()
        }
    }
}

/// The requests whose purpose is to hand the caller a token.
fn gives_callers_token(method: &Method, path: &str) -> bool {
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

/// Passes on each line as soon as it is whole, since a chunk may end within a credential.
fn by_line(format: Format, body: Body) -> Body {
    let mut pending = Vec::new();
    let chunks = body
        .into_data_stream()
        .map(Some)
        .chain(stream::iter([None]));
    Body::from_stream(chunks.map(move |chunk| {
        let whole = match chunk.transpose()? {
            Some(chunk) => {
                pending.extend_from_slice(&chunk);
                let rest = chunk.iter().rev().position(|byte| *byte == b'\n');
                rest.map_or(0, |rest| pending.len() - rest)
            }
            None => pending.len(),
        };
        Ok::<_, axum::Error>(format.redact(pending.drain(..whole).collect()))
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
                axum::body::to_bytes(by_line(Format::Json, body), 1000)
                    .await
                    .unwrap(),
                lines("********")
            );
        }
    }
}

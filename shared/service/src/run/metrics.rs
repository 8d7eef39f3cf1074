//! The port that Prometheus calls. Metrics name every Application and project and need no token, so
//! they never share a port with the console, which is published.

use std::{io, net::SocketAddr, sync::Arc};

use axum::{
    Router,
    http::{StatusCode, header::CONTENT_TYPE},
    routing::get,
};
use prometheus_client::{encoding::text::encode, registry::Registry};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// Serves `/metrics` until the handle is dropped.
pub(super) async fn serve(
    address: SocketAddr,
    registry: Arc<Registry>,
) -> io::Result<AbortOnDropHandle<io::Result<()>>> {
    let metrics = move || async move {
        let mut text = String::new();
        encode(&mut text, &registry).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
        Ok::<_, StatusCode>(([(CONTENT_TYPE, OPEN_METRICS)], text))
    };
    let listener = TcpListener::bind(address).await?;
    let address = listener.local_addr()?;
    info!(%address, "serving metrics");
    let server = axum::serve(listener, Router::new().route("/metrics", get(metrics)));
    Ok(AbortOnDropHandle::new(tokio::spawn(server.into_future())))
}

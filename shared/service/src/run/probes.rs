//! The routes that Kubernetes calls.

use axum::{Router, http::StatusCode, routing::get};

use crate::election::Election;

/// A standby is ready too: a rolling update would otherwise wait for ever for the new Pod.
pub(super) fn routes(election: Election) -> Router {
    let ready = move || async move {
        if election.in_contact() {
            (StatusCode::OK, "ok\n")
        } else {
            (
                StatusCode::SERVICE_UNAVAILABLE,
                "cannot use the Lease; the log says why\n",
            )
        }
    };
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
}

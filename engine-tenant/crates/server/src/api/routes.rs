//! The API's route table, with Argo CD's REST paths. Only a bearer token is accepted here, and
//! never a cookie, so no other site can call these routes for a browser.

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{DefaultBodyLimit, Request, State},
    http::{HeaderMap, HeaderValue, header},
    middleware::{self, Next},
    response::Response,
    routing::{any, delete, get, post},
};

use super::{Api, Error, Result, Session, handlers};
use crate::auth::Rejection;

const MAX_BODY_BYTES: usize = 256 << 10;

/// The routes for the engine's port.
pub fn authenticated(api: &Arc<Api>) -> Router {
    table().route_layer(middleware::from_fn_with_state(api.clone(), authenticate))
}

/// The same routes for a command to call in its own process.
pub fn local(session: Session) -> Router {
    table().layer(Extension(session))
}

fn table() -> Router {
    let applications = Router::new()
        .route("/", get(handlers::list_apps).post(handlers::refuse_write))
        .route(
            "/{app}",
            get(handlers::get_app)
                .delete(handlers::delete_app)
                .put(handlers::refuse_write)
                .patch(handlers::refuse_write),
        )
        .route("/{app}/sync", post(handlers::sync))
        .route("/{app}/rollback", post(handlers::rollback))
        .route("/{app}/operation", delete(handlers::terminate))
        .route("/{app}/confirm-deletion", post(handlers::confirm_deletion))
        .route("/{app}/data", get(handlers::data))
        .route("/{app}/manifests", get(handlers::manifests))
        .route("/{app}/managed-resources", get(handlers::managed_resources))
        .route("/{app}/resource-tree", get(handlers::resource_tree))
        .route("/{app}/resource", get(handlers::resource))
        .route(
            "/{app}/resource/actions",
            get(handlers::list_actions).post(handlers::run_action),
        )
        .route("/{app}/events", get(handlers::events))
        .route("/{app}/logs", get(handlers::logs))
        .route("/{app}/pods/{pod}/logs", get(handlers::logs));
    Router::new()
        .nest("/api/v1/applications", applications)
        .route("/api/v1/applicationsets", get(handlers::list_sets))
        .route("/api/v1/applicationsets/{name}", get(handlers::get_set))
        .route(
            "/api/v1/applicationsets/{name}/approve",
            post(handlers::approve_set),
        )
        .route("/api/v1/retained", get(handlers::list_retained))
        .route("/api/v1/retained/delete", post(handlers::delete_retained))
        .route("/api/v1/projects", get(handlers::list_projects))
        .route("/api/v1/projects/{name}", get(handlers::get_project))
        .route(
            "/api/v1/projects/{name}/roles/{role}/token",
            post(handlers::create_token),
        )
        .route(
            "/api/v1/projects/{name}/roles/{role}/token/{id}",
            delete(handlers::delete_token),
        )
        .route(
            "/api/v1/repositories",
            get(handlers::list_repos).post(handlers::add_repo),
        )
        .route("/api/v1/session/userinfo", get(handlers::user_info))
        .route(
            "/api/v1/{*rest}",
            any(async || Error::not_found("the API does not offer this route")),
        )
        .layer(DefaultBodyLimit::max(MAX_BODY_BYTES))
}

/// Refuses a request without a valid bearer token, and gives the handlers the caller's [`Session`].
async fn authenticate(
    State(api): State<Arc<Api>>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    let token = bearer_token(request.headers()).ok_or(Rejection::NoToken)?;
    let session = api.authenticate(&token).await?;
    request.extensions_mut().insert(session);
    let mut response = next.run(request).await;
    let headers = response.headers_mut();
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    Ok(response)
}

fn bearer_token(headers: &HeaderMap) -> Option<String> {
    let value = headers.get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("bearer") {
        return None;
    }
    Some(token.trim().to_owned())
}

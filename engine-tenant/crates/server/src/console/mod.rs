//! The web console: pages rendered here from a [`Session`](crate::api::Session), one stylesheet and
//! one small script.
//!
//! Text reaches a page only through `maud`, which escapes it, and the content security policy
//! allows nothing inline. Every page but the logs works without the script, which adds live updates
//! and keyboard shortcuts.

mod account;
mod app;
mod cookies;
mod csrf;
mod diff;
mod error_page;
mod events;
mod extract;
mod forms;
mod history;
mod layout;
mod links;
mod list;
mod live;
mod login;
mod logs;
mod problems;
mod progress;
mod resource;
mod retained;
mod sets;
mod state;
mod tree;
mod user;
mod view;
mod widgets;

use std::sync::Arc;

use axum::{
    Extension, Router,
    extract::{DefaultBodyLimit, Path},
    http::{HeaderValue, header::CONTENT_TYPE},
    middleware,
    response::{Redirect, Response},
    routing::{any, get, post},
};

use self::{error_page::ErrorPage, user::CurrentUser};
use crate::api::{Api, Error};

const MAX_FORM_BYTES: usize = 32 << 10;
const SECURITY_HEADERS: [(&str, &str); 6] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src \
         'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("x-frame-options", "DENY"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// The console's routes.
pub fn routes(api: &Arc<Api>) -> Router {
    let require_login = middleware::from_fn_with_state(api.clone(), user::require_login);
    public_routes()
        .merge(user_routes().route_layer(require_login))
        .route_layer(middleware::from_fn(csrf::require_same_origin))
        .route_layer(middleware::map_response(add_security_headers))
        .route_layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .with_state(api.clone())
}

/// The routes that need no login.
fn public_routes() -> Router<Arc<Api>> {
    let asset = |content_type: &'static str, text: &'static str| {
        get(move || async move { ([(CONTENT_TYPE, content_type)], text) })
    };
    Router::new()
        .route("/", get(async || Redirect::to("/applications")))
        .route("/login", get(login::page).post(login::with_token))
        .route("/auth/login", get(login::to_provider))
        .route("/auth/callback", get(login::from_provider))
        .route(
            "/assets/console.css",
            asset(
                "text/css; charset=utf-8",
                include_str!("assets/console.css"),
            ),
        )
        .route(
            "/assets/console.js",
            asset(
                "text/javascript; charset=utf-8",
                include_str!("assets/console.js"),
            ),
        )
        .route(
            "/assets/logo.svg",
            asset("image/svg+xml", include_str!("assets/logo.svg")),
        )
        .route(
            "/{*rest}",
            any(async || ErrorPage::from(Error::not_found("the console has no such page"))),
        )
}

/// The routes for a user who has logged in.
fn user_routes() -> Router<Arc<Api>> {
    Router::new()
        .route("/applications", get(list::page))
        .route("/applications/{namespace}", get(redirect_by_name))
        .route("/applications/{namespace}/{name}", get(app::overview))
        .route("/applications/{namespace}/{name}/diff", get(diff::page))
        .route("/applications/{namespace}/{name}/events", get(events::page))
        .route("/applications/{namespace}/{name}/logs", get(logs::page))
        .route(
            "/applications/{namespace}/{name}/logs/stream",
            get(logs::stream),
        )
        .route(
            "/applications/{namespace}/{name}/history",
            get(history::page),
        )
        .route(
            "/applications/{namespace}/{name}/resource",
            get(resource::page),
        )
        .route("/applications/{namespace}/{name}/sync", post(forms::sync))
        .route(
            "/applications/{namespace}/{name}/rollback",
            post(forms::rollback),
        )
        .route(
            "/applications/{namespace}/{name}/refresh",
            post(forms::refresh),
        )
        .route(
            "/applications/{namespace}/{name}/terminate",
            post(forms::terminate),
        )
        .route(
            "/applications/{namespace}/{name}/confirm-deletion",
            post(forms::confirm_deletion),
        )
        .route(
            "/applications/{namespace}/{name}/action",
            post(forms::action),
        )
        .route("/applicationsets", get(sets::list))
        .route("/applicationsets/{name}", get(sets::page))
        .route("/applicationsets/{name}/approve", post(sets::approve))
        .route("/retained", get(retained::page))
        .route("/retained/delete", post(retained::delete))
        .route("/account", get(account::page).post(account::reveal_token))
        .route("/logout", post(login::log_out))
        .route("/live", get(live::stream))
}

async fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in SECURITY_HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Links that were written for Argo CD often leave the namespace out.
async fn redirect_by_name(
    Extension(user): Extension<CurrentUser>,
    Path(name): Path<String>,
) -> Redirect {
    let key = user.session.key("", &name);
    Redirect::to(&links::app_path(&key))
}

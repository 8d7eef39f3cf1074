//! The web console: pages rendered here from a [`Session`](crate::api::Session), one stylesheet and
//! one small script.
//!
//! Text reaches a page only through `maud`, which escapes it, and the content security policy
//! allows nothing inline. Every page but the logs works without the script, which adds live updates
//! and keyboard shortcuts.

mod app;
mod diff;
mod extract;
mod forms;
mod gate;
mod history;
mod layout;
mod list;
mod progress;
mod refusal;
mod retained;
mod sets;
mod sign_in;
mod state;
mod tabs;
mod tree;

use std::{convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    extract::{DefaultBodyLimit, Path},
    http::{HeaderValue, header::CONTENT_TYPE},
    middleware,
    response::{
        IntoResponse, Redirect, Response,
        sse::{Event, KeepAlive, Sse},
    },
    routing::{any, get, post},
};
use futures::StreamExt;
use serde::Deserialize;

use self::{gate::Visitor, layout::Failure};
use crate::api::{Api, Error, routes::Params};

const LARGEST_FORM: usize = 32 << 10;
const HEADERS: [(&str, &str); 6] = [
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
    let asset = |kind: &'static str, text: &'static str| {
        get(move || async move { ([(CONTENT_TYPE, kind)], text) })
    };
    let signed_in = Router::new()
        .route("/applications", get(list::page))
        .route("/applications/{namespace}", get(by_name))
        .route("/applications/{namespace}/{name}", get(app::overview))
        .route("/applications/{namespace}/{name}/diff", get(diff::page))
        .route("/applications/{namespace}/{name}/events", get(tabs::events))
        .route("/applications/{namespace}/{name}/logs", get(tabs::logs))
        .route(
            "/applications/{namespace}/{name}/logs/stream",
            get(tabs::log_stream),
        )
        .route(
            "/applications/{namespace}/{name}/history",
            get(history::page),
        )
        .route(
            "/applications/{namespace}/{name}/resource",
            get(tabs::resource),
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
        .route(
            "/account",
            get(sign_in::account).post(sign_in::reveal_token),
        )
        .route("/logout", post(sign_in::log_out))
        .route("/live", get(live))
        .route_layer(middleware::from_fn_with_state(api.clone(), gate::admit));
    Router::new()
        .route("/", get(async || Redirect::to("/applications")))
        .route("/login", get(sign_in::page).post(sign_in::with_token))
        .route("/auth/login", get(sign_in::to_provider))
        .route("/auth/callback", get(sign_in::from_provider))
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
            any(async || Failure::from(Error::missing("the console has no such page"))),
        )
        .merge(signed_in)
        .route_layer(middleware::from_fn(gate::same_origin))
        .route_layer(middleware::map_response(protect))
        .route_layer(DefaultBodyLimit::max(LARGEST_FORM))
        .with_state(api.clone())
}

async fn protect(mut response: Response) -> Response {
    for (name, value) in HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Links that were written for Argo CD often leave the namespace out.
async fn by_name(Extension(visitor): Extension<Visitor>, Path(name): Path<String>) -> Redirect {
    Redirect::to(&layout::app_path(&visitor.session.key("", &name)))
}

#[derive(Deserialize)]
struct Topic {
    /// `namespace/name`; empty for every Application.
    #[serde(default)]
    app: String,
}

/// Tells a page to load itself again. It carries no data, so a page has one way to be drawn.
async fn live(
    Extension(visitor): Extension<Visitor>,
    Params(topic): Params<Topic>,
) -> Result<Response, Failure> {
    let lease = visitor.session.lease(|_| true)?;
    let changes = visitor.session.changes().await?;
    let wanted = changes.filter(move |key| {
        std::future::ready(topic.app.is_empty() || topic.app == key.to_string())
    });
    let events = futures::stream::iter([()])
        .chain(wanted.ready_chunks(1024).map(drop))
        .take_until(lease);
    let events = events.map(|()| Ok::<_, Infallible>(Event::default().data("changed")));
    let stream = Sse::new(events).keep_alive(KeepAlive::new().interval(Duration::from_secs(20)));
    Ok(([("x-accel-buffering", "no")], stream).into_response())
}

//! The server-sent events that tell an open page to reload.

use std::{convert::Infallible, time::Duration};

use axum::{
    Extension,
    response::{
        IntoResponse, Response,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures::{StreamExt, stream};
use serde::Deserialize;

use super::{error_page::ErrorPage, user::CurrentUser};
use crate::api::extract::Params;

const KEEPALIVE: Duration = Duration::from_secs(20);
/// Up to this many changes that arrive together become one event.
const MAX_COALESCED: usize = 1024;

#[derive(Deserialize)]
pub struct Topic {
    /// `namespace/name`; empty for every Application.
    #[serde(default)]
    app: String,
}

/// Sends one event at once, and one after each change. An event carries no data, so there is only
/// one way to render a page.
pub async fn stream(
    Extension(user): Extension<CurrentUser>,
    Params(topic): Params<Topic>,
) -> Result<Response, ErrorPage> {
    let revoked = user.session.reserve_stream(|_| true)?;
    let changes = user
        .session
        .changes()
        .await?
        .filter(move |key| std::future::ready(topic.app.is_empty() || topic.app == key.to_string()))
        .ready_chunks(MAX_COALESCED)
        .map(|_keys| ());
    let events = stream::iter([()])
        .chain(changes)
        .take_until(revoked)
        .map(|()| Ok::<_, Infallible>(Event::default().data("changed")));
    let events = Sse::new(events).keep_alive(KeepAlive::new().interval(KEEPALIVE));
    Ok(([("x-accel-buffering", "no")], events).into_response())
}

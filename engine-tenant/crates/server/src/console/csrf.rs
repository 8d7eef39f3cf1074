//! Protection against cross-site request forgery. A form must come from the console's own origin,
//! and also carry a token that is derived from the session's cookie.

use axum::{
    body::{self, Body},
    extract::Request,
    middleware::Next,
    response::Response,
};
use url::form_urlencoded;

use super::{MAX_FORM_BYTES, error_page::ErrorPage, extract::header_text};
use crate::{
    api::Error,
    auth::{session::SessionCookie, token::derive},
};

/// The token that the forms of a session carry in their field `csrf`.
pub fn token(cookie: &SessionCookie) -> String {
    derive("csrf", cookie.text())
}

fn forged() -> ErrorPage {
    Error::denied(
        "this form did not come from the console, or from this session; load the page again",
    )
    .into()
}

/// Refuses a form that a browser says has come from elsewhere. It covers the login form too.
pub async fn require_same_origin(request: Request, next: Next) -> Result<Response, ErrorPage> {
    if request.method().is_safe() || is_same_origin(&request) {
        Ok(next.run(request).await)
    } else {
        Err(forged())
    }
}

fn is_same_origin(request: &Request) -> bool {
    let headers = request.headers();
    if let Some(site) = header_text(headers, "sec-fetch-site") {
        return site == "same-origin";
    }
    let Some(origin) = header_text(headers, "origin") else {
        return true;
    };
    let authority = request
        .uri()
        .authority()
        .map(|authority| authority.as_str());
    let host = header_text(headers, "host").or(authority);
    origin
        .split_once("://")
        .is_some_and(|(_, origin_host)| Some(origin_host) == host)
}

/// Fails unless a form has its session's token. It reads the body, and so returns a new one.
pub async fn check_form(form: Body, cookie: &SessionCookie) -> Result<Body, ErrorPage> {
    let form = body::to_bytes(form, MAX_FORM_BYTES)
        .await
        .map_err(|_| Error::bad_request("the form is too large"))?;
    // Only hashes are compared, so the time taken tells nothing of the token.
    let expected = derive("compared", &token(cookie));
    let has_token = form_urlencoded::parse(&form)
        .any(|(name, value)| name == "csrf" && derive("compared", &value) == expected);
    if !has_token {
        return Err(forged());
    }
    Ok(Body::from(form))
}

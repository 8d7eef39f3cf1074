//! The user who is logged in, and the middleware that requires one.

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::Method,
    middleware::Next,
    response::{IntoResponse, Redirect, Response},
};
use maud::{Markup, html};

use super::{
    cookies::{Cookies, LOGGED_OUT, SESSION},
    csrf,
    error_page::ErrorPage,
    links::link,
};
use crate::{
    api::{Api, Error, Session},
    auth::{
        Caller,
        session::{EndReason, ResumeError, SessionCookie},
    },
};

/// The user whose browser has made a request.
#[derive(Clone)]
pub struct CurrentUser {
    pub session: Session,
    pub cookie: SessionCookie,
}

impl CurrentUser {
    pub fn name(&self) -> String {
        self.session.caller().map(Caller::name).unwrap_or_default()
    }

    /// The hidden field that every form needs.
    pub fn csrf_field(&self) -> Markup {
        html! { input type="hidden" name="csrf" value=(csrf::token(&self.cookie)); }
    }
}

fn redirect_to_login(request: &Request, reason: Option<EndReason>) -> Response {
    let next = match request.uri().path_and_query() {
        Some(page) if request.method() == Method::GET => page.as_str(),
        _ => "",
    };
    let parameters = [
        ("next", next),
        ("reason", reason.map_or("", EndReason::as_str)),
    ];
    Redirect::to(&link("/login", &parameters)).into_response()
}

/// Gives the handlers the [`CurrentUser`], after checking the session and a form's CSRF token. A
/// browser without a session is redirected to the login page. The cookie of a session that has
/// ended is kept, so that each of the browser's tabs can show the reason.
pub async fn require_login(
    State(api): State<Arc<Api>>,
    cookies: Cookies,
    request: Request,
    next: Next,
) -> Result<Response, ErrorPage> {
    let cookie_text = cookies.get(SESSION);
    let Some(cookie) = SessionCookie::parse(cookie_text) else {
        let reason = (cookie_text == LOGGED_OUT).then_some(EndReason::LoggedOut);
        return Ok(redirect_to_login(&request, reason));
    };
    let session = match api.resume(&cookie.key()).await {
        Ok(session) => session,
        Err(ResumeError::Ended(reason)) => return Ok(redirect_to_login(&request, Some(reason))),
        Err(ResumeError::Unavailable(error)) => return Err(Error::from(error).into()),
    };
    let (mut parts, mut body) = request.into_parts();
    if !parts.method.is_safe() {
        body = csrf::check_form(body, &cookie).await?;
    }
    let user = CurrentUser { session, cookie };
    parts.extensions.insert(user.clone());
    let response = next.run(Request::from_parts(parts, body)).await;
    Ok(ErrorPage::add_top_bar(response, &user))
}

//! Cookies, and the checks that keep another site from acting in a signed-in browser's name.
//!
//! The cookie stands for a [session](crate::auth::session), which any replica can check. A form
//! must come from this origin and also carry a value that is derived from the cookie.

use std::{convert::Infallible, sync::Arc};

use axum::{
    body::{self, Body},
    extract::{FromRequestParts, Request, State},
    http::{HeaderMap, HeaderName, Method, header, request::Parts},
    middleware::Next,
    response::{AppendHeaders, IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use tandem_service::run::Encrypted;
use url::form_urlencoded;

use super::{
    LARGEST_FORM,
    layout::{Failure, link},
};
use crate::{
    api::{Api, Error, Session},
    auth::{
        session::{Cookie, Ending, Refusal},
        token::derive,
    },
};

/// The cookie with the session.
pub const SESSION: &str = "tandem-session";
/// Its value for a while after signing out.
pub const SIGNED_OUT: &str = "signed-out";

/// Someone who has signed in.
#[derive(Clone)]
pub struct Visitor {
    pub session: Session,
    pub cookie: Cookie,
}

impl Visitor {
    /// The hidden field that every form needs.
    pub fn proof(&self) -> Markup {
        html! { input type="hidden" name="csrf" value=(derive("csrf", self.cookie.text())); }
    }
}

/// A request's cookies, and whether it has come over HTTPS.
pub struct Jar {
    cookies: Vec<(String, String)>,
    is_secure: bool,
}

/// The header that sets a cookie.
pub type SetCookie = AppendHeaders<[(HeaderName, String); 1]>;

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers
        .get(name)
        .map(|value| value.to_str().unwrap_or_default())
}

impl FromRequestParts<Arc<Api>> for Jar {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Infallible> {
        let lines = parts
            .headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|value| value.to_str().ok());
        let pairs = lines
            .flat_map(|line| line.split(';'))
            .filter_map(|pair| pair.trim().split_once('='));
        let host = text(&parts.headers, "host").map(|host| format!("https://{host}"));
        let is_secure = parts.extensions.get::<Encrypted>().is_some()
            || text(&parts.headers, "x-forwarded-proto")
                .is_some_and(|schemes| schemes.starts_with("https"))
            || api
                .authorizer
                .provider()
                .iter()
                .any(|provider| Some(&provider.config.console) == host.as_ref());
        Ok(Self {
            cookies: pairs
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            is_secure,
        })
    }
}

impl Jar {
    /// The prefix keeps a neighbouring subdomain from planting the cookie.
    fn name(&self, name: &str) -> String {
        format!("{}{name}", if self.is_secure { "__Host-" } else { "" })
    }

    /// A cookie's value; empty if it is not set.
    pub fn get(&self, name: &str) -> &str {
        let name = self.name(name);
        self.cookies
            .iter()
            .find(|(found, _)| *found == name)
            .map_or("", |(_, value)| value)
    }

    /// Sets a cookie for some seconds; 0 removes it. The value must be safe in a header.
    pub fn set(&self, name: &str, value: &str, seconds: i64) -> SetCookie {
        let name = self.name(name);
        let secure = if self.is_secure { "; Secure" } else { "" };
        let line =
            format!("{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax{secure}");
        AppendHeaders([(header::SET_COOKIE, line)])
    }
}

fn forged() -> Failure {
    Error::denied(
        "this form did not come from the console, or from this session; load the page again",
    )
    .into()
}

/// Refuses a form that a browser says has come from elsewhere. It guards the sign-in form too.
pub async fn same_origin(request: Request, next: Next) -> Result<Response, Failure> {
    let headers = request.headers();
    let host = text(headers, "host").or(request
        .uri()
        .authority()
        .map(|authority| authority.as_str()));
    let is_ours = match (text(headers, "sec-fetch-site"), text(headers, "origin")) {
        (Some(site), _) => site == "same-origin",
        (None, Some(origin)) => origin
            .split_once("://")
            .is_some_and(|(_, origin)| Some(origin) == host),
        (None, None) => true,
    };
    if is_ours || request.method().is_safe() {
        Ok(next.run(request).await)
    } else {
        Err(forged())
    }
}

fn to_sign_in(request: &Request, ending: Option<Ending>) -> Response {
    let back = request
        .uri()
        .path_and_query()
        .filter(|_| request.method() == Method::GET);
    let parameters = [
        ("next", back.map_or("", |back| back.as_str())),
        ("reason", ending.map_or("", Ending::word)),
    ];
    Redirect::to(&link("/login", &parameters)).into_response()
}

/// Lets in a browser that has a session, and sends any other to the sign-in page. The cookie of a
/// session that is over stays, so that each of the browser's tabs learns the reason.
pub async fn admit(
    State(api): State<Arc<Api>>,
    jar: Jar,
    request: Request,
    next: Next,
) -> Result<Response, Failure> {
    let Some(cookie) = Cookie::parse(jar.get(SESSION)) else {
        return Ok(to_sign_in(
            &request,
            (jar.get(SESSION) == SIGNED_OUT).then_some(Ending::SignedOut),
        ));
    };
    let session = match api.resume(&cookie.key()).await {
        Ok(session) => session,
        Err(Refusal::Ended(ending)) => return Ok(to_sign_in(&request, Some(ending))),
        Err(Refusal::Unchecked(error)) => return Err(Error::from(error).into()),
    };
    let (mut parts, mut body) = request.into_parts();
    if !parts.method.is_safe() {
        let form = body::to_bytes(body, LARGEST_FORM)
            .await
            .map_err(|_| Error::bad("the form is too large"))?;
        let expected = derive("compared", &derive("csrf", cookie.text()));
        if !form_urlencoded::parse(&form)
            .any(|(name, value)| name == "csrf" && derive("compared", &value) == expected)
        {
            return Err(forged());
        }
        body = Body::from(form);
    }
    let visitor = Visitor { session, cookie };
    parts.extensions.insert(visitor.clone());
    Ok(Failure::reframe(
        next.run(Request::from_parts(parts, body)).await,
        &visitor,
    ))
}

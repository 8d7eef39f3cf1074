//! Logging in with a token or through the identity provider, and logging out.

use std::sync::Arc;

use axum::{
    Extension, Form,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use maud::html;
use serde::Deserialize;
use tandem_manifest::printable;
use tracing::info;

use super::{
    cookies::{Cookies, LOGGED_OUT, SESSION},
    error_page::ErrorPage,
    layout::Page,
    links::link,
    user::CurrentUser,
};
use crate::{
    api::{Api, Error, extract::Params},
    auth::{
        Caller, Rejection,
        session::{EndReason, SessionCookie},
        token,
    },
};

/// The cookie that ties the provider's callback to the browser that started the login. It holds
/// `SECRET.NEXT`, with the page to return to in Base64.
const LOGIN_COOKIE: &str = "tandem-sign-in";
const LOGIN_COOKIE_SECONDS: i64 = 600;
/// The session's cookie outlasts the session, or the login page could not say why it has ended.
const SESSION_COOKIE_SECONDS: i64 = 7 * 24 * 60 * 60;
const LOGGED_OUT_SECONDS: i64 = 60 * 60;

/// The query and form fields of all the login routes.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    token: String,
    /// The page to return to.
    next: String,
    code: String,
    state: String,
    error: String,
    /// Why the previous session has ended.
    reason: String,
}

/// What the login page says above its form.
enum Notice {
    None,
    Ended(EndReason),
    Error(Error),
}

/// `next` if it is a page of the console, so that a link cannot redirect a browser elsewhere after
/// it logs in.
fn safe_redirect(next: &str) -> &str {
    let is_page = next.starts_with("/application")
        && next.len() < 1000
        && next.bytes().all(|byte| byte.is_ascii_graphic());
    if is_page { next } else { "/applications" }
}

fn login_page(api: &Api, next: &str, notice: &Notice) -> Response {
    let provider = api.authorizer.provider();
    let config = Option::as_ref(&provider).map(|provider| &provider.config);
    let provider_name = match config {
        Some(config) if !config.name.is_empty() => config.name.as_str(),
        _ => "single sign-on",
    };
    let body = html! {
        section.sign-in.card {
            img src="/assets/logo.svg" alt="" width="44" height="44";
            h1 { "Sign in to Tandem" }
            p.muted { "View and manage your team’s applications." }
            @match notice {
                Notice::None => {}
                Notice::Ended(EndReason::LoggedOut) => p #reason.notice.good role="status" {
                    (EndReason::LoggedOut.explanation())
                    @if let Some(url) = config.and_then(|config| config.logout_url()) {
                        " " a href=(url) { "Sign out of " (provider_name) " too" }
                    }
                },
                Notice::Ended(reason) => p #reason.notice.warn role="status" {
                    (reason.explanation())
                },
                Notice::Error(error) => p.notice.bad role="alert" { (error) },
            }
            @if provider.is_some() {
                a #sso.button.primary href=(link("/auth/login", &[("next", next)])) {
                    "Sign in with " (provider_name)
                }
                p.divider { "or" }
            }
            form method="post" action="/login" {
                input type="hidden" name="next" value=(safe_redirect(next));
                label for="token" { "Project token" }
                input #token type="password" name="token" required autocomplete="off"
                    autofocus[provider.is_none()];
                button #sign-in.primary[provider.is_none()] { "Sign in" }
            }
            p.muted.small {
                "The platform team issues tokens with" br;
                code { "engine-tenant proj role create-token" }
            }
        }
    };
    let status = match notice {
        Notice::Error(error) => error.status,
        Notice::None | Notice::Ended(_) => StatusCode::OK,
    };
    (status, Page::new("Sign in", body).render(None)).into_response()
}

pub async fn page(State(api): State<Arc<Api>>, Params(fields): Params<Fields>) -> Response {
    let notice = match api.authorizer.ready().await {
        Ok(()) => EndReason::parse(&fields.reason).map_or(Notice::None, Notice::Ended),
        Err(error) => Notice::Error(error.into()),
    };
    login_page(&api, &fields.next, &notice)
}

/// Starts a session, in place of any that the browser had, and redirects to `next`.
async fn start_session(
    api: &Api,
    cookies: &Cookies,
    caller: &Caller,
    next: &str,
) -> Result<Response, Error> {
    if let Some(earlier) = SessionCookie::parse(cookies.get(SESSION)) {
        api.authorizer.log_out(&earlier.key()).await?;
    }
    let cookie = api.authorizer.log_in(caller).await?;
    let set_cookie = cookies.set(SESSION, cookie.text(), SESSION_COOKIE_SECONDS);
    info!(user = %printable(&caller.name()), "signed in to the console");
    Ok((set_cookie, Redirect::to(safe_redirect(next))).into_response())
}

pub async fn with_token(
    State(api): State<Arc<Api>>,
    cookies: Cookies,
    Form(fields): Form<Fields>,
) -> Response {
    let result = match api
        .authorizer
        .authenticate_for_login(fields.token.trim())
        .await
    {
        Ok(caller) => start_session(&api, &cookies, &caller, &fields.next).await,
        Err(error) => Err(error.into()),
    };
    result.unwrap_or_else(|error| login_page(&api, &fields.next, &Notice::Error(error)))
}

fn no_provider() -> Error {
    Error::not_found("single sign-on is not set up")
}

pub async fn to_provider(
    State(api): State<Arc<Api>>,
    cookies: Cookies,
    Params(fields): Params<Fields>,
) -> Response {
    let result = start_sso(&api, &cookies, &fields.next).await;
    result.unwrap_or_else(|error| login_page(&api, &fields.next, &Notice::Error(error)))
}

async fn start_sso(api: &Api, cookies: &Cookies, next: &str) -> Result<Response, Error> {
    let provider = api.authorizer.provider();
    let Some(provider) = &*provider else {
        return Err(no_provider());
    };
    let secret = token::random();
    let url = provider.login_url(&secret).await?;
    let next = BASE64_URL_SAFE_NO_PAD.encode(safe_redirect(next));
    let set_cookie = cookies.set(
        LOGIN_COOKIE,
        &format!("{secret}.{next}"),
        LOGIN_COOKIE_SECONDS,
    );
    Ok((set_cookie, Redirect::to(url.as_str())).into_response())
}

pub async fn from_provider(
    State(api): State<Arc<Api>>,
    cookies: Cookies,
    Params(fields): Params<Fields>,
) -> Response {
    let (secret, next) = cookies
        .get(LOGIN_COOKIE)
        .split_once('.')
        .unwrap_or_default();
    let next = BASE64_URL_SAFE_NO_PAD.decode(next).unwrap_or_default();
    let next = String::from_utf8_lossy(&next);
    let result = match finish_sso(&api, secret, &fields).await {
        Ok(caller) => start_session(&api, &cookies, &caller, &next).await,
        Err(error) => Err(error),
    };
    let response = result.unwrap_or_else(|error| login_page(&api, &next, &Notice::Error(error)));
    (cookies.set(LOGIN_COOKIE, "", 0), response).into_response()
}

async fn finish_sso(api: &Api, secret: &str, fields: &Fields) -> Result<Caller, Error> {
    if secret.is_empty() {
        return Err(Rejection::NoLoginCookie.into());
    }
    if !fields.error.is_empty() {
        return Err(Error::denied(format!(
            "the identity provider answered {:.40}",
            fields.error
        )));
    }
    let provider = api.authorizer.provider();
    let Some(provider) = &*provider else {
        return Err(no_provider());
    };
    let person = provider
        .finish_login(secret, &fields.state, &fields.code)
        .await?;
    Ok(Caller::Person(person))
}

pub async fn log_out(
    State(api): State<Arc<Api>>,
    cookies: Cookies,
    Extension(user): Extension<CurrentUser>,
) -> Result<Response, ErrorPage> {
    api.authorizer
        .log_out(&user.cookie.key())
        .await
        .map_err(Error::from)?;
    info!(user = %printable(&user.name()), "signed out of the console");
    let set_cookie = cookies.set(SESSION, LOGGED_OUT, LOGGED_OUT_SECONDS);
    let page = link("/login", &[("reason", EndReason::LoggedOut.as_str())]);
    Ok((set_cookie, Redirect::to(&page)).into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_redirects_only_to_a_page_of_the_console() {
        assert_eq!(
            safe_redirect("/applications/argocd/web?x=1"),
            "/applications/argocd/web?x=1"
        );
        for other in [
            "",
            "//example.com",
            "/\\example.com",
            "https://example.com",
            "/applications\r\nx: y",
        ] {
            assert_eq!(safe_redirect(other), "/applications");
        }
    }
}

//! Signing in with a token or through the identity provider, the account page, and signing out.

use std::sync::Arc;

use axum::{
    Extension, Form,
    extract::State,
    http::StatusCode,
    response::{IntoResponse, Redirect, Response},
};
use base64::{Engine as _, prelude::BASE64_URL_SAFE_NO_PAD};
use k8s_openapi::jiff::Timestamp;
use maud::{Markup, html};
use serde::Deserialize;
use tandem_manifest::printable;
use tracing::info;

use super::{
    gate::{Jar, SESSION, SIGNED_OUT, Visitor},
    layout,
    layout::{Failure, Page, link},
};
use crate::{
    api::{Api, Error, routes::Params},
    auth,
    auth::{
        Caller,
        session::{Cookie, Ending},
        token,
    },
};

/// The cookie that ties the provider's answer to the browser that asked.
const FLOW: &str = "tandem-sign-in";
const FLOW_SECONDS: i64 = 600;
/// The session's cookie outlasts the session, or the sign-in page could not say what has become of
/// it.
const COOKIE_SECONDS: i64 = 7 * 24 * 60 * 60;
const SIGNED_OUT_SECONDS: i64 = 60 * 60;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    token: String,
    next: String,
    code: String,
    state: String,
    error: String,
    reason: String,
}

/// What the sign-in page says above its form.
enum Notice {
    None,
    Ended(Ending),
    Fault(Error),
}

/// `next` if it is a page of the console, so that a link cannot send a browser elsewhere after it
/// signs in.
fn destination(next: &str) -> &str {
    let is_page = next.starts_with("/application")
        && next.len() < 1000
        && next.bytes().all(|byte| byte.is_ascii_graphic());
    if is_page { next } else { "/applications" }
}

fn form(api: &Api, next: &str, notice: &Notice) -> Response {
    let provider = api.authorizer.provider();
    let config = provider.as_ref().as_ref().map(|provider| &provider.config);
    let provider_name = config
        .map(|config| config.name.as_str())
        .filter(|name| !name.is_empty());
    let provider_name = provider_name.unwrap_or("single sign-on");
    let body = html! {
        section.sign-in.card {
            img src="/assets/logo.svg" alt="" width="44" height="44";
            h1 { "Sign in to Tandem" }
            p.muted { "See and steer your team’s applications." }
            @match notice {
                Notice::None => {}
                Notice::Ended(Ending::SignedOut) => p #reason.notice.good role="status" {
                    (Ending::SignedOut.explanation())
                    @if let Some(url) = config.and_then(|config| config.logout()) {
                        " " a href=(url) { "Sign out of " (provider_name) " too" }
                    }
                },
                Notice::Ended(ending) => p #reason.notice.warn role="status" { (ending.explanation()) },
                Notice::Fault(fault) => p.notice.bad role="alert" { (fault) },
            }
            @if provider.is_some() {
                a #sso.button.primary href=(link("/auth/login", &[("next", next)])) {
                    "Sign in with " (provider_name)
                }
                p.divider { "or" }
            }
            form method="post" action="/login" {
                input type="hidden" name="next" value=(destination(next));
                label for="token" { "Project token" }
                input #token type="password" name="token" required autocomplete="off" autofocus[provider.is_none()];
                button #sign-in.primary[provider.is_none()] { "Sign in" }
            }
            p.muted.small { "The platform team issues tokens with" br; code { "engine-tenant proj role create-token" } }
        }
    };
    let status = if let Notice::Fault(fault) = notice {
        fault.status
    } else {
        StatusCode::OK
    };
    (status, Page::new("Sign in", body).render(None)).into_response()
}

pub async fn page(State(api): State<Arc<Api>>, Params(fields): Params<Fields>) -> Response {
    let ending = Ending::named(&fields.reason);
    let notice = match api.authorizer.ready().await {
        Ok(()) => ending.map_or(Notice::None, Notice::Ended),
        Err(error) => Notice::Fault(error.into()),
    };
    form(&api, &fields.next, &notice)
}

/// Starts a session, in place of any that the browser had.
async fn enter(api: &Api, jar: &Jar, caller: &Caller, next: &str) -> Result<Response, Error> {
    if let Some(earlier) = Cookie::parse(jar.get(SESSION)) {
        api.authorizer.sign_out(&earlier.key()).await?;
    }
    let cookie = jar.set(
        SESSION,
        api.authorizer.sign_in(caller).await?.text(),
        COOKIE_SECONDS,
    );
    info!(user = %printable(&caller.name()), "signed in to the console");
    Ok((cookie, Redirect::to(destination(next))).into_response())
}

pub async fn with_token(
    State(api): State<Arc<Api>>,
    jar: Jar,
    Form(fields): Form<Fields>,
) -> Response {
    let entered = async {
        let caller = api
            .authorizer
            .identify_for_sign_in(fields.token.trim())
            .await?;
        enter(&api, &jar, &caller, &fields.next).await
    };
    entered
        .await
        .unwrap_or_else(|error| form(&api, &fields.next, &Notice::Fault(error)))
}

fn no_provider() -> Error {
    Error::missing("single sign-on is not set up")
}

pub async fn to_provider(
    State(api): State<Arc<Api>>,
    jar: Jar,
    Params(fields): Params<Fields>,
) -> Response {
    let provider = api.authorizer.provider();
    let secret = token::random();
    let begin = async {
        let url = provider
            .as_ref()
            .as_ref()
            .ok_or_else(no_provider)?
            .begin(&secret)
            .await?;
        let flow = format!(
            "{secret}.{}",
            BASE64_URL_SAFE_NO_PAD.encode(destination(&fields.next))
        );
        Ok::<_, Error>(
            (
                jar.set(FLOW, &flow, FLOW_SECONDS),
                Redirect::to(url.as_str()),
            )
                .into_response(),
        )
    };
    begin
        .await
        .unwrap_or_else(|error| form(&api, &fields.next, &Notice::Fault(error)))
}

pub async fn from_provider(
    State(api): State<Arc<Api>>,
    jar: Jar,
    Params(fields): Params<Fields>,
) -> Response {
    let provider = api.authorizer.provider();
    let flow = jar.get(FLOW);
    let (secret, next) = flow.split_once('.').unwrap_or_default();
    let next = String::from_utf8_lossy(&BASE64_URL_SAFE_NO_PAD.decode(next).unwrap_or_default())
        .into_owned();
    let finish = async {
        if secret.is_empty() {
            return Err(auth::Error::Unproven(
                "this sign-in did not start here, or took too long; try again",
            )
            .into());
        }
        if !fields.error.is_empty() {
            return Err(Error::denied(format!(
                "the identity provider answered {:.40}",
                fields.error
            )));
        }
        let person = provider
            .as_ref()
            .as_ref()
            .ok_or_else(no_provider)?
            .finish(secret, &fields.state, &fields.code)
            .await?;
        enter(&api, &jar, &Caller::Person(person), &next).await
    };
    let answer = finish
        .await
        .unwrap_or_else(|error| form(&api, &next, &Notice::Fault(error)));
    (jar.set(FLOW, "", 0), answer).into_response()
}

pub async fn log_out(
    State(api): State<Arc<Api>>,
    jar: Jar,
    Extension(visitor): Extension<Visitor>,
) -> Result<Response, Failure> {
    api.authorizer
        .sign_out(&visitor.cookie.key())
        .await
        .map_err(Error::from)?;
    let user = visitor
        .session
        .caller()
        .map(Caller::name)
        .unwrap_or_default();
    info!(user = %printable(&user), "signed out of the console");
    let page = link("/login", &[("reason", Ending::SignedOut.word())]);
    Ok((
        jar.set(SESSION, SIGNED_OUT, SIGNED_OUT_SECONDS),
        Redirect::to(&page),
    )
        .into_response())
}

pub async fn account(
    State(api): State<Arc<Api>>,
    Extension(visitor): Extension<Visitor>,
) -> Result<Response, Failure> {
    let reveal = html! { form method="post" action="/account" { (visitor.proof()) button { "Show this session’s token" } } };
    account_with(&api, &visitor, reveal).await
}

/// Shows the session's own token for the command line, as the one that it began with is not kept.
pub async fn reveal_token(
    State(api): State<Arc<Api>>,
    Extension(visitor): Extension<Visitor>,
) -> Result<Response, Failure> {
    let line = format!(
        "export ARGOCD_AUTH_TOKEN={}",
        visitor.cookie.command_line_token()
    );
    account_with(
        &api,
        &visitor,
        html! { pre.code.wrap tabindex="0" { (line) } },
    )
    .await
}

async fn account_with(api: &Api, visitor: &Visitor, token: Markup) -> Result<Response, Failure> {
    let caller = visitor
        .session
        .caller()
        .ok_or_else(|| Error::denied("nobody is signed in"))?;
    let projects = visitor.session.projects().await?;
    let body = html! {
        header.title { h1 { (caller.name()) } form method="post" action="/logout" { (visitor.proof()) button #sign-out { "Sign out" } } }
        dl.facts.card {
            div { dt { "Signed in with" } dd { @if let Caller::Token(record) = caller { "The token " (record.id) } @else { "Single sign-on" } } }
            div { dt { "Valid until" } dd { (layout::clock(Timestamp::from_second(caller.expires_at()).unwrap_or(Timestamp::MAX))) } }
            div { dt { "Groups" } dd { @for group in caller.groups() { span.chip { (group) } " " } @if caller.groups().is_empty() { "None" } } }
        }
        section.card {
            h2 { "Your projects" }
            @if projects.is_empty() { p.empty { "You have no role in any project. Ask the platform team to add your group to one." } }
            @else {
                table {
                    thead { tr { th { "Project" } th { "Roles" } th { "Description" } } }
                    tbody { @for project in &projects { tr {
                        td { a href=(link("/applications", &[("project", project.name())])) { (project.name()) } }
                        td { @for role in api.authorizer.roles(caller, project.name()) { span.chip { (role) } " " } }
                        td.muted { (project.outline().description) }
                    } } }
                }
            }
        }
        section.card {
            h2 { "Command line" }
            div.padded {
                p { "With this session’s token in " code { "ARGOCD_AUTH_TOKEN" } " and this console’s address in " code { "ARGOCD_SERVER" } ", "
                    code { "engine-tenant app list" } " acts as you, until the session ends." }
                (token)
            }
        }
    };
    Ok(Page::new("Account", body)
        .render(Some(visitor))
        .into_response())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sign_in_leads_only_to_a_page_of_the_console() {
        assert_eq!(
            destination("/applications/argocd/web?x=1"),
            "/applications/argocd/web?x=1"
        );
        for other in [
            "",
            "//example.com",
            "/\\example.com",
            "https://example.com",
            "/applications\r\nx: y",
        ] {
            assert_eq!(destination(other), "/applications");
        }
    }
}

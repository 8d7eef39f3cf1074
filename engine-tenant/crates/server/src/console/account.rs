//! The account page: who the user is, their roles, and a token for the command line.

use std::sync::Arc;

use axum::{Extension, extract::State, response::Html};
use k8s_openapi::jiff::Timestamp;
use maud::{Markup, html};
use tenant_model::appproject::AppProject;

use super::{error_page::ErrorPage, layout::Page, links::link, user::CurrentUser, widgets::clock};
use crate::{
    api::{Api, Error},
    auth::Caller,
};

pub async fn page(
    State(api): State<Arc<Api>>,
    Extension(user): Extension<CurrentUser>,
) -> Result<Html<String>, ErrorPage> {
    let reveal_button = html! {
        form method="post" action="/account" {
            (user.csrf_field())
            button { "Show this session’s token" }
        }
    };
    render(&api, &user, reveal_button).await
}

/// Shows the session's own token for the command line, as the one that it began with is not kept.
pub async fn reveal_token(
    State(api): State<Arc<Api>>,
    Extension(user): Extension<CurrentUser>,
) -> Result<Html<String>, ErrorPage> {
    let line = format!(
        "export ARGOCD_AUTH_TOKEN={}",
        user.cookie.command_line_token()
    );
    render(&api, &user, html! { pre.code.wrap tabindex="0" { (line) } }).await
}

/// The page, with `token` at the end of its section on the command line.
async fn render(api: &Api, user: &CurrentUser, token: Markup) -> Result<Html<String>, ErrorPage> {
    let Some(caller) = user.session.caller() else {
        return Err(Error::denied("nobody is signed in").into());
    };
    let projects = user.session.projects().await?;
    let body = html! {
        header.title {
            h1 { (caller.name()) }
            form method="post" action="/logout" {
                (user.csrf_field())
                button #sign-out { "Sign out" }
            }
        }
        (facts(caller))
        section.card {
            h2 { "Your projects" }
            @if projects.is_empty() {
                p.empty {
                    "You have no role in any project. Ask the platform team to add your group to \
                     one."
                }
            } @else {
                table {
                    thead { tr { th { "Project" } th { "Roles" } th { "Description" } } }
                    tbody { @for project in &projects { (project_row(api, caller, project)) } }
                }
            }
        }
        section.card {
            h2 { "Command line" }
            div.padded {
                p {
                    "With this session’s token in " code { "ARGOCD_AUTH_TOKEN" }
                    " and this console’s address in " code { "ARGOCD_SERVER" } ", "
                    code { "engine-tenant app list" } " acts as you, until the session ends."
                }
                (token)
            }
        }
    };
    Ok(Page::new("Account", body).render(Some(user)))
}

fn facts(caller: &Caller) -> Markup {
    let expires_at = Timestamp::from_second(caller.expires_at()).unwrap_or(Timestamp::MAX);
    html! {
        dl.facts.card {
            div {
                dt { "Signed in with" }
                dd {
                    @if let Caller::Token(record) = caller {
                        "The token " (record.id)
                    } @else {
                        "Single sign-on"
                    }
                }
            }
            div { dt { "Valid until" } dd { (clock(expires_at)) } }
            div {
                dt { "Groups" }
                dd {
                    @for group in caller.groups() { span.chip { (group) } " " }
                    @if caller.groups().is_empty() { "None" }
                }
            }
        }
    }
}

fn project_row(api: &Api, caller: &Caller, project: &AppProject) -> Markup {
    let name = project.name();
    html! {
        tr {
            td { a href=(link("/applications", &[("project", name)])) { (name) } }
            td { @for role in api.authorizer.roles(caller, name) { span.chip { (role) } " " } }
            td.muted { (project.outline().description) }
        }
    }
}

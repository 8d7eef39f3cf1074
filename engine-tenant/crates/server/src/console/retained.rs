//! Data that has outlived its Application, and the list that every approval of a deletion shows.

use axum::{
    Extension,
    response::{Html, IntoResponse, Redirect, Response},
};
use maud::{Markup, html};
use serde::Deserialize;
use tandem_review::count;
use tenant_model::application::status::HeldDeletions;

use super::{
    error_page::ErrorPage,
    extract::Form,
    layout::Page,
    user::CurrentUser,
    widgets::{ago, omitted, table_head},
};
use crate::api::retained::{DeleteRetainedBody, ListedRecord};

const PATH: &str = "/retained";
const DELETE_PATH: &str = "/retained/delete";
const MAX_ROWS: usize = 1000;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Fields {
    record: String,
    approval: String,
}

/// All that an approval would delete.
pub fn held_list(held: &HeldDeletions) -> Markup {
    let more = held.total.saturating_sub(held.objects.len());
    html! {
        ul.held-list {
            @for object in &held.objects {
                li { strong { (object.id) } " " span.muted { (object.message) } }
            }
            @if more > 0 { li.muted { "and " (more) " more" } }
        }
    }
}

fn delete_form(user: &CurrentUser, record: &str, approval: &str, label: &str) -> Markup {
    html! {
        form method="post" action=(DELETE_PATH) {
            (user.csrf_field())
            input type="hidden" name="record" value=(record);
            input type="hidden" name="approval" value=(approval);
            button.danger { (label) }
        }
    }
}

pub async fn page(Extension(user): Extension<CurrentUser>) -> Result<Html<String>, ErrorPage> {
    let all = user.session.retained().await?;
    let body = html! {
        header.title { h1 { "Retained data" } }
        section #retained.card data-live {
            @if all.is_empty() {
                p.empty { "No data has outlived an application of yours." }
            } @else {
                p.padded.muted {
                    "Each of these holds data and has outlived its application or StatefulSet. The \
                     next application that declares one adopts it."
                }
                table.stacked {
                    (table_head(&["Object", "Application", "Cluster", "Since", "Action"]))
                    tbody { @for listed in all.iter().take(MAX_ROWS) { (row(&user, listed)) } }
                }
                (omitted(all.len(), MAX_ROWS))
            }
        }
    };
    Ok(Page::new("Retained data", body)
        .live(PATH, None)
        .render(Some(&user)))
}

fn row(user: &CurrentUser, listed: &ListedRecord) -> Markup {
    let ListedRecord { record, content } = listed;
    html! {
        tr {
            td { (content.id) small { (content.reason) } }
            td { (content.application) small { (content.origin.project) } }
            td { (content.origin.server) }
            td { @if let Ok(time) = content.since.parse() { (ago(time)) } }
            td {
                @if user.session.may_delete_retained(content) {
                    (delete_form(user, record, "", "Delete…"))
                }
            }
        }
    }
}

/// Without an approval, it shows what would be deleted and asks for confirmation.
pub async fn delete(
    Extension(user): Extension<CurrentUser>,
    Form(fields): Form<Fields>,
) -> Result<Response, ErrorPage> {
    let request = DeleteRetainedBody {
        records: vec![fields.record.clone()],
        approval: fields.approval,
    };
    let held = user.session.delete_retained(&request).await?;
    if !request.approval.is_empty() || held.total == 0 {
        return Ok(Redirect::to(PATH).into_response());
    }
    let body = html! {
        header.title { h1 { "Delete " (count(held.total, "object")) " for good?" } }
        section.card {
            div.padded {
                (held_list(&held))
                div.buttons {
                    a.button href=(PATH) { "Cancel" }
                    (delete_form(&user, &fields.record, &held.approval, "Delete"))
                }
            }
        }
    };
    Ok(Page::new("Delete retained data", body)
        .render(Some(&user))
        .into_response())
}

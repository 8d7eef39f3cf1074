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
    extract::Form,
    gate::Visitor,
    layout::{Failure, Page, ago},
};
use crate::api::retained::{Deletion, Listed};

const PATH: &str = "/retained";
const DELETE_PATH: &str = "/retained/delete";
/// Rows on the page.
const SHOWN: usize = 1000;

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
            @for object in &held.objects { li { strong { (object.id) } " " span.muted { (object.message) } } }
            @if more > 0 { li.muted { "and " (more) " more" } }
        }
    }
}

fn delete_form(visitor: &Visitor, record: &str, approval: &str, label: &str) -> Markup {
    html! {
        form method="post" action=(DELETE_PATH) {
            (visitor.proof())
            input type="hidden" name="record" value=(record);
            input type="hidden" name="approval" value=(approval);
            button.danger { (label) }
        }
    }
}

pub async fn page(Extension(visitor): Extension<Visitor>) -> Result<Html<String>, Failure> {
    let all = visitor.session.retained().await?;
    let body = html! {
        header.title { h1 { "Retained data" } }
        section #retained.card data-live {
            @if all.is_empty() { p.empty { "No data has outlived an application of yours." } }
            @else {
                p.padded.muted { "Each of these holds data and has outlived its application or StatefulSet. The \
                 next application that declares one adopts it." }
                table.stacked {
                    thead { tr { @for name in ["Object", "Application", "Cluster", "Since", "Action"] { th scope="col" { (name) } } } }
                    tbody { @for Listed { record, content } in all.iter().take(SHOWN) {
                        tr {
                            td { (content.id) small { (content.reason) } }
                            td { (content.application) small { (content.origin.project) } }
                            td { (content.origin.server) }
                            td { @if let Ok(time) = content.since.parse() { (ago(time)) } }
                            td { @if visitor.session.may_delete_retained(content) { (delete_form(&visitor, record, "", "Delete…")) } }
                        }
                    } }
                }
                @if all.len() > SHOWN { p.empty { "and " (all.len() - SHOWN) " more; the command line shows them all" } }
            }
        }
    };
    Ok(Page::new("Retained data", body)
        .live(PATH, None)
        .render(Some(&visitor)))
}

/// Without an approval, it shows what would go and asks.
pub async fn delete(
    Extension(visitor): Extension<Visitor>,
    Form(fields): Form<Fields>,
) -> Result<Response, Failure> {
    let asked = Deletion {
        records: vec![fields.record.clone()],
        approval: fields.approval,
    };
    let held = visitor.session.delete_retained(&asked).await?;
    if !asked.approval.is_empty() || held.total == 0 {
        return Ok(Redirect::to(PATH).into_response());
    }
    let body = html! {
        header.title { h1 { "Delete " (count(held.total, "object")) " for good?" } }
        section.card { div.padded {
            (held_list(&held))
            div.buttons { a.button href=(PATH) { "Cancel" } (delete_form(&visitor, &fields.record, &held.approval, "Delete")) }
        } }
    };
    Ok(Page::new("Delete retained data", body)
        .render(Some(&visitor))
        .into_response())
}

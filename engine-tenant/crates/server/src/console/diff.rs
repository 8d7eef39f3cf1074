//! An Application's Diff page: all that a sync would do, in its order, and then each change in
//! full.

use axum::response::Html;
use maud::{Markup, html};
use tenant_model::rules::plan::Action;

use super::{
    app::View,
    extract::Query,
    layout::commits,
    tabs::{code, fault},
};
use crate::api::{
    diff::{Diff, Difference},
    tree::Pick,
};

/// Rows of the plan that one page shows.
const ROWS: usize = 1000;
/// Objects whose diffs one page shows.
const DIFFS: usize = 100;

pub async fn page(view: View, Query(only): Query<Pick>) -> Html<String> {
    let content = match view.session().diff(&view.app, "", &only).await {
        Err(error) => fault(&view, "Cannot compare", &error.message, &error.details),
        Ok(diff) => {
            let changes: Vec<_> = diff
                .items
                .iter()
                .filter(|difference| difference.modified)
                .collect();
            html! {
                @for item in diff.items.iter().filter(|item| item.error.is_some()).take(DIFFS) {
                    @let message = item.error.as_deref().unwrap_or_default();
                    (fault(&view, "Cannot compare", message, &item.error_details))
                }
                (plan(&view, &diff, &only))
                @for difference in changes.iter().take(DIFFS) {
                    section.card { h2 { (difference.id) (action(difference)) } (code(&difference.unified(), true)) }
                }
                (more(changes.len(), DIFFS))
            }
        }
    };
    view.page("/diff", html! { div #diff data-live { (content) } })
}

fn plan(view: &View, diff: &Diff, only: &Pick) -> Markup {
    let rows: Vec<_> = diff
        .items
        .iter()
        .filter(|difference| difference.action != Action::None)
        .collect();
    let has_errors = diff
        .items
        .iter()
        .any(|difference| difference.error.is_some());
    html! {
        section #plan.card {
            h2 { "A sync of " (commits(&diff.revisions, &diff.commits)) }
            @if !only.is_empty() {
                p.padded { span { "This is only a part of the sync. " a href=(view.path("/diff")) { "See all of it" } } }
            }
            @if !rows.is_empty() {
                table.stacked {
                    thead { tr { @for name in ["Step", "Action", "Object", "Note"] { th scope="col" { (name) } } } }
                    tbody { @for row in rows.iter().take(ROWS) { tr {
                        td.tight { (row.step) }
                        td.tight { (action(row)) }
                        td { (row.id) }
                        td.muted { (note(row)) }
                    } } }
                }
                (more(rows.len(), ROWS))
            } @else if has_errors {
                p.empty { "The objects that could be compared would not change." }
            } @else if only.is_empty() {
                p.empty { "The cluster equals this revision. A sync would change nothing." }
            } @else {
                p.empty { "A sync would not change this object." }
            }
        }
    }
}

fn action(difference: &Difference) -> Markup {
    let class = match difference.action {
        Action::Create => "good",
        Action::Update | Action::Run => "busy",
        Action::Recreate | Action::Prune => "bad",
        Action::Hold => "warn",
        Action::Keep | Action::None => "idle",
    };
    html! { span.chip.(class) { (difference.action.verb()) } }
}

fn note(difference: &Difference) -> String {
    let why = difference.kept.as_deref().unwrap_or_default();
    match difference.action {
        Action::Run => "a hook".into(),
        Action::Recreate => "deleted first, as it cannot be changed in place".into(),
        Action::Prune => "deleted, if the sync prunes".into(),
        Action::Hold => format!("deleted only after an approval: {why}"),
        Action::Keep => format!("no longer in Git, and stays: {why}"),
        Action::Create | Action::Update | Action::None => String::new(),
    }
}

fn more(total: usize, shown: usize) -> Markup {
    html! { @if total > shown { p.empty { "and " (total - shown) " more; the command line shows them all" } } }
}

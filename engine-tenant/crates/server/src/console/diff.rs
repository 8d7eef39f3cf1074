//! An Application's Diff page: all that a sync would do, in its order, and then each change in
//! full.

use axum::response::Html;
use maud::{Markup, html};
use tenant_model::rules::plan::PlannedAction;

use super::{
    extract::Query,
    view::View,
    widgets::{Syntax, code_block, commits, omitted, table_head},
};
use crate::api::{
    diff::{Diff, Difference},
    filter::ObjectFilter,
};

/// Rows of the plan that one page shows.
const MAX_ROWS: usize = 1000;
/// Objects whose diffs one page shows.
const MAX_DIFFS: usize = 100;

pub async fn page(view: View, Query(filter): Query<ObjectFilter>) -> Html<String> {
    let content = match view.session().diff(&view.app, "", &filter).await {
        Ok(diff) => html! { (errors(&view, &diff)) (plan(&view, &diff, &filter)) (changes(&diff)) },
        Err(error) => view.error_notice("Cannot compare", &error.message, &error.details),
    };
    view.page("/diff", html! { div #diff data-live { (content) } })
}

/// The objects that cannot be compared.
fn errors(view: &View, diff: &Diff) -> Markup {
    html! {
        @for item in diff.items.iter().filter(|item| item.error.is_some()).take(MAX_DIFFS) {
            @let message = item.error.as_deref().unwrap_or_default();
            (view.error_notice("Cannot compare", message, &item.error_details))
        }
    }
}

/// The unified diff of each object that would change.
fn changes(diff: &Diff) -> Markup {
    let modified: Vec<_> = diff.items.iter().filter(|item| item.modified).collect();
    html! {
        @for difference in modified.iter().take(MAX_DIFFS) {
            section.card {
                h2 { (difference.id) (action(difference)) }
                (code_block(&difference.unified(), Syntax::Diff))
            }
        }
        (omitted(modified.len(), MAX_DIFFS))
    }
}

fn plan(view: &View, diff: &Diff, filter: &ObjectFilter) -> Markup {
    let rows: Vec<_> = diff
        .items
        .iter()
        .filter(|difference| difference.action != PlannedAction::None)
        .collect();
    let has_errors = diff
        .items
        .iter()
        .any(|difference| difference.error.is_some());
    html! {
        section #plan.card {
            h2 { "A sync of " (commits(&diff.revisions, &diff.commits)) }
            @if !filter.is_empty() {
                p.padded {
                    span {
                        "This is only a part of the sync. "
                        a href=(view.path("/diff")) { "See all of it" }
                    }
                }
            }
            @if !rows.is_empty() {
                table.stacked {
                    (table_head(&["Step", "Action", "Object", "Note"]))
                    tbody {
                        @for row in rows.iter().take(MAX_ROWS) {
                            tr {
                                td.tight { (row.step) }
                                td.tight { (action(row)) }
                                td { (row.id) }
                                td.muted { (note(row)) }
                            }
                        }
                    }
                }
                (omitted(rows.len(), MAX_ROWS))
            } @else if has_errors {
                p.empty { "The objects that could be compared would not change." }
            } @else if filter.is_empty() {
                p.empty { "The cluster equals this revision. A sync would change nothing." }
            } @else {
                p.empty { "A sync would not change this object." }
            }
        }
    }
}

fn action(difference: &Difference) -> Markup {
    let class = match difference.action {
        PlannedAction::Create => "good",
        PlannedAction::Update | PlannedAction::Run => "busy",
        PlannedAction::Recreate | PlannedAction::Prune => "bad",
        PlannedAction::Hold => "warn",
        PlannedAction::Keep | PlannedAction::None => "idle",
    };
    html! { span.chip.(class) { (difference.action.verb()) } }
}

fn note(difference: &Difference) -> String {
    let why = difference.kept.as_deref().unwrap_or_default();
    match difference.action {
        PlannedAction::Run => "a hook".into(),
        PlannedAction::Recreate => "deleted first, as it cannot be changed in place".into(),
        PlannedAction::Prune => "deleted, if the sync prunes".into(),
        PlannedAction::Hold => format!("deleted only after an approval: {why}"),
        PlannedAction::Keep => format!("no longer in Git, and stays: {why}"),
        PlannedAction::Create | PlannedAction::Update | PlannedAction::None => String::new(),
    }
}

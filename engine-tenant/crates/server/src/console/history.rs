//! An Application's History page: its past syncs, and the buttons that roll back to one.

use axum::response::Html;
use maud::{Markup, html};
use tandem_manifest::printable;
use tenant_model::{
    application::{
        credentials,
        status::{HistoryEntry, IncompleteSync, Phase},
    },
    rules::history::TimelineEntry,
};

use super::{
    state::{State, badge},
    view::{Dialog, View},
    widgets::{ago, clock, commits, table_head},
};
use crate::api::{source_changes, summary::Summary};

pub async fn page(view: View) -> Html<String> {
    let entries = view.app.status().timeline();
    let content = html! {
        section #history.card data-live {
            @if entries.is_empty() {
                p.empty { "The application has never been synced in full." }
            } @else {
                table.stacked {
                    (table_head(&["ID", "Revision", "Result", "Ended", "By", ""]))
                    tbody {
                        @for entry in entries.iter().rev() {
                            @match entry {
                                TimelineEntry::Deployment(entry) => (deployment_row(&view, entry)),
                                TimelineEntry::Incomplete(sync) => (incomplete_row(sync)),
                            }
                        }
                    }
                }
            }
        }
    };
    view.page("/history", content)
}

/// An entry's commits, and what had changed in the Application's sources.
fn release(view: &View, entry: &HistoryEntry) -> Markup {
    let changes = source_changes::describe(&view.app, entry.id);
    html! {
        (commits(entry.at.list(), &entry.commits))
        @if !changes.is_empty() { small { (printable(&changes)) } }
    }
}

fn deployment_row(view: &View, entry: &HistoryEntry) -> Markup {
    let status = view.app.status();
    let is_target = status
        .rollback_targets()
        .any(|target| target.id == entry.id);
    let is_latest = status
        .history
        .last()
        .is_some_and(|last| last.id == entry.id);
    let is_running = is_latest
        && status
            .running()
            .is_some_and(|running| running.at == entry.at && !running.partial);
    html! {
        tr {
            td.tight { (entry.id) }
            td.prose.wide { (release(view, entry)) }
            td.tight {
                (badge(State::Phase(Phase::Succeeded)))
                @if entry.rollback { " " span.chip.held { "rollback" } }
            }
            td.tight { (ago(entry.deployed_at.0)) small { (clock(entry.deployed_at.0)) } }
            td { (entry.initiated_by.name()) }
            td.end {
                @if is_running {
                    span.chip.good { "running" } " "
                } @else if !is_target {
                    span.chip { "latest" }
                }
                @if is_target && view.may_roll_back() { (rollback_button(view, entry)) }
            }
        }
    }
}

fn incomplete_row(sync: &IncompleteSync) -> Markup {
    html! {
        tr.incomplete {
            td.tight {}
            td.prose.wide {
                (commits(sync.at.list(), &sync.commits))
                small { (sync.failure.message) }
            }
            td.tight {
                (badge(State::Ended(sync.outcome())))
                @if sync.rollback { " " span.chip.held { "rollback" } }
            }
            td.tight { (ago(sync.finished_at.0)) small { (clock(sync.finished_at.0)) } }
            td { (sync.initiated_by.name()) }
            td {}
        }
    }
}

fn rollback_button(view: &View, entry: &HistoryEntry) -> Markup {
    let id = format!("rollback-{}", entry.id);
    let fields = html! {
        p { (release(view, entry)) }
        p.muted {
            "Applies this revision again, and runs no hooks. It stays until this application’s \
             manifests change in Git, or someone syncs it."
        }
        @if let Some(notice) = credentials::rollback_warning(&view.app, entry.id) {
            p.notice.warn { (notice) }
        }
        input type="hidden" name="id" value=(entry.id);
        label.check {
            input type="checkbox" name="prune" value="true";
            "Prune: delete objects that it does not declare"
        }
    };
    let dialog = Dialog {
        id: &id,
        title: &format!("Roll {} back", view.key.name),
        action: "/rollback",
        submit_label: "Roll back",
        fields,
    };
    let is_busy = Summary(&view.app).is_busy();
    html! {
        button id=(format!("open-{id}")) popovertarget=(id) disabled[is_busy] { "Roll back" }
        (view.dialog(dialog))
    }
}

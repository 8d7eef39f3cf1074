//! An Application's pages: the header that they share, and the overview.

use axum::response::Html;
use maud::{Markup, html};
use tandem_manifest::printable;
use tandem_review::count;
use tenant_model::application::{
    REFRESH, reviewed,
    status::{Commit, Status},
};

use super::{
    layout::Page,
    links::{link, path},
    problems, progress, retained,
    state::{State, badge},
    tree,
    view::{Dialog, View},
    widgets::{ago, commits},
};
use crate::api::{
    sets::{RolloutWait, set_name},
    summary::Summary,
};

/// The end of each tab's path, and its name.
pub const TABS: [(&str, &str); 5] = [
    ("", "Overview"),
    ("/diff", "Diff"),
    ("/events", "Events"),
    ("/logs", "Logs"),
    ("/history", "History"),
];

pub async fn overview(view: View) -> Html<String> {
    let live = view.session().tree(&view.app).await;
    let content = html! {
        div #overview data-live {
            (progress::section(view.app.status(), view.app.project()))
            (tree::section(&view, live.as_ref()))
        }
    };
    view.page("", content)
}

impl View {
    /// The whole page, with `content` under the tab `current`.
    pub fn page(&self, current: &str, content: Markup) -> Html<String> {
        let body = html! {
            div #head data-live {
                (self.title(current))
                (self.facts())
                (self.notices())
                (problems::conditions(self.app.status(), self.app.project()))
            }
            nav.tabs aria-label="Views" {
                @for (index, (tab, name)) in TABS.into_iter().enumerate() {
                    a href=(self.path(tab)) aria-keyshortcuts=(index + 1)
                        aria-current=[(tab == current).then_some("page")] { (name) }
                }
            }
            (content)
        };
        Page::new(&self.key.name, body)
            .live("/applications", Some(&self.key))
            .render(Some(&self.user))
    }

    fn title(&self, tab: &str) -> Markup {
        let summary = Summary(&self.app);
        let project = summary.project();
        let health = self.app.status().health.as_ref();
        html! {
            nav.crumbs aria-label="Breadcrumbs" {
                a href="/applications" { "Applications" }
                a href=(link("/applications", &[("project", project)])) { (project) }
                @if let Some(name) = set_name(&self.app) {
                    a href=(path(&["applicationsets", name])) { (name) }
                }
            }
            header.title {
                h1 { (self.key.name) }
                span #health { (badge(State::Health(summary.health()))) }
                span #activity { (badge(State::activity(summary))) }
                div.buttons {
                    (self.refresh_button(tab))
                    (self.confirm_deletion_button())
                    (self.sync_button())
                }
            }
            @if let Some(health) = health.filter(|health| !health.message.is_empty()) {
                p.cause { (health.message) }
            }
        }
    }

    fn refresh_button(&self, tab: &str) -> Markup {
        let is_refreshing = self.app.annotation(REFRESH).is_some();
        let button = html! {
            button #refresh name="tab" value=(tab) aria-keyshortcuts="r" {
                @if is_refreshing { "Refreshing…" } @else { "Refresh" }
            }
        };
        self.form("/refresh", button)
    }

    /// Nothing unless deletions are held that the user may approve.
    fn confirm_deletion_button(&self) -> Markup {
        let Some(held) = &self.app.status().held_deletions else {
            return Markup::default();
        };
        if self.session().check_approval(&self.app, held).is_err() {
            return Markup::default();
        }
        let dialog = Dialog {
            id: "confirm-dialog",
            title: &format!("Delete {}?", count(held.total, "object")),
            action: "/confirm-deletion",
            submit_label: "Delete",
            fields: html! {
                input type="hidden" name="id" value=(held.approval);
                (retained::held_list(held))
            },
        };
        html! {
            button #confirm.danger popovertarget="confirm-dialog" { "Confirm deletion" }
            (self.dialog(dialog))
        }
    }

    /// The button that starts a sync, or that stops the one that is running.
    fn sync_button(&self) -> Markup {
        let disabled = |why: &str| html! { button disabled title=(why) { "Sync" } };
        if !self.may_sync() {
            return disabled("Your role may not sync this application");
        }
        if Summary(&self.app).is_busy() {
            return self.stop_button();
        }
        let Some(shown) = reviewed::id(&self.app) else {
            return disabled("The sources have not been compared, so there is no revision to sync");
        };
        let dialog = Dialog {
            id: "sync-dialog",
            title: &format!("Sync {}", self.key.name),
            action: "/sync",
            submit_label: "Sync now",
            fields: self.sync_fields(&shown),
        };
        html! {
            button #sync.primary popovertarget="sync-dialog" aria-keyshortcuts="s" { "Sync" }
            (self.dialog(dialog))
        }
    }

    fn stop_button(&self) -> Markup {
        let state = self.app.status().operation_state.as_ref();
        let running = state.filter(|state| !state.phase.has_ended());
        let id = running.map(|state| &state.id);
        let button = html! { button #terminate.danger name="shown" value=[id] { "Stop sync" } };
        self.form("/terminate", button)
    }

    fn sync_fields(&self, shown: &str) -> Markup {
        let compared = &self.app.status().sync;
        html! {
            p { (commits(compared.at.list(), &compared.commits)) }
            p.muted {
                "Applies this revision wave by wave, and runs the hooks. Newer commits are left \
                 out."
            }
            input type="hidden" name="shown" value=(shown);
            @if let Some(hold) = &self.app.status().hold {
                p.notice.warn {
                    "This ends the " @if hold.pinned { "pin" } @else { "rollback" }
                    " by " (hold.initiated_by.name()) "."
                }
            }
            label.check {
                input type="checkbox" name="prune" value="true";
                "Prune: delete objects that are no longer declared"
            }
            label.check {
                input type="checkbox" name="dryRun" value="true";
                "Dry run: check each write, and make none"
            }
            @if let Some(wait) = &self.rollout_wait {
                (rollout_notice(wait))
                label.check {
                    input #ahead type="checkbox" name="ahead" value="true" required;
                    "Go ahead without waiting for the rollout"
                }
            }
        }
    }

    /// Why the Application does not run what Git declares, if a person or a rollout has decided so.
    fn notices(&self) -> Markup {
        html! {
            @if let Some(hold) = &self.app.status().hold {
                section #hold.notice.held {
                    h2 {
                        @if hold.pinned { "Pinned to " } @else { "Rolled back to " }
                        (commits(hold.at.list(), &[])) " by " (hold.initiated_by.name())
                        @if let Some(since) = &hold.since { ", " (ago(since.0)) }
                    }
                    @if hold.superseded {
                        p {
                            "Its manifests have changed in Git since, and the next sync deploys \
                             them."
                        }
                    } @else {
                        p {
                            "It stays there until this application’s manifests change in Git, or \
                             someone syncs it."
                        }
                    }
                }
            }
            @if let Some(wait) = &self.rollout_wait { div #rollout { (rollout_notice(wait)) } }
        }
    }

    fn facts(&self) -> Markup {
        let summary = Summary(&self.app);
        let status = self.app.status();
        let sources = summary.sources();
        let targets: Vec<_> = sources.iter().map(|source| source.target).collect();
        html! {
            dl.facts.card {
                div {
                    dt { "Source" }
                    @for source in &sources { dd { (source.path) small { (source.repo) } } }
                }
                div {
                    dt { "Running" }
                    @match status.running() {
                        Some(running) => dd {
                            code #running { (summary.running_revision()) }
                            (subjects(&running.commits))
                        },
                        None => dd #running { "Nothing yet" },
                    }
                }
                div {
                    dt { "In Git, at " (targets.join(", ")) }
                    dd {
                        code #revision { (summary.compared_revision()) }
                        (subjects(&status.sync.commits))
                    }
                }
                div {
                    dt { "Destination" }
                    dd { (summary.namespace()) small { (summary.short_cluster()) } }
                }
                div {
                    dt { "Sync policy" }
                    dd { (summary.policy()) small { (source_types(status)) } }
                }
                div {
                    dt { @if summary.was_dry_run() { "Last dry run" } @else { "Last sync" } }
                    (last_operation(status))
                }
                @for note in &self.app.outline().info {
                    div { dt { (note.name) } dd { (note.value) } }
                }
            }
        }
    }
}

fn last_operation(status: &Status) -> Markup {
    html! {
        @if let Some(state) = &status.operation_state {
            @let time = state.finished_at.as_ref().unwrap_or(&state.started_at);
            dd {
                (state.phase) " " (ago(time.0))
                small { "by " (state.operation.initiated_by.name()) }
            }
        } @else {
            dd { "Never" }
        }
    }
}

/// The tool that rendered each source.
fn source_types(status: &Status) -> String {
    if let Some(only) = status.source_type {
        return only.to_string();
    }
    let names: Vec<_> = status
        .source_types
        .iter()
        .map(ToString::to_string)
        .collect();
    names.join(" ")
}

fn subjects(commits: &[Commit]) -> Markup {
    html! {
        @for commit in commits.iter().filter(|commit| !commit.subject.is_empty()) {
            @let tooltip = format!("{}, by {}", commit.subject, commit.author);
            small.subject title=(printable(&tooltip)) { (printable(&commit.subject)) }
        }
    }
}

fn rollout_notice(wait: &RolloutWait) -> Markup {
    html! {
        section.notice.warn {
            h2 { "The rollout of " (wait.set) " has not reached this application" }
            p { "It " (wait.message) "." }
            @for blocker in &wait.blocked_by { p.muted { (blocker) } }
        }
    }
}

//! An Application's pages: the head that they share, and the overview.

use axum::{
    extract::{FromRequestParts, Path},
    http::request::Parts,
    response::Html,
};
use maud::{Markup, html};
use serde::Deserialize;
use tandem_manifest::printable;
use tandem_review::count;
use tenant_model::{
    application::{
        AppKey, REFRESH, shown,
        status::{Commit, Status},
    },
    rbac::{Action, Resource},
};

use super::{
    gate::Visitor,
    layout::{Failure, Page, ago, app_path, commits, link, path},
    progress, refusal, retained,
    state::{State, badge},
    tree,
};
use crate::api::{
    Error, Session,
    apps::App,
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

/// The Application that a path names, and who looks at it.
pub struct View {
    pub visitor: Visitor,
    pub key: AppKey,
    pub app: App,
    pub rollout_wait: Option<RolloutWait>,
}

#[derive(Deserialize)]
struct Named {
    namespace: String,
    name: String,
}

impl<S: Send + Sync> FromRequestParts<S> for View {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let named = Path::from_request_parts(parts, state)
            .await
            .map_err(|error| Error::bad(error.body_text()))?;
        let Path(Named { namespace, name }) = named;
        let visitor = parts
            .extensions
            .get::<Visitor>()
            .cloned()
            .ok_or_else(|| Error::denied("nobody is signed in"))?;
        let key = AppKey { namespace, name };
        let app = visitor.session.app(&key).await?;
        let rollout_wait = visitor.session.rollout_wait(&app).await?;
        Ok(Self {
            visitor,
            key,
            app,
            rollout_wait,
        })
    }
}

impl View {
    pub fn session(&self) -> &Session {
        &self.visitor.session
    }

    /// The path of one of its tabs or forms.
    pub fn path(&self, rest: &str) -> String {
        app_path(&self.key) + rest
    }

    pub fn may_sync(&self) -> bool {
        self.session()
            .check(&self.app, Resource::Applications, Action::Sync)
            .is_ok()
    }

    pub fn may_roll_back(&self) -> bool {
        self.session().check_rollback(&self.app).is_ok()
    }

    /// A form that posts to `action`.
    pub fn form(&self, action: &str, content: Markup) -> Markup {
        html! { form method="post" action=(self.path(action)) { (self.visitor.proof()) (content) } }
    }

    /// A form that asks before it posts. A button opens it with `popovertarget`.
    pub fn dialog(
        &self,
        id: &str,
        title: &str,
        action: &str,
        verb: &str,
        fields: Markup,
    ) -> Markup {
        let content = html! {
            h2 { (title) }
            (fields)
            div.buttons { button type="button" popovertarget=(id) popovertargetaction="hide" { "Cancel" } button.primary autofocus { (verb) } }
        };
        html! { div.dialog id=(id) popover role="dialog" aria-label=(title) { (self.form(action, content)) } }
    }

    /// The whole page, with `content` under the tab `current`.
    pub fn page(&self, current: &str, content: Markup) -> Html<String> {
        let body = html! {
            div #head data-live { (self.title(current)) (self.facts()) (self.notices()) (refusal::conditions(self.app.status(), Summary(&self.app).project())) }
            nav.tabs aria-label="Views" {
                @for (index, (tab, name)) in TABS.into_iter().enumerate() {
                    a href=(self.path(tab)) aria-keyshortcuts=(index + 1) aria-current=[(tab == current).then_some("page")] { (name) }
                }
            }
            (content)
        };
        Page::new(&self.key.name, body)
            .live("/applications", Some(&self.key))
            .render(Some(&self.visitor))
    }

    fn title(&self, tab: &str) -> Markup {
        let it = Summary(&self.app);

        html! {
            nav.crumbs aria-label="Breadcrumbs" {
                a href="/applications" { "Applications" }
                a href=(link("/applications", &[("project", it.project())])) { (it.project()) }
                @if let Some(name) = set_name(&self.app) { a href=(path(&["applicationsets", name])) { (name) } }
            }
            header.title {
                h1 { (self.key.name) }
                span #health { (badge(State::Health(it.health()))) }
                span #activity { (badge(State::activity(it))) }
                div.buttons { (self.buttons(tab)) }
            }
            @if let Some(health) = self.app.status().health.as_ref().filter(|it| !it.message.is_empty()) { p.cause { (health.message) } }
        }
    }

    fn buttons(&self, tab: &str) -> Markup {
        let is_busy = Summary(&self.app).is_busy();
        let is_refreshing = self.app.annotation(REFRESH).is_some();
        let held = self
            .app
            .status()
            .held_deletions
            .as_ref()
            .filter(|it| self.session().check_approval(&self.app, it).is_ok());
        let running = self
            .app
            .status()
            .operation_state
            .as_ref()
            .filter(|state| !state.phase.has_ended());
        html! {
            (self.form("/refresh", html! { button #refresh name="tab" value=(tab) aria-keyshortcuts="r" { @if is_refreshing { "Refreshing…" } @else { "Refresh" } } }))
            @if let Some(held) = held {
                button #confirm.danger popovertarget="confirm-dialog" { "Confirm deletion" }
                (self.dialog("confirm-dialog", &format!("Delete {}?", count(held.total, "object")), "/confirm-deletion", "Delete", html! { input type="hidden" name="id" value=(held.approval); (retained::held_list(held)) }))
            }
            @if !self.may_sync() { button disabled title="Your role may not sync this application" { "Sync" } }
            @else if is_busy { (self.form("/terminate", html! { button #terminate.danger name="shown" value=[running.map(|state| &state.id)] { "Stop sync" } })) }
            @else if let Some(shown) = shown::id(&self.app) {
                button #sync.primary popovertarget="sync-dialog" aria-keyshortcuts="s" { "Sync" }
                (self.dialog("sync-dialog", &format!("Sync {}", self.key.name), "/sync", "Sync now", self.sync_fields(&shown)))
            }
            @else { button disabled title="The sources have not been compared, so there is no revision to sync" { "Sync" } }
        }
    }

    fn sync_fields(&self, shown: &str) -> Markup {
        let compared = &self.app.status().sync;
        html! {
            p { (commits(compared.at.list(), &compared.commits)) }
            p.muted { "Applies this revision wave by wave, and runs the hooks. Newer commits are left out." }
            input type="hidden" name="shown" value=(shown);
            @if let Some(hold) = &self.app.status().hold { p.notice.warn { "This ends the " @if hold.pinned { "pin" } @else { "rollback" } " by " (hold.initiated_by.name()) "." } }
            label.check { input type="checkbox" name="prune" value="true"; "Prune: delete objects that are no longer declared" }
            label.check { input type="checkbox" name="dryRun" value="true"; "Dry run: check each write, and make none" }
            @if let Some(wait) = &self.rollout_wait {
                (rollout_notice(wait))
                label.check { input #ahead type="checkbox" name="ahead" value="true" required; "Go ahead without waiting for the rollout" }
            }
        }
    }

    /// Why the Application does not run what Git calls for, if a person or a rollout has decided
    /// so.
    fn notices(&self) -> Markup {
        html! {
            @if let Some(hold) = &self.app.status().hold {
                section #hold.notice.held {
                    h2 {
                        @if hold.pinned { "Pinned to " } @else { "Rolled back to " }
                        (commits(hold.at.list(), &[])) " by " (hold.initiated_by.name())
                        @if let Some(since) = &hold.since { ", " (ago(since.0)) }
                    }
                    @if hold.superseded { p { "Its manifests have changed in Git since, and the next sync deploys them." } }
                    @else { p { "It stays there until this application’s manifests change in Git, or someone \
                     syncs it." } }
                }
            }
            @if let Some(wait) = &self.rollout_wait { div #rollout { (rollout_notice(wait)) } }
        }
    }

    fn facts(&self) -> Markup {
        let it = Summary(&self.app);
        html! {
            dl.facts.card {
                div { dt { "Source" } @for source in it.sources() { dd { (source.path) small { (source.repo) } } } }
                div {
                    dt { "Running" }
                    @match self.app.status().running() {
                        Some(running) => dd { code #running { (it.running_revision()) } (subjects(&running.commits)) },
                        None => dd #running { "Nothing yet" },
                    }
                }
                div {
                    dt { "In Git, at " (Vec::from_iter(it.sources().iter().map(|source| source.target)).join(", ")) }
                    dd { code #revision { (it.compared_revision()) } (subjects(&self.app.status().sync.commits)) }
                }
                div { dt { "Destination" } dd { (it.namespace()) small { (it.place()) } } }
                div { dt { "Sync policy" } dd { (it.policy()) small { (source_types(self.app.status())) } } }
                div {
                    dt { @if it.was_dry_run() { "Last dry run" } @else { "Last sync" } }
                    @if let Some(state) = &self.app.status().operation_state {
                        dd { (state.phase) " " (ago(state.finished_at.as_ref().unwrap_or(&state.started_at).0))
                            small { "by " (state.operation.initiated_by.name()) } }
                    } @else { dd { "Never" } }
                }
                @for note in &self.app.outline().info {
                    div { dt { (note.name) } dd { (note.value) } }
                }
            }
        }
    }
}

/// What rendered each source.
fn source_types(status: &Status) -> String {
    match status.source_type {
        Some(only) => only.to_string(),
        None => Vec::from_iter(status.source_types.iter().map(ToString::to_string)).join(" "),
    }
}

fn subjects(commits: &[Commit]) -> Markup {
    html! {
        @for commit in commits.iter().filter(|commit| !commit.subject.is_empty()) {
            small.subject title=(printable(&format!("{}, by {}", commit.subject, commit.author))) { (printable(&commit.subject)) }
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

pub async fn overview(view: View) -> Html<String> {
    let live = view.session().tree(&view.app).await;
    let content = html! {
        div #overview data-live { (progress::section(view.app.status(), Summary(&view.app).project())) (tree::section(&view, live.as_ref())) }
    };
    view.page("", content)
}

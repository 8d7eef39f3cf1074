//! An Application's pages: the head that they share, and the overview.

use axum::{
    extract::{FromRequestParts, Path},
    http::request::Parts,
    response::Html,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    gate::Visitor,
    layout::{Failure, Page, ago, app_path, badge, link, path},
    progress, refusal, retained, tree,
};
use crate::{
    api::{Error, Session, apps::App, summary::Summary},
    application::{self, AppKey, REFRESH, status::Status},
};

/// The end of each tab's path, and its name.
pub const TABS: [(&str, &str); 5] =
    [("", "Overview"), ("/diff", "Diff"), ("/events", "Events"), ("/logs", "Logs"), ("/history", "History")];

/// The Application that a path names, and who looks at it.
pub struct View {
    pub visitor: Visitor,
    pub key: AppKey,
    pub app: App,
    pub status: Status,
}

#[derive(Deserialize)]
struct Named {
    namespace: String,
    name: String,
}

impl<S: Send + Sync> FromRequestParts<S> for View {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        let named = Path::from_request_parts(parts, state).await.map_err(|error| Error::bad(error.body_text()))?;
        let Path(Named { namespace, name }) = named;
        let visitor = parts.extensions.get::<Visitor>().cloned().ok_or_else(|| Error::denied("nobody is signed in"))?;
        let key = AppKey { namespace, name };
        let app = visitor.session.app(&key).await?;
        Ok(Self { status: application::status(&app), visitor, key, app })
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
        self.session().check(&self.app, "applications", "sync").is_ok()
    }

    /// A form that posts to `action`.
    pub fn form(&self, action: &str, content: Markup) -> Markup {
        html! { form method="post" action=(self.path(action)) { (self.visitor.proof()) (content) } }
    }

    /// A form that asks before it posts. A button opens it with `popovertarget`.
    pub fn dialog(&self, id: &str, title: &str, action: &str, verb: &str, fields: Markup) -> Markup {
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
            div #head data-live { (self.title(current)) (self.facts()) (refusal::conditions(&self.status, Summary(&self.app).project())) }
            nav.tabs aria-label="Views" {
                @for (index, (tab, name)) in TABS.into_iter().enumerate() {
                    a href=(self.path(tab)) aria-keyshortcuts=(index + 1) aria-current=[(tab == current).then_some("page")] { (name) }
                }
            }
            (content)
        };
        Page::new(&self.key.name, body).live("/applications", Some(&self.key)).render(Some(&self.visitor))
    }

    fn title(&self, tab: &str) -> Markup {
        let it = Summary(&self.app);
        let set = self.app.list("/metadata/ownerReferences").iter().find(|owner| owner["kind"] == "ApplicationSet");
        html! {
            nav.crumbs aria-label="Breadcrumbs" {
                a href="/applications" { "Applications" }
                a href=(link("/applications", &[("project", it.project())])) { (it.project()) }
                @if let Some(name) = set.and_then(|set| set["name"].as_str()) { a href=(path(&["applicationsets", name])) { (name) } }
            }
            header.title {
                h1 { (self.key.name) }
                span #health { (badge(it.health())) }
                span #activity { (badge(it.activity())) }
                div.buttons { (self.buttons(tab)) }
            }
            @if let Some(health) = self.status.health.as_ref().filter(|it| !it.message.is_empty()) { p.cause { (health.message) } }
        }
    }

    fn buttons(&self, tab: &str) -> Markup {
        let (is_busy, is_refreshing) = (Summary(&self.app).is_busy(), self.app.annotation(REFRESH).is_some());
        let held =
            self.status.held_deletions.as_ref().filter(|it| self.session().check_approval(&self.app, it).is_ok());
        let options = html! {
            p.muted { "Applies what Git declares now, wave by wave, and runs the hooks." }
            label.check { input type="checkbox" name="prune" value="true"; "Prune: delete objects that are no longer declared" }
            label.check { input type="checkbox" name="dryRun" value="true"; "Dry run: check each write, and make none" }
        };
        html! {
            (self.form("/refresh", html! { button #refresh name="tab" value=(tab) aria-keyshortcuts="r" { @if is_refreshing { "Refreshing…" } @else { "Refresh" } } }))
            @if let Some(held) = held {
                button #confirm.danger popovertarget="confirm-dialog" { "Confirm deletion" }
                (self.dialog("confirm-dialog", "Delete these objects?", "/confirm-deletion", "Delete", html! { input type="hidden" name="id" value=(held.approval); (retained::held_list(held)) }))
            }
            @if !self.may_sync() { button disabled title="Your role may not sync this application" { "Sync" } }
            @else if is_busy { (self.form("/terminate", html! { button #terminate.danger { "Stop sync" } })) }
            @else {
                button #sync.primary popovertarget="sync-dialog" aria-keyshortcuts="s" { "Sync" }
                (self.dialog("sync-dialog", &format!("Sync {}", self.key.name), "/sync", "Sync now", options))
            }
        }
    }

    fn facts(&self) -> Markup {
        let it = Summary(&self.app);
        html! {
            dl.facts.card {
                div { dt { "Source" } @for source in it.sources() { dd { (source.path) small { (source.repo) } } } }
                div { dt { "Revision" } dd { code #revision { (it.revision()) } small { "follows " @for source in it.sources() { (source.target) " " } } } }
                div { dt { "Destination" } dd { (it.namespace()) small { (it.place()) } } }
                div { dt { "Sync policy" } dd { (it.policy()) small { (self.status.source_type.clone().unwrap_or_else(|| self.status.source_types.join(" "))) } } }
                div {
                    dt { @if it.was_dry_run() { "Last dry run" } @else { "Last sync" } }
                    @if let Some(state) = &self.status.operation_state {
                        dd { (format!("{:?} ", state.phase)) (ago(&state.finished_at.as_ref().unwrap_or(&state.started_at).0.to_string()))
                            small { "by " (state.operation.initiated_by.name()) } }
                    } @else { dd { "Never" } }
                }
                @for note in self.app.list("/spec/info") {
                    div { dt { (note["name"].as_str().unwrap_or_default()) } dd { (note["value"].as_str().unwrap_or_default()) } }
                }
            }
        }
    }
}

pub async fn overview(view: View) -> Html<String> {
    let live = view.session().tree(&view.app).await;
    let content = html! {
        div #overview data-live { (progress::section(&view.status, Summary(&view.app).project())) (tree::section(&view, live.as_ref())) }
    };
    view.page("", content)
}

//! The list of Applications. Filtering and paging happen here, so a page's size does not grow with
//! their number.

use std::{collections::BTreeSet, sync::Arc};

use axum::{Extension, response::Html};
use maud::{Markup, html};
use serde::Deserialize;
use tandem_review::count;
use tandem_sync::health::Status as Health;
use tenant_model::application::{AppKey, Application, status::SyncStatus};

use super::{
    extract::Query,
    gate::Visitor,
    layout::{Failure, Page, ago, app_path, link},
    state::{State, badge},
};
use crate::api::{apps::Selector, summary::Summary};

const PAGE: usize = 100;
const HEALTHS: [Health; 6] = [
    Health::Healthy,
    Health::Progressing,
    Health::Suspended,
    Health::Missing,
    Health::Degraded,
    Health::Unknown,
];
const SYNCS: [SyncStatus; 3] = [
    SyncStatus::Synced,
    SyncStatus::OutOfSync,
    SyncStatus::Unknown,
];

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    q: String,
    project: String,
    health: String,
    sync: String,
    /// From 1. Anything else in the address means the first.
    page: String,
}

impl Filter {
    fn link(&self) -> String {
        let Self {
            q,
            project,
            health,
            sync,
            page,
        } = self;
        link(
            "/applications",
            &[
                ("q", q),
                ("project", project),
                ("health", health),
                ("sync", sync),
                ("page", page),
            ],
        )
    }

    /// Keeps those in the project that fit each word, which is a label if it has a `=`.
    fn search(&self, apps: &mut Vec<Arc<Application>>) {
        apps.retain(|app| self.project.is_empty() || Summary(app).project() == self.project);
        for word in self.q.split_whitespace().take(20) {
            let labels = Selector::parse(word).ok().filter(|_| word.contains('='));
            let word = word.to_lowercase();
            apps.retain(|app| match (&labels, Summary(app)) {
                (Some(labels), _) => labels.matches(app),
                (None, it) => [app.name(), it.project(), it.namespace(), it.cluster()]
                    .iter()
                    .any(|text| text.contains(&word)),
            });
        }
    }

    fn admits(&self, app: Summary) -> bool {
        (self.health.is_empty() || self.health == app.health().to_string())
            && (self.sync.is_empty() || self.sync == app.sync().to_string())
    }
}

pub async fn page(
    Extension(visitor): Extension<Visitor>,
    Query(filter): Query<Filter>,
) -> Result<Html<String>, Failure> {
    let all = visitor.session.apps("").await?;
    let projects: BTreeSet<_> = all
        .iter()
        .map(|app| Summary(app).project())
        .filter(|name| !name.is_empty())
        .collect();
    let mut found = all.clone();
    filter.search(&mut found);
    let shown: Vec<_> = found
        .iter()
        .map(|app| Summary(app))
        .filter(|app| filter.admits(*app))
        .collect();
    let choice = |name: &str, any: &str, options: &[String], chosen: &str| {
        html! {
            select name=(name) aria-label=(name) {
                option value="" { (any) }
                @for option in options { option selected[option == chosen] { (option) } }
            }
        }
    };
    let body = html! {
        header.title { h1 { "Applications" } }
        div #tiles.tiles data-live { (tiles(&found, &filter)) }
        form #filters.filters method="get" action="/applications" role="search" {
            input #search type="search" name="q" value=(filter.q) aria-label="Search" aria-keyshortcuts="/" autocomplete="off"
                placeholder="Search by name, namespace, cluster or label=value";
            (choice("project", "All projects", &Vec::from_iter(projects.into_iter().map(String::from)), &filter.project))
            (choice("health", "Any health", &HEALTHS.map(|health| health.to_string()), &filter.health))
            (choice("sync", "Any sync status", &SYNCS.map(|sync| sync.to_string()), &filter.sync))
            noscript { button { "Filter" } }
        }
        section #results.card data-live {
            @if all.is_empty() { p.empty { "No application is yours to see. They are declared in Git, and a project’s roles say \
             who sees them." } }
            @else if shown.is_empty() { p.empty { "No application fits. " a href="/applications" { "Clear the filters" } } }
            @else { (table(&shown, &filter)) }
        }
    };
    Ok(Page::new("Applications", body)
        .live("/applications", None)
        .render(Some(&visitor)))
}

fn tiles(apps: &[Arc<Application>], current: &Filter) -> Markup {
    let tile = |label: &str, state: Option<State>| {
        let mut filter = Filter {
            health: String::new(),
            sync: String::new(),
            page: String::new(),
            ..current.clone()
        };
        match state {
            Some(State::Health(health)) => filter.health = health.to_string(),
            Some(State::Sync(sync)) => filter.sync = sync.to_string(),
            _ => {}
        }
        let number = apps
            .iter()
            .filter(|app| filter.admits(Summary(app)))
            .count();
        let is_current = filter.health == current.health && filter.sync == current.sync;
        let class = match state {
            Some(state) if number > 0 => state.class(),
            _ => "idle",
        };
        html! { a.tile.(class) href=(filter.link()) aria-current=[is_current.then_some("true")] { strong { (number) } span { (label) } } }
    };
    html! {
        (tile("All", None))
        (tile("Healthy", Some(State::Health(Health::Healthy))))
        (tile("Progressing", Some(State::Health(Health::Progressing))))
        (tile("Degraded", Some(State::Health(Health::Degraded))))
        (tile("Out of sync", Some(State::Sync(SyncStatus::OutOfSync))))
    }
}

fn table(apps: &[Summary], filter: &Filter) -> Markup {
    let pages = apps.len().div_ceil(PAGE);
    let page = filter.page.parse().unwrap_or(1).clamp(1, pages);
    let to = |page: usize| {
        Filter {
            page: page.to_string(),
            ..filter.clone()
        }
        .link()
    };
    html! {
        table.stacked {
            thead { tr { @for name in ["Application", "Health", "Sync", "Policy", "Destination", "Source", "Running", "Last sync"] { th scope="col" { (name) } } } }
            tbody { @for app in apps.iter().skip((page - 1) * PAGE).take(PAGE) { (row(*app)) } }
        }
        footer.pager {
            span.muted role="status" { (count(apps.len(), "application")) @if pages > 1 { ", page " (page) " of " (pages) } }
            @if page > 1 { a.button href=(to(page - 1)) rel="prev" { "Previous" } }
            @if page < pages { a.button href=(to(page + 1)) rel="next" { "Next" } }
        }
    }
}

fn row(app: Summary) -> Markup {
    let object = app.0;
    let source = app.sources().into_iter().next().unwrap_or_default();
    let overview = object.overview();
    let errors = overview
        .conditions
        .iter()
        .filter(|kind| kind.is_error())
        .count();
    html! {
        tr {
            td { a.row-link href=(app_path(&AppKey::of(object))) { (object.name()) } small { (app.project()) } }
            td { (badge(State::Health(app.health()))) }
            td { (badge(State::activity(app))) @if errors > 0 { " " span.chip.bad { (count(errors, "error")) } } }
            td { (app.policy()) }
            td { (app.namespace()) small { (app.place()) } }
            td { (source.path) small { (source.target) } }
            td { code.running { (app.running_revision()) } @if let Some(hold) = overview.hold { " " span.chip.held { (State::Hold(hold)) } } }
            td {
                @match overview.operation.phase {
                    None => span.muted { "Never" },
                    Some(phase) => {
                        @if let Some(time) = overview.operation.finished_at { (ago(time)) }
                        small { @if app.was_dry_run() { "Dry run · " } (phase) }
                    }
                }
            }
        }
    }
}

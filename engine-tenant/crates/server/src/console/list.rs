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
    error_page::ErrorPage,
    extract::Query,
    layout::Page,
    links::{app_path, link},
    state::{State, badge},
    user::CurrentUser,
    widgets::{ago, table_head},
};
use crate::api::{selector::Selector, summary::Summary};

const PAGE_SIZE: usize = 100;
const MAX_SEARCH_WORDS: usize = 20;
const COLUMNS: [&str; 8] = [
    "Application",
    "Health",
    "Sync",
    "Policy",
    "Destination",
    "Source",
    "Running",
    "Last sync",
];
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

/// The page's query. An empty field matches every Application.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Filter {
    /// The words in the search box.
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

    /// Keeps the Applications in the project that match each word. A word with a `=` is a label
    /// selector.
    fn search(&self, apps: &mut Vec<Arc<Application>>) {
        apps.retain(|app| self.project.is_empty() || app.project() == self.project);
        for word in self.q.split_whitespace().take(MAX_SEARCH_WORDS) {
            if word.contains('=')
                && let Ok(selector) = Selector::parse(word)
            {
                apps.retain(|app| selector.matches(app));
            } else {
                let word = word.to_lowercase();
                apps.retain(|app| mentions(app, &word));
            }
        }
    }

    fn matches_status(&self, app: Summary) -> bool {
        (self.health.is_empty() || self.health == app.health().to_string())
            && (self.sync.is_empty() || self.sync == app.sync().to_string())
    }
}

/// Whether a word is part of an Application's name, project or destination.
fn mentions(app: &Application, word: &str) -> bool {
    let summary = Summary(app);
    [
        app.name(),
        summary.project(),
        summary.namespace(),
        summary.cluster(),
    ]
    .iter()
    .any(|text| text.contains(word))
}

pub async fn page(
    Extension(user): Extension<CurrentUser>,
    Query(filter): Query<Filter>,
) -> Result<Html<String>, ErrorPage> {
    let all = user.session.apps("").await?;
    let mut found = all.clone();
    filter.search(&mut found);
    let shown: Vec<_> = found
        .iter()
        .map(|app| Summary(app))
        .filter(|app| filter.matches_status(*app))
        .collect();
    let body = html! {
        header.title { h1 { "Applications" } }
        div #tiles.tiles data-live { (tiles(&found, &filter)) }
        (filter_form(&all, &filter))
        section #results.card data-live {
            @if all.is_empty() {
                p.empty {
                    "You have access to no application. They are declared in Git, and a project’s \
                     roles say who sees them."
                }
            } @else if shown.is_empty() {
                p.empty {
                    "No application matches. " a href="/applications" { "Clear the filters" }
                }
            } @else {
                (table(&shown, &filter))
            }
        }
    };
    Ok(Page::new("Applications", body)
        .live("/applications", None)
        .render(Some(&user)))
}

fn filter_form(apps: &[Arc<Application>], filter: &Filter) -> Markup {
    let projects: BTreeSet<_> = apps
        .iter()
        .map(|app| app.project())
        .filter(|name| !name.is_empty())
        .collect();
    html! {
        form #filters.filters method="get" action="/applications" role="search" {
            input #search type="search" name="q" value=(filter.q) aria-label="Search"
                aria-keyshortcuts="/" autocomplete="off"
                placeholder="Search by name, namespace, cluster or label=value";
            (dropdown("project", "All projects", projects, &filter.project))
            (dropdown("health", "Any health", HEALTHS, &filter.health))
            (dropdown("sync", "Any sync status", SYNCS, &filter.sync))
            noscript { button { "Filter" } }
        }
    }
}

fn dropdown(
    name: &str,
    any_label: &str,
    options: impl IntoIterator<Item = impl ToString>,
    chosen: &str,
) -> Markup {
    html! {
        select name=(name) aria-label=(name) {
            option value="" { (any_label) }
            @for option in options {
                @let option = option.to_string();
                option selected[option == chosen] { (option) }
            }
        }
    }
}

/// The number of Applications in each of the main states, as links that filter by that state.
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
            .filter(|app| filter.matches_status(Summary(app)))
            .count();
        let is_current = filter.health == current.health && filter.sync == current.sync;
        let class = match state {
            Some(state) if number > 0 => state.class(),
            _ => "idle",
        };
        html! {
            a.tile.(class) href=(filter.link()) aria-current=[is_current.then_some("true")] {
                strong { (number) }
                span { (label) }
            }
        }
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
    let pages = apps.len().div_ceil(PAGE_SIZE);
    let page = filter.page.parse().unwrap_or(1).clamp(1, pages);
    let page_link = |page: usize| {
        let filter = Filter {
            page: page.to_string(),
            ..filter.clone()
        };
        filter.link()
    };
    html! {
        table.stacked {
            (table_head(&COLUMNS))
            tbody {
                @for app in apps.iter().skip((page - 1) * PAGE_SIZE).take(PAGE_SIZE) { (row(*app)) }
            }
        }
        footer.pager {
            span.muted role="status" {
                (count(apps.len(), "application"))
                @if pages > 1 { ", page " (page) " of " (pages) }
            }
            @if page > 1 { a.button href=(page_link(page - 1)) rel="prev" { "Previous" } }
            @if page < pages { a.button href=(page_link(page + 1)) rel="next" { "Next" } }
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
            td {
                a.row-link href=(app_path(&AppKey::of(object))) { (object.name()) }
                small { (app.project()) }
            }
            td { (badge(State::Health(app.health()))) }
            td {
                (badge(State::activity(app)))
                @if errors > 0 { " " span.chip.bad { (count(errors, "error")) } }
            }
            td { (app.policy()) }
            td { (app.namespace()) small { (app.short_cluster()) } }
            td { (source.path) small { (source.target) } }
            td {
                code.running { (app.running_revision()) }
                @if let Some(hold) = overview.hold { " " span.chip.held { (State::Hold(hold)) } }
            }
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

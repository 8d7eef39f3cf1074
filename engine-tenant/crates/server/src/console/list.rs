//! The list of Applications. Filtering and paging happen here, so a page's size does not grow with
//! their number.

use std::{collections::BTreeSet, sync::Arc};

use axum::{Extension, response::Html};
use maud::{Markup, html};
use serde::Deserialize;
use tandem_manifest::Object;
use tandem_review::count;
use tenant_model::application::AppKey;

use super::{
    extract::Query,
    gate::Visitor,
    layout::{Failure, Page, ago, app_path, badge, link, tone},
};
use crate::api::{apps::Selector, summary::Summary};

const PAGE: usize = 100;
const HEALTHS: [&str; 6] = [
    "Healthy",
    "Progressing",
    "Suspended",
    "Missing",
    "Degraded",
    "Unknown",
];
const SYNCS: [&str; 3] = ["Synced", "OutOfSync", "Unknown"];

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
    fn search(&self, apps: &mut Vec<Arc<Object>>) {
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
        (self.health.is_empty() || self.health == app.health())
            && (self.sync.is_empty() || self.sync == app.sync())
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
    let choice = |name: &str, any: &str, options: &[&str], chosen: &str| {
        html! {
            select name=(name) aria-label=(name) {
                option value="" { (any) }
                @for option in options { option selected[*option == chosen] { (option) } }
            }
        }
    };
    let body = html! {
        header.title { h1 { "Applications" } }
        div #tiles.tiles data-live { (tiles(&found, &filter)) }
        form #filters.filters method="get" action="/applications" role="search" {
            input #search type="search" name="q" value=(filter.q) aria-label="Search" aria-keyshortcuts="/" autocomplete="off"
                placeholder="Search by name, namespace, cluster or label=value";
            (choice("project", "All projects", &Vec::from_iter(projects), &filter.project))
            (choice("health", "Any health", &HEALTHS, &filter.health))
            (choice("sync", "Any sync status", &SYNCS, &filter.sync))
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

fn tiles(apps: &[Arc<Object>], current: &Filter) -> Markup {
    let tile = |label: &str, health: &str, sync: &str| {
        let filter = Filter {
            health: health.into(),
            sync: sync.into(),
            page: String::new(),
            ..current.clone()
        };
        let number = apps
            .iter()
            .filter(|app| filter.admits(Summary(app)))
            .count();
        let is_current = (health, sync) == (&current.health, &current.sync);
        let class = if number == 0 {
            "idle"
        } else {
            tone(&format!("{health}{sync}")).0
        };
        html! { a.tile.(class) href=(filter.link()) aria-current=[is_current.then_some("true")] { strong { (number) } span { (label) } } }
    };
    html! {
        (tile("All", "", "")) (tile("Healthy", "Healthy", "")) (tile("Progressing", "Progressing", ""))
        (tile("Degraded", "Degraded", "")) (tile("Out of sync", "", "OutOfSync"))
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
    let errors = object
        .list("/status/conditions")
        .iter()
        .filter(|it| it["type"].as_str().is_some_and(|it| it.ends_with("Error")));
    let errors = errors.count();
    html! {
        tr {
            td { a.row-link href=(app_path(&AppKey::of(object))) { (object.name()) } small { (app.project()) } }
            td { (badge(app.health())) }
            td { (badge(app.activity())) @if errors > 0 { " " span.chip.bad { (count(errors, "error")) } } }
            td { (app.policy()) }
            td { (app.namespace()) small { (app.place()) } }
            td { (source.path) small { (source.target) } }
            td { code.running { (app.running_revision()) } @if let Some(hold) = app.hold() { " " span.chip.held { (hold) } } }
            td {
                @match object.text("/status/operationState/phase") {
                    "" => span.muted { "Never" },
                    phase => { (ago(object.text("/status/operationState/finishedAt"))) small { @if app.was_dry_run() { "Dry run · " } (phase) } }
                }
            }
        }
    }
}

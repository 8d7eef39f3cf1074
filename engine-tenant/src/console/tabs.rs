//! An Application's diff, Events, logs and history, and the page of one of its objects.

use std::collections::BTreeSet;

use axum::response::{Html, Response};
use maud::{Markup, html};
use tandem_manifest::{Object, printable, yaml};
use tandem_review::count;

use super::{
    app::View,
    layout::{Failure, ago, badge, clock, link},
    refusal,
    tree::pick,
};
use crate::{
    api::{
        Error,
        compare::Difference,
        logs::Lines,
        routes::{Params, json_lines},
        summary::{Summary, short},
        tree::{Pick, latest, time_of},
    },
    application::status::{Deployment, SyncStatus},
    auth::token::derive,
};

/// Lines of one diff or manifest that a page shows.
const LINES: usize = 2000;
/// Objects whose diffs one page shows.
const DIFFS: usize = 100;

fn fault(view: &View, heading: &str, message: &str) -> Markup {
    refusal::explain(heading, true, message, Summary(&view.app).project())
}

/// Text from a repository, with whatever could reorder or hide it spelt out.
fn code(text: &str, is_diff: bool) -> Markup {
    let more = text.lines().skip(LINES).count();
    html! {
        pre.code tabindex="0" {
            @for line in text.lines().take(LINES) {
                @let starts = |sign| is_diff && line.starts_with(sign);
                span.added[starts('+')].removed[starts('-')].hunk[starts('@')] { (printable(&line.replace('\t', "    "))) "\n" }
            }
            @if more > 0 { span.hunk { "and " (count(more, "more line")) "; the command line shows them all" } }
        }
    }
}

pub async fn diff(view: View, Params(only): Params<Pick>) -> Html<String> {
    let show = |difference: &Difference| match &difference.error {
        Some(error) => fault(&view, "Cannot compare", error),
        None => html! {
            section.card { h2 { (difference.id) span.chip { (difference.verb()) } @if let Some(why) = &difference.kept { span.muted.aside { (why) } } } (code(&difference.unified(), true)) }
        },
    };
    let content = match view.session().differences(&view.app, "", &only).await {
        Err(error) => fault(&view, "Cannot compare", &error.message),
        Ok(mut differences) => {
            differences.retain(|difference| difference.modified || difference.error.is_some());
            html! {
                @for difference in differences.iter().take(DIFFS) { (show(difference)) }
                @if differences.len() > DIFFS { p.empty { "and " (differences.len() - DIFFS) " more; the command line shows them all" } }
                @if differences.is_empty() { section.card { p.empty { "The cluster equals Git. A sync would change nothing." } } }
            }
        }
    };
    view.page("/diff", html! { div #diff data-live { (content) } })
}

fn event_table(events: &[Object], with_objects: bool) -> Markup {
    html! {
        @if events.is_empty() { p.empty { "No events. Kubernetes keeps them for about an hour." } }
        @else {
            table {
                thead { tr { @for name in ["When", "Reason", "Object", "Message"] { @if with_objects || name != "Object" { th scope="col" { (name) } } } } }
                tbody { @for event in events.iter().rev() { tr {
                    td.tight { (ago(time_of(event))) }
                    td.tight { span.chip.warn[event.text("/type") == "Warning"] { (event.text("/reason")) } }
                    @if with_objects { td { (event.text("/involvedObject/name")) small { (event.text("/involvedObject/kind")) } } }
                    td.prose.wide[!with_objects] { (event.text("/message")) }
                } } }
            }
        }
    }
}

pub async fn events(view: View) -> Result<Html<String>, Failure> {
    let others = async { view.session().tree(&view.app).await?.events(&Pick::default()).await };
    let (own, others) = tokio::join!(view.session().own_events(&view.app), others);
    let content = html! {
        div #events data-live {
            @if let Err(error) = &others { (fault(&view, "The objects’ events cannot be read", &error.message)) }
            section.card { (event_table(&latest([own?, others.unwrap_or_default()].concat()), true)) }
        }
    };
    Ok(view.page("/events", content))
}

pub async fn logs(
    view: View,
    Params(only): Params<Pick>,
    Params(lines): Params<Lines>,
) -> Result<Html<String>, Failure> {
    view.session().check(&view.app, "logs", "get")?;
    let tree = view.session().tree(&view.app).await?;
    let pods = tree.pods(&only);
    let declared =
        pods.iter().flat_map(|pod| pod.list("/spec/containers").iter().chain(pod.list("/spec/initContainers")));
    let containers: BTreeSet<_> = declared.filter_map(|container| container["name"].as_str()).collect();
    // The script follows the log anew when this changes: a Pod has come or gone, or a container has restarted.
    let run = |pod: &&Object| format!("{} {}", pod.name(), pod.0["status"]["containerStatuses"]);
    let runs = derive("runs", &pods.iter().map(run).collect::<String>());
    let previous = lines.previous.to_string();
    let chosen = [
        ("podName", &*lines.pod_name),
        ("container", &lines.container),
        ("filter", &lines.filter),
        ("previous", &previous),
    ];
    let owner = [("kind", &*only.kind), ("namespace", &only.namespace), ("resourceName", &only.resource_name)];
    let content = html! {
        form #log-options.filters method="get" {
            @for (name, value) in owner { @if !value.is_empty() { input type="hidden" name=(name) value=(value); } }
            @if !only.resource_name.is_empty() {
                a.button href=(view.path("/logs")) title="Show the whole application’s logs" { (only.kind) " " (only.resource_name) " ✕" }
            }
            input #search type="search" name="filter" value=(lines.filter) placeholder="Only lines that hold…" aria-label="Filter" aria-keyshortcuts="/";
            select #pod data-live name="podName" aria-label="Pod" {
                option value="" { "All Pods" }
                @for pod in &pods { option selected[pod.name() == lines.pod_name] { (pod.name()) } }
            }
            select name="container" aria-label="Container" {
                option value="" { "Default container" }
                @for name in containers { option selected[name == lines.container] { (name) } }
            }
            label.check { input type="checkbox" name="previous" value="true" checked[lines.previous]; "Previous run" }
            button { "Show" }
        }
        pre #log.terminal role="log" aria-live="off" aria-label="Log" tabindex="0"
            data-stream=(link(&view.path("/logs/stream"), &[&chosen[..], &owner].concat())) data-runs=[(!pods.is_empty()).then_some(runs)] {}
        noscript { p.empty { "Logs need JavaScript." } }
    };
    Ok(view.page("/logs", content))
}

pub async fn log_stream(
    view: View,
    Params(only): Params<Pick>,
    Params(lines): Params<Lines>,
) -> Result<Response, Error> {
    let lines = Lines { follow: !lines.previous, tail_lines: 500, ..lines };
    Ok(json_lines(view.session().logs(&view.app, &only, &lines).await?))
}

pub async fn history(view: View) -> Html<String> {
    let entries = &view.status.history;
    let content = html! {
        section #history.card data-live {
            @if entries.is_empty() { p.empty { "The application has never been synced in full." } }
            @else {
                table {
                    thead { tr { @for name in ["ID", "Revision", "Deployed", "By", ""] { th scope="col" { (name) } } } }
                    tbody { @for (index, entry) in entries.iter().rev().enumerate() { tr {
                        td.tight { (entry.id) }
                        td { @for revision in entry.at.list() { code title=(revision) { (short(revision)) } " " } }
                        td { (ago(&entry.deployed_at.0.to_string())) small { (clock(entry.deployed_at.0)) } }
                        td { (entry.initiated_by.name()) }
                        td.end { @if index == 0 { span.chip.good { "latest" } } @else if view.may_sync() { (rollback(&view, entry)) } }
                    } } }
                }
            }
        }
    };
    view.page("/history", content)
}

fn rollback(view: &View, entry: &Deployment) -> Markup {
    let (id, revisions) =
        (format!("rollback-{}", entry.id), Vec::from_iter(entry.at.list().iter().map(|it| short(it))).join(", "));
    let fields = html! {
        p.muted {
            "Applies that revision again, and runs no hooks."
            @if Summary(&view.app).policy() != "Manual" { " Automated sync then waits for the next commit." }
        }
        input type="hidden" name="id" value=(entry.id);
        label.check { input type="checkbox" name="prune" value="true"; "Prune: delete objects that it does not declare" }
    };
    html! {
        button id=(format!("open-{id}")) popovertarget=(id) disabled[Summary(&view.app).is_busy()] { "Roll back" }
        (view.dialog(&id, &format!("Roll {} back to {revisions}", view.key.name), "/rollback", "Roll back", fields))
    }
}

pub async fn resource(view: View, Params(only): Params<Pick>) -> Result<Html<String>, Failure> {
    let tree = view.session().tree(&view.app).await?;
    let (node, events) = (tree.one(&only)?, tree.events(&only).await);
    let id = node.object.id();
    let actions = view.session().actions(&view.app, &node.object).into_iter().filter(|(_, can_run)| *can_run);
    let is_different = view.status.resources.iter().any(|it| it.id == id && it.status == SyncStatus::OutOfSync);
    let content = html! {
        div #resource data-live {
            header.title {
                h2 { (id) }
                @if let Some(health) = &node.health { (badge(&health.status.to_string())) span.muted { (health.message) } }
                div.buttons {
                    @if is_different { a.button href=(pick(&view.path("/diff"), &id)) { "Diff" } }
                    @if !tree.pods(&only).is_empty() { a.button href=(pick(&view.path("/logs"), &id)) { "Logs" } }
                    @for (action, _) in actions {
                        @let label = match action { "resume" => "Promote", "promote-full" => "Promote fully", "abort" => "Abort", _ => "Retry" };
                        (view.form(&pick("/action", &id), html! { button.danger[action == "abort"] name="action" value=(action) { (label) } }))
                    }
                }
            }
            @match &events {
                Ok(events) if events.is_empty() => {}
                Ok(events) => section.card { (event_table(events, false)) },
                Err(error) => (fault(&view, "Its events cannot be read", &error.message)),
            }
            section.card { h2 { "Live manifest" } (code(&yaml::to_string(&node.object.0), false)) }
        }
    };
    Ok(view.page("", content))
}

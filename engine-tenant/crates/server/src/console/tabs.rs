//! An Application's Events and logs, and the page of one of its objects.

use std::collections::BTreeSet;

use axum::{
    http::StatusCode,
    response::{Html, Response},
};
use maud::{Markup, html};
use tandem_manifest::{Object, printable, yaml};
use tandem_review::count;
use tandem_sync::health::Status as Health;
use tenant_model::{
    application::status::{Detail, SyncStatus},
    rbac::{Action, Resource},
};

use super::{
    app::View,
    extract::Query,
    layout::{Failure, ago, link},
    refusal::{self, Heading},
    state::{State, badge},
    tree::pick,
};
use crate::{
    api::{
        Error,
        actions::{self, RolloutAction},
        logs::{Lines, limit_pods},
        routes::{Params, json_lines},
        summary::Summary,
        tree::{Node, Pick, Tree, latest, time_of},
    },
    auth::token::derive,
};

/// Lines of one diff or manifest that a page shows.
const LINES: usize = 2000;

pub fn fault(view: &View, heading: &str, message: &str, details: &[Detail]) -> Markup {
    refusal::explain(
        Heading::Error(heading),
        message,
        details,
        Summary(&view.app).project(),
    )
}

/// Text from a repository, with whatever could reorder or hide it spelt out.
pub fn code(text: &str, is_diff: bool) -> Markup {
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

fn event_table(events: &[Object], with_objects: bool) -> Markup {
    html! {
        @if events.is_empty() { p.empty { "No events. Kubernetes keeps them for about an hour." } }
        @else {
            table.stacked {
                thead { tr { @for name in ["When", "Reason", "Object", "Message"] { @if with_objects || name != "Object" { th scope="col" { (name) } } } } }
                tbody { @for event in events.iter().rev() { tr {
                    td.tight { @if let Ok(time) = time_of(event).parse() { (ago(time)) } }
                    td.tight { span.chip.warn[event.text("/type") == "Warning"] { (event.text("/reason")) } }
                    @if with_objects { td { (event.text("/involvedObject/name")) small { (event.text("/involvedObject/kind")) } } }
                    td.prose.wide[!with_objects] { (event.text("/message")) }
                } } }
            }
        }
    }
}

pub async fn events(view: View) -> Result<Html<String>, Failure> {
    let others = async {
        view.session()
            .tree(&view.app)
            .await?
            .events(&Pick::default())
            .await
    };
    let (own, others) = tokio::join!(view.session().own_events(&view.app), others);
    let content = html! {
        div #events data-live {
            @if let Err(error) = &others { (fault(&view, "The objects’ events cannot be read", &error.message, &error.details)) }
            section.card { (event_table(&latest([own?, others.unwrap_or_default()].concat()), true)) }
        }
    };
    Ok(view.page("/events", content))
}

pub async fn logs(
    view: View,
    Query(only): Query<Pick>,
    Query(lines): Query<Lines>,
) -> Result<Html<String>, Failure> {
    view.session()
        .check(&view.app, Resource::Logs, Action::Get)?;
    let tree = view.session().tree(&view.app).await?;
    let pods = tree.pods(&only);
    let declared = pods.iter().flat_map(|pod| {
        pod.list("/spec/containers")
            .iter()
            .chain(pod.list("/spec/initContainers"))
    });
    let containers: BTreeSet<_> = declared
        .filter_map(|container| container["name"].as_str())
        .collect();
    // The script follows the log anew when this changes: a Pod has come or gone, or a container has
    // restarted.
    let run = |pod: &&Object| format!("{} {}", pod.name(), pod.0["status"]["containerStatuses"]);
    let runs = derive("runs", &pods.iter().map(run).collect::<String>());
    let previous = lines.previous.to_string();
    let chosen = [
        ("podName", &*lines.pod_name),
        ("container", &lines.container),
        ("filter", &lines.filter),
        ("previous", &previous),
    ];
    let owner = [
        ("kind", &*only.kind),
        ("namespace", &only.namespace),
        ("resourceName", &only.resource_name),
    ];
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
        p #log-limit.muted data-live { @if lines.pod_name.is_empty() { (limit_pods(&mut pods.clone()).unwrap_or_default()) } }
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
    let lines = Lines {
        follow: !lines.previous,
        tail_lines: 500,
        ..lines
    };
    Ok(json_lines(
        view.session().logs(&view.app, &only, &lines).await?,
    ))
}

/// The buttons that steer a Rollout. Each asks first, and acts only on the stage that the page
/// shows.
fn rollout_actions(view: &View, rollout: &Object) -> Markup {
    let id = rollout.id();
    let message = rollout.text("/status/message");
    let actions = view
        .session()
        .actions(&view.app, rollout)
        .into_iter()
        .filter(|(_, can_run)| *can_run);
    html! {
        @for (action, _) in actions {
            @let (label, effect) = match action {
                RolloutAction::Resume => ("Promote", "Ends its pause, and goes on to the next step."),
                RolloutAction::PromoteFull => ("Promote fully", "Skips every remaining step, pause and analysis, and gives the new version all \
                 traffic."),
                RolloutAction::Abort => ("Abort", "Stops the update, and returns all traffic to the stable version."),
                RolloutAction::Retry => ("Retry", "Starts the aborted update again from its first step."),
            };
            @let fields = html! {
                p.muted { (effect) }
                @if !message.is_empty() { p { "Now: " (message) } }
                input type="hidden" name="action" value=(action.name());
                input type="hidden" name="shown" value=(actions::stage(rollout));
            };
            @let dialog = format!("{}-dialog", action.name());
            button.danger[action == RolloutAction::Abort] id=(action.name()) popovertarget=(dialog) { (label) }
            (view.dialog(&dialog, &format!("{label} {}?", id.name), &pick("/action", &id), label, fields))
        }
    }
}

pub async fn resource(view: View, Query(only): Query<Pick>) -> Result<Html<String>, Failure> {
    let tree = view.session().tree(&view.app).await?;
    let content = match tree.one(&only) {
        Ok(node) => live_object(&view, &tree, node, &only).await,
        // A Pod's page stays open while the Pod goes, and one of the same name may come back.
        Err(error) if error.status == StatusCode::NOT_FOUND => match tree.faults.first() {
            Some(why) => fault(&view, "It cannot be read", why, &[]),
            None => html! {
                header.title { h2 { (only.kind) " " (only.resource_name) } (badge(State::Health(Health::Missing))) }
                section.card { p.empty {
                    "The application has no such object now. It may have been deleted or \
                     replaced. "
                    a href=(view.path("")) { "See its objects" }
                } }
            },
        },
        Err(error) => return Err(error.into()),
    };
    Ok(view.page("", html! { div #resource data-live { (content) } }))
}

async fn live_object(view: &View, tree: &Tree, node: &Node, only: &Pick) -> Markup {
    let id = node.object.id();
    let events = tree.events(only).await;
    let manifest = view.session().live_manifest(&view.app, &node.object).await;
    let is_different = view
        .app
        .status()
        .resources
        .iter()
        .any(|it| it.id == id && it.status == SyncStatus::OutOfSync);
    html! {
        header.title {
            h2 { (id) }
            @if let Some(health) = &node.health { (badge(State::Health(health.status))) span.muted { (health.message) } }
            div.buttons {
                @if is_different { a.button href=(pick(&view.path("/diff"), &id)) { "Diff" } }
                @if !tree.pods(only).is_empty() { a.button href=(pick(&view.path("/logs"), &id)) { "Logs" } }
                (rollout_actions(view, &node.object))
            }
        }
        @match &events {
            Ok(events) if events.is_empty() => {}
            Ok(events) => section.card { (event_table(events, false)) },
            Err(error) => (fault(view, "Its events cannot be read", &error.message, &error.details)),
        }
        section.card { h2 { "Live manifest" } (code(&yaml::to_string(&manifest.0), false)) }
    }
}

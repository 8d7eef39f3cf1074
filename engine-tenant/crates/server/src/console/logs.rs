//! An Application's Logs page, and the stream that the page's script reads.

use std::collections::BTreeSet;

use axum::response::{Html, Response};
use maud::{Markup, html};
use tandem_manifest::Object;
use tenant_model::rbac::{RbacAction, RbacResource};

use super::{error_page::ErrorPage, extract::Query, links::link, view::View};
use crate::{
    api::{
        Error,
        extract::Params,
        filter::ObjectFilter,
        handlers::json_lines,
        logs::{LogOptions, pod_limit_notice},
    },
    auth::token::derive,
};

/// How many of each Pod's earlier lines a stream starts with.
const TAIL_LINES: u64 = 500;

pub async fn page(
    view: View,
    Query(owner): Query<ObjectFilter>,
    Query(options): Query<LogOptions>,
) -> Result<Html<String>, ErrorPage> {
    view.session()
        .check(&view.app, RbacResource::Logs, RbacAction::Get)?;
    let tree = view.session().tree(&view.app).await?;
    let pods = tree.pods(&owner);
    let content = html! {
        (options_form(&view, &owner, &options, &pods))
        p #log-limit.muted data-live {
            @if options.pod_name.is_empty() { (pod_limit_notice(pods.len()).unwrap_or_default()) }
        }
        pre #log.terminal role="log" aria-live="off" aria-label="Log" tabindex="0"
            data-stream=(stream_link(&view, &owner, &options)) data-runs=[runs_digest(&pods)] {}
        noscript { p.empty { "Logs need JavaScript." } }
    };
    Ok(view.page("/logs", content))
}

/// The parameters that select the object whose Pods are shown.
fn owner_parameters(owner: &ObjectFilter) -> [(&'static str, &str); 3] {
    [
        ("kind", &owner.kind),
        ("namespace", &owner.namespace),
        ("resourceName", &owner.resource_name),
    ]
}

fn stream_link(view: &View, owner: &ObjectFilter, options: &LogOptions) -> String {
    let previous = options.previous.to_string();
    let mut parameters = vec![
        ("podName", options.pod_name.as_str()),
        ("container", &options.container),
        ("filter", &options.filter),
        ("previous", &previous),
    ];
    parameters.extend(owner_parameters(owner));
    link(&view.path("/logs/stream"), &parameters)
}

/// Changes when a Pod is added or deleted, or a container restarts. The script then opens the
/// stream again. `None` if there are no Pods.
fn runs_digest(pods: &[&Object]) -> Option<String> {
    if pods.is_empty() {
        return None;
    }
    let runs: String = pods
        .iter()
        .map(|pod| format!("{} {}", pod.name(), pod.0["status"]["containerStatuses"]))
        .collect();
    Some(derive("runs", &runs))
}

fn container_names<'a>(pods: &[&'a Object]) -> BTreeSet<&'a str> {
    pods.iter()
        .flat_map(|pod| {
            [
                pod.list("/spec/containers"),
                pod.list("/spec/initContainers"),
            ]
        })
        .flatten()
        .filter_map(|container| container["name"].as_str())
        .collect()
}

fn options_form(
    view: &View,
    owner: &ObjectFilter,
    options: &LogOptions,
    pods: &[&Object],
) -> Markup {
    html! {
        form #log-options.filters method="get" {
            @for (name, value) in owner_parameters(owner) {
                @if !value.is_empty() { input type="hidden" name=(name) value=(value); }
            }
            @if !owner.resource_name.is_empty() {
                a.button href=(view.path("/logs")) title="Show the whole application’s logs" {
                    (owner.kind) " " (owner.resource_name) " ✕"
                }
            }
            input #search type="search" name="filter" value=(options.filter)
                placeholder="Only lines that contain…" aria-label="Filter" aria-keyshortcuts="/";
            select #pod data-live name="podName" aria-label="Pod" {
                option value="" { "All Pods" }
                @for pod in pods {
                    option selected[pod.name() == options.pod_name] { (pod.name()) }
                }
            }
            select name="container" aria-label="Container" {
                option value="" { "Default container" }
                @for name in container_names(pods) {
                    option selected[name == options.container] { (name) }
                }
            }
            label.check {
                input type="checkbox" name="previous" value="true" checked[options.previous];
                "Previous run"
            }
            button { "Show" }
        }
    }
}

pub async fn stream(
    view: View,
    Params(owner): Params<ObjectFilter>,
    Params(options): Params<LogOptions>,
) -> Result<Response, Error> {
    let options = LogOptions {
        follow: !options.previous,
        tail_lines: TAIL_LINES,
        ..options
    };
    let entries = view.session().logs(&view.app, &owner, &options).await?;
    Ok(json_lines(entries))
}

//! ApplicationSets, and how far a rollout has come through their steps.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Extension,
    extract::Path,
    response::{Html, Redirect},
};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use maud::{Markup, html};
use serde::Deserialize;
use tandem_review::count;
use tandem_sync::health::Status as Health;
use tenant_model::{
    application::{AppKey, Application, overview::HoldKind, status::SyncStatus},
    applicationset::{
        ApplicationSet,
        spec::Step,
        status::{Blocker, ConditionKind, Deletion, RolloutStage, Status},
    },
};

use super::{
    error_page::ErrorPage,
    extract::Form,
    layout::Page,
    links::{app_path, path},
    problems::{self, Heading},
    state::{State, badge, icon},
    user::CurrentUser,
    widgets::{long_name, table_head},
};
use crate::api::{sets::owns, summary::Summary};

/// The most Applications that a step shows. Those that are not done come first.
const MAX_SHOWN: usize = 100;
/// The states of a set's Application, from the one that most needs attention.
const STATES: [State; 10] = [
    State::Health(Health::Degraded),
    State::Hold(HoldKind::Rollback),
    State::Hold(HoldKind::Pin),
    State::Health(Health::Progressing),
    State::Pending,
    State::Health(Health::Unknown),
    State::Health(Health::Missing),
    State::Health(Health::Suspended),
    State::Waiting,
    State::Health(Health::Healthy),
];
/// The conditions that need a person's attention: each one's type, its heading, and the set's
/// state.
const ALARMS: [(ConditionKind, Heading, State); 4] = [
    (
        ConditionKind::ErrorOccurred,
        Heading::Error("The set has an error"),
        State::Error,
    ),
    (
        ConditionKind::DeletionHeld,
        Heading::Warning("A deletion waits for approval"),
        State::Held,
    ),
    (
        ConditionKind::RolloutStalled,
        Heading::Warning("The rollout has stalled"),
        State::Stalled,
    ),
    (
        ConditionKind::InvalidRolloutConfig,
        Heading::Warning("The rollout leaves applications out"),
        State::Warning,
    ),
];

/// One of a set's Applications.
struct Member<'a> {
    app: Summary<'a>,
    /// Its step, from 1, if it is in one.
    step: Option<usize>,
    /// How far the rollout has brought it, or with no rollout its health.
    state: State,
    message: &'a str,
}

/// Those among `apps` that a set owns. Those that most need attention come first.
fn members<'a>(set: &'a ApplicationSet, apps: &'a [Arc<Application>]) -> Vec<Member<'a>> {
    let status = set.status();
    let entries: BTreeMap<_, _> = status
        .application_status
        .iter()
        .map(|entry| (entry.application.as_str(), entry))
        .collect();
    let owned = apps.iter().filter(|app| owns(set, app));
    let member = |object: &'a Arc<Application>| {
        let app = Summary(object);
        let entry = entries.get(object.name()).copied();
        let state = match entry.map(|entry| entry.status) {
            None => State::Health(app.health()),
            Some(_) if app.health() == Health::Degraded => State::Health(Health::Degraded),
            Some(RolloutStage::Waiting) => {
                object.overview().hold.map_or(State::Waiting, State::Hold)
            }
            Some(RolloutStage::Pending) => State::Pending,
            Some(RolloutStage::Progressing) => State::Health(Health::Progressing),
            Some(RolloutStage::Healthy) => State::Health(Health::Healthy),
        };
        let step = entry
            .and_then(|entry| entry.step.0)
            .filter(|step| (1..=set.outline().steps.len()).contains(step));
        Member {
            app,
            step,
            state,
            message: entry.map_or("", |entry| &entry.message),
        }
    };
    let mut members: Vec<_> = owned.map(member).collect();
    members.sort_by_key(|member| STATES.iter().position(|state| *state == member.state));
    members
}

fn meter(members: &[&Member]) -> Markup {
    let is_done = |member: &Member| {
        member.state == State::Health(Health::Healthy)
            && (member.step.is_some() || member.app.sync() == SyncStatus::Synced)
    };
    let done = members.iter().filter(|member| is_done(member)).count();
    let healthy = members
        .iter()
        .filter(|member| member.app.health() == Health::Healthy)
        .count();
    html! {
        span.meter {
            progress value=(done) max=(members.len().max(1))
                aria-label="Applications that are up to date" {}
            small { (done) " of " (members.len()) " up to date, " (healthy) " healthy" }
        }
    }
}

/// The state of a set as a whole.
fn set_state(status: &Status, members: &[Member]) -> State {
    for (kind, _, state) in ALARMS {
        if status.true_condition(&kind).is_some() {
            return state;
        }
    }
    if status
        .rollout
        .as_ref()
        .is_some_and(|rollout| rollout.paused)
    {
        return State::Paused;
    }
    members
        .first()
        .map_or(State::Health(Health::Healthy), |member| member.state)
}

/// How far the rollout has come; empty if the set has none.
fn position(status: &Status) -> String {
    let Some(rollout) = &status.rollout else {
        return String::new();
    };
    match rollout.step {
        Some(step) => format!("at step {step} of {}", rollout.steps),
        None => "every step has passed".into(),
    }
}

pub async fn list(Extension(user): Extension<CurrentUser>) -> Result<Html<String>, ErrorPage> {
    let sets = user.session.sets().await?;
    let apps = user.session.apps("").await?;
    let body = html! {
        header.title { h1 { "Application sets" } }
        section #sets.card data-live {
            @if sets.is_empty() {
                p.empty { "You have access to no application set." }
            } @else {
                table.stacked {
                    (table_head(&["Set", "State", "Applications", "Rollout"]))
                    tbody { @for set in &sets { (row(set, &apps)) } }
                }
            }
        }
    };
    Ok(Page::new("Application sets", body)
        .live("/applicationsets", None)
        .render(Some(&user)))
}

fn row(set: &ApplicationSet, apps: &[Arc<Application>]) -> Markup {
    let status = set.status();
    let members = members(set, apps);
    html! {
        tr {
            td {
                a.row-link href=(path(&["applicationsets", set.name()])) { (set.name()) }
                small { (set.project()) }
            }
            td { (badge(set_state(status, &members))) }
            td { (meter(&members.iter().collect::<Vec<_>>())) }
            td {
                @match set.outline().steps.len() {
                    0 => "All at once",
                    steps => (count(steps, "step")),
                }
                small { (position(status)) }
            }
        }
    }
}

pub async fn page(
    Extension(user): Extension<CurrentUser>,
    Path(name): Path<String>,
) -> Result<Html<String>, ErrorPage> {
    let set = user.session.set(&name).await?;
    let apps = user.session.apps("").await?;
    let status = set.status();
    let members = members(&set, &apps);
    let project = set.project();
    let to_approve = deletion_to_approve(&user, &set).await;
    let body = html! {
        div #set data-live {
            nav.crumbs aria-label="Breadcrumbs" { a href="/applicationsets" { "Application sets" } }
            header.title {
                h1 { (name) }
                (badge(set_state(status, &members)))
                span.muted { (position(status)) }
            }
            @for (kind, heading, _) in ALARMS {
                @if let Some(condition) = status.true_condition(&kind) {
                    (problems::explain(heading, &condition.message, &condition.details, project))
                }
            }
            @if let Some(held) = to_approve { (approval_form(&user, &name, held, &apps)) }
            @for notice in &status.notices {
                (problems::explain(Heading::Warning("Warning"), notice, &[], project))
            }
            (step_list(&set, &members))
        }
    };
    Ok(Page::new(&name, body)
        .live("/applicationsets", None)
        .render(Some(&user)))
}

/// The deletion that a set holds, if it is not approved yet and the user may approve it.
async fn deletion_to_approve<'a>(
    user: &CurrentUser,
    set: &'a ApplicationSet,
) -> Option<&'a Deletion> {
    let held = set.status().deletion.as_ref()?;
    if held.approved || user.session.check_set_approval(set, held).await.is_err() {
        return None;
    }
    Some(held)
}

/// The Applications whose deletion is held, and the form that approves it.
fn approval_form(
    user: &CurrentUser,
    name: &str,
    held: &Deletion,
    apps: &[Arc<Application>],
) -> Markup {
    let to_delete = apps
        .iter()
        .filter(|app| held.applications.iter().any(|name| name == app.name()));
    html! {
        section #approval.card {
            h2 { "Delete " (count(held.applications.len(), "application")) "?" }
            form.padded method="post" action=(path(&["applicationsets", name, "approve"])) {
                (user.csrf_field())
                input type="hidden" name="id" value=(held.id);
                p.muted {
                    "Their objects are deleted with them. Data is retained, unless it allows \
                     deletion."
                }
                ul.held-list {
                    @for app in to_delete {
                        li {
                            a href=(app_path(&AppKey::of(app))) { (app.name()) } " "
                            span.muted { (count(app.overview().object_count, "object")) }
                        }
                    }
                }
                button.danger { "Delete" }
            }
        }
    }
}

#[derive(Deserialize)]
pub struct Approval {
    id: String,
}

pub async fn approve(
    Extension(user): Extension<CurrentUser>,
    Path(name): Path<String>,
    Form(approval): Form<Approval>,
) -> Result<Redirect, ErrorPage> {
    user.session.approve_set(&name, &approval.id).await?;
    Ok(Redirect::to(&path(&["applicationsets", &name])))
}

/// A step's rule in words.
fn describe(step: &Step) -> String {
    let mut parts = Vec::new();
    for rule in &step.match_expressions {
        let negation = if rule.operator == "NotIn" { "not " } else { "" };
        let values = rule.values.as_deref().unwrap_or_default().join(" or ");
        parts.push(format!("{} is {negation}{values}", rule.key));
    }
    match &step.max_update {
        Some(IntOrString::Int(limit)) => parts.push(format!("{limit} at a time")),
        Some(IntOrString::String(limit)) => parts.push(format!("{limit} at a time")),
        None => {}
    }
    parts.join(", ")
}

/// A card for each step of the rollout, and one for the Applications that are in no step.
fn step_list(set: &ApplicationSet, members: &[Member]) -> Markup {
    let steps = &set.outline().steps;
    let members_of = |step: Option<usize>| -> Vec<_> {
        members
            .iter()
            .filter(|member| member.step == step)
            .collect()
    };
    let blockers_of = |step: usize| match &set.status().rollout {
        Some(rollout) if rollout.step == Some(step) => rollout.blocked_by.as_slice(),
        _ => &[],
    };
    let in_no_step = members_of(None);
    html! {
        ol.stages {
            @for (index, step) in steps.iter().enumerate() {
                @let number = index + 1;
                @let title = format!("Step {number}");
                (step_card(&title, &describe(step), &members_of(Some(number)), blockers_of(number)))
            }
            @if steps.is_empty() {
                (step_card("Applications", "All are updated at once", &in_no_step, &[]))
            } @else if !in_no_step.is_empty() {
                (step_card("In no step", "The rollout never syncs these", &in_no_step, &[]))
            }
        }
    }
}

fn step_card(title: &str, rule: &str, members: &[&Member], blockers: &[Blocker]) -> Markup {
    let state = members
        .first()
        .map_or(State::Waiting, |member| member.state);
    html! {
        li.card.current[!blockers.is_empty()] {
            h2 { (icon(state)) (title) span.muted.aside { (rule) } }
            div.padded {
                (meter(members))
                ul.members {
                    @for member in members.iter().take(MAX_SHOWN) { li { (member_link(member)) } }
                    @if members.len() > MAX_SHOWN {
                        li.muted { "and " (members.len() - MAX_SHOWN) " more" }
                    }
                }
                @if !blockers.is_empty() {
                    div.blockers {
                        h3 { "Waiting for" }
                        @for blocker in blockers { p { (blocker) } }
                    }
                }
            }
        }
    }
}

fn member_link(member: &Member) -> Markup {
    let app = member.app.0;
    let target = app_path(&AppKey::of(app));
    let running = member.app.running_revision();
    html! {
        a.node.row-link.(member.state.class()) href=(target) title=(member.message) {
            span.label {
                (long_name(app.name()))
                small {
                    (member.state) " · "
                    @if running.is_empty() {
                        "never synced"
                    } @else {
                        "runs " code.running { (running) }
                    }
                }
            }
            (icon(member.state))
        }
    }
}

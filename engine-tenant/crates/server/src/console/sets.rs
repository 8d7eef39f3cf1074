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
        status::{Blocker, ConditionKind, Deletion, Stage, Status},
    },
};

use super::{
    extract::Form,
    gate::Visitor,
    layout::{Failure, Page, app_path, long_name, path},
    refusal::{self, Heading},
    state::{State, badge, sign},
};
use crate::api::{sets::owns, summary::Summary};

/// Applications drawn in each step. Those that are not done come first.
const DRAWN: usize = 100;
/// From the state that most needs attention.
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
/// The conditions that call for a person: each one's type, its heading, and the set's state.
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
    /// Its step, from 1; 0 if it is in none.
    step: usize,
    /// How far the rollout has brought it, or with no rollout its health.
    state: State,
    message: &'a str,
}

/// Those among `apps` that a set owns, with the most troubled first.
fn members<'a>(
    set: &ApplicationSet,
    status: &'a Status,
    apps: &'a [Arc<Application>],
) -> Vec<Member<'a>> {
    let entries: BTreeMap<_, _> = status
        .application_status
        .iter()
        .map(|it| (&*it.application, it))
        .collect();
    let owned = apps.iter().filter(|app| owns(set, app));
    let member = |object: &'a Arc<Application>| {
        let app = Summary(object);
        let entry = entries.get(object.name()).copied();
        let state = match entry.map(|entry| entry.status) {
            None => State::Health(app.health()),
            Some(_) if app.health() == Health::Degraded => State::Health(Health::Degraded),
            Some(Stage::Waiting) => object.overview().hold.map_or(State::Waiting, State::Hold),
            Some(Stage::Pending) => State::Pending,
            Some(Stage::Progressing) => State::Health(Health::Progressing),
            Some(Stage::Healthy) => State::Health(Health::Healthy),
        };
        let step = entry
            .and_then(|it| it.step.0)
            .filter(|step| *step <= set.outline().steps.len());
        Member {
            app,
            step: step.unwrap_or(0),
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
            && (member.step > 0 || member.app.sync() == SyncStatus::Synced)
    };
    let done = members.iter().filter(|member| is_done(member)).count();
    let healthy = members
        .iter()
        .filter(|member| member.app.health() == Health::Healthy)
        .count();
    html! {
        span.meter {
            progress value=(done) max=(members.len().max(1)) aria-label="Applications that are up to date" {}
            small { (done) " of " (members.len()) " up to date, " (healthy) " healthy" }
        }
    }
}

fn state(status: &Status, members: &[Member]) -> State {
    let alarm = ALARMS
        .into_iter()
        .find(|(kind, ..)| status.holds(kind).is_some())
        .map(|(.., state)| state);
    let pause = status
        .rollout
        .as_ref()
        .filter(|rollout| rollout.paused)
        .map(|_| State::Paused);
    alarm.or(pause).unwrap_or(
        members
            .first()
            .map_or(State::Health(Health::Healthy), |member| member.state),
    )
}

/// How far the rollout has come; nothing if the set has none.
fn position(status: &Status) -> String {
    let words = status.rollout.as_ref().map(|rollout| match rollout.step {
        Some(step) => format!("at step {step} of {}", rollout.steps),
        None => "every step has passed".into(),
    });
    words.unwrap_or_default()
}

pub async fn list(Extension(visitor): Extension<Visitor>) -> Result<Html<String>, Failure> {
    let sets = visitor.session.sets().await?;
    let apps = visitor.session.apps("").await?;
    let body = html! {
        header.title { h1 { "Application sets" } }
        section #sets.card data-live {
            @if sets.is_empty() { p.empty { "No application set is yours to see." } }
            @else {
                table.stacked {
                    thead { tr { @for name in ["Set", "State", "Applications", "Rollout"] { th scope="col" { (name) } } } }
                    tbody { @for set in &sets {
                        @let status = set.status();
                        @let members = members(set, status, &apps);
                        tr {
                            td { a.row-link href=(path(&["applicationsets", set.name()])) { (set.name()) } small { (set.project()) } }
                            td { (badge(state(status, &members))) }
                            td { (meter(&Vec::from_iter(&members))) }
                            td { @match set.outline().steps.len() { 0 => "All at once", steps => (count(steps, "step")) } small { (position(status)) } }
                        }
                    } }
                }
            }
        }
    };
    Ok(Page::new("Application sets", body)
        .live("/applicationsets", None)
        .render(Some(&visitor)))
}

pub async fn page(
    Extension(visitor): Extension<Visitor>,
    Path(name): Path<String>,
) -> Result<Html<String>, Failure> {
    let set = visitor.session.set(&name).await?;
    let apps = visitor.session.apps("").await?;
    let status = set.status();
    let members = members(&set, status, &apps);
    let steps = &set.outline().steps;
    let project = set.project();
    let of_step = |step| Vec::from_iter(members.iter().filter(|member| member.step == step));
    let blockers = |step| {
        status
            .rollout
            .as_ref()
            .filter(|it| it.step == Some(step))
            .map_or(&[][..], |it| &it.blocked_by)
    };
    let mut held = status
        .deletion
        .as_ref()
        .filter(|deletion| !deletion.approved);
    if let Some(deletion) = held
        && visitor
            .session
            .check_set_approval(&set, deletion)
            .await
            .is_err()
    {
        held = None;
    }
    let body = html! {
        div #set data-live {
            nav.crumbs aria-label="Breadcrumbs" { a href="/applicationsets" { "Application sets" } }
            header.title { h1 { (name) } (badge(state(status, &members))) span.muted { (position(status)) } }
            @for (kind, heading, _) in ALARMS {
                @if let Some(it) = status.holds(&kind) { (refusal::explain(heading, &it.message, &it.details, project)) }
            }
            @if let Some(held) = held { (approval(&visitor, &name, held, &apps)) }
            @for notice in &status.notices { (refusal::explain(Heading::Warning("Warning"), notice, &[], project)) }
            ol.stages {
                @for (index, step) in steps.iter().enumerate() { (stage(&format!("Step {}", index + 1), &describe(step), &of_step(index + 1), blockers(index + 1))) }
                @if steps.is_empty() { (stage("Applications", "All are updated at once", &of_step(0), &[])) }
                @else if !of_step(0).is_empty() { (stage("In no step", "The rollout never syncs these", &of_step(0), &[])) }
            }
        }
    };
    Ok(Page::new(&name, body)
        .live("/applicationsets", None)
        .render(Some(&visitor)))
}

/// The Applications whose deletion is held, with their objects, and the form that lets them go.
fn approval(visitor: &Visitor, name: &str, held: &Deletion, apps: &[Arc<Application>]) -> Markup {
    let doomed = apps
        .iter()
        .filter(|app| held.applications.iter().any(|name| name == app.name()));
    html! {
        section #approval.card {
            h2 { "Delete " (count(held.applications.len(), "application")) "?" }
            form.padded method="post" action=(path(&["applicationsets", name, "approve"])) {
                (visitor.proof())
                input type="hidden" name="id" value=(held.id);
                p.muted { "Their objects go with them. Data is retained, unless it allows deletion." }
                ul.held-list { @for app in doomed {
                    li { a href=(app_path(&AppKey::of(app))) { (app.name()) } " " span.muted { (count(app.overview().object_count, "object")) } }
                } }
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
    Extension(visitor): Extension<Visitor>,
    Path(name): Path<String>,
    Form(approval): Form<Approval>,
) -> Result<Redirect, Failure> {
    visitor.session.approve_set(&name, &approval.id).await?;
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

fn stage(title: &str, rule: &str, members: &[&Member], blockers: &[Blocker]) -> Markup {
    html! {
        li.card.current[!blockers.is_empty()] {
            h2 { (sign(members.first().map_or(State::Waiting, |member| member.state))) (title) span.muted.aside { (rule) } }
            div.padded {
                (meter(members))
                ul.members {
                    @for member in members.iter().take(DRAWN) {
                        li { a.node.row-link.(member.state.class()) href=(app_path(&AppKey::of(member.app.0))) title=(member.message) {
                            span.label {
                                (long_name(member.app.0.name()))
                                @let running = member.app.running_revision();
                                small { (member.state) " · " @if running.is_empty() { "never synced" } @else { "runs " code.running { (running) } } }
                            }
                            (sign(member.state))
                        } }
                    }
                    @if members.len() > DRAWN { li.muted { "and " (members.len() - DRAWN) " more" } }
                }
                @if !blockers.is_empty() {
                    div.blockers { h3 { "Waiting for" } @for blocker in blockers { p { (blocker) } } }
                }
            }
        }
    }
}

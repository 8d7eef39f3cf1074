//! The page of one of an Application's objects: its health, actions, Events and live manifest.

use axum::{http::StatusCode, response::Html};
use maud::{Markup, html};
use tandem_manifest::{Object, yaml};
use tandem_sync::health::Status as Health;
use tenant_model::application::status::SyncStatus;

use super::{
    error_page::ErrorPage,
    events::{self, About},
    extract::Query,
    links::object_link,
    state::{State, badge},
    view::{Dialog, View},
    widgets::{Syntax, code_block},
};
use crate::api::{
    actions::{RolloutAction, rollout_position},
    filter::ObjectFilter,
    tree::{Node, Tree},
};

pub async fn page(
    view: View,
    Query(filter): Query<ObjectFilter>,
) -> Result<Html<String>, ErrorPage> {
    let tree = view.session().tree(&view.app).await?;
    let content = match tree.one(&filter) {
        Ok(node) => live_object(&view, &tree, node, &filter).await,
        // A Pod's page stays open while the Pod is deleted, and one of the same name may come back.
        Err(error) if error.status == StatusCode::NOT_FOUND => match tree.warnings.first() {
            Some(warning) => view.error_notice("It cannot be read", warning, &[]),
            None => missing_object(&view, &filter),
        },
        Err(error) => return Err(error.into()),
    };
    Ok(view.page("", html! { div #resource data-live { (content) } }))
}

fn missing_object(view: &View, filter: &ObjectFilter) -> Markup {
    html! {
        header.title {
            h2 { (filter.kind) " " (filter.resource_name) }
            (badge(State::Health(Health::Missing)))
        }
        section.card {
            p.empty {
                "The application has no such object now. It may have been deleted or replaced. "
                a href=(view.path("")) { "See its objects" }
            }
        }
    }
}

async fn live_object(view: &View, tree: &Tree, node: &Node, filter: &ObjectFilter) -> Markup {
    let id = node.object.id();
    let events = tree.events(filter).await;
    let manifest = view.session().live_manifest(&view.app, &node.object).await;
    let mut resources = view.app.status().resources.iter();
    let is_out_of_sync =
        resources.any(|resource| resource.id == id && resource.status == SyncStatus::OutOfSync);
    html! {
        header.title {
            h2 { (id) }
            @if let Some(health) = &node.health {
                (badge(State::Health(health.status)))
                span.muted { (health.message) }
            }
            div.buttons {
                @if is_out_of_sync {
                    a.button href=(object_link(&view.path("/diff"), &id)) { "Diff" }
                }
                @if !tree.pods(filter).is_empty() {
                    a.button href=(object_link(&view.path("/logs"), &id)) { "Logs" }
                }
                @for offer in view.session().actions(&view.app, &node.object) {
                    @if offer.is_enabled { (action_button(view, &node.object, offer.action)) }
                }
            }
        }
        @match &events {
            Ok(events) if events.is_empty() => {}
            Ok(events) => section.card { (events::table(events, About::OneObject)) },
            Err(error) => {
                (view.error_notice("Its events cannot be read", &error.message, &error.details))
            }
        }
        section.card {
            h2 { "Live manifest" }
            (code_block(&yaml::to_string(&manifest.0), Syntax::Yaml))
        }
    }
}

/// The button for an action on a Rollout. It asks first, and acts only if the Rollout is still at
/// the position that the page shows.
fn action_button(view: &View, rollout: &Object, action: RolloutAction) -> Markup {
    let (label, effect) = match action {
        RolloutAction::Resume => ("Promote", "Ends its pause, and goes on to the next step."),
        RolloutAction::PromoteFull => (
            "Promote fully",
            "Skips every remaining step, pause and analysis, and gives the new version all \
             traffic.",
        ),
        RolloutAction::Abort => (
            "Abort",
            "Stops the update, and returns all traffic to the stable version.",
        ),
        RolloutAction::Retry => (
            "Retry",
            "Starts the aborted update again from its first step.",
        ),
    };
    let id = rollout.id();
    let name = action.name();
    let message = rollout.text("/status/message");
    let dialog = Dialog {
        id: &format!("{name}-dialog"),
        title: &format!("{label} {}?", id.name),
        action: &object_link("/action", &id),
        submit_label: label,
        fields: html! {
            p.muted { (effect) }
            @if !message.is_empty() { p { "Now: " (message) } }
            input type="hidden" name="action" value=(name);
            input type="hidden" name="shown" value=(rollout_position(rollout));
        },
    };
    let is_abort = action == RolloutAction::Abort;
    html! {
        button.danger[is_abort] id=(name) popovertarget=(dialog.id) { (label) }
        (view.dialog(dialog))
    }
}

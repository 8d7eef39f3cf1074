//! An Application's Events page.

use axum::response::Html;
use maud::{Markup, html};
use tandem_manifest::Object;

use super::{
    error_page::ErrorPage,
    view::View,
    widgets::{ago, table_head},
};
use crate::api::{
    events::{latest, time_of},
    filter::ObjectFilter,
};

/// What the Events in a table are about.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum About {
    OneObject,
    /// The table has a column that names the object.
    SeveralObjects,
}

pub async fn page(view: View) -> Result<Html<String>, ErrorPage> {
    let read_object_events = async {
        let tree = view.session().tree(&view.app).await?;
        tree.events(&ObjectFilter::default()).await
    };
    let (app_events, object_events) =
        tokio::join!(view.session().own_events(&view.app), read_object_events);
    let mut events = app_events?;
    let mut notice = Markup::default();
    match object_events {
        Ok(object_events) => events.extend(object_events),
        Err(error) => {
            let heading = "The objects’ events cannot be read";
            notice = view.error_notice(heading, &error.message, &error.details);
        }
    }
    let content = html! {
        div #events data-live {
            (notice)
            section.card { (table(&latest(events), About::SeveralObjects)) }
        }
    };
    Ok(view.page("/events", content))
}

/// `events` come oldest first, and are shown newest first.
pub fn table(events: &[Object], about: About) -> Markup {
    let columns: &[&str] = match about {
        About::OneObject => &["When", "Reason", "Message"],
        About::SeveralObjects => &["When", "Reason", "Object", "Message"],
    };
    html! {
        @if events.is_empty() {
            p.empty { "No events. Kubernetes keeps them for about an hour." }
        } @else {
            table.stacked {
                (table_head(columns))
                tbody { @for event in events.iter().rev() { (row(event, about)) } }
            }
        }
    }
}

fn row(event: &Object, about: About) -> Markup {
    let is_warning = event.text("/type") == "Warning";
    html! {
        tr {
            td.tight { @if let Ok(time) = time_of(event).parse() { (ago(time)) } }
            td.tight { span.chip.warn[is_warning] { (event.text("/reason")) } }
            @if about == About::SeveralObjects {
                td {
                    (event.text("/involvedObject/name"))
                    small { (event.text("/involvedObject/kind")) }
                }
            }
            td.prose.wide[about == About::OneObject] { (event.text("/message")) }
        }
    }
}

//! The frame around every page, and the small pieces that pages share.

use axum::response::{Html, IntoResponse, Response};
use k8s_openapi::jiff::Timestamp;
use maud::{DOCTYPE, Markup, html};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use tandem_manifest::printable;
use tenant_model::application::{AppKey, status::Commit};
use url::form_urlencoded;

use super::gate::Visitor;
use crate::{api, api::summary::short, auth::Caller};

const SEGMENT: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');
const SHORTCUTS: [(&str, &str); 6] = [
    ("/", "Search"),
    ("j k", "Next or previous row or object"),
    ("1 2 3 4 5", "Overview, diff, events, logs, history"),
    ("s", "Sync"),
    ("r", "Refresh"),
    ("Esc", "Close a dialog, or leave the search"),
];

/// One page.
pub struct Page<'a> {
    title: &'a str,
    body: Markup,
    section: &'a str,
    /// The Application whose changes redraw it; empty for any.
    topic: Option<String>,
}

impl<'a> Page<'a> {
    pub fn new(title: &'a str, body: Markup) -> Self {
        Self {
            title,
            body,
            section: "",
            topic: None,
        }
    }

    /// Puts it under a link of the top bar, and keeps its `data-live` parts current.
    pub fn live(self, section: &'a str, app: Option<&AppKey>) -> Self {
        Self {
            section,
            topic: Some(app.map(ToString::to_string).unwrap_or_default()),
            ..self
        }
    }

    pub fn render(self, visitor: Option<&Visitor>) -> Html<String> {
        let source = self
            .topic
            .as_ref()
            .map(|topic| link("/live", &[("app", topic)]));
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (self.title) " · Tandem" }
                    link rel="icon" href="/assets/logo.svg";
                    link rel="stylesheet" href="/assets/console.css";
                    script type="module" src="/assets/console.js" {}
                }
                body data-source=[source] {
                    @if let Some(visitor) = visitor { (self.bar(visitor)) }
                    main #main tabindex="-1" { (self.body) }
                }
            }
        };
        Html(page.into_string())
    }

    fn bar(&self, visitor: &Visitor) -> Markup {
        html! {
            a.skip href="#main" { "Skip to the content" }
            header.bar {
                a.brand href="/applications" { img src="/assets/logo.svg" alt="" width="24" height="24"; "Tandem" }
                nav aria-label="Sections" {
                    @for (path, name) in [("/applications", "Applications"), ("/applicationsets", "Application sets"), ("/retained", "Retained data")] {
                        a href=(path) aria-current=[(path == self.section).then_some("page")] { (name) }
                    }
                }
                span #connection role="status" {}
                button #keys.key popovertarget="shortcuts" aria-keyshortcuts="?" aria-label="Keyboard shortcuts" title="Keyboard shortcuts" { "?" }
                a.account href="/account" { (visitor.session.caller().map(Caller::name).unwrap_or_default()) }
            }
            div #shortcuts.dialog popover role="dialog" aria-label="Keyboard shortcuts" {
                h2 { "Keyboard shortcuts" }
                dl { @for (keys, effect) in SHORTCUTS { dt { @for key in keys.split(' ') { kbd { (key) } } } dd { (effect) } } }
            }
        }
    }
}

/// A request that has failed, as a page.
#[derive(Clone)]
pub struct Failure {
    error: api::Error,
    /// Where its button leads and what it says, unless that is the list of Applications.
    back: Option<(String, &'static str)>,
}

impl From<api::Error> for Failure {
    fn from(error: api::Error) -> Self {
        Self { error, back: None }
    }
}

impl Failure {
    /// A failure whose button leads to `path`.
    pub fn leading_to(error: api::Error, path: String, label: &'static str) -> Self {
        Self {
            error,
            back: Some((path, label)),
        }
    }

    fn page(&self, visitor: Option<&Visitor>) -> Response {
        let title = match self.error.status.as_u16() {
            403 => "Not allowed",
            404 => "Not found",
            409 => "Not now",
            500.. => "Not available",
            _ => "That did not work",
        };
        let (back, label) = match &self.back {
            Some((path, label)) => (path.as_str(), *label),
            None => ("/applications", "Back to the applications"),
        };
        let body = html! {
            section.sign-in.card role="alert" { h1 { (title) } p { (self.error) } a.button href=(back) { (label) } }
        };
        (self.error.status, Page::new(title, body).render(visitor)).into_response()
    }

    /// Gives a failure's page the top bar, which the handler that failed could not.
    pub fn reframe(response: Response, visitor: &Visitor) -> Response {
        response
            .extensions()
            .get::<Self>()
            .map(|failure| failure.page(Some(visitor)))
            .unwrap_or(response)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let mut response = self.page(None);
        response.extensions_mut().insert(self);
        response
    }
}

/// A path with those parameters that have a value.
pub fn link(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    match form_urlencoded::Serializer::new(String::new())
        .extend_pairs(given)
        .finish()
    {
        query if query.is_empty() => path.into(),
        query => format!("{path}?{query}"),
    }
}

/// A path from its segments.
pub fn path(segments: &[&str]) -> String {
    segments
        .iter()
        .map(|segment| format!("/{}", utf8_percent_encode(segment, SEGMENT)))
        .collect()
}

/// The path of an Application's page.
pub fn app_path(key: &AppKey) -> String {
    path(&["applications", &key.namespace, &key.name])
}

/// Revisions, each with its commit's subject and author.
pub fn commits(revisions: &[String], commits: &[Commit]) -> Markup {
    html! {
        @for (index, revision) in revisions.iter().enumerate() {
            span.commit {
                code title=(revision) { (short(revision)) }
                @if let Some(commit) = commits.get(index).filter(|commit| **commit != Commit::default()) {
                    " " (printable(&commit.subject)) " " span.muted.author { "by " (printable(&commit.author)) }
                }
            }
        }
    }
}

/// A name that loses its middle where it does not fit, since generated names differ only at the
/// end.
pub fn long_name(name: &str) -> Markup {
    const END: usize = 10;
    let (start, end) = name.split_at(name.floor_char_boundary(name.len().saturating_sub(END)));
    html! { strong.name { span { (start) } span { (end) } } }
}

/// A moment in full.
pub fn clock(time: Timestamp) -> Markup {
    html! { time datetime=(time) { (time.strftime("%Y-%m-%d %H:%M:%S UTC")) } }
}

/// How long ago a moment was.
pub fn ago(time: Timestamp) -> Markup {
    let words = match Timestamp::now().as_second() - time.as_second() {
        ..60 => "just now".into(),
        seconds @ ..3600 => format!("{} min ago", seconds / 60),
        seconds @ ..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    };
    html! { time datetime=(time) title=(time) { (words) } }
}

//! The frame around every page: the document's head, and the top bar.

use axum::response::Html;
use maud::{DOCTYPE, Markup, html};
use tenant_model::application::AppKey;

use super::{links::link, user::CurrentUser};

/// The path and the name of each link in the top bar.
const SECTIONS: [(&str, &str); 3] = [
    ("/applications", "Applications"),
    ("/applicationsets", "Application sets"),
    ("/retained", "Retained data"),
];

/// The keys of each shortcut, and what they do.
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
    /// The path of its link in the top bar, if it has one.
    section: &'a str,
    /// The URL of the event stream that tells the page to reload, if it updates live.
    event_source: Option<String>,
}

impl<'a> Page<'a> {
    pub fn new(title: &'a str, body: Markup) -> Self {
        Self {
            title,
            body,
            section: "",
            event_source: None,
        }
    }

    /// Puts it under a link of the top bar, and reloads its `data-live` parts whenever `app`
    /// changes, or any Application for `None`.
    pub fn live(self, section: &'a str, app: Option<&AppKey>) -> Self {
        let app = app.map(ToString::to_string).unwrap_or_default();
        Self {
            section,
            event_source: Some(link("/live", &[("app", &app)])),
            ..self
        }
    }

    pub fn render(self, user: Option<&CurrentUser>) -> Html<String> {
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
                body data-source=[&self.event_source] {
                    @if let Some(user) = user { (self.top_bar(user)) }
                    main #main tabindex="-1" { (self.body) }
                }
            }
        };
        Html(page.into_string())
    }

    fn top_bar(&self, user: &CurrentUser) -> Markup {
        html! {
            a.skip href="#main" { "Skip to the content" }
            header.bar {
                a.brand href="/applications" {
                    img src="/assets/logo.svg" alt="" width="24" height="24";
                    "Tandem"
                }
                nav aria-label="Sections" {
                    @for (path, name) in SECTIONS {
                        @let current = (path == self.section).then_some("page");
                        a href=(path) aria-current=[current] { (name) }
                    }
                }
                span #connection role="status" {}
                button #keys.key popovertarget="shortcuts" aria-keyshortcuts="?"
                    aria-label="Keyboard shortcuts" title="Keyboard shortcuts" { "?" }
                a.account href="/account" { (user.name()) }
            }
            div #shortcuts.dialog popover role="dialog" aria-label="Keyboard shortcuts" {
                h2 { "Keyboard shortcuts" }
                dl {
                    @for (keys, effect) in SHORTCUTS {
                        dt { @for key in keys.split(' ') { kbd { (key) } } }
                        dd { (effect) }
                    }
                }
            }
        }
    }
}

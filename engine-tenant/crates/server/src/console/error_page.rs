//! The page for a request that has failed.

use axum::response::{IntoResponse, Response};
use maud::html;

use super::{layout::Page, user::CurrentUser};
use crate::api;

/// A request that has failed, as a page.
#[derive(Clone)]
pub struct ErrorPage {
    error: api::Error,
    /// Where its button leads.
    back_path: String,
    back_label: &'static str,
}

impl From<api::Error> for ErrorPage {
    fn from(error: api::Error) -> Self {
        Self::new(error, "/applications".into(), "Back to the applications")
    }
}

impl ErrorPage {
    /// A page whose button leads to `back_path`.
    pub fn new(error: api::Error, back_path: String, back_label: &'static str) -> Self {
        Self {
            error,
            back_path,
            back_label,
        }
    }

    fn render(&self, user: Option<&CurrentUser>) -> Response {
        let title = match self.error.status.as_u16() {
            403 => "Not allowed",
            404 => "Not found",
            409 => "Not now",
            500.. => "Not available",
            _ => "That did not work",
        };
        let body = html! {
            section.sign-in.card role="alert" {
                h1 { (title) }
                p { (self.error) }
                a.button href=(self.back_path) { (self.back_label) }
            }
        };
        (self.error.status, Page::new(title, body).render(user)).into_response()
    }

    /// If a response is an error page, renders it again with the top bar. That needs the user, whom
    /// the error did not have.
    pub fn add_top_bar(response: Response, user: &CurrentUser) -> Response {
        match response.extensions().get::<Self>() {
            Some(page) => page.render(Some(user)),
            None => response,
        }
    }
}

impl IntoResponse for ErrorPage {
    fn into_response(self) -> Response {
        let mut response = self.render(None);
        response.extensions_mut().insert(self);
        response
    }
}

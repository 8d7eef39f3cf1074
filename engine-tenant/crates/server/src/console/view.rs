//! What every page and form of one Application starts from.

use axum::{
    extract::{FromRequestParts, Path},
    http::request::Parts,
};
use maud::{Markup, html};
use serde::Deserialize;
use tenant_model::{
    application::{AppKey, status::Detail},
    rbac::{RbacAction, RbacResource},
};

use super::{
    error_page::ErrorPage,
    links::app_path,
    problems::{self, Heading},
    user::CurrentUser,
};
use crate::api::{Error, Session, apps::App, sets::RolloutWait};

/// The Application that a path names, and the user who views it. Extracting it fails unless the
/// user may see the Application.
pub struct View {
    pub user: CurrentUser,
    pub key: AppKey,
    pub app: App,
    pub rollout_wait: Option<RolloutWait>,
}

#[derive(Deserialize)]
struct PathParams {
    namespace: String,
    name: String,
}

impl<S: Send + Sync> FromRequestParts<S> for View {
    type Rejection = ErrorPage;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ErrorPage> {
        let Path(PathParams { namespace, name }) = Path::from_request_parts(parts, state)
            .await
            .map_err(|error| Error::bad_request(error.body_text()))?;
        let Some(user) = parts.extensions.get::<CurrentUser>().cloned() else {
            return Err(Error::denied("nobody is signed in").into());
        };
        let key = AppKey { namespace, name };
        let app = user.session.app(&key).await?;
        let rollout_wait = user.session.rollout_wait(&app).await?;
        Ok(Self {
            user,
            key,
            app,
            rollout_wait,
        })
    }
}

/// A form that asks before it posts.
pub struct Dialog<'a> {
    /// A button opens it by naming this in `popovertarget`.
    pub id: &'a str,
    pub title: &'a str,
    /// The end of the path that it posts to.
    pub action: &'a str,
    pub submit_label: &'a str,
    pub fields: Markup,
}

impl View {
    pub fn session(&self) -> &Session {
        &self.user.session
    }

    /// The path of one of the Application's tabs or forms.
    pub fn path(&self, rest: &str) -> String {
        app_path(&self.key) + rest
    }

    pub fn may_sync(&self) -> bool {
        self.session()
            .check(&self.app, RbacResource::Applications, RbacAction::Sync)
            .is_ok()
    }

    pub fn may_roll_back(&self) -> bool {
        self.session().check_rollback(&self.app).is_ok()
    }

    /// A form that posts to `action`.
    pub fn form(&self, action: &str, content: Markup) -> Markup {
        html! {
            form method="post" action=(self.path(action)) { (self.user.csrf_field()) (content) }
        }
    }

    pub fn dialog(&self, dialog: Dialog) -> Markup {
        let Dialog {
            id,
            title,
            action,
            submit_label,
            fields,
        } = dialog;
        let content = html! {
            h2 { (title) }
            (fields)
            div.buttons {
                button type="button" popovertarget=(id) popovertargetaction="hide" { "Cancel" }
                button.primary autofocus { (submit_label) }
            }
        };
        html! {
            div.dialog id=(id) popover role="dialog" aria-label=(title) {
                (self.form(action, content))
            }
        }
    }

    /// An error within one of the Application's pages.
    pub fn error_notice(&self, heading: &str, message: &str, details: &[Detail]) -> Markup {
        problems::explain(
            Heading::Error(heading),
            message,
            details,
            self.app.project(),
        )
    }
}

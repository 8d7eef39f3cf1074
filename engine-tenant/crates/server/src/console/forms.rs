//! What the buttons on an Application's pages do.

use axum::response::Redirect;
use serde::Deserialize;
use tenant_model::rbac::{Action, Resource};

use super::{
    app::{TABS, View},
    extract::{Form, Query},
    layout::Failure,
};
use crate::api::{
    Error,
    operations::{Rollback, Sync},
    tree::Pick,
};

type Done = Result<Redirect, Failure>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fields {
    prune: bool,
    dry_run: bool,
    /// The person has read that a rollout waits.
    ahead: bool,
    id: String,
    /// What the page showed, to which the request is bound.
    shown: String,
    action: String,
    tab: String,
}

fn back(view: &View) -> Done {
    Ok(Redirect::to(&view.path("")))
}

/// A failure that leads back to one of the Application's tabs.
fn failure(view: &View, tab: &str, label: &'static str) -> impl FnOnce(Error) -> Failure {
    let path = view.path(tab);
    move |error| Failure::leading_to(error, path, label)
}

fn failure_on_overview(view: &View) -> impl FnOnce(Error) -> Failure {
    failure(view, "", "Back to the application")
}

pub async fn sync(
    view: View,
    Form(Fields {
        prune,
        dry_run,
        ahead,
        shown,
        ..
    }): Form<Fields>,
) -> Done {
    view.session()
        .check(&view.app, Resource::Applications, Action::Sync)?;
    if let Some(wait) = view.rollout_wait.as_ref().filter(|_| !ahead && !dry_run) {
        let message = format!(
            "the rollout of {} has not reached this application, so nothing was synced",
            wait.set
        );
        return Err(failure_on_overview(&view)(Error::untimely(message)));
    }
    let request = Sync {
        prune,
        dry_run,
        shown: Some(shown),
        ..Sync::default()
    };
    view.session()
        .sync(&view.key, &request)
        .await
        .map_err(failure(&view, "/diff", "See the diff"))?;
    back(&view)
}

pub async fn rollback(view: View, Form(Fields { prune, id, .. }): Form<Fields>) -> Done {
    let request = Rollback {
        id: id.into(),
        prune,
        ..Rollback::default()
    };
    view.session()
        .rollback(&view.key, &request)
        .await
        .map_err(failure(&view, "/history", "Back to the history"))?;
    back(&view)
}

pub async fn refresh(view: View, Form(fields): Form<Fields>) -> Done {
    view.session().ask_refresh(&view.key, false).await?;
    let tab = TABS
        .into_iter()
        .find(|(tab, _)| *tab == fields.tab)
        .unwrap_or_default()
        .0;
    Ok(Redirect::to(&view.path(tab)))
}

pub async fn terminate(view: View, Form(fields): Form<Fields>) -> Done {
    view.session()
        .terminate(&view.key, &fields.shown)
        .await
        .map_err(failure_on_overview(&view))?;
    back(&view)
}

pub async fn confirm_deletion(view: View, Form(fields): Form<Fields>) -> Done {
    view.session()
        .confirm_deletion(&view.key, Some(&fields.id))
        .await
        .map_err(failure_on_overview(&view))?;
    back(&view)
}

pub async fn action(view: View, Query(pick): Query<Pick>, Form(fields): Form<Fields>) -> Done {
    view.session()
        .act(&view.app, &pick, &fields.action, &fields.shown)
        .await
        .map_err(failure_on_overview(&view))?;
    back(&view)
}

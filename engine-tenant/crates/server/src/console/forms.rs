//! The handlers of the forms on an Application's pages.

use axum::response::Redirect;
use serde::Deserialize;
use tenant_model::rbac::{RbacAction, RbacResource};

use super::{
    app::TABS,
    error_page::ErrorPage,
    extract::{Form, Query},
    view::View,
};
use crate::api::{
    Error,
    apps::RefreshKind,
    filter::ObjectFilter,
    operations::{RollbackBody, SyncBody},
};

type FormResult = Result<Redirect, ErrorPage>;

/// The fields of all the forms. Each form sends only some.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fields {
    prune: bool,
    dry_run: bool,
    /// The user has agreed to sync ahead of the set's rollout.
    ahead: bool,
    id: String,
    /// What the page showed, to which the request is bound.
    shown: String,
    action: String,
    tab: String,
}

fn to_overview(view: &View) -> Redirect {
    Redirect::to(&view.path(""))
}

/// An error page whose button leads back to the overview.
fn error_page(view: &View, error: Error) -> ErrorPage {
    ErrorPage::new(error, view.path(""), "Back to the application")
}

pub async fn sync(view: View, Form(fields): Form<Fields>) -> FormResult {
    view.session()
        .check(&view.app, RbacResource::Applications, RbacAction::Sync)?;
    if let Some(wait) = &view.rollout_wait
        && !fields.ahead
        && !fields.dry_run
    {
        let message = format!(
            "the rollout of {} has not reached this application, so nothing was synced",
            wait.set
        );
        return Err(error_page(&view, Error::conflict(message)));
    }
    let body = SyncBody {
        prune: fields.prune,
        dry_run: fields.dry_run,
        shown: Some(fields.shown),
        ..SyncBody::default()
    };
    view.session()
        .sync(&view.key, &body)
        .await
        .map_err(|error| ErrorPage::new(error, view.path("/diff"), "See the diff"))?;
    Ok(to_overview(&view))
}

pub async fn rollback(view: View, Form(fields): Form<Fields>) -> FormResult {
    let body = RollbackBody {
        id: fields.id.into(),
        prune: fields.prune,
        ..RollbackBody::default()
    };
    view.session()
        .rollback(&view.key, &body)
        .await
        .map_err(|error| ErrorPage::new(error, view.path("/history"), "Back to the history"))?;
    Ok(to_overview(&view))
}

pub async fn refresh(view: View, Form(fields): Form<Fields>) -> FormResult {
    view.session()
        .request_refresh(&view.key, RefreshKind::Normal)
        .await?;
    let is_tab = TABS.iter().any(|(tab, _)| *tab == fields.tab);
    if is_tab {
        Ok(Redirect::to(&view.path(&fields.tab)))
    } else {
        Ok(to_overview(&view))
    }
}

pub async fn terminate(view: View, Form(fields): Form<Fields>) -> FormResult {
    view.session()
        .terminate(&view.key, &fields.shown)
        .await
        .map_err(|error| error_page(&view, error))?;
    Ok(to_overview(&view))
}

pub async fn confirm_deletion(view: View, Form(fields): Form<Fields>) -> FormResult {
    view.session()
        .confirm_deletion(&view.key, Some(&fields.id))
        .await
        .map_err(|error| error_page(&view, error))?;
    Ok(to_overview(&view))
}

pub async fn action(
    view: View,
    Query(filter): Query<ObjectFilter>,
    Form(fields): Form<Fields>,
) -> FormResult {
    view.session()
        .run_action(&view.app, &filter, &fields.action, &fields.shown)
        .await
        .map_err(|error| error_page(&view, error))?;
    Ok(to_overview(&view))
}

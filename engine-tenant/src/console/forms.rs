//! What the buttons on an Application's pages do.

use axum::{Form, response::Redirect};
use serde::Deserialize;

use super::{
    app::{TABS, View},
    layout::Failure,
};
use crate::api::{
    operations::{Rollback, Sync},
    routes::Params,
    tree::Pick,
};

type Done = Result<Redirect, Failure>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Fields {
    prune: bool,
    dry_run: bool,
    id: String,
    action: String,
    tab: String,
}

fn back(view: &View) -> Done {
    Ok(Redirect::to(&view.path("")))
}

pub async fn sync(view: View, Form(Fields { prune, dry_run, .. }): Form<Fields>) -> Done {
    view.session().sync(&view.key, &Sync { prune, dry_run, ..Sync::default() }).await?;
    back(&view)
}

pub async fn rollback(view: View, Form(Fields { prune, id, .. }): Form<Fields>) -> Done {
    view.session().rollback(&view.key, &Rollback { id: id.into(), prune, ..Rollback::default() }).await?;
    back(&view)
}

pub async fn refresh(view: View, Form(fields): Form<Fields>) -> Done {
    view.session().ask_refresh(&view.key, false).await?;
    let tab = TABS.into_iter().find(|(tab, _)| *tab == fields.tab).unwrap_or_default().0;
    Ok(Redirect::to(&view.path(tab)))
}

pub async fn terminate(view: View) -> Done {
    view.session().terminate(&view.key).await?;
    back(&view)
}

pub async fn confirm_deletion(view: View, Form(fields): Form<Fields>) -> Done {
    view.session().confirm_deletion(&view.key, &fields.id).await?;
    back(&view)
}

pub async fn action(view: View, Params(pick): Params<Pick>, Form(fields): Form<Fields>) -> Done {
    view.session().act(&view.app, &pick, &fields.action).await?;
    back(&view)
}

//! The handler of each route in [`routes`](super::routes). A handler reads the request, calls the
//! [`Session`], which checks permissions, and returns Argo CD's JSON.

use std::convert::Infallible;

use axum::{
    Extension, Json,
    body::{Body, Bytes},
    extract::{Path, RawQuery},
    response::{IntoResponse, Response},
};
use futures::{Stream, StreamExt};
use serde::Serialize;
use serde_json::{Value, json};
use tandem_sync::Propagation;
use url::form_urlencoded;

use super::{
    Error, Result, Session,
    apps::RefreshKind,
    extract::{AppRequest, CommonParams, Params, parse_body},
    filter::ObjectFilter,
    logs::LogOptions,
    operations::{RollbackBody, SyncBody},
    repos::IfExists,
    selector::Selector,
};
use crate::auth::Caller;

type JsonResult = Result<Json<Value>>;

fn respond(body: impl Serialize) -> JsonResult {
    Ok(Json(json!(body)))
}

fn respond_list(items: impl Serialize) -> JsonResult {
    Ok(Json(json!({"metadata": {}, "items": items})))
}

/// A stream as one JSON value on each line. A header tells proxies not to buffer it.
pub fn json_lines(values: impl Stream<Item = Value> + Send + 'static) -> Response {
    let headers = [
        ("content-type", "application/json"),
        ("x-accel-buffering", "no"),
    ];
    let lines = values.map(|value| Ok::<_, Infallible>(format!("{value}\n")));
    (headers, Body::from_stream(lines)).into_response()
}

pub(super) async fn list_apps(
    Extension(session): Extension<Session>,
    RawQuery(query): RawQuery,
) -> JsonResult {
    // A key may be repeated, which `Params` does not allow.
    let query = query.unwrap_or_default();
    let pairs: Vec<_> = form_urlencoded::parse(query.as_bytes())
        .into_owned()
        .collect();
    let values_of = |keys: &[&str]| -> Vec<&str> {
        pairs
            .iter()
            .filter(|(key, value)| keys.contains(&key.as_str()) && !value.is_empty())
            .map(|(_, value)| value.as_str())
            .collect()
    };
    let selector = Selector::parse(&values_of(&["selector"]).join(","))?;
    let projects = values_of(&["projects", "project"]);
    let names = values_of(&["name"]);
    let repos = values_of(&["repo"]);
    let namespace = values_of(&["appNamespace"]).first().copied();
    let mut apps = session.apps(namespace.unwrap_or_default()).await?;
    apps.retain(|app| {
        let mut sources = app.outline().all_sources();
        (projects.is_empty() || projects.contains(&app.project()))
            && (names.is_empty() || names.contains(&app.name()))
            && (repos.is_empty() || sources.any(|source| repos.contains(&source.repo_url.as_str())))
            && selector.matches(app)
    });
    respond_list(apps)
}

pub(super) async fn refuse_write() -> Error {
    Error::declared_in_git()
}

pub(super) async fn get_app(request: AppRequest) -> JsonResult {
    let refresh = match request.query.refresh.as_str() {
        "" | "false" => return respond(&*request.app().await?),
        "hard" => RefreshKind::Hard,
        _ => RefreshKind::Normal,
    };
    let key = request.key().await?;
    respond(&*request.session.refresh(&key, refresh).await?)
}

pub(super) async fn delete_app(request: AppRequest) -> JsonResult {
    let query = &request.query;
    let cascade = match (query.cascade, query.propagation_policy.as_str()) {
        (Some(false), _) => None,
        (_, "" | "foreground") => Some(Propagation::Foreground),
        (_, "background") => Some(Propagation::Background),
        _ => {
            return Err(Error::bad_request(
                "propagationPolicy must be foreground or background",
            ));
        }
    };
    let key = request.key().await?;
    request.session.delete(&key, cascade).await?;
    respond(json!({}))
}

pub(super) async fn sync(request: AppRequest, bytes: Bytes) -> JsonResult {
    let body: SyncBody = parse_body(&bytes)?;
    let key = request.key_in(&body.app_namespace, &body.project).await?;
    respond(&*request.session.sync(&key, &body).await?)
}

pub(super) async fn rollback(request: AppRequest, bytes: Bytes) -> JsonResult {
    let body: RollbackBody = parse_body(&bytes)?;
    let key = request.key_in(&body.app_namespace, &body.project).await?;
    respond(&*request.session.rollback(&key, &body).await?)
}

pub(super) async fn terminate(request: AppRequest) -> JsonResult {
    let key = request.key().await?;
    request.session.terminate(&key, "").await?;
    respond(json!({}))
}

pub(super) async fn confirm_deletion(request: AppRequest) -> JsonResult {
    let id = match request.query.id.as_str() {
        "" => None,
        id => Some(id),
    };
    let key = request.key().await?;
    respond(request.session.confirm_deletion(&key, id).await?)
}

pub(super) async fn data(request: AppRequest) -> JsonResult {
    let app = request.app().await?;
    respond_list(request.session.data(&app).await?)
}

pub(super) async fn manifests(request: AppRequest) -> JsonResult {
    let app = request.app().await?;
    let revision = &request.query.revision;
    let rendered = request.session.manifests(&app, revision).await?;
    let texts: Vec<_> = rendered
        .objects
        .iter()
        .map(|object| object.0.to_string())
        .collect();
    respond(json!({"manifests": texts, "revision": rendered.revisions.join(",")}))
}

pub(super) async fn managed_resources(
    request: AppRequest,
    Params(filter): Params<ObjectFilter>,
) -> JsonResult {
    let app = request.app().await?;
    let revision = &request.query.revision;
    respond(request.session.diff(&app, revision, &filter).await?)
}

pub(super) async fn resource_tree(request: AppRequest) -> JsonResult {
    let app = request.app().await?;
    let tree = request.session.tree(&app).await?;
    Ok(Json(tree.json()))
}

pub(super) async fn resource(
    request: AppRequest,
    Params(filter): Params<ObjectFilter>,
) -> JsonResult {
    let app = request.app().await?;
    let tree = request.session.tree(&app).await?;
    let node = tree.one(&filter)?;
    let manifest = request.session.live_manifest(&app, &node.object).await;
    respond(json!({"manifest": manifest.0.to_string()}))
}

pub(super) async fn list_actions(
    request: AppRequest,
    Params(filter): Params<ObjectFilter>,
) -> JsonResult {
    let app = request.app().await?;
    let tree = request.session.tree(&app).await?;
    let offers = request.session.actions(&app, &tree.one(&filter)?.object);
    let actions: Vec<_> = offers
        .iter()
        .map(|offer| json!({"name": offer.action.name(), "disabled": !offer.is_enabled}))
        .collect();
    respond(json!({"actions": actions}))
}

pub(super) async fn run_action(
    request: AppRequest,
    Params(filter): Params<ObjectFilter>,
    bytes: Bytes,
) -> JsonResult {
    let action: String = parse_body(&bytes)
        .map_err(|_| Error::bad_request("the body must be the action's name as a JSON string"))?;
    let app = request.app().await?;
    let rollout = request
        .session
        .run_action(&app, &filter, &action, "")
        .await?;
    respond(rollout.id())
}

pub(super) async fn events(
    request: AppRequest,
    Params(filter): Params<ObjectFilter>,
) -> JsonResult {
    let app = request.app().await?;
    if filter.resource_name.is_empty() && filter.uid.is_empty() {
        return respond_list(request.session.own_events(&app).await?);
    }
    let tree = request.session.tree(&app).await?;
    respond_list(tree.events(&filter).await?)
}

pub(super) async fn logs(
    request: AppRequest,
    Params(filter): Params<ObjectFilter>,
    Params(mut options): Params<LogOptions>,
) -> Result<Response> {
    if let Some(pod) = &request.pod {
        options.pod_name.clone_from(pod);
    }
    let app = request.app().await?;
    let entries = request.session.logs(&app, &filter, &options).await?;
    Ok(json_lines(entries))
}

pub(super) async fn list_retained(Extension(session): Extension<Session>) -> JsonResult {
    respond_list(session.retained().await?)
}

pub(super) async fn delete_retained(
    Extension(session): Extension<Session>,
    bytes: Bytes,
) -> JsonResult {
    let body = parse_body(&bytes)?;
    respond(session.delete_retained(&body).await?)
}

pub(super) async fn list_sets(Extension(session): Extension<Session>) -> JsonResult {
    respond_list(session.sets().await?)
}

pub(super) async fn get_set(
    Extension(session): Extension<Session>,
    Path(name): Path<String>,
) -> JsonResult {
    respond(session.set(&name).await?)
}

pub(super) async fn approve_set(
    Extension(session): Extension<Session>,
    Path(name): Path<String>,
    Params(query): Params<CommonParams>,
) -> JsonResult {
    respond(session.approve_set(&name, &query.id).await?)
}

pub(super) async fn list_projects(Extension(session): Extension<Session>) -> JsonResult {
    respond_list(session.projects().await?)
}

pub(super) async fn get_project(
    Extension(session): Extension<Session>,
    Path(name): Path<String>,
) -> JsonResult {
    respond(session.project(&name).await?)
}

pub(super) async fn create_token(
    Extension(session): Extension<Session>,
    Path((project, role)): Path<(String, String)>,
    bytes: Bytes,
) -> JsonResult {
    let body = parse_body(&bytes)?;
    let (token, record) = session.create_token(&project, &role, &body).await?;
    respond(json!({"token": token, "id": record.id, "exp": record.expires_at}))
}

pub(super) async fn delete_token(
    Extension(session): Extension<Session>,
    Path((project, role, id)): Path<(String, String, String)>,
    Params(query): Params<CommonParams>,
) -> JsonResult {
    let id = if query.id.is_empty() { id } else { query.id };
    session.delete_token(&project, &role, &id).await?;
    respond(json!({}))
}

pub(super) async fn list_repos(Extension(session): Extension<Session>) -> JsonResult {
    respond_list(session.repositories().await?)
}

pub(super) async fn add_repo(
    Extension(session): Extension<Session>,
    Params(query): Params<CommonParams>,
    bytes: Bytes,
) -> JsonResult {
    let registration = parse_body(&bytes)?;
    let if_exists = if query.upsert {
        IfExists::Replace
    } else {
        IfExists::Fail
    };
    respond(session.add_repository(&registration, if_exists).await?)
}

pub(super) async fn user_info(Extension(session): Extension<Session>) -> JsonResult {
    let groups = session.caller().map(Caller::groups).unwrap_or_default();
    let username = session.initiator().await?;
    respond(json!({"loggedIn": true, "username": username, "groups": groups}))
}

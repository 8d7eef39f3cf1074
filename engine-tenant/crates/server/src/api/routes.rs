//! Argo CD's REST paths and JSON shapes. Only a bearer token counts here, so no other site can call
//! them for a browser.

use std::{convert::Infallible, sync::Arc};

use axum::{
    Extension, Json, Router,
    body::{Body, Bytes},
    extract::{DefaultBodyLimit, FromRequestParts, Path, RawPathParams, RawQuery, Request, State},
    http::{HeaderValue, header, request::Parts},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::{any, delete, get, post},
};
use futures::StreamExt;
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use tandem_sync::Propagation;
use tenant_model::application::AppKey;
use url::form_urlencoded;

use super::{
    Api, Error, Result, Session,
    apps::{App, Selector},
    logs::Lines,
    operations::{Rollback, Sync},
    tree::Pick,
};
use crate::auth;

const LARGEST_BODY: usize = 256 << 10;

type Caller = Extension<Session>;
type Answer = Result<Json<Value>>;

/// The routes for the engine's port.
pub fn served(api: &Arc<Api>) -> Router {
    table().route_layer(middleware::from_fn_with_state(api.clone(), admit))
}

/// The same routes for a command to call in its own process.
pub fn local(session: Session) -> Router {
    table().layer(Extension(session))
}

fn table() -> Router {
    let applications = Router::new()
        .route("/", get(list).post(write_spec))
        .route(
            "/{app}",
            get(read).delete(remove).put(write_spec).patch(write_spec),
        )
        .route("/{app}/sync", post(sync))
        .route("/{app}/rollback", post(rollback))
        .route("/{app}/operation", delete(terminate))
        .route("/{app}/confirm-deletion", post(confirm_deletion))
        .route("/{app}/data", get(data))
        .route("/{app}/manifests", get(manifests))
        .route("/{app}/managed-resources", get(managed_resources))
        .route("/{app}/resource-tree", get(resource_tree))
        .route("/{app}/resource", get(resource))
        .route("/{app}/resource/actions", get(actions).post(act))
        .route("/{app}/events", get(events))
        .route("/{app}/logs", get(logs))
        .route("/{app}/pods/{pod}/logs", get(logs));
    Router::new()
        .nest("/api/v1/applications", applications)
        .route("/api/v1/applicationsets", get(sets))
        .route("/api/v1/applicationsets/{name}", get(set))
        .route("/api/v1/applicationsets/{name}/approve", post(approve_set))
        .route("/api/v1/retained", get(retained))
        .route("/api/v1/retained/delete", post(delete_retained))
        .route("/api/v1/projects", get(projects))
        .route("/api/v1/projects/{name}", get(project))
        .route(
            "/api/v1/projects/{name}/roles/{role}/token",
            post(create_token),
        )
        .route(
            "/api/v1/projects/{name}/roles/{role}/token/{id}",
            delete(delete_token),
        )
        .route(
            "/api/v1/repositories",
            get(repositories).post(add_repository),
        )
        .route("/api/v1/session/userinfo", get(user_info))
        .route(
            "/api/v1/{*rest}",
            any(async || Error::missing("the API does not offer this route")),
        )
        .layer(DefaultBodyLimit::max(LARGEST_BODY))
}

async fn admit(State(api): State<Arc<Api>>, mut request: Request, next: Next) -> Result<Response> {
    let given = request
        .headers()
        .get(header::AUTHORIZATION)
        .and_then(|value| value.to_str().ok()?.split_once(' '));
    let token = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map(|(_, token)| token.trim().to_owned());
    let token = token.ok_or(auth::Error::Unproven(
        "no token was given; send `Authorization: Bearer TOKEN`",
    ))?;
    request.extensions_mut().insert(api.open(&token).await?);
    let mut response = next.run(request).await;
    response
        .headers_mut()
        .insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    Ok(response)
}

/// A query's parameters, with a refusal in the API's own shape.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Send + std::marker::Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        let read = axum::extract::Query::try_from_uri(&parts.uri);
        read.map(|query| Self(query.0))
            .map_err(|error| Error::bad(error.body_text()))
    }
}

/// The parser's message is left out, because it can quote a password.
fn body<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = if bytes.trim_ascii().is_empty() {
        b"{}"
    } else {
        bytes
    };
    let value: Value =
        serde_json::from_slice(bytes).map_err(|_| Error::bad("the body is not JSON"))?;
    serde_path_to_error::deserialize(value).map_err(|error| {
        Error::bad(format!(
            "the body's field `{}` is unknown, incomplete or of another type",
            error.path()
        ))
    })
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Common {
    app_namespace: String,
    project: String,
    refresh: String,
    revision: String,
    cascade: Option<bool>,
    propagation_policy: String,
    upsert: bool,
    id: String,
}

/// The Application that a path names.
struct Subject {
    session: Session,
    name: String,
    pod: Option<String>,
    query: Common,
}

impl<S: Send + std::marker::Sync> FromRequestParts<S> for Subject {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = RawPathParams::from_request_parts(parts, state)
            .await
            .map_err(|error| Error::bad(error.body_text()))?;
        let part = |wanted: &str| {
            path.iter()
                .find(|(key, _)| *key == wanted)
                .map(|(_, value)| value.to_owned())
        };
        let session = parts
            .extensions
            .get::<Session>()
            .cloned()
            .ok_or_else(|| Error::denied("nobody is signed in"))?;
        let Params(query) = Params::from_request_parts(parts, state).await?;
        Ok(Self {
            session,
            name: part("app").unwrap_or_default(),
            pod: part("pod"),
            query,
        })
    }
}

impl Subject {
    async fn app(&self) -> Result<App> {
        self.app_in("", "").await
    }

    /// A body may name the namespace and project too.
    async fn app_in(&self, namespace: &str, project: &str) -> Result<App> {
        let namespace = if namespace.is_empty() {
            &self.query.app_namespace
        } else {
            namespace
        };
        let app = self
            .session
            .app(&self.session.key(namespace, &self.name))
            .await?;
        match [project, &self.query.project]
            .into_iter()
            .find(|it| !it.is_empty() && *it != app.project())
        {
            Some(other) => Err(Error::absent(format_args!(
                "applications.argoproj.io {:?} of project {other:?}",
                self.name
            ))),
            None => Ok(app),
        }
    }

    async fn key(&self) -> Result<AppKey> {
        Ok(AppKey::of(&**self.app().await?))
    }
}

fn items(items: impl serde::Serialize) -> Answer {
    Ok(Json(json!({"metadata": {}, "items": items})))
}

async fn list(Extension(session): Caller, RawQuery(query): RawQuery) -> Answer {
    let pairs: Vec<_> = form_urlencoded::parse(query.unwrap_or_default().as_bytes())
        .into_owned()
        .collect();
    let all = |keys: &[&str]| -> Vec<&str> {
        pairs
            .iter()
            .filter(|(key, value)| keys.contains(&&**key) && !value.is_empty())
            .map(|(_, value)| &**value)
            .collect()
    };
    let selector = Selector::parse(&all(&["selector"]).join(","))?;
    let projects = all(&["projects", "project"]);
    let names = all(&["name"]);
    let repos = all(&["repo"]);
    let among = |wanted: &[&str], value: &str| wanted.is_empty() || wanted.contains(&value);
    let mut apps = session
        .apps(all(&["appNamespace"]).first().unwrap_or(&""))
        .await?;
    apps.retain(|app| {
        let mut sources = app.outline().all_sources();
        among(&projects, app.project())
            && among(&names, app.name())
            && (repos.is_empty() || sources.any(|source| among(&repos, &source.repo_url)))
            && selector.matches(app)
    });
    items(apps)
}

async fn write_spec() -> Error {
    Error::declared_in_git()
}

async fn read(subject: Subject) -> Answer {
    let app = match subject.query.refresh.as_str() {
        "" | "false" => subject.app().await?,
        depth => {
            subject
                .session
                .refresh(&subject.key().await?, depth == "hard")
                .await?
        }
    };
    Ok(Json(json!(*app)))
}

async fn remove(subject: Subject) -> Answer {
    let cascade = match (
        subject.query.cascade,
        subject.query.propagation_policy.as_str(),
    ) {
        (Some(false), _) => None,
        (_, "" | "foreground") => Some(Propagation::Foreground),
        (_, "background") => Some(Propagation::Background),
        _ => {
            return Err(Error::bad(
                "propagationPolicy must be foreground or background",
            ));
        }
    };
    subject
        .session
        .delete(&subject.key().await?, cascade)
        .await
        .map(|()| Json(json!({})))
}

async fn sync(subject: Subject, bytes: Bytes) -> Answer {
    let asked: Sync = body(&bytes)?;
    let key = AppKey::of(&**subject.app_in(&asked.app_namespace, &asked.project).await?);
    Ok(Json(json!(*subject.session.sync(&key, &asked).await?)))
}

async fn rollback(subject: Subject, bytes: Bytes) -> Answer {
    let asked: Rollback = body(&bytes)?;
    let key = AppKey::of(&**subject.app_in(&asked.app_namespace, &asked.project).await?);
    Ok(Json(json!(*subject.session.rollback(&key, &asked).await?)))
}

async fn terminate(subject: Subject) -> Answer {
    subject
        .session
        .terminate(&subject.key().await?, "")
        .await
        .map(|()| Json(json!({})))
}

async fn confirm_deletion(subject: Subject) -> Answer {
    let id = Some(subject.query.id.as_str()).filter(|id| !id.is_empty());
    Ok(Json(json!(
        subject
            .session
            .confirm_deletion(&subject.key().await?, id)
            .await?
    )))
}

async fn data(subject: Subject) -> Answer {
    items(subject.session.data(&subject.app().await?).await?)
}

async fn retained(Extension(session): Caller) -> Answer {
    items(session.retained().await?)
}

async fn delete_retained(Extension(session): Caller, bytes: Bytes) -> Answer {
    Ok(Json(json!(session.delete_retained(&body(&bytes)?).await?)))
}

async fn manifests(subject: Subject) -> Answer {
    let (objects, revisions) = subject
        .session
        .manifests(&subject.app().await?, &subject.query.revision)
        .await?;
    let manifests: Vec<_> = objects.iter().map(|object| object.0.to_string()).collect();
    Ok(Json(
        json!({"manifests": manifests, "revision": revisions.join(",")}),
    ))
}

async fn managed_resources(subject: Subject, Params(pick): Params<Pick>) -> Answer {
    Ok(Json(json!(
        subject
            .session
            .diff(&subject.app().await?, &subject.query.revision, &pick)
            .await?
    )))
}

async fn resource_tree(subject: Subject) -> Answer {
    Ok(Json(
        subject.session.tree(&subject.app().await?).await?.json(),
    ))
}

async fn resource(subject: Subject, Params(pick): Params<Pick>) -> Answer {
    let app = subject.app().await?;
    let tree = subject.session.tree(&app).await?;
    Ok(Json(
        json!({"manifest": subject.session.live_manifest(&app, &tree.one(&pick)?.object).await.0.to_string()}),
    ))
}

async fn actions(subject: Subject, Params(pick): Params<Pick>) -> Answer {
    let app = subject.app().await?;
    let actions = subject
        .session
        .actions(&app, &subject.session.tree(&app).await?.one(&pick)?.object);
    Ok(Json(
        json!({"actions": actions.iter().map(|(action, can)| json!({"name": action.name(), "disabled": !can})).collect::<Value>()}),
    ))
}

async fn act(subject: Subject, Params(pick): Params<Pick>, bytes: Bytes) -> Answer {
    let action: String = body(&bytes)
        .map_err(|_| Error::bad("the body must be the action's name as a JSON string"))?;
    Ok(Json(json!(
        subject
            .session
            .act(&subject.app().await?, &pick, &action, "")
            .await?
            .id()
    )))
}

async fn events(subject: Subject, Params(pick): Params<Pick>) -> Answer {
    let app = subject.app().await?;
    if pick.resource_name.is_empty() && pick.uid.is_empty() {
        return items(subject.session.own_events(&app).await?);
    }
    items(subject.session.tree(&app).await?.events(&pick).await?)
}

async fn logs(
    subject: Subject,
    Params(pick): Params<Pick>,
    Params(mut lines): Params<Lines>,
) -> Result<Response> {
    lines.pod_name = subject.pod.clone().unwrap_or(lines.pod_name);
    Ok(json_lines(
        subject
            .session
            .logs(&subject.app().await?, &pick, &lines)
            .await?,
    ))
}

/// A stream as one JSON value on each line, which proxies are asked not to hold back.
pub fn json_lines(values: impl futures::Stream<Item = Value> + Send + 'static) -> Response {
    let body = Body::from_stream(values.map(|value| Ok::<_, Infallible>(format!("{value}\n"))));
    (
        [
            ("content-type", "application/json"),
            ("x-accel-buffering", "no"),
        ],
        body,
    )
        .into_response()
}

async fn sets(Extension(session): Caller) -> Answer {
    items(session.sets().await?)
}

async fn set(Extension(session): Caller, Path(name): Path<String>) -> Answer {
    Ok(Json(json!(session.set(&name).await?)))
}

async fn approve_set(
    Extension(session): Caller,
    Path(name): Path<String>,
    Params(query): Params<Common>,
) -> Answer {
    Ok(Json(json!(session.approve_set(&name, &query.id).await?)))
}

async fn projects(Extension(session): Caller) -> Answer {
    items(session.projects().await?)
}

async fn project(Extension(session): Caller, Path(name): Path<String>) -> Answer {
    Ok(Json(json!(session.project(&name).await?)))
}

async fn create_token(
    Extension(session): Caller,
    Path((name, role)): Path<(String, String)>,
    bytes: Bytes,
) -> Answer {
    let (token, record) = session.create_token(&name, &role, &body(&bytes)?).await?;
    Ok(Json(
        json!({"token": token, "id": record.id, "exp": record.expires_at}),
    ))
}

async fn delete_token(
    Extension(session): Caller,
    Path((name, role, id)): Path<(String, String, String)>,
    Params(query): Params<Common>,
) -> Answer {
    let id = if query.id.is_empty() { id } else { query.id };
    session
        .delete_token(&name, &role, &id)
        .await
        .map(|()| Json(json!({})))
}

async fn repositories(Extension(session): Caller) -> Answer {
    items(session.repositories().await?)
}

async fn add_repository(
    Extension(session): Caller,
    Params(query): Params<Common>,
    bytes: Bytes,
) -> Answer {
    Ok(Json(json!(
        session.add_repository(&body(&bytes)?, query.upsert).await?
    )))
}

async fn user_info(Extension(session): Caller) -> Answer {
    let groups = session
        .caller()
        .map(auth::Caller::groups)
        .unwrap_or_default();
    Ok(Json(
        json!({"loggedIn": true, "username": session.initiator().await?, "groups": groups}),
    ))
}

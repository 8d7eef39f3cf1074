//! Reads the parts of an API request. What cannot be read is refused in the API's own format.

use axum::{
    extract::{FromRequestParts, Query, RawPathParams},
    http::request::Parts,
};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::Value;
use tenant_model::application::AppKey;

use super::{Error, Result, Session, apps::App};

/// The parameters of a query.
pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequestParts<S> for Params<T> {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self> {
        match Query::try_from_uri(&parts.uri) {
            Ok(Query(parameters)) => Ok(Self(parameters)),
            Err(error) => Err(Error::bad_request(error.body_text())),
        }
    }
}

/// Parses a JSON body; an empty one counts as `{}`. The parser's message is left out of the error,
/// because it can quote a password.
pub(super) fn parse_body<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = if bytes.trim_ascii().is_empty() {
        b"{}"
    } else {
        bytes
    };
    let value: Value =
        serde_json::from_slice(bytes).map_err(|_| Error::bad_request("the body is not JSON"))?;
    serde_path_to_error::deserialize(value).map_err(|error| {
        Error::bad_request(format!(
            "the body's field `{}` is unknown, incomplete or of another type",
            error.path()
        ))
    })
}

/// The query parameters that several routes share.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct CommonParams {
    app_namespace: String,
    project: String,
    pub refresh: String,
    pub revision: String,
    pub cascade: Option<bool>,
    pub propagation_policy: String,
    pub upsert: bool,
    pub id: String,
}

/// A request to one of the routes under `/api/v1/applications/{app}`.
pub(super) struct AppRequest {
    pub session: Session,
    name: String,
    /// The Pod that the path names, if it does.
    pub pod: Option<String>,
    pub query: CommonParams,
}

impl<S: Send + Sync> FromRequestParts<S> for AppRequest {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self> {
        let path = RawPathParams::from_request_parts(parts, state)
            .await
            .map_err(|error| Error::bad_request(error.body_text()))?;
        let segment = |wanted: &str| {
            let (_, value) = path.iter().find(|(key, _)| *key == wanted)?;
            Some(value.to_owned())
        };
        let Some(session) = parts.extensions.get::<Session>().cloned() else {
            return Err(Error::denied("nobody is signed in"));
        };
        let Params(query) = Params::from_request_parts(parts, state).await?;
        Ok(Self {
            session,
            name: segment("app").unwrap_or_default(),
            pod: segment("pod"),
            query,
        })
    }
}

impl AppRequest {
    /// Reads the Application, if the caller may see it.
    pub async fn app(&self) -> Result<App> {
        self.app_in("", "").await
    }

    /// The key of the Application, if the caller may see it.
    pub async fn key(&self) -> Result<AppKey> {
        self.key_in("", "").await
    }

    /// Like [`AppRequest::key`], for a body that may name the namespace and the project too.
    pub async fn key_in(&self, namespace: &str, project: &str) -> Result<AppKey> {
        let app = self.app_in(namespace, project).await?;
        Ok(AppKey::of(&app))
    }

    async fn app_in(&self, namespace: &str, project: &str) -> Result<App> {
        let namespace = if namespace.is_empty() {
            &self.query.app_namespace
        } else {
            namespace
        };
        let key = self.session.key(namespace, &self.name);
        let app = self.session.app(&key).await?;
        for expected in [project, &self.query.project] {
            if !expected.is_empty() && expected != app.project() {
                return Err(Error::no_such(format_args!(
                    "applications.argoproj.io {:?} of project {expected:?}",
                    self.name
                )));
            }
        }
        Ok(app)
    }
}

//! A failed request, in the format that Argo CD's clients read.

use axum::{
    Json,
    http::{StatusCode, header::WWW_AUTHENTICATE},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use tandem_manifest::{Code, Problem, code};
use tenant_model::application::{
    request,
    status::{Detail, Explanation},
};

use crate::auth;

/// Why a request has failed. The message ends with a stable code.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    /// The HTTP status.
    pub status: StatusCode,
    /// The cause and the remedy.
    pub message: String,
    /// The same, problem by problem, for the console. They are not in the response's body.
    pub details: Vec<Detail>,
}

/// The outcome of a request.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn new(status: StatusCode, code: Code, message: impl Into<String>) -> Self {
        Self::of(status, &[Problem::new(code, message)])
    }

    /// Problems that were found elsewhere.
    pub fn of(status: StatusCode, problems: &[Problem]) -> Self {
        let Explanation { message, details } = Explanation::of(problems);
        Self {
            status,
            message,
            details,
        }
    }

    /// `what` does not exist, or the caller may not see it. The two look the same on purpose.
    pub fn no_such(what: impl std::fmt::Display) -> Self {
        Self::not_found(format!("{what} not found"))
    }

    /// Like [`Error::no_such`], with a complete message.
    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, code::NOT_FOUND, message)
    }

    /// The caller lacks a permission.
    pub fn denied(message: impl Into<String>) -> Self {
        Self::new(
            StatusCode::FORBIDDEN,
            code::PERMISSION_DENIED,
            format!("permission denied: {}", message.into()),
        )
    }

    /// The change can only be made by a commit, whoever the caller is.
    pub fn only_through_git(message: impl Into<String>) -> Self {
        Self::new(
            StatusCode::FORBIDDEN,
            code::ONLY_THROUGH_GIT,
            format!("permission denied: {}", message.into()),
        )
    }

    /// The refusal of a request to create an Application or change its spec.
    pub fn declared_in_git() -> Self {
        Self::only_through_git(
            "applications are created and changed by a commit to the repository that declares them",
        )
    }

    /// The request is malformed.
    pub fn bad_request(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, code::BAD_REQUEST, message)
    }

    /// The request conflicts with the current state.
    pub fn conflict(message: impl Into<String>) -> Self {
        Self::new(StatusCode::CONFLICT, code::WRONG_STATE, message)
    }

    /// It may work later.
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::new(
            StatusCode::SERVICE_UNAVAILABLE,
            code::API_UNAVAILABLE,
            message,
        )
    }

    /// The response's body, whose `code` is gRPC's.
    pub fn body(&self) -> Value {
        let code = match self.status.as_u16() {
            400 => 3,
            401 => 16,
            403 => 7,
            404 => 5,
            409 | 422 => 9,
            _ => 14,
        };
        json!({"error": self.message, "code": code, "message": self.message})
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let challenge =
            (self.status == StatusCode::UNAUTHORIZED).then_some([(WWW_AUTHENTICATE, "Bearer")]);
        (self.status, challenge, Json(self.body())).into_response()
    }
}

impl From<auth::Error> for Error {
    fn from(error: auth::Error) -> Self {
        let message = error.to_string();
        match error {
            auth::Error::Unauthenticated(_) => {
                Self::new(StatusCode::UNAUTHORIZED, code::NOT_LOGGED_IN, message)
            }
            auth::Error::NotReady
            | auth::Error::Provider(_)
            | auth::Error::CreateSession(_)
            | auth::Error::DeleteSession(_) => Self::unavailable(message),
        }
    }
}

impl From<auth::Rejection> for Error {
    fn from(rejection: auth::Rejection) -> Self {
        auth::Error::from(rejection).into()
    }
}

impl From<tandem_sync::Error> for Error {
    fn from(error: tandem_sync::Error) -> Self {
        let status = match (&error, error.status()) {
            (tandem_sync::Error::BadName(_), _) | (_, Some(400 | 422)) => StatusCode::BAD_REQUEST,
            // A 401 here is about the engine's own credentials, and must not look like one about
            // the caller's.
            (_, Some(401 | 403)) => StatusCode::FORBIDDEN,
            (_, Some(404)) => StatusCode::NOT_FOUND,
            (_, Some(409)) => StatusCode::CONFLICT,
            _ => StatusCode::SERVICE_UNAVAILABLE,
        };
        Self::of(status, &[error.problem()])
    }
}

impl From<request::Error> for Error {
    fn from(error: request::Error) -> Self {
        match error {
            request::Error::UnknownDeployment(_) => Self::bad_request(error.to_string()),
            _ => Self::conflict(error.to_string()),
        }
    }
}

impl From<Vec<Problem>> for Error {
    fn from(problems: Vec<Problem>) -> Self {
        Self::of(StatusCode::UNPROCESSABLE_ENTITY, &problems)
    }
}

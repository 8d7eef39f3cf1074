//! Why a webhook request is refused. The response is one line of plain text.

use axum::{
    http::StatusCode,
    response::{IntoResponse, Response},
};

use super::{MAX_BODY_BYTES, sender::SECRET};

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("only GitHub's, GitLab's and Gitea's webhooks are supported")]
    UnknownSender,
    #[error("webhooks need a secret: set {key} in the Secret {SECRET}")]
    NoSecret { key: &'static str },
    #[error("the limit is {} MiB", MAX_BODY_BYTES >> 20)]
    TooLarge,
    #[error("the body was cut short")]
    Truncated,
    #[error("too many requests at once")]
    Overloaded,
    #[error("the request took too long")]
    TimedOut,
    #[error("the signature or token does not match {SECRET}")]
    WrongSignature,
    #[error("the body is not a push event in JSON")]
    InvalidPayload,
    #[error("not everything could be refreshed; see the engine's log")]
    RefreshFailed,
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = match self {
            Self::UnknownSender | Self::Truncated | Self::InvalidPayload => StatusCode::BAD_REQUEST,
            Self::NoSecret { .. } => StatusCode::FORBIDDEN,
            Self::TooLarge => StatusCode::PAYLOAD_TOO_LARGE,
            Self::Overloaded | Self::RefreshFailed => StatusCode::SERVICE_UNAVAILABLE,
            Self::TimedOut => StatusCode::REQUEST_TIMEOUT,
            Self::WrongSignature => StatusCode::UNAUTHORIZED,
        };
        (status, format!("{self}\n")).into_response()
    }
}

//! Why a caller is not authenticated: either their credential is rejected, or it cannot be checked.

use super::provider::ProviderError;

/// A failure to authenticate a caller, or to start or end their session.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The credential is not accepted. Every other variant may succeed on a retry.
    #[error(transparent)]
    Unauthenticated(#[from] Rejection),
    /// The watches are behind, so a revocation could be missed.
    #[error("the engine cannot read its projects and tokens now; its log says why")]
    NotReady,
    /// The identity provider is unreachable or misconfigured.
    #[error("cannot use the identity provider: {0}")]
    Provider(ProviderError),
    /// A session's Secret could not be created.
    #[error("cannot store the session: {0}")]
    CreateSession(tandem_sync::Error),
    /// A session's Secret could not be deleted.
    #[error("the session has not ended; try again: {0}")]
    DeleteSession(tandem_sync::Error),
}

impl From<ProviderError> for Error {
    fn from(error: ProviderError) -> Self {
        Self::Provider(error)
    }
}

/// Why a credential is not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejection {
    /// The request has no bearer token.
    #[error("no token was given; send `Authorization: Bearer TOKEN`")]
    NoToken,
    /// No record matches the token, and the identity provider has not signed it.
    #[error("the token is unknown or revoked")]
    UnknownToken,
    /// A project token is past its expiry.
    #[error("the token has expired; ask for a new one")]
    ProjectTokenExpired,
    /// A project token has outlived its role.
    #[error("the token's role or project no longer exists")]
    RoleRemoved,
    /// A command-line token has outlived its console session.
    #[error("the token's console session has ended; sign in for a new token")]
    SessionEnded,
    /// An ID token's `iss` is not the configured issuer.
    #[error("the token is from another issuer")]
    WrongIssuer,
    /// An ID token's `aud` has no allowed audience.
    #[error("the token is meant for another client")]
    WrongAudience,
    /// An ID token's `exp` is in the past.
    #[error("the token has expired; sign in again")]
    IdTokenExpired,
    /// An ID token's `nbf` is in the future.
    #[error("the token is not valid yet")]
    NotValidYet,
    /// An ID token lacks the claim with the user's name.
    #[error("the token names no user")]
    NoUsername,
    /// The groups can only be fetched with an access token, which a bearer request does not have.
    #[error(
        "an ID token does not tell your groups; sign in to the console, whose account page has a \
         token"
    )]
    GroupsNotInToken,
    /// The session would be too large to store.
    #[error("you have too many groups for a session; have the provider send fewer")]
    TooManyGroups,
    /// The browser has returned from the identity provider without the login cookie.
    #[error("this login did not start here, or took too long; try again")]
    NoLoginCookie,
    /// The `state` or the `nonce` does not match the login cookie.
    #[error("this login did not start in this browser; try again")]
    LoginMismatch,
}

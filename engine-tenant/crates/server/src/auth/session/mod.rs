//! Console sessions. A session is valid for as long as a Secret holds its digest, so every replica
//! sees it start and end.
//!
//! ```text
//! cookie               tds1.EXPIRY.RANDOM
//!   │ hash
//! command-line token   tdc1.EXPIRY.HASH
//!   │ hash
//! digest, in the Secret
//! ```
//!
//! Neither hash can be reversed, and none of the three contains the token that the user logged in
//! with.

mod store;

use serde::{Deserialize, Serialize};

pub(super) use self::store::Sessions;
use super::{
    Error, Person, Rejection,
    token::{derive, random},
};

const COOKIE_PREFIX: &str = "tds1.";
const COMMAND_LINE_PREFIX: &str = "tdc1.";

/// Why a session has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EndReason {
    /// It has reached its expiry.
    Expired,
    /// This browser has logged out.
    LoggedOut,
    /// Its record is gone.
    Ended,
    /// The token that it began with was revoked.
    Revoked,
    /// That token's role or project is gone.
    RoleRemoved,
    /// The identity provider, or what is made of its claims, has changed.
    SettingsChanged,
}

impl EndReason {
    const ALL: [Self; 6] = [
        Self::Expired,
        Self::LoggedOut,
        Self::Ended,
        Self::Revoked,
        Self::RoleRemoved,
        Self::SettingsChanged,
    ];

    /// The inverse of [`EndReason::as_str`].
    pub fn parse(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|reason| reason.as_str() == text)
    }

    /// Its name in a URL or an annotation.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::LoggedOut => "signed-out",
            Self::Ended => "ended",
            Self::Revoked => "revoked",
            Self::RoleRemoved => "role-removed",
            Self::SettingsChanged => "settings-changed",
        }
    }

    /// What the login page says.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Expired => "Your session has expired. Sign in again.",
            Self::LoggedOut => "You have signed out.",
            Self::Ended => {
                "Your session was ended by a sign-out, an administrator or too many newer sign-ins."
            }
            Self::Revoked => {
                "Your session has ended because its token was revoked. Ask for a new token."
            }
            Self::RoleRemoved => {
                "Your session has ended because its token’s role or project was removed."
            }
            Self::SettingsChanged => {
                "Your session has ended because the single sign-on settings have changed."
            }
        }
    }
}

/// Why a session cannot be resumed.
#[derive(Debug, thiserror::Error)]
pub enum ResumeError {
    /// It has ended.
    #[error("{}", .0.explanation())]
    Ended(EndReason),
    /// It cannot be checked now.
    #[error(transparent)]
    Unavailable(#[from] Error),
}

impl From<ResumeError> for Error {
    fn from(error: ResumeError) -> Self {
        match error {
            ResumeError::Ended(_) => Rejection::SessionEnded.into(),
            ResumeError::Unavailable(error) => error,
        }
    }
}

/// The secret value that a browser keeps for its session.
#[derive(Clone)]
pub struct SessionCookie {
    text: String,
    expires_at: i64,
}

/// The expiry in a cookie or token. It is there so that a session is still reported as expired
/// after its Secret has been deleted.
fn expiry(text: &str, prefix: &str) -> Option<i64> {
    let (seconds, _rest) = text.strip_prefix(prefix)?.split_once('.')?;
    seconds.parse().ok()
}

impl SessionCookie {
    fn new(expires_at: i64) -> Self {
        Self {
            text: format!("{COOKIE_PREFIX}{expires_at}.{}", random()),
            expires_at,
        }
    }

    /// `None` unless the text has a cookie's form.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self {
            expires_at: expiry(text, COOKIE_PREFIX)?,
            text: text.into(),
        })
    }

    /// Its value.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// A bearer token that acts for the session until that ends.
    pub fn command_line_token(&self) -> String {
        format!(
            "{COMMAND_LINE_PREFIX}{}.{}",
            self.expires_at,
            derive("command line", &self.text)
        )
    }

    /// The key that its session is stored under.
    pub fn key(&self) -> SessionKey {
        SessionKey {
            digest: derive("session", &self.command_line_token()),
            expires_at: self.expires_at,
        }
    }
}

/// Identifies a session, and cannot be turned into a credential for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SessionKey {
    digest: String,
    expires_at: i64,
}

impl SessionKey {
    /// `None` unless the text has the form of [`SessionCookie::command_line_token`].
    pub(super) fn of_command_line(token: &str) -> Option<Self> {
        Some(Self {
            expires_at: expiry(token, COMMAND_LINE_PREFIX)?,
            digest: derive("session", token),
        })
    }
}

/// Whose a session is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Holder {
    /// A project's token, by the name of its Secret and the digest of its record.
    Token { secret: String, digest: String },
    /// A person, with the digest of the settings that they logged in under.
    Person {
        person: Person,
        settings: Option<String>,
    },
}

/// What the sessions of one holder have in common.
#[derive(PartialEq, Eq, Hash)]
enum HolderId<'a> {
    Token(&'a str),
    Person(&'a str),
}

impl Holder {
    fn id(&self) -> HolderId<'_> {
        match self {
            Self::Token { secret, .. } => HolderId::Token(secret),
            Self::Person { person, .. } => HolderId::Person(&person.name),
        }
    }
}

/// What is stored of a session, in format 1. Times are in seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct StoredSession {
    digest: String,
    pub holder: Holder,
    pub started_at: i64,
    pub expires_at: i64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_and_its_token_find_one_session_but_neither_passes_for_the_other() {
        let cookie = SessionCookie::new(20);
        let token = cookie.command_line_token();
        assert_eq!(SessionKey::of_command_line(&token), Some(cookie.key()));
        assert_eq!(
            SessionCookie::parse(cookie.text()).map(|read| read.key()),
            Some(cookie.key())
        );
        assert!(
            SessionCookie::parse(&token).is_none()
                && SessionKey::of_command_line(cookie.text()).is_none()
        );
        for altered in [
            cookie.text().replace(".20.", ".30."),
            token.replace("tdc1", "tds1"),
        ] {
            assert_ne!(
                SessionCookie::parse(&altered).unwrap().key().digest,
                cookie.key().digest
            );
        }
    }
}

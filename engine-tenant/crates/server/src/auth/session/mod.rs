//! Console sessions. A session counts for as long as a Secret holds its digest, so every replica
//! sees it begin and end.
//!
//! ```text
//! cookie  tds1.EXPIRY.RANDOM ─hash─▶ command line's token  tdc1.EXPIRY.HASH ─hash─▶ digest, in the Secret
//! ```
//!
//! Neither arrow can be reversed, and the token that someone signed in with is in none of the
//! three.

mod store;

use serde::{Deserialize, Serialize};

pub(super) use self::store::Sessions;
use super::{
    Error, Person,
    token::{derive, random},
};

const COOKIE_PREFIX: &str = "tds1.";
const COMMAND_LINE_PREFIX: &str = "tdc1.";

/// Why a session is over.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// Its time is up.
    Expired,
    /// This browser has signed out.
    SignedOut,
    /// Its record is gone.
    Ended,
    /// The token that it began with was revoked.
    Revoked,
    /// That token's role or project is gone.
    RoleRemoved,
    /// The identity provider, or what is made of its claims, has changed.
    SettingsChanged,
}

impl Ending {
    const ALL: [Self; 6] = [
        Self::Expired,
        Self::SignedOut,
        Self::Ended,
        Self::Revoked,
        Self::RoleRemoved,
        Self::SettingsChanged,
    ];

    /// The one that has this [`Ending::word`].
    pub fn named(word: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|ending| ending.word() == word)
    }

    /// A word for a URL or an annotation.
    pub fn word(self) -> &'static str {
        match self {
            Self::Expired => "expired",
            Self::SignedOut => "signed-out",
            Self::Ended => "ended",
            Self::Revoked => "revoked",
            Self::RoleRemoved => "role-removed",
            Self::SettingsChanged => "settings-changed",
        }
    }

    /// What the sign-in page says.
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Expired => "Your session has expired. Sign in again.",
            Self::SignedOut => "You have signed out.",
            Self::Ended => {
                "Your session was ended by a sign-out, an administrator or too many newer \
                 sign-ins."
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

/// Why a session does not open.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    /// It is over.
    #[error("{}", .0.explanation())]
    Ended(Ending),
    /// It cannot be checked now.
    #[error(transparent)]
    Unchecked(#[from] Error),
}

impl From<Ending> for Refusal {
    fn from(ending: Ending) -> Self {
        Self::Ended(ending)
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Ended(_) => {
                Self::Unproven("the token's console session has ended; sign in for a new token")
            }
            Refusal::Unchecked(error) => error,
        }
    }
}

/// What a browser keeps.
#[derive(Clone)]
pub struct Cookie {
    text: String,
    expires_at: i64,
}

/// The expiry is in the text so that a session can be told to have expired after its record is
/// swept.
fn expiry(text: &str, prefix: &str) -> Option<i64> {
    text.strip_prefix(prefix)?.split_once('.')?.0.parse().ok()
}

impl Cookie {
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

    /// What finds its session.
    pub fn key(&self) -> Key {
        Key {
            digest: derive("session", &self.command_line_token()),
            expires_at: self.expires_at,
        }
    }
}

/// Finds a session, and cannot be turned into a credential for it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    digest: String,
    expires_at: i64,
}

impl Key {
    /// `None` unless the text has the form of [`Cookie::command_line_token`].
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
    /// A person, with the digest of the settings that they signed in under.
    Person {
        person: Person,
        settings: Option<String>,
    },
}

impl Holder {
    fn id(&self) -> (bool, &str) {
        match self {
            Self::Token { secret, .. } => (false, secret),
            Self::Person { person, .. } => (true, &person.name),
        }
    }
}

/// What is stored of a session, in format 1. Times are in seconds since 1970.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Stored {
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
        let cookie = Cookie::new(20);
        let token = cookie.command_line_token();
        assert_eq!(Key::of_command_line(&token), Some(cookie.key()));
        assert_eq!(
            Cookie::parse(cookie.text()).map(|read| read.key()),
            Some(cookie.key())
        );
        assert!(Cookie::parse(&token).is_none() && Key::of_command_line(cookie.text()).is_none());
        for altered in [
            cookie.text().replace(".20.", ".30."),
            token.replace("tdc1", "tds1"),
        ] {
            assert_ne!(
                Cookie::parse(&altered).unwrap().key().digest,
                cookie.key().digest
            );
        }
    }
}

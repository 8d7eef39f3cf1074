//! Validates an ID token's claims, and maps them to a user name and groups.

use serde_json::Value;

use super::Config;
use crate::auth::{Person, Rejection};

/// How far ahead of ours a provider's clock may be.
const CLOCK_SKEW_SECONDS: i64 = 60;

/// What a token says of the user's email address.
#[derive(PartialEq, Eq)]
enum EmailStatus {
    Verified,
    Unverified,
    /// Entra ID never says, so there the settings must select the address.
    NotStated,
}

impl EmailStatus {
    fn of(claims: &Value) -> Self {
        match &claims["email_verified"] {
            Value::Null => Self::NotStated,
            Value::Bool(true) => Self::Verified,
            // Some providers send the flag as text.
            Value::String(text) if text == "true" => Self::Verified,
            _ => Self::Unverified,
        }
    }
}

impl Config {
    /// The person whom a signed token's claims describe, if they are valid at the time `now`.
    pub fn person(&self, claims: &Value, now: i64) -> Result<Person, Rejection> {
        let expires_at = seconds(&claims["exp"]).unwrap_or(0);
        if claims["iss"] != self.issuer {
            return Err(Rejection::WrongIssuer);
        }
        if !texts(&claims["aud"]).any(|audience| self.allows_audience(audience)) {
            return Err(Rejection::WrongAudience);
        }
        if expires_at <= now {
            return Err(Rejection::IdTokenExpired);
        }
        if seconds(&claims["nbf"]).is_some_and(|start| start > now + CLOCK_SKEW_SECONDS) {
            return Err(Rejection::NotValidYet);
        }
        let name = self.username(claims).ok_or(Rejection::NoUsername)?;
        let ids = texts(&claims["sub"]).chain(texts(&claims["federated_claims"]["user_id"]));
        let with_prefix = |name: &str| format!("{}{name}", self.username_prefix);
        Ok(Person {
            name: with_prefix(name),
            ids: ids.map(with_prefix).collect(),
            groups: self.groups(claims),
            expires_at,
        })
    }

    fn allows_audience(&self, audience: &str) -> bool {
        if self.allowed_audiences.is_empty() {
            return audience == self.client_id || audience == self.cli_client_id;
        }
        self.allowed_audiences
            .iter()
            .any(|allowed| allowed == audience)
    }

    fn username<'a>(&self, claims: &'a Value) -> Option<&'a str> {
        let text = |name: &str| {
            let text = trusted_claim(claims, name).as_str();
            text.filter(|text| !text.is_empty())
        };
        if let Some(name) = &self.username_claim {
            return text(name);
        }
        let prefers_email = EmailStatus::of(claims) == EmailStatus::Verified
            || self.scopes.iter().any(|scope| scope == "email");
        if prefers_email {
            text("email").or(text("sub"))
        } else {
            text("sub")
        }
    }

    fn groups(&self, claims: &Value) -> Vec<String> {
        let mut groups = Vec::new();
        for scope in &self.scopes {
            let name = match scope.as_str() {
                "groups" => self.groups_claim(),
                other => other,
            };
            for group in texts(trusted_claim(claims, name)) {
                groups.push(format!("{}{group}", self.groups_prefix));
            }
        }
        groups
    }
}

/// The claim `name`. An email address that the token marks as unverified is treated as absent.
fn trusted_claim<'a>(claims: &'a Value, name: &str) -> &'a Value {
    if name == "email" && EmailStatus::of(claims) == EmailStatus::Unverified {
        &Value::Null
    } else {
        &claims[name]
    }
}

/// A claim that is a time, in seconds since 1970.
fn seconds(claim: &Value) -> Option<i64> {
    claim.as_f64().map(|seconds| seconds as i64)
}

/// The non-empty strings of a claim that is one string or a list of them.
fn texts(claim: &Value) -> impl Iterator<Item = &str> {
    let items = match claim {
        Value::Array(items) => items.as_slice(),
        single => std::slice::from_ref(single),
    };
    items
        .iter()
        .filter_map(Value::as_str)
        .filter(|text| !text.is_empty())
}

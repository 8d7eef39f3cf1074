//! Reads and sets the console's cookies.

use std::{convert::Infallible, sync::Arc};

use axum::{
    extract::FromRequestParts,
    http::{HeaderName, header, request::Parts},
    response::AppendHeaders,
};
use tandem_service::run::Encrypted;

use super::extract::header_text;
use crate::api::Api;

/// The cookie with the [session](crate::auth::session).
pub const SESSION: &str = "tandem-session";
/// Its value for a while after logging out.
pub const LOGGED_OUT: &str = "signed-out";

/// A request's cookies, and whether it has come over HTTPS.
pub struct Cookies {
    pairs: Vec<(String, String)>,
    is_secure: bool,
}

/// The header that sets a cookie.
pub type SetCookie = AppendHeaders<[(HeaderName, String); 1]>;

/// Whether the browser has used HTTPS, to the engine or to a proxy in front of it.
fn is_secure(parts: &Parts, api: &Api) -> bool {
    let has_tls = parts.extensions.get::<Encrypted>().is_some();
    let proxy_has_tls = header_text(&parts.headers, "x-forwarded-proto")
        .is_some_and(|schemes| schemes.starts_with("https"));
    let provider = api.authorizer.provider();
    let is_configured_https_host = match (&*provider, header_text(&parts.headers, "host")) {
        (Some(provider), Some(host)) => provider.config.console == format!("https://{host}"),
        _ => false,
    };
    has_tls || proxy_has_tls || is_configured_https_host
}

impl FromRequestParts<Arc<Api>> for Cookies {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, api: &Arc<Api>) -> Result<Self, Infallible> {
        let pairs = parts
            .headers
            .get_all(header::COOKIE)
            .iter()
            .filter_map(|value| value.to_str().ok())
            .flat_map(|line| line.split(';'))
            .filter_map(|pair| pair.trim().split_once('='))
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        Ok(Self {
            pairs,
            is_secure: is_secure(parts, api),
        })
    }
}

impl Cookies {
    /// The prefix keeps a neighbouring subdomain from setting the cookie.
    fn full_name(&self, name: &str) -> String {
        let prefix = if self.is_secure { "__Host-" } else { "" };
        format!("{prefix}{name}")
    }

    /// A cookie's value; empty if it is not set.
    pub fn get(&self, name: &str) -> &str {
        let name = self.full_name(name);
        self.pairs
            .iter()
            .find(|(found, _)| *found == name)
            .map_or("", |(_, value)| value)
    }

    /// The header that sets a cookie for some seconds; 0 removes it. The value must be safe in a
    /// header.
    pub fn set(&self, name: &str, value: &str, seconds: i64) -> SetCookie {
        let name = self.full_name(name);
        let secure = if self.is_secure { "; Secure" } else { "" };
        let line =
            format!("{name}={value}; Max-Age={seconds}; Path=/; HttpOnly; SameSite=Lax{secure}");
        AppendHeaders([(header::SET_COOKIE, line)])
    }
}

//! Parses and compares repository URLs.
//!
//! Comparing and fetching use the same parser, so that no URL can mean one repository to a rule and
//! another to the server.

use std::path::PathBuf;

use percent_encoding::percent_decode_str;
use tandem_manifest::mask::HIDDEN;
use url::Url;

use super::{Auth, redact};

const FORMS: &str = "write https://HOST/PATH, ssh://USER@HOST/PATH or USER@HOST:PATH";

/// Why an address is invalid. No message quotes the address, which may contain a password.
#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("the address holds a control character or a backslash; {FORMS}")]
    ForbiddenCharacter,
    #[error("the address is malformed ({0}); {FORMS}")]
    MalformedUrl(url::ParseError),
    #[error("the address is malformed; {FORMS}")]
    MalformedSsh,
    #[error("the address holds a `?` or `#`; give the revision and path in their own fields")]
    QueryOrFragment,
    #[error("the address has no scheme; {FORMS}")]
    NoScheme,
    #[error("the address has a scheme that is not supported; {FORMS}")]
    UnsupportedScheme,
    #[error("the address holds `..` or a control character; write the repository's own path")]
    UnsafePath,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) enum Address {
    Http(Url),
    Ssh(SshAddress),
    Local(PathBuf),
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct SshAddress {
    pub user: String,
    /// In lower case, and without brackets if it is an IPv6 address.
    pub host: String,
    pub port: u16,
    /// The path as it is sent to the server.
    pub path: String,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let text = text.trim();
        if text.contains(|c: char| c.is_control() || c == '\\') {
            return Err(Error::ForbiddenCharacter);
        }
        if text.starts_with('/') {
            return Ok(Self::Local(checked_path(text)?.into()));
        }
        if !text.contains("://") {
            return SshAddress::parse_scp_style(text).map(Self::Ssh);
        }
        let url = Url::parse(text).map_err(Error::MalformedUrl)?;
        if url.query().is_some() || url.fragment().is_some() {
            return Err(Error::QueryOrFragment);
        }
        // A server may decode `..%2F`, and so serve a different repository from the one that a rule
        // allowed.
        let path = decode(url.path());
        checked_path(&path)?;
        match url.scheme() {
            "http" | "https" => Ok(Self::Http(url)),
            "ssh" | "git+ssh" => {
                let path = path
                    .strip_prefix("/~")
                    .map_or(path.clone(), |home| format!("~{home}"));
                let user = decode(url.username());
                let host = url.host_str().unwrap_or_default();
                SshAddress::new(&user, host, url.port().unwrap_or(22), &path).map(Self::Ssh)
            }
            "file" if url.host().is_none() => Ok(Self::Local(path.into())),
            _ => Err(Error::UnsupportedScheme),
        }
    }

    pub fn same_server(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Http(a), Self::Http(b)) => a.origin() == b.origin(),
            (Self::Ssh(a), Self::Ssh(b)) => (&a.host, a.port) == (&b.host, b.port),
            (Self::Local(_), Self::Local(_)) => true,
            _ => false,
        }
    }

    /// The host and path, which name a repository however it is reached.
    fn host_and_path(&self) -> String {
        let (host, path) = match self {
            Self::Http(url) => (
                url.host_str().unwrap_or_default().trim_matches(['[', ']']),
                decode(url.path()),
            ),
            Self::Ssh(ssh) => (ssh.host.as_str(), ssh.path.clone()),
            Self::Local(path) => ("", path.display().to_string()),
        };
        format!("{host}/{}", without_suffix(&path).trim_start_matches('/')).to_lowercase()
    }
}

impl SshAddress {
    fn new(user: &str, host: &str, port: u16, path: &str) -> Result<Self, Error> {
        let host = host.trim_matches(['[', ']']).to_lowercase();
        let is_name = !host.is_empty()
            && host
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "-._:".contains(c));
        // The path becomes an argument of a program on the server, where a leading dash would make
        // it an option.
        if !is_name
            || path.trim_matches('/').is_empty()
            || path.starts_with('-')
            || user.contains([':', '/'])
        {
            return Err(Error::MalformedSsh);
        }
        let user = if user.is_empty() { "git" } else { user };
        Ok(Self {
            user: user.into(),
            host,
            port,
            path: checked_path(path)?.into(),
        })
    }

    /// Reads `user@host:path`.
    fn parse_scp_style(text: &str) -> Result<Self, Error> {
        let split = text.split_once("]:").or_else(|| text.split_once(':'));
        let (server, path) = split.ok_or(Error::NoScheme)?;
        let (user, host) = server.rsplit_once('@').unwrap_or(("", server));
        Self::new(user, host, 22, path)
    }
}

fn checked_path(path: &str) -> Result<&str, Error> {
    let has_parent_segment = path
        .split(['/', '\\'])
        .any(|part| part.split(';').next() == Some(".."));
    if has_parent_segment || path.contains(char::is_control) {
        return Err(Error::UnsafePath);
    }
    Ok(path)
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

fn without_suffix(path: &str) -> &str {
    let path = path.trim_end_matches('/');
    path.strip_suffix(".git")
        .unwrap_or(path)
        .trim_end_matches('/')
}

/// The credential in a URL. A redaction placeholder does not count as one.
pub(super) fn login(url: &Url) -> Auth {
    match (url.username(), url.password()) {
        ("" | HIDDEN, None) => Auth::None,
        (username, password) => Auth::Basic {
            username: decode(username),
            password: decode(password.unwrap_or("")),
        },
    }
}

/// The canonical form of an address, for comparisons only: lower case, with no HTTP login, default
/// port, `.git` or final slash, and with SSH addresses as `ssh://user@host/path`. `None` if the
/// address is invalid.
pub fn normalize(url: &str) -> Option<String> {
    let whole = match Address::parse(url).ok()? {
        Address::Http(url) => format!(
            "{}{}",
            url.origin().ascii_serialization(),
            decode(url.path())
        ),
        Address::Ssh(SshAddress {
            user,
            host,
            port,
            path,
        }) => {
            let host = if host.contains(':') {
                format!("[{host}]")
            } else {
                host
            };
            let port = if port == 22 {
                String::new()
            } else {
                format!(":{port}")
            };
            format!("ssh://{user}@{host}{port}/{}", path.trim_start_matches('/'))
        }
        Address::Local(path) => format!("file://{}", path.display()),
    };
    Some(without_suffix(&whole.to_lowercase()).into())
}

/// Whether two addresses have the same host and path, whatever their scheme, user and port. This is
/// suitable for matching a push event to a repository, but too loose for deciding what is allowed.
pub fn same_repository(a: &str, b: &str) -> bool {
    match (Address::parse(a), Address::parse(b)) {
        (Ok(a), Ok(b)) => a.host_and_path() == b.host_and_path(),
        _ => false,
    }
}

/// Resolves a submodule's address as Git does: one that starts with `./` or `../` is relative to
/// its parent's.
pub(super) fn resolve(parent: &str, url: &str) -> Option<String> {
    if !url.starts_with("./") && !url.starts_with("../") {
        return Some(url.into());
    }
    let (server, path) = match Address::parse(parent).ok()? {
        Address::Http(url) => (url.origin().ascii_serialization(), url.path().to_owned()),
        Address::Local(path) => (String::new(), path.display().to_string()),
        Address::Ssh(_) => {
            let parent = redact(parent);
            let start = match parent.split_once("://") {
                Some((_, rest)) => parent.len() - rest.len() + rest.find('/')?,
                None => parent.find("]:").map_or(parent.find(':')? + 1, |at| at + 2),
            };
            (parent[..start].into(), parent[start..].into())
        }
    };
    let mut parts: Vec<_> = path.split('/').filter(|part| !part.is_empty()).collect();
    for part in url.split('/') {
        match part {
            "" | "." => {}
            ".." => {
                parts.pop()?;
            }
            part => parts.push(part),
        }
    }
    let slash = if path.starts_with('/') { "/" } else { "" };
    Some(format!("{server}{slash}{}", parts.join("/")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_submodule_address_stays_on_its_parents_server() {
        for (parent, url, expected) in [
            (
                "https://u:p@example.com/team/app.git/",
                "../lib.git",
                Some("https://example.com/team/lib.git"),
            ),
            (
                "https://example.com/team/app",
                "./lib",
                Some("https://example.com/team/app/lib"),
            ),
            (
                "git@example.com:team/app.git",
                "../../other/lib",
                Some("git@example.com:other/lib"),
            ),
            (
                "ssh://git@example.com:2222/team/app",
                "../lib",
                Some("ssh://git@example.com:2222/team/lib"),
            ),
            ("/srv/git/app", "../lib", Some("/srv/git/lib")),
            ("https://example.com/app", "../../example.org/lib", None),
            (
                "https://example.com/app",
                "git@example.org:lib",
                Some("git@example.org:lib"),
            ),
        ] {
            assert_eq!(
                resolve(parent, url).as_deref(),
                expected,
                "{parent} + {url}"
            );
        }
    }
}

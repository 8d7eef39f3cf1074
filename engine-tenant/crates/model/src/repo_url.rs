//! Normalises repository URLs, so that another spelling of a URL can neither bypass a project rule
//! nor obtain another repository's credential.
//!
//! Globs and chart registries are normalised too, and no URL parser accepts those. So normalising
//! works on the text, and a URL is refused unless the parser that fetches it would read the same
//! host and path.

use std::fmt;

use tandem_manifest::{Problem, code};

/// A repository's URL that can be compared with others. It is displayed without a user or password.
#[derive(Clone, PartialEq, Eq)]
pub struct RepoUrl {
    fetch_url: String,
    normalised: String,
    display: String,
    is_local: bool,
}

impl RepoUrl {
    /// Reads an address. One that is neither `scheme://…` nor `user@host:path` is a path on the
    /// engine's own disk.
    pub fn parse(url: &str) -> Result<Self, Problem> {
        let url = url.trim();
        let parts = match split(url) {
            Some(parts) if !parts.scheme.eq_ignore_ascii_case("file") => parts,
            _ => {
                return Ok(Self {
                    fetch_url: url.into(),
                    normalised: normalise(url),
                    display: url.into(),
                    is_local: true,
                });
            }
        };
        if is_ambiguous(url, &parts) {
            let message = "a repository's URL has a query, a fragment, an escaped character, an \
                           unusual spelling of its host or an empty, `.` or `..` part, which \
                           could lead to another repository; write its plain URL";
            return Err(Problem::new(code::INVALID_SOURCE, message));
        }
        let display = match parts.user {
            Some(user) if user.contains(':') || parts.scheme != "ssh" => {
                url.replacen(&format!("{user}@"), "", 1)
            }
            _ => url.into(),
        };
        Ok(Self {
            fetch_url: url.into(),
            normalised: normalise(url),
            display,
            is_local: false,
        })
    }

    /// Reads the address of a chart repository, where one with no scheme is an OCI registry.
    pub fn of_charts(url: &str) -> Result<Self, Problem> {
        if url.contains("://") {
            Self::parse(url)
        } else {
            Self::parse(&format!("oci://{}", url.trim()))
        }
    }

    /// The address to fetch from. It may hold a password, so it is never shown.
    pub fn fetch_url(&self) -> &str {
        &self.fetch_url
    }

    /// Whether this is a path on the engine's own disk.
    pub fn is_local(&self) -> bool {
        self.is_local
    }

    /// The normalised URL, which patterns are matched against.
    pub fn normalised(&self) -> &str {
        &self.normalised
    }

    /// Whether both name one repository.
    pub fn is_same_repo(&self, other: &Self) -> bool {
        self.normalised == other.normalised
    }

    /// Whether this URL starts with `prefix`, with its final `/` if it has one, and is on the same
    /// host.
    pub fn is_under(&self, prefix: &Self) -> bool {
        let Some(rest) = self.normalised.strip_prefix(&prefix.normalised) else {
            return false;
        };
        let ends_part =
            rest.is_empty() || rest.starts_with('/') || !prefix.fetch_url.ends_with('/');
        !self.is_local && ends_part && self.location().0 == prefix.location().0
    }

    /// The host with its port, and the path.
    pub fn location(&self) -> (&str, &str) {
        let rest = self
            .normalised
            .split_once("://")
            .map_or(&*self.normalised, |(_, rest)| rest);
        rest.split_once('/').unwrap_or((rest, ""))
    }
}

impl fmt::Display for RepoUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.display)
    }
}

impl fmt::Debug for RepoUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.display)
    }
}

/// Whether a client or server could resolve the URL to another repository than the one that a
/// pattern matches.
fn is_ambiguous(url: &str, parts: &Parts) -> bool {
    let location = format!("{}/{}", parts.host, parts.path).to_lowercase();
    let has_special_character = url
        .contains(|c: char| matches!(c, '?' | '#' | '\\') || c.is_control())
        || location.contains([';', '@']);
    // Only a space and the bytes of non-ASCII characters may be percent-encoded.
    let has_escaped_ascii = location.split('%').skip(1).any(|escape| {
        !escape.starts_with("20") && !escape.starts_with(['8', '9', 'a', 'b', 'c', 'd', 'e', 'f'])
    });
    let has_empty_or_dot_segment = location
        .trim_end_matches('/')
        .split('/')
        .any(|segment| matches!(segment, "" | "." | ".."));
    has_special_character
        || !is_canonical_host(parts.host)
        || has_escaped_ascii
        || has_empty_or_dot_segment
}

/// Whether a host and port are written as a URL parser would write them, which rules out `0x7f.1`
/// and `host:0443`.
fn is_canonical_host(host: &str) -> bool {
    let Ok(parsed) = url::Url::parse(&format!("http://{host}")) else {
        return false;
    };
    let name = parsed.host_str().unwrap_or_default();
    let port = parsed.port().unwrap_or(80);
    host.eq_ignore_ascii_case(name) || host.eq_ignore_ascii_case(&format!("{name}:{port}"))
}

struct Parts<'a> {
    scheme: &'a str,
    user: Option<&'a str>,
    host: &'a str,
    path: &'a str,
}

impl<'a> Parts<'a> {
    fn new(scheme: &'a str, authority: &'a str, path: &'a str) -> Self {
        let (user, host) = match authority.rsplit_once('@') {
            Some((user, host)) => (Some(user), host),
            None => (None, authority),
        };
        Self {
            scheme,
            user,
            host,
            path,
        }
    }
}

/// Splits `scheme://user@host/path` or `user@host:path`; `None` for anything else.
fn split(url: &str) -> Option<Parts<'_>> {
    if let Some((scheme, rest)) = url.split_once("://") {
        if scheme.contains('/') {
            return None;
        }
        let (authority, path) = rest.split_once('/').unwrap_or((rest, ""));
        return Some(Parts::new(scheme, authority, path));
    }
    let (authority, path) = url.split_once(':')?;
    if !authority.contains('@') || authority.contains('/') {
        return None;
    }
    Some(Parts::new(
        "ssh",
        authority,
        path.strip_prefix('/').unwrap_or(path),
    ))
}

/// Normalises a URL, or a pattern for URLs: lower case, and with no user, default port or `.git`. A
/// path on disk keeps its case and its ending, which matter there.
pub(super) fn normalise(url: &str) -> String {
    let url = url.trim();
    let path = url.strip_prefix("file://").unwrap_or(url);
    if path.starts_with('/') {
        return path.trim_end_matches('/').into();
    }
    let url = url.to_lowercase();
    let url = match split(&url) {
        Some(Parts {
            scheme, host, path, ..
        }) => {
            let (prefix, default_port) = match scheme {
                // Argo CD writes a chart registry with no scheme.
                "oci" => (String::new(), ":443"),
                "http" => ("http://".into(), ":80"),
                "ssh" | "git+ssh" => ("ssh://".into(), ":22"),
                other => (format!("{other}://"), ":443"),
            };
            let host = host.strip_suffix(default_port).unwrap_or(host);
            format!("{prefix}{}/{path}", host.trim_end_matches('.'))
        }
        None => url,
    };
    let url = url.trim_end_matches('/');
    url.strip_suffix(".git")
        .unwrap_or(url)
        .trim_end_matches('/')
        .into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn url(text: &str) -> RepoUrl {
        RepoUrl::parse(text).unwrap()
    }

    #[test]
    fn spellings_of_one_repository_are_equal() {
        for spelling in [
            "HTTPS://Git.Example.com/Shop/web.git/",
            "https://ci@git.example.com.:443/shop/web/.git",
        ] {
            assert_eq!(
                url(spelling).normalised(),
                "https://git.example.com/shop/web"
            );
        }
        assert!(
            url("git@example.com:shop/web.git")
                .is_same_repo(&url("ssh://git@example.com:22/shop/web"))
        );
        assert!(url("file:///srv/web/").is_same_repo(&url("/srv/web")));
        assert!(!url("/srv/web.git").is_same_repo(&url("/srv/web")));
        assert!(!url("http://example.com/web").is_same_repo(&url("https://example.com/web")));
    }

    #[test]
    fn a_url_that_could_lead_elsewhere_is_refused() {
        for path in [
            "a/../b",
            "a/%2e%2e/b",
            "a%2Fb",
            "%61",
            "a//b",
            "a?x",
            "a#x",
            "a\\b",
            "a/..;/b",
            "a\nb",
        ] {
            assert!(
                RepoUrl::parse(&format!("https://example.com/{path}")).is_err(),
                "{path}"
            );
        }
        for host in [
            "ｅxample.com",
            "example。com",
            "ex%61mple.com",
            "example.com:0443",
            "example.com:",
            "0x7f.1",
        ] {
            assert!(
                RepoUrl::parse(&format!("https://{host}/web")).is_err(),
                "{host}"
            );
        }
        assert!(
            RepoUrl::parse("ssh://git@[::1]:2222/web").is_ok()
                && RepoUrl::parse("http://my_git:80/web").is_ok()
        );
        assert!(RepoUrl::parse("https://example.com/My%20Caf%C3%A9/_git/web").is_ok());
    }

    #[test]
    fn whatever_has_no_host_is_local() {
        for path in [
            "/srv/web",
            "file:///srv/web",
            "FILE:///srv/web",
            "../web",
            "web",
            "./a@b:c",
            "/srv/a://b",
        ] {
            assert!(url(path).is_local(), "{path}");
        }
    }

    #[test]
    fn a_prefix_never_reaches_another_host() {
        let prefix = url("https://git.example.com");
        assert!(url("https://git.example.com/shop/web").is_under(&prefix));
        for other in [
            "https://git.example.com.example.org/web",
            "https://git.example.com:8443/web",
        ] {
            assert!(!url(other).is_under(&prefix), "{other}");
        }
    }

    #[test]
    fn credentials_in_a_url_are_not_shown() {
        assert_eq!(
            url("https://ci:marker@example.com/web.git").to_string(),
            "https://example.com/web.git"
        );
        assert_eq!(
            url("https://marker@example.com/web").to_string(),
            "https://example.com/web"
        );
        assert_eq!(
            url("git@example.com:web").to_string(),
            "git@example.com:web"
        );
    }
}

//! A repository's address and credentials.

use std::fmt;

use tandem_manifest::{Problem, code, redact::Values};

use super::{
    address::{Address, login},
    redact,
};

/// A repository and everything needed to reach it. Remotes that differ in any field share nothing.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Remote {
    /// `https://…`, `http://…`, `ssh://…`, `user@host:path`, `file://…` or an absolute path. It may
    /// hold a password: show it only through [`redact`].
    pub url: String,
    /// The credential.
    pub auth: Auth,
    /// The TLS settings for HTTPS.
    pub tls: Tls,
    /// The URL of an HTTP proxy. Without one, `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` apply.
    pub proxy: Option<String>,
    /// Whether `url` may name a repository on the engine's own disk.
    pub allow_local: bool,
}

/// A credential.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub enum Auth {
    /// None, or the user and password in the URL.
    #[default]
    None,
    /// HTTP basic authentication, which is also how most hosts take access tokens.
    Basic {
        /// The user.
        username: String,
        /// The password or token.
        password: String,
    },
    /// An HTTP bearer token.
    Bearer(String),
    /// An SSH key.
    Ssh {
        /// The private key in OpenSSH or PEM form, with no passphrase.
        key: String,
        /// How to verify the server's host key.
        host_keys: HostKeys,
    },
    /// A token from Google's metadata server.
    Google {
        /// The service account's email, or `None` for the default account.
        account: Option<String>,
        /// Whether the token may be sent to a host that is not one of Google's Git hosts.
        any_host: bool,
    },
}

/// How to verify an SSH server's host key.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum HostKeys {
    /// Against the text of a `known_hosts` file.
    Known(String),
    /// Not at all: any host key is accepted.
    Unchecked,
}

/// Settings for HTTPS.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Tls {
    /// PEM certificates to trust in place of the system's.
    pub ca: Option<String>,
    /// A client certificate.
    pub identity: Option<Identity>,
    /// Accept any server certificate.
    pub skip_verify: bool,
}

/// A TLS client certificate.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Identity {
    /// The PEM certificate chain.
    pub certificate: String,
    /// The PEM private key.
    pub key: String,
}

impl Remote {
    /// A repository on the network that needs no credential.
    pub fn new(url: impl Into<String>) -> Self {
        Self {
            url: url.into(),
            ..Self::default()
        }
    }

    /// Checks what can be checked of the address without the network: that it is well formed and
    /// allowed, and that the credential is of a kind that may be sent there.
    pub fn check(&self) -> Result<(), Problem> {
        self.address()?;
        Ok(())
    }

    /// The remote for one of this repository's submodules. It gets the credential and TLS settings
    /// only if it is on the same server, and may be local only if this repository is.
    pub fn for_submodule(&self, url: &str) -> Self {
        let (Ok(parent), Ok(child)) = (Address::parse(&self.url), Address::parse(url)) else {
            return Self::new(url);
        };
        if !parent.same_server(&child) {
            let mut remote = Self::new(url);
            if matches!(child, Address::Http(_)) {
                remote.proxy = self.proxy.clone();
            }
            return remote;
        }
        let auth = match (&parent, &self.auth) {
            (Address::Http(parent), Auth::None) => login(parent),
            _ => self.auth.clone(),
        };
        Self {
            url: url.into(),
            auth,
            ..self.clone()
        }
    }

    pub(super) fn address(&self) -> Result<Address, Problem> {
        let address =
            Address::parse(&self.url).map_err(|why| self.problem(code::BAD_REPOSITORY_URL, why))?;
        let unsuitable = |why: &str| Err(self.problem(code::BAD_GIT_SETTINGS, why));
        match (&address, &self.auth) {
            (Address::Local(_), _) if !self.allow_local => Err(self.problem(
                code::BAD_REPOSITORY_URL,
                "paths on the engine's own disk are not allowed; use an https:// or ssh:// address",
            )),
            (Address::Http(_), Auth::Ssh { .. }) => unsuitable(
                "an SSH key cannot be used over HTTP; use the repository's SSH address, or a token",
            ),
            (
                Address::Http(url),
                Auth::Google {
                    any_host: false, ..
                },
            ) if !super::google::is_git_host(url) => unsuitable(
                "a Google token gives access to the whole cloud account, so it is only sent to \
                 Google's own Git hosts, over HTTPS; use a token or SSH key from this host",
            ),
            (Address::Ssh(_), Auth::Ssh { .. }) if self.proxy.is_some() => unsuitable(
                "a proxy cannot be used with SSH; remove it, or use the repository's HTTPS address",
            ),
            (Address::Ssh(_), Auth::Ssh { .. }) | (Address::Http(_) | Address::Local(_), _) => {
                Ok(address)
            }
            (Address::Ssh(_), _) => unsuitable(
                "an SSH address needs an SSH key; supply one, or use the repository's HTTPS \
                 address",
            ),
        }
    }

    /// A problem that names this repository.
    pub(super) fn problem(&self, code: tandem_manifest::Code, why: impl fmt::Display) -> Problem {
        Problem::new(code, format!("repository {}: {why}", redact(&self.url)))
    }

    /// The credentials that are sent to the server and the proxy, which their errors may therefore
    /// quote.
    pub(super) fn credentials(&self) -> Values {
        let urls = [Some(&self.url), self.proxy.as_ref()].into_iter().flatten();
        let logins = urls
            .filter_map(|url| url.trim().parse().ok())
            .map(|url| login(&url));
        let secret = |auth| match auth {
            Auth::Basic { username, password } if matches!(&*password, "" | "x-oauth-basic") => {
                Some(username)
            }
            Auth::Basic {
                password: secret, ..
            }
            | Auth::Bearer(secret) => Some(secret),
            Auth::None | Auth::Ssh { .. } | Auth::Google { .. } => None,
        };
        logins
            .chain([self.auth.clone()])
            .filter_map(secret)
            .collect()
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote")
            .field("url", &redact(&self.url))
            .field("auth", &self.auth)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Auth {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "None",
            Self::Basic { .. } => "Basic",
            Self::Bearer(_) => "Bearer",
            Self::Ssh { .. } => "Ssh",
            Self::Google { .. } => "Google",
        })
    }
}

//! What a caller tells the renderer: what to render, for whom, and what else it may fetch.

use std::{collections::BTreeMap, fmt, sync::Arc, time::Duration};

use futures::future::{self, BoxFuture};
use tandem_manifest::{Problem, code};

use super::{Lookups, Options};
use crate::Tree;

/// One source of an Application.
#[derive(Clone)]
pub struct Request {
    /// The commit, or the unpacked chart.
    pub tree: Arc<dyn Tree>,
    /// The source's folder in the tree, as the user wrote it.
    pub path: String,
    /// How to render it.
    pub options: Options,
    /// The trees of the Application's other sources, by their `ref` (with no `$`).
    pub refs: BTreeMap<String, Arc<dyn Tree>>,
    /// The Application.
    pub app: App,
    /// What the destination cluster serves.
    pub capabilities: Arc<Capabilities>,
}

/// What a source may know of its Application: the values of `$ARGOCD_APP_*`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct App {
    /// The Application's name; `NAMESPACE_NAME` for one outside the engine's namespace.
    pub name: String,
    /// The destination's namespace.
    pub namespace: String,
    /// The AppProject's name.
    pub project: String,
    /// The resolved commit or chart version.
    pub revision: String,
    /// The source's `repoURL`.
    pub repo_url: String,
    /// The source's `targetRevision`.
    pub target_revision: String,
}

impl App {
    /// The default name of a Helm release: the Application's, without its namespace.
    pub(super) fn release_name(&self) -> &str {
        self.name
            .split_once('_')
            .map_or(&self.name, |(_, name)| name)
    }
}

/// The values of Helm's `.Capabilities`. Helm's own defaults apply to any that are empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// The server's version, such as `v1.34.3-gke.100`.
    pub kube_version: String,
    /// Each `group/version` and `group/version/Kind`.
    pub api_versions: Vec<String>,
}

/// On whose behalf the renderer works.
#[derive(Clone)]
pub struct Caller {
    /// The unit of caching and fair scheduling, which is the project. Nothing cached is shared
    /// between scopes.
    pub scope: String,
    /// What the source may fetch.
    pub remotes: Arc<dyn Remotes>,
    /// How old a cached chart index, tag resolution or remote file may be.
    pub max_age: Duration,
    /// Resolve even an exact chart version again, within `max_age`, as a hard refresh does.
    pub recheck: bool,
    /// Run the program even if its result is cached, as a hard refresh does. No other caller gets
    /// the new result.
    pub rerun: bool,
    /// What `lookup` reads. With it, the request's capabilities are all that the cluster serves,
    /// and Helm adds none.
    pub cluster: Option<Arc<dyn Lookups>>,
    /// Render only to compare with the first render, and so find the values that a chart generates.
    /// This is a separate run, in which `now` is much later, random text has no punctuation, and
    /// `bcrypt` and `htpasswd` return their input. Its objects must never be applied.
    pub comparison: bool,
    /// The source is not the platform's, so [`Renderer::root`](super::Renderer::root) confines
    /// Kustomize as it does for an Application.
    pub is_confined: bool,
}

impl Caller {
    /// A caller that accepts downloads up to a minute old, and cached renders.
    pub fn new(scope: impl Into<String>, remotes: Arc<dyn Remotes>) -> Self {
        Self {
            scope: scope.into(),
            remotes,
            max_age: Duration::from_secs(60),
            recheck: false,
            rerun: false,
            cluster: None,
            comparison: false,
            is_confined: false,
        }
    }
}

/// Decides what a source may fetch besides its own tree. It is consulted on every render, before
/// any cache.
pub trait Remotes: Send + Sync {
    /// Allows a chart repository (`https://…`, `oci://…`), an image's repository (`HOST/NAME`) or a
    /// file's URL, and gives the credentials for it.
    fn access(&self, url: &str) -> Result<Access, Problem>;

    /// Allows and fetches a Git repository that a kustomization names. The empty revision is the
    /// default branch.
    fn git<'a>(
        &'a self,
        url: &'a str,
        revision: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Tree>, Problem>>;

    /// Allows the tool that a source turns out to need.
    fn allow_tool(&self, _tool: super::SourceType) -> Result<(), Problem> {
        Ok(())
    }

    /// Allows a Helm value file to come from a URL. [`Remotes::access`] is called as well.
    fn allow_value_file(&self, _url: &str) -> Result<(), Problem> {
        Ok(())
    }

    /// The URL of the chart repository that a dependency calls `@name` or `alias:name`.
    fn named(&self, _name: &str) -> Option<String> {
        None
    }
}

/// How to reach a chart repository, a registry or a file.
#[derive(Clone, Default, PartialEq, Eq, serde::Serialize)]
pub struct Access {
    /// For basic authentication, or a registry's login.
    pub username: String,
    /// The user's password or token.
    pub password: String,
    /// Log in with a token from Google's metadata server, in place of the user and password.
    pub google: Option<GoogleLogin>,
    /// More certificate authorities to trust, as PEM.
    pub ca: String,
    /// A client certificate and its key, as PEM.
    pub identity: String,
    /// Do not check the server's certificate.
    pub insecure: bool,
    /// Use plain HTTP for an OCI registry.
    pub plain_http: bool,
    /// The URL of a proxy.
    pub proxy: String,
    /// The credential also gives access to other teams' repositories, so it is only sent to URLs
    /// that the caller is allowed to read.
    pub is_shared: bool,
}

/// A login with the Google service account that the engine runs as.
#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct GoogleLogin {
    /// The email that the account must have, or `None` for any.
    pub account: Option<String>,
    /// Whether the token may be sent to a host that is not one of Google's registries.
    pub any_host: bool,
}

impl Access {
    pub(super) fn has_login(&self) -> bool {
        !self.username.is_empty()
            || !self.password.is_empty()
            || !self.identity.is_empty()
            || self.google.is_some()
    }

    /// Removes the login, and fills in any unset connection settings from the repository whose
    /// index led here.
    pub(super) fn anonymous_with_settings_of(self, index: &Self) -> Self {
        let or = |own: String, other: &String| if own.is_empty() { other.clone() } else { own };
        Self {
            ca: or(self.ca, &index.ca),
            proxy: or(self.proxy, &index.proxy),
            insecure: self.insecure || index.insecure,
            plain_http: self.plain_http || index.plain_http,
            ..Self::default()
        }
    }
}

impl fmt::Debug for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Access").finish_non_exhaustive()
    }
}

/// Allows nothing.
#[derive(Clone, Copy, Debug)]
pub struct NoRemotes;

impl NoRemotes {
    fn refusal(url: &str) -> Problem {
        Problem::new(
            code::REMOTE_REFUSED,
            format!("{url} may not be fetched from here; commit its files instead"),
        )
    }
}

impl Remotes for NoRemotes {
    fn access(&self, url: &str) -> Result<Access, Problem> {
        Err(Self::refusal(url))
    }

    fn git<'a>(
        &'a self,
        url: &'a str,
        _: &'a str,
    ) -> BoxFuture<'a, Result<Arc<dyn Tree>, Problem>> {
        Box::pin(future::ready(Err(Self::refusal(url))))
    }
}

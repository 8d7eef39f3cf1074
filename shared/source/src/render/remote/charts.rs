//! Finds a chart's version in a repository or a registry, and pulls its package.
//!
//! The location of an exact version is cached separately from the packages, which may not all fit
//! in the cache. So finding it again needs no request. The server is only queried again for
//! [`Caller::recheck`], or if the pull fails.

use std::{sync::Arc, time::Duration};

use tandem_manifest::{Problem, code};
use url::{Position, Url};

use super::{
    AllowedUrl, Archive, Credentials, Downloads, MAX_CHART_BYTES, MAX_INDEX_BYTES,
    has_no_hidden_slash,
    http::{check_google_host, display_url, download_failed},
    index,
    oci::{self, Registry, Session},
    version::{best, is_exact},
};
use crate::{
    git::VersionRange,
    render::{Access, Caller, blocking, invalid_option},
};

/// A chart as a source, a dependency or a kustomization names it.
#[derive(Clone, Copy, Debug)]
pub struct ChartName<'a> {
    /// `https://…`, or an OCI registry with `oci://` or no scheme.
    pub repository: &'a str,
    /// The chart's name, which may be empty if an OCI address ends with it.
    pub name: &'a str,
    /// A version or a range; the newest release if empty. In a registry, also a tag or a digest.
    pub version: &'a str,
    /// Send the repository's credentials also to another host that its index names.
    pub pass_credentials: bool,
}

/// One version of a chart, and where it is.
#[derive(Clone)]
pub struct Release {
    /// The version that the range resolved to.
    pub version: String,
    location: Location,
    /// The exact version under which it was cached, if it came from the cache.
    cached_as: Option<String>,
}

#[derive(Clone, PartialEq, Eq)]
enum Location {
    /// A file that the index names. The index may give no digest.
    File { url: Url, digest: String },
    /// A layer in the repository itself, which is a registry.
    Layer { digest: String },
    /// A layer in a registry that the index names.
    ListedLayer { url: Url, digest: String },
}

/// Its size in the cache.
impl AsRef<[u8]> for Release {
    fn as_ref(&self) -> &[u8] {
        match &self.location {
            Location::File { url, .. } | Location::ListedLayer { url, .. } => {
                url.as_str().as_bytes()
            }
            Location::Layer { digest } => digest.as_bytes(),
        }
    }
}

/// A chart's version and its `.tgz` file.
pub(in crate::render) struct Package {
    pub version: String,
    pub archive: Arc<[u8]>,
}

/// One version of a chart in a repository's `index.yaml`.
struct IndexEntry {
    version: String,
    url: Url,
    /// Empty if the index has none.
    digest: String,
}

impl Downloads {
    pub async fn chart(&self, chart: ChartName<'_>, caller: &Caller) -> Result<Package, Problem> {
        let release = self.find(chart, caller).await?;
        let archive = self.package(chart, &release, caller).await?;
        Ok(Package {
            version: release.version,
            archive,
        })
    }

    pub async fn find(&self, chart: ChartName<'_>, caller: &Caller) -> Result<Release, Problem> {
        let allowed = self.allow_chart(chart.repository, chart.name, caller)?;
        match allowed.cached_release(chart.name, chart.version) {
            Some(release) => Ok(release),
            None => Box::pin(allowed.query_server(chart)).await,
        }
    }

    pub async fn package(
        &self,
        chart: ChartName<'_>,
        found: &Release,
        caller: &Caller,
    ) -> Result<Arc<[u8]>, Problem> {
        let allowed = self.allow_chart(chart.repository, chart.name, caller)?;
        let pull = async |release: &Release| Box::pin(allowed.pull(chart, &release.location)).await;
        let Some(version) = &found.cached_as else {
            return pull(found).await;
        };
        let exact = ChartName { version, ..chart };
        if caller.recheck {
            return pull(&Box::pin(allowed.query_server(exact)).await?).await;
        }
        match pull(found).await {
            Ok(package) => Ok(package),
            Err(problem) => match Box::pin(allowed.query_server(exact)).await {
                Ok(moved) if moved.location != found.location => pull(&moved).await,
                _ => Err(problem),
            },
        }
    }

    fn allow_chart<'a>(
        &'a self,
        repository: &str,
        name: &str,
        caller: &'a Caller,
    ) -> Result<AllowedUrl<'a>, Problem> {
        if !name.is_empty() && !oci::is_name(name) {
            return Err(invalid_option(
                "a chart's name may hold only letters, digits and . _ - /",
            ));
        }
        let mut allowed = self.allow(repository, caller)?;
        if allowed.url.scheme() != "oci" || name.is_empty() {
            return Ok(allowed);
        }
        let below = |path: &str| {
            self.allow(
                &format!("{}/{path}", repository.trim_end_matches('/')),
                caller,
            )
        };
        // A registry's credential may be for this one chart.
        if !allowed.access.has_login()
            && let Ok(own) = below(name)
            && own.access.has_login()
        {
            allowed.access = own.access;
        }
        if allowed.access.is_shared
            && let Some((folders, _)) = name.rsplit_once('/')
        {
            below(folders)?;
        }
        Ok(allowed)
    }
}

impl AllowedUrl<'_> {
    fn cached_release(&self, name: &str, version: &str) -> Option<Release> {
        let release = self
            .downloads
            .releases
            .get_existing(self.key((name, version)))?;
        Some(Release {
            cached_as: Some(version.into()),
            ..release
        })
    }

    /// Queries the server, and caches where the version is.
    async fn query_server(&self, chart: ChartName<'_>) -> Result<Release, Problem> {
        let (version, entry) = if self.url.scheme() == "oci" {
            (self.registry_version(chart).await?, None)
        } else {
            let entry = self.find_in_index(chart).await?;
            (entry.version.clone(), Some(entry))
        };
        // Registries count the request for a manifest as a pull, so a range that has not moved
        // makes none.
        let is_in_registry = entry
            .as_ref()
            .is_none_or(|entry| entry.url.scheme() == "oci");
        if is_in_registry
            && !is_exact(chart.version)
            && let Some(release) = self.cached_release(chart.name, &version)
        {
            return Ok(release);
        }
        let location = match entry {
            None => Location::Layer {
                digest: self.layer(chart.name, &version).await?,
            },
            Some(IndexEntry { url, .. }) if is_in_registry => {
                let (registry, address) = self.listed_registry(&url, chart.pass_credentials)?;
                let digest = registry
                    .layer(address.name, address.reference.unwrap_or(&version))
                    .await?;
                Location::ListedLayer {
                    url: url.clone(),
                    digest,
                }
            }
            Some(IndexEntry { url, digest, .. }) => Location::File { url, digest },
        };
        let release = Release {
            version,
            location,
            cached_as: None,
        };
        for version in [chart.version, &release.version] {
            // `1.0.0` also finds `1.0.0+2`, but then a later build may take its place.
            if is_exact(version)
                && version.trim_start_matches('v') == release.version.trim_start_matches('v')
            {
                self.downloads
                    .releases
                    .put(self.key((chart.name, version)), release.clone());
            }
        }
        Ok(release)
    }

    async fn pull(&self, chart: ChartName<'_>, location: &Location) -> Result<Arc<[u8]>, Problem> {
        match location {
            Location::Layer { digest } => self.blob(chart.name, digest).await,
            Location::ListedLayer { url, digest } => {
                let (registry, address) = self.listed_registry(url, chart.pass_credentials)?;
                registry.blob(address.name, digest).await
            }
            Location::File { url, digest } => {
                let is_fixed =
                    !digest.is_empty() || (is_exact(chart.version) && !self.caller.recheck);
                let max_age = if is_fixed {
                    Duration::MAX
                } else {
                    self.caller.max_age
                };
                let credentials = if self.may_send_credentials_to(url, chart.pass_credentials) {
                    Credentials::Send
                } else {
                    Credentials::Withhold
                };
                let fetch = self.get(url, credentials, MAX_CHART_BYTES);
                self.cached(
                    (url.as_str(), digest),
                    max_age,
                    checked_archive(chart.name, fetch),
                )
                .await
            }
        }
    }

    /// The best matching version in the repository's index.
    async fn find_in_index(&self, chart: ChartName<'_>) -> Result<IndexEntry, Problem> {
        let mut index_url = self.url.clone();
        index_url.set_path(&format!(
            "{}/index.yaml",
            self.url.path().trim_end_matches('/')
        ));
        let index = self.cached(("index", ""), self.caller.max_age, async {
            let bytes = self
                .get(&index_url, Credentials::Send, MAX_INDEX_BYTES)
                .await?;
            let short = blocking(move || index::shorten(&String::from_utf8_lossy(&bytes))).await;
            short.map(Vec::from).ok_or_else(|| {
                download_failed(&index_url, "it is not the index of a chart repository")
            })
        });
        let index = index.await?;
        let releases: Vec<_> =
            index::releases(str::from_utf8(&index).unwrap_or_default(), chart.name).collect();
        let version = self.choose(
            chart,
            releases.iter().map(|release| release.version).collect(),
        )?;
        let release = releases
            .iter()
            .find(|release| release.version == version && !release.url.is_empty());
        let found =
            release.and_then(|release| Some((index_url.join(release.url).ok()?, release.digest)));
        let (url, digest) = found
            .ok_or_else(|| download_failed(&index_url, "it gives no address for the chart"))?;
        Ok(IndexEntry {
            version: version.into(),
            url,
            digest: digest.into(),
        })
    }

    /// Whether the repository's credential may be sent to a URL that its index names. A tenant may
    /// have written that URL.
    fn may_send_credentials_to(&self, url: &Url, pass_credentials: bool) -> bool {
        let is_same_origin = url.origin() == self.url.origin();
        if !self.access.is_shared {
            return is_same_origin
                || (pass_credentials && (url.scheme(), self.url.scheme()) != ("http", "https"));
        }
        let is_below = url
            .path()
            .starts_with(&format!("{}/", self.url.path().trim_end_matches('/')));
        (is_same_origin && is_below && has_no_hidden_slash(url) && !url.path().contains(';'))
            || self
                .downloads
                .allow(url.as_str(), self.caller)
                .is_ok_and(|there| there.access == self.access)
    }

    /// A registry that the index names. It gets its own credential only if the caller may read it
    /// directly.
    fn listed_registry<'u>(
        &self,
        url: &'u Url,
        pass_credentials: bool,
    ) -> Result<(Self, oci::Address<'u>), Problem> {
        let malformed = || {
            download_failed(
                &self.url,
                "its index gives a malformed oci:// address for the chart",
            )
        };
        let address = oci::Address::of(url).ok_or_else(malformed)?;
        let Self {
            downloads, caller, ..
        } = *self;
        let own = match downloads.allow_chart(&address.repository, address.name, caller) {
            Ok(allowed) => allowed.access,
            Err(problem) if problem.code == code::INVALID_REPO_SECRET => return Err(problem),
            Err(_) => Access::default(),
        };
        let url = Url::parse(&address.repository).map_err(|_| malformed())?;
        let with_index_access = Self {
            downloads,
            caller,
            url,
            access: self.access.clone(),
        };
        let may_reuse_login = self.access.has_login() && !self.access.is_shared;
        let access = if own.has_login() {
            own
        } else if may_reuse_login
            && self
                .may_send_credentials_to(&with_index_access.base(address.name)?, pass_credentials)
        {
            self.access.clone()
        } else {
            own.anonymous_with_settings_of(&self.access)
        };
        Ok((
            Self {
                access,
                ..with_index_access
            },
            address,
        ))
    }

    /// The version or tag in a registry. Only a range takes a request.
    async fn registry_version(&self, chart: ChartName<'_>) -> Result<String, Problem> {
        let ChartName { name, version, .. } = chart;
        let is_partial = version.matches('.').count() < 2
            && VersionRange::parse(&format!("={version}")).is_some();
        if !is_partial
            && oci::is_reference(&oci::tag(version))
            && VersionRange::parse(version).is_none()
        {
            return Ok(version.into());
        }
        let tags = self.cached((name, "tags"), self.caller.max_age, async {
            self.registry(name)?.tags().await
        });
        let versions = String::from_utf8_lossy(&tags.await?).replace('_', "+");
        self.choose(chart, versions.lines().collect())
            .map(String::from)
    }

    async fn layer(&self, name: &str, version: &str) -> Result<String, Problem> {
        let tag = oci::tag(version);
        if !oci::is_reference(&tag) {
            return Err(download_failed(
                &self.url,
                "the chart's version is not a valid tag",
            ));
        }
        let fetch = async { self.registry(name)?.layer(&tag).await };
        let layer = self
            .cached(
                (name, &format!("manifests/{tag}")),
                self.caller.max_age,
                fetch,
            )
            .await?;
        Ok(String::from_utf8_lossy(&layer).into())
    }

    async fn blob(&self, name: &str, digest: &str) -> Result<Arc<[u8]>, Problem> {
        let fetch = checked_archive(name, async { self.registry(name)?.blob(digest).await });
        self.cached((name, digest), Duration::MAX, fetch).await
    }

    pub(super) fn registry(&self, name: &str) -> Result<Registry<'_>, Problem> {
        let base = self.base(name)?;
        check_google_host(&self.access, &base)?;
        Ok(Registry {
            http: self.http(&self.access)?,
            access: &self.access,
            base,
            session: Session::Anonymous,
        })
    }

    fn base(&self, name: &str) -> Result<Url, Problem> {
        let scheme = if self.access.plain_http {
            "http"
        } else {
            "https"
        };
        let host = match &self.url[Position::BeforeHost..Position::AfterPort] {
            "docker.io" => "registry-1.docker.io",
            host => host,
        };
        let name = format!("{}/{name}", self.url.path().trim_matches('/'));
        let base = Url::parse(&format!("{scheme}://{host}/v2/{}/", name.trim_matches('/')));
        base.map_err(|error| download_failed(&self.url, &error.to_string()))
    }

    fn choose<'v>(&self, chart: ChartName, versions: Vec<&'v str>) -> Result<&'v str, Problem> {
        best(chart.version, &versions).ok_or_else(|| {
            let repository = display_url(&self.url);
            let ChartName { name, version, .. } = chart;
            let message = match best("*", &versions).or(versions.first().copied()) {
                Some(newest) => {
                    format!(
                    "no version of chart {name} at {repository} matches {version:?}; the newest \
                     is {newest}"
                )
                }
                None => format!("{repository} has no chart {name}; check its spelling"),
            };
            Problem::new(code::REVISION_NOT_FOUND, message)
        })
    }
}

/// Checks that a download is a chart, to keep a login page or a truncated archive out of the cache.
async fn checked_archive(
    name: &str,
    fetch: impl Future<Output = Result<Vec<u8>, Problem>>,
) -> Result<Vec<u8>, Problem> {
    let name = name.to_owned();
    let bytes = fetch.await?;
    blocking(move || Archive::unpack(&name, &bytes).map(|_| bytes)).await
}

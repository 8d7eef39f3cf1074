//! Finds a chart's version in a repository or a registry, and pulls its package.
//!
//! Where an exact version is, once known, is remembered apart from the packages, which may not all
//! fit in the cache. So finding it again takes no request. It is looked up anew only for
//! [`Caller::recheck`], or if the pull fails.

use std::{sync::Arc, time::Duration};

use tandem_manifest::{Problem, code};
use url::{Position, Url};

use super::{
    Allowed, Archive, Downloads, MAX_CHART_BYTES, MAX_INDEX_BYTES,
    http::{failed, shown},
    index, is_plain,
    oci::{self, Registry},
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
    /// The version that the range stood for.
    pub version: String,
    location: Location,
    /// The exact version under which it was remembered, if the server was not asked.
    remembered_as: Option<String>,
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

/// What it weighs in the cache.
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
pub(in crate::render) type Package = (String, Arc<[u8]>);

impl Downloads {
    pub async fn chart(&self, chart: ChartName<'_>, caller: &Caller) -> Result<Package, Problem> {
        let release = self.find(chart, caller).await?;
        let package = self.package(chart, &release, caller).await?;
        Ok((release.version, package))
    }

    pub async fn find(&self, chart: ChartName<'_>, caller: &Caller) -> Result<Release, Problem> {
        let allowed = self.allow_chart(chart.repository, chart.name, caller)?;
        match allowed.remembered(chart.name, chart.version) {
            Some(release) => Ok(release),
            None => Box::pin(allowed.look_up(chart)).await,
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
        let Some(version) = &found.remembered_as else {
            return pull(found).await;
        };
        let exact = ChartName { version, ..chart };
        if caller.recheck {
            return pull(&Box::pin(allowed.look_up(exact)).await?).await;
        }
        match pull(found).await {
            Ok(package) => Ok(package),
            Err(problem) => match Box::pin(allowed.look_up(exact)).await {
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
    ) -> Result<Allowed<'a>, Problem> {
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
        if let Some((folders, _)) = name.rsplit_once('/').filter(|_| allowed.access.is_shared) {
            below(folders)?;
        }
        Ok(allowed)
    }
}

impl Allowed<'_> {
    fn remembered(&self, name: &str, version: &str) -> Option<Release> {
        let release = self.downloads.releases.peek(self.key((name, version)))?;
        Some(Release {
            remembered_as: Some(version.into()),
            ..release
        })
    }

    /// Asks the server, and remembers its answer.
    async fn look_up(&self, chart: ChartName<'_>) -> Result<Release, Problem> {
        let (version, listed) = match self.url.scheme() {
            "oci" => (self.registry_version(chart).await?, None),
            _ => self
                .listed(chart)
                .await
                .map(|(version, url, digest)| (version, Some((url, digest))))?,
        };
        // Registries count the request for a manifest as a pull, so a range that has not moved
        // makes none.
        let is_in_registry = listed.as_ref().is_none_or(|(url, _)| url.scheme() == "oci");
        if is_in_registry
            && !is_exact(chart.version)
            && let Some(release) = self.remembered(chart.name, &version)
        {
            return Ok(release);
        }
        let location = match listed {
            None => Location::Layer {
                digest: self.layer(chart.name, &version).await?,
            },
            Some((url, _)) if is_in_registry => {
                let (registry, address) = self.listed_registry(&url, chart.pass_credentials)?;
                let digest = registry
                    .layer(address.name, address.reference.unwrap_or(&version))
                    .await?;
                Location::ListedLayer {
                    url: url.clone(),
                    digest,
                }
            }
            Some((url, digest)) => Location::File { url, digest },
        };
        let release = Release {
            version,
            location,
            remembered_as: None,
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
                let fetch = self.get(
                    url,
                    self.logs_in_at(url, chart.pass_credentials),
                    MAX_CHART_BYTES,
                );
                self.cached((url.as_str(), digest), max_age, checked(chart.name, fetch))
                    .await
            }
        }
    }

    /// The version that the index offers, with its address and digest.
    async fn listed(&self, chart: ChartName<'_>) -> Result<(String, Url, String), Problem> {
        let mut index_url = self.url.clone();
        index_url.set_path(&format!(
            "{}/index.yaml",
            self.url.path().trim_end_matches('/')
        ));
        let index = self.cached(("index", ""), self.caller.max_age, async {
            let bytes = self.get(&index_url, true, MAX_INDEX_BYTES).await?;
            let short = blocking(move || index::shorten(&String::from_utf8_lossy(&bytes))).await;
            short
                .map(Vec::from)
                .ok_or_else(|| failed(&index_url, "it is not the index of a chart repository"))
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
        let (url, digest) =
            found.ok_or_else(|| failed(&index_url, "it gives no address for the chart"))?;
        Ok((version.into(), url, digest.into()))
    }

    /// Whether the repository's credential goes to an address that its index names. A tenant may
    /// have written that.
    fn logs_in_at(&self, url: &Url, is_passed: bool) -> bool {
        let is_near = url.origin() == self.url.origin();
        if !self.access.is_shared {
            return is_near
                || (is_passed && (url.scheme(), self.url.scheme()) != ("http", "https"));
        }
        let is_below = url
            .path()
            .starts_with(&format!("{}/", self.url.path().trim_end_matches('/')));
        (is_near && is_below && is_plain(url) && !url.path().contains(';'))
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
        is_passed: bool,
    ) -> Result<(Self, oci::Address<'u>), Problem> {
        let malformed = || {
            failed(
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
        let lent = Self {
            downloads,
            caller,
            url,
            access: self.access.clone(),
        };
        let may_lend = self.access.has_login() && !self.access.is_shared;
        let access = if own.has_login() {
            own
        } else if may_lend && self.logs_in_at(&lent.base(address.name)?, is_passed) {
            self.access.clone()
        } else {
            own.anonymous_beside(&self.access)
        };
        Ok((Self { access, ..lent }, address))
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
            return Err(failed(&self.url, "the chart's version is no tag"));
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
        let fetch = checked(name, async { self.registry(name)?.blob(digest).await });
        self.cached((name, digest), Duration::MAX, fetch).await
    }

    fn registry(&self, name: &str) -> Result<Registry<'_>, Problem> {
        Ok(Registry {
            http: self.http(&self.access)?,
            access: &self.access,
            base: self.base(name)?,
            token: None,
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
        base.map_err(|error| failed(&self.url, &error.to_string()))
    }

    fn choose<'v>(&self, chart: ChartName, versions: Vec<&'v str>) -> Result<&'v str, Problem> {
        best(chart.version, &versions).ok_or_else(|| {
            let repository = shown(&self.url);
            let ChartName { name, version, .. } = chart;
            let message = match best("*", &versions).or(versions.first().copied()) {
                Some(newest) => {
                    format!("no version of chart {name} at {repository} matches {version:?}; the newest \
                     is {newest}")
                }
                None => format!("{repository} has no chart {name}; check its spelling"),
            };
            Problem::new(code::DOWNLOAD_FAILED, message)
        })
    }
}

/// Whether it is a whole version or a digest, rather than a range or a tag such as `latest`.
fn is_exact(version: &str) -> bool {
    version.starts_with("sha256:")
        || semver::Version::parse(version.trim_start_matches('v')).is_ok()
}

/// The version that Helm would choose. To Helm, a partial version such as `1.2` is a range.
pub(in crate::render) fn best<'v>(range: &str, versions: &[&'v str]) -> Option<&'v str> {
    let range = if range.is_empty() { "*" } else { range };
    versions
        .iter()
        .copied()
        .find(|version| *version == range)
        .or_else(|| {
            VersionRange::parse(range)
                .or_else(|| VersionRange::parse(&format!("={range}")))?
                .best(versions.iter().copied())
        })
}

/// Keeps a login page or half an archive out of the cache.
async fn checked(
    name: &str,
    fetch: impl Future<Output = Result<Vec<u8>, Problem>>,
) -> Result<Vec<u8>, Problem> {
    let name = name.to_owned();
    let bytes = fetch.await?;
    blocking(move || Archive::unpack(&name, &bytes).map(|_| bytes)).await
}

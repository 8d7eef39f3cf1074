//! Whatever a source needs from outside its tree: charts, images, files and other Git repositories.
//!
//! The caller's [`Remotes`](super::Remotes) is consulted before the cache, and a download is cached
//! under the scope and the credentials that fetched it.

mod archive;
mod charts;
mod cosign;
mod http;
mod image;
mod index;
mod manifest;
mod oci;
mod version;

use std::{collections::HashMap, path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tandem_manifest::{Digest, Problem, yaml::MAX_FILE_BYTES};
use url::Url;

pub(super) use self::{archive::Archive, charts::Package, version::best};
pub use self::{
    charts::{ChartName, Release},
    cosign::CosignKeys,
    image::Image,
};
use self::{
    http::{Http, Login, body, display_url, download_failed},
    image::PulledImages,
};
use super::{Access, Caller, Settings, cache::Cache, invalid_option};
use crate::{FairSemaphore, git::google::RegistryTokens, retry_after::RetryAfter};

/// The maximum size of a packaged chart.
pub const MAX_CHART_BYTES: usize = 20 << 20;
/// The maximum size of a chart repository's index.
pub const MAX_INDEX_BYTES: usize = 64 << 20;
const DOWNLOADS: usize = 32;
const DOWNLOADS_PER_SCOPE: usize = 8;
/// Enough for the locations of about 20,000 versions.
const RELEASES_BYTES: usize = 8 << 20;

pub(super) struct Downloads {
    cache: Cache<Problem>,
    releases: Cache<Problem, Release>,
    images: PulledImages,
    google: Arc<RegistryTokens>,
    scratch: PathBuf,
    semaphore: FairSemaphore,
    /// By scope and host, so that one scope cannot get another rate limited.
    retry_afters: Mutex<HashMap<Digest, Arc<RetryAfter>>>,
    timeout: Duration,
}

/// An address that the caller has allowed.
struct AllowedUrl<'a> {
    downloads: &'a Downloads,
    caller: &'a Caller,
    url: Url,
    access: Access,
}

/// Whether a request includes the credentials of an [`AllowedUrl`].
#[derive(Clone, Copy, PartialEq, Eq)]
enum Credentials {
    Send,
    Withhold,
}

impl Downloads {
    pub fn new(settings: &Settings) -> Self {
        Self {
            cache: Cache::new(settings.cache_bytes),
            releases: Cache::new(RELEASES_BYTES),
            images: PulledImages::default(),
            google: Arc::new(RegistryTokens::new(settings.metadata_host.clone())),
            scratch: settings.scratch.clone(),
            semaphore: FairSemaphore::new(DOWNLOADS, DOWNLOADS_PER_SCOPE),
            retry_afters: Mutex::default(),
            timeout: settings.timeout,
        }
    }

    pub async fn file(&self, address: &str, caller: &Caller) -> Result<Arc<[u8]>, Problem> {
        let allowed = self.allow(address, caller)?;
        let fetch = allowed.get(&allowed.url, Credentials::Send, MAX_FILE_BYTES);
        allowed.cached(("file", ""), caller.max_age, fetch).await
    }

    /// The caller checks the address in the form in which it will be used, so that
    /// `allowed/../other` gains nothing.
    fn allow<'a>(&'a self, address: &str, caller: &'a Caller) -> Result<AllowedUrl<'a>, Problem> {
        let has_scheme = address.contains("://");
        let parsed = if has_scheme {
            Url::parse(address)
        } else {
            Url::parse(&format!("oci://{address}"))
        };
        let is_valid = |url: &Url| {
            matches!(url.scheme(), "http" | "https" | "oci")
                && url.has_host()
                && has_no_hidden_slash(url)
        };
        let Some(url) = parsed.ok().filter(is_valid) else {
            return Err(invalid_option(
                "an address must be a plain URL with https://, http:// or oci://",
            ));
        };
        let canonical = display_url(&url);
        let canonical = if address.ends_with('/') {
            &canonical
        } else {
            canonical.trim_end_matches('/')
        };
        let canonical = if has_scheme {
            canonical
        } else {
            &canonical["oci://".len()..]
        };
        let access = caller.remotes.access(canonical)?;
        Ok(AllowedUrl {
            downloads: self,
            caller,
            url,
            access,
        })
    }
}

impl AllowedUrl<'_> {
    fn key(&self, what: (&str, &str)) -> Digest {
        Digest::of(&(&self.caller.scope, self.url.as_str(), &self.access, what))
    }

    fn http(&self, access: &Access) -> Result<Http, Problem> {
        let key = Digest::of(&(
            &self.caller.scope,
            &self.url[url::Position::BeforeHost..url::Position::AfterPort],
        ));
        let retry_after = {
            let mut retry_afters = self.downloads.retry_afters.lock();
            retry_afters.retain(|_, retry_after| {
                Arc::strong_count(retry_after) > 1 || retry_after.check().is_err()
            });
            retry_afters.entry(key).or_default().clone()
        };
        Http::new(
            access,
            self.downloads.timeout,
            retry_after,
            self.downloads.google.clone(),
        )
    }

    async fn get(
        &self,
        url: &Url,
        credentials: Credentials,
        limit: usize,
    ) -> Result<Vec<u8>, Problem> {
        let login = match credentials {
            Credentials::Send => Login::Basic(&self.access),
            Credentials::Withhold => Login::None,
        };
        let mut access = self.access.clone();
        if access.is_shared && credentials == Credentials::Withhold {
            access.identity.clear();
        }
        body(self.http(&access)?.get(url, login, "*/*").await?, limit).await
    }

    async fn cached(
        &self,
        what: (&str, &str),
        max_age: Duration,
        fetch: impl Future<Output = Result<Vec<u8>, Problem>>,
    ) -> Result<Arc<[u8]>, Problem> {
        let cache = &self.downloads.cache;
        cache
            .get(self.key(what), max_age, self.limited(fetch))
            .await
    }

    /// Runs a download within the limits on concurrency and time.
    async fn limited<T>(
        &self,
        fetch: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, Problem> {
        let Downloads {
            semaphore, timeout, ..
        } = self.downloads;
        let _permit = semaphore.acquire(&self.caller.scope).await;
        let timed_out = |_| download_failed(&self.url, &format!("it took over {timeout:?}"));
        tokio::time::timeout(*timeout, Box::pin(fetch))
            .await
            .map_err(timed_out)?
    }
}

/// Whether the path has no encoded slash or backslash, with which a server could read a different
/// path from the one that was allowed.
fn has_no_hidden_slash(url: &Url) -> bool {
    !["%2f", "%5c", "\\"]
        .iter()
        .any(|slash| url.path().to_lowercase().contains(slash))
}

//! Whatever a source needs from outside its tree: charts, files and other Git repositories.
//!
//! The caller's [`Remotes`](super::Remotes) is asked before the cache is, and a download is cached
//! under the scope and the credentials that fetched it.

mod archive;
mod charts;
mod http;
mod index;
mod oci;

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tandem_manifest::{Digest, Problem, yaml::MAX_FILE_BYTES};
use url::Url;

pub use self::charts::{ChartName, Release};
use self::http::{Http, Login, body, failed, shown};
pub(super) use self::{
    archive::Archive,
    charts::{Package, best},
};
use super::{Access, Caller, Settings, cache::Cache, invalid_option, turns::Turns};
use crate::pause::Pause;

/// The most bytes in a packaged chart.
pub const MAX_CHART_BYTES: usize = 20 << 20;
/// The most bytes in a chart repository's index.
pub const MAX_INDEX_BYTES: usize = 64 << 20;
const DOWNLOADS: usize = 32;
const DOWNLOADS_PER_SCOPE: usize = 8;
/// Room for where some 20,000 versions are.
const RELEASES_BYTES: usize = 8 << 20;

pub(super) struct Downloads {
    cache: Cache<Problem>,
    releases: Cache<Problem, Release>,
    turns: Turns,
    /// By scope and host, so that nobody can bring a pause upon another scope.
    pauses: Mutex<HashMap<Digest, Arc<Pause>>>,
    timeout: Duration,
}

/// An address that the caller has allowed.
struct Allowed<'a> {
    downloads: &'a Downloads,
    caller: &'a Caller,
    url: Url,
    access: Access,
}

impl Downloads {
    pub fn new(settings: &Settings) -> Self {
        Self {
            cache: Cache::new(settings.cache_bytes),
            releases: Cache::new(RELEASES_BYTES),
            turns: Turns::new(DOWNLOADS, DOWNLOADS_PER_SCOPE),
            pauses: Mutex::default(),
            timeout: settings.timeout,
        }
    }

    pub async fn file(&self, address: &str, caller: &Caller) -> Result<Arc<[u8]>, Problem> {
        let allowed = self.allow(address, caller)?;
        let fetch = allowed.get(&allowed.url, true, MAX_FILE_BYTES);
        allowed.cached(("file", ""), caller.max_age, fetch).await
    }

    /// The caller judges the address as it will be used, so that `allowed/../other` gains nothing.
    fn allow<'a>(&'a self, address: &str, caller: &'a Caller) -> Result<Allowed<'a>, Problem> {
        let has_scheme = address.contains("://");
        let url = Url::parse(&if has_scheme {
            address.into()
        } else {
            format!("oci://{address}")
        });
        let url = url
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https" | "oci") && url.has_host());
        let url = url.filter(is_plain);
        let url = url.ok_or_else(|| {
            invalid_option("an address must be a plain URL with https://, http:// or oci://")
        })?;
        let judged = shown(&url);
        let judged = if address.ends_with('/') {
            &judged
        } else {
            judged.trim_end_matches('/')
        };
        let access = caller.remotes.access(if has_scheme {
            judged
        } else {
            &judged["oci://".len()..]
        })?;
        Ok(Allowed {
            downloads: self,
            caller,
            url,
            access,
        })
    }
}

impl Allowed<'_> {
    fn key(&self, what: (&str, &str)) -> Digest {
        Digest::of(&(&self.caller.scope, self.url.as_str(), &self.access, what))
    }

    fn http(&self, access: &Access) -> Result<Http, Problem> {
        let key = Digest::of(&(
            &self.caller.scope,
            &self.url[url::Position::BeforeHost..url::Position::AfterPort],
        ));
        let pause = {
            let mut pauses = self.downloads.pauses.lock();
            pauses.retain(|_, pause| Arc::strong_count(pause) > 1 || pause.check().is_err());
            pauses.entry(key).or_default().clone()
        };
        Http::new(access, self.downloads.timeout, pause)
    }

    async fn get(&self, url: &Url, log_in: bool, limit: usize) -> Result<Vec<u8>, Problem> {
        let login = if log_in {
            Login::Basic(&self.access)
        } else {
            Login::None
        };
        let mut access = self.access.clone();
        if access.is_shared && !log_in {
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
        let Downloads {
            cache,
            turns,
            timeout,
            ..
        } = self.downloads;
        let limited = async {
            let _turn = turns.take(&self.caller.scope).await;
            let late = |_| failed(&self.url, &format!("it took over {timeout:?}"));
            tokio::time::timeout(*timeout, Box::pin(fetch))
                .await
                .map_err(late)?
        };
        cache.get(self.key(what), max_age, limited).await
    }
}

/// Whether the path hides no slash, with which a server would read another path than the one that
/// was judged.
fn is_plain(url: &Url) -> bool {
    !["%2f", "%5c", "\\"]
        .iter()
        .any(|slash| url.path().to_lowercase().contains(slash))
}

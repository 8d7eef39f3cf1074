//! Caches each cluster's version and APIs, which charts read through `.Capabilities`.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use http::{HeaderValue, Request, StatusCode, header};
use parking_lot::Mutex;
use tandem_manifest::api_group;
use tandem_source::render::Capabilities;
use tandem_sync::{AGGREGATED_DISCOVERY, Cluster, Error};
use tokio::time::timeout;

/// A cluster's APIs are read again only for a render, and only when older than this.
const MAX_AGE: Duration = Duration::from_secs(60);
/// A failure is shared by the Applications that were waiting for the same answer.
const MAX_FAILURE_AGE: Duration = Duration::from_secs(2);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);

/// One cluster's discovered version and APIs.
#[derive(Default)]
pub struct DiscoveredApis {
    /// What charts see as `.Capabilities`.
    pub served: Arc<Capabilities>,
    /// The API groups whose kinds are missing from that only because they have never answered.
    pub unread: Vec<String>,
}

#[derive(Default)]
struct CacheEntry {
    apis: Arc<DiscoveredApis>,
    last_refresh: Option<(Instant, Result<(), Error>)>,
    /// The entity tag of the discovery document that `apis` matches, and when that was last
    /// confirmed.
    etag: Option<(HeaderValue, Instant)>,
}

/// The cache, by the cluster's URL.
#[derive(Default)]
pub struct DiscoveryCache(Mutex<HashMap<String, Arc<tokio::sync::Mutex<CacheEntry>>>>);

impl DiscoveryCache {
    /// What a cluster serves, or served within the last minute.
    pub async fn get_or_refresh(
        &self,
        server: &str,
        cluster: &Cluster,
    ) -> Result<Arc<DiscoveredApis>, Error> {
        self.entry_of(server)
            .lock()
            .await
            .refresh_if_stale(cluster)
            .await
    }

    /// What a cluster has served at some time `since`. While nothing changes that costs one
    /// conditional request, which the Applications of one poll share.
    pub async fn refresh_since(
        &self,
        since: Instant,
        server: &str,
        cluster: &Cluster,
    ) -> Result<Arc<DiscoveredApis>, Error> {
        let entry = self.entry_of(server);
        let mut entry = entry.lock().await;
        if let Some((_, confirmed_at)) = &entry.etag
            && *confirmed_at >= since
        {
            return Ok(entry.apis.clone());
        }
        let now = Instant::now();
        let old = entry.etag.take().map(|(etag, _)| etag);
        let Some(etag) = discovery_etag(cluster, old.as_ref()).await else {
            return entry.refresh_if_stale(cluster).await;
        };
        if old.as_ref() != Some(&etag) {
            entry.refresh(cluster).await?;
        }
        entry.etag = Some((etag, now));
        Ok(entry.apis.clone())
    }

    fn entry_of(&self, server: &str) -> Arc<tokio::sync::Mutex<CacheEntry>> {
        self.0.lock().entry(server.into()).or_default().clone()
    }
}

impl CacheEntry {
    async fn refresh_if_stale(&mut self, cluster: &Cluster) -> Result<Arc<DiscoveredApis>, Error> {
        match &self.last_refresh {
            Some((at, Ok(()))) if at.elapsed() < MAX_AGE => {}
            Some((at, Err(error))) if at.elapsed() < MAX_FAILURE_AGE => return Err(error.clone()),
            _ => self.refresh(cluster).await?,
        }
        Ok(self.apis.clone())
    }

    async fn refresh(&mut self, cluster: &Cluster) -> Result<(), Error> {
        let result = match discover(cluster, &self.apis.served).await {
            Ok(apis) => {
                if apis.served != self.apis.served {
                    self.etag = None;
                }
                self.apis = Arc::new(apis);
                Ok(())
            }
            Err(error) => Err(error),
        };
        self.last_refresh = Some((Instant::now(), result.clone()));
        result
    }
}

/// The discovery document's entity tag. A server without aggregated discovery has none.
async fn discovery_etag(cluster: &Cluster, old: Option<&HeaderValue>) -> Option<HeaderValue> {
    let mut request = Request::get("/apis")
        .header(header::ACCEPT, AGGREGATED_DISCOVERY)
        .body(Vec::new().into())
        .ok()?;
    if let Some(old) = old {
        request
            .headers_mut()
            .insert(header::IF_NONE_MATCH, old.clone());
    }
    let answer = timeout(REQUEST_TIMEOUT, cluster.client().send(request))
        .await
        .ok()?
        .ok()?;
    match answer.status() {
        StatusCode::NOT_MODIFIED => old.cloned(),
        StatusCode::OK => answer.headers().get(header::ETAG).cloned(),
        _ => None,
    }
}

/// Reads a cluster's version and APIs. A group that does not answer keeps the kinds that it had
/// `before`.
async fn discover(cluster: &Cluster, before: &Capabilities) -> Result<DiscoveredApis, Error> {
    let (version, groups) =
        tokio::try_join!(cluster.get_path("/version"), cluster.get_path("/apis"))?;
    let group_versions = group_versions(&groups);
    let requests = group_versions
        .iter()
        .map(|group_version| timeout(REQUEST_TIMEOUT, cluster.kinds(group_version)));
    let answers = join_all(requests).await;
    let mut api_versions = group_versions.clone();
    let mut unread = Vec::new();
    for (group_version, answer) in group_versions.iter().zip(answers) {
        let prefix = format!("{group_version}/");
        if let Ok(Ok(kinds)) = answer {
            api_versions.extend(kinds.iter().map(|kind| format!("{prefix}{}", kind.kind)));
            continue;
        }
        // An aggregated API that is down must not stop other renders, or make a chart drop its
        // objects.
        let earlier: Vec<_> = before
            .api_versions
            .iter()
            .filter(|old| old.starts_with(&prefix))
            .cloned()
            .collect();
        if earlier.is_empty() {
            unread.push(api_group(group_version).into());
        }
        api_versions.extend(earlier);
    }
    api_versions.sort();
    let kube_version = version["gitVersion"].as_str().unwrap_or_default().into();
    let served = Arc::new(Capabilities {
        kube_version,
        api_versions,
    });
    Ok(DiscoveredApis { served, unread })
}

/// Every `group/version` in the answer from `/apis`, and the core group's `v1`.
fn group_versions(apis: &serde_json::Value) -> Vec<String> {
    let mut found = Vec::new();
    for group in apis["groups"].as_array().into_iter().flatten() {
        for version in group["versions"].as_array().into_iter().flatten() {
            if let Some(group_version) = version["groupVersion"].as_str() {
                found.push(group_version.into());
            }
        }
    }
    found.push("v1".into());
    found
}

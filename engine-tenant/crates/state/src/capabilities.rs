//! A cluster's version and APIs, which charts ask about.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::join_all;
use http::{HeaderValue, Request, StatusCode, header};
use parking_lot::Mutex;
use tandem_manifest::api_group;
use tandem_source::render::Capabilities as Served;
use tandem_sync::{AGGREGATED_DISCOVERY, Cluster, Error};
use tokio::time::timeout;

/// They are read again only for a render, and only when older than this.
const KEPT: Duration = Duration::from_secs(60);
/// A failure is shared by the Applications that were waiting for the same answer.
const FAILURE_KEPT: Duration = Duration::from_secs(2);
const PATIENCE: Duration = Duration::from_secs(5);

/// What is known of one cluster.
#[derive(Default)]
pub struct Offer {
    /// What charts are told.
    pub served: Arc<Served>,
    /// The API groups whose kinds are missing from that only because they have never answered.
    pub unread: Vec<String>,
}

#[derive(Default)]
struct Known {
    offer: Arc<Offer>,
    last: Option<(Instant, Result<(), Error>)>,
    /// The entity tag of the discovery document that the offer matches, and when that was last
    /// confirmed.
    tag: Option<(HeaderValue, Instant)>,
}

/// By server.
#[derive(Default)]
pub struct Capabilities(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Known>>>>);

impl Capabilities {
    /// What a cluster serves, or served within the last minute.
    pub async fn of(&self, server: &str, cluster: &Cluster) -> Result<Arc<Offer>, Error> {
        self.slot(server).lock().await.recent(cluster).await
    }

    /// What a cluster has served at some time `since`. While nothing changes that costs one
    /// conditional request, which the Applications of one poll share.
    pub async fn since(
        &self,
        since: Instant,
        server: &str,
        cluster: &Cluster,
    ) -> Result<Arc<Offer>, Error> {
        let slot = self.slot(server);
        let mut known = slot.lock().await;
        if known
            .tag
            .as_ref()
            .is_some_and(|(_, confirmed)| *confirmed >= since)
        {
            return Ok(known.offer.clone());
        }
        let now = Instant::now();
        let old = known.tag.take().map(|(tag, _)| tag);
        let Some(tag) = discovery_tag(cluster, old.as_ref()).await else {
            return known.recent(cluster).await;
        };
        if old.as_ref() != Some(&tag) {
            known.read_again(cluster).await?;
        }
        known.tag = Some((tag, now));
        Ok(known.offer.clone())
    }

    fn slot(&self, server: &str) -> Arc<tokio::sync::Mutex<Known>> {
        self.0.lock().entry(server.into()).or_default().clone()
    }
}

impl Known {
    async fn recent(&mut self, cluster: &Cluster) -> Result<Arc<Offer>, Error> {
        match &self.last {
            Some((at, Ok(()))) if at.elapsed() < KEPT => {}
            Some((at, Err(error))) if at.elapsed() < FAILURE_KEPT => return Err(error.clone()),
            _ => self.read_again(cluster).await?,
        }
        Ok(self.offer.clone())
    }

    async fn read_again(&mut self, cluster: &Cluster) -> Result<(), Error> {
        let result = read(cluster, &self.offer.served).await.map(|offer| {
            if offer.served != self.offer.served {
                self.tag = None;
            }
            self.offer = Arc::new(offer);
        });
        self.last = Some((Instant::now(), result.clone()));
        result
    }
}

/// `None` if the server gives none, as one with no aggregated discovery does.
async fn discovery_tag(cluster: &Cluster, old: Option<&HeaderValue>) -> Option<HeaderValue> {
    let mut request = Request::get("/apis")
        .header(header::ACCEPT, AGGREGATED_DISCOVERY)
        .body(Vec::new().into())
        .ok()?;
    request
        .headers_mut()
        .extend(old.map(|old| (header::IF_NONE_MATCH, old.clone())));
    let answer = timeout(PATIENCE, cluster.client().send(request))
        .await
        .ok()?
        .ok()?;
    match answer.status() {
        StatusCode::NOT_MODIFIED => old.cloned(),
        StatusCode::OK => answer.headers().get(header::ETAG).cloned(),
        _ => None,
    }
}

async fn read(cluster: &Cluster, before: &Served) -> Result<Offer, Error> {
    let (version, groups) =
        tokio::try_join!(cluster.get_path("/version"), cluster.get_path("/apis"))?;
    let listed = |value: &serde_json::Value| value.as_array().cloned().unwrap_or_default();
    let versions = listed(&groups["groups"])
        .into_iter()
        .flat_map(|group| listed(&group["versions"]));
    let mut api_versions: Vec<String> = versions
        .filter_map(|it| it["groupVersion"].as_str().map(Into::into))
        .collect();
    api_versions.push("v1".into());
    let answers = join_all(
        api_versions
            .iter()
            .map(|version| timeout(PATIENCE, cluster.kinds(version))),
    )
    .await;
    let mut unread = Vec::new();
    for (version, answer) in api_versions.clone().into_iter().zip(answers) {
        let prefix = format!("{version}/");
        match answer {
            Ok(Ok(kinds)) => {
                api_versions.extend(kinds.iter().map(|kind| format!("{prefix}{}", kind.kind)))
            }
            // An aggregated API that is down must not stop other renders, or make a chart drop its
            // objects.
            _ => {
                let mut earlier = before
                    .api_versions
                    .iter()
                    .filter(|old| old.starts_with(&prefix))
                    .peekable();
                if earlier.peek().is_none() {
                    unread.push(api_group(&version).into());
                }
                api_versions.extend(earlier.cloned());
            }
        }
    }
    api_versions.sort();
    let kube_version = version["gitVersion"].as_str().unwrap_or_default().into();
    Ok(Offer {
        served: Served {
            kube_version,
            api_versions,
        }
        .into(),
        unread,
    })
}

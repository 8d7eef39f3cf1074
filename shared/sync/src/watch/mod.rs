//! Watching objects. Nothing in Tandem polls the cluster.
//!
//! [`follow`] is the list-and-watch loop. A [`Reflector`] keeps the whole objects of one query.
//! [`SharedInformers`] shares informers, which keep only a summary of each managed object.

mod cache;
mod change_queue;
mod informer;
mod informers;
mod pod_failure;
mod pods;
mod reflector;
mod summary;
mod unlabelled;

use std::{convert::Infallible, ops::Range, pin::pin, time::Duration};

pub(crate) use change_queue::ChangeQueue;
use futures::{AsyncBufReadExt, StreamExt};
pub(crate) use informer::Informer;
pub use informer::ObservedState;
pub use informers::{Assess, SharedInformers};
pub(crate) use pod_failure::is_workload;
pub(crate) use pods::PodWatch;
pub use reflector::Reflector;
use serde::Deserialize;
use serde_json::value::RawValue;
pub use summary::ObjectSummary;
use tandem_manifest::Object;
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::{
    Cluster, Error, Kind, backoff,
    cluster::{parse, parse_object, with_query},
};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
/// Also how long a newly granted permission can take to have an effect.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// How much longer than its requested timeout a watch may stay open before the connection counts as
/// dead.
const GRACE: Duration = Duration::from_secs(10);
/// The range of a watch's requested timeout.
const TIMEOUT_SECONDS: Range<u64> = 200..280;
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";

/// Which objects to follow.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct WatchQuery {
    /// Such as `apps/v1`.
    pub api_version: String,
    /// Such as `Deployment`.
    pub kind: String,
    /// Empty for all namespaces.
    pub namespace: String,
    /// A label selector, or empty.
    pub labels: String,
    /// A field selector, or empty.
    pub fields: String,
    /// Only the objects' metadata is read.
    pub is_metadata_only: bool,
}

impl WatchQuery {
    /// All objects of a kind in a namespace.
    pub fn new(api_version: &str, kind: &str, namespace: &str) -> Self {
        Self {
            api_version: api_version.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            ..Self::default()
        }
    }

    /// Only those that match a label selector.
    #[must_use]
    pub fn labelled(self, selector: &str) -> Self {
        Self {
            labels: selector.into(),
            ..self
        }
    }

    /// Only the one with this name.
    #[must_use]
    pub fn named(self, name: &str) -> Self {
        Self {
            fields: format!("metadata.name={name}"),
            ..self
        }
    }

    fn selectors(&self) -> [(&str, &str); 2] {
        [
            ("labelSelector", &self.labels),
            ("fieldSelector", &self.fields),
        ]
    }
}

/// What [`follow`] reports.
pub enum WatchEvent {
    /// A list begins.
    Listing,
    /// An item of the list.
    Listed(Object),
    /// The list is complete, at this resource version. What it lacked does not exist.
    Ready(String),
    /// An object was added or changed.
    Changed(Object),
    /// An object was deleted, or no longer matches the selectors.
    Deleted(Object),
    /// Nothing is known from now until the next [`WatchEvent::Ready`].
    Failed(Error),
}

/// Whether what a watch has reported is up to date.
#[derive(Clone, PartialEq, Eq)]
enum WatchState {
    /// The first list has not ended.
    Starting,
    Current,
    /// Nothing is known until the next list has ended.
    Failed(Error),
}

/// One line of a watch's response.
#[derive(Deserialize)]
struct WatchLine<'a> {
    r#type: String,
    #[serde(borrow)]
    object: &'a RawValue,
}

/// Lists and watches until dropped, starting over after any failure. The kind need not exist yet.
pub async fn follow(
    cluster: &Cluster,
    query: &WatchQuery,
    mut report: impl FnMut(WatchEvent) + Send,
) -> Infallible {
    let mut failures = 0;
    loop {
        let started = Instant::now();
        let Err(error) = list_and_watch(cluster, query, &mut report).await;
        if started.elapsed() > LONGEST_PAUSE {
            failures = 0;
        }
        if error.is_not_found() {
            cluster.rediscover(&query.api_version);
        }
        // An expired position is routine, and the list that follows misses nothing.
        if error.status() != Some(410) {
            report(WatchEvent::Failed(error));
        }
        sleep(backoff(failures, FIRST_PAUSE, LONGEST_PAUSE)).await;
        failures += 1;
    }
}

async fn list_and_watch(
    cluster: &Cluster,
    query: &WatchQuery,
    report: &mut (impl FnMut(WatchEvent) + Send),
) -> Result<Infallible, Error> {
    let kind = cluster.kind(&query.api_version, &query.kind).await?;
    report(WatchEvent::Listing);
    let each = |object| report(WatchEvent::Listed(object));
    let mut position = if query.is_metadata_only {
        cluster
            .list_metadata(&kind, &query.namespace, &query.selectors(), each)
            .await?
    } else {
        cluster
            .list_each(&kind, &query.namespace, &query.selectors(), each)
            .await?
    };
    report(WatchEvent::Ready(position.clone()));
    loop {
        let started = Instant::now();
        watch(cluster, &kind, query, &mut position, report).await?;
        sleep_until(started + FIRST_PAUSE).await;
        if started.elapsed().as_secs() < TIMEOUT_SECONDS.start {
            Box::pin(check_position(cluster, &kind, query, &position)).await?;
        }
    }
}

/// A watch that ended early may have ended because its server was restored from a backup. Its
/// resource versions are then lower, and it would accept the old position and stay silent until it
/// has caught up.
async fn check_position(
    cluster: &Cluster,
    kind: &Kind,
    query: &WatchQuery,
    position: &str,
) -> Result<(), Error> {
    let current = cluster
        .list_version(kind, &query.namespace, &query.selectors())
        .await?;
    match (current.parse::<u64>(), position.parse::<u64>()) {
        (Ok(current), Ok(position)) if current < position => Err(Error::Unreachable(
            "it has gone back to an earlier state, which is being read".into(),
        )),
        _ => Ok(()),
    }
}

/// Follows one connection to its end, keeping `position` where the next one must resume.
async fn watch(
    cluster: &Cluster,
    kind: &Kind,
    query: &WatchQuery,
    position: &mut String,
    report: &mut (impl FnMut(WatchEvent) + Send),
) -> Result<(), Error> {
    let seconds = fastrand::u64(TIMEOUT_SECONDS);
    let deadline = Instant::now() + Duration::from_secs(seconds) + GRACE;
    let seconds = seconds.to_string();
    let options = [
        ("watch", "true"),
        ("allowWatchBookmarks", "true"),
        ("timeoutSeconds", &seconds),
        ("resourceVersion", position),
    ];
    let path = with_query(
        kind.path(&query.namespace)?,
        &[query.selectors().as_slice(), &options].concat(),
    );
    let accept = if query.is_metadata_only {
        ONLY_METADATA
    } else {
        ""
    };
    let mut lines = pin!(cluster.stream_as(path.clone(), accept).await?.lines());
    // The keepalive's probe is a second watch, closed at once. Opening this one anew would cost it
    // its bookmarks.
    let mut server_dead = pin!(
        cluster
            .keepalive()
            .wait_until_dead(|| cluster.stream(path.clone()))
    );
    loop {
        let next = tokio::select! {
            biased;
            next = timeout_at(deadline, lines.next()) => next,
            error = &mut server_dead => return Err(error),
        };
        // A cut connection is resumed like one that ended; if the server is down, the next request
        // fails.
        let Ok(Some(Ok(line))) = next else {
            return Ok(());
        };
        cluster.keepalive().record_activity();
        let WatchLine { r#type, object } = parse(line.as_bytes())?;
        let object = Object(parse_object(object)?.into());
        if r#type == "ERROR" {
            let status = object.0["code"]
                .as_u64()
                .and_then(|code| code.try_into().ok())
                .unwrap_or(500);
            return Err(Error::Refused {
                status,
                message: object.text("/message").into(),
            });
        }
        object.resource_version().clone_into(position);
        match r#type.as_str() {
            "ADDED" | "MODIFIED" => report(WatchEvent::Changed(object)),
            "DELETED" => report(WatchEvent::Deleted(object)),
            _ => {}
        }
    }
}

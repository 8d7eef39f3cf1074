//! Stores each history in a ConfigMap in the engine's namespace, where no tenant can write. It has
//! no owner, so it outlives its resource.

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tandem_manifest::{Digest, Object, ObjectId};
use tandem_sync::{Cluster, Kind, Write};

use crate::{
    history::{History, State},
    record::{Record, Resource},
};

/// Label on every history: [`UNDELIVERED`] if it has anything that no sink has got.
pub const LABEL: &str = "tandem.gitops/audit";
pub const UNDELIVERED: &str = "undelivered";
/// Label: the histories of one team's resources have the same value.
pub const TEAM_LABEL: &str = "tandem.gitops/audit-team";
/// Label: the kind of the resource.
pub const KIND_LABEL: &str = "tandem.gitops/audit-kind";
/// Annotation: the [`Summary`].
const SUMMARY: &str = "tandem.gitops/audit-summary";
const VERSION: &str = "1";
const FIELD_MANAGER: &str = "tandem-audit";

/// Why a history cannot be read or written.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A request has failed.
    #[error(transparent)]
    Request(#[from] tandem_sync::Error),
    /// It is left as it is, since it may be evidence.
    #[error(
        "{0} is not an audit history that this release can read; upgrade, or save a copy and \
         delete it"
    )]
    Unreadable(ObjectId),
}

impl Error {
    pub(crate) fn is_conflict(&self) -> bool {
        matches!(self, Self::Request(error) if error.is_conflict())
    }
}

/// What retention needs to know, without reading the records.
#[derive(Clone, Serialize, Deserialize)]
pub struct Summary {
    pub resource: Resource,
    /// The time of the newest record.
    pub newest: Option<Timestamp>,
}

impl Summary {
    pub fn of(config_map: &Object) -> Option<Self> {
        serde_json::from_str(config_map.annotation(SUMMARY)?).ok()
    }
}

pub fn kind() -> Kind {
    Kind::namespaced("v1", "ConfigMap", "configmaps")
}

/// The name of the ConfigMap that holds a resource's history.
pub fn name(resource: &ObjectId) -> String {
    format!("tandem-audit-{}", Digest::of(resource))
}

/// The value of [`TEAM_LABEL`]. Outside the engine's namespace anyone may name any project, so
/// there the namespace counts.
pub fn team(resource: &Resource, engine_namespace: &str) -> String {
    let project = if resource.namespace == engine_namespace {
        resource.project.as_str()
    } else {
        ""
    };
    Digest::of(&(&resource.namespace, project)).to_string()
}

fn parse(config_map: &Object) -> Result<History, Error> {
    let unreadable = || Error::Unreadable(config_map.id());
    if config_map.text("/data/version") != VERSION {
        return Err(unreadable());
    }
    let state: State =
        serde_json::from_str(config_map.text("/data/state")).map_err(|_| unreadable())?;
    let lines = config_map.text("/data/records").lines();
    let records: Result<Vec<Value>, _> = lines.map(serde_json::from_str).collect();
    Ok(History {
        state,
        records: records.map_err(|_| unreadable())?,
    })
}

/// A history as it was read.
pub struct Stored {
    pub history: History,
    /// Only its metadata. It has no resource version if it does not exist.
    config_map: Object,
}

impl Stored {
    /// An empty history if there is none of that name.
    pub async fn load(cluster: &Cluster, namespace: &str, name: &str) -> Result<Self, Error> {
        let (history, metadata) = match cluster.get(&kind(), namespace, name).await? {
            Some(mut found) => (parse(&found)?, found.0["metadata"].take()),
            None => (
                History::default(),
                json!({"namespace": namespace, "name": name}),
            ),
        };
        let config_map = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata});
        Ok(Self {
            history,
            config_map: Object(config_map),
        })
    }

    pub fn exists(&self) -> bool {
        !self.config_map.resource_version().is_empty()
    }

    /// Fails with a conflict if someone else has written it since it was read.
    pub async fn save(self, cluster: &Cluster) -> Result<(), Error> {
        let exists = self.exists();
        let Self {
            history,
            mut config_map,
        } = self;
        let State { resource, lost, .. } = &history.state;
        let is_delivered = history.undelivered().is_empty() && *lost == 0;
        config_map.set_label(
            LABEL,
            if is_delivered {
                "delivered"
            } else {
                UNDELIVERED
            },
        );
        config_map.set_label(TEAM_LABEL, &team(resource, config_map.namespace()));
        config_map.set_label(KIND_LABEL, &resource.kind);
        let newest = history.records.last();
        let summary = json!({"resource": resource, "newest": newest.map(|last| &last["time"])});
        config_map.set_annotation(SUMMARY, &summary.to_string());
        let lines = history.records.iter().map(|record| format!("{record}\n"));
        config_map.0["data"] = json!({
            "version": VERSION,
            "state": json!(history.state).to_string(),
            "records": String::from_iter(lines),
        });
        let write = Write::by(FIELD_MANAGER);
        if exists {
            cluster.replace(&kind(), &config_map, write).await?;
        } else {
            cluster.create(&kind(), &config_map, write).await?;
        }
        Ok(())
    }
}

/// Passes each history in a namespace to `each`.
pub async fn for_each(
    cluster: &Cluster,
    namespace: &str,
    selector: &str,
    mut each: impl FnMut(&Object, Result<History, Error>),
) -> Result<(), tandem_sync::Error> {
    let selectors = [("labelSelector", selector)];
    let read = |config_map: Object| each(&config_map, parse(&config_map));
    cluster
        .list_each(&kind(), namespace, &selectors, read)
        .await?;
    Ok(())
}

/// The records of one engine.
#[derive(Default)]
pub struct Listing {
    /// Those that were asked for, history by history.
    pub records: Vec<Record>,
    /// The histories that could not be read in full.
    pub unreadable: Vec<Error>,
}

/// Reads the records that `engine` keeps in `namespace`, and returns those that `is_wanted`.
pub async fn list(
    cluster: &Cluster,
    namespace: &str,
    engine: &str,
    is_wanted: impl Fn(&Record) -> bool,
) -> Result<Listing, tandem_sync::Error> {
    let mut listing = Listing::default();
    for_each(cluster, namespace, LABEL, |config_map, history| {
        let mut is_complete = history.is_ok();
        for stored in history.unwrap_or_default().records {
            match Record::deserialize(stored) {
                // The tenant engine must not be able to speak for the root engine.
                Ok(record) if record.engine != engine => is_complete = false,
                Ok(record) if is_wanted(&record) => listing.records.push(record),
                Ok(_) => {}
                Err(_) => is_complete = false,
            }
        }
        if !is_complete {
            listing.unreadable.push(Error::Unreadable(config_map.id()));
        }
    })
    .await?;
    Ok(listing)
}

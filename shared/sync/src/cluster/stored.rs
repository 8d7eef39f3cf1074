//! Every kind whose objects a server stores, read from its aggregated discovery.

use std::{collections::HashSet, sync::Arc};

use futures::future::try_join;
use serde::Deserialize;
use tandem_manifest::api_group;

use super::{Cluster, Kind, parse, transport::Call};
use crate::Error;

/// The media type of the one document that has every group's kinds. Kubernetes serves `v2` from
/// 1.30 on, and `v2beta1` from 1.27.
pub const AGGREGATED_DISCOVERY: &str = concat!(
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,",
    "application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList",
);

/// The kinds whose objects can be listed and deleted, in one version each. Events and metrics are
/// left out.
#[derive(Default)]
pub(crate) struct StoredKinds {
    pub kinds: Vec<StoredKind>,
    /// The API versions that are unavailable, and so may have more.
    unavailable: Vec<String>,
}

pub(crate) struct StoredKind {
    pub kind: Arc<Kind>,
    /// The names under which `kubectl get` shows it with others, such as `all`.
    pub categories: Vec<String>,
}

#[derive(Deserialize)]
struct GroupList {
    items: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    metadata: GroupMetadata,
    /// The preferred one comes first.
    #[serde(default)]
    versions: Vec<Version>,
}

#[derive(Deserialize)]
struct GroupMetadata {
    #[serde(default)]
    name: String,
}

#[derive(Deserialize)]
struct Version {
    version: String,
    #[serde(default)]
    resources: Vec<Resource>,
    #[serde(default)]
    freshness: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Resource {
    resource: String,
    response_kind: Option<ResponseKind>,
    scope: String,
    verbs: Option<Vec<String>>,
    #[serde(default)]
    categories: Vec<String>,
    #[serde(default)]
    subresources: Vec<Subresource>,
}

#[derive(Deserialize)]
struct ResponseKind {
    kind: String,
}

#[derive(Deserialize)]
struct Subresource {
    subresource: String,
}

impl Cluster {
    /// Reads them afresh, as the engine's own account.
    pub(crate) async fn stored_kinds(&self) -> Result<StoredKinds, Error> {
        let own = self.without_impersonation();
        let read = async |path: &str| {
            let call = Call {
                accept: AGGREGATED_DISCOVERY,
                ..Call::get(path.to_owned())
            };
            parse::<GroupList>(&own.send(call).await?)
        };
        let (core, others) = try_join(read("/api"), read("/apis")).await?;
        let mut stored = StoredKinds::default();
        let mut resources_found = HashSet::new();
        for group in core.items.into_iter().chain(others.items) {
            let name = group.metadata.name;
            // Metrics are computed, and their servers are the ones that are most often down.
            if name.ends_with("metrics.k8s.io") {
                continue;
            }
            for version in group.versions {
                let api_version = if name.is_empty() {
                    version.version
                } else {
                    format!("{name}/{}", version.version)
                };
                for resource in version.resources {
                    if let Some(found) = resource.stored(&api_version)
                        && resources_found.insert(found.kind.resource())
                    {
                        stored.kinds.push(found);
                    }
                }
                if version.freshness == "Stale" {
                    stored.unavailable.push(api_version);
                }
            }
        }
        Ok(stored)
    }
}

impl StoredKinds {
    /// Fails if a group that `matters` may have more kinds than are known.
    pub fn check_complete(&self, matters: impl Fn(&str) -> bool) -> Result<(), Error> {
        match self
            .unavailable
            .iter()
            .find(|version| matters(api_group(version)))
        {
            Some(version) => Err(Error::Unreachable(format!(
                "the API {version} does not answer; repair or delete its APIService"
            ))),
            None => Ok(()),
        }
    }
}

impl Resource {
    fn stored(self, api_version: &str) -> Option<StoredKind> {
        let has = |verb: &str| self.verbs.iter().flatten().any(|known| known == verb);
        if !has("list") || !has("delete") || self.resource == "events" {
            return None;
        }
        let kind = Kind {
            api_version: api_version.into(),
            kind: self.response_kind?.kind,
            plural: self.resource,
            namespaced: self.scope == "Namespaced",
            has_status: self
                .subresources
                .iter()
                .any(|sub| sub.subresource == "status"),
        };
        Some(StoredKind {
            kind: Arc::new(kind),
            categories: self.categories,
        })
    }
}

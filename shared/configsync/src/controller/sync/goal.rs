//! The commit that the sync task works towards, resolved against the kinds that the cluster serves.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::join_all;
use tandem_manifest::{GroupKind, Problem, kinds::Scope};
use tandem_sync::{Cluster, Error};

use crate::{
    controller::worker::Worker,
    desired::{Declared, Desired},
    rootsync::Location,
};

/// The last good commit.
pub struct Goal {
    pub commit: Arc<str>,
    pub location: Location,
    pub declared: Arc<Declared>,
    pub desired: Arc<Desired>,
    /// Why each of [`Desired::unknown_kinds`] is unknown.
    pub discovery_errors: BTreeMap<GroupKind, Error>,
}

impl Goal {
    pub async fn resolve(
        worker: &Worker,
        commit: &Arc<str>,
        location: &Location,
        declared: &Arc<Declared>,
    ) -> Result<Self, Vec<Problem>> {
        let discovery = discover(worker.applier.cluster(), declared).await;
        Ok(Self {
            commit: commit.clone(),
            location: location.clone(),
            declared: declared.clone(),
            desired: Arc::new(worker.resolve(declared, &discovery.scopes)?),
            discovery_errors: discovery.errors,
        })
    }
}

/// What API discovery says about the kinds that a commit uses and does not define.
#[derive(Default)]
pub struct Discovery {
    pub scopes: BTreeMap<GroupKind, Scope>,
    /// Why each of the other kinds is unknown.
    pub errors: BTreeMap<GroupKind, Error>,
}

pub async fn discover(cluster: &Cluster, declared: &Declared) -> Discovery {
    let mut lookups = Vec::new();
    for (kind, version) in declared.external_kinds() {
        lookups.push(async move { (cluster.kind_in_any_version(version, &kind.kind).await, kind) });
    }
    let mut discovery = Discovery::default();
    for (result, kind) in join_all(lookups).await {
        match result {
            Ok(found) => {
                let scope = Scope {
                    plural: found.plural.clone(),
                    namespaced: found.namespaced,
                };
                discovery.scopes.insert(kind, scope);
            }
            Err(error) => {
                discovery.errors.insert(kind, error);
            }
        }
    }
    discovery
}

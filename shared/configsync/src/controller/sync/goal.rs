//! The commit that the sync task works towards, resolved against the kinds that the cluster serves.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream};
use tandem_manifest::{GroupKind, Problem, code, kinds::Scope};
use tandem_sync::{Cluster, Error};

use crate::{
    controller::worker::Worker,
    desired::{Declared, Desired},
    rootsync::Location,
};

/// Discovery uses the engine's own account, so one source must not fill that account's queue.
const CONCURRENT_LOOKUPS: usize = 8;
const MAX_KINDS: usize = 2000;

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
        if declared.external_kinds().len() > MAX_KINDS {
            let message = format!("the objects are of over {MAX_KINDS} kinds; split the source");
            return Err(vec![Problem::new(code::TOO_LARGE, message)]);
        }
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

/// Looks up the kinds that a commit uses and does not define.
pub async fn discover(cluster: &Cluster, declared: &Declared) -> Discovery {
    let mut lookups = Vec::new();
    for (kind, version) in declared.external_kinds() {
        lookups.push(async move { (cluster.kind_in_any_version(version, &kind.kind).await, kind) });
    }
    let mut discovery = Discovery::default();
    let mut results = stream::iter(lookups).buffer_unordered(CONCURRENT_LOOKUPS);
    while let Some((result, kind)) = results.next().await {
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

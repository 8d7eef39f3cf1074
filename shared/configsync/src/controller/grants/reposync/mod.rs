//! The root engine's part in serving RepoSyncs. It watches them in all namespaces, which the tenant
//! engine may not, and gives the tenant engine a [`Grant`] for each.

mod decide;
mod grant;
#[cfg(test)]
mod tests;

use std::{convert::Infallible, future::pending, time::Duration};

use serde_json::json;
use tandem_manifest::{Object, ownership::Engine};
use tandem_sync::{
    Cluster, Error, InventoryIndex, Patch, Write,
    watch::{Reflector, WatchQuery},
};
use tokio::time::{sleep, timeout};
use tracing::{info, warn};

use self::decide::Platform;
pub use self::grant::{Grant, LABEL};
use super::{Grants, Wanted, objects::RBAC_V1};
use crate::{
    controller::{
        Controller,
        orphaned_inventories::{self, Watched},
    },
    rootsync::{self, FINALIZER, reposync},
};

/// Each write of a status is an event, and one reconcile can handle many.
const DEBOUNCE: Duration = Duration::from_millis(100);
const RETRY: Duration = Duration::from_secs(5);

/// Runs until it is dropped.
pub async fn run(
    controller: &Controller,
    root_syncs: Reflector,
    tenant_namespace: &str,
) -> Infallible {
    let cluster = &controller.cluster;
    wait_for_crd(cluster).await;
    let query = WatchQuery::new(rootsync::API_VERSION, reposync::KIND, "");
    let syncs = Reflector::start(cluster, query, |_, _| {});
    let grants = Grants::new(LABEL, &controller.options.namespace);
    let queries = vec![
        WatchQuery::new("v1", "ConfigMap", tenant_namespace),
        WatchQuery::new(RBAC_V1, "Role", ""),
        WatchQuery::new(RBAC_V1, "RoleBinding", ""),
    ];
    let platform = Platform {
        root_namespace: &controller.options.namespace,
        tenant_namespace,
        cluster_name: controller.options.cluster_name.as_deref(),
    };
    // Only this engine can tell that a RepoSync has been deleted, and not just its grant.
    let inventories = InventoryIndex::start(cluster, tenant_namespace);
    let orphaned =
        orphaned_inventories::run(cluster, &inventories, syncs.clone(), Watched::RepoSyncs);
    tokio::select! {
        never = grants.run(cluster, queries) => never,
        never = keep_wanted(cluster, platform, &grants, syncs.clone(), root_syncs) => never,
        never = finalize_in_deleted_namespaces(cluster, syncs.clone()) => never,
        never = orphaned => never,
    }
}

/// A watch on a kind that does not exist would poll for it.
async fn wait_for_crd(cluster: &Cluster) {
    let query = WatchQuery {
        is_metadata_only: true,
        ..WatchQuery::new("apiextensions.k8s.io/v1", "CustomResourceDefinition", "")
    };
    let mut crds = Reflector::start(cluster, query.named(reposync::CRD), |_, _| {});
    while crds.all().is_empty() {
        crds.changed().await;
    }
}

/// Decides again on each change, but never from a watch that is failing.
async fn keep_wanted(
    cluster: &Cluster,
    platform: Platform<'_>,
    grants: &Grants,
    mut syncs: Reflector,
    mut root_syncs: Reflector,
) -> Infallible {
    let query = WatchQuery::new(RBAC_V1, "ClusterRoleBinding", "");
    let mut bindings: Option<Reflector> = None;
    let mut last = None;
    loop {
        let binding_changed = async {
            match &mut bindings {
                Some(bindings) => bindings.changed().await,
                None => pending().await,
            }
        };
        tokio::select! {
            () = syncs.changed() => {}
            () = root_syncs.changed() => {}
            () = binding_changed => {}
        }
        sleep(DEBOUNCE).await;
        if syncs.ready().await.is_err() || root_syncs.ready().await.is_err() {
            continue;
        }
        let all = syncs.all();
        let mut cluster_bindings = Vec::new();
        if all.is_empty() {
            bindings = None;
        } else {
            let start = || Reflector::start(cluster, query.clone(), |_, _| {});
            let bindings = bindings.get_or_insert_with(start);
            if bindings.ready().await.is_err() {
                continue;
            }
            cluster_bindings = bindings.all();
        }
        let decided = platform.decide(&all, &root_syncs.all(), &cluster_bindings);
        if last.as_ref() != Some(&decided) {
            grants.want(decided.iter().map(|decision| {
                let objects = platform.objects(decision);
                (decision.grant.owner(), Wanted::Exactly(objects))
            }));
            last = Some(decided);
        }
    }
}

/// Deleting a namespace deletes the bindings with which the tenant engine would finalize its
/// RepoSyncs, and no new ones can be created there. Their objects are deleted in any case.
async fn finalize_in_deleted_namespaces(cluster: &Cluster, mut syncs: Reflector) -> Infallible {
    loop {
        let mut waiting = syncs.all();
        waiting.retain(|sync| {
            sync.is_terminating()
                && sync
                    .list("/metadata/finalizers")
                    .contains(&json!(FINALIZER))
        });
        for sync in &waiting {
            if let Err(error) = finalize_if_namespace_is_deleted(cluster, sync).await {
                warn!(sync = %sync.id(), %error, "cannot finalize");
            }
        }
        // The namespace's deletion may begin after the RepoSync's.
        let longest_wait = if waiting.is_empty() {
            Duration::MAX
        } else {
            RETRY
        };
        timeout(longest_wait, syncs.changed()).await.ok();
        sleep(DEBOUNCE).await;
    }
}

async fn finalize_if_namespace_is_deleted(cluster: &Cluster, sync: &Object) -> Result<(), Error> {
    let namespaces = cluster.kind("v1", "Namespace").await?;
    let namespace = cluster.get(&namespaces, "", sync.namespace()).await?;
    if namespace.is_some_and(|namespace| !namespace.is_terminating()) {
        return Ok(());
    }
    let mut finalizers = sync.list("/metadata/finalizers").to_vec();
    finalizers.retain(|finalizer| finalizer != FINALIZER);
    let patch = json!({
        "metadata": {"resourceVersion": sync.resource_version(), "finalizers": finalizers},
    });
    let write = Write::by(Engine::Root.field_manager());
    let patch = Patch::Merge(&patch);
    cluster
        .patch(
            &reposync::kind(),
            sync.namespace(),
            sync.name(),
            patch,
            write,
        )
        .await?;
    info!(sync = %sync.id(), "finalized, since its namespace is being deleted");
    Ok(())
}

//! Deletes each inventory whose Application is gone or has moved to another cluster, and first
//! records its data.

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tandem_manifest::{Owner, ownership::Engine};
use tandem_sync::{
    Applier, Error, StoredInventory, applier::ApplierConfig, backoff, watch::SharedInformers,
};
use tenant_model::{
    application::{AppKey, Application},
    cluster,
    schema::application_kind,
};
use tenant_state::{
    retained::{AppOrigin, RetainedRecord, claims_of_stateful_sets, data_of},
    scope::AppScope,
    store::Change,
};
use tokio::time::sleep;
use tracing::{info, warn};

use crate::context::Context;

const CONCURRENCY: usize = 8;
const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(600);

/// Runs until dropped.
pub async fn delete_stale_inventories(context: &Context) -> Infallible {
    let mut applications = context.store.subscribe();
    let mut inventories = context.inventories.subscribe();
    while context.store.ready().await.is_err() {
        sleep(FIRST_RETRY).await;
    }
    context.clusters.ready().await;
    let mut due = BTreeSet::new();
    let mut busy = BTreeSet::new();
    let mut failures = BTreeMap::<Owner, u32>::new();
    let mut checks = FuturesUnordered::new();
    let mut retries = FuturesUnordered::new();
    loop {
        let ready: Vec<Owner> = due
            .extract_if(.., |owner| !busy.contains(owner))
            .take(CONCURRENCY - checks.len())
            .collect();
        for owner in ready {
            busy.insert(owner.clone());
            checks.push(async move { (delete_if_stale(context, &owner).await, owner) });
        }
        tokio::select! {
            Some(owner) = inventories.recv() => {
                due.insert(owner);
            }
            Some(change) = applications.recv() => if let Change::Application(key) = change {
                due.insert(key.owner(&context.namespace));
            },
            Some(owner) = retries.next() => {
                due.insert(owner);
            }
            Some((result, owner)) = checks.next() => {
                busy.remove(&owner);
                let count = failures.remove(&owner).unwrap_or(0);
                if let Err(error) = result {
                    warn!(%owner, %error, "cannot delete an inventory that may be stale");
                    failures.insert(owner.clone(), count.saturating_add(1));
                    retries.push(async move {
                        sleep(backoff(count, FIRST_RETRY, LONGEST_RETRY)).await;
                        owner
                    });
                }
            }
        }
    }
}

async fn delete_if_stale(context: &Context, owner: &Owner) -> Result<(), Error> {
    let Some(key) = AppKey::of_owner(owner, &context.namespace) else {
        return Ok(());
    };
    let mut stale = context.inventories.of(owner);
    if stale.is_empty() {
        return Ok(());
    }
    match context.store.application(&key) {
        Some(app) => stale.retain(|stored| has_moved(context, &app, owner, stored)),
        // The watch may be behind or failing, or may not cover that namespace.
        None if context
            .hub
            .get(&application_kind(), &key.namespace, &key.name)
            .await?
            .is_some() =>
        {
            return Ok(());
        }
        None => {}
    }
    for stored in stale {
        let records = Box::pin(find_data(context, &key, owner, &stored)).await?;
        RetainedRecord::store(&records, &context.hub, &context.namespace).await?;
        context.inventories.delete(&stored).await?;
        info!(app = %key, retained = records.len(), "deleted an inventory that had no Application");
    }
    Ok(())
}

/// Whether an Application now deploys to another cluster than an inventory is for. A destination
/// that is mistyped or not permitted is no move.
fn has_moved(
    context: &Context,
    app: &Application,
    owner: &Owner,
    stored: &StoredInventory,
) -> bool {
    let Ok(registered) = context.clusters.list() else {
        return false;
    };
    let cluster = cluster::find(&registered, &app.outline().destination, app.project());
    cluster.is_ok_and(|cluster| !stored.is_for(owner, &cluster.server))
        && AppScope::of(app, &context.store, &context.clusters, &context.namespace).is_ok()
}

async fn find_data(
    context: &Context,
    key: &AppKey,
    owner: &Owner,
    stored: &StoredInventory,
) -> Result<Vec<RetainedRecord>, Error> {
    let mut origin: AppOrigin = serde_json::from_str(&stored.note).unwrap_or_default();
    // The first release noted nothing on an inventory.
    if origin.server.is_empty() {
        let registered = context
            .clusters
            .list()
            .map_err(|problem| Error::Unreachable(problem.message))?;
        let Some(cluster) = registered
            .iter()
            .find(|cluster| stored.is_for(owner, &cluster.server))
        else {
            return Ok(Vec::new());
        };
        origin.server.clone_from(&cluster.server);
    }
    let cluster = origin
        .connect(
            key,
            [],
            (&context.store, &context.clusters),
            &context.namespace,
        )
        .ok();
    let can_read = cluster.is_some();
    let applier = Applier::open(ApplierConfig {
        owner: owner.clone(),
        cluster: cluster.unwrap_or_else(|| context.hub.clone()),
        destination: origin.server.clone(),
        inventory_cluster: context.hub.clone(),
        namespace: context.namespace.clone(),
        informers: SharedInformers::new(Engine::Tenant, Arc::new(|_| None)),
        may_adopt: Arc::new(|_, _| false),
        ownership: None,
    })
    .await?;
    let mut records = data_of(&applier, can_read, key, &origin).await;
    if can_read {
        records.extend(claims_of_stateful_sets(&applier, key, &origin).await?);
    }
    Ok(records)
}

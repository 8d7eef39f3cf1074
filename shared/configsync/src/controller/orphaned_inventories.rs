//! Deletes the inventory of a RootSync that was deleted without being finalized, as when its
//! finalizer was removed by hand.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use tandem_manifest::Owner;
use tandem_sync::{Error, watch::Reflector};
use tokio::time::timeout;
use tracing::{info, warn};

use super::Controller;
use crate::rootsync;

const RETRY: Duration = Duration::from_secs(10);

pub async fn run(controller: &Controller, mut syncs: Reflector) -> Infallible {
    let mut changed_inventories = controller.inventories.subscribe();
    // The RootSyncs that may have an inventory.
    let mut names = BTreeSet::new();
    let mut must_retry = false;
    loop {
        let next_change = async {
            tokio::select! {
                Some(owner) = changed_inventories.recv() => {
                    if let Owner::Root(name) = owner {
                        names.insert(name);
                    }
                }
                () = syncs.changed() => {}
            }
        };
        let longest_wait = if must_retry { RETRY } else { Duration::MAX };
        timeout(longest_wait, next_change).await.ok();
        names.extend(syncs.all().iter().map(|sync| sync.name().to_owned()));
        must_retry = syncs.ready().await.is_err();
        for name in names.clone() {
            if syncs.get(&controller.options.namespace, &name).is_some() {
                continue;
            }
            match delete_inventory(controller, &name).await {
                Ok(()) => {
                    names.remove(&name);
                }
                Err(error) => {
                    must_retry = true;
                    warn!(sync = name, %error, "cannot delete the inventory of a deleted RootSync");
                }
            }
        }
    }
}

async fn delete_inventory(controller: &Controller, name: &str) -> Result<(), Error> {
    let namespace = &controller.options.namespace;
    for stored in controller.inventories.of(&Owner::Root(name.into())) {
        // The watch may be behind.
        let sync = controller
            .cluster
            .get(&rootsync::kind(), namespace, name)
            .await?;
        if sync.is_none() {
            controller.inventories.delete(&stored).await?;
            info!(sync = name, "deleted the inventory of a deleted RootSync");
        }
    }
    Ok(())
}

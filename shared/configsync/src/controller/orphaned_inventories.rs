//! Deletes the inventory of a RootSync or RepoSync that was deleted without being finalized, as
//! when its finalizer was removed by hand.

use std::{collections::BTreeSet, convert::Infallible, time::Duration};

use tandem_manifest::Owner;
use tandem_sync::{Cluster, Error, InventoryIndex, Kind, watch::Reflector};
use tokio::time::timeout;
use tracing::{info, warn};

use crate::rootsync::{self, RootSync, reposync};

const RETRY: Duration = Duration::from_secs(10);

/// What a watch follows.
#[derive(Clone, Copy)]
pub enum Watched<'a> {
    /// The RootSyncs in this namespace.
    RootSyncs(&'a str),
    /// All RepoSyncs.
    RepoSyncs,
}

impl<'a> Watched<'a> {
    /// An owner's kind, namespace and name, if the watch covers it.
    fn locate(self, owner: &'a Owner) -> Option<(Kind, &'a str, &'a str)> {
        match (self, owner) {
            (Self::RootSyncs(namespace), Owner::Root(name)) => {
                Some((rootsync::kind(), namespace, name))
            }
            (Self::RootSyncs(_), _) => None,
            (Self::RepoSyncs, _) => {
                let (namespace, name) = owner.as_repo_sync()?;
                Some((reposync::kind(), namespace, name))
            }
        }
    }
}

pub async fn run(
    cluster: &Cluster,
    inventories: &InventoryIndex,
    mut syncs: Reflector,
    watched: Watched<'_>,
) -> Infallible {
    let mut changed_inventories = inventories.subscribe();
    // Those that may have an inventory.
    let mut owners = BTreeSet::new();
    let mut must_retry = false;
    loop {
        let next_change = async {
            tokio::select! {
                Some(owner) = changed_inventories.recv() => {
                    if watched.locate(&owner).is_some() {
                        owners.insert(owner);
                    }
                }
                () = syncs.changed() => {}
            }
        };
        let longest_wait = if must_retry { RETRY } else { Duration::MAX };
        timeout(longest_wait, next_change).await.ok();
        must_retry = syncs.ready().await.is_err();
        let existing: BTreeSet<_> = syncs
            .all()
            .iter()
            .map(|it| RootSync::owner_of(it))
            .collect();
        let deleted: Vec<_> = owners.difference(&existing).cloned().collect();
        owners.extend(existing);
        for owner in deleted {
            match delete_inventory(cluster, inventories, watched, &owner).await {
                Ok(()) => {
                    owners.remove(&owner);
                }
                Err(error) => {
                    must_retry = true;
                    warn!(%owner, %error, "cannot delete the inventory of a deleted owner");
                }
            }
        }
    }
}

async fn delete_inventory(
    cluster: &Cluster,
    inventories: &InventoryIndex,
    watched: Watched<'_>,
    owner: &Owner,
) -> Result<(), Error> {
    let Some((kind, namespace, name)) = watched.locate(owner) else {
        return Ok(());
    };
    for stored in inventories.of(owner) {
        // The watch may be behind.
        if cluster.get(&kind, namespace, name).await?.is_none() {
            inventories.delete(&stored).await?;
            let sync = owner.name();
            info!(sync, "deleted the inventory of a deleted {}", kind.kind);
        }
    }
    Ok(())
}

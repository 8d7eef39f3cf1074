//! Deletes the inventory of a RootSync that went without the engine's help, as when its finalizer
//! was removed by hand.

use std::{convert::Infallible, time::Duration};

use tandem_manifest::Owner;
use tandem_sync::{Error, watch::Reflector};
use tokio::time::timeout;
use tracing::{info, warn};

use super::Controller;
use crate::rootsync;

const RETRY: Duration = Duration::from_secs(10);

pub async fn run(controller: &Controller, mut syncs: Reflector) -> Infallible {
    let mut changes = controller.inventories.subscribe();
    let mut names = std::collections::BTreeSet::new();
    let mut has_failed = false;
    loop {
        let next = async {
            tokio::select! {
                Some(owner) = changes.recv() => names.extend(if let Owner::Root(name) = owner { Some(name) } else { None }),
                () = syncs.changed() => {}
            }
        };
        timeout(if has_failed { RETRY } else { Duration::MAX }, next)
            .await
            .ok();
        names.extend(syncs.all().iter().map(|sync| sync.name().to_owned()));
        has_failed = syncs.ready().await.is_err();
        for name in names
            .clone()
            .iter()
            .filter(|name| syncs.get(&controller.options.namespace, name).is_none())
        {
            match sweep(controller, name).await {
                Ok(()) => drop(names.remove(name)),
                Err(error) => {
                    has_failed = true;
                    warn!(sync = name, %error, "cannot delete the inventory of a RootSync that is gone");
                }
            }
        }
    }
}

async fn sweep(controller: &Controller, name: &str) -> Result<(), Error> {
    for stored in controller.inventories.of(&Owner::Root(name.into())) {
        // The watch may be behind.
        if controller
            .cluster
            .get(&rootsync::kind(), &controller.options.namespace, name)
            .await?
            .is_none()
        {
            controller.inventories.delete(&stored).await?;
            info!(
                sync = name,
                "deleted the inventory of a RootSync that is gone"
            );
        }
    }
    Ok(())
}

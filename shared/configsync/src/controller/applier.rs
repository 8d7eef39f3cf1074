//! How the root engine configures the shared [`Applier`], which writes an owner's objects and
//! keeps its inventory. The controller, `diff` and `explain` all use it.

use std::sync::Arc;

use tandem_manifest::{Owner, ownership::Engine};
use tandem_sync::{
    Applier, Cluster, Error, Target,
    applier::{ApplierConfig, ApplyOptions, InventoryOwner, MayAdopt, Recreate},
    health,
    watch::SharedInformers,
};

use super::{Controller, deletion::ProtectedObjects};
use crate::{desired::directives, rootsync::RootSync};

/// The applier of a RootSync's worker.
pub(super) async fn open(controller: &Controller, sync: &RootSync) -> Result<Applier, Error> {
    let workers = controller.workers.clone();
    let takes: MayAdopt = Arc::new(move |owner, id| workers.request_takeover(owner, id));
    let namespace = &controller.options.namespace;
    let live = controller.live.clone();
    let mut setup = setup(&controller.cluster, namespace, sync.name(), live, takes);
    setup.ownership = Some(InventoryOwner {
        index: controller.inventories.clone(),
        uid: sync.uid.clone(),
        created_at: sync.created_at.clone(),
        has_applied: sync.status.objects > 0,
        note: String::new(),
    });
    let applier = Applier::open(setup).await?;
    // An older inventory may have been restored while the engine was down.
    let has_entries = !applier.select(|_| Some(())).is_empty();
    if has_entries {
        applier.schedule_untracked_search();
    }
    Ok(applier)
}

/// A RootSync's objects as its inventory has them, for a caller that never applies or saves.
pub async fn open_read_only(
    cluster: &Cluster,
    namespace: &str,
    sync: &str,
) -> Result<Applier, Error> {
    let live = SharedInformers::new(Engine::Root, Arc::new(health::assess));
    let takes: MayAdopt = Arc::new(|owner, _| owner.engine() == Engine::Tenant);
    Applier::open(setup(cluster, namespace, sync, live, takes)).await
}

fn setup(
    cluster: &Cluster,
    namespace: &str,
    sync: &str,
    live: SharedInformers,
    takes: MayAdopt,
) -> ApplierConfig {
    ApplierConfig {
        owner: Owner::Root(sync.into()),
        cluster: cluster.clone(),
        destination: String::new(),
        inventory_cluster: cluster.clone(),
        namespace: namespace.into(),
        informers: live,
        may_adopt: takes,
        ownership: None,
    }
}

/// How one object is applied.
pub fn options(protected: &ProtectedObjects, target: &Target, revision: Arc<str>) -> ApplyOptions {
    let recreate = if protected.includes(&target.id, Some(target)) {
        Recreate::NotEvenBinding
    } else if directives::allows_recreation(target) {
        Recreate::IfImmutable
    } else {
        Recreate::Never
    };
    ApplyOptions {
        revision,
        recreate,
        create_only: directives::is_create_only(target),
        ..ApplyOptions::default()
    }
}

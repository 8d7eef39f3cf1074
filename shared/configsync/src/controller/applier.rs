//! How the controller configures the shared [`Applier`], which writes an owner's objects and
//! keeps its inventory. The controller, `diff` and `explain` all use it.

use std::sync::Arc;

use tandem_manifest::{Owner, ownership::Engine};
use tandem_sync::{
    Applier, Cluster, Error, Target,
    applier::{ApplierConfig, ApplyOptions, InventoryOwner, MayAdopt, Recreate},
    health,
    watch::SharedInformers,
};

use super::{Controller, claims, deletion::ProtectedObjects, identity::Identity};
use crate::{desired::directives, rootsync::RootSync};

/// The applier of a RootSync's worker. `has_applied` is whether its status counts any objects.
pub(super) async fn open(
    controller: &Controller,
    sync: &RootSync,
    identity: &Identity,
    has_applied: bool,
) -> Result<Applier, Error> {
    let owner = &sync.settings.owner;
    let workers = controller.workers.clone();
    let takes: MayAdopt = match identity {
        Identity::ClusterAdmin => Arc::new(move |from, id| {
            from.engine() == Engine::Tenant || workers.request_takeover(from, id)
        }),
        Identity::RoleRefs => Arc::new(|_, _| false),
        Identity::RepoSync(_) => Arc::new(move |from, id| {
            matches!(from, Owner::Repo(_)) && workers.request_takeover(from, id)
        }),
    };
    let live = match identity {
        Identity::ClusterAdmin => controller.live.clone(),
        Identity::RoleRefs | Identity::RepoSync(_) => controller.live.by_namespace(),
    };
    let namespace = &controller.options.namespace;
    let mut setup = setup(&controller.cluster, namespace, owner.name(), live, takes);
    setup.cluster = identity.cluster(controller, owner);
    setup.ownership = Some(InventoryOwner {
        index: controller.inventories.clone(),
        uid: sync.uid.clone(),
        created_at: sync.created_at.clone(),
        has_applied,
        note: String::new(),
    });
    let applier = Applier::open(setup).await?;
    if *identity == Identity::RoleRefs {
        claims::withdraw(&controller.cluster, &applier).await?;
    }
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
        owner: Owner::of_sync(sync),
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

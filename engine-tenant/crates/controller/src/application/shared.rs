//! What all Application workers share, for one term as leader or as holder of a shard lease.

use std::{ops::Deref, sync::Arc};

use tandem_manifest::{Owner, ownership::Engine};
use tandem_service::election::ShardLease;
use tandem_sync::watch::{Assess, SharedInformers};
use tenant_model::application::AppKey;
use tenant_state::capabilities::DiscoveryCache;

use super::{limiter::Limiter, orphans::NamespaceWatches, sources::polls::Pushes};
use crate::{context::Context, ownership::OwnershipIndex, sharding::Assignment};

pub struct Shared {
    context: Context,
    pub informers: SharedInformers,
    pub ownership: OwnershipIndex,
    pub reconcile_limiter: Limiter,
    /// For the repairs of Applications that are waiting for `reconcile_limiter`.
    pub repair_limiter: Limiter,
    pub pushes: Pushes,
    pub namespace_watches: NamespaceWatches,
    pub capabilities: DiscoveryCache,
    /// Set if replicas share the Applications.
    pub assignment: Option<Assignment>,
}

impl Deref for Shared {
    type Target = Context;

    fn deref(&self) -> &Context {
        &self.context
    }
}

impl Shared {
    /// Starts nothing.
    pub fn new(context: Context, lease: Option<&ShardLease>) -> Self {
        let checks = context.integrations.checks.clone();
        let assess: Assess = Arc::new(move |object| checks.get().assess(object));
        Self {
            informers: SharedInformers::new(Engine::Tenant, assess),
            ownership: OwnershipIndex::default(),
            reconcile_limiter: Limiter::default(),
            repair_limiter: Limiter::default(),
            pushes: Pushes::default(),
            namespace_watches: NamespaceWatches::default(),
            capabilities: DiscoveryCache::default(),
            assignment: lease.map(Assignment::new),
            context,
        }
    }

    /// Whether an owner is an Application that is known not to exist.
    pub async fn is_gone(&self, owner: &Owner) -> bool {
        let Some(key) = AppKey::of_owner(owner, &self.namespace) else {
            return false;
        };
        self.store.namespace_ready(&key.namespace).await == Some(Ok(()))
            && self.store.application(&key).is_none()
    }
}

//! Root's claims, as they concern a worker that is not the platform's.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tandem_manifest::{
    Object, ObjectId,
    claims::{self, Claims},
};
use tandem_sync::{
    Applier, Cluster, Error, Propagation,
    watch::{Reflector, WatchQuery},
};

use super::deletion;

const RBAC_V1: &str = "rbac.authorization.k8s.io/v1";

/// The claims in one namespace.
pub struct WatchedClaims {
    roles: Reflector,
    /// `None` if the Roles have changed since they were last read.
    read: Arc<Mutex<Option<Claims>>>,
}

impl WatchedClaims {
    pub fn start(cluster: &Cluster, namespace: &str) -> Self {
        let read = Arc::new(Mutex::new(None));
        let outdated = read.clone();
        let query = WatchQuery::new(RBAC_V1, "Role", namespace).labelled(claims::SELECTOR);
        let roles = Reflector::start(cluster, query, move |_, _| *outdated.lock() = None);
        Self { roles, read }
    }

    /// Fails if root claims the object's name, or if the claims are not known. `resource` is its
    /// kind's plural name.
    pub async fn check(&self, id: &ObjectId, resource: &str) -> Result<(), Error> {
        self.roles.ready().await?;
        let mut read = self.read.lock();
        let claims =
            read.get_or_insert_with(|| Claims::read(self.roles.all().iter().map(Arc::as_ref)));
        match claims.owner(&id.namespace, &id.group, resource, &id.name) {
            Some(owner) => Err(Error::Owned(owner.clone())),
            None => Ok(()),
        }
    }
}

/// Deletes the claims that a RootSync published before it had `roleRefs`. Its account may be unable
/// to, so `cluster` is the engine's own.
pub async fn withdraw(cluster: &Cluster, applier: &Applier) -> Result<(), Error> {
    let published = applier.select(|entry| {
        deletion::is_claim(entry.target.as_deref()).then(|| (entry.id.clone(), entry.uid.clone()))
    });
    for (id, uid) in published {
        let kind = cluster.kind(RBAC_V1, &id.kind).await?;
        let metadata = json!({"namespace": id.namespace, "name": id.name, "uid": uid});
        let object = Object(json!({"metadata": metadata}));
        match cluster
            .delete(&kind, &object, Propagation::Background)
            .await
        {
            // On a conflict, the object is no longer the one that was published.
            Err(error) if !error.is_conflict() => return Err(error),
            _ => applier.forget(&id),
        }
    }
    Ok(())
}

//! The Applications that are assigned to this replica, and how it takes and releases each through
//! `status.replica`.

use std::{
    collections::{HashMap, HashSet},
    mem,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use serde_json::json;
use tandem_manifest::{Object, ownership::Engine};
use tandem_service::election::ShardLease;
use tandem_sync::{Cluster, Error, Patch, Write, backoff};
use tenant_model::{
    application::{AppKey, Application},
    schema::application_kind,
};
use tokio::{sync::Notify, time::sleep};
use tracing::{info, warn};

use crate::context::Context;

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(10);

/// One replica's Applications, for one term of its shard lease.
pub struct Assignment {
    term_id: String,
    /// Each with the time since when it has been assigned to this replica.
    assigned: Mutex<HashMap<AppKey, Instant>>,
    /// The terms that have ended and that Applications still name.
    ended_terms: Mutex<HashSet<String>>,
}

/// An Application that is assigned to this replica, and names it.
pub struct Acquired {
    pub app: Application,
    pub assigned_at: Instant,
}

/// The term of the replica that reconciles an Application, or empty.
pub(super) fn holder(app: &Application) -> &str {
    &app.overview().replica
}

impl Assignment {
    /// An assignment with nothing in it yet.
    pub fn new(lease: &ShardLease) -> Self {
        Self {
            term_id: lease.term_id.clone(),
            assigned: Mutex::default(),
            ended_terms: Mutex::default(),
        }
    }

    /// What this replica writes in `status.replica`.
    pub fn term_id(&self) -> &str {
        &self.term_id
    }

    /// Whether an Application's worker may go on. One whose status was wiped may, and restores it.
    pub fn includes(&self, key: &AppKey, app: &Application) -> bool {
        self.assigned.lock().contains_key(key) && !self.is_held_by_other(app)
    }

    pub(super) fn is_held_by_other(&self, app: &Application) -> bool {
        !holder(app).is_empty() && holder(app) != self.term_id
    }

    pub(super) fn assigned(&self) -> HashMap<AppKey, Instant> {
        self.assigned.lock().clone()
    }

    pub(super) fn set_assigned(&self, assigned: HashMap<AppKey, Instant>) {
        *self.assigned.lock() = assigned;
    }

    /// Returns those that were set before.
    pub(super) fn replace_ended_terms(&self, terms: HashSet<String>) -> HashSet<String> {
        mem::replace(&mut self.ended_terms.lock(), terms)
    }

    /// Waits until an Application is this replica's to reconcile, or is gone. Meanwhile it releases
    /// one that is no longer assigned to it, so the Application's worker must have stopped. `wake`
    /// must be notified of each change to the Application or its assignment.
    pub async fn acquire(
        &self,
        context: &Context,
        key: &AppKey,
        wake: &Notify,
    ) -> Option<Acquired> {
        let mut failures = 0;
        loop {
            let watched = context.store.application(key)?;
            match self.take_or_release(&context.hub, key, &watched).await {
                Ok(Some(acquired)) => return Some(acquired),
                Ok(None) => wake.notified().await,
                Err(error) => {
                    if !error.is_conflict() && !error.is_not_found() {
                        warn!(app = %key, %error, "cannot acquire or release the Application");
                    }
                    sleep(backoff(failures, FIRST_RETRY, LONGEST_RETRY)).await;
                    failures += 1;
                }
            }
        }
    }

    async fn take_or_release(
        &self,
        hub: &Cluster,
        key: &AppKey,
        watched: &Application,
    ) -> Result<Option<Acquired>, Error> {
        let assigned_at = self.assigned.lock().get(key).copied();
        let term_id = holder(watched);
        if term_id != self.term_id {
            let is_free = term_id.is_empty() || self.ended_terms.lock().contains(term_id);
            if is_free && let Some(assigned_at) = assigned_at {
                let app = set_holder(hub, watched, Some(&self.term_id)).await?;
                return Ok(Some(Acquired { app, assigned_at }));
            }
            return Ok(None);
        }
        // The watch may not show yet that this replica has released it.
        let stored = hub
            .get(&application_kind(), &key.namespace, &key.name)
            .await?;
        let app = match stored.map(without_managed_fields) {
            Some(app) if app.uid() == watched.uid() && holder(&app) == self.term_id => app,
            _ => return Ok(None),
        };
        if let Some(assigned_at) = assigned_at {
            return Ok(Some(Acquired { app, assigned_at }));
        }
        set_holder(hub, &app, None).await?;
        info!(app = %key, "released to another replica");
        Ok(None)
    }
}

/// Fails with a conflict if the Application has changed since it was read.
async fn set_holder(
    hub: &Cluster,
    app: &Application,
    term_id: Option<&str>,
) -> Result<Application, Error> {
    let patch = json!({
        "metadata": {"resourceVersion": app.resource_version()},
        "status": {"replica": term_id},
    });
    let write = Write::by(Engine::Tenant.field_manager());
    let kind = application_kind();
    let stored = hub
        .patch(
            &kind,
            app.namespace(),
            app.name(),
            Patch::Merge(&patch),
            write,
        )
        .await?;
    Ok(without_managed_fields(stored))
}

fn without_managed_fields(mut app: Object) -> Application {
    app.metadata_mut().remove("managedFields");
    Application::new(app)
}

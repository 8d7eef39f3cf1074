//! Warns of the objects in an Application's namespace that nobody manages, if its project requests
//! that.

mod watch;

use std::future::pending;

use tenant_model::application::status::ConditionKind;
use tenant_state::scope::AppScope;

pub use self::watch::NamespaceWatches;
use self::watch::Subscription;
use super::{reconcile::Reconcile, sources::Loader};

/// How many orphans the condition names.
const MAX_NAMED: usize = 10;

/// Holds the watch on the namespace while the project warns of orphans.
#[derive(Default)]
pub struct OrphanCheck(Option<Subscription>);

impl OrphanCheck {
    /// Starts or stops watching as the project says, and adds the condition if there are orphans.
    pub async fn report(
        &mut self,
        reconcile: &mut Reconcile<'_>,
        latest: &Loader,
        scope: &AppScope,
    ) {
        if !scope.project.warns_of_orphans() || scope.namespace().is_empty() {
            self.stop();
            return;
        }
        let shared = &reconcile.worker.shared;
        let subscription = shared
            .namespace_watches
            .subscribe(&scope.cluster, scope.namespace());
        let kind = ConditionKind::OrphanedResourceWarning;
        let Some(objects) = self.0.insert(subscription).objects() else {
            let conditions = &mut reconcile.conditions;
            conditions.carry_over(reconcile.status, |condition| condition.kind == kind);
            return;
        };
        let mut orphans = Vec::new();
        for (id, owner) in objects {
            if scope.project.exempts_orphan(&id) {
                continue;
            }
            let desired = latest.last_good();
            let is_declared = desired.is_some_and(|desired| desired.declaration.declares(&id));
            let is_managed = match &owner {
                Some(owner) => !shared.is_gone(owner).await,
                None => false,
            };
            if !is_declared && !is_managed {
                orphans.push(id.to_string());
            }
        }
        if !orphans.is_empty() {
            reconcile.conditions.add(kind, describe(&orphans));
        }
    }

    pub fn stop(&mut self) {
        self.0 = None;
    }

    /// Waits until the namespace's objects differ from those of the last report. Safe to cancel.
    pub async fn changed(&mut self) {
        match &mut self.0 {
            Some(subscription) => subscription.changed().await,
            None => pending().await,
        }
    }
}

fn describe(orphans: &[String]) -> String {
    let count = orphans.len();
    let named = orphans[..count.min(MAX_NAMED)].join(", ");
    let more = if count > MAX_NAMED { " and more" } else { "" };
    format!("Application has {count} orphaned resources: {named}{more}")
}

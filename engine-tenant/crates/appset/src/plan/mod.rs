//! Decides which of a set's Applications to create, update and delete. There is no I/O here.
//!
//! An Application is deleted only if the set owns it, the generators' result is complete and lacks
//! it, every generated Application can be written, and the deletion planner gives a permit.

mod defer;
mod deletion;
#[cfg(test)]
mod tests;
mod update;

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::{Object, ObjectId, Problem, code};
use tandem_prune::{Batch, Permit};
use tenant_model::{
    application::{Application, finalizers::cascades},
    applicationset::{
        spec::ApplicationsSync,
        status::{Deletion, Status},
    },
};

use self::{
    deletion::{Approval, large_deletion, permits, released_for_successor},
    update::{check_adoption, updated, with_owner},
};
pub use self::{
    deletion::{next_to_delete, without_cascade},
    update::is_owned,
};
use crate::{Set, generate::Generation};

/// The writes that would make a set's live Applications match the generated ones. Each write is
/// conditional on the resource version that it was planned from.
#[derive(Default)]
pub struct Plan {
    /// The Applications to create.
    pub create: Vec<Application>,
    /// The Applications to replace, as they are to be stored.
    pub update: Vec<Object>,
    /// The Applications to delete.
    pub delete: Vec<Arc<Application>>,
    /// The deletion planner's permits. An Application in `delete` is deleted only if it has one.
    pub permits: BTreeMap<ObjectId, Permit>,
    /// Generated Applications that cannot be written, and deletions that must wait.
    pub problems: Vec<Problem>,
    /// Whether the set generates an Application that it cannot write. That may be an existing one
    /// under a new name, so none is deleted.
    pub lacks_applications: bool,
    /// A deletion of most of the set, held or approved.
    pub deletion: Option<Deletion>,
    /// How many Applications the set had when it last had none to delete.
    pub baseline: usize,
}

impl Plan {
    /// The plan of a set that is being deleted, and deletes these Applications with it.
    pub fn for_deleted_set(apps: Vec<Arc<Application>>) -> Self {
        Self {
            permits: permits(&apps, tandem_prune::Policy::OwnerDeleted, Approval::Absent),
            delete: apps,
            ..Self::default()
        }
    }

    /// Plans for a generated Application whose name exists, and is not being deleted.
    fn add_existing(
        &mut self,
        set: &Set,
        policy: ApplicationsSync,
        wanted: &Application,
        live: &Application,
    ) {
        if let Err(refusal) = check_adoption(set, policy, wanted, live) {
            let problem = Problem::new(code::APPLICATION_NAME_TAKEN, refusal.to_string());
            self.problems.push(problem.on(live.id()));
            return;
        }
        if !policy.updates() {
            return;
        }
        match updated(set, wanted, live) {
            Ok(new) if new == *live.object() => {}
            Ok(new) => self.update.push(new),
            Err(error) => {
                let problem = Problem::new(code::INVALID_IGNORE_RULE, error.to_string());
                self.problems.push(problem.on(live.id()));
            }
        }
    }
}

/// `live` is every Application in the set's namespace, and `before` the set's stored status.
pub fn plan(
    set: &Set,
    policy: ApplicationsSync,
    wanted: &Generation,
    live: &[Arc<Application>],
    before: &Status,
) -> Plan {
    let mut plan = Plan::default();
    let mut ungenerated: BTreeMap<_, _> = live.iter().map(|app| (app.name(), app)).collect();
    let mut awaits_recreation = false;
    for app in &wanted.applications {
        match ungenerated.remove(app.name()) {
            None => {
                let new = with_owner(set, app.object().clone());
                plan.create.push(Application::new(new));
            }
            // A rename may have been reverted. The Application of the other name keeps the objects
            // until this one has been created again.
            Some(live) if live.is_terminating() => {
                plan.update.extend(released_for_successor(set, app, live));
                awaits_recreation |= is_owned(live, &set.uid);
            }
            Some(live) => plan.add_existing(set, policy, app, live),
        }
    }
    ungenerated.retain(|_, app| is_owned(app, &set.uid));

    let all_withheld_exist = wanted
        .withheld
        .iter()
        .all(|name| ungenerated.contains_key(name.as_str()));
    plan.lacks_applications = !plan.problems.is_empty() || !all_withheld_exist;
    if set.preserves_resources && (policy.updates() || policy.deletes()) {
        for app in ungenerated.values() {
            plan.update.extend(without_cascade(app));
        }
    }

    let prune_candidates: Vec<_> = ungenerated
        .into_values()
        .filter(|app| !wanted.withheld.contains(app.name()))
        .cloned()
        .collect();
    let mut to_delete = prune_candidates.clone();
    to_delete.retain(|app| !app.is_terminating());
    let owned_count = live
        .iter()
        .filter(|app| is_owned(app, &set.uid) && !app.is_terminating())
        .count();
    if to_delete.is_empty() || !policy.deletes() {
        plan.baseline = owned_count + plan.create.len();
        return plan;
    }
    // Applications that were created since do not count. Otherwise renaming them all would look
    // like deleting only half.
    plan.baseline = before.baseline.unwrap_or(owned_count).min(owned_count);
    if wanted.is_incomplete || plan.lacks_applications {
        return plan;
    }

    let prune_policy = tandem_prune::Policy::Prune(Batch::ApplicationSet(plan.baseline));
    plan.deletion = large_deletion(set, &to_delete, prune_policy, before.deletion.as_ref());
    let approval = match &plan.deletion {
        Some(deletion) if deletion.approved => Approval::Given,
        _ => Approval::Absent,
    };
    plan.permits = permits(&to_delete, prune_policy, approval);
    if !awaits_recreation {
        for app in next_to_delete(set, prune_candidates) {
            // The update above has to remove the finalizer first.
            let would_lose_objects = set.preserves_resources && cascades(&app);
            if plan.permits.contains_key(&app.id()) && !would_lose_objects {
                plan.delete.push(app);
            }
        }
    }
    plan
}

//! Deleting a set's Applications: permits, approvals, order and finalizers.

use std::{collections::BTreeMap, sync::Arc};

use tandem_manifest::{Object, ObjectId, ownership::CASCADE};
use tandem_prune::{Entry, Node, Permit, Policy, Request, Verdict, World};
use tenant_model::{
    application::{
        Application,
        finalizers::{self, cascades},
        status::WaitStep,
    },
    applicationset::status::Deletion,
    metadata::Metadata,
    rules::rename::waiting_step,
};

use super::is_owned;
use crate::Set;

/// Whether someone has approved the deletion of the Applications in question.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Approval {
    Absent,
    Given,
}

/// The deletion planner's permits, for those of `apps` that may be deleted.
pub fn permits(
    apps: &[Arc<Application>],
    policy: Policy,
    approval: Approval,
) -> BTreeMap<ObjectId, Permit> {
    let mut permits = BTreeMap::new();
    for (id, verdict) in verdicts(&planner_input(apps), policy, approval) {
        if let Verdict::Delete(permit) = verdict {
            permits.insert(id, permit);
        }
    }
    permits
}

/// The set's `status.deletion`, if deleting `apps` needs approval or is covered by the approval in
/// `earlier`.
pub fn large_deletion(
    set: &Set,
    apps: &[Arc<Application>],
    policy: Policy,
    earlier: Option<&Deletion>,
) -> Option<Deletion> {
    let names: Vec<String> = apps.iter().map(|app| app.name().into()).collect();
    if let Some(earlier) = earlier
        && earlier.approved
        && names.iter().all(|name| earlier.applications.contains(name))
    {
        return Some(Deletion {
            applications: names,
            ..earlier.clone()
        });
    }
    let world = planner_input(apps);
    let request = Request::of(&verdicts(&world, policy, Approval::Absent), &world)?;
    Some(Deletion {
        approved: set.approval == request.id || set.approval == "always",
        id: request.id,
        applications: names,
    })
}

/// The planner is shown only the Applications. Each protects its own data when it is finalized.
fn planner_input(apps: &[Arc<Application>]) -> World {
    World {
        objects: apps.iter().map(|app| (app.id(), Node::of(app))).collect(),
        ..World::default()
    }
}

fn verdicts(world: &World, policy: Policy, approval: Approval) -> Vec<(ObjectId, Verdict)> {
    let mut candidates = Vec::new();
    for node in world.objects.values() {
        let approved = match approval {
            Approval::Absent => Vec::new(),
            Approval::Given => vec![node.uid.clone()],
        };
        candidates.push(Entry {
            approved,
            ..Entry::of(node)
        });
    }
    tandem_prune::plan(&candidates, world, &policy)
}

/// Those of `apps` whose deletion may begin now. With `deletionOrder: Reverse`, a step waits until
/// the later steps' Applications no longer exist.
pub fn next_to_delete(set: &Set, mut apps: Vec<Arc<Application>>) -> Vec<Arc<Application>> {
    if let Some(steps) = &set.steps
        && steps.deletes_in_reverse
    {
        let rank = |app: &Arc<Application>| steps.index_of(app).unwrap_or(usize::MAX);
        let last = apps.iter().map(rank).max();
        apps.retain(|app| Some(rank(app)) == last);
    }
    apps.retain(|app| !app.is_terminating());
    apps
}

/// The Application without the finalizer that deletes its objects. `None` if it has no such
/// finalizer.
pub fn without_cascade(app: &Object) -> Option<Object> {
    if !cascades(app) {
        return None;
    }
    let mut finalizers = app.finalizers();
    finalizers.retain(|name| !name.starts_with(CASCADE));
    let mut app = app.clone();
    app.set_finalizers(finalizers);
    Some(app)
}

/// An Application whose deletion waits for a rename or a move, without the finalizers that would
/// delete its objects or run its hooks. The Application that the set creates in its place adopts
/// the objects. `None` if `live` is not waiting for `wanted`.
pub fn released_for_successor(
    set: &Set,
    wanted: &Application,
    live: &Application,
) -> Option<Object> {
    let is_waiting = match waiting_step(live) {
        Some(WaitStep::Rename) => true,
        // Whoever deletes one of the set's own by hand wants its objects recreated.
        Some(WaitStep::OtherSets) => !is_owned(live, &set.uid),
        _ => false,
    };
    if !is_waiting || !cascades(live) || live.project() != wanted.project() {
        return None;
    }
    let mut finalizers = live.finalizers();
    finalizers.retain(|name| !finalizers::is_ours(name));
    let mut app = live.object().clone();
    app.set_finalizers(finalizers);
    Some(app)
}

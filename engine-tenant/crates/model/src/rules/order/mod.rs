//! The order of an operation: phases, waves, and what each waits for.
//!
//! Everything is applied before anything is pruned, so a commit that cannot be applied deletes
//! nothing.

use std::collections::BTreeMap;

use tandem_manifest::ObjectId;
use tandem_sync::order::{is_webhook, rank};

use super::{admit::DeclaredObject, directives::SyncRole};
use crate::application::{
    operation::SyncRequest,
    status::{Position, SyncPhase, SyncStage},
};

/// One part of an operation. The next starts when this one is done.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Step {
    /// Apply objects and run hooks.
    Apply {
        /// The indices of the objects and hooks among the declared.
        items: Vec<usize>,
        /// Whether the objects must then become healthy. Hooks are always waited for.
        wait: bool,
    },
    /// Wait for objects that an earlier step applied to become healthy.
    Settle(Vec<usize>),
    /// Delete objects.
    Delete {
        /// The objects.
        ids: Vec<ObjectId>,
        /// Whether they must then be gone.
        wait: bool,
    },
}

/// An operation's steps, in their order.
pub type Steps = BTreeMap<Position, Step>;

/// An object that an operation is to delete.
#[derive(Clone, Debug)]
pub struct PlannedDeletion {
    /// The object.
    pub id: ObjectId,
    /// Its wave. The highest is deleted first.
    pub wave: i32,
    /// Whether it is deleted only once every wave is healthy.
    pub last: bool,
}

/// A declared object or hook, with the step that applies it.
struct Task {
    position: Position,
    /// Its index among the declared objects.
    index: usize,
}

/// The steps of a sync.
pub fn sync(
    declared: &[DeclaredObject],
    removals: &[PlannedDeletion],
    request: &SyncRequest,
) -> Steps {
    let mut tasks = Vec::new();
    if request.runs_hooks() {
        tasks = hook_tasks(
            declared,
            &[SyncPhase::PreSync, SyncPhase::Sync, SyncPhase::PostSync],
        );
    }
    for (index, item) in declared.iter().enumerate() {
        if item.directives.role == SyncRole::Resource && request.selects(&item.target.id) {
            let position = Position::at(SyncStage::Sync, item.directives.wave);
            tasks.push(Task { position, index });
        }
    }
    move_prerequisites_first(declared, &mut tasks);
    let mut steps = apply_steps(declared, tasks);
    let selected = removals
        .iter()
        .filter(|removal| request.selects(&removal.id));
    let stage = |removal: &PlannedDeletion| {
        if removal.last {
            SyncStage::PruneLast
        } else {
            SyncStage::Prune
        }
    };
    steps.extend(delete_steps(selected, stage));
    skip_final_waits(declared, &mut steps);
    steps
}

/// The last wave need not be healthy for the sync to succeed, or for pruning, which may free what
/// it waits for. Its health is awaited only before `PruneLast` deletions and PostSync hooks. A
/// deletion in the last step is not awaited either.
fn skip_final_waits(declared: &[DeclaredObject], steps: &mut Steps) {
    let has_later_stage = steps
        .keys()
        .any(|position| position.stage > SyncStage::Settle);
    let last_wave = steps
        .iter_mut()
        .rfind(|(position, _)| position.stage == SyncStage::Sync);
    if let Some((_, Step::Apply { items, wait })) = last_wave {
        *wait = items.iter().any(|index| declared[*index].is_hook());
        if has_later_stage && !*wait {
            let items = items.clone();
            steps.insert(Position::at(SyncStage::Settle, 0), Step::Settle(items));
        }
    }
    if let Some(Step::Delete { wait, .. }) = steps.values_mut().next_back() {
        *wait = false;
    }
}

/// The steps that follow a failed sync.
pub fn after_failure(declared: &[DeclaredObject], request: &SyncRequest) -> Steps {
    if !request.runs_hooks() {
        return Steps::new();
    }
    apply_steps(declared, hook_tasks(declared, &[SyncPhase::SyncFail]))
}

/// The steps of an Application's deletion.
pub fn deletion(declared: &[DeclaredObject], removals: &[PlannedDeletion]) -> Steps {
    let hooks = hook_tasks(declared, &[SyncPhase::PreDelete, SyncPhase::PostDelete]);
    let mut steps = apply_steps(declared, hooks);
    steps.extend(delete_steps(removals.iter(), |_| SyncStage::Delete));
    steps
}

fn hook_tasks(declared: &[DeclaredObject], wanted: &[SyncPhase]) -> Vec<Task> {
    let mut tasks = Vec::new();
    for (index, item) in declared.iter().enumerate() {
        let SyncRole::Hook(phases, _) = &item.directives.role else {
            continue;
        };
        for phase in phases {
            if wanted.contains(phase) {
                let position = Position::at(SyncStage::from(*phase), item.directives.wave);
                tasks.push(Task { position, index });
            }
        }
    }
    tasks
}

/// Moves each Namespace and CRD to just before the first object that needs it, whatever the phases
/// and waves say.
fn move_prerequisites_first(declared: &[DeclaredObject], tasks: &mut [Task]) {
    for current in 0..tasks.len() {
        let prerequisite = &declared[tasks[current].index];
        let id = &prerequisite.target.id;
        if prerequisite.is_hook() || !id.is_namespace_or_crd() {
            continue;
        }
        let object = prerequisite.target.object();
        let defined_kind = (object.text("/spec/group"), object.text("/spec/names/kind"));
        let depends_on_it = |task: &&Task| {
            let dependent = &declared[task.index].target.id;
            if id.is_crd() {
                dependent.kind_key() == defined_kind
            } else {
                dependent.namespace == id.name
            }
        };
        let first_use = tasks
            .iter()
            .filter(depends_on_it)
            .map(|task| task.position)
            .min();
        if let Some(first_use) = first_use
            && first_use <= tasks[current].position
        {
            tasks[current].position = first_use.just_before();
        }
    }
}

/// One step for each position, with its objects in the order of their kinds.
fn apply_steps(declared: &[DeclaredObject], mut tasks: Vec<Task>) -> Steps {
    tasks.sort_by_key(|task| {
        let id = &declared[task.index].target.id;
        (task.position, rank(id), id)
    });
    let mut steps = Steps::new();
    for wave in tasks.chunk_by(|a, b| a.position == b.position) {
        let items = wave.iter().map(|task| task.index).collect();
        steps.insert(wave[0].position, Step::Apply { items, wait: true });
    }
    steps
}

fn delete_steps<'a>(
    removals: impl Iterator<Item = &'a PlannedDeletion>,
    stage: impl Fn(&PlannedDeletion) -> SyncStage,
) -> Steps {
    let mut waves = BTreeMap::<Position, Vec<ObjectId>>::new();
    for removal in removals {
        let wave = match &removal.id {
            // Deleting one of these deletes all that it holds, so it waits until the rest have been
            // deleted in their own order.
            id if id.is_namespace_or_crd() => i32::MAX,
            // Without their project, Applications could not delete their objects.
            id if id.kind == "AppProject" => i32::MAX,
            // A webhook that outlives its backend refuses every request that it matches.
            id if is_webhook(id) => i32::MIN,
            _ => removal.wave.saturating_neg(),
        };
        waves
            .entry(Position::at(stage(removal), wave))
            .or_default()
            .push(removal.id.clone());
    }
    waves
        .into_iter()
        .map(|(position, ids)| (position, Step::Delete { ids, wait: true }))
        .collect()
}

#[cfg(test)]
mod tests;

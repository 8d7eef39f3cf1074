//! Merges an Application's status and an operation's results into one row for each object or hook.

use std::collections::BTreeMap;

use tandem_manifest::ObjectId;
use tenant_model::application::status::{
    OperationState, ResourceStatus, Status, TaskOutcome, TaskResult,
};

/// What is known of one object or hook.
pub struct Row {
    /// Its identity.
    pub id: ObjectId,
    /// Its sync status; for a hook, how far it has run.
    pub sync: String,
    /// Its health.
    pub health: String,
    /// Its wave, unless that is 0.
    pub wave: Option<i32>,
    /// A hook's phase.
    pub hook: String,
    /// Why it is not healthy, or else what the operation did to it.
    pub message: String,
}

impl Row {
    fn of_resource(resource: &ResourceStatus) -> Self {
        let health = resource.health.as_ref();
        Self {
            id: resource.id.clone(),
            sync: resource.status.to_string(),
            health: health
                .map(|health| health.status.to_string())
                .unwrap_or_default(),
            wave: resource.sync_wave,
            hook: String::new(),
            message: health
                .map(|health| health.message.clone())
                .unwrap_or_default(),
        }
    }

    /// The row of a hook or a pruned object, which only the operation lists.
    fn of_result(result: &TaskResult) -> Self {
        let sync = match (result.status, result.hook_type) {
            (Some(outcome), None) => outcome.to_string(),
            _ => result.hook_phase.to_string(),
        };
        Self {
            id: result.id.clone(),
            sync,
            health: String::new(),
            wave: None,
            hook: result
                .hook_type
                .map(|phase| phase.to_string())
                .unwrap_or_default(),
            message: String::new(),
        }
    }
}

/// The objects of a status, with what an operation has done to them, and its hooks, in the order of
/// their waves.
pub fn rows(status: &Status, state: Option<&OperationState>) -> Vec<Row> {
    let mut rows = BTreeMap::new();
    for resource in &status.resources {
        let mut row = Row::of_resource(resource);
        if resource.requires_pruning && row.message.is_empty() {
            row.message = why_it_remains(&resource.id, status, state).into();
        }
        rows.insert(&resource.id, row);
    }
    for result in state.iter().flat_map(|state| &state.sync_result.resources) {
        let row = rows
            .entry(&result.id)
            .or_insert_with(|| Row::of_result(result));
        if row.message.is_empty() {
            row.message.clone_from(&result.message);
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| row.wave.unwrap_or(0));
    rows
}

/// Why an object that is no longer declared still exists. A result that says it was applied does
/// not explain that. Of an operation that is not being shown, only a skipped prune still applies.
fn why_it_remains<'a>(
    id: &ObjectId,
    status: &'a Status,
    shown: Option<&'a OperationState>,
) -> &'a str {
    if let Some(held) = status
        .held_deletions
        .iter()
        .flat_map(|held| &held.objects)
        .find(|held| held.id == *id)
    {
        return &held.message;
    }
    let mut results = shown
        .or(status.operation_state.as_ref())
        .into_iter()
        .flat_map(|state| &state.sync_result.resources);
    let explains = |outcome| {
        outcome == TaskOutcome::PruneSkipped || (shown.is_some() && outcome != TaskOutcome::Synced)
    };
    let result = results.find(|result| result.id == *id && result.status.is_some_and(explains));
    result.map_or("no longer declared; sync with --prune", |result| {
        &result.message
    })
}

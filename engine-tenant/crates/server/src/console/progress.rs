//! The latest operation as a row of steps: hooks and waves in the order in which they run.

use std::collections::{BTreeMap, HashMap};

use maud::{Markup, html};
use tandem_manifest::ObjectId;
use tenant_model::{
    application::status::{
        OperationState, Phase, Status, SyncPhase, SyncStage, TaskOutcome, TaskResult,
    },
    rules::{plan::DRY_RUN_NOTE, progress::MAX_RESULTS},
};

use super::{
    problems::{self, Heading},
    state::{State, badge, icon},
    widgets::table_head,
};
use crate::api::summary::short;

/// The most tasks that a step lists. Those that need attention come first.
const MAX_LISTED: usize = 4;

/// One column of the row. The fields' order is the order in which steps run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    stage: SyncStage,
    /// `None` for hooks and for pruning.
    wave: Option<i32>,
}

/// An object or hook in a step.
struct Task<'a> {
    id: &'a ObjectId,
    state: State,
}

/// The states of a task, from the one that most needs attention.
const STATES: [State; 5] = [
    State::Phase(Phase::Failed),
    State::Phase(Phase::Running),
    State::Waiting,
    State::NotRun,
    State::Phase(Phase::Succeeded),
];

/// The step of a task that has a result; `None` for an object that was not pruned.
fn step_of(result: &TaskResult, wave: i32) -> Option<Step> {
    let is_in_wave = result.hook_type.is_none() && result.sync_phase == SyncPhase::Sync;
    match result.status {
        Some(TaskOutcome::PruneSkipped) => None,
        Some(TaskOutcome::Pruned) => Some(Step {
            stage: SyncStage::Prune,
            wave: None,
        }),
        _ => Some(Step {
            stage: result.sync_phase.into(),
            wave: is_in_wave.then_some(wave),
        }),
    }
}

fn steps<'a>(status: &'a Status, operation: &'a OperationState) -> BTreeMap<Step, Vec<Task<'a>>> {
    let has_ended = operation.phase.has_ended();
    let mut unreached: HashMap<_, _> = status
        .resources
        .iter()
        .map(|resource| (&resource.id, resource))
        .collect();
    let mut steps: BTreeMap<Step, Vec<Task>> = BTreeMap::new();
    for result in &operation.sync_result.resources {
        let id = &result.id;
        let wave = unreached.remove(id).and_then(|resource| resource.sync_wave);
        let Some(step) = step_of(result, wave.unwrap_or(0)) else {
            continue;
        };
        let state = match result.hook_phase {
            Phase::Succeeded => State::Phase(Phase::Succeeded),
            Phase::Failed | Phase::Error => State::Phase(Phase::Failed),
            _ if has_ended => State::NotRun,
            _ => State::Phase(Phase::Running),
        };
        steps.entry(step).or_default().push(Task { id, state });
    }
    if operation.phase != Phase::Succeeded && status.deletion_state.is_none() {
        let state = if has_ended {
            State::NotRun
        } else {
            State::Waiting
        };
        for (id, resource) in unreached {
            if resource.requires_pruning || !operation.operation.sync.selects(id) {
                continue;
            }
            let step = Step {
                stage: SyncStage::Sync,
                wave: Some(resource.sync_wave.unwrap_or(0)),
            };
            steps.entry(step).or_default().push(Task { id, state });
        }
    }
    for tasks in steps.values_mut() {
        tasks.sort_by_key(|task| {
            let urgency = STATES.iter().position(|state| *state == task.state);
            (urgency, task.id)
        });
    }
    steps
}

fn title(step: Step) -> String {
    match (step.stage, step.wave) {
        (_, Some(wave)) => format!("Wave {wave}"),
        (SyncStage::Prune, _) => "Prune".into(),
        (stage, _) => format!("{stage} hooks"),
    }
}

/// Nothing if the Application has never been synced.
pub fn section(status: &Status, project: &str) -> Markup {
    let Some(state) = status
        .deletion_state
        .as_ref()
        .or(status.operation_state.as_ref())
    else {
        return Markup::default();
    };
    let name = match (&status.deletion_state, state.operation.sync.dry_run) {
        (Some(_), _) => "Deletion",
        (None, true) => "Dry run",
        (None, false) if state.operation.is_rollback() => "Rollback",
        (None, false) if state.phase.has_ended() => "Latest sync",
        (None, false) => "Sync",
    };
    let has_failed = matches!(state.phase, Phase::Failed | Phase::Error);
    let (cause, details) = match &state.failure {
        Some(failure) => (&failure.message, &failure.details[..]),
        None => (&state.message, &[][..]),
    };
    let is_in_conditions = status
        .conditions
        .iter()
        .any(|condition| condition.includes(cause));
    html! {
        section #progress.card {
            h2 {
                (name)
                @for revision in state.sync_result.at.list() { code { (short(revision)) } }
                span #phase { (badge(State::Phase(state.phase))) }
                @if let Some(retries) = state.retry_count { span.chip { "retry " (retries) } }
                @if !has_failed { span.muted.aside { (state.message) } }
            }
            @if has_failed && !is_in_conditions {
                div.padded {
                    (problems::explain(Heading::Error("It has failed"), cause, details, project))
                }
            }
            @if state.operation.sync.dry_run {
                (dry_run_results(state))
            } @else {
                ol.steps {
                    @for (step, tasks) in steps(status, state) { (step_item(step, &tasks)) }
                }
            }
        }
    }
}

/// `tasks` is never empty.
fn step_item(step: Step, tasks: &[Task]) -> Markup {
    html! {
        li {
            h3 { (icon(tasks[0].state)) (title(step)) }
            ul {
                @for Task { id, state } in tasks.iter().take(MAX_LISTED) {
                    li title=(format!("{id}: {state}")) { span.muted { (id.kind) } " " (id.name) }
                }
                @if tasks.len() > MAX_LISTED {
                    li.muted { "and " (tasks.len() - MAX_LISTED) " more" }
                }
            }
        }
    }
}

/// What a dry run found for each hook, and each object that a sync would not leave as it is.
fn dry_run_results(state: &OperationState) -> Markup {
    let mut results: Vec<_> = state.sync_result.resources.iter().collect();
    results.sort_by_key(|result| {
        (
            result.status == Some(TaskOutcome::PruneSkipped),
            result.sync_phase,
        )
    });
    html! {
        @if !results.is_empty() {
            table.stacked {
                (table_head(&["Object", "Result"]))
                tbody { @for result in &results { (dry_run_row(result)) } }
            }
            @if results.len() >= MAX_RESULTS {
                p.empty { "These are the first results. The Diff page has them all." }
            }
        } @else if state.phase == Phase::Succeeded {
            p.empty { "A sync would change nothing." }
        }
    }
}

fn dry_run_row(result: &TaskResult) -> Markup {
    html! {
        tr {
            td {
                (result.id)
                @if let Some(phase) = result.hook_type { " " span.chip { (phase) " hook" } }
            }
            td.prose {
                @if result.hook_phase == Phase::Failed { (icon(State::Phase(Phase::Failed))) " " }
                (result.message.replace(DRY_RUN_NOTE, ""))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn waves_that_have_not_started_follow_those_that_have() {
        let result = |name, hook: Option<&str>, phase| {
            json!({
                "kind": "A",
                "name": name,
                "hookType": hook,
                "hookPhase": phase,
                "syncPhase": hook.unwrap_or("Sync"),
            })
        };
        let results = [
            result("db", None, "Running"),
            result("migrate", Some("PreSync"), "Succeeded"),
        ];
        let status: Status = serde_json::from_value(json!({
            "resources": [
                {"kind": "A", "name": "web"},
                {"kind": "A", "name": "db", "syncWave": -1},
            ],
            "operationState": {
                "operation": {},
                "phase": "Running",
                "startedAt": "2026-01-02T03:04:05Z",
                "syncResult": {"resources": results},
            },
        }))
        .unwrap();
        let steps = steps(&status, status.operation_state.as_ref().unwrap());
        let shown: Vec<_> = steps
            .into_iter()
            .map(|(step, tasks)| format!("{}: {}", title(step), tasks[0].state))
            .collect();
        assert_eq!(
            shown,
            [
                "PreSync hooks: Succeeded",
                "Wave -1: Running",
                "Wave 0: Waiting"
            ]
        );
    }
}

//! The latest operation as a row of steps: hooks and waves in the order in which they run.

use std::collections::{BTreeMap, HashMap};

use maud::{Markup, html};
use tandem_manifest::ObjectId;
use tenant_model::{
    application::status::{OperationState, Outcome, Phase, Stage, Status, SyncPhase},
    rules::{plan::DRY_RUN_NOTE, progress::RESULTS},
};

use super::{
    refusal::{self, Heading},
    state::{State, badge, sign},
};
use crate::api::summary::short;

/// Tasks named in each step; those that need attention come first.
const NAMED: usize = 4;

/// A stage, and the wave if it is the objects' own.
type Step = (Stage, Option<i32>);
/// An object or hook, and how it stands.
type Task<'a> = (&'a ObjectId, State);

/// From the state that most needs attention.
const STATES: [State; 5] = [
    State::Phase(Phase::Failed),
    State::Phase(Phase::Running),
    State::Waiting,
    State::NotRun,
    State::Phase(Phase::Succeeded),
];

fn steps<'a>(status: &'a Status, state: &'a OperationState) -> BTreeMap<Step, Vec<Task<'a>>> {
    let mut unreached: HashMap<_, _> = status
        .resources
        .iter()
        .map(|resource| (&resource.id, resource))
        .collect();
    let mut steps = BTreeMap::<_, Vec<_>>::new();
    for result in &state.sync_result.resources {
        let wave = unreached
            .remove(&result.id)
            .and_then(|resource| resource.sync_wave)
            .unwrap_or(0);
        let step = match result.status {
            Some(Outcome::PruneSkipped) => continue,
            Some(Outcome::Pruned) => (Stage::Prune, None),
            _ => (
                result.sync_phase.into(),
                (result.hook_type.is_none() && result.sync_phase == SyncPhase::Sync)
                    .then_some(wave),
            ),
        };
        let stands = match result.hook_phase {
            Phase::Succeeded => State::Phase(Phase::Succeeded),
            Phase::Failed | Phase::Error => State::Phase(Phase::Failed),
            _ if state.phase.has_ended() => State::NotRun,
            _ => State::Phase(Phase::Running),
        };
        steps.entry(step).or_default().push((&result.id, stands));
    }
    if state.phase != Phase::Succeeded && status.deletion_state.is_none() {
        for (id, resource) in unreached
            .into_iter()
            .filter(|(id, it)| !it.requires_pruning && state.operation.sync.selects(id))
        {
            let stands = if state.phase.has_ended() {
                State::NotRun
            } else {
                State::Waiting
            };
            steps
                .entry((Stage::Sync, Some(resource.sync_wave.unwrap_or(0))))
                .or_default()
                .push((id, stands));
        }
    }
    steps.values_mut().for_each(|tasks| {
        tasks.sort_by_key(|(id, stands)| (STATES.iter().position(|it| it == stands), *id))
    });
    steps
}

fn title(step: Step) -> String {
    match step {
        (_, Some(wave)) => format!("Wave {wave}"),
        (Stage::Prune, _) => "Prune".into(),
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
    let is_told = status
        .conditions
        .iter()
        .any(|condition| condition.includes(cause));
    html! {
        section #progress.card {
            h2 {
                (name) @for revision in state.sync_result.at.list() { code { (short(revision)) } }
                span #phase { (badge(State::Phase(state.phase))) }
                @if let Some(retries) = state.retry_count { span.chip { "retry " (retries) } }
                @if !has_failed { span.muted.aside { (state.message) } }
            }
            @if has_failed && !is_told { div.padded { (refusal::explain(Heading::Error("It has failed"), cause, details, project)) } }
            @if state.operation.sync.dry_run { (dry_run_results(state)) }
            @else { ol.steps {
                @for (step, tasks) in steps(status, state) {
                    li {
                        h3 { (sign(tasks[0].1)) (title(step)) }
                        ul {
                            @for (id, stands) in tasks.iter().take(NAMED) { li title=(format!("{id}: {stands}")) { span.muted { (id.kind) } " " (id.name) } }
                            @if tasks.len() > NAMED { li.muted { "and " (tasks.len() - NAMED) " more" } }
                        }
                    }
                }
            } }
        }
    }
}

/// What a dry run found for each hook, and each object that a sync would not leave as it is.
fn dry_run_results(state: &OperationState) -> Markup {
    let mut results: Vec<_> = state.sync_result.resources.iter().collect();
    results.sort_by_key(|result| {
        (
            result.status == Some(Outcome::PruneSkipped),
            result.sync_phase,
        )
    });
    html! {
        @if results.is_empty() { @if state.phase == Phase::Succeeded { p.empty { "A sync would change nothing." } } }
        @else {
            table.stacked {
                thead { tr { @for name in ["Object", "Result"] { th scope="col" { (name) } } } }
                tbody { @for result in &results { tr {
                    td { (result.id) @if let Some(phase) = result.hook_type { " " span.chip { (phase) " hook" } } }
                    td.prose { @if result.hook_phase == Phase::Failed { (sign(State::Phase(Phase::Failed))) " " } (result.message.replace(DRY_RUN_NOTE, "")) }
                } } }
            }
            @if results.len() >= RESULTS { p.empty { "These are the first results. The Diff page has them all." } }
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn waves_that_have_not_started_follow_those_that_have() {
        let result = |name, hook: Option<&str>, phase| json!({"kind": "A", "name": name, "hookType": hook, "hookPhase": phase, "syncPhase": hook.unwrap_or("Sync")});
        let results = [
            result("db", None, "Running"),
            result("migrate", Some("PreSync"), "Succeeded"),
        ];
        let status: Status = serde_json::from_value(json!({
            "resources": [{"kind": "A", "name": "web"}, {"kind": "A", "name": "db", "syncWave": -1}],
            "operationState":
                {"operation": {}, "phase": "Running", "startedAt": "2026-01-02T03:04:05Z", "syncResult": {"resources": results}},
        }))
        .unwrap();
        let steps = steps(&status, status.operation_state.as_ref().unwrap());
        let shown: Vec<_> = steps
            .into_iter()
            .map(|(step, tasks)| format!("{}: {}", title(step), tasks[0].1))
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

//! The output of `appset list` and `appset get`.

use tandem_service::cli::{self, Output, Table};
use tenant_model::applicationset::{
    ApplicationSet,
    status::{ConditionKind, Progress, Status},
};

pub fn print_list(sets: &[ApplicationSet], output: Output) -> anyhow::Result<()> {
    if let Some(format) = output.format {
        format.print_objects(sets.iter().map(ApplicationSet::object))?;
        return Ok(());
    }
    let mut table = Table::new(["NAME", "PROJECT", "APPLICATIONS", "STATE", "STEP"]);
    for set in sets {
        let status = set.status();
        let count = status.resources_count.to_string();
        table.row([
            set.name(),
            set.project(),
            &count,
            state(status),
            &step(status),
        ]);
    }
    cli::print(table)?;
    Ok(())
}

pub fn print_set(set: &ApplicationSet, output: Output) -> anyhow::Result<()> {
    if let Some(format) = output.format {
        format.print(set)?;
        return Ok(());
    }
    let status = set.status();
    cli::print(format_args!("{}\n{}", summary(set), applications(status)))?;
    let unlisted = status
        .resources_count
        .saturating_sub(status.resources.len());
    if unlisted > 0 {
        cli::print_line(format_args!("and {unlisted} more"))?;
    }
    Ok(())
}

/// The state in a word.
fn state(status: &Status) -> &'static str {
    for (kind, word) in [
        (ConditionKind::ErrorOccurred, "Error"),
        (ConditionKind::DeletionHeld, "DeletionHeld"),
        (ConditionKind::RolloutStalled, "Stalled"),
    ] {
        if status.true_condition(&kind).is_some() {
            return word;
        }
    }
    match &status.rollout {
        Some(rollout) if rollout.paused => "Paused",
        Some(rollout) if rollout.step.is_some() => "Progressing",
        _ if status.conditions.is_empty() => "Unknown",
        _ => "UpToDate",
    }
}

/// Such as `2/3`. Empty unless a rollout is in progress.
fn step(status: &Status) -> String {
    if let Some(rollout) = &status.rollout
        && let Some(step) = rollout.step
    {
        format!("{step}/{}", rollout.steps)
    } else {
        String::new()
    }
}

fn summary(set: &ApplicationSet) -> Table {
    let status = set.status();
    let mut table = Table::new(["Name:", &format!("{}/{}", set.namespace(), set.name())]);
    table.row(["Project:", set.project()]);
    table.row(["State:", state(status)]);
    for kind in [
        ConditionKind::ErrorOccurred,
        ConditionKind::DeletionHeld,
        ConditionKind::RolloutProgressing,
        ConditionKind::InvalidRolloutConfig,
    ] {
        if let Some(condition) = status.true_condition(&kind) {
            table.row([&format!("{kind}:"), &condition.message]);
        }
    }
    if let Some(deletion) = &status.deletion {
        table.row(["To delete:", &deletion.applications.join(", ")]);
    }
    for notice in &status.notices {
        table.row(["Notice:", notice]);
    }
    table
}

/// The set's Applications, in the order of the rollout's steps.
fn applications(status: &Status) -> Table {
    let mut headings = vec!["APPLICATION", "SYNC", "HEALTH"];
    if status.rollout.is_some() {
        headings.extend(["STEP", "ROLLOUT", "REVISION", "MESSAGE"]);
    }
    let mut table = Table::new(headings);
    let progress_of = |name: &str| {
        status
            .application_status
            .iter()
            .find(|entry| entry.application == name)
    };
    let mut apps: Vec<_> = status.resources.iter().collect();
    apps.sort_by_key(|app| {
        progress_of(&app.name)
            .and_then(|entry| entry.step.0)
            .unwrap_or(usize::MAX)
    });
    for app in apps {
        let sync = app.status.map(|status| status.to_string());
        let health = app.health.as_ref().map(|health| health.status.to_string());
        let mut cells = vec![
            app.name.clone(),
            sync.unwrap_or_default(),
            health.unwrap_or_default(),
        ];
        if let Some(progress) = progress_of(&app.name) {
            cells.extend(rollout_cells(progress));
        }
        table.row(cells);
    }
    table
}

fn rollout_cells(progress: &Progress) -> [String; 4] {
    let revisions: Vec<_> = progress
        .target_revisions
        .iter()
        .map(|revision| abbreviate(revision))
        .collect();
    [
        progress.step.to_string(),
        progress.status.to_string(),
        revisions.join(","),
        progress.message.clone(),
    ]
}

/// Shortens a commit's hash, but not a chart's version.
fn abbreviate(revision: &str) -> &str {
    match revision.get(..7) {
        Some(prefix) if revision.len() >= 40 => prefix,
        _ => revision,
    }
}

//! Prints Applications as text, laid out as `argocd` does.

use std::{fmt::Display, io};

use tandem_manifest::printable;
use tandem_service::cli::{self, Format, Output, Table};
use tenant_model::application::{
    AppKey, Application,
    status::{Commit, HeldDeletions, OperationState, Status, SyncStatus},
};
use tenant_server::api::summary::{Summary, short};

use super::rows::rows;

/// Prints a line to standard output, with any character that could control the terminal escaped.
pub fn line(text: impl Display) -> io::Result<()> {
    cli::print_line(printable(&text.to_string()))
}

/// Like [`line`], but to standard error.
pub fn note(text: impl Display) {
    cli::print_note(printable(&text.to_string()));
}

/// Prints labelled lines, leaving out those with no value.
pub fn fields(pairs: &[(&str, &str)]) -> io::Result<()> {
    for (label, value) in pairs {
        if !value.is_empty() {
            let label = format!("{label}:");
            line(format_args!("{label:<20}{value}"))?;
        }
    }
    Ok(())
}

/// How much of an Application to print.
#[derive(Clone, Copy)]
pub enum Detail {
    StatusOnly,
    /// Also its latest operation, with the hooks that it ran.
    WithOperation,
}

/// The forms of `app list`.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Listing {
    Wide,
    Name,
    Json,
    Yaml,
}

/// `app list`.
pub fn apps(apps: &[Application], listing: Listing) -> io::Result<()> {
    match listing {
        Listing::Wide => cli::print(table(apps)),
        Listing::Name => {
            for app in apps {
                line(AppKey::of(app))?;
            }
            Ok(())
        }
        Listing::Json => Format::Json.print_objects(apps.iter().map(Application::object)),
        Listing::Yaml => Format::Yaml.print_objects(apps.iter().map(Application::object)),
    }
}

fn table(apps: &[Application]) -> Table {
    let mut table = Table::new([
        "NAME",
        "CLUSTER",
        "NAMESPACE",
        "PROJECT",
        "STATUS",
        "HEALTH",
        "SYNCPOLICY",
        "CONDITIONS",
        "REPO",
        "PATH",
        "TARGET",
        "RUNNING",
    ]);
    for app in apps {
        let summary = Summary(app);
        let kinds: Vec<_> = app
            .overview()
            .conditions
            .iter()
            .map(ToString::to_string)
            .collect();
        let conditions = if kinds.is_empty() {
            "<none>".into()
        } else {
            kinds.join(",")
        };
        let source = summary.sources().into_iter().next().unwrap_or_default();
        let name = format!("{}/{}", app.namespace(), app.name());
        table.row([
            &*name,
            summary.cluster(),
            summary.namespace(),
            summary.project(),
            &summary.sync().to_string(),
            &summary.health().to_string(),
            summary.policy(),
            &conditions,
            &source.repo,
            source.path,
            source.target,
            &summary.running_revision(),
        ]);
    }
    table
}

/// `app get`.
pub fn app(app: &Application, detail: Detail, output: Output) -> io::Result<()> {
    if let Some(format) = output.format {
        return format.print(app);
    }
    let status = app.status();
    let name = format!("{}/{}", app.namespace(), app.name());
    let shown_operation = match detail {
        Detail::StatusOnly => None,
        Detail::WithOperation => status.operation_state.as_ref(),
    };
    spec_fields(&name, Summary(app))?;
    status_fields(app)?;
    if let Some(state) = shown_operation {
        cli::print_line("")?;
        operation(state)?;
    }
    conditions(status)?;
    resources(status, shown_operation)?;
    if let Some(held) = &status.held_deletions {
        cli::print_line("")?;
        line(format_args!(
            "Held until `app confirm-deletion {name} {}`:",
            held.approval
        ))?;
        held_deletions(held)?;
    }
    kept_fields(status)
}

fn spec_fields(name: &str, summary: Summary) -> io::Result<()> {
    fields(&[
        ("Name", name),
        ("Project", summary.project()),
        ("Server", summary.cluster()),
        ("Namespace", summary.namespace()),
    ])?;
    for source in summary.sources() {
        fields(&[
            ("Repo", &source.repo),
            ("Target", source.target),
            ("Path", source.path),
        ])?;
    }
    fields(&[("Sync Policy", summary.policy())])
}

fn status_fields(app: &Application) -> io::Result<()> {
    let status = app.status();
    fields(&[
        ("Sync Status", &sync_status(app)),
        ("Health Status", &Summary(app).health().to_string()),
    ])?;
    if let Some(running) = status.running() {
        let commits = commits(running.at.list(), &running.commits);
        let extent = if running.partial { ", in part" } else { "" };
        fields(&[("Running", &format!("{commits}{extent}"))])?;
    }
    if let Some(hold) = &status.hold {
        let end = if hold.blocks() {
            "its manifests change or it is synced"
        } else {
            "its new manifests are synced"
        };
        fields(&[("Hold", &format!("{}, until {end}", hold.describe()))])?;
    }
    Ok(())
}

/// Such as `Synced to main (1a2b3c4)`.
fn sync_status(app: &Application) -> String {
    let summary = Summary(app);
    let revision = summary.compared_revision();
    let relation = match app.status().sync.status {
        SyncStatus::Synced if !revision.is_empty() => "to",
        SyncStatus::OutOfSync if !revision.is_empty() => "from",
        _ => return summary.sync().to_string(),
    };
    let targets: Vec<_> = summary
        .sources()
        .iter()
        .map(|source| source.target)
        .collect();
    let targets = targets.join(", ");
    format!("{} {relation} {targets} ({revision})", summary.sync())
}

fn conditions(status: &Status) -> io::Result<()> {
    if status.conditions.is_empty() {
        return Ok(());
    }
    let mut table = Table::new(["CONDITION", "MESSAGE"]);
    for condition in &status.conditions {
        table.row([&condition.kind.to_string(), &condition.message]);
    }
    cli::print(format_args!("\n{table}"))
}

fn resources(status: &Status, operation: Option<&OperationState>) -> io::Result<()> {
    let mut table = Table::new([
        "GROUP",
        "KIND",
        "NAMESPACE",
        "NAME",
        "STATUS",
        "HEALTH",
        "HOOK",
        "MESSAGE",
    ]);
    for row in rows(status, operation) {
        table.row([
            row.id.group,
            row.id.kind,
            row.id.namespace,
            row.id.name,
            row.sync,
            row.health,
            row.hook,
            row.message,
        ]);
    }
    cli::print(format_args!("\n{table}"))?;
    if let Some(count) = status.resources_omitted {
        cli::print_line(format_args!("and {count} more"))?;
    }
    Ok(())
}

/// Prints all that an approval would delete.
pub fn held_deletions(held: &HeldDeletions) -> io::Result<()> {
    for object in &held.objects {
        line(format_args!("  {}: {}", object.id, object.message))?;
    }
    match held.total.saturating_sub(held.objects.len()) {
        0 => Ok(()),
        more => cli::print_line(format_args!("  and {more} more")),
    }
}

/// The fields that controllers have added, if there are any.
fn kept_fields(status: &Status) -> io::Result<()> {
    if status
        .resources
        .iter()
        .all(|resource| resource.kept_fields.is_empty())
    {
        return Ok(());
    }
    let mut table = Table::new(["OBJECT", "ADDED BY", "KEPT FIELDS"]);
    for resource in &status.resources {
        for kept in &resource.kept_fields {
            table.row([
                resource.id.to_string(),
                kept.manager.clone(),
                kept.summary(),
            ]);
        }
    }
    cli::print(format_args!("\n{table}"))
}

fn operation(state: &OperationState) -> io::Result<()> {
    let name = if state.operation.sync.dry_run {
        "Sync (dry run)"
    } else {
        "Sync"
    };
    let finished_at = state.finished_at.as_ref().map(|time| time.0.to_string());
    fields(&[
        ("Operation", name),
        ("Initiated By", state.operation.initiated_by.name()),
        ("Sync Revision", &state.sync_result.at.list().join(", ")),
        ("Phase", &state.phase.to_string()),
        ("Start", &state.started_at.0.to_string()),
        ("Finished", &finished_at.unwrap_or_default()),
        ("Message", &state.message),
    ])
}

/// Revisions, each with its commit's subject and author if it has any.
pub fn commits(revisions: &[String], commits: &[Commit]) -> String {
    let mut descriptions = Vec::new();
    for (index, revision) in revisions.iter().enumerate() {
        let revision = short(revision);
        descriptions.push(match commits.get(index) {
            Some(Commit { author, subject }) if !author.is_empty() => {
                format!("{revision} ({subject}, by {author})")
            }
            _ => revision.to_owned(),
        });
    }
    descriptions.join(", ")
}

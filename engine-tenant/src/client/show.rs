//! Applications as text, laid out as `argocd` does.

use std::{collections::BTreeMap, io};

use tandem_manifest::{ObjectId, printable};
use tandem_service::cli::{self, Format, Output, Table};
use tenant_model::{
    application::{
        AppKey, Application,
        status::{Commit, OperationState, Outcome, Status, SyncStatus},
    },
    rules::history::Entry,
};
use tenant_server::api::{
    source_changes,
    summary::{Summary, short},
};

/// Prints labelled lines, leaving out those with no value.
pub fn fields(pairs: &[(&str, &str)]) -> io::Result<()> {
    let mut given = pairs.iter().filter(|(_, value)| !value.is_empty());
    given.try_for_each(|(label, value)| {
        cli::print_line(format_args!(
            "{:<20}{}",
            format!("{label}:"),
            printable(value)
        ))
    })
}

/// What is known of one object or hook.
pub struct Row {
    /// Its identity.
    pub id: ObjectId,
    /// Whether it equals its manifest; for a hook, how it stands.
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

/// The objects of a status, with what an operation has done to them, and its hooks, in the order of
/// their waves.
pub fn rows(status: &Status, state: Option<&OperationState>) -> Vec<Row> {
    let mut rows = BTreeMap::new();
    for resource in &status.resources {
        let (health, message) = resource
            .health
            .as_ref()
            .map(|it| (it.status.to_string(), it.message.clone()))
            .unwrap_or_default();
        let is_unexplained = resource.requires_pruning && message.is_empty();
        let message = if is_unexplained {
            why_it_remains(&resource.id, status, state).into()
        } else {
            message
        };
        let row = Row {
            id: resource.id.clone(),
            sync: resource.status.to_string(),
            health,
            wave: resource.sync_wave,
            hook: String::new(),
            message,
        };
        rows.insert(&resource.id, row);
    }
    for result in state.iter().flat_map(|state| &state.sync_result.resources) {
        let outcome = result.status.filter(|_| result.hook_type.is_none());
        let row = rows.entry(&result.id).or_insert_with(|| Row {
            id: result.id.clone(),
            sync: outcome.map_or(result.hook_phase.to_string(), |outcome| outcome.to_string()),
            health: String::new(),
            wave: None,
            hook: result
                .hook_type
                .map(|phase| phase.to_string())
                .unwrap_or_default(),
            message: String::new(),
        });
        if row.message.is_empty() {
            row.message.clone_from(&result.message);
        }
    }
    let mut rows: Vec<_> = rows.into_values().collect();
    rows.sort_by_key(|row| row.wave.unwrap_or(0));
    rows
}

/// Why an object that is no longer declared is still there. That a sync once applied it is no
/// answer, and of an operation that is not being shown, only its reason for keeping the object
/// still holds.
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
        .flat_map(|it| &it.sync_result.resources);
    let explains = |outcome| {
        outcome == Outcome::PruneSkipped || (shown.is_some() && outcome != Outcome::Synced)
    };
    let result = results.find(|result| result.id == *id && result.status.is_some_and(explains));
    result.map_or("no longer declared; sync with --prune", |result| {
        &result.message
    })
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
        Listing::Name => apps
            .iter()
            .try_for_each(|app| cli::print_line(printable(&AppKey::of(app).to_string()))),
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
        let it = Summary(app);
        let conditions = match &app.overview().conditions[..] {
            [] => "<none>".into(),
            kinds => Vec::from_iter(kinds.iter().map(ToString::to_string)).join(","),
        };
        let source = it.sources().into_iter().next().unwrap_or_default();
        let name = format!("{}/{}", app.namespace(), app.name());
        table.row([
            &*name,
            it.cluster(),
            it.namespace(),
            it.project(),
            &it.sync().to_string(),
            &it.health().to_string(),
            it.policy(),
            &conditions,
            &source.repo,
            source.path,
            source.target,
            &it.running_revision(),
        ]);
    }
    table
}

/// `app get`.
pub fn app(app: &Application, with_operation: bool, output: Output) -> io::Result<()> {
    if let Some(format) = output.format {
        return format.print(app);
    }
    let it = Summary(app);
    let status = app.status();
    let name = format!("{}/{}", app.namespace(), app.name());
    fields(&[
        ("Name", &name),
        ("Project", it.project()),
        ("Server", it.cluster()),
        ("Namespace", it.namespace()),
    ])?;
    for source in it.sources() {
        fields(&[
            ("Repo", &source.repo),
            ("Target", source.target),
            ("Path", source.path),
        ])?;
    }
    let relation = if status.sync.status == SyncStatus::Synced {
        "to"
    } else {
        "from"
    };
    let targets = Vec::from_iter(it.sources().iter().map(|source| source.target)).join(", ");
    let at = Some(it.compared_revision())
        .filter(|revision| !revision.is_empty() && status.sync.status != SyncStatus::Unknown);
    let at = at.map(|revision| format!(" {relation} {targets} ({revision})"));
    let sync = format!("{}{}", it.sync(), at.unwrap_or_default());
    fields(&[
        ("Sync Policy", it.policy()),
        ("Sync Status", &sync),
        ("Health Status", &it.health().to_string()),
    ])?;
    if let Some(running) = status.running() {
        let extent = if running.partial { ", in part" } else { "" };
        fields(&[(
            "Running",
            &format!("{}{extent}", commits(running.at.list(), &running.commits)),
        )])?;
    }
    if let Some(hold) = &status.hold {
        let end = if hold.blocks() {
            "its manifests change or it is synced"
        } else {
            "its new manifests are synced"
        };
        fields(&[("Hold", &format!("{}, until {end}", hold.describe()))])?;
    }
    if let Some(state) = status.operation_state.as_ref().filter(|_| with_operation) {
        cli::print_line("")?;
        operation(state)?;
    }
    if !status.conditions.is_empty() {
        let mut table = Table::new(["CONDITION", "MESSAGE"]);
        status
            .conditions
            .iter()
            .for_each(|it| table.row([it.kind.to_string(), it.message.clone()]));
        cli::print(format_args!("\n{table}"))?;
    }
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
    for Row {
        id,
        sync,
        health,
        hook,
        message,
        ..
    } in rows(
        status,
        status.operation_state.as_ref().filter(|_| with_operation),
    ) {
        table.row([
            id.group,
            id.kind,
            id.namespace,
            id.name,
            sync,
            health,
            hook,
            message,
        ]);
    }
    cli::print(format_args!("\n{table}"))?;
    if let Some(count) = status.resources_omitted {
        cli::print_line(format_args!("and {count} more"))?;
    }
    if let Some(held) = &status.held_deletions {
        cli::print_line("")?;
        cli::print_line(printable(&format!(
            "Held until `app confirm-deletion {name} {}`:",
            held.approval
        )))?;
        super::deletion::show_held(held)?;
    }
    kept_fields(status)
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
    fields(&[
        (
            "Operation",
            if state.operation.sync.dry_run {
                "Sync (dry run)"
            } else {
                "Sync"
            },
        ),
        ("Initiated By", state.operation.initiated_by.name()),
        ("Sync Revision", &state.sync_result.at.list().join(", ")),
        ("Phase", &state.phase.to_string()),
        ("Start", &state.started_at.0.to_string()),
        (
            "Finished",
            &state
                .finished_at
                .as_ref()
                .map(|time| time.0.to_string())
                .unwrap_or_default(),
        ),
        ("Message", &state.message),
    ])
}

/// `app history`.
pub fn history(app: &Application, output: Output) -> io::Result<()> {
    if let Some(format) = output.format {
        return format.print(&app.raw_history());
    }
    let mut table = Table::new([
        "ID",
        "DATE",
        "REVISION",
        "INITIATED BY",
        "RESULT",
        "AUTHOR",
        "SUBJECT",
        "SOURCE CHANGES",
    ]);
    let status = app.status();
    for entry in status.timeline() {
        let (id, time, at, commits, by, outcome, is_rollback) = match entry {
            Entry::Deployment(it) => (
                it.id.to_string(),
                &it.deployed_at,
                &it.at,
                &it.commits,
                &it.initiated_by,
                "Succeeded".to_owned(),
                it.rollback,
            ),
            Entry::Incomplete(it) => (
                "-".into(),
                &it.finished_at,
                &it.at,
                &it.commits,
                &it.initiated_by,
                it.outcome().to_string(),
                it.rollback,
            ),
        };
        let result = if is_rollback {
            format!("{outcome} (rollback)")
        } else {
            outcome
        };
        let changes = match entry {
            Entry::Deployment(deployment) => source_changes::describe(app, deployment.id),
            Entry::Incomplete(_) => String::new(),
        };
        let known = || {
            commits
                .iter()
                .filter(|commit| **commit != Commit::default())
        };
        let authors = known()
            .map(|commit| &*commit.author)
            .collect::<Vec<_>>()
            .join(", ");
        let subjects = known()
            .map(|commit| &*commit.subject)
            .collect::<Vec<_>>()
            .join("; ");
        table.row([
            id,
            time.0.to_string(),
            at.list().join(","),
            by.name().into(),
            result,
            authors,
            subjects,
            changes,
        ]);
    }
    cli::print(table)
}

/// Revisions, each with its commit's subject and author if it has any.
pub fn commits(revisions: &[String], commits: &[Commit]) -> String {
    let describe = |(index, revision): (usize, &String)| match commits
        .get(index)
        .filter(|it| !it.author.is_empty())
    {
        Some(Commit { author, subject }) => format!("{} ({subject}, by {author})", short(revision)),
        None => short(revision).to_owned(),
    };
    revisions
        .iter()
        .enumerate()
        .map(describe)
        .collect::<Vec<_>>()
        .join(", ")
}

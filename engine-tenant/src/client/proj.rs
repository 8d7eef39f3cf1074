//! `engine-tenant proj`.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::Method;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tandem_manifest::printable;
use tandem_service::cli::{self, Connection, Outcome, Output, Table};
use tenant_model::{
    appproject::{AppProject, DestinationOutline, KindOutline, WindowOutline},
    rbac::Policy,
};
use tenant_server::api::projects::TokenRequest;

use super::{
    answers::IssuedToken,
    show::fields,
    transport::{Client, Path, Route},
};

/// See projects, and manage their roles' tokens
#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    route: Route,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List projects
    List(Output),
    /// Show what a project permits
    Get(Project),
    /// See roles, and manage their tokens
    #[command(subcommand)]
    Role(RoleAction),
}

#[derive(clap::Args)]
struct Project {
    /// The project's name
    project: String,
    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
struct Role {
    #[command(flatten)]
    project: Project,
    /// The role's name
    role: String,
}

#[derive(clap::Subcommand)]
enum RoleAction {
    /// List a project's roles
    List(Project),
    /// Show a role's policies, groups and tokens
    Get(Role),
    /// Issue a token, and print nothing else
    CreateToken {
        #[command(flatten)]
        role: Role,
        /// How long it lasts, such as 12h or 30d
        #[arg(long, short, value_name = "DURATION", default_value = "90d", value_parser = life)]
        expires_in: Duration,
        /// A name for it [default: random]
        #[arg(long, short)]
        id: Option<String>,
        /// Accepted for Argo CD's scripts; the token is all that is printed anyway
        #[arg(long = "token-only", short = 't', hide = true)]
        _token_only: bool,
    },
    /// Revoke a token
    DeleteToken {
        /// The project's name
        project: String,
        /// The role's name
        role: String,
        /// The token's ID or time of issue, from `proj role get`
        id: String,
    },
}

fn life(text: &str) -> Result<Duration, String> {
    let days = text
        .strip_suffix('d')
        .and_then(|days| days.parse::<u32>().ok());
    let life = days.map_or_else(
        || tandem_service::time::duration(text),
        |days| Ok(Duration::from_hours(24) * days),
    )?;
    Some(life)
        .filter(|life| life.as_secs() > 0)
        .ok_or("every token expires; give at least one second".into())
}

impl Command {
    /// Runs the command.
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let client = &self.route.connect(connection).await?;
        match self.action {
            Action::List(output) => list(&client.list(&Path::new(&["projects"])).await?, output)?,
            Action::Get(project) => get(&project.read(client).await?, project.output)?,
            Action::Role(RoleAction::List(project)) => {
                roles(&project.read(client).await?, project.output)?
            }
            Action::Role(RoleAction::Get(Role {
                project,
                role: name,
            })) => role(&project.read(client).await?, &name, project.output)?,
            Action::Role(RoleAction::CreateToken {
                role: Role { project, role },
                expires_in,
                id,
                ..
            }) => {
                let body = json!(TokenRequest {
                    id: id.unwrap_or_default(),
                    expires_in: expires_in.as_secs().into()
                });
                let path = Path::new(&["projects", &project.project, "roles", &role, "token"]);
                let answer: Value = client.send(Method::POST, &path, Some(body)).await?;
                cli::reveal_credentials();
                match project.output.format {
                    Some(format) => format.print(&answer)?,
                    None => {
                        let IssuedToken { token } = IssuedToken::deserialize(&answer)
                            .context("the answer is not the engine's")?;
                        cli::print_line(printable(&token))?;
                    }
                }
            }
            Action::Role(RoleAction::DeleteToken { project, role, id }) => {
                let path = Path::new(&["projects", &project, "roles", &role, "token", &id]);
                client.send::<Value>(Method::DELETE, &path, None).await?;
            }
        }
        Ok(Outcome::Success)
    }
}

impl Project {
    async fn read(&self, client: &Client) -> Result<AppProject> {
        client.get(&Path::new(&["projects", &self.project])).await
    }
}

fn or_none(text: String) -> String {
    if text.is_empty() {
        "<none>".into()
    } else {
        text
    }
}

/// Each entry of one of the spec's lists, as those of its `fields` that are given.
fn entries<T>(list: &[T], fields: fn(&T) -> [&Option<String>; 3], between: &str) -> String {
    let describe = |entry| {
        let given = fields(entry).into_iter().filter_map(Option::as_deref);
        Vec::from_iter(given).join(between)
    };
    or_none(Vec::from_iter(list.iter().map(describe)).join("; "))
}

fn destinations(list: &[DestinationOutline]) -> String {
    entries(
        list,
        |entry| [&entry.server, &entry.name, &entry.namespace],
        ",",
    )
}

fn kinds(list: &[KindOutline]) -> String {
    entries(list, |entry| [&entry.group, &entry.kind, &entry.name], "/")
}

fn windows(list: &[WindowOutline]) -> String {
    entries(
        list,
        |entry| [&entry.kind, &entry.schedule, &entry.duration],
        " ",
    )
}

fn role_names(project: &AppProject) -> String {
    let names = project
        .outline()
        .roles
        .iter()
        .map(|role| role.name.as_str());
    or_none(Vec::from_iter(names).join("; "))
}

fn list(projects: &[AppProject], output: Output) -> Result<()> {
    if let Some(format) = output.format {
        return Ok(format.print_objects(projects.iter().map(AppProject::object))?);
    }
    let mut table = Table::new(["NAME", "DESCRIPTION", "DESTINATIONS", "SOURCES", "ROLES"]);
    for project in projects {
        let spec = project.outline();
        table.row([
            project.name(),
            &spec.description,
            &destinations(&spec.destinations),
            &or_none(spec.source_repos.join(", ")),
            &role_names(project),
        ]);
    }
    Ok(cli::print(table)?)
}

fn get(project: &AppProject, output: Output) -> Result<()> {
    if let Some(format) = output.format {
        return Ok(format.print(project)?);
    }
    let spec = project.outline();
    let namespaced_allowed = match &spec.namespace_resource_whitelist {
        Some(list) => kinds(list),
        None => "*/*".into(),
    };
    Ok(fields(&[
        ("Name", project.name()),
        ("Description", &spec.description),
        ("Destinations", &destinations(&spec.destinations)),
        ("Repositories", &or_none(spec.source_repos.join(", "))),
        ("Cluster Allowed", &kinds(&spec.cluster_resource_whitelist)),
        ("Cluster Denied", &kinds(&spec.cluster_resource_blacklist)),
        ("Namespaced Allowed", &namespaced_allowed),
        (
            "Namespaced Denied",
            &kinds(&spec.namespace_resource_blacklist),
        ),
        ("Sync Windows", &windows(&spec.sync_windows)),
        ("Roles", &role_names(project)),
    ])?)
}

fn roles(project: &AppProject, output: Output) -> Result<()> {
    if let Some(format) = output.format {
        return Ok(format.print(&project.raw_roles())?);
    }
    let mut table = Table::new(["ROLE-NAME", "GROUPS", "DESCRIPTION"]);
    for role in &project.outline().roles {
        table.row([&role.name, &role.groups.join(", "), &role.description]);
    }
    Ok(cli::print(table)?)
}

fn role(project: &AppProject, name: &str, output: Output) -> Result<()> {
    let role = project
        .role(name)
        .with_context(|| format!("project {} has no role {name}", project.name()))?;
    let subject = format!("proj:{}:{name}", project.name());
    let mut policies = vec![format!(
        "p, {subject}, projects, get, {}, allow",
        project.name()
    )];
    policies.extend_from_slice(&role.policies);
    let tokens = project.tokens(name);
    for fault in Policy::faults_of_project(project) {
        cli::print_note(printable(&format!("warning: {fault}")));
    }
    if let Some(format) = output.format {
        let description = &role.description;
        let groups = &role.groups;
        let shown = json!({"name": name, "description": description, "policies": policies, "groups": groups, "jwtTokens": tokens});
        return Ok(format.print(&shown)?);
    }
    fields(&[("Role Name", name), ("Description", &role.description)])?;
    cli::print_line("Policies:")?;
    let bindings = role
        .groups
        .iter()
        .map(|group| format!("g, {group}, {subject}"));
    policies
        .into_iter()
        .chain(bindings)
        .try_for_each(|line| cli::print_line(printable(&line)))?;
    let Some(tokens) = tokens else {
        return Ok(());
    };
    let time = |seconds: Option<i64>| {
        Timestamp::from_second(seconds.unwrap_or(0))
            .unwrap_or_default()
            .to_string()
    };
    let mut table = Table::new(["ID", "ISSUED-AT", "EXPIRES-AT", "ISSUED-BY"]);
    for token in tokens {
        table.row([
            token.id.unwrap_or_default(),
            time(token.issued_at),
            time(token.expires_at),
            token.issued_by.unwrap_or_default(),
        ]);
    }
    Ok(cli::print(format_args!("Tokens:\n{table}"))?)
}

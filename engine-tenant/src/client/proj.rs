//! `engine-tenant proj`.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::Method;
use k8s_openapi::jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tandem_service::cli::{self, Connection, Outcome, Output, Table};
use tenant_model::{
    appproject::{AppProject, DestinationOutline, KindOutline, ListedToken, WindowOutline},
    rbac::RbacPolicy,
};
use tenant_server::api::projects::TokenRequest;

use super::{
    responses::IssuedToken,
    show::{self, fields},
    transport::{Client, ConnectionFlags, Path},
};

/// View projects, and manage their roles' tokens
#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    route: ConnectionFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List projects
    List(Output),
    /// Show what a project permits
    Get(Project),
    /// View roles, and manage their tokens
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
        #[arg(long, short, value_name = "DURATION")]
        #[arg(default_value = "90d", value_parser = parse_lifetime)]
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

/// Parses a duration, which may also be in days.
fn parse_lifetime(text: &str) -> Result<Duration, String> {
    let lifetime = match text.strip_suffix('d').map(str::parse::<u32>) {
        Some(Ok(days)) => Duration::from_hours(24) * days,
        _ => tandem_service::time::duration(text)?,
    };
    if lifetime.as_secs() == 0 {
        return Err("every token expires; give at least one second".into());
    }
    Ok(lifetime)
}

impl Command {
    /// Runs the command.
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let client = &self.route.connect(connection).await?;
        match self.action {
            Action::List(output) => {
                let projects = client.list(&Path::new(&["projects"])).await?;
                show_projects(&projects, output)?;
            }
            Action::Get(project) => show_project(&project.read(client).await?, project.output)?,
            Action::Role(action) => action.run(client).await?,
        }
        Ok(Outcome::Success)
    }
}

impl RoleAction {
    async fn run(self, client: &Client) -> Result<()> {
        match self {
            Self::List(project) => show_roles(&project.read(client).await?, project.output),
            Self::Get(Role { project, role }) => {
                show_role(&project.read(client).await?, &role, project.output)
            }
            Self::CreateToken {
                role,
                expires_in,
                id,
                ..
            } => {
                let request = TokenRequest {
                    id: id.unwrap_or_default(),
                    expires_in: expires_in.as_secs().into(),
                };
                role.create_token(client, &request).await
            }
            Self::DeleteToken { project, role, id } => {
                let path = Path::new(&["projects", &project, "roles", &role, "token", &id]);
                client.send::<Value>(Method::DELETE, &path, None).await?;
                Ok(())
            }
        }
    }
}

impl Role {
    async fn create_token(&self, client: &Client, request: &TokenRequest) -> Result<()> {
        let Project { project, output } = &self.project;
        let path = Path::new(&["projects", project, "roles", &self.role, "token"]);
        let response: Value = client
            .send(Method::POST, &path, Some(json!(request)))
            .await?;
        cli::reveal_credentials();
        match output.format {
            Some(format) => format.print(&response)?,
            None => {
                let issued = IssuedToken::deserialize(&response)
                    .context("the response is not from the engine")?;
                show::line(issued.token)?;
            }
        }
        Ok(())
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
        let given: Vec<_> = fields(entry)
            .into_iter()
            .filter_map(Option::as_deref)
            .collect();
        given.join(between)
    };
    let descriptions: Vec<_> = list.iter().map(describe).collect();
    or_none(descriptions.join("; "))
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
    let roles = &project.outline().roles;
    let names: Vec<_> = roles.iter().map(|role| role.name.as_str()).collect();
    or_none(names.join("; "))
}

fn show_projects(projects: &[AppProject], output: Output) -> Result<()> {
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

fn show_project(project: &AppProject, output: Output) -> Result<()> {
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

fn show_roles(project: &AppProject, output: Output) -> Result<()> {
    if let Some(format) = output.format {
        return Ok(format.print(&project.raw_roles())?);
    }
    let mut table = Table::new(["ROLE-NAME", "GROUPS", "DESCRIPTION"]);
    for role in &project.outline().roles {
        table.row([&role.name, &role.groups.join(", "), &role.description]);
    }
    Ok(cli::print(table)?)
}

fn show_role(project: &AppProject, name: &str, output: Output) -> Result<()> {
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
    for problem in RbacPolicy::faults_of_project(project) {
        show::note(format_args!("warning: {problem}"));
    }
    if let Some(format) = output.format {
        let shown = json!({
            "name": name,
            "description": role.description,
            "policies": policies,
            "groups": role.groups,
            "jwtTokens": tokens,
        });
        return Ok(format.print(&shown)?);
    }
    fields(&[("Role Name", name), ("Description", &role.description)])?;
    cli::print_line("Policies:")?;
    for policy in policies {
        show::line(policy)?;
    }
    for group in &role.groups {
        show::line(format_args!("g, {group}, {subject}"))?;
    }
    if let Some(tokens) = tokens {
        cli::print(format_args!("Tokens:\n{}", token_table(tokens)))?;
    }
    Ok(())
}

fn token_table(tokens: Vec<ListedToken>) -> Table {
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
    table
}

//! `engine-tenant proj`.

use std::time::Duration;

use anyhow::{Context, Result};
use axum::http::Method;
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};
use tandem_manifest::{Object, printable};
use tandem_service::cli::{self, Connection, Outcome, Output, Table};
use tenant_model::rbac::Policy;
use tenant_server::api::projects::TokenRequest;

use super::{
    show::{fields, joined},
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
                let answer: Object = client.send(Method::POST, &path, Some(body)).await?;
                cli::reveal_credentials();
                match project.output.format {
                    Some(format) => format.print(&answer)?,
                    None => cli::print_line(printable(answer.text("/token")))?,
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
    async fn read(&self, client: &Client) -> Result<Object> {
        client.get(&Path::new(&["projects", &self.project])).await
    }
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn or_none(text: String) -> String {
    if text.is_empty() {
        "<none>".into()
    } else {
        text
    }
}

/// Each entry of one of the spec's lists, as the values of some of its fields.
fn entries(project: &Object, list: &str, keys: &[&str], between: &str) -> String {
    let entry = |entry: &Value| {
        Vec::from_iter(keys.iter().filter_map(|key| entry[key].as_str())).join(between)
    };
    or_none(Vec::from_iter(project.list(&format!("/spec/{list}")).iter().map(entry)).join("; "))
}

fn destinations(project: &Object) -> String {
    entries(
        project,
        "destinations",
        &["server", "name", "namespace"],
        ",",
    )
}

fn list(projects: &[Object], output: Output) -> Result<()> {
    if let Some(format) = output.format {
        return Ok(format.print_objects(projects)?);
    }
    let mut table = Table::new(["NAME", "DESCRIPTION", "DESTINATIONS", "SOURCES", "ROLES"]);
    for it in projects {
        let sources = or_none(joined(it.list("/spec/sourceRepos")));
        let roles = entries(it, "roles", &["name"], "");
        table.row([
            it.name(),
            it.text("/spec/description"),
            &destinations(it),
            &sources,
            &roles,
        ]);
    }
    Ok(cli::print(table)?)
}

fn get(project: &Object, output: Output) -> Result<()> {
    if let Some(format) = output.format {
        return Ok(format.print(project)?);
    }
    let kinds = |list| entries(project, list, &["group", "kind", "name"], "/");
    let allows_all = project.0["spec"]["namespaceResourceWhitelist"].is_null();
    Ok(fields(&[
        ("Name", project.name()),
        ("Description", project.text("/spec/description")),
        ("Destinations", &destinations(project)),
        (
            "Repositories",
            &or_none(joined(project.list("/spec/sourceRepos"))),
        ),
        ("Cluster Allowed", &kinds("clusterResourceWhitelist")),
        ("Cluster Denied", &kinds("clusterResourceBlacklist")),
        (
            "Namespaced Allowed",
            &if allows_all {
                "*/*".into()
            } else {
                kinds("namespaceResourceWhitelist")
            },
        ),
        ("Namespaced Denied", &kinds("namespaceResourceBlacklist")),
        (
            "Sync Windows",
            &entries(
                project,
                "syncWindows",
                &["kind", "schedule", "duration"],
                " ",
            ),
        ),
        ("Roles", &entries(project, "roles", &["name"], "")),
    ])?)
}

fn roles(project: &Object, output: Output) -> Result<()> {
    if let Some(format) = output.format {
        return Ok(format.print(&project.list("/spec/roles"))?);
    }
    let mut table = Table::new(["ROLE-NAME", "GROUPS", "DESCRIPTION"]);
    for role in project.list("/spec/roles").iter().cloned().map(Object) {
        table.row([
            role.text("/name"),
            &joined(role.list("/groups")),
            role.text("/description"),
        ]);
    }
    Ok(cli::print(table)?)
}

fn role(project: &Object, name: &str, output: Output) -> Result<()> {
    let found = project
        .list("/spec/roles")
        .iter()
        .find(|role| role["name"] == name);
    let role = Object(
        found
            .with_context(|| format!("project {} has no role {name}", project.name()))?
            .clone(),
    );
    let subject = format!("proj:{}:{name}", project.name());
    let mut policies = vec![format!(
        "p, {subject}, projects, get, {}, allow",
        project.name()
    )];
    policies.extend(
        role.list("/policies")
            .iter()
            .map(|line| text(line).to_owned()),
    );
    let tokens = &project.0["status"]["jwtTokensByRole"][name]["items"];
    for fault in Policy::faults_of_project(project) {
        cli::print_note(printable(&format!("warning: {fault}")));
    }
    if let Some(format) = output.format {
        let description = role.text("/description");
        let groups = role.list("/groups");
        let shown = json!({"name": name, "description": description, "policies": policies, "groups": groups, "jwtTokens": tokens});
        return Ok(format.print(&shown)?);
    }
    fields(&[
        ("Role Name", name),
        ("Description", role.text("/description")),
    ])?;
    cli::print_line("Policies:")?;
    let bindings = role
        .list("/groups")
        .iter()
        .map(|group| format!("g, {}, {subject}", text(group)));
    policies
        .into_iter()
        .chain(bindings)
        .try_for_each(|line| cli::print_line(printable(&line)))?;
    let Some(tokens) = tokens.as_array() else {
        return Ok(());
    };
    let time = |seconds: &Value| {
        Timestamp::from_second(seconds.as_i64().unwrap_or(0))
            .unwrap_or_default()
            .to_string()
    };
    let mut table = Table::new(["ID", "ISSUED-AT", "EXPIRES-AT", "ISSUED-BY"]);
    tokens.iter().for_each(|it| {
        table.row([
            text(&it["id"]),
            &time(&it["iat"]),
            &time(&it["exp"]),
            text(&it["issuedBy"]),
        ])
    });
    Ok(cli::print(format_args!("Tokens:\n{table}"))?)
}

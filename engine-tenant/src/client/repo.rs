//! `engine-tenant repo`.

use std::{
    fs,
    io::{self, Read},
    path::PathBuf,
};

use anyhow::{Context, Result, ensure};
use axum::http::Method;
use serde_json::json;
use tandem_manifest::yaml;
use tandem_service::cli::{self, Connection, Outcome, Output, Table};
use tenant_server::api::repos::{Registration, Repository};

use super::{
    show,
    transport::{Client, ConnectionFlags, Path},
};

/// Register and list repositories' credentials
#[derive(clap::Args)]
pub struct Command {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    route: ConnectionFlags,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Store the credentials for a repository
    Add(Box<Add>),
    /// List the registered repositories
    List(Output),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("users").required(true))]
struct Add {
    /// The repository's address
    url: String,
    /// What it serves
    #[arg(long = "type", value_name = "TYPE")]
    #[arg(default_value = "git", value_parser = ["git", "helm"])]
    kind: String,
    /// What charts' dependencies call it
    #[arg(long)]
    name: Option<String>,
    /// Keep the credentials for this project alone
    #[arg(long, group = "users", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    project: Option<String>,
    /// Share the credentials with every project whose sourceRepos allow the repository
    #[arg(long, group = "users")]
    all_projects: bool,
    /// The user, for HTTPS
    #[arg(long)]
    username: Option<String>,
    /// The password or access token; other users of this machine can see it, so prefer
    /// --password-stdin
    #[arg(long, group = "credential")]
    password: Option<String>,
    /// Read the password or access token from standard input
    #[arg(long, group = "credential")]
    password_stdin: bool,
    /// A token to send as `Authorization: Bearer`
    #[arg(long, group = "credential", value_name = "TOKEN")]
    bearer_token: Option<String>,
    /// A private key with no passphrase, for SSH
    #[arg(long, group = "credential", value_name = "FILE")]
    ssh_private_key_path: Option<PathBuf>,
    /// Accept any certificate or host key from the repository
    #[arg(long)]
    insecure_skip_server_verification: bool,
    /// Replace the registration if there is one
    #[arg(long)]
    upsert: bool,
}

impl Command {
    /// Runs the command.
    pub async fn run(self, connection: &Connection) -> Result<Outcome> {
        let client = self.route.connect(connection).await?;
        match self.action {
            Action::Add(add) => add.run(&client).await?,
            Action::List(output) => {
                list(&client.list(&Path::new(&["repositories"])).await?, output)?
            }
        }
        Ok(Outcome::Success)
    }
}

/// A credential as an editor or a shell may have saved it.
fn credential(name: &str, bytes: &[u8]) -> Result<String> {
    let text = yaml::decode(name, bytes)?.trim().replace("\r\n", "\n");
    ensure!(!text.is_empty(), "{name} is empty");
    Ok(text)
}

fn private_key(path: &PathBuf) -> Result<String> {
    let name = path.display().to_string();
    let bytes = fs::read(path).with_context(|| format!("cannot read {name}"))?;
    let key = credential(&name, &bytes)?;
    ensure!(
        key.contains("PRIVATE KEY-----"),
        "{name} holds no private key; name the file that has no .pub at its end"
    );
    Ok(key)
}

impl Add {
    async fn run(self, client: &Client) -> Result<()> {
        let mut password = self.password.unwrap_or_default();
        if self.password_stdin {
            let mut bytes = Vec::new();
            io::stdin().read_to_end(&mut bytes)?;
            password = credential("standard input", &bytes)?;
        }
        let ssh_private_key = match &self.ssh_private_key_path {
            Some(path) => private_key(path)?,
            None => String::new(),
        };
        let registration = Registration {
            repo: self.url,
            r#type: self.kind,
            name: self.name.unwrap_or_default(),
            project: self.project.unwrap_or_default(),
            all_projects: self.all_projects,
            username: self.username.unwrap_or_default(),
            password,
            bearer_token: self.bearer_token.unwrap_or_default(),
            ssh_private_key,
            insecure: self.insecure_skip_server_verification,
        };
        let path = Path::new(&["repositories"]).with("upsert", self.upsert);
        let added: Repository = client
            .send(Method::POST, &path, Some(json!(registration)))
            .await?;
        show::line(format_args!("Repository '{}' added", added.repo))?;
        Ok(())
    }
}

fn list(repositories: &[Repository], output: Output) -> io::Result<()> {
    if let Some(format) = output.format {
        return format.print(&repositories);
    }
    let mut table = Table::new(["TYPE", "NAME", "REPO", "INSECURE", "AUTH", "PROJECT"]);
    for repository in repositories {
        let project = if repository.project.is_empty() {
            "(all)"
        } else {
            &repository.project
        };
        table.row([
            &repository.r#type,
            &repository.name,
            &repository.repo,
            &repository.insecure.to_string(),
            &repository.auth,
            project,
        ]);
    }
    cli::print(table)
}

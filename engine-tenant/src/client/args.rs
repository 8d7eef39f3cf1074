//! The arguments that several `app` commands share.

use anyhow::{Result, ensure};
use tandem_manifest::ObjectId;
use tenant_model::application::{Application, operation::Selection};

use super::transport::{Client, Path};

/// One Application.
#[derive(clap::Args)]
pub struct Name {
    /// NAME, or NAMESPACE/NAME for one outside the engine's namespace
    #[arg(value_name = "APP")]
    pub app: String,
}

impl Name {
    /// Its path in the API.
    pub fn path(&self) -> Path {
        path(&self.app)
    }
}

fn path(app: &str) -> Path {
    let (namespace, name) = app.split_once('/').unwrap_or(("", app));
    Path::new(&["applications", name]).with("appNamespace", namespace)
}

/// Several Applications.
#[derive(clap::Args)]
pub struct Names {
    /// NAME, or NAMESPACE/NAME for one outside the engine's namespace
    #[arg(
        value_name = "APP",
        required_unless_present = "selector",
        conflicts_with = "selector"
    )]
    apps: Vec<String>,
    /// Select the applications with these labels, such as env=prod
    #[arg(long, short = 'l', value_parser = clap::builder::NonEmptyStringValueParser::new())]
    selector: Option<String>,
}

impl Names {
    /// Their paths in the API.
    pub async fn paths(&self, client: &Client) -> Result<Vec<Path>> {
        let Some(selector) = &self.selector else {
            return Ok(self.apps.iter().map(|app| path(app)).collect());
        };
        ensure!(
            selector.contains(char::is_alphanumeric),
            "the selector names no label"
        );
        let apps: Vec<Application> = client
            .list(&Path::new(&["applications"]).with("selector", selector))
            .await?;
        ensure!(!apps.is_empty(), "no application has the labels {selector}");
        Ok(apps
            .iter()
            .map(|app| path(&format!("{}/{}", app.namespace(), app.name())))
            .collect())
    }
}

/// The flags that request a refresh before an Application is read.
#[derive(clap::Args)]
pub struct Refresh {
    /// Check for new commits first
    #[arg(long)]
    refresh: bool,
    /// Also render again, even if nothing has changed
    #[arg(long)]
    hard_refresh: bool,
}

impl Refresh {
    /// Reads an Application.
    pub async fn read(&self, client: &Client, name: &Name) -> Result<Application> {
        let refresh = if self.hard_refresh {
            "hard"
        } else if self.refresh {
            "normal"
        } else {
            ""
        };
        client.get(&name.path().with("refresh", refresh)).await
    }
}

/// Parses the value of `--resource`.
pub fn parse_resource(text: &str) -> Result<Selection, &'static str> {
    let [group, kind, rest] = text.splitn(3, ':').collect::<Vec<_>>()[..] else {
        return Err("expected such as apps:Deployment:web, or :Service:web in the core group");
    };
    let (namespace, name) = rest.split_once('/').unwrap_or(("", rest));
    Ok(ObjectId::new(group, kind, namespace, name).into())
}

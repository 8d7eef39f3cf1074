//! `app promote`, `app abort` and `app retry`, which act on an Argo Rollout.

use anyhow::Result;
use axum::http::Method;
use tandem_manifest::ObjectId;
use tandem_service::cli::Outcome;
use tenant_server::api::actions::RolloutAction;

use super::{args::Name, show, transport::Client};

/// One Rollout of an Application.
#[derive(clap::Args)]
pub struct Rollout {
    #[command(flatten)]
    name: Name,
    /// The Rollout's name, if the application has several
    #[arg(long, value_name = "NAME")]
    rollout: Option<String>,
}

/// `app promote`.
#[derive(clap::Args)]
pub struct Promote {
    #[command(flatten)]
    rollout: Rollout,
    /// Skip all remaining steps, pauses and analyses
    #[arg(long)]
    full: bool,
}

impl Promote {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let action = if self.full {
            RolloutAction::PromoteFull
        } else {
            RolloutAction::Resume
        };
        self.rollout.run(client, action).await
    }
}

impl Rollout {
    /// Runs an action on the Rollout.
    pub async fn run(self, client: &Client, action: RolloutAction) -> Result<Outcome> {
        let path = self
            .name
            .path()
            .join("resource")
            .join("actions")
            .with("group", "argoproj.io")
            .with("kind", "Rollout")
            .with("resourceName", self.rollout.unwrap_or_default());
        let rollout: ObjectId = client
            .send(Method::POST, &path, Some(action.name().into()))
            .await?;
        let result = match action {
            RolloutAction::Resume => "promoted",
            RolloutAction::PromoteFull => "fully promoted",
            RolloutAction::Abort => "aborted",
            RolloutAction::Retry => "retried",
        };
        show::line(format_args!("{rollout} {result}"))?;
        Ok(Outcome::Success)
    }
}

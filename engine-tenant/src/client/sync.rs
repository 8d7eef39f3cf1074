//! `app sync` and `app rollback`.

use anyhow::{Context, Result};
use axum::http::Method;
use serde_json::json;
use tandem_service::cli::{self, Outcome};
use tenant_model::application::{
    Application, credentials,
    operation::{Selection, Strategy, StrategyOptions},
    spec::Retry,
};
use tenant_server::api::operations::{RollbackBody, SyncBody, SyncOptionList};

use super::{
    args::{Name, Names, parse_resource},
    last_diff::LastDiff,
    show::{self, Detail},
    transport::{Client, Path},
    wait::{Goal, WaitFlags},
};

/// The flags that a sync and a rollback share.
#[derive(clap::Args)]
struct OperationFlags {
    /// Delete objects that are no longer declared
    #[arg(long)]
    prune: bool,
    /// Have the cluster check each write, and make none
    #[arg(long)]
    dry_run: bool,
    /// Do not wait for the outcome
    #[arg(long = "async")]
    detach: bool,
    #[command(flatten)]
    wait_flags: WaitFlags,
}

/// `app sync`.
#[derive(clap::Args)]
pub struct SyncArgs {
    #[command(flatten)]
    names: Names,
    #[command(flatten)]
    flags: OperationFlags,
    /// Sync this revision in place of the source's own
    #[arg(long)]
    revision: Option<String>,
    /// Sync only this object, and run no hooks; may be repeated
    #[arg(long, value_name = "GROUP:KIND:[NAMESPACE/]NAME", value_parser = parse_resource)]
    resource: Vec<Selection>,
    /// Whether to run hooks
    #[arg(long, value_enum, default_value = "hook")]
    strategy: StrategyName,
    /// Delete and create again an object that cannot be changed in place
    #[arg(long)]
    force: bool,
    /// Replace whole objects, in place of merging fields
    #[arg(long)]
    replace: bool,
    /// Retry this often after a failure
    #[arg(long, value_name = "N")]
    retry_limit: Option<u32>,
}

/// `app rollback`.
#[derive(clap::Args)]
pub struct RollbackArgs {
    #[command(flatten)]
    name: Name,
    /// The ID in `app history` [default: the last one that succeeded before the latest sync]
    id: Option<u64>,
    #[command(flatten)]
    flags: OperationFlags,
}

/// The values of `--strategy`.
#[derive(Clone, Copy, clap::ValueEnum)]
enum StrategyName {
    Hook,
    Apply,
}

impl OperationFlags {
    /// Waits for the operation that has just been written to `app`, unless `--async` is given.
    async fn wait_for_operation(
        &self,
        client: &Client,
        path: &Path,
        app: &Application,
    ) -> Result<Outcome> {
        if self.detach {
            show::app(app, Detail::StatusOnly, self.wait_flags.output)?;
            return Ok(Outcome::Success);
        }
        self.wait_flags.wait(client, path, &Goal::end_of(app)).await
    }
}

impl SyncArgs {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        for path in self.names.paths(client).await? {
            let app = client.get(&path).await?;
            let mut body = self.body();
            if let Some(diff) = LastDiff::load(&app) {
                diff.bind(client, &path, &mut body).await?;
            }
            let requested = client
                .send(Method::POST, &path.join("sync"), Some(json!(body)))
                .await?;
            let syncs_everything = !self.flags.dry_run && self.resource.is_empty();
            if syncs_everything {
                LastDiff::forget(&app);
            }
            let outcome = self
                .flags
                .wait_for_operation(client, &path, &requested)
                .await?;
            if outcome != Outcome::Success {
                return Ok(outcome);
            }
        }
        Ok(Outcome::Success)
    }

    fn body(&self) -> SyncBody {
        let way = Some(StrategyOptions { force: self.force });
        let strategy = match self.strategy {
            StrategyName::Apply => Some(Strategy {
                apply: way,
                hook: None,
            }),
            StrategyName::Hook if self.force => Some(Strategy {
                apply: None,
                hook: way,
            }),
            StrategyName::Hook => None,
        };
        SyncBody {
            revision: self.revision.clone().unwrap_or_default(),
            prune: self.flags.prune,
            dry_run: self.flags.dry_run,
            resources: Some(self.resource.clone()),
            strategy,
            sync_options: self.replace.then(|| SyncOptionList {
                items: vec!["Replace=true".into()],
            }),
            retry_strategy: self.retry_limit.map(|limit| Retry {
                limit: limit.into(),
                ..Retry::default()
            }),
            ..SyncBody::default()
        }
    }
}

impl RollbackArgs {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let path = self.name.path();
        let id = match self.id {
            Some(id) => id,
            None => default_target(&client.get(&path).await?)?,
        };
        let body = RollbackBody {
            id: id.into(),
            prune: self.flags.prune,
            dry_run: self.flags.dry_run,
            ..RollbackBody::default()
        };
        let requested = client
            .send(Method::POST, &path.join("rollback"), Some(json!(body)))
            .await?;
        if let Some(notice) = credentials::rollback_warning(&requested, id) {
            cli::print_note(notice);
        }
        self.flags
            .wait_for_operation(client, &path, &requested)
            .await
    }
}

/// The ID of the history's entry that a rollback returns to if none is given.
fn default_target(app: &Application) -> Result<u64> {
    let target = app.status().rollback_targets().next();
    Ok(target
        .context("the application has no earlier sync to return to")?
        .id)
}

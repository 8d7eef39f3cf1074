//! `engine-root pause` and `resume`: set and remove the annotation that pauses a RootSync.

use std::time::Duration;

use anyhow::Context;
use tandem_configsync::rootsync::{self, PAUSED_UNTIL};
use tandem_service::{
    cli::{Connection, Outcome, print_line},
    time::period,
};

use super::selection::Selection;

#[derive(clap::Args)]
pub struct Pause {
    /// How long, such as 30m; the pause then ends by itself
    #[arg(long = "for", value_name = "DURATION", value_parser = period)]
    length: Duration,
    #[command(flatten)]
    selection: Selection,
}

impl Pause {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let until = rootsync::now()
            .checked_add(self.length)
            .context("the pause is too long")?
            .to_string();
        let selected = self.selection.find(connection).await?;
        for sync in selected.syncs() {
            selected
                .annotate_as_caller(&sync, PAUSED_UNTIL, Some(&until))
                .await?;
            print_line(format!("{}: paused until {until}", sync.name()))?;
        }
        Ok(Outcome::Success)
    }
}

#[derive(clap::Args)]
pub struct Resume {
    #[command(flatten)]
    selection: Selection,
}

impl Resume {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let selected = self.selection.find(connection).await?;
        for sync in selected.syncs() {
            selected
                .annotate_as_caller(&sync, PAUSED_UNTIL, None)
                .await?;
            let result = if sync.settings.requests.is_paused() {
                "resumed"
            } else {
                "was not paused"
            };
            print_line(format!("{}: {result}", sync.name()))?;
        }
        Ok(Outcome::Success)
    }
}

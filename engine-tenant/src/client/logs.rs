//! `app logs`.

use std::io;

use anyhow::{Context, Result, bail};
use axum::http::Method;
use futures::TryStreamExt;
use tandem_manifest::printable;
use tandem_service::cli::{self, Outcome};
use tenant_server::api::{filter::ObjectFilter, logs::LogOptions};

use super::{
    args::Name,
    responses::LogEntry,
    show,
    transport::{Client, Path},
};

/// `app logs`.
#[derive(clap::Args)]
pub struct Logs {
    #[command(flatten)]
    app: Name,
    /// Only the Pods of objects in this API group
    #[arg(long, default_value = "", hide_default_value = true)]
    group: String,
    /// Only the Pods of objects of this kind
    #[arg(long, default_value = "", hide_default_value = true)]
    kind: String,
    /// Only the Pods of objects with this name
    #[arg(long, default_value = "", hide_default_value = true)]
    name: String,
    /// This container [default: each Pod's default one]
    #[arg(long, short, default_value = "", hide_default_value = true)]
    container: String,
    /// Only lines that contain this text
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    filter: String,
    /// Only the last N lines of each Pod
    #[arg(long, value_name = "N")]
    tail: Option<u64>,
    /// Only the lines of the last N seconds
    #[arg(long, value_name = "N")]
    since_seconds: Option<u64>,
    /// Keep printing new lines
    #[arg(long, short)]
    follow: bool,
    /// The lines of the container's previous run
    #[arg(long, short)]
    previous: bool,
    /// Start each line with its Pod's name
    #[arg(long)]
    prefix: bool,
}

impl Logs {
    /// Runs the command.
    pub async fn run(self, client: &Client) -> Result<Outcome> {
        let mut chunks = client.open(Method::GET, &self.path(), None).await?;
        let mut pending = Vec::new();
        while let Some(chunk) = chunks.try_next().await? {
            pending.extend(chunk);
            let Some(last_newline) = pending.iter().rposition(|byte| *byte == b'\n') else {
                continue;
            };
            let lines: Vec<u8> = pending.drain(..=last_newline).collect();
            for entry in serde_json::Deserializer::from_slice(&lines).into_iter() {
                let entry: LogEntry = entry.context("the response is not from the engine")?;
                if entry.result.last {
                    return Ok(Outcome::Success);
                }
                self.print(&entry)?;
            }
        }
        bail!("the stream has ended early; the token may have expired, or the engine restarted")
    }

    fn path(&self) -> Path {
        let owner = ObjectFilter {
            group: self.group.clone(),
            kind: self.kind.clone(),
            resource_name: self.name.clone(),
            ..ObjectFilter::default()
        };
        let options = LogOptions {
            container: self.container.clone(),
            filter: self.filter.clone(),
            follow: self.follow,
            previous: self.previous,
            tail_lines: self.tail.unwrap_or(0),
            since_seconds: self.since_seconds.unwrap_or(0),
            ..LogOptions::default()
        };
        self.app
            .path()
            .join("logs")
            .with_all(&owner)
            .with_all(&options)
    }

    /// Tabs stay, as stack traces need them. Any other character that could control the terminal is
    /// escaped.
    fn print(&self, entry: &LogEntry) -> io::Result<()> {
        if let Some(error) = &entry.error {
            show::note(format_args!("warning: {}", error.message));
            return Ok(());
        }
        let parts: Vec<_> = entry.result.content.split('\t').map(printable).collect();
        let content = parts.join("\t");
        if self.prefix {
            let pod = printable(&entry.result.pod_name);
            cli::print_line(format_args!("[{pod}] {content}"))
        } else {
            cli::print_line(content)
        }
    }
}

//! `engine-root history`: prints both engines' audit records.

use anyhow::Context;
use k8s_openapi::jiff::Timestamp;
use tandem_audit::{Action, Record};
use tandem_configsync::rootsync;
use tandem_service::{
    cli::{Connection, Outcome, Output, Table, print, print_note},
    time::duration,
};
use tandem_sync::Cluster;

#[derive(clap::Args)]
pub struct History {
    #[command(flatten)]
    filter: Filter,
    /// Only this engine's records [default: both]
    #[arg(long, value_name = "ENGINE")]
    engine: Option<Engine>,
    /// Only the newest so many
    #[arg(long, value_name = "COUNT")]
    limit: Option<usize>,
    /// The root engine's namespace
    #[arg(long, short, value_name = "NAME", default_value = rootsync::NAMESPACE)]
    namespace: String,
    /// The tenant engine's namespace
    #[arg(long, value_name = "NAME", default_value = "argocd")]
    tenant_namespace: String,
    #[command(flatten)]
    output: Output,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Engine {
    Root,
    Tenant,
}

#[derive(clap::Args)]
struct Filter {
    /// Only the records of the RootSync, Application or other resource of this name
    #[arg(long, value_name = "[NAMESPACE/]NAME")]
    name: Option<String>,
    /// Only those of this kind of resource, such as Application
    #[arg(long, value_name = "KIND")]
    kind: Option<String>,
    /// Only those of this AppProject and its Applications
    #[arg(long, value_name = "NAME")]
    project: Option<String>,
    /// Only these actions
    #[arg(
        long,
        value_name = "ACTIONS",
        value_delimiter = ',',
        ignore_case = true
    )]
    action: Vec<Action>,
    /// Only those that name this actor, verified or not
    #[arg(long, value_name = "NAME")]
    actor: Option<String>,
    /// Only those since a time such as 2026-03-02T09:00:00Z, or of the last 30m or 24h
    #[arg(long, value_name = "TIME", value_parser = since)]
    since: Option<Timestamp>,
}

fn since(text: &str) -> Result<Timestamp, String> {
    let ago = duration(text).ok();
    let time = ago.and_then(|ago| Timestamp::now().checked_sub(ago).ok());
    time.or_else(|| text.parse().ok()).ok_or_else(|| {
        "expected a time such as 2026-03-02T09:00:00Z, or a duration such as 24h".into()
    })
}

impl Filter {
    fn matches(&self, record: &Record) -> bool {
        let resource = &record.resource;
        let is =
            |wanted: &Option<String>, value: &str| wanted.as_ref().is_none_or(|it| it == value);
        let full_name = format!("{}/{}", resource.namespace, resource.name);
        let kind = self.kind.as_ref();
        (is(&self.name, &resource.name) || is(&self.name, &full_name))
            && kind.is_none_or(|kind| kind.eq_ignore_ascii_case(&resource.kind))
            && is(&self.project, &resource.project)
            && is(&self.actor, &record.actor.name)
            && (self.action.is_empty() || self.action.contains(&record.action))
            && self.since.is_none_or(|since| record.time >= since)
    }
}

impl History {
    pub async fn run(self, connection: &Connection) -> anyhow::Result<Outcome> {
        let cluster = Cluster::new(connection.config().await?)?;
        let mut records = Vec::new();
        let mut is_incomplete = false;
        for (engine, name, namespace) in [
            (Engine::Root, "engine-root", &self.namespace),
            (Engine::Tenant, "engine-tenant", &self.tenant_namespace),
        ] {
            if self.engine.is_some_and(|wanted| wanted != engine) {
                continue;
            }
            let is_wanted = |record: &Record| self.filter.matches(record);
            let listing = tandem_audit::list(&cluster, namespace, name, is_wanted)
                .await
                .with_context(|| {
                    format!("cannot read the history of {name} (--engine chooses one engine)")
                })?;
            records.extend(listing.records);
            is_incomplete |= !listing.unreadable.is_empty();
            listing.unreadable.into_iter().for_each(print_note);
        }
        records.sort_by_key(|record| record.time);
        records.drain(
            ..records
                .len()
                .saturating_sub(self.limit.unwrap_or(usize::MAX)),
        );
        match self.output.format {
            Some(format) => format.print(&records)?,
            None if records.is_empty() => print_note("There are no such records."),
            None => print(table(&records))?,
        }
        Ok(Outcome::findings_if(is_incomplete))
    }
}

fn table(records: &[Record]) -> Table {
    let mut table = Table::new(["TIME", "RESOURCE", "ACTION", "ACTOR", "MESSAGE"]);
    for record in records {
        let resource = &record.resource;
        table.row([
            format!("{:.0}", record.time),
            format!("{} {}/{}", resource.kind, resource.namespace, resource.name),
            record.action.to_string(),
            record.actor.to_string(),
            record.details.message.clone(),
        ]);
    }
    table
}

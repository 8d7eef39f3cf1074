//! The `run` command: wires the watches, the HTTP routes and the controllers together.

use std::time::Duration;

use tandem_audit::Recorder;
use tandem_configsync::controller::{RepoSyncController, Services};
use tandem_service::{
    cli::{Connection, Outcome},
    election,
    events::Events,
    run::{self, Service},
    time::period,
};
use tandem_source::git::{self, Mirrors};
use tandem_sync::{Cluster, InventoryIndex};
use tenant_controller::{
    application, applicationset, context::Context, integrations::Integrations, metrics::Metrics,
    project, retained,
};
use tenant_server::{
    api::{self, Api, Dependencies},
    auth::token_audit,
    console, redaction, webhook,
};
use tenant_state::{
    clusters::Clusters,
    retained::Retained,
    store::{self, Store},
};

const ENGINE: &str = "engine-tenant";

#[derive(clap::Args)]
pub struct Args {
    /// The engine's own namespace, which holds its projects, credentials and inventories
    #[arg(long, short = 'n', default_value = "argocd", value_parser = namespace)]
    namespace: String,
    /// How often to look for new commits
    #[arg(long, value_name = "DURATION", default_value = "3m", value_parser = period)]
    poll: Duration,
    /// How long a sync waits for any one thing before it fails
    #[arg(long, value_name = "DURATION", default_value = "15m", value_parser = period)]
    wait_timeout: Duration,
    /// More namespaces to watch for Applications, besides those that projects spell out
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = namespace)]
    application_namespaces: Vec<String>,
    /// Share the Applications with the other replicas that have this flag, rather than stand by
    #[arg(long)]
    share: bool,
    #[command(flatten)]
    sets: applicationset::Args,
    #[command(flatten)]
    service: run::Args,
}

fn namespace(text: &str) -> anyhow::Result<String> {
    anyhow::ensure!(
        store::is_literal(text),
        "expected a namespace's name, with no wildcard"
    );
    Ok(text.into())
}

/// Runs until a signal arrives.
pub async fn run(connection: &Connection, args: Args) -> anyhow::Result<Outcome> {
    let Args {
        namespace,
        poll,
        wait_timeout,
        application_namespaces,
        share,
        sets,
        service,
    } = args;
    let mut service = Service::start(ENGINE, &service)?;
    let hub = Cluster::new(connection.config().await?)?;
    let store = Store::start(&hub, &namespace, &application_namespaces);
    let events = Events::new(hub.client(), ENGINE);
    events.register(service.registry());
    let audit = Recorder::start(&hub, &namespace, ENGINE, None, events.clone());
    audit.register(service.registry());
    let mirrors = Mirrors::new(git::Settings::new(service.cache_dir().join("git")));
    service.serve(webhook::routes(&hub, &namespace, &store, &mirrors));
    let context = Context {
        namespace: namespace.clone(),
        clusters: Clusters::start(&hub, &namespace),
        integrations: Integrations::start(&hub, &namespace, &store, mirrors.clone(), &mut service),
        metrics: Metrics::register(service.registry()),
        inventories: InventoryIndex::start(&hub, &namespace),
        retained: Retained::start(&hub, &namespace),
        hub: hub.clone(),
        store,
        audit,
        events,
        poll,
        wait_timeout,
    };
    let api = Api::start(Dependencies {
        hub: &hub,
        namespace: &namespace,
        store: &context.store,
        clusters: &context.clusters,
        reader: &context.integrations.reader,
        checks: &context.integrations.checks,
        events: &context.events,
        audit: &context.audit,
    });
    service.serve(redaction::layer(
        api::routes::authenticated(&api).merge(console::routes(&api)),
        &hub,
        &namespace,
    ));
    let leading = context.fenced(&service.leading());
    let holding_shard = context.fenced(&service.holding_shard());
    let repo_syncs = RepoSyncController::new(
        leading.hub.clone(),
        &namespace,
        service.cache_dir().into(),
        Services {
            mirrors,
            renderer: context.integrations.renderer.clone(),
            inventories: context.inventories.clone(),
            events: context.events.clone(),
            audit: context.audit.clone(),
        },
    );
    repo_syncs.register(service.registry());
    let all_applications = || async {
        election::wait_for_shard_leases_released(hub.client(), &namespace, ENGINE).await;
        application::run(leading.clone(), None).await
    };
    let lead = || async {
        tokio::select! {
            never = all_applications(), if !share => match never {},
            never = applicationset::run(leading.clone(), sets) => match never {},
            never = repo_syncs.clone().run() => match never {},
            never = project::run(&leading) => match never {},
            never = retained::delete_stale_inventories(&leading) => match never {},
            never = retained::drop_outdated_records(&leading) => match never {},
            never = token_audit::run(&leading.hub, &namespace, &context.audit) => match never {},
            never = context.audit.deliver() => match never {},
            () = context.integrations.notifications.run() => anyhow::Ok(()),
        }
    };
    let assigned_applications = |lease| application::run(holding_shard.clone(), Some(lease));
    service
        .lead_and_share(
            hub.client(),
            &namespace,
            lead,
            share.then_some(assigned_applications),
        )
        .await?;
    context.audit.flush().await;
    Ok(Outcome::Success)
}

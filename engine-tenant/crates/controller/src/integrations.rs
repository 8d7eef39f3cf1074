//! The sources, health checks and notifications that the controllers use, each with its settings.

use tandem_service::{notify::Notifier, run::Service};
use tandem_source::{
    git::Mirrors,
    render::{self, Renderer},
};
use tandem_sync::Cluster;
use tenant_model::configuration::CONFIG_MAP;
use tenant_state::{
    health::Checks,
    source::{Repositories, SourceReader},
    store::Store,
    watched_config,
    watched_config::WatchedConfig,
};

use crate::notify::Notifications;

/// One for each process. Clones share everything.
#[derive(Clone)]
pub struct Integrations {
    /// Fetches and renders sources.
    pub reader: SourceReader,
    /// The reader's renderer, whose limits hold for the whole process.
    pub renderer: Renderer,
    /// Assesses objects' health.
    pub checks: WatchedConfig<Checks>,
    /// Notifies subscribers of events.
    pub notifications: Notifications,
    repositories: WatchedConfig<Repositories>,
}

/// Which settings have changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChangedSetting {
    /// Credentials, trusted servers or signing keys: sources must be resolved again.
    Repositories,
    /// Lua checks: health must be assessed again.
    Checks,
    /// Notification services: [`Notifications::problems`] may differ.
    Notifications,
}

impl Integrations {
    /// Follows the settings in the engine's `namespace`, and adds the metrics to `service`.
    pub fn start(
        hub: &Cluster,
        namespace: &str,
        store: &Store,
        mirrors: Mirrors,
        service: &mut Service,
    ) -> Self {
        let renderer = Renderer::new(render::Settings {
            scratch: service.cache_dir().join("render"),
            ..Default::default()
        });
        let repositories =
            WatchedConfig::watch(hub, Repositories::queries(namespace), Repositories::parse);
        let checks = WatchedConfig::watch(
            hub,
            [watched_config::config_map(namespace, CONFIG_MAP)],
            |objects| {
                objects
                    .first()
                    .map(|config| Checks::parse(config))
                    .unwrap_or_default()
            },
        );
        let notifier = Notifier::default();
        notifier.register(service.registry());
        Self {
            reader: SourceReader::new(mirrors, renderer.clone(), repositories.clone()),
            renderer,
            checks,
            notifications: Notifications::start(
                &hub.fenced(service.leading().check()),
                namespace,
                store,
                notifier,
            ),
            repositories,
        }
    }

    /// Waits until the settings have been read. Before that, a private repository would look like
    /// one that refuses us.
    pub async fn ready(&mut self) {
        tokio::join!(
            self.repositories.ready(),
            self.checks.ready(),
            self.notifications.config.ready()
        );
    }

    /// Waits for a change that this handle has not yet waited for.
    pub async fn changed(&mut self) -> ChangedSetting {
        tokio::select! {
            () = self.repositories.changed() => ChangedSetting::Repositories,
            () = self.checks.changed() => ChangedSetting::Checks,
            () = self.notifications.config.changed() => ChangedSetting::Notifications,
        }
    }
}

//! The sink: a webhook that gets every record at least once. A Secret names it.

use base64::{Engine as _, prelude::BASE64_STANDARD};
use tandem_manifest::Object;
use tandem_service::notify::{self, Webhook};
use tandem_sync::{
    Cluster,
    watch::{Reflector, WatchQuery},
};

/// In the engine's namespace, with the keys `url` and, optionally, `authorization`.
pub const SECRET: &str = "tandem-audit-sink";

/// Follows the Secret. Clones share the watch.
#[derive(Clone)]
pub struct Sink {
    secrets: Reflector,
}

impl Sink {
    pub fn watch(cluster: &Cluster, namespace: &str) -> Self {
        let query = WatchQuery::new("v1", "Secret", namespace).named(SECRET);
        Self {
            secrets: Reflector::start(cluster, query, |_, _| {}),
        }
    }

    /// False only if the Secret is known not to exist.
    pub async fn may_be_configured(&self) -> bool {
        self.secrets.ready().await.is_err() || self.webhook().is_some()
    }

    /// `None` if there is no Secret.
    pub fn webhook(&self) -> Option<Result<Webhook, notify::Error>> {
        self.secrets.all().first().map(|secret| webhook(secret))
    }

    /// Waits for a change that this handle has not yet waited for.
    pub async fn changed(&mut self) {
        self.secrets.changed().await;
    }
}

fn webhook(secret: &Object) -> Result<Webhook, notify::Error> {
    let value = |key: &str| {
        let bytes = BASE64_STANDARD.decode(secret.0["data"][key].as_str()?);
        String::from_utf8(bytes.ok()?).ok()
    };
    let webhook = Webhook::new(SECRET, value("url").unwrap_or_default().trim())?;
    match value("authorization") {
        Some(authorization) => webhook.header("Authorization", &authorization),
        None => Ok(webhook),
    }
}

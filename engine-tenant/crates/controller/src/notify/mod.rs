//! Notifies subscribers of an Application's events, once each.
//!
//! An event is recorded on the Application before its message is sent. A crash between the two
//! loses that message. If the record cannot be written the message is sent all the same, and the
//! next leader may repeat it.

mod config;
mod message;
mod record;
mod subscription;
mod trigger;

use std::{
    collections::{BTreeSet, HashMap},
    time::Duration,
};

use serde_json::{Value, json};
use tandem_manifest::{Object, Problem};
use tandem_service::notify::{Notifier, Webhook};
use tandem_sync::{Cluster, Error, Patch, Write, backoff};
use tenant_model::{
    application::{AppKey, Application},
    appproject::AppProject,
    project::Project,
    schema::application_kind,
};
use tenant_state::{
    store::{Change, Store},
    watched_config::{self, WatchedConfig},
};
use tokio::sync::mpsc;
use tracing::warn;

use self::{config::Config, record::Record, subscription::Subscription};

const MANAGER: &str = "tandem-notifications";
const WRITE_ATTEMPTS: u32 = 5;
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// Sends notifications. Clones share the settings.
#[derive(Clone)]
pub struct Notifications {
    /// The services and global subscriptions.
    pub config: WatchedConfig<Config>,
    hub: Cluster,
    store: Store,
    notifier: Notifier,
}

/// Each Application's UID and record. These are ahead of the annotations, whose writes take a while
/// to be seen.
type Records = HashMap<AppKey, (String, Record)>;

/// A changed record, and what to send once it is stored.
struct Update {
    app: AppKey,
    /// Whose queue the messages take.
    sender: String,
    uid: String,
    record: Record,
    messages: Vec<(Webhook, Value)>,
}

impl Notifications {
    /// Follows the settings in the engine's `namespace`. Nothing is sent before
    /// [`Notifications::run`].
    pub fn start(hub: &Cluster, namespace: &str, store: &Store, notifier: Notifier) -> Self {
        let queries = [
            watched_config::config_map(namespace, config::CONFIG_MAP),
            watched_config::secret(namespace, config::SECRET),
        ];
        let config = WatchedConfig::watch(hub, queries, Config::parse);
        Self {
            config,
            hub: hub.clone(),
            store: store.clone(),
            notifier,
        }
    }

    /// Why some of an Application's subscriptions are not served.
    pub fn problems(&self, app: &Application) -> Vec<Problem> {
        let (_, problems) = self.subscriptions(&self.config.get(), app);
        problems
    }

    fn subscriptions(
        &self,
        config: &Config,
        app: &Application,
    ) -> (BTreeSet<Subscription>, Vec<Problem>) {
        let project = self.store.app_project(app.project());
        subscription::of(config, app, project.as_deref().map(AppProject::object))
    }

    /// Sends until it is dropped. Only the leader runs it.
    pub async fn run(&self) {
        let (updates, queue) = mpsc::unbounded_channel();
        tokio::join!(self.observe(updates), self.publish(queue));
    }

    /// Never waits for a write, so that it misses no state that passes quickly.
    async fn observe(&self, updates: mpsc::UnboundedSender<Update>) {
        let mut config = self.config.clone();
        let mut changes = self.store.subscribe();
        let mut records = Records::new();
        config.ready().await;
        self.store.ready().await.ok();
        let everything = || {
            self.store
                .applications()
                .iter()
                .map(|app| AppKey::of(app))
                .collect()
        };
        let mut keys: Vec<AppKey> = everything();
        loop {
            for key in keys {
                if let Some(update) = self.advance_record(key, &mut records) {
                    updates.send(update).ok();
                }
            }
            keys = tokio::select! {
                () = config.changed() => everything(),
                Some(change) = changes.recv() => match change {
                    Change::Application(key) => vec![key],
                    Change::Project(_) => everything(),
                },
            };
        }
    }

    /// Returns what to store and send, if an Application's record has changed.
    fn advance_record(&self, key: AppKey, records: &mut Records) -> Option<Update> {
        let known = records.remove(&key);
        let app = self.store.application(&key)?;
        let config = self.config.get();
        let (subscriptions, _) = self.subscriptions(&config, &app);
        if subscriptions.is_empty() {
            return None;
        }
        let uid = app.uid().to_owned();
        let status = app.to_status();
        let before = match known {
            Some((known_uid, record)) if known_uid == uid => record,
            _ => Record::stored(&app, &subscriptions, &status),
        };
        let mut record = before.clone();
        let mut messages = Vec::new();
        for subscription in record.advance(&subscriptions, &status) {
            if let Some(Ok(service)) = config.services.get(&subscription.service) {
                messages.push(message::compose(service, subscription, &app, &status));
            }
        }
        records.insert(key.clone(), (uid.clone(), record.clone()));
        if record == before {
            return None;
        }
        Some(Update {
            app: key,
            sender: sender(&app, self.store.project(app.project()).ok().as_deref()),
            uid,
            record,
            messages,
        })
    }

    async fn publish(&self, mut queue: mpsc::UnboundedReceiver<Update>) {
        while let Some(update) = queue.recv().await {
            // Silence about a failed sync would be worse than a repeat after a restart.
            if let Err(error) = self.store_record(&update).await {
                warn!(
                    app = %update.app,
                    %error,
                    "cannot record a notification; a restart may repeat it"
                );
            }
            for (webhook, body) in update.messages {
                self.notifier.send(&update.sender, &webhook, body);
            }
        }
    }

    async fn store_record(&self, update: &Update) -> Result<(), Error> {
        let annotations = json!({record::ANNOTATION: json!(update.record).to_string()});
        let patch = json!({"metadata": {"uid": update.uid, "annotations": annotations}});
        let kind = application_kind();
        let AppKey { namespace, name } = &update.app;
        let mut attempts = 0;
        loop {
            attempts += 1;
            let write = Write::by(MANAGER);
            let result = self
                .hub
                .patch(&kind, namespace, name, Patch::Merge(&patch), write)
                .await;
            let is_transient = |error: &Error| error.status().is_none_or(|status| status >= 500);
            match result {
                Err(error) if is_transient(&error) && attempts < WRITE_ATTEMPTS => {
                    tokio::time::sleep(backoff(attempts, FIRST_RETRY, LONGEST_RETRY)).await;
                }
                Err(error) if !error.is_not_found() => return Err(error),
                _ => return Ok(()),
            }
        }
    }
}

/// A tenant may write any project's name, so that counts only if the project admits the
/// Application.
fn sender(app: &Object, project: Option<&Project>) -> String {
    match project.filter(|project| project.permits_app_namespace(app.namespace()).is_ok()) {
        Some(project) => project.name().into(),
        None => format!("{}/", app.namespace()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_takes_its_projects_queue_only_if_the_project_admits_it() {
        let project =
            json!({"metadata": {"name": "bank"}, "spec": {"sourceNamespaces": ["vault"]}});
        let project = Project::parse(&AppProject::new(Object(project)), "argocd").unwrap();
        for (namespace, project, expected) in [
            ("argocd", Some(&project), "bank"),
            ("vault", Some(&project), "bank"),
            ("shop", Some(&project), "shop/"),
            ("bank", None, "bank/"),
        ] {
            assert_eq!(
                sender(
                    &Object(json!({"metadata": {"namespace": namespace}})),
                    project
                ),
                expected
            );
        }
    }
}

//! Tells subscribers of an Application's events, once each.
//!
//! An event is recorded on the Application before its message is sent. A crash between the two
//! loses that message. If the record cannot be written the message is sent all the same, and the
//! next leader may repeat it.

mod config;
mod message;
mod record;
mod subscription;
mod trigger;

use std::{collections::HashMap, time::Duration};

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
    setting,
    setting::Setting,
    store::{Change, Store},
};
use tokio::sync::mpsc;
use tracing::warn;

use self::{config::Config, record::Record, subscription::Subscription};

const MANAGER: &str = "tandem-notifications";
const WRITE_TRIES: u32 = 5;

/// Sends notifications. Clones share the settings.
#[derive(Clone)]
pub struct Notifications {
    /// The services and standing subscriptions.
    pub config: Setting<Config>,
    hub: Cluster,
    store: Store,
    notifier: Notifier,
}

/// Each Application's UID and record. These are ahead of the annotations, whose writes take a while
/// to be seen.
type Records = HashMap<AppKey, (String, Record)>;

/// A changed record, and what to send once it is stored.
struct News {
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
            setting::config_map(namespace, config::CONFIG_MAP),
            setting::secret(namespace, config::SECRET),
        ];
        let config = Setting::follow(hub, queries, Config::parse);
        Self {
            config,
            hub: hub.clone(),
            store: store.clone(),
            notifier,
        }
    }

    /// Why some of an Application's subscriptions are not served.
    pub fn faults(&self, app: &Application) -> Vec<Problem> {
        let project = self.store.app_project(app.project());
        subscription::of(
            &self.config.get(),
            app,
            project.as_deref().map(AppProject::object),
        )
        .1
    }

    /// Sends until it is dropped. Only the leader runs it.
    pub async fn run(&self) {
        let (news, queue) = mpsc::unbounded_channel();
        tokio::join!(self.observe(news), self.publish(queue));
    }

    /// Never waits for a write, so that it misses no state that passes quickly.
    async fn observe(&self, news: mpsc::UnboundedSender<News>) {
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
            for found in keys
                .into_iter()
                .filter_map(|key| self.look(key, &mut records))
            {
                news.send(found).ok();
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

    fn look(&self, key: AppKey, records: &mut Records) -> Option<News> {
        let known = records.remove(&key);
        let app = self.store.application(&key)?;
        let config = self.config.get();
        let project = self.store.app_project(app.project());
        let (subscriptions, _) =
            subscription::of(&config, &app, project.as_deref().map(AppProject::object));
        if subscriptions.is_empty() {
            return None;
        }
        let uid = app.uid().to_owned();
        let status = app.to_status();
        let known = known
            .filter(|(owner, _)| *owner == uid)
            .map(|(_, record)| record);
        let before = known.unwrap_or_else(|| Record::stored(&app, &subscriptions, &status));
        let mut record = before.clone();
        let compose = |to: &Subscription| {
            Some(message::compose(
                config.services.get(&to.service)?.as_ref().ok()?,
                to,
                &app,
                &status,
            ))
        };
        let messages = record
            .advance(&subscriptions, &status)
            .into_iter()
            .filter_map(compose)
            .collect();
        records.insert(key.clone(), (uid.clone(), record.clone()));
        (record != before).then_some(News {
            app: key,
            sender: sender(&app, self.store.project(app.project()).ok().as_deref()),
            uid,
            record,
            messages,
        })
    }

    async fn publish(&self, mut queue: mpsc::UnboundedReceiver<News>) {
        while let Some(news) = queue.recv().await {
            // Silence about a failed sync would be worse than a repeat after a restart.
            if let Err(error) = self.store(&news).await {
                warn!(app = %news.app, %error, "cannot record a notification; a restart may repeat it");
            }
            news.messages
                .into_iter()
                .for_each(|(webhook, body)| self.notifier.send(&news.sender, &webhook, body));
        }
    }

    async fn store(
        &self,
        News {
            app, uid, record, ..
        }: &News,
    ) -> Result<(), Error> {
        let patch = json!({"metadata": {"uid": uid, "annotations": {record::ANNOTATION: json!(record).to_string()}}});
        let kind = application_kind();
        let mut tries = 0;
        loop {
            tries += 1;
            match self
                .hub
                .patch(
                    &kind,
                    &app.namespace,
                    &app.name,
                    Patch::Merge(&patch),
                    Write::by(MANAGER),
                )
                .await
            {
                Err(error)
                    if error.status().is_none_or(|status| status >= 500) && tries < WRITE_TRIES =>
                {
                    tokio::time::sleep(backoff(
                        tries,
                        Duration::from_millis(250),
                        Duration::from_secs(5),
                    ))
                    .await;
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

//! Notifications: JSON posted to a webhook in the background.
//!
//! Each sender has a queue for each webhook, so its messages keep their order, and neither a dead
//! webhook nor a sender's burst delays another. A webhook's URL is often its password, so no log or
//! error shows it, and redirects are not followed.

use std::{
    collections::{HashMap, VecDeque, hash_map::Entry},
    fmt,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use prometheus_client::registry::Registry;
use reqwest::{
    Client, StatusCode, Url,
    header::{HeaderMap, HeaderName, HeaderValue, RETRY_AFTER},
    redirect::Policy,
};
use serde_json::Value;
use tandem_manifest::redact::{Values, known};
use tracing::warn;

use crate::{
    describe,
    tally::{Fate, Tally},
};

const TIMEOUT: Duration = Duration::from_secs(10);
/// The pauses between tries.
const PAUSES: [Duration; 3] = [
    Duration::from_secs(1),
    Duration::from_secs(4),
    Duration::from_secs(15),
];
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// How many messages may wait in one queue.
const QUEUE: usize = 256;
/// How many queues may have messages waiting.
const QUEUES: usize = 256;

/// A sender and a webhook's URL.
type Route = (String, Url);

/// Why a webhook's settings are unusable.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The URL is malformed.
    #[error("the webhook's URL must be a whole http:// or https:// address")]
    Url,
    /// A header is malformed.
    #[error(
        "the webhook's header {0:?} has a character that HTTP does not allow in its name or value"
    )]
    Header(String),
}

/// A place to post to.
#[derive(Clone, PartialEq, Eq)]
pub struct Webhook {
    name: String,
    url: Url,
    headers: HeaderMap,
    is_slack: bool,
}

impl Webhook {
    /// `name` stands for the webhook in logs.
    pub fn new(name: impl Into<String>, url: &str) -> Result<Self, Error> {
        let url = Url::parse(url)
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or(Error::Url)?;
        Ok(Self {
            name: name.into(),
            url,
            headers: HeaderMap::new(),
            is_slack: false,
        })
    }

    /// Reads each answer as one of Slack's, which reports a refusal with status 200 and
    /// `"ok": false`.
    #[must_use]
    pub fn answers_as_slack(self) -> Self {
        Self {
            is_slack: true,
            ..self
        }
    }

    /// Sends a header, such as `Authorization`, with each message. A line end after the value, as
    /// files have, is dropped.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, Error> {
        let (Ok(key), Ok(mut value)) = (
            HeaderName::try_from(name),
            HeaderValue::try_from(value.trim()),
        ) else {
            return Err(Error::Header(name.into()));
        };
        value.set_sensitive(true);
        self.headers.append(key, value);
        Ok(self)
    }

    /// The headers' values without their schemes, which an answer may repeat.
    fn credentials(&self) -> Values {
        self.headers
            .values()
            .filter_map(|value| value.to_str().ok()?.rsplit(' ').next())
            .collect()
    }
}

impl fmt::Debug for Webhook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Webhook({})", self.name)
    }
}

/// Where notifications are handed in. Clones share their queues.
#[derive(Clone, Default)]
pub struct Notifier(Arc<Outbox>);

#[derive(Default)]
struct Outbox {
    /// A route is here exactly while a task is sending on it.
    queues: Mutex<HashMap<Route, VecDeque<(Webhook, Value)>>>,
    /// Built on first use: it reads the system's certificates, which an engine without webhooks
    /// never needs.
    client: OnceLock<Result<Client, String>>,
    tally: Tally,
}

enum Failure {
    Lasting(String),
    /// With the pause that the server asked for.
    Passing(String, Option<Duration>),
}

impl Notifier {
    /// Adds the counter `notifications_total{result}`.
    pub fn register(&self, registry: &mut Registry) {
        self.0.tally.register(
            registry,
            "notifications",
            "Notifications, by what became of them",
        );
    }

    /// Redacts and queues a message of `sender`, a project or a RootSync. It is tried up to four
    /// times; a failure is logged and counted.
    pub fn send(&self, sender: &str, webhook: &Webhook, mut body: Value) {
        known::for_viewers().value(&mut body);
        let mut queues = self.0.queues.lock();
        let has_room = queues.len() < QUEUES;
        let route = (sender.to_owned(), webhook.url.clone());
        match queues.entry(route.clone()) {
            Entry::Occupied(mut queue) if queue.get().len() < QUEUE => {
                queue.get_mut().push_back((webhook.clone(), body))
            }
            Entry::Vacant(queue) if has_room => {
                queue.insert([(webhook.clone(), body)].into());
                tokio::spawn(self.0.clone().drain(route));
            }
            _ => {
                warn!(
                    webhook = webhook.name,
                    "dropped a notification: too many are waiting"
                );
                self.0.tally.counter(Fate::Dropped).inc();
            }
        }
    }
}

impl Outbox {
    async fn drain(self: Arc<Self>, route: Route) {
        while let Some((webhook, body)) = self.next(&route) {
            let result = self.deliver(&webhook, &body).await;
            if let Err(error) = &result {
                warn!(
                    webhook = webhook.name,
                    error, "cannot deliver a notification"
                );
            }
            self.tally
                .counter(if result.is_ok() {
                    Fate::Sent
                } else {
                    Fate::Failed
                })
                .inc();
        }
    }

    fn next(&self, route: &Route) -> Option<(Webhook, Value)> {
        let mut queues = self.queues.lock();
        let message = queues.get_mut(route)?.pop_front();
        if message.is_none() {
            queues.remove(route);
        }
        message
    }

    async fn deliver(&self, webhook: &Webhook, body: &Value) -> Result<(), String> {
        let mut pauses = PAUSES.into_iter();
        loop {
            match (self.post(webhook, body).await, pauses.next()) {
                (Ok(()), _) => return Ok(()),
                (Err(Failure::Passing(_, asked)), Some(usual)) => {
                    let pause = asked.unwrap_or(usual).clamp(usual, LONGEST_PAUSE);
                    tokio::time::sleep(pause.mul_f32(1.0 + fastrand::f32() / 4.0)).await;
                }
                (Err(Failure::Passing(reason, _) | Failure::Lasting(reason)), _) => {
                    return Err(reason);
                }
            }
        }
    }

    async fn post(&self, webhook: &Webhook, body: &Value) -> Result<(), Failure> {
        let client = self.client.get_or_init(|| {
            crate::cli::install_tls_provider();
            let agent = concat!("tandem/", env!("CARGO_PKG_VERSION"));
            let builder = Client::builder()
                .timeout(TIMEOUT)
                .redirect(Policy::none())
                .user_agent(agent);
            builder.build().map_err(|error| describe(&error))
        });
        let client = client
            .as_ref()
            .map_err(|reason| Failure::Lasting(reason.clone()))?;
        let sent = client
            .post(webhook.url.clone())
            .headers(webhook.headers.clone())
            .json(body)
            .send()
            .await;
        let answer =
            sent.map_err(|error| Failure::Passing(describe(&error.without_url()), None))?;
        let status = answer.status();
        let reason = format!("the server answered {status}");
        if status.is_success() && webhook.is_slack {
            match answer.json::<Value>().await {
                Ok(body) if body["ok"] == false => {
                    let reason = format!("Slack answered {}", body["error"]);
                    Err(Failure::Lasting(webhook.credentials().hide(&reason).into()))
                }
                _ => Ok(()),
            }
        } else if status.is_success() {
            Ok(())
        } else if status.is_server_error()
            || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
        {
            let asked = answer
                .headers()
                .get(RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            Err(Failure::Passing(reason, asked.map(Duration::from_secs)))
        } else {
            Err(Failure::Lasting(reason))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unusable_settings_are_refused_without_being_shown() {
        assert_eq!(
            Webhook::new("chat", "hooks.example.com/hunter2"),
            Err(Error::Url)
        );
        assert_eq!(Webhook::new("chat", "file:///hunter2"), Err(Error::Url));
        let webhook = Webhook::new("chat", "https://hooks.example.com/hunter2\n").unwrap();
        assert_eq!(format!("{webhook:?}"), "Webhook(chat)");
        assert!(
            webhook
                .clone()
                .header("Authorization", "Bearer hunter2\n")
                .is_ok()
        );
        assert_eq!(
            webhook.header("Authorization", "a\nb"),
            Err(Error::Header("Authorization".into()))
        );
    }

    #[tokio::test]
    async fn a_failure_to_deliver_does_not_show_the_url() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let webhook = Webhook::new(
            "chat",
            &format!("http://{}/hunter2", listener.local_addr().unwrap()),
        )
        .unwrap();
        let outbox = Outbox::default();
        let hang_up = async { drop(listener.accept().await) };
        let (Err(Failure::Passing(reason, _)), ()) =
            tokio::join!(outbox.post(&webhook, &Value::Null), hang_up)
        else {
            panic!("a dropped connection is worth another try");
        };
        assert!(!reason.contains("hunter2"), "{reason}");
    }

    #[tokio::test]
    async fn a_full_queue_drops_only_its_own_messages() {
        // The test never yields, so nothing is sent.
        let notifier = Notifier::default();
        let [busy, idle] = ["busy", "idle"]
            .map(|name| Webhook::new(name, &format!("http://127.0.0.1:0/{name}")).unwrap());
        (0..QUEUE + 2).for_each(|_| notifier.send("shop", &busy, Value::Null));
        notifier.send("shop", &idle, Value::Null);
        notifier.send("bank", &busy, Value::Null);
        assert_eq!(notifier.0.tally.counter(Fate::Dropped).get(), 2);
    }
}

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
    delivery::{DeliveryCounter, DeliveryResult},
    describe,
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
const QUEUE_LENGTH: usize = 256;
/// How many queues may have messages waiting.
const MAX_QUEUES: usize = 256;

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
    /// `name` identifies the webhook in logs.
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

    /// Reads each response as one of Slack's, which reports a refusal with status 200 and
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

    /// The headers' values without their schemes, which a response may repeat.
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

/// Sends notifications. Clones share their queues.
#[derive(Clone, Default)]
pub struct Notifier(Arc<Outbox>);

#[derive(Default)]
struct Outbox {
    /// A route is here exactly while a task is sending on it.
    queues: Mutex<HashMap<Route, VecDeque<(Webhook, Value)>>>,
    /// Built on first use: it reads the system's certificates, which an engine without webhooks
    /// never needs.
    client: OnceLock<Result<Client, String>>,
    deliveries: DeliveryCounter,
}

/// Why one attempt to deliver a message failed. None shows the URL.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The HTTP client could not be built, for this reason.
    #[error("{0}")]
    Client(String),
    /// No response came, for this reason.
    #[error("{0}")]
    Unreachable(String),
    /// The server may accept the message later.
    #[error("the server answered {status}")]
    Unavailable {
        /// The response's status.
        status: StatusCode,
        /// How long the server has said to wait.
        retry_after: Option<Duration>,
    },
    /// The server does not accept the message.
    #[error("the server answered {0}")]
    Refused(StatusCode),
    /// Slack's redacted explanation.
    #[error("{0}")]
    Slack(String),
}

impl Notifier {
    /// Adds the counter `notifications_total{result}`.
    pub fn register(&self, registry: &mut Registry) {
        self.0.deliveries.register(
            registry,
            "notifications",
            "Notifications, by what became of them",
        );
    }

    /// Posts a message as it is, for a caller that keeps its own queue and retries.
    pub async fn post_once(&self, webhook: &Webhook, body: &Value) -> Result<(), Failure> {
        self.0.post(webhook, body).await
    }

    /// Redacts and queues a message of `sender`, a project or a RootSync. It is tried up to four
    /// times; a failure is logged and counted.
    pub fn send(&self, sender: &str, webhook: &Webhook, mut body: Value) {
        known::for_viewers().value(&mut body);
        let mut queues = self.0.queues.lock();
        let has_room = queues.len() < MAX_QUEUES;
        let route = (sender.to_owned(), webhook.url.clone());
        match queues.entry(route.clone()) {
            Entry::Occupied(mut queue) if queue.get().len() < QUEUE_LENGTH => {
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
                self.0.deliveries.counter(DeliveryResult::Dropped).inc();
            }
        }
    }
}

impl Outbox {
    async fn drain(self: Arc<Self>, route: Route) {
        while let Some((webhook, body)) = self.take_next(&route) {
            let result = match self.deliver(&webhook, &body).await {
                Ok(()) => DeliveryResult::Sent,
                Err(failure) => {
                    warn!(
                        webhook = webhook.name,
                        error = failure.to_string(),
                        "cannot deliver a notification"
                    );
                    DeliveryResult::Failed
                }
            };
            self.deliveries.counter(result).inc();
        }
    }

    fn take_next(&self, route: &Route) -> Option<(Webhook, Value)> {
        let mut queues = self.queues.lock();
        let message = queues.get_mut(route)?.pop_front();
        if message.is_none() {
            queues.remove(route);
        }
        message
    }

    async fn deliver(&self, webhook: &Webhook, body: &Value) -> Result<(), Failure> {
        for usual in PAUSES {
            let retry_after = match self.post(webhook, body).await {
                Err(Failure::Unreachable(_)) => None,
                Err(Failure::Unavailable { retry_after, .. }) => retry_after,
                result => return result,
            };
            let pause = retry_after.unwrap_or(usual).clamp(usual, LONGEST_PAUSE);
            tokio::time::sleep(pause.mul_f32(1.0 + fastrand::f32() / 4.0)).await;
        }
        self.post(webhook, body).await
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
            .map_err(|reason| Failure::Client(reason.clone()))?;
        let sent = client
            .post(webhook.url.clone())
            .headers(webhook.headers.clone())
            .json(body)
            .send()
            .await;
        let response =
            sent.map_err(|error| Failure::Unreachable(describe(&error.without_url())))?;
        let status = response.status();

        if status.is_success() && webhook.is_slack {
            match response.json::<Value>().await {
                Ok(body) if body["ok"] == false => {
                    let reason = format!("Slack answered {}", body["error"]);
                    Err(Failure::Slack(webhook.credentials().hide(&reason).into()))
                }
                _ => Ok(()),
            }
        } else if status.is_success() {
            Ok(())
        } else if status.is_server_error()
            || [StatusCode::TOO_MANY_REQUESTS, StatusCode::REQUEST_TIMEOUT].contains(&status)
        {
            let seconds = response
                .headers()
                .get(RETRY_AFTER)
                .and_then(|value| value.to_str().ok()?.parse().ok());
            Err(Failure::Unavailable {
                status,
                retry_after: seconds.map(Duration::from_secs),
            })
        } else {
            Err(Failure::Refused(status))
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
        let (Err(Failure::Unreachable(reason)), ()) =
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
        for _ in 0..QUEUE_LENGTH + 2 {
            notifier.send("shop", &busy, Value::Null);
        }
        notifier.send("shop", &idle, Value::Null);
        notifier.send("bank", &busy, Value::Null);
        assert_eq!(
            notifier.0.deliveries.counter(DeliveryResult::Dropped).get(),
            2
        );
    }
}

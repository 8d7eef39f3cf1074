//! One API server, as one account sees it.

mod discovery;
mod keepalive;
mod read;
pub(crate) mod stored;
mod transport;
mod write;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Map, Value, value::RawValue};
use tandem_manifest::yaml::MAX_DEPTH;
use tokio::sync::Semaphore;
use url::form_urlencoded;

use self::{discovery::Discovery, keepalive::Keepalive};
pub use self::{
    discovery::Kind,
    write::{Patch, Propagation, Write},
};
use crate::Error;

/// Requests in flight to one server. Watches do not count.
const SERVER_LIMIT: usize = 64;
/// An impersonated account's share, so that one whose webhook hangs leaves room for the others.
const ACCOUNT_LIMIT: usize = 16;

/// A client that bounds its requests, times them out and honours `Retry-After`. Clones share
/// everything.
#[derive(Clone)]
pub struct Cluster {
    server: Arc<Server>,
    account: Option<Arc<Account>>,
    may_write: Option<Arc<dyn Fn() -> bool + Send + Sync>>,
}

struct Server {
    client: Mutex<kube::Client>,
    permits: Semaphore,
    discovery: Discovery,
    keepalive: Keepalive,
    accounts: Mutex<HashMap<String, Arc<Account>>>,
}

struct Account {
    user: String,
    permits: Semaphore,
}

impl Cluster {
    /// No request is made yet.
    pub fn new(mut config: kube::Config) -> Result<Self, Error> {
        config.default_retry = false;
        let client =
            kube::Client::try_from(config).map_err(|error| transport::unreachable(&error))?;
        let permits = Semaphore::new(SERVER_LIMIT);
        let server = Server {
            client: client.into(),
            permits,
            discovery: Discovery::default(),
            keepalive: Keepalive::default(),
            accounts: Mutex::default(),
        };
        Ok(Self {
            server: Arc::new(server),
            account: None,
            may_write: None,
        })
    }

    /// The same server, with every request impersonating a ServiceAccount.
    pub fn as_account(&self, namespace: &str, name: &str) -> Self {
        let user = format!("system:serviceaccount:{namespace}:{name}");
        let new = || {
            Arc::new(Account {
                user: user.clone(),
                permits: Semaphore::new(ACCOUNT_LIMIT),
            })
        };
        let account = self
            .server
            .accounts
            .lock()
            .entry(user.clone())
            .or_insert_with(new)
            .clone();
        Self {
            account: Some(account),
            ..self.clone()
        }
    }

    /// Whether this handle came from [`Cluster::as_account`].
    pub(crate) fn is_impersonating(&self) -> bool {
        self.account.is_some()
    }

    /// The same server, as the engine's own account.
    fn without_impersonation(&self) -> Self {
        Self {
            account: None,
            ..self.clone()
        }
    }

    /// The same server and account, with each write refused unless `may_write` agrees just before
    /// it is sent.
    #[must_use]
    pub fn fenced(&self, may_write: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        Self {
            may_write: Some(Arc::new(may_write)),
            ..self.clone()
        }
    }

    /// The underlying client, which never impersonates and has none of this type's limits.
    pub fn client(&self) -> kube::Client {
        self.server.client.lock().clone()
    }

    /// Has every handle on this connection use the credentials of `fresh` from now on. Open watches
    /// carry on.
    pub fn renew(&self, fresh: &Self) {
        let client = fresh.client();
        *self.server.client.lock() = client;
    }

    /// Equal for handles on the same connection and account, for as long as one of them lives.
    pub fn key(&self) -> (usize, usize) {
        (
            Arc::as_ptr(&self.server).addr(),
            self.account
                .as_ref()
                .map_or(0, |account| Arc::as_ptr(account).addr()),
        )
    }

    pub(crate) fn keepalive(&self) -> &Keepalive {
        &self.server.keepalive
    }
}

/// Adds the pairs that have a value.
pub(crate) fn with_query(path: String, pairs: &[(&str, &str)]) -> String {
    let given = pairs.iter().filter(|(_, value)| !value.is_empty());
    format!(
        "{path}?{}",
        form_urlencoded::Serializer::new(String::new())
            .extend_pairs(given)
            .finish()
    )
}

/// The parser's message is left out, because it can quote the response.
pub(crate) fn parse<'a, T: Deserialize<'a>>(response: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(response)
        .map_err(|_| Error::Unreachable("its answer is not the expected JSON".into()))
}

/// One of many objects in a response. What is nested too deeply to parse reads as null, so that one
/// object cannot make its whole kind unreadable.
pub(crate) fn parse_object(object: &RawValue) -> Result<Map<String, Value>, Error> {
    parse(object.get().as_bytes()).or_else(|error| match to_depth(object, MAX_DEPTH) {
        Ok(Value::Object(fields)) => Ok(fields),
        _ => Err(error),
    })
}

fn to_depth(value: &RawValue, depth: usize) -> Result<Value, Error> {
    let text = value.get().as_bytes();
    match text.first() {
        Some(b'{' | b'[') if depth == 0 => Ok(Value::Null),
        Some(b'{') => parse::<BTreeMap<String, &RawValue>>(text)?
            .into_iter()
            .map(|(name, field)| Ok((name, to_depth(field, depth - 1)?)))
            .collect(),
        Some(b'[') => parse::<Vec<&RawValue>>(text)?
            .into_iter()
            .map(|item| to_depth(item, depth - 1))
            .collect(),
        _ => parse(text),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_object_that_is_nested_too_deeply_keeps_its_other_fields() {
        let deep = format!("{}1{}", r#"{"a": ["#.repeat(500), "]}".repeat(500));
        let text = format!(r#"{{"metadata": {{"name": "x"}}, "spec": {deep}, "z": [1]}}"#);
        let object = parse_object(parse(text.as_bytes()).unwrap()).unwrap();
        assert_eq!(object["metadata"]["name"], "x");
        assert_eq!(object["z"][0], 1);
    }
}

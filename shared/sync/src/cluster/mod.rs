//! One API server, as one account sees it.

mod discovery;
mod keepalive;
pub(crate) mod stored;
mod transport;

use std::{collections::HashMap, sync::Arc};

pub use discovery::Kind;
use http::Method;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};
use tandem_manifest::{Object, ObjectId, Owner};
use tokio::sync::Semaphore;
use url::form_urlencoded;

use self::{discovery::Discovery, keepalive::Keepalive, transport::Call};
use crate::{Error, error::Sent};

/// Requests in flight to one server. Watches do not count.
const SERVER_LIMIT: usize = 64;
/// An impersonated account's share, so that one whose webhook hangs leaves room for the others.
const ACCOUNT_LIMIT: usize = 16;
const PAGE: &str = "250";
const JSON: &str = "application/json";
/// An aggregated API that cannot send metadata alone sends whole objects.
const ONLY_METADATA: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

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

/// How a write is made.
#[derive(Clone, Copy, Debug)]
pub struct Write<'a> {
    /// The field manager.
    pub manager: &'a str,
    /// Nothing is stored.
    pub dry_run: bool,
    /// Unknown fields are refused rather than dropped.
    pub strict: bool,
    /// The subresource, such as `status`; empty for the object itself.
    pub subresource: &'a str,
}

impl<'a> Write<'a> {
    /// A real, strict write to the object itself.
    pub fn by(manager: &'a str) -> Self {
        Self {
            manager,
            dry_run: false,
            strict: true,
            subresource: "",
        }
    }

    fn query(&self) -> Vec<(&str, &str)> {
        let validation = (
            "fieldValidation",
            if self.strict { "Strict" } else { "Ignore" },
        );
        vec![
            ("fieldManager", self.manager),
            validation,
            ("dryRun", if self.dry_run { "All" } else { "" }),
        ]
    }
}

/// A change to an object. A `resourceVersion` in it is a precondition.
#[derive(Clone, Copy)]
pub enum Patch<'a> {
    /// A forced server-side apply, which can also create.
    Apply(&'a Value),
    /// A JSON merge patch.
    Merge(&'a Value),
    /// A JSON patch.
    Json(&'a Value),
}

/// What becomes of a deleted object's dependants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Propagation {
    /// They go first.
    Foreground,
    /// They go afterwards.
    Background,
    /// They stay.
    Orphan,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct PageMeta {
    #[serde(default)]
    resource_version: String,
    #[serde(default)]
    r#continue: String,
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

    /// Reads any path, such as `/version`.
    pub async fn get_path(&self, path: &str) -> Result<Value, Error> {
        parse(&self.send(Call::get(path.into())).await?)
    }

    /// Reads one object.
    pub async fn get(
        &self,
        kind: &Kind,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Object>, Error> {
        match self
            .send(Call::get(kind.object_path(namespace, name)?))
            .await
        {
            Ok(answer) => parse(&answer).map(Some),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Reads the objects that match a label selector. An empty namespace or selector means all.
    pub async fn list(
        &self,
        kind: &Kind,
        namespace: &str,
        labels: &str,
    ) -> Result<Vec<Object>, Error> {
        let mut objects = Vec::new();
        self.list_each(kind, namespace, &[("labelSelector", labels)], |object| {
            objects.push(object)
        })
        .await?;
        Ok(objects)
    }

    /// Which objects match a label selector, or `None` if they fill more than a page. The answer is
    /// from the server's cache, and so may be a moment out of date.
    pub(crate) async fn few_ids(
        &self,
        kind: &Kind,
        namespace: &str,
        labels: &str,
    ) -> Result<Option<Vec<ObjectId>>, Error> {
        // With the usual version 0, the server would ignore the limit.
        let cached = [
            ("resourceVersion", "1"),
            ("resourceVersionMatch", "NotOlderThan"),
        ];
        let path = with_query(
            kind.path(namespace)?,
            &[&cached[..], &[("labelSelector", labels), ("limit", PAGE)]].concat(),
        );
        let answer = self
            .send(Call {
                accept: ONLY_METADATA,
                ..Call::get(path)
            })
            .await?;
        let page: Page = parse(&answer)?;
        let ids = page
            .items
            .unwrap_or_default()
            .into_iter()
            .map(|item| Ok(listed(kind, item)?.id()));
        page.metadata
            .r#continue
            .is_empty()
            .then(|| ids.collect())
            .transpose()
    }

    /// Lists page by page without keeping the objects, and gives the list's resource version.
    pub async fn list_each(
        &self,
        kind: &Kind,
        namespace: &str,
        selectors: &[(&str, &str)],
        each: impl FnMut(Object),
    ) -> Result<String, Error> {
        self.list_pages(kind, namespace, selectors, "", each).await
    }

    /// The same, with only the metadata of each object.
    pub async fn list_metadata(
        &self,
        kind: &Kind,
        namespace: &str,
        selectors: &[(&str, &str)],
        each: impl FnMut(Object),
    ) -> Result<String, Error> {
        self.list_pages(kind, namespace, selectors, ONLY_METADATA, each)
            .await
    }

    /// The resource version at which a list would be read now.
    pub(crate) async fn list_version(
        &self,
        kind: &Kind,
        namespace: &str,
        selectors: &[(&str, &str)],
    ) -> Result<String, Error> {
        let path = with_query(
            kind.path(namespace)?,
            &[selectors, &[("limit", "1")]].concat(),
        );
        let answer = self
            .send(Call {
                accept: ONLY_METADATA,
                ..Call::get(path)
            })
            .await?;
        Ok(parse::<Page>(&answer)?.metadata.resource_version)
    }

    async fn list_pages(
        &self,
        kind: &Kind,
        namespace: &str,
        selectors: &[(&str, &str)],
        accept: &'static str,
        mut each: impl FnMut(Object),
    ) -> Result<String, Error> {
        let mut next = String::new();
        loop {
            let query = [selectors, &[("limit", PAGE), ("continue", &next)]].concat();
            let answer = self
                .send(Call {
                    accept,
                    ..Call::get(with_query(kind.path(namespace)?, &query))
                })
                .await?;
            let page: Page = parse(&answer)?;
            for item in page.items.unwrap_or_default() {
                each(listed(kind, item)?);
            }
            if page.metadata.r#continue.is_empty() {
                return Ok(page.metadata.resource_version);
            }
            next = page.metadata.r#continue;
        }
    }

    /// Creates an object, which must not exist.
    pub async fn create(
        &self,
        kind: &Kind,
        object: &Object,
        write: Write<'_>,
    ) -> Result<Object, Error> {
        let path = with_query(kind.path(object.namespace())?, &write.query());
        self.write(kind, Method::POST, path, JSON, &object.0).await
    }

    /// Replaces an object. Its `resourceVersion` is a precondition.
    pub async fn replace(
        &self,
        kind: &Kind,
        object: &Object,
        write: Write<'_>,
    ) -> Result<Object, Error> {
        let path = with_query(
            write_path(kind, object.namespace(), object.name(), write)?,
            &write.query(),
        );
        self.write(kind, Method::PUT, path, JSON, &object.0).await
    }

    /// Changes an object.
    pub async fn patch(
        &self,
        kind: &Kind,
        namespace: &str,
        name: &str,
        patch: Patch<'_>,
        write: Write<'_>,
    ) -> Result<Object, Error> {
        let (content_type, body, force) = match patch {
            Patch::Apply(body) => ("application/apply-patch+yaml", body, "true"),
            Patch::Merge(body) => ("application/merge-patch+json", body, ""),
            Patch::Json(body) => ("application/json-patch+json", body, ""),
        };
        let query = [write.query().as_slice(), &[("force", force)]].concat();
        let path = with_query(write_path(kind, namespace, name, write)?, &query);
        self.write(kind, Method::PATCH, path, content_type, body)
            .await
    }

    /// Deletes `object` if it still has that UID and resource version; either may be left out of
    /// it. Gives the object if finalizers keep it for now. Managed objects go through
    /// [`crate::prune::delete`].
    pub async fn delete(
        &self,
        kind: &Kind,
        object: &Object,
        how: Propagation,
    ) -> Result<Option<Object>, Error> {
        let given = |text: &str| (!text.is_empty()).then(|| text.to_owned());
        let preconditions = json!({"uid": given(object.uid()), "resourceVersion": given(object.resource_version())});
        let options = json!({"propagationPolicy": how, "preconditions": preconditions});
        let path = kind.object_path(object.namespace(), object.name())?;
        match self.write(kind, Method::DELETE, path, JSON, &options).await {
            Ok(answer) => Ok(answer.is_terminating().then_some(answer)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn write(
        &self,
        kind: &Kind,
        method: Method,
        path: String,
        content_type: &'static str,
        body: &Value,
    ) -> Result<Object, Error> {
        let sent = if kind.api_version == "v1" && kind.kind == "Secret" {
            Sent::Secret
        } else {
            owner(kind, body).map_or(Sent::Plain, Sent::ObjectOf)
        };
        let body = Some((content_type, transport::encode(body)));
        parse(
            &self
                .send(Call {
                    method,
                    body,
                    sent,
                    ..Call::get(path)
                })
                .await?,
        )
    }
}

/// The owner that the marks in a request's body name.
fn owner(kind: &Kind, body: &Value) -> Option<Owner> {
    let metadata = ["name", "namespace", "labels", "annotations"]
        .map(|field| (field, body["metadata"][field].clone()));
    Owner::of(&Object(
        json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": Value::from_iter(metadata)}),
    ))
}

/// The items of a built-in kind's list do not say what they are.
fn listed(kind: &Kind, item: &RawValue) -> Result<Object, Error> {
    let mut fields: serde_json::Map<String, Value> = parse(item.get().as_bytes())?;
    fields.insert("apiVersion".into(), kind.api_version.clone().into());
    fields.insert("kind".into(), kind.kind.clone().into());
    Ok(Object(fields.into()))
}

fn write_path(kind: &Kind, namespace: &str, name: &str, write: Write<'_>) -> Result<String, Error> {
    let path = kind.object_path(namespace, name)?;
    Ok(if write.subresource.is_empty() {
        path
    } else {
        format!("{path}/{}", write.subresource)
    })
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

/// The parser's message is left out, because it can quote the answer.
pub(crate) fn parse<'a, T: Deserialize<'a>>(answer: &'a [u8]) -> Result<T, Error> {
    serde_json::from_slice(answer)
        .map_err(|_| Error::Unreachable("its answer is not the expected JSON".into()))
}

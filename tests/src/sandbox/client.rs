//! An untyped client for tests.
//!
//! A `kind` is `Deployment`, or `Widget.example.com` or `example.com/v1/Widget` where that is
//! ambiguous. The `namespace` of a cluster-scoped object is empty. A `name` may end in a
//! subresource, as in `web/scale`.

use std::{fmt, iter, sync::Arc};

use anyhow::{Result, bail, ensure};
use http::Method;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tandem_manifest::{Object, yaml};
use tandem_service::describe;

use super::{
    TIMEOUT, background,
    discovery::{AGGREGATED, Resource},
    within,
};

/// A name that no other test uses, such as `web-k3x9q2`.
pub fn unique(prefix: &str) -> String {
    let suffix: String = iter::repeat_with(|| fastrand::digit(36)).take(6).collect();
    format!("{prefix}-{suffix}")
}

/// A request that failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message} ({code})")]
pub struct ApiError {
    /// The status code, or 0 if no answer came.
    pub code: u16,
    /// The API server's reason, such as `Forbidden`.
    pub reason: String,
    /// The API server's message.
    pub message: String,
}

impl ApiError {
    fn local(code: u16, message: impl ToString) -> Self {
        Self {
            code,
            reason: String::new(),
            message: message.to_string(),
        }
    }

    fn answered(code: u16, body: String) -> Self {
        match serde_json::from_str::<Object>(&body) {
            Ok(status) => Self {
                code,
                reason: status.text("/reason").into(),
                message: status.text("/message").into(),
            },
            Err(_) => Self::local(code, body),
        }
    }
}

type Answer<T = Object> = Result<T, ApiError>;

/// One identity's client. It never retries.
#[derive(Clone)]
pub struct Client {
    kube: kube::Client,
    resources: Arc<Mutex<Vec<Resource>>>,
    manager: String,
}

impl Client {
    pub(super) fn new(kube: kube::Client) -> Self {
        Self {
            kube,
            resources: Arc::default(),
            manager: "test".into(),
        }
    }

    /// The same client, writing as another field manager than `test`, such as `kubectl-edit`.
    #[must_use]
    pub fn manager(&self, manager: &str) -> Self {
        Self {
            manager: manager.into(),
            ..self.clone()
        }
    }

    /// Creates a Namespace with a [`unique`] name, and returns the name.
    pub async fn namespace(&self, prefix: &str) -> Answer<String> {
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": unique(prefix)}});
        Ok(self.create(&Object(namespace)).await?.name().into())
    }

    /// Applies each document of a YAML text in turn, and returns the results.
    pub async fn apply(&self, text: &str) -> Answer<Vec<Object>> {
        self.apply_in("", text).await
    }

    /// Like [`Client::apply`], with a namespace for the objects that name none.
    pub async fn apply_in(&self, namespace: &str, text: &str) -> Answer<Vec<Object>> {
        let documents = yaml::documents("the test's YAML", text.as_bytes());
        let mut applied = Vec::new();
        for document in documents.map_err(|problems| ApiError::local(0, &problems[0]))? {
            let mut object = Object(document.value);
            if object.namespace().is_empty() && self.resource_of(&object).await?.is_namespaced {
                object.set_namespace(namespace);
            }
            applied.push(self.apply_object(&object).await?);
        }
        Ok(applied)
    }

    /// A forced server-side apply. After a CRD, it waits until the new kind is served and can be
    /// watched.
    pub async fn apply_object(&self, object: &Object) -> Answer {
        let path = self
            .resource_of(object)
            .await?
            .path(object.namespace(), object.name());
        let applied = self
            .write(
                Method::PATCH,
                &format!("{path}?force=true&"),
                "apply-patch+yaml",
                &object.0,
            )
            .await?;
        if object.id().is_crd() {
            let kind = format!(
                "{}.{}",
                object.text("/spec/names/kind"),
                object.text("/spec/group")
            );
            self.wait_until_served(&kind).await?;
        }
        Ok(applied)
    }

    /// Creates an object.
    pub async fn create(&self, object: &Object) -> Answer {
        let path = self.resource_of(object).await?.path(object.namespace(), "");
        self.write(Method::POST, &format!("{path}?"), "json", &object.0)
            .await
    }

    /// Replaces an object.
    pub async fn replace(&self, object: &Object) -> Answer {
        let path = self
            .resource_of(object)
            .await?
            .path(object.namespace(), object.name());
        self.write(Method::PUT, &format!("{path}?"), "json", &object.0)
            .await
    }

    /// Sends a JSON merge patch.
    pub async fn merge(&self, kind: &str, namespace: &str, name: &str, patch: Value) -> Answer {
        let path = self.resource(kind).await?.path(namespace, name);
        self.write(
            Method::PATCH,
            &format!("{path}?"),
            "merge-patch+json",
            &patch,
        )
        .await
    }

    /// Sends a JSON patch, which is a list of operations.
    pub async fn json_patch(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        operations: Value,
    ) -> Answer {
        let path = self.resource(kind).await?.path(namespace, name);
        self.write(
            Method::PATCH,
            &format!("{path}?"),
            "json-patch+json",
            &operations,
        )
        .await
    }

    /// Begins an object's deletion, with its dependents' in the background as kubectl does.
    pub async fn delete(&self, kind: &str, namespace: &str, name: &str) -> Answer<()> {
        let path = self.resource(kind).await?.path(namespace, name);
        self.request(
            Method::DELETE,
            &format!("{path}?propagationPolicy=Background"),
            None,
        )
        .await
        .map(drop)
    }

    /// Reads an object.
    pub async fn get(&self, kind: &str, namespace: &str, name: &str) -> Answer {
        self.request(
            Method::GET,
            &self.resource(kind).await?.path(namespace, name),
            None,
        )
        .await
    }

    /// Reads an object if it exists. An unknown kind is still an error, so that a typo does not
    /// read as absence.
    pub async fn find(&self, kind: &str, namespace: &str, name: &str) -> Answer<Option<Object>> {
        match self
            .request(
                Method::GET,
                &self.resource(kind).await?.path(namespace, name),
                None,
            )
            .await
        {
            Err(error) if error.code == 404 => Ok(None),
            other => other.map(Some),
        }
    }

    /// Lists a kind in one namespace, or in all if it is empty.
    pub async fn list(&self, kind: &str, namespace: &str) -> Answer<Vec<Object>> {
        self.select(kind, namespace, "").await
    }

    /// Lists the objects that match a label selector.
    pub async fn select(&self, kind: &str, namespace: &str, labels: &str) -> Answer<Vec<Object>> {
        let resource = self.resource(kind).await?;
        let path = format!(
            "{}?labelSelector={}",
            resource.path(namespace, ""),
            escaped(labels)
        );
        let list = self.request(Method::GET, &path, None).await?;
        let typed = |item: &Value| {
            let mut item = item.clone();
            item["apiVersion"] = json!(resource.api_version);
            item["kind"] = json!(resource.kind);
            Object(item)
        };
        Ok(list.list("/items").iter().map(typed).collect())
    }

    /// Waits until an object exists and meets `condition`. The error shows the object as last seen.
    pub async fn wait(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        condition: impl Fn(&Object) -> bool,
    ) -> Result<Object> {
        let what = format!("{kind} {namespace}/{name} is as expected");
        self.wait_until(&what, [kind, namespace, name], condition)
            .await
    }

    /// Waits until an object has `expected` at a JSON pointer. Null stands for an absent field.
    pub async fn wait_for(
        &self,
        kind: &str,
        namespace: &str,
        name: &str,
        pointer: &str,
        expected: impl Into<Value>,
    ) -> Result<Object> {
        let expected = expected.into();
        let what = format!("{kind} {namespace}/{name} has {expected} at {pointer}");
        let condition =
            |object: &Object| *object.0.pointer(pointer).unwrap_or(&Value::Null) == expected;
        self.wait_until(&what, [kind, namespace, name], condition)
            .await
    }

    /// Waits until an object does not exist.
    pub async fn wait_gone(&self, kind: &str, namespace: &str, name: &str) -> Result<()> {
        within(
            TIMEOUT,
            &format!("{kind} {namespace}/{name} is gone"),
            async || match self.find(kind, namespace, name).await? {
                Some(object) => bail!(Shown(object)),
                None => Ok(()),
            },
        )
        .await
    }

    async fn wait_until(
        &self,
        what: &str,
        id: [&str; 3],
        condition: impl Fn(&Object) -> bool,
    ) -> Result<Object> {
        let [kind, namespace, name] = id;
        within(TIMEOUT, what, async || {
            let object = self.get(kind, namespace, name).await?;
            ensure!(condition(&object), Shown(object));
            Ok(object)
        })
        .await
    }

    /// Any request whose body and answer are JSON.
    pub async fn request(&self, method: Method, path: &str, body: Option<&Value>) -> Answer {
        let body = body.map(Value::to_string).unwrap_or_default();
        parsed(
            self.send(
                method,
                path,
                &[("content-type", "application/json")],
                body.into(),
            )
            .await?,
        )
    }

    /// Any request. Returns the answer's text.
    pub async fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: Vec<u8>,
    ) -> Answer<String> {
        let request = http::Request::builder().method(method).uri(path);
        let request = headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        });
        let request = request
            .body(body.into())
            .map_err(|error| ApiError::local(0, error))?;
        let kube = self.kube.clone();
        let exchange = background::run(async move {
            let (head, body) = kube.send(request).await?.into_parts();
            Ok::<_, kube::Error>((head.status, body.collect_bytes().await?))
        });
        let (status, body) = exchange
            .await
            .map_err(|error| ApiError::local(0, describe(&error)))?;
        let body = String::from_utf8_lossy(&body).into_owned();
        if status.is_success() {
            Ok(body)
        } else {
            Err(ApiError::answered(status.as_u16(), body))
        }
    }

    /// `path` ends in `?` or `&`.
    async fn write(&self, method: Method, path: &str, format: &str, body: &Value) -> Answer {
        let path = format!("{path}fieldManager={}", escaped(&self.manager));
        let format = format!("application/{format}");
        parsed(
            self.send(
                method,
                &path,
                &[("content-type", &format)],
                body.to_string().into(),
            )
            .await?,
        )
    }

    async fn resource_of(&self, object: &Object) -> Answer<Resource> {
        self.resource(&format!("{}/{}", object.api_version(), object.kind()))
            .await
    }

    async fn resource(&self, kind: &str) -> Answer<Resource> {
        let known = || {
            self.resources
                .lock()
                .iter()
                .find(|resource| resource.is_called(kind))
                .cloned()
        };
        if let Some(resource) = known() {
            return Ok(resource);
        }
        let mut resources = Vec::new();
        for root in ["/api", "/apis"] {
            let document = parsed(
                self.send(Method::GET, root, &[("accept", AGGREGATED)], Vec::new())
                    .await?,
            )?;
            resources.extend(Resource::all_in(&document));
        }
        let found = resources
            .iter()
            .find(|resource| resource.is_called(kind))
            .cloned();
        *self.resources.lock() = resources;
        found.ok_or_else(|| ApiError::local(404, format!("the cluster has no kind {kind}")))
    }

    /// Written as a plain loop so that the callers' futures can be sent between threads.
    async fn wait_until_served(&self, kind: &str) -> Answer<()> {
        let deadline = tokio::time::Instant::now() + TIMEOUT;
        self.resources.lock().clear();
        loop {
            match self.probe(kind).await {
                Err(_) if tokio::time::Instant::now() < deadline => {
                    tokio::time::sleep(TIMEOUT / 2000).await
                }
                other => return other,
            }
        }
    }

    /// Until a new kind's cache is filled, the server tells watches to retry after a second. An
    /// engine would then see the objects of one kind that much later than those of another.
    async fn probe(&self, kind: &str) -> Answer<()> {
        let path = format!(
            "{}?resourceVersion=0",
            self.resource(kind).await?.path("", "")
        );
        match self.send(Method::GET, &path, &[], Vec::new()).await {
            Err(error) if error.code == 429 => Err(error),
            _ => Ok(()),
        }
    }
}

fn parsed(text: String) -> Answer {
    serde_json::from_str(&text)
        .map_err(|error| ApiError::local(0, format!("the answer is not JSON: {error}")))
}

fn escaped(text: &str) -> String {
    url::form_urlencoded::byte_serialize(text.as_bytes()).collect()
}

/// An object in a failure's message. Most probes fail unseen, so it becomes YAML only when shown.
#[derive(Debug)]
struct Shown(Object);

impl fmt::Display for Shown {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut object = self.0.clone();
        object.metadata_mut().remove("managedFields");
        write!(f, "\n{}", yaml::to_string(&object.0))
    }
}

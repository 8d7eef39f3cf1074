//! Creating, changing and deleting objects.

use http::Method;
use serde::Serialize;
use serde_json::{Value, json};
use tandem_manifest::{Object, Owner};

use super::{
    Cluster, Kind, parse,
    transport::{self, Call},
    with_query,
};
use crate::{Error, error::Sent};

const JSON: &str = "application/json";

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

    /// The same write as a dry run.
    pub(crate) fn as_dry_run(self) -> Self {
        Self {
            dry_run: true,
            ..self
        }
    }

    fn query(&self) -> Vec<(&str, &str)> {
        let validation = if self.strict { "Strict" } else { "Ignore" };
        vec![
            ("fieldManager", self.manager),
            ("fieldValidation", validation),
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

/// What happens to a deleted object's dependants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Propagation {
    /// They are deleted first.
    Foreground,
    /// They are deleted afterwards.
    Background,
    /// They stay.
    Orphan,
}

impl Cluster {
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
    /// it. Returns the object if finalizers keep it for now. Managed objects must be deleted with
    /// [`crate::prune::delete`].
    pub async fn delete(
        &self,
        kind: &Kind,
        object: &Object,
        propagation: Propagation,
    ) -> Result<Option<Object>, Error> {
        fn non_empty(text: &str) -> Option<&str> {
            if text.is_empty() { None } else { Some(text) }
        }
        let preconditions = json!({
            "uid": non_empty(object.uid()),
            "resourceVersion": non_empty(object.resource_version()),
        });
        let options = json!({"propagationPolicy": propagation, "preconditions": preconditions});
        let path = kind.object_path(object.namespace(), object.name())?;
        match self.write(kind, Method::DELETE, path, JSON, &options).await {
            Ok(response) if response.is_terminating() => Ok(Some(response)),
            Ok(_) => Ok(None),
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
        let call = Call {
            method,
            body,
            sent,
            ..Call::get(path)
        };
        parse(&self.send(call).await?)
    }
}

/// The owner that the ownership markers in a request's body name.
fn owner(kind: &Kind, body: &Value) -> Option<Owner> {
    let metadata = ["name", "namespace", "labels", "annotations"]
        .map(|field| (field, body["metadata"][field].clone()));
    Owner::of(&Object(json!({
        "apiVersion": kind.api_version,
        "kind": kind.kind,
        "metadata": Value::from_iter(metadata),
    })))
}

fn write_path(kind: &Kind, namespace: &str, name: &str, write: Write<'_>) -> Result<String, Error> {
    let path = kind.object_path(namespace, name)?;
    Ok(if write.subresource.is_empty() {
        path
    } else {
        format!("{path}/{}", write.subresource)
    })
}
